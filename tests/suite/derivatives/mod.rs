//! Derivatives: against finite differences, each other and closed forms, and in every configuration.

mod forms;
mod generated;

use fastrand::Rng;
use redpoll::{DType, Input, Kernel, Tensor};

use crate::support::{Suite, filled};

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

/// Checks the first and second derivatives of a scalar in `chosen`. Both modes, and both over the gradient,
/// must agree with differences and with each other. Every back end must agree with the interpreter.
#[track_caller]
fn check_twice(suite: &Suite, chosen: &[&str], inputs: &[&Tensor], text: &str) {
    let check = |kernel: &Kernel| {
        kernel
            .check_derivatives(chosen, &arguments(inputs))
            .unwrap_or_else(|error| panic!("{error:?}\n{kernel:?}\n{text}"))
    };
    let gradient = suite.derived(|kernel| kernel.value_and_grad(chosen));
    gradient.run(inputs).unwrap_or_else(|error| panic!("{error:?}\n{text}"));
    check(suite.kernel());
    check(gradient.kernel());
}
