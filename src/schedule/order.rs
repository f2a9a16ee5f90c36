//! Orders a statement's loops by stride, and marks those to vectorise, unroll and block.

use std::cmp::Reverse;

use super::registers::{ACCUMULATORS, HEAVY, Rows, stub, tile, unrolling, vector_count};
use super::strides::{Access, Stride, accesses};
use crate::ir::{IndexId, IndexSet, Op, Program, Range, Statement};
use crate::loops::{Loop, LoopKind};

/// An axis that is known to be no longer than this is not worth sharing out or cutting into tiles.
const SHORT: usize = 64;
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

pub(super) fn is_long(program: &Program, range: Range) -> bool {
    program.known_length(range).is_none_or(|length| length > SHORT)
}

/// The indices of a [flat](crate::loops::Nest::is_flat) statement, in the order of its subscripts.
fn flat_indices(program: &Program, statement: &Statement, may: &Liberties) -> Option<IndexSet> {
    let (mut all, target) = accesses(program, statement);
    let is_map = statement.reducer.is_none() && !statement.target.is_empty();
    all.extend(is_map.then_some(target));
    all.retain(|own| !own.subscripts.is_empty());
    let first = all.first()?.subscripts;
    let indices: IndexSet = first.iter().map(|&at| program.as_index(at)).collect::<Option<_>>()?;
    let nodes = || {
        program.post_order_by([statement.body], |_, node| {
            if let Op::Read(_) = node.op { &[] } else { &node.args }
        })
    };
    let is_flat = (is_map || statement.target.is_empty() && may.reorders)
        && indices.len() > 1
        && indices.len() == statement.ranges.len()
        && statement.ranges.iter().all(|range| indices.contains(&range.index))
        && all.iter().all(|own| {
            own.subscripts == first && own.stride(indices[indices.len() - 1]) == Stride::Unit
        })
        && program.tensors[statement.tensor].tag.is_none()
        && program.cost(statement.body) <= 8 * HEAVY
        && nodes().iter().all(|&expr| !matches!(program.graph[expr].op, Op::Index(_)));
    is_flat.then_some(indices)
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
        8 * usize::from(stub(program, statement, index).is_some())
            + 2 * strided
            + usize::from(target.stride(index) == Stride::Other) * if reduces { 1 } else { 3 }
    })
}

fn serial(indices: &[IndexId]) -> Vec<Loop> {
    indices.iter().map(|&index| Loop::new(index, LoopKind::Serial)).collect()
}

/// The loops of a dense statement, and whether they are flat.
pub(super) fn order(
    program: &Program,
    statement: &Statement,
    may: &Liberties,
) -> (Vec<Loop>, bool) {
    let written = statement.indices();
    let Some(outer) = may.outputs.clone() else { return (serial(&written), false) };
    if may.optimize
        && let Some(indices) = flat_indices(program, statement, may)
    {
        let mut loops = serial(&indices);
        loops[indices.len() - 1].kind = LoopKind::Vector(unrolling(program.cost(statement.body)));
        return (loops, true);
    }
    let inner = written.iter().copied().filter(|index| !outer.contains(index)).collect();
    let (reads, target) = accesses(program, statement);
    let mut order = Order { program, statement, reads, target, outer, inner };
    let vector =
        (may.optimize && !order.is_small_copy()).then(|| order.sort(may.reorders)).flatten();
    match vector {
        Some(vector) => (order.tiled(vector), false),
        None => (serial(&[order.outer, order.inner].concat()), false),
    }
}

struct Order<'a> {
    program: &'a Program,
    statement: &'a Statement,
    reads: Vec<Access<'a>>,
    target: Access<'a>,
    /// The indices of the target, outermost first.
    outer: IndexSet,
    /// The reduced ones.
    inner: IndexSet,
}

/// Indices of which several values go through the body together, each with that number.
type Jams = Vec<(IndexId, usize)>;

impl Order<'_> {
    /// A small transposing copy, such as a packed operand, is not worth the code of a tile.
    fn is_small_copy(&self) -> bool {
        let Order { program, statement, .. } = *self;
        let strides =
            |&last: &IndexId| self.reads.iter().any(|read| read.stride(last) == Stride::Other);
        statement.reducer.is_none()
            && program.graph[statement.body].op.accessed().is_some()
            && program
                .known_points(statement.ranges.iter().copied())
                .is_some_and(|points| points <= SHORT * SHORT / 2)
            && self.outer.last().is_some_and(strides)
    }

    /// Puts the indices with the longest strides outermost, and chooses the one to vectorise.
    fn sort(&mut self, reorders: bool) -> Option<IndexId> {
        let distances = |index| self.reads.iter().map(move |read| read.distance(index));
        self.outer.sort_by_key(|&index| {
            Reverse((self.target.distance(index), distances(index).sum::<usize>()))
        });
        if reorders {
            self.inner.sort_by_key(|&index| Reverse(distances(index).max()));
        }
        let candidates =
            self.outer.iter().rev().chain(self.inner.iter().rev().filter(|_| reorders));
        vector_choice(self.program, self.statement, candidates.copied(), !self.inner.is_empty())
    }

    /// Whether the rows of a tile along `index` would share something. In a reduction, that is a vector operand
    /// which lacks the index. In a map, it is the cache lines of a transposed operand.
    fn shares(&self, index: IndexId, vector: IndexId) -> bool {
        self.reads.iter().any(|read| match (read.stride(vector), read.stride(index)) {
            (along, across) if self.inner.is_empty() => {
                (along, across) == (Stride::Other, Stride::Unit)
            }
            (along, across) => along != Stride::None && across == Stride::None,
        })
    }

    /// The register tile: its rows, and its vectors.
    fn tile(&self, vector: IndexId) -> (Jams, usize) {
        let Order { program, statement, .. } = *self;
        let is_light = program.cost(statement.body) <= HEAVY;
        let candidates =
            self.outer.iter().copied().rev().filter(|&index| index != vector && is_light);
        let mut sharing = candidates.clone().filter(|&index| self.shares(index, vector));
        // An axis of the result that is too short for a vector goes through the body whole, unless only longer ones share vectors.
        let has_better = !self.inner.is_empty()
            && sharing.clone().next().is_some()
            && sharing.clone().all(|index| stub(program, statement, index).is_none());
        let (mut jams, mut rows) = (Jams::new(), 1);
        for index in candidates.filter(|_| !has_better) {
            if let Some(length @ 2..) = stub(program, statement, index)
                && rows * length <= ACCUMULATORS
            {
                jams.push((index, length));
                rows *= length;
            }
        }
        if jams.is_empty()
            && let Some(index) = sharing.next()
        {
            let (rows, vectors) = tile(program, statement, vector, Rows::Free);
            return (vec![(index, rows)], vectors);
        }
        // A short reduction has no chains to overlap, and its scalar operands are better off with the registers.
        let depth = program.known_points(self.inner.iter().map(|&index| statement.range(index)));
        let is_short = depth.is_some_and(|depth| (2..=ACCUMULATORS / rows).contains(&depth));
        match !jams.is_empty() && self.outer.contains(&vector) && is_short {
            true => (jams, 1),
            false => (jams, tile(program, statement, vector, Rows::Fixed(rows)).1),
        }
    }

    /// The loop over blocks of the reduction, if the tile should come back to the result.
    fn blocks(&self, vector: IndexId, jams: &Jams, vectors: usize) -> Option<Loop> {
        let Order { program, statement, .. } = *self;
        let &index = self.inner.first().filter(|_| self.outer.contains(&vector))?;
        let size = if jams.is_empty() { STREAMED_BLOCK } else { REUSED_BLOCK };
        let is_spanned = jams.is_empty()
            && vector_count(program, statement, vector).is_some_and(|count| count <= vectors);
        let is_long = program
            .known_length(statement.range(index))
            .is_none_or(|length| length > size as usize);
        (is_long && !is_spanned).then(|| Loop::new(index, LoopKind::Block(size)))
    }

    fn tiled(mut self, vector: IndexId) -> Vec<Loop> {
        let (jams, vectors) = self.tile(vector);
        let rows = |index| jams.iter().find(|jam| jam.0 == index).map(|jam| jam.1);
        for list in [&mut self.outer, &mut self.inner] {
            list.sort_by_key(|&index| (index == vector, rows(index).is_some()));
        }
        let kind = |index| match rows(index) {
            _ if index == vector => LoopKind::Vector(vectors),
            Some(rows) => LoopKind::Jam(rows),
            None => LoopKind::Serial,
        };
        let mut loops: Vec<_> = self
            .outer
            .iter()
            .chain(&self.inner)
            .map(|&index| Loop::new(index, kind(index)))
            .collect();
        if let Some(blocks) = self.blocks(vector, &jams, vectors) {
            loops.insert(self.outer.len() - 1 - jams.len(), blocks);
        }
        loops
    }
}
