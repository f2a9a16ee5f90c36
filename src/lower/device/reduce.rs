//! Reductions and scans whose elements are shared among several work items each.

use super::Job;
use super::item::{Item, Part};
use crate::loops::{Build, Builder, Likelihood, Test, Value};
use crate::lower::Actions;
use crate::lower::level::{Fibre, Position, TensorLevel};
use crate::lower::nest::{Front, NestLowering, Start};
use crate::schedule::{Cut, IteratorId};
use crate::target::device::WINDOW;

impl Actions<'_> {
    /// An estimate of a nest's points.
    pub(super) fn points(&mut self, job: Job<'_>) -> Value {
        let work = self.work(job.nest, job.ranges);
        self.b.floor_div(work, job.nest.cost.into())
    }

    /// Shares each element among `lanes` items, times as many stretches as keep the device busy, and give it at most `most` in all.
    /// Returns that number too. It depends on sizes alone.
    pub(super) fn cut(
        &mut self,
        job: Job<'_>,
        cut: Cut,
        lanes: Value,
        most: Option<Value>,
    ) -> (Part, Value) {
        let (target, points, elements) =
            (self.queue().target, self.points(job), self.combinations(job, &job.grid.items));
        let length = cut.parts.map(|index| (index, self.length(job, index)));
        let (b, mut count) = (&mut *self.b, lanes);
        let stretches = length.map(|(index, length)| {
            let [one, wanted] = [1, target.items()].map(|value| b.word(value));
            let (repaid, elements) =
                (b.floor_div(points, target.least_points()), b.max(elements, one));
            let items = b.min(repaid, wanted);
            let items = b.div(items, elements);
            let (items, lanes) = (most.map_or(items, |most| b.min(items, most)), b.max(lanes, one));
            let parts = b.div(items, lanes);
            let parts = b.min(parts, length);
            let parts = b.max(parts, one);
            let last = b.offset(length, -1);
            let each = b.div(last, parts);
            count = b.mul(parts, lanes);
            (index, [parts, b.offset(each, 1)])
        });
        (Part { lanes: cut.lanes.map(|index| (index, lanes)), stretches }, count)
    }

    pub(super) fn reduce_in_parts(&mut self, job: Job<'_>, cut: Cut) {
        let (nest, lanes, elements) =
            (job.nest, self.lanes(job, cut.lanes), self.combinations(job, &job.grid.items));
        let ((part, count), [zero, one]) =
            (self.cut(job, cut, lanes, None), [0, 1].map(|value| self.b.word(value)));
        let is_shared = self.b.lt(one, count);
        let count = self.b.select(is_shared, count, zero);
        let mut partials = self.partials(nest, [count, elements]);
        self.launch_items(job, &job.grid.items, part, |item, own| {
            let (held, is_shared, part, element) =
                (item.hold(&partials), item.pass(is_shared), own.part, own.element);
            let duty = |this: &mut NestLowering<'_>, front: &Front| {
                let totals = this.partial(front);
                this.branch(is_shared, Likelihood::Usual, |this, is_shared| {
                    if is_shared {
                        held.store(this.b, part, element, &totals)
                    } else {
                        this.finish(front, &totals)
                    }
                    Vec::new()
                });
            };
            item.run(nest, own, Start::Scheduled, Some(&duty));
        });
        self.when(is_shared, Likelihood::Usual, |this| {
            this.combine_partials(&mut partials, &nest.place);
            this.launch_items(job, &job.grid.items, Part::default(), |item, own| {
                let (held, element) = (item.hold(&partials), own.element);
                let duty = |this: &mut NestLowering<'_>, front: &Front| {
                    let totals = held.prefix(&mut this.at(front), held.count, element);
                    this.finish(front, &totals);
                };
                item.run(nest, own, Start::Scheduled, Some(&duty));
            });
        });
        self.drop_partials(partials);
    }

    pub(super) fn scan_in_parts(&mut self, job: Job<'_>) {
        let (nest, one, elements) =
            (job.nest, self.b.word(1), self.combinations(job, &job.grid.items));
        let index = nest.loops[nest.fold_depth].index;
        let (part, count) = self.cut(job, Cut { parts: Some(index), lanes: None }, one, None);
        // No part starts from the last.
        let count = self.b.offset(count, -1);
        let mut partials = self.partials(nest, [count, elements]);
        let earlier = Part {
            stretches: part.stretches.map(|(index, [_, length])| (index, [count, length])),
            ..part
        };
        self.launch_items(job, &job.grid.items, earlier, |item, own| {
            let (held, part, element) = (item.hold(&partials), own.part, own.element);
            let duty = |this: &mut NestLowering<'_>, front: &Front| {
                let (identities, one) = (this.identities(), this.b.word(1));
                let (_, totals) =
                    this.count(this.ranges[&index], one, &identities, |this, at, totals| {
                        this.poll_step(front);
                        this.at(&this.enter(front, at)).with_params(totals).all(&nest.values)
                    });
                held.store(this.b, part, element, &totals);
            };
            item.run(nest, own, Start::Scheduled, Some(&duty));
        });
        self.combine_partials(&mut partials, &nest.place);
        self.launch_items(job, &job.grid.items, part, |item, own| {
            let start = item.hold(&partials).prefix(&mut item.evaluator(), own.part, own.element);
            item.run(nest, own, Start::Given(start), None);
        });
        self.drop_partials(partials);
    }

    /// A row's own item takes its entries up to the second boundary of a window. Each window from there on has an item, which runs first.
    pub(super) fn reduce_rows(&mut self, job: Job<'_>, level: IteratorId) {
        let (nest, traversal) =
            (job.nest, job.nest.traversal.as_ref().expect("the nest is sparse"));
        let (matrix, [rows, columns]) = (
            traversal.iterators[level].tensor,
            [0, nest.fold_depth].map(|depth| nest.loops[depth].index),
        );
        let entries =
            self.cx.level(self.tensors, matrix, 1).code.list_len().expect("the level is a list");
        let (rounded, others) =
            (self.b.offset(entries, WINDOW - 1), self.combinations(job, &job.grid.items[1..]));
        let windows = self.b.floor_div(rounded, WINDOW);
        let partials = self.partials(nest, [windows, others]);

        let each_window =
            Part { stretches: Some((columns, [windows, self.b.word(0)])), ..Part::default() };
        self.launch_items(job, &job.grid.items[1..], each_window, |item, mut own| {
            let (held, level, window, element) = (
                item.hold(&partials),
                item.cx.level(&item.tensors, matrix, 1),
                own.part,
                own.element,
            );
            let (entry, extent) =
                (item.b.scale(window, WINDOW), item.pass(job.ranges[&columns][1]));
            let row = row_of(item, &level, own.ranges[&rows], entry);
            let (fibre, boundary) = first_window(&mut item.b, &level, row);
            let is_needed = item.b.le(boundary, entry);
            item.when(is_needed, Likelihood::Usual, |item| {
                let next = item.b.offset(entry, WINDOW);
                let has_next = item.b.lt(next, fibre.end);
                let end = item.b.branch(has_next, Likelihood::Usual, |b, has_next| {
                    vec![if has_next { level.code.start(b, next.into()) } else { extent }]
                });
                own.ranges.insert(columns, [level.code.start(&mut item.b, entry.into()), end[0]]);
                item.fix(&mut own, rows, row);
                let duty = |this: &mut NestLowering<'_>, front: &Front| {
                    let totals = this.partial(front);
                    held.store(this.b, window, element, &totals);
                };
                item.run(nest, own, Start::Scheduled, Some(&duty));
            });
        });

        self.launch_items(job, &job.grid.items, Part::default(), |item, own| {
            let (held, level, row) = (
                item.hold(&partials),
                item.cx.level(&item.tensors, matrix, 1),
                own.ranges[&rows][0],
            );
            let (fibre, boundary) = first_window(&mut item.b, &level, row);
            let (before, is_long) =
                (item.b.mul(row, held.elements), item.b.lt(boundary, fibre.end));
            let element = item.b.sub(own.element, before);
            let duty = |this: &mut NestLowering<'_>, front: &Front| {
                let totals = this.branch(is_long, Likelihood::Rare, |this, is_long| {
                    if !is_long {
                        return this.partial(front);
                    }
                    let (whole, end) =
                        (this.ranges[&columns], level.code.start(this.b, boundary.into()));
                    this.ranges.insert(columns, [whole[0], end]);
                    this.share.cut.push(columns);
                    let (first, step) = (this.partial(front), this.b.word(WINDOW));
                    this.ranges.insert(columns, whole);
                    this.share.cut.pop();
                    let take = |this: &mut NestLowering<'_>, entry, totals: &[Value]| {
                        let window = this.b.floor_div(entry, WINDOW);
                        let past = this.b.offset(window, 1);
                        held.take(&mut this.at(front), totals, past, element)
                    };
                    this.count([boundary, fibre.end], step, &first, take).1
                });
                this.finish(front, &totals);
            };
            item.run(nest, own, Start::Scheduled, Some(&duty));
        });
        self.drop_partials(partials);
    }
}

/// The entries of a row, and the first that a window takes if the row reaches it.
fn first_window(b: &mut Builder, level: &TensorLevel, row: Value) -> (Fibre, Value) {
    let parent = Position::stored(b, row.into());
    let fibre = level.fibre(b, &parent);
    let (far, mask) = (b.offset(fibre.begin, 2 * WINDOW - 1), b.word(-WINDOW));
    (fibre, b.and(far, mask))
}

/// The row that holds an entry.
fn row_of(item: &mut Item<'_>, level: &TensorLevel, rows: [Value; 2], entry: Value) -> Value {
    let halve = |b: &mut Builder, rows: &[Value]| {
        let sum = b.add(rows[0], rows[1]);
        let middle = b.floor_div(sum, 2);
        let (end, after) = (first_window(b, level, middle).0.end, b.offset(middle, 1));
        let is_before = b.le(end, entry);
        vec![b.select(is_before, after, rows[0]), b.select(is_before, rows[1], middle)]
    };
    item.b.repeat_while(&rows, |rows| [Test::Below(rows[0], rows[1])], halve)[0]
}
