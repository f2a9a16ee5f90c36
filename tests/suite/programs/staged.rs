//! Staged operators and rewrite rules.

use std::sync::Arc;

use parking_lot::Mutex;
use redpoll::{Arg, Batch, DType, ErrorKind, Format, Function, Jit, Literal, Property, Stage};

use super::*;

#[test]
fn a_generator_runs_once_for_each_case() {
    let (jit, cases) = (Jit::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let seen = cases.clone();
    let total = Batch::new().define_staged("total", move |case| {
        seen.lock().push(case.args().to_vec());
        let &[Arg::Tensor { rank, .. }, _] = case.args() else {
            return Function::parse("|x, k| k * x");
        };
        let indices: Vec<_> = (0..rank).map(|axis| format!("i{axis}")).collect();
        Function::parse(&format!("|x, k| {{ let s += x[{}]; k * s }}", indices.join(", ")))
    });
    jit.apply(total).unwrap();
    let (dense, suite) = (
        tensor(&[1, 0, 3, 4], &[2, 2]),
        Suite::new(&jit, "total(A, 2) + total(A, 2)", Match::Exact),
    );
    for a in [&dense, &dense.view().to_format(&Format::csr()).unwrap(), &scalar(8), &dense] {
        assert_eq!(elements(&suite.run(&[a]).unwrap().view())[0].to_f64(), 32.0);
    }
    let cases = cases.lock();
    assert_eq!(cases.len(), 3);
    assert!(
        matches!(&cases[1][0], Arg::Tensor { dtype: DType::I32, rank: 2, format: Some(format), .. } if *format == Format::csr()),
        "{cases:?}"
    );
    assert_eq!(cases[2], [Arg::Scalar(DType::I32), Arg::Constant(Literal::Int(2))]);
}

#[test]
fn what_a_generator_looks_up_is_a_dependency() {
    let jit = Jit::new().unwrap();
    let pick =
        Batch::new().define_staged("pick", |case| match case.lookup("fast", &[DType::F64]) {
            None => Function::parse("|x| slow(x)"),
            Some(properties) if properties.contains(&Property::Involution) => {
                Function::parse("|x| x")
            }
            Some(_) => Function::parse("|x| fast(x)"),
        });
    jit.apply(pick.define("fn slow(x) = x + 1")).unwrap();
    let mut formula = jit.formula::<f64, f64>("pick(x)").unwrap();
    assert_eq!(formula.call(5.0).unwrap(), 6.0);
    for (change, stale, result) in [
        (Batch::new().redefine("fn slow(x) = x + 2"), 1, 7.0),
        (Batch::new().define("fn other(x) = x"), 0, 7.0),
        (Batch::new().define("fn fast(x: f64) = -x"), 1, -5.0),
        (Batch::new().declare("fast", [Property::Involution]), 1, 5.0),
    ] {
        jit.apply(change).unwrap();
        assert_eq!((jit.refresh().stale.len(), formula.call(5.0).unwrap()), (stale, result));
    }
}

#[test]
fn a_generator_that_panics_is_an_error() {
    let jit = Jit::new().unwrap();
    let picky = Batch::new().define_staged("picky", |case| {
        assert!(case.args().len() == 1, "one, please");
        Function::parse("|x: f64| x")
    });
    jit.apply(picky).unwrap();
    let error = jit.formula::<f64, f64>("picky(x, x)").unwrap_err();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Panic, "the generator of `picky` panicked: one, please")
    );
    assert_eq!(jit.formula::<f64, f64>("picky((x, x))").unwrap_err().kind(), ErrorKind::Type);
    assert_eq!(jit.formula::<f64, f64>("picky(x)").unwrap().call(2.0).unwrap(), 2.0);
}

#[test]
fn rules_rewrite_calls() {
    let jit = Jit::new().unwrap();
    jit.define("fn flip(A) { let B[i,j] = A[j,i]; B }; fn mark(x) = x").unwrap();
    jit.define("rule log(exp(x)) = x; rule log(1 + x) = log1p(x); rule x - x = 0; rule flip(flip(A)) = A; rule mark(x) = mark(x) + 1").unwrap();
    let at = |text: &str, x: f64| {
        Suite::new(&jit, text, Match::Exact).run(&[&scalar(x)]).unwrap().to_vec::<f64>().unwrap()[0]
    };
    assert_eq!(at("log(exp(x))", 1000.0), 1000.0);
    assert_eq!(at("let e = exp(x); log(e)", 1000.0), 1000.0);
    assert_eq!(at("y[i] = log(exp(x + i)) for i in 0..1", 1000.0), 1000.0);
    assert_eq!(at("log(exp([x, 1]))[0]", 1000.0), 1000.0);
    assert_eq!(at("let v = [x; 2]; (v - v)[1]", f64::INFINITY), 0.0);
    assert_eq!(at("log(1 + x)", 1e-30), 1e-30);
    assert_eq!(at("log(2 + x)", -1.0), 0.0);
    assert_eq!(at("x - x", f64::INFINITY), 0.0);
    assert_eq!(at("x - 2 * x", 1.0), -1.0);
    assert_eq!(at("mark(x)", 1.0), 2.0);
    let typed = jit
        .kernel("flip(flip(A))")
        .unwrap()
        .show(Stage::Transformed, &tensor(&[1.0], &[1, 1]), &mut Tensor::default())
        .unwrap();
    assert!(!typed.contains("[j, i]"), "{typed}");
}

#[test]
fn a_rule_is_part_of_the_world_and_ends_with_its_operators() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x + 1; fn g(x) = 2 * x").unwrap();
    let (mut both, _other) =
        (jit.formula::<i32, i32>("f(g(x))").unwrap(), jit.formula::<i32, i32>("g(x)").unwrap());
    jit.define("rule f(g(x)) = 100").unwrap();
    assert_eq!(both.call(1).unwrap(), 3);
    assert_eq!((jit.refresh().stale.len(), both.call(1).unwrap()), (1, 100));
    jit.redefine("fn g(x) = 3 * x").unwrap();
    jit.refresh();
    assert_eq!(both.call(1).unwrap(), 4);
}

#[test]
fn a_generator_may_write_its_function_by_tracing() {
    let jit = Jit::new().unwrap();
    let power = Batch::new().define_staged("raised", |case| {
        let &[_, Arg::Constant(Literal::Int(count))] = case.args() else { panic!("no constant") };
        Function::trace(|x: redpoll::trace::Val<f64>, _: redpoll::trace::Val<i64>| {
            (1..count).fold(x, |all, _| all * x)
        })
    });
    jit.apply(power).unwrap();
    assert_eq!(
        jit.formula::<f64, f64>("raised(x, 3) + raised(x, 2)").unwrap().call(2.0).unwrap(),
        12.0
    );
}
