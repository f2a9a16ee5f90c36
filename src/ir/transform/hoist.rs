//! Moves the costly steps that a loop does not change ahead of it.
//!
//! They run only if the loop does. One under a condition may then run needlessly, so it moves only if it
//! cannot fail, and takes no more than one pass over an operand.

use super::{Freedom, Transform, each_body};
use crate::error::Result;
use crate::ir::{Callee, Extents, Invariants, Program, Step, TensorId};
use crate::limits::with_stack;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    each_body(program, |program, body| {
        hoist_invariants(program, &mut body.steps, freedom);
        Ok(())
    })
}

/// Does so for the loops among steps, innermost first.
pub(crate) fn hoist_invariants(program: &mut Program, steps: &mut Vec<Step>, freedom: Freedom) {
    if !freedom.allows(Transform::Hoist) {
        return;
    }
    for mut step in std::mem::take(steps) {
        step.blocks_mut()
            .iter_mut()
            .for_each(|inner| with_stack(|| hoist_invariants(program, &mut inner.steps, freedom)));
        // What moved past a yield would stay in the task's frame.
        if let Step::Loop(each) = &mut step
            && program.meeting(&each.body.steps, Callee::meets_host).is_none()
        {
            let (varying, body) = ([&each.carried[..], &[each.counter]].concat(), &mut each.body);
            let mut all =
                Vec::from_iter(Invariants::take(program, &[], body, &varying, &|_, _| true));
            speculate(program, &[], &mut body.steps, &varying, &mut all);
            for invariants in all {
                let mut runs = program.prim(Prim::Lt, &each.range);
                if each.is_conditional {
                    runs = program.both(runs, each.initial[0]);
                }
                steps.push(invariants.computed_if(program, runs));
            }
        }
        steps.push(step);
    }
}

/// Takes what it may from the arms of the branches among `steps`.
fn speculate(
    program: &mut Program,
    before: &[&Step],
    steps: &mut [Step],
    varying: &[TensorId],
    all: &mut Vec<Invariants>,
) {
    for at in 0..steps.len() {
        let (earlier, [Step::Branch(branch), ..]) = steps.split_at_mut(at) else { continue };
        for arm in branch
            .arms
            .iter_mut()
            .filter(|arm| arm.steps.iter().any(|step| step.as_scalar().is_none()))
        {
            let before = Vec::from_iter(before.iter().copied().chain(&*earlier));
            all.extend(Invariants::take(program, &before, arm, varying, &is_one_safe_pass));
            with_stack(|| speculate(program, &before, &mut arm.steps, varying, all));
        }
    }
}

fn is_one_safe_pass(program: &Program, step: &Step) -> bool {
    let Step::Define(statement) = step else { return false };
    let extents = Extents::default();
    let spans =
        |(access, _): (_, TensorId)| program.graph[access].indices.len() == statement.ranges.len();
    statement.fold().is_none()
        && program.is_box(statement)
        && program.plain_target(statement, &extents).is_some()
        && statement
            .operator()
            .is_none_or(|reducer| !program.graph[program.functions[reducer].body].can_fail)
        && extents.is_harmless(program, statement, statement.body)
        && (statement.ranges.is_empty()
            || program.accesses([statement.body]).into_iter().any(spans))
}
