//! The fixed costs: a warm call, a formula's call, and a refresh.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use dashmap::DashMap;
use redpoll::{Jit, Tensor};

fn warm_call(c: &mut Criterion) {
    let mut group = c.benchmark_group("warm_call");
    let map: DashMap<u64, Arc<u64>> = (0..16).map(|key| (key, Arc::new(key))).collect();
    group.bench_function("dashmap_and_arc", |b| b.iter(|| map.get(black_box(&7)).unwrap().clone()));

    let kernel = Jit::new().unwrap().kernel("y[i] = 2.0 * x[i]").unwrap();
    let (x, mut y) = ([1.5], [0.0]);
    kernel.run(&x[..], &mut y[..]).unwrap();
    assert_eq!(y, [3.0]);
    group.bench_function("redpoll_slices", |b| {
        b.iter(|| kernel.run(black_box(&x[..]), black_box(&mut y[..])).unwrap())
    });

    let x = Tensor::new(vec![1.5], &[1]).unwrap();
    let mut y = kernel.eval(&x).unwrap();
    assert_eq!(y.as_slice::<f64>().unwrap(), [3.0]);
    group.bench_function("redpoll", |b| {
        b.iter(|| kernel.run(black_box(&x), black_box(&mut y)).unwrap())
    });
    let (x, mut y) = ([x], [y]);
    group.bench_function("redpoll_lists", |b| {
        b.iter(|| kernel.run(black_box(&x[..]), black_box(&mut y[..])).unwrap())
    });
}

fn formula(c: &mut Criterion) {
    let mut group = c.benchmark_group("formula");
    let pointer: fn(f64, f64) -> f64 = black_box(|x, y| x * y + 1.0);
    let mut formula = Jit::new().unwrap().formula::<(f64, f64), f64>("x * y + 1.0").unwrap();
    assert_eq!(formula.call((2.0, 3.0)).unwrap(), pointer(2.0, 3.0));
    group
        .bench_function("function_pointer", |b| b.iter(|| pointer(black_box(2.0), black_box(3.0))));
    group.bench_function("redpoll", |b| {
        b.iter(|| formula.call((black_box(2.0), black_box(3.0))).unwrap())
    });
}

/// 1,000 cached kernels, of which 10 use the operator that is redefined.
fn refresh(c: &mut Criterion) {
    let jit = Jit::new().unwrap();
    jit.define("fn rare(x) = x; fn common(x) = x * x").unwrap();
    let text = |n| format!("y[i] = {}(x[i]) + {n}", if n % 100 == 0 { "rare" } else { "common" });
    let kernels: Vec<_> = (0..1000).map(|n| jit.kernel(text(n)).unwrap()).collect();
    let call_all = || {
        let before = jit.cache_stats().compiles;
        kernels.iter().for_each(|kernel| kernel.run(&[1.0], &mut [0.0]).unwrap());
        jit.cache_stats().compiles - before
    };
    assert_eq!(call_all(), 1000);
    let round = |round| {
        jit.redefine(&format!("fn rare(x) = x + {round}")).unwrap();
        let start = Instant::now();
        let report = jit.refresh();
        let elapsed = start.elapsed();
        assert_eq!((report.stale.len(), call_all()), (10, 10));
        elapsed
    };
    c.benchmark_group("refresh")
        .bench_function("redpoll", |b| b.iter_custom(|count| (0..count).map(round).sum()));
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(100).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(3)).nresamples(2000);
    targets = warm_call, formula, refresh
}
criterion_main!(benches);
