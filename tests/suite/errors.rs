//! Bad input: each message is pinned by a snapshot, and the next call must work.

use std::fmt::Write;

use redpoll::Property::*;
use redpoll::{Batch, DType, ErrorKind, Jit, Options, Result, Tensor, View, ViewMut};

use crate::support::*;

fn report<T>(cases: impl IntoIterator<Item = Result<T>>) -> String {
    cases.into_iter().fold(String::new(), |mut text, case| {
        writeln!(text, "{:?}\n", case.err().expect("the case fails")).unwrap();
        text
    })
}

/// Runs each text on the same inputs, in every configuration.
fn messages(texts: &[&str]) -> String {
    let jit = Jit::new().unwrap();
    jit.define("fn outer(v) = 1 + inner(v)\nfn inner(v) = v << 1").unwrap();
    jit.define_fn("fragile", |v: f64| if v < 3.0 { v } else { panic!("{v} is too much") }).unwrap();
    let (x, z, p) = (vector(&[1.0, 2.0, 3.0]), vector(&[1.0; 4]), vector(&[2, 0, 7]));
    let options = |options: Options| options.inputs(["x", "z", "p"]);
    report(texts.iter().map(|text| {
        jit.kernel_with(text, &options(Options::new()))?;
        let suite = Suite::with(&jit, text, Match::Exact, options);
        suite.run(&[&x, &z, &p]).unwrap_err();
        assert_eq!(
            jit.kernel("s += x[i]").unwrap().eval(&x).unwrap().as_slice::<f64>().unwrap(),
            [6.0]
        );
        suite.kernel().eval((&x, &z, &p))
    }))
}

#[test]
fn syntax() {
    insta::assert_snapshot!(messages(&[
        "",
        "y[i] = x[i] +",
        "a = 1\ny[i] = (x[i] * 2\nb = 2",
        "y[i] = x[i] // 2",
        "y[i] = x[i] $ 2",
        "y[i] = 1 < x[i] < 2",
        "y[i] = if x[i] > 0 { 1 }",
        "y[i] = x[i] as f8",
        "y[i] = 1.2.3",
        "y[i] x[i]",
        "y[i] = pad(x, 0)",
        "fn f(a) = a + b; y = f(1)",
    ]));
}

#[test]
fn types_and_operators() {
    insta::assert_snapshot!(messages(&[
        "y[i] = tanhh(x[i])",
        "y[i] = exp(x[i], 2)",
        "s = sum(x[i])",
        "s = max(x[i])",
        "y[i] = x[i]^2",
        "y[i] = 2 * outer(x[i])",
        "y[i] = p[i] + 3000000000",
        "y[i] = x[i] as f32 * 1e300",
        "y[i] = x[x[i]]",
        "y[i] = if p[i] { 1 } else { 0 }",
        "y[i,j] = x[i,j]",
        "y[i] = (p[i] > 0) - (p[i] > 1)",
        "s -= x[i]",
        "fn f(a) = f(a); y = f(1)",
        "y[i] = w[i]",
    ]));
}

#[test]
fn extents_and_values() {
    insta::assert_snapshot!(messages(&[
        "y[i] = x[i] * z[j]",
        "y[i] = x[i] + z[i]",
        "y[i] = 1",
        "h[p[i]] += x[i]",
        "y[i] = x[i-1]",
        "y[i] = x[i] for i in 0..5",
        "y[i] = x[p[i]]",
        "x[p[i]] += 1",
        "y[i] = 10 / p[i]",
        "y[i] = pow(2, p[i] - 1)",
        "y[i] = fragile(x[i])",
        "s += i for i in 0..1 << 50",
        "y[i,j] = x[0] for i in 0..1 << 40, j in 0..1 << 40",
    ]));
}

#[test]
fn arguments_and_tensors() {
    let kernel = Jit::new().unwrap().kernel("y[i] = a * x[i]").unwrap();
    let x = [1.0, 2.0];
    let csr = |starts: &[i32], columns: &[i64], values: &[f64]| {
        View::csr([2, 3], starts, columns, values).map(drop)
    };
    insta::assert_snapshot!(report([
        kernel.run(&x, &mut [0.0; 2]),
        kernel.run((2.0, &x, 1), &mut [0.0; 2]),
        Jit::new().unwrap().kernel("y[i] = -y[i]").unwrap().run((), &mut [0.0; 2]),
        Jit::new().unwrap().formula::<i32, f64>("x / 2").map(drop),
        kernel.run((2.0, &x), &mut [0.0; 3]),
        kernel.run((2.0, &x), &mut [0f32; 2]),
        kernel.run_named(&[("a", &2.0), ("z", &x)], &mut [0.0; 2]),
        View::new(&x, &[3]).map(drop),
        View::strided(&x, &[2], &[-1], 0).map(drop),
        ViewMut::strided(&mut [0.0; 4], &[2, 2], &[1, 1], 0).map(drop),
        Tensor::zeros(DType::U8, &[1; 33]).map(drop),
        csr(&[0, 1], &[0], &[1.0]),
        csr(&[1, 1, 1], &[0], &[1.0]),
        csr(&[0, 2, 1], &[0], &[1.0]),
        csr(&[0, 1, 2], &[0], &[1.0]),
        csr(&[0, 1, 2], &[0, -1], &x),
        csr(&[0, 2, 2], &[1, 1], &x),
        csr(&[0, 1, 2], &[0, 1], &[1.0]),
    ]));
}

#[test]
fn definitions_and_properties() {
    let jit = Jit::new().unwrap();
    jit.define("fn mean(a, b) = (a + b) / 2; fn plus(a, b) = a + b; fn total(a, b) = plus(a, b)")
        .unwrap();
    jit.define("fn odd(a) = a * 3 / 3 + a % 2").unwrap();
    let world = jit.declare("total", [Commutative]).unwrap();
    insta::assert_snapshot!(report([
        jit.define("fn mean(x, y) = x"),
        jit.define_fn("two words", |x: f64| x),
        jit.remove("nothing"),
        jit.declare("mean", [Commutative, Associative]),
        jit.declare("sub", [Commutative]),
        jit.declare("plus", [Idempotent]),
        jit.declare("plus", [Identity(1.into())]),
        jit.declare("plus", [Annihilator(0.into())]),
        jit.declare("plus", [DistributesOver("mul".into())]),
        jit.declare("plus", [Inverse("mean".into())]),
        jit.declare("odd", [Involution]),
        jit.declare("odd", [Associative]),
        jit.redefine("fn plus(a, b) = a - b"),
        jit.apply(Batch::new().define("fn fine(a) = a").define("fn broken(a) =")),
    ]));
    assert_eq!(jit.world(), world);
    assert_eq!(
        jit.kernel("y = fine(1)").unwrap().eval(()).unwrap_err().kind(),
        ErrorKind::UnknownOperator
    );
}

#[test]
fn nesting_and_growth_are_limited() {
    let jit = Jit::new().unwrap();
    let outcome = |text: String| {
        jit.kernel(&text)
            .and_then(|kernel| kernel.eval(&[0i64]))
            .map(drop)
            .map_err(|error| error.kind())
    };
    let nested = |open: &str, close: &str, depth| {
        format!("y[i] = {}p[i]{}", open.repeat(depth), close.repeat(depth))
    };
    for (open, close) in [
        ("(", ")"),
        ("abs(", ")"),
        ("-", ""),
        ("p[", "]"),
        ("if p[i] == 0 { ", " } else { 1 / p[i] }"),
    ] {
        assert_eq!(outcome(nested(open, close, 120)), Ok(()), "{open}");
        assert_eq!(outcome(nested(open, close, 50_000)), Err(ErrorKind::Limit), "{open}");
    }
    let calls = |body: &str, depth| {
        let functions: String = (1..=depth)
            .map(|n| format!("fn g{n}(v) = {}\n", body.replace('f', &format!("g{}", n - 1))))
            .collect();
        format!("fn g0(v) = v * v + 1\n{functions}y[i] = g{depth}(p[i])")
    };
    assert_eq!(outcome(calls("f(v) + 1", 100)), Ok(()));
    assert_eq!(outcome(calls("f(v) + 1", 5000)), Err(ErrorKind::Limit));
    assert_eq!(outcome(calls("f(f(v))", 60)), Err(ErrorKind::Limit));
}

#[test]
fn damaged_text_is_never_an_internal_error() {
    let original = "fn f(a: f64, b) = if a < b && b != 0 { a / b } else { -1e3 as f64 }\nh[k] = 0 for k in 0..=len(x, 0)\nh[p[i]] max= f(pad(x[i-1], 0.5), p[2*i] << 1); s += h[k] % 3u8";
    let (jit, mut rng) = (Jit::new().unwrap(), fastrand::Rng::with_seed(1));
    let mut survivors = 0;
    for _ in 0..4000 {
        let mut text: Vec<char> = original.chars().collect();
        for _ in 0..rng.usize(1..3) {
            let (at, other) = (
                rng.usize(..text.len()),
                *rng.choice(&[text[rng.clone().usize(..text.len())], 'é', '\n', 'i', '9']).unwrap(),
            );
            match rng.u8(..3) {
                0 => drop(text.remove(at)),
                1 => text.insert(at, other),
                _ => text[at] = other,
            }
        }
        let text = String::from_iter(text);
        match jit.kernel(&text).and_then(|kernel| kernel.eval((&[1.0, 2.0, 3.0], &[0, 2, 1]))) {
            Ok(_) => survivors += 1,
            Err(error) => assert!(
                error.kind() != ErrorKind::Internal && error.to_string().contains(error.message()),
                "{text}\n{error}"
            ),
        }
    }
    assert!(survivors > 100, "only {survivors} texts still ran");
}
