//! Takes one forward derivative for each column, where nothing tells the pattern: through a call, or a loop whose
//! tensors change their shapes. The memory still follows the entries.

use crate::error::Result;
use crate::ir::derive::{Deriver, Mode, Region};
use crate::ir::{Call, Step, TensorId};
use crate::tensor::Format;

impl Deriver<'_> {
    /// The derivatives of a region's one output in its one input. `output` is a tensor like that, which exists already.
    pub(super) fn by_columns(&mut self, region: &Region, output: TensorId) -> Result<TensorId> {
        let (input, zero) = (region.inputs[0], self.zero_of(output));
        let (shape, spans) =
            ([output, input].map(|end| self.element_count(end)), self.spans(&self.shape_of(input)));
        let empty = self.filled(self.derivative_name(output), &shape, zero);
        self.edit().tensors[empty].format = Format::csc().fill(0);
        let last = self.loops(&spans, &[empty], &mut |this, point, current| {
            let seed = this.unit(input, point);
            let mut derived = this.along(region, Mode::Forward, 0, seed)?;
            this.steps.append(&mut derived.steps);
            let (ranges, at) = this.axes(&this.shape_of(output));
            let (target, element) = (
                [this.flat(output, &at), this.flat(input, point)],
                this.read(derived.results[0], &at),
            );
            Ok(vec![this.update(current[0], &ranges, &target, element)])
        })?;
        let (ranges, at) = self.axes(&shape);
        let element = self.read(last[0], &at);
        let matrix = self.map(self.derivative_name(output), &ranges, &at, element);
        Ok(self.mark_matrix(matrix))
    }

    pub(super) fn link_call(&mut self, call: &Call) -> Result<()> {
        let mut operands =
            Vec::from_iter(self.operands_of(call).iter().filter_map(|&arg| self.as_tensor(arg)));
        operands.retain(|&operand| !self.links_of(operand).is_empty());
        operands.sort_unstable();
        operands.dedup();
        self.steps.push(Step::Call(call.clone()));
        for result in self.active_among(&call.results).into_iter().map(|at| call.results[at]) {
            let mut parts = Vec::new();
            for &operand in &operands {
                let (steps, inputs) = (vec![Step::Call(call.clone())], vec![operand]);
                let local = self.by_columns(
                    &Region { steps, originals: inputs.clone(), inputs, outputs: vec![result] },
                    result,
                )?;
                let inner = self.matrix_of(operand)?;
                parts.push(self.product(local, inner)?);
            }
            let matrix = self.sum_of(result, &parts)?;
            self.hold_matrix(result, matrix);
        }
        Ok(())
    }
}
