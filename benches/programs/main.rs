//! Scalar programs against the same Rust, on one thread; first spellings against careful ones; and the time to compile long programs.

mod programs;

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use redpoll::{Backend, InOut, Jit, Kernel, Options, Tensor, ViewMut};

/// Times `peer`, `run` on both back ends, and compiling. Each gives its result, and these must agree.
fn row(
    c: &mut Criterion,
    name: &str,
    text: &str,
    options: Options,
    mut peer: impl FnMut(&mut Vec<f64>),
    mut run: impl FnMut(&Kernel, &mut Vec<f64>),
    compile: impl Fn(&Kernel),
) {
    let (mut group, options, mut expected, mut result) =
        (c.benchmark_group(name), options.parallel(false), Vec::new(), Vec::new());
    peer(&mut expected);
    group.bench_function("rust", |b| b.iter(|| peer(black_box(&mut result))));
    for (name, backend) in
        [("redpoll", Backend::default()), ("redpoll_portable", Backend::Portable)]
    {
        let kernel =
            Jit::new().unwrap().kernel_with(text, &options.clone().backend(backend)).unwrap();
        run(&kernel, &mut result);
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= 1e-6 * b.abs().max(1.0);
        assert!(
            result.len() == expected.len() && result.iter().zip(&expected).all(is_close),
            "{name} differs from Rust"
        );
        group.bench_function(name, |b| b.iter(|| run(&kernel, black_box(&mut result))));
    }
    group.bench_function("compile", |b| {
        b.iter(|| compile(&Jit::new().unwrap().kernel_with(text, &options).unwrap()))
    });
}

fn keep(result: &mut Vec<f64>, values: &[f64]) {
    result.clear();
    result.extend_from_slice(values);
}

/// 100 steps of 16 bodies.
fn n_body(c: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    let (m, start) =
        ([(); 16].map(|()| rng.f64()), [(); 16].map(|()| [(); 3].map(|()| 20.0 * rng.f64())));
    let peer = |result: &mut Vec<f64>| {
        let (mut x, mut v) = (start, [[0.0; 3]; 16]);
        programs::n_body(black_box(100), black_box(&m), black_box(&mut x), black_box(&mut v));
        keep(result, x.as_flattened());
    };
    let with_state = |call: &mut dyn FnMut(InOut<'_, ViewMut<'_>>, InOut<'_, ViewMut<'_>>)| {
        let (mut x, mut v) = (start, [0.0; 48]);
        call(
            InOut(&mut ViewMut::new(x.as_flattened_mut(), &[16, 3]).unwrap()),
            InOut(&mut ViewMut::new(&mut v, &[16, 3]).unwrap()),
        );
        x
    };
    let run = |kernel: &Kernel, result: &mut Vec<f64>| {
        keep(
            result,
            with_state(&mut |x, v| kernel.run((100i64, &m), (x, v)).unwrap()).as_flattened(),
        )
    };
    let compile =
        |kernel: &Kernel| _ = with_state(&mut |x, v| kernel.compile((100i64, &m), (x, v)).unwrap());
    row(c, "n_body", programs::N_BODY, Options::new().outputs(["x", "v"]), peer, run, compile);
}

/// 200 by 200 points, with at most 200 steps each. Rounding moves a few counts, so their mean is compared roughly.
fn mandelbrot(c: &mut Criterion) {
    let axis = |from: f64, width: f64| {
        (0..200).map(|at| from + width * f64::from(at) / 200.0).collect::<Vec<_>>()
    };
    let (re, im, mut own, mut other) =
        (axis(-2.0, 2.6), axis(-1.2, 2.4), vec![0; 40_000], Tensor::default());
    let mean = |image: &[i64], result: &mut Vec<f64>| {
        keep(result, &[(image.iter().sum::<i64>() / 4_000) as f64])
    };
    let peer = |result: &mut Vec<f64>| {
        programs::mandelbrot(black_box(&re), black_box(&im), &mut own);
        mean(&own, result);
    };
    let run = |kernel: &Kernel, result: &mut Vec<f64>| {
        kernel.run((&re, &im), &mut other).unwrap();
        mean(other.as_slice().unwrap(), result);
    };
    row(c, "mandelbrot", programs::MANDELBROT, Options::new(), peer, run, |kernel| {
        kernel.compile((&re, &im), &mut Tensor::default()).unwrap()
    });
}

/// 1,000 unknowns.
fn tridiagonal(c: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    let [a, b, c_, d] =
        [0.0, 3.0, 0.0, 0.0].map(|least| (0..1000).map(|_| least + rng.f64()).collect::<Vec<_>>());
    let mut ratio = vec![0.0; 1000];
    let peer = |x: &mut Vec<f64>| {
        x.resize(1000, 0.0);
        programs::tridiagonal(black_box([&a, &b, &c_, &d]), &mut ratio, x);
    };
    let run = |kernel: &Kernel, x: &mut Vec<f64>| kernel.run((&a, &b, &c_, &d), x).unwrap();
    row(c, "tridiagonal", programs::TRIDIAGONAL, Options::new(), peer, run, |kernel| {
        kernel.compile((&a, &b, &c_, &d), &mut vec![0.0]).unwrap()
    });
}

/// 1,000 steps of the Lorenz system.
fn rk4(c: &mut Criterion) {
    let peer = |y: &mut Vec<f64>| keep(y, &programs::rk4(black_box(1000), black_box(0.005)));
    let run = |kernel: &Kernel, y: &mut Vec<f64>| kernel.run((1000i64, 0.005), y).unwrap();
    row(c, "rk4", programs::RK4, Options::new(), peer, run, |kernel| {
        kernel.compile((1000i64, 0.005), &mut vec![0.0]).unwrap()
    });
}

/// 100,000 square roots.
fn newton(c: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    let x: Vec<_> = (0..100_000).map(|_| 100.0 * rng.f64()).collect();
    let peer = |y: &mut Vec<f64>| programs::newton(black_box(&x), y);
    let run = |kernel: &Kernel, y: &mut Vec<f64>| kernel.run(&x, y).unwrap();
    row(c, "newton", programs::NEWTON, Options::new(), peer, run, |kernel| {
        kernel.compile(&x, &mut vec![0.0]).unwrap()
    });
}

/// Times two ways to write one computation. The second is the peer.
fn spellings(c: &mut Criterion, name: &str, texts: [(&str, &str); 2], inputs: &[Tensor]) {
    let (mut group, jit) = (c.benchmark_group(name), Jit::new().unwrap());
    let [first, second] = texts.map(|(contender, text)| {
        let kernel = jit.kernel_with(text, &Options::new().parallel(false)).unwrap();
        let mut result = kernel.eval(inputs).unwrap();
        group.bench_function(contender, |b| b.iter(|| kernel.run(inputs, &mut result).unwrap()));
        format!("{result:.6}")
    });
    assert_eq!(first, second, "the two spellings of {name} differ");
}

/// 100,000 steps of a state of two elements.
fn small_state(c: &mut Criterion) {
    let inputs = [
        Tensor::new(vec![1.0, 0.0], &[2]).unwrap(),
        Tensor::new(vec![0.9, 0.1, -0.2, 0.8], &[2, 2]).unwrap(),
    ];
    let texts = [("redpoll", programs::STATE_AS_VECTOR), ("scalars", programs::STATE_AS_SCALARS)];
    spellings(c, "small_state", texts, &inputs);
}

/// A million elements, in rows of each length.
fn argmax_of_rows(c: &mut Criterion) {
    let mut rng = fastrand::Rng::with_seed(1);
    let values: Vec<_> = (0..1_000_000).map(|_| rng.f32()).collect();
    for length in [10, 50, 100, 1000] {
        let rows = Tensor::new(values.clone(), &[values.len() / length, length]).unwrap();
        let texts = [("redpoll", programs::ARGMAX), ("two_passes", programs::ARGMAX_IN_TWO_PASSES)];
        spellings(c, &format!("argmax_rows_{length:04}"), texts, &[rows]);
    }
}

fn long_programs(c: &mut Criterion) {
    for (kind, count) in ["scalars", "mixed", "tensors"]
        .into_iter()
        .flat_map(|kind| [100, 1_000, 10_000].map(|count| (kind, count)))
    {
        let (text, options) = (programs::long(kind, count), Options::new().inputs(["x", "s"]));
        let compile = || {
            Jit::new()
                .unwrap()
                .kernel_with(&text, &options)
                .unwrap()
                .compile((&[1.0], 1.0), &mut 0.0)
                .unwrap()
        };
        c.benchmark_group(format!("long_{kind}_{count:05}"))
            .sample_size(10)
            .bench_function("compile_long", |b| b.iter(compile));
    }
}

/// Sums written term by term: of products, of sines, and the gradient of one in its coefficients.
fn long_formulas(c: &mut Criterion) {
    let kinds =
        [("formula", [2_000, 20_000]), ("sines", [2_000, 20_000]), ("slopes", [200, 2_000])];
    for (kind, count) in
        kinds.into_iter().flat_map(|(kind, counts)| counts.map(|count| (kind, count)))
    {
        let term = |k: usize| match kind {
            "formula" => format!("{k}.5 * (s - {k}.25) * s"),
            "sines" => format!("{k}.5 * sin({k}.25 * s)"),
            _ => format!("x[{k}] * (s - {k}.25) * s"),
        };
        let sum = Vec::from_iter((0..count).map(term)).join(" + ");
        let text = match kind {
            "slopes" => format!("grad(|x| square({sum}))(x)"),
            _ => format!("x[0] + {sum}"),
        };
        let (options, x) = (Options::new().inputs(["x", "s"]), vec![1.0; count]);
        let compile = || {
            let kernel = Jit::new().unwrap().kernel_with(&text, &options).unwrap();
            kernel.compile((&x, 1.0), &mut Tensor::default()).unwrap()
        };
        c.benchmark_group(format!("long_{kind}_{count:05}"))
            .sample_size(10)
            .bench_function("compile_long", |b| b.iter(compile));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1)).sample_size(30);
    targets = n_body, mandelbrot, tridiagonal, rk4, newton, small_state, argmax_of_rows, long_programs, long_formulas
}
criterion_main!(benches);
