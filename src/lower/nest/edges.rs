//! Splits a vector loop into an interior, where no [`Bound::Edge`] can fail, and tested scalar code on either side.

use super::{Front, NestLowering};
use crate::ir::IndexId;
use crate::limits::MAX_EXTENT;
use crate::loops::{Build, Mark, Value};
use crate::schedule::Bound;

impl NestLowering<'_> {
    pub(super) fn split_edges(
        &mut self,
        front: &Front,
        copies: usize,
        totals: &[Value],
    ) -> Vec<Value> {
        let index = self.next_loop(front).index;
        let [start, end] = self.ranges[&index];
        let end = self.b.max(start, end);
        let [low, high] = self.interior(front, index, [start, end]);
        let mut interior = front.clone();
        interior.point.is_interior = true;
        let totals = self.vector(&interior, copies, [low, high], totals);
        let [zero, one, two] = [0, 1, 2].map(|value| self.b.word(value));
        let side = |this: &mut Self, side, totals: &[Value]| {
            let is_left = this.b.eq(side, zero);
            let range = [this.b.select(is_left, start, high), this.b.select(is_left, low, end)];
            this.counted(front, Mark::Serial, range, totals)
        };
        self.count([zero, two], one, &totals, side).1
    }

    fn interior(&mut self, front: &Front, index: IndexId, [start, end]: [Value; 2]) -> [Value; 2] {
        let (program, nest, ranges) = (self.cx.program, self.nest, self.ranges.clone());
        let (mut low, mut high, mut is_possible) = (start, end, self.b.truth(true));
        for (tensor, subscripts, bounds, _) in nest.bounded_accesses(program) {
            for axis in (0..bounds.len()).filter(|&axis| bounds[axis] == Bound::Edge) {
                let affine =
                    program.affine(subscripts[axis]).expect("a subscript with edges is affine");
                let (extremes, extent) = (
                    self.at(front).extremes(&affine, &ranges, Some(index)),
                    self.tensors[&tensor].shape[axis],
                );
                let (moves, b) = (affine.coefficient(index) != 0, &mut *self.b);
                for extreme in extremes {
                    // A shift is only of use, and only safe to compute with, while it is moderate.
                    let fits = if moves {
                        b.is_moderate(extreme, 2 * MAX_EXTENT)
                    } else {
                        b.within(extreme, extent)
                    };
                    is_possible = b.and(is_possible, fits);
                }
                if moves {
                    let (first, past) = (b.scale(extremes[0], -1), b.sub(extent, extremes[1]));
                    (low, high) = (b.max(low, first), b.min(high, past));
                }
            }
        }
        let is_filled = self.b.lt(low, high);
        let is_usable = self.b.and(is_possible, is_filled);
        [low, high].map(|bound| self.b.select(is_usable, bound, end))
    }
}
