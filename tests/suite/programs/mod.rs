//! Whole programs: functions, control flow, tracing and overlays.

mod control;
mod errors;
mod functions;
pub mod generated;
pub mod generator;
mod library;
mod limits;
mod overlays;
mod staged;
mod tracing;

use redpoll::{Element, Jit, Tensor};

use crate::support::*;

/// The first output, on which the interpreter and every back end agree.
#[track_caller]
fn eval(text: &str, inputs: &[&Tensor]) -> Tensor {
    let result = Suite::new(&Jit::new().unwrap(), text, Match::Within(1e-6)).run(inputs);
    result.unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn values<T: Element>(text: &str, inputs: &[&Tensor]) -> Vec<T> {
    eval(text, inputs).to_vec().unwrap()
}

fn scalar<T: Element>(value: T) -> Tensor {
    tensor(&[value], &[])
}
