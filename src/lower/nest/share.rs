//! The part of a nest that one work item of a device runs.

use super::{Front, NestLowering};
use crate::ir::{IndexId, IndexSet};
use crate::loops::{Build, Mark, Value};
use crate::target::device::ACCUMULATORS;
use crate::target::tuning::{HEAVY_COST, SERIAL_BLOCK, VECTOR_BLOCK};

#[derive(Clone, Default)]
pub(in crate::lower) struct Share {
    /// The indices whose ranges have one value...
    pub fixed: IndexSet,
    /// ...and those whose ranges are a stretch of the statement's.
    pub cut: IndexSet,
    /// A loop of which it takes only some steps: the first, and then one in so many.
    pub lanes: Option<(IndexId, [Value; 2])>,
}

/// What it does for an element, in place of computing and storing that.
pub(in crate::lower) type Duty<'a> = dyn Fn(&mut NestLowering<'_>, &Front) + 'a;

impl NestLowering<'_> {
    /// Whether the range of an index may be only a part of the statement's.
    pub fn is_cut(&self, index: IndexId) -> bool {
        self.nest.split == Some(index)
            || self.share.fixed.contains(&index)
            || self.share.cut.contains(&index)
    }

    /// What the reduced loops come to from the identity.
    pub fn partial(&mut self, front: &Front) -> Vec<Value> {
        let identities = self.identities();
        self.fold(front, &identities)
    }

    /// Stores the elements for which the reduced loops came to these totals.
    pub fn finish(&mut self, front: &Front, totals: &[Value]) {
        let starts = self.starts(front, None);
        let totals = self.combine(&starts, totals);
        self.store(front, &totals);
    }

    /// Whether an item on a processor gains by keeping several sets of totals in the loop at `front`. No compiler may regroup them itself.
    pub(super) fn has_accumulators(&self, front: &Front, totals: &[Value]) -> bool {
        let (nest, is_processor) =
            (self.nest, self.cx.target.device.is_some_and(|device| !device.is_gpu));
        let is_light = nest.traversal.is_none()
            && nest.scan.is_none()
            && nest.cost <= HEAVY_COST
            && front.depth + 1 == nest.loops.len();
        let is_long = self
            .known_length(self.next_loop(front).index)
            .is_none_or(|length| length > 2 * ACCUMULATORS);
        self.cx.is_item
            && is_processor
            && is_light
            && is_long
            && totals.len() == 1
            && self.reduction().reorders
    }

    pub(super) fn in_accumulators(
        &mut self,
        front: &Front,
        range: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        self.in_blocks(front, range, VECTOR_BLOCK, totals, |this, [start, end], totals| {
            let (step, limit) =
                (this.b.word(ACCUMULATORS as i64), this.b.offset(end, 1 - ACCUMULATORS as i64));
            let initial = [totals, &this.identities().repeat(ACCUMULATORS - 1)].concat();
            let (rest, mut partials) =
                this.count([start, limit], step, &initial, |this, first, partials| {
                    this.poll_step(front);
                    let take = |(steps, &partial): (i64, &Value)| {
                        let at = this.b.offset(first, steps);
                        this.inside(&this.enter(front, at), &[partial])[0]
                    };
                    (0..).zip(partials).map(take).collect()
                });
            while partials.len() > 1 {
                let (low, high) = partials.split_at(partials.len() / 2);
                partials = low
                    .iter()
                    .zip(high)
                    .flat_map(|(&low, &high)| this.combine(&[low], &[high]))
                    .collect();
            }
            this.counted(front, Mark::Serial, [rest, end], &partials)
        })
    }

    /// The item's steps of the loop at `front`.
    pub(super) fn in_turns(
        &mut self,
        front: &Front,
        [start, end]: [Value; 2],
        [lane, lanes]: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let (first, [zero, one]) =
            (self.b.add(start, lane), [0, 1].map(|value| self.b.word(value)));
        let (left, spare) = (self.b.sub(end, first), self.b.offset(lanes, -1));
        let (rounded, divisor) = (self.b.add(left, spare), self.b.max(lanes, one));
        let turns = self.b.div(rounded, divisor);
        self.in_blocks(front, [zero, turns], SERIAL_BLOCK, totals, |this, turns, totals| {
            let turn = |this: &mut Self, turn, totals: &[Value]| {
                this.poll_step(front);
                let steps = this.b.mul(turn, lanes);
                let at = this.b.add(first, steps);
                this.inside(&this.enter(front, at), totals)
            };
            this.count(turns, one, totals, turn).1
        })
    }
}
