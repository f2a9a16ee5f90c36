//! Makes the frontier of a search sparse, so that a level costs its own edges.
//!
//! A frontier is a vector of `bool` that a loop carries and computes anew, and without which a row of a sparse matrix
//! does not count. A set that only grows, such as the vertices seen so far, stays dense.

use super::assume::{Assumption, Known};
use crate::ir::{
    Expr, Extents, Loop, Op, Program, Renamer, Statement, Step, Steps, TensorId, each_step,
};
use crate::tensor::{DType, Format, Scalar};

/// Steps that do what a loop does, with sparse frontiers.
pub(super) fn thin_out(program: &mut Program, mut each: Loop, extents: &Extents) -> Vec<Step> {
    let positions = Vec::from_iter(
        (0..each.carried.len()).filter(|&at| is_frontier(program, &each, at, extents)),
    );
    let (mut out, mut renamer, mut last) =
        (Steps::new(program, &each.place), Renamer::default(), Vec::new());
    for &at in &positions {
        let (first, old) = (out.like(each.initial[at]), each.carried[at]);
        out.program.tensors[first].format = Format::csf().fill(false);
        out.assign(first, each.initial[at]);
        (each.initial[at], each.carried[at]) =
            (out.program.value_of(first), renamer.fresh(out.program, old));
        last.push((old, out.program.value_of(each.carried[at])));
    }
    if !positions.is_empty() {
        each.body = renamer.block(out.program, &each.body);
    }
    out.steps.push(Step::Loop(each));
    for (old, value) in last {
        out.program.tensors[old].format = Format::dense();
        out.assign(old, value);
    }
    out.steps
}

fn is_frontier(program: &Program, each: &Loop, at: usize, extents: &Extents) -> bool {
    let (tensor, data) = (each.carried[at], &program.tensors[each.carried[at]]);
    let is_dense = program
        .as_whole(each.initial[at])
        .is_some_and(|first| !program.tensors[first].ty.is_sparse());
    let is_settled =
        !program.operands(data.shape.clone()).iter().any(|operand| operand.tensor() == tensor);
    if (data.ty.dtype, data.ty.rank()) != (DType::Bool, 1)
        || !is_dense
        || !is_settled
        || data.format.has_levels()
    {
        return false;
    }
    let (mut gates, mut is_kept) = (false, program.as_whole(each.body.results[at]) == Some(tensor));
    let reads = |root: Expr| {
        program
            .accesses([root])
            .into_iter()
            .filter(|access| access.1 == tensor)
            .map(|access| access.0)
    };
    each_step(&each.body.steps, &mut |step| {
        let Step::Define(statement) = step else { return };
        let is_whole =
            statement.reducer.is_none() && program.plain_target(statement, extents).is_some();
        is_kept |= !is_whole && statement.base_tensors().any(|base| base == tensor)
            || program.dtype(statement.body) == DType::Bool
                && reads(statement.body).any(|read| program.graph[read].args == statement.target);
        gates |= reads(statement.body)
            .any(|read| is_gate(program, statement, tensor, program.graph[read].args[0]));
    });
    // An unstored `false` would win over a NaN, where the stored one does not.
    let absorbs = |&expr: &Expr| {
        matches!(program.graph[expr].op, Op::Absorbing(_))
            && program.dtype(expr).is_inexact()
            && reads(expr).next().is_some()
    };
    gates
        && !is_kept
        && !program.post_order(program.all_roots(&each.body.steps)).iter().any(absorbs)
}

/// Whether a reduction's body is one value wherever the frontier is false at `row`, which is reduced and picks a fibre.
fn is_gate(program: &Program, statement: &Statement, frontier: TensorId, row: Expr) -> bool {
    let picks = |(access, tensor): (Expr, TensorId)| {
        let ty = &program.tensors[tensor].ty;
        ty.is_sparse() && ty.rank() > 1 && program.graph[access].args.contains(&row)
    };
    let unstored = |op: Op, at: &[Expr]| {
        (op == Op::Read(frontier) && at == [row]).then_some(Scalar::Bool(false))
    };
    let is_uniform = |known: Known| match known {
        Known::Like(value) => program.graph[value].indices.is_empty(),
        known => known.value().is_some() || matches!(known, Known::Held(_)),
    };
    statement.operator().is_some()
        && program.as_index(row).is_some()
        && !statement.target.contains(&row)
        && program.accesses([statement.body]).into_iter().any(picks)
        && is_uniform(Assumption::new(program, &unstored).expr(statement.body))
}
