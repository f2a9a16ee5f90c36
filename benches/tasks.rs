//! Libtask.jl's suite on one thread: making a task and running it to its end, against the same kernel without
//! `yield`. Also the fixed costs of a yield and of a copy.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use redpoll::{Inputs, Jit, Kernel, Options, Parts, Tensor};

fn kernel(text: &str) -> Kernel {
    Jit::new().unwrap().kernel_with(text, &Options::new().parallel(false)).unwrap()
}

/// The plain kernel is the text without what stands between `<yield` and `>>`. Both must give the same result.
fn row<Y: Parts>(
    c: &mut Criterion,
    name: &str,
    text: &str,
    inputs: impl Inputs + Copy,
    yields: usize,
) {
    let (start, end) = (text.find("<yield").unwrap(), text.find(">>").unwrap());
    let plain = kernel(&[&text[..start], &text[end + 2..]].concat());
    let yielding = kernel(&text.replace("<yield", "yield").replace(">>", ""));
    let run = || {
        let (mut task, mut count) = (yielding.task::<Y>(black_box(inputs)).unwrap(), 0);
        while let Some(value) = task.resume().unwrap() {
            black_box(value);
            count += 1;
        }
        (task, count)
    };
    let (mut result, (task, count)) = (plain.eval(inputs).unwrap(), run());
    let [ours, theirs] =
        [&task.result().unwrap(), &result].map(|own: &Tensor| own.to_vec::<f64>().unwrap());
    assert!(
        count == yields && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() <= 1e-9 * b.abs()),
        "{name}"
    );
    let mut group = c.benchmark_group(format!("task_{name}"));
    group
        .bench_function("plain", |b| b.iter(|| plain.run(black_box(inputs), &mut result).unwrap()));
    group.bench_function("redpoll", |b| b.iter(run));
}

fn uniform(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    Tensor::new((0..shape.iter().product()).map(|_| rng.f64()).collect(), shape).unwrap()
}

const ACKLEY: &str = "
    let (mut squares, mut waves) = (0.0, 0.0)
    for v in x { squares += v * v; waves += cos(6.283185307179586 * v); <yield squares>> };
    -20 * exp(-0.2 * sqrt(squares / len(x))) - exp(waves / len(x)) + 20 + exp(1.0)";

fn ackley(x: &[f64]) -> f64 {
    let (mut squares, mut waves, n) = (0.0, 0.0, x.len() as f64);
    for v in x {
        squares += v * v;
        waves += (std::f64::consts::TAU * v).cos();
    }
    -20.0 * (-0.2 * (squares / n).sqrt()).exp() - (waves / n).exp() + 20.0 + 1f64.exp()
}

fn rows(c: &mut Criterion) {
    let x = uniform(&[100_000], 1);
    row::<f64>(
        c,
        "rosenbrock",
        "s += square(1 - x[i]) + 100 * square(x[i+1] - x[i] * x[i]) for i in 0..len(x) - 1; <yield s;>> s",
        &x,
        1,
    );
    row::<f64>(c, "ackley", ACKLEY, &x, 100_000);
    c.benchmark_group("task_ackley_in_rust")
        .bench_function("rust", |b| b.iter(|| ackley(black_box(x.as_slice().unwrap()))));

    let [a, b] =
        [(); 2].map(|()| Tensor::new((1..=10_000).map(f64::from).collect(), &[100, 100]).unwrap());
    row::<Tensor>(
        c,
        "matrix_test",
        "P[i,j] += A[i,k] * B[k,j]; C = log(P + A - B); <yield C;>> C",
        (&a, &b),
        1,
    );

    let net = "h[i] += W1[i,j] * x[j]; g[i] += W2[i,j] * softplus(h[j]); s += w3[i] * softplus(g[i]); y = sigmoid(s); <yield y;>> y";
    let [w1, x, w2, w3] = [(&[10, 10][..], 1), (&[10], 2), (&[10, 10], 3), (&[10], 4)]
        .map(|(shape, seed)| uniform(shape, seed));
    row::<f64>(c, "neural_net", net, (&w1, &x, &w2, &w3), 1);
}

#[inline(never)]
fn next(counter: &mut i64) -> i64 {
    *counter += 1;
    *counter
}

fn fixed_costs(c: &mut Criterion) {
    let (mut task, mut counter) =
        (kernel("for k in 0..n { yield k }").task::<i64>(i64::MAX).unwrap(), 0);
    let call: fn(&mut i64) -> i64 = black_box(next);
    let mut group = c.benchmark_group("task_resume");
    group.bench_function("call", |b| b.iter(|| call(black_box(&mut counter))));
    group.bench_function("redpoll", |b| b.iter(|| black_box(&mut task).resume().unwrap()));
    drop(group);

    let mut holder = kernel("for k in 0..len(x) { x[k] += 1; yield x[0] }")
        .task::<f64>(&uniform(&[1 << 17], 1))
        .unwrap();
    holder.resume().unwrap();
    c.benchmark_group("task_copy_megabyte")
        .bench_function("redpoll", |b| b.iter(|| black_box(&holder).clone()));
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(800)).sample_size(20);
    targets = rows, fixed_costs
}
criterion_main!(benches);
