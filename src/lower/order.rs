//! Orders a statement's loops by stride, and marks those to vectorise, unroll and block.

use crate::ir::{Expr, IndexId, IndexSet, Program, Statement, TensorId};
use crate::loops::{Loop, LoopKind};

/// Rows of a register tile. With two vectors in each, it has the eight independent accumulators
/// that two pipes of latency four need, and leaves registers for the operands.
const JAM: usize = 4;
/// A body above this cost has enough independent work of its own.
const HEAVY: u32 = 24;
/// Steps of a reduction between two visits to the result, when the operands are reused...
const REUSED_BLOCK: i64 = 256;
/// ...and when they stream from memory, where each step is one more stream to prefetch.
const STREAMED_BLOCK: i64 = 16;

/// What a statement's meaning allows.
pub(super) struct Liberties {
    /// The indices of the target, if distinct values of them write distinct elements.
    pub outputs: Option<IndexSet>,
    /// Whether the reduced indices may be visited in any order, and in several accumulators.
    pub reorders: bool,
    /// Whether they may be grouped in any way, in their order.
    pub regroups: bool,
    pub optimize: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stride {
    None,
    Unit,
    Other,
}

struct Access<'a> {
    program: &'a Program,
    tensor: TensorId,
    subscripts: &'a [Expr],
}

impl Access<'_> {
    fn axes(&self, index: IndexId) -> impl Iterator<Item = usize> {
        (0..self.subscripts.len())
            .filter(move |&axis| self.program.graph[self.subscripts[axis]].indices.contains(&index))
    }

    fn stride(&self, index: IndexId) -> Stride {
        match self.axes(index).next() {
            None => Stride::None,
            Some(_) if self.program.is_contiguous(self.tensor, self.subscripts, index) => {
                Stride::Unit
            }
            Some(_) => Stride::Other,
        }
    }

    /// How far from the innermost axis the index is. Strides are taken to grow away from it.
    fn distance(&self, index: IndexId) -> usize {
        let rank = self.subscripts.len();
        let column_major = self.program.tensors[self.tensor].ty.unit_axis == Some(0);
        self.axes(index)
            .map(|axis| if column_major { axis + 1 } else { rank - axis })
            .max()
            .unwrap_or(0)
    }
}

fn accesses<'a>(program: &'a Program, statement: &'a Statement) -> (Vec<Access<'a>>, Access<'a>) {
    let access = |(read, tensor): (Expr, _)| Access {
        program,
        tensor,
        subscripts: program.graph[read].subscripts(),
    };
    let reads = program.accesses([statement.body]).into_iter().map(access).collect();
    (reads, Access { program, tensor: statement.tensor, subscripts: &statement.target })
}

/// The first of the candidates along which the fewest accesses stride.
pub(super) fn vector_choice(
    program: &Program,
    statement: &Statement,
    candidates: impl Iterator<Item = IndexId>,
    reduces: bool,
) -> Option<IndexId> {
    let (reads, target) = accesses(program, statement);
    // A reduction writes far less often than it reads.
    candidates.min_by_key(|&index| {
        let strided = reads.iter().filter(|read| read.stride(index) == Stride::Other).count();
        2 * strided
            + usize::from(target.stride(index) == Stride::Other) * if reduces { 1 } else { 3 }
    })
}

/// How many vectors go through a body of this cost together.
pub(super) fn unrolling(cost: u32, is_jammed: bool) -> usize {
    match cost {
        _ if cost > 8 * HEAVY => 1,
        _ if cost > HEAVY || is_jammed => 2,
        _ => 4,
    }
}

/// The loops of a dense statement.
pub(super) fn order(program: &Program, statement: &Statement, may: &Liberties) -> Vec<Loop> {
    let serial = |indices: &[IndexId]| -> Vec<_> {
        indices.iter().map(|&index| Loop::new(index, LoopKind::Serial)).collect()
    };
    let written = statement.indices();
    let Some(outputs) = &may.outputs else { return serial(&written) };
    let reduced: IndexSet =
        written.iter().copied().filter(|index| !outputs.contains(index)).collect();
    let (reads, target) = accesses(program, statement);
    let (mut outer, mut inner) = (outputs.clone(), reduced.clone());
    let mut vector = None;
    if may.optimize {
        let outermost_first = |&index: &IndexId| {
            let read = reads.iter().map(|read| read.distance(index)).sum::<usize>();
            std::cmp::Reverse((target.distance(index), read))
        };
        outer.sort_by_key(outermost_first);
        if may.reorders {
            inner.sort_by_key(|&index| {
                std::cmp::Reverse(reads.iter().map(|read| read.distance(index)).max())
            });
        }
        let candidates = outer.iter().rev().chain(inner.iter().rev().filter(|_| may.reorders));
        vector = vector_choice(program, statement, candidates.copied(), !reduced.is_empty());
    }
    let Some(vector) = vector else { return serial(&[outer, inner].concat()) };

    // An index that some vector operand lacks shares that operand among the rows of a tile.
    let shares = |&index: &IndexId| {
        reads
            .iter()
            .any(|read| read.stride(vector) != Stride::None && read.stride(index) == Stride::None)
    };
    let cost = program.cost(statement.body);
    // In a map, one along which a transposed operand is contiguous shares that operand's cache lines.
    let neighbours = |&index: &IndexId| {
        reads
            .iter()
            .any(|read| read.stride(vector) == Stride::Other && read.stride(index) == Stride::Unit)
    };
    let gains =
        |index: &IndexId| if reduced.is_empty() { neighbours(index) } else { shares(index) };
    let jam =
        outer.iter().copied().rfind(|index| cost <= HEAVY && *index != vector && gains(index));
    for list in [&mut outer, &mut inner] {
        list.sort_by_key(|&index| (index == vector, Some(index) == jam));
    }
    let mut loops = serial(&[&outer[..], &inner[..]].concat());
    for each in &mut loops {
        if each.index == vector {
            each.kind = LoopKind::Vector(unrolling(cost, jam.is_some()));
        } else if Some(each.index) == jam {
            each.kind = LoopKind::Jam(JAM);
        }
    }
    if let Some(&index) = inner.first().filter(|_| outer.contains(&vector)) {
        let (size, tile_loops) =
            if jam.is_some() { (REUSED_BLOCK, 2) } else { (STREAMED_BLOCK, 1) };
        loops.insert(outer.len() - tile_loops, Loop::new(index, LoopKind::Block(size)));
    }
    loops
}
