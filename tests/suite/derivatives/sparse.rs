//! Derivatives in and through sparse tensors.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Options, Tensor};

use super::{assert_close, numbers, random};
use crate::sparse::{any_format, entries, listed, scattered};
use crate::support::{Match, Suite, seeds};

/// Each takes the sparse matrix `A`, the vector `x` and the dense matrix `D`.
const KERNELS: [&str; 12] = [
    "C[i,j] += A[i,k] * A[k,j]; y[i] += C[i,j] * x[j]; s += y[i] * y[i]",
    "C[i,j] += A[i,k] * A[j,k] * x[k]; Y[i,f] += C[i,j] * D[j,f]; s += sin(Y[i,f])",
    "y[i] += A[i,j] * x[j]; s += y[i] * y[i]",
    "Y[j,k] += A[i,j] * D[i,k]; s += sin(Y[j,k])",
    "C[i,j] += A[i,j] * D[i,k] * D[j,k]; s += C[i,j] * C[i,j]",
    "s += A[i,j] * A[i,k] * A[k,j]",
    "B[i,j] = sin(A[i,j]) * x[i]; C[i,j] = B[i,j] * B[i,j] + A[j,i]; y[i] += C[i,j] * x[j]; s += y[i] * y[i]",
    "C[i,j] += A[i,k] * A[k,j]; s += C[i,j] * C[i,j]",
    "t = x; for k in 0..3 { let u[i] += A[i,j] * t[j]; t = tanh(u) }; s += t[i]",
    "t = x; for k in 0..2 { let B[i,j] = A[i,j] * t[i]; let u[j] += B[i,j] * t[i]; t = sin(u) }; s += t[i]",
    "s = 0.0; if x[0] > 0 { s += A[i,j] * x[j] * A[i,j] } else { s = A[0,0] * x[0] }; s",
    "s += A[i,j] * exp(x[i] - x[j])",
];

fn options(options: Options) -> Options {
    options.inputs(["A", "x", "D"])
}

#[test]
fn a_gradient_is_the_dense_one_at_the_stored_entries() {
    let jit = Jit::new().unwrap();
    let more =
        ["s += exp(A[i,j])", "m[i] max= A[i,j] + x[j]; s += m[i] * m[i]", "s *= 1 + A[i,j] / 4"];
    for (number, text) in KERNELS.into_iter().chain(more).enumerate() {
        let suite = Suite::with(&jit, text, Match::Within(1e-9), options);
        let gradient = suite.derived(|own| own.grad(["A", "x", "D"]));
        for seed in seeds(2) {
            let mut rng = Rng::with_seed(seed << 8 | number as u64);
            let (n, format) =
                (rng.usize(1..9), if seed == 0 { Format::csr() } else { any_format(&mut rng, 2) });
            let a = scattered(&mut rng, DType::F64, &[n, n], &format, &[0.7, -0.4, 0.0, 1.1, 0.3]);
            let (x, d) = (random(&mut rng, &[n]), random(&mut rng, &[n, 3]));
            gradient.run(&[&a, &x, &d]).unwrap();
            let [sparse, dense] = [a.clone(), a.to_format(&Format::dense()).unwrap()].map(|a| {
                let mut results: [Tensor; 3] = Default::default();
                gradient.kernel().run((&a, &x, &d), &mut results[..]).map(|()| results).unwrap()
            });
            let context = format!("{text} in {format}, seed {seed}");
            let (places, values): (Vec<_>, Vec<_>) = entries(&sparse[0]).into_iter().unzip();
            assert_eq!(
                places,
                Vec::from_iter(entries(&a).into_iter().map(|own| own.0)),
                "{context}"
            );
            let expected = places.iter().map(|at| dense[0].view().get(at).unwrap().to_f64());
            assert_close(&values, &Vec::from_iter(expected), &context);
            (1..3)
                .for_each(|at| assert_close(&numbers(&sparse[at]), &numbers(&dense[at]), &context));
            if seed == 0 {
                for kernel in [suite.kernel(), gradient.kernel()] {
                    kernel
                        .check_derivatives(["A", "x"], (&a, &x, &d))
                        .unwrap_or_else(|error| panic!("{error}: {context}"));
                }
            }
        }
    }
}

/// Visiting every element would take billions of steps, and storing them 32 GiB.
#[test]
fn a_gradient_costs_in_proportion_to_the_entries() {
    let (jit, n) = (Jit::new().unwrap(), 1 << 16);
    let entries = |format: &Format| {
        let edges = (0..3000).map(|at| ([at % 1000, at * 7 % 1009], 0.5));
        Tensor::from_entries(&[n, n], format, edges).unwrap()
    };
    let mut rng = Rng::with_seed(0);
    let (x, d) = (random(&mut rng, &[n]), random(&mut rng, &[n, 2]));
    let paths = ("y[i] min= A[i,j] + x[j]; s += min(y[i], 9)", Format::csr().fill(f64::INFINITY));
    for (text, format) in KERNELS.map(|text| (text, Format::csr())).into_iter().chain([paths]) {
        let (kernel, a) =
            (jit.kernel_with(text, &options(Options::new())).unwrap(), entries(&format));
        let limits = redpoll::Limits::new()
            .memory(1 << 30)
            .deadline(std::time::Instant::now() + std::time::Duration::from_secs(20));
        let mut results: [Tensor; 3] = Default::default();
        let gradient = kernel.grad(["A", "x", "D"]).unwrap();
        gradient
            .run_within(&limits, (&a, &x, &d), &mut results[..])
            .unwrap_or_else(|error| panic!("{error}: {text}"));
        assert_eq!(results[0].view().entries().count(), a.view().entries().count(), "{text}");
    }
}

#[test]
fn a_zero_in_a_gradient_keeps_its_entry() {
    let a = listed([2, 2], "csc", &[([0, 1], 0.0), ([1, 0], 2.0)]);
    let gradient = Jit::new().unwrap().kernel("s += A[i,j] * x[j]").unwrap().grad(["A"]).unwrap();
    let result = gradient.eval((&a, &[0.0, 3.0])).unwrap();
    assert_eq!(entries(&result), [(vec![1, 0], 0.0), (vec![0, 1], 3.0)]);
}
