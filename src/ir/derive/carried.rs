//! Follows patterns into loops, branches and recursive calls.
//!
//! A matrix that a block replaces as a whole crosses its edge with a second one, which is 1 where the first can vary.
//! That is assumed of each matrix that comes in with a pattern. If one does not get a pattern back, all is done again
//! without it. A matrix that is only updated has its writes counted instead, by [`reached`](super::reached).

use rustc_hash::{FxHashMap, FxHashSet};

use super::pattern::Support;
use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::{
    Block, Branch, Call, Callee, Expr, Loop, Operand, RoutineId, Step, TensorId, each_step,
};
use crate::tensor::{DType, Scalar};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Crossing {
    Carried(TensorId),
    Param(RoutineId, usize),
    Result(RoutineId, usize),
}

/// The positions of the values that cross an edge with a pattern, each with its fill.
type Patterned = Vec<(usize, Scalar)>;

#[derive(Default)]
struct Trial {
    enters_calls: bool,
    refused: FxHashSet<Crossing>,
    /// For the parameters and the results of each routine that has been met.
    ends: FxHashMap<RoutineId, [Patterned; 2]>,
    /// What the open loops update in place. To count its writes anew would take a pass in each iteration.
    in_place: Vec<TensorId>,
}

impl Deriver<'_> {
    /// Emits the patterns that no formula over the inputs gives. Those that nothing reads are pruned, except in
    /// recursive calls, so it `enters_calls` only on request.
    pub(super) fn count_patterns(&mut self, region: &mut Region, enters_calls: bool) -> Result<()> {
        let mut refused = FxHashSet::default();
        loop {
            let before = (region.steps.clone(), self.copies.clone(), self.patterns.clone());
            let (known, mut trial) =
                (refused.len(), Trial { enters_calls, refused, ..Trial::default() });
            self.count_among(&mut region.steps, &mut trial)?;
            if trial.refused.len() == known {
                self.patterns.extended.extend(trial.ends.into_keys());
                return Ok(());
            }
            (region.steps, self.copies, self.patterns) = before;
            refused = trial.refused;
        }
    }

    fn count_among(&mut self, steps: &mut Vec<Step>, trial: &mut Trial) -> Result<()> {
        let old = std::mem::take(steps);
        self.within(steps, |this| {
            this.extents = this.extents.assuming(&old);
            old.into_iter().try_for_each(|step| this.count_at(step, trial))
        })
    }

    fn count_at(&mut self, mut step: Step, trial: &mut Trial) -> Result<()> {
        if !step.blocks().is_empty() {
            let mut all = Vec::new();
            each_step(std::slice::from_ref(&step), &mut |inner| all.push(inner));
            all.into_iter().try_for_each(|inner| self.find_pattern(inner, false))?;
            self.find_updated_patterns(&mut step, &trial.in_place)?;
        }
        let mut counts = true;
        match &mut step {
            Step::Define(statement) => {
                counts = statement.base_tensors().all(|base| !trial.in_place.contains(&base))
            }
            Step::Branch(branch) => self.carry_through_branch(branch, trial)?,
            Step::Loop(each) => self.carry_through_loop(each, trial)?,
            Step::Call(call) => self.carry_through_call(call, trial)?,
            Step::Require(_) | Step::Convert(_) => {}
        }
        self.steps.push(step.clone());
        self.find_pattern(&step, counts)
    }

    /// The fill of a matrix that is sparse as it comes to an edge.
    fn entering_fill(&mut self, value: Expr) -> Option<Scalar> {
        let tensor = self.ir().as_whole(value).filter(|&tensor| self.rank_of(tensor) > 1)?;
        (self.has_pattern(tensor) || self.is_sparse_matrix(tensor)).then_some(())?;
        Some(self.support_or_uniform(tensor)?.fill)
    }

    /// The fill of a matrix of zeros, if a loop may turn it into a sparse one.
    fn starting_zero(&mut self, each: &Loop, at: usize) -> Option<Scalar> {
        let first =
            self.ir().as_whole(each.initial[at]).filter(|&first| self.rank_of(first) > 1)?;
        let fill = self.support_or_uniform(first)?.fill;
        let operands = || self.ir().step_operands(&Step::Loop(each.clone()));
        let is_sparse = fill.is_zero()
            && self.ir().is_replaced(each, at, &self.extents)
            && operands().into_iter().any(|operand| self.has_pattern(operand));
        is_sparse.then_some(fill)
    }

    fn support_with_fill(&mut self, value: Expr, fill: Scalar) -> Option<(TensorId, Support)> {
        let tensor = self.ir().as_whole(value)?;
        let support = self.support_or_uniform(tensor)?;
        support.fill.same_number(fill).then_some((tensor, support))
    }

    /// Appends the patterns of some values. One that has none is refused.
    fn send_patterns(
        &mut self,
        values: &mut Vec<Expr>,
        patterned: &[(usize, Scalar)],
        mut refuse: impl FnMut(usize),
    ) {
        for &(at, fill) in patterned {
            let pattern = match self.support_with_fill(values[at], fill) {
                Some((tensor, support)) => self.emit_pattern(tensor, support),
                None => {
                    refuse(at);
                    continue;
                }
            };
            values.push(self.edit().value_of(pattern));
        }
    }

    /// Declares the pattern that comes with a matrix.
    fn receive_pattern(&mut self, matrix: TensorId, fill: Scalar) -> TensorId {
        let (shape, format) = (self.shape_of(matrix), self.pattern_format(matrix));
        let pattern = self.edit().temporary("pattern".into(), DType::I64, shape);
        self.edit().tensors[pattern].format = format.fill(0);
        let formula = self.note_counts(pattern);
        self.note_support(matrix, Support { formula, fill });
        pattern
    }

    fn give_patterns(
        &mut self,
        block: &mut Block,
        patterned: &[(usize, Scalar)],
        refuse: impl FnMut(usize),
    ) {
        self.within(&mut block.steps, |this| {
            this.send_patterns(&mut block.results, patterned, refuse)
        })
    }

    fn carry_through_branch(&mut self, branch: &mut Branch, trial: &mut Trial) -> Result<()> {
        branch.arms.iter_mut().try_for_each(|arm| self.count_among(&mut arm.steps, trial))?;
        let mut patterned = Patterned::new();
        for (at, &result) in branch.results.iter().enumerate() {
            let values = branch.arms.each_ref().map(|arm| arm.results[at]);
            let is_in_place = |&value: &Expr| {
                self.ir().as_whole(value).is_some_and(|tensor| trial.in_place.contains(&tensor))
            };
            if !self.has_pattern(result)
                && !values.iter().any(is_in_place)
                && let Some(fill) = values.iter().find_map(|&value| self.entering_fill(value))
                && values.iter().all(|&value| self.support_with_fill(value, fill).is_some())
            {
                patterned.push((at, fill));
            }
        }
        branch.arms.iter_mut().for_each(|arm| self.give_patterns(arm, &patterned, drop));
        for (at, fill) in patterned {
            branch.results.push(self.receive_pattern(branch.results[at], fill));
        }
        Ok(())
    }

    fn carry_through_loop(&mut self, each: &mut Loop, trial: &mut Trial) -> Result<()> {
        let (mut patterned, open) = (Patterned::new(), trial.in_place.len());
        for (at, &carried) in each.carried.iter().enumerate() {
            let first = self.ir().as_whole(each.initial[at]);
            let is_candidate = !self.has_pattern(carried)
                && !trial.refused.contains(&Crossing::Carried(carried))
                && first.is_some_and(|first| !trial.in_place[..open].contains(&first));
            let fill =
                self.entering_fill(each.initial[at]).or_else(|| self.starting_zero(each, at));
            match fill.filter(|_| is_candidate) {
                Some(fill) => patterned.push((at, fill)),
                None if self.patterns.replaced.contains(&carried) => {}
                None => trial.in_place.push(carried),
            }
        }
        self.send_patterns(&mut each.initial, &patterned, drop);
        for &(at, fill) in &patterned {
            self.patterns.replaced.insert(each.carried[at]);
            each.carried.push(self.receive_pattern(each.carried[at], fill));
        }
        self.count_among(&mut each.body.steps, trial)?;
        trial.in_place.truncate(open);
        let refuse = |at: usize| _ = trial.refused.insert(Crossing::Carried(each.carried[at]));
        self.give_patterns(&mut each.body, &patterned, refuse);
        Ok(())
    }

    fn carry_through_call(&mut self, call: &mut Call, trial: &mut Trial) -> Result<()> {
        let Callee::Routine(routine) = call.callee else { return Ok(()) };
        if !trial.enters_calls || !self.copies.contains_key(&routine) {
            return Ok(());
        }
        if !trial.ends.contains_key(&routine) {
            self.carry_through_routine(routine, call, trial)?;
        }
        let [params, results] = trial.ends[&routine].clone();
        let refuse = |at| _ = trial.refused.insert(Crossing::Param(routine, at));
        self.send_patterns(&mut call.args, &params, refuse);
        for (at, fill) in results {
            call.results.push(self.receive_pattern(call.results[at], fill));
        }
        Ok(())
    }

    /// Its first call says which parameters have patterns. A result is taken to have the fill of such an argument.
    fn carry_through_routine(
        &mut self,
        routine: RoutineId,
        call: &Call,
        trial: &mut Trial,
    ) -> Result<()> {
        let (mut copy, [mut params, mut results]) =
            (self.copies[&routine].clone(), <[Patterned; 2]>::default());
        let mut fills = Vec::new();
        for (at, (&param, &arg)) in copy.params.iter().zip(&call.args).enumerate() {
            let is_open = !self.patterns.extended.contains(&routine)
                && !trial.refused.contains(&Crossing::Param(routine, at));
            if let Some(fill) = self.entering_fill(arg).filter(|_| is_open) {
                params.extend((!self.is_shared(param)).then_some((at, fill)));
                fills.push(fill);
            }
        }
        for (at, &result) in call.results.iter().enumerate() {
            let is_open =
                self.rank_of(result) > 1 && !trial.refused.contains(&Crossing::Result(routine, at));
            let fill = fills.iter().find(|fill| is_open && fill.dtype() == self.dtype_of(result));
            results.extend(fill.map(|&fill| (at, fill)));
        }
        for &(at, fill) in &params {
            copy.params.push(Operand::Value(self.receive_pattern(copy.params[at].tensor(), fill)));
        }
        trial.ends.insert(routine, [params, results.clone()]);
        let extents = std::mem::take(&mut self.extents);
        self.count_among(&mut copy.body.steps, trial)?;
        let refuse = |at| _ = trial.refused.insert(Crossing::Result(routine, at));
        self.give_patterns(&mut copy.body, &results, refuse);
        self.extents = extents;
        self.copies.insert(routine, copy);
        Ok(())
    }
}
