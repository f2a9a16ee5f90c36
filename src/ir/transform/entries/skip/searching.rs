//! Makes a loop search some fibres for its next iteration each time.

use super::Skipper;
use crate::ir::transform::entries::fibres::{Fibre, Found};
use crate::ir::transform::entries::lists::When;
use crate::ir::{Expr, ListPart, Loop, Step};
use crate::tensor::DType;
use crate::world::Prim;

impl Skipper<'_, '_> {
    /// The least value of the counter from `from` on at which a fibre has an entry, or is out of range.
    fn next_entry(&mut self, fibre: &Fibre, from: Expr) -> Expr {
        let list = self.list(fibre);
        let (out, marks) = (&mut self.out, &mut self.marks);
        let (shape, form) =
            (out.program.tensors[fibre.tensor].shape.clone(), fibre.coordinate(out.program, from));
        let [begin, end] = marks.ends(out, &list, When::Later);
        let entry =
            marks.seek(out, &list, &form.clone().shifted(fibre.descends.into()), When::Later);
        let (exists, entry, beyond) = match fibre.descends {
            true => (out.prim(Prim::Lt, begin, entry), out.offset(entry, -1), out.program.int(-1)),
            false => (out.prim(Prim::Lt, entry, end), entry, shape[fibre.axis]),
        };
        let coordinate = list.part(out, ListPart::Coordinate, &[entry]);
        let coordinate = out.choose(exists, coordinate, beyond);
        let next = fibre.counter(out.program, coordinate);
        let (next, here, mut is_inside) =
            (out.program.sum(&next), out.program.sum(&form), out.program.truth(true));
        for (axis, &extent) in shape.iter().enumerate() {
            if let Some(at) = if axis == fibre.axis { Some(here) } else { fibre.fixed[axis] } {
                let is_within = out.is_within(at, extent);
                is_inside = out.program.both(is_inside, is_within);
            }
        }
        out.choose(is_inside, next, from)
    }

    /// The loop also stops at `point`.
    pub(super) fn by_searching(&mut self, each: Loop, found: &[Found], point: Option<Expr>) {
        let always = self.out.program.truth(true);
        self.by_searching_if(each, found, point, always)
    }

    /// It goes step by step while `proviso` does not hold of what it carries.
    pub(super) fn by_searching_if(
        &mut self,
        mut each: Loop,
        found: &[Found],
        point: Option<Expr>,
        proviso: Expr,
    ) {
        let ([start, end], counter, runs) = (each.range, each.counter, self.runs(&each));
        let (inside, stays) = (self.recount(&mut each), self.out.values(&each.carried));
        let from = self.carry_counter(&mut each, start);
        let mut next = point.map_or(end, |point| {
            let (is_ahead, stop) =
                (self.out.prim(Prim::Le, from, point), self.out.prim(Prim::Min, point, end));
            self.out.choose(is_ahead, stop, end)
        });
        for Found { fibre, .. } in found {
            let entry = self.next_entry(fibre, from);
            next = self.out.prim(Prim::Min, next, entry);
        }
        next = self.out.choose(proviso, next, from);
        let visit = self.block(std::mem::take(&mut each.body), |_| ());
        let (goes_on, out) =
            (self.out.program.scalar("goes_on".into(), DType::Bool), &mut self.out);
        each.body = out.block(|out| {
            out.assign(inside, next);
            let at = out.program.value_of(inside);
            let is_left = out.prim(Prim::Lt, at, end);
            let results = out.when(is_left, &stays, |out| {
                out.steps = visit.steps;
                visit.results
            });
            let after = out.offset(at, 1);
            let after = out.choose(is_left, after, end);
            let mut has_more = out.prim(Prim::Lt, after, end);
            if each.is_conditional {
                has_more = out.program.both(has_more, results[0]);
            }
            [&[has_more], &results[..], &[after]].concat()
        });
        each.carried.insert(0, goes_on);
        each.initial.insert(0, runs);
        (each.range, each.is_conditional) =
            ([0, i64::MAX].map(|bound| out.program.int(bound)), true);
        out.steps.push(Step::Loop(each));
        out.assign(counter, from);
    }
}
