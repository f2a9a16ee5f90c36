//! Derivatives that do not exist are refused when they are compiled.

use redpoll::{Jit, Options, Result, Tensor};

#[test]
fn mistakes_in_derivatives_are_explained() {
    let jit = Jit::new().unwrap();
    jit.define_fn("opaque", |x: f64| x).unwrap();
    jit.define(
        "fn short(a, b) = a * b; derivative short(a, b) = b
         fn wide(v: _[_]) = v; derivative wide(v) -> y, dy = [dy[0]; len(v) + 1]
         fn pair(x) = (x, x); derivative pair(x) = 1
         fn wrong(x) = x * x; derivative wrong(x) = x
         fn bent(x) = x; derivative bent(x) -> y, dy = dy + 1
         fn deaf(x) = x * x; derivative deaf(x) -> y, dy = 2 * x
         fn endless(x) = x; derivative endless(x) = grad(@endless)(x)",
    )
    .unwrap();
    let (x, options) = ([1.0, 2.0], Options::new().inputs(["x", "n"]));
    let kernel = |text: &str| jit.kernel_with(text, &options);
    let compile = |text: &str| kernel(text)?.compile((&x, 3), &mut Tensor::default());
    let gradient = |text: &str, name: &str| {
        kernel(text)?.grad([name])?.compile((&x, 3), &mut Tensor::default())
    };
    let cases: [Result<()>; _] = [
        gradient("s = 0.0; for k in 0..n { if k > 99 { s += opaque(x[0]) } }; s", "x"),
        compile("jvp(|t| opaque(t), x[0], 1).1"),
        gradient("y = x * x", "x"),
        gradient("s += (x[i] > 0) as i64", "x"),
        gradient("x[0] * n", "n"),
        gradient("x[0]", "z"),
        compile("grad(@sin)(n)"),
        compile("grad(@sin, 1)(x[0])"),
        compile("grad(@sin, n)(x[0])"),
        compile("jvp(|(a, b)| a * b, (1, 2), 1).1"),
        kernel("vjp(|t| t * t, x, [1.0; n]).1").and_then(|own| own.eval((&x, 3)).map(drop)),
        compile("fn f(t, k) = if k == 0 { t } else { grad(f)(t, k - 1) }; f(x[0], n)"),
        gradient("short(x[0], x[1])", "x"),
        gradient("pair(x[0]).0", "x"),
        gradient("endless(x[0])", "x"),
        compile("jvp(@deaf, x[0], 1).1"),
        kernel("t = (x[0], x[1])")
            .and_then(|own| own.vjp(["x"])?.compile((&x, 3, 1.0), (&mut 0.0, &mut [0.0; 2]))),
        kernel("wide(x)[0]").and_then(|own| own.grad(["x"])?.eval((&x, 3)).map(drop)),
        jit.define("derivative nothing(x) = 1").map(drop),
        jit.define("derivative sin(x) = 1").map(drop),
        jit.define("derivative sin(x, y) = (1, 1)").map(drop),
    ];
    insta::assert_snapshot!(cases.map(|case| format!("{:?}\n", case.unwrap_err())).join("\n"));

    for (text, complaint) in [("wrong(x)", "differences give"), ("bent(x)", "the reverse mode")] {
        let error = kernel(text).unwrap().check_derivatives(["x"], (&x, &3)).unwrap_err();
        assert!(error.message().contains(complaint), "{error}");
    }
    // An operator needs no rule where nothing varies, or where the result does not depend on it.
    gradient("t = opaque(x[0]); x[1] * opaque(n) * opaque(stop_gradient(x[0])) + floor(t) + (t > 0) as f64", "x").unwrap();
}
