//! The dense workloads: Redpoll against its Rust peers, on one thread and on two, and the time to
//! compile each. Every result is checked before it is timed.

mod peers;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use redpoll::{Backend, Element, Jit, Options, Scalar, Tensor, ViewMut};

/// Takes the inputs' elements and shapes, and writes the result.
type Peer<T> = fn(&[&[T]], &[&[usize]], &mut [T]);

struct Row<T: 'static> {
    name: &'static str,
    text: &'static str,
    shapes: &'static [&'static [usize]],
    peers: &'static [(&'static str, Peer<T>)],
    compute_bound: bool,
}

fn normal(rng: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

impl<T: Element> Row<T> {
    fn bench(&self, c: &mut Criterion, from_f64: fn(f64) -> T) {
        let mut rng = fastrand::Rng::with_seed(1);
        let input = |shape: &&[usize]| {
            let values = (0..shape.iter().product()).map(|_| from_f64(normal(&mut rng))).collect();
            Tensor::new(values, shape).unwrap()
        };
        let inputs: Vec<_> = self.shapes.iter().map(input).collect();
        let slices: Vec<&[T]> = inputs.iter().map(|input| input.as_slice().unwrap()).collect();
        let jit = Jit::new().unwrap();
        let expected = jit
            .kernel_with(self.text, &Options::new().optimize(false))
            .unwrap()
            .eval(&inputs[..])
            .unwrap();
        // All contenders write to the same memory, so that none gains from its alignment.
        let mut out = vec![T::default(); expected.shape().iter().product()];
        let check = |who: &str, out: &mut [T]| {
            let tolerance = if size_of::<T>() == 4 { 1e-5 } else { 1e-11 };
            for (got, wanted) in out.iter_mut().zip(expected.as_slice::<T>().unwrap()) {
                let [x, y] = [std::mem::take(got), *wanted]
                    .map(|value| Into::<Scalar>::into(value).to_f64());
                assert!(
                    (x - y).abs() <= tolerance * y.abs().max(1e-3) * 100.0,
                    "{}/{who}: {x} is not {y}",
                    self.name
                );
            }
        };

        let mut group = c.benchmark_group(self.name);
        group.sampling_mode(SamplingMode::Flat);
        for &(name, peer) in self.peers {
            peer(&slices, self.shapes, &mut out);
            check(name, &mut out);
            group.bench_function(name, |b| {
                b.iter(|| peer(black_box(&slices), black_box(self.shapes), black_box(&mut out)))
            });
        }
        let variants = [
            ("redpoll", Backend::Tuned, 1),
            ("redpoll_portable", Backend::Portable, 1),
            ("redpoll_two_threads", Backend::Tuned, 2),
        ];
        for (name, backend, threads) in
            variants.into_iter().filter(|variant| variant.2 == 1 || self.compute_bound)
        {
            let kernel = jit
                .kernel_with(self.text, &Options::new().backend(backend).parallel(threads > 1))
                .unwrap();
            kernel
                .run(&inputs[..], &mut ViewMut::new(&mut out, expected.shape()).unwrap())
                .unwrap();
            check(name, &mut out);
            let mut view = ViewMut::new(&mut out, expected.shape()).unwrap();
            group.bench_function(name, |b| {
                b.iter(|| kernel.run(black_box(&inputs[..]), &mut view).unwrap())
            });
        }
        group.bench_function("compile", |b| {
            let compile = |_| {
                let (jit, mut result, start) =
                    (Jit::new().unwrap(), Tensor::default(), Instant::now());
                let kernel = jit.kernel(black_box(self.text)).unwrap();
                kernel.compile(&inputs[..], &mut result).unwrap();
                start.elapsed()
            };
            b.iter_custom(|count| (0..count).map(compile).sum())
        });
    }
}

const FUSED: Row<f64> = Row {
    name: "fused_small",
    text: "y[i] = 2.5*x[i] + 0.5*z[i] - x[i]*z[i]",
    shapes: &[&[4096], &[4096]],
    peers: &[("loop", peers::fused), ("ndarray", peers::fused_ndarray)],
    compute_bound: false,
};

const DOUBLE: [Row<f64>; 8] = [
    FUSED,
    Row { name: "fused_large", shapes: &[&[1 << 24], &[1 << 24]], ..FUSED },
    Row {
        name: "maths",
        text: "y[i] = exp(-x[i]*x[i]) * sin(z[i]) + log(1.0 + x[i]*x[i])",
        shapes: &[&[65536], &[65536]],
        peers: &[("loop", peers::maths)],
        compute_bound: true,
    },
    Row {
        name: "distance",
        text: "s += (x[i] - z[i]) * (x[i] - z[i])",
        shapes: &[&[16384], &[16384]],
        peers: &[("loop", peers::distance)],
        compute_bound: false,
    },
    Row {
        name: "stencil",
        text: "B[i,j] = 0.25 * (A[i,j+1] + A[i+2,j+1] + A[i+1,j] + A[i+1,j+2])",
        shapes: &[&[1024, 1024]],
        peers: &[("loop", peers::stencil), ("ndarray", peers::stencil_ndarray)],
        compute_bound: false,
    },
    Row {
        name: "matmul",
        text: "C[i,j] += A[i,k] * B[k,j]",
        shapes: &[&[512, 512], &[512, 512]],
        peers: &[("faer", peers::matmul_faer), ("ndarray", peers::matmul_ndarray)],
        compute_bound: true,
    },
    Row {
        name: "element_gradient",
        text: "G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]",
        shapes: &[&[3, 3, 20000], &[3, 20, 20], &[20000, 20]],
        peers: &[("loop", peers::element_gradient), ("faer", peers::element_gradient_faer)],
        compute_bound: false,
    },
    Row {
        name: "nearest",
        text: "d[p,c] += (X[p,k] - C[c,k]) * (X[p,k] - C[c,k]); m[p] min= d[p,c]",
        shapes: &[&[20000, 16], &[32, 16]],
        peers: &[("loop", peers::nearest), ("loop_transposed", peers::nearest_transposed)],
        compute_bound: true,
    },
];

const SINGLE: [Row<f32>; 2] = [
    Row {
        name: "softmax",
        text: "m[i] max= X[i,j]; E[i,j] = exp(X[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]",
        shapes: &[&[1024, 1024]],
        peers: &[("loop", peers::softmax)],
        compute_bound: false,
    },
    Row {
        name: "min_plus",
        text: "C[i,j] min= A[i,k] + B[k,j]",
        shapes: &[&[256, 256], &[256, 256]],
        peers: &[("loop", peers::min_plus)],
        compute_bound: true,
    },
];

fn dense(c: &mut Criterion) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && !cfg!(target_feature = "avx2") {
        eprintln!("warning: the peers are handicapped; set RUSTFLAGS='-C target-cpu=native'");
    }
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global().unwrap();
    DOUBLE.iter().for_each(|row| row.bench(c, |value| value));
    SINGLE.iter().for_each(|row| row.bench(c, |value| value as f32));
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(50).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(2)).nresamples(2000);
    targets = dense
}
criterion_main!(benches);
