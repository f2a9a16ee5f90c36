//! Takes a reduction into a few elements of a tensor apart, so that its derivative does not weigh all the others.

use super::Deriver;
use super::reducers::Reduction;
use crate::error::Result;
use crate::ir::transform::may_be_sparse;
use crate::ir::{Args, Base, Expr, Range, Statement, Step, TensorId};
use crate::world::Prim;

impl Deriver<'_> {
    /// Emits the statement, or else a copy of the elements that it reaches, a reduction into that, and the way back.
    pub(super) fn reduce_locally(&mut self, statement: Statement) -> Result<()> {
        let Some(base) = self.weighed_base(&statement)? else {
            self.steps.push(Step::Define(statement));
            return Ok(());
        };
        let outer = std::mem::replace(&mut self.place, statement.place.clone());
        let (mut ranges, mut shape, mut at) = (statement.ranges.clone(), Args::new(), Args::new());
        for range in &mut ranges {
            if self.picks_element(&statement, *range) {
                let (index, length) =
                    (self.edit().index(range.index), self.prim(Prim::Sub, range.end, range.start));
                at.push(self.prim(Prim::Sub, index, range.start));
                shape.push(self.edit().at_least_zero(length));
            } else {
                // With an empty range, no element is reached.
                let one = self.edit().int(1);
                let second = self.prim(Prim::Add, range.start, one);
                range.end = self.prim(Prim::Min, range.end, second);
            }
        }
        // Only a reduction can write a scalar at several points.
        if at.is_empty() {
            at.push(self.edit().int(0));
            shape.push(self.edit().int(1));
        }
        let element = self.read(base, &statement.target);
        let copy = self.statement(&ranges, &at, element);
        let part = self.emit("part".into(), &shape, copy);
        self.parts.insert(part);
        if !self.has_distinct_targets(&statement) {
            at = at.iter().map(|&own| self.of_last_writer(&statement, &ranges, own)).collect();
        }
        let dtype = self.dtype_of(base);
        let reduced = self.edit().temporary("part".into(), dtype, shape);
        let target = at.clone();
        self.steps.push(Step::Define(Statement {
            tensor: reduced,
            base: Base::Tensor(part),
            target,
            ..statement.clone()
        }));
        let body = self.read(reduced, &at);
        self.steps.push(Step::Define(Statement { ranges, reducer: None, body, ..statement }));
        self.place = outer;
        Ok(())
    }

    /// The tensor that a statement updates, if each element of it has a weight and the statement may reach only few.
    fn weighed_base(&mut self, statement: &Statement) -> Result<Option<TensorId>> {
        let Base::Tensor(base) = statement.base else { return Ok(None) };
        let has_weights = matches!(
            self.reduction(statement)?,
            Reduction::Weighted(_) | Reduction::Selection | Reduction::Softmax
        );
        let program = self.ir();
        let may_be_short = |range: &Range| {
            program.known_length(*range).is_some()
                || !program.tensors_in([range.start, range.end]).is_empty()
        };
        let is_partial = has_weights
            && !self.parts.contains(&base)
            && !self.covers(statement, &self.shape_of(base))
            && (self.has_distinct_targets(statement) || statement.ranges.iter().all(may_be_short));
        Ok((is_partial && !may_be_sparse(program)).then_some(base))
    }

    fn picks_element(&self, statement: &Statement, range: Range) -> bool {
        statement.target.iter().any(|&at| self.ir().graph[at].indices.contains(&range.index))
    }

    /// Whether each index of the target has a subscript of its own.
    fn has_distinct_targets(&self, statement: &Statement) -> bool {
        statement.ranges.iter().filter(|&&range| self.picks_element(statement, range)).all(|range| {
            let is_own = |&at: &Expr| self.ir().affine(at).is_some_and(|affine| matches!(affine.terms[..], [(index, factor)] if index == range.index && factor != 0));
            statement.target.iter().any(is_own)
        })
    }

    /// What `value` is at the last point of `ranges` that has the same target.
    fn of_last_writer(&mut self, statement: &Statement, ranges: &[Range], value: Expr) -> Expr {
        let points = self.statement(ranges, &statement.target, value);
        let writers = self.emit("writer".into(), &self.shape_of(statement.tensor), points);
        self.edit().tensors[writers].is_written_first = true;
        self.read(writers, &statement.target)
    }
}
