//! Typed, generic, variadic and recursive functions, and functions as values.

use redpoll::DType::*;
use redpoll::{ErrorKind, Format, Function, Jit, Options};

use super::*;

#[test]
fn type_parameters_and_extents_have_names() {
    let dot = "fn dot<T>(x: T[n], y: T[n]) -> T { let s += x[i] * y[i]; s / n as T }; dot(x, y)";
    let (narrow, wide) = (vector(&[1f32, 3.0]), vector(&[2.0, 2.0]));
    assert_eq!(values::<f32>(dot, &[&narrow, &narrow]), [5.0]);
    assert_eq!(values::<f64>(dot, &[&narrow, &wide]), [4.0]);
    let error = Suite::new(&Jit::new().unwrap(), dot, Match::Exact)
        .run(&[&narrow, &vector(&[1f32])])
        .unwrap_err();
    assert_eq!(error.message(), "axis 0 of `y` of `dot` has the extent 1, but should have 2");
    assert_eq!(
        values::<i64>("fn size(A: _[r, c]) = r * c; size(A)", &[&tensor(&[0; 6], &[2, 3])]),
        [6]
    );
    assert_eq!(values::<f64>("fn first(x: f64[n], n) = x[n - 1]; first(x, 2)", &[&wide]), [2.0]);
}

#[test]
fn overloads_go_by_rank_and_structure() {
    let text = "
        fn kind(x: f64) = 0; fn kind(x: f64[_]) = 1; fn kind(x: f64[..]) = 2
        fn kind((a, b)) = 3; fn kind(f: fn(f64) -> f64) = 4; fn kind(..rest) = 5
        [kind(1.0), kind([1.0]), kind([[1.0]]), kind((1, 2)), kind(@sin), kind(1, 2), kind()]";
    assert_eq!(values::<i64>(text, &[]), [0, 1, 2, 3, 4, 5, 5]);
}

#[test]
fn variadic_functions_take_any_number() {
    let by_loop = "fn total(..xs) { let mut s = 0; for x in xs { s += x }; s / len(xs) }; total(a, 2, ..(3, 6))";
    assert_eq!(values::<f32>(by_loop, &[&scalar(1f32)]), [3.0]);
    let by_recursion = "fn horner(x, c) = c; fn horner(x, c, d, ..rest) = c + x * horner(x, d, ..rest); horner(x, 1, 2, 3)";
    assert_eq!(values::<i32>(by_recursion, &[&scalar(10)]), [321]);
}

#[test]
fn operators_apply_to_each_element_of_tuples_and_tensors() {
    assert_eq!(values::<f64>("let (a, b) = (1, x) + 0.5 * (2, 4); a * b", &[&scalar(1.0)]), [6.0]);
    let (a, x) = (tensor(&[1, 2, 3, 4], &[2, 2]), vector(&[10, 20]));
    assert_eq!(values::<i32>("where(A > 2, A * x, -1)", &[&a, &x]), [-1, -1, 30, 80]);
    assert_eq!(eval("sqrt(x as f32)", &[&x]).dtype(), F32);
}

#[test]
fn functions_can_recurse() {
    assert_eq!(
        values::<i32>(
            "fn fib(n) = if n < 2 { n } else { fib(n - 1) + fib(n - 2) }; y[i] = fib(x[i])",
            &[&vector(&[0, 1, 10, 15])]
        ),
        [0, 1, 55, 610]
    );
    let ackermann = "fn ack(m, n) = if m == 0 { n + 1 } else if n == 0 { ack(m - 1, 1) } else { ack(m - 1, ack(m, n - 1)) }; ack(2, 3)";
    assert_eq!(values::<i64>(ackermann, &[]), [9]);
    let mutual = "fn even(n) = n == 0 || odd(n - 1); fn odd(n) = n != 0 && even(n - 1); even(n)";
    assert_eq!(values::<bool>(mutual, &[&scalar(101)]), [false]);
    assert_eq!(
        values::<f32>(
            "fn power(x, n) = if n == 0 { 1 } else { x * power(x, n - 1) }; power(x, 3)",
            &[&scalar(0.5f32)]
        ),
        [0.125]
    );
    let walk = "fn depth(A, v) { let mut best = 0; for w in 0..len(A) { if A[v, w] != 0 { best max= 1 + depth(A, w) } }; best }; depth(A, 0)";
    let graph =
        tensor(&[0, 1, 1, 0, 0, 1, 0, 0, 0], &[3, 3]).view().to_format(&Format::csr()).unwrap();
    assert_eq!(values::<i64>(walk, &[&graph]), [2]);
}

#[test]
fn a_recursion_can_pass_tensors_up_and_down() {
    let quicksort = "
        fn sort(mut x, low, high) {
            if high - low < 2 { return x }
            let mut split = low
            for i in low..high - 1 {
                if x[i] < x[high - 1] { (x[i], x[split]) = (x[split], x[i]); split += 1 }
            }
            (x[split], x[high - 1]) = (x[high - 1], x[split])
            sort(sort(x, low, split), split + 1, high)
        }
        sort(x, 0, len(x))";
    let mut data: Vec<i32> = (0..100).map(|n| n * 37 % 53).collect();
    let sorted = values::<i32>(quicksort, &[&vector(&data)]);
    data.sort();
    assert_eq!(sorted, data);
}

#[test]
fn functions_are_values() {
    assert_eq!(
        values::<f64>(
            "fn twice(f, x) = f(f(x)); twice(|v| a * v, twice(@sqrt, 16.0))",
            &[&scalar(3.0)]
        ),
        [18.0]
    );
    assert_eq!(
        values::<i64>(
            "fn adder(n) = |x| x + n; let f = adder(k); f(1) * adder(10)(1)",
            &[&scalar(2i64)]
        ),
        [33]
    );
    assert_eq!(values::<i64>("let mut a = 1; let f = || a; a = 2; 10 * f() + a", &[]), [12]);
    assert_eq!(
        values::<i32>(
            "fn fold(f, x) { let mut s = 0; s f= x[i]; s }; fold(|s, v| s * base + v, x)",
            &[&scalar(10), &vector(&[1, 2, 3])]
        ),
        [123]
    );
    assert_eq!(
        values::<i32>("fn fold(f, x) { let s f= x[i]; s }; fold(@max, x)", &[&vector(&[1, 7, 3])]),
        [7]
    );
}

#[test]
fn a_function_can_be_chosen_at_run_time() {
    let machine = "
        fn double(x) = 2 * x
        let table: (fn(f64) -> f64, fn(f64) -> f64, fn(f64) -> f64) = (double, @sqrt, |v| v + shift)
        let mut value = 2.0
        for op in code { value = table[op](value) }
        value";
    let suite = Suite::new(&Jit::new().unwrap(), machine, Match::Exact);
    assert_eq!(
        suite.run(&[&scalar(5.0), &vector(&[0, 2, 1, 0])]).unwrap().to_vec::<f64>().unwrap(),
        [6.0]
    );
    assert_eq!(
        suite.run(&[&scalar(5.0), &vector(&[3])]).unwrap_err().message(),
        "position 3 is out of range for a tuple of 3"
    );
    let carried =
        "let mut f = @neg; let mut s = 0; for v in x { s += f(v); if v > 1 { f = |w| w * v } }; s";
    assert_eq!(values::<i64>(carried, &[&vector(&[1, 2, 3, 1])]), [-1 - 2 + 6 + 3]);
}

#[test]
fn a_function_that_is_passed_runs_in_its_callers_world() {
    let jit = Jit::new().unwrap();
    jit.define("fn gain(x) = 2 * x").unwrap();
    let (apply, function) = (
        || jit.kernel_with("f(x)", &Options::new().inputs(["f", "x"])).unwrap(),
        jit.function("|x: f64| gain(x)").unwrap(),
    );
    let at = |kernel: &redpoll::Kernel, function: &Function| {
        kernel.eval((function, 1.0)).unwrap().to_vec::<f64>().unwrap()[0]
    };
    let old = apply();
    jit.redefine("fn gain(x) = 3 * x").unwrap();
    assert_eq!((at(&old, &function), at(&apply(), &function)), (2.0, 3.0));
    assert_eq!(at(&old, &Function::parse("fn gain(x) = 7 * x; |x| gain(x)").unwrap()), 7.0);
    let compiles = jit.cache_stats().compiles;
    assert_eq!(at(&old, &Function::parse("|x: f64| gain(x)").unwrap()), 2.0);
    assert_eq!(jit.cache_stats().compiles, compiles);
    jit.refresh();
    assert_eq!(at(&old, &function), 3.0);
    assert_eq!(old.eval((true, 1.0)).unwrap_err().kind(), ErrorKind::UnknownOperator);
}

#[test]
fn a_function_can_be_a_kernel() {
    let (jit, axpy) =
        (Jit::new().unwrap(), Function::parse("fn axpy(a, x, y) = a * x + y").unwrap());
    let mut y = [1.0, 1.0];
    jit.kernel_with(&axpy, &Options::new().outputs(["y"]).constant("a", 2))
        .unwrap()
        .run(&[1.0, 2.0], redpoll::InOut(&mut y))
        .unwrap();
    assert_eq!(y, [3.0, 5.0]);
    assert_eq!(jit.formula::<[i32; 3], i32>(&axpy).unwrap().call([2, 3, 4]).unwrap(), 10);
}

#[test]
fn properties_in_text_are_tried_and_used() {
    let jit = Jit::new().unwrap();
    jit.define(
        "#[associative, commutative, identity(0)] fn either(a: f64, b: f64) = a + b - a * b",
    )
    .unwrap();
    let kernel = jit.kernel("s either= x[i]").unwrap();
    assert_eq!(kernel.eval(&[0.5, 0.5]).unwrap().to_vec::<f64>().unwrap(), [0.75]);
    assert!(kernel.show(redpoll::Stage::Loops, &[0.5], &mut 0.0).unwrap().contains("vector"));
    let gcd = "#[associative, commutative, identity(0)] fn gcd(a: u32, b: u32) = if b == 0 { a } else { gcd(b, a % b) }; g gcd= x[i]";
    assert_eq!(values::<u32>(gcd, &[&vector(&[12u32, 18, 42])]), [6]);
}
