//! A reduction whose gaps are not its identity takes them in bulk, for one element of its result after another. Where a
//! frontier picks the rows that matter, as in a search, it is far cheaper to push from those rows alone.

use super::Planner;
use crate::error::Result;
use crate::ir::{Base, Expr, Op, Program, Range, Reducer, Statement};
use crate::tensor::DType;
use crate::world::Prim;

impl Planner<'_> {
    /// The one range that a statement reduces, if a frontier along it is among the conditions for being `live`.
    pub(super) fn frontier_range(
        &self,
        statement: &Statement,
        live: Expr,
        gap: Expr,
    ) -> Option<Range> {
        let program = &*self.program;
        let outputs =
            program.plain_target(statement, &self.extents).filter(|outputs| !outputs.is_empty())?;
        let [range] = Vec::from_iter(
            statement.ranges.iter().copied().filter(|range| !outputs.contains(&range.index)),
        )[..] else {
            return None;
        };
        let is_along = |expr: &Expr| program.graph[*expr].indices[..] == [range.index];
        let is_stored = |expr: &Expr| matches!(program.graph[*expr].op, Op::Stored(..));
        let is_by_rows = program
            .stored_atoms(live)
            .into_iter()
            .any(|atom| program.level_subscripts(atom).first().is_some_and(is_along));
        let is_gate = |part: &Expr| {
            is_along(part) && (is_stored(part) || program.graph[*part].reads && is_by_rows)
        };
        let gap = &program.graph[gap];
        let fits = matches!(statement.base, Base::Fill(_))
            && program.as_int(range.start) == Some(0)
            && gap.indices.is_empty()
            && !gap.reads
            && !gap.can_fail
            && self.freedom.reorders(program, statement)
            && program.operands_of(Prim::And, live).iter().any(is_gate);
        fits.then_some(range)
    }

    /// Plans a reduction along `range` whose body is `gap` unless `live` holds.
    pub(super) fn plan_push(
        &mut self,
        statement: Statement,
        range: Range,
        [live, gap]: [Expr; 2],
    ) -> Result<()> {
        let (program, reducer) =
            (&mut *self.program, statement.operator().expect("it is a reduction"));
        let (start, function) =
            (program.scalar_start(statement.base), program.functions[reducer].clone());
        let identity = program.constant(function.laws.identity.expect("it may be reordered"));
        // Where the result has an element, a range that is as long as one of its axes is not empty.
        let is_filled = program.tensors[statement.tensor]
            .shape
            .iter()
            .any(|&extent| self.extents.equal(program, extent, range.end));
        let all_gaps = match start {
            _ if !is_filled || !function.laws.idempotent => {
                program.repeat(reducer, start, gap, range.end)
            }
            _ if start == identity => gap,
            _ => program.bind(function.body, &[start, gap]),
        };
        let prim = program.function_prim(reducer);
        let beats = |program: &Program, value: Expr| {
            program.as_index(value) == Some(range.index)
                && match prim {
                    Some(Prim::Min) => self
                        .extents
                        .difference(program, gap, range.end)
                        .is_some_and(|excess| excess >= -1),
                    Some(Prim::Max) => program.as_int(gap).is_some_and(|gap| gap <= 0),
                    _ => false,
                }
        };
        let arms = program.post_order_by([statement.body], |_, node| {
            if node.op == Op::If { &node.args[1..] } else { &[] }
        });
        // If no element is worse than a gap, it does not matter whether there is one.
        if arms
            .iter()
            .all(|&arm| program.graph[arm].op == Op::If || arm == gap || beats(program, arm))
        {
            let body = without(program, statement.body, gap, identity);
            return self.plan(Statement { base: Base::Fill(all_gaps), body, ..statement });
        }
        let ([zero, one], sum) = (
            [0, 1].map(|value| program.int(value)),
            program.builtin_reducer(Prim::Add, DType::I64),
        );
        let mut reads = Vec::new();
        for (reducer, body, neutral) in [(reducer, statement.body, identity), (sum, one, zero)] {
            let program = &mut *self.program;
            let (data, body) = (
                program.tensors[statement.tensor].clone(),
                program.fold(Op::If, &[live, body, neutral], &statement.place),
            );
            let tensor = program.temporary(data.name, program.dtype(body), data.shape);
            reads.push(program.add(Op::Read(tensor), &statement.target, &statement.place));
            self.plan(Statement {
                tensor,
                base: Base::Fill(neutral),
                reducer: Some(Reducer::Operator(reducer)),
                body,
                ..statement.clone()
            })?;
        }
        let program = &mut *self.program;
        let (entries, gaps) = (
            program.bind(function.body, &[start, reads[0]]),
            program.prim(Prim::Sub, &[range.end, reads[1]]),
        );
        let (is_reached, value) = (
            program.prim(Prim::Ne, &[reads[1], zero]),
            program.repeat(reducer, entries, gap, gaps),
        );
        let body = program.fold(Op::If, &[is_reached, value, all_gaps], &statement.place);
        let ranges = statement.ranges.iter().copied().filter(|&other| other != range).collect();
        self.plan(Statement { ranges, reducer: None, body, ..statement })
    }
}

/// Branches, with `new` wherever they give `old`.
fn without(program: &mut Program, root: Expr, old: Expr, new: Expr) -> Expr {
    let mut known = rustc_hash::FxHashMap::from_iter([(old, new)]);
    for expr in program.post_order_by([root], |expr, node| {
        if node.op == Op::If && expr != old { &node.args[1..] } else { &[] }
    }) {
        if let (Op::If, &[test, then, otherwise], false) =
            (program.graph[expr].op, &program.graph[expr].args[..], expr == old)
        {
            let [then, otherwise] =
                [then, otherwise].map(|arm| known.get(&arm).copied().unwrap_or(arm));
            known.insert(expr, program.with_args(expr, &[test, then, otherwise]));
        }
    }
    known.get(&root).copied().unwrap_or(root)
}
