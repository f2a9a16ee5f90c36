//! Makes a loop go over the positions of one fibre.

use super::Skipper;
use crate::fault::Fault;
use crate::ir::transform::entries::bounds::Span;
use crate::ir::transform::entries::fibres::{self, Fibre, Found};
use crate::ir::transform::entries::lists::{List, When, checked};
use crate::ir::{Expr, Linear, ListPart, Loop, Op, Requirement, Step};
use crate::world::Prim;

impl Skipper<'_, '_> {
    /// Whether all the subscripts that a loop gives a fibre are in range, if it runs at all.
    fn stays_inside(&mut self, each: &Loop, fibre: &Fibre) -> Expr {
        let (last, out) = (self.out.offset(each.range[1], -1), &mut self.out);
        let mut ends = [each.range[0], last].map(|counter| fibre.coordinate(out.program, counter));
        ends.rotate_left(fibre.descends.into());
        let is_natural = self.marks.bounds.is_natural(out.program, &ends[0]);
        let [low, high] = ends.map(|coordinate| out.program.sum(&coordinate));
        let mut at = fibre.fixed.clone();
        // A loop that runs ends no lower than it starts.
        let room = self.site.extents.difference(
            out.program,
            out.program.tensors[fibre.tensor].shape[fibre.axis],
            high,
        );
        at[fibre.axis] = Some(high).filter(|_| !is_natural || room.is_none_or(|room| room < 1));
        let doubtful = self.marks.doubtful(out, fibre.tensor, at).into_iter().enumerate();
        let doubtful = doubtful.chain([(fibre.axis, Some(low).filter(|_| !is_natural))]);
        doubtful.filter_map(|(axis, at)| Some((axis, at?))).fold(
            out.program.truth(true),
            |all, (axis, at)| {
                let is_within = out.is_within(at, out.program.tensors[fibre.tensor].shape[axis]);
                out.program.both(all, is_within)
            },
        )
    }

    /// Goes over positions if no subscript can be out of range. Otherwise only the body can tell whether that is an error.
    pub(super) fn either_way(&mut self, each: Loop, found: &Found) {
        let is_inside = self.stays_inside(&each, &found.fibre);
        if is_inside == self.out.program.truth(true) {
            return self.over_positions(each, &found.fibre, None);
        }
        let test = if self.searches { self.out.node(Op::Usually, &[is_inside]) } else { is_inside };
        self.in_two_ways(each, test, |this, copy, is_inside| match is_inside {
            true => this.over_positions(copy, &found.fibre, None),
            false => this.by_searching(copy, std::slice::from_ref(found), None),
        })
    }

    /// `access` is one that every iteration makes, unless the subscripts are known to be in range.
    pub(super) fn over_positions(&mut self, mut each: Loop, fibre: &Fibre, access: Option<Expr>) {
        let ([start, end], counter, list) = (each.range, each.counter, self.list(fibre));
        let (is_inside, runs, extent) = (
            self.stays_inside(&each, fibre),
            self.runs(&each),
            self.out.program.tensors[fibre.tensor].shape[fibre.axis],
        );
        let (zero, out) = (self.out.program.int(0), &mut self.out);
        let place = access.map_or(&each.place, |access| out.program.graph.place(access)).clone();
        out.place = place.clone();
        let last = out.offset(end, -1);
        let [near, far] = [start, last].map(|counter| fibre.coordinate(out.program, counter));
        let [low, high] =
            if fibre.descends { [&far, &near] } else { [&near, &far] }.map(Linear::clone);
        let [near, far] = [near, far].map(|coordinate| out.program.sum(&coordinate));

        // The iterations that are left out would have checked the subscripts. A loop that may end early need not reach the last.
        let (beyond, mut at) =
            (if fibre.descends { out.program.int(-1) } else { extent }, fibre.fixed.clone());
        at[fibre.axis] = Some(beyond);
        let mut verdict =
            if each.is_conditional { zero } else { checked(out, fibre.tensor, &at, zero) };
        at[fibre.axis] = Some(near);
        verdict = checked(out, fibre.tensor, &at, verdict);

        let is_plain =
            |expr: Expr| !out.program.graph[expr].reads && !out.program.graph[expr].can_fail;
        let when = if list.above.iter().copied().chain([near]).all(is_plain) {
            When::Now
        } else {
            When::Later
        };
        let (past, mut first) = (high.shifted(1), self.marks.seek(out, &list, &low, when));
        let limit = out.program.sum(&past);
        let mut stop = match self.site.extents.equal(out.program, limit, extent) {
            true => self.marks.ends(out, &list, when)[1],
            // One extent is often the other, as in a square matrix.
            false if matches!(out.program.graph[limit].op, Op::Extent(..)) => {
                let (end, is_whole) =
                    (self.marks.ends(out, &list, when)[1], out.prim(Prim::Le, extent, limit));
                let entry = self.marks.seek(out, &list, &past, When::Later);
                out.choose(is_whole, end, entry)
            }
            false => self.marks.seek(out, &list, &past, when),
        };
        if when == When::Later {
            first = out.choose(runs, first, zero);
        }
        first = out.named("first", first);
        if access.is_some() {
            let checked_stop = out.prim(Prim::Add, stop, verdict);
            stop = match when {
                When::Now => {
                    // A loop that does not run has no entries, unless its bounds have wrapped or its condition fails.
                    let is_empty = !each.is_conditional
                        && [&low, &past]
                            .iter()
                            .all(|end| self.marks.bounds.is_natural(out.program, end))
                        && fibre.offset == Linear::default();
                    let is_usual =
                        if is_empty { is_inside } else { out.program.both(runs, is_inside) };
                    let unusual = out.choose(runs, checked_stop, first);
                    out.choose(is_usual, stop, unusual)
                }
                When::Later => {
                    let stop = out.choose(is_inside, stop, checked_stop);
                    out.choose(runs, stop, first)
                }
            };
        }
        each.range = [first, out.named("stop", stop)];

        let mut spans = self.marks.bounds.of_counter(self.out.program, [start, end]);
        spans.extend(
            (fibre.offset == Linear::default() && !fibre.descends).then_some(Span::of_axis(extent)),
        );
        let followers = self.followers(&each, fibre, start);
        let (inside, last_entry) = (self.recount(&mut each), self.out.offset(each.range[1], -1));
        let next = each.is_conditional.then(|| self.carry_counter(&mut each, start));
        self.out.program.tensors[each.counter].counts_entries = true;
        let mut entry = self.out.program.value_of(each.counter);
        let read = self.out.program.value_of(inside);
        let mut reached = Vec::new();
        let cursors = Vec::from_iter(
            followers.iter().map(|follower| self.carry_counter(&mut each, follower.2)),
        );
        each.body = self.block(std::mem::take(&mut each.body), |this| {
            let out = &mut this.out;
            if fibre.descends {
                let taken = out.prim(Prim::Sub, entry, first);
                entry = out.prim(Prim::Sub, last_entry, taken);
                entry = out.named("entry", entry);
            }
            let coordinate = list.part(out, ListPart::Coordinate, &[entry]);
            let value = fibre.counter(out.program, coordinate);
            let value = out.program.sum(&value);
            out.assign(inside, value);
            this.marks.arrive(&list, fibre.coordinate(out.program, read), entry, low.clone());
            this.marks.bounds.learn(read, spans);
            for ((fibre, list, _), from) in followers.iter().zip(cursors) {
                let coordinate = fibre.coordinate(out.program, read);
                reached.push(this.marks.seek_from(out, list, from, &coordinate, When::Now));
            }
        });
        let out = &mut self.out;
        each.body.results.extend(next.map(|_| out.offset(read, 1)));
        each.body.results.append(&mut reached);
        let goes_on = next.map(|_| out.program.value_of(each.carried[0]));
        out.steps.push(Step::Loop(each));
        let mut last = out.prim(Prim::Max, start, end);
        if let Some((goes_on, next)) = goes_on.zip(next) {
            last = out.choose(goes_on, last, next);
        }
        if let Some(goes_on) = goes_on.filter(|_| access.is_some()) {
            let is_long = out.is_within(far, extent);
            let (has_run, is_short) =
                (out.prim(Prim::Lt, start, end), out.program.prim(Prim::Not, &[is_long]));
            let fails = [has_run, is_short]
                .into_iter()
                .fold(goes_on, |all, test| out.choose(all, test, all));
            let reach = out.offset(beyond, 1);
            let reach = out.choose(fails, reach, extent);
            let fault = Fault::Reach {
                tensor: out.program.tensors[fibre.tensor].name.clone(),
                axis: fibre.axis,
            };
            let extents = [out.named("reach", reach), extent];
            out.steps.push(Step::Require(Requirement { extents, fault, place }));
        }
        out.assign(counter, last);
    }

    /// The other lists in which a loop along `driver` looks elements up in ascending order, each with an entry to start from.
    /// Each search goes on from the last.
    fn followers(&mut self, each: &Loop, driver: &Fibre, start: Expr) -> Vec<(Fibre, List, Expr)> {
        let mut fibres = if self.searches {
            fibres::ascending(self.out.program, each, self.site.extents)
        } else {
            Vec::new()
        };
        fibres.retain(|fibre| fibre != driver);
        let follower = |fibre: Fibre| {
            let (list, first) = (self.list(&fibre), fibre.coordinate(self.out.program, start));
            let (from, _) = self.marks.nearest(&mut self.out, &list, &first, When::Now);
            (fibre, list, from)
        };
        fibres.into_iter().map(follower).collect()
    }
}
