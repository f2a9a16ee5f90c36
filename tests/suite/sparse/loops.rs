//! Random programs that loop over entries and update them, in any format, against the interpreter.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Options, Tensor};

use super::{any_format, entries, scattered};
use crate::support::*;

/// Loops over `j` inside one over `i`. Some give the entry's value as `v`.
const HEADS: &[&str] = &[
    "for j in 0..n { let v = %[i,j];",
    "for j in 0..i { let v = %[i,j];",
    "for j in (i + 1..n).rev() { let v = %[i,j];",
    "for j in 1..n { let v = %[i,j - 1];",
    "for j in 0..n { let v = %[j,i];",
    "for j in (0..n).rev() { let v = pad(%[n - 1 - j,i + 1], 0);",
    "for j in 0..n + over { let v = %[i,j];",
    "for j in (0 - over..n).rev() { let v = %[p[i],j];",
    "for j in 0..n { let v = %[i,j] + %[i,j];",
    "for j in 0..n { let v = %[i,j] * %[j,i];",
    "for j in 0..n { let v = if x[j] > 0 { %[i,j] } else { 0 };",
    "for j in 0..n { let v = u[j];",
    "for (j, v) in entries(%[i, _]) {",
    "for (j, v) in entries(%[_, i]).rev() {",
    "for (j, v) in entries(u[_]) {",
];

/// What such a loop does.
const BODIES: &[&str] = &[
    "s -= v * x[j]",
    "y[j] += v * x[i]",
    "y[i] max= v",
    "q[j] += v / x[i]",
    "if v != 0 { s = (s * 3 + v + j) % 64 }",
    "if v != 0 && y[j] < 2 { y[j] += 1; s += i }",
    "if v == 0 { continue }; y[j] = v - y[i]",
    "if v > 1 { s += j; break }",
    "if abs(v) > abs(s) { s = v }",
    "if j == i { continue }; s -= v * x[j]",
    "if j == i { y[i] = v + 1 } else { s -= v * x[j] }",
    "if j == i + 1 { s += 1; break }; s += v",
    "if stored(L[i,j]) { L[i,j] -= 1; s += 1 }",
    "if stored(%[i,j]) { s += 1 + %[j,j] }",
    "if L[i,j] != 0 { L[i,j] -= v }",
    "if stored(A[i,j]) { L[i,j] = v + i }",
    "L[i,j] += A[i,j] * x[j]",
    "if v != 0 { L[j,i] += v }",
    "if v != 0 { L[i,k] -= if A[i,k] != 0 { min(abs(v), 2) * sign(L[j,k]) } else { 0 } for k in j + 1..n }",
    "if v != 0 { L[i,k] -= sign(L[j,k]) for k in j + 1..n }",
    "if v != 0 { let t += %[j,k] * x[k]; s += t }",
    "if v != 0 { for (k, w) in entries(%[j, _]) { s += w * %[i,k] } }",
];

/// What a loop over `i` may do besides.
const STATEMENTS: &[&str] = &[
    "let t += %[i,j] * x[j]; y[i] = t",
    "s += %[j,i] * y[j] for j in 0..i",
    "let m max= %[i,j]; s += m",
    "y[j] += %[i,j] * x[i]",
    "y[j] = if %[i,j] > 0 { x[j] } else { y[j] }",
    "L[i,i] += 1",
    "if x[i] > 0 { L[i,j] = 0; L[j,i] = 0; L[i,i] = 1 }",
    "for j in 0..n { L[i,j] = if i == j { x[i] } else { 0 } }",
    "for j in i + 1..n { for k in j..n { if L[k,j] != 0 { L[k,j] -= sign(L[k,i]) * L[j,i] } } }",
    "let line[j] = %[i,j]; let t += line[j] * y[j]; y[i] = sign(t) + line[i]",
    "for j in i + 1..n { L[j,i] /= 2 + abs(L[i,i]); for k in i + 1..n { L[j,k] -= L[j,i] * sign(L[i,k]) } }",
    "for j in i + 1..n { for k in j..n { L[k,j] -= sign(L[k,i]) * L[j,i] } }",
    "L[i,p[i]] = x[i]",
    "L[i,j] *= 2",
    "L[i,j] /= 3 + abs(L[i,i])",
    "L[i,j] /= x[i]; L[p[i],i] += 1",
    "L[i,j] = if A[i,j] != 0 { L[j,i] + pad(L[i,j - 1], 1) } else { L[i,j] } for j in 0..n",
    "L[a,b] = -L[a,b]",
    "if x[i] > 0 { L = A }",
    "(L[i,i], L[i,p[i]]) = (L[i,p[i]], L[i,i])",
    "s += %[i,i] + row(%, i)",
];

/// What stands outside all loops.
const WHOLE: &[&str] = &[
    "L[p[a],p[b]] += A[a,b]",
    "L[a,p[a]] += x[a]",
    "L[a,a] += x[a]; s += L[a,b] * L[b,a]",
    "L[a,b] /= 2 + abs(%[a,a]) for a in 0..n + over",
    "y[a] += row(%, a)",
    "y[a] += { let mut t = 0.0; for (b, v) in entries(%[_, a]) { t += v * x[b] }; t }",
    "s += walk(%, 0, 3)",
    "L[a,b] += if stored(A[a,b]) { x[b] } else { 0 }",
];

/// Nothing reads `q`. It may be infinite, and a product with it would tell a computed zero from a gap.
const PRELUDE: &str = "
fn row(M, i) { let mut t = 0.0; for j in 0..len(M, 1) { t += M[i,j] * j as f64 }; t }
fn walk(M, i: i64, depth: i64) -> f64 {
    let mut t = 1.0
    if depth > 0 && i < len(M) { for j in 0..i + 1 { if M[j,i] > 0 { t += M[j,i] * walk(M, j + 1, depth - 1) } } }
    t
}
n = len(x); let mut s = 0.0; let mut y = x; let mut q = x; let mut L = A; C[a,b] = B[a,b] * x[b]
";

/// Each `%` becomes a matrix.
pub fn program(rng: &mut Rng) -> String {
    let mut text = String::new();
    for _ in 0..rng.usize(1..3) {
        let mut pick = |choices: &[&'static str]| *rng.choice(choices).unwrap();
        let inner = format!("{} {} }}", pick(HEADS), pick(BODIES));
        let (more, whole, outer) =
            (pick(STATEMENTS), pick(WHOLE), pick(&["0..n", "0..n", "(0..n).rev()"]));
        text += &match rng.u8(..8) {
            0 => format!("{whole}\n"),
            1 | 2 => format!("for i in {outer} {{ {more} }}\n"),
            3 => format!("for i in {outer} {{ {inner}; {more} }}\n"),
            4 => format!(
                "for round in 0..2 {{ C[a,b] = B[b,a] * y[a]; for i in {outer} {{ {inner} }} }}\n"
            ),
            _ => format!("for i in {outer} {{ {inner} }}\n"),
        };
    }
    // A row of NaN must not reach a later product, in which an updated tensor's gap may or may not win over it.
    let last = text.trim_end().rfind('\n').map_or(0, |at| at + 1);
    let alone = if text[last..].contains("{ L[i,j] /= x[i]") { last } else { text.len() };
    let text = text[..alone].replace("/= x[i]; L", "/= 3 + x[i]; L") + &text[alone..];
    let text = text.replace(" % ", " mod ");
    let matrix = |letter| {
        if letter == '%' { *rng.choice(&['A', 'A', 'B', 'C', 'L']).unwrap() } else { letter }
    };
    PRELUDE.to_string() + &String::from_iter(text.chars().map(matrix)).replace(" mod ", " % ")
}

pub const INPUTS: [&str; 6] = ["A", "B", "u", "x", "p", "over"];

fn arguments(rng: &mut Rng, values: &[f64], over: f64) -> Vec<Tensor> {
    let n = *rng.choice(&[0, 1, 2, 3, 5, 7, 9, 20]).unwrap();
    let mut sparse = |shape: &[usize]| {
        let format = any_format(rng, shape.len());
        scattered(rng, DType::F64, shape, &format, values)
    };
    let [a, b, u] = [&[n, n][..], &[n, n], &[n]].map(&mut sparse);
    let x = filled(DType::F64, &[n], || *rng.choice(values).unwrap());
    vec![
        a,
        b,
        u,
        x,
        filled(DType::I64, &[n], || rng.usize(..n) as f64),
        filled(DType::I64, &[], || over),
    ]
}

#[test]
fn random_loops_agree_with_the_interpreter() {
    let jit = Jit::new().unwrap();
    for seed in seeds(200) {
        let mut rng = Rng::with_seed(seed);
        let (is_fixed, over) = (rng.u8(..4) == 0, f64::from(rng.u8(..4) == 0));
        let text = format!("// seed {seed}, fixed: {is_fixed}{}", program(&mut rng));
        let inputs = arguments(&mut rng, &[1.0, 2.0, -1.0, 0.0, 1.0], over);
        let suite = Suite::with(&jit, &text, Match::Within(1e-12), |options| {
            let options = options.inputs(INPUTS).outputs(["s", "y", "q", "L"]);
            if is_fixed { options.pattern("L", "A") } else { options }
        });
        let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
        // A failure must be the interpreter's too.
        if let Err(error) = suite.check(&views) {
            assert_eq!(error.kind(), redpoll::ErrorKind::OutOfRange, "{text}\n{error}");
        }
    }
}

#[test]
fn their_derivatives_are_the_dense_ones_at_the_entries() {
    let jit = Jit::new().unwrap();
    for seed in seeds(60) {
        let mut rng = Rng::with_seed(seed);
        let text = format!(
            "// seed {seed}{}s += (y[a] + q[a]) * x[a]; s += L[a,b] * x[b] * x[a]",
            program(&mut rng)
        );
        // No two of these tie, or cancel.
        let values = Vec::from_iter((0..200).map(|_| 3.0 * rng.f64() - 1.0));
        let sparse = arguments(&mut rng, &values, 0.0);
        let dense = sparse.iter().map(|tensor| tensor.to_format(&Format::dense()).unwrap());
        let kernel = jit.kernel_with(&text, &Options::new().inputs(INPUTS).outputs(["s"])).unwrap();
        let gradient = kernel.value_and_grad(["A", "B", "x"]).unwrap();
        let [found, expected] = [sparse.clone(), dense.collect()].map(|inputs| {
            let mut results: [Tensor; 4] = Default::default();
            gradient
                .run(&inputs[..], &mut results[..])
                .unwrap_or_else(|error| panic!("{text}\n{error}"));
            results
        });
        for (found, expected) in found.iter().zip(&expected) {
            for (at, value) in entries(found) {
                let wanted = expected.view().get(&at).unwrap().to_f64();
                let is_close = (value - wanted).abs() <= 1e-9 * wanted.abs().max(1.0);
                assert!(
                    is_close,
                    "{text}\n{value} for {wanted} at {at:?} in {}",
                    sparse[0].view().format()
                );
            }
        }
    }
}

#[test]
fn a_pivot_that_comes_to_zero_reaches_the_gaps_of_its_column() {
    let text = "let mut L = A; for k in 0..len(A) { for i in k..len(A) { if i == k { L[k,k] -= 1 } else { L[i,k] /= L[k,k] } } }; L";
    let a =
        super::listed([3, 3], "csr", &[([0, 0], 3.0), ([1, 0], 4.0), ([1, 1], 1.0), ([2, 2], 2.0)]);
    let found =
        Jit::new().unwrap().kernel(text).unwrap().eval(&a).unwrap().to_vec::<f64>().unwrap();
    assert_eq!(format!("{found:?}"), "[2.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0, NaN, 1.0]");
}
