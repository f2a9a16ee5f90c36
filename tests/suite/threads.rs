//! Parallel loops: where they run, and that their results do not depend on it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rayon::{ThreadPool, ThreadPoolBuilder};
use redpoll::{DType, Format, Jit, Options, Tensor};

use crate::support::*;

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|n| format!("mine-{n}"))
        .build()
        .unwrap()
}

#[test]
fn results_are_the_same_on_any_number_of_threads() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(1));
    jit.define("fn last(a, b) = if b != 0 { b } else { a }").unwrap();
    jit.declare("last", [redpoll::Property::Associative, redpoll::Property::Identity(0.into())])
        .unwrap();
    let a = filled(DType::F32, &[777, 777], || rng.f64() - 0.3);
    let (x, s) =
        (filled(DType::F32, &[700_001], || rng.f64()), sparse(&mut rng, DType::F32, [777, 777]));
    let kernels = [
        "y[i] = sin(x[i]) * x[i] + pad(x[i-1], 0)",
        "t += x[i] * x[i] + 1",
        "t last= floor(x[i] * 1.01) * i",
        "t += A[i,j] * A[j,i]",
        "y[j] += A[i,j] * A[i,j]",
        "y[i] += A[i,j] * A[0,j]",
        "C[i,j] += A[i,k] * A[k,j] for i in 0..600, j in 0..40",
        "m[i] max= A[i,j]; E[i,j] = exp(A[i,j] - m[i]); t[i] += E[i,j]; Y[i,j] = E[i,j] / t[i]",
        "y[i] += S[i,j] * A[0,j]",
        "t += S[i,j] * A[i,j]",
        "y[j] += S[i,j] * A[0,i]",
        "h = [0f32; 50]; h[(x[i] * 50) as i64 % 50] += x[i] / 1000",
        "h = [0f32; 9]; h[i % 9] last= floor(x[i] * 1.01) * i as f32",
        "H = [0f32; 3, 5]; H[(i * i) % 3, j % 5] max= A[i,j]",
    ];
    let pools = [1, 2, 5].map(pool);
    for text in kernels {
        let run = |options: Options| {
            jit.kernel_with(text, &options.inputs(["A", "x", "S"]))
                .unwrap()
                .eval((&a, &x, &s))
                .unwrap()
        };
        let alone = run(Options::new().parallel(false));
        assert_matches(
            &alone.view(),
            &run(Options::new().optimize(false)).view(),
            Match::Within(3e-3),
            &|| text.into(),
        );
        for pool in &pools {
            assert_matches(
                &pool.install(|| run(Options::new())).view(),
                &alone.view(),
                Match::Exact,
                &|| text.into(),
            );
        }
    }
}

#[test]
fn large_loops_use_the_callers_pool_and_small_ones_do_not() {
    let (jit, names) = (Jit::new().unwrap(), Arc::new(Mutex::new(HashSet::new())));
    let seen = names.clone();
    let note = move |waits: bool| {
        seen.lock().unwrap().insert(std::thread::current().name().unwrap().to_owned());
        let start = Instant::now();
        while waits && seen.lock().unwrap().len() < 2 && start.elapsed() < Duration::from_secs(8) {
            std::thread::yield_now();
        }
        waits
    };
    jit.define_fn("note", note).unwrap();
    let (kernel, pool) = (jit.kernel("y[i] = note(i == 100) for i in 0..n").unwrap(), pool(2));
    pool.install(|| kernel.eval(100)).unwrap();
    assert_eq!(names.lock().unwrap().drain().count(), 1);
    let both = HashSet::from(["mine-0".into(), "mine-1".into()]);
    pool.install(|| kernel.eval(100_000)).unwrap();
    assert_eq!(std::mem::take(&mut *names.lock().unwrap()), both);
    let scatter =
        jit.kernel("h = [0; 3]; h[i % 3] += note(i == 100) as i64 + 1 for i in 0..n").unwrap();
    assert_eq!(
        pool.install(|| scatter.eval(90_000)).unwrap().to_vec::<i64>().unwrap(),
        [30_000, 30_001, 30_000]
    );
    assert_eq!(std::mem::take(&mut *names.lock().unwrap()), both);
    // So does one huge row of a sparse matrix.
    let (row, ones) = ((0..300_000).map(|at| ([1, at], at as f64)), vec![1.0; 300_000]);
    let row = Tensor::from_entries(&[3, 300_000], &Format::csr(), row).unwrap();
    let sum = jit.kernel("y[i] += A[i,j] * note(x[j] * j == 100) as f64").unwrap();
    let sums = pool.install(|| sum.eval((&row, &ones))).unwrap();
    assert_eq!(sums.as_slice::<f64>().unwrap(), [0.0, 100.0, 0.0]);
    assert_eq!(*names.lock().unwrap(), both);
}

#[test]
fn the_first_failure_is_the_one_reported() {
    let mut p = vec![0i64; 2_000_000];
    (p[900_000], p[1_000_001]) = (5, 6);
    let kernel = Jit::new().unwrap().kernel("y[i] = x[p[i]]").unwrap();
    let error = pool(4).install(|| kernel.eval((&[1.0], &p))).unwrap_err();
    assert_eq!(error.message(), "index 5 is out of range for axis 0 of `x`, whose extent is 1");
}
