//! Tracing: it means what the same text means, and no value escapes unnoticed.

use std::cell::Cell;

use redpoll::trace::{Array, Callback, Val, branch, call, for_range, reduce, while_loop};
use redpoll::{Batch, ErrorKind, Format, Function, InOut, Jit, Options, Stage};

use super::*;

/// Checks a trace in every configuration against the text that it stands for.
#[track_caller]
fn means(traced: redpoll::Result<Function>, text: &str, inputs: &[&Tensor]) {
    let (jit, traced, expected) = (Jit::new().unwrap(), traced.unwrap(), eval(text, inputs));
    let inputs: Vec<&dyn redpoll::Input> = inputs.iter().map(|&input| input as _).collect();
    for (name, options) in configurations() {
        let actual = jit.kernel_with(&traced, &options).unwrap().eval(&inputs[..]).unwrap();
        assert_matches(&actual.view(), &expected.view(), Match::Within(1e-6), &|| {
            format!("{name}: {text}")
        });
    }
}

#[test]
fn operators_and_statements_mean_their_text() {
    let (a, x) = (tensor(&[1.0, 0.0, 3.0, 4.0], &[2, 2]), vector(&[0.5, 2.0]));
    means(
        Function::trace(|x: Val<f32>, n: Val<i32>| {
            (2.0 - x).exp().max(0.5) / (!n >> 1).cast::<f32>()
        }),
        "max(exp(2 - x), 0.5) / (!n >> 1) as f32",
        &[&scalar(1f32), &scalar(9)],
    );
    means(Function::trace(|x: Val| 2.5 * x * x + 1), "2.5 * x * x + 1", &[&scalar(3f32)]);
    means(Function::trace(|a: Array<f64>, x: Array<f64>| -(&a * &x) + 1.0), "1 - A * x", &[&a, &x]);
    let product = || {
        Function::trace(|a: Array<f64>, x: Array<f64>| {
            Array::from_reduction("add", .., .., |i, j| a.at((i, j)) * x.at(j))
        })
    };
    means(product(), "y[i] += A[i,j] * x[j]", &[&a, &x]);
    means(product(), "y[i] += A[i,j] * x[j]", &[&a.view().to_format(&Format::csr()).unwrap(), &x]);
    means(
        Function::trace(|x: Array| {
            Array::from_fn((..3, ..), |(i, j)| x.padded(j - i, 0) + x.at(j))
        }),
        "y[i,j] = pad(x[j-i], 0) + x[j] for i in 0..3",
        &[&x],
    );
    means(
        Function::trace(|x: Array<f64>| reduce("argmax", .., |i| (x.at(i), i)).1),
        "b argmax= (x[i], i); b.1",
        &[&x],
    );
}

#[test]
fn a_trace_gives_the_code_of_its_text() {
    let jit = Jit::new().unwrap();
    let traced = Function::trace(|x: Array<f64>, y: Array<f64>| {
        reduce("add", .., |i| (x.at(i) - y.at(i)).abs() * 2.0)
    })
    .unwrap();
    let size = |kernel: redpoll::Kernel| {
        kernel
            .show(Stage::Assembly, (&[1.0], &[1.0]), &mut 0.0)
            .unwrap()
            .lines()
            .filter(|line| !line.contains("nop"))
            .count()
    };
    assert_eq!(
        size(jit.kernel(&traced).unwrap()),
        size(jit.kernel("s += abs(x[i] - y[i]) * 2").unwrap())
    );
}

#[test]
fn branches_and_loops_are_staged_and_rusts_own_run_once() {
    let collatz = Function::trace(|n: Val<i64>| {
        while_loop(
            (n, Val::<i64>::new(0)),
            |(n, _)| n.ne(1),
            |(n, steps)| (branch((n % 2).eq(0), || n / 2, || 3 * n + 1), steps + 1),
        )
        .1
    });
    means(collatz, "n * 0 + 111", &[&scalar(27i64)]);
    means(
        Function::trace(|n: Val<i32>| branch(n.eq(0), || Val::new(0), || 10 / n)),
        "n",
        &[&scalar(0)],
    );
    let horner = Function::trace(|x: Val<f64>| {
        [3.0, 2.0, 1.0].into_iter().fold(Val::new(0.0), |sum: Val<f64>, c| sum * x + c)
    });
    means(horner, "3 * x * x + 2 * x + 1", &[&scalar(2.0)]);
    let running = Function::trace(|x: Array<i32>| {
        for_range(Val::new(1)..x.extent(0), x, |i, mut x| {
            x.set(i, x.at(i - 1) + x.at(i));
            x
        })
    });
    let (jit, mut data) = (Jit::new().unwrap(), [1, 2, 3]);
    let kernel = jit.kernel_with(&running.unwrap(), &Options::new().outputs(["arg0"])).unwrap();
    kernel.run((), InOut(&mut data)).unwrap();
    assert_eq!(data, [1, 3, 6]);
    assert!(!kernel.show(Stage::Loops, (), InOut(&mut data)).unwrap().contains("scratch"));
}

#[test]
fn traces_and_text_call_each_other() {
    let jit = Jit::new().unwrap();
    let half = Function::parse("|x| x / 2").unwrap();
    let step = Function::trace(|n: Val<i64>| {
        branch(n.le(0), || n, || call::<Val<i64>>("count", half.call::<Val<i64>>(n)))
    })
    .unwrap();
    jit.apply(Batch::new().define_as("step", &step).define("fn count(n) = 1 + step(n)")).unwrap();
    let mut count = jit.formula::<i64, i64>("count(n)").unwrap();
    assert_eq!(count.call(8).unwrap(), 5);
    jit.apply(Batch::new().redefine_as("step", &Function::trace(|n: Val<i64>| n).unwrap()))
        .unwrap();
    assert_eq!((jit.refresh().stale.len(), count.call(8).unwrap()), (1, 9));
}

#[test]
fn callbacks_carry_their_signature() {
    type Unary = Callback<Val<f64>, Val<f64>>;
    let (jit, square) = (Jit::new().unwrap(), Function::parse("|x| x * x").unwrap());
    let either = Function::trace(|f: Unary, x: Val<f64>| {
        branch(x.lt(0.0), || Unary::named("abs"), || f).call(x) + Unary::new(&square).call(x)
    })
    .unwrap();
    let kernel = jit.kernel(&either).unwrap();
    let at = |x: f64| kernel.eval((&square, x)).unwrap().to_vec::<f64>().unwrap()[0];
    assert_eq!((at(-3.0), at(3.0)), (12.0, 18.0));
    assert_eq!(
        kernel.eval((&Function::parse("|x| (x, x)").unwrap(), -1.0)).unwrap_err().kind(),
        ErrorKind::Type
    );
}

#[test]
fn a_value_that_escapes_is_an_error_that_names_its_line() {
    let (leak, line) = (Cell::new(None), line!());
    let from_loop = Function::trace(|x: Val<f64>| {
        let y = for_range(..3, x, |_, y| leak.replace(Some(y)).map_or(y, |_| x));
        y + leak.get().unwrap()
    });
    let error = from_loop.unwrap_err();
    assert!(
        error.message().contains("has ended")
            && error.to_string().contains(&format!("tracing.rs:{}", line + 3)),
        "{error}"
    );
    let from_arm = Function::trace(|x: Val<f64>| {
        branch(x.gt(0.0), || leak.replace(Some(x * x)).map_or(x, |_| x), || leak.get().unwrap())
    });
    assert!(from_arm.unwrap_err().message().contains("has ended"));
    for stray in [leak.get().unwrap(), Val::new(1.0)] {
        assert_eq!(
            Function::trace(|x: Val<f64>| x + stray).unwrap_err().message(),
            "this value was made outside the trace that uses it"
        );
    }
    assert_eq!(
        Function::trace(|x: Val<f64>| -> Val<f64> { panic!("{x:?}") }).unwrap_err().kind(),
        ErrorKind::Panic
    );
    let unknown = Function::trace(|x: Val<f64>| call::<Val<f64>>("nothing", x)).unwrap();
    let error = Jit::new().unwrap().kernel(&unknown).unwrap().eval(1.0).unwrap_err();
    assert!(error.to_string().contains(&format!("tracing.rs:{}", line!() - 2)), "{error}");
}

#[test]
fn long_and_shared_traces_take_linear_time() {
    let jit = Jit::new().unwrap();
    let long = Function::trace(|x: Val<i64>| (0..20_000).fold(x, |sum, _| sum + x)).unwrap();
    assert_eq!(jit.formula::<i64, i64>(&long).unwrap().call(2).unwrap(), 40_002);
    let shared = Function::trace(|x: Val<i64>| (0..60).fold(x, |sum, _| sum + sum)).unwrap();
    assert_eq!(jit.formula::<i64, i64>(&shared).unwrap().call(1).unwrap(), 1 << 60);
    fn nest(x: Val<f64>, depth: usize) -> Val<f64> {
        if depth == 0 { x } else { branch(x.gt(0.0), || nest(x, depth - 1), || x) }
    }
    assert_eq!(Function::trace(|x: Val<f64>| nest(x, 200)).unwrap_err().kind(), ErrorKind::Limit);
}
