//! The choices for a device: which steps run there, which scalars stay there, and how work items share each nest.

mod grid;
mod placement;
mod scalars;

pub(super) use grid::grid;
pub(super) use placement::Placement;

use crate::ir::Program;

/// Places the program's own steps, and keeps the scalars that the device computes in vectors of one element. Routines stay on the host.
pub(super) fn place(program: &mut Program) -> Placement {
    let (mut placement, mut steps) = (Placement::new(program), std::mem::take(&mut program.steps));
    placement.survey(program, &mut steps, false);
    program.steps = scalars::keep_on_device(program, &placement, steps);
    placement
}
