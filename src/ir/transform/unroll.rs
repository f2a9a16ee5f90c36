//! Writes short reductions out as maps, which can then move into their readers. The terms keep their order.

use rustc_hash::FxHashMap;

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{Args, Base, Expr, Extents, Op, Program, Range, Statement, Step, TensorId};
use crate::target::tuning::{FEW_ELEMENTS, SCALARISED_COST, UNROLLED_TABLE, UNROLLED_TERMS};
use crate::tensor::Coordinates;
use crate::world::Prim;

/// The elements of the small tensors that are written as integer literals.
type Tables = FxHashMap<TensorId, FxHashMap<Args, Expr>>;

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    if may_be_sparse(program) {
        return Ok(());
    }
    let mut tables = Tables::default();
    each_block(program, |program, block, extents| {
        let mut extents = extents.clone();
        for step in &mut block.steps {
            match step {
                Step::Require(requirement) => extents.learn(requirement),
                Step::Define(statement) if statement.ranges.is_empty() => {
                    _ = note_element(program, statement, &mut tables)
                }
                Step::Define(statement) => {
                    _ = unroll(program, statement, &extents, &tables)
                        .or_else(|| unshift(program, statement, &extents))
                }
                _ => {}
            }
        }
        Ok(())
    })
}

fn note_element(program: &Program, statement: &Statement, tables: &mut Tables) -> Option<()> {
    let is_literal =
        statement.reducer.is_none() && statement.roots().all(|root| program.as_int(root).is_some());
    (is_literal && !statement.target.is_empty()).then_some(())?;
    let known = statement.base_tensors().find_map(|base| tables.get(&base));
    let mut table = known.filter(|table| table.len() < UNROLLED_TABLE).cloned().unwrap_or_default();
    table.insert(statement.target.clone(), statement.body);
    tables.insert(statement.tensor, table);
    Some(())
}

/// `body` with values for some indices.
fn at_point(program: &mut Program, body: Expr, point: &[(Range, Expr)], tables: &Tables) -> Expr {
    program.rewrite(body, |program, expr, args| match program.graph[expr].op {
        Op::Index(index) => point.iter().find(|pair| pair.0.index == index).map(|pair| pair.1),
        Op::Read(tensor) => tables.get(&tensor)?.get(args).copied(),
        _ => None,
    })
}

fn unroll(
    program: &mut Program,
    statement: &mut Statement,
    extents: &Extents,
    tables: &Tables,
) -> Option<()> {
    let (Some(reducer), Base::Fill(mut total)) = (statement.operator(), statement.base) else {
        return None;
    };
    let axes = program
        .plain_target(statement, extents)
        .filter(|axes| !axes.is_empty() && program.is_box(statement))?;
    let (outputs, reduced): (Vec<Range>, Vec<_>) =
        statement.ranges.iter().partition(|range| axes.contains(&range.index));
    let starts: Vec<_> = reduced
        .iter()
        .map(|range| program.as_int(range.start).filter(|_| program.within_limit(range.start)))
        .collect::<Option<_>>()?;
    let lengths: Vec<_> =
        reduced.iter().map(|&range| program.known_length(range)).collect::<Option<_>>()?;
    let is_table = |&(read, tensor): &(Expr, TensorId)| {
        let indices = &program.graph[read].indices;
        tables.contains_key(&tensor)
            && !indices.is_empty()
            && indices.iter().all(|index| !axes.contains(index))
    };
    let long_axes = outputs
        .iter()
        .filter(|&&range| program.known_length(range).is_none_or(|length| length > FEW_ELEMENTS))
        .count();
    let most = match long_axes {
        1.. if program.dtype(statement.body).is_integer()
            && program.accesses([statement.body]).iter().any(is_table) =>
        {
            UNROLLED_TABLE
        }
        // A sum that stays in memory anyway is better off with its fused multiplications.
        2.. if !program.outputs.contains(&statement.tensor) => UNROLLED_TERMS,
        _ => 1,
    };
    let terms =
        program.known_points(reduced.iter().copied()).filter(|terms| (1..=most).contains(terms))?;
    (terms == 1 || terms as u32 * program.cost(statement.body) <= SCALARISED_COST).then_some(())?;
    let mut points = Coordinates::new(&lengths);
    while let Some(at) = points.advance() {
        let point = Vec::from_iter(
            (0..at.len()).map(|axis| (reduced[axis], program.int(starts[axis] + at[axis] as i64))),
        );
        let term = at_point(program, statement.body, &point, tables);
        total = program.bind(program.functions[reducer].body, &[total, term]);
    }
    (statement.ranges, statement.reducer, statement.body) = (outputs, None, total);
    Some(())
}

/// Turns `y[i - 1] += f(i)` into a map over all of `y`, as the reverse of a shifted read should be.
fn unshift(program: &mut Program, statement: &mut Statement, extents: &Extents) -> Option<()> {
    let (Some(reducer), Base::Fill(start), &[range], &[subscript]) =
        (statement.operator(), statement.base, &statement.ranges[..], &statement.target[..])
    else {
        return None;
    };
    let (affine, extent) = (program.affine(subscript)?, program.tensors[statement.tensor].shape[0]);
    (affine.terms[..] == [(range.index, 1)]
        && extents.in_range(program, statement, &affine, extent))
    .then_some(())?;
    let [position, shift] = [program.index(range.index), program.int(affine.offset.as_constant()?)];
    let index = program.prim(Prim::Sub, &[position, shift]);
    let (has_begun, is_before_end) = (
        program.prim(Prim::Le, &[range.start, index]),
        program.prim(Prim::Lt, &[index, range.end]),
    );
    let (is_inside, term) = (
        program.both(has_begun, is_before_end),
        at_point(program, statement.body, &[(range, index)], &Tables::default()),
    );
    let total = program.bind(program.functions[reducer].body, &[start, term]);
    statement.body = program.fold(Op::If, &[is_inside, total, start], &statement.place);
    (statement.ranges[0], statement.target[0], statement.reducer) =
        (Range { start: program.int(0), end: extent, ..range }, position, None);
    Some(())
}
