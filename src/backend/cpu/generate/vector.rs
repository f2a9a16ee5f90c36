//! Generates a nest's vector loop: its unrolled body, its head and tail, and its edges.

use super::Generator;
use super::expr::{Evaluation, Lanes, Point};
use super::nest::{Front, Walk};
use crate::backend::cpu::machine::{Motion, Op, Type, Value};
use crate::ir::IndexId;
use crate::limits::MAX_EXTENT;
use crate::loops::{Bound, Home, LoopKind, Nest};
use crate::stress::threshold;
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The length of the blocks in which a sum that would drift is taken.
const VECTOR_BLOCK: i64 = 4096;
/// From this many vectors, a map repays a partial first one that aligns its stores.
pub(super) const ALIGNED_RUN: usize = 32;
/// From this many bytes on, a result and its operands do not stay in the caches, so that fetching
/// its lines before they are written only costs bandwidth.
const STREAMED_BYTES: i64 = threshold(16 << 20, 512);
/// A shorter row has too many partial lines at its ends to stream.
const STREAMED_RUN: i64 = 128;
/// The cost of a vector's worth of scalar steps, up to which a map's tail is not masked.
const LIGHT_TAIL: u32 = 40;

impl Generator<'_> {
    pub(super) fn vector(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        unroll: usize,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let index = walk.nest.loops[front.depth].index;
        let full = Lanes {
            index,
            count: walk.lanes,
            active: self.b.word(walk.lanes as i64),
            mask: None,
            half: None,
        };
        let lanes = (walk.lanes > 1).then_some(full);
        let reduces = !accumulators.is_empty();
        // Scalar code gains from unrolling only where that breaks a chain of additions.
        let mut unroll = if lanes.is_none() && walk.nest.reduction.is_none() { 1 } else { unroll };
        match self.known_length(range) {
            // Each further accumulator must be combined with the others, so it should have a few steps of its own.
            Some(length) if reduces => unroll = unroll.min((length / walk.lanes).div_ceil(4)),
            Some(length)
                if length >= walk.lanes
                    && (lanes.is_some() || unroll > 1)
                    && (unroll > 1 || length.is_multiple_of(walk.lanes)) =>
            {
                self.fitted(walk, front, range[0], length, unroll, lanes);
                return Vec::new();
            }
            _ => {}
        }
        let unroll = unroll.max(1);
        self.in_blocks(
            walk,
            front,
            range,
            VECTOR_BLOCK,
            accumulators,
            |this, [mut at, end], accumulators| {
                let mut partials = Vec::new();
                if reduces {
                    partials = this.identities(walk, &front.enter(index, at, unroll, 1, lanes));
                }
                if unroll > 1 {
                    (at, partials) =
                        this.unrolled(walk, front, [at, end], unroll, lanes, &partials);
                    partials = partials
                        .chunks(unroll)
                        .map(|copies| this.combine_all(walk, copies))
                        .collect();
                }
                let front = &Front { streams: None, ..front.clone() };
                (at, partials) = this.unrolled(walk, front, [at, end], 1, lanes, &partials);
                // A masked store costs more than a few light scalar steps.
                let is_light = walk.nest.reduction.is_none()
                    && walk.nest.cost * (walk.lanes as u32) <= LIGHT_TAIL;
                let masked = lanes.is_some() && this.b.unit().has_masked_memory() && !is_light;
                if masked {
                    partials = this.masked_tail(walk, front, [at, end], partials);
                }
                let totals: Vec<_> =
                    partials.into_iter().map(|partial| this.combine_lanes(walk, partial)).collect();
                let accumulators = this.combine_each(walk, accumulators, &totals);
                if masked || lanes.is_none() {
                    accumulators
                } else {
                    this.serial(walk, front, [at, end], &accumulators)
                }
            },
        )
    }

    /// A loop of known length over the result, which needs no tail: its last vector overlaps the one before.
    /// Those two go through the body together, so that neither reads what the other has written.
    fn fitted(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        start: Value,
        length: usize,
        unroll: usize,
        lanes: Option<Lanes>,
    ) {
        let (index, count) = (walk.nest.loops[front.depth].index, length.div_ceil(walk.lanes));
        let overlap = count * walk.lanes - length;
        let last = match count % unroll {
            _ if overlap == 0 => count % unroll,
            0 => unroll,
            1 => unroll + 1,
            rest => rest,
        };
        let at = self.b.offset(start, ((count - last) * walk.lanes) as i64);
        self.unrolled(walk, front, [start, at], unroll, lanes, &[]);
        if last > 0 {
            let mut inner = front.enter(index, at, last, walk.lanes, lanes);
            for point in inner.points.iter_mut().skip(last - 1).step_by(last) {
                *point = point.with(index, at, ((last - 1) * walk.lanes - overlap) as i64);
            }
            self.inside(walk, &inner, &[]);
        }
    }

    /// Whether a nest's result is large enough to be written around the caches, if its loops allow that.
    pub(super) fn streams(&mut self, walk: &Walk<'_>) -> Option<Value> {
        let Nest { tensor, loops, traversal, .. } = walk.nest;
        let (index, is_apart) = (
            walk.nest.vector_index()?,
            loops.iter().all(|each| matches!(each.kind, LoopKind::Serial | LoopKind::Vector(2..))),
        );
        let is_fresh = !matches!(self.plan.homes.get(tensor)?, Home::Tile(_) | Home::InPlace(_));
        (self.can_align(walk, index) && is_apart && is_fresh && traversal.is_none())
            .then_some(())?;
        Some(self.take_bytes(&[*tensor], STREAMED_BYTES))
    }

    /// Only a map is aligned. A reduction's grouping must not depend on where its operands lie.
    pub(super) fn can_align(&self, walk: &Walk<'_>, index: IndexId) -> bool {
        let Nest { tensor, target, reduction, .. } = walk.nest;
        let bytes = walk.lanes * self.program.dtype(walk.nest.body).size();
        reduction.is_none()
            && self.b.unit().has_masked_memory()
            && bytes == self.b.unit().vector_bytes()
            && self.program.is_contiguous(*tensor, target, index)
    }

    /// Splits a long range where the stores become aligned, so that none straddles a cache line.
    /// Both parts run the same code.
    pub(super) fn aligned(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        [start, end]: [Value; 2],
        unroll: usize,
    ) -> Vec<Value> {
        let (size, lanes) = (self.program.dtype(walk.nest.body).size(), walk.lanes as i64);
        let (length, run) = (self.b.sub(end, start), self.b.word(ALIGNED_RUN as i64 * lanes));
        let is_long = self.b.le(run, length);
        let middle = self.branch(is_long, false, |this, is_long| {
            if !is_long {
                return vec![end];
            }
            let first = front.points[0].with(walk.nest.loops[front.depth].index, start, 0);
            let address =
                this.target_address(walk.nest, &mut Evaluation::new(&walk.facts, &first, &[]));
            let base = this.b.offset(address.base, address.offset.into());
            let elements = this.b.shift(Prim::Shr, base, size.ilog2());
            let (elements, mask) =
                (this.b.add(elements, address.index), this.b.word(2 * lanes - 1));
            let excess = this.b.and(elements, mask);
            let whole = this.b.offset(start, 2 * lanes);
            vec![this.b.sub(whole, excess)]
        });
        // The first part is too short for a step of the unrolled loop, unless it is aligned as well.
        let streams = walk.streams.map(|is_large| {
            let run = self.b.word(STREAMED_RUN * lanes);
            let is_long = self.b.le(run, length);
            self.b.and(is_large, is_long)
        });
        let (front, initial) = (&Front { streams, ..front.clone() }, [start, middle[0]]);
        let part = self.b.begin_loop(&initial);
        self.vector(walk, front, [part[0], part[1]], unroll, Vec::new());
        self.b.end_loop(&part, &initial, &[part[1], end], &[[part[0], end]]);
        Vec::new()
    }

    /// The last, partial vector.
    fn masked_tail(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        [at, end]: [Value; 2],
        partials: Vec<Value>,
    ) -> Vec<Value> {
        let (index, count) = (walk.nest.loops[front.depth].index, walk.lanes);
        let remains = self.b.lt(at, end);
        self.branch(remains, false, |this, remains| {
            if !remains {
                return partials.clone();
            }
            let dtype =
                if this.b.unit().vector_bytes() / count == 8 { DType::I64 } else { DType::I32 };
            let active = this.b.sub(end, at);
            let (numbers, limit) = (
                this.b.emit(Op::Iota, Type { dtype, lanes: count }, &[], Motion::Free),
                this.b.convert(active, dtype),
            );
            let mask = this.b.lt(numbers, limit);
            let lanes = Lanes { index, count, active, mask: Some(mask), half: None };
            let next = this.inside(walk, &front.enter(index, at, 1, count, Some(lanes)), &partials);
            next.into_iter()
                .zip(&partials)
                .map(|(next, &old)| this.b.select(mask, next, old))
                .collect()
        })
    }

    pub(super) fn combine_all(&mut self, walk: &Walk<'_>, values: &[Value]) -> Value {
        if let [only] = *values {
            return only;
        }
        let (left, right) = values.split_at(values.len() / 2);
        let [left, right] = [left, right].map(|half| self.combine_all(walk, half));
        self.combine(walk.reduction().combine, left, right)
    }

    fn combine_lanes(&mut self, walk: &Walk<'_>, mut vector: Value) -> Value {
        let ty = self.b.ty(vector);
        if !ty.is_vector() {
            return vector;
        }
        for bit in (0..ty.lanes.ilog2()).rev() {
            let swapped = self.b.emit(Op::Swap(1 << bit), ty, &[vector], Motion::Free);
            vector = self.combine(walk.reduction().combine, vector, swapped);
        }
        self.b.emit(Op::First, Type::scalar(ty.dtype), &[vector], Motion::Free)
    }

    /// Runs vectors over the interior, where no [`Bound::Edge`] can fail, and tested scalar code
    /// on either side of it.
    pub(super) fn split_edges(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        unroll: usize,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let index = walk.nest.loops[front.depth].index;
        let [start, end] = self.ranges[&index];
        let end = self.b.max(start, end);
        let [low, high] = self.interior(walk, &front.points[0], index, [start, end]);
        let mut inner = front.clone();
        inner.points.iter_mut().for_each(|point| point.interior = true);
        let accumulators = self.vector(walk, &inner, [low, high], unroll, accumulators);
        let [zero, one, two] = [0, 1, 2].map(|value| self.b.word(value));
        let side = |this: &mut Self, side, accumulators: &[Value]| {
            let is_left = this.b.eq(side, zero);
            let range = [this.b.select(is_left, start, high), this.b.select(is_left, low, end)];
            this.serial(walk, front, range, accumulators)
        };
        self.count([zero, two], one, &accumulators, side).1
    }

    fn interior(
        &mut self,
        walk: &Walk<'_>,
        point: &Point,
        index: IndexId,
        [start, end]: [Value; 2],
    ) -> [Value; 2] {
        let program = self.program;
        let (mut low, mut high, mut possible) = (start, end, self.b.constant(Scalar::Bool(true)));
        for (access, tensor) in program.accesses([walk.nest.body]) {
            for (axis, &subscript) in program.graph[access].subscripts().iter().enumerate() {
                let Some(affine) = program
                    .affine(subscript)
                    .filter(|_| walk.nest.bounds[&access][axis] == Bound::Edge)
                else {
                    continue;
                };
                let (extremes, extent) =
                    (self.extremes(&affine, point, Some(index)), self.tensors[&tensor].shape[axis]);
                let moves = affine.coefficient(index) != 0;
                for extreme in extremes {
                    // A shift is only of use, and only safe to compute with, while it is moderate.
                    let (value, limit) = match moves {
                        true => {
                            (self.b.offset(extreme, 2 * MAX_EXTENT), self.b.word(4 * MAX_EXTENT))
                        }
                        false => (extreme, extent),
                    };
                    let within = self.b.within(value, limit);
                    possible = self.b.and(possible, within);
                }
                if moves {
                    let (first, past) =
                        (self.b.scale(extremes[0], -1), self.b.sub(extent, extremes[1]));
                    (low, high) = (self.b.max(low, first), self.b.min(high, past));
                }
            }
        }
        let filled = self.b.lt(low, high);
        let usable = self.b.and(possible, filled);
        [low, high].map(|bound| self.b.select(usable, bound, end))
    }
}
