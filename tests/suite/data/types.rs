//! The narrow, half and complex types work wherever the others do.

use fastrand::Rng;
use redpoll::trace::Val;
use redpoll::{Complex, DType, ErrorKind, Format, Function, InOut, Options, Tensor, bf16, f16};

use super::jit;
use crate::sparse::any_format;
use crate::support::*;

#[test]
fn every_length_and_layout() {
    let mut rng = Rng::with_seed(1);
    for text in [
        "y[i] = x[i] * z[i] - x[i]",
        "s += x[i] * z[i]",
        "y[i] = pad(x[i-2], 1) + z[len(z) - 1 - i]",
        "y[i] += x[i] scan i; y[i] += z[i]",
        "y[i] = x[2*i] + z[i / 2]",
    ] {
        let suite = Suite::new(&jit(), text, Match::Equal);
        for (&dtype, n) in
            NEWER_DTYPES.iter().flat_map(|dtype| (0..=70).step_by(3).map(move |n| (dtype, n)))
        {
            let inputs = [(); 2].map(|()| small(&mut rng, dtype, &[n]));
            let laid = inputs.each_ref().map(|input| Laid::scrambled(&mut rng, input));
            let views = if n % 4 == 0 {
                laid.each_ref().map(Laid::view)
            } else {
                inputs.each_ref().map(Tensor::view)
            };
            suite.check(&views).unwrap();
        }
    }
}

#[test]
fn every_sparse_format() {
    let mut rng = Rng::with_seed(2);
    for dtype in NEWER_DTYPES {
        for text in [
            "C[i,j] += A[i,k] * B[k,j]",
            "C[i,j] = A[i,j] + B[j,i]",
            "C = [0 * A[0,0]; 3, 3]; C[i % 3, j % 3] += A[i,j] * (A[i,j] == 2) + (B[i,j] == 1)",
        ] {
            let [a, b] = [(); 2].map(|()| {
                sparse(&mut rng, dtype, [9, 9]).to_format(&any_format(&mut rng, 2)).unwrap()
            });
            let format = any_format(&mut rng, 2);
            let suite = Suite::with(&jit(), text, Match::Equal, |options| {
                options.format("C", format.clone())
            });
            suite.run(&[&a, &b]).unwrap_or_else(|error| panic!("{dtype}: {error}"));
        }
    }
    let fill = Complex::new(1.0, -2.0);
    let filled = vector(&[fill, Complex::I, fill]).to_format(&Format::coo().fill(fill)).unwrap();
    assert_eq!(filled.view().entries().count(), 1);
    let sum = Suite::new(&jit(), "s += x[i] * x[i]", Match::Equal).run(&[&filled]).unwrap();
    assert_eq!(sum.as_slice::<Complex<f64>>().unwrap(), [Complex::new(-7.0, -8.0)]);
}

#[test]
fn threads_and_large_products() {
    let mut rng = Rng::with_seed(3);
    for dtype in [DType::I16, DType::F16, DType::C32, DType::C64] {
        let (a, b) = (small(&mut rng, dtype, &[70, 90]), small(&mut rng, dtype, &[90, 67]));
        Suite::new(&jit(), "C[i,j] += A[i,k] * B[k,j]", Match::Equal).run(&[&a, &b]).unwrap();
        let x = small(&mut rng, dtype, &[150_001]);
        Suite::new(&jit(), "s += x[i]", Match::Equal).run(&[&x]).unwrap();
    }
}

#[test]
fn sums_of_small_integers_never_wrap_in_their_blocks() {
    let (jit, n) = (jit(), 300_007);
    let cases: [(&str, Tensor, i64); 6] = [
        ("s += x[i]", vec![i16::MIN; n].into(), -32_768),
        ("s += x[i] as i64", vec![u16::MAX; n].into(), 65_535),
        ("s += (x[i] - 255) ** 2", vec![0u8; n].into(), 65_025),
        ("s += x[i] * x[i]", vec![i8::MIN; n].into(), 16_384),
        ("s += x[i] * x[i]", vec![i16::MIN; n].into(), 1 << 30),
        (
            "s += if x[i] < 0 { abs(x[i] as i32) - 70_000 } else { 0 }",
            vec![i16::MIN; n].into(),
            -37_232,
        ),
    ];
    for (text, x, term) in cases {
        for (name, options) in configurations() {
            let mut sum = 0i64;
            jit.kernel_with(text, &options.parallel(false)).unwrap().run(&x, &mut sum).unwrap();
            assert_eq!(sum, term * n as i64, "{name}: {text}");
        }
    }
    let loops = jit
        .kernel("s += x[i]")
        .unwrap()
        .show(redpoll::Stage::Vectorised, &[0i16; 0], &mut 0i64)
        .unwrap();
    assert!(loops.contains("i32x") && !loops.contains("i64x"), "{loops}");
}

#[test]
fn formulas_closures_and_traces() {
    let (jit, z) = (jit(), Complex::new(3.0, 4.0));
    jit.define_fn("mix", |z: Complex<f64>, h: f16, k: i8, w: Complex<f32>| {
        z * h.to_f64() + f64::from(k) + Complex::new(w.re.into(), w.im.into())
    })
    .unwrap();
    let mut mix = jit
        .formula::<(Complex<f64>, f16, i8, Complex<f32>), Complex<f64>>("mix(z, h, k, w) * 1j")
        .unwrap();
    assert_eq!(
        mix.call((z, f16::from_f32(0.5), -3, Complex::new(1.0, 1.0))).unwrap(),
        Complex::new(-3.0, -0.5)
    );
    assert_eq!(
        jit.formula::<(bf16, i16), bf16>("b * k as bf16")
            .unwrap()
            .call((bf16::from_f32(1.5), -2))
            .unwrap(),
        bf16::from_f32(-3.0)
    );
    let size = Function::trace(|z: Val<Complex<f64>>| (z * z.conj() * 4.0).sqrt().abs() + z.imag())
        .unwrap();
    assert_eq!(jit.formula::<Complex<f64>, f64>(&size).unwrap().call(z).unwrap(), 14.0);
    let mapped = Suite::new(&jit, "y[i] = mix(z[i], 2, -1, 1j)", Match::Exact)
        .run(&[&vector(&[z; 9])])
        .unwrap();
    assert_eq!(mapped.as_slice::<Complex<f64>>().unwrap()[8], Complex::new(5.0, 9.0));
}

#[test]
fn users_reducers() {
    let jit = jit();
    jit.define("#[associative, commutative, identity(0)] fn join(a: c64, b: c64) = a + b + a * b")
        .unwrap();
    let z = vector(&[Complex::new(0.0, 1.0); 4]);
    assert_eq!(
        Suite::new(&jit, "s join= z[i]", Match::Equal)
            .run(&[&z])
            .unwrap()
            .as_slice::<Complex<f64>>()
            .unwrap(),
        [Complex::new(-5.0, 0.0)]
    );
    let error = jit.define("#[commutative] fn skew(a: c64, b: c64) = a * conj(b)").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Property);
}

#[test]
fn tasks_keep_them_across_yields() {
    let kernel = jit().kernel("let mut w = z; let mut v = x; loop { let step: i16 = yield (w, h, v); w = w * z + step; v = v * z }").unwrap();
    let (z, h) = (Complex::new(0.0, 2.0), f16::from_f32(0.25));
    let mut task = kernel.task::<(Complex<f64>, f16, Tensor)>((z, &[z], h)).unwrap();
    assert_eq!(task.resume().unwrap(), Some((z, h, vector(&[z]))));
    let mut copy = task.clone();
    assert_eq!(
        task.resume_with(-1i16).unwrap(),
        Some((Complex::new(-5.0, 0.0), h, vector(&[z * z])))
    );
    assert_eq!(copy.resume_with(4i16).unwrap().unwrap().0, Complex::ZERO);
}

#[test]
fn sums_of_halves_are_rounded_once() {
    let (jit, ones) = (jit(), vec![f16::ONE; 5000]);
    assert_eq!(
        jit.kernel("s += x[i]").unwrap().eval(&ones).unwrap().as_slice::<f32>().unwrap(),
        [5000.0]
    );
    let mut total = f16::ONE;
    jit.kernel("s += x[i]").unwrap().run(&ones[1..], InOut(&mut total)).unwrap();
    assert_eq!(total.to_f32(), 5000.0);
    for text in ["s = 0f16; s += x[i]; s", "h = [0f16; 1]; h[(x[i] < 0) as i64] += x[i]; h[0]"] {
        assert_eq!(
            jit.kernel(text).unwrap().eval(&ones).unwrap().as_slice::<f16>().unwrap(),
            [f16::from_f32(5000.0)],
            "{text}"
        );
    }
    let slope =
        jit.kernel("s += w * x[i]").unwrap().grad(["w"]).unwrap().eval((f16::ONE, &ones)).unwrap();
    assert_eq!((slope.dtype(), elements(&slope.view())[0].to_f64()), (DType::F16, 5000.0));
}

#[test]
fn pi_is_a_number_unless_it_is_made_a_variable() {
    let (jit, pi) = (jit(), std::f64::consts::PI);
    let value = |text: &str, options: Options, inputs: &[Tensor]| {
        jit.kernel_with(text, &options).unwrap().eval(inputs).unwrap().to_vec::<f64>().unwrap()
    };
    assert_eq!(
        value("fn turn() = 2 * pi; turn() + (|k| k * pi)(2)", Options::new(), &[]),
        [4.0 * pi]
    );
    assert_eq!(value("2 * pi", Options::new().constant("pi", 3.0), &[]), [6.0]);
    assert_eq!(value("pi = 3.0; 2 * pi", Options::new(), &[]), [6.0]);
    assert_eq!(value("fn f(pi) = 2 * pi; f(3.0)", Options::new(), &[]), [6.0]);
    assert_eq!(value("2 * pi", Options::new().inputs(["pi"]), &[vector(&[3.0])]), [6.0]);
    assert_eq!(
        value("s += pi[i] * gamma[i]", Options::new(), &[vector(&[3.0]), vector(&[2.0])]),
        [6.0]
    );
}
