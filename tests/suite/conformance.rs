//! Every back end against the interpreter, on the cases where compilers of this kind go wrong.

use std::collections::BTreeMap;

use fastrand::Rng;
use redpoll::Property::*;
use redpoll::{DType, ErrorKind, Jit, Options, Tensor, View};

use crate::support::*;

fn jit() -> Jit {
    let jit = Jit::new().unwrap();
    jit.define(
        "fn least(a, b) = if a < b { a } else { b }
         fn last(a, b) = if b != 0 { b } else { a }
         fn horner(a, b) = 3 * a + b
         fn lse(a: f64, b: f64) = logaddexp(a, b)",
    )
    .unwrap();
    jit.declare("least", [Associative, Commutative, Idempotent, Identity(f64::INFINITY.into())])
        .unwrap();
    jit.declare("last", [Associative, Identity(0.into())]).unwrap();
    jit.declare("lse", [Associative, Commutative, Identity(f64::NEG_INFINITY.into())]).unwrap();
    jit.define_fn("twice", |x: f64| 2.0 * x).unwrap();
    jit
}

/// All pairs of a type's edge values, as two vectors.
fn edge_pairs(dtype: DType) -> [Tensor; 2] {
    typed!(dtype, T => {
        let edges = T::edges();
        let (a, b): (Vec<T>, Vec<T>) = edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))).unzip();
        [vector(&a), vector(&b)]
    })
}

/// Two correct roundings of a function may be a whole unit of a half float apart.
fn comparable_dtypes(how: Match) -> impl Iterator<Item = DType> {
    all_dtypes()
        .filter(move |dtype| matches!(how, Match::Exact) || dtype.size() > 2 || !dtype.is_float())
}

/// Runs `expression` of `a` and `b` on the edge values of each type for which it is defined: alone,
/// and in a loop that has 64-bit lanes and enough other work to be vectorised whatever it holds.
fn check_on_edges(expression: &str, how: Match) {
    let body = expression.replace('A', "a[i]").replace('B', "b[i]");
    let mut defined = 0;
    for text in
        [format!("y[i] = {body}"), format!("y[i] = where(tanh(tanh(tanh(i))) < 2, {body}, false)")]
    {
        let suite = Suite::with(&jit(), &text, how, |options| options.inputs(["a", "b"]));

        for dtype in comparable_dtypes(how) {
            let [a, b] = edge_pairs(dtype);
            match suite.run(&[&a, &b]) {
                Ok(_) => defined += 1,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Type, "{text}: {error}"),
            }
        }
    }
    assert!(defined >= 4, "{expression} is defined for too few types");
}

const ARITHMETIC_AND_BITS: &[&str] = &[
    "A + B",
    "A - B",
    "A * B",
    "-A",
    "abs(real(A))",
    "conj(A)",
    "min(A, B)",
    "max(A, B)",
    "max(A, 1)",
    "min(2, A)",
    "relu(A)",
    "sign(real(A))",
    "A & B",
    "A | B",
    "A ^ B",
    "!A",
    "A << B",
    "A >> B",
    "A << 3",
    "A >> 3",
    "A >> 70",
    "A << 64",
    "A / (B + (B == 0))",
    "A % (B + (B == 0))",
    "A / 7",
    "A % 7",
    "pow(A, B & 7)",
];
const COMPARISONS_AND_ROUNDING: &[&str] = &[
    "A == B",
    "A != B",
    "A < B",
    "A <= B",
    "A > B",
    "A >= B",
    "where(A < B, A, B)",
    "isnan(A)",
    "isfinite(A)",
    "floor(A)",
    "ceil(A)",
    "trunc(A)",
    "round(A)",
    "sqrt(real(A))",
    "copysign(abs(A), B)",
];
const MATHS: &[&str] = &[
    "abs(A)",
    "sqrt(A)",
    "sign(A)",
    "exp(A)",
    "log(A)",
    "log1p(A)",
    "sin(A)",
    "cos(A)",
    "tanh(A)",
    "sigmoid(A)",
    "softplus(A)",
    "atan(A)",
    "pow(A * 1.0, B)",
    "pow(A, 2)",
    "pow(A, 3)",
    "xlogy(A, B)",
    "logaddexp(A, B)",
];

fn casts() -> Vec<String> {
    all_dtypes().map(|dtype| format!("A as {dtype}")).collect()
}

#[test]
fn arithmetic_and_bits_on_edge_values() {
    ARITHMETIC_AND_BITS.iter().for_each(|expression| check_on_edges(expression, Match::Exact));
}

#[test]
fn comparisons_and_rounding_on_edge_values() {
    COMPARISONS_AND_ROUNDING.iter().for_each(|expression| check_on_edges(expression, Match::Exact));
}

#[test]
fn casts_on_edge_values() {
    casts().iter().for_each(|expression| check_on_edges(expression, Match::Exact));
}

#[test]
fn maths_on_edge_values() {
    MATHS.iter().for_each(|expression| check_on_edges(expression, Match::Within(1e-6)));
}

#[test]
fn every_length_across_vector_and_unroll_boundaries() {
    let kernels = [
        "y[i] = 2 * x[i] + z[i] * x[i]",
        "y[i] = x[i] + i - z[i]",
        "y[i] = x[i] > z[i]",
        "s += x[i] * z[i]",
        "s += x[i] > z[i]",
        "s max= x[i] - z[i]",
        "s least= x[i] + z[i]",
        "s last= x[i] * z[i]",
        "s |= x[i] == z[i] + 6",
        "y[i] = x[i+1] - z[i]",
        "y[i] = pad(x[i-2], 9) + pad(z[i+3], 1) + x[i]",
        "s += pad(x[i-1], 1) * z[i]",
        "y[i] = if i > 0 { x[i-1] } else { z[i] } for i in 0..len(z)",
        "y[i] = x[len(x) - 1 - i] + z[i]",
        "y[i] = x[2*i] + z[2*i+1]",
        "y[i,j] = x[i] * z[j]",
        "y[i+j] += x[i] * z[j]",
        "m max= x[i]; y[i] = z[i] - m",
    ];
    let (jit, mut rng) = (jit(), Rng::with_seed(1));
    for text in kernels {
        let suite = Suite::new(&jit, text, Match::Equal);
        for dtype in [DType::F64, DType::F32, DType::I32, DType::U8] {
            for n in (0..=70).filter(|n| !text.contains('j') || n % 9 < 2) {
                let [x, z] = [(); 2].map(|()| small(&mut rng, dtype, &[n]));
                suite.run(&[&x, &z]).unwrap();
            }
        }
    }
}

#[test]
fn nan_in_any_lane_reaches_min_and_max() {
    for text in ["m max= x[i]", "m min= x[i]"] {
        let suite = Suite::new(&jit(), text, Match::Exact);
        for n in [1, 7, 8, 37, 70] {
            for at in 0..n {
                let values: Vec<f32> =
                    (0..n).map(|i| if i == at { f32::NAN } else { i as f32 }).collect();
                assert!(
                    suite.run(&[&vector(&values)]).unwrap().as_slice::<f32>().unwrap()[0].is_nan()
                );
                let zeros: Vec<f64> = (0..n)
                    .map(|i| if (i == at) == text.contains("max") { 0.0 } else { -0.0 })
                    .collect();
                suite.run(&[&vector(&zeros)]).unwrap();
            }
        }
    }
}

#[test]
fn float_identities_never_rewrite_arithmetic() {
    for text in [
        "y[i] = x[i] + 0.0",
        "y[i] = x[i] * 0.0",
        "y[i] = x[i] - x[i]",
        "y[i] = 0.0 - x[i]",
        "y[i] = x[i] * x[i] - x[i] * x[i]",
    ] {
        Suite::new(&jit(), text, Match::Exact)
            .run(&[&vector(&[-0.0, f64::NAN, f64::INFINITY, -2.0, 0.1])])
            .unwrap();
    }
}

/// Each input is given by the letters of its axes, and each letter gets the same random extent.
fn check_shapes(text: &str, axes: &[&str], how: Match) {
    let (suite, mut rng) = (Suite::new(&jit(), text, how), Rng::with_seed(2));
    for round in 0..10 {
        let choices = if axes.concat().len() > 6 {
            &[1, 2, 3, 5, 9][..]
        } else {
            &[0, 1, 2, 3, 5, 8, 9, 17, 21]
        };
        let extents: Vec<usize> =
            (0..26).map(|_| *rng.choice(&choices[usize::from(round > 1)..]).unwrap()).collect();
        let dtype = if matches!(how, Match::Within(_)) {
            DType::F64
        } else {
            [DType::F64, DType::F32, DType::I32][round % 3]
        };
        let shape = |axes: &str| {
            axes.bytes().map(|letter| extents[usize::from(letter - b'a')]).collect::<Vec<_>>()
        };
        let inputs: Vec<_> = axes.iter().map(|axes| small(&mut rng, dtype, &shape(axes))).collect();
        suite.run(&inputs.iter().collect::<Vec<_>>()).unwrap();
        let laid: Vec<_> = inputs.iter().map(|input| Laid::scrambled(&mut rng, input)).collect();
        suite.check_buffer(&mut rng, &laid.iter().map(Laid::view).collect::<Vec<_>>(), None);
    }
}

#[test]
fn contractions_in_any_layout() {
    check_shapes("y[i] += A[i,j] * x[j]", &["ij", "j"], Match::Equal);
    check_shapes("y[j] += A[i,j] * x[i]", &["ij", "i"], Match::Equal);
    check_shapes("C[i,j] += A[i,k] * B[k,j]", &["ik", "kj"], Match::Equal);
    check_shapes("C[i,j] += A[i,k] * B[j,k]", &["ik", "jk"], Match::Equal);
    check_shapes("C[i,j] min= A[i,k] + B[k,j]", &["ik", "kj"], Match::Equal);
    check_shapes("C[i,j] least= A[k,i] + B[j,k]", &["ki", "jk"], Match::Equal);
    check_shapes("G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]", &["xre", "rij", "ej"], Match::Equal);
    check_shapes("s += x[i] * A[i,j] * z[j]", &["i", "ij", "j"], Match::Equal);
    check_shapes("s += A[i,i]", &["ii"], Match::Equal);
    check_shapes("y[i] += x[i+k] * w[k]", &["i", "k"], Match::Equal);
    check_shapes("y[i] += pad(x[i+k-2], 0) * w[k]", &["i", "k"], Match::Equal);
}

#[test]
fn a_reducer_that_does_not_commute_sees_its_elements_in_order() {
    check_shapes("s last= A[i,j]", &["ij"], Match::Equal);
    check_shapes("y[j] last= A[i,j,k]", &["ijk"], Match::Equal);
    check_shapes("y[i] = 1 for i in 0..len(A); y[i] horner= A[i,j] as i64", &["ij"], Match::Equal);
}

#[test]
fn fused_statements_in_any_layout() {
    let softmax =
        "m[i] max= X[i,j]; E[i,j] = exp(X[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]";
    check_shapes(softmax, &["ij"], Match::Within(1e-13));
    check_shapes("y[i] lse= X[i,j]", &["ij"], Match::Within(1e-13));
    check_shapes(
        "d[p,c] += (X[p,k] - C[c,k]) * (X[p,k] - C[c,k]); m[p] min= d[p,c]",
        &["pk", "ck"],
        Match::Equal,
    );
    check_shapes("B[i,j] = A[i,j+1] + A[i+2,j+1] + A[i+1,j] + A[i+1,j+2]", &["ij"], Match::Equal);
    check_shapes(
        "B[i,j] = pad(A[i-1,j], 0) + pad(A[i,j+1], 2) + pad(A[i+1,j-1], 3)",
        &["ij"],
        Match::Equal,
    );
    check_shapes(
        "T[j,i] = A[i,j] + 1; B[i,j] = T[j,i] * T[j,i] + x[i]",
        &["ij", "i"],
        Match::Equal,
    );
    check_shapes("t[i] += A[i,j]; u[j] += A[i,j] * t[i]; y[j] = u[j] + 1", &["ij"], Match::Equal);
    check_shapes("t[i] += A[i,j]; y[i] = t[i] + t[len(t) - 1 - i]", &["ij"], Match::Equal);
    check_shapes(
        "t[i] += A[i,j]; t[i] max= A[i,j]; t[i] = t[i] * 2; y[i] = twice(t[i])",
        &["ij"],
        Match::Equal,
    );
    check_shapes("D[i,i] = x[i]; E[i,j] = D[i,j] + 1", &["i"], Match::Equal);
}

#[test]
fn tiles_and_blocks_larger_than_one() {
    let mut rng = Rng::with_seed(3);
    let cases: [(&str, &[&[usize]]); 6] = [
        ("t[i] += A[i,j]; y[i] = t[i] * t[i]", &[&[9001, 3]]),
        (
            "m[i] max= A[i,j]; E[i,j] = A[i,j] - m[i]; s[i] += E[i,j] * E[i,j]; Y[i,j] = E[i,j] + s[i]",
            &[&[11, 1500]],
        ),
        ("C[i,j] min= A[i,k] + B[k,j]", &[&[6, 530], &[530, 19]]),
        ("y[j] += A[i,j]", &[&[100, 45]]),
        ("s += A[i,j]", &[&[3, 9000]]),
        ("C[i,j] += A[i,k] * B[j,k]; C[i,j] += A[i,k] * B[j,k]", &[&[66, 65], &[67, 65]]),
    ];
    for (text, shapes) in cases {
        let inputs: Vec<_> =
            shapes.iter().map(|shape| small(&mut rng, DType::F32, shape)).collect();
        let suite = Suite::new(&jit(), text, Match::Equal);
        suite.run(&inputs.iter().collect::<Vec<_>>()).unwrap();
        let laid: Vec<_> = inputs.iter().map(|input| Laid::scrambled(&mut rng, input)).collect();
        suite.check_buffer(&mut rng, &laid.iter().map(Laid::view).collect::<Vec<_>>(), None);
    }
}

#[test]
fn zero_strides_broadcast() {
    let row = [1.0, 2.0, 3.0, 4.0, 5.0];
    let [rows, same] =
        [[0, 1], [0, 0]].map(|strides| View::strided(&row, &[5, 5], &strides, 0).unwrap());
    let suite = Suite::new(&jit(), "C[i,j] += A[i,k] * B[k,j]", Match::Equal);
    assert_eq!(
        suite.check(&[same, rows]).unwrap().as_slice::<f64>().unwrap()[..5],
        [5.0, 10.0, 15.0, 20.0, 25.0]
    );
}

#[test]
fn updates_in_place_read_the_old_values() {
    let kernels = [
        "u[i,j] = 2 * u[i,j] + x[j]",
        "u[i,j] = u[j,i] + x[j]",
        "u[i,j] = u[i, len(x) - 1 - j] + x[j]",
        "u[i,j] = u[i-1,j] + pad(u[i,j-1], 0) + x[j] for i in 1..len(x)",
        "u[i,j] += u[i,k] * u[k,j] + x[k]",
        "u[i,j] += x[i] * x[j]",
        "u[i,i] = x[i]",
        "u[i,j+1] max= x[j+1] + u[i,j]",
        "t[i,j] = u[j,i]; u[i,j] = x[i]; u[i,j] += t[i,j]",
        "t[i] += u[j,i] * x[j]; u[i,j] = u[i,j] + t[i]",
        "a += u[i,i]; u[i,j] *= x[j]; b += u[i,i]; u[i,j] = u[i,j] + a - b",
    ];
    let mut rng = Rng::with_seed(4);
    for text in kernels {
        let suite = Suite::new(&jit(), text, Match::Equal);
        for n in [0, 1, 2, 9, 70] {
            let (u, x) = (small(&mut rng, DType::F64, &[n, n]), small(&mut rng, DType::F64, &[n]));
            suite.check_buffer(&mut rng, &[x.view()], Some(&u));
        }
    }
}

#[test]
fn gathers_and_scatters() {
    let kernels = [
        "y[i] = x[p[i]] + 1",
        "y[i] = tanh(x[p[i]]) > 0.5",
        "s += x[p[p[i]]]",
        "h[b] = 0 for b in 0..len(x); h[p[i]] += x[i]",
        "h[i] = x[i]; h[p[i]] = x[i] + i",
        "h[i] = x[i]; h[p[i]] horner= 1; y[i] = h[i] + x[i]",
        "y[i] = pad(x[p[i] * 2 - 3], 8)",
    ];
    let mut rng = Rng::with_seed(5);
    for text in kernels {
        let suite = Suite::with(&jit(), text, Match::Equal, |options| options.inputs(["x", "p"]));
        for (n, dtype) in [0, 1, 5, 33, 64].into_iter().zip(DTYPES[1..].iter().copied()) {
            let x = small(&mut rng, DType::F64, &[n]);
            suite.run(&[&x, &filled(dtype, &[n], || rng.usize(..n) as f64)]).unwrap();
        }
        let outcome = suite
            .run(&[&vector(&[1.0; 9]), &vector(&[0, 1, 2, 3, 4, 5, 6, 9, 0])])
            .map(drop)
            .map_err(|error| error.kind());
        assert_eq!(outcome, if text.contains("pad") { Ok(()) } else { Err(ErrorKind::OutOfRange) });
    }
}

#[test]
fn the_side_not_taken_raises_no_error() {
    let jit = jit();
    jit.define_fn("positive", |x: i64| if x > 0 { x } else { panic!("not positive") }).unwrap();
    let kernels = [
        "y[i] = if p[i] != 0 { 100 / p[i] } else { 0 }",
        "y[i] = p[i] != 0 && 100 % p[i] == 0",
        "y[i] = if p[i] >= 0 && p[i] < len(p) { p[p[i]] } else { -1 }",
        "y[i] = if p[i] > 0 { positive(p[i]) } else { 0 }",
        "y[i] = if p[i] > 100 { p[0] / 0 + p[1000] } else { 0 }",
        "y[i] = if i > 2 { p[i-3] } else { 0 } for i in 0..len(p)",
    ];
    let mut rng = Rng::with_seed(6);
    for text in kernels {
        // The second form has enough other work to be vectorised.
        for text in [text.into(), format!("{text}; z[i] = y[i] + (tanh(tanh(tanh(p[i]))) > 2)")] {
            let suite = Suite::new(&jit, &text, Match::Equal);
            for n in [0, 1, 3, 14] {
                suite.run(&[&small(&mut rng, DType::I64, &[n])]).unwrap();
            }
        }
    }
}

#[test]
fn csr_means_its_dense_equivalent() {
    let kernels = [
        "y[i] += A[i,j] * X[0,j]",
        "y[j] += A[i,j] * X[0,i]",
        "Y[i,k] += A[i,j] * X[j,k]",
        "Y[j,k] += A[i,j] * X[i,k]",
        "C[i,j] += A[i,j] * X[i,k] * X[j,k]",
        "C[i,j] += A[i,k] * A[k,j]",
        "t += A[i,j] * A[i,k] * A[k,j]",
        "C[i,j] = A[i,j] + A[j,i] + X[i,j]",
        "C[j,i] = 2 * A[i,j] + 1",
        "y[i] min= A[i,j] + X[0,j]",
        "y[i] max= A[i,j] * X[i,j]",
        "y[i] last= A[j,i]",
        "s last= X[j,i] * A[i,j]",
        "s += A[i,i]",
        "s += A[i,j] > 0",
        "y[i] += A[i+1,j] * pad(A[i,j-1], 2)",
        "A[i,j] += X[i,j] * A[j,i]",
        "t[i] += A[i,j] * X[0,j]; y[i] = t[i] * t[i]",
    ];
    let mut rng = Rng::with_seed(7);
    for text in kernels {
        let suite = Suite::with(&jit(), text, Match::Equal, |options| options.inputs(["A", "X"]));
        for (n, dtype) in [(1, DType::F64), (6, DType::I32), (13, DType::F32), (18, DType::F64)] {
            let (a, x) = (sparse(&mut rng, dtype, [n, n]), small(&mut rng, dtype, &[n, n]));
            let [result, dense] = [&a, &a.to_format(&redpoll::Format::dense()).unwrap()]
                .map(|a| suite.run(&[a, &x]).unwrap());
            assert_matches(&result.view(), &dense.view(), Match::Equal, &|| text.into());
        }
    }
}

#[test]
fn an_unstored_annihilator_wins_over_nan_but_a_stored_one_does_not() {
    let a = Tensor::csr([2, 2], vec![0u32, 1, 2], vec![0u32, 1], vec![2.0, 0.0]).unwrap();
    let x = vector(&[3.0, f64::INFINITY]);
    for text in [
        "y[i] += A[i,j] * x[j]",
        "y[i] max= -x[j] * -abs(A[i,j])",
        "fn times(a, b) = a * b; y[i] += times(A[i,j] + A[i,j], x[j]) / 2",
    ] {
        let suite = Suite::with(&jit(), text, Match::Equal, |options| options.inputs(["A", "x"]));
        let y = suite.run(&[&a, &x]).unwrap().to_vec::<f64>().unwrap();
        assert!(y[0] == 6.0 && y[1].is_nan(), "{text}: {y:?}");
    }
}

#[test]
fn large_products_in_any_layout() {
    let mut rng = Rng::with_seed(8);
    let suite = Suite::new(&jit(), "C[i,j] += A[i,k] * B[k,j]", Match::Equal);
    for (dtype, [m, k, n]) in [(DType::F64, [530, 17, 31]), (DType::F32, [19, 27, 541])] {
        let [a, b, c] = [[m, k], [k, n], [m, n]].map(|shape| small(&mut rng, dtype, &shape));
        for round in 0..4 {
            let [a, b] = [&a, &b].map(|input| Laid::scrambled(&mut rng, input));
            suite.check_buffer(&mut rng, &[a.view(), b.view()], (round % 2 == 0).then_some(&c));
        }
    }
    let row: Vec<f64> = (0..70).map(f64::from).collect();
    let [rows, columns] = [[0, 1], [-1, 0]].map(|strides| {
        View::strided(&row, &[70, 70], &strides, 69 * strides[0].unsigned_abs()).unwrap()
    });
    suite.check(&[rows.clone(), columns.clone()]).unwrap();
    suite.check(&[columns, rows]).unwrap();
}

#[test]
fn a_map_is_right_at_every_alignment() {
    let kernel = jit().kernel("y[i] += 2 * x[i] + i as f32").unwrap();
    let map = jit().kernel("y[i] = y[i] + 2 * x[i]").unwrap();
    let x = [1f32; 300];
    for start in 0..16 {
        let mut buffer = [1f32; 320];
        for kernel in [&kernel, &map] {
            kernel.run(&x, redpoll::InOut(&mut buffer[start..][..300])).unwrap();
        }
        let expected = |at: usize| {
            if (start..start + 300).contains(&at) { (5 + at - start) as f32 } else { 1.0 }
        };
        assert_eq!(buffer, std::array::from_fn(expected));
    }
}

#[test]
fn vectors_that_are_not_aligned_are_compared() {
    let (jit, numbers) = (Jit::new().unwrap(), Vec::from_iter((0..40).map(|at| f64::from(at % 3))));
    let suite = Suite::new(&jit, "s += if x[i] == y[i] { 1.0 } else { 0.0 }", Match::Exact);
    for shift in 0..4 {
        let [x, y] =
            [shift, shift / 2].map(|start| View::new(&numbers[start..start + 32], &[32]).unwrap());
        suite.check(&[x, y]).unwrap();
    }
}

/// A driver compiles slowly, so all expressions on one type share a kernel: a row for each, in the widest type of its class.
fn check_on_edges_at_once(expressions: &[&str], how: Match) {
    let (jit, options) = (jit(), Options::new().inputs(["a", "b"]));
    for dtype in comparable_dtypes(how) {
        let ([a, b], mut classes) = (edge_pairs(dtype), BTreeMap::<_, Vec<_>>::new());
        for body in expressions
            .iter()
            .map(|expression| expression.replace('A', "a[i]").replace('B', "b[i]"))
        {
            if let Ok(types) =
                jit.kernel_with(format!("y[i] = {body}"), &options).unwrap().output_types((&a, &b))
            {
                let wide = match types[0].dtype {
                    own if own.is_complex() => "c64",
                    own if own.is_float() => "f64",
                    _ => "i64",
                };
                classes.entry(wide).or_default().push(format!("({body}) as {wide}"));
            }
        }
        let statement = |(wide, bodies): (&&str, &Vec<String>)| {
            let arms = String::from_iter(
                bodies
                    .iter()
                    .enumerate()
                    .map(|(row, body)| format!("if k == {row} {{ {body} }} else ")),
            );
            format!("y_{wide}[k,i] = {arms}{{ 0 }} for k in 0..{}, i in 0..len(a)\n", bodies.len())
        };
        let outputs = || classes.keys().map(|wide| format!("y_{wide}"));
        let suite =
            Suite::with(&jit, &String::from_iter(classes.iter().map(statement)), how, |own| {
                own.inputs(["a", "b"]).outputs(outputs())
            });
        suite.run(&[&a, &b]).unwrap();
    }
}

mod on_a_device {
    use super::*;

    #[test]
    fn exact_operations_on_edge_values() {
        let casts = casts();
        let all = [
            ARITHMETIC_AND_BITS,
            COMPARISONS_AND_ROUNDING,
            &Vec::from_iter(casts.iter().map(String::as_str)),
        ]
        .concat();
        on_device(|| check_on_edges_at_once(&all, Match::Exact));
    }

    #[test]
    fn maths_on_edge_values() {
        on_device(|| check_on_edges_at_once(MATHS, Match::Within(1e-6)));
    }

    macro_rules! again {
        ($($name:ident)*) => {$(
            #[test]
            fn $name() {
                on_device(super::$name);
            }
        )*};
    }

    again! {
        every_length_across_vector_and_unroll_boundaries
        nan_in_any_lane_reaches_min_and_max
        float_identities_never_rewrite_arithmetic
        contractions_in_any_layout
        a_reducer_that_does_not_commute_sees_its_elements_in_order
        fused_statements_in_any_layout
        tiles_and_blocks_larger_than_one
        zero_strides_broadcast
        updates_in_place_read_the_old_values
        gathers_and_scatters
        the_side_not_taken_raises_no_error
        csr_means_its_dense_equivalent
        an_unstored_annihilator_wins_over_nan_but_a_stored_one_does_not
        large_products_in_any_layout
        a_map_is_right_at_every_alignment
        vectors_that_are_not_aligned_are_compared
    }
}
