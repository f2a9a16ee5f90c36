//! The sparse workloads: Redpoll against its Rust peers, on one thread and on two, and the time to
//! compile each. Every result is checked before it is timed.
//!
//! `REDPOLL_DATA` names a folder with the public matrices. Without it, only the generated one runs.

mod data;
mod peers;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, criterion_group, criterion_main};
use data::{Csr, weights};
use faer::sparse::linalg::matmul::{dense_sparse_matmul, sparse_sparse_matmul};
use faer::{Accum, MatMut, MatRef, Par};
use fastrand::Rng;
use ndarray::{ArrayView2, ArrayViewMut2};
use redpoll::{Backend, Format, Input, Jit, Options, Tensor, View};

const WIDTH: usize = 32;

/// One row, with Redpoll's result to check the peers against.
struct Row<'a> {
    group: BenchmarkGroup<'a, WallTime>,
    result: Tensor,
}

impl<'a> Row<'a> {
    /// Times Redpoll. Nothing runs if the row does not pass the filter on the command line.
    fn new(c: &'a mut Criterion, name: &str, text: &str, inputs: &[&dyn Input]) -> Option<Row<'a>> {
        is_wanted(name).then_some(())?;
        let (jit, mut group, mut result) =
            (Jit::new().unwrap(), c.benchmark_group(name), Tensor::default());
        group.sampling_mode(SamplingMode::Flat);
        let expected = jit.kernel(text).unwrap().eval(inputs).unwrap();
        let variants = [
            ("redpoll", Backend::Tuned, false),
            ("redpoll_portable", Backend::Portable, false),
            ("redpoll_two_threads", Backend::Tuned, true),
        ];
        for (name, backend, parallel) in variants {
            let kernel =
                jit.kernel_with(text, &Options::new().backend(backend).parallel(parallel)).unwrap();
            kernel.run(inputs, &mut result).unwrap();
            assert_close(result.view().data().unwrap(), expected.view().data().unwrap());
            group.bench_function(name, |b| {
                b.iter(|| kernel.run(black_box(inputs), &mut result).unwrap())
            });
        }
        group.bench_function("compile", |b| {
            b.iter_custom(|count| (0..count).map(|_| compile_time(text, inputs)).sum())
        });
        Some(Row { group, result })
    }

    /// A peer that writes a dense result.
    fn dense(mut self, name: &str, mut peer: impl FnMut(&mut [f64])) -> Self {
        let expected: &[f64] = self.result.as_slice().unwrap();
        let mut out = vec![0.0; expected.len()];
        peer(&mut out);
        assert_close(&out, expected);
        self.group.bench_function(name, |b| b.iter(|| peer(black_box(&mut out))));
        self
    }

    /// A peer that writes compressed rows.
    fn sparse(self, name: &str, mut peer: impl FnMut(&mut Csr)) -> Self {
        let mut out = Csr::default();
        peer(&mut out);
        self.check(&out.starts, &out.indices, &out.values).timed(name, || peer(black_box(&mut out)))
    }

    fn sprs(self, peer: impl Fn() -> sprs::CsMatI<f64, u32>) -> Self {
        let (starts, indices, values) = peer().into_raw_storage();
        self.check(&starts, &indices, &values).timed("sprs", peer)
    }

    fn faer(self, peer: impl Fn() -> faer::sparse::SparseColMat<u32, f64>) -> Self {
        let out = peer();
        self.check(out.col_ptr(), out.row_idx(), out.val()).timed("faer", peer)
    }

    fn check(self, starts: &[u32], indices: &[u32], values: &[f64]) -> Self {
        let view = self.result.view();
        assert!(
            view.indices()
                .iter()
                .map(|array| array.as_slice::<u32>().unwrap())
                .eq([starts, indices])
        );
        assert_close(values, view.data().unwrap());
        drop(view);
        self
    }

    fn timed<T>(mut self, name: &str, mut peer: impl FnMut() -> T) -> Self {
        self.group.bench_function(name, |b| b.iter(&mut peer));
        self
    }
}

/// Criterion's own filter would spare only the timing, and some rows take seconds to check.
fn is_wanted(name: &str) -> bool {
    std::env::var("REDPOLL_ROWS")
        .map_or(true, |rows| rows.split(',').any(|part| name.contains(part)))
}

fn assert_close(actual: &[f64], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    for (x, y) in actual.iter().zip(expected) {
        assert!(x == y || (x - y).abs() <= 1e-10 * y.abs(), "{x} is not {y}");
    }
}

fn compile_time(text: &str, inputs: &[&dyn Input]) -> Duration {
    let (jit, mut result, start) = (Jit::new().unwrap(), Tensor::default(), Instant::now());
    let kernel = jit.kernel(black_box(text)).unwrap();
    kernel.compile(inputs, &mut result).unwrap();
    start.elapsed()
}

fn matrix_rows(c: &mut Criterion, label: &str, a: &Csr) {
    let (mut rng, n, name) = (Rng::with_seed(3), a.rows(), |row| format!("{row}_{label}"));
    let [x, wide, other] = [n, n * WIDTH, n * WIDTH].map(|len| weights(&mut rng, len));
    let [wide_view, other_view] = [&wide, &other].map(|data| View::new(data, &[n, WIDTH]).unwrap());
    let (view, b, width) = (a.view(0.0), a.transposed(), black_box(WIDTH));
    let (by_sprs, by_faer) = (a.sprs(), a.faer());
    let faer_product = |x: &[f64], y: &mut [f64], width| {
        let (x, y) = (
            MatRef::from_column_major_slice(x, width, n),
            MatMut::from_column_major_slice_mut(y, width, n),
        );
        dense_sparse_matmul(y, Accum::Replace, x, by_faer, 1.0, Par::Seq);
    };

    if let Some(row) = Row::new(c, &name("spmv"), "y[i] += A[i,j] * x[j]", &[&view, &x]) {
        row.dense("loop", |y| peers::spmv::<1>(a, &x, y))
            .dense("unrolled", |y| peers::spmv::<4>(a, &x, y))
            .dense("faer", |y| faer_product(&x, y, 1))
            .dense("sprs", |y| {
                y.fill(0.0);
                sprs::prod::mul_acc_mat_vec_csr(by_sprs, &x[..], y);
            });
    }
    if let Some(row) = Row::new(c, &name("spmm"), "Y[i,k] += A[i,j] * X[j,k]", &[&view, &wide_view])
    {
        row.dense("loop", |y| peers::spmm(a, &wide, width, y))
            .dense("faer", |y| faer_product(&wide, y, width))
            .dense("sprs", |y| {
                y.fill(0.0);
                let (x, y) = (
                    ArrayView2::from_shape((n, width), &wide),
                    ArrayViewMut2::from_shape((n, width), y),
                );
                sprs::prod::csr_mulacc_dense_rowmaj(by_sprs, x.unwrap(), y.unwrap());
            });
    }
    if let Some(row) =
        Row::new(c, &name("relax"), "y[i] min= A[i,j] + x[j]", &[&a.view(f64::INFINITY), &x])
    {
        row.dense("loop", |y| peers::relax::<1>(a, &x, y))
            .dense("unrolled", |y| peers::relax::<4>(a, &x, y));
    }
    let sddmm = "C[i,j] += A[i,j] * X[i,k] * Z[j,k]";
    if let Some(row) = Row::new(c, &name("sddmm"), sddmm, &[&view, &wide_view, &other_view]) {
        row.sparse("loop", |out| peers::sddmm(a, &wide, &other, width, out));
    }
    if let Some(row) = Row::new(c, &name("add"), "C[i,j] = A[i,j] + B[i,j]", &[&view, &b.view(0.0)])
    {
        let (b_by_sprs, b_by_faer) = (b.sprs(), b.faer());
        row.sparse("loop", |out| peers::add(a, &b, out))
            .sprs(|| &by_sprs + &b_by_sprs)
            .faer(|| faer::sparse::ops::add(by_faer, b_by_faer).unwrap());
    }
    let mut workspace = peers::Row::new(n);
    if let Some(row) = Row::new(c, &name("spgemm"), "C[i,j] += A[i,k] * A[k,j]", &[&view]) {
        row.sparse("loop", |out| peers::spgemm(a, &mut workspace, out))
            .sprs(|| &by_sprs * &by_sprs)
            .faer(|| sparse_sparse_matmul(by_faer, by_faer, 1.0, Par::Seq).unwrap());
    }
    if let Some(row) = Row::new(c, &name("triangles"), "t += A[i,j] * A[i,k] * A[k,j]", &[&view]) {
        row.dense("loop", |t| t[0] = peers::triangles::<1>(a, &mut workspace))
            .dense("unrolled", |t| t[0] = peers::triangles::<4>(a, &mut workspace));
    }
}

fn mttkrp(c: &mut Criterion, tensor: &Tensor) {
    let (mut rng, view, width) = (Rng::with_seed(4), tensor.view(), black_box(16));
    let factors = [1, 2].map(|axis| weights(&mut rng, view.shape()[axis] * width));
    let [b, d] =
        factors.each_ref().map(|data| View::new(data, &[data.len() / width, width]).unwrap());
    let arrays = std::array::from_fn(|at| view.indices()[at].as_slice().unwrap());
    if let Some(row) =
        Row::new(c, "mttkrp_splatt", "Y[i,r] += T[i,j,k] * B[j,r] * C[k,r]", &[&view, &b, &d])
    {
        row.dense("loop", |y| {
            peers::mttkrp(arrays, view.data().unwrap(), &factors[0], &factors[1], width, y)
        });
    }
}

/// Compile times for sums of more and more operands, and at higher and higher ranks.
fn growth(c: &mut Criterion) {
    let sizes = [2, 4, 8, 16, 32]
        .map(|count| (count, 2))
        .into_iter()
        .chain([1, 3, 5, 7].map(|rank| (2, rank)));
    for (count, rank) in sizes {
        let (name, at) = (
            format!("sum_of_{count:02}_at_rank_{rank}"),
            ["i", "j", "k", "l", "m", "n", "o"][..rank].join(","),
        );
        let terms: Vec<_> = (0..count).map(|number| format!("A{number}[{at}]")).collect();
        let text = format!("C[{at}] = {}", terms.join(" + "));
        let operand =
            Tensor::from_entries(&vec![2; rank], &Format::csf(), [(vec![1; rank], 1.0)]).unwrap();
        let inputs = vec![&operand as &dyn Input; count];
        if is_wanted(&name) {
            let time = |count| (0..count).map(|_| compile_time(&text, &inputs)).sum();
            c.benchmark_group(name).bench_function("compile", |b| b.iter_custom(time));
        }
    }
}

/// The same kernels on ten times the entries, in matrices whose rows have ten each.
fn scaling(c: &mut Criterion) {
    let (jit, serial) = (Jit::new().unwrap(), Options::new().parallel(false));
    let kernels = [
        ("sum", "y[i] += A[i,j]"),
        ("transposed", "C[i,j] = A[i,j] + A[j,i]"),
        ("product", "C[i,j] += A[i,k] * A[k,j]"),
        ("masked", "t += A[i,j] * A[i,k] * A[k,j]"),
    ];
    for n in [10_000, 100_000] {
        let mut rng = Rng::with_seed(5);
        let entries = (0..10 * n).map(|at| ([at / 10, (at / 10 + rng.usize(..200)) % n], 1.0));
        let a = Tensor::from_entries(&[n; 2], &Format::csr(), entries).unwrap();
        for (name, text) in kernels {
            let (name, mut result) = (format!("scaling_{name}_{}", 10 * n), Tensor::default());
            let kernel = jit.kernel_with(text, &serial).unwrap();
            if is_wanted(&name) {
                c.benchmark_group(name)
                    .bench_function("redpoll", |b| b.iter(|| kernel.run(&a, &mut result).unwrap()));
            }
        }
    }
}

fn workloads(c: &mut Criterion) {
    rayon::ThreadPoolBuilder::new().num_threads(2).use_current_thread().build_global().unwrap();
    for (label, file) in
        [("bcsstk13", "matrices/bcsstk13.mtx"), ("email", "matrices/email-Eu-core.mtx")]
    {
        data::reweighted(file).inspect(|a| matrix_rows(c, label, a));
    }
    data::public("tensors/splatt_med.tns").inspect(|tensor| mttkrp(c, tensor));
    growth(c);
    scaling(c);
    if std::env::var("REDPOLL_ROWS").map_or(true, |rows| rows.contains("power")) {
        matrix_rows(c, "power_law", &data::power_law());
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(800)).nresamples(1001);
    targets = workloads
}
criterion_main!(benches);
