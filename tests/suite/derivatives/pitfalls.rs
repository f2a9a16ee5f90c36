//! The places where derivatives are known to go wrong, against answers worked out on paper.

use redpoll::{ErrorKind, Jit, Options, Tensor};

use super::{assert_close, assert_values, eval, numbers};
use crate::support::{tensor, vector};

/// Checks the gradient of a function of the vector `x` at a point, in both modes.
#[track_caller]
fn assert_gradient(body: &str, point: &[f64], expected: &[f64]) {
    let jit = Jit::new().unwrap();
    for mode in ["grad", "jacfwd"] {
        let text = format!("{mode}(|x| {{ {body} }})(point)");
        assert_close(&eval(&jit, &text, &[&vector(point)]), expected, &text);
    }
}

#[test]
fn nothing_leaks_from_the_side_not_taken() {
    for body in [
        "let s += if x[i] > 0 { sqrt(x[i]) } else { x[i] }; s",
        "let s += where(x[i] > 0, sqrt(x[i]), x[i]); s",
        "let r = sqrt(x); let s += if x[i] > 0 { r[i] } else { x[i] }; s",
        "let r = sqrt(x); let t = r * r / r; let s += if x[i] > 0 { t[i] } else { x[i] }; s",
        "let mut s = 0.0; for v in x { let r = sqrt(v); if v > 0 { s += r } else { s += v } }; s",
        "let s += sqrt(relu(x[i])) + if x[i] > 0 { 0 } else { x[i] }; s",
        "let r = sqrt(x); r[2] + x[0] + x[1]",
    ] {
        assert_gradient(body, &[-1.0, 0.0, 4.0], &[1.0, 1.0, 0.25]);
    }
    let second =
        "hessian(|x| { let r = log(x); let s += if x[i] > 0 { r[i] } else { 0 }; s })([0.0, 2.0])";
    assert_values(&Jit::new().unwrap(), &[(second, &[0.0, 0.0, 0.0, -0.25])]);
}

#[test]
fn a_side_not_taken_is_not_evaluated() {
    let body = "let s += if i > 0 { x[i - 1] * (6 / i) as f64 } else { 0 } + if i > 1 { x[i - 1] } else { 0 } for i in 0..3; s";
    assert_gradient(body, &[1.0, 1.0, 1.0], &[6.0, 4.0, 0.0]);
    assert_gradient("let s += if i > 5 { x[i * i] } else { 0 } for i in 0..3; s", &[], &[]);
}

#[test]
fn products_may_hold_zeros() {
    let product = "let p *= x[i]; p";
    assert_gradient(product, &[2.0, 0.0, 3.0], &[0.0, 6.0, 0.0]);
    assert_gradient(product, &[0.0, 0.0, 3.0], &[0.0; 3]);
    let second = format!("hessian(|x| {{ {product} }})([0.0, 0.0, 3.0])");
    assert_values(
        &Jit::new().unwrap(),
        &[(&second, &[0.0, 3.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0, 0.0])],
    );
}

#[test]
fn the_weights_of_ties_sum_to_one() {
    assert_gradient(
        "let m max= x[i]; m",
        &[3.0, 1.0, 3.0, 3.0, 3.0],
        &[0.25, 0.0, 0.25, 0.25, 0.25],
    );
    assert_gradient(
        "let m min= exp(x[i] * 0.1 + 0.3); 10 * log(m)",
        &[1.0, 7.0, 1.0],
        &[0.5, 0.0, 0.5],
    );
    assert_gradient("max(x[0], x[1]) + min(x[1], x[1])", &[2.0, 2.0], &[0.5, 1.5]);
    assert_gradient("let mut m = 2 * x[0]; m max= x[i]; m", &[1.0, 2.0], &[1.0, 0.5]);
    assert_gradient("let (m, _) argmax= (x[i], i); m", &[2.0, 2.0], &[1.0, 0.0]);
    assert_gradient("let m max= x[i]; m", &[], &[]);
    let scatter = "let mut t = x; t[j / 4] max= x[j] for j in 1..4; t[0]";
    assert_gradient(scatter, &[2.0; 4], &[0.25; 4]);
}

#[test]
fn powers_are_flat_where_they_should_be() {
    let inf = f64::INFINITY;
    assert_gradient("pow(x[0], x[1])", &[0.0, 2.0], &[0.0, 0.0]);
    assert_gradient("pow(x[0], x[1])", &[0.0, 1.0], &[1.0, 0.0]);
    assert_gradient("pow(x[0], 0) + pow(x[0], 1) + pow(x[1], 3)", &[0.0, -2.0], &[1.0, 12.0]);
    assert_values(
        &Jit::new().unwrap(),
        &[
            ("hessian(|x| pow(x[0], x[1]))([0.0, 2.0])", &[2.0, 0.0, 0.0, 0.0]),
            ("hessian(|x| pow(x[0], x[1]))([0.0, 3.0])", &[0.0; 4]),
            ("y[i] = grad(grad(|x| pow(x, i)))(0) for i in 0..4", &[0.0, 0.0, 2.0, 0.0]),
            ("grad(grad(|y| pow(0, y)))(1.5)", &[0.0]),
            ("grad(|x| pow(x, 0.5))(0)", &[inf]),
        ],
    );
}

#[test]
fn smooth_operators_have_none_of_their_formulas_kinks() {
    let second = |name: &str| format!("x = [0.0, 800.0, -800.0]; y[i] = grad(grad({name}))(x[i])");
    assert_gradient("let s += softplus(x[i]); s", &[0.0, 800.0, -800.0], &[0.5, 1.0, 0.0]);
    assert_gradient("let s += sigmoid(x[i]); s", &[0.0, 800.0, -800.0], &[0.25, 0.0, 0.0]);
    assert_gradient("logaddexp(x[0], x[1])", &[900.0, 900.0], &[0.5, 0.5]);
    assert_gradient("let s logaddexp= x[i]; s", &[1.0, f64::NEG_INFINITY, 1.0], &[0.5, 0.0, 0.5]);
    assert_gradient("xlogy(0, x[0]) + abs(x[0]) + relu(x[0]) + hypot(x[0], 0)", &[0.0], &[0.0]);
    assert_values(
        &Jit::new().unwrap(),
        &[
            (&second("@softplus"), &[0.25, 0.0, 0.0]),
            (&second("@sigmoid"), &[0.0; 3]),
            (&second("|x| logaddexp(x, 0)"), &[0.25, 0.0, 0.0]),
        ],
    );
}

#[test]
fn repeated_positions_all_count() {
    let (jit, count) = (Jit::new().unwrap(), 1 << 20);
    let positions = vector(&Vec::from_iter((0..count).map(|at| at % 7 % 3)));
    let expected =
        [0, 1, 2].map(|own| 2.0 * (0..count).filter(|at| at % 7 % 3 == own).count() as f64);
    for text in ["s += x[p[i]] * x[p[i]]", "t = 0 * x; t[p[i]] += x[p[i]]; s += t[j] * x[j]"] {
        let kernel = jit.kernel_with(text, &Options::new().inputs(["x", "p"])).unwrap();
        assert_eq!(
            numbers(&kernel.grad(["x"]).unwrap().eval((&[1.0; 3], &positions)).unwrap()),
            expected
        );
    }
    assert_gradient("let mut t = [0.0; 1]; t[0 * i] = x[i]; t[0]", &[1.0; 3], &[0.0, 0.0, 1.0]);
}

#[test]
fn a_constant_may_become_active_in_a_loop() {
    let shift = "let (mut a, mut b, mut c) = (1.0, 1.0, 1.0); for k in 0..4 { (a, b, c) = (b * a, c, x[0]) }; a";
    assert_gradient(shift, &[3.0], &[6.0]);
    assert_gradient(
        "let mut t = [1.0; 2]; for k in 0..3 { t[0] *= t[1]; t[1] = x[0] }; t[0]",
        &[3.0],
        &[6.0],
    );
}

#[test]
fn a_rule_adds_to_what_its_argument_has() {
    let jit = Jit::new().unwrap();
    jit.define("fn dot(u, v) { let s += u[i] * v[i]; s }; derivative dot(u, v) -> s, ds = (ds * v, ds * u)").unwrap();
    for mode in ["grad", "jacfwd"] {
        let text = format!("{mode}(|x| x[0] + dot(x, x) + dot(x, [1.0, 1.0]) + x[1])([1.0, 2.0])");
        assert_values(&jit, &[(&text, &[4.0, 6.0])]);
    }
}

#[test]
fn inner_and_outer_perturbations_stay_apart() {
    let derivatives = ["|f, x| grad(f)(x)", "|f, x| jvp(f, x, 1).1"];
    for (outer, inner) in
        derivatives.iter().flat_map(|outer| derivatives.map(|inner| (outer, inner)))
    {
        let text = |body| format!("outer = {outer}; inner = {inner}; {body}");
        assert_values(
            &Jit::new().unwrap(),
            &[
                (&text("outer(|x| x * inner(|y| x + y, 1), 1)"), &[1.0]),
                (&text("outer(|x| x * inner(|y| x * y, x), 3)"), &[6.0]),
                (&text("outer(|x| inner(|y| x * y * y, x), 3)"), &[12.0]),
            ],
        );
    }
    let square = "grad(|y| { let s += x[i] * y[i] * y[i]; s })(x)";
    assert_gradient(&format!("let g = {square}; g[0]"), &[3.0], &[12.0]);
    assert_values(
        &Jit::new().unwrap(),
        &[("x = [3.0]; grad(|a, b| a[0] * b[0] * b[0])(x, x)", &[9.0])],
    );
}

#[test]
fn an_error_leaves_nothing_behind() {
    let text = "s = 0.0; for k in 0..len(p) { s = sin(s) + x[p[k]] }; s";
    let kernel = Jit::new().unwrap().kernel_with(text, &Options::new().inputs(["x", "p"])).unwrap();
    let (gradient, mut result) = (kernel.grad(["x"]).unwrap(), Tensor::default());
    for _ in 0..2 {
        let error = gradient.run((&[1.0, 2.0], &[0, 0, 1, 5, 0]), &mut result).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfRange);
        gradient.run((&[1.0, 2.0], &tensor(&[0, 1], &[2])), &mut result).unwrap();
        assert_close(&numbers(&result), &[1f64.cos(), 1.0], text);
    }
}
