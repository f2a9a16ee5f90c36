//! Conditions such as `j == p[i]`, which give one index from another.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Options};

use super::{any_format, entries, scattered};
use crate::support::*;

const CONDITIONS: &[&str] = &[
    "j == p[i]",
    "p[j] + 1 == i",
    "j == i / 2",
    "i / 3 == j / 3",
    "j / 2 == p[i]",
    "j == (i + 1) % n",
    "j == (i + 1) % n || i == (j + 1) % n || i == j",
    "!(j != i * i)",
    "j == p[i] && x[i] > 0",
    "j == p[i] - 9223372036854775807",
    "j == p[i + 1]",
    "i > 0 && j == p[i - 1]",
    "j == 5 / (p[i] + 2)",
];

const TEXTS: &[&str] = &[
    "C[i,j] = if $ { x[i] } else { 0 } for i in 0..n, j in 0..n",
    "C[i,j] = if $ { x[i] } else { 0 } for i in 1..n, j in 2..n + 3",
    "C[i,j] = A[i,j] + if $ { x[j] } else { 0 }",
    "C[i,j] = if $ { A[i,j] } else { 0 }",
    "C[j,k] += if $ { A[i,k] } else { 0 } for j in 0..n",
    "let y[j] max= if $ { A[i,0] } else { -inf } for j in 0..n; C[i,j] = A[i,j] * (y[j] > 0) as f64",
];

#[test]
fn they_agree_with_the_interpreter_in_any_format() {
    let jit = Jit::new().unwrap();
    for seed in seeds((CONDITIONS.len() * TEXTS.len()) as u64) {
        let (mut rng, at) = (Rng::with_seed(seed), seed as usize);
        let statement = TEXTS[at % TEXTS.len()].replace('$', CONDITIONS[at % CONDITIONS.len()]);
        let (text, wanted) =
            (format!("// seed {seed}\nn = len(x); {statement}"), any_format(&mut rng, 2));
        let suite = Suite::with(&jit, &text, Match::Exact, |options| {
            options.inputs(["A", "x", "p"]).outputs(["C"]).format("C", wanted.clone())
        });
        let stored_as = any_format(&mut rng, 2);
        for n in [0, 1, 7] {
            let a = scattered(&mut rng, DType::F64, &[n, n], &stored_as, &[1.0, -2.0]);
            let x = small(&mut rng, DType::F64, &[n]);
            let p = filled(DType::I64, &[n], || rng.usize(..n + 2) as f64 - 1.0);
            // A failure must be the interpreter's too.
            let _ = suite.run(&[&a, &x, &p]);
        }
    }
}

#[test]
fn a_prolongation_costs_its_entries() {
    let text = "P[i,a] = if a == i / 2 { 1.0 } else { 0 } for i in 0..n, a in 0..n / 2";
    let options = Options::new().format("P", Format::csc());
    let found = Jit::new().unwrap().kernel_with(text, &options).unwrap().eval(1_000_000).unwrap();
    let found = entries(&found);
    assert_eq!((found.len(), &found[999_999]), (1_000_000, &(vec![999_999, 499_999], 1.0)));
}
