//! Users' own data: every element type, the operators on whole tensors, and other crates' memory.
//! `data_against_numpy.py` has the independent answers.

#[cfg(feature = "arrow")]
mod arrow;
mod calls;
mod derivatives;
mod library;
mod tensor_fns;
mod types;

use redpoll::{Input, Jit, Tensor};

fn jit() -> Jit {
    Jit::new().unwrap()
}

fn arguments<'a>(inputs: &[&'a Tensor]) -> Vec<&'a dyn Input> {
    inputs.iter().map(|&input| input as _).collect()
}
