//! The order of contractions that have sparse factors.

use redpoll::{Jit, Options, Stage};

use super::*;

/// Each kernel, and the most indices that one of its statements should have.
const KERNELS: [(&str, usize); 9] = [
    ("y[i] += A[i,k] * B[k,j] * x[j]", 2),
    ("y[i] += A[i,k] * D[k,j] * x[j]", 2),
    ("P[i,j] += A[i,k] * B[k,j]; y[i] += P[i,j] * x[j]", 2),
    ("P[i,j] += A[i,k] * B[k,j]; Q[i,l] += P[i,j] * A[j,l]; s += Q[i,l]", 2),
    ("s += x[i] * A[i,j] * B[j,k] * A[k,l] * x[l]", 2),
    ("Y[i,r] += A[i,k] * B[k,j] * D[j,r]", 3),
    ("C[i,j] += A[i,j] * D[i,k] * D[j,k]", 3),
    ("t += A[i,j] * B[i,k] * B[k,j]", 3),
    ("t += A[i,j] * A[i,k] * B[j,k] * x[k]", 3),
];

#[test]
fn chains_are_split_and_masked_products_are_not() {
    let (jit, options) = (Jit::new().unwrap(), Options::new().inputs(["A", "B", "D", "x"]));
    let (a, d) = (listed([2, 2], "csr", &[([0, 1], 2.0)]), tensor(&[1.0; 4], &[2, 2]));
    for (text, most) in KERNELS {
        let kernel = jit.kernel_with(text, &options).unwrap();
        let shown = kernel
            .show(Stage::Transformed, (&a, &a, &d, &[1.0; 2]), &mut Tensor::default())
            .unwrap();
        let depths = shown.lines().map(|line| line.matches(" in 0..").count());
        assert_eq!(depths.max(), Some(most), "{text}\n{shown}");
        assert_eq!(shown.contains("_inner"), most == 2 || text.starts_with('Y'), "{text}\n{shown}");
    }
}

/// Only NaN is mixed in, because infinities of both signs make the order of a sum matter.
#[test]
fn an_unstored_zero_wins_over_nan_in_any_order() {
    let jit = Jit::new().unwrap();
    for (text, _) in KERNELS.into_iter().filter(|kernel| !kernel.0.contains(';')) {
        let suite =
            Suite::with(&jit, text, Match::Equal, |options| options.inputs(["A", "B", "D", "x"]));
        for seed in seeds(30) {
            let mut rng = Rng::with_seed(seed);
            let (n, values) =
                (rng.usize(..12), [1.0, 2.0, -3.0, 1.0, 2.0, 0.0, 1.0, 1.0, 1.0, f64::NAN]);
            let values = &values[..10 - usize::from(seed % 3 == 0)];
            let [a, b] = ["csr", ["csr", "dcsr"][seed as usize % 2]]
                .map(|own| scattered(&mut rng, DType::F64, &[n, n], &format(own), values));
            let [d, x] = [&[n, n][..], &[n]]
                .map(|shape| filled(DType::F64, shape, || *rng.choice(values).unwrap()));
            suite.run(&[&a, &b, &d, &x]).unwrap();
        }
    }
}
