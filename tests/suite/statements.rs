//! The wider forms of the index statement: dependent bounds, several results, scans and loops in the body.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Format, Jit, Options, Stage, Tensor};

use crate::support::*;

fn numbers(tensor: &Tensor) -> Vec<f64> {
    elements(&tensor.view()).into_iter().map(|element| element.to_f64()).collect()
}

fn shown(text: &str, stage: Stage, inputs: &[&Tensor]) -> String {
    let kernel = Jit::new().unwrap().kernel(text).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|&input| input.clone()).collect();
    kernel
        .show(stage, &inputs[..], &mut vec![Tensor::default(); kernel.outputs().len()][..])
        .unwrap()
}

/// The lengths around every boundary of vectors and unrolling.
fn lengths() -> impl Iterator<Item = usize> {
    (0..20).chain([31, 32, 33, 63, 64, 65, 70, 131])
}

#[test]
fn triangles_and_bands() {
    type Range = fn(usize, usize) -> std::ops::Range<usize>;
    let cases: [(&str, Range); 4] = [
        ("0..i", |i, _| 0..i),
        ("i..len(x)", |i, n| i..n),
        ("max(i - 2, 0)..min(i + 3, len(x))", |i, n| i.saturating_sub(2)..n.min(i + 3)),
        ("2 * i..len(x) - i", |i, n| 2 * i..n - i),
    ];
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(1));
    for (bounds, range) in cases {
        let both = format!("for i in 0..len(x), j in {bounds}");
        let [rows, columns, total] = [
            format!("y[i] += A[i,j] * x[j] for j in {bounds}"),
            format!("y = 0 * x; y[j] += A[i,j] * x[i] {both}"),
            format!("s += A[i,j] * x[j] {both}"),
        ]
        .map(|text| Suite::with(&jit, &text, Match::Equal, |options| options.inputs(["A", "x"])));
        for (n, format) in
            lengths().zip([Format::dense(), Format::csr(), Format::csc()].iter().cycle())
        {
            let (a, x) = (small(&mut rng, DType::F64, &[n, n]), small(&mut rng, DType::F64, &[n]));
            let (entries, weights, a) = (numbers(&a), numbers(&x), a.to_format(format).unwrap());
            let row = |i: usize| range(i, n).map(|j| entries[i * n + j] * weights[j]).sum::<f64>();
            let expected: Vec<_> = (0..n).map(row).collect();
            assert_eq!(numbers(&rows.run(&[&a, &x]).unwrap()), expected, "{bounds}, {n}");
            assert_eq!(numbers(&total.run(&[&a, &x]).unwrap()), [expected.iter().sum::<f64>()]);
            let column = |j| {
                (0..n)
                    .filter(|&i| range(i, n).contains(&j))
                    .map(|i| entries[i * n + j] * weights[i])
                    .sum::<f64>()
            };
            assert_eq!(
                numbers(&columns.run(&[&a, &x]).unwrap()),
                Vec::from_iter((0..n).map(column))
            );
        }
    }
}

#[test]
fn bounds_may_come_from_data() {
    let jit = Jit::new().unwrap();
    let text = "y[i] += x[k] for i in 0..len(starts) - 1, k in starts[i]..starts[i + 1]";
    let suite = Suite::with(&jit, text, Match::Equal, |options| options.inputs(["x", "starts"]));
    let x = filled(DType::F64, &[100], || 1.0);
    let sums = suite.run(&[&x, &vector(&[0, 3, 3, 70, 60, 100])]).unwrap();
    assert_eq!(numbers(&sums), [3.0, 0.0, 67.0, 0.0, 40.0]);
    for starts in [[0, 101], [-1, 5], [0, i64::MAX]] {
        assert!(suite.run(&[&x, &vector(&starts)]).is_err(), "{starts:?}");
    }
    let circular =
        jit.kernel("s += x[i] for i in 0..j, j in 0..i").and_then(|kernel| kernel.eval(&x));
    assert_ne!(circular.unwrap_err().kind(), ErrorKind::Internal);
}

/// The first position of the best value, where NaN is better than all.
fn first_best(values: &[f64], sign: f64) -> f64 {
    let better = |best: usize, at: usize| {
        let wins = !values[best].is_nan()
            && (values[at].is_nan() || sign * values[at] > sign * values[best]);
        if wins { at } else { best }
    };
    (0..values.len()).reduce(better).map_or(i64::MAX as f64, |at| at as f64)
}

#[test]
fn the_first_best_position_wins_in_any_lane() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(2));
    for (name, sign) in [("argmax", 1.0), ("argmin", -1.0)] {
        let [rows, columns, mirrored] = [
            "(A[i,j], j)",
            "(A[j,i], j)",
            "(A[i,len(A, 1) - 1 - k], len(A, 1) - 1 - k) for k in 0..len(A, 1)",
        ]
        .map(|pair| {
            Suite::with(&jit, &format!("(m[i], at[i]) {name}= {pair}"), Match::Equal, |options| {
                options.outputs(["at", "m"])
            })
        });
        for (n, dtype) in lengths()
            .zip([DType::F32, DType::F64, DType::I32, DType::U8, DType::U64].iter().cycle())
        {
            let palette = [
                [0.0, 1.0, 2.0],
                [-sign * f64::INFINITY; 3],
                [0.0, -0.0, f64::NAN],
                [0.0, 0.0, -3.0],
            ];
            let mut colours =
                palette.iter().flat_map(|colours| std::iter::repeat_n(colours, n)).cycle();
            let a = filled(*dtype, &[9, n], || rng.choice(*colours.next().unwrap()).unwrap());
            let values = numbers(&a);
            let expected = Vec::from_iter((0..9).map(|i| first_best(&values[i * n..][..n], sign)));
            let transposed = jit.kernel("B[j,i] = A[i,j]").unwrap().eval(&a).unwrap();
            for (suite, input) in [(&rows, &a), (&mirrored, &a), (&columns, &transposed)] {
                assert_eq!(
                    numbers(&suite.run(&[input]).unwrap()),
                    expected,
                    "{name}, {dtype}, {n}"
                );
                if n % 4 == 1 {
                    let sparse = input.to_format(&Format::csr()).unwrap();
                    assert_eq!(
                        numbers(&suite.run(&[&sparse]).unwrap()),
                        expected,
                        "{name}, sparse {dtype}, {n}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_bound_pair_keeps_its_place_in_a_tie() {
    let text = "(m, at) = (2.0, start); (m, at) argmax= (x[i], i); at";
    let suite = Suite::with(&Jit::new().unwrap(), text, Match::Equal, |options| {
        options.inputs(["x", "start"])
    });
    let x = Vec::from_iter((0..300).map(|at| if at % 50 == 7 { 2.0 } else { 1.0 }));
    for (start, expected) in [(3i64, 3.0), (20, 7.0)] {
        assert_eq!(
            numbers(&suite.run(&[&vector(&x), &tensor(&[start], &[])]).unwrap()),
            [expected]
        );
    }
}

const BOUNDS: &str = "#[associative, commutative, identity(inf, -inf)]
    fn hull((a, b): (f64, f64), (c, d): (f64, f64)) = (min(a, c), max(b, d))\n";
/// The composition of linear maps, which does not commute.
const COMPOSE: &str = "#[associative, identity(1, 0)]
    fn then((a, b): (i64, i64), (c, d): (i64, i64)) = (a * c, b * c + d)\n";

#[test]
fn users_reducers_over_tuples() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(3));
    let hull = Suite::new(
        &jit,
        &format!("{BOUNDS}(low, high) hull= (x[i], x[i]); high - low"),
        Match::Equal,
    );
    let last =
        Suite::new(&jit, &format!("{COMPOSE}(a, b) then= (x[i] as i64 | 1, i); b"), Match::Equal);
    let all = Suite::new(
        &jit,
        &format!("{COMPOSE}(a[i], b[i]) then= (x[i] as i64 | 1, i) scan i; b"),
        Match::Equal,
    );
    for n in lengths().chain([400_000]).filter(|&n| n > 0) {
        let x = small(&mut rng, DType::F64, &[n]);
        let values = numbers(&x);
        let [low, high] =
            [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick).unwrap());
        assert_eq!(numbers(&hull.run(&[&x]).unwrap()), [high - low]);
        let step = |b: &mut i64, (at, &value): (i64, &f64)| {
            *b = b.wrapping_mul(value as i64 | 1).wrapping_add(at);
            Some(*b)
        };
        let expected: Vec<_> = (0..).zip(&values).scan(0, step).collect();
        assert_eq!(all.run(&[&x]).unwrap().as_slice::<i64>().unwrap(), expected);
        assert_eq!(last.run(&[&x]).unwrap().as_slice::<i64>().unwrap(), &expected[n - 1..]);
    }
}

#[test]
fn scans_along_either_axis() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(4));
    type Operator = fn(f64, f64) -> f64;
    let operators: [(&str, Operator); 3] =
        [("+", |a, b| a + b), ("max", f64::max), ("-", |a, b| a - b)];
    for (name, combine) in operators {
        let [along, down] = ["j", "i"].map(|axis| {
            Suite::new(&jit, &format!("Y[i,j] {name}= A[i,j] scan {axis}"), Match::Equal)
        });
        for (n, dtype) in lengths().zip([DType::F32, DType::F64, DType::I32].iter().cycle()) {
            let a = small(&mut rng, *dtype, &[19, n]);
            let [mut by_rows, mut by_columns] = [numbers(&a), numbers(&a)];
            (0..19 * n)
                .filter(|at| at % n > 0)
                .for_each(|at| by_rows[at] = combine(by_rows[at - 1], by_rows[at]));
            (n..19 * n).for_each(|at| by_columns[at] = combine(by_columns[at - n], by_columns[at]));
            let a = if n % 4 == 1 { a.to_format(&Format::csr()).unwrap() } else { a };
            assert_eq!(numbers(&along.run(&[&a]).unwrap()), by_rows, "{name}, {dtype}, {n}");
            assert_eq!(numbers(&down.run(&[&a]).unwrap()), by_columns, "{name}, {dtype}, {n}");
        }
    }
}

#[test]
fn folds_get_lanes_and_threads_as_their_laws_allow() {
    let x = filled(DType::F64, &[100], || 1.0);
    let marks = |text: &str| {
        let loops = shown(text, Stage::Loops, &[&x]);
        (loops.contains("vector"), loops.contains("parallel"))
    };
    assert_eq!(marks("(m, at) argmin= (x[i], i)"), (true, true));
    assert_eq!(marks("y[i] += x[i] scan i"), (true, true));
    assert_eq!(marks(&format!("{BOUNDS}(a, b) hull= (x[i], x[i])")), (true, true));
    assert_eq!(marks(&format!("{COMPOSE}(a, b) then= (x[i] as i64, i)")), (false, true));
    assert_eq!(marks("y[i] -= x[i] scan i"), (false, false));
}

#[test]
fn folds_skip_the_gaps_of_a_sparse_operand() {
    const WIDTH: usize = 1 << 39;
    let entries = [([0, 5], 2.0), ([0, WIDTH - 1], 3.0), ([1, 0], -1.0), ([1, 1], -2.0)];
    let a = Tensor::from_entries(&[3, WIDTH], &Format::csr(), entries).unwrap();
    let eval = |text: &str| numbers(&Jit::new().unwrap().kernel(text).unwrap().eval(&a).unwrap());
    assert_eq!(eval("(_[i], at[i]) argmax= (A[i,j], j)"), [(WIDTH - 1) as f64, 2.0, 0.0]);
    assert_eq!(eval("(_[i], at[i]) argmin= (A[i,j], j)"), [0.0, 1.0, 0.0]);
    assert_eq!(
        eval(&format!("{BOUNDS}(a[i], b[i]) hull= (A[i,j], A[i,j]); b - a")),
        [3.0, 2.0, 0.0]
    );
}

#[test]
fn a_loop_in_the_body_runs_in_lanes_under_a_mask() {
    let text = "fn steps(mut n, table) {
            let mut count = 0
            while n > 1 {
                if count == 40 { return -1 }
                n = if n & 1 == 0 { n >> 1 } else { 3 * n + 1 }
                count += table[n & 3] + 100 / n - 100 / n
            }
            count
        }
        y[i] = if x[i] != 0 { steps(x[i], table) } else { 0 }";
    let steps = |mut n: i64| {
        let mut count = 0;
        while n > 1 && count < 40 {
            (n, count) = (if n % 2 == 0 { n / 2 } else { 3 * n + 1 }, count + 1);
        }
        if n > 1 { -1.0 } else { f64::from(count) }
    };
    let suite = Suite::with(&Jit::new().unwrap(), text, Match::Equal, |options| {
        options.inputs(["x", "table"])
    });
    for n in lengths() {
        let x = Vec::from_iter((0..n as i64).map(|at| at * 7 % 31));
        let expected: Vec<_> = x.iter().map(|&n| steps(n)).collect();
        assert_eq!(numbers(&suite.run(&[&vector(&x), &vector(&[1i64; 4])]).unwrap()), expected);
    }
    // Only a lane that is still running may fail.
    let table = vector(&[1i64; 3]);
    assert_eq!(
        numbers(&suite.run(&[&vector(&[1i64, 2, 4, 0, 16, -1, 8, 5, 1]), &table]).unwrap()),
        [0.0, 1.0, 2.0, 0.0, 4.0, 0.0, 3.0, 5.0, 0.0]
    );
    assert_eq!(
        suite.run(&[&vector(&[1i64, 2, 4, 6, 16]), &table]).unwrap_err().kind(),
        ErrorKind::OutOfRange
    );

    let newton = "fn root(a) { let mut r = a + 1; while r * r - a > 1e-9 { r = (r + a / r) / 2 }; r }; y[i] = root(x[i])";
    let code = shown(newton, Stage::Vectorised, &[&filled(DType::F64, &[100], || 2.0)]);
    let is_masked_loop =
        |line: &str| line.contains("while") && line.contains("boolx") && line.contains("f64x");
    assert!(code.lines().any(is_masked_loop) && !code.contains("call routine"), "{code}");
}

#[test]
fn small_tensors_in_loops_need_no_memory() {
    let (a, x) = (tensor(&[1.0, -1.0, 2.0, 0.0], &[2, 2]), vector(&[1.0, 3.0]));
    let cases: [(&str, &[f64]); 6] = [
        ("for t in 0..3 { let y[i] += A[i,j] * x[j]; x[i] = y[i] + 1 }", &[-1.0, -5.0]),
        ("for t in 0..3 { x = [x[1], x[0]] * A[0,1] }", &[-3.0, -1.0]),
        ("for t in 0..3 { x[i] = pad(x[i - 1], A[0,0]) + t }", &[3.0, 4.0]),
        (
            "for t in 0..3 { if x[0] < x[1] { x = x * [3, A[0,0]] } else { x[1] += 1 } }",
            &[9.0, 4.0],
        ),
        (
            "for t in 0..3 { let (_, at) argmax= (x[i], i); x[i] += if i == at { A[0,1] } else { 0 } }",
            &[0.0, 1.0],
        ),
        ("for t in 0..2 { for u in 0..2 { x[i] += A[i,j] for j in 0..i + 1 } }", &[5.0, 11.0]),
    ];
    for (body, expected) in cases {
        let (jit, text) = (Jit::new().unwrap(), format!("x = start; {body}; x"));
        let suite = Suite::with(&jit, &text, Match::Equal, |options: Options| {
            options.inputs(["A", "start"])
        });
        assert_eq!(numbers(&suite.run(&[&a, &x]).unwrap()), expected, "{body}");
        let loops = suite.kernel().show(Stage::Loops, (&a, &x), &mut Tensor::default()).unwrap();
        assert!(!loops.contains("  buffer") && !loops.contains("  for"), "{loops}");
        // Other extents get other code.
        suite.run(&[&filled(DType::F64, &[3, 3], || 1.0), &vector(&[1.0; 3])]).ok();
    }
}
