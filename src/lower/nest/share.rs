//! The part of a nest that one work item of a device runs.

use super::{Front, NestLowering};
use crate::ir::{IndexId, IndexSet};
use crate::loops::{Build, Value};
use crate::target::tuning::SERIAL_BLOCK;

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
