//! The ways to ask for a derivative, and the built-in rules.

use std::f64::consts::PI;

use redpoll::trace::{Callback, Val};
use redpoll::{DType, Function, Jit, Options, Tensor};

use super::{assert_close, assert_values, check_twice, numbers};
use crate::support::{Match, Suite, filled, tensor};

#[test]
fn derivatives_are_values() {
    let f =
        "fn f(x) = x[0] * x[0] * x[1]; fn g(x) = [x[0] * x[1], x[1], 3 * x[0]]; p = [2.0, 5.0];";
    let cases: [(&str, &[f64]); 16] = [
        ("grad(f)(p)", &[20.0, 4.0]),
        ("let (y, d) = value_and_grad(f)(p); d + y", &[40.0, 24.0]),
        ("hessian(f)(p)", &[10.0, 4.0, 4.0, 0.0]),
        ("jacrev(jacrev(f))(p)", &[10.0, 4.0, 4.0, 0.0]),
        ("jacrev(jacfwd(f))(p)", &[10.0, 4.0, 4.0, 0.0]),
        ("jacfwd(jacfwd(f))(p)", &[10.0, 4.0, 4.0, 0.0]),
        ("hvp(f, p, [1.0, 2.0])", &[18.0, 4.0]),
        ("jacobian(g)(p)", &[5.0, 2.0, 0.0, 1.0, 3.0, 0.0]),
        ("jacrev(g)(p)", &[5.0, 2.0, 0.0, 1.0, 3.0, 0.0]),
        ("jvp(g, p, [1.0, 1.0]).1", &[7.0, 1.0, 3.0]),
        ("vjp(g, p, 1).1", &[8.0, 3.0]),
        ("grad(|a, n, b| a * b * n, 2)(2, 3, 4)", &[6.0]),
        ("let (db, da) = grad(|a, b| a * b[1], (1, 0))(2, p); db + da", &[5.0, 7.0]),
        (
            "let J = jacobian(|(a, b)| (a * b, b))((2, 3)); [J.0.0, J.0.1, J.1.0, J.1.1]",
            &[3.0, 2.0, 0.0, 1.0],
        ),
        ("grad(|x| x * stop_gradient(x * x) + f(stop_gradient(p * x)))(3)", &[9.0]),
        (
            "h = if p[0] > 1 { grad(@sin) } else { @sin }; y[i] = h(0 * p[i]) + grad(grad(grad(|x| pow(x, 4))))(p[i])",
            &[49.0, 121.0],
        ),
    ];
    let jit = Jit::new().unwrap();
    cases
        .iter()
        .for_each(|(text, expected)| assert_values(&jit, &[(&format!("{f} {text}"), expected)]));
}

#[test]
fn derivatives_of_kernels_are_kernels() {
    let options = Options::new().inputs(["a", "x"]).outputs(["y", "s"]);
    let kernel =
        Jit::new().unwrap().kernel_with("y[i] = a * x[i] * x[i]; s += y[i]", &options).unwrap();
    let run = |kernel: redpoll::Result<redpoll::Kernel>, seeds: &[Tensor]| {
        let (kernel, point) = (kernel.unwrap(), [tensor(&[2.0], &[]), tensor(&[1.0, 3.0], &[2])]);
        let mut results = vec![Tensor::default(); kernel.outputs().len()];
        kernel.run(&[&point, seeds].concat()[..], &mut results[..]).unwrap();
        let names = [kernel.inputs().skip(2).collect::<Vec<_>>(), kernel.outputs().collect()]
            .map(|own| own.join(" "));
        format!("{names:?} {:?}", results.iter().map(numbers).collect::<Vec<_>>())
    };
    let (one, first) = (tensor(&[1.0], &[]), tensor(&[1.0, 0.0], &[2]));
    assert_eq!(
        run(kernel.jvp(["x"]), std::slice::from_ref(&first)),
        r#"["dx", "y s dy ds"] [[2.0, 18.0], [20.0], [4.0, 0.0], [4.0]]"#
    );
    assert_eq!(
        run(kernel.vjp(["x", "a"]), &[first.clone(), one.clone()]),
        r#"["dy ds", "y s dx da"] [[2.0, 18.0], [20.0], [8.0, 12.0], [11.0]]"#
    );
    assert_eq!(
        run(kernel.jacobian(["a", "x"]), &[]),
        r#"["", "dy/da dy/dx ds/da ds/dx"] [[1.0, 9.0], [4.0, 0.0, 0.0, 12.0], [10.0], [4.0, 12.0]]"#
    );
    let sum = Jit::new().unwrap().kernel("s += a * x[i] * x[i]").unwrap();
    assert_eq!(
        run(sum.hessian(["a", "x"]), &[]),
        r#"["", "dda/da dda/dx ddx/da ddx/dx"] [[0.0], [2.0, 6.0], [2.0, 6.0], [4.0, 0.0, 0.0, 4.0]]"#
    );
    assert_eq!(
        run(sum.hvp(["a", "x"]), &[one, first]),
        r#"["da dx", "dda ddx"] [[2.0], [6.0, 6.0]]"#
    );
    assert_eq!(
        run(sum.grad(["a"]).and_then(|own| own.grad(["x"])), &[]),
        r#"["", "dx"] [[2.0, 6.0]]"#
    );
}

#[test]
fn every_built_in_rule_agrees_with_differences() {
    let unary = "neg abs sqrt cbrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin arccos atan sinh cosh tanh asinh \
                 atanh erf erfc lgamma sigmoid softplus relu square sign floor ceil trunc rint";
    let binary = "add sub mul div fmod power minimum max copysign hypot atan2 xlogy logaddexp";
    let unary = unary.split_whitespace().map(|name| format!("{name}(x[i])"));
    let others =
        ["acosh(1 + x[i])", "lgamma(-3 * x[i])", "clip(x[i], 0.3, y[i])"].map(String::from);
    let calls: Vec<_> = unary
        .chain(binary.split(' ').map(|name| format!("{name}(x[i], y[i])")))
        .chain(others)
        .collect();
    let jit = Jit::new().unwrap();
    for calls in calls.chunks(5) {
        let text = format!("s += {}", calls.join(" + "));
        let suite =
            Suite::with(&jit, &text, Match::Within(1e-9), |options| options.inputs(["x", "y"]));
        let (x, y) = ([0.15, 0.4, 0.85], [0.6, 0.23, 0.95]);
        check_twice(&suite, &["x", "y"], &[&tensor(&x, &[3]), &tensor(&y, &[3])], &text);
        let [x, y] = [x, y].map(|own| own.map(|value| value as f32));
        suite.kernel().check_derivatives(["x", "y"], (&x, &y)).unwrap();
    }
}

#[test]
fn polygamma_has_its_known_values() {
    let (euler, apery) = (0.577_215_664_901_532_9, 1.202_056_903_159_594_3);
    assert_values(
        &Jit::new().unwrap(),
        &[
            (
                "y[n] = polygamma(n, 1.0) for n in 0..4",
                &[-euler, PI * PI / 6.0, -2.0 * apery, PI.powi(4) / 15.0],
            ),
            (
                "y[n] = polygamma(n, -0.5) for n in 0..3",
                &[2.0 - euler - 4f64.ln(), PI * PI / 2.0 + 4.0, 16.0 - 14.0 * apery],
            ),
        ],
    );
}

#[test]
fn a_derivative_has_the_type_of_its_input() {
    let jit = Jit::new().unwrap();
    let suite = Suite::new(&jit, "s += max(x[i], 0) * w[i] * x[i]", Match::Exact)
        .derived(|own| own.grad(["x"]));
    for n in 0..70 {
        let (x, w) = (filled(DType::F32, &[n], || 3.0), filled(DType::F64, &[n], || 0.5));
        assert_eq!(suite.run(&[&x, &w]).unwrap().as_slice::<f32>().unwrap(), vec![3.0; n]);
    }
}

#[test]
fn a_trace_takes_derivatives_of_its_callbacks() {
    let cube = Function::trace(|x: Val<f64>| x * x * x).unwrap();
    let slope = Function::trace(|x: Val<f64>| -> Val<f64> {
        let grad =
            Callback::<Callback<Val<f64>, Val<f64>>, Callback<Val<f64>, Val<f64>>>::named("grad");
        grad.call(Callback::new(&cube)).call(x)
    });
    let kernel = Jit::new().unwrap().kernel(&slope.unwrap()).unwrap();
    assert_close(&numbers(&kernel.eval(2.0).unwrap()), &[12.0], "first");
    assert_close(
        &numbers(&kernel.grad(kernel.inputs()).unwrap().eval(5.0).unwrap()),
        &[30.0],
        "second",
    );
}
