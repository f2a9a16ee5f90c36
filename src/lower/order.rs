//! Orders a statement's loops by stride, and marks those to vectorise, unroll and block.

use super::sparse::Driven;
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

/// The loops, or `None` if the driven indices cannot be put in an order that is allowed.
pub(super) fn order(
    program: &Program,
    statement: &Statement,
    driven: &[Driven],
    may: &Liberties,
) -> Option<Vec<Loop>> {
    let written: IndexSet = statement.ranges.iter().map(|range| range.index).collect();
    let Some(outputs) = &may.outputs else {
        let loops = with_parents_first(&written, driven);
        return loops.iter().map(|each| each.index).eq(written).then_some(loops);
    };
    let reduced: IndexSet =
        written.iter().copied().filter(|index| !outputs.contains(index)).collect();
    let access = |(read, tensor): (Expr, _)| Access {
        program,
        tensor,
        subscripts: program.graph[read].subscripts(),
    };
    let reads: Vec<_> = program.accesses([statement.body]).into_iter().map(access).collect();
    let target = Access { program, tensor: statement.tensor, subscripts: &statement.target };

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
        let is_free = |index: &IndexId| {
            driven.iter().all(|each| each.index != *index && !each.parents.contains(index))
        };
        let candidates = outer.iter().rev().chain(inner.iter().rev().filter(|_| may.reorders));
        // A reduction writes far less often than it reads.
        let penalty = |&index: &IndexId| {
            let strided = reads.iter().filter(|read| read.stride(index) == Stride::Other).count();
            2 * strided
                + usize::from(target.stride(index) == Stride::Other)
                    * if reduced.is_empty() { 3 } else { 1 }
        };
        vector = candidates.copied().filter(is_free).min_by_key(penalty);
    }
    let Some(vector) = vector else {
        let loops = with_parents_first(&[outer, inner].concat(), driven);
        return keeps_order(&loops, &reduced, may).then_some(loops);
    };

    // An index that some vector operand lacks shares that operand among the rows of a tile.
    let shares = |&index: &IndexId| {
        reads
            .iter()
            .any(|read| read.stride(vector) != Stride::None && read.stride(index) == Stride::None)
    };
    let cost = program.cost(statement.body);
    let tiles = !reduced.is_empty() && driven.is_empty() && cost <= HEAVY;
    let jam = outer.iter().copied().rfind(|index| tiles && *index != vector && shares(index));
    for list in [&mut outer, &mut inner] {
        list.sort_by_key(|&index| (index == vector, Some(index) == jam));
    }
    let mut loops = with_parents_first(&[&outer[..], &inner[..]].concat(), driven);
    let unroll = match cost {
        _ if cost > 8 * HEAVY => 1,
        _ if cost > HEAVY || jam.is_some() => 2,
        _ => 4,
    };
    for each in &mut loops {
        if each.index == vector {
            each.kind = LoopKind::Vector(unroll);
        } else if Some(each.index) == jam {
            each.kind = LoopKind::Jam(JAM);
        }
    }
    if let Some(&index) = inner.first().filter(|_| outer.contains(&vector) && driven.is_empty()) {
        let (size, tile_loops) =
            if jam.is_some() { (REUSED_BLOCK, 2) } else { (STREAMED_BLOCK, 1) };
        loops.insert(outer.len() - tile_loops, Loop { index, kind: LoopKind::Block(size) });
    }
    keeps_order(&loops, &reduced, may).then_some(loops)
}

fn keeps_order(loops: &[Loop], reduced: &[IndexId], may: &Liberties) -> bool {
    let walks = loops
        .iter()
        .filter(|each| !matches!(each.kind, LoopKind::Block(_)) && reduced.contains(&each.index));
    may.reorders || walks.map(|each| &each.index).eq(reduced)
}

/// Loops in the order `wanted`, except that a driven index brings its parents forward.
fn with_parents_first(wanted: &[IndexId], driven: &[Driven]) -> Vec<Loop> {
    fn place(index: IndexId, driven: &[Driven], loops: &mut Vec<Loop>) {
        if loops.iter().any(|each| each.index == index) {
            return;
        }
        let mut kind = LoopKind::Serial;
        if let Some(Driven { read, axis, parents, .. }) =
            driven.iter().find(|each| each.index == index)
        {
            parents.iter().for_each(|&parent| place(parent, driven, loops));
            kind = LoopKind::Stored { read: *read, axis: *axis };
        }
        loops.push(Loop { index, kind });
    }
    let mut loops = Vec::new();
    wanted.iter().for_each(|&index| place(index, driven, &mut loops));
    loops
}
