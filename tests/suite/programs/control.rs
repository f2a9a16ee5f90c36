//! Variables, branches, loops, tuples and scans, against answers worked out by hand or by plain Rust.

use redpoll::DType::*;
use redpoll::{Format, InOut, Jit, Options, Stage, Tensor};

use super::*;

#[test]
fn loops_carry_their_variables() {
    let collatz = "let mut steps = 0; while n != 1 { n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 }; steps += 1 }; steps";
    assert_eq!(values::<i64>(collatz, &[&scalar(27i64)]), [111]);
    assert_eq!(values::<i64>(collatz, &[&scalar(1i64)]), [0]);
    let fibonacci = "let (mut a, mut b) = (0, 1); for _ in 0..n { (a, b) = (b, a + b) }; a";
    assert_eq!(values::<i64>(fibonacci, &[&scalar(50)]), [12586269025]);
    assert_eq!(values::<i64>(fibonacci, &[&scalar(-3)]), [0]);
}

#[test]
fn ranges_go_as_in_rust() {
    let digits = |range: &str| {
        values::<i64>(
            &format!("let mut d = 0; for i in {range} {{ d = 10 * d + i }}; d + 0 * n"),
            &[&scalar(7i64)],
        )[0]
    };
    assert_eq!(digits("1..n"), 123456);
    assert_eq!(digits("1..=n"), 1234567);
    assert_eq!(digits("(1..n).rev()"), 654321);
    assert_eq!(digits("(1..=n).step_by(3)"), 147);
    assert_eq!(digits("(1..n).rev().step_by(n - 5)"), 642);
    assert_eq!(digits("(n..2).rev().step_by(2)"), 0);
    assert_eq!(digits("[4, 0, n]"), 407);
    assert_eq!(digits("(4, 1i32, n)"), 417);
}

#[test]
fn exits_leave_the_innermost_loop_or_the_function() {
    let text = "
        fn find(A, wanted) {
            let mut skipped = 0
            for i in 0..len(A) {
                if A[i, 0] < 0 { skipped += 1; continue }
                for j in 0..len(A, 1) {
                    if A[i, j] == 0 { break }
                    if A[i, j] == wanted { return 100 * i + 10 * j + skipped }
                }
            }
            return -1
        }
        y[k] = find(A, wanted[k])";
    let a = tensor(&[1, 0, 5, -1, 5, 5, 2, 3, 5], &[3, 3]);
    assert_eq!(values::<i64>(text, &[&a, &vector(&[1, 5, 3, 9])]), [0, 221, 211, -1]);
    let endless =
        "fn root(n) { let mut r = 0; loop { if r * r >= n { return r }; r += 1 } }; root(n)";
    assert_eq!(values::<i64>(endless, &[&scalar(50)]), [8]);
    let unrolled = "let mut s = 0; for v in (a, 2, 3, 4) { if v == 2 { continue }; if s > 3 { break }; s += v }; s";
    assert_eq!(values::<i64>(unrolled, &[&scalar(1)]), [4]);
    assert_eq!(values::<i64>(unrolled, &[&scalar(2)]), [7]);
}

#[test]
fn many_early_returns_do_not_nest() {
    let cases: String = (0..400).map(|n| format!("if n == {n} {{ return {} }}\n", n * n)).collect();
    assert_eq!(
        values::<i64>(&format!("fn f(n) {{ {cases} 0 }}; f(n)"), &[&scalar(377)]),
        [377 * 377]
    );
}

#[test]
fn a_variable_takes_the_type_that_holds_all_its_values() {
    let (narrow, integers) = (vector(&[1f32, 2.0]), vector(&[1, 2]));
    assert_eq!(eval("let mut s = 0; for v in x { s += v }; s", &[&narrow]).dtype(), F32);
    assert_eq!(eval("let mut s = 0.0; for v in x { s += v }; s", &[&integers]).dtype(), F64);
    assert_eq!(
        eval("let (mut a, mut b) = (0.0, 1.0); for v in x { a = b; b = v }; a", &[&narrow]).dtype(),
        F32
    );
    assert_eq!(values::<f64>("let mut a = 0.5; a = 1; a / 2", &[]), [0.5]);
    assert_eq!(values::<f64>("let mut a: f64 = 3; a = 1; a / 2", &[]), [0.5]);
    assert_eq!(
        values::<f64>("let mut y = x; for i in 0..1 { y[i] = 0.5 }; y", &[&integers]),
        [0.5, 2.0]
    );
    // The literal 0 is not the counter's only value, so it must not be built in.
    assert_eq!(
        values::<i64>(
            "let mut k = 0; let mut s = 0; while k < 3 { if k > 0 { s += (5, 6)[k - 1] }; k += 1 }; s",
            &[]
        ),
        [11]
    );
}

#[test]
fn tensors_are_values() {
    let x = vector(&[1, 2, 3]);
    assert_eq!(
        values::<i32>("let mut y = x; y[0] = 9; let z = y; y[1] = 8; 100 * x + 10 * z + y", &[&x]),
        [199, 228, 333]
    );
    assert_eq!(values::<i32>("fn bump(mut v) { v[0] += 1; v }; bump(x) - x", &[&x]), [1, 0, 0]);
    assert_eq!(values::<i32>("y = x; (y[0], y[2]) = (y[2], y[0]); y", &[&x]), [3, 2, 1]);
    assert_eq!(eval("[[0.0; 3]; 2]", &[]).shape(), [2, 3]);
    let growing = "let mut y = [1]; for _ in 0..n { y[i] = pad(y[i], 0) + pad(y[i-1], 0) for i in 0..len(y); let z[i] = pad(y[i], 1) for i in 0..=len(y); y = z }; y";
    assert_eq!(values::<i64>(growing, &[&scalar(4)]), [1, 4, 6, 4, 1]);
    assert_eq!(
        values::<f64>("[[1, 2], [3, a]] * [10, 100]", &[&scalar(0.5)]),
        [10.0, 200.0, 30.0, 50.0]
    );
}

#[test]
fn an_insertion_sort_runs_in_the_callers_buffer() {
    let text = "for i in 1..len(x) { let mut j = i; while j > 0 && x[j-1] > x[j] { (x[j-1], x[j]) = (x[j], x[j-1]); j -= 1 } }; x";
    let suite = Suite::new(&Jit::new().unwrap(), text, Match::Exact);
    let mut data: Vec<i32> = (0..70).map(|n| n * 37 % 41).collect();
    let sorted = suite.check_update(&[], &vector(&data)).unwrap();
    assert_eq!(
        suite
            .check_buffer(&mut fastrand::Rng::with_seed(1), &[], Some(&vector(&data)))
            .to_vec::<i32>()
            .unwrap(),
        sorted.to_vec::<i32>().unwrap()
    );
    let plan = suite.kernel().show(Stage::Loops, (), InOut(&mut data)).unwrap();
    assert!(!plan.contains("scratch"), "{plan}");
    data.sort();
    assert_eq!(sorted.to_vec::<i32>().unwrap(), data);
}

#[test]
fn loops_that_are_maps_or_reductions_are_vectorised() {
    let (jit, x) = (Jit::new().unwrap(), vec![1.0; 64]);
    for (text, is_vector) in [
        ("let mut s = 0.0; for i in 0..len(x) { s += x[i] * x[i] }; s", true),
        ("let mut s = -inf; for v in x { if v > 0 { s = max(s, v) } }; s", true),
        ("let mut y = x; for i in 0..len(x) { let t = x[i] + 1; y[i] = t * t }; y", true),
        ("let mut s = 0.0; let mut i = 0; while i < len(x) { s += x[i]; i += 1 }; s", true),
        ("let mut s = 0.0; for i in 0..len(x) { s = 0.5 * s + x[i] }; s", false),
    ] {
        let plan =
            jit.kernel(text).unwrap().show(Stage::Loops, &x, &mut Tensor::default()).unwrap();
        assert_eq!(plan.contains("vector"), is_vector, "{text}\n{plan}");
    }
}

#[test]
fn several_results_become_several_outputs() {
    let jit = Jit::new().unwrap();
    let bounds = "fn bounds(x) { let low min= x[i]; let high max= x[i]; (low, high) }";
    for last in ["bounds(x)", "(a, b) = bounds(x)", "let pair = bounds(x); (pair.0, pair.1)"] {
        let (mut low, mut high) = (0, 0);
        jit.kernel(format!("{bounds}; {last}"))
            .unwrap()
            .run(&[4, -1, 7], (&mut low, &mut high))
            .unwrap();
        assert_eq!((low, high), (-1, 7), "{last}");
    }
}

#[test]
fn scans_run_along_any_axis() {
    let a = tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]);
    assert_eq!(values::<i64>("c[i,j] += A[i,j] scan j", &[&a]), [1, 3, 6, 4, 9, 15]);
    assert_eq!(values::<i64>("c[i,j] *= A[i,j] scan i", &[&a]), [1, 2, 3, 4, 10, 18]);
    assert_eq!(values::<i64>("c[j,i] -= A[i,j] scan j", &[&a]), [1, 4, -1, -1, -4, -7]);
    assert_eq!(values::<i64>("c[i] += x[i] > 1 scan i", &[&vector(&[2, 0, 3])]), [1, 1, 2]);
    assert_eq!(values::<i32>("c[i] max= x[i] scan i", &[&vector::<i32>(&[])]), [0; 0]);
    let recurrence =
        "fn then((a, b), (c, d)) = (a * c, b * c + d); (_[i], y[i]) then= (0.5, x[i]) scan i; y";
    assert_eq!(values::<f64>(recurrence, &[&vector(&[8.0, 2.0, 1.0])]), [8.0, 6.0, 4.0]);
}

#[test]
fn reducers_take_tuples() {
    let a = tensor(
        &[3.0, 1.0, 1.0, f64::INFINITY, f64::INFINITY, f64::INFINITY, 0.0, f64::NAN, f64::NAN],
        &[3, 3],
    );
    assert_eq!(values::<i64>("(_[i], at[i]) argmin= (A[i,j], j); at", &[&a]), [1, 0, 1]);
    assert_eq!(values::<i64>("best argmax= (x[i], i); best.1", &[&vector(&[2u8, 9, 9])]), [1]);
    let sparse = tensor(&[2.0, 0.0, -1.0, 0.0], &[2, 2]).view().to_format(&Format::csc()).unwrap();
    assert_eq!(values::<i64>("(_[i], at[i]) argmin= (A[i,j], j); at", &[&sparse]), [1, 0]);
    let variance = "
        #[associative, identity(0, 0, 0)]
        fn pool((n, a, s): (f64, f64, f64), (m, b, t): (f64, f64, f64)) {
            let (count, gap) = (n + m, b - a)
            (count, a + gap * m / count, s + t + gap * gap * n * m / count)
        }
        (n, mean, squares) pool= (1, x[i], 0)
        squares / n";
    assert_eq!(
        values::<f64>(variance, &[&vector(&[1e9 + 2.0, 1e9 + 4.0, 1e9 + 6.0, 1e9 + 8.0])]),
        [5.0]
    );
    assert_eq!(values::<i64>("(s, t) += (x[i], x[i] * x[i]); t - s", &[&vector(&[1, 2, 3])]), [8]);
}

#[test]
fn an_index_statement_can_hold_loops_and_statements() {
    let a = tensor(&[1, 2, 3, 4, 5, 6], &[2, 3]);
    assert_eq!(
        values::<i64>("y[i] = { let mut s = 0; for j in 0..=i { s += A[i,j] }; s }", &[&a]),
        [1, 9]
    );
    assert_eq!(values::<i64>("y[i] = { let s += A[i,j]; s * s }", &[&a]), [36, 225]);
    let own_tensor = "y[i] = { let mut w = [1; 2]; w[i] = A[i,2]; w[0] * w[i] } for i in 0..2";
    assert_eq!(values::<i64>(own_tensor, &[&a]), [9, 6]);
    let normalise = "fn norm(v) { let s += v[i] * v[i]; sqrt(s) }; y[i] = x[i] / norm(x)";
    assert_eq!(values::<f64>(normalise, &[&vector(&[3.0, 4.0])]), [0.6, 0.8]);
    let typed = Jit::new()
        .unwrap()
        .kernel(normalise)
        .unwrap()
        .show(Stage::Typed, &[1.0], &mut [0.0])
        .unwrap();
    assert!(!typed.contains("invoke"), "the norm is computed once\n{typed}");
}

#[test]
fn sparse_tensors_stay_sparse_in_loops() {
    let n = 200_000;
    let path =
        Tensor::from_entries(&[n, n], &Format::csr(), (1..n).map(|i| ([i, i - 1], 1.0))).unwrap();
    let text = "let mut B = A; for _ in 0..3 { let C[i,k] += B[i,j] * A[j,k]; B = if len(A) > 1 { C } else { B } }; B";
    let power =
        Jit::new().unwrap().kernel_with(text, &Options::new()).unwrap().eval(&path).unwrap();
    assert_eq!(power.view().data::<f64>().unwrap().len(), n - 4);
    assert_eq!(power.view().get(&[9, 5]).unwrap().to_f64(), 1.0);
}
