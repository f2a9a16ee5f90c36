//! Turns loops that are really maps or reductions into index statements, which are then
//! vectorised, threaded and planned like any other.
//!
//! Each statement of the body takes the counter as its outermost index, and runs to its end before
//! the next begins. That is right if no iteration reads what another writes, but for the running
//! values of reductions.

mod raiser;
mod replace;

use self::raiser::{Raiser, Update};
pub(crate) use self::replace::is_fallback;
use self::replace::replace;
use super::{Freedom, each_body};
use crate::error::Result;
use crate::ir::{Expr, Flattener, Loop, Op, Program, Step};
use crate::tensor::DType;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    each_body(program, |program, body| {
        // Only a routine has results, and it may be called often.
        let is_repeated = !body.results.is_empty();
        raise_loops(program, &mut body.steps, freedom, is_repeated);
        Ok(())
    })
}

/// Raises the loops among steps, if that is allowed. `is_repeated` says that the steps may run often.
pub(crate) fn raise_loops(
    program: &mut Program,
    steps: &mut Vec<Step>,
    freedom: Freedom,
    is_repeated: bool,
) {
    if !freedom.allows(super::Transform::Raise) {
        return;
    }
    for mut step in std::mem::take(steps) {
        if let Step::Loop(header) = &mut step
            && !is_fallback(program, header)
        {
            count(program, header);
            if let Some(raised) = Raiser::new(program, freedom).raise(header, None)
                && !may_visit_gaps(program, &raised)
            {
                replace(program, header.clone(), raised, is_repeated, freedom, steps);
                continue;
            }
        }
        let is_repeated = is_repeated || matches!(step, Step::Loop(_));
        step.blocks_mut()
            .iter_mut()
            .for_each(|inner| raise_loops(program, &mut inner.steps, freedom, is_repeated));
        steps.push(step);
    }
}

/// Whether a statement rewrites or scales a block of what may be a sparse matrix. A loop does that in place, by its entries.
fn may_visit_gaps(program: &Program, updates: &[Update]) -> bool {
    let rewrites = |Update { statement, .. }: &Update| {
        let prim = statement.operator().and_then(|reducer| program.function_prim(reducer));
        let is_sum = statement.operator().is_some() && !matches!(prim, Some(Prim::Mul | Prim::Div));
        statement.ranges.len() > 1
            && statement.target.len() > 1
            && !is_sum
            && statement.base_tensors().next().is_some()
    };
    updates.iter().any(rewrites) && super::may_be_sparse(program)
}

/// Turns `while i < n { ...; i += 1 }` into a loop whose counter is `i`.
fn count(program: &mut Program, header: &mut Loop) -> Option<()> {
    header.is_conditional.then_some(())?;
    let mut flattener = Flattener::default();
    for step in &header.body.steps {
        if step.as_scalar().is_some() {
            flattener.step(program, step).ok()?;
        }
    }
    let next: Vec<_> =
        header.body.results.iter().map(|&next| flattener.expr(program, next)).collect();
    let sides = |test: Expr| {
        (program.as_prim(test) == Some(Prim::Lt)).then(|| program.graph[test].args.clone())
    };
    let (first, later) = (sides(header.initial[0])?, sides(next[0])?);
    let (at, end) = (next.iter().position(|&next| next == later[0])?, later[1]);
    let step = (program.dtype(end) == DType::I64).then(|| program.linear(next[at]))?;
    let is_counter = |&(term, factor): &(Expr, i64)| {
        factor == 1 && program.graph[term].op == Op::Read(header.carried[at])
    };
    let is_plain = |bound: Expr| !program.graph[bound].reads && !program.graph[bound].can_fail;
    let is_unused = program
        .free(&header.body.steps, &header.body.results)
        .iter()
        .all(|operand| operand.tensor() != header.counter);
    let fits = first[..] == [header.initial[at], end]
        && step.constant == 1
        && matches!(&step.terms[..], [term] if is_counter(term))
        && first.iter().all(|&bound| is_plain(bound))
        && is_unused
        && header.range.map(|bound| program.as_int(bound)) == [Some(0), Some(i64::MAX)];
    fits.then_some(())?;
    (header.counter, header.range, header.is_conditional) =
        (header.carried[at], [header.initial[at], end], false);
    for at in [at, 0] {
        header.carried.remove(at);
        header.initial.remove(at);
        header.body.results.remove(at);
    }
    Some(())
}
