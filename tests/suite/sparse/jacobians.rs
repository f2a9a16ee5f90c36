//! Sparse Jacobians and Hessians, against the dense ones.

use fastrand::Rng;
use redpoll::array::Array;
use redpoll::{DType, Format, Jit, Limits, Options, Tensor};

use super::{any_format, entries, format, scattered};
use crate::support::*;

/// Each `$` becomes one of these, which are in terms of `i`.
const TERMS: &[&str] = &[
    "x[i]",
    "u[i]",
    "sin(u[(i + 1) % n])",
    "pad(u[i - 1], 0) * w[i]",
    "pad(v[i + 2], s)",
    "u[p[i]] * v[i]",
    "(if w[i] > 0.5 { square(v[n - 1 - i]) } else { 0.5 })",
    "(if i > 0 { v[i - 1] } else { x[0] })",
    "max(u[i], v[p[i]])",
    "M[i, 1] * s",
    "cube(x[i], 2)",
    "(u[i] as f32) as f64",
    "imag(exp(complex(u[i], v[p[i]])) * conj(complex(s, x[i])))",
];

const STATEMENTS: &[&str] = &[
    "u[i] = $ * $ for i in 0..n",
    "v[i] = $ + $ for i in 1..n - 1",
    "v[i] += $ * $ for i in 0..n",
    "u[p[i]] += $",
    "u[p[i]] = $",
    "v[i / 2] max= $ for i in 0..n",
    "u[i + c] += $ * (c + 1) for i in 0..n - 2, c in 0..3",
    "u[n - 1 - i] = $ for i in 0..n",
    "s += $ * w[i] for i in 0..n",
    "{ let t[i] += A[i,j] * sin(u[j] - v[i]); u = t }",
    "v[j] += A[i,j] * $",
    "{ let t[i] += $ scan i for i in 0..n; v = t }",
    "v[i] *= cos(u[j]) for i in 0..n, j in 0..min(i, 2)",
    "M[i, c] = $ + M[p[i], 2 - c] for i in 0..n, c in 0..3",
    "u[i] += M[i, c] * v[i]",
    "if n > 0 { u[0] = v[n - 1] * s }",
    "if s > 0.7 { v[i] = $ for i in 0..n } else { s = s * s }",
    "for i in 1..n { u[i] = 0.5 * u[i - 1] + $ }",
    "for i in 0..n { u[p[i]] += $ * $ }",
    "for i in 0..n { let old = u[i]; u[i] = u[p[i]] * $; u[p[i]] = old }",
    "for i in 0..n { if $ > 0.5 { v[p[i]] = $ } else { s = 0.5 * s + $ } }",
    "for i in 0..n { let mut t = $; for j in 0..i { t -= A[i,j] * u[j] }; u[i] = t * 0.5 }",
    "for i in 0..n { let t += A[i,j] * v[j]; v[i] = sin(t) }",
    "for i in 0..n { M[p[i], c] += $ * M[i, c] for c in 0..3 }",
    "for i in 0..n { let d = [u[i] - v[p[i]], $]; let r += d[c] * d[c]; u[p[i]] = sin(r) }",
    "for round in 0..3 { v[i] = u[(i + 1) % n] * 0.5 + $ for i in 0..n; (u, v) = (v, u) }",
    "{ let mut i = 0; while i < n { u[i] += $; i += 2 } }",
    "{ let K[i,j] = A[i,j] * 0.01 + if i == j { 2 + square(v[i]) } else { 0 }; u = solve(K, u) }",
    "u = relax(u, 2)",
    "v = sort(v) + solved(u)",
];

fn program(rng: &mut Rng) -> String {
    let mut text = String::from(
        "fn cube(a: f64, k: i64) -> f64 = if k == 0 { a } else { a * cube(a, k - 1) }\n\
         fn relax(a, k: i64) = if k == 0 { a } else { let b[i] = sin(a[i]) * pad(a[i - 1], 1); relax(b, k - 1) }\n\
         let n = len(x); let mut s = 0.6; let mut u = x; let mut v = w * x; let mut M = [0.5; n, 3]\n",
    );
    for _ in 0..rng.usize(1..4) {
        for letter in rng.choice(STATEMENTS).unwrap().chars() {
            match letter {
                '$' => text += rng.choice(TERMS).unwrap(),
                _ => text.push(letter),
            }
        }
        text.push('\n');
    }
    text + "y[i] = u[i] + sin(v[i]) + M[i, 0]; e += y[i] * y[i]; e += s"
}

#[test]
fn random_jacobians_and_hessians_are_the_dense_ones() {
    let jit = Jit::new().unwrap();
    // The rule of this one iterates until it converges.
    jit.define(
        "fn solved(b: _[_]) { let mut y = b * 0; loop { let r = b - 2 * y; let e += abs(r[i]); if !(e > 1e-12) { return y }; y += 0.4 * r } }
         derivative solved(b) -> y, dy = solved(dy)",
    ).unwrap();
    for seed in seeds(120) {
        let mut rng = Rng::with_seed(seed);
        let (text, n) = (
            format!("// seed {seed}\n{}", program(&mut rng)),
            *rng.choice(&[0, 1, 2, 5, 9]).unwrap(),
        );
        let [x, w] = [(); 2].map(|()| filled(DType::F64, &[n], || rng.f64()));
        let stored = if rng.bool() { any_format(&mut rng, 2) } else { Format::csr() };
        let matrix = scattered(&mut rng, DType::F64, &[n, n], &stored, &[0.3, -0.7, 1.1]);
        let inputs = [x, w, filled(DType::I64, &[n], || rng.usize(..n) as f64), matrix];
        let (is_second, wanted) =
            (rng.u8(..4) == 0, if rng.bool() { any_format(&mut rng, 2) } else { Format::csr() });
        let options = Options::new().inputs(["x", "w", "p", "A"]).outputs([if is_second {
            "e"
        } else {
            "y"
        }]);
        let optimizes = rng.u8(..8) > 0;
        let text = format!(
            "// n: {n}, second: {is_second}, optimised: {optimizes}, A: {stored}, result: {wanted} {text}"
        );
        let sparse = options
            .clone()
            .format(if is_second { "ddx/dx" } else { "dy/dx" }, wanted)
            .optimize(optimizes);
        let [found, expected] = [sparse, options].map(|options| {
            let kernel = jit.kernel_with(&text, &options).unwrap();
            let derivative = if is_second { kernel.hessian(["x"]) } else { kernel.jacobian(["x"]) };
            derivative.unwrap().eval(&inputs[..]).unwrap_or_else(|error| panic!("{text}\n{error}"))
        });
        assert_valid(&found.view(), &|| text.clone());
        for (found, expected) in
            found.to_vec::<f64>().unwrap().into_iter().zip(expected.to_vec::<f64>().unwrap())
        {
            assert!(
                (found - expected).abs() <= 1e-5 * expected.abs().max(1.0),
                "{text}\n{found} for {expected}"
            );
        }
    }
}

#[test]
fn the_pattern_is_that_of_the_program_even_where_a_value_is_zero() {
    let text =
        "fn f(x) { y[i] = x[i] * x[(i + 1) % len(x)] for i in 0..len(x); y }; J = jacobian(f)(x)";
    let suite = Suite::with(&Jit::new().unwrap(), text, Match::Exact, |options| {
        options.format("J", Format::csr())
    });
    let x = vector(&[1.0, 0.0, 3.0]);
    suite.run(&[&x]).unwrap();
    let expected =
        [([0, 0], 0.0), ([0, 1], 1.0), ([1, 1], 3.0), ([1, 2], 0.0), ([2, 0], 3.0), ([2, 2], 1.0)];
    assert_eq!(
        entries(&suite.kernel().eval(&x).unwrap()),
        expected.map(|(at, value)| (at.to_vec(), value))
    );
}

#[test]
fn a_grid_gives_a_matrix_or_keeps_its_axes_in_linear_memory() {
    let text = "y[i,j] = 4 * u[i,j] - pad(u[i-1,j], 0) - pad(u[i+1,j], 0) - pad(u[i,j-1], 0) - pad(u[i,j+1], 0) + cube(u[i,j])
        fn cube(a) = a * a * a";
    let (jit, u, mut jacobian) =
        (Jit::new().unwrap(), filled(DType::F32, &[300, 200], || 2.0), Tensor::default());
    for (stored_as, shape) in [("csr", &[60_000, 60_000][..]), ("csf", &[300, 200, 300, 200])] {
        let kernel =
            jit.kernel_with(text, &Options::new().format("dy/du", format(stored_as))).unwrap();
        kernel
            .jacobian(["u"])
            .unwrap()
            .run_within(&Limits::new().memory(100 << 20), &u, &mut jacobian)
            .unwrap();
        let values = Vec::from_iter(entries(&jacobian).into_iter().map(|entry| entry.1));
        assert_eq!((jacobian.shape(), values.len()), (shape, 5 * 60_000 - 2 * 500));
        assert_eq!(values[..4], [16.0, -1.0, -1.0, -1.0]);
    }
}

#[test]
fn arrays_take_a_format_too() {
    let x = Array::<f64>::thaw(&filled(DType::F64, &[100_000], || 3.0));
    let energy = (&x * &x.roll(1, 0)).sum(..);
    let hessian =
        Jit::new().unwrap().freeze(&energy.hessian(&x).with_format(Format::csr())).unwrap();
    assert_eq!(hessian.view().data::<f64>().unwrap(), vec![1.0; 200_000]);
}

#[test]
fn a_full_row_that_is_found_in_reverse_has_the_zeros_too() {
    let text =
        "let t += complex(x[i], 1) * x[i] * x[i]; y[i] = if i == 2 { real(t) } else { x[i] }";
    let kernel =
        Jit::new().unwrap().kernel_with(text, &Options::new().format("dy/dx", Format::csr()));
    let x = Vec::from_iter((0..40).map(f64::from));
    let jacobian = kernel.unwrap().jacobian(["x"]).unwrap().eval(&x).unwrap();
    let expected = [&[1.0; 2][..], &Vec::from_iter(x.iter().map(|x| 3.0 * x * x)), &[1.0; 37]];
    assert_eq!(jacobian.view().data::<f64>().unwrap(), expected.concat());
}

#[test]
fn a_pattern_that_is_found_by_colours_has_the_zeros_too() {
    let text = "y[i] = real(complex(x[i], 1) * x[(i + 1) % len(x)]) for i in 0..len(x)";
    let kernel =
        Jit::new().unwrap().kernel_with(text, &Options::new().format("dy/dx", Format::csr()));
    let jacobian = kernel.unwrap().jacobian(["x"]).unwrap().eval(&[1.0, 0.0, 3.0]).unwrap();
    assert_eq!(jacobian.view().data::<f64>().unwrap(), [0.0, 1.0, 3.0, 0.0, 3.0, 1.0]);
}
