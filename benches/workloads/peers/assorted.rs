//! The peers of the assorted rows. Where an extent is tiny, they have a copy of the loop for that size.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, Zip};

use super::dense::{Shapes, fold_lanes};
use crate::data::Csr;

pub fn transposed_sum(inputs: &[&[f32]], shapes: Shapes<'_>, c: &mut [f32]) {
    const BLOCK: usize = 64;
    let (m, n) = (shapes[0][0], shapes[0][1]);
    for start in (0..n).step_by(BLOCK) {
        let columns = start..n.min(start + BLOCK);
        for (i, (c, a)) in c.chunks_exact_mut(n).zip(inputs[0].chunks_exact(n)).enumerate() {
            let b = inputs[1][start * m..].chunks_exact(m).map(|row| row[i]);
            for ((c, a), b) in c[columns.clone()].iter_mut().zip(&a[columns.clone()]).zip(b) {
                *c = a + b;
            }
        }
    }
}

pub fn transposed_sum_ndarray(inputs: &[&[f32]], shapes: Shapes<'_>, c: &mut [f32]) {
    let [a, b] = [0, 1]
        .map(|at| ArrayView2::from_shape((shapes[at][0], shapes[at][1]), inputs[at]).unwrap());
    Zip::from(ArrayViewMut2::from_shape(a.dim(), c).unwrap())
        .and(a)
        .and(b.t())
        .for_each(|c, a, b| *c = a + b);
}

/// Takes four rows for each pass over the result.
pub fn transposed_matvec(inputs: &[&[f32]], _: Shapes<'_>, y: &mut [f32]) {
    let (n, (fours, rest)) = (y.len(), inputs[1].as_chunks::<4>());
    y.fill(0.0);
    for (x, a) in fours.iter().zip(inputs[0].chunks_exact(4 * n)) {
        let a = [0, 1, 2, 3].map(|row| &a[row * n..][..n]);
        for (j, y) in y.iter_mut().enumerate() {
            *y = (0..4).fold(*y, |sum, row| a[row][j].mul_add(x[row], sum));
        }
    }
    for (x, a) in rest.iter().zip(inputs[0][4 * fours.len() * n..].chunks_exact(n)) {
        y.iter_mut().zip(a).for_each(|(y, a)| *y = a.mul_add(*x, *y));
    }
}

pub fn transposed_matvec_faer(inputs: &[&[f32]], shapes: Shapes<'_>, y: &mut [f32]) {
    let (m, n) = (shapes[0][0], shapes[0][1]);
    let (a, x) = (
        MatRef::from_column_major_slice(inputs[0], n, m),
        MatRef::from_column_major_slice(inputs[1], m, 1),
    );
    matmul(MatMut::from_column_major_slice_mut(y, n, 1), Accum::Replace, a, x, 1.0, Par::Seq);
}

pub fn small_matrices(inputs: &[&[f64]], shapes: Shapes<'_>, y: &mut [f64]) {
    assert_eq!(shapes[0][1..], [3, 3]);
    let operands = inputs[0].as_chunks::<9>().0.iter().zip(inputs[1].as_chunks::<3>().0);
    for (y, (m, x)) in y.as_chunks_mut::<3>().0.iter_mut().zip(operands) {
        *y = [0, 3, 6].map(|row| m[row + 2].mul_add(x[2], m[row + 1].mul_add(x[1], m[row] * x[0])));
    }
}

/// Keeps 64 results in registers.
pub fn filter(inputs: &[&[f32]], _: Shapes<'_>, y: &mut [f32]) {
    let (x, w, (blocks, rest)) = (inputs[0], inputs[1], y.as_chunks_mut::<64>());
    for (block, y) in blocks.iter_mut().enumerate() {
        let mut sums = [0.0; 64];
        for (w, x) in w.iter().zip(x[64 * block..].windows(64)) {
            sums.iter_mut().zip(x).for_each(|(sum, x)| *sum = x.mul_add(*w, *sum));
        }
        *y = sums;
    }
    for (y, x) in rest.iter_mut().zip(x[64 * blocks.len()..].windows(w.len())) {
        *y = x.iter().zip(w).map(|(x, w)| x * w).sum();
    }
}

pub fn gram_faer(inputs: &[&[f64]], shapes: Shapes<'_>, g: &mut [f64]) {
    let x = MatRef::from_row_major_slice(inputs[0], shapes[0][0], shapes[0][1]);
    matmul(
        MatMut::from_column_major_slice_mut(g, x.ncols(), x.ncols()),
        Accum::Replace,
        x.transpose(),
        x,
        1.0,
        Par::Seq,
    );
}

pub fn gram_ndarray(inputs: &[&[f64]], shapes: Shapes<'_>, g: &mut [f64]) {
    let x = ArrayView2::from_shape((shapes[0][0], shapes[0][1]), inputs[0]).unwrap();
    general_mat_mul(
        1.0,
        &x.t(),
        &x,
        0.0,
        &mut ArrayViewMut2::from_shape((x.ncols(), x.ncols()), g).unwrap(),
    );
}

pub fn layer_norm(inputs: &[&[f32]], _: Shapes<'_>, y: &mut [f32]) {
    let n = inputs[1].len();
    let mean = |values: &[f32]| fold_lanes::<_, 8>(values, 0.0, |a, b| a + b) / n as f32;
    for (y, x) in y.chunks_exact_mut(n).zip(inputs[0].chunks_exact(n)) {
        let (centre, (chunks, rest)) = (mean(x), x.as_chunks::<8>());
        let step = |sum: f32, x: f32| (x - centre).mul_add(x - centre, sum);
        let lanes =
            chunks.iter().fold([0.0; 8], |sums, x| std::array::from_fn(|at| step(sums[at], x[at])));
        let squares =
            rest.iter().fold(fold_lanes::<_, 8>(&lanes, 0.0, |a, b| a + b), |sum, &x| step(sum, x));
        let scale = 1.0 / (squares / n as f32 + 1e-5).sqrt();
        y.iter_mut().zip(x).zip(inputs[1]).for_each(|((y, x), g)| *y = (x - centre) * scale * g);
    }
}

pub fn grey(pixels: &[u8], weights: &[f32], g: &mut [f32]) {
    let w: [f32; 3] = weights.try_into().unwrap();
    for (g, pixel) in g.iter_mut().zip(pixels.as_chunks::<3>().0) {
        let p = pixel.map(f32::from);
        *g = p[2].mul_add(w[2], p[1].mul_add(w[1], p[0] * w[0]));
    }
}

pub fn query(quantity: &[i32], discount: &[i32], price: &[i32]) -> i64 {
    let revenue = |((&q, &d), &p): ((&i32, &i32), &i32)| {
        i64::from(if (q < 24) & (5..=7).contains(&d) { p.wrapping_mul(d) } else { 0 })
    };
    quantity.iter().zip(discount).zip(price).map(revenue).sum()
}

pub fn gather(x: &[f32], places: &[i32], w: &[f32], y: &mut [f32]) {
    y.iter_mut().zip(places).zip(w).for_each(|((y, &p), w)| *y = x[p as usize] * w);
}

pub fn group_sum(groups: &[i32], w: &[f32], h: &mut [f32]) {
    h.fill(0.0);
    groups.iter().zip(w).for_each(|(&group, w)| h[group as usize] += w);
}

pub fn transposed_spmv(a: &Csr, x: &[f64], y: &mut [f64]) {
    y.fill(0.0);
    for (i, x) in x.iter().enumerate() {
        let (indices, values) = a.row(i);
        for (&j, value) in indices.iter().zip(values) {
            // SAFETY: Redpoll has validated the indices against the extent, which is the slice's length.
            let y = unsafe { y.get_unchecked_mut(j as usize) };
            *y = value.mul_add(*x, *y);
        }
    }
}
