//! Lets a loop carry a matrix sparse that starts as zeros or as an identity, if its body then keeps that so.

use super::Planner;
use super::gaps::Gaps;
use crate::error::Result;
use crate::ir::{Base, Expr, Loop, Statement, Step};

impl Planner<'_> {
    /// Plans a loop in that way, if it has such a matrix. Returns whether it has.
    pub(super) fn with_sparse_starts(&mut self, each: &Loop) -> Result<bool> {
        let mut starts = Vec::new();
        for at in 0..each.carried.len() {
            let is_open = !self.program.tensors[each.carried[at]].format.has_levels()
                && self.program.is_replaced(each, at, &self.extents);
            starts.extend(self.thin_map(each.initial[at]).filter(|_| is_open).map(|map| (at, map)));
        }
        let (step, program) = (Step::Loop(each.clone()), &*self.program);
        let is_sparse_matrix = |&tensor: &_| {
            let ty = &program.tensors[tensor].ty;
            ty.is_sparse() && ty.rank() > 1
        };
        if starts.is_empty() || !program.step_operands(&step).iter().any(is_sparse_matrix) {
            return Ok(false);
        }
        while !starts.is_empty() {
            match self.guess(|this| this.start_sparse(each.clone(), &mut starts))? {
                Some(false) => {}
                outcome => return Ok(outcome.is_some()),
            }
        }
        Ok(false)
    }

    /// Plans a loop with sparse copies of these starting values. Drops those that its body does not keep sparse, and
    /// returns whether it keeps all.
    fn start_sparse(
        &mut self,
        mut each: Loop,
        starts: &mut Vec<(usize, Statement)>,
    ) -> Result<bool> {
        for (at, map) in &*starts {
            let (tensor, axes) = (self.sibling(map.tensor), Vec::from_iter(0..map.target.len()));
            self.program.tensors[tensor].format = self.plain_format(tensor, &axes, true).fill(0);
            self.step(Step::Define(Statement { tensor, ..map.clone() }), None)?;
            each.initial[*at] = self.program.value_of(tensor);
        }
        let (carried, count) = (each.carried.clone(), starts.len());
        self.by_entries(Step::Loop(each), None)?;
        starts.retain(|start| !self.shared.strained.contains(&carried[start.0]));
        Ok(starts.len() == count)
    }

    /// The map that defines a tensor from its indices alone.
    pub(super) fn formula(&self, value: Expr) -> Option<Statement> {
        let (map, program) =
            (self.shared.definitions.get(self.program.as_whole(value)?)?, &*self.program);
        let is_whole =
            map.base == Base::Fill(map.body) || program.plain_target(map, &self.extents).is_some();
        (is_whole && map.reducer.is_none() && !program.graph[map.body].reads).then(|| map.clone())
    }

    /// That of a dense matrix, if it is 0 at most of them.
    pub(super) fn thin_map(&mut self, value: Expr) -> Option<Statement> {
        let map = self.formula(value)?;
        let (program, indices) = (&mut *self.program, map.indices());
        let data = &program.tensors[map.tensor];
        (data.ty.rank() > 1 && !data.ty.is_sparse() && !data.format.has_levels()).then_some(())?;
        let zero = program.zero(program.dtype(map.body));
        let support = Gaps::of(program, &map, &self.extents, &indices, None).support(program, zero);
        (map.body == zero || program.is_thin(support)).then_some(map)
    }
}
