//! Lazy arrays.

pub mod generated;
mod graphs;
mod operations;
mod plans;

use redpoll::array::Array;
use redpoll::{Jit, Result, Tensor};

use crate::support::*;

/// The interpreter's result, with which every back end must agree, and so must the array's shape.
#[track_caller]
fn checked(jit: &Jit, array: &Array, how: Match, context: &dyn Fn() -> String) -> Result<Tensor> {
    let mut expected = Tensor::default();
    let verdict = jit.compile((), array).and_then(|function| function.interpret((), &mut expected));
    for (name, options) in configurations() {
        match (jit.freeze_with(array, &options), &verdict) {
            (Ok(actual), Ok(())) => assert_matches(&actual.view(), &expected.view(), how, &|| {
                format!("{name}: {}", context())
            }),
            (Err(error), Err(wanted)) => {
                assert_eq!(error.kind(), wanted.kind(), "{name}: {}", context())
            }
            (actual, _) => {
                panic!("{name} gives {actual:?}, but the interpreter {verdict:?}: {}", context())
            }
        }
    }
    verdict.inspect_err(|error| {
        assert_ne!(error.kind(), redpoll::ErrorKind::Internal, "{error}: {}", context())
    })?;
    assert_eq!(
        array.shape().unwrap(),
        expected.shape().iter().map(|&extent| extent.into()).collect::<Vec<_>>(),
        "{}",
        context()
    );
    Ok(expected)
}
