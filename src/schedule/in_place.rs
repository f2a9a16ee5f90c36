//! Decides whether a statement can write its result over one of its operands.

use crate::ir::dependence::{Pairs, Reference, Scalars};
use crate::ir::{Args, Base, Extents, Op, Output, Program, Range, Statement, TensorId};
use crate::world::Prim;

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

/// Computes the part of a tensor that a statement updates in a tensor of its own, so that reading what it
/// overwrites costs a copy of the part and not of the whole. Returns the statements for that, and leaves
/// `statement` to put the part in its place.
pub(super) fn compute_ahead(
    program: &mut Program,
    statement: &mut Statement,
    extents: &Extents,
) -> Option<Vec<Statement>> {
    let (Base::Tensor(base), None) = (statement.base, statement.fold()) else { return None };
    let outputs = program.output_indices(statement)?;
    let (kept, reduced): (Vec<Range>, Vec<_>) =
        statement.ranges.iter().partition(|range| outputs.contains(&range.index));
    let is_whole = program.plain_target(statement, extents).is_some();
    (!is_whole
        && program.is_box(statement)
        && statement.sparsity.as_ref().is_none_or(|sparsity| sparsity.gaps.is_empty()))
    .then_some(())?;
    let (zero, place, mut shape, mut at) =
        (program.int(0), statement.place.clone(), Args::new(), Args::new());
    for range in &kept {
        let index = program.index(range.index);
        let [length, position] =
            [range.end, index].map(|value| program.prim(Prim::Sub, &[value, range.start]));
        shape.push(program.at_least_zero(length));
        at.push(if range.start == zero { index } else { position });
    }
    let dtype = program.tensors[base].ty.dtype;
    let [start, part] = [(); 2].map(|()| program.temporary("part".into(), dtype, shape.clone()));
    // Where a reduced range is empty, nothing is touched, and the target need not be in range.
    let mut ranges = kept;
    for Range { index, start, end } in reduced {
        let (one, is_filled) = (program.int(1), program.prim(Prim::Lt, &[start, end]));
        ranges.push(Range {
            index,
            start: zero,
            end: program.fold(Op::If, &[is_filled, one, zero], &place),
        });
    }
    let (blank, old) =
        (Base::Fill(program.zero(dtype)), program.add(Op::Read(base), &statement.target, &place));
    let copy = Statement {
        tensor: start,
        base: blank,
        ranges,
        target: at.clone(),
        reducer: None,
        body: old,
        sparsity: None,
        place,
    };
    let is_blank = statement.reducer.is_none() && statement.sparsity.is_none();
    let update = Statement {
        tensor: part,
        base: if is_blank { blank } else { Base::Tensor(start) },
        target: at.clone(),
        ..statement.clone()
    };
    let body = program.add(Op::Read(part), &at, &copy.place);
    *statement = Statement {
        tensor: statement.tensor,
        base: statement.base,
        target: statement.target.clone(),
        body,
        ..copy.clone()
    };
    Some(if is_blank { vec![update] } else { vec![copy, update] })
}
