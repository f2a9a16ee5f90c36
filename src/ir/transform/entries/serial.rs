//! Writes a statement out as loops that update one element at a time.

use super::{Site, Timing};
use crate::ir::dependence::{Pairs, Reference, Scalars};
use crate::ir::transform::sparse::asks_for_levels;
use crate::ir::{Base, Expr, Program, Reducer, Statement, Step, Steps, TensorId};
use crate::world::Prim;

/// Whether no point of an update reads an element of its base that an earlier one may have written.
pub(super) fn is_undisturbed(
    program: &Program,
    statement: &Statement,
    base: TensorId,
    scalars: &Scalars,
) -> bool {
    let reference = |subscripts| Reference { subscripts, ranges: &statement.ranges };
    let is_safe = |expr: Expr| {
        let node = &program.graph[expr];
        if node.op.operand().and_then(|operand| operand.value()) != Some(base) {
            return true;
        }
        let meet = |pairs| {
            program.may_meet(
                scalars,
                [reference(node.subscripts()), reference(&statement.target)],
                pairs,
            )
        };
        node.op.accessed().is_some()
            && statement.ranges.iter().all(|range| !meet(Pairs::Differing([range.index; 2])))
    };
    !program.tensors_in(statement.bounds()).contains(&base)
        && program.post_order(statement.roots()).into_iter().all(is_safe)
}

/// An update along one range, with a divisor that all points share computed ahead. That may read what they write.
pub(crate) fn with_divisor_ahead(out: &mut Steps<'_>, update: &Statement) -> Statement {
    let (mut update, program) = (update.clone(), &*out.program);
    let [range] = update.ranges[..] else { return update };

    let is_divisor = |own: Expr| program.graph[own].indices.is_empty() && program.graph[own].reads;
    let body = &program.graph[update.body];
    let divisor = match update.operator().map(|reducer| program.function_prim(reducer)) {
        Some(Some(Prim::Div)) => Some(update.body),
        None if program.as_prim(update.body) == Some(Prim::Div) => Some(body.args[1]),
        _ => None,
    };
    if let Some(divisor) = divisor.filter(|&divisor| is_divisor(divisor)) {
        let (is_filled, zero) = (
            out.prim(Prim::Lt, range.start, range.end),
            out.program.zero(out.program.dtype(divisor)),
        );
        let value = out.choose(is_filled, divisor, zero);
        let value = out.named("divisor", value);
        update.body =
            out.program.substitute(update.body, |own, _| (own == divisor).then_some(value));
    }
    update
}

/// The update, in loops. Its points read the tensor as the earlier ones have left it.
pub(super) fn update(out: &mut Steps<'_>, statement: &Statement, base: TensorId) -> TensorId {
    let start = out.program.value_of(base);
    let last = out.each_point(statement, &[start], &|out, point, values| {
        let (mut point, value) = (point.clone(), values[0]);
        if let Some(current) = out.program.as_whole(value).filter(|&current| current != base) {
            for root in point.roots_mut() {
                *root = out.program.rewrite(*root, |program, expr, args| {
                    let (op, place) = (program.graph[expr].op, program.graph.place(expr).clone());
                    (op.accessed() == Some(base)).then(|| program.add(op.on(current), args, &place))
                });
            }
        }
        vec![out.store(value, &point.target, point.reducer, point.body)]
    });
    out.program.as_whole(last[0]).expect("it has axes")
}

/// Steps that do what a statement does, if that goes along one fibre into a scalar or into an existing dense
/// tensor, which comes with them.
pub(super) fn along_one_fibre(
    program: &mut Program,
    statement: &Statement,
    site: &Site<'_>,
) -> Option<(Vec<Step>, Option<TensorId>)> {
    let extents = site.extents;
    let ([range], None) = (&statement.ranges[..], statement.fold()) else { return None };
    let is_along = |&(access, tensor): &(Expr, TensorId)| {
        program.tensors[tensor].ty.is_sparse()
            && program.graph[access].indices.contains(&range.index)
    };
    program.accesses([statement.body]).iter().any(is_along).then_some(())?;
    let (mut out, mut statement) = (Steps::new(program, &statement.place), statement.clone());
    let dtype = out.program.dtype(statement.body);
    let is_dense = |tensor: TensorId| {
        let data = &out.program.tensors[tensor];
        !data.ty.is_sparse() && !asks_for_levels(&data.format, data.ty.rank())
    };
    (is_dense(statement.tensor) && statement.base_tensors().all(is_dense)).then_some(())?;
    let (result, base) = match statement.base {
        base if statement.target.is_empty() => {
            let mut start = out.program.scalar_start(base);
            let prim = out.program.function_prim(statement.operator()?);
            // A long sum of `f32` must not drift.
            if matches!(site.timing, Timing::Planning)
                && let Some(wide) = dtype.undrifting()
                && prim == Some(Prim::Add)
                && site.freedom.regroups(dtype)
            {
                [start, statement.body] =
                    [start, statement.body].map(|value| out.program.cast(value, wide));
                statement.reducer =
                    Some(Reducer::Operator(out.program.builtin_reducer(Prim::Add, wide)));
            }
            let total = out.each_point(&statement, &[start], &|out, point, total| {
                vec![out.store(total[0], &[], point.reducer.clone(), point.body)]
            })[0];
            (out.program.cast(total, dtype), None)
        }
        Base::Tensor(base)
            if is_undisturbed(out.program, &statement, base, &Scalars::default()) =>
        {
            let new = update(&mut out, &statement, base);
            (out.program.value_of(new), Some(base))
        }
        // A map that leaves most elements as they were is an update too.
        Base::Fill(_) if statement.reducer.is_none() => {
            out.program.plain_target(&statement, extents)?;
            let program = &*out.program;
            let is_earlier = |&(access, tensor): &(Expr, TensorId)| {
                let [old, new] = [tensor, statement.tensor].map(|tensor| &program.tensors[tensor]);
                program.graph[access].args == statement.target
                    && !old.ty.is_sparse()
                    && (&old.name, old.ty.dtype) == (&new.name, dtype)
                    && old.shape.iter().zip(&new.shape).all(|(&a, &b)| extents.equal(program, a, b))
            };
            let (_, base) = program.accesses([statement.body]).into_iter().find(is_earlier)?;
            is_undisturbed(program, &statement, base, &Scalars::default()).then_some(())?;
            {
                let new = update(&mut out, &statement, base);
                (out.program.value_of(new), Some(base))
            }
        }
        _ => return None,
    };
    out.assign(statement.tensor, result);
    Some((out.steps, base))
}
