//! The vector maths against the platform's library, and the drift of long sums.
//!
//! `REDPOLL_SAMPLES=100000000` tries more arguments. Run with `--nocapture` to see the errors.

use fastrand::Rng;
use redpoll::{Jit, Options, Tensor, View};

use crate::support::*;

const PROMISED_ULPS: f64 = 3.5;

/// In `f64`, the reference for these is itself up to 2 ULP off. `tests/against_numpy.py` holds them to
/// the promise, against extended precision.
const ROUGH_REFERENCES: [&str; 9] =
    ["tanh", "sinh", "cosh", "asinh", "acosh", "atanh", "log10", "erfc", "lgamma"];

fn allowed_ulps(expression: &str, single: bool) -> f64 {
    let is_rough = ROUGH_REFERENCES.iter().any(|name| expression.starts_with(name));
    PROMISED_ULPS + if is_rough && !single { 2.0 } else { 0.0 }
}

type Reference = fn(f64, f64) -> f64;

/// Its `sin`, `cos` and `pow` are too rough to be a reference.
const IS_MINGW: bool = cfg!(all(windows, target_env = "gnu"));

fn pow(x: f64, y: f64) -> f64 {
    if IS_MINGW { libm::pow(x, y) } else { x.powf(y) }
}

const FUNCTIONS: &[(&str, Reference)] = &[
    ("exp(x[i])", |x, _| x.exp()),
    ("exp2(x[i])", |x, _| x.exp2()),
    ("expm1(x[i])", |x, _| x.exp_m1()),
    ("log(x[i])", |x, _| x.ln()),
    ("log2(x[i])", |x, _| x.log2()),
    ("log10(x[i])", |x, _| x.log10()),
    ("log1p(x[i])", |x, _| x.ln_1p()),
    ("sin(x[i])", |x, _| if IS_MINGW { libm::sin(x) } else { x.sin() }),
    ("cos(x[i])", |x, _| if IS_MINGW { libm::cos(x) } else { x.cos() }),
    ("tan(x[i])", |x, _| x.tan()),
    ("asin(x[i])", |x, _| x.asin()),
    ("acos(x[i])", |x, _| x.acos()),
    ("atan(x[i])", |x, _| x.atan()),
    ("atan2(x[i], z[i])", f64::atan2),
    ("sinh(x[i])", |x, _| x.sinh()),
    ("cosh(x[i])", |x, _| x.cosh()),
    ("tanh(x[i])", |x, _| x.tanh()),
    ("asinh(x[i])", |x, _| libm::asinh(x)),
    ("acosh(x[i])", |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh(x[i])", |x, _| libm::atanh(x)),
    ("cbrt(x[i])", |x, _| x.cbrt()),
    ("hypot(x[i], z[i])", libm::hypot),
    ("erf(x[i])", |x, _| libm::erf(x)),
    ("erfc(x[i])", |x, _| libm::erfc(x)),
    ("lgamma(x[i])", |x, _| libm::lgamma(x)),
    ("pow(x[i], z[i])", pow),
    ("pow(x[i], 3)", |x, _| pow(x, 3.0)),
    ("pow(x[i], 4)", |x, _| pow(x, 4.0)),
    ("pow(x[i], -2)", |x, _| pow(x, -2.0)),
    ("pow(x[i], 0.5)", |x, _| pow(x, 0.5)),
    ("pow(x[i], 1.5)", |x, _| pow(x, 1.5)),
    ("pow(x[i], -0.5)", |x, _| pow(x, -0.5)),
    ("pow(x[i], -1.5)", |x, _| pow(x, -1.5)),
];

/// Any bits, special values, moderate sizes, the ends of `exp`'s range, and the neighbours of 1 and of the
/// multiples of π/2.
fn argument(rng: &mut Rng, single: bool) -> f64 {
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    match rng.u8(..7) {
        6 => sign * [0.0, 0.5, 1.0, 2.0, f64::INFINITY, f64::NAN, f64::MAX, 5e-324][rng.usize(..8)],
        0 if single => f32::from_bits(rng.u32(..)).into(),
        0 => f64::from_bits(rng.u64(..)),
        1 => sign * rng.f64() * 4.0,
        2 => sign * rng.f64() * if single { 110.0 } else { 760.0 },
        3 => 1.0 + sign * (rng.f64() * -50.0).exp2(),
        4 => sign * (rng.f64() * 32.0).exp2().round() * std::f64::consts::FRAC_PI_2,
        _ => sign * (rng.f64() * 70.0 - 35.0).exp2(),
    }
}

/// An exponent that keeps most powers finite.
fn exponent(rng: &mut Rng, x: f64, single: bool) -> f64 {
    let spread = (rng.f64() * 2.0 - 1.0) * if single { 105.0 } else { 750.0 } / x.abs().ln();
    let exponent = match rng.u8(..4) {
        0 => argument(rng, single),
        1 => spread.round(),
        _ => spread,
    };
    // Beyond this, `libm`'s `pow` is hundreds of ULP off near 1.
    if IS_MINGW && exponent.is_finite() { exponent.clamp(-2e9, 2e9) } else { exponent }
}

fn ulps(actual: f64, exact: f64, single: bool) -> f64 {
    let rounded = if single { (exact as f32).into() } else { exact };
    if !rounded.is_finite() || !actual.is_finite() || exact == 0.0 && actual == 0.0 {
        return if actual.to_bits() == rounded.to_bits() || actual.is_nan() && exact.is_nan() {
            0.0
        } else {
            f64::INFINITY
        };
    }
    let size = rounded.abs();
    let ulp =
        if single { ((size as f32).next_up() - size as f32).into() } else { size.next_up() - size };
    (actual - exact).abs() / ulp
}

#[test]
fn each_function_is_accurate_over_its_whole_range() {
    const BATCH: usize = 100_000;
    let samples =
        std::env::var("REDPOLL_SAMPLES").map_or(2 * BATCH, |count| count.parse().unwrap());
    let (jit, mut failures) = (Jit::new().unwrap(), String::new());
    for ((expression, reference), single) in
        FUNCTIONS.iter().flat_map(|&function| [(function, true), (function, false)])
    {
        let kernel = |options: Options| {
            jit.kernel_with(format!("y[i] = {expression} as f64"), &options.inputs(["x", "z"]))
                .unwrap()
        };
        let kernels = configurations().map(|(name, options)| (name, kernel(options)));
        let mut worst = (0.0, String::new());
        let mut rng = Rng::with_seed(1);
        for _ in 0..samples / BATCH {
            let round = |value: f64| if single { (value as f32).into() } else { value };
            let x: Vec<f64> = (0..BATCH).map(|_| round(argument(&mut rng, single))).collect();
            let z: Vec<f64> = x.iter().map(|&x| round(exponent(&mut rng, x, single))).collect();
            let exact: Vec<f64> = x.iter().zip(&z).map(|(&x, &z)| reference(x, z)).collect();
            let inputs = [&x, &z].map(|values| {
                if single {
                    vector(&values.iter().map(|&value| value as f32).collect::<Vec<_>>())
                } else {
                    vector(values)
                }
            });
            for (name, kernel) in &kernels {
                for (at, &actual) in
                    kernel.eval(&inputs[..]).unwrap().as_slice::<f64>().unwrap().iter().enumerate()
                {
                    let error = ulps(actual, exact[at], single);
                    if error > worst.0 {
                        let (x, z, exact) = (x[at], z[at], exact[at]);
                        worst =
                            (error, format!("{name}, at {x:e}, {z:e}: {actual:e} for {exact:e}"));
                    }
                }
            }
        }
        let report =
            format!("{expression} in f{}: {:.2} ULP", if single { 32 } else { 64 }, worst.0);
        println!("{report}");
        if worst.0 > allowed_ulps(expression, single) {
            failures += &format!("{report}, {}\n", worst.1);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn whole_powers_that_fit_are_exact() {
    let kernel = Jit::new()
        .unwrap()
        .kernel("y[i,j] = pow(i as f64, j as f64) for i in 0..100, j in 0..9")
        .unwrap();
    let expected: Vec<f64> = (0..100u64)
        .flat_map(|base| (0..9).map(move |exponent| base.pow(exponent) as f64))
        .collect();
    assert_matches(
        &kernel.eval(()).unwrap().view(),
        &tensor(&expected, &[100, 9]).view(),
        Match::Within(0.0),
        &String::new,
    );
}

#[test]
fn whole_roots_and_logarithms_are_exact() {
    let jit = Jit::new().unwrap();
    let tens = Vec::from_iter((0..23).map(|power| format!("1e{power}").parse().unwrap()));
    let twos = Vec::from_iter((0..200).map(|power| 2f64.powi(power)));
    let cubes = Vec::from_iter((0..2000).map(|root| f64::from(root).powi(3)));
    let fives = Vec::from_iter((0..2000).map(f64::from));
    let cases = [
        ("log10(x[i])", &tens),
        ("log2(x[i])", &twos),
        ("i * exp2(i as f64) / x[i]", &twos),
        ("cbrt(x[i])", &cubes),
        ("hypot(3 * x[i], 4 * x[i]) / 5", &fives),
    ];
    for ((expression, x), (name, options)) in
        cases.into_iter().flat_map(|case| configurations().map(|own| (case, own)))
    {
        let y = jit
            .kernel_with(format!("y[i] = {expression}"), &options)
            .unwrap()
            .eval(&x[..])
            .unwrap();
        let wrong =
            y.as_slice::<f64>().unwrap().iter().enumerate().find(|&(at, &y)| y != at as f64);
        assert_eq!(wrong, None, "{name}: {expression}");
    }
}

#[test]
fn long_single_precision_sums_do_not_drift() {
    let (jit, n) = (Jit::new().unwrap(), 1 << 22);
    let tenths = vec![0.1f32; 2 * n];
    let row =
        Tensor::csr([1, n], vec![0, n], (0..n).collect::<Vec<_>>(), tenths[..n].to_vec()).unwrap();
    let cases = [
        ("s += A[i,j]", View::new(&tenths[..n], &[1, n])),
        ("s += A[i,j]", View::new(&tenths[..n], &[n / 2, 2])),
        ("s[i] += A[i,j]", View::new(&tenths, &[2, n])),
        ("s[i] += A[i,j]", View::strided(&tenths, &[1, n], &[0, 2], 0)),
        ("s[j] += A[i,j]", View::new(&tenths, &[n, 2])),
        ("s[i] += A[i,j]", Ok(row.view())),
    ];
    for (text, view) in cases {
        let view = view.unwrap();
        for (name, options) in &configurations()[..2] {
            let sum = jit
                .kernel_with(text, options)
                .unwrap()
                .eval(&view)
                .unwrap()
                .as_slice::<f32>()
                .unwrap()[0];
            // Adding one by one is 4% off.
            assert!(
                (f64::from(sum) / (0.1 * n as f64) - 1.0).abs() < 1e-4,
                "{name}: {text} on {:?} gives {sum}",
                view.shape()
            );
        }
    }
}

#[test]
fn strict_mode_computes_floats_as_written() {
    let mut rng = Rng::with_seed(2);
    let [a, b] = [(); 2].map(|()| filled(redpoll::DType::F32, &[70, 70], || rng.f64() - 0.5));
    for text in [
        "s += A[i,j] * B[i,j]",
        "C[i,j] += A[i,k] * B[k,j]",
        "y[i] += A[i,j] * B[0,j] - A[j,i]",
        "s += A[i,j] * B[j,k]",
    ] {
        Suite::with(&Jit::new().unwrap(), text, Match::Exact, |options| options.strict(true))
            .run(&[&a, &b])
            .unwrap();
    }
}
