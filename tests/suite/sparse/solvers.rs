//! The sparse library, against the dense one.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Format, Jit, Options, Tensor};

use super::{any_format, entries, listed};
use crate::support::*;

const TEXTS: &[&str] = &[
    "y = solve_lower(A, b)",
    "y = solve_upper(A, b)",
    "y = solve(A, b)",
    "let R[i,c] = b[i] + c for c in 0..2; let X = solve(A, R); y[i] = X[i,0] * X[i,1]",
    "let L = cholesky(A); y[i] += L[i,j] * b[j]",
    "let L = cholesky(A); let U[i,j] = L[j,i]; y = solve_upper(U, solve_lower(L, b))",
    "y = b * logdet(A)",
    // The elements that `t` scales are all 0 here, and vary all the same.
    "let K[i,j] = if i == j { A[i,j] } else { t * A[i,j] }; y = solve(K, b) * logdet(K)",
    "let K[i,j] = if i == j { A[i,j] } else { t * A[i,j] }; y = solve_lower(cholesky(K), b)",
];

/// It is symmetric and diagonally dominant.
fn definite(rng: &mut Rng, n: usize, stored_as: &Format) -> Tensor {
    let mut all = Vec::from_iter((0..n).map(|i| ([i, i], n as f64 + rng.f64())));
    for _ in 0..n {
        let (i, j, value) = (rng.usize(..n), rng.usize(..n), rng.f64() - 0.5);
        all.extend([([i, j], value), ([j, i], value)]);
    }
    Tensor::from_entries(&[n, n], stored_as, all).unwrap()
}

#[test]
fn values_and_derivatives_are_the_dense_ones_at_the_entries() {
    let jit = Jit::new().unwrap();
    for seed in seeds(6 * TEXTS.len() as u64) {
        let mut rng = Rng::with_seed(seed);
        let text = format!(
            "// seed {seed}\n{}; s += y[i] * y[i] * (i + 1)",
            TEXTS[seed as usize % TEXTS.len()]
        );
        let (n, stored_as) = (*rng.choice(&[0, 1, 4, 12]).unwrap(), any_format(&mut rng, 2));
        let sparse = [
            definite(&mut rng, n, &stored_as),
            filled(DType::F64, &[n], || rng.f64()),
            filled(DType::F64, &[], || 0.0),
        ];
        let dense = sparse.each_ref().map(|tensor| tensor.to_format(&Format::dense()).unwrap());
        let kernel =
            jit.kernel_with(&text, &Options::new().inputs(["A", "b", "t"]).outputs(["s"])).unwrap();
        for derived in
            [kernel.value_and_grad(["A", "b", "t"]).unwrap(), kernel.hessian(["b", "t"]).unwrap()]
        {
            let [found, expected] = [&sparse, &dense].map(|inputs| {
                let mut results: [Tensor; 4] = Default::default();
                derived
                    .run(&inputs[..], &mut results[..])
                    .unwrap_or_else(|error| panic!("{text}\n{error}"));
                results
            });
            for (found, expected) in found.iter().zip(&expected) {
                for (at, value) in entries(found) {
                    let wanted = expected.view().get(&at).unwrap().to_f64();
                    assert!(
                        (value - wanted).abs() <= 1e-9 * wanted.abs().max(1.0),
                        "{text}\n{value} for {wanted} at {at:?} in {stored_as}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_large_system_and_its_gradient_keep_the_pattern() {
    let (jit, n) = (Jit::new().unwrap(), 200_000);
    let band = (0..n)
        .flat_map(|i: usize| [([i, i], 4.0), ([i, (i + 1) % n], -1.0), ([(i + 1) % n, i], -1.0)]);
    let (a, b) = (
        Tensor::from_entries(&[n, n], &Format::csr(), band).unwrap(),
        filled(DType::F64, &[n], || 2.0),
    );
    let kernel = jit
        .kernel_with("let x = solve(A, b); s += x[i]", &Options::new().inputs(["A", "b"]))
        .unwrap();
    let (mut sum, mut slopes) = (0.0f64, Tensor::default());
    kernel.value_and_grad(["A"]).unwrap().run((&a, &b), (&mut sum, &mut slopes)).unwrap();
    assert!((sum - n as f64).abs() < 1e-6);
    assert!(slopes.view().data::<f64>().unwrap().iter().all(|slope| (slope + 0.5).abs() < 1e-9));
    assert_eq!(slopes.view().data::<f64>().unwrap().len(), 3 * n);
}

#[test]
fn a_zero_or_missing_diagonal_gives_its_row() {
    let (jit, b) = (Jit::new().unwrap(), vector(&[1.0; 3]));
    for stored_as in ["csr", "csc", "coo"] {
        let some = [([0, 0], 1.0), ([2, 2], 1.0), ([1, 0], 0.5), ([0, 1], 0.0), ([1, 1], 0.0)];
        for matrix in [&some[..4], &some].map(|all| listed([3, 3], stored_as, all)) {
            for text in [
                "solve_lower(A, b)",
                "solve_upper(A, b)",
                "solve(A, b)",
                "let L = cholesky(A); L[0,0] * b",
            ] {
                let (kernel, mut result) = (
                    jit.kernel_with(text, &Options::new().inputs(["A", "b"])).unwrap(),
                    Tensor::default(),
                );
                let error = kernel.run((&matrix, &b), &mut result).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Matrix, "{error}");
                assert!(
                    !text.starts_with("solve_") || error.message().ends_with("row 1"),
                    "{error}"
                );
                assert_valid(&result.view(), &String::new);
            }
        }
    }
}

#[test]
fn the_third_and_fourth_derivatives_of_a_determinant_are_those_of_its_formula() {
    let (jit, a) = (
        Jit::new().unwrap(),
        listed([2, 2], "csr", &[([0, 0], 2.0), ([0, 1], 0.0), ([1, 0], 0.5), ([1, 1], 3.0)]),
    );
    let b = listed([2, 2], "csr", &[([0, 1], 4.0), ([1, 0], 2.0), ([1, 1], -1.0)]);
    let derivatives = |determinant: &str, a: &Tensor, b: &Tensor| {
        let text = format!(
            "let f = |t| {{ let K[i,j] = A[i,j] + t * B[i,j]; {determinant} }}
            let third = grad(grad(grad(f))); [third(x), grad(third)(x)]"
        );
        let kernel = jit.kernel_with(&text, &Options::new().inputs(["A", "B", "x"])).unwrap();
        kernel.eval((a, b, 0.0)).unwrap()
    };
    let [dense, dense_b] = [&a, &b].map(|matrix| matrix.to_format(&Format::dense()).unwrap());
    let expected = derivatives("log(K[0,0] * K[1,1] - K[0,1] * K[1,0])", &dense, &dense_b);
    for a in [a, dense] {
        let found = derivatives("logdet(K)", &a, &b);
        assert_matches(&found.view(), &expected.view(), Match::Within(1e-10), &String::new);
    }
}
