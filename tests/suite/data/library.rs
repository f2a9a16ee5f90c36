//! The operators on whole tensors, on every back end and among the language's other parts.

use fastrand::Rng;
use redpoll::array::{Array, KeepDims};
use redpoll::{Complex, DType, ErrorKind, Format, Jit, Limits, Options, Settings, Tensor};

use super::jit;
use crate::support::*;

const TERMS: [&str; 14] = [
    "sort(A, 0)",
    "argsort(A)",
    "top_k(A, min(len(A, 1), 2)).0",
    "unique(A)",
    "unique(A, 0)",
    "unique_counts(A).1",
    "compress(A > 0, A)",
    "nonzero(A).1",
    "searchsorted(sort(ravel(A)), A)",
    "abs(fft(A, 6))",
    "irfft(rfft(A, 5, 0), 5, 0)",
    "svd(A).1",
    "qr(A).1",
    "matmul(transpose(A as f64), A)",
];

#[test]
fn back_ends_agree_in_any_type_and_layout() {
    let (jit, mut rng) = (jit(), Rng::with_seed(1));
    for term in TERMS {
        let suite = Suite::new(&jit, term, Match::Within(1e-5));
        for shape in [[0, 3], [5, 1], [7, 20]] {
            let dtype =
                rng.choice([DType::F64, DType::F32, DType::I16, DType::U8, DType::BF16]).unwrap();
            let a = small(&mut rng, dtype, &shape);
            suite
                .run(&[&a.to_format(&Format::csc()).unwrap()])
                .unwrap_or_else(|error| panic!("{dtype} {shape:?}: {error}"));
            let laid = Laid::scrambled(&mut rng, &a);
            suite.check_buffer(&mut rng, &[laid.view()], None);
        }
    }
}

#[test]
fn in_loops_statements_recursions_and_tasks() {
    let (jit, x) = (jit(), vector(&[5.0, 1.0, 4.0, 1.0, 3.0]));
    let cases: [(&str, &[f64]); 4] = [
        ("while len(x) > 2 { x = compress(x < top_k(x, 1).0[0], x) }; y = x", &[1.0, 1.0]),
        ("y[i] = { let w[k] = x[i + k] for k in 0..3; median(w) } for i in 0..3", &[4.0, 1.0, 3.0]),
        (
            "fn rank(v) = if len(v) == 0 { 0.0 } else { 1 + rank(compress(v > sort(v)[0], v)) }; rank(x)",
            &[4.0],
        ),
        ("y = x; for k in 0..2 { y = sort(-y); y[0] = 9 }; y", &[9.0, 1.0, 1.0, 3.0, 4.0]),
    ];
    for (text, expected) in cases {
        assert_eq!(
            Suite::new(&jit, text, Match::Equal).run(&[&x]).unwrap().to_vec::<f64>().unwrap(),
            expected,
            "{text}"
        );
    }
    let mut task = jit
        .kernel("let u = unique(x); yield len(u); yield argsort(-u)[0]")
        .unwrap()
        .task::<i64>(&x)
        .unwrap();
    assert_eq!([(); 3].map(|()| task.resume().unwrap()), [Some(4), Some(3), None]);
    let mut in_place = x.clone();
    jit.kernel("x = sort(x)").unwrap().run((), redpoll::InOut(&mut in_place)).unwrap();
    assert_eq!(
        (in_place, x.to_vec::<f64>().unwrap()[0]),
        (vector(&[1.0, 1.0, 3.0, 4.0, 5.0]), 5.0)
    );
}

#[test]
fn compress_at_every_density_and_length() {
    let (kernel, mut rng) = (jit().kernel("compress(m, x)").unwrap(), Rng::with_seed(3));
    for (n, density) in (0..200).flat_map(|n| [0, 1, 8, 15, 16].map(|density| (n, density))) {
        let (mask, x) =
            (Vec::from_iter((0..n).map(|_| rng.u8(..16) < density)), Vec::from_iter(0..n));
        let expected = Vec::from_iter(x.iter().copied().filter(|&at| mask[at as usize]));
        assert_eq!(kernel.eval((&mask, &x)).unwrap().as_slice::<i32>().unwrap(), expected);
        let wide = |values: &[i32]| {
            Vec::from_iter(values.iter().map(|&value| i64::from(value) * 0x1_0000_0003))
        };
        assert_eq!(
            kernel.eval((&mask, &wide(&x))).unwrap().as_slice::<i64>().unwrap(),
            wide(&expected)
        );
    }
}

#[test]
fn nonzero_of_a_sparse_tensor_costs_its_entries() {
    let a = Tensor::from_entries(
        &[1 << 30, 1 << 30],
        &Format::dcsr(),
        [([7, 9], 2.0), ([1 << 29, 3], -1.0)],
    )
    .unwrap();
    assert_eq!(
        jit().kernel("nonzero(A)").unwrap().eval_all(&a).unwrap(),
        [vector(&[7i64, 1 << 29]), vector(&[9i64, 3])]
    );
}

#[test]
fn errors_point_at_the_call_and_workspaces_count_as_memory() {
    let (jit, x) = (jit(), vector(&[1.0, 2.0]));
    for (text, call) in [
        ("y = 2 * top_k(x, 3).0", "top_k(x, 3)"),
        ("y = 1 + compress([true], x)", "compress([true], x)"),
        ("y = sort(x, 4)", "sort(x, 4)"),
        ("y = inv(x)", "inv(x)"),
    ] {
        let error = jit.kernel(text).unwrap().eval(&x).unwrap_err();
        assert_eq!(
            Vec::from_iter(error.spans().map(|span| &span.text()[span.range()])),
            [call],
            "{error}"
        );
    }
    let error = jit
        .kernel("argsort(x)")
        .unwrap()
        .eval_within(&Limits::new().memory(100_000), &vec![0u8; 10_000])
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
}

#[test]
fn a_square_factor_that_is_not_used_takes_no_memory() {
    let (tall, limits) =
        (small(&mut Rng::with_seed(1), DType::F64, &[20_000, 2]), Limits::new().memory(20_000_000));
    let factor = |text| jit().kernel(text).unwrap().eval_within(&limits, &tall);
    assert_eq!(factor("let (U, s, Vh) = svd(A); Vh").unwrap().shape(), [2, 2]);
    assert_eq!(factor("svd(A).0").unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn many_short_keys_are_sorted_as_few_are() {
    let mut rng = Rng::with_seed(5);
    let sort = jit().kernel("sort(x)").unwrap();
    let mut bytes = Vec::from_iter((0..300).map(|_| rng.i8(..)));
    let mut halves =
        Vec::from_iter((0..70_000).map(|_| redpoll::f16::from_f32(rng.f32() * 200.0 - 99.9)));
    let found = [sort.eval(&bytes).unwrap(), sort.eval(&halves).unwrap()];
    bytes.sort();
    halves.sort_by(redpoll::f16::total_cmp);
    assert_eq!(found, [bytes.into(), Tensor::from(halves)]);
}

#[test]
fn their_names_stay_free_for_users() {
    let jit = jit();
    let before = jit.kernel("median(x)").unwrap();
    jit.define(
        "fn sort(x) = 7; fn gamma(x) = 2 * x; fn real(x: f64) = -x; fn transpose(a, b) = a + b",
    )
    .unwrap();
    assert_eq!(
        jit.formula::<f64, f64>("sort(x) + gamma(x) + real(x) + transpose(x, 1)")
            .unwrap()
            .call(3.0)
            .unwrap(),
        14.0
    );
    assert_eq!(jit.kernel("unique(x)").unwrap().eval(&[2, 1, 2]).unwrap(), vector(&[1, 2]));
    assert_eq!(before.eval(&[2, 1, 7]).unwrap().as_slice::<f64>().unwrap(), [2.0]);
    assert_eq!(jit.define("fn sort(x) = 8").unwrap_err().kind(), ErrorKind::Definition);
}

#[test]
fn they_load_from_the_disk_cache() {
    let folder = tempfile::tempdir().unwrap();
    let stats = [(); 2].map(|()| {
        let jit = Jit::new_with(&Settings::new().disk_cache(folder.path())).unwrap();
        assert_eq!(
            jit.kernel("gamma(unique(x))").unwrap().eval(&[4.0, 3.0, 4.0]).unwrap(),
            vector(&[2.0, 6.0])
        );
        (jit.cache_stats().compiles, jit.cache_stats().loads)
    });
    assert_eq!(stats, [(1, 0), (0, 1)]);
}

#[test]
fn lazy_arrays_mean_what_the_text_does() {
    let (jit, data) = (jit(), small(&mut Rng::with_seed(2), DType::F32, &[4, 3]));
    let a = Array::<f32>::thaw(&data);
    let (z, square) = (a.complex(1f32), a.matrix_transpose().matmul(&a));
    let cases: [(&str, Array); 28] = [
        ("sort(A, 0)", a.sort(0).astype()),
        ("argsort(A)", a.argsort(-1).astype()),
        ("top_k(A, 2, 0).1", a.top_k(2, 0).1.astype()),
        ("quantile(A, [0.1, 0.6], 0)", a.quantile(Array::from(vec![0.1, 0.6]), 0).astype()),
        ("median(A, 1)", a.median(1).astype()),
        ("median(A)", a.median(..).into()),
        (
            "let q = quantile(A, [0.1, 0.6]); y[k, i, j] = q[k] for i in 0..1, j in 0..1",
            a.quantile(Array::from(vec![0.1, 0.6]), KeepDims([1, 0])).into(),
        ),
        ("let m = median(A, 0); y[i, j] = m[j] for i in 0..1", a.median(KeepDims(0)).into()),
        (
            "take(A, [2, 2])",
            Array::call("take", &[&a.clone().into(), &Array::from(vec![2i64, 2]).into()], 1),
        ),
        ("searchsorted_right(unique(A), A)", a.unique().searchsorted_right(&a).astype()),
        ("searchsorted(unique(A), 1)", a.unique().searchsorted(1f32).astype()),
        ("unique(A, 1)", a.unique_along(1).astype()),
        ("unique_counts(A).1", a.unique_counts().1.astype()),
        ("unique_inverse(A).1", a.unique_inverse().1.astype()),
        (
            "compress([true, false, true], A, 1)",
            a.compress(&Array::from(vec![true, false, true]), 1).astype(),
        ),
        ("nonzero(A).1", a.nonzero()[1].astype()),
        ("fft(A, 4, 0)", a.fft(None, 0).astype()),
        ("ifft(A + 1j, 5)", z.ifft(5, 1).astype()),
        ("rfft(A)", a.rfft(None, -1).astype()),
        ("irfft(A + 1j, 6, 0)", z.irfft(None, 0).astype()),
        ("inv(matmul(transpose(A), A))", square.inv().astype()),
        ("eigh(matmul(transpose(A), A)).0", square.eigh().0.astype()),
        ("qr(A + 1j).0", z.qr().0.astype()),
        ("svd(A).0", a.svd(true).0.astype()),
        ("svd(A, false).0", a.svd(false).0.astype()),
        ("angle(conj(A + 1j) * 2)", (z.conj() * 2.0).angle().astype()),
        ("let m[j] += A[i,j] / 4; v[j] += square(A[i,j] - m[j]) / 4", z.var(0, 0.0).astype()),
        ("m[j] += A[i,j] / 4", a.astype::<redpoll::f16>().mean(0).astype()),
    ];
    for (text, array) in cases {
        let (actual, expected) =
            (jit.freeze(&array).unwrap(), jit.kernel(text).unwrap().eval(&data).unwrap());
        assert_matches(&actual.view(), &expected.view(), Match::Within(1e-6), &|| text.into());
        let agrees = |(said, &found): (&redpoll::array::Extent, &usize)| {
            *said == found.into() || *said == redpoll::array::Extent::Unknown
        };
        assert!(
            array.shape().unwrap().len() == actual.shape().len()
                && array.shape().unwrap().iter().zip(actual.shape()).all(agrees),
            "{text}: {array:?}"
        );
    }
    let spectrum: Array<Complex<f32>> = a.rfft(None, 0);
    let slope = jit.freeze(&spectrum.abs().square().sum(..).grad(&a)).unwrap();
    let text = jit
        .kernel_with("let P = square(abs(rfft(A, 4, 0))); s += P[i,j]", &Options::new())
        .unwrap();
    assert_matches(
        &slope.view(),
        &text.grad(["A"]).unwrap().eval(&data).unwrap().view(),
        Match::Within(1e-5),
        &String::new,
    );
}
