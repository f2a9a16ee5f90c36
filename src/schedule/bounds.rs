//! Decides how each subscript is kept in range.

use rustc_hash::{FxHashMap, FxHashSet};

use super::nest::Setting;
use super::{Bound, Bounds, Nest};
use crate::ir::{Expr, Op, Program, Statement, TensorId};

/// Whether every point makes an access. Only then can it be blamed before the loops run.
#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Certain,
    /// Only some points make it, or it does not fail, or it is made outside the loops that make a box.
    Uncertain,
}

/// Fills in the bounds of a nest that is otherwise complete.
pub(super) fn classify(
    program: &Program,
    statement: &Statement,
    setting: Setting<'_>,
    nest: &mut Nest,
) {
    let (extents, is_on_host) =
        (setting.extents, setting.target.device.is_none() || nest.traversal.is_some());
    // The host makes the checks ahead, and should not need a device's elements for that. But they alone bound the number of work items.
    let may_hoist = |tensor, subscript: Expr| {
        let node = &program.graph[subscript];
        is_on_host
            || !node.reads
            || !node.indices.is_empty() && statement.tensors().any(|own| own == tensor)
    };
    let bounds = |tensor: TensorId, subscripts: &[Expr], certainty| -> Bounds {
        let is_listed = |axis, subscript: Expr| matches!(program.graph[subscript].op, Op::Position(pattern, _) if program.has_positions(tensor, axis, pattern));
        let bound = |(axis, (&subscript, &extent))| match (program.affine(subscript), certainty) {
            _ if is_listed(axis, subscript) || extents.is_tabled(program, subscript, extent) => {
                Bound::Proven
            }
            (Some(affine), _) if extents.in_range(program, statement, &affine, extent) => {
                Bound::Proven
            }
            (Some(_), Certainty::Certain) if may_hoist(tensor, subscript) => Bound::Hoisted,
            _ => Bound::Each,
        };
        subscripts.iter().zip(&program.tensors[tensor].shape).enumerate().map(bound).collect()
    };
    let certain = program
        .certain(statement.outputs().flat_map(|output| output.target).chain(statement.bodies()));
    // The outer loops of a nest that is no box evaluate its bounds, and may test its support.
    let support =
        nest.traversal.as_ref().map(|traversal| traversal.support).filter(|_| nest.box_depth > 1);
    let early: FxHashSet<_> =
        program.post_order(statement.bounds().chain(support)).into_iter().collect();
    let mut reads = FxHashMap::default();
    for (access, tensor) in program.accesses(statement.roots().chain(nest.roots())) {
        let node = &program.graph[access];
        let is_certain =
            certain.contains(&access) && node.op.is_checked() && !early.contains(&access);
        let certainty = if is_certain { Certainty::Certain } else { Certainty::Uncertain };
        reads.insert(access, bounds(tensor, node.subscripts(), certainty));
    }
    (nest.bounds, nest.certain) = (reads, certain);
    let certainty =
        if nest.fold_depth < nest.box_depth { Certainty::Uncertain } else { Certainty::Certain };
    nest.writes
        .iter_mut()
        .for_each(|write| write.bounds = bounds(write.tensor, &write.target, certainty));
}
