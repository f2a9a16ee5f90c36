//! The vector maths against the platform's library, and the drift of long sums.
//!
//! `REDPOLL_SAMPLES=100000000` tries more arguments. Run with `--nocapture` to see the errors.

use fastrand::Rng;
use redpoll::{Jit, Options, Tensor, View};

use crate::support::*;

const PROMISED_ULPS: f64 = 3.5;

/// The platform's `f64` `tanh` is itself up to 2 ULP off. `tests/against_numpy.py` holds it to
/// the promise, against extended precision.
fn allowed_ulps(expression: &str, single: bool) -> f64 {
    PROMISED_ULPS + if expression.starts_with("tanh") && !single { 2.0 } else { 0.0 }
}

type Reference = fn(f64, f64) -> f64;

const FUNCTIONS: [(&str, Reference); 7] = [
    ("exp(x[i])", |x, _| x.exp()),
    ("log(x[i])", |x, _| x.ln()),
    ("log1p(x[i])", |x, _| x.ln_1p()),
    ("sin(x[i])", |x, _| x.sin()),
    ("cos(x[i])", |x, _| x.cos()),
    ("tanh(x[i])", |x, _| x.tanh()),
    ("pow(x[i], z[i])", f64::powf),
];

/// Any bits, moderate sizes, the ends of `exp`'s range, and the neighbours of 1 and of the
/// multiples of π/2.
fn argument(rng: &mut Rng, single: bool) -> f64 {
    let sign = if rng.bool() { 1.0 } else { -1.0 };
    match rng.u8(..6) {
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
    match rng.u8(..4) {
        0 => argument(rng, single),
        1 => spread.round(),
        _ => spread,
    }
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
    let jit = Jit::new().unwrap();
    for ((expression, reference), single) in
        FUNCTIONS.into_iter().flat_map(|function| [(function, true), (function, false)])
    {
        let kernel = |options: Options| {
            jit.kernel_with(format!("y[i] = {expression} as f64"), &options.inputs(["x", "z"]))
                .unwrap()
        };
        let mut kernels = configurations().map(|(name, options)| (name, kernel(options), 0.0));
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
            for (name, kernel, worst) in &mut kernels {
                for (at, &actual) in
                    kernel.eval(&inputs[..]).unwrap().as_slice::<f64>().unwrap().iter().enumerate()
                {
                    let error = ulps(actual, exact[at], single);
                    assert!(
                        error <= allowed_ulps(expression, single),
                        "{name}: {expression} at {:e}, {:e} is {actual:e}, {error} ULP from {:e}",
                        x[at],
                        z[at],
                        exact[at]
                    );
                    *worst = error.max(*worst);
                }
            }
        }
        let worst = kernels.iter().map(|entry| entry.2).fold(0.0, f64::max);
        println!("{expression} in f{}: {worst:.2} ULP", if single { 32 } else { 64 });
    }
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
