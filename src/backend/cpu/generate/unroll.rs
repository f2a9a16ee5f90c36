//! Generates one counted loop of a nest: step by step, unrolled, written out, or in blocks.

use super::Generator;
use super::expr::Lanes;
use super::nest::{Front, SERIAL_BLOCK, Walk};
use crate::backend::cpu::machine::Value;
use crate::loops::{Loop, LoopKind};
use crate::tensor::Scalar;
use crate::world::Prim;

/// For a [blocked](crate::loops::Reduction::blocked) reduction, the blocks of a [`LoopKind::Block`] grow so that there are about this many.
const MAX_BLOCKS: u32 = 2048;
/// A loop of known length is written out if that takes no more than about this many instructions.
const WRITTEN_OUT: usize = 128;

/// The steps that a light scatter takes at a time.
const TURNS: i64 = 4;

impl Generator<'_> {
    /// The loop at `front`, over the range that its index has now.
    pub(super) fn each(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let Loop { index, kind, .. } = walk.nest.loops[front.depth];
        let range = self.ranges[&index];
        match kind {
            LoopKind::Serial if walk.is_light_scatter(front) => self.in_turn(walk, front, range),
            LoopKind::Serial => self.in_blocks(
                walk,
                front,
                range,
                SERIAL_BLOCK,
                accumulators,
                |this, range, accumulators| this.serial(walk, front, range, accumulators),
            ),
            LoopKind::Jam(count) => {
                // The interior is worked out for one point, so a nest with edges is not jammed.
                let rest = if walk.has_edges() {
                    range[0]
                } else {
                    self.unrolled(walk, front, range, count, None, &[]).0
                };
                self.serial(walk, front, [rest, range[1]], &[])
            }
            LoopKind::Block(size) => {
                let after_first = self.b.offset(range[0], 1);
                let (end, mut step) = (self.b.max(range[1], after_first), self.b.word(size));
                if walk.reduction().blocked {
                    let length = self.b.sub(end, range[0]);
                    let share = self.b.shift(Prim::Shr, length, MAX_BLOCKS.ilog2());
                    step = self.b.max(step, share);
                }
                self.count([range[0], end], step, &[], |this, start, _| {
                    this.poll_step(walk, front);
                    let full = this.b.add(start, step);
                    let block = [start, this.b.min(full, range[1])];
                    this.ranges.insert(index, block);
                    let first_block = Some(this.b.eq(start, range[0]));
                    this.inside(
                        walk,
                        &Front { depth: front.depth + 1, first_block, ..front.clone() },
                        &[],
                    )
                });
                self.ranges.insert(index, range);
                Vec::new()
            }
            LoopKind::Vector(unroll) if walk.has_edges() => {
                self.split_edges(walk, front, unroll, accumulators)
            }
            LoopKind::Vector(unroll)
                if self.can_align(walk, index)
                    && self
                        .known_length(range)
                        .is_none_or(|length| length > super::vector::ALIGNED_RUN * walk.lanes) =>
            {
                self.aligned(walk, front, range, unroll)
            }
            LoopKind::Vector(unroll) => self.vector(walk, front, range, unroll, accumulators),
            LoopKind::Merge(_) => self.merge(walk, front, accumulators),
        }
    }

    pub(super) fn serial(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        self.unrolled(walk, front, range, 1, None, accumulators).1
    }

    /// A serial loop whose steps go several at a time, each after the stores of the one before.
    fn in_turn(&mut self, walk: &Walk<'_>, front: &Front, [start, end]: [Value; 2]) -> Vec<Value> {
        let (index, limit, step) =
            (walk.nest.loops[front.depth].index, self.b.offset(end, 1 - TURNS), self.b.word(TURNS));
        let (rest, _) = self.count([start, limit], step, &[], |this, at, _| {
            this.poll_step(walk, front);
            for turn in 0..TURNS {
                let mut inner = front.enter(index, at, 1, 1, None);
                inner.points[0] = inner.points[0].with(index, at, turn);
                this.inside(walk, &inner, &[]);
            }
            Vec::new()
        });
        self.serial(walk, front, [rest, end], &[])
    }

    /// Covers as much of `range` as whole steps of `copies` scalars or vectors do. Returns where
    /// it stopped, and the accumulators, of which each copy has its own.
    pub(super) fn unrolled(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        [start, end]: [Value; 2],
        copies: usize,
        lanes: Option<Lanes>,
        accumulators: &[Value],
    ) -> (Value, Vec<Value>) {
        let (index, width) =
            (walk.nest.loops[front.depth].index, lanes.map_or(1, |lanes| lanes.count));
        let span = (copies * width) as i64;
        let step_into = |this: &mut Self, at, accumulators: &[Value]| {
            let mut inner = front.enter(index, at, copies, width, lanes);
            if lanes.is_some() && copies.is_multiple_of(2) {
                let halves = inner.points.iter_mut().filter_map(|point| point.lanes.as_mut());
                halves.enumerate().for_each(|(at, lanes)| lanes.half = Some(at % 2));
            }
            this.inside(walk, &inner, accumulators)
        };
        let steps = self.known_length([start, end]).map(|length| length / (copies * width));
        let stop = steps.map(|steps| self.b.offset(start, steps as i64 * span));
        if let Some((steps, stop)) =
            steps.zip(stop).filter(|own| own.0 <= 1 || self.is_brief(walk, front, own.0 * copies))
        {
            let step = |accumulators: Vec<_>, step| {
                let at = self.b.offset(start, step as i64 * span);
                step_into(self, at, &accumulators)
            };
            return (stop, (0..steps).fold(accumulators.to_vec(), step));
        }
        let (limit, step) = (self.b.offset(end, 1 - span), self.b.word(span));
        let (last, accumulators) =
            self.count([start, limit], step, accumulators, |this, at, accumulators| {
                this.poll_step(walk, front);
                let next = step_into(this, at, accumulators);
                if lanes.is_some() && copies > 1 {
                    this.prefetch(
                        walk,
                        front,
                        &front.enter(index, at, copies, width, lanes).points,
                    );
                }
                next
            });
        (stop.unwrap_or(last), accumulators)
    }

    pub(super) fn known_length(&self, range: [Value; 2]) -> Option<usize> {
        let [start, end] = range.map(|bound| self.b.function.integer(bound));
        Some(end?.checked_sub(start?)?.max(0) as usize)
    }

    /// Whether `copies` of all that is inside the loop at `front` are little enough to write out.
    fn is_brief(&self, walk: &Walk<'_>, front: &Front, copies: usize) -> bool {
        let body = copies.saturating_mul(front.points.len() * (walk.nest.cost as usize - 2).max(1));
        let size = walk.nest.loops[front.depth + 1..].iter().try_fold(body, |size, each| {
            match each.kind {
                LoopKind::Serial | LoopKind::Jam(_) if !each.skips => {
                    // Even an empty loop takes work to write out.
                    size.checked_mul(self.known_length(self.ranges[&each.index])?.max(1))
                }
                _ => None,
            }
        });
        // A search of a sparse level is far longer than its cost says.
        let is_plain = walk.nest.traversal.is_none()
            || walk.nest.vector_index() == Some(walk.nest.loops[front.depth].index);
        is_plain && size.is_some_and(|size| size <= WRITTEN_OUT)
    }

    /// Runs `body` on `range`, or, for a sum that would drift, on blocks that each start afresh.
    pub(super) fn in_blocks(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        size: i64,
        accumulators: Vec<Value>,
        body: impl Fn(&mut Self, [Value; 2], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        if accumulators.is_empty()
            || !walk.reduction().blocked
            || self.known_length(range).is_some_and(|length| length <= size as usize)
        {
            return body(self, range, &accumulators);
        }
        let step = self.b.word(size);
        let mut is_long = self.b.constant(Scalar::Bool(true));
        // Inside a `LoopKind::Block` the range is short, unless the whole is very long.
        if front.first_block.is_some() && front.depth == walk.nest.fold_depth {
            let length = self.b.sub(range[1], range[0]);
            is_long = self.b.lt(step, length);
        }
        self.branch(is_long, true, |this, is_long| match is_long {
            true => this.block_by_block(walk, range, step, &accumulators, &body),
            false => body(this, range, &accumulators),
        })
    }

    fn block_by_block(
        &mut self,
        walk: &Walk<'_>,
        range: [Value; 2],
        step: Value,
        accumulators: &[Value],
        body: &impl Fn(&mut Self, [Value; 2], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (count, starts) = (accumulators.len(), self.block_starts(walk, accumulators));
        let block = |this: &mut Self, start, carried: &[Value]| {
            let full = this.b.add(start, step);
            let end = this.b.min(full, range[1]);
            let partials = body(this, [start, end], &carried[count..]);
            this.end_block(walk, &carried[..count], &partials)
        };
        let mut last = self.count(range, step, &[accumulators, &starts].concat(), block).1;
        last.truncate(count);
        last
    }

    /// What the first block starts from, for each of the totals.
    pub(super) fn block_starts(&mut self, walk: &Walk<'_>, totals: &[Value]) -> Vec<Value> {
        let identity = self
            .b
            .constant(walk.reduction().identity.expect("a regrouped reduction has an identity"));
        totals.iter().map(|&total| self.b.splat(identity, self.b.ty(total).lanes)).collect()
    }

    /// The totals after a block, and then what the next one starts from. For a sum, that is what
    /// rounding has just lost, so that any number of blocks is as accurate as one.
    pub(super) fn end_block(
        &mut self,
        walk: &Walk<'_>,
        totals: &[Value],
        partials: &[Value],
    ) -> Vec<Value> {
        let (sums, mut starts) =
            (self.combine_each(walk, totals, partials), self.block_starts(walk, totals));
        if self.program.as_prim(walk.reduction().combine) == Some(Prim::Add) {
            for (at, start) in starts.iter_mut().enumerate() {
                let added = self.b.sub(sums[at], totals[at]);
                let lost = self.b.sub(partials[at], added);
                let (size, infinity) = (self.magnitude(lost), self.b.float(lost, f64::INFINITY));
                let is_finite = self.b.lt(size, infinity);
                *start = self.b.select(is_finite, lost, *start);
            }
        }
        [sums, starts].concat()
    }
}
