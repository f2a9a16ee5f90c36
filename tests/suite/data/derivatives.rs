//! The derivatives of complex values and of the library's operators, against differences.

use fastrand::Rng;
use redpoll::{Complex, ErrorKind, Format, Tensor};

use super::{arguments, jit};
use crate::support::*;

fn real(rng: &mut Rng, shape: &[usize]) -> Tensor {
    filled(redpoll::DType::F64, shape, || 2.0 * rng.f64() - 1.0)
}

fn complex(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(
        (0..shape.iter().product())
            .map(|_| Complex::new(2.0 * rng.f64() - 1.0, 2.0 * rng.f64() - 1.0))
            .collect(),
        shape,
    )
    .unwrap()
}

/// Both modes agree with differences in `x`. So do those of a gradient, which every back end computes as the interpreter does.
#[track_caller]
fn check(term: &str, x: &Tensor) {
    let (jit, inputs) = (jit(), arguments(&[x]));
    let context = |error| panic!("{term} of {} {:?}: {error}", x.dtype(), x.shape());
    jit.kernel(term).unwrap().check_derivatives(["x"], &inputs[..]).unwrap_or_else(context);
    let text = format!("let y = ravel({term}); s += real(y[i] * y[i] * (2 + cos(i))) + imag(y[i])");
    let gradient =
        Suite::new(&jit, &text, Match::Within(1e-9)).derived(|kernel| kernel.grad(["x"]));
    gradient
        .run(&[x])
        .map(drop)
        .and_then(|()| gradient.kernel().check_derivatives(["x"], &inputs[..]))
        .unwrap_or_else(context);
}

#[test]
fn the_gradient_of_a_real_loss_points_uphill() {
    let slope = jit()
        .kernel("square(abs(z)) + imag(z)")
        .unwrap()
        .grad(["z"])
        .unwrap()
        .eval(Complex::new(3.0, 4.0))
        .unwrap();
    assert_eq!(slope.as_slice::<Complex<f64>>().unwrap(), [Complex::new(6.0, 9.0)]);
    for text in ["grad(|z| z * z)(z)", "jacobian(|z| abs(z))(z)"] {
        assert_eq!(
            jit().kernel(text).unwrap().eval(Complex::new(3.0, 4.0)).unwrap_err().kind(),
            ErrorKind::Derivative,
            "{text}"
        );
    }
}

#[test]
fn complex_maths() {
    let x = complex(&mut Rng::with_seed(1), &[3]);
    let names = "exp log ln sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh log1p expm1 log2 exp2 abs angle real imag conj square sign";
    names.split(' ').for_each(|name| check(&format!("{name}(x)"), &x));
    for term in [
        "x / conj(x + 2)",
        "x ** 3",
        "x ** x",
        "complex(imag(x), abs(x))",
        "{ let p *= x[i]; p }",
        "{ let c[i] *= x[i] scan i; c }",
    ] {
        check(term, &x);
    }
    check("{ let mut w = x[0]; for v in x { w = w * conj(v) + 1j }; w }", &x);
    check("abs(exp(1j * x) + x)", &real(&mut Rng::with_seed(1), &[3]));
}

#[test]
fn special_functions() {
    let x = real(&mut Rng::with_seed(2), &[4]);
    ["gamma(x)", "digamma(x)", "erfinv(x)", "ln(2 + x)"].iter().for_each(|term| check(term, &x));
}

#[test]
fn ordering_and_selection() {
    let x = real(&mut Rng::with_seed(3), &[3, 5]);
    let terms = [
        "sort(x)",
        "sort(x, 0)",
        "top_k(x, 2).0",
        "quantile(x, [0.3, 0.9], 1)",
        "median(x)",
        "unique(x)",
        "compress(x > 0, x)",
        "compress([true, false, true], x, 0)",
    ];
    terms.iter().for_each(|term| check(term, &x));
    check("quantile([1.0, 4.0, 2.0], 0.2 + 0.1 * x[0,0])", &x);
    check("x * (argsort(x) + searchsorted([0.0], x) + nonzero(x).1[0])", &x);
}

#[test]
fn transforms() {
    let mut rng = Rng::with_seed(4);
    let (x, z) = (real(&mut rng, &[3, 4]), complex(&mut rng, &[3, 4]));
    ["rfft(x)", "rfft(x, 5, 0)", "fft(x)"].iter().for_each(|term| check(term, &x));
    ["fft(x)", "ifft(x, 2, 0)", "irfft(x)", "irfft(x, 5)", "irfft(x, 10, 0)"]
        .iter()
        .for_each(|term| check(term, &z));
}

#[test]
fn decompositions() {
    let mut rng = Rng::with_seed(5);
    // Only what does not depend on the phases of the vectors has a derivative.
    let thin = "{ let (U, s, Vh) = svd(x, false); matmul(U * exp(s), Vh) }";
    let full = "{ let (U, s, Vh) = svd(x); let C[i,j] = if i == j { 1.0 + min(i, len(s)) } else { 0 } for i in 0..len(U), j in 0..len(U); matmul(matmul(U, C), conj(transpose(U))) }";
    for draw in [real, complex] {
        let stack = draw(&mut rng, &[2, 3, 3]);
        ["inv(x)", "eigh(x).0", "abs(eigh(x).1)", "svd(x).1", "qr(x).1"]
            .iter()
            .for_each(|term| check(term, &stack));
        for shape in [[4, 2], [2, 4]] {
            let x = draw(&mut rng, &shape);
            ["qr(x).0", "qr(x).1", thin, full].iter().for_each(|term| check(term, &x));
        }
    }
    let slopes = jit()
        .kernel("let w = eigh(A).0; s += w[i]")
        .unwrap()
        .grad(["A"])
        .unwrap()
        .eval(&tensor(&[2.0, 0.0, 0.0, 2.0], &[2, 2]))
        .unwrap();
    assert_eq!(slopes.as_slice::<f64>().unwrap(), [1.0, 0.0, 0.0, 1.0], "equal eigenvalues");
}

#[test]
fn complex_solvers() {
    let x = jit()
        .kernel("x + 12 * eye(len(x))")
        .unwrap()
        .eval(&complex(&mut Rng::with_seed(6), &[10, 10]))
        .unwrap();
    let b = "{ let b[i] = 1j + i for i in 0..len(x); b }";
    let sparse = jit()
        .kernel("y[i,j] = if (i + 2 * j) % 3 == 0 { x[i,j] } else { 0 }")
        .unwrap()
        .eval(&x)
        .unwrap()
        .to_format(&Format::csr())
        .unwrap();
    for term in [
        &format!("solve(x, {b})"),
        &format!("solve_lower(x, {b})"),
        "cholesky(x)",
        "slogdet(x).0",
        "logdet(x)",
        "grad(|A| real(logdet(A) * logdet(A)))(x)",
    ] {
        check(term, &x);
        jit()
            .kernel(term)
            .unwrap()
            .check_derivatives(["x"], &sparse)
            .unwrap_or_else(|error| panic!("sparse {term}: {error}"));
    }
}
