//! Transforms from IR to IR. [`transform`] is the whole list.

mod cancel;
mod factor;
mod fuse;
mod inline;
mod pack;
mod prune;
mod sparse;

use crate::error::Result;
use crate::ir::{Expr, Function, Program, Statement, Step, verify};
use crate::tensor::{DType, Scalar};

/// What the compiler may do to a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Freedom {
    pub optimize: bool,
    /// Floats are computed exactly as written.
    pub strict: bool,
}

impl Freedom {
    /// Whether operations on this type may be regrouped as far as their properties allow.
    pub fn regroups(self, dtype: DType) -> bool {
        self.optimize && !(self.strict && dtype.is_float())
    }

    /// The identity of a statement's reducer, if its elements may be regrouped.
    pub fn regrouping(self, program: &Program, statement: &Statement) -> Option<Scalar> {
        let laws = &program.functions[statement.reducer?].laws;
        laws.identity.filter(|identity| laws.associative && self.regroups(identity.dtype()))
    }

    /// Whether a statement's elements may be combined in any order, and in several accumulators.
    pub fn reorders(self, program: &Program, statement: &Statement) -> bool {
        // Spare lanes combine identities, which must not raise an error that no element would.
        let commutes =
            |reducer: &Function| reducer.laws.commutative && !program.graph[reducer.body].can_fail;
        self.regrouping(program, statement)
            .and(statement.reducer)
            .is_some_and(|reducer| commutes(&program.functions[reducer]))
    }
}

/// Leaves a program without calls, in which every tensor has its format and an unstored
/// annihilator is an explicit branch.
pub(crate) fn transform(program: &mut Program, freedom: Freedom) -> Result<()> {
    type Pass = fn(&mut Program, Freedom) -> Result<()>;
    const ALWAYS: bool = true;
    const PASSES: [(Pass, bool); 9] = [
        (cancel::run, !ALWAYS),
        (factor::run, !ALWAYS),
        (inline::run, ALWAYS),
        (prune::run, !ALWAYS),
        (fuse::run, !ALWAYS),
        (prune::run, !ALWAYS),
        (sparse::run, ALWAYS),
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
            Step::Convert(_) => Vec::new(),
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
