//! Splits an update into the new values of the part that it changes, and their copy into place.

use super::{Args, Base, Extents, Op, Program, Range, Statement};
use crate::world::Prim;

/// Computes the part of a tensor that a statement updates in a tensor of its own, so that reading what it
/// overwrites costs a copy of the part and not of the whole. Returns the statements for that, and leaves
/// `statement` to put the part in its place.
pub(crate) fn compute_ahead(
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
