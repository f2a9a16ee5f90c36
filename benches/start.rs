//! From a new `Jit` to callable code: by compiling, and from the cache on disk.

#[allow(dead_code)]
#[path = "gradients/rows.rs"]
mod gradients;
#[path = "../examples/wave/mesh.rs"]
mod mesh;
#[allow(dead_code)]
#[path = "../examples/wave/scheme.rs"]
mod scheme;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use redpoll::{InOut, Jit, Options, Result, Settings, Tensor};

fn starts(c: &mut Criterion, name: &str, mut prepare: impl FnMut(&Jit) -> Result<()>) {
    let (folder, mut group) = (tempfile::tempdir().unwrap(), c.benchmark_group(name));
    let stored = Settings::new().disk_cache(folder.path());
    prepare(&Jit::new_with(&stored).unwrap()).unwrap();
    group.sampling_mode(SamplingMode::Flat);
    for (name, settings, compiles) in [("by_compiling", Settings::new(), 1), ("redpoll", stored, 0)]
    {
        let mut start = || {
            let jit = Jit::new_with(&settings).unwrap();
            prepare(&jit).unwrap();
            assert_eq!(jit.cache_stats().compiles, compiles);
        };
        group.bench_function(name, |b| b.iter(&mut start));
    }
}

fn wave(c: &mut Criterion) {
    let jit = Jit::new().unwrap();
    let mesh = mesh::Mesh::new(&jit, [200, 125], &redpoll::Ranks::alone()).unwrap();
    let [mut p, mut u, mut v] =
        <[_; 3]>::try_from(jit.freeze(&scheme::exact(&mesh, 0.0)[..]).unwrap()).unwrap();
    starts(c, "start_wave", |jit| {
        scheme::step(jit, &mesh, Options::new())?
            .compile(mesh.step(), (InOut(&mut p), InOut(&mut u), InOut(&mut v)))
    });
}

fn gradient(c: &mut Criterion) {
    let row = gradients::rows().into_iter().find(|row| row.name == "simple_mlp").unwrap();
    let (names, inputs): (Vec<_>, Vec<_>) = row.inputs.into_iter().unzip();
    let mut outputs = vec![Tensor::default(); 1 + names.len()];
    starts(c, "start_gradient", |jit| {
        let kernel = jit.kernel_with(&row.text, &Options::new().inputs(&names))?;
        kernel.value_and_grad(&names)?.compile(&inputs[..], &mut outputs[..])
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2)).sample_size(20);
    targets = wave, gradient
}
criterion_main!(benches);
