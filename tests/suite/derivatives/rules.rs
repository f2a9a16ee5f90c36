//! Users' rules, and how they meet worlds and overlays.

use redpoll::{Batch, Jit, Kernel, Options};

use super::{assert_values, numbers};

fn at(kernel: &Kernel, x: f64) -> f64 {
    numbers(&kernel.eval(x).unwrap())[0]
}

#[test]
fn a_rule_replaces_the_derivative_of_any_kind_of_operator() {
    let jit = Jit::new().unwrap();
    jit.define_fn("cube", |x: f64| x * x * x).unwrap();
    jit.define(
        "derivative cube(x) = 3 * x * x
         fn root(c) { let mut r = 1.0; while abs(r * r - c) > 1e-13 { r = (r + c / r) / 2 }; r }
         derivative root(c) -> r = 0.5 / r
         fn scaled(x, n) = x * n
         derivative scaled(x, n) = (10 * n, 0)
         fn clipped(x) = x
         derivative clipped(x) -> y, dy = clip(dy, -1, 1)
         fn both(v: _[_], (a, b)) = (cube(v) * a, b)
         derivative both(v, (a, b)) -> _, (du, dc) = { let da += du[i] * cube(v[i]); (3 * v * v * a * du, (da, dc)) }
         #[associative, commutative, identity(0)] fn norm(a: f64, b: f64) = cbrt(cube(a) + cube(b))
         derivative norm(a, b) -> y = (square(a / y), square(b / y))",
    )
    .unwrap();
    assert_values(
        &jit,
        &[
            ("[grad(@cube)(2), grad(grad(@cube))(2), jvp(@cube, 2, 2).1]", &[12.0, 12.0, 24.0]),
            ("[grad(@root)(1), grad(grad(@root))(4)]", &[0.5, -1.0 / 32.0]),
            (
                "grad(|x| { let y = root(x); let s += y[i] + scaled(x[i], 2); s })([4.0, 16.0])",
                &[20.25, 20.125],
            ),
            ("grad(|x| { let s += 5 * i * clipped(x[i]); s })([1.0, 1.0])", &[0.0, 1.0]),
            (
                "hessian(|x| { let (u, c) = both(x, (x[0], x[1])); u[1] + c })([2.0, 1.0])",
                &[0.0, 3.0, 3.0, 12.0],
            ),
            ("grad(|x| { let s norm= x[i]; s })([3.0, 4.0, 5.0])", &[0.25, 4.0 / 9.0, 25.0 / 36.0]),
        ],
    );
}

#[test]
fn a_pullback_that_branches_on_its_adjoint_serves_the_forward_mode() {
    let jit = Jit::new().unwrap();
    jit.define(
        "fn skip(x) = x * x * x
         derivative skip(x) -> y, dy = if dy == 0 { 0.0 } else { 3 * x * x * dy }
         fn half(v: _[_]) = v / 2
         derivative half(v) -> y, dy = {
             let (mut sum, mut term) = (0 * dy, dy)
             loop { let size max= abs(term[i]); if size < 1e-15 { break }; term = term / 3; sum = sum + term }
             sum
         }
         fn flat(v: _[_]) = v
         derivative flat(v) -> y, dy = 0",
    )
    .unwrap();
    assert_values(
        &jit,
        &[
            ("[jvp(@skip, 2, 1).1, hessian(@skip)(2)]", &[12.0, 12.0]),
            ("jvp(@half, [1.0, 2.0], [4.0, 6.0]).1", &[2.0, 3.0]),
            ("jvp(@flat, [1.0], [4.0]).1", &[0.0]),
        ],
    );
}

#[test]
fn rounding_does_not_hide_a_wrong_rule() {
    let jit = Jit::new().unwrap();
    jit.define("fn raised(x) = 1000 + x * x; derivative raised(x) = 3 * x").unwrap();
    assert!(jit.kernel("raised(x)").unwrap().check_derivatives(["x"], 1f32).is_err());
}

#[test]
fn a_new_rule_recompiles_exactly_the_derivatives_that_used_it() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x * x; fn g(x) = sin(x)").unwrap();
    let kernel = |text| jit.kernel_with(text, &Options::new().name(text)).unwrap();
    let (f, g) = (kernel("f(x)"), kernel("g(x)"));
    let all = [f.grad(["x"]).unwrap(), g.grad(["x"]).unwrap(), kernel("grad(grad(@g))(x)"), f, g];
    let refreshed = |text: &str| {
        let _ = all.each_ref().map(|own| at(own, 0.0));
        jit.redefine(text).unwrap();
        let (report, compiles) = (jit.refresh().to_string(), jit.cache_stats().compiles);
        let values = all.each_ref().map(|own| at(own, 0.0));
        (report, jit.cache_stats().compiles - compiles, [values[0], values[1], values[2]])
    };
    let (report, compiles, values) = refreshed("derivative f(x) = 7");
    assert!(
        report.contains("grad in (x) of f(x)") && report.contains("the derivative of `f`"),
        "{report}"
    );
    assert_eq!((compiles, values), (1, [7.0, 1.0, 0.0]));
    let (_, compiles, values) = refreshed("derivative sin(x) = 2 + 3 * x");
    assert_eq!((compiles, values), (2, [7.0, 2.0, 3.0]));
    assert_eq!(refreshed("derivative tan(x) = 0").1, 0);
    // A new definition has no rule.
    let (_, compiles, values) = refreshed("fn f(x) = 5 * x");
    assert_eq!((compiles, values[0]), (2, 5.0));
    jit.define("derivative f(x) = 6").unwrap();
}

#[test]
fn a_derivative_stays_in_the_world_of_its_kernel() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = 2 * x").unwrap();
    let kernel = jit.kernel("f(x) + sin(x)").unwrap();
    jit.redefine("fn f(x) = 3 * x; fn cos(x) = 100").unwrap();
    let gradient = kernel.grad(["x"]).unwrap();
    assert_eq!(at(&gradient, 0.0), 3.0);
    jit.refresh();
    assert_eq!(at(&gradient, 0.0), 4.0);
}

#[test]
fn overlays_come_before_rules() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x; fn slope(x) = 2; derivative f(x) = slope(x)").unwrap();
    let overlays = [
        ("replaced", "fn f(x) = x * x * x", [12.0, 12.0]),
        ("ruled", "fn f(x) = x; derivative f(x) = x * x", [4.0, 4.0]),
        ("rule_only", "derivative f(x) = 5 * x", [10.0, 5.0]),
        ("inside_rule", "fn slope(x) = 3 * x", [6.0, 3.0]),
        ("calling", "fn f(x) = x * f(x)", [6.0, 4.0]),
    ];
    for (name, text, expected) in overlays {
        jit.apply(Batch::new().overlay(name, Batch::new().define(text))).unwrap();
        let kernel = |text| jit.kernel_with(text, &Options::new().overlay(name)).unwrap();
        let second = kernel("grad(@f)(x)").grad(["x"]).unwrap();
        assert_eq!(
            [at(&kernel("f(x)").grad(["x"]).unwrap(), 2.0), at(&second, 2.0)],
            expected,
            "{name}"
        );
    }
    assert_eq!(at(&jit.kernel("grad(@f)(x)").unwrap(), 2.0), 2.0);
}
