//! Runs a short loop over single elements in one work item, so that its tensors need not cross for it.

use crate::ir::{Expr, Loop};
use crate::loops::{Build, Likelihood};
use crate::lower::{Actions, Context, Site, TensorWords};
use crate::schedule::{Action, Buffer, Schedule};
use crate::target::device::ELEMENTS_PER_BRIEF_STEP;

/// Gathers the expressions of an action, if it needs no memory of its own.
fn gather(schedule: &Schedule, action: &Action, roots: &mut Vec<Expr>) -> Option<()> {
    let stays = |&tensor: &_| {
        schedule.program.tensors[tensor].ty.rank() == 0
            || matches!(schedule.buffers.get(&tensor), Some(Buffer::InPlace(_)))
    };
    match action {
        Action::Require(requirement) => roots.extend(requirement.extents),
        Action::Acquire(tensor, _) if stays(tensor) => {}
        Action::Scalar(_, value) => roots.push(*value),
        Action::Store { write, value, .. } => roots.extend(write.target.iter().chain([value])),
        Action::Branch { test, results, .. } if results.iter().all(stays) => roots.push(*test),
        Action::Repeat(header, ..) if header.carried.iter().all(stays) => {
            roots.extend(header.range.iter().chain(&header.initial))
        }
        _ => return None,
    }
    for body in action.bodies() {
        roots.extend(&body.results);
        body.actions
            .iter()
            .try_for_each(|inner| crate::limits::with_stack(|| gather(schedule, inner, roots)))?;
    }
    Some(())
}

impl Actions<'_> {
    /// A loop that is long beside its tensors pays for their crossing, and goes to the host after all.
    pub(super) fn brief_loop(&mut self, action: &Action, header: &Loop) {
        let (schedule, mut roots) = (self.cx.schedule, Vec::new());
        let (mut operands, [start, end]) =
            (schedule.operands(action), header.range.map(|bound| self.eval(bound)));
        operands.retain(|operand| self.tensors.contains_key(&operand.0));
        if gather(schedule, action, &mut roots).is_none() {
            return self.on_host(operands, &header.place, |this| this.action(action));
        }
        let elements = self.size_of_all(operands.iter().map(|operand| operand.0));
        let most = self.b.floor_div(elements, ELEMENTS_PER_BRIEF_STEP);
        let limit = self.b.add(start, most);
        let is_short = self.b.le(end, limit);
        self.branch(is_short, Likelihood::Usual, |this, is_short| {
            match is_short {
                true => this.launch_over(&[], &header.place, |item, _| {
                    item.capture(roots.iter().copied());
                    operands.iter().for_each(|operand| item.capture_tensor(operand.0));
                    // Unlike a nest, it changes what it reads.
                    Actions {
                        cx: Context { site: Site::Host, ..item.cx },
                        b: &mut item.b,
                        tensors: &mut item.tensors,
                    }
                    .action(action);
                }),
                false => this.on_host(operands.clone(), &header.place, |this| this.action(action)),
            }
            Vec::new()
        });
        self.receive_all(&header.carried, &[]);
        self.tensors.insert(header.counter, TensorWords::scalar(self.b.max(start, end)));
    }
}
