//! Follows an associative reduction from entry to entry. A stretch of gaps between two is combined by repeated
//! squaring, so its derivative costs the logarithm of its length, whether or not the reducer commutes.

use super::Deriver;
use crate::error::Result;
use crate::ir::{Branch, Expr, Loop, Op, Reducer, Statement, Step, TensorId};
use crate::tensor::DType;
use crate::world::Prim;

/// Along the last range of a statement, its bodies are `gaps` unless `is_entry` holds.
pub(super) struct Stretches {
    is_entry: Expr,
    gaps: Vec<Expr>,
}

impl Deriver<'_> {
    pub(super) fn stretches_of(&mut self, statement: &Statement) -> Result<Option<Stretches>> {
        let (program, is_open) = (self.ir(), self.patterns.has_any() && statement.scan().is_none());
        let identity = self.freedom.identity(program, statement).filter(|_| is_open);
        let Some((range, identity)) = statement.ranges.last().zip(identity) else {
            return Ok(None);
        };
        let moves = |expr: Expr| program.graph[expr].indices.contains(&range.index);
        // Nothing would check the subscripts at the gaps.
        let may_fail =
            |(access, _)| moves(access) && !self.extents.is_inside(program, statement, access);
        if statement.outputs().flat_map(|output| output.target).any(moves)
            || program.accesses(statement.bodies()).into_iter().any(may_fail)
        {
            return Ok(None);
        }
        let (mut is_entry, mut gaps) = (self.edit().truth(false), Vec::new());
        for body in statement.bodies() {
            let Some([formula, gap]) = self.gap_along(range.index, body)? else { return Ok(None) };
            is_entry = self.edit().either(is_entry, formula);
            gaps.push(gap);
        }
        // A plain loop skips the identity by itself.
        let is_idle = statement.operator().is_some()
            && self.ir().as_const(gaps[0]).is_some_and(|gap| gap.same_number(identity[0]));
        let is_sparse = !self.ir().stored_atoms(is_entry).is_empty();
        Ok((is_sparse && !is_idle).then_some(Stretches { is_entry, gaps }))
    }

    /// The totals after the last range, where the others are at `point`.
    pub(super) fn by_stretches(
        &mut self,
        statement: &Statement,
        stretches: &Stretches,
        point: &[Expr],
        totals: &[TensorId],
    ) -> Result<Vec<TensorId>> {
        let reducer = statement.reducer.as_ref().expect("it is a reduction");
        let range = self.range_at(statement, point, statement.ranges[point.len()]);
        let gaps =
            Vec::from_iter(stretches.gaps.iter().map(|&gap| self.at_point(statement, point, gap)));
        // The first is where the stretch began.
        let initial = [&self.scalars(&range[..1]), totals].concat();
        let last = self.loops(&[range], &initial, &mut |this, counter, carried| {
            let point = [point, counter].concat();
            let visit = this.block(|this| {
                let totals = this.stretch(reducer, carried, counter[0], &gaps)?;
                let (bodies, one) = (this.bodies_at(statement, &point)?, this.edit().int(1));
                let next = this.combined(reducer, &totals, &bodies);
                Ok([vec![this.prim(Prim::Add, counter[0], one)], this.spelt(&next)?].concat())
            })?;
            let arms = [visit, this.block(|this| Ok(this.values_of(carried)))?];
            let results = Vec::from_iter(carried.iter().map(|&old| this.slot("total".into(), old)));
            let test = this.at_point(statement, &point, stretches.is_entry);
            this.steps.push(Step::Branch(Branch { test, arms, results: results.clone() }));
            Ok(results)
        })?;
        let totals = self.stretch(reducer, &last, range[1], &gaps)?;
        Ok(self.scalars(&totals))
    }

    /// The totals after the gaps up to `end`. `state` holds where those begin, and then the totals before them.
    fn stretch(
        &mut self,
        reducer: &Reducer,
        state: &[TensorId],
        end: Expr,
        gaps: &[Expr],
    ) -> Result<Vec<Expr>> {
        let (state, [zero, one, bits]) =
            (self.values_of(state), [0, 1, i64::BITS].map(|value| self.edit().int(value.into())));
        let (has_gaps, length) =
            (self.prim(Prim::Lt, state[0], end), self.prim(Prim::Sub, end, state[0]));
        let powers = Vec::from_iter(gaps.iter().map(|&gap| self.only_if(has_gaps, true, gap)));
        let initial = [&[has_gaps, length][..], &state[1..], &self.spelt(&powers)?].concat();
        let carried = Vec::from_iter(initial.iter().map(|&value| {
            let dtype = self.ir().dtype(value);
            self.edit().scalar("total".into(), dtype)
        }));
        let values = self.values_of(&carried);
        let (left, (totals, powers)) = (values[1], values[2..].split_at(gaps.len()));
        let body = self.block(|this| {
            let (bit, rest) = (this.prim(Prim::And, left, one), this.prim(Prim::Shr, left, one));
            let (is_odd, goes_on) =
                (this.prim(Prim::Eq, bit, one), this.prim(Prim::Lt, zero, rest));
            let mut next = Vec::new();
            for (test, old) in [(is_odd, totals), (goes_on, powers)] {
                for (new, &old) in this.combined(reducer, old, powers).into_iter().zip(old) {
                    next.push(this.node(Op::If, &[test, new, old]));
                }
            }
            Ok([vec![goes_on, rest], this.spelt(&next)?].concat())
        })?;
        let counter = self.edit().scalar("bit".into(), DType::I64);
        self.steps.push(Step::Loop(Loop {
            counter,
            range: [zero, bits],
            is_conditional: true,
            visits_gaps: false,
            carried,
            initial,
            body,
            place: self.place.clone(),
        }));
        Ok(totals.into())
    }
}
