//! Puts a sparse matrix on the tape as a list: a vector of coordinates for each axis, and one of values.

use super::Deriver;
use super::pattern::Support;
use crate::error::Result;
use crate::ir::{Args, Base, Expr, Statement, Step, Steps, TensorId};
use crate::tensor::{DType, Format};
use crate::world::Prim;

impl Deriver<'_> {
    /// Emits the coordinates of the elements that can vary, whatever their values. Returns their number, and then their vectors.
    pub(super) fn list_pattern(
        &mut self,
        matrix: TensorId,
        support: Support,
    ) -> Result<Vec<TensorId>> {
        let (pattern, zero) = (self.emit_pattern(matrix, support), self.edit().int(0));
        let points = self.edit().copy(pattern, DType::I64);
        let sum = self.statement(&points.ranges, &[], points.body);
        let sum = Statement { reducer: self.sum_reducer(DType::I64)?, ..sum };
        let count = self.emit("entries".into(), &[], sum);
        let length = self.edit().value_of(count);
        let length = self.edit().at_least_zero(length);
        let empty = Vec::from_iter(
            points.target.iter().map(|_| self.filled("coordinates".into(), &[length], zero)),
        );
        let mut out = Steps::new(self.rules.program_mut(), &self.place);
        let start = [vec![zero], out.values(&empty)].concat();
        let last = out.each_point(&points, &start, &|out, point, carried| {
            let is_entry = out.prim(Prim::Ne, point.body, zero);
            out.when(is_entry, carried, |out| {
                let (top, mut next) = (carried[0], vec![out.offset(carried[0], 1)]);
                let axes = carried[1..].iter().zip(&point.target);
                next.extend(axes.map(|(&vector, &at)| out.store(vector, &[top], None, at)));
                next
            })
        });
        self.steps.append(&mut out.steps);
        let mut list = vec![count];
        list.extend(last.into_iter().filter_map(|vector| self.ir().as_whole(vector)));
        Ok(list)
    }

    /// Emits the elements at the coordinates of a list.
    pub(super) fn list_values(&mut self, matrix: TensorId, list: &[TensorId]) -> TensorId {
        let (ranges, entry) = self.axes(&self.shape_of(list[1]));
        let at = self.coordinates(&list[1..], &entry);
        let element = self.read(matrix, &at);
        let values = self.map(self.ir().tensors[matrix].name.clone(), &ranges, &entry, element);
        self.edit().tensors[values].format = Format::dense();
        values
    }

    fn coordinates(&mut self, vectors: &[TensorId], entry: &[Expr]) -> Args {
        vectors.iter().map(|&vector| self.read(vector, entry)).collect()
    }

    /// The step that defines `matrix` from a list, with an entry for each of that one's.
    pub(super) fn unlist(
        &mut self,
        matrix: TensorId,
        support: Support,
        list: &[TensorId],
        values: TensorId,
    ) -> Result<Step> {
        let (ranges, entry) = self.axes(&self.shape_of(values));
        let (at, value) = (self.coordinates(&list[1..], &entry), self.read(values, &entry));
        let format = self.pattern_format(matrix).fill(support.fill);
        let data = &mut self.edit().tensors[matrix];
        (data.format, data.keeps_zeros) = (format, true);
        // The derivative of a sum need not ask which write is the last.
        let reducer =
            if support.fill.is_zero() { self.sum_reducer(self.dtype_of(matrix))? } else { None };
        let base = Base::Fill(self.edit().constant(support.fill));
        Ok(Step::Define(Statement {
            tensor: matrix,
            base,
            reducer,
            ..self.statement(&ranges, &at, value)
        }))
    }
}
