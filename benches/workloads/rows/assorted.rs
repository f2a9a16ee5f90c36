//! Kernels as users bring them: odd sizes, `f32` and integers, short inner extents, transposed operands and
//! very short sparse rows.

use std::hint::black_box;

use fastrand::Rng;
use redpoll::{Format, Tensor};

use super::dense::hold;
use crate::contest::Series;
use crate::data::{Csr, normal, weights};
use crate::peers::{assorted as peers, sparse};

fn floats(series: &mut Series<'_>) {
    let s = series.scale;
    let row = ("transposed_sum", "C[i,j] = A[i,j] + B[j,i]");
    hold(
        series,
        row,
        &[&[s * 601, 703], &[703, s * 601]],
        0,
        &[("loop", peers::transposed_sum), ("ndarray", peers::transposed_sum_ndarray)],
    );

    let row = ("transposed_matvec", "y[j] += A[i,j] * x[i]");
    hold(
        series,
        row,
        &[&[s * 777, 1013], &[s * 777]],
        0,
        &[("loop", peers::transposed_matvec), ("faer", peers::transposed_matvec_faer)],
    );

    let row = ("small_matrices", "Y[b,i] += M[b,i,j] * X[b,j]");
    hold(series, row, &[&[s * 5003, 3, 3], &[s * 5003, 3]], 0, &[("loop", peers::small_matrices)]);

    let (row, n) = (("filter", "y[i] += x[i+k] * w[k]"), s * 50_021);
    hold(series, row, &[&[n], &[7]], 2 * 7 * n, &[("loop", peers::filter)]);

    let (row, n) = (("gram", "G[i,j] += X[n,i] * X[n,j]"), s * 10_007);
    hold(
        series,
        row,
        &[&[n, 13]],
        2 * 13 * 13 * n,
        &[("faer", peers::gram_faer), ("ndarray", peers::gram_ndarray)],
    );

    let text = "n = len(X, 1) as f32; m[i] += X[i,j] / n; v[i] += square(X[i,j] - m[i]) / n
                Y[i,j] = (X[i,j] - m[i]) / sqrt(v[i] + 1e-5) * g[j]";
    hold(
        series,
        ("layer_norm", text),
        &[&[s * 3001, 37], &[37]],
        0,
        &[("loop", peers::layer_norm)],
    );
}

fn integers(series: &mut Series<'_>) {
    let (mut rng, n) = (Rng::with_seed(6), series.scale * 100_003);
    let pixels = Tensor::new((0..3 * n).map(|_| rng.u8(..)).collect(), &[n, 3]).unwrap();
    let w = [0.299f32, 0.587, 0.114];
    series.hold("grey", "g[p] += P[p,c] * w[c]", &[&pixels, &w], |row| {
        row.dense("loop", |g| peers::grey(pixels.as_slice().unwrap(), black_box(&w), g))
    });

    let [quantity, discount, price] = &[50, 11, 10_000]
        .map(|limit| (0..n).map(|_| rng.i32(..).rem_euclid(limit)).collect::<Vec<_>>());
    let text = "s += if q[i] < 24 && d[i] >= 5 && d[i] <= 7 { (p[i] * d[i]) as i64 } else { 0 }";
    series.hold("query", text, &[quantity, discount, price], |row| {
        row.dense("loop", |s| s[0] = peers::query(quantity, discount, price))
    });

    let (table, w) = (normal::<f32>(&mut rng, &[10_000]), normal::<f32>(&mut rng, &[n]));
    series.hold("gather", "y[i] = x[p[i]] * w[i]", &[&table, price, &w], |row| {
        row.dense("loop", |y| {
            peers::gather(table.as_slice().unwrap(), price, w.as_slice().unwrap(), y)
        })
    });
    series.hold(
        "group_sum",
        "h[b] = 0 as f32 for b in 0..50; h[p[i]] += w[i]",
        &[quantity, &w],
        |row| row.dense("loop", |h| peers::group_sum(quantity, w.as_slice().unwrap(), h)),
    );
}

/// A matrix with 0 to 4 entries in each row, near its diagonal.
fn short_rows(series: &mut Series<'_>) {
    let (mut rng, n, mut entries) = (Rng::with_seed(7), series.scale * 50_021, Vec::new());
    for i in 0..n {
        entries.extend(
            (0..rng.usize(..5)).map(|_| ([i, (i + rng.usize(..500)) % n], 0.5 + rng.f64())),
        );
    }
    let (a, x) = (
        &Csr::of(&Tensor::from_entries(&[n; 2], &Format::csr(), entries).unwrap()),
        &weights(&mut rng, n),
    );
    let by_sprs = a.sprs();
    series.hold("short_rows", "y[i] += A[i,j] * x[j]", &[&a.view(0.0), x], |row| {
        row.dense("loop", |y| sparse::spmv::<1>(a, x, y)).dense("sprs", |y| {
            y.fill(0.0);
            sprs::prod::mul_acc_mat_vec_csr(by_sprs, &x[..], y);
        })
    });
    series.hold("short_columns", "y[j] += A[i,j] * x[i]", &[&a.view(0.0), x], |row| {
        row.dense("loop", |y| peers::transposed_spmv(a, x, y))
    });
}

pub fn all(series: &mut Series<'_>) {
    floats(series);
    integers(series);
    short_rows(series);
}
