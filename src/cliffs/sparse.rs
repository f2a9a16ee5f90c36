//! With the entries of its matrices fixed, a sparse program may grow only as its dense vectors do.

use fastrand::Rng;

use super::{COUNTS, Derivation, WORK};
use crate::support::{filled, seeds};
use crate::{DType, Format, Jit, Kernel, Limits, Options, Tensor};

/// Each `%` becomes a matrix.
const STATEMENTS: &[&str] = &[
    "for i in 0..n { let mut t = y[i]; for j in 0..i { t -= %[i,j] * y[j] }; y[i] = t * 0.5 }",
    "for i in (0..n).rev() { for j in i + 1..n { y[i] -= %[i,j] * y[j] } }",
    "for i in 0..n { let t += %[i,j] * y[j]; y[i] = 0.5 * t + x[i] }",
    "for i in 0..n { for j in 0..n { if %[j,i] != 0 { y[j] += 0.1 * y[i] } } }",
    "for i in 0..n { for (j, v) in entries(A[i, _]).rev() { s = 0.5 * s + v * y[j] } }",
    "for i in 0..n { for k in 0..i { if L[i,k] != 0 { L[i,k] *= 0.5; let f = L[i,k]
        L[i,j] -= if A[i,j] != 0 { f * L[k,j] } else { 0 } for j in k + 1..n } } }",
    "for i in 0..n { L[i,j] *= x[i] }",
    "for i in 0..n { L[i,(7 * i) mod n] += x[i] * L[i,i] }",
    "for i in (0..n).rev() { L[i,j] *= 2 }",
    "for i in 0..n { L[i,j] /= x[i] + L[i,i] }",
    "for i in 0..n { for j in 0..n { if j == i { continue }; y[i] -= 0.1 * %[i,j] * y[j] } }",
    "for i in 0..n { for j in 0..n { if j == i { s += 1 + %[i,j] } else { y[i] -= 0.1 * A[i,j] * y[j] } } }",
    "for i in 0..n { let row[j] = %[i,j]; let t += row[j] * y[j]; y[i] = 0.1 * t + row[i] }",
    "for k in 0..n { for j in k + 1..n { for i in j..n { if L[i,j] != 0 { L[i,j] -= L[i,k] * L[j,k] } } } }",
    "for i in 0..n { if x[i] > 1 { L[i,j] = 0; L[j,i] = 0; L[i,i] = 1 } }",
    "{ let mut K = % * 0.01; K[i,i] += x[i]; s += logdet(K) }",
    "for round in 0..3 { L[i,j] = L[i,j] * x[j] }",
    "for round in 0..3 { let t[j] += %[i,j] * y[i]; y = t + x }",
    "C[i,j] = %[i,j] / sqrt(x[i] * x[j])",
    "C[i,j] = %[i,j] / x[j]",
    "s += xlogy(%[i,j], x[i] + x[j])",
    "{ let (m[i], at[i]) argmax= (%[i,j], j); y[i] += m[i] }",
    "{ let t[i] *= %[i,j]; y[i] += t[i] }",
    "{ let t[i] *= 1 + %[i,j]; y[i] += t[i] }",
    "{ let t[i] max= %[i,j]; y[i] += t[i] }",
    "{ let K[i,j] = %[i,j] * 0.01 + if i == j { x[i] } else { 0 }; y = solve_lower(K, y) }",
    "{ let K[i,j] = %[i,j] * 0.01 + if i == j { x[i] } else { 0 }; y = solve(K, y) }",
    "{ let K[i,j] = %[i,j] * 0.01 + if i == j { x[i] } else { 0 }; s += logdet(K) }",
    "{ let F[k] = %[k / n, k mod n] for k in 0..n * n; s += F[k] * F[k] }",
    "s += deep(% * 0.5, 2) + deep(A, 1)",
    "{ let P = power(%, 2); s += P[i,j] * x[j] }",
    "{ let M[i,j] = %[i,j] + if j == (i + 1) mod n || i / 3 == j / 3 { x[i] } else { 0 }; s += M[i,j] * M[j,i] }",
    "y[a] += if a == i / 2 && b == j / 2 { %[i,j] * x[b] } else { 0 }",
    "{ let K[i,j] = (%[i,j] + A[j,i]) * 0.01 + if i == j { n as f64 } else if i == n - 1 || j == n - 1 { 0.1 } else { 0 }; y = solve_lower(cholesky(K), y) }",
    "{ let (mut P, mut S) = (eye(n), [0.0; n, n]); for round in 0..2 { let N[i,j] += P[i,k] * %[k,j]; P = N; S += P }; s += S[i,j] * x[j] }",
    "{ let mut M = %; for round in 0..2 { let N[i,j] += M[i,k] * A[k,j]; M = N }; s += M[i,j] * x[j] }",
    "{ let B[i,j] += %[i,k] * A[k,j]; for i in 0..n { for j in 0..i { y[i] -= B[i,j] * y[j] } } }",
    "for round in 0..2 { let B[i,j] = %[i,j] * y[j]; for i in 0..n { for j in 0..i { y[i] -= B[i,j] * y[j] } } }",
    "for k in 0..n { L[k,k] += 9; for i in k + 1..n { L[i,k] /= L[k,k]; for j in k + 1..n { L[i,j] -= L[i,k] * L[k,j] } } }",
    "for k in 0..n { let mut p = k; for i in k + 1..n { if abs(A[i,k]) > abs(A[p,k]) { p = i } }; s += x[p] }",
    "for round in 0..2 { let c[j] += C[i,j]; C[i,j] = C[i,j] / (1 + c[j]); C[i,j] = if C[i,j] > 1e-4 { C[i,j] } else { 0 } }",
    "s += logdet(% * 0.01 + x[0] * eye(n))",
    "for round in 0..2 { let G[i,j] = x[i] * x[j] * cos(L[i,j]); L[i,j] -= if stored(A[i,j]) { G[i,j] } else { 0 } }",
    "{ let (p[i], q[i]) after= (0.999 + %[i,j], A[i,j] * x[i]); y = p * q }",
    "{ let K[i,j] = (%[i,j] + A[j,i]) * 0.01 + if i == j { x[i] } else { 0 }; y = solve_lower(cholesky(K), y) }",
    "{ let mut front = [false; n]; front[0] = true
       for level in 0..n { let p[j] min= if front[i] && A[i,j] != 0 { i } else { n }; front[j] = p[j] < n && j > level; y[j] += if front[j] { 1 } else { 0 } } }",
];

fn program(rng: &mut Rng, first: &str) -> String {
    let more = rng.bool().then(|| *rng.choice(STATEMENTS).unwrap());
    let text = format!("{first}\n{}", more.unwrap_or_default());
    let text =
        String::from_iter(text.chars().map(|letter| {
            if letter == '%' { *rng.choice(&['A', 'C', 'L']).unwrap() } else { letter }
        }));
    format!(
        "fn deep(M, k: i64) -> f64 = if k == 0 {{ let t += M[i,j]; t }} else {{ deep(M * M, k - 1) }}
        fn power(M, k: i64) = if k == 0 {{ eye(len(M)) }} else {{ let H = power(M, k - 1); let P[i,j] += H[i,l] * M[l,j]; P }}
        #[associative, identity(1, 0)] fn after((a, b), (c, d)) = (a * c, b * c + d)
        n = len(x); let mut s = 0.0; let mut y = x; let mut L = A; C[i,j] = A[i,j] * x[j]\n{}
        s += y[i] * y[i]; s += L[i,j] * C[i,j]",
        text.replace(" mod ", " % ")
    )
}

/// The work and the memory of a kernel whose matrix has the same few entries at any size.
fn costs(kernel: &Kernel, format: &Format, n: usize) -> crate::Result<[f64; 2]> {
    let mut rng = Rng::with_seed(1);
    let entries = Vec::from_iter(
        (0..60).map(|_| ([rng.usize(..30), rng.usize(..30)], 0.1 + 0.2 * rng.f64())),
    );
    let (matrix, x) = (
        Tensor::from_entries(&[n, n], format, entries)?,
        filled(DType::F64, &[n], || 0.5 + rng.f64()),
    );
    // The last two are a tangent and an adjoint.
    let (inputs, limits) =
        ([matrix.clone(), x, matrix.clone(), matrix], Limits::new().memory(usize::MAX));
    WORK.set(0);
    kernel.run_within(
        &limits,
        &inputs[..kernel.inputs().len()],
        &mut vec![Tensor::default(); kernel.outputs().len()][..],
    )?;
    Ok([WORK.get() as f64, limits.peak.load(std::sync::atomic::Ordering::Relaxed) as f64])
}

const DERIVATIONS: [(&str, Derivation); 4] = [
    ("value", |kernel| Ok(kernel.clone())),
    ("gradient", |kernel| kernel.grad(["A", "x"])),
    ("tangent", |kernel| kernel.jvp(["A"])),
    ("second derivative", |kernel| kernel.hvp(["A"])),
];

/// By how much the work or the memory outgrow the vectors, when the extents grow tenfold.
fn excess(jit: &Jit, text: &str, format: &Format, derive: Derivation) -> f64 {
    COUNTS.set(true);
    let options = Options::new().inputs(["A", "x"]).outputs(["s"]).parallel(false);
    let kernel = jit
        .kernel_with(text, &options)
        .and_then(|kernel| derive(&kernel))
        .unwrap_or_else(|error| panic!("{error}\n{text}"));
    growth(&kernel, format).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn growth(kernel: &Kernel, format: &Format) -> crate::Result<f64> {
    let (small, large) = (costs(kernel, format, 100)?, costs(kernel, format, 1000)?);
    Ok((large[0] / small[0]).max(large[1] / small[1].max(1.0)) / 10.0)
}

#[test]
fn ten_times_the_extents_cost_no_more_than_the_vectors_do() {
    let (jit, mut cliffs) = (Jit::new().unwrap(), String::new());
    for seed in seeds(2 * STATEMENTS.len() as u64) {
        let mut rng = Rng::with_seed(seed);
        let text = program(&mut rng, STATEMENTS[seed as usize % STATEMENTS.len()]);
        let format =
            rng.choice([Format::csr(), Format::csc(), Format::coo(), Format::dcsr()]).unwrap();
        for (name, derive) in DERIVATIONS {
            let excess = excess(&jit, &text, &format, derive);
            if excess > super::TOLERATED {
                cliffs += &format!("seed {seed}, {name}, {format}, {excess:.1} times\n{text}\n\n");
            }
        }
    }
    assert!(cliffs.is_empty(), "{cliffs}");
}

#[test]
fn a_visit_to_every_gap_is_noticed() {
    let text = "s += sin(A[i,j] + x[i] * x[j])";
    assert!(
        excess(&Jit::new().unwrap(), text, &Format::csr(), DERIVATIONS[0].1) > super::TOLERATED
    );
}

#[test]
fn a_sparse_jacobian_takes_no_pass_for_each_column() {
    let jit = Jit::new().unwrap();
    COUNTS.set(true);
    for text in [
        "let z[i] = exp(1j * x[i]); let c[i] += A[i,j] * z[j]; y = real(z * conj(c))",
        "fn relax(v, k: i64) = if k == 0 { v } else { let u[i] = v[i] * pad(v[i - 1], 1); relax(u, k - 1) }; y = relax(x, 2)",
        "fn energy(x) { let mut v = x; for r in 0..2 { v[i] = v[i] * pad(v[i + 1], 1) }; let e += v[i] * v[i]; e }; y = grad(energy)(x)",
        // These have a full row.
        "let z[i] = exp(1j * x[i]); let t += z[i]; y[i] = real(if i == 0 { t } else { z[i] * z[0] })",
        "fn energy(x) { let mut v = x; for r in 0..2 { v[i] = sin(v[i] * x[0]) }; let e += v[i]; e }; y = grad(energy)(x)",
    ] {
        let options =
            Options::new().inputs(["A", "x"]).outputs(["y"]).format("dy/dx", Format::csr());
        let kernel =
            jit.kernel_with(text, &options.parallel(false)).unwrap().jacobian(["x"]).unwrap();
        assert!(growth(&kernel, &Format::csr()).unwrap() < super::TOLERATED, "{text}");
    }
}

#[test]
fn the_third_derivative_of_a_determinant_stays_sparse() {
    let text = "let K[i,j] = A[i,j] + if i == j { 9 + x[i] } else { 0 }; s = logdet(K)";
    let third: Derivation = |kernel| kernel.hvp(["A"])?.vjp(["A"]);
    assert!(excess(&Jit::new().unwrap(), text, &Format::csr(), third) < super::TOLERATED);
}

#[test]
fn failed_guesses_at_formats_do_not_make_later_loops_dense() {
    let fills_in = "{ let mut S = [0.0; 30, 30]; for r in 0..2 { S[i,j] = S[i,j] + A[i,j] + x[j] for i in 0..30, j in 0..30 }; s += S[3,4] }\n";
    let text = format!(
        "n = len(x); let mut s = 0.0\n{}let mut S = [0.0; n, n]; for r in 0..2 {{ S += A }}; s += S[i,j] * x[j]",
        fills_in.repeat(crate::limits::MAX_RETRACTIONS + 1)
    );
    assert!(
        excess(&Jit::new().unwrap(), &text, &Format::csr(), DERIVATIONS[0].1) < super::TOLERATED
    );
}
