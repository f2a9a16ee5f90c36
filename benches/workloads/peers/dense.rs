//! The peers of the dense rows.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView1, ArrayView2, ArrayViewMut1, ArrayViewMut2, Zip, s};

pub type Shapes<'a> = &'a [&'a [usize]];

/// Folds as a tree, which vectorises where a chain would not. `N` is a power of two.
#[inline(always)]
fn fold_halves<T: Copy, const N: usize>(mut lanes: [T; N], op: impl Fn(T, T) -> T) -> T {
    let mut width = N;
    while width > 1 {
        width /= 2;
        for at in 0..width {
            lanes[at] = op(lanes[at], lanes[at + width]);
        }
    }
    lanes[0]
}

/// Folds in `N` accumulators, which lets the compiler vectorise.
pub fn fold_lanes<T: Copy, const N: usize>(values: &[T], identity: T, op: impl Fn(T, T) -> T) -> T {
    let (chunks, rest) = values.as_chunks::<N>();
    let lanes = chunks
        .iter()
        .fold([identity; N], |lanes, chunk| std::array::from_fn(|at| op(lanes[at], chunk[at])));
    rest.iter().fold(fold_halves(lanes, &op), |a, &b| op(a, b))
}

fn least<T: PartialOrd>(a: T, b: T) -> T {
    if a < b { a } else { b }
}

fn squared_distance<const N: usize>(x: &[f64], z: &[f64]) -> f64 {
    let ((x_chunks, x_rest), (z_chunks, z_rest)) = (x.as_chunks::<N>(), z.as_chunks::<N>());
    let step = |sum: f64, x: f64, z: f64| (x - z).mul_add(x - z, sum);
    let mut lanes = [0.0; N];
    for (x, z) in x_chunks.iter().zip(z_chunks) {
        lanes = std::array::from_fn(|at| step(lanes[at], x[at], z[at]));
    }
    x_rest
        .iter()
        .zip(z_rest)
        .fold(fold_halves(lanes, |a, b| a + b), |sum, (&x, &z)| step(sum, x, z))
}

fn fused_element(x: f64, z: f64) -> f64 {
    (-x).mul_add(z, 2.5f64.mul_add(x, 0.5 * z))
}

pub fn fused(inputs: &[&[f64]], _: Shapes<'_>, y: &mut [f64]) {
    for ((y, &x), &z) in y.iter_mut().zip(inputs[0]).zip(inputs[1]) {
        *y = fused_element(x, z);
    }
}

pub fn fused_ndarray(inputs: &[&[f64]], _: Shapes<'_>, y: &mut [f64]) {
    let operands = Zip::from(ArrayViewMut1::from(y))
        .and(ArrayView1::from(inputs[0]))
        .and(ArrayView1::from(inputs[1]));
    operands.for_each(|y, &x, &z| *y = fused_element(x, z));
}

pub fn maths(inputs: &[&[f64]], _: Shapes<'_>, y: &mut [f64]) {
    for ((y, x), z) in y.iter_mut().zip(inputs[0]).zip(inputs[1]) {
        *y = (-x * x).exp() * z.sin() + (1.0 + x * x).ln();
    }
}

pub fn distance(inputs: &[&[f64]], _: Shapes<'_>, s: &mut [f64]) {
    s[0] = squared_distance::<32>(inputs[0], inputs[1]);
}

pub fn softmax(inputs: &[&[f32]], shapes: Shapes<'_>, y: &mut [f32]) {
    let n = shapes[0][1];
    for (y, x) in y.chunks_exact_mut(n).zip(inputs[0].chunks_exact(n)) {
        let top = fold_lanes::<_, 32>(x, f32::NEG_INFINITY, |a, b| if a > b { a } else { b });
        y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - top).exp());
        let scale = 1.0 / fold_lanes::<_, 32>(y, 0.0, |a, b| a + b);
        y.iter_mut().for_each(|y| *y *= scale);
    }
}

pub fn stencil(inputs: &[&[f64]], shapes: Shapes<'_>, b: &mut [f64]) {
    let (a, n) = (inputs[0], shapes[0][1]);
    for (i, b) in b.chunks_exact_mut(n - 2).enumerate() {
        let [up, down, left, right] =
            [1, 2 * n + 1, n, n + 2].map(|shift| &a[i * n + shift..][..b.len()]);
        for (j, b) in b.iter_mut().enumerate() {
            *b = 0.25 * (up[j] + down[j] + left[j] + right[j]);
        }
    }
}

fn matrix<'a>(values: &'a [f64], shape: &[usize]) -> ArrayView2<'a, f64> {
    ArrayView2::from_shape((shape[0], shape[1]), values).unwrap()
}

pub fn stencil_ndarray(inputs: &[&[f64]], shapes: Shapes<'_>, b: &mut [f64]) {
    let (a, m, n) = (matrix(inputs[0], shapes[0]), shapes[0][0] - 2, shapes[0][1] - 2);
    let shifted = |i: usize, j: usize| a.slice(s![i..i + m, j..j + n]);
    let operands = Zip::from(ArrayViewMut2::from_shape((m, n), b).unwrap())
        .and(shifted(0, 1))
        .and(shifted(2, 1));
    operands
        .and(shifted(1, 0))
        .and(shifted(1, 2))
        .for_each(|b, up, down, left, right| *b = 0.25 * (up + down + left + right));
}

pub fn matmul_faer(inputs: &[&[f64]], shapes: Shapes<'_>, c: &mut [f64]) {
    let [a, b] =
        [0, 1].map(|at| MatRef::from_row_major_slice(inputs[at], shapes[at][0], shapes[at][1]));
    matmul(
        MatMut::from_row_major_slice_mut(c, a.nrows(), b.ncols()),
        Accum::Replace,
        a,
        b,
        1.0,
        Par::Seq,
    );
}

pub fn matmul_ndarray(inputs: &[&[f64]], shapes: Shapes<'_>, c: &mut [f64]) {
    let [a, b] = [0, 1].map(|at| matrix(inputs[at], shapes[at]));
    general_mat_mul(
        1.0,
        &a,
        &b,
        0.0,
        &mut ArrayViewMut2::from_shape((a.nrows(), b.ncols()), c).unwrap(),
    );
}

/// Rows of the result stay innermost, and take four steps of the reduction for each store.
pub fn min_plus(inputs: &[&[f32]], shapes: Shapes<'_>, c: &mut [f32]) {
    let (depth, n) = (shapes[1][0], shapes[1][1]);
    for (c, a) in c.chunks_exact_mut(n).zip(inputs[0].chunks_exact(depth)) {
        c.fill(f32::INFINITY);
        let (fours, rest) = a.as_chunks::<4>();
        for (a, b) in fours.iter().zip(inputs[1].chunks_exact(4 * n)) {
            let b = [0, 1, 2, 3].map(|k| &b[k * n..][..c.len()]);
            for (j, c) in c.iter_mut().enumerate() {
                *c = least(
                    *c,
                    least(
                        least(a[0] + b[0][j], a[1] + b[1][j]),
                        least(a[2] + b[2][j], a[3] + b[3][j]),
                    ),
                );
            }
        }
        for (a, b) in rest.iter().zip(inputs[1][4 * fours.len() * n..].chunks_exact(n)) {
            c.iter_mut().zip(b).for_each(|(c, b)| *c = least(*c, a + b));
        }
    }
}

fn transposed(values: &[f64], columns: usize) -> Vec<f64> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}

/// `G[x,e,:] = Σ_r R[x,r,e] T[r,:]`, for the derivatives `t` of one element.
fn mix(g: &mut [f64], r: &[f64], t: &[f64], [directions, elements, n]: [usize; 3], e: usize) {
    for (g, r) in g.chunks_exact_mut(elements * n).zip(r.chunks_exact(directions * elements)) {
        let g = &mut g[e * n..][..n];
        g.iter_mut().zip(t).for_each(|(g, t)| *g = r[e] * t);
        for (direction, t) in t.chunks_exact(n).enumerate().skip(1) {
            let weight = r[direction * elements + e];
            g.iter_mut().zip(t).for_each(|(g, t)| *g = weight.mul_add(*t, *g));
        }
    }
}

/// Factorised by hand, with `D` transposed so that the inner loop is long and contiguous.
pub fn element_gradient(inputs: &[&[f64]], shapes: Shapes<'_>, g: &mut [f64]) {
    let (&[directions, n, depth], elements) = (shapes[1], shapes[2][0]) else { unreachable!() };
    let (d, mut t) = (transposed(inputs[1], depth), vec![0.0; directions * n]);
    for (e, u) in inputs[2].chunks_exact(depth).enumerate() {
        t.fill(0.0);
        for (u, d) in u.iter().zip(d.chunks_exact(t.len())) {
            t.iter_mut().zip(d).for_each(|(t, d)| *t = u.mul_add(*d, *t));
        }
        mix(g, inputs[0], &t, [directions, elements, n], e);
    }
}

/// Factorised by hand, with a matrix product for each block of elements that fits the cache.
pub fn element_gradient_faer(inputs: &[&[f64]], shapes: Shapes<'_>, g: &mut [f64]) {
    const BLOCK: usize = 48;
    let (&[directions, n, depth], elements) = (shapes[1], shapes[2][0]) else { unreachable!() };
    let (d, width) = (transposed(inputs[1], depth), directions * n);
    let mut t = vec![0.0; BLOCK * width];
    for (block, u) in inputs[2].chunks(BLOCK * depth).enumerate() {
        let rows = u.len() / depth;
        let (t, u) = (&mut t[..rows * width], MatRef::from_row_major_slice(u, rows, depth));
        let d = MatRef::from_row_major_slice(&d, depth, width);
        matmul(
            MatMut::from_row_major_slice_mut(t, rows, width),
            Accum::Replace,
            u,
            d,
            1.0,
            Par::Seq,
        );
        for (row, t) in t.chunks_exact(width).enumerate() {
            mix(g, inputs[0], t, [directions, elements, n], block * BLOCK + row);
        }
    }
}

pub fn nearest(inputs: &[&[f64]], shapes: Shapes<'_>, m: &mut [f64]) {
    let depth = shapes[0][1];
    for (m, x) in m.iter_mut().zip(inputs[0].chunks_exact(depth)) {
        *m = inputs[1]
            .chunks_exact(depth)
            .map(|c| squared_distance::<4>(x, c))
            .fold(f64::INFINITY, least);
    }
}

/// With the centres transposed, so that the distances to 32 of them stay in registers.
pub fn nearest_transposed(inputs: &[&[f64]], shapes: Shapes<'_>, m: &mut [f64]) {
    const LANES: usize = 32;
    let depth = shapes[0][1];
    let blocks = inputs[1].chunks_exact(LANES * depth);
    let (rest, centres) =
        (blocks.remainder(), blocks.flat_map(|block| transposed(block, depth)).collect::<Vec<_>>());
    for (m, x) in m.iter_mut().zip(inputs[0].chunks_exact(depth)) {
        let mut best = [f64::INFINITY; LANES];
        for block in centres.as_chunks::<LANES>().0.chunks_exact(depth) {
            let mut sums = [0.0; LANES];
            for (x, c) in x.iter().zip(block) {
                for (sum, c) in sums.iter_mut().zip(c) {
                    *sum = (x - c).mul_add(x - c, *sum);
                }
            }
            best = std::array::from_fn(|at| least(best[at], sums[at]));
        }
        let others = rest.chunks_exact(depth).map(|c| squared_distance::<4>(x, c));
        *m = others.fold(fold_halves(best, least), least);
    }
}
