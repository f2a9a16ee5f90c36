//! Lowers the operations on the lists of a sparse tensor.

use super::expr::Evaluator;
use super::level::{Fibre, Position, TensorLevel};
use crate::ir::{Expr, ListPart, Op, TensorId};
use crate::loops::{Build, Stability, Sum, Value};

impl Evaluator<'_> {
    /// `args` are the values of `operands`.
    pub fn list(
        &mut self,
        tensor: TensorId,
        part: ListPart,
        operands: &[Expr],
        args: &[Value],
    ) -> Value {
        let level = |this: &Self, depth| this.cx.level(this.tensors, tensor, depth);
        match part {
            ListPart::Inside => args[0],
            ListPart::Count => self.tensors[&tensor].arrays[0],
            ListPart::Begin(_) => self.fibre(tensor, operands, args).begin,
            ListPart::End(_) => self.fibre(tensor, operands, args).end,
            ListPart::Coordinate(depth) => level(self, depth).code.start(self.b, args[0].into()),
            ListPart::Seek(_) if !self.cx.program.tensors[tensor].ty.is_sparse() => {
                TensorLevel::of_keys(&self.tensors[&tensor]).scan(
                    self.b,
                    [args[0], args[1]],
                    args[2],
                )
            }
            ListPart::Seek(depth) => level(self, depth).scan(self.b, [args[0], args[1]], args[2]),
            ListPart::Value => self.stored_value(tensor, args[0].into(), Stability::Guarded),
        }
    }

    /// The fibre under these coordinates of the outermost levels. It is empty if one is out of range.
    fn fibre(&mut self, tensor: TensorId, operands: &[Expr], above: &[Value]) -> Fibre {
        let mut position = Position::root(self.builder());
        for (depth, &coordinate) in above.iter().enumerate() {
            let level = self.cx.level(self.tensors, tensor, depth);
            if self.cx.program.graph[operands[depth]].op != Op::List(tensor, ListPart::Inside) {
                let is_within = self.b.within(coordinate, self.tensors[&tensor].shape[level.axis]);
                position.present = self.b.and(position.present, is_within);
            }
            position = level.locate(self.b, position, Sum::from(coordinate));
        }
        self.cx.level(self.tensors, tensor, above.len()).fibre(self.b, &position)
    }
}
