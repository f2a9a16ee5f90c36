//! The meaning of the language, against answers worked out by hand or by plain Rust. Each case
//! runs in the interpreter and on every back end.

use redpoll::DType::{self, *};
use redpoll::{ErrorKind, InOut, Jit, Options, Scalar, Tensor};

use crate::support::*;

#[track_caller]
fn eval(text: &str, inputs: &[&Tensor]) -> Tensor {
    Suite::new(&Jit::new().unwrap(), text, Match::Within(1e-6)).run(inputs).unwrap()
}

#[track_caller]
fn assert_gives(text: &str, inputs: &[&Tensor], expected: Tensor) {
    assert_matches(&eval(text, inputs).view(), &expected.view(), Match::Within(1e-15), &|| {
        text.into()
    });
}

fn scalar(value: impl Into<Scalar>) -> Tensor {
    value.into().into()
}

#[test]
fn maps_and_reductions() {
    let (a, x) = (tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]), vector(&[1, 0, -1]));
    assert_gives("y[i] += A[i,j] * x[j]", &[&a, &x], vector(&[-2i64, -2]));
    assert_gives("B[j,i] = A[i,j]", &[&a], tensor(&[1, 4, 2, 5, 3, 6], &[3, 2]));
    assert_gives("y[j] *= A[i,j]", &[&a], vector(&[4i64, 10, 18]));
    assert_gives("s max= -A[i,j]", &[&a], scalar(-1));
    assert_gives("s ^= A[i,j]", &[&a], scalar(7));
    assert_gives("s += A[i,j] > 2", &[&a], scalar(4i64));
    assert_gives("s &= A[i,j] > 0", &[&a], scalar(true));
    assert_gives("s = 100; s -= x[i] + 2", &[&x], scalar(94i64));
    assert_gives("y[i] = i * i for i in 0..=3", &[], vector(&[0i64, 1, 4, 9]));
    assert_gives("s += A[i,i]", &[&tensor(&[1, 2, 3, 4], &[2, 2])], scalar(5i64));
}

#[test]
fn empty_reductions_give_the_identity() {
    let none = tensor::<f64>(&[], &[2, 0]);
    assert_gives("y[i] += A[i,j]", &[&none], vector(&[0.0; 2]));
    assert_gives("y[i] *= A[i,j]", &[&none], vector(&[1.0; 2]));
    assert_gives("s min= A[i,j]", &[&none], scalar(f64::INFINITY));
    assert_gives("s max= x[i]", &[&vector::<i32>(&[])], scalar(i32::MIN));
}

#[test]
fn ranges_follow_from_shifts_pads_and_clauses() {
    let x = vector(&[1, 2, 4, 8, 16]);
    assert_gives("y[i] = x[i+1] - x[i]", &[&x], vector(&[1, 2, 4, 8]));
    assert_gives("y[i] = x[2*i]", &[&x], vector(&[1, 4, 16]));
    assert_gives("y[i] = x[i+9]", &[&x], vector::<i32>(&[]));
    assert_gives("n = len(x); y[i] = x[n - 1 - i]", &[&x], vector(&[16, 8, 4, 2, 1]));
    assert_gives("y[i] += x[i+k] * w[k]", &[&x, &vector(&[1, 10])], vector(&[21i64, 42, 84, 168]));
    assert_gives(
        "y[i+k] += x[i] * w[k]",
        &[&x, &vector(&[1, 10])],
        vector(&[1i64, 12, 24, 48, 96, 160]),
    );
    assert_gives("y[i] = pad(x[i-1], 0) + pad(x[i+1], 100)", &[&x], vector(&[2, 5, 10, 20, 108]));
    assert_gives("y[i] = x[i-2] for i in 2..4", &[&x], vector(&[0, 0, 1, 2]));
    assert_gives("x[i] = x[i-1] for i in 1..len(x)", &[&x], vector(&[1, 1, 2, 4, 8]));
    assert_gives("s += x[i] for i in a..b", &[&x, &scalar(1), &scalar(3u8)], scalar(6i64));
    assert_gives("s += x[k+2] * k for k in -2..2", &[&x], scalar(4i64));
    assert_gives("x[i] = x[i+1]", &[&x], vector(&[2, 4, 8, 16]));
}

#[test]
fn gathers_and_scatters() {
    let (p, x) = (vector(&[2u8, 0, 2, 1]), vector(&[1.0, 10.0, 100.0, 1000.0]));
    assert_gives("y[i] = x[p[i]]", &[&x, &p], vector(&[100.0, 1.0, 100.0, 10.0]));
    assert_gives(
        "top max= p[i]; h[b] = 0 for b in 0..=top; h[p[i]] += x[i]",
        &[&p, &x],
        vector(&[10.0, 1000.0, 101.0]),
    );
    assert_gives(
        "y[i] = -x[i]; y[p[i]] = x[i]",
        &[&x, &p],
        vector(&[10.0, 1000.0, 100.0, -1000.0]),
    );
}

#[test]
fn types_promote_as_in_numpy() {
    // From `numpy.result_type`, in the order of `DTYPES`.
    let table: [[DType; 8]; 8] = [
        [Bool, U8, I32, U32, I64, U64, F32, F64],
        [U8, U8, I32, U32, I64, U64, F32, F64],
        [I32, I32, I32, I64, I64, F64, F64, F64],
        [U32, U32, I64, U32, I64, U64, F64, F64],
        [I64, I64, I64, I64, I64, F64, F64, F64],
        [U64, U64, F64, U64, F64, U64, F64, F64],
        [F32, F32, F64, F64, F64, F64, F32, F64],
        [F64; 8],
    ];
    let jit = Jit::new().unwrap();
    let result = |text: &str, dtypes: &[DType]| {
        let inputs: Vec<_> =
            dtypes.iter().map(|&dtype| Tensor::zeros(dtype, &[]).unwrap()).collect();
        jit.kernel(text).unwrap().eval(&inputs[..]).unwrap().dtype()
    };
    for (row, a) in table.into_iter().zip(DTYPES) {
        assert_eq!(DTYPES.map(|b| result("y = a * b", &[a, b])), row);
        assert_eq!(DTYPES.map(|b| result("y = if a == b { a } else { b }", &[a, b])), row);
    }
    assert_eq!(DTYPES.map(|a| result("y = 2 * a", &[a])), [I64, U8, I32, U32, I64, U64, F32, F64]);
    assert_eq!(
        DTYPES.map(|a| result("k = 5 / 2.0; y = -k * a", &[a])),
        [F64, F64, F64, F64, F64, F64, F32, F64]
    );
    assert_eq!(
        DTYPES.map(|a| result("y = exp(a)", &[a])),
        [F32, F32, F64, F64, F64, F64, F32, F64]
    );
    assert_eq!(result("fn scale(k, v) = k * v; y = scale(2.5, a)", &[F32]), F32);
}

#[test]
fn integers_wrap_truncate_and_saturate() {
    let (a, b) = (vector(&[i32::MIN, 7, -7, i32::MAX]), vector(&[-1, 2, 2, 1]));
    assert_gives("y[i] = a[i] / b[i]", &[&a, &b], vector(&[i32::MIN, 3, -3, i32::MAX]));
    assert_gives("y[i] = a[i] % b[i]", &[&a, &b], vector(&[0, 1, -1, 0]));
    assert_gives("y[i] = a[i] + b[i]", &[&a, &b], vector(&[i32::MAX, 9, -5, i32::MIN]));
    assert_gives("y[i] = a[i] >> b[i]", &[&a, &b], vector(&[-1, 1, -2, i32::MAX >> 1]));
    assert_gives("y[i] = pow(a[i], 3)", &[&a], vector(&[0, 343, -343, i32::MAX]));
    assert_gives("y[i] = a[i] as u8", &[&a], vector(&[0u8, 7, 249, 255]));
    assert_gives("y = -9223372036854775808 as i64 / -1", &[], scalar(i64::MIN));
    assert_gives("y = x & (1 << 64) - 2", &[&scalar(u64::MAX)], scalar(u64::MAX - 1));
    let x = vector(&[-1.5, 300.7, f64::NAN, 1e99]);
    assert_gives("y[i] = x[i] as u8", &[&x], vector(&[0u8, 255, 0, 255]));
    assert_gives("y[i] = i32(x[i])", &[&x], vector(&[-1, 300, 0, i32::MAX]));
    assert_gives("y = a < b", &[&scalar(i64::MAX), &scalar(1u64 << 63)], scalar(true));
}

#[test]
fn functions_have_their_usual_values() {
    type Reference = fn(f64) -> f64;
    let cases: [(&str, Reference); 16] = [
        ("sigmoid(x)", |x| 0.5 + 0.5 * (x / 2.0).tanh()),
        ("softplus(x)", |x| (1.0 + x.exp()).ln()),
        ("xlogy(x, 3)", |x| x * 3f64.ln()),
        ("xlogy(0, x - x)", |_| 0.0),
        ("logaddexp(x, 1)", |x| (x.exp() + 1f64.exp()).ln()),
        ("clip(x, -1, 2)", |x| x.clamp(-1.0, 2.0)),
        ("sign(x)", f64::signum),
        ("round(x)", f64::round_ties_even),
        ("ceil(x) + floor(x) * trunc(x)", |x| x.ceil() + x.floor() * x.trunc()),
        ("arctan2(x, 2) + hypot(x, 1)", |x| x.atan2(2.0) + x.hypot(1.0)),
        ("tan(x) + sinh(x) + cosh(x) + asinh(x)", |x| x.tan() + x.exp() + x.asinh()),
        ("log2(exp2(x)) + log10(100) + expm1(x)", |x| x + 1.0 + x.exp()),
        ("x % 2", |x| x % 2.0),
        ("-x * -x + 2 * 3 - 8 / 2 / 2", |x| x * x + 4.0),
        ("if x < 0 { 1 } else if x < 1 || x == 3.5 { 2 } else { 3.5 }", |x| {
            [1.0, 2.0, 3.5][usize::from(x > 0.0) + usize::from(x == 2.5)]
        }),
        ("(1 << 4 | 3 & 6 ^ 0x1) + 0x10 + 1_0e-1 + 0 * x", |_| 36.0),
    ];
    for (expression, reference) in cases {
        let suite =
            Suite::new(&Jit::new().unwrap(), &format!("y = {expression}"), Match::Within(1e-14));
        for x in [-2.5, -0.25, 0.5, 2.5, 3.5] {
            let result = suite.run(&[&scalar(x)]).unwrap();
            assert_matches(
                &result.view(),
                &scalar(reference(x)).view(),
                Match::Within(1e-14),
                &|| format!("{expression} at {x}"),
            );
        }
    }
}

#[test]
fn the_manuals_recipes() {
    let x = vector(&[200u8, 7, 255, 255, 0]);
    assert_gives("s += x[i] as i64", &[&x], scalar(717i64));
    assert_gives("s += x[i]; m = s / len(x) as f32", &[&vector(&[1f32, 2.0])], scalar(1.5f32));
    assert_gives("m max= x[i]; at min= if x[i] == m { i } else { len(x) }", &[&x], scalar(2i64));
    assert_gives(
        "n = len(x); y[i] = x[(i + n - 1) % n] - x[i]",
        &[&vector(&[1, 2, 4])],
        vector(&[3, -1, -2]),
    );
    assert_gives("y[i] = x[i+2] for i in 0..3", &[&x], vector(&[255u8, 255, 0]));
    assert_gives("s = 0; s hypot= x[i]", &[&vector(&[-3.0, 4.0])], scalar(5.0));
}

#[test]
fn layout_of_text_is_free() {
    let text = "\u{feff}// the mean\r\n\tfn half(v) = v /\n 2 ;;\r\nπ += x[ i ]   // all\n  + 1\nz = if π > 0 { half(π) }\nelse { 0 }\n";
    assert_gives(text, &[&vector(&[1.0, 3.0])], scalar(3.0));
}

#[test]
fn inputs_bind_in_order_or_by_name() {
    let kernel =
        Jit::new().unwrap().kernel("t[i] = b * x[i]; t[i] += a; u[i] += t[i] - x[i]").unwrap();
    assert_eq!(kernel.inputs().collect::<Vec<_>>(), ["b", "x", "a"]);
    assert_eq!(kernel.outputs().collect::<Vec<_>>(), ["u"]);
    let mut u = vec![7.0; 5];
    kernel.run_named(&[("a", &1.0), ("x", &[1.0, 2.0]), ("b", &3.0)], &mut u).unwrap();
    assert_eq!(u, [3.0, 5.0]);
    kernel.run((3.0, &[1.0, 2.0], 1.0), InOut(&mut u)).unwrap();
    assert_eq!(u, [6.0, 10.0]);
}

#[test]
fn pins_and_declared_inputs() {
    let jit = Jit::new().unwrap();
    let shift = |options| jit.kernel_with("y[i] = x[i+k]", &options).unwrap();
    assert_eq!(
        shift(Options::new().constant("k", 2)).eval(&[1, 2, 3]).unwrap().as_slice::<i32>().unwrap(),
        [3]
    );
    let declared = shift(Options::new().inputs(["k", "x"]));
    assert_eq!(declared.eval((1, &[1, 2, 3])).unwrap().as_slice::<i32>().unwrap(), [2, 3]);
    assert_eq!(declared.eval((-1, &[1, 2, 3])).unwrap_err().kind(), ErrorKind::OutOfRange);
    for k in [i64::MIN, i64::MIN + 3, i64::MAX] {
        assert!(declared.eval((k, &[1, 2, 3])).ok().is_none_or(|y| y.shape() == [0]));
    }
    let pinned = jit.kernel_with("s += x[i]", &Options::new().extent("i", 3)).unwrap();
    assert_eq!(pinned.eval(&[1, 2, 3]).unwrap().as_slice::<i64>().unwrap(), [6]);
    assert_eq!(pinned.eval(&[1, 2]).unwrap_err().kind(), ErrorKind::Extent);
}

#[test]
fn an_owned_output_takes_any_result_and_spares_its_clones() {
    let jit = Jit::new().unwrap();
    let mut out = vector(&[1.0, 2.0]);
    let before = out.clone();
    jit.kernel("y[i] = y[i] * 2").unwrap().run((), InOut(&mut out)).unwrap();
    let doubled = out.clone();
    jit.kernel("y[i] = x[i] + 1").unwrap().run(&before, &mut out).unwrap();
    assert_eq!(
        [&before, &doubled, &out].map(|each| each.to_vec::<f64>().unwrap()),
        [[1.0, 2.0], [2.0, 4.0], [2.0, 3.0]]
    );
    jit.kernel("y[i,j] = y[i] > j for j in 0..3").unwrap().run((), InOut(&mut out)).unwrap();
    assert_eq!(
        (out.shape(), out.as_slice::<bool>().unwrap()),
        (&[2, 3][..], &[true, true, false, true, true, true][..])
    );
    let swap = jit
        .kernel_with("t[i] = a[i]; a[i] = b[i]; b[i] = t[i]", &Options::new().outputs(["a", "b"]))
        .unwrap();
    let (mut a, mut b) = (vec![1], vec![2, 3]);
    swap.run((), (InOut(&mut a), InOut(&mut b))).unwrap();
    assert_eq!((a, b), (vec![2, 3], vec![1]));
}

#[test]
fn long_programs_need_no_deep_stack() {
    let sum = format!("y[i] = x[i]{}", " + x[i] * 2 - 1".repeat(3000));
    let chain = format!("t[i] = x[i]\n{}y[i] = t[i]", "t[i] = t[i] + x[i] * 2 - 1\n".repeat(3000));
    let doubling: String =
        (1..60).map(|n| format!("; t{n}[i] = t{0}[i] / 2 + t{0}[i] / 2", n - 1)).collect();
    for (text, expected) in
        [(sum, 3001.0), (chain, 3001.0), (format!("t0[i] = x[i]{doubling}"), 1.0)]
    {
        let (kernel, mut y) = (Jit::new().unwrap().kernel(&text).unwrap(), [0.0; 2]);
        kernel.run(&[1.0], &mut y[..1]).unwrap();
        kernel.interpret(&[1.0], &mut y[1..]).unwrap();
        assert_eq!(y, [expected; 2]);
    }
}
