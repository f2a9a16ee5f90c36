//! Where generated code looks for a cancellation.
//!
//! Between two looks, a nest makes at most about one pass over a tensor in memory. So the loops that do most of the work
//! have no look in them, and yet no range can make a nest run away.

use std::mem::offset_of;

use super::Generator;
use super::nest::{Front, Walk};
use crate::backend::cpu::machine::abi::Header;
use crate::backend::cpu::machine::{Motion, Value};
use crate::error::Place;
use crate::ir::{Fault, IndexId};
use crate::loops::{Bound, Nest};
use crate::tensor::Level;
use crate::watch::Watch;

/// Beside a body of this cost, a look at each step is free.
const POLLED_COST: u32 = 25;
/// This many points take no time worth interrupting.
const FEW_POINTS: usize = 4096;

impl Generator<'_> {
    pub(super) fn watched(&mut self, field: usize, motion: Motion) -> Value {
        let watch =
            self.b.load_word(self.b.function.params[0], offset_of!(Header, watch), Motion::Free);
        self.b.load_word(watch, field, motion)
    }

    /// Fails if the call has been told to stop.
    pub(super) fn poll(&mut self, place: &Place) {
        let (stop, zero) =
            (self.watched(offset_of!(Watch, stop), Motion::Volatile), self.b.word(0));
        let stops = self.b.ne(stop, zero);
        self.fail_if(stops, Some(Fault::Interrupted), &[stop], place);
    }

    /// Whether some array in memory is at least as long as the range of an index.
    fn is_backed(&self, nest: &Nest, index: IndexId) -> bool {
        let program = self.program;
        nest.bounded_accesses(program).any(|(tensor, subscripts, bounds, _)| {
            let tiers =
                program.tensors[tensor].ty.storage.iter().flat_map(|storage| &storage.tiers);
            (0..bounds.len()).any(|axis| {
                matches!(bounds[axis], Bound::Proven | Bound::Hoisted)
                    && program
                        .affine(subscripts[axis])
                        .is_some_and(|affine| affine.coefficient(index) != 0)
                    && tiers.clone().all(|tier| tier.axis != axis || tier.level == Level::Dense)
            })
        })
    }

    /// Whether the loops from `depth` on are known to have few points. Around none, other loops could still spin.
    fn has_few_points(&self, nest: &Nest, depth: usize) -> bool {
        let mut lengths =
            nest.loops[depth..].iter().map(|each| self.known_length(self.ranges[&each.index]));
        let points = lengths.try_fold(1, |points: usize, length| points.checked_mul(length?));
        points.is_some_and(|points| (1..=FEW_POINTS).contains(&points))
    }

    /// Whether the loop at `depth` and the one inside it are the last, and go over two axes of one tensor.
    fn is_one_pass(&self, nest: &Nest, depth: usize) -> bool {
        let [outer, inner] = &nest.loops[depth..] else { return false };
        nest.bounded_accesses(self.program).any(|(_, subscripts, ..)| {
            let uses = |own, other| {
                subscripts
                    .iter()
                    .map(|&at| &self.program.graph[at].indices)
                    .any(|all| all.contains(own) && !all.contains(other))
            };
            uses(&outer.index, &inner.index) && uses(&inner.index, &outer.index)
        })
    }

    /// Whether each step of the loop at `depth` runs loops that may be long. A sparse fibre is often too short to pay for a look.
    pub(super) fn has_long_steps(&self, nest: &Nest, depth: usize) -> bool {
        !(self.has_few_points(nest, depth + 1)
            || nest.traversal.is_some() && self.is_one_pass(nest, depth))
    }

    /// Begins a nest. The host looks before each share of one that has them.
    pub(super) fn poll_start(&mut self, nest: &Nest) {
        if nest.split.is_none() && !self.has_few_points(nest, 0) {
            self.poll(&nest.place);
        }
    }

    /// Begins a step of the counted loop at `front`.
    pub(super) fn poll_step(&mut self, walk: &Walk<'_>, front: &Front) {
        let (nest, depth) = (walk.nest, front.depth);
        let is_free = depth == 0 && nest.traversal.is_none() && nest.cost >= POLLED_COST;
        let may_spin = || !self.is_backed(nest, nest.loops[depth].index);
        if !self.has_few_points(nest, depth)
            && (is_free || self.has_long_steps(nest, depth) || may_spin())
        {
            self.poll(&nest.place);
        }
    }
}
