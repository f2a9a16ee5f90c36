//! Gives one format to what meets at the edge of a block or a call.
//!
//! A loop carries a tensor as it first comes: sparse with that fill, or dense. The result of a
//! branch is sparse if that of either arm is.

use super::{Planner, guard, hoist};
use crate::error::{Place, Result};
use crate::ir::{Block, Conversion, Expr, Extents, Loop, Statement, Step, TensorData, TensorId};
use crate::tensor::Format;

impl Planner<'_> {
    pub(super) fn resolve(&mut self, root: &mut Expr) {
        if self.is_sparse {
            *root = guard::resolve(self.program, *root);
        }
    }

    /// Runs `body` with a planner that adds its steps to `block`.
    pub(super) fn inside(
        &mut self,
        block: &mut Block,
        extents: Extents,
        body: impl FnOnce(&mut Planner<'_>, &mut Block) -> Result<()>,
    ) -> Result<()> {
        let outer = std::mem::take(&mut self.program.steps);
        let mut planner =
            Planner::new(self.program, self.freedom, self.is_sparse, extents, self.shared);
        (planner.is_repeated, planner.is_in_routine) = (self.is_repeated, self.is_in_routine);
        body(&mut planner, block)?;
        block.steps.append(&mut std::mem::replace(&mut self.program.steps, outer));
        Ok(())
    }

    /// Plans a step that is no statement.
    pub(super) fn control(&mut self, mut step: Step) -> Result<()> {
        step.entering_mut().into_iter().for_each(|root| self.resolve(root));
        match &mut step {
            Step::Require(requirement) => self.extents.learn(requirement),
            Step::Branch(branch) => {
                for arm in &mut branch.arms {
                    self.inside(arm, self.extents.clone(), |planner, arm| planner.steps(arm))?;
                }
                for (at, &result) in branch.results.iter().enumerate() {
                    let values = branch.arms.each_ref().map(|arm| arm.results[at]);
                    self.adopt(result, values)?;
                    if self.program.tensors[result].ty.is_sparse()
                        && values.into_iter().any(|value| self.is_filled(value))
                    {
                        self.shared.mixed.insert(self.program.value_of(result));
                    }
                }
                for arm in &mut branch.arms {
                    self.inside(arm, self.extents.clone(), |planner, arm| {
                        planner.conform_all(&mut arm.results, &branch.results)
                    })?;
                }
            }
            Step::Loop(header) => {
                self.adopt_carried(header)?;
                self.conform_all(&mut header.initial, &header.carried)?;
                self.inside(&mut header.body, self.extents.clone(), |planner, body| {
                    planner.is_repeated = true;
                    planner.steps(body)?;
                    for (&result, &carried) in body.results.iter().zip(&header.carried) {
                        if !planner.is_like(result, Some(carried)) {
                            planner.shared.strained.insert(carried);
                        }
                    }
                    planner.conform_all(&mut body.results, &header.carried)
                })?;
                if self.is_sparse {
                    let conversions = hoist::out_of_loop(self.program, header);
                    self.program.steps.extend(conversions);
                }
            }
            Step::Call(call) => self.call(call)?,
            Step::Define(_) | Step::Convert(_) => {}
        }
        self.program.steps.push(step);
        Ok(())
    }

    /// Whether a value may have few gaps, even if it were held sparse.
    fn is_filled(&mut self, value: Expr) -> bool {
        let is_dense = self
            .program
            .as_whole(value)
            .is_some_and(|tensor| !self.program.tensors[tensor].ty.is_sparse());
        let is_uniform =
            self.formula(value).is_some_and(|map| self.program.as_const(map.body).is_some());
        self.shared.mixed.contains(&value)
            || is_dense && !is_uniform && self.thin_map(value).is_none()
    }

    pub(super) fn adopt_carried(&mut self, each: &Loop) -> Result<()> {
        each.carried
            .iter()
            .zip(&each.initial)
            .try_for_each(|(&carried, &initial)| self.adopt(carried, [initial]))
    }

    /// Makes `tensor` sparse like the first of `values` that is.
    pub(super) fn adopt(
        &mut self,
        tensor: TensorId,
        values: impl IntoIterator<Item = Expr>,
    ) -> Result<()> {
        let sparse = values.into_iter().find_map(|value| self.sparse_format(value));
        sparse.map_or(Ok(()), |(format, fill)| self.make_sparse(tensor, &format, fill, false))
    }

    /// The levels and the fill of a sparse value, if that is a constant.
    pub(super) fn sparse_format(&self, value: Expr) -> Option<(Format, Expr)> {
        let data = &self.program.tensors[self.program.as_whole(value)?];
        let fill = data.fill.filter(|&fill| self.program.as_const(fill).is_some())?;
        Some((data.ty.storage.as_ref()?.outline(), fill))
    }

    /// Whether a value has by itself the fill of a sparse tensor, or without one is dense.
    pub(super) fn is_like(&self, value: Expr, like: Option<TensorId>) -> bool {
        let fill_of = |tensor: Option<TensorId>| self.program.tensors[tensor?].fill;
        fill_of(self.program.as_whole(value)) == fill_of(like)
            && !self.shared.mixed.contains(&value)
    }

    fn conform_all(&mut self, values: &mut [Expr], receivers: &[TensorId]) -> Result<()> {
        values
            .iter_mut()
            .zip(receivers)
            .try_for_each(|(value, &receiver)| self.conform(value, Some(receiver)))
    }

    /// Copies a tensor, unless it has the format and fill of `receiver`, or without one is dense.
    pub(super) fn conform(&mut self, value: &mut Expr, receiver: Option<TensorId>) -> Result<()> {
        let Some(mut tensor) = self.program.as_whole(*value) else { return Ok(()) };
        let wanted = receiver
            .map(|tensor| self.program.tensors[tensor].clone())
            .filter(|data| data.ty.is_sparse());
        let fill = wanted.as_ref().and_then(|data| data.fill);
        if self.program.tensors[tensor].fill != fill {
            let mut copy: Statement = self.program.copy(tensor, self.program.dtype(*value));
            copy = self
                .formula(*value)
                .map_or(copy.clone(), |map| Statement { tensor: copy.tensor, ..map });
            let why = format!(
                "`{}` is needed dense: by a loop that carries it so, by a recursion that first takes it so, or as a right side",
                self.program.tensors[tensor].name
            );
            self.program.tensors[copy.tensor].why_dense = Some(why.into());
            tensor = copy.tensor;
            self.program.tensors[tensor].format =
                match wanted.as_ref().zip(fill.and_then(|fill| self.program.as_const(fill))) {
                    Some((data, fill)) => data.format.clone().fill(fill),
                    None => Format::dense(),
                };
            self.plan(copy)?;
        }
        if let Some(wanted) = wanted.filter(|wanted| wanted.ty != self.program.tensors[tensor].ty) {
            let (source, shape) = (tensor, self.program.tensors[tensor].shape.clone());
            tensor = self.program.tensors.push(TensorData { shape, ..wanted });
            self.program.steps.push(Step::Convert(Conversion::new(
                tensor,
                source,
                &Place::Unknown,
            )));
        }
        *value = self.program.value_of(tensor);
        Ok(())
    }
}
