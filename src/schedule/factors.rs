//! Moves the factors that the innermost loops of a sum do not change out of those loops.

use crate::ir::{Expr, Program, Statement};
use crate::schedule::{Loop, LoopKind};
use crate::world::Prim;

/// Splits `body` into what changes in `folds` and a factor of their sum. The loops must be known to have
/// points, since an infinite factor times an empty sum is NaN.
pub(super) fn split(
    program: &mut Program,
    statement: &Statement,
    folds: &[Loop],
    body: Expr,
) -> Option<[Expr; 2]> {
    let is_sum = program.function_prim(statement.operator()?) == Some(Prim::Add)
        && program.dtype(body).is_inexact();
    let is_dense = folds
        .iter()
        .all(|each| !each.skips && matches!(each.kind, LoopKind::Serial | LoopKind::Vector(_)));
    let is_vector = folds.iter().any(|each| matches!(each.kind, LoopKind::Vector(_)));
    let points = program.known_points(folds.iter().map(|each| statement.range(each.index)))?;
    (is_sum && is_dense && is_vector && points > 1 && !statement.target.is_empty()).then_some(())?;
    let (mut parts, mut pending) = ([Vec::new(), Vec::new()], vec![body]);
    while let Some(factor) = pending.pop() {
        let node = &program.graph[factor];
        let is_steady = folds.iter().all(|each| !node.indices.contains(&each.index));
        match program.as_prim(factor) {
            // A shared factor is expanded once for each use, so the work needs a bound.
            Some(Prim::Mul)
                if !is_steady && pending.len() + parts[0].len() + parts[1].len() < 8 =>
            {
                pending.extend(node.args.iter().rev())
            }
            _ => parts[usize::from(is_steady)].push(factor),
        }
    }
    parts.iter().all(|factors| !factors.is_empty()).then_some(())?;
    Some(parts.map(|factors| {
        factors[1..]
            .iter()
            .fold(factors[0], |product, &factor| program.prim(Prim::Mul, &[product, factor]))
    }))
}
