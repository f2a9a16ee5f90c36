//! Contractions and transposes, in squares whose operands pass through local memory.
//!
//! Each element takes its terms in their order, so any reducer will do. At the edges, items repeat the last row or column, and store nothing.

use rustc_hash::FxHashMap;

use super::Job;
use super::item::Own;
use crate::ir::{Expr, IndexId, IndexSet};
use crate::loops::{Address, Build, Kind, Likelihood, Param, Stability, Value};
use crate::lower::Actions;
use crate::lower::nest::{Front, NestLowering, Share, Start};
use crate::schedule::Tiles;
use crate::target::device::{GROUP_SIDE, LEAST_TILED_ELEMENTS, LEAST_TILED_SIDE, TILE_DEPTH};
use crate::target::tuning::SERIAL_BLOCK;

impl Actions<'_> {
    pub(super) fn is_tiled(&mut self, job: Job<'_>) -> Value {
        let Some(tiles) = &job.grid.tiles else { return self.b.truth(false) };
        let [rows, columns] = tiles.sides.map(|side| self.length(job, side));
        let (elements, b) = (self.combinations(job, &job.grid.items), &mut *self.b);
        let [side, least] = [LEAST_TILED_SIDE, LEAST_TILED_ELEMENTS].map(|value| b.word(value));
        let tests = [b.le(side, rows), b.le(side, columns), b.le(least, elements)];
        b.all(&tests)
    }

    pub(super) fn in_tiles(&mut self, job: Job<'_>, tiles: &Tiles) {
        let (nest, side) = (job.nest, (GROUP_SIDE * tiles.each) as i64);
        let batch: IndexSet = job
            .grid
            .items
            .iter()
            .rev()
            .copied()
            .filter(|index| !tiles.sides.contains(index))
            .collect();
        let [rows, columns] = tiles.sides.map(|index| {
            let length = self.length(job, index);
            let rounded = self.b.offset(length, side - 1);
            let groups = self.b.floor_div(rounded, side);
            self.b.scale(groups, GROUP_SIDE as i64)
        });
        let (lengths, matrices) = (
            Vec::from_iter(batch.iter().map(|&index| self.length(job, index))),
            self.combinations(job, &batch),
        );
        self.launch_grid([columns, rows, matrices], Some(GROUP_SIDE), &nest.place, |item| {
            let (ranges, zero, matrix) =
                (item.capture_job(job), item.b.word(0), item.own(Param::Item(2)));
            let ends = tiles.sides.map(|index| ranges[&index][1]);
            let mut own = Own { ranges, share: Share::default(), element: zero, part: zero };
            batch
                .iter()
                .zip(item.digits(matrix, &lengths))
                .for_each(|(&index, steps)| item.fix(&mut own, index, steps));
            for (index, axis) in tiles.sides.into_iter().zip([1, 0]) {
                let group = item.own(Param::Group(axis));
                let steps = item.b.scale(group, side);
                item.fix(&mut own, index, steps);
            }
            let depth = nest.loops[nest.fold_depth..].last().map(|last| last.index);
            let elements =
                (side as usize + 1) * if depth.is_some() { TILE_DEPTH } else { side as usize };
            let share = |&(expr, _): &(Expr, _)| {
                item.own(Param::Shared(item.cx.program.dtype(expr), elements))
            };
            let shared = tiles.staged.iter().map(share).collect();
            let square = Square {
                tiles,
                depth,
                ends,
                shared,
                lanes: [1, 0].map(|axis| item.own(Param::Lane(axis))),
            };
            item.run(nest, own, Start::Scheduled, Some(&|this, front| square.compute(this, front)));
        });
    }
}

/// What one group computes. Its fronts stand at the first row and column.
struct Square<'a> {
    tiles: &'a Tiles,
    /// The innermost reduced index, if there is any.
    depth: Option<IndexId>,
    /// Those of the rows and of the columns.
    ends: [Value; 2],
    /// The item's row and column in its group.
    lanes: [Value; 2],
    shared: Vec<Value>,
}

/// One element of an item's.
struct Cell {
    /// How far into the square it is.
    steps: [Value; 2],
    coordinates: [Value; 2],
    is_inside: Value,
}

impl Square<'_> {
    fn side(&self) -> usize {
        GROUP_SIDE * self.tiles.each
    }

    fn cells(&self, this: &mut NestLowering<'_>, front: &Front) -> Vec<Cell> {
        let each = self.tiles.each;
        let cell = |number: usize| {
            let steps = [0, 1].map(|axis| {
                this.b.offset(
                    self.lanes[axis],
                    ([number / each, number % each][axis] * GROUP_SIDE) as i64,
                )
            });
            let coordinates = [0, 1].map(|axis| {
                this.b
                    .add(front.point.get(self.tiles.sides[axis]).expect("it is open"), steps[axis])
            });
            let tests = [0, 1].map(|axis| this.b.lt(coordinates[axis], self.ends[axis]));
            let coordinates = [0, 1].map(|axis| within(this, coordinates[axis], self.ends[axis]));
            Cell { steps, coordinates, is_inside: this.b.all(&tests) }
        };
        (0..each * each).map(cell).collect()
    }

    fn front_of(&self, front: &Front, cell: &Cell) -> Front {
        let [rows, columns] = self.tiles.sides;
        Front {
            point: front.point.with(rows, cell.coordinates[0]).with(columns, cell.coordinates[1]),
            ..front.clone()
        }
    }

    /// Where a staged element is in local memory. The spare one in each line keeps a column in distinct banks.
    fn address(
        &self,
        this: &mut NestLowering<'_>,
        staged: usize,
        step_of: impl Fn(IndexId) -> Value,
    ) -> Address {
        let [mut line, mut along] = self.tiles.staged[staged].1;
        if Some(along) == self.depth {
            (line, along) = (along, line);
        }
        let before = this.b.scale(step_of(line), self.side() as i64 + 1);
        Address::of(self.shared[staged], this.b.add(before, step_of(along)))
    }

    /// The group copies the tiles whose first elements are at `front`, and waits for all its items.
    fn stage(&self, this: &mut NestLowering<'_>, front: &Front) {
        for (staged, &(expr, indices)) in self.tiles.staged.iter().enumerate() {
            let counts = indices.map(|index| if Some(index) == self.depth { TILE_DEPTH } else { self.side() } / GROUP_SIDE);
            for number in 0..counts[0] * counts[1] {
                let (mut inner, mut steps) = (front.clone(), self.lanes);
                for (axis, index) in indices.into_iter().enumerate() {
                    steps[axis] = this.b.offset(
                        steps[axis],
                        ([number / counts[1], number % counts[1]][axis] * GROUP_SIDE) as i64,
                    );
                    let side = self.tiles.sides.iter().position(|&side| side == index);
                    let (at, end) = (
                        this.b.add(front.point.get(index).expect("it is open"), steps[axis]),
                        side.map_or(this.ranges[&index][1], |side| self.ends[side]),
                    );
                    inner.point = inner.point.with(index, within(this, at, end));
                }
                let value = this.at(&inner).eval(expr);
                let address =
                    self.address(this, staged, |index| steps[usize::from(index == indices[1])]);
                this.b.store(value, address);
            }
        }
        this.b.effect(Kind::Barrier, &[]);
    }

    /// The nest's values in a cell, so many `steps` along the depth of the tiles. What is `loaded` serves the other cells too.
    fn values(
        &self,
        this: &mut NestLowering<'_>,
        (front, cell, steps): (&Front, &Cell, Option<Value>),
        totals: &[Value],
        loaded: &mut FxHashMap<(usize, [Value; 2]), Value>,
    ) -> Vec<Value> {
        let step_of = |index| match self.tiles.sides.iter().position(|&side| side == index) {
            Some(side) => cell.steps[side],
            None => steps.expect("only a contraction has a depth"),
        };
        let mut load = |(staged, &(expr, indices)): (usize, &(Expr, [IndexId; 2]))| {
            let value = *loaded.entry((staged, indices.map(step_of))).or_insert_with(|| {
                let address = self.address(this, staged, step_of);
                this.b.load(this.cx.program.dtype(expr), address, Stability::Changing)
            });
            (expr, value)
        };
        let (known, nest) =
            (Vec::from_iter(self.tiles.staged.iter().enumerate().map(&mut load)), this.nest);
        let mut evaluator = this.at(&self.front_of(front, cell)).with_params(totals);
        known.into_iter().for_each(|(expr, value)| evaluator.remember(expr, value));
        evaluator.all(&nest.values)
    }

    fn compute(&self, this: &mut NestLowering<'_>, front: &Front) {
        let (cells, count) = (self.cells(this, front), this.nest.values.len());
        let starts = |this: &mut NestLowering<'_>, cell: &Cell| match this.nest.reduction {
            Some(_) => this.starts(&self.front_of(front, cell), None),
            None => Vec::new(),
        };
        let totals = match self.depth {
            Some(_) => {
                // An item outside must not read what another is about to write.
                let start =
                    |cell: &Cell| {
                        this.branch(cell.is_inside, Likelihood::Usual, |this, is_inside| {
                            match is_inside {
                                true => starts(this, cell),
                                false => this
                                    .nest
                                    .values
                                    .iter()
                                    .map(|&total| this.b.zero(this.cx.program.dtype(total)))
                                    .collect(),
                            }
                        })
                    };
                let initial = Vec::from_iter(cells.iter().flat_map(start));
                self.fold(this, front, &cells, &initial)
            }
            None => {
                self.stage(this, front);
                Vec::new()
            }
        };
        for (number, cell) in cells.iter().enumerate() {
            this.when(cell.is_inside, Likelihood::Usual, |this| {
                let values =
                    totals.chunks(count).nth(number).map(<[_]>::to_vec).unwrap_or_else(|| {
                        let starts = starts(this, cell);
                        self.values(this, (front, cell, None), &starts, &mut FxHashMap::default())
                    });
                this.store(&self.front_of(front, cell), &values);
            });
        }
    }

    /// The reduced loops from `front` on. They carry the totals of all cells.
    fn fold(
        &self,
        this: &mut NestLowering<'_>,
        front: &Front,
        cells: &[Cell],
        totals: &[Value],
    ) -> Vec<Value> {
        let (index, one) = (this.next_loop(front).index, this.b.word(1));
        let range = this.ranges[&index];
        if Some(index) != self.depth {
            return this
                .count(range, one, totals, |this, at, totals| {
                    self.fold(this, &this.enter(front, at), cells, totals)
                })
                .1;
        }
        if !this.reduction().is_blocked {
            return self.along_depth(this, front, cells, range, totals);
        }
        let (size, identities) = (this.b.word(SERIAL_BLOCK), this.identities().repeat(cells.len()));
        let block = |this: &mut NestLowering<'_>, start, carried: &[Value]| {
            let (full, (totals, starts)) = (this.b.add(start, size), carried.split_at(cells.len()));
            let end = this.b.min(full, range[1]);
            let partials = self.along_depth(this, front, cells, [start, end], starts);
            let ends = Vec::from_iter(
                (0..cells.len()).map(|at| this.end_block(&totals[at..=at], &partials[at..=at])),
            );
            [0, 1].into_iter().flat_map(|part| ends.iter().map(move |end| end[part])).collect()
        };
        this.count(range, size, &[totals, &identities].concat(), block).1[..cells.len()].into()
    }

    fn along_depth(
        &self,
        this: &mut NestLowering<'_>,
        front: &Front,
        cells: &[Cell],
        range: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let [zero, one, depth] = [0, 1, TILE_DEPTH as i64].map(|value| this.b.word(value));
        let tile = |this: &mut NestLowering<'_>, first, totals: &[Value]| {
            self.stage(this, &this.enter(front, first));
            let left = this.b.sub(range[1], first);
            let steps = this.b.min(left, depth);
            let (_, totals) = this.count([zero, steps], one, totals, |this, steps, totals| {
                let (at, mut loaded) = (this.b.add(first, steps), FxHashMap::default());
                let (inner, own) =
                    (this.enter(front, at), totals.chunks(totals.len() / cells.len()));
                cells
                    .iter()
                    .zip(own)
                    .flat_map(|(cell, totals)| {
                        self.values(this, (&inner, cell, Some(steps)), totals, &mut loaded)
                    })
                    .collect()
            });
            this.b.effect(Kind::Barrier, &[]);
            totals
        };
        this.count(range, depth, totals, tile).1
    }
}

/// A coordinate, or the last before `end`.
fn within(this: &mut NestLowering<'_>, at: Value, end: Value) -> Value {
    let last = this.b.offset(end, -1);
    this.b.min(at, last)
}
