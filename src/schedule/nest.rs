//! Turns one statement into loop nests.

use super::order::{Liberties, is_long, order};
use super::traversal::Lowering;
use crate::ir::transform::{Freedom, Transform};
use crate::ir::{Base, Expr, Extents, MatrixProduct, Op, Program, Statement};
use crate::loops::{Action, Bound, Loop, LoopKind, Nest, Reduction};
use crate::tensor::{Coordinates, DType, Tag, element_count};

/// The value of a statement that has neither axes nor indices.
pub(super) fn scalar_value(program: &mut Program, statement: &Statement) -> Expr {
    let Some(reducer) = statement.reducer else { return statement.body };
    let start = program.scalar_base(statement);
    program.bind(program.functions[reducer].body, &[start, statement.body])
}

/// A nest whose points, times their cost, are known to be no more than this is never shared out.
const TINY: usize = 1 << 16;

/// A tensor of constant shape with at most this many elements is filled without a loop.
const FEW: usize = 16;

/// The actions of a statement that writes one element of a dense tensor.
pub(super) fn element(
    program: &mut Program,
    statement: &Statement,
    extents: &Extents,
    in_place: bool,
    freedom: Freedom,
) -> Vec<Action> {
    let (tensor, place, mut actions) = (statement.tensor, &statement.place, Vec::new());
    let shape: Option<Vec<_>> = program.tensors[tensor]
        .shape
        .iter()
        .map(|&extent| Some(program.as_int(extent)? as usize))
        .collect();
    match (
        statement.base,
        shape.filter(|shape| element_count(shape).is_ok_and(|count| count <= FEW)),
    ) {
        (Base::Tensor(_), _) if in_place => {}
        (Base::Fill(value), Some(shape)) => {
            let mut all = Coordinates::new(&shape);
            while let Some(at) = all.advance() {
                let target = at.iter().map(|&at| program.int(at as i64)).collect();
                actions.push(Action::Store { tensor, target, value, place: place.clone() });
            }
        }
        _ => {
            let prelude = starting_values(program, statement);
            actions.push(Action::Run(nests(program, &prelude, extents, false, freedom)));
        }
    }
    let mut value = statement.body;
    if let Some(reducer) = statement.reducer {
        let old = program.add(Op::Read(tensor), &statement.target, place);
        value = program.bind(program.functions[reducer].body, &[old, value]);
    }
    actions.push(Action::Store {
        tensor,
        target: statement.target.clone(),
        value,
        place: place.clone(),
    });
    actions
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
    let identity = freedom.regrouping(program, statement);
    let may = Liberties {
        outputs: program.output_indices(statement),
        reorders: freedom.reorders(program, statement),
        regroups: identity.is_some(),
        optimize: freedom.optimize,
    };
    let ((loops, is_flat), traversal, mut body) = match &statement.sparsity {
        None => (order(program, statement, &may), None, statement.body),
        Some(sparsity) => {
            let (loops, traversal, body) =
                Lowering { program, statement, sparsity, extents, may: &may }.lower();
            ((loops, false), Some(traversal), body)
        }
    };

    let is_output =
        |each: &Loop| may.outputs.as_ref().is_none_or(|outputs| outputs.contains(&each.index));
    let writes = traversal.as_ref().and_then(|traversal| traversal.writes.as_ref());
    let fold_depth = loops.iter().rposition(is_output).map_or(0, |last| last + 1);
    let visits_all_once = plain
        && loops[..fold_depth].iter().all(|each| {
            !each.skips && (is_output(each) || matches!(each.kind, LoopKind::Block(_)))
        });
    let starts_in_memory = match writes {
        Some(writes) => writes.has_workspace(),
        None => {
            !statement.target.is_empty()
                && (!visits_all_once
                    || reducer.is_some() && matches!(statement.base, Base::Tensor(_)))
        }
    };
    let is_in_memory = writes.is_some() || in_place && matches!(statement.base, Base::Tensor(_));
    let mut all = match starts_in_memory && !is_in_memory {
        true => {
            let prelude = starting_values(program, statement);
            nests(program, &prelude, extents, false, freedom)
        }
        false => Vec::new(),
    };

    // Distinct values of an index that has an axis to itself write distinct elements.
    let has_axis = |each: &&Loop| {
        statement.target.iter().any(|&at| {
            program.graph[at].indices[..] == [each.index] && program.ascends(at, each.index)
        })
    };
    let split = match writes {
        _ if statement.target.is_empty() => loops.first().filter(|_| identity.is_some()),
        Some(writes) if writes.ordered == 0 => None,
        _ if traversal.is_some() => loops.first().filter(has_axis),
        _ => loops
            .iter()
            .filter(|each| may.outputs.is_some() && is_output(each))
            // A short row of vectors is never cut, and its loop is better off knowing its length.
            .filter(|each| {
                !matches!(each.kind, LoopKind::Vector(_))
                    || is_long(program, statement.range(each.index))
            })
            .min_by_key(|each| !is_long(program, statement.range(each.index))),
    };
    // Whether the axis that is asked for is safe to share out is for the check of races to say.
    let asked = match program.tensors[statement.tensor].tag {
        Some(Tag::Parallel(axis)) => {
            statement.target.get(axis).and_then(|&at| program.graph[at].indices.first())
        }
        _ => None,
    };
    let asked = asked.filter(|&&index| {
        traversal.is_none()
            || loops[0].index == index && writes.is_none_or(|writes| writes.ordered > 0)
    });
    let split = asked.copied().or(split.map(|each| each.index));
    let has_copies = split.is_none()
        && (may.outputs.as_ref().is_none_or(|own| own.is_empty()) || traversal.is_some())
        && identity.is_some()
        && starts_in_memory
        && writes.is_none()
        && !loops.is_empty()
        && loops.iter().all(|each| each.gap.is_none())
        && reducer.as_ref().is_some_and(|reducer| !program.graph[reducer.body].can_fail);
    let is_tiny = asked.is_none()
        && program
            .known_points(statement.ranges.iter().copied())
            .is_some_and(|points| points.saturating_mul(program.cost(body) as usize) <= TINY);
    let has_copies = has_copies && !is_tiny;
    let split = split.or(has_copies.then(|| loops[0].index)).filter(|_| !is_tiny);
    let vector =
        loops.iter().find(|each| matches!(each.kind, LoopKind::Vector(_))).map(|each| each.index);
    let (bounds, target_bounds) = super::bounds::classify(program, statement, extents, vector);
    let short = statement.reducer.map_or(Vec::new(), |_| {
        (0..MatrixProduct::SHORTEST).filter_map(|side| program.existing_int(side)).collect()
    });
    let product =
        program.matrix_product(statement).filter(|_| traversal.is_none()).filter(|product| {
            let from_zero =
                statement.ranges.iter().all(|range| program.as_int(range.start) == Some(0));
            let proven = product
                .operands
                .iter()
                .all(|operand| bounds[&operand.0].iter().all(|&bound| bound == Bound::Proven));
            let is_thin = program.is_known_thin(statement)
                || statement
                    .ranges
                    .iter()
                    .any(|range| short.iter().any(|&side| extents.equal(program, range.end, side)));
            plain
                && may.reorders
                && from_zero
                && proven
                && !is_thin
                && !matches!(program.tensors[statement.tensor].tag, Some(Tag::Parallel(_)))
        });

    let reduction = reducer.map(|reducer| {
        let may_factor = may.reorders
            && freedom.allows(Transform::Factor)
            && product.is_none()
            && loops
                .iter()
                .all(|each| each.gap.is_none() && !matches!(each.kind, LoopKind::Block(_)));
        let parts = may_factor
            .then(|| super::factors::split(program, statement, &loops[fold_depth..], body))
            .flatten();
        body = parts.map_or(body, |parts| parts[0]);
        let accumulator = program.param(0, dtype);
        body = program.bind(reducer.body, &[accumulator, body]);
        Reduction {
            start: (!starts_in_memory).then(|| program.scalar_base(statement)),
            factor: parts.map(|parts| parts[1]),
            combine: reducer.body,
            identity,
            blocked: identity.is_some() && dtype == DType::F32 && !reducer.laws.idempotent,
            reorders: may.reorders,
            // A float's annihilator does not win over a NaN that comes later.
            exit: reducer
                .laws
                .annihilators
                .first()
                .copied()
                .filter(|_| freedom.optimize && !dtype.is_float()),
        }
    });
    let is_flat = is_flat
        && vector.is_some()
        && bounds.values().flatten().chain(&target_bounds).all(|&bound| bound == Bound::Proven);
    all.push(Nest {
        is_flat,
        tensor: statement.tensor,
        split: split.filter(|_| freedom.optimize),
        has_copies,
        ranges: statement.ranges.clone(),
        loops,
        fold_depth,
        target: statement.target.clone(),
        body,
        reduction,
        traversal,
        bounds,
        target_bounds,
        needs_points: !plain,
        product,
        contracts: freedom.regroups(DType::F64),
        cost: program.cost(body) + 2,
        place: statement.place.clone(),
    });
    all
}

/// A map that writes the statement's base into its tensor.
fn starting_values(program: &mut Program, statement: &Statement) -> Statement {
    let source = if let Base::Tensor(base) = statement.base { base } else { statement.tensor };
    let mut copy = program.copy(source, program.dtype(statement.body));
    if let Base::Fill(value) = statement.base {
        copy.body = value;
    }
    Statement { tensor: statement.tensor, place: statement.place.clone(), ..copy }
}
