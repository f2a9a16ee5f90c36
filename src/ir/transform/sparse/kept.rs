//! Makes a sparse in-out keep its entries, even those that come to equal the fill. A gradient has the
//! pattern of its input, so a weight that was dropped at 0 would never be trained again.

use super::{Planner, result};
use crate::error::Result;
use crate::ir::{Argument, Op, Outside, Program, TensorId};
use crate::tensor::DType;

/// An in-out as it came, as the steps leave it, and as it is delivered.
pub(super) struct Kept {
    before: TensorId,
    after: TensorId,
    output: TensorId,
}

/// Gives each such in-out a new output, which [`Planner::keep`] defines. An entry of `false` has no
/// use, and the frontier of a search must be able to shrink.
pub(super) fn divert(program: &mut Program) -> Vec<Kept> {
    let mut all = Vec::new();
    for (before, argument) in program.inputs.clone() {
        let Argument::Output(position) = argument else { continue };
        let after = program.outputs[position];
        let (old, new) = (&program.tensors[before].ty, program.tensors[after].clone());
        if old.is_sparse()
            && old.rank() == new.ty.rank()
            && new.ty.dtype != DType::Bool
            && !new.keeps_zeros
            && result::asks_for_levels(&new.format, old.rank())
            && new.format.storage(old.rank()).is_ok_and(|storage| !storage.pattern)
        {
            program.outputs[position] = program.tensors.push(new);
            all.push(Kept { before, after, output: program.outputs[position] });
        }
    }
    all
}

impl Planner<'_> {
    pub(super) fn keep(&mut self, Kept { before, after, output }: Kept) -> Result<()> {
        let program = &mut *self.program;
        let mut copy = program.copy(after, program.tensors[after].ty.dtype);
        copy.tensor = output;
        if let Some(fill) = program.tensors[after].fill {
            let [old, new] = [before, after].map(|tensor| {
                program.add(Op::Stored(tensor, Outside::Absent), &copy.target, &copy.place)
            });
            let is_entry = program.either(old, new);
            copy.body = program.add(Op::If, &[is_entry, copy.body, fill], &copy.place);
            program.tensors[output].keeps_zeros = true;
        }
        self.plan(copy)
    }
}
