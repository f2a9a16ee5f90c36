//! Turns a loop's cheap branches on scalars into choices between values, which cannot be mispredicted.

use super::{Freedom, each_body};
use crate::error::Result;
use crate::ir::{Branch, Flattener, Program, Statement, Step, each_step, is_flat};
use crate::limits::with_stack;
use crate::target::tuning::UNGUARDED_COST;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    each_body(program, |program, body| select(program, &mut body.steps, false))
}

fn select(program: &mut Program, steps: &mut Vec<Step>, is_repeated: bool) -> Result<()> {
    for mut step in std::mem::take(steps) {
        let is_repeated = is_repeated || matches!(step, Step::Loop(_));
        step.blocks_mut()
            .iter_mut()
            .try_for_each(|inner| with_stack(|| select(program, &mut inner.steps, is_repeated)))?;
        match &step {
            Step::Branch(branch)
                if is_repeated && is_flat(program, &step) && is_cheap(program, branch) =>
            {
                let mut flattener = Flattener::default();
                flattener.step(program, &step)?;
                for &tensor in &branch.results {
                    let read = program.value_of(tensor);
                    let value = flattener.expr(program, read);
                    let scalar = program.define("value".into(), &[], Vec::new(), None, value);
                    steps.push(Step::Define(Statement { tensor, ..scalar }));
                }
            }
            _ => steps.push(step),
        }
    }
    Ok(())
}

fn is_cheap(program: &Program, branch: &Branch) -> bool {
    let (mut roots, mut has_reducer) = (Vec::new(), false);
    for arm in &branch.arms {
        roots.extend(&arm.results);
        each_step(&arm.steps, &mut |step| {
            has_reducer |= step.as_scalar().is_none_or(|scalar| scalar.reducer.is_some());
            roots.extend(step.as_scalar().map(|scalar| scalar.body));
        });
    }
    // Two constants say which way the iteration has gone, and whatever tests that will branch anyway.
    let is_flag =
        |at: usize| branch.arms.iter().all(|arm| program.as_const(arm.results[at]).is_some());
    let is_quick = |expr| program.as_prim(expr).is_none_or(|prim| prim.cost() < Prim::Div.cost());
    !has_reducer
        && !(0..branch.results.len()).any(is_flag)
        && program.cost_of_all(&roots) + branch.results.len() as u32 <= UNGUARDED_COST
        && roots.iter().all(|&root| !program.graph[root].can_fail && !program.graph[root].reads)
        && program.post_order(roots).into_iter().all(is_quick)
}
