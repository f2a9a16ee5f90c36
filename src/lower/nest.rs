//! Turns one statement into loop nests.

use super::order::{Liberties, order};
use super::sparse::{Skips, skips};
use crate::ir::{Base, Expr, Extents, IndexSet, Op, Program, Statement};
use crate::loops::{Bound, Loop, LoopKind, Nest, Reduction};
use crate::tensor::DType;
use crate::transform::Freedom;

/// The value of a statement that has neither axes nor indices.
pub(super) fn scalar_value(program: &mut Program, statement: &Statement) -> Expr {
    let Some(reducer) = statement.reducer else { return statement.body };
    let start = scalar_base(program, statement);
    program.bind(program.functions[reducer].body, &[start, statement.body])
}

fn scalar_base(program: &mut Program, statement: &Statement) -> Expr {
    match statement.base {
        Base::Fill(value) => program.constant(value),
        Base::Tensor(base) => program.add(Op::Read(base), &[], &statement.place),
    }
}

/// The statement's nest, after those that write its starting values if it needs any.
/// `in_place` says that the base is already in the result's memory.
pub(super) fn nests(
    program: &mut Program,
    statement: &Statement,
    extents: &Extents,
    in_place: bool,
    freedom: Freedom,
) -> Vec<Nest> {
    let dtype = program.dtype(statement.body);
    let plain = program.plain_target(statement, extents).is_some();
    let reducer = statement.reducer.map(|reducer| program.functions[reducer].clone());
    let regroups =
        reducer.as_ref().filter(|reducer| reducer.laws.associative && freedom.regroups(dtype));
    let identity = regroups.and_then(|reducer| reducer.laws.identity);
    let may = Liberties {
        outputs: output_indices(program, statement),
        // Spare lanes combine identities, which must not raise an error that no element would.
        reorders: identity.is_some()
            && regroups.is_some_and(|reducer| {
                reducer.laws.commutative && !program.graph[reducer.body].can_fail
            }),
        optimize: freedom.optimize,
    };

    let mut statement = statement.clone();
    let original = statement.body;
    // Writing the gaps first would destroy an operand that shares the result's memory.
    let mut skipped = skips(program, &statement, extents, plain && !in_place);
    statement.body = skipped.body;
    let loops = order(program, &statement, &skipped.driven, &may).unwrap_or_else(|| {
        statement.body = original;
        skipped = Skips::none(&statement);
        order(program, &statement, &[], &may).expect("dense loops can keep their written order")
    });
    if let (None, Some(fill), false) = (&reducer, skipped.fill, skipped.driven.is_empty()) {
        statement.base = Base::Fill(fill);
    }

    let is_output =
        |each: &Loop| may.outputs.as_ref().is_none_or(|outputs| outputs.contains(&each.index));
    let is_stored = |each: &Loop| matches!(each.kind, LoopKind::Stored { .. });
    let fold_depth = loops.iter().rposition(is_output).map_or(0, |last| last + 1);
    let visits_all_once = plain
        && loops[..fold_depth].iter().all(|each| {
            !is_stored(each) && (is_output(each) || matches!(each.kind, LoopKind::Block(_)))
        });
    let starts_in_memory = !statement.target.is_empty()
        && (!visits_all_once || reducer.is_some() && matches!(statement.base, Base::Tensor(_)));
    let mut all = match starts_in_memory && !(in_place && matches!(statement.base, Base::Tensor(_)))
    {
        true => {
            let prelude = starting_values(program, &statement);
            nests(program, &prelude, extents, false, freedom)
        }
        false => Vec::new(),
    };

    let split = if statement.target.is_empty() {
        loops.first().filter(|first| identity.is_some() && !is_stored(first))
    } else {
        loops
            .iter()
            .take_while(|each| !is_stored(each))
            .find(|each| may.outputs.is_some() && is_output(each))
    };
    let vector =
        loops.iter().find(|each| matches!(each.kind, LoopKind::Vector(_))).map(|each| each.index);
    let (bounds, target_bounds) = super::bounds::classify(program, &statement, extents, vector);
    let product = program.matrix_product(&statement).filter(|product| {
        let from_zero = statement.ranges.iter().all(|range| program.as_int(range.start) == Some(0));
        let proven = product
            .operands
            .iter()
            .all(|operand| bounds[&operand.0].iter().all(|&bound| bound == Bound::Proven));
        plain && may.reorders && from_zero && proven
    });
    let mut body = statement.body;
    let reduction = reducer.map(|reducer| {
        let accumulator = program.param(0, dtype);
        body = program.bind(reducer.body, &[accumulator, body]);
        Reduction {
            start: (!starts_in_memory).then(|| scalar_base(program, &statement)),
            combine: reducer.body,
            identity,
            blocked: identity.is_some() && dtype == DType::F32 && !reducer.laws.idempotent,
        }
    });
    all.push(Nest {
        tensor: statement.tensor,
        split: split.filter(|_| freedom.optimize).map(|each| each.index),
        ranges: statement.ranges,
        loops,
        fold_depth,
        target: statement.target,
        body,
        reduction,
        bounds,
        target_bounds,
        needs_points: !plain,
        product,
        contracts: freedom.regroups(DType::F64),
        cost: program.cost(body) + 2,
        place: statement.place,
    });
    all
}

/// The indices of the target, unless two of their values could write one element.
fn output_indices(program: &Program, statement: &Statement) -> Option<IndexSet> {
    let mut outputs = IndexSet::new();
    for &subscript in &statement.target {
        match program.affine(subscript)?.terms[..] {
            [(index, _)] if !outputs.contains(&index) => outputs.push(index),
            [] | [_] => {}
            _ => return None,
        }
    }
    // In a map, an index that the target lacks writes the same element again and again.
    (statement.reducer.is_some() || outputs.len() == statement.ranges.len()).then_some(outputs)
}

/// A map that writes the statement's base into its tensor.
fn starting_values(program: &mut Program, statement: &Statement) -> Statement {
    let source = if let Base::Tensor(base) = statement.base { base } else { statement.tensor };
    let mut copy = program.copy(source, program.dtype(statement.body));
    if let Base::Fill(value) = statement.base {
        copy.body = program.constant(value);
    }
    Statement { tensor: statement.tensor, place: statement.place.clone(), ..copy }
}
