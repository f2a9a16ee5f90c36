//! Users' operators on whole tensors.

use std::error::Error as _;
use std::num::ParseIntError;

use fastrand::Rng;
use redpoll::{Batch, DType, ErrorKind, Format, Jit, Options, Settings, Tensor, TensorFn};

use super::jit;
use crate::support::*;

/// The differences of neighbours, times a factor, and how many of them are negative.
fn steps(sign: f64) -> TensorFn {
    TensorFn::new("fn steps(x: f64[n], factor: f64) = ([0.0; n - 1], 0)", move |args, results| {
        let (x, factor) = (args[0].as_slice::<f64>()?, args[1].as_slice::<f64>()?[0]);
        for (step, pair) in results[0].as_mut_slice::<f64>()?.iter_mut().zip(x.windows(2)) {
            *step += sign * factor * (pair[1] - pair[0]);
        }
        results[1].as_mut_slice()?[0] =
            x.windows(2).filter(|pair| pair[1] < pair[0]).count() as i64;
        Ok(())
    })
}

#[test]
fn any_layout_and_format_arrives_dense_and_results_start_as_zeros() {
    let (jit, mut rng) = (jit(), Rng::with_seed(1));
    jit.define_tensor_fn(steps(1.0)).unwrap();
    for text in [
        "y = steps(x, 2).0",
        "(d, falls) = steps(x + 1, 2); y = d + falls",
        "y[i] = steps(x * i, i).1 for i in 0..3",
    ] {
        let suite = Suite::new(&jit, text, Match::Equal);
        for (dtype, n) in [(DType::F64, 0), (DType::F64, 9), (DType::I32, 20)] {
            let x = small(&mut rng, dtype, &[n]);
            suite.run(&[&x.to_format(&Format::coo()).unwrap()]).unwrap();
            let laid = Laid::scrambled(&mut rng, &x);
            suite.check_buffer(&mut rng, &[laid.view()], None);
        }
    }
    assert_eq!(
        jit.kernel("steps(x, 2)").unwrap().eval_all(&[1.0, 4.0, 3.0]).unwrap(),
        [vector(&[6.0, -2.0]), tensor(&[1i64], &[])]
    );
}

#[test]
fn a_sparse_argument_can_arrive_as_it_is() {
    let jit = jit();
    let stored = TensorFn::new("fn entry_count(A: _[..]) = 0", |args, results| {
        results[0].as_mut_slice()?[0] = args[0].entries().count() as i64;
        Ok(())
    });
    jit.define_tensor_fn(stored.sparse()).unwrap();
    let a =
        Tensor::from_entries(&[1 << 30, 1 << 30], &Format::dcsr(), [([7, 9], 2.0), ([8, 3], -1.0)])
            .unwrap();
    assert_eq!(
        jit.kernel("entry_count(A) + 10 * entry_count(2 * A)")
            .unwrap()
            .eval(&a)
            .unwrap()
            .as_slice::<i64>()
            .unwrap(),
        [22]
    );
}

#[test]
fn a_rule_gives_the_derivative_and_a_redefinition_makes_kernels_stale() {
    let (jit, x) = (jit(), vector(&[1.0, 4.0, 3.0]));
    jit.define_tensor_fn(steps(1.0)).unwrap();
    let kernel = jit.kernel("let d = steps(x, k).0; s += d[i] ** 3").unwrap();
    let error = kernel.check_derivatives(["x"], (&x, 2.0)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Derivative && error.message().contains("`steps`"),
        "{error}"
    );
    let rule = "derivative steps(x, factor) -> y, dy = {
        let (w, d) = (dy.0, steps(x, 1).0)
        let dx[i] = factor * (pad(w[i-1], 0) - pad(w[i], 0)) for i in 0..len(x)
        let dk += w[i] * d[i]
        (dx, dk) }";
    jit.define(rule).unwrap();
    jit.refresh();
    kernel.check_derivatives(["x", "k"], (&x, 2.0)).unwrap();
    kernel.grad(["x"]).unwrap().check_derivatives(["x", "k"], (&x, 2.0)).unwrap();
    jit.redefine_tensor_fn(steps(-1.0)).unwrap();
    assert_eq!(kernel.eval((&x, 1.0)).unwrap().as_slice::<f64>().unwrap(), [26.0]);
    jit.refresh();
    assert_eq!(kernel.eval((&x, 1.0)).unwrap().as_slice::<f64>().unwrap(), [-26.0]);
}

#[test]
fn failures_and_panics_are_errors_at_the_call() {
    let jit = jit();
    let picky = TensorFn::new("fn picky(x: i32[n]) = x", |args, results| {
        match args[0].as_slice::<i32>()? {
            [] => panic!("nothing"),
            [0] => Ok("zero".parse::<i32>().map(drop)?),
            [1] => Ok(results[0].as_mut_slice::<f64>().map(drop)?),
            _ => Ok(()),
        }
    });
    jit.define_tensor_fn(picky).unwrap();
    let kernel = jit.kernel("y = 1 + picky(x)").unwrap();
    let errors = [&[][..], &[0], &[1]].map(|x| kernel.eval(x).unwrap_err());
    assert_eq!(
        errors.each_ref().map(|error| (error.kind(), error.position())),
        [ErrorKind::Panic, ErrorKind::Operator, ErrorKind::Type].map(|kind| (kind, Some((1, 9))))
    );
    assert!(errors[1].source().unwrap().is::<ParseIntError>());
    assert_eq!(kernel.eval(&[5, 5]).unwrap(), vector(&[1, 1]));
    for rule in ["|x| x", "fn broken(x", ""] {
        assert_eq!(
            jit.define_tensor_fn(TensorFn::new(rule, |_, _| Ok(()))).unwrap_err().kind(),
            ErrorKind::Syntax,
            "{rule}"
        );
    }
    jit.define_tensor_fn(TensorFn::new("fn apply(f, x) = x", |_, _| Ok(()))).unwrap();
    assert_eq!(
        jit.kernel("apply(@exp, x)").unwrap().eval(1.0).unwrap_err().kind(),
        ErrorKind::Type
    );
}

#[test]
fn only_one_with_a_version_is_kept_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let runs = [(1.0, None), (-1.0, None), (1.0, Some("1")), (1.0, Some("1")), (-1.0, Some("2"))]
        .map(|(sign, version)| {
            let (jit, batch) = (
                Jit::new_with(&Settings::new().disk_cache(folder.path())).unwrap(),
                Batch::new().define_tensor_fn(steps(sign)),
            );
            jit.apply(
                version.into_iter().fold(batch, |batch, version| batch.version("steps", version)),
            )
            .unwrap();
            assert_eq!(
                jit.kernel_with("steps(x, 1).0", &Options::new())
                    .unwrap()
                    .eval(&[0.0, 1.0])
                    .unwrap(),
                vector(&[sign])
            );
            jit.cache_stats().loads
        });
    assert_eq!(runs, [0, 0, 0, 1, 0]);
}
