//! How sparse kernels grow: their compile time with the operands and the rank, and their run time with the entries.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use fastrand::Rng;
use redpoll::{Format, Input, Jit, Options, Tensor};

fn compile_time(text: &str, inputs: &[&dyn Input]) -> Duration {
    let (jit, mut result, start) = (Jit::new().unwrap(), Tensor::default(), Instant::now());
    let kernel = jit.kernel(black_box(text)).unwrap();
    kernel.compile(inputs, &mut result).unwrap();
    start.elapsed()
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
        let time = |count| (0..count).map(|_| compile_time(&text, &inputs)).sum();
        c.benchmark_group(name).bench_function("compile", |b| b.iter_custom(time));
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
            c.benchmark_group(name)
                .bench_function("redpoll", |b| b.iter(|| kernel.run(&a, &mut result).unwrap()));
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(800)).nresamples(1001);
    targets = growth, scaling
}
criterion_main!(benches);
