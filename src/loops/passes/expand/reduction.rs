//! Joins the totals that the copies and the lanes of a vector loop have, and scans within a vector.
//!
//! Totals are listed point by point. Each point has one for each result of the loop.

use super::counted::Pace;
use super::{Expander, Lanes, Point, Points};
use crate::loops::{Block, Op, Step, Type, Value};
use crate::tensor::{DType, Scalar};

impl<'a> Expander<'a> {
    /// The totals that all the copies of a reduction start from.
    pub(super) fn identities(&mut self, pace: &Pace<'_, 'a>, identities: &[Scalar]) -> Vec<Value> {
        let identity = |&identity: &Scalar| {
            let identity = self.b.constant(identity);
            self.b.splat(identity, pace.width())
        };
        Vec::from_iter(identities.iter().map(identity)).repeat(self.points.len() * pace.copies)
    }

    /// Applies a block that combines two sets of totals. They are vectors if it is given `lanes`.
    fn combine(
        &mut self,
        block: &Block,
        point: Point,
        lanes: Option<Lanes<'a>>,
        totals: [&[Value]; 2],
    ) -> Vec<Value> {
        let points = Points::from_elem(Point { digits: point.digits, ..Point::default() }, 1);
        let outer = std::mem::replace(&mut self.lanes, lanes);
        let receivers = &block.params[..block.results.len()];
        let results =
            self.at_points(points, |this| this.run_block(block, &totals.concat(), receivers));
        self.lanes = outer;
        results
    }

    fn swapped(&mut self, vectors: &[Value], bit: usize) -> Vec<Value> {
        vectors
            .iter()
            .map(|&vector| self.b.emit(Op::Swap(bit), self.b.ty(vector), &[vector]))
            .collect()
    }

    fn first_lanes(&mut self, values: &[Value]) -> Vec<Value> {
        let first = |&value: &Value| match self.b.ty(value) {
            ty if ty.is_vector() => self.b.emit(Op::First, Type::scalar(ty.dtype), &[value]),
            _ => value,
        };
        values.iter().map(first).collect()
    }

    /// Leaves each point with one set of totals, in place of one for each copy.
    pub(super) fn join_copies(&mut self, pace: &Pace<'_, 'a>, totals: &[Value]) -> Vec<Value> {
        let points = self
            .points
            .clone()
            .into_iter()
            .zip(totals.chunks(pace.copies * pace.step.results.len()));
        points.flat_map(|(point, copies)| self.join_halves(pace, point, copies)).collect()
    }

    fn join_halves(&mut self, pace: &Pace<'_, 'a>, point: Point, copies: &[Value]) -> Vec<Value> {
        let count = pace.step.results.len();
        if copies.len() == count {
            return copies.into();
        }
        let (left, right) = copies.split_at(copies.len() / count / 2 * count);
        let [left, right] = [left, right].map(|half| self.join_halves(pace, point, half));
        self.combine(&pace.step.blocks[1], point, pace.lanes.clone(), [&left, &right])
    }

    /// The scalar `totals`, combined with all the lanes of `partials`.
    pub(super) fn join_lanes(
        &mut self,
        pace: &Pace<'_, 'a>,
        totals: &[Value],
        partials: &[Value],
    ) -> Vec<Value> {
        let (block, count, mut joined) =
            (&pace.step.blocks[1], pace.step.results.len(), Vec::new());
        for (point, (totals, partials)) in
            self.points.clone().into_iter().zip(totals.chunks(count).zip(partials.chunks(count)))
        {
            let mut vectors = partials.to_vec();
            for bit in (0..pace.width().ilog2()).rev() {
                let swapped = self.swapped(&vectors, 1 << bit);
                vectors = self.combine(block, point, pace.lanes.clone(), [&vectors, &swapped]);
            }
            let scalars = self.first_lanes(&vectors);
            joined.extend(self.combine(block, point, None, [totals, &scalars]));
        }
        joined
    }

    pub(super) fn accumulate(&mut self, step: &Step) {
        let (block, (totals, elements)) = (&step.blocks[0], step.args.split_at(step.results.len()));
        // Under another loop's lanes, the totals are vectors and the scan is serial.
        if self.lanes.is_none() || self.varies_by_lane(totals) {
            let operands = self.send(&step.args, &block.params);
            let results = self.run_block(block, &operands, &step.results);
            return self.receive(&step.results, &step.results, &results);
        }
        for point in self.points.clone() {
            let [totals, elements] = [totals, elements].map(|values| {
                Vec::from_iter(values.iter().map(|&value| self.operand(value, point)))
            });
            let [before, elements] = [&totals, &elements].map(|values| {
                Vec::from_iter(values.iter().map(|&value| self.b.splat(value, self.lane_count())))
            });
            let [prefixes, whole] = self.scan_lanes(block, point, elements);
            let results = self.combine(block, point, self.lanes.clone(), [&before, &prefixes]);
            for (&old, new) in step.results.iter().zip(results) {
                self.set(old, point, new.into());
            }
            let whole = self.first_lanes(&whole);
            let next = self.combine(block, point, None, [&totals, &whole]);
            self.scanned.extend(next);
        }
    }

    /// The combination of the lanes up to each one, and in every lane that of all. Each round doubles the groups of lanes.
    fn scan_lanes(&mut self, block: &Block, point: Point, elements: Vec<Value>) -> [Vec<Value>; 2] {
        let (lanes, mut prefixes, mut groups) = (self.lane_count(), elements.clone(), elements);
        let dtype = if lanes == self.target.least_lanes() { DType::I64 } else { DType::I32 };
        let numbers = self.b.emit(Op::Iota(1), Type { dtype, lanes }, &[]);
        for bit in (0..lanes.ilog2()).map(|bit| 1 << bit) {
            let (others, mask) =
                (self.swapped(&groups, bit), self.b.constant(Scalar::from_int(dtype, bit as i128)));
            let lane_bit = self.b.and(numbers, mask);
            let is_later = self.b.eq(lane_bit, mask);
            let extended = self.combine(block, point, self.lanes.clone(), [&others, &prefixes]);
            for (prefix, extended) in prefixes.iter_mut().zip(extended) {
                *prefix = self.b.select(is_later, extended, *prefix);
            }
            groups = self.combine(block, point, self.lanes.clone(), [&groups, &others]);
        }
        [prefixes, groups]
    }
}
