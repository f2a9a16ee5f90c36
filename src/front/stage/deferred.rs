//! Keeps costly steps that depend on no index, but stand under a condition that does, from running at each point.
//!
//! They might fail, so they run only if some point reaches them. Finding that out needs the statement's ranges,
//! so they wait until it is emitted.

use super::Stager;
use crate::error::{Place, Result};
use crate::ir::{
    Block, Branch, Expr, Flattener, IndexId, Invariants, Renamer, Statement, Step, TensorId,
};
use crate::limits::with_stack;
use crate::tensor::DType;
use crate::world::Prim;

pub(super) struct Deferred {
    /// One of the statement's, by which it is known.
    index: IndexId,
    is_reached: Expr,
    invariants: Invariants,
}

/// The indices of a statement, and the scalars that stand for them.
#[derive(Clone, Copy)]
pub(super) struct Point<'a> {
    pub indices: &'a [IndexId],
    pub scalars: &'a [TensorId],
    pub place: &'a Place,
}

/// The steps ahead of a branch, its test, and the arm that is entered.
type Turn<'a> = (&'a [Step], Expr, usize);

impl Stager<'_> {
    /// Defers what it can from the arms of the branches among `steps`, to which `path` leads.
    pub(super) fn defer(
        &mut self,
        point: Point<'_>,
        path: &[Turn<'_>],
        steps: &mut [Step],
    ) -> Result<()> {
        for at in 0..steps.len() {
            let (earlier, [Step::Branch(branch), ..]) = steps.split_at_mut(at) else { continue };
            for (side, arm) in branch.arms.iter_mut().enumerate() {
                if arm.steps.iter().all(|step| step.as_scalar().is_some()) {
                    continue;
                }
                let path = [path, &[(earlier, branch.test, side)]].concat();
                let before = Vec::from_iter(path.iter().flat_map(|turn| turn.0));
                if let Some(invariants) =
                    Invariants::take(&mut self.program, &before, arm, point.scalars, &|_, _| true)
                {
                    let is_reached = self.is_reached(point, &path)?;
                    self.deferred.push(Deferred {
                        index: point.indices[0],
                        is_reached,
                        invariants,
                    });
                }
                with_stack(|| self.defer(point, &path, &mut arm.steps))?;
            }
        }
        Ok(())
    }

    fn is_reached(&mut self, point: Point<'_>, path: &[Turn<'_>]) -> Result<Expr> {
        let program = &mut self.program;
        let [mut block, missed] = [true, false]
            .map(|truth| Block { steps: Vec::new(), results: vec![program.truth(truth)] });
        for &(earlier, test, side) in path.iter().rev() {
            let (result, mut arms) =
                (program.scalar("reached".into(), DType::Bool), [block, missed.clone()]);
            arms.rotate_left(side);
            let branch = Step::Branch(Branch { test, arms, results: vec![result] });
            block = Block {
                steps: [earlier, &[branch]].concat(),
                results: vec![program.value_of(result)],
            };
        }
        let (block, mut flattener) =
            (Renamer::default().block(program, &block), Flattener::default());
        for (&scalar, &index) in point.scalars.iter().zip(point.indices) {
            let value = program.index(index);
            flattener.bind(program, scalar, value);
        }
        Ok(flattener.block(program, &"reached".into(), block, point.place)?[0])
    }

    /// Emits what has waited for a statement.
    pub(super) fn emit_deferred(&mut self, statement: &Statement) {
        let is_due = |deferred: &mut Deferred| {
            statement.ranges.iter().any(|range| range.index == deferred.index)
        };
        for Deferred { is_reached, invariants, .. } in
            Vec::from_iter(self.deferred.extract_if(.., is_due))
        {
            let (program, ranges) = (&mut self.program, statement.ranges.clone());
            let any = program.builtin_reducer(Prim::Or, DType::Bool);
            let search = Statement {
                place: statement.place.clone(),
                ..program.define("reached".into(), &[], ranges, Some(any), is_reached)
            };
            let is_needed = program.value_of(search.tensor);
            let step = invariants.computed_if(program, is_needed);
            self.push_step(Step::Define(search));
            self.push_step(step);
        }
    }
}
