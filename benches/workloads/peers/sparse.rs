//! The peers of the sparse rows. Like Redpoll, they trust validated indices.

use crate::data::Csr;

#[inline(always)]
fn at(values: &[f64], index: u32) -> f64 {
    // SAFETY: Redpoll has validated the indices against the extent, which is the slice's length.
    unsafe { *values.get_unchecked(index as usize) }
}

/// Folds a row into `N` accumulators.
#[inline(always)]
fn fold<const N: usize>(
    (indices, values): (&[u32], &[f64]),
    start: f64,
    step: impl Fn(f64, u32, f64) -> f64,
    join: impl Fn(f64, f64) -> f64,
) -> f64 {
    let ((indices, last_indices), (values, last_values)) =
        (indices.as_chunks::<N>(), values.as_chunks::<N>());
    let mut partials = [start; N];
    for (indices, values) in indices.iter().zip(values) {
        for lane in 0..N {
            partials[lane] = step(partials[lane], indices[lane], values[lane]);
        }
    }
    let total = partials.into_iter().reduce(join).unwrap();
    last_indices
        .iter()
        .zip(last_values)
        .fold(total, |total, (&index, &value)| step(total, index, value))
}

#[inline(always)]
fn gathered_dot<const N: usize>(row: (&[u32], &[f64]), x: &[f64]) -> f64 {
    fold::<N>(row, 0.0, |sum, j, value| value.mul_add(at(x, j), sum), |a, b| a + b)
}

pub fn spmv<const N: usize>(a: &Csr, x: &[f64], y: &mut [f64]) {
    for (i, y) in y.iter_mut().enumerate() {
        *y = gathered_dot::<N>(a.row(i), x);
    }
}

/// It does not propagate NaN.
pub fn relax<const N: usize>(a: &Csr, x: &[f64], y: &mut [f64]) {
    let least = |a: f64, b: f64| if a < b { a } else { b };
    for (i, y) in y.iter_mut().enumerate() {
        *y = fold::<N>(
            a.row(i),
            f64::INFINITY,
            |best, j, value| least(best, value + at(x, j)),
            least,
        );
    }
}

/// Keeps 32 columns of the result in registers. `width` must be a multiple of that.
pub fn spmm(a: &Csr, x: &[f64], width: usize, y: &mut [f64]) {
    for (i, y) in y.chunks_exact_mut(width).enumerate() {
        let (indices, values) = a.row(i);
        for (block, y) in y.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let mut sums = [0.0; 32];
            for (&j, &value) in indices.iter().zip(values) {
                let x = x[j as usize * width + 32 * block..].first_chunk::<32>().unwrap();
                sums.iter_mut().zip(x).for_each(|(sum, x)| *sum = value.mul_add(*x, *sum));
            }
            *y = sums;
        }
    }
}

#[inline(always)]
fn dot(x: &[f64], z: &[f64]) -> f64 {
    let ((x, last_x), (z, last_z), mut sums) =
        (x.as_chunks::<16>(), z.as_chunks::<16>(), [0.0; 16]);
    for (x, z) in x.iter().zip(z) {
        sums = std::array::from_fn(|lane| x[lane].mul_add(z[lane], sums[lane]));
    }
    let eight: [f64; 8] = std::array::from_fn(|lane| sums[lane] + sums[lane + 8]);
    let four: [f64; 4] = std::array::from_fn(|lane| eight[lane] + eight[lane + 4]);
    last_x
        .iter()
        .zip(last_z)
        .fold((four[0] + four[2]) + (four[1] + four[3]), |sum, (x, z)| x.mul_add(*z, sum))
}

pub fn sddmm(a: &Csr, x: &[f64], z: &[f64], width: usize, c: &mut Csr) {
    c.starts.clone_from(&a.starts);
    c.indices.clone_from(&a.indices);
    c.values.clear();
    for (i, x) in x.chunks_exact(width).enumerate() {
        let (indices, values) = a.row(i);
        let entry = |(&j, value): (&u32, &f64)| value * dot(x, &z[j as usize * width..][..width]);
        c.values.extend(indices.iter().zip(values).map(entry));
    }
}

fn restart(c: &mut Csr) {
    c.starts.clear();
    c.starts.push(0);
    c.indices.clear();
    c.values.clear();
}

pub fn add(a: &Csr, b: &Csr, c: &mut Csr) {
    restart(c);
    let most = a.values.len() + b.values.len();
    c.indices.reserve(most);
    c.values.reserve(most);
    let (indices, values, mut count) =
        (c.indices.spare_capacity_mut(), c.values.spare_capacity_mut(), 0);
    for i in 0..a.rows() {
        let mut push = |j, value| {
            // SAFETY: there is room for the entries of both operands.
            unsafe {
                indices.get_unchecked_mut(count).write(j);
                values.get_unchecked_mut(count).write(value);
            }
            count += 1;
        };
        let ((left, x), (right, y), mut p, mut q) = (a.row(i), b.row(i), 0, 0);
        while p < left.len() && q < right.len() {
            if left[p] == right[q] {
                push(left[p], x[p] + y[q]);
                (p, q) = (p + 1, q + 1);
            } else if left[p] < right[q] {
                push(left[p], x[p]);
                p += 1;
            } else {
                push(right[q], y[q]);
                q += 1;
            }
        }
        (p..left.len()).for_each(|p| push(left[p], x[p]));
        (q..right.len()).for_each(|q| push(right[q], y[q]));
        c.starts.push(count as u32);
    }
    // SAFETY: this many have been written.
    unsafe {
        c.indices.set_len(count);
        c.values.set_len(count);
    }
}

/// A dense row and a bit for each column, which are all zero between uses.
pub struct Row {
    values: Vec<f64>,
    seen: Vec<bool>,
    list: Vec<u32>,
    bits: Vec<u64>,
}

impl Row {
    pub fn new(len: usize) -> Row {
        Row {
            values: vec![0.0; len],
            seen: vec![false; len],
            list: vec![0; len + 1],
            bits: vec![0; len.div_ceil(64)],
        }
    }
}

/// Gustavson's method. A row that is long for its extent is sorted through bits.
pub fn spgemm(a: &Csr, row: &mut Row, c: &mut Csr) {
    restart(c);
    let Row { values, seen, list, bits } = row;
    let (values, seen, list) = (&mut values[..], &mut seen[..], &mut list[..]);
    for i in 0..a.rows() {
        let (middles, scales, mut count) = (a.row(i).0, a.row(i).1, 0);
        for (&k, scale) in middles.iter().zip(scales) {
            let (indices, weights) = a.row(k as usize);
            for (&j, weight) in indices.iter().zip(weights) {
                // SAFETY: `j` is below the extent, and the list has room for one more than all.
                unsafe {
                    *list.get_unchecked_mut(count) = j;
                    count +=
                        usize::from(!std::mem::replace(seen.get_unchecked_mut(j as usize), true));
                    let sum = values.get_unchecked_mut(j as usize);
                    *sum = scale.mul_add(*weight, *sum);
                }
            }
        }
        let start = c.indices.len();
        if 16 * count < bits.len() {
            list[..count].sort_unstable();
            c.indices.extend_from_slice(&list[..count]);
        } else {
            list[..count].iter().for_each(|&j| bits[j as usize / 64] |= 1 << (j % 64));
            for (word, bits) in bits.iter_mut().enumerate() {
                while *bits != 0 {
                    c.indices.push(64 * word as u32 + bits.trailing_zeros());
                    *bits &= *bits - 1;
                }
            }
        }
        c.values.extend(c.indices[start..].iter().map(|&j| {
            seen[j as usize] = false;
            std::mem::take(&mut values[j as usize])
        }));
        c.starts.push(c.indices.len() as u32);
    }
}

/// Spreads each row into a dense one. A zero there does not win over NaN.
pub fn triangles<const N: usize>(a: &Csr, row: &mut Row) -> f64 {
    let mut total = 0.0;
    for i in 0..a.rows() {
        let (indices, values) = a.row(i);
        indices.iter().zip(values).for_each(|(&j, &value)| row.values[j as usize] = value);
        for (&k, scale) in indices.iter().zip(values) {
            total = scale.mul_add(gathered_dot::<N>(a.row(k as usize), &row.values), total);
        }
        indices.iter().for_each(|&j| row.values[j as usize] = 0.0);
    }
    total
}

/// `arrays` are those of a tensor in CSF. `width` must be a multiple of 16.
pub fn mttkrp(
    arrays: [&[u32]; 6],
    values: &[f64],
    b: &[f64],
    c: &[f64],
    width: usize,
    y: &mut [f64],
) {
    let [_, rows, slices, middles, fibres, lasts] = arrays;
    let range = |starts: &[u32], at: usize| starts[at] as usize..starts[at + 1] as usize;
    y.fill(0.0);
    for (slice, &i) in rows.iter().enumerate() {
        for offset in (0..width).step_by(16) {
            let block = |matrix: &[f64], row: u32| {
                *matrix[row as usize * width + offset..].first_chunk::<16>().unwrap()
            };
            let mut sums = [0.0; 16];
            for fibre in range(slices, slice) {
                let mut inner = [0.0; 16];
                for entry in range(fibres, fibre) {
                    let c = block(c, lasts[entry]);
                    inner = std::array::from_fn(|r| values[entry].mul_add(c[r], inner[r]));
                }
                let b = block(b, middles[fibre]);
                sums = std::array::from_fn(|r| inner[r].mul_add(b[r], sums[r]));
            }
            y[i as usize * width + offset..][..16].copy_from_slice(&sums);
        }
    }
}
