//! Derivatives through sparse matrices whose patterns are known only at run time.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Options, Tensor};

use super::{assert_close, random};
use crate::sparse::{any_format, coordinates, entries, scattered};
use crate::support::seeds;

const FUNCTIONS: &str = "
    fn squares(M, k: i64) -> f64 = if k == 0 { let t += M[i,j]; t } else { squares(M * M + M, k - 1) }
    fn power(M, k: i64) = if k == 1 { M } else { let H = power(M, k - 1); let P[i,j] += H[i,l] * M[l,j]; P }
    fn even(M, k: i64) -> f64 = if k == 0 { let t += M[i,j]; t } else { odd(sin(M), k - 1) }
    fn odd(M, k: i64) -> f64 = if k == 0 { 0.0 } else { 1 + even(M * M, k - 1) }
    fn sweep(M, b) { let mut y = b; for i in 0..len(b) { for j in 0..i { y[i] -= M[i,j] * y[j] } }; y }
    fn cycle(M, b, k: i64) = if k == 0 { b } else { cycle(M * 0.5, sweep(M, b), k - 1) }
    fn total(M) { let t += sin(M[i,j] * (1 + i + 2 * j)); t }
    fn norm(y) { let t += y[i] * y[i]; t }
    #[associative, identity(1, 0)] fn after((a, b), (c, d)) = (a * c, b * c + d)";

/// Each gives `s` from the sparse matrix `A` and the vector `x`.
const TEXTS: &[&str] = &[
    "let mut M = A; for r in 0..2 { let N[i,j] += M[i,k] * M[k,j]; M = N }; s = total(M)",
    "let (mut M, mut r) = (A, 0); while r < 2 { let N[i,j] += M[i,k] * A[k,j]; M[i,j] = N[i,j] * x[j] + M[i,j]; r += 1 }; s = total(M)",
    "let mut M = A; for r in 0..3 { if r != 1 { let N[i,j] += M[i,k] * M[j,k]; M = N * 0.2 } else { for i in 0..len(x) { M[i,i] += x[i] } } }; s = total(M)",
    "let (mut M, mut N) = (A, A * 2); for r in 0..3 { (M, N) = (N * M, M + r) }; s = total(M)",
    "s = total(if x[0] > 0 { let N[i,j] += A[i,k] * A[j,k]; N } else { A })",
    "let n = len(x); let (mut P, mut S, mut D) = (eye(n), [0.0; n, n], [0.0; n, n]); for r in 0..3 { let N[i,j] += P[i,k] * A[k,j]; P = N; S += P; D[i,j] += P[i,j] + x[j] }; s = total(S) + total(D)",
    "s = squares(A * 0.5, 2) + squares(A, 1)",
    "s = total(power(A, 3))",
    "let B[i,j] = A[j,i] * x[j]; s = total(power(B, 2)) + total(power(B + 1, 2))",
    "s = even(A, 4)",
    "s = norm(cycle(A * 2, x, 2))",
    "let B[i,j] += A[i,k] * A[k,j]; s = norm(sweep(B, x))",
    "let mut y = x; for r in 0..2 { let B[i,j] = (A[i,j] + A[j,i]) * sin(y[j]); y = sweep(B, y) }; s = norm(y)",
    "let B[i,j] += A[i,k] * A[k,j]; let t[i] *= 1 + B[i,j]; s = norm(t)",
    "let t[i] *= 1 + A[i,j] + 0.1 * x[i]; s = norm(t)",
    "let (p[j], q[j]) after= (0.9 + A[i,j], A[i,j] + x[j]); s = norm(p * q)",
    "let mut L = A; for k in 0..len(x) { for i in k + 1..len(x) { L[i,k] /= 3 + L[k,k]; for j in k + 1..len(x) { L[i,j] -= L[i,k] * L[k,j] } } }; s = total(L)",
    "let mut y = x; for r in 0..2 { let K[i,j] = 0.1 * (A[i,j] + A[j,i]) + if i == j { 3 + sin(y[i]) } else { 0 }; y = solve_lower(cholesky(K), y) }; s = norm(y)",
    "let K[i,j] = A[i,j] + if i == j { 9 + x[i] } else { 0 }; s = logdet(K)",
];

#[test]
fn both_modes_and_second_derivatives_are_the_dense_ones_at_the_entries() {
    let jit = Jit::new().unwrap();
    for seed in seeds(TEXTS.len() as u64) {
        let (mut rng, first) = (Rng::with_seed(seed), seed < TEXTS.len() as u64);
        let (n, format) = match first {
            true => (6, Format::csr()),
            false => (rng.usize(1..8), any_format(&mut rng, 2)),
        };
        let text =
            format!("// seed {seed}, {format}{FUNCTIONS}\n{}", TEXTS[seed as usize % TEXTS.len()]);
        let a = scattered(&mut rng, DType::F64, &[n, n], &format, &[0.7, -0.4, 0.0, 0.5, 0.3]);
        let places = Vec::from_iter(entries(&a).into_iter().map(|entry| entry.0));
        let tangent = places.iter().map(|at| (at, rng.f64()));
        let tangent = Tensor::from_entries(&[n, n], &Format::csr(), tangent).unwrap();
        let sparse = [a, random(&mut rng, &[n]), tangent];
        let dense = sparse.each_ref().map(|tensor| tensor.to_format(&Format::dense()).unwrap());
        let kernel =
            jit.kernel_with(&text, &Options::new().inputs(["A", "x"]).outputs(["s"])).unwrap();
        for derived in
            [kernel.grad(["A", "x"]), kernel.jvp(["A"]), kernel.hvp(["A"])].map(Result::unwrap)
        {
            let (count, mut results) = (
                derived.inputs().len(),
                [(); 3].map(|()| vec![Tensor::default(); derived.outputs().len()]),
            );
            derived.run(&dense[..count], &mut results[0][..]).unwrap();
            derived
                .run(&sparse[..count], &mut results[1][..])
                .unwrap_or_else(|error| panic!("{text}\n{error}"));
            derived.interpret(&sparse[..count], &mut results[2][..]).unwrap();
            for (found, expected) in results[1..].iter().flat_map(|all| all.iter().zip(&results[0]))
            {
                let all = if found.shape().len() == 2 {
                    places.clone()
                } else {
                    coordinates(found.shape())
                };
                let [found, expected] = [found, expected].map(|tensor| {
                    Vec::from_iter(all.iter().map(|at| tensor.view().get(at).unwrap().to_f64()))
                });
                assert_close(&found, &expected, &text);
            }
        }
    }
}
