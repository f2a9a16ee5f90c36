//! What kernels give on sparse tensors, against answers worked out by hand.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Format, InOut, Jit, Options, Tensor};

use super::*;

const INF: f64 = f64::INFINITY;

#[track_caller]
fn values(text: &str, inputs: &[&Tensor]) -> Vec<f64> {
    let result = Suite::new(&Jit::new().unwrap(), text, Match::Equal).run(inputs).unwrap();
    elements(&result.view()).into_iter().map(|value| value.to_f64()).collect()
}

#[test]
fn each_level_is_an_input_and_an_output() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(1));
    let texts = ["C[i,j] = A[i,j] + B[j,i]", "C[i,j] += A[i,k] * B[k,j]"];
    for (levels, text) in LEVELS
        .iter()
        .flat_map(|&outer| LEVELS.map(|inner| [outer, inner]))
        .zip(texts.iter().cycle())
    {
        let format = Format::levels(levels);
        let [a, b] =
            [(); 2].map(|()| scattered(&mut rng, DType::F64, &[7, 7], &format, &[1.0, 2.0, -1.0]));
        let suite =
            Suite::with(&jit, text, Match::Equal, |options| options.format("C", format.clone()));
        suite.run(&[&a, &b]).unwrap();
        let dense = [&a, &b].map(|own| own.to_format(&Format::dense()).unwrap());
        let expected =
            jit.kernel(text).unwrap().eval(&dense[..]).unwrap().to_format(&format).unwrap();
        let result = suite.kernel().eval((&a, &b)).unwrap();
        assert_eq!(
            (result.view().format(), entries(&result)),
            (expected.view().format(), entries(&expected))
        );
    }
}

#[test]
fn a_gap_counts_once_for_each_element_and_not_at_all_in_a_full_row() {
    for stored_as in ["csr", "csc", "dcsr", "coo", "dense,run-length"] {
        let rows = [([0, 0], -1.0), ([0, 1], -2.0), ([0, 2], -2.0), ([1, 1], -4.0)];
        let (a, twos) = (
            listed([3, 3], stored_as, &rows),
            listed([3, 3], &format!("{stored_as},fill=2"), &rows),
        );
        assert_eq!(values("m[i] max= A[i,j]", &[&a]), [-1.0, 0.0, 0.0]);
        assert_eq!(values("s[i] += A[i,j]", &[&twos]), [-5.0, 0.0, 6.0]);
        assert_eq!(values("p[i] *= A[i,j]", &[&twos]), [-4.0, -16.0, 8.0]);
        assert_eq!(values("s += A[i,j] + 1", &[&a]), [0.0]);
        assert_eq!(
            values("s[i] += A[i,j] + x[i]", &[&a, &vector(&[1.0, 2.0, 3.0])]),
            [-2.0, 2.0, 9.0]
        );
    }
}

#[test]
fn an_unstored_annihilator_wins_and_a_stored_one_does_not() {
    let x = vector(&[f64::NAN, 1.0, -INF]);
    let a = listed([3, 3], "csr", &[([0, 1], 2.0), ([1, 0], 0.0)]);
    assert_eq!(format!("{:?}", values("y[i] += A[i,j] * x[j]", &[&a, &x])), "[2.0, NaN, 0.0]");
    let far = listed([2, 3], "csr,fill=inf", &[([0, 1], 2.0)]);
    assert_eq!(values("y[i] min= A[i,j] + x[j]", &[&far, &x]), [3.0, INF]);
    // The zero is stored in the fibre that would be looked up.
    let b = listed([3, 3], "csr", &[([0, 1], 1.0), ([0, 2], 0.0), ([1, 2], INF)]);
    assert!(values("t += A[i,j] * A[i,k] * A[k,j]", &[&b])[0].is_nan());
    // Division has no annihilator.
    let quotients = values("B[i,j] = A[i,j] / d[i]", &[&a, &vector(&[4.0, 1.0, 0.0])]);
    assert_eq!(format!("{quotients:?}"), "[0.0, 0.5, 0.0, 0.0, 0.0, 0.0, NaN, NaN, NaN]");
}

#[test]
fn an_operator_fails_on_a_fill_only_where_there_is_a_gap() {
    let jit = Jit::new().unwrap();
    let [full, gappy] =
        [[2, 4], [2, 0]].map(|row| tensor(&row, &[1, 2]).to_format(&Format::csr()).unwrap());
    for text in ["s += 8 / A[i,j]", "B[i,j] = 8 / A[i,j]", "s[i] max= 8 / A[i,j]"] {
        let suite = Suite::new(&jit, text, Match::Exact);
        suite.run(&[&full]).unwrap();
        assert_eq!(suite.run(&[&gappy]).unwrap_err().kind(), ErrorKind::Arithmetic);
    }
}

#[test]
fn subscripts_out_of_range_are_errors_that_leave_the_kernel_usable() {
    let (jit, a) = (Jit::new().unwrap(), listed([2, 2], "csr", &[([0, 1], 2.0), ([1, 0], 3.0)]));
    let texts = [
        "y[i] += A[p[i],j] * 2",
        "B[i,j] = A[p[i],p[j]]",
        "y[i] += if p[i] != 0 { A[p[i],j] } else { 0 }",
        "B[i,j] = A[i,j]; B[i,p[j]] += A[i,k] * A[k,j]",
    ];
    for text in texts {
        let suite = Suite::with(&jit, text, Match::Equal, |options| options.inputs(["A", "p"]));
        for bad in [[1, 2], [-1, 0]] {
            let error = suite.kernel().eval((&a, &bad)).unwrap_err();
            assert!(
                error
                    .message()
                    .contains(&format!("index {} is out of range", bad[usize::from(bad[0] > 0)])),
                "{error}"
            );
            suite.run(&[&a, &vector(&bad)]).unwrap_err();
            suite.run(&[&a, &vector(&[1, 0])]).unwrap();
        }
    }
    let shifted = Suite::new(&jit, "y[i] += A[i,j+1] * A[i,j] for j in 0..2", Match::Equal);
    assert_eq!(shifted.run(&[&a]).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn a_reducer_that_does_not_commute_sees_entries_and_gaps_in_order() {
    let jit = Jit::new().unwrap();
    jit.define("fn last(a, b) = if b != 0 { b } else { a }").unwrap();
    jit.declare("last", [redpoll::Property::Associative, redpoll::Property::Identity(0.into())])
        .unwrap();
    let a =
        listed([3, 3], "csc,fill=7", &[([0, 2], 1.0), ([1, 0], 2.0), ([2, 1], 3.0), ([2, 2], 0.0)]);
    let run =
        |text| Suite::new(&jit, text, Match::Equal).run(&[&a]).unwrap().to_vec::<f64>().unwrap();
    assert_eq!((run("y[i] last= A[i,j]"), run("s last= A[i,j]")), (vec![1.0, 7.0, 3.0], vec![3.0]));
}

#[test]
fn results_infer_their_format_and_fill() {
    let (jit, rows) = (Jit::new().unwrap(), [([0, 1], 2.0), ([1, 1], 3.0)]);
    let cases = [
        ("C[i,j] = A[i,j] + A[j,i]", "csr", "csr", Some(0.0)),
        ("C[i,j] = -A[i,j]", "csc", "csc", Some(0.0)),
        ("C[i,j] = A[j,i]", "csr", "csc", Some(0.0)),
        ("C[i,j] = exp(A[i,j])", "coo", "dcsr", Some(1.0)),
        ("C[i,j] += A[i,k] * A[k,j]", "csr", "csr", Some(0.0)),
        ("C[i,j] += A[i,k] * A[k,j]", "csc", "csc", Some(0.0)),
        ("C[i,j] += A[k,i] * A[k,j]", "csr", "csr", Some(0.0)),
        ("C[i,j] min= A[i,k] + A[k,j]", "csr,fill=inf", "csr", Some(INF)),
        ("C[i,j] = A[i,j] + x[j]", "csr", "dense", None),
        ("C[i,j] = A[i,j] * x[j]", "csr", "csr", Some(0.0)),
        ("C[i,j] = A[i,j] / x[i]", "csr", "csr", Some(0.0)),
        ("s += x[i]; C[i,j] = A[i,j] + s", "csr", "csr", Some(3.0)),
        ("y[j] += A[i,j] * x[i]", "dcsr", "dense", None),
        ("Y[i,k] += A[i,j] * x[j] * x[k]", "csr", "dense", None),
        ("d[i] = A[i,i]", "csr", "dense", None),
    ];
    for (text, given, expected, fill) in cases {
        let kernel = jit.kernel_with(text, &Options::new().inputs(["A", "x"])).unwrap();
        let result = kernel.eval((&listed([2, 2], given, &rows), &[1.0, 2.0])).unwrap();
        assert_eq!(
            (result.view().format(), result.view().fill()),
            (format(expected), fill.map(Into::into)),
            "{text}"
        );
    }
}

#[test]
fn a_result_stores_only_what_differs_from_its_fill() {
    let (jit, a) = (
        Jit::new().unwrap(),
        listed([2, 2], "csr", &[([0, 0], 0.0), ([0, 1], 1.0), ([1, 0], 1.0), ([1, 1], 5.0)]),
    );
    let run = |text, stored_as| {
        jit.kernel_with(text, &Options::new().format("C", format(stored_as)))
            .unwrap()
            .eval(&a)
            .unwrap()
    };
    assert_eq!(entries(&run("C[i,j] = A[j,i] - A[i,j] * A[i,j]", "csr")), [(vec![1, 1], -20.0)]);
    assert_eq!(
        entries(&run("C[i,j] = A[i,j]", "coo,fill=1")),
        [(vec![0, 0], 0.0), (vec![1, 1], 5.0)]
    );
    let pattern = run("C[i,j] = A[i,j] > 1", "csr,pattern");
    assert_eq!(
        (entries(&pattern), pattern.view().data::<bool>().unwrap().len()),
        (vec![(vec![1, 1], 1.0)], 0)
    );
}

#[test]
fn a_dense_format_may_have_any_order() {
    let (jit, a) = (Jit::new().unwrap(), listed([2, 2], "csr", &[([0, 1], 2.0)]));
    let suite = Suite::with(&jit, "C[i,j] = A[i,j]; C[i,j] += 1", Match::Equal, |options| {
        options.format("C", format("1:dense,0:dense"))
    });
    suite.run(&[&a]).unwrap();
    assert_eq!(
        suite.kernel().eval(&a).unwrap().view().data::<f64>().unwrap(),
        [1.0, 1.0, 3.0, 1.0]
    );
}

#[test]
fn the_recipes_keep_to_the_entries() {
    let (jit, n) = (Jit::new().unwrap(), 300_000);
    let run = |text: &str, a: &Tensor| {
        entries(
            &jit.kernel_with(text, &Options::new().constant("far", i32::MAX))
                .unwrap()
                .eval(a)
                .unwrap(),
        )
    };
    let given = [([0, 1], 4.0), ([1, 0], 4.0), ([1, 2], 4.0), ([2, 1], 2.0)];
    let normalised =
        "d[i] += A[i,j]; C[i,j] = if A[i,j] != 0 { A[i,j] / sqrt(d[i] * d[j]) } else { 0 }";
    assert_eq!(
        run(normalised, &listed([n, n], "csr", &given))[2..],
        [(vec![1, 2], 1.0), (vec![2, 1], 0.5)]
    );
    let softmax = "m[i] max= A[i,j]; E[i,j] = if A[i,j] > -inf { exp(A[i,j] - m[i]) } else { 0 }; s[i] += E[i,j]; P[i,j] = E[i,j] * (1 / s[i])";
    let shares: Vec<_> = run(softmax, &listed([n, n], "csr,fill=-inf", &given))
        .into_iter()
        .map(|entry| entry.1)
        .collect();
    assert_eq!(shares, [1.0, 0.5, 0.5, 1.0]);
    let roads = Tensor::from_entries(&[n, n], &Format::csr().fill(INF), [([0, 1], 4), ([1, 2], 3)])
        .unwrap();
    assert_eq!(
        run("C[i,j] min= if A[i,k] < far && A[k,j] < far { A[i,k] + A[k,j] } else { far }", &roads),
        [(vec![0, 2], 7.0)]
    );
    let links = Tensor::from_entries(
        &[n, n],
        &Format::csr().pattern(),
        [[0, 1], [0, 2], [0, 2]].map(|at| (at, true)),
    )
    .unwrap();
    let (front, seen) = (
        Tensor::from_entries(&[n], &Format::csf(), [([0], true)]).unwrap(),
        (0..n).map(|at| at < 2).collect::<Vec<_>>(),
    );
    let next = jit
        .kernel("next[j] |= front[i] & A[i,j] & !seen[j]")
        .unwrap()
        .eval((&front, &links, &seen))
        .unwrap();
    assert_eq!(entries(&next), [(vec![2], 1.0)]);
}

#[test]
fn a_sparse_in_out_keeps_its_format_and_its_clones() {
    let (jit, start) = (Jit::new().unwrap(), listed([2, 2], "csc", &[([0, 1], 2.0)]));
    let mut c = start.clone();
    jit.kernel("C[i,i] += 1").unwrap().run((), InOut(&mut c)).unwrap();
    jit.kernel("C[i,j] += C[i,k] * C[k,j]").unwrap().run((), InOut(&mut c)).unwrap();
    assert_eq!(
        (c.view().format(), c.to_vec::<f64>().unwrap()),
        (Format::csc(), vec![2.0, 6.0, 0.0, 2.0])
    );
    assert_eq!(entries(&start), [(vec![0, 1], 2.0)]);
}

#[test]
fn long_f32_sums_do_not_drift_in_any_loop() {
    let (jit, count) = (Jit::new().unwrap(), 400_000);
    for stored_as in ["compressed", "bitmap", "blocked4"] {
        let x =
            Tensor::from_entries(&[count], &format(stored_as), (0..count).map(|at| ([at], 0.1f32)))
                .unwrap();
        for text in ["s += x[i] + 0 * z[i]", "s += x[i] * z[i] * 10", "s += x[i] + z[i] - x[i+0]"] {
            let sum = jit
                .kernel_with(text, &Options::new().parallel(false))
                .unwrap()
                .eval((&x, &x))
                .unwrap();
            assert!(
                (entries(&sum)[0].1 / 40_000.0 - 1.0).abs() < 1e-5,
                "{stored_as}: {text} gives {sum}"
            );
        }
    }
}

#[test]
fn shares_of_skewed_entries_give_one_threads_result() {
    let (jit, mut rng, n) = (Jit::new().unwrap(), Rng::with_seed(1), 3000);
    let given: Vec<_> = (0..250_000)
        .map(|_| ([(rng.f64().powi(2) * n as f64) as usize, rng.usize(..n)], rng.f64()))
        .collect();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let texts = [
        "y[i] += A[i,j] * A[i,j]",
        "s += exp(A[i,j])",
        "C[i,j] = A[i,j] - A[j,i]",
        "C[i,j] += if k < 99 { A[i,k] * A[k,j] } else { 0 }",
    ];
    let long: Vec<_> =
        (0..900_000).filter(|at| at % 7 > 1).map(|at| ([at], (at / 2) as f64)).collect();
    for (stored_as, result) in
        [("compressed", "compressed"), ("compressed", "coordinate"), ("run-length", "run-length")]
    {
        let (x, options) =
            (listed([900_000], stored_as, &long), Options::new().format("y", format(result)));
        let y = pool
            .install(|| jit.kernel_with("y[i] = x[i] + x[i]", &options).unwrap().eval(&x).unwrap());
        assert_valid(&y.view(), &|| result.into());
        assert!(
            y.view()
                .entries()
                .map(|entry| ([entry.coordinates()[0]], entry.value().to_f64() / 2.0))
                .eq(long.iter().copied())
        );
    }
    for stored_as in [
        "csr",
        "dcsr",
        "coo",
        "bitmap,hash",
        "run-length,compressed",
        "banded,compressed",
        "blocked3,compressed",
    ] {
        let a = listed([n, n], stored_as, &given);
        for text in texts {
            let run = |parallel| {
                pool.install(|| {
                    jit.kernel_with(text, &Options::new().parallel(parallel))
                        .unwrap()
                        .eval(&a)
                        .unwrap()
                })
            };
            let [alone, shared] = [false, true].map(run);
            assert!(alone.view().entries().eq(shared.view().entries()), "{stored_as}: {text}");
            assert_valid(&shared.view(), &|| text.into());
        }
    }
}

#[test]
fn a_huge_row_gives_one_threads_result() {
    let (jit, mut rng, n) = (Jit::new().unwrap(), Rng::with_seed(2), 700_000);
    let short = (0..40).map(|row| [row, 17 * row]);
    let given: Vec<_> =
        (0..n).step_by(2).map(|at| [7, at]).chain(short).map(|at| (at, rng.f64())).collect();
    let a = listed([40, n], "csr", &given);
    let x = filled(DType::F64, &[n], || rng.f64());
    let mut sums = [0.0; 40];
    for ([row, column], value) in &given {
        sums[*row] += value * x.as_slice::<f64>().unwrap()[*column];
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let [alone, shared] = [false, true].map(|parallel| {
        let kernel = jit.kernel_with("y[i] += A[i,j] * x[j]", &Options::new().parallel(parallel));
        pool.install(|| kernel.unwrap().eval((&a, &x)).unwrap())
    });
    let [alone, shared] = [&alone, &shared].map(|y| y.as_slice::<f64>().unwrap());
    assert_eq!(alone, shared);
    assert!(shared.iter().zip(sums).all(|(got, sum)| (got - sum).abs() <= 1e-11 * sum));
}

#[test]
fn a_join_by_a_condition_is_as_sparse_as_its_parts() {
    let (jit, n) = (Jit::new().unwrap(), 1 << 20);
    let part = |at| Tensor::from_entries(&[n, n], &Format::csr(), [(at, 2.0)]).unwrap();
    let text =
        "R[i,j] = if i < len(S) { S[i,j] } else { T[i-len(S),j] } for i in 0..len(S) + len(T)";
    let joined = jit.kernel(text).unwrap().eval((&part([1, 5]), &part([3, 7]))).unwrap();
    let entries = [([1, 5], 2.0), ([n + 3, 7], 2.0)];
    assert!(joined == Tensor::from_entries(&[2 * n, n], &Format::csr(), entries).unwrap());
}
