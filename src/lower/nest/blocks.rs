//! Takes a long sum of `f32` in blocks, each of which starts from what the last lost to rounding. Any
//! number of blocks is then as accurate as one.

use super::{Front, NestLowering};
use crate::loops::{Build, Likelihood, Value};

use crate::world::Prim;

impl NestLowering<'_> {
    /// Runs `body` on `range`, or, for a sum that would drift, on blocks of it.
    pub(super) fn in_blocks(
        &mut self,
        front: &Front,
        range: [Value; 2],
        size: i64,
        totals: &[Value],
        body: impl Fn(&mut Self, [Value; 2], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let is_short = self.b.known_length(range).is_some_and(|length| length <= size as usize);
        if totals.is_empty() || !self.reduction().is_blocked || is_short {
            return body(self, range, totals);
        }
        let (step, mut is_long) = (self.b.word(size), self.b.truth(true));
        // Inside a `LoopKind::Block` the range is short, unless the whole is very long.
        if front.is_first_block.is_some() && front.depth == self.nest.fold_depth {
            let length = self.b.sub(range[1], range[0]);
            is_long = self.b.lt(step, length);
        }
        let block = |this: &mut Self, start, carried: &[Value]| {
            let (full, (totals, starts)) =
                (this.b.add(start, step), carried.split_at(totals.len()));
            let end = this.b.min(full, range[1]);
            let partials = body(this, [start, end], starts);
            this.end_block(totals, &partials)
        };
        self.branch(is_long, Likelihood::Rare, |this, is_long| {
            if !is_long {
                return body(this, range, totals);
            }
            let initial = [totals, &this.identities()].concat();
            this.count(range, step, &initial, block).1[..totals.len()].into()
        })
    }

    /// The totals after a block, and then what the next one starts from.
    pub fn end_block(&mut self, totals: &[Value], partials: &[Value]) -> Vec<Value> {
        let (sums, mut starts) = (self.combine(totals, partials), self.identities());
        if let [combine] = self.reduction().combine[..]
            && self.cx.program.as_prim(combine) == Some(Prim::Add)
        {
            let added = self.b.sub(sums[0], totals[0]);
            let lost = self.b.sub(partials[0], added);
            let (none, zero) = (self.b.sub(lost, lost), self.b.zero(self.b.ty(lost).dtype));
            let is_finite = self.b.eq(none, zero);
            starts[0] = self.b.select(is_finite, lost, starts[0]);
        }
        [sums, starts].concat()
    }
}
