//! Decides whether a statement can write its result over one of its operands.

use crate::ir::dependence::{Pairs, Reference, Scalars};
use crate::ir::{Base, Extents, Op, Output, Program, Statement, TensorId};

/// Whether no point of a statement reads an element of `old` that another point writes as `output`.
fn is_undisturbed(
    program: &Program,
    statement: &Statement,
    output: &Output,
    old: TensorId,
    scalars: &Scalars,
) -> bool {
    let reference = |subscripts| Reference { subscripts, ranges: &statement.ranges };
    // A map that skips writes its gaps first.
    let skips = statement
        .sparsity
        .as_ref()
        .is_some_and(|sparsity| program.as_const(sparsity.support).is_none_or(|all| all.is_zero()));
    let in_bounds = program.post_order(statement.bounds());
    program.post_order(statement.roots().chain(statement.bounds())).into_iter().all(|expr| {
        let node = &program.graph[expr];
        let meet = |pairs| {
            program.may_meet(
                scalars,
                [reference(node.subscripts()), reference(&output.target)],
                pairs,
            )
        };
        match node.op {
            op if op.operand().and_then(|operand| operand.value()) != Some(old)
                || statement.ranges.is_empty() =>
            {
                true
            }
            Op::Whole(_) => false,
            // A point may read the very element that it then writes.
            _ if !skips
                && !in_bounds.contains(&expr)
                && node.subscripts() == &output.target[..]
                && statement.fold().is_none() =>
            {
                statement.ranges.iter().all(|range| !meet(Pairs::Differing([range.index; 2])))
            }
            _ => !meet(Pairs::All),
        }
    })
}

/// The operands that the statement could overwrite with one of its results, were they not needed afterwards.
pub(super) fn overwritable(
    program: &Program,
    statement: &Statement,
    output: &Output,
    extents: &Extents,
    scalars: &Scalars,
) -> Vec<TensorId> {
    let new = &program.tensors[output.tensor];
    let is_earlier_version = |&old: &TensorId| {
        let data = &program.tensors[old];
        let is_copy = program.graph[output.body].op == Op::Read(old);
        (data.name == new.name || is_copy)
            && (data.ty.dtype, data.shape.len()) == (new.ty.dtype, new.shape.len())
            && data.shape.iter().zip(&new.shape).all(|(&a, &b)| extents.equal(program, a, b))
    };
    let mut candidates = match output.base {
        Base::Tensor(base)
            if statement.base_tensors().filter(|&other| other == base).count() == 1 =>
        {
            vec![base]
        }
        Base::Fill(_)
            if statement.reducer.is_none()
                && program.plain_target(statement, extents).is_some() =>
        {
            program.tensors_in(statement.roots()).into_iter().filter(is_earlier_version).collect()
        }
        _ => Vec::new(),
    };
    candidates.dedup();
    candidates.retain(|&old| is_undisturbed(program, statement, output, old, scalars));
    candidates
}
