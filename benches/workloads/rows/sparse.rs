//! The sparse rows, on two public matrices, two generated ones, and a public tensor.

use std::hint::black_box;

use faer::sparse::linalg::matmul::{dense_sparse_matmul, sparse_sparse_matmul};
use faer::{Accum, MatMut, MatRef, Par};
use fastrand::Rng;
use ndarray::{ArrayView2, ArrayViewMut2};
use redpoll::{Tensor, View};

use crate::contest::Series;
use crate::data::{self, Csr, weights};
use crate::peers::sparse as peers;

const WIDTH: usize = 32;
const KERNELS: [&str; 7] = ["spmv", "spmm", "relax", "sddmm", "add", "spgemm", "triangles"];

fn matrix_rows(series: &mut Series<'_>, label: &str, a: &Csr) {
    let (mut rng, n, name) = (Rng::with_seed(3), a.rows(), |row| format!("{row}_{label}"));
    let [x, wide, other] = &[n, n * WIDTH, n * WIDTH].map(|len| weights(&mut rng, len));
    let [wide_view, other_view] = [wide, other].map(|data| View::new(data, &[n, WIDTH]).unwrap());
    let (view, b, width) = (a.view(0.0), &a.transposed(), black_box(WIDTH));
    let (by_sprs, by_faer, b_by_sprs, b_by_faer) = (a.sprs(), a.faer(), b.sprs(), b.faer());
    let faer_product = |x: &[f64], y: &mut [f64], width| {
        let (x, y) = (
            MatRef::from_column_major_slice(x, width, n),
            MatMut::from_column_major_slice_mut(y, width, n),
        );
        dense_sparse_matmul(y, Accum::Replace, x, by_faer, 1.0, Par::Seq);
    };

    series.hold(&name("spmv"), "y[i] += A[i,j] * x[j]", &[&view, x], |row| {
        row.dense("loop", |y| peers::spmv::<1>(a, x, y))
            .dense("unrolled", |y| peers::spmv::<4>(a, x, y))
            .dense("faer", |y| faer_product(x, y, 1))
            .dense("sprs", |y| {
                y.fill(0.0);
                sprs::prod::mul_acc_mat_vec_csr(by_sprs, &x[..], y);
            })
    });
    series.hold(&name("spmm"), "Y[i,k] += A[i,j] * X[j,k]", &[&view, &wide_view], |row| {
        row.flops(2 * WIDTH * a.values.len())
            .dense("loop", |y| peers::spmm(a, wide, width, y))
            .dense("faer", |y| faer_product(wide, y, width))
            .dense("sprs", |y| {
                y.fill(0.0);
                let (x, y) = (
                    ArrayView2::from_shape((n, width), wide),
                    ArrayViewMut2::from_shape((n, width), y),
                );
                sprs::prod::csr_mulacc_dense_rowmaj(by_sprs, x.unwrap(), y.unwrap());
            })
    });
    series.hold(&name("relax"), "y[i] min= A[i,j] + x[j]", &[&a.view(f64::INFINITY), x], |row| {
        row.dense("loop", |y| peers::relax::<1>(a, x, y))
            .dense("unrolled", |y| peers::relax::<4>(a, x, y))
    });
    series.hold(
        &name("sddmm"),
        "C[i,j] += A[i,j] * X[i,k] * Z[j,k]",
        &[&view, &wide_view, &other_view],
        |row| {
            row.flops(2 * WIDTH * a.values.len())
                .sparse("loop", |out| peers::sddmm(a, wide, other, width, out))
        },
    );
    series.hold(&name("add"), "C[i,j] = A[i,j] + B[i,j]", &[&view, &b.view(0.0)], |row| {
        row.sparse("loop", |out| peers::add(a, b, out))
            .sparse("sprs", |out| *out = (&by_sprs + &b_by_sprs).into())
            .sparse("faer", |out| *out = faer::sparse::ops::add(by_faer, b_by_faer).unwrap().into())
    });
    let workspace = || peers::Row::new(n);
    series.hold(&name("spgemm"), "C[i,j] += A[i,k] * A[k,j]", &[&view], |row| {
        let mut own = workspace();
        row.sparse("loop", move |out| peers::spgemm(a, &mut own, out))
            .sparse("sprs", |out| *out = (&by_sprs * &by_sprs).into())
            .sparse("faer", |out| {
                *out = sparse_sparse_matmul(by_faer, by_faer, 1.0, Par::Seq).unwrap().into()
            })
    });
    series.hold(&name("triangles"), "t += A[i,j] * A[i,k] * A[k,j]", &[&view], |row| {
        let (mut own, mut other) = (workspace(), workspace());
        row.dense("loop", move |t| t[0] = peers::triangles::<1>(a, &mut own))
            .dense("unrolled", move |t| t[0] = peers::triangles::<4>(a, &mut other))
    });
}

fn mttkrp(series: &mut Series<'_>, tensor: &Tensor) {
    let (mut rng, view, width) = (Rng::with_seed(4), tensor.view(), black_box(16));
    let factors = [1, 2].map(|axis| weights(&mut rng, view.shape()[axis] * width));
    let [b, c] =
        factors.each_ref().map(|data| View::new(data, &[data.len() / width, width]).unwrap());
    let (arrays, values) =
        (std::array::from_fn(|at| view.indices()[at].as_slice().unwrap()), view.data().unwrap());
    series.hold("mttkrp_splatt", "Y[i,r] += T[i,j,k] * B[j,r] * C[k,r]", &[&view, &b, &c], |row| {
        row.dense("loop", |y| peers::mttkrp(arrays, values, &factors[0], &factors[1], width, y))
    });
}

pub fn all(series: &mut Series<'_>) {
    let scale = series.scale;
    for (label, file) in
        [("bcsstk13", "matrices/bcsstk13.mtx"), ("email", "matrices/email-Eu-core.mtx")]
    {
        data::public(file, scale).inspect(|own| matrix_rows(series, label, &data::reweighted(own)));
    }
    matrix_rows(series, "roads", &Csr::of(&data::roads(scale)));
    if KERNELS.iter().any(|kernel| series.wants(&format!("{kernel}_power_law"))) {
        matrix_rows(series, "power_law", &data::power_law(scale));
    }
    if series.wants("mttkrp_splatt") {
        data::public("tensors/splatt_med.tns", scale).inspect(|own| mttkrp(series, own));
    }
}
