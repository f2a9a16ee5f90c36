//! Chooses between the dense and the sparse library, and gives a call's matrices the formats that it takes.

use super::Planner;
use crate::error::Result;
use crate::ir::{Call, Conversion, Op, Outside, Step, TensorId};
use crate::tensor::{Format, Level};
use crate::world::Factorisation;

impl Planner<'_> {
    pub(super) fn library(&mut self, kind: Factorisation, call: &mut Call) -> Result<()> {
        let (matrix, zero) = (
            self.program.as_whole(call.args[0]).expect("it takes a matrix"),
            self.program.zero(self.program.dtype(call.args[0])),
        );
        if self.program.tensors[matrix].fill != Some(zero) {
            return call.args.iter_mut().try_for_each(|arg| self.conform(arg, None));
        }
        let matrix = self.by_lines(matrix, call)?;
        call.args[0] = self.program.value_of(matrix);
        if kind.takes_derivative() {
            let mut part = self.program.copy(
                self.program.as_whole(call.args[1]).expect("it takes two"),
                self.program.dtype(zero),
            );
            let is_stored =
                self.program.add(Op::Stored(matrix, Outside::Absent), &part.target, &call.place);
            part.body = self.program.add(Op::If, &[is_stored, part.body, zero], &call.place);
            self.program.tensors[part.tensor].format = Format::csc().fill(0);
            call.args[1] = self.program.value_of(part.tensor);
            self.plan(part)?;
        } else if let Some(right) = call.args.get_mut(1) {
            self.conform(right, None)?;
        }
        if kind.keeps_sparse() {
            self.program.tensors[call.results[0]].keeps_zeros = true;
            self.make_sparse(call.results[0], &Format::csc(), zero, false)
        } else {
            Ok(())
        }
    }

    /// A sparse matrix as CSR or CSC.
    fn by_lines(&mut self, source: TensorId, call: &Call) -> Result<TensorId> {
        let data = self.program.tensors[source].clone();
        let (storage, levels) =
            (data.ty.storage.expect("it has a fill"), [Level::Dense, Level::Compressed]);
        if storage.tiers.iter().map(|tier| tier.level).eq(levels) && !storage.pattern {
            return Ok(source);
        }
        let tensor = self.sibling(source);
        self.make_sparse(
            tensor,
            &Format::levels(levels).order(storage.axes()),
            data.fill.expect("it is sparse"),
            false,
        )?;
        self.program.steps.push(Step::Convert(Conversion::new(tensor, source, &call.place)));
        Ok(tensor)
    }
}
