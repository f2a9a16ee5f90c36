//! Lowers the loops of one nest.
//!
//! The walk goes inwards, one loop at a time. The loops before the nest's `fold_depth` choose an element
//! of the result. Those from there on carry its totals, which are stored after them.

mod blocks;
mod counted;

mod flat;
mod picks;
mod poll;
mod scan;
mod share;

pub(super) use share::{Duty, Share};

use super::expr::{Evaluator, Point};
use super::sparse::{Scattered, Slot, SparseState};
use super::{Context, Ranges, Site, Tensors};
use crate::loops::{Build, Builder, Kind, Likelihood, Stability, Value};
use crate::schedule::{Buffer, Loop, LoopKind, Nest, Reduction};

/// What the totals of a nest start from.
pub(super) enum Start {
    /// What its reduction says.
    Scheduled,
    /// The identity, as for one chunk of a reduction.
    Identity,
    Given(Vec<Value>),
}

pub(super) struct NestLowering<'a> {
    pub cx: Context<'a>,
    pub b: &'a mut Builder,
    pub tensors: &'a mut Tensors,
    pub nest: &'a Nest,
    pub ranges: Ranges,
    pub sparse: SparseState,
    pub share: Share,
    duty: Option<&'a Duty<'a>>,
    start: Start,
    /// That of the loops that are being lowered.
    reduction: Option<&'a Reduction>,
    has_vectors: bool,
    /// Whether the result is stored around the caches, if it ever may be.
    streams: Option<Value>,
    /// Whether the operands are prefetched, if they ever may be.
    prefetches: Option<Value>,
}

/// Where the walk stands.
#[derive(Clone, Default)]
pub(super) struct Front {
    /// How many loops are open.
    pub depth: usize,
    pub point: Point,
    /// Whether a [`LoopKind::Block`] is in its first block, if the walk is inside one.
    pub is_first_block: Option<Value>,
    /// How many equal iterations the loop just entered takes at once, if not one.
    pub run: Option<Value>,
    pub scattered: Option<Scattered>,
    /// The arrays of a sparse result, if room has been made in them for the fibre being written.
    pub room: Option<[Value; 2]>,
    /// Whether the point counts, if it is visited even where it does not. It then leaves its workspace as it was.
    pub counts: Option<Value>,
}

impl Build for NestLowering<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.b
    }
}

impl<'a> NestLowering<'a> {
    /// Lowers a nest. One that defines scalars returns them.
    pub fn run(
        cx: Context<'a>,
        b: &'a mut Builder,
        tensors: &'a mut Tensors,
        nest: &'a Nest,
        ranges: Ranges,
        start: Start,
        (share, duty): (Share, Option<&'a Duty<'a>>),
    ) -> Vec<Value> {
        let (has_vectors, cx, sparse) = (
            cx.site != Site::Formula && !cx.is_item,
            Context { site: Site::Nest, ..cx },
            SparseState::default(),
        );
        let mut this = NestLowering {
            cx,
            b,
            tensors,
            nest,
            ranges,
            sparse,
            start,
            share,
            duty,
            reduction: nest.reduction.as_ref(),
            has_vectors,
            streams: None,
            prefetches: None,
        };
        this.poll_start();
        this.flatten();
        this.sparse = this.begin_sparse();
        if cx.target.has_cache_hints && nest.traversal.is_none() && !this.has_few_points(0) {
            (this.streams, this.prefetches) = (this.streams(), this.prefetches());
        }
        let results = this.inside(&Front::default(), &[]);
        if let Some(streams) = this.streams {
            this.b.when(streams, Likelihood::Rare, |b| b.effect(Kind::Fence, &[]));
        }
        results
    }

    pub fn at(&mut self, front: &Front) -> Evaluator<'_> {
        Evaluator::new(self.cx, self.b, self.tensors).at(self.nest, &front.point)
    }

    pub fn reduction(&self) -> &'a Reduction {
        self.reduction.expect("only a reduction has totals")
    }

    /// The loop that `front` is about to enter.
    pub fn next_loop(&self, front: &Front) -> &'a Loop {
        &self.nest.loops[front.depth]
    }

    /// One loop deeper, with its index at `at`.
    pub fn enter(&self, front: &Front, at: Value) -> Front {
        Front {
            depth: front.depth + 1,
            point: front.point.with(self.next_loop(front).index, at),
            run: None,
            ..*front
        }
    }

    /// Whether an open loop may run in lanes.
    pub fn is_in_vectors(&self, front: &Front) -> bool {
        self.nest.loops[..front.depth].iter().any(|each| matches!(each.kind, LoopKind::Vector(_)))
    }

    /// Whether tensors take at least so many bytes. Scalars and tiles do not count.
    fn take_bytes(&mut self, tensors: &[crate::ir::TensorId], least: i64) -> Value {
        let mut total = self.b.word(0);
        for tensor in tensors
            .iter()
            .filter(|tensor| !matches!(self.cx.schedule.buffers.get(tensor), Some(Buffer::Tile(_))))
        {
            if let Some(words) = self.tensors.get(tensor).filter(|words| !words.shape.is_empty()) {
                let size = self.b.word(self.cx.program.tensors[*tensor].ty.dtype.size() as i64);
                let bytes =
                    words.shape.iter().fold(size, |bytes, &extent| self.b.mul(bytes, extent));
                total = self.b.add(total, bytes);
            }
        }
        let least = self.b.word(least);
        self.b.le(least, total)
    }

    /// Whether the result of a map is large enough to be written around the caches, if it has memory of its own.
    fn streams(&mut self) -> Option<Value> {
        let (nest, tensor) = (self.nest, self.nest.tensor());
        let is_fresh =
            !matches!(self.cx.schedule.buffers.get(&tensor)?, Buffer::Tile(_) | Buffer::InPlace(_));
        (is_fresh && nest.reduction.is_none() && self.is_orderly())
            .then(|| self.take_bytes(&[tensor], self.cx.target.caches.overflowing))
    }

    /// Whether the nest's tensors are large together, if it goes through them in order.
    fn prefetches(&mut self) -> Option<Value> {
        self.is_orderly().then_some(())?;
        let mut tensors: Vec<_> =
            self.nest.accesses(self.cx.program).map(|(tensor, _)| tensor).collect();
        tensors.sort();
        tensors.dedup();
        Some(self.take_bytes(&tensors, self.cx.target.caches.last))
    }

    /// Whether the innermost loop is a light one on vectors, and all others are plain.
    fn is_orderly(&self) -> bool {
        self.nest.loops.split_last().is_some_and(|(innermost, outer)| {
            matches!(innermost.kind, LoopKind::Vector(2..))
                && outer.iter().all(|each| each.kind == LoopKind::Serial)
        })
    }

    /// Continues inside the loop that `front` has just entered. Returns the next totals, or scalar results.
    pub fn inside(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        if let Some(depth) = front.depth.checked_sub(1)
            && matches!(self.nest.loops[depth].kind, LoopKind::Merge(_))
            && self.has_long_steps(depth)
        {
            self.b.poll(&self.nest.place);
        }
        let runs = self.open_ranges(front);
        self.branch(runs, Likelihood::Usual, |this, runs| match &this.nest.traversal {
            _ if !runs => totals.into(),
            Some(traversal) => this.descend(traversal, front.clone(), totals),
            None => this.proceed(front, totals),
        })
    }

    /// Evaluates the ranges that depend on the open loops, and checks the box that the inner loops make.
    /// Returns whether those should run.
    fn open_ranges(&mut self, front: &Front) -> Value {
        let (nest, program, always) = (self.nest, self.cx.program, self.b.truth(true));
        if !(1..=nest.box_depth).contains(&front.depth) {
            return always;
        }
        let is_box = front.depth == nest.box_depth;
        let loops = if is_box {
            &nest.loops[front.depth..]
        } else {
            &nest.loops[front.depth..=front.depth]
        };
        for &range in &nest.ranges {
            if program.is_dependent(range) && loops.iter().any(|each| each.index == range.index) {
                let bounds = self.at(front).limited(range, &nest.place);
                self.ranges.insert(range.index, bounds);
            }
        }
        if !is_box {
            return always;
        }
        let ranges = self.ranges.clone();
        let has_points = self.at(front).check_ahead(nest, &ranges);
        if nest.needs_points { has_points } else { always }
    }

    /// Like [`Self::inside`], once the sparse levels of that loop have been entered.
    pub fn proceed(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        match front.depth.cmp(&self.nest.fold_depth) {
            std::cmp::Ordering::Less => self.iterate(front, &[]),
            std::cmp::Ordering::Equal if let Some(duty) = self.duty => {
                duty(self, front);
                Vec::new()
            }
            std::cmp::Ordering::Equal if self.nest.scan.is_some() => self.scan(front),
            std::cmp::Ordering::Equal => self.element(front),
            std::cmp::Ordering::Greater => self.fold(front, totals),
        }
    }

    /// The loop at `front`. It carries totals if it is at the fold's depth or deeper.
    fn iterate(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        if self.next_loop(front).skips {
            self.skipping(front, totals)
        } else {
            self.each(front, totals)
        }
    }

    /// The loops inside the totals, and then the body.
    fn fold(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let nest = self.nest;
        match &nest.scan {
            _ if front.depth < nest.loops.len() => self.iterate(front, totals),
            Some(scan) => self.scan_step(scan, front, totals),
            None => self.at(front).with_params(totals).all(&nest.values),
        }
    }

    /// Computes one element of each result, and stores it. Scalar results are returned.
    fn element(&mut self, front: &Front) -> Vec<Value> {
        let (nest, slot) = (self.nest, self.workspace_slot(front));
        let mut values = match &nest.reduction {
            Some(reduction) => self.reduce(reduction, front, slot.as_ref()),
            None => self.fold(front, &[]),
        };
        if let Some(counts) = front.counts {
            let old = self.load(front, slot.as_ref());
            values[0] = self.b.select(counts, values[0], old[0]);
        }
        match (nest.sparse_writes(), slot) {
            _ if nest.target().is_empty() => return values,
            (_, Some(slot)) => self.b.store(values[0], slot.address),
            (Some(_), None) => self.append(front, values[0]),
            (None, None) => self.store(front, &values),
        }
        Vec::new()
    }

    /// Each value is cast to the type of its result.
    pub fn store(&mut self, front: &Front, values: &[Value]) {
        let (nest, mut evaluator) = (self.nest, self.at(front));
        let addresses: Vec<_> =
            nest.writes.iter().map(|write| evaluator.target_address(write, &nest.place)).collect();
        for ((write, address), &value) in nest.writes.iter().zip(addresses).zip(values) {
            let value = self.b.cast(value, self.cx.program.tensors[write.tensor].ty.dtype);
            self.b.store(value, address);
        }
    }

    /// The elements of the results, as they are in memory or in a workspace's `slot`.
    fn load(&mut self, front: &Front, slot: Option<&Slot>) -> Vec<Value> {
        let (nest, mut evaluator) = (self.nest, self.at(front));
        let load = |write: &crate::schedule::Write| {
            if let Some(value) = slot.and_then(|slot| slot.value) {
                return value;
            }
            let address = slot.map_or_else(
                || evaluator.target_address(write, &nest.place),
                |slot| slot.address.clone(),
            );
            evaluator.b.load(
                evaluator.cx.program.tensors[write.tensor].ty.dtype,
                address,
                Stability::Changing,
            )
        };
        nest.writes.iter().map(load).collect()
    }

    /// What the totals of an element start from.
    pub fn starts(&mut self, front: &Front, slot: Option<&Slot>) -> Vec<Value> {
        let start = self.reduction().start.as_ref();
        let is_fresh = front
            .is_first_block
            .filter(|_| start.is_some())
            .unwrap_or_else(|| self.b.truth(start.is_some()));
        self.branch(is_fresh, Likelihood::Usual, |this, is_fresh| match start {
            Some(start) if is_fresh => this.at(front).all(start),
            _ => this.load(front, slot),
        })
    }

    fn reduce(
        &mut self,
        reduction: &'a Reduction,
        front: &Front,
        slot: Option<&Slot>,
    ) -> Vec<Value> {
        let is_partial = matches!(self.start, Start::Identity);
        if !(is_partial
            || reduction.factor.is_some()
            || reduction.ascending.is_some()
            || reduction.is_blocked && front.is_first_block.is_some())
        {
            let starts = self.starts(front, slot);
            return self.fold(front, &starts);
        }
        let identities = self.identities();
        let mut partials = match &reduction.ascending {
            Some(ascending) => self.pick(ascending, front),
            None => self.fold(front, &identities),
        };
        if is_partial {
            return partials;
        }
        if let Some(factor) = reduction.factor {
            let factor = self.at(front).eval(factor);
            partials[0] = self.b.mul(partials[0], factor);
        }
        let starts = self.starts(front, slot);
        if starts == identities && reduction.ascending.is_some() {
            partials
        } else {
            self.combine(&starts, &partials)
        }
    }

    pub fn identities(&mut self) -> Vec<Value> {
        let identity =
            self.reduction().identity.as_ref().expect("a regrouped reduction has an identity");
        identity.iter().map(|&part| self.b.constant(part)).collect()
    }

    pub fn combine(&mut self, a: &[Value], b: &[Value]) -> Vec<Value> {
        let combine = &self.reduction().combine;
        Evaluator::new(self.cx, self.b, self.tensors).combined(combine, a, b)
    }
}
