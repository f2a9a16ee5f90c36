//! Lowers the nests that run on a device. Each becomes grids, and steps of the host plan that launch them.
//!
//! A work item runs the nest's own loops, cut down to its [`Share`](super::nest::Share).

mod brief;
mod item;
mod partials;
mod product;
mod reduce;
mod scatter;
mod sort;
mod tiles;
mod transfer;

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use self::item::Part;
use super::nest::Start;
use super::{Actions, Ranges};
use crate::error::Place;
use crate::front::syntax::Name;
use crate::ir::IndexId;
use crate::loops::host::{DeviceService, Service};
use crate::loops::{Build, Grid, Grids, Likelihood, Value};
use crate::schedule::{self, Bound, Method, Nest};
use crate::target::Target;
use crate::target::device::{DEPENDENT_LENGTH, DeviceTarget, LANES};

/// What lowering gathers for a device.
pub(super) struct Queue {
    target: DeviceTarget,
    /// That of one work item.
    item_target: Target,
    grids: RefCell<Vec<Grid>>,
    labels: RefCell<FxHashMap<Name, usize>>,
}

impl Queue {
    pub fn new(target: &Target) -> Option<Queue> {
        let item_target =
            Target { has_cache_hints: false, moves_lanes: false, adds_apart: false, ..*target };
        Some(Queue {
            target: target.device?,
            item_target,
            grids: RefCell::default(),
            labels: RefCell::default(),
        })
    }

    pub fn into_grids(self) -> Grids {
        let mut labels = Vec::from_iter(self.labels.into_inner());
        labels.sort_unstable_by_key(|label| label.1);
        Grids {
            all: self.grids.into_inner(),
            labels: labels.into_iter().map(|label| label.0).collect(),
        }
    }
}

/// A nest that is about to be launched.
#[derive(Clone, Copy)]
struct Job<'a> {
    nest: &'a Nest,
    grid: &'a schedule::Grid,
    /// Those that depend on no index.
    ranges: &'a Ranges,
}

impl<'a> Actions<'a> {
    fn queue(&self) -> &'a Queue {
        self.cx.queue.expect("the kernel has a device")
    }

    /// Asks the call's session with its device for something.
    fn ask_device(&mut self, service: DeviceService, words: &[Value], place: &Place) -> Value {
        let session = self.b.parameters()[2];
        self.b.host(Service::Device(service), &[&[session], words].concat(), place)
    }

    pub fn run_on_device(&mut self, nest: &Nest, grid: &schedule::Grid) {
        let (program, mut ranges) = (self.cx.program, Ranges::default());
        let hoisted = nest.bounded_accesses(program).flat_map(|(_, subscripts, bounds, _)| {
            subscripts
                .iter()
                .zip(bounds)
                .filter(|pair| *pair.1 == Bound::Hoisted)
                .map(|pair| *pair.0)
        });
        let read = program.tensors_in(hoisted).into_iter().map(|tensor| (tensor, false)).collect();
        let has_points = self.on_host(read, &nest.place, |this| this.prepare(nest, &mut ranges));
        let runs = if nest.needs_points { has_points } else { self.b.truth(true) };
        let job = Job { nest, grid, ranges: &ranges };
        self.when(runs, Likelihood::Usual, |this| {
            let is_done = this.multiply_on_device(job, has_points);
            let is_left = this.b.not(is_done);
            this.when(is_left, Likelihood::Usual, |this| {
                let is_tiled = this.is_tiled(job);
                this.branch(is_tiled, Likelihood::Usual, |this, is_tiled| {
                    match (&grid.tiles, &grid.method) {
                        (Some(tiles), _) if is_tiled => this.in_tiles(job, tiles),
                        (_, &Method::Whole { lanes }) => this.whole(job, lanes),
                        (_, &Method::Parts(cut)) => this.reduce_in_parts(job, cut),
                        (_, Method::Scan) => this.scan_in_parts(job),
                        (_, &Method::Rows(level)) => this.reduce_rows(job, level),
                        (_, Method::Scatter { copies, sorted }) => {
                            this.scatter_on_device(job, *copies, sorted.as_deref())
                        }
                    }
                    Vec::new()
                });
            });
        });
    }

    /// The length of a range. That of one which depends on an index is a guess.
    fn length(&mut self, job: Job<'_>, index: IndexId) -> Value {
        let Some(&[start, end]) = job.ranges.get(&index) else {
            return self.b.word(DEPENDENT_LENGTH);
        };
        let (length, zero) = (self.b.sub(end, start), self.b.word(0));
        self.b.max(length, zero)
    }

    /// The number of combinations of some indices.
    fn combinations(&mut self, job: Job<'_>, indices: &[IndexId]) -> Value {
        indices.iter().fold(self.b.word(1), |all, &index| {
            let length = self.length(job, index);
            self.b.mul(all, length)
        })
    }

    /// How many neighbours take turns along a loop.
    fn lanes(&mut self, job: Job<'_>, index: Option<IndexId>) -> Value {
        let one = self.b.word(1);
        let Some(length) = index.map(|index| self.length(job, index)) else { return one };
        LANES.iter().fold(one, |fewer, &(least, lanes)| {
            let [least, lanes] = [least, lanes].map(|value| self.b.word(value));
            let is_long = self.b.le(least, length);
            self.b.select(is_long, lanes, fewer)
        })
    }

    /// Each item takes all that its indices leave.
    fn whole(&mut self, job: Job<'_>, lanes: Option<IndexId>) {
        let count = self.lanes(job, lanes);
        let part = Part { lanes: lanes.map(|index| (index, count)), ..Part::default() };
        self.launch_items(job, &job.grid.items, part, |item, own| {
            item.run(job.nest, own, Start::Scheduled, None)
        });
    }
}
