//! Gives a computed matrix levels before its derivative is taken, so that loops can go by its entries as by an input's.

use rustc_hash::FxHashMap;

use super::pattern::Support;
use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::transform::prune_block;
use crate::ir::{Base, Block, Op, Operand, Outside, Program, Statement, Step, TensorId};
use crate::tensor::Tag;

/// The steps that may get copies.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pickers {
    /// Those that are about to be written out as loops.
    Statements,
    Loops,
}

/// Whether a step reads single elements or fibres of a matrix.
fn picks(program: &Program, step: &Step, matrix: TensorId) -> bool {
    let is_narrow = |&(access, tensor): &(_, TensorId)| {
        tensor == matrix && program.graph[access].indices.len() < program.tensors[matrix].ty.rank()
    };
    program.accesses(program.all_roots(std::slice::from_ref(step))).iter().any(is_narrow)
}

/// Makes a step read the elements of `new` in place of those of `old`.
fn read_instead(program: &mut Program, step: &mut Step, [old, new]: [TensorId; 2]) {
    let redirect = |program: &mut Program, root: &mut _| {
        *root = program.rewrite(*root, |program, expr, args| {
            let (op, place) = (program.graph[expr].op, program.graph.place(expr).clone());
            let is_read = matches!(op, Op::Read(tensor) | Op::Padded(tensor) if tensor == old);
            is_read.then(|| program.add(op.on(new), args, &place))
        });
    };
    match step {
        Step::Define(statement) => {
            statement.expressions_mut().for_each(|root| redirect(program, root))
        }
        _ => step.entering_mut().into_iter().for_each(|root| redirect(program, root)),
    }
    for block in step.blocks_mut() {
        block.results.iter_mut().for_each(|root| redirect(program, root));
        for inner in &mut block.steps {
            crate::limits::with_stack(|| read_instead(program, inner, [old, new]));
        }
    }
}

impl Deriver<'_> {
    /// Makes each loop that goes along a computed matrix go along a copy, which stores all that can vary. Returns whether there is one.
    pub(super) fn give_levels(&mut self, region: &mut Region, pickers: Pickers) -> Result<bool> {
        let before = (region.steps.clone(), self.copies.clone(), self.patterns.clone());
        self.count_patterns(region, true)?;
        let mut has_copied = self.copy_picked(&mut region.steps, pickers, None)?;
        self.each_copy(|this, body| {
            let params =
                this.ir().free(&body.steps, &body.results).into_iter().filter_map(Operand::value);
            has_copied |= this.copy_picked(&mut body.steps, pickers, Some(params.collect()))?;
            Ok(())
        })?;
        if !has_copied {
            (region.steps, self.copies, self.patterns) = before;
            return Ok(false);
        }
        // The counts that no copy needs would only hinder the loops that carry them.
        let kept = Vec::from_iter(before.0.iter().flat_map(Step::defined));
        let mut block = Block { steps: std::mem::take(&mut region.steps), results: Vec::new() };
        prune_block(self.ir(), &mut block, &kept);
        (region.steps, self.patterns) = (block.steps, Default::default());
        self.find_patterns(region).map(|()| true)
    }

    /// Returns whether it has made a copy. In steps that may run many times, only the tensors that are `renewed` each time may be copied.
    fn copy_picked(
        &mut self,
        steps: &mut Vec<Step>,
        pickers: Pickers,
        mut renewed: Option<Vec<TensorId>>,
    ) -> Result<bool> {
        let (old, mut has_copied) = (std::mem::take(steps), false);
        self.within(steps, |this| {
            this.extents = this.extents.assuming(&old);
            for mut step in old {
                let known = this.steps.len();
                if this.is_active(&step) {
                    this.copy_operands(&mut step, pickers, renewed.as_deref())?;
                    has_copied |= this.steps.len() > known;
                    let is_replaced = |tensor: &TensorId| this.patterns.replaced.contains(tensor);
                    let inside = match &step {
                        Step::Loop(each) => {
                            Some(each.carried.iter().copied().filter(is_replaced).collect())
                        }
                        _ => renewed.clone(),
                    };
                    for block in step.blocks_mut() {
                        has_copied |=
                            this.copy_picked(&mut block.steps, pickers, inside.clone())?;
                    }
                }
                renewed.iter_mut().for_each(|renewed| renewed.extend(step.defined()));
                this.steps.push(step);
            }
            Ok(has_copied)
        })
    }

    fn copy_operands(
        &mut self,
        step: &mut Step,
        pickers: Pickers,
        renewed: Option<&[TensorId]>,
    ) -> Result<()> {
        let may_pick = match (&mut *step, pickers) {
            (Step::Define(statement), Pickers::Statements) => {
                self.subtract_as_sum(statement)?;
                !statement.ranges.is_empty() && self.serial_depth(statement)?.is_some()
            }
            (step, _) => matches!((step, pickers), (Step::Loop(_), Pickers::Loops)),
        };
        if !may_pick {
            return Ok(());
        }
        // Each formula, with the first copy that has it.
        let mut copies = FxHashMap::default();
        for matrix in self.ir().step_operands(step) {
            let Some(support) = self.computed_support(matrix, pickers, renewed) else { continue };
            let (program, mut carried) = (self.ir(), Vec::new());
            if let Step::Loop(each) = &*step {
                carried.extend((0..each.initial.len()).filter(|&at| {
                    program.as_whole(each.initial[at]) == Some(matrix)
                        && !self.patterns.replaced.contains(&each.carried[at])
                        && self.has_pattern(each.carried[at])
                }));
            }
            let is_picked = match pickers {
                Pickers::Statements => program
                    .accesses(program.step_roots(step))
                    .iter()
                    .any(|access| access.1 == matrix),
                Pickers::Loops => !carried.is_empty() || picks(program, step, matrix),
            };
            if !is_picked {
                continue;
            }
            let key = (support.formula, self.shape_of(matrix));
            let copy = self.with_levels(matrix, support, copies.get(&key).copied())?;
            copies.entry(key).or_insert(copy);
            read_instead(self.edit(), step, [matrix, copy]);
            if let Step::Loop(each) = step {
                carried.into_iter().for_each(|at| each.initial[at] = self.edit().value_of(copy));
            }
        }
        Ok(())
    }

    /// The support of a matrix that needs a copy. One in the pattern of a tensor with levels may yet be held by that.
    fn computed_support(
        &self,
        matrix: TensorId,
        pickers: Pickers,
        renewed: Option<&[TensorId]>,
    ) -> Option<Support> {
        let (program, support) = (self.ir(), self.patterns.support(matrix)?);
        let formula = &program.graph[support.formula];
        let is_own_axis = |(axis, &at): (usize, &_)| matches!(program.graph[at].op, Op::Param(position, _) if position == axis);
        let is_plain = matches!(formula.op, Op::Stored(pattern, _) if program.tensors[pattern].ty.is_sparse())
            && formula.args.iter().enumerate().all(is_own_axis);
        let ty = &program.tensors[matrix].ty;
        (ty.rank() > 1
            && ty.dtype.is_inexact()
            && !ty.is_sparse()
            && (!is_plain || pickers == Pickers::Loops)
            && renewed.is_none_or(|renewed| renewed.contains(&matrix)))
        .then_some(support)
    }

    /// Emits a copy with levels of its own, or in the pattern of an `earlier` one.
    fn with_levels(
        &mut self,
        matrix: TensorId,
        support: Support,
        earlier: Option<TensorId>,
    ) -> Result<TensorId> {
        let (dtype, format) =
            (self.dtype_of(matrix), self.pattern_format(matrix).fill(support.fill));
        let (extents, at) = (self.extents.clone(), self.params(matrix));
        let (map, fill) = (self.edit().copy(matrix, dtype), self.edit().constant(support.fill));
        let (copy, stored) =
            (map.tensor, Op::Stored(earlier.unwrap_or(map.tensor), Outside::Absent));
        let (formula, program) = (self.node(stored, &at), self.edit());
        if earlier.is_none() {
            program.make_sparse(&extents, copy, &format, fill, false)?;
            let data = &mut program.tensors[copy];
            (data.format, data.keeps_zeros, data.tag) = (format, true, Some(Tag::Stored));
        }
        let varies = program.bind(earlier.map_or(support.formula, |_| formula), &map.target);
        let body = self.node(Op::If, &[varies, map.body, fill]);
        self.steps.push(Step::Define(Statement { base: Base::Fill(fill), body, ..map }));
        self.note_support(copy, Support { formula, ..support });
        Ok(copy)
    }
}
