//! Drops the statements that no output or requirement needs.

use rustc_hash::FxHashSet;

use super::Freedom;
use crate::error::Result;
use crate::ir::{Program, Step};

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    let mut needed: FxHashSet<_> = program.outputs.iter().copied().collect();
    for step in std::mem::take(&mut program.steps).into_iter().rev() {
        if !matches!(&step, Step::Define(statement) if !needed.contains(&statement.tensor)) {
            needed.extend(program.step_operands(&step));
            program.steps.push(step);
        }
    }
    program.steps.reverse();
    Ok(())
}
