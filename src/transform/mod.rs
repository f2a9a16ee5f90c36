//! Transforms from IR to IR. [`transform`] is the whole list.

mod cancel;
mod factor;
mod fuse;
mod inline;
mod pack;
mod prune;
mod unstored;

use crate::error::Result;
use crate::ir::{Expr, Program, Step, verify};

/// What the compiler may do to a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Freedom {
    pub optimize: bool,
    /// Floats are computed exactly as written.
    pub strict: bool,
}

impl Freedom {
    /// Whether operations on this type may be regrouped as far as their properties allow.
    pub fn regroups(self, dtype: crate::tensor::DType) -> bool {
        self.optimize && !(self.strict && dtype.is_float())
    }
}

/// Leaves a program without calls, in which an unstored annihilator is an explicit branch.
pub(crate) fn transform(program: &mut Program, freedom: Freedom) -> Result<()> {
    type Pass = fn(&mut Program, Freedom) -> Result<()>;
    const ALWAYS: bool = true;
    const PASSES: [(Pass, bool); 7] = [
        (cancel::run, !ALWAYS),
        (factor::run, !ALWAYS),
        (inline::run, ALWAYS),
        (prune::run, !ALWAYS),
        (fuse::run, !ALWAYS),
        (prune::run, !ALWAYS),
        (pack::run, !ALWAYS),
    ];
    for (pass, always) in PASSES {
        if always || freedom.optimize {
            pass(program, freedom)?;
        }
        if cfg!(debug_assertions) {
            verify(program)?;
        }
    }
    Ok(())
}

/// Replaces every expression of the steps and of their tensors' shapes.
fn map_roots(
    program: &mut Program,
    mut map: impl FnMut(&mut Program, Expr) -> Result<Expr>,
) -> Result<()> {
    let mut steps = std::mem::take(&mut program.steps);
    for step in &mut steps {
        let roots: Vec<&mut Expr> = match step {
            Step::Require(requirement) => requirement.extents.iter_mut().collect(),
            Step::Define(statement) => {
                for axis in 0..statement.target.len() {
                    let extent = program.tensors[statement.tensor].shape[axis];
                    program.tensors[statement.tensor].shape[axis] = map(program, extent)?;
                }
                let bounds = statement
                    .ranges
                    .iter_mut()
                    .flat_map(|range| [&mut range.start, &mut range.end]);
                bounds.chain(&mut statement.target).chain([&mut statement.body]).collect()
            }
        };
        for root in roots {
            *root = map(program, *root)?;
        }
    }
    program.steps = steps;
    Ok(())
}
