//! Lazy arrays: one step of the `wave` example against `ndarray`, and large graphs from building to result.

#[path = "../../examples/wave/mesh.rs"]
mod mesh;
mod peer;
#[path = "../../examples/wave/scheme.rs"]
mod scheme;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use redpoll::array::Array;
use redpoll::{Backend, InOut, Jit, Options};

/// 50,000 triangles.
fn wave(c: &mut Criterion) {
    let (jit, mut group) = (Jit::new().unwrap(), c.benchmark_group("wave"));
    let mesh = mesh::Mesh::new(&jit, [200, 125], &redpoll::Ranks::alone()).unwrap();
    let (h, start, peer) =
        (mesh.step(), jit.freeze(&scheme::exact(&mesh, 0.0)[..]).unwrap(), peer::Peer::new(&mesh));
    let mut expected = [0, 1, 2].map(|at| peer::matrix(&start[at]));
    peer.step(h, &mut expected);
    let serial = Options::new().parallel(false);
    group.sampling_mode(SamplingMode::Flat);
    for (name, options) in [
        ("redpoll", serial.clone()),
        ("redpoll_portable", serial.backend(Backend::Portable)),
        ("redpoll_two_threads", Options::new()),
    ] {
        let (step, [mut p, mut u, mut v]) =
            (scheme::step(&jit, &mesh, options).unwrap(), [0, 1, 2].map(|at| start[at].clone()));
        step.run(h, (InOut(&mut p), InOut(&mut u), InOut(&mut v))).unwrap();
        for (own, expected) in [&p, &u, &v].into_iter().zip(&expected) {
            assert!((peer::matrix::<f64>(own) - expected).iter().all(|error| error.abs() < 1e-12));
        }
        group.bench_function(name, |b| {
            b.iter(|| step.run(h, (InOut(&mut p), InOut(&mut u), InOut(&mut v))).unwrap())
        });
    }
    group.bench_function("ndarray", |b| b.iter(|| peer.step(h, &mut expected)));
    let [mut p, mut u, mut v] = [0, 1, 2].map(|at| start[at].clone());
    let mut compile = || {
        scheme::step(&Jit::new()?, &mesh, Options::new())?
            .compile(h, (InOut(&mut p), InOut(&mut u), InOut(&mut v)))
    };
    group.bench_function("compile_long", |b| b.iter(|| compile().unwrap()));
}

/// Each time covers building the graph, compiling it, running it and dropping it.
fn graphs(c: &mut Criterion) {
    let mut time = |name: &str, build: &dyn Fn() -> Vec<Array<f64>>| {
        c.benchmark_group(name).sampling_mode(SamplingMode::Flat).bench_function("redpoll", |b| {
            b.iter(|| Jit::new().unwrap().freeze(&build()[..]).unwrap())
        });
    };
    time("doubling_500", &|| (0..500).map(|n| 2.0 * Array::from(vec![f64::from(n); 10])).collect());
    let x = Array::from(vec![1.0; 10]);
    time("diamonds_60", &|| vec![(0..60).fold(x.clone(), |top, _| top.sin() + top.cos())]);
    for depth in [1_000, 10_000, 100_000] {
        time(&format!("chain_{depth:06}"), &|| vec![(0..depth).fold(x.clone(), |sum, _| sum + &x)]);
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1)).sample_size(10);
    targets = wave, graphs
}
criterion_main!(benches);
