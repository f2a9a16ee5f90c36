//! The test against cliffs: the work and the memory of generated programs, and of their derivatives, must grow
//! no faster than the interpreter's steps. Work is the iterations of the compiled loops.

mod sparse;

use std::cell::Cell;

use fastrand::Rng;

use crate::support::{filled, seeds};
use crate::{DType, Jit, Kernel, Limits, Options, Result, Tensor};

thread_local! {
    pub(crate) static STEPS: Cell<u64> = const { Cell::new(0) };
    static WORK: Cell<u64> = const { Cell::new(0) };
    static COUNTS: Cell<bool> = const { Cell::new(false) };
}

/// Where the code that this thread compiles counts its work, if it does.
pub(crate) fn counter_address() -> Option<i64> {
    COUNTS.get().then(|| WORK.with(|work| work.as_ptr().expose_provenance() as i64))
}

/// Terms that take one step, in a loop over `i` or in a statement over it.
const TERMS: &[&str] = &[
    "x[i]",
    "x[(i + 1) % n]",
    "x[min(i + 2, n - 1)]",
    "x[p[i]]",
    "(if i > 0 { x[i - 1] } else { 0.0 })",
    "sin(w[i])",
    "w[n - 1 - i] * s",
    "at(x, i)",
    "(if w[i] > 0.5 { at(w, p[i]) } else { s })",
    "dot([x[i], s], [w[i], 0.5])",
];

/// Terms over a whole vector that do not depend on `i`. They take one step in a statement.
const INVARIANTS: &[&str] =
    &["sum(x)", "(if w[i] > 0.2 { sum(w * x) } else { 1.0 })", "(x * 2.0)[i]", "running(w)[i]"];

/// Each `$` becomes a term, and each `@` a term or an invariant.
const STATEMENTS: &[&str] = &[
    "u[i] = @ + $ for i in 0..n",
    "s += @ * u[i] for i in 0..n",
    "u[p[i]] += $",
    "for i in 0..n { u[i] = $ + $ }",
    "for i in 1..n { u[i] = 0.5 * u[i - 1] + $ }",
    "for i in 0..n { s = 0.5 * s + $ * u[i] }",
    "for i in 0..n { if $ > 0.5 { u[p[i]] += $ } else { v[i] = u[i] } }",
    "for i in 0..n { u = put(u, i, $) }",
    "for i in 0..n { u = if $ > 0.5 { put(u, i, $) } else { u } }",
    "for i in 0..n { (u, v) = (put(v, i, $), u) }",
    "for i in 0..n { let old = u[i]; u[i] = u[p[i]]; u[p[i]] = old }",
    "for i in 0..n { for c in 0..3 { u[(i + c) % n] += $ * v[i] } }",
    "for i in 0..n { v[j] += $ * u[j] for j in i..min(i + 3, n) }",
    "for i in 0..n { u[p[j]] = $ * v[j] for j in i..min(i + 2, n) }",
    "for i in 0..n { u[p[i]] max= $; v[i] *= $ }",
    "for i in 0..n { M[p[i], c] max= $ * c for c in 0..3 }",
    "for i in 0..n { u[p[j]] max= $ * v[j] for j in i..min(i + 3, n) }",
    "for i in 1..n { M[i, c] max= M[i - 1, d] + $ * (c - d) for c in 0..3, d in 0..3 }",
    "for i in 1..n { u[i] logaddexp= u[j] - $ for j in max(i - 3, 0)..i }",
    "for i in 0..n { v[j] *= $ for j in i..min(i + 3, n) }",
    "for i in 0..n { let t max= u[j] for j in i..min(i + 3, n); u[i] = t * $ }",
    "for i in 0..n { M[i, c] = $ + M[p[i], c] for c in 0..3 }",
    "for round in 0..3 { v[i] = u[(i + 1) % n] + $ for i in 0..n; (u, v) = (v, u) }",
    "{ let mut i = 0; while i < n { u[i] = u[p[i]] + $; i += 1 } }",
    "for i in 0..n { if u[i] > 1e9 { break }; v[i] += $ }",
];

fn program(rng: &mut Rng) -> String {
    let mut text = String::from(
        "fn sum(a) { t += a[j]; t }\nfn running(a) { c[j] += a[j] scan j; c }\nfn dot(a, b) = sum(a * b)\n\
         fn at(a, k) = a[k]\nfn put(a, k, value) { let mut b = a; b[k] = value; b }\n\
         let n = len(x); let mut s = 0.5; let mut u = x; let mut v = w; let mut M = [0.0; n, 3]\n",
    );
    for _ in 0..rng.usize(1..4) {
        for letter in rng.choice(STATEMENTS).unwrap().chars() {
            match letter {
                '@' if rng.bool() => text += rng.choice(INVARIANTS).unwrap(),
                '@' | '$' => text += rng.choice(TERMS).unwrap(),
                _ => text.push(letter),
            }
        }
        text.push('\n');
    }
    text + "s += M[i, c]\ns + sum(u) + sum(v)"
}

/// The steps of the `oracle`, and the work and the memory of the `kernel`.
fn costs(oracle: &Kernel, kernel: &Kernel, n: usize) -> Result<[f64; 3]> {
    let mut rng = Rng::with_seed(n as u64);
    let [x, w] = [(); 2].map(|()| filled(DType::F64, &[n], || rng.f64()));
    // The last is a tangent.
    let inputs = [x.clone(), w, filled(DType::I64, &[n], || rng.usize(..n) as f64), x];
    let (limits, mut outputs) =
        (Limits::new().memory(usize::MAX), vec![Tensor::default(); kernel.outputs().len()]);
    STEPS.set(0);
    oracle.interpret(&inputs[..3], &mut Tensor::default())?;
    let steps = STEPS.get();
    WORK.set(0);
    kernel.run_within(&limits, &inputs[..kernel.inputs().len()], &mut outputs[..])?;
    let memory = limits.peak.load(std::sync::atomic::Ordering::Relaxed);
    Ok([steps as f64, WORK.get() as f64, memory as f64])
}

type Derivation = fn(&Kernel) -> Result<Kernel>;

const DERIVATIONS: [(&str, Derivation); 3] = [
    ("value", |kernel| Ok(kernel.clone())),
    ("gradient", |kernel| kernel.grad(["x", "w"])),
    ("tangent", |kernel| kernel.jvp(["x"])),
];

/// By how much the work or the memory outgrow the steps, when the size grows eightfold.
fn excess(jit: &Jit, text: &str, derive: Derivation) -> f64 {
    COUNTS.set(true);
    let options = Options::new().inputs(["x", "w", "p"]).parallel(false);
    let oracle = jit.kernel_with(text, &options).unwrap_or_else(|error| panic!("{error}"));
    let kernel = derive(&oracle).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let [small, large] = [64, 512]
        .map(|n| costs(&oracle, &kernel, n).unwrap_or_else(|error| panic!("{error}\n{text}")));
    assert!(small[1] > 0.0, "no work was counted in\n{text}");
    let [steps, work, memory] = [0, 1, 2].map(|at| large[at] / small[at].max(1.0));
    work.max(memory) / steps
}

/// A tape that doubles may be nearly twice as large as it need be. A quadratic cost gives about 8.
const TOLERATED: f64 = 2.5;

#[test]
fn work_and_memory_grow_no_faster_than_the_interpreters_steps() {
    let jit = Jit::new().unwrap();
    let mut cliffs = String::new();
    for (seed, (name, derive)) in seeds(60).flat_map(|seed| DERIVATIONS.map(|each| (seed, each))) {
        let text = program(&mut Rng::with_seed(seed));
        let excess = excess(&jit, &text, derive);
        if excess > TOLERATED {
            cliffs += &format!("seed {seed}, {name}, {excess:.1} times\n{text}\n\n");
        }
    }
    assert!(cliffs.is_empty(), "{cliffs}");
}

#[test]
fn a_copy_in_each_iteration_is_noticed() {
    let text =
        "let mut s = 0.0; for i in 0..len(x) { let mut u = x; u[p[i]] = s; s += u[i] * w[i] }; s";
    assert!(excess(&Jit::new().unwrap(), text, DERIVATIONS[0].1) > TOLERATED);
}
