//! Drops the statements that no output or requirement needs.

use rustc_hash::FxHashSet;

use super::Freedom;
use crate::error::Result;
use crate::ir::Program;

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    let mut needed: FxHashSet<_> = program.outputs.iter().copied().collect();
    for step in std::mem::take(&mut program.steps).into_iter().rev() {
        if step.defined().is_none_or(|tensor| needed.contains(&tensor)) {
            needed.extend(program.step_operands(&step));
            program.steps.push(step);
        }
    }
    program.steps.reverse();
    Ok(())
}
