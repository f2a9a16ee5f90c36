//! Derivatives: against finite differences, each other and closed forms, and in every configuration.

mod arrays;
mod errors;
mod forms;
pub mod generated;
mod language;
mod patterns;
mod pitfalls;
mod rules;
mod sparse;

use fastrand::Rng;
use redpoll::{DType, Input, Jit, Kernel, Tensor};

use crate::support::{Match, Suite, filled};

/// Numbers in general position, away from zero.
fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    filled(DType::F64, shape, || (0.2 + rng.f64()) * if rng.bool() { 1.0 } else { -1.0 })
}

fn arguments<'a>(inputs: &[&'a Tensor]) -> Vec<&'a dyn Input> {
    inputs.iter().map(|&input| input as _).collect()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.to_vec().unwrap()
}

/// The elements of a kernel's one output, which every back end gives as the interpreter does.
#[track_caller]
fn eval(jit: &Jit, text: &str, inputs: &[&Tensor]) -> Vec<f64> {
    numbers(
        &Suite::new(jit, text, Match::Within(1e-12))
            .run(inputs)
            .unwrap_or_else(|error| panic!("{error:?}")),
    )
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], context: &str) {
    let is_close =
        |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-11 * b.abs().max(1.0) && b.is_finite();
    assert!(
        actual.len() == expected.len() && actual.iter().zip(expected).all(is_close),
        "{actual:?} is not {expected:?}: {context}"
    );
}

/// Checks kernels that have no input.
#[track_caller]
fn assert_values(jit: &Jit, cases: &[(&str, &[f64])]) {
    cases.iter().for_each(|(text, expected)| assert_close(&eval(jit, text, &[]), expected, text));
}

/// Checks the first and second derivatives of a scalar in `chosen`. Both modes, and both over the gradient,
/// must agree with differences and with each other. Every back end must agree with the interpreter.
#[track_caller]
fn check_twice(suite: &Suite, chosen: &[&str], inputs: &[&Tensor], text: &str) {
    let check = |kernel: &Kernel| {
        kernel
            .check_derivatives(chosen, &arguments(inputs)[..])
            .unwrap_or_else(|error| panic!("{error:?}\n{kernel:?}\n{text}"))
    };
    let gradient = suite.derived(|kernel| kernel.value_and_grad(chosen));
    gradient.run(inputs).unwrap_or_else(|error| panic!("{error:?}\n{text}"));
    check(suite.kernel());
    check(gradient.kernel());
}
