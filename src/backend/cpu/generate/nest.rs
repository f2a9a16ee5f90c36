//! Generates the loops of one nest.
//!
//! Unrolling is done by walking the inner loops with several [`Point`]s at once. The builder
//! shares whatever the points have in common, which is what makes a register tile.

use super::Generator;
use super::expr::{Evaluation, Facts, Lanes, Point};
use super::sparse::{Spread, Writer};
use crate::backend::cpu::machine::{Motion, Op, Type, Value};
use crate::ir::{Expr, IndexId};
use crate::loops::{Bound, DescentId, LoopKind, Nest, Reduction};
use crate::tensor::Scalar;

/// The length of the blocks of a [`Reduction::blocked`], outside a vector loop.
pub(super) const SERIAL_BLOCK: i64 = 512;

/// A nest, with what stays the same all through it.
pub(super) struct Walk<'a> {
    pub nest: &'a Nest,
    pub facts: Facts<'a>,
    pub lanes: usize,
    /// Whether the accumulators start from the identity, as for a share of a scalar reduction.
    partial: bool,
    pub writer: Option<Writer>,
    /// The workspace for the fibre that the nest spreads.
    pub workspace: Option<Value>,
    /// Whether the result is written around the caches, if it ever can be.
    pub streams: Option<Value>,
    /// Whether its vector loop prefetches, if it ever can.
    pub prefetches: Option<Value>,
    /// A list whose loop may prefetch, and whether it does.
    far: Option<(DescentId, Value)>,
}

impl Walk<'_> {
    pub(super) fn reduction(&self) -> &Reduction {
        self.nest.reduction.as_ref().expect("only a reduction has accumulators")
    }

    pub(super) fn is_far(&self, list: DescentId) -> Option<Value> {
        self.far.filter(|own| own.0 == list).map(|own| own.1)
    }

    /// Whether the loop at `front` is the innermost of a scatter whose body costs little more than the loop.
    pub fn is_light_scatter(&self, front: &Front) -> bool {
        let nest = self.nest;
        nest.has_copies
            && nest.traversal.is_none()
            && nest.cost <= 8
            && front.depth + 1 == nest.loops.len()
            && nest.fold_depth == nest.loops.len()
    }

    pub fn has_edges(&self) -> bool {
        self.nest.bounds.values().flatten().any(|&bound| bound == Bound::Edge)
    }
}

/// Where a walk stands.
#[derive(Clone)]
pub(super) struct Front {
    pub depth: usize,
    pub points: Vec<Point>,
    /// Whether a [`LoopKind::Block`] is in its first block, if the walk is inside one.
    pub first_block: Option<Value>,
    /// How many equal iterations the loop just entered takes at once, if not one.
    pub stretch: Option<Value>,
    pub spread: Option<Spread>,
    /// The arrays of a sparse result, if room has been made in them for the fibre being written.
    pub room: Option<[Value; 2]>,
    /// Whether the stores are whole vectors that stream, if they may be.
    pub streams: Option<Value>,
}

impl Front {
    /// One loop deeper, with `copies` points, `step` apart, in place of each.
    pub(super) fn enter(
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
        Front { depth: self.depth + 1, points, stretch: None, ..*self }
    }
}

impl Generator<'_> {
    /// Generates a nest. One that defines a scalar returns it.
    pub(super) fn nest(&mut self, nest: &Nest, lanes: usize) -> Option<Value> {
        self.poll_start(nest);
        self.collapse(nest);
        let mut facts = Facts::new(self.program, nest);
        facts.narrow = super::lanes::narrow_parts(self.program, nest, lanes, self.b.unit());
        facts.multiplied_sums =
            super::lanes::multiplied_sums(self.program, nest, lanes, self.b.unit());
        let partial = nest.target.is_empty() && nest.split.is_some();
        let mut walk = Walk {
            nest,
            facts,
            lanes,
            partial,
            writer: self.writer(nest),
            workspace: self.spread_workspace(nest),
            streams: None,
            prefetches: None,
            far: self.reaches_far(nest),
        };
        (walk.streams, walk.prefetches) = (self.streams(&walk), self.prefetches(&walk));
        let front = Front {
            depth: 0,
            points: vec![Point::default()],
            first_block: None,
            stretch: None,
            spread: None,
            room: None,
            streams: None,
        };
        let result = self.inside(&walk, &front, &[]).first().copied();
        if let Some(streams) = walk.streams {
            self.when(streams, true, |this| {
                _ = this.b.emit(Op::Fence, Type::WORD, &[], Motion::Volatile)
            });
        }
        result
    }

    /// The loops outside the accumulators, and then the stores. A scalar result is returned.
    fn outer(&mut self, walk: &Walk<'_>, front: &Front) -> Option<Value> {
        if front.depth < walk.nest.fold_depth {
            self.iterate(walk, front, Vec::new());
            return None;
        }
        let front = &self.with_slot(walk, front);
        // All loads come before the stores, which they might otherwise wait for.
        let state = |point| Evaluation::new(&walk.facts, point, &[]);
        let results = self.uncounted(|this| match &walk.nest.reduction {
            Some(reduction) => this.accumulate(walk, reduction, front),
            None => this.at_each(walk, front, &[]),
        });
        if walk.nest.target.is_empty() {
            return Some(results[0]);
        }
        // Nothing moves out of the arm of a branch, so the addresses that both need are found first.
        for point in front.points.iter().filter(|_| front.streams.is_some()) {
            self.target_address(walk.nest, &mut state(point));
        }
        let streams = front.streams.unwrap_or_else(|| self.b.constant(Scalar::Bool(false)));
        self.branch(streams, true, |this, streams| {
            for (point, &result) in front.points.iter().zip(&results) {
                match walk.nest.writes() {
                    Some(writes) if !writes.has_workspace() => this.append(walk, front, result),
                    _ if streams => {
                        let (address, result) = (
                            this.target_address(walk.nest, &mut state(point)),
                            this.b.splat(result, walk.lanes),
                        );
                        this.b.stream(result, address);
                    }
                    _ => _ = this.target(walk.nest, &mut state(point), Some(result)),
                }
            }
            Vec::new()
        });
        None
    }

    /// The body at each point, with its accumulator if there are any.
    fn at_each(&mut self, walk: &Walk<'_>, front: &Front, accumulators: &[Value]) -> Vec<Value> {
        // The longer side of a register tile goes outside, so that fewer operands wait in registers.
        let column = |at: &usize| {
            walk.nest.vector_index().and_then(|index| front.points[*at].get(index)).map(|own| own.1)
        };
        let mut order: Vec<_> = (0..front.points.len()).collect();
        let rows = order.iter().filter(|at| column(at) == column(&0)).count();
        if rows * rows < order.len() {
            order.sort_by_key(column);
        }
        let mut results = vec![None; order.len()];
        for at in order {
            let state = &mut Evaluation::new(
                &walk.facts,
                &front.points[at],
                accumulators.get(at..=at).unwrap_or_default(),
            );
            results[at] = Some(self.eval(state, walk.nest.body));
        }
        results.into_iter().flatten().collect()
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
        let starts_afresh = walk.partial
            || reduction.factor.is_some()
            || reduction.blocked && front.first_block.is_some();
        if !starts_afresh {
            let starts = starts(self);
            return self.fold(walk, front, starts);
        }
        let identities = self.identities(walk, front);
        let mut partials = self.fold(walk, front, identities);
        if walk.partial {
            return partials;
        }
        if let Some(factor) = reduction.factor {
            for (partial, point) in partials.iter_mut().zip(&front.points) {
                let factor = self.eval(&mut Evaluation::new(&walk.facts, point, &[]), factor);
                *partial = self.b.mul(*partial, factor);
            }
        }
        let starts = starts(self);
        self.combine_each(walk, &starts, &partials)
    }

    pub(super) fn identities(&mut self, walk: &Walk<'_>, front: &Front) -> Vec<Value> {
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

    pub(super) fn combine_each(&mut self, walk: &Walk<'_>, a: &[Value], b: &[Value]) -> Vec<Value> {
        a.iter().zip(b).map(|(&a, &b)| self.combine(walk.reduction().combine, a, b)).collect()
    }

    /// The loops inside the accumulators, of which there is one for each point.
    fn fold(&mut self, walk: &Walk<'_>, front: &Front, accumulators: Vec<Value>) -> Vec<Value> {
        if front.depth < walk.nest.loops.len() {
            return self.iterate(walk, front, accumulators);
        }
        let next = self.at_each(walk, front, &accumulators);
        next.into_iter()
            .zip(accumulators)
            .map(|(next, old)| self.b.splat(next, self.b.ty(old).lanes))
            .collect()
    }

    /// Continues inside the loop that `front` has just entered.
    pub(super) fn inside(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        accumulators: &[Value],
    ) -> Vec<Value> {
        if let Some(depth) = front.depth.checked_sub(1)
            && matches!(walk.nest.loops[depth].kind, LoopKind::Merge(_))
            && self.has_long_steps(walk.nest, depth)
        {
            self.poll(&walk.nest.place);
        }
        match &walk.nest.traversal {
            Some(traversal) => self.descend(walk, traversal, front.clone(), accumulators),
            None => self.proceed(walk, front, accumulators),
        }
    }

    /// Like [`Self::inside`], once the sparse levels of that loop have been entered.
    pub(super) fn proceed(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        accumulators: &[Value],
    ) -> Vec<Value> {
        if front.depth > walk.nest.fold_depth {
            return self.fold(walk, front, accumulators.to_vec());
        }
        self.outer(walk, front).into_iter().collect()
    }

    /// The loop at `front`. It carries accumulators if it is at the fold's depth or deeper.
    fn iterate(&mut self, walk: &Walk<'_>, front: &Front, accumulators: Vec<Value>) -> Vec<Value> {
        match walk.nest.loops[front.depth].skips {
            true => self.skipping(walk, front, accumulators),
            false => self.each(walk, front, accumulators),
        }
    }
}
