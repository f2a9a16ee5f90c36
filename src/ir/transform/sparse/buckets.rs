//! Sorts the points of a scatter into a sparse result by their rows, as in assembling finite elements. Each row is
//! then collected on its own, where otherwise all points would go through one hash table.

use super::Planner;
use crate::ir::transform::entries::checked;
use crate::ir::{Args, Base, Expr, Op, Range, Reducer, Statement, Steps};
use crate::tensor::{DType, Tier};
use crate::world::Prim;

impl Planner<'_> {
    /// The statement with its loops over the rows of the result's `top` level, and over the points of each.
    pub(super) fn by_buckets(&mut self, statement: &Statement, top: Tier) -> Option<Statement> {
        let (program, axis, subscript) = (&*self.program, top.axis, statement.target[top.axis]);
        let (rows, used) =
            (program.tensors[statement.tensor].shape[axis], &program.graph[subscript].indices);
        // Points stay in their order within a bucket, so that is all of it if the first indices pick the row.
        let last = statement.ranges.iter().rposition(|range| used.contains(&range.index))?;
        let reorders = self.freedom.reorders(program, statement);
        let (mut keys, rest): (Vec<Range>, Vec<Range>) =
            statement.ranges.iter().partition(|range| {
                used.contains(&range.index) || !reorders && statement.ranges[..last].contains(range)
            });
        // The buckets take no more memory than an operand does.
        let accesses = program.accesses(statement.roots());
        let spans = |&(access, _): &(Expr, _)| {
            keys.iter().all(|key| program.graph[access].indices.contains(&key.index))
        };
        let fits = self.freedom.optimize
            && matches!(statement.base, Base::Fill(_))
            && program.is_box(statement)
            // A loop may scatter a few points at a time, and then cannot afford a pass over the rows.
            && (top.is_full() || !self.is_repeated && self.extents.is_affordable(program, rows))
            && accesses.iter().any(spans);
        fits.then_some(())?;

        let mut out = Steps::new(self.program, &statement.place);
        let [zero, one] = [0, 1].map(|value| out.program.int(value));
        // Where another range is empty, the subscript is not evaluated as written.
        for range in &rest {
            let is_filled = out.prim(Prim::Lt, range.start, range.end);
            let end = out.choose(is_filled, keys[0].end, keys[0].start);
            keys[0].end = out.prim(Prim::Min, keys[0].end, end);
        }
        let mut at = vec![None; statement.target.len()];
        at[axis] = Some(subscript);
        let (row, sum) = (
            checked(&mut out, statement.tensor, &at, subscript),
            Some(Reducer::Operator(out.program.builtin_reducer(Prim::Add, DType::I64))),
        );
        // A row's count is two places on. Summed, and then moved on by placing the points, that leaves the rows' bounds.
        let (length, target) = (out.offset(rows, 2), out.offset(row, 2));
        let counts = out.program.temporary("bounds".into(), DType::I64, [length][..].into());
        let count = Statement {
            tensor: counts,
            base: Base::Fill(zero),
            ranges: keys.clone(),
            target: [target][..].into(),
            reducer: sum.clone(),
            body: one,
            ..statement.clone()
        };
        out.steps.push(crate::ir::Step::Define(count.clone()));
        let counts = out.program.value_of(counts);
        let summed =
            out.repeat("row".into(), [one, length], &[counts, zero], |out, row, carried| {
                let count = out.element(carried[0], &[row]);
                let total = out.prim(Prim::Add, carried[1], count);
                let total = out.named("total", total);
                vec![out.store(carried[0], &[row], None, total), total]
            });
        let (mut carried, total) = (vec![summed[0]], out.program.at_least_zero(summed[1]));
        for key in &keys {
            let members = out.program.temporary(
                out.program.indices[key.index].clone(),
                DType::I64,
                [total][..].into(),
            );
            out.unwritten(members);
            carried.push(out.program.value_of(members));
        }
        // The point is the target, and its row the body.
        let point = Statement {
            target: keys.iter().map(|key| out.program.index(key.index)).collect(),
            body: subscript,
            ..count
        };
        let placed = out.each_point(&point, &carried, &|out, point, carried| {
            let next = out.offset(point.body, 1);
            let next = out.named("row", next);
            let slot = out.element(carried[0], &[next]);
            let slot = out.named("slot", slot);
            let members = carried[1..]
                .iter()
                .zip(&point.target)
                .map(|(&members, &at)| out.store(members, &[slot], None, at));
            let (members, after) = (Vec::from_iter(members), out.offset(slot, 1));
            [vec![out.store(carried[0], &[next], None, after)], members].concat()
        });

        let (outer, index) =
            (out.program.axes(&[rows])[0], out.program.indices.push("point".into()));
        let [row, member] = [outer.index, index].map(|index| out.program.index(index));
        let [start, end] = [row, out.offset(row, 1)].map(|at| out.element(placed[0], &[at]));
        let values: Args =
            placed[1..].iter().map(|&members| out.element(members, &[member])).collect();
        let mut sorted = Statement {
            ranges: [&[outer, Range { index, start, end }], &rest[..]].concat(),
            ..statement.clone()
        };
        for root in sorted.roots_mut() {
            *root = out.program.substitute(*root, |_, op| {
                Some(values[keys.iter().position(|key| op == Op::Index(key.index))?])
            });
        }
        sorted.target[axis] = row;
        out.program.steps.append(&mut out.steps);
        Some(sorted)
    }
}
