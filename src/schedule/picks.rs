//! Gives `argmin` and `argmax` a shorter step where the positions come in ascending order.
//!
//! A later position never wins a tie, so the step need not compare positions. Only the joins of lanes
//! and chunks still do.

use super::{Ascending, Nest, Reduction};
use crate::ir::{Args, Op, Program, Statement};
use crate::limits::MAX_EXTENT;
use crate::tensor::DType;
use crate::world::Prim;

/// A type as wide as a position that holds every value, so that one mask selects both.
fn widened(dtype: DType) -> DType {
    [DType::I64, DType::F64]
        .into_iter()
        .find(|wide| dtype.size() < 8 && wide.is_float() == dtype.is_float())
        .unwrap_or(dtype)
}

pub(super) fn shorten_step(
    program: &mut Program,
    statement: &Statement,
    nest: &mut Nest,
) -> Option<()> {
    let fold = statement.fold().filter(|fold| fold.laws.picks_position && !fold.is_scan)?;
    nest.traversal.is_none().then_some(())?;
    let ([each], &[value, position]) =
        (&nest.loops[nest.fold_depth..], &Args::from_iter(statement.bodies())[..])
    else {
        return None;
    };
    let affine = program.affine(position)?;
    let is_near = affine.offset.as_constant()?.unsigned_abs() <= MAX_EXTENT as u64;
    (affine.terms[..] == [(each.index, 1)] && is_near).then_some(())?;

    let reduction = nest.reduction.as_mut()?;
    let mut identity = reduction.identity.clone()?;
    let dtype = widened(identity[0].dtype());
    identity[0] = identity[0].cast(dtype);
    let params =
        [0, 1, 2, 3].map(|at| program.param(at, if at % 2 == 0 { dtype } else { DType::I64 }));
    let combine = fold.combine.iter().map(|&next| program.bind(next, &params)).collect();
    // The identity of `argmin` has the greatest value.
    let [is_better, is_no_better] =
        if identity[0].to_f64() > 0.0 { [Prim::Lt, Prim::Ge] } else { [Prim::Gt, Prim::Le] };
    let (value, [best, at, ..]) = (program.cast(value, dtype), params);
    let wins = if dtype.is_float() {
        // The first NaN wins.
        let (loses, is_number) =
            (program.prim(is_no_better, &[value, best]), program.prim(Prim::Eq, &[best, best]));
        let beats = program.prim(Prim::Not, &[loses]);
        program.prim(Prim::And, &[beats, is_number])
    } else {
        program.prim(is_better, &[value, best])
    };
    let next = [[value, best], [position, at]]
        .map(|[new, old]| program.fold(Op::If, &[wins, new, old], &statement.place));
    nest.values = next[..].into();
    let inner =
        Reduction { start: None, combine, identity: Some(identity), ascending: None, ..*reduction };
    reduction.ascending = Some(Box::new(Ascending { position, inner }));
    Some(())
}
