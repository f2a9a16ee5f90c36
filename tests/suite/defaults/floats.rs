//! Rounding, long sums, and derivatives far from the origin.

use redpoll::array::Array;
use redpoll::{Format, InOut, Limits, View};

use super::*;

#[track_caller]
fn assert_near(actual: impl Into<f64>, expected: f64, tolerance: f64) {
    let actual = actual.into();
    assert!(
        (actual - expected).abs() <= tolerance * expected.abs(),
        "{actual:e} is not {expected:e}"
    );
}

fn gradient(text: &str, x: &Tensor) -> Vec<f64> {
    let suite = Suite::new(&Jit::new().unwrap(), text, Match::Within(1e-6));
    let result = suite.derived(|kernel| kernel.grad(["x"])).run(&[x]).unwrap();
    elements(&result.view()).into_iter().map(Scalar::to_f64).collect()
}

#[test]
fn equal_products_cancel() {
    let softmax = "m max= x[i]*1.7; e[i] = exp(x[i]*1.7 - m); s += e[i]; y[i] = e[i]/s";
    gives(softmax, &[&vector(&[1f32, 3e9, 3e9, 2.0])], vector(&[0f32, 0.5, 0.5, 0.0]));
    let [a, c] = [2_396_747f32, 7.0].map(|value| vector(&[value; 19]));
    gives("a*d - b*c", &[&a, &c, &a, &c], vector(&[0f32; 19]));
    gives("p = a*d; p - b*c", &[&a, &c, &a, &c], vector(&[0f32; 19]));
    gives("a*x + b*x", &[&scalar(0.1), &scalar(0.7), &scalar(-0.1)], scalar(0.0));
}

#[test]
fn running_sums_and_scatters_of_f32_do_not_drift() {
    let (jit, n) = (Jit::new().unwrap(), 5_000_000);
    let (terms, zeros, counting) =
        (vec![0.0005f32; n], vec![0u32; n], Vec::from_iter(0..=n as u32));
    let exact = n as f64 * f64::from(0.0005f32);
    let last = |text: &str, inputs: &[View<'_>]| {
        let inputs: Vec<&dyn redpoll::Input> = inputs.iter().map(|input| input as _).collect();
        let result = jit.kernel(text).unwrap().eval(&inputs[..]).unwrap();
        let sum = f64::from(*result.to_vec::<f32>().unwrap().last().unwrap());
        assert!((sum / exact - 1.0).abs() < 1e-5, "{text} gives {sum}");
    };
    let (x, p) = (View::new(&terms, &[n]).unwrap(), View::new(&zeros, &[n]).unwrap());
    last("c[i] += x[i] scan i", std::slice::from_ref(&x));
    last("C[i,j] += A[i,j] scan i", &[View::strided(&terms, &[n, 2], &[1, 0], 0).unwrap()]);
    last("h = [0f32; 1]; h[p[i]] += x[i]", &[p.clone(), x.clone()]);
    let column = View::csr([n, 1], &counting, &zeros, &terms).unwrap();
    last("y[j] += A[i,j]", std::slice::from_ref(&column));
    last("G[j,k] += A[i,j] * sign(A[i,k])", std::slice::from_ref(&column));
    last("y[j] += A[i,j]", &[View::strided(&terms, &[n, 16], &[0, 1], 0).unwrap()]);
    let ends = [0, n as u32];
    let (row, ones) = (View::csr([1, n], &ends, &counting[..n], &terms).unwrap(), [1f32; 8]);
    last("Y[i,k] += A[i,j] * X[j,k]", &[row, View::strided(&ones, &[n, 8], &[0, 1], 0).unwrap()]);
    for (text, inputs) in [("h[p[i]] += x[i]", vec![&p, &x]), ("y[j] += A[i,j]", vec![&column])] {
        let inputs: Vec<&dyn redpoll::Input> = inputs.into_iter().map(|input| input as _).collect();
        let mut total = [1f32];
        jit.kernel(text).unwrap().run(&inputs[..], InOut(&mut total)).unwrap();
        assert_near(total[0], exact + 1.0, 1e-5);
    }
    let duplicates =
        Tensor::from_entries(&[1], &Format::csf(), terms[..n / 10].iter().map(|&term| ([0], term)));
    assert_near(duplicates.unwrap().to_vec::<f32>().unwrap()[0], exact / 10.0, 1e-6);
}

#[test]
fn a_few_updates_do_not_copy_a_large_table() {
    let (jit, mut table, limits) =
        (Jit::new().unwrap(), vec![1f32; 1 << 20], Limits::new().memory(1 << 16));
    let (p, x) = (vec![7u32; 1000], vec![0.5f32; 1000]);
    jit.kernel("h[p[i]] += x[i]")
        .unwrap()
        .run_within(&limits, (&p, &x), InOut(&mut table))
        .unwrap();
    assert_eq!(table[6..9], [1.0, 501.0, 1.0]);
    let mut counts = vec![1i32; 1 << 20];
    jit.kernel("h[p[i]] += 1").unwrap().run_within(&limits, &p, InOut(&mut counts)).unwrap();
    assert_eq!(counts[6..9], [1, 1001, 1]);
}

#[test]
fn the_weights_of_a_logaddexp_sum_to_one() {
    let x = vector(&[-1e9f32; 4]);
    assert_eq!(gradient("s logaddexp= x[i]", &x), [0.25; 4]);
    assert_eq!(gradient("logaddexp(x[0], x[1])", &x), [0.5, 0.5, 0.0, 0.0]);
    assert_eq!(gradient("s logaddexp= x[i]", &vector(&[f64::NEG_INFINITY, 7.0])), [0.0, 1.0]);
}

#[test]
fn slopes_are_right_where_the_value_has_flattened() {
    assert_eq!(gradient("1 / (1 + exp(-x))", &scalar(-200f32)), [0.0]);
    assert_eq!(gradient("s += x[i] / (1 + exp(-x[i]))", &vector(&[-200f32, 200.0])), [0.0, 1.0]);
    assert_eq!(gradient("sqrt(x * x)", &scalar(0.0)), [0.0]);
    assert_eq!(
        gradient(
            "n[i] += x[i,j] * x[i,j]; s += sqrt(n[i])",
            &tensor(&[0.0, 0.0, 0.0, 2.0], &[2, 2])
        ),
        [0.0, 0.0, 0.0, 1.0]
    );
    // Here the value has overflowed too, and nothing is known of the slope.
    for text in ["log(1 + exp(x))", "log1p(exp(x))", "sqrt(exp(x))", "exp(x) ** 0.5"] {
        assert!(gradient(text, &scalar(100f32))[0].is_nan(), "{text}");
    }
    for sign in [1.0, -1.0] {
        for far in [scalar(sign * 40.0), scalar(sign as f32 * 40.0)] {
            assert_near(gradient("sigmoid(x)", &far)[0], (-40f64).exp(), 1e-6);
            assert_near(gradient("tanh(x / 2)", &far)[0], 2.0 * (-40f64).exp(), 1e-6);
        }
    }
}

#[test]
fn a_standard_deviation_neither_overflows_nor_vanishes() {
    let jit = Jit::new().unwrap();
    for size in [1e30f32, 3e38, 1e-30, 1.0] {
        let deviation = jit.freeze(&Array::<f32>::from(vec![size, -size]).std(.., 0.0)).unwrap();
        assert_near(deviation.to_vec::<f32>().unwrap()[0], size.into(), 1e-6);
    }
    let deviation = jit.freeze(&Array::<f64>::from(vec![1e300, 3e300]).std(.., 0.0)).unwrap();
    assert_near(deviation.to_vec::<f64>().unwrap()[0], 1e300, 1e-14);
    let rows = Array::<f64>::thaw(&tensor(&[2.0, 2.0, 1.0, 3.0], &[2, 2]));
    assert_same(
        &jit.freeze(&rows.std(1, 0.0).sum(..).grad(&rows)).unwrap(),
        &tensor(&[0.0, 0.0, -0.5, 0.5], &[2, 2]),
        "std",
    );
}

#[test]
fn acosh_has_no_value_below_one() {
    gives(
        "acosh(x)",
        &[&vector(&[-100000.0, -1e300, 0.5, 1.0])],
        vector(&[f64::NAN, f64::NAN, f64::NAN, 0.0]),
    );
}
