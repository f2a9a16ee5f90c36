//! Lowers the loop of an `argmin` or `argmax` whose positions are [ascending](Ascending).

use super::{Front, NestLowering};
use crate::loops::Value;
use crate::schedule::Ascending;

impl<'a> NestLowering<'a> {
    /// The best value of the loop at `front` and its position, or the identity if the loop is empty.
    pub(super) fn pick(&mut self, ascending: &'a Ascending, front: &Front) -> Vec<Value> {
        let [start, end] = self.ranges[&self.next_loop(front).index];
        let dtype = self.cx.program.dtype(self.reduction().combine[0]);
        let outer = self.reduction.replace(&ascending.inner);
        // No step takes a tie, so if all elements are as bad as the identity, the start must name the first.
        let (mut totals, has_steps) = (self.identities(), self.b.lt(start, end));
        let first = self.at(&self.enter(front, start)).eval(ascending.position);
        totals[1] = self.b.select(has_steps, first, totals[1]);
        let last = self.fold(front, &totals);
        self.reduction = outer;
        vec![self.b.cast(last[0], dtype), last[1]]
    }
}
