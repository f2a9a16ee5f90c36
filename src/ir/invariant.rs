//! Takes the costly steps that a loop or a statement would repeat to no purpose out of their block.

use rustc_hash::FxHashSet;

use super::transform::may_be_sparse;
use super::{Args, Block, Branch, Expr, Operand, Program, Renamer, Step, TensorId, each_step};
use crate::target::tuning::{INLINE_NEST_COST, STASHED_COST};
use crate::tensor::Format;

/// Steps that have been taken out, with copies of the cheap ones that they need.
pub(crate) struct Invariants {
    /// Its results stand for `tensors`.
    block: Block,
    /// What the steps that are left still read.
    tensors: Vec<TensorId>,
}

impl Program {
    /// Whether a step is worth keeping. A cheap map is better computed where it is read.
    fn is_costly(&self, step: &Step) -> bool {
        let mut is_costly = false;
        each_step(std::slice::from_ref(step), &mut |step| {
            is_costly |= match step {
                Step::Define(statement) => {
                    let (cost, points) = (
                        self.staged_cost(statement.roots()),
                        self.known_points(statement.ranges.iter().copied()),
                    );
                    let is_small = points.is_some_and(|points| {
                        points <= INLINE_NEST_COST / (cost as usize + 1) || points == 1
                    });
                    !is_small && (statement.reducer.is_some() || cost >= STASHED_COST)
                }
                Step::Call(call) => call.callee.is_foreign(),
                Step::Loop(_) => true,
                _ => false,
            }
        });
        is_costly
    }

    /// Whether a branch could give the tensor just as well as its own step.
    fn can_be_result(&self, tensor: TensorId) -> bool {
        let data = &self.tensors[tensor];
        data.tag.is_none()
            && data.format == Format::default()
            && (data.ty.rank() == 0 || !may_be_sparse(self))
    }
}

impl Invariants {
    /// Takes them out of a block. The steps `before` have run ahead of it, and are also repeated. A step
    /// changes if it needs something that is `varying`, or may not move.
    pub fn take(
        program: &mut Program,
        before: &[&Step],
        Block { steps, results }: &mut Block,
        varying: &[TensorId],
        may_move: &dyn Fn(&Program, &Step) -> bool,
    ) -> Option<Invariants> {
        steps.iter().any(|step| program.is_costly(step)).then_some(())?;
        let mut varying = FxHashSet::from_iter(varying.iter().copied());
        let all: Vec<&Step> = before.iter().copied().chain(steps.iter()).collect();
        let steady = |step: &&Step| {
            let operands = Vec::from_iter(
                program.free(std::slice::from_ref(*step), &[]).into_iter().map(Operand::tensor),
            );
            let is_steady = !operands.iter().any(|operand| varying.contains(operand))
                && may_move(program, step);
            varying.extend(step.defined().into_iter().filter(|_| !is_steady));
            is_steady.then_some(operands)
        };
        let operands: Vec<_> = all.iter().map(steady).collect();

        // An update has the very shape of its base, so a base stays with its updates.
        let (mut bases, mut needed) = (FxHashSet::default(), FxHashSet::default());
        let (mut is_taken, mut copied) = (vec![false; all.len()], Vec::new());
        for (at, (&step, operands)) in all.iter().zip(&operands).enumerate().rev() {
            let defined = step.defined();
            is_taken[at] = at >= before.len()
                && operands.is_some()
                && program.is_costly(step)
                && defined
                    .iter()
                    .all(|tensor| !bases.contains(tensor) && program.can_be_result(*tensor));
            let is_needed = defined.iter().any(|tensor| needed.contains(tensor))
                || matches!(step, Step::Require(_)) && !copied.is_empty();
            if let Some(operands) = operands.as_ref().filter(|_| is_taken[at] || is_needed) {
                needed.extend(operands.iter().copied());
                copied.push(step.clone());
            }
            if !is_taken[at] {
                each_step(std::slice::from_ref(step), &mut |step| {
                    if let Step::Define(statement) = step {
                        bases.extend(
                            statement.base_tensors().filter(|_| !statement.target.is_empty()),
                        );
                    }
                });
            }
        }
        let mut is_taken = is_taken.into_iter().skip(before.len());
        let taken = Vec::from_iter(steps.extract_if(.., |_| is_taken.next() == Some(true)));
        (!taken.is_empty()).then_some(())?;
        let used =
            FxHashSet::from_iter(program.free(steps, results).into_iter().map(Operand::tensor));
        let tensors: Vec<_> =
            taken.iter().flat_map(Step::defined).filter(|tensor| used.contains(tensor)).collect();
        copied.reverse();
        let results = tensors.iter().map(|&tensor| program.value_of(tensor)).collect();
        let block = Renamer::default().block(program, &Block { steps: copied, results });
        Some(Invariants { block, tensors })
    }

    /// The step that computes them if `is_needed` holds. Otherwise they are zeros, or have no elements.
    pub fn computed_if(self, program: &mut Program, is_needed: Expr) -> Step {
        let mut unused = Block::default();
        for &tensor in &self.tensors {
            let (dtype, rank) =
                (program.tensors[tensor].ty.dtype, program.tensors[tensor].ty.rank());
            let (mut value, none) = (program.zero(dtype), program.int(0));
            if rank > 0 {
                let ranges = program.axes(&vec![none; rank]);
                let axes = Vec::from_iter(ranges.iter().map(|range| range.index));
                let empty = program.define("unused".into(), &axes, ranges, None, value);
                value = program.value_of(empty.tensor);
                unused.steps.push(Step::Define(empty));
                let shape: Args = (0..rank)
                    .map(|axis| program.operand_value(Operand::Extent(tensor, axis)))
                    .collect();
                program.tensors[tensor].shape = shape;
            }
            unused.results.push(value);
        }
        Step::Branch(Branch { test: is_needed, arms: [self.block, unused], results: self.tensors })
    }
}
