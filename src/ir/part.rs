//! Splits an update into the new values of the part that it changes, and their copy into place.

use super::{Args, Base, Extents, IndexId, Op, Program, Range, Statement};
use crate::tensor::DType;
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
    let (mut ranges, reduced): (Vec<Range>, Vec<_>) =
        statement.ranges.iter().partition(|range| outputs.contains(&range.index));
    let has_gaps = statement.sparsity.as_ref().is_some_and(|sparsity| !sparsity.gaps.is_empty());
    let is_whole = program.plain_target(statement, extents).is_some();
    let has_value = statement.reducer.is_some() || !ranges.is_empty();
    (has_value && !is_whole && !has_gaps && program.is_box(statement)).then_some(())?;

    let (dtype, place) = (program.tensors[base].ty.dtype, statement.place.clone());
    let (shape, at) = box_of(program, &ranges);
    let indices = Vec::from_iter(ranges.iter().map(|range| range.index));
    let [start, part] = [(); 2].map(|()| program.temporary("part".into(), dtype, shape.clone()));
    let (zero, old) = (program.zero(dtype), program.add(Op::Read(base), &statement.target, &place));
    // Where a reduced range is empty, nothing is touched, and the target need not be in range.
    let mut is_touched = program.truth(true);
    for range in &reduced {
        let is_filled = program.prim(Prim::Lt, &[range.start, range.end]);
        is_touched = program.both(is_touched, is_filled);
    }
    let mut copy = Statement {
        tensor: start,
        base: Base::Fill(zero),
        ranges: ranges.clone(),
        target: at.clone(),
        reducer: None,
        body: program.fold(Op::If, &[is_touched, old, zero], &place),
        sparsity: None,
        place,
    };
    let needs_start = statement.reducer.is_some() || statement.sparsity.is_some();
    let mut update = Statement {
        tensor: part,
        base: if needs_start { Base::Tensor(start) } else { copy.base },
        target: at.clone(),
        ..statement.clone()
    };
    if let Some(&Range { index, .. }) = reduced.first() {
        let (start, end) = (program.int(0), program.cast(is_touched, DType::I64));
        ranges.push(Range { index, start, end });
    }
    let (body, target) = (program.add(Op::Read(part), &at, &copy.place), statement.target.clone());
    *statement = Statement {
        tensor: statement.tensor,
        base: statement.base,
        ranges,
        target,
        body,
        ..copy.clone()
    };
    if update.sparsity.is_none() {
        [&mut copy, &mut update]
            .into_iter()
            .for_each(|part| count_from_zero(program, part, &indices));
    }
    Some(if needs_start { vec![copy, update] } else { vec![update] })
}

/// Shifts the indices of a part's axes to start at 0, so that it is seen to write every element.
fn count_from_zero(program: &mut Program, part: &mut Statement, axes: &[IndexId]) {
    let zero = program.int(0);
    for (axis, &index) in axes.iter().enumerate() {
        let (position, start) = (program.index(index), part.range(index).start);
        if start != zero {
            let shifted = program.prim(Prim::Add, &[position, start]);
            part.body =
                program.substitute(part.body, |expr, _| (expr == position).then_some(shifted));
        }
        let end = program.tensors[part.tensor].shape[axis];
        part.ranges
            .iter_mut()
            .filter(|range| range.index == index)
            .for_each(|range| (range.start, range.end) = (zero, end));
        part.target[axis] = position;
    }
}

/// The shape of a tensor with an element for each point of some ranges, and the subscripts of a point in it.
fn box_of(program: &mut Program, ranges: &[Range]) -> (Args, Args) {
    let axis = |range: &Range| {
        let index = program.index(range.index);
        let [length, position] =
            [range.end, index].map(|value| match program.as_int(range.start) {
                Some(0) => value,
                _ => program.prim(Prim::Sub, &[value, range.start]),
            });
        (program.at_least_zero(length), position)
    };
    ranges.iter().map(axis).unzip()
}
