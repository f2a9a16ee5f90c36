//! Finds the pattern of a sparse matrix that is assembled or updated, by counting the writes to each element.
//!
//! The matrix itself cannot tell, because it drops what comes to 0, and that may still have a derivative. A loop or a
//! branch carries the counts beside the matrix.

use rustc_hash::FxHashMap;

use super::Deriver;
use super::pattern::Support;
use crate::error::Result;
use crate::ir::transform::asks_for_levels;
use crate::ir::{Base, Block, Expr, Op, Statement, Step, TensorId};
use crate::limits::with_stack;
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The counts for each version of one matrix.
struct Counts {
    fill: Scalar,
    versions: FxHashMap<TensorId, TensorId>,
}

impl Deriver<'_> {
    pub(super) fn is_sparse_matrix(&self, tensor: TensorId) -> bool {
        let data = &self.ir().tensors[tensor];
        data.ty.rank() > 1
            && data.ty.dtype.is_inexact()
            && (self.patterns.may_be_sparse(tensor)
                || asks_for_levels(&data.format, data.ty.rank()))
    }

    /// Emits counts of 0 for a matrix.
    fn no_counts(&mut self, matrix: TensorId) -> TensorId {
        let (shape, zero) = (self.shape_of(matrix), self.edit().int(0));
        let counts = self.filled("pattern".into(), &shape, zero);
        self.edit().tensors[counts].format = self.pattern_format(matrix);
        self.note_counts(counts);
        counts
    }

    /// Emits the counts after an update of a matrix that was `fill` outside its pattern.
    fn count_writes(
        &mut self,
        statement: &Statement,
        fill: Scalar,
        before: TensorId,
    ) -> Result<TensorId> {
        let (program, mut neutral) = (self.ir(), Some(fill));
        if let Some(reducer) = statement.operator() {
            let (laws, prim) = (&program.functions[reducer].laws, program.function_prim(reducer));
            if laws.annihilator_like(fill).is_some() || prim == Some(Prim::Div) && fill.is_zero() {
                return Ok(before);
            }
            neutral = self.ir().neutral(reducer);
        }
        let points = self.support_of(statement.body)?;
        let points =
            points.filter(|points| neutral.is_some_and(|neutral| neutral.same_number(points.1)));
        let (always, one) = (self.edit().truth(true), self.edit().int(1));
        let body = self.only_if(points.map_or(always, |points| points.0), true, one);
        if self.ir().as_int(body) == Some(0) {
            return Ok(before);
        }
        let count = self.statement(&statement.ranges, &statement.target, body);
        let count = Statement {
            base: Base::Tensor(before),
            reducer: self.sum_reducer(DType::I64)?,
            ..count
        };
        let after = self.emit("pattern".into(), &self.shape_of(before), count);
        self.edit().tensors[after].format = self.ir().tensors[before].format.clone();
        self.note_counts(after);
        Ok(after)
    }

    fn or_counted(&mut self, base: Support, counts: TensorId) -> Support {
        let is_reached = self.note_counts(counts);
        Support { formula: self.edit().either(base.formula, is_reached), ..base }
    }

    /// The support of a matrix of which a statement writes a part. It emits the counts.
    pub(super) fn updated(&mut self, statement: &Statement, base: Support) -> Result<Support> {
        let before = self.no_counts(statement.tensor);
        let after = self.count_writes(statement, base.fill, before)?;
        Ok(if after == before { base } else { self.or_counted(base, after) })
    }

    /// Makes a loop or a branch count its writes to a matrix that comes in with this support. Returns the supports of the
    /// results that are updates of it. It emits what must come ahead of the step.
    pub(super) fn updated_within(
        &mut self,
        step: &mut Step,
        matrix: TensorId,
        base: Support,
    ) -> Result<Vec<(TensorId, Support)>> {
        let (results, mut counting) = (step.defined().to_vec(), step.clone());
        let versions = FxHashMap::from_iter([(matrix, self.no_counts(matrix))]);
        let mut counts = Counts { fill: base.fill, versions };
        self.count_in(&mut counting, &mut counts)?;
        let counted = |result: TensorId| {
            Some((result, self.or_counted(base, *counts.versions.get(&result)?)))
        };
        let supports = Vec::from_iter(results.into_iter().filter_map(counted));
        if !supports.is_empty() {
            *step = counting;
        }
        Ok(supports)
    }

    fn counts_of(&mut self, value: Expr, counts: &Counts) -> Option<Expr> {
        let own = *counts.versions.get(&self.ir().as_whole(value)?)?;
        Some(self.edit().value_of(own))
    }

    /// Declares the counts for a result of a loop or a branch.
    fn carry_counts(&mut self, result: TensorId, counts: &mut Counts) -> TensorId {
        let shape = self.shape_of(result);
        let own = self.edit().temporary("pattern".into(), DType::I64, shape);
        counts.versions.insert(result, own);
        self.note_counts(own);
        own
    }

    fn count_in_block(&mut self, block: &mut Block, counts: &mut Counts) -> Result<()> {
        for mut step in std::mem::take(&mut block.steps) {
            let mut after = Vec::new();
            self.within(&mut after, |this| with_stack(|| this.count_in(&mut step, counts)))?;
            block.steps.extend([step].into_iter().chain(after));
        }
        Ok(())
    }

    fn count_in(&mut self, step: &mut Step, counts: &mut Counts) -> Result<()> {
        match step {
            Step::Define(statement) if statement.fold().is_none() => {
                let (body, known) = (&self.ir().graph[statement.body], |tensor| {
                    counts.versions.get(&tensor).copied()
                });
                let is_plain = self.ir().plain_target(statement, &self.extents).is_some();
                let own = match (statement.base, body.op) {
                    (_, Op::Read(source))
                        if is_plain
                            && statement.reducer.is_none()
                            && body.args == statement.target =>
                    {
                        known(source)
                    }
                    (Base::Tensor(base), _) if !is_plain && let Some(before) = known(base) => {
                        Some(self.count_writes(statement, counts.fill, before)?)
                    }
                    _ => None,
                };
                counts.versions.extend(own.map(|own| (statement.tensor, own)));
            }
            Step::Branch(branch) => {
                branch.arms.iter_mut().try_for_each(|arm| self.count_in_block(arm, counts))?;
                for at in 0..branch.results.len() {
                    if let [Some(first), Some(second)] =
                        branch.arms.each_ref().map(|arm| self.counts_of(arm.results[at], counts))
                    {
                        branch
                            .arms
                            .iter_mut()
                            .zip([first, second])
                            .for_each(|(arm, own)| arm.results.push(own));
                        branch.results.push(self.carry_counts(branch.results[at], counts));
                    }
                }
            }
            Step::Loop(each) => {
                let has_counts = |at: &usize| self.counts_of(each.initial[*at], counts).is_some();
                // With two, one could take what the other has been given, and the first pass would not know.
                let [at] = Vec::from_iter((0..each.carried.len()).filter(has_counts))[..] else {
                    return Ok(());
                };
                let (first, mut body) =
                    (self.counts_of(each.initial[at], counts), each.body.clone());
                let carried = self.carry_counts(each.carried[at], counts);
                self.count_in_block(&mut body, counts)?;
                let Some((first, next)) = first.zip(self.counts_of(body.results[at], counts))
                else {
                    counts.versions.remove(&each.carried[at]);
                    return Ok(());
                };
                body.results.push(next);
                each.body = body;
                each.initial.push(first);
                each.carried.push(carried);
            }
            _ => {}
        }
        Ok(())
    }
}
