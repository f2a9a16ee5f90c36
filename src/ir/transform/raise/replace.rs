//! Puts raised statements in the place of their loop.

use super::raiser::Update;
use crate::error::Place;
use crate::ir::transform::Freedom;
use crate::ir::{Base, Block, Branch, Expr, Loop, Op, Program, Range, Statement, Step, TensorId};
use crate::limits::MAX_EXTENT;
use crate::target::tuning::RAISED_POINTS;
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// Puts the statements in place of the loop. Where their extents may not suit them, the loop
/// follows, and runs if they have not.
pub(super) fn replace(
    program: &mut Program,
    mut header: Loop,
    updates: Vec<Update>,
    is_repeated: bool,
    freedom: Freedom,
    steps: &mut Vec<Step>,
) {
    let mut ranges: Vec<Range> = Vec::new();
    for range in updates.iter().flat_map(|update| &update.statement.ranges) {
        ranges.extend((!ranges.contains(range) && !program.is_dependent(*range)).then_some(*range));
    }
    let is_certain = !is_repeated
        && ranges
            .iter()
            .all(|range| program.within_limit(range.start) && program.within_limit(range.end))
        && (ranges.iter().any(|range| program.as_const(range.end).is_none()) || ranges.len() == 1)
        && ranges.iter().all(|range| {
            program.as_int(range.end).is_none_or(|end| (end as f64) < RAISED_POINTS[1])
        });
    let test = worthwhile(program, &ranges, &updates, freedom);

    if !is_certain && program.as_const(test).is_some_and(Scalar::is_zero) {
        return steps.push(Step::Loop(header));
    }
    let mut raised = Block { steps: Vec::new(), results: header.initial.clone() };
    for Update { chain, mut statement } in updates {
        let (carried, newest) = (&header.carried, raised.results.clone());
        let position = |tensor| carried.iter().position(|&candidate| candidate == tensor);
        for root in statement.target.iter_mut().chain([&mut statement.body]) {
            *root = program.rewrite(*root, |program, expr, args| {
                let tensor =
                    program.as_whole(newest[position(program.graph[expr].op.accessed()?)?])?;
                let op = if matches!(program.graph[expr].op, Op::Read(_)) {
                    Op::Read(tensor)
                } else {
                    Op::Padded(tensor)
                };
                Some(program.add(op, args, &program.graph.place(expr).clone()))
            });
        }
        let (at, data) =
            (position(chain).expect("the chain is carried"), program.tensors[chain].clone());
        let base = program.as_whole(newest[at]).unwrap_or_else(|| {
            let start = program.define(data.name.clone(), &[], Vec::new(), None, newest[at]);
            raised.steps.push(Step::Define(start.clone()));
            start.tensor
        });
        let tensor =
            program.temporary(data.name, data.ty.dtype, program.tensors[base].shape.clone());
        raised.steps.push(Step::Define(Statement {
            tensor,
            base: Base::Tensor(base),
            ..statement
        }));
        raised.results[at] = program.value_of(tensor);
    }

    if is_certain {
        let last = program.prim(Prim::Max, &header.range);
        steps.append(&mut raised.steps);
        for (tensor, value) in
            header.carried.into_iter().zip(raised.results).chain([(header.counter, last)])
        {
            let copy = match program.as_whole(value) {
                Some(source) => program.copy(source, program.dtype(value)),
                None => program.define("last".into(), &[], Vec::new(), None, value),
            };
            // Later updates have the very shape of the carried tensor, so only what that left open is filled in.
            for (axis, extent) in program.tensors[copy.tensor].shape.clone().into_iter().enumerate()
            {
                if program.graph[program.tensors[tensor].shape[axis]].op == Op::Extent(tensor, axis)
                {
                    program.tensors[tensor].shape[axis] = extent;
                }
            }
            steps.push(Step::Define(Statement { tensor, ..copy }));
        }
        return;
    }
    let like = |&tensor: &TensorId| {
        let data = program.tensors[tensor].clone();
        program.tensors.push(data)
    };
    let results: Vec<_> = header.carried.iter().map(like).collect();
    let untouched = Block { steps: Vec::new(), results: header.initial };
    header.initial = results.iter().map(|&result| program.value_of(result)).collect();
    header.range[0] =
        program.fold(Op::If, &[test, header.range[1], header.range[0]], &Place::Unknown);
    steps.extend([
        Step::Branch(Branch { test, arms: [raised, untouched], results }),
        Step::Loop(header),
    ]);
}

/// Whether a loop is one that [`replace`] has left, to run where its statements have not.
pub(crate) fn is_fallback(program: &Program, each: &Loop) -> bool {
    let start = &program.graph[each.range[0]];
    start.op == Op::If && start.args[1] == each.range[1]
}

/// Whether the number of points is among [`RAISED_POINTS`], and every bound is one that a range may have.
fn worthwhile(
    program: &mut Program,
    ranges: &[Range],
    updates: &[Update],
    freedom: Freedom,
) -> Expr {
    let float = |program: &mut Program, value: f64| program.constant(Scalar::F64(value));
    let (zero, limit) = (float(program, 0.0), float(program, MAX_EXTENT as f64));
    let mut tests = vec![program.prim(Prim::Lt, &[ranges[0].start, ranges[0].end])];
    for bound in ranges.iter().flat_map(|range| [range.start, range.end]) {
        if !program.within_limit(bound) {
            let bound = program.cast(bound, DType::F64);
            let magnitude = program.prim(Prim::Abs, &[bound]);
            tests.push(program.prim(Prim::Le, &[magnitude, limit]));
        }
    }
    let deepest =
        updates.iter().map(|update| &update.statement.ranges).max_by_key(|ranges| ranges.len());
    let mut points = None;
    for range in deepest.into_iter().flatten().filter(|range| ranges.contains(range)) {
        let length = program.prim(Prim::Sub, &[range.end, range.start]);
        let length = program.cast(length, DType::F64);
        points = Some(points.map_or(length, |points| program.prim(Prim::Mul, &[points, length])));
    }
    let (points, [least, most]) =
        (points.unwrap_or(zero), RAISED_POINTS.map(|bound| float(program, bound)));
    // On ranks, each iteration of a loop may cost an exchange.
    let least =
        if freedom.is_for_ranks && program.as_const(points).is_none() { zero } else { least };
    tests.extend([[least, points], [points, most]].map(|sides| program.prim(Prim::Le, &sides)));
    tests.into_iter().reduce(|a, b| program.prim(Prim::And, &[a, b])).unwrap_or(zero)
}
