//! Each form of the language, to second order.

use fastrand::Rng;
use redpoll::{DType, Jit};

use super::{check_twice, random};
use crate::support::{Match, Suite, filled};

/// Each kernel gives a scalar. `x` and `y` are vectors, `A` is a square matrix, `a` is a scalar, and
/// `p` holds positions in the vectors, some of them twice.
fn check(kernels: &[&str]) {
    let jit = Jit::new().unwrap();
    for text in kernels {
        let suite = Suite::with(&jit, text, Match::Within(1e-9), |options| {
            options.inputs(["a", "x", "y", "A", "p"])
        });
        let is_named =
            |name: &&str| text.split(|own: char| !own.is_alphanumeric()).any(|word| word == *name);
        let chosen: Vec<_> = ["a", "x", "y", "A"].into_iter().filter(is_named).collect();
        for n in [3, if text.contains("cholesky") { 19 } else { 9 }] {
            let mut rng = Rng::with_seed(n as u64);
            let [a, x, y, matrix] =
                [&[][..], &[n], &[n], &[n, n]].map(|shape| random(&mut rng, shape));
            let p = filled(DType::I64, &[2 * n], || rng.usize(..n) as f64);
            check_twice(&suite, &chosen, &[&a, &x, &y, &matrix, &p], text);
        }
    }
}

#[test]
fn maps_and_sums() {
    check(&[
        "s += x[i] * x[i] * a",
        "s += sin(cos(exp(x[i]))) / (2 + y[i])",
        "t[i] += A[i,j] * x[j]; s += t[i] * t[i] + t[i]",
        "B[i,j] += A[i,k] * A[j,k]; s += B[i,j] * A[j,i]",
        "B[i,j] += A[i,k] * A[k,j]; s += B[i,j]",
        "s += x[i] * A[j,k] * a",
        "s += A[i,i] * x[i]; s += a * a + 0 * x[j]",
        "t = x * y + a; t = t * t; t[i] += x[i]; s += t[i]",
    ]);
}

#[test]
fn shifts_gathers_and_scatters() {
    check(&[
        "s += x[i] * x[i+1] * x[len(x) - 1 - i]",
        "s += square(pad(x[i-1], a) * y[i] + pad(x[2*i], 0))",
        "t[i] += pad(x[i+j-1], 0) * y[j] for i in 0..len(x); s += t[i] * t[i]",
        "s += if i > 0 { x[i-1] * y[i] } else { a * a } for i in 0..len(x)",
        "s += x[p[i]] * sin(A[p[i], p[0]])",
        "s += if p[i] > 1 { x[p[i] - 2] * x[p[i]] } else { 0 }",
        "t = y; t[p[i]] += sin(x[p[i]] * i); s += t[i] * t[i]",
        "t = y; t[p[i]] = a * i; s += t[i] * t[i]",
        "t = y; t[i+1] = t[i] * x[i+1]; t[0] = t[1] * t[0]; s += t[i] * t[i]",
    ]);
}

#[test]
fn reductions() {
    check(&[
        "m[i] max= A[i,j] * x[j]; s += m[i] * m[i]",
        "m = y; m[i] min= sin(A[i,j] * a + x[j]); s += m[i] * m[i]",
        "s *= x[i] + y[i]",
        "t = y; t[p[i]] *= a + i; s += t[i]",
        "t = y; t[i] logaddexp= A[i,j] * a; s logaddexp= t[i]",
        "fn horner(s, c) = 0.5 * s * s + c; s = a; s horner= x[i] / 4",
        "#[associative, commutative, identity(inf)] fn least(a: f64, b: f64) = if a < b { a } else { b }
         s least= x[i] * y[i]",
        "t[i] += x[i] * y[i] scan i; s += t[i] * t[i]",
        "(m, at) argmax= (x[i] * y[i], i); m * x[at]",
    ]);
}

#[test]
fn reductions_into_a_few_elements() {
    check(&[
        "B = A; for k in 0..len(x) { B[p[k], c] max= x[k] * y[c] for c in 0..3 }; s += B[i,j] * B[i,j]",
        "t = y; for k in 0..len(x) { t[p[j]] min= x[k] * a + j for j in k..k + 4 }; s += t[i] * t[i]",
        "B = A; for k in 1..len(x) { B[k,c] logaddexp= B[k-1,d] * x[c] for c in 1..3, d in 0..3 }; s += B[i,j]",
        "t = y; for k in 0..len(x) + 1 { t[k] logaddexp= x[j] * a for j in k..len(x) }; s += t[i] * t[i]",
    ]);
}

#[test]
fn branches_and_loops() {
    check(&[
        "if a > 0 { t = x * a } else { t = sin(y) * x }; s += t[i] * t[i]",
        "s = a; for k in 0..len(x) { s = sin(s * x[k]) + y[k] }; s",
        "s = a; while abs(s) < 50 { s = s * (3 + x[0]) }; s",
        "t = x; for k in 1..len(x) { t[k] = t[k-1] * t[k] + a }; s += t[i]",
        "t = x; for k in 0..3 { let u[i] += A[i,j] * t[j]; t = tanh(u) }; s += t[i]",
        "B = A; for k in 0..2 { B = sin(B * a) }; s += B[i,j]",
        "s = a; for i in 0..len(x) { for j in 0..i { if A[i,j] > 0.9 { break }; s = sin(s + A[i,j] * x[j]) } }; s",
        "t = x; for k in 0..2 { let u[i] = t[i] * t[i+1]; t = u }; s += t[i]",
        "B = A; for k in 0..len(x) - 1 { B[i,j] -= B[i,k] * B[k,j] / 4 for i in k+1..len(x), j in k+1..len(x) }; s += B[i,i]",
    ]);
}

#[test]
fn calls() {
    check(&[
        "fn power(x, n) = if n == 0 { 1.0 } else { x * power(x, n - 1) }; s += power(x[i], i)",
        "fn total(v, low, high) = if high - low == 1 { v[low] } else {
             let middle = (low + high) / 2; sin(total(v, low, middle)) * total(v, middle, high) }
         total(x, 0, len(x))",
        "fn sweep(mut v, k) { if k == 0 { return v }; v[k-1] = v[k-1] * v[k]; sweep(v, k - 1) }
         t = sweep(x, len(x) - 1); s += t[i]",
        "fn even(x, n) = if n == 0 { x } else { odd(sin(x), n - 1) * x }; fn odd(x, n) = even(x * x, n - 1); even(a, 4)",
        "fn root(c) { let mut r = 1.0; while abs(r * r - c) > 1e-14 { r = (r + c / r) / 2 }; r }
         s += if x[i] > 0 { root(x[i]) } else { y[i] * a }",
        "let b = a; let all = (@sin, |t| t * t * b, @exp); s += all[i % 3](x[i])",
    ]);
}

#[test]
fn factorisations() {
    let matrix =
        "K[i,j] += A[i,k] * A[j,k]; K[i,i] += 1; B[i,j] = A[i,j] / 9 + (i == j) as f64 * 2";
    let kernels = [
        "L = cholesky(K); s += L[i,j] * x[j]",
        "t = solve_lower(B, x) * solve_upper(B, x); s += t[i]",
        "T = solve_lower(B, K) * solve_upper(B, A); s += T[i,j]",
        "t = solve(B, x); T = solve(B, K); s += t[i] * T[i,j]",
        "logdet(K) * slogdet(B).1",
    ];
    check(&kernels.map(|own| format!("{matrix}; {own}")).each_ref().map(String::as_str));
}
