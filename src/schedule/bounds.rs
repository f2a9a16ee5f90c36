//! Decides how each subscript is kept in range.

use rustc_hash::FxHashMap;

use crate::ir::{Expr, Extents, IndexId, Program, Statement, TensorId};
use crate::loops::{Bound, Bounds};

/// The bounds of every access in the statement, and of its target.
pub(super) fn classify(
    program: &Program,
    statement: &Statement,
    extents: &Extents,
    vector: Option<IndexId>,
) -> (FxHashMap<Expr, Bounds>, Bounds) {
    // Only an access that every point makes can be blamed before the loops run.
    let certain = program.certain(statement.roots());
    let bounds = |tensor: TensorId, subscripts: &[Expr], certain: bool| -> Bounds {
        let bound = |(&subscript, &extent)| match program.affine(subscript) {
            Some(affine) if extents.in_range(program, statement, &affine, extent) => Bound::Proven,
            Some(_) if certain => Bound::Hoisted,
            Some(affine)
                if vector.is_some_and(|index| matches!(affine.coefficient(index), 0 | 1)) =>
            {
                Bound::Edge
            }
            _ => Bound::Each,
        };
        subscripts.iter().zip(&program.tensors[tensor].shape).map(bound).collect()
    };
    let skipped = statement
        .sparsity
        .iter()
        .flat_map(|sparsity| sparsity.gap.into_iter().chain([sparsity.support]));
    let reads =
        program.accesses(statement.roots().chain(skipped)).into_iter().map(|(access, tensor)| {
            let node = &program.graph[access];
            (
                access,
                bounds(
                    tensor,
                    node.subscripts(),
                    certain.contains(&access) && node.op.is_checked(),
                ),
            )
        });
    (reads.collect(), bounds(statement.tensor, &statement.target, true))
}
