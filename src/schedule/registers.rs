//! Shapes register tiles: how many vectors and rows go through a body together.

use super::strides::{Stride, accesses};
use crate::ir::{IndexId, Program, Statement};

/// The accumulators of a register tile. Two pipes of latency four need eight, and the operands need the other registers.
pub(super) const ACCUMULATORS: usize = 10;
/// The width that tiles are shaped for. A narrower unit takes as many vectors.
const VECTOR_BYTES: usize = 32;
const LEAST_LANES: usize = 4;
/// A body above this cost has enough independent work of its own.
pub(super) const HEAVY: u32 = 24;

/// The vectors that an index is known to fill. A length of half a vector or more gets half vectors.
pub(super) fn vector_count(
    program: &Program,
    statement: &Statement,
    index: IndexId,
) -> Option<usize> {
    let (length, lanes) = (
        program.known_length(statement.range(index))?,
        VECTOR_BYTES / program.dtype(statement.body).size().max(4),
    );
    Some(length.div_ceil(if length < lanes { LEAST_LANES } else { lanes }).max(1))
}

/// The length of an index, if it is known to fill no vector.
pub(super) fn stub(program: &Program, statement: &Statement, index: IndexId) -> Option<usize> {
    program.known_length(statement.range(index)).filter(|&length| length < LEAST_LANES)
}

/// How many vectors go through a body of this cost together, if nothing else decides. A long one has enough
/// independent work in successive iterations.
pub(super) fn unrolling(cost: u32) -> usize {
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
