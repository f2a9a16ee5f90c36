//! Writes a statement that leaves only a thin border of its result alone, as a stencil does, into new memory.
//!
//! The border then gets the base. That spares a pass over the whole: the fill, or the copy back of an update that cannot run in place.

use super::in_place::overwritable;
use crate::ir::dependence::Scalars;
use crate::ir::{
    Base, Block, Branch, Expr, Extents, Op, Program, Range, Statement, Step, TensorId,
};
use crate::target::tuning::{BORDERED_ELEMENTS, MAX_BORDERED_AXES, THIN_BORDER};
use crate::world::Prim;

/// The steps that take the statement's place, if it gains by them.
pub(crate) fn write_apart(
    program: &mut Program,
    statement: &Statement,
    extents: &Extents,
    scalars: &Scalars,
) -> Option<Vec<Step>> {
    let ranges = ranges_by_axis(program, statement)?;
    let (sides, is_thin) = sides(program, statement.tensor, &ranges, extents)?;
    let mut statement = statement.clone();
    if let Base::Tensor(base) = statement.base {
        let output = statement.outputs().next()?;
        let is_disturbed = overwritable(program, &statement, &output, extents, scalars).is_empty();
        (is_disturbed && !program.tensors[base].ty.is_sparse()).then_some(())?;
        if let Some(operator) = statement.operator() {
            let old = program.add(Op::Read(base), &statement.target, &statement.place);
            statement.body = program.bind(program.functions[operator].body, &[old, statement.body]);
            statement.reducer = None;
            if sides.is_empty() {
                return Some(vec![Step::Define(statement)]);
            }
        }
    }
    let statement = (statement.reducer.is_none() && !sides.is_empty()).then_some(&statement)?;
    let (inner, zero) =
        (version(program, statement.tensor), program.zero(program.dtype(statement.body)));
    program.tensors[inner].is_written_first = true;
    let first =
        Step::Define(Statement { tensor: inner, base: Base::Fill(zero), ..statement.clone() });

    let (Base::Tensor(base), None) = (statement.base, program.as_const(is_thin)) else {
        return Some(
            [vec![first], border(program, statement, &sides, inner, statement.tensor)].concat(),
        );
    };
    // If the border turns out to be wide, the new part goes back into the base.
    let [framed, updated] = [(); 2].map(|()| version(program, statement.tensor));
    let body = program.add(Op::Read(inner), &statement.target, &statement.place);
    let back = Statement { tensor: updated, base: Base::Tensor(base), body, ..statement.clone() };
    let arms = [
        (border(program, statement, &sides, inner, framed), framed),
        (vec![Step::Define(back)], updated),
    ]
    .map(|(steps, result)| Block { steps, results: vec![program.value_of(result)] });
    Some(vec![first, Step::Branch(Branch { test: is_thin, arms, results: vec![statement.tensor] })])
}

/// Another tensor like this one.
fn version(program: &mut Program, tensor: TensorId) -> TensorId {
    program.tensors.push(program.tensors[tensor].clone())
}

/// The range of each axis, if the statement writes each element once, in a box of a dense result that may be large.
fn ranges_by_axis(program: &Program, statement: &Statement) -> Option<Vec<Range>> {
    let data = &program.tensors[statement.tensor];
    let size =
        data.shape.iter().try_fold(1i64, |size, &extent| size.checked_mul(program.as_int(extent)?));
    let is_map = statement.fold().is_none()
        && statement.sparsity.is_none()
        && statement.ranges.len() == statement.target.len()
        && (1..=MAX_BORDERED_AXES).contains(&statement.target.len())
        && statement.ranges.iter().all(|range| {
            statement.target.iter().any(|&at| program.as_index(at) == Some(range.index))
        })
        && program.is_box(statement);
    let is_plain = !data.ty.is_sparse() && data.tag.is_none() && !data.is_written_first;
    (is_map && is_plain && size.is_none_or(|size| size >= BORDERED_ELEMENTS)).then_some(())?;
    statement.target.iter().map(|&at| Some(statement.range(program.as_index(at)?))).collect()
}

/// The ranges of each side of the border, if it may be thin, and the test that it is.
fn sides(
    program: &mut Program,
    tensor: TensorId,
    ranges: &[Range],
    extents: &Extents,
) -> Option<(Vec<Vec<Range>>, Expr)> {
    let (shape, zero) = (program.tensors[tensor].shape.clone(), program.int(0));
    let whole = Vec::from_iter(ranges.iter().zip(&shape).map(|(&range, &end)| Range {
        start: zero,
        end,
        ..range
    }));
    let (mut sides, mut is_thin) = (Vec::new(), program.truth(true));
    for (axis, (range, &extent)) in ranges.iter().zip(&shape).enumerate() {
        let most = program.as_int(extent).map_or(THIN_BORDER, |extent| THIN_BORDER.min(extent / 8));
        let before = program.as_int(range.start).filter(|start| (0..=most).contains(start))?;
        let node = &program.graph[range.end];
        let end = if node.op == Op::Prim(Prim::Max) && node.args[1] == zero {
            node.args[0]
        } else {
            range.end
        };
        let after = extents
            .difference(program, extent, range.end)
            .or(extents.difference(program, extent, end));
        match after {
            Some(after) => (0..=most).contains(&after).then_some(())?,
            None => {
                // An end that a constant or a variable gives is seldom near the extent.
                let is_extent = matches!(program.linear(end).terms[..], [(term, 1)] if matches!(program.graph[term].op, Op::Extent(..)));
                (is_extent && program.within_limit(end)).then_some(())?;
                let (after, most) = (program.prim(Prim::Sub, &[extent, end]), program.int(most));
                let is_near = program.prim(Prim::Le, &[after, most]);
                is_thin = program.both(is_thin, is_near);
            }
        }
        let front = (before > 0).then(|| [zero, program.prim(Prim::Min, &[range.start, extent])]);
        let back = (after != Some(0)).then(|| [program.at_least_zero(range.end), extent]);
        for [start, end] in front.into_iter().chain(back) {
            let mut side = whole.clone();
            side[axis] = Range { start, end, ..*range };
            sides.push(side);
        }
    }
    Some((sides, is_thin))
}

/// The steps that make `result` of `inner`, by writing the statement's base into each side.
fn border(
    program: &mut Program,
    statement: &Statement,
    sides: &[Vec<Range>],
    mut inner: TensorId,
    result: TensorId,
) -> Vec<Step> {
    let body = match statement.base {
        Base::Fill(value) => value,
        Base::Tensor(base) => program.add(Op::Read(base), &statement.target, &statement.place),
    };
    let write = |(at, ranges): (usize, &Vec<Range>)| {
        let tensor = if at + 1 == sides.len() { result } else { version(program, result) };
        let base = Base::Tensor(std::mem::replace(&mut inner, tensor));
        Step::Define(Statement { tensor, base, ranges: ranges.clone(), body, ..statement.clone() })
    };
    sides.iter().enumerate().map(write).collect()
}
