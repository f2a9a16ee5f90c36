//! Recognises plain matrix products.

use super::{Expr, IndexId, Op, Program, Statement, TensorId};
use crate::world::Prim;

/// `result[row, column] += left[row, depth] * right[depth, column]`, on dense floats, with each
/// operand's axes in either order.
#[derive(Clone, Copy)]
pub(crate) struct MatrixProduct {
    pub row: IndexId,
    pub column: IndexId,
    pub depth: IndexId,
    /// The left and the right operand: its read, its tensor, and which axis is the depth.
    pub operands: [(Expr, TensorId, usize); 2],
}

impl Program {
    pub fn matrix_product(&self, statement: &Statement) -> Option<MatrixProduct> {
        let (reducer, body) = (statement.operator()?, &self.graph[statement.body]);
        let laws = &self.functions[reducer].laws;
        let is_sum =
            self.function_prim(reducer) == Some(Prim::Add) && laws.associative && laws.commutative;
        if !is_sum
            || body.op != Op::Prim(Prim::Mul)
            || !body.dtype.is_float()
            || statement.ranges.len() != 3
            || !self.is_box(statement)
        {
            return None;
        }
        let pair = |subscripts: &[Expr]| match *subscripts {
            [a, b] if a != b => Some([self.as_index(a)?, self.as_index(b)?]),
            _ => None,
        };
        let [row, column] = pair(&statement.target)?;
        let depth = statement
            .ranges
            .iter()
            .map(|range| range.index)
            .find(|&index| index != row && index != column)?;
        let operand = |outer: IndexId| {
            body.args.iter().find_map(|&read| {
                let Op::Read(tensor) = self.graph[read].op else { return None };
                let axes = pair(&self.graph[read].args)
                    .filter(|_| !self.tensors[tensor].ty.is_sparse())?;
                [[depth, outer], [outer, depth]]
                    .iter()
                    .position(|order| *order == axes)
                    .map(|axis| (read, tensor, axis))
            })
        };
        Some(MatrixProduct { row, column, depth, operands: [operand(row)?, operand(column)?] })
    }
}
