//! Makes subscripts with `/` and `%` by constants linear, where the ranges allow it or an index can be split in two.
//! A reshape then costs a plain copy at most.

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{Base, IndexId, Linear, Op, Program, Range, Statement, Step};
use crate::limits::{MAX_COEFFICIENT, MAX_RANK};
use crate::target::tuning::{LEAST_PERIOD, SHORTEST_SPLIT_INDEX};
use crate::world::Prim;

/// The indices that subscripts divide, each with its divisor.
fn divided(program: &Program, statement: &Statement) -> Vec<(i64, Option<IndexId>)> {
    let nodes = program
        .post_order(statement.roots())
        .into_iter()
        .filter(|&expr| !program.graph[expr].indices.is_empty() && !program.graph[expr].reads);
    nodes
        .filter_map(|expr| program.as_division(expr))
        .map(|(_, dividend, divisor)| (divisor, program.as_index(dividend)))
        .collect()
}

fn simplify_quotients(program: &mut Program, statement: &mut Statement) {
    let ranges = statement.ranges.clone();
    statement.roots_mut().for_each(|root| *root = program.with_simple_quotients(*root, &ranges));
}

/// Ahead of fusion, which needs to prove subscripts in range.
pub(super) fn simplify(program: &mut Program, _: Freedom) -> Result<()> {
    each_block(program, |program, block, _| {
        for step in &mut block.steps {
            if let Step::Define(statement) = step
                && !statement.ranges.is_empty()
                && !divided(program, statement).is_empty()
            {
                simplify_quotients(program, statement);
            }
        }
        Ok(())
    })
}

/// After fusion, since a statement with a split index no longer moves into its readers.
pub(super) fn split(program: &mut Program, freedom: Freedom) -> Result<()> {
    let is_dense = !may_be_sparse(program);
    each_block(program, |program, block, _| {
        for mut step in std::mem::take(&mut block.steps) {
            if let Step::Define(statement) = &mut step
                && !statement.ranges.is_empty()
                && !divided(program, statement).is_empty()
            {
                simplify_quotients(program, statement);
                if is_dense
                    && statement.fold().is_none()
                    && program.is_box(statement)
                    && program.tensors[statement.tensor].tag.is_none()
                {
                    while split_whole(program, statement).is_some() {}
                    block.steps.extend(
                        split_off_periods(program, statement, freedom)
                            .into_iter()
                            .flatten()
                            .map(Step::Define),
                    );
                }
            }
            block.steps.push(step);
        }
        Ok(())
    })
}

/// The index with the least divisor that fills a vector, and its range.
fn candidate(program: &Program, statement: &Statement) -> Option<(Range, i64)> {
    let all = divided(program, statement)
        .into_iter()
        .filter_map(|(divisor, index)| Some((divisor, index?)));
    let (divisor, index) = all.filter(|pair| (2..=MAX_COEFFICIENT).contains(&pair.0)).min()?;
    let range = statement.range(index);
    (program.as_int(range.start) == Some(0) && statement.ranges.len() < MAX_RANK)
        .then_some((range, divisor))
}

/// Puts `period × high + low` in place of an index. Returns the range of `low`.
fn split_index(
    program: &mut Program,
    statement: &mut Statement,
    old: IndexId,
    periods: crate::ir::Expr,
    period: i64,
) -> Range {
    let (start, mut form) = (program.int(0), Linear::default());
    let parts = [(periods, period), (program.int(period), 1)].map(|(end, weight)| {
        let index = program.indices.push(program.indices[old].clone());
        form.add_term(program.index(index), weight);
        Range { index, start, end }
    });
    let value = program.sum(&form);
    statement.ranges = statement
        .ranges
        .iter()
        .flat_map(|&range| if range.index == old { parts.into() } else { vec![range] })
        .collect();
    statement.roots_mut().for_each(|root| {
        *root = program.substitute(*root, |_, op| (op == Op::Index(old)).then_some(value))
    });
    simplify_quotients(program, statement);
    parts[1]
}

/// Splits an index whose range is whole periods.
fn split_whole(program: &mut Program, statement: &mut Statement) -> Option<()> {
    let (range, period) = candidate(program, statement)?;
    let length = program.linear(range.end);
    let [periods, rest] = length.parted(period);
    // An index that is left from an earlier split is not the one that fills the vectors.
    let is_last = statement.ranges.last() == Some(&range);
    (rest == Linear::default()
        && program.is_natural(&length, &[])
        && (period >= SHORTEST_SPLIT_INDEX || !is_last))
        .then_some(())?;
    let periods = program.sum(&periods);
    split_index(program, statement, range.index, periods, period);
    Some(())
}

/// Returns statements for the whole periods of a short one, and leaves `statement` the rest. Lanes that each
/// have a total of their own are joined only at the end.
fn split_off_periods(
    program: &mut Program,
    statement: &mut Statement,
    freedom: Freedom,
) -> Option<Vec<Statement>> {
    let (range, period) = candidate(program, statement)?;
    let is_total = statement.target.is_empty()
        && freedom.reorders(program, statement)
        && program.dtype(statement.body).undrifting().is_none();
    let is_map = statement.reducer.is_none()
        && program.output_indices(statement).is_some()
        && matches!(statement.base, Base::Fill(_));
    ((SHORTEST_SPLIT_INDEX..LEAST_PERIOD).contains(&period)
        && program.within_limit(range.end)
        && (is_total || is_map))
        .then_some(())?;
    let (divisor, length) = (program.int(period), program.at_least_zero(range.end));
    let periods = program.prim(Prim::Div, &[length, divisor]);
    let mut whole = Statement {
        tensor: program.tensors.push(program.tensors[statement.tensor].clone()),
        ..statement.clone()
    };
    let lanes = split_index(program, &mut whole, range.index, periods, period);
    let covered = program.prim(Prim::Mul, &[periods, divisor]);
    statement
        .ranges
        .iter_mut()
        .filter(|each| each.index == range.index)
        .for_each(|each| each.start = covered);
    statement.base = Base::Tensor(whole.tensor);
    if is_map {
        return Some(vec![whole]);
    }
    let totals = program.define(
        "lanes".into(),
        &[lanes.index],
        whole.ranges.clone(),
        whole.operator(),
        whole.body,
    );
    (whole.ranges, whole.body) =
        (vec![lanes], program.add(Op::Read(totals.tensor), &totals.target, &whole.place));
    Some(vec![Statement { place: whole.place.clone(), ..totals }, whole])
}
