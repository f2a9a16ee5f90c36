//! Moves the conversions that do not change out of loops and routines.

use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::ir::transform::map_roots;
use crate::ir::{Callee, Conversion, Loop, Op, Operand, Program, Step, TensorId, each_step};
use crate::limits::with_stack;

/// Takes the conversions that `may_move` from among steps and their branches. Those of inner loops are out already.
fn take(
    steps: &mut Vec<Step>,
    may_move: &mut impl FnMut(&Conversion) -> bool,
    taken: &mut Vec<Step>,
) {
    for mut step in std::mem::take(steps) {
        if let Step::Branch(branch) = &mut step {
            branch
                .arms
                .iter_mut()
                .for_each(|arm| with_stack(|| take(&mut arm.steps, may_move, taken)));
        }
        match &step {
            Step::Convert(conversion) if may_move(conversion) => taken.push(step),
            _ => steps.push(step),
        }
    }
}

/// Takes from a loop the conversions of tensors from outside it.
pub(super) fn out_of_loop(program: &Program, each: &mut Loop) -> Vec<Step> {
    let (mut inner, mut taken) =
        (FxHashSet::from_iter(each.carried.iter().copied().chain([each.counter])), Vec::new());
    each_step(&each.body.steps, &mut |step| inner.extend(step.defined()));
    let mut is_steady = |conversion: &Conversion| {
        let operands = program.free(&[Step::Convert(conversion.clone())], &[]);
        operands.iter().all(|operand| !inner.contains(&operand.tensor()))
            && inner.remove(&conversion.tensor)
    };
    take(&mut each.body.steps, &mut is_steady, &mut taken);
    taken
}

/// Converts inputs once, at the start, for the routines that would do so in each call.
pub(super) fn out_of_routines(program: &mut Program) -> Result<()> {
    let live = program.live_routines();
    for &routine in &live {
        let (mut steps, mut taken) =
            (std::mem::take(&mut program.routines[routine].body.steps), Vec::new());
        let is_shared = |tensor: TensorId| {
            program.is_input(tensor)
                && program.routines[routine].params.contains(&Operand::Value(tensor))
        };
        take(&mut steps, &mut |conversion| conversion.operands().all(is_shared), &mut taken);
        program.routines[routine].body.steps = steps;
        if taken.is_empty() {
            continue;
        }
        let copies: Vec<_> = taken.iter().flat_map(Step::defined).collect();
        let values: Vec<_> = copies.iter().map(|&copy| program.value_of(copy)).collect();
        let reaches = |&caller: &_| {
            let body = &program.routines[caller].body;
            caller == routine
                || program
                    .reachable(&body.steps, program.invoked(body.results.clone()))
                    .contains(&routine)
        };
        let callers: FxHashSet<_> = live.iter().copied().filter(reaches).collect();
        for &caller in &callers {
            program.routines[caller].params.extend(copies.iter().copied().map(Operand::Value));
        }
        map_roots(program, |program, root| {
            Ok(program.rewrite(root, |program, expr, args| {
                let (op, place) = (program.graph[expr].op, program.graph.place(expr).clone());
                matches!(op, Op::Invoke(callee, _) if callers.contains(&callee))
                    .then(|| program.add(op, &[args, &values].concat(), &place))
            }))
        })?;
        crate::ir::transform::each_block(program, |_, block, _| {
            for step in &mut block.steps {
                if let Step::Call(call) = step
                    && matches!(call.callee, Callee::Routine(callee) if callers.contains(&callee))
                {
                    call.args.extend(&values);
                }
            }
            Ok(())
        })?;
        program.steps.splice(0..0, taken);
    }
    Ok(())
}
