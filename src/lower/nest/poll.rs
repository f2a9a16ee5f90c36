//! Where a nest looks for a cancellation.
//!
//! Between two looks, it makes at most about one pass over a tensor in memory. So the loops that do most
//! of the work have no look in them, and yet no range can make a nest run away.

use super::{Front, NestLowering};
use crate::ir::IndexId;
use crate::schedule::Bound;
use crate::target::tuning::{POLLED_COST, UNPOLLED_POINTS};

impl NestLowering<'_> {
    /// Whether some array in memory is at least as long as the range of an index.
    fn is_backed(&self, index: IndexId) -> bool {
        let program = self.cx.program;
        self.nest.bounded_accesses(program).any(|(tensor, subscripts, bounds, _)| {
            let tiers =
                program.tensors[tensor].ty.storage.iter().flat_map(|storage| &storage.tiers);
            (0..bounds.len()).any(|axis| {
                matches!(bounds[axis], Bound::Proven | Bound::Hoisted)
                    && program
                        .affine(subscripts[axis])
                        .is_some_and(|affine| affine.coefficient(index) != 0)
                    && tiers.clone().all(|tier| tier.axis != axis || tier.is_full())
            })
        })
    }

    /// Whether the loops from `depth` on are known to have few points. Around none, other loops could still spin.
    pub(super) fn has_few_points(&self, depth: usize) -> bool {
        let mut lengths = self.nest.loops[depth..].iter().map(|each| self.known_length(each.index));
        let points = lengths.try_fold(1, |points: usize, length| points.checked_mul(length?));
        points.is_some_and(|points| (1..=UNPOLLED_POINTS).contains(&points))
    }

    /// Whether the loop at `depth` and the one inside it are the last, and go over two axes of one tensor.
    fn is_one_pass(&self, depth: usize) -> bool {
        let ([outer, inner], graph) = (&self.nest.loops[depth..], &self.cx.program.graph) else {
            return false;
        };
        self.nest.bounded_accesses(self.cx.program).any(|(_, subscripts, ..)| {
            let has_axis = |index, other| {
                subscripts
                    .iter()
                    .map(|&at| &graph[at].indices)
                    .any(|all| all.contains(index) && !all.contains(other))
            };
            has_axis(&outer.index, &inner.index) && has_axis(&inner.index, &outer.index)
        })
    }

    /// Whether each step of the loop at `depth` runs loops that may be long. A sparse fibre is often too short to pay for a look.
    pub(super) fn has_long_steps(&self, depth: usize) -> bool {
        !(self.has_few_points(depth + 1)
            || self.nest.traversal.is_some() && self.is_one_pass(depth))
    }

    /// Begins the nest. The host looks before each chunk of one that has them.
    pub(super) fn poll_start(&mut self) {
        if self.nest.split.is_none() && !self.cx.is_item && !self.has_few_points(0) {
            self.b.poll(&self.nest.place);
        }
    }

    /// Begins a step of the counted loop at `front`.
    pub fn poll_step(&mut self, front: &Front) {
        let (nest, depth) = (self.nest, front.depth);
        let is_free = depth == 0 && nest.traversal.is_none() && nest.cost >= POLLED_COST;
        let may_spin = || !self.is_backed(nest.loops[depth].index);
        if !self.has_few_points(depth) && (is_free || self.has_long_steps(depth) || may_spin()) {
            self.b.poll(&nest.place);
        }
    }
}
