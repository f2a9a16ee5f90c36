//! Shapes register tiles: how many vectors and rows go through a body together.

use super::strides::{Stride, accesses};
use crate::ir::{Expr, IndexId, Program, Statement};
use crate::target::Target;
use crate::target::tuning::HEAVY_COST;

/// The rows of a register tile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rows {
    Fixed(usize),
    Free,
}

/// A statement, as the registers of a target see it.
#[derive(Clone, Copy)]
pub(super) struct Fit<'a> {
    pub program: &'a Program,
    pub statement: &'a Statement,
    pub target: &'a Target,
}

impl Fit<'_> {
    /// The cost of its bodies, and of a fold's way of combining them.
    pub fn cost(self) -> u32 {
        self.program.cost_of_all(&self.roots())
    }

    /// Likewise, without the arithmetic that is hoisted out of a loop over `vector` and those inside it.
    pub fn cost_along(self, vector: IndexId) -> u32 {
        let is_outer = |index: &IndexId| {
            *index != vector
                && self
                    .statement
                    .target
                    .iter()
                    .any(|&at| self.program.graph[at].indices.contains(index))
        };
        let hoisted =
            self.program.weighted_cost(&Vec::from_iter(self.statement.bodies()), |indices| {
                u32::from(indices.iter().all(is_outer))
            });
        // Each of a few hoisted values still takes a register, or a load.
        self.cost() - hoisted + hoisted.min(3)
    }

    fn roots(self) -> Vec<Expr> {
        let combine =
            self.statement.fold().into_iter().flat_map(|fold| fold.combine.iter().copied());
        self.statement.bodies().chain(combine).collect()
    }

    /// How many sets of totals fit the registers.
    pub fn accumulators(self) -> usize {
        (self.target.accumulators() / self.statement.tensors().count()).max(1)
    }

    /// The vectors that an index is known to fill. A length of half a vector or more gets half vectors.
    pub fn vector_count(self, index: IndexId) -> Option<usize> {
        let length = self.program.known_length(self.statement.range(index))?;
        let lanes = self
            .statement
            .bodies()
            .map(|body| self.target.lanes(self.program.dtype(body).real().size()))
            .min()?;
        Some(length.div_ceil(if length < lanes { self.target.least_lanes() } else { lanes }).max(1))
    }

    /// The length of an index, if it is known to fill no vector.
    pub fn stub(self, index: IndexId) -> Option<usize> {
        self.program
            .known_length(self.statement.range(index))
            .filter(|&length| length < self.target.least_lanes())
    }

    /// How many vectors go through the body together, if nothing else decides. A long one has enough
    /// independent work in successive iterations.
    pub fn unrolling(self) -> usize {
        match self.cost() {
            cost if cost > 2 * HEAVY_COST => 1,
            cost if cost > HEAVY_COST => 2,
            _ => 4,
        }
    }

    /// How many rows, and how many vectors along `vector`, go through the body together.
    pub fn tile(self, vector: IndexId, rows: Rows) -> (usize, usize) {
        let (Fit { program, statement, target }, cost) = (self, self.cost_along(vector));
        let gathers =
            accesses(program, statement).0.iter().any(|read| read.stride(vector) == Stride::Other);
        let is_output =
            statement.target.iter().any(|&at| program.graph[at].indices.contains(&vector));
        let count =
            self.vector_count(vector).filter(|_| is_output && cost <= HEAVY_COST && !gathers);
        // A body with more than a product in it needs registers for its parts.
        let room = if cost <= 3 {
            self.accumulators()
        } else {
            self.accumulators().saturating_sub(2).max(1)
        };
        let evenly = |most: usize| count.map(|count| count.div_ceil(count.div_ceil(most.max(1))));
        let usual_rows = (target.tile_rows() / statement.tensors().count()).max(1);
        match rows {
            Rows::Fixed(2..) if cost > HEAVY_COST => (1, 1),
            _ if cost > HEAVY_COST => (1, self.unrolling().min(if gathers { 1 } else { 2 })),
            Rows::Free if gathers => (2 * usual_rows, 1),
            Rows::Free => evenly(room / 2).map_or((usual_rows, 2), |vectors| {
                (
                    (room / vectors).min(if vectors == 1 { 2 * usual_rows } else { usual_rows }),
                    vectors,
                )
            }),
            Rows::Fixed(rows) if gathers => (rows, if rows == 1 { 2 } else { 1 }),
            Rows::Fixed(rows) => (rows, evenly(room / rows).unwrap_or((room / rows).clamp(1, 4))),
        }
    }
}
