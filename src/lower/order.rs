//! Orders a statement's loops by stride, and marks those to vectorise, unroll and block.

use crate::ir::{Expr, IndexId, IndexSet, Op, Program, Range, Statement, TensorId};
use crate::loops::{Loop, LoopKind};

/// The accumulators of a register tile. Two pipes of latency four need eight, and the operands need the other registers.
const ACCUMULATORS: usize = 10;
/// The width that tiles are shaped for. A narrower unit takes as many vectors.
const VECTOR_BYTES: usize = 32;
const LEAST_LANES: usize = 4;
/// An axis that is known to be no longer than this is not worth sharing out or cutting into tiles.
const SHORT: usize = 64;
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

pub(super) fn is_long(program: &Program, range: Range) -> bool {
    program.known_length(range).is_none_or(|length| length > SHORT)
}

/// The vectors that an index is known to fill. A length of half a vector or more gets half vectors.
fn vector_count(program: &Program, statement: &Statement, index: IndexId) -> Option<usize> {
    let (length, lanes) = (
        program.known_length(statement.range(index))?,
        VECTOR_BYTES / program.dtype(statement.body).size().max(4),
    );
    Some(length.div_ceil(if length < lanes { LEAST_LANES } else { lanes }).max(1))
}

/// The length of an index, if it is known to fill no vector.
fn stub(program: &Program, statement: &Statement, index: IndexId) -> Option<usize> {
    program.known_length(statement.range(index)).filter(|&length| length < LEAST_LANES)
}

/// See [`Nest::is_flat`](crate::loops::Nest::is_flat). Its loops are in the order of the subscripts.
pub(super) fn is_flat(program: &Program, statement: &Statement, may: &Liberties) -> bool {
    let (mut all, target) = accesses(program, statement);
    let is_map = statement.reducer.is_none() && !statement.target.is_empty();
    all.extend(is_map.then_some(target));
    all.retain(|own| !own.subscripts.is_empty());
    let Some(first) = all.first().map(|own| own.subscripts) else { return false };
    let Some(indices) = first.iter().map(|&at| program.as_index(at)).collect::<Option<IndexSet>>()
    else {
        return false;
    };
    let nodes = || {
        program.post_order_by([statement.body], |_, node| {
            if let Op::Read(_) = node.op { &[] } else { &node.args }
        })
    };
    (is_map || statement.target.is_empty() && may.reorders)
        && indices.len() > 1
        && indices.len() == statement.ranges.len()
        && statement.ranges.iter().all(|range| indices.contains(&range.index))
        && all.iter().all(|own| {
            own.subscripts == first && own.stride(indices[indices.len() - 1]) == Stride::Unit
        })
        && program.tensors[statement.tensor].tag.is_none()
        && program.cost(statement.body) <= 8 * HEAVY
        && nodes().iter().all(|&expr| !matches!(program.graph[expr].op, Op::Index(_)))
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

/// How many vectors go through a body of this cost together, if nothing else decides. A long one has enough
/// independent work in successive iterations.
fn unrolling(cost: u32) -> usize {
    match cost {
        _ if cost > 2 * HEAVY => 1,
        _ if cost > HEAVY => 2,
        _ => 4,
    }
}

/// The rows of a register tile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    Fixed(usize),
    Free,
}

/// How many rows, and how many vectors along `vector`, go through a statement's body together.
pub(super) fn tile(
    program: &Program,
    statement: &Statement,
    vector: IndexId,
    rows: Rows,
) -> (usize, usize) {
    let (cost, reads) = (program.cost(statement.body), accesses(program, statement).0);
    let gathers = reads.iter().any(|read| read.stride(vector) == Stride::Other);
    let is_output = statement.target.iter().any(|&at| program.graph[at].indices.contains(&vector));
    let count =
        vector_count(program, statement, vector).filter(|_| is_output && cost <= HEAVY && !gathers);
    // A body with more than a product in it needs registers for its parts.
    let room = if cost <= 3 { ACCUMULATORS } else { ACCUMULATORS - 2 };
    let evenly = |most: usize| count.map(|count| count.div_ceil(count.div_ceil(most.max(1))));
    match rows {
        _ if cost > HEAVY => (1, unrolling(cost).min(if gathers { 1 } else { 2 })),
        Rows::Free if gathers => (8, 1),
        Rows::Free => evenly(room / 2).map_or((4, 2), |vectors| {
            ((room / vectors).min(if vectors == 1 { 8 } else { 4 }), vectors)
        }),
        Rows::Fixed(rows) if gathers => (rows, if rows == 1 { 2 } else { 1 }),

        Rows::Fixed(rows) => (rows, evenly(room / rows).unwrap_or((room / rows).clamp(1, 4))),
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
    if may.optimize && is_flat(program, statement, may) {
        let subscripts = reads
            .iter()
            .map(|read| read.subscripts)
            .chain([target.subscripts])
            .find(|own| !own.is_empty());
        let mut loops = serial(&IndexSet::from_iter(
            subscripts.unwrap_or_default().iter().filter_map(|&at| program.as_index(at)),
        ));
        let vectors = unrolling(program.cost(statement.body));
        loops.last_mut().into_iter().for_each(|last| last.kind = LoopKind::Vector(vectors));
        return loops;
    }
    let (mut outer, mut inner) = (outputs.clone(), reduced.clone());
    let mut vector = None;
    // A small copy, such as a packed operand, is not worth the code of a tile.
    let is_small_copy = statement.reducer.is_none()
        && program.graph[statement.body].op.accessed().is_some()
        && program
            .known_points(statement.ranges.iter().copied())
            .is_some_and(|points| points <= SHORT * SHORT / 2)
        && outputs
            .last()
            .is_some_and(|&last| reads.iter().any(|read| read.stride(last) == Stride::Other));
    if may.optimize && !is_small_copy {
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
    // An axis of the result that is too short for a vector goes through the body whole, unless only a longer one shares vectors.
    let (mut jams, mut rows) = (Vec::new(), 1);
    let candidates =
        || outer.iter().copied().rev().filter(|&index| index != vector && cost <= HEAVY);
    let has_better = !reduced.is_empty()
        && candidates().any(|index| shares(&index) && stub(program, statement, index).is_none())
        && !candidates().any(|index| shares(&index) && stub(program, statement, index).is_some());
    for index in candidates().filter(|_| !has_better) {
        if let Some(length @ 2..) =
            stub(program, statement, index).filter(|length| rows * length <= ACCUMULATORS)
        {
            jams.push((index, length));
            rows *= length;
        }
    }
    let jam = candidates().find(|index| rows == 1 && gains(index));
    let (rows, mut vectors) =
        tile(program, statement, vector, jam.map_or(Rows::Fixed(rows), |_| Rows::Free));
    // A short reduction has no chains to overlap, and its scalar operands are better off with the registers.
    let depth = program.known_points(inner.iter().map(|&index| statement.range(index)));
    if !jams.is_empty()
        && outer.contains(&vector)
        && depth.is_some_and(|depth| (2..=ACCUMULATORS / rows).contains(&depth))
    {
        vectors = 1;
    }
    jams.extend(jam.map(|index| (index, rows)));
    let jammed = |index| jams.iter().find(|own| own.0 == index).map(|own| own.1);
    for list in [&mut outer, &mut inner] {
        list.sort_by_key(|&index| (index == vector, jammed(index).is_some()));
    }
    let mut loops = serial(&[&outer[..], &inner[..]].concat());
    for each in &mut loops {
        if each.index == vector {
            each.kind = LoopKind::Vector(vectors);
        } else if let Some(rows) = jammed(each.index) {
            each.kind = LoopKind::Jam(rows);
        }
    }
    if let Some(&index) = inner.first().filter(|_| outer.contains(&vector)) {
        let size = if jams.is_empty() { STREAMED_BLOCK } else { REUSED_BLOCK };
        // If one tile spans the vectors, nothing is gained by coming back to it.
        let is_spanned = jams.is_empty()
            && vector_count(program, statement, vector).is_some_and(|count| count <= vectors);
        if !is_spanned
            && program
                .known_length(statement.range(index))
                .is_none_or(|length| length > size as usize)
        {
            loops.insert(outer.len() - 1 - jams.len(), Loop::new(index, LoopKind::Block(size)));
        }
    }
    loops
}
