//! How a statement's reads and writes move through memory along each index.

use crate::ir::{Expr, IndexId, Program, Statement, TensorId};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stride {
    None,
    Unit,
    Other,
}

pub(super) struct Access<'a> {
    program: &'a Program,
    tensor: TensorId,
    pub subscripts: &'a [Expr],
}

impl Access<'_> {
    fn axes(&self, index: IndexId) -> impl Iterator<Item = usize> {
        (0..self.subscripts.len())
            .filter(move |&axis| self.program.graph[self.subscripts[axis]].indices.contains(&index))
    }

    pub fn stride(&self, index: IndexId) -> Stride {
        match self.axes(index).next() {
            None => Stride::None,
            Some(_) if self.program.is_contiguous(self.tensor, self.subscripts, index) => {
                Stride::Unit
            }
            Some(_) => Stride::Other,
        }
    }

    /// How far from the innermost axis the index is. Strides are taken to grow away from it.
    pub fn distance(&self, index: IndexId) -> usize {
        let rank = self.subscripts.len();
        let column_major = self.program.tensors[self.tensor].ty.unit_axis == Some(0);
        self.axes(index)
            .map(|axis| if column_major { axis + 1 } else { rank - axis })
            .max()
            .unwrap_or(0)
    }
}

/// The reads, and the target.
pub(super) fn accesses<'a>(
    program: &'a Program,
    statement: &'a Statement,
) -> (Vec<Access<'a>>, Access<'a>) {
    let access = |(read, tensor): (Expr, _)| Access {
        program,
        tensor,
        subscripts: program.graph[read].subscripts(),
    };
    let reads = program.accesses(statement.bodies()).into_iter().map(access).collect();
    (reads, Access { program, tensor: statement.tensor, subscripts: &statement.target })
}
