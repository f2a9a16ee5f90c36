//! The peers of the rows on users' own data.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};
use half::slice::HalfFloatSliceExt;
use redpoll::f16;

use super::dense::fold_lanes;

type Complex = redpoll::Complex<f64>;

pub fn complex_map(a: &[Complex], b: &[Complex], y: &mut [Complex]) {
    y.iter_mut().zip(a).zip(b).for_each(|((y, a), b)| *y = a * b.conj() + 0.5 * a * a);
}

pub fn complex_matmul(a: &[Complex], b: &[Complex], n: usize, c: &mut [Complex]) {
    let [a, b] = [a, b].map(|values| MatRef::from_row_major_slice(values, values.len() / n, n));
    matmul(
        MatMut::from_row_major_slice_mut(c, a.nrows(), n),
        Accum::Replace,
        a,
        b,
        Complex::ONE,
        Par::Seq,
    );
}

/// Keeps its plan and its scratch memory.
pub fn fft(x: &[Complex]) -> impl FnMut(&mut [Complex]) {
    let plan = rustfft::FftPlanner::new().plan_fft_forward(x.len());
    let mut scratch = vec![Complex::ZERO; plan.get_immutable_scratch_len()];
    move |y| plan.process_immutable_with_scratch(x, y, &mut scratch)
}

/// `half` converts a slice with the processor's instructions.
pub fn half_sum(x: &[f16]) -> f32 {
    let mut wide = [0.0; 1024];
    let block = |halves: &[f16]| {
        halves.convert_to_f32_slice(&mut wide[..halves.len()]);
        f64::from(fold_lanes::<_, 64>(&wide[..halves.len()], 0.0, |a, b| a + b))
    };
    x.chunks(1024).map(block).sum::<f64>() as f32
}

/// Sums blocks in 32 bits.
pub fn short_sum(x: &[i16]) -> i64 {
    x.chunks(1 << 15)
        .map(|block| i64::from(block.iter().map(|&value| i32::from(value)).sum::<i32>()))
        .sum()
}

/// Without a branch on the data, into a result that already has its length.
pub fn selection(x: &[f64], y: &mut [f64]) {
    let mut count = 0;
    for &value in x {
        let Some(slot) = y.get_mut(count) else { break };
        *slot = value;
        count += usize::from(value > 0.5);
    }
}

#[cfg(feature = "arrow")]
pub fn null_groups(store: &[i32], bits: &[u8], quantity: &[i32], price: &[f64], total: &mut [f64]) {
    total.fill(0.0);
    for (at, ((&store, &quantity), price)) in store.iter().zip(quantity).zip(price).enumerate() {
        let counts = (bits[at / 8] >> (at % 8) & 1 == 1) & (quantity < 24);
        total[store as usize] +=
            std::hint::select_unpredictable(counts, price * f64::from(quantity), 0.0);
    }
}
