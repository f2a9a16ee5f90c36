//! What a user writes first gives the right value or an error, with no option set.

mod arithmetic;
mod floats;
mod mistakes;
mod ordinary;

use redpoll::{Error, Jit, Scalar, Tensor};

use crate::support::*;

fn scalar(value: impl Into<Scalar>) -> Tensor {
    value.into().into()
}

/// The result of the interpreter, which every back end must share.
#[track_caller]
fn run(text: &str, inputs: &[&Tensor]) -> Result<Tensor, Error> {
    let jit = Jit::new().unwrap();
    jit.kernel(text)?;
    Suite::new(&jit, text, Match::Within(1e-6)).run(inputs)
}

#[track_caller]
fn assert_same(actual: &Tensor, expected: &Tensor, context: &str) {
    assert_matches(&actual.view(), &expected.view(), Match::Within(1e-14), &|| context.into());
}

#[track_caller]
fn gives(text: &str, inputs: &[&Tensor], expected: Tensor) {
    assert_same(
        &run(text, inputs).unwrap_or_else(|error| panic!("{text}: {error}")),
        &expected,
        text,
    );
}

/// The words must stand in the message or in its help.
#[track_caller]
fn says<T>(result: Result<T, Error>, words: &str) {
    let error = result.map(drop).expect_err(words).to_string();
    assert!(error.contains(words), "{error}");
}
