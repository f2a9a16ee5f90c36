//! Mistakes in programs. Each message is pinned by a snapshot.

use std::fmt::Write;

use redpoll::{Input, Jit, Options};

use super::*;

#[test]
fn mistakes_in_programs_are_explained() {
    let jit = Jit::new().unwrap();
    jit.define("fn outer(v) = 2 * middle(v, 1)\nfn middle(v, k) {\n    let t = v + k\n    inner(t)\n}\nfn inner(t) = t << 1").unwrap();
    let (mut report, inputs): (_, [&dyn Input; 2]) = (String::new(), [&2.0, &[1.0, 2.0]]);
    for text in [
        "outer(a)",
        "let b = 1; b = 2",
        "let mut b: i32 = 1; b = a",
        "let f = |v| { a = v; v }; f(1)",
        "y[i] = { a = x[i]; a }",
        "y[i] = { if x[i] > 0 { break }; 1 }",
        "return a",
        "fn f(v) { if v > 0 { t = 1 }; t }; f(a)",
        "if a > 0 { y = 1 }",
        "y = if a > 0 { 1 }",
        "y = if a > 0 { x } else { a }",
        "let mut t = a; for i in 0..2 { t = x }; t",
        "fn f(v) { if v > 0 { return (v, v) }; v }; f(a)",
        "fn f(v) -> i64 = v; f(a)",
        "fn f(v: f64[3]) = v; f(x)",
        "fn f(v: f64[_, _]) = v; f(x)",
        "fn f(v: real) = v; f(a)",
        "let (p, q) = (a, a, a)",
        "(a, a).2",
        "fn f(mut v) { v[0] = 1; v }; f(x); x",
        "let b = a\n-b",
        "for i in a { a = i }",
        "for i in (0..3).step_by(a as i64 - 2) { a = a / 2 }",
        "fn f(v) = 1 + f(v); f(a)",
        "fn f(v) = v + a; f(a)",
        "fn f(v, n) = if n > 0 { f((v,), n - 1) } else { 0 }; f(a, 3)",
        "let mut f = @abs; for i in 0..3 { let g = f; f = |v| g(v) + 1 }; f(a)",
        "let f: fn(f64) -> i64 = @sqrt; a",
        "#[commutative] fn f(p, q) = p - q; a",
        "#[fast] fn f(p) = p; a",
        "fn f(p, q) = p; (s, t) f= (x[i], i)",
        "c += x[i] scan i",
        "x + [1, 2, 3]",
        "[[1, 2], [3]]",
        "|v| v",
        "let mut h = 1u64; for i in 0..3 { h = h * 33 + i }",
        "k = 8i32; while k > 0 { k = k / 2.0 }",
        "for v in x { s += v; a = s }",
        "if a > 0 { r = 1 }; r",
        "(a, a) + (a, a, a)",
        "random::normal(a, 1)",
    ] {
        let run = |kernel: redpoll::Kernel| {
            kernel.run(&inputs[..], &mut vec![Tensor::default(); kernel.outputs().len()][..])
        };
        writeln!(
            report,
            "{:?}\n",
            jit.kernel_with(text, &Options::new().inputs(["a", "x"]))
                .and_then(run)
                .expect_err(text)
        )
        .unwrap();
    }
    for text in [
        "rule x = 1",
        "rule nothing(x) = x",
        "rule sin(x) = y",
        "rule sin(x, y) = x",
        "#[identity(1)] fn plus(a, b) = a + b",
    ] {
        writeln!(report, "{:?}\n", jit.define(text).expect_err(text)).unwrap();
    }
    insta::assert_snapshot!(report);
    assert_eq!(jit.formula::<i64, i64>("outer(n)").unwrap().call(1).unwrap(), 8);
}

#[test]
fn damaged_programs_are_never_internal_errors() {
    let jit = Jit::new().unwrap();
    for seed in seeds(300) {
        let (text, mut rng) = (generator::program(seed), fastrand::Rng::with_seed(seed));
        let mut words: Vec<_> =
            text.split_inclusive([' ', '(', ')', '[', ']', '\n', ',', ';']).collect();
        let (at, other) = (rng.usize(..words.len()), rng.usize(..words.len()));
        match rng.u8(..3) {
            0 => _ = words.remove(at),
            1 => words.swap(at, other),
            _ => words[at] = words[other],
        }
        let (text, a) = (words.concat(), tensor(&[1.0], &[1, 1]));
        let compile = |kernel: redpoll::Kernel| {
            kernel.compile(
                (1i64, &[1.0], &[1], &a),
                &mut vec![Tensor::default(); kernel.outputs().len()][..],
            )
        };
        if let Err(error) =
            jit.kernel_with(&text, &Options::new().inputs(["k", "x", "p", "A"])).and_then(compile)
        {
            assert_ne!(error.kind(), redpoll::ErrorKind::Internal, "{seed}: {error}\n{text}");
        }
    }
}
