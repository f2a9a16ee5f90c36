//! Generates the loops of one nest.
//!
//! Unrolling is done by walking the inner loops with several [`Point`]s at once. The builder
//! shares whatever the points have in common, which is what makes a register tile.

use super::Generator;
use super::expr::{Evaluation, Facts, Lanes, Point};
use crate::ir::{Expr, IndexId};
use crate::limits::MAX_EXTENT;
use crate::loops::{Bound, Loop, LoopKind, Nest, Reduction};
use crate::machine::{Motion, Op, Type, Value};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The length of the blocks of a [`Reduction::blocked`], in a vector loop and in any other.
const VECTOR_BLOCK: i64 = 4096;
const SERIAL_BLOCK: i64 = 512;
/// For such a reduction, the blocks of a [`LoopKind::Block`] grow so that there are about this many.
const MAX_BLOCKS: u32 = 2048;
/// From this many vectors, a map repays a partial first one that aligns its stores.
const ALIGNED_RUN: i64 = 32;

/// A nest, with what stays the same all through it.
struct Walk<'a> {
    nest: &'a Nest,
    facts: Facts<'a>,
    lanes: usize,
    /// Whether the accumulators start from the identity, as for a share of a scalar reduction.
    partial: bool,
}

impl Walk<'_> {
    fn reduction(&self) -> &Reduction {
        self.nest.reduction.as_ref().expect("only a reduction has accumulators")
    }

    fn has_edges(&self) -> bool {
        self.nest.bounds.values().flatten().any(|&bound| bound == Bound::Edge)
    }
}

/// Where a walk stands.
#[derive(Clone)]
struct Front {
    depth: usize,
    points: Vec<Point>,
    /// Whether a [`LoopKind::Block`] is in its first block, if the walk is inside one.
    first_block: Option<Value>,
}

impl Front {
    /// One loop deeper, with `copies` points, `step` apart, in place of each.
    fn enter(
        &self,
        index: IndexId,
        at: Value,
        copies: usize,
        step: usize,
        lanes: Option<Lanes>,
    ) -> Front {
        let copy = |point: &Point, copy| Point {
            lanes: lanes.or(point.lanes),
            ..point.with(index, at, (copy * step) as i64)
        };
        let points = self
            .points
            .iter()
            .flat_map(|point| (0..copies).map(move |at| copy(point, at)))
            .collect();
        Front { depth: self.depth + 1, points, ..*self }
    }
}

impl Generator<'_> {
    /// Generates a nest. One that defines a scalar returns it.
    pub(super) fn nest(&mut self, nest: &Nest, lanes: usize) -> Option<Value> {
        let facts = Facts::new(self.program, nest.body, Some(&nest.bounds), nest.contracts);
        let walk =
            Walk { nest, facts, lanes, partial: nest.target.is_empty() && nest.split.is_some() };
        self.outer(&walk, &Front { depth: 0, points: vec![Point::default()], first_block: None })
    }

    /// The loops outside the accumulators, and then the stores.
    fn outer(&mut self, walk: &Walk<'_>, front: &Front) -> Option<Value> {
        if front.depth < walk.nest.fold_depth {
            self.iterate(walk, front, Vec::new());
            return None;
        }
        // All loads come before the stores, which they might otherwise wait for.
        let state = |point| Evaluation::new(&walk.facts, point, &[]);
        let results = match &walk.nest.reduction {
            Some(reduction) => self.accumulate(walk, reduction, front),
            None => front
                .points
                .iter()
                .map(|point| self.eval(&mut state(point), walk.nest.body))
                .collect(),
        };
        if walk.nest.target.is_empty() {
            return Some(results[0]);
        }
        for (point, result) in front.points.iter().zip(results) {
            self.target(walk.nest, &mut state(point), Some(result));
        }
        None
    }

    fn accumulate(&mut self, walk: &Walk<'_>, reduction: &Reduction, front: &Front) -> Vec<Value> {
        let starts = |this: &mut Self| {
            let resumes = match (reduction.start, front.first_block) {
                (Some(_), Some(first)) => this.b.not(first),
                (start, _) => this.b.constant(Scalar::Bool(start.is_none())),
            };
            this.branch(resumes, false, |this, resumes| {
                let start = |point: &Point| {
                    let value = match reduction.start.filter(|_| !resumes) {
                        Some(start) => Some(this.invariant(start)),
                        None => this.target(
                            walk.nest,
                            &mut Evaluation::new(&walk.facts, point, &[]),
                            None,
                        ),
                    };
                    this.b.splat(
                        value.expect("a load gives a value"),
                        point.lanes.map_or(1, |lanes| lanes.count),
                    )
                };
                front.points.iter().map(start).collect()
            })
        };
        if !walk.partial && !(reduction.blocked && front.first_block.is_some()) {
            let starts = starts(self);
            return self.fold(walk, front, starts);
        }
        let identities = self.identities(walk, front);
        let partials = self.fold(walk, front, identities);
        if walk.partial {
            return partials;
        }
        let starts = starts(self);
        self.combine_each(walk, &starts, &partials)
    }

    fn identities(&mut self, walk: &Walk<'_>, front: &Front) -> Vec<Value> {
        let identity = self
            .b
            .constant(walk.reduction().identity.expect("a regrouped reduction has an identity"));
        front
            .points
            .iter()
            .map(|point| self.b.splat(identity, point.lanes.map_or(1, |lanes| lanes.count)))
            .collect()
    }

    pub(super) fn combine(&mut self, combine: Expr, a: Value, b: Value) -> Value {
        let result =
            self.eval(&mut Evaluation::new(&Facts::plain(), &Point::default(), &[a, b]), combine);
        self.b.splat(result, self.b.lanes(&[a, b]))
    }

    fn combine_each(&mut self, walk: &Walk<'_>, a: &[Value], b: &[Value]) -> Vec<Value> {
        a.iter().zip(b).map(|(&a, &b)| self.combine(walk.reduction().combine, a, b)).collect()
    }

    /// The loops inside the accumulators, of which there is one for each point.
    fn fold(&mut self, walk: &Walk<'_>, front: &Front, accumulators: Vec<Value>) -> Vec<Value> {
        if front.depth < walk.nest.loops.len() {
            return self.iterate(walk, front, accumulators);
        }
        let step = |(point, accumulator): (&Point, Value)| {
            let next =
                self.eval(&mut Evaluation::new(&walk.facts, point, &[accumulator]), walk.nest.body);
            self.b.splat(next, self.b.ty(accumulator).lanes)
        };
        front.points.iter().zip(accumulators).map(step).collect()
    }

    /// Continues inside the loop that `front` has just entered.
    fn inside(&mut self, walk: &Walk<'_>, front: &Front, accumulators: &[Value]) -> Vec<Value> {
        if front.depth > walk.nest.fold_depth {
            return self.fold(walk, front, accumulators.to_vec());
        }
        self.outer(walk, front);
        Vec::new()
    }

    /// The loop at `front`. It carries accumulators if it is at the fold's depth or deeper.
    fn iterate(&mut self, walk: &Walk<'_>, front: &Front, accumulators: Vec<Value>) -> Vec<Value> {
        let Loop { index, kind } = walk.nest.loops[front.depth];
        let range = self.ranges[&index];
        match kind {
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
            LoopKind::Vector(unroll) if self.can_align(walk, index) => {
                self.aligned(walk, front, range, unroll)
            }
            LoopKind::Vector(unroll) => self.vector(walk, front, range, unroll, accumulators),
            LoopKind::Stored { read, axis } => self.stored(walk, front, read, axis, accumulators),
        }
    }

    fn serial(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        self.unrolled(walk, front, range, 1, None, accumulators).1
    }

    /// Covers as much of `range` as whole steps of `copies` scalars or vectors do. Returns where
    /// it stopped, and the accumulators, of which each copy has its own.
    fn unrolled(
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
        let (limit, step) = (self.b.offset(end, 1 - span), self.b.word(span));
        self.count([start, limit], step, accumulators, |this, at, accumulators| {
            this.inside(walk, &front.enter(index, at, copies, width, lanes), accumulators)
        })
    }

    /// Runs `body` on `range`, or, for a sum that would drift, on blocks that each start afresh.
    fn in_blocks(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        size: i64,
        accumulators: Vec<Value>,
        body: impl FnOnce(&mut Self, [Value; 2], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let already_blocked = front.first_block.is_some() && front.depth == walk.nest.fold_depth;
        if accumulators.is_empty() || !walk.reduction().blocked || already_blocked {
            return body(self, range, &accumulators);
        }
        let step = self.b.word(size);
        let block = |this: &mut Self, start, totals: &[Value]| {
            let full = this.b.add(start, step);
            let (end, identities) = (this.b.min(full, range[1]), this.identities(walk, front));
            let partials = body(this, [start, end], &identities);
            this.combine_each(walk, totals, &partials)
        };
        self.count(range, step, &accumulators, block).1
    }

    fn stored(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        read: Expr,
        axis: usize,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let index = walk.nest.loops[front.depth].index;
        let parent = self.parent_position(
            &mut Evaluation::new(&walk.facts, &front.points[0], &[]),
            read,
            axis,
        );
        let level = self
            .levels(self.program.graph[read].op.accessed().expect("a read drives the loop"))
            .swap_remove(axis);
        let (entries, one) = (level.entries(&mut self.b, parent.clone()), self.b.word(1));
        self.in_blocks(
            walk,
            front,
            entries,
            SERIAL_BLOCK,
            accumulators,
            |this, entries, accumulators| {
                let visit = |this: &mut Self, entry, accumulators: &[Value]| {
                    let (coordinate, position) = level.entry(&mut this.b, parent, entry);
                    let mut inner = front.enter(index, coordinate, 1, 1, None);
                    inner
                        .points
                        .iter_mut()
                        .for_each(|point| point.positions.push((read, axis, position.clone())));
                    this.inside(walk, &inner, accumulators)
                };
                this.count(entries, one, accumulators, visit).1
            },
        )
    }

    fn vector(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        range: [Value; 2],
        unroll: usize,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let index = walk.nest.loops[front.depth].index;
        let full =
            Lanes { index, count: walk.lanes, active: self.b.word(walk.lanes as i64), mask: None };
        let lanes = (walk.lanes > 1).then_some(full);
        let reduces = !accumulators.is_empty();
        // Scalar code gains from unrolling only where that breaks a chain of additions.
        let unroll = if lanes.is_none() && walk.nest.reduction.is_none() { 1 } else { unroll };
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
                (at, partials) = this.unrolled(walk, front, [at, end], 1, lanes, &partials);
                let masked = lanes.is_some() && this.b.unit().has_masked_memory();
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

    /// Only a map is aligned. A reduction's grouping must not depend on where its operands lie.
    fn can_align(&self, walk: &Walk<'_>, index: IndexId) -> bool {
        let Nest { tensor, target, reduction, .. } = walk.nest;
        let bytes = walk.lanes * self.program.dtype(walk.nest.body).size();
        reduction.is_none()
            && self.b.unit().has_masked_memory()
            && bytes == self.b.unit().vector_bytes()
            && self.program.is_contiguous(*tensor, target, index)
    }

    /// Splits a long range where the stores become aligned, so that none straddles a cache line.
    /// Both parts run the same code.
    fn aligned(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        [start, end]: [Value; 2],
        unroll: usize,
    ) -> Vec<Value> {
        let first = front.points[0].with(walk.nest.loops[front.depth].index, start, 0);
        let address =
            self.target_address(walk.nest, &mut Evaluation::new(&walk.facts, &first, &[]));
        let (size, lanes) = (self.program.dtype(walk.nest.body).size() as i64, walk.lanes as i64);
        let base = self.b.offset(address.base, address.offset.into());
        let elements = self.b.shift(Prim::Shr, base, size.ilog2());
        let elements = self.b.add(elements, address.index);
        let [zero, mask, run] = [0, lanes - 1, ALIGNED_RUN * lanes].map(|value| self.b.word(value));
        let missing = self.b.sub(zero, elements);
        let (missing, length) = (self.b.and(missing, mask), self.b.sub(end, start));
        let (is_long, is_off) = (self.b.le(run, length), self.b.ne(missing, zero));
        let (splits, middle) = (self.b.and(is_long, is_off), self.b.add(start, missing));
        let initial = [start, self.b.select(splits, middle, end)];
        let part = self.b.begin_loop(&initial);
        self.vector(walk, front, [part[0], part[1]], unroll, Vec::new());
        self.b.end_loop(&part, &initial, &[part[1], end], [part[0], end]);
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
            let lanes = Lanes { index, count, active, mask: Some(mask) };
            let next = this.inside(walk, &front.enter(index, at, 1, count, Some(lanes)), &partials);
            next.into_iter()
                .zip(&partials)
                .map(|(next, &old)| this.b.select(mask, next, old))
                .collect()
        })
    }

    fn combine_all(&mut self, walk: &Walk<'_>, values: &[Value]) -> Value {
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
    fn split_edges(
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
