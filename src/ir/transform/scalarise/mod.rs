//! Takes the small tensors of loops and routines apart into scalars, which then live in registers.
//!
//! A statement with few points, by the extents that are [`constants`], is written out, so that its subscripts become constants ([`points`]). A
//! tensor stays in memory if some other subscript reaches it, or if it is passed whole ([`survey`]). The
//! others are replaced by their elements ([`rewrite`]). Code that runs only once is left alone.

mod constants;
mod points;
mod rewrite;
mod survey;

use super::{Freedom, each_body, raise_loops};
use crate::error::Result;
use crate::ir::{Program, Step, TensorData, each_step};
use crate::tensor::Format;

/// How often a block may run in one call.
#[derive(Clone, Copy, PartialEq)]
enum Frequency {
    Once,
    Often,
}

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    let is_sparse = |data: &TensorData| data.ty.is_sparse() || data.format != Format::default();
    let mut sparse = program
        .tensors
        .iter()
        .filter_map(|(tensor, data)| is_sparse(data).then_some(tensor))
        .collect();
    let mut routines = program.live_routines().len();
    each_body(program, |program, body| {
        // The routines come first.
        let frequency = if routines == 0 { Frequency::Once } else { Frequency::Often };
        routines = routines.saturating_sub(1);
        let mut repeats = frequency == Frequency::Often;
        each_step(&body.steps, &mut |step| repeats |= matches!(step, Step::Loop(_)));
        if repeats && let Some(plan) = survey::plan(program, body, frequency, &mut sparse)? {
            rewrite::apply(program, body, plan);
            // A loop that is left with scalars alone may now be a map or a reduction.
            raise_loops(program, &mut body.steps, freedom, frequency == Frequency::Often);
        }
        Ok(())
    })
}
