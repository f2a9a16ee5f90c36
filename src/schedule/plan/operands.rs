//! What an action needs of the memory that is there before it.

use std::collections::BTreeMap;

use super::{Action, Buffer, Nest, Schedule};
use crate::ir::{Callee, Expr, TensorId};

impl Schedule {
    /// The first tensor in the same memory.
    pub fn memory(&self, mut tensor: TensorId) -> TensorId {
        while let Some(&Buffer::InPlace(old)) = self.buffers.get(&tensor) {
            tensor = old;
        }
        tensor
    }

    pub fn is_pooled(&self, tensor: TensorId) -> bool {
        matches!(self.buffers.get(&self.memory(tensor)), Some(Buffer::Scratch | Buffer::Passed))
    }

    /// The tensors that an action and those in it use, each with whether they may write it, release it or pass it on.
    pub fn operands(&self, action: &Action) -> Vec<(TensorId, bool)> {
        let mut all = BTreeMap::new();
        self.gather(action, &mut all);
        Vec::from_iter(all)
    }

    fn gather(&self, action: &Action, all: &mut BTreeMap<TensorId, bool>) {
        let program = &self.program;
        let (mut roots, mut read, mut changed, mut passed): (Vec<Expr>, Vec<_>, Vec<_>, Vec<Expr>) =
            Default::default();
        let replaced = |tensor: &TensorId| match self.buffers.get(tensor) {
            Some(&Buffer::InPlace(old)) => Some(old),
            _ => None,
        };
        match action {
            Action::Require(_) | Action::Limit(..) | Action::Segment(..) => {}
            Action::Acquire(tensor, _) => changed.extend(replaced(tensor)),
            Action::Release(tensor) => changed.push(*tensor),
            Action::Scalar(_, value) => roots.push(*value),
            Action::Store { write, value, .. } => {
                roots.extend(write.target.iter().chain([value]));
                changed.push(write.tensor);
            }
            Action::Convert(conversion) => {
                read.extend(conversion.operands());
                changed.push(conversion.tensor);
            }
            Action::Run(nests) => {
                roots.extend(nests.iter().flat_map(Nest::roots));
                changed
                    .extend(nests.iter().flat_map(|nest| &nest.writes).map(|write| write.tensor));
            }
            Action::Branch { test, results, .. } => {
                roots.push(*test);
                changed.extend(results.iter().filter_map(replaced));
            }
            Action::Repeat(header, ..) => {
                passed.extend(&header.initial);
                changed.extend(header.carried.iter().filter_map(replaced));
            }
            Action::Call(call) => {
                let takes = |at: usize| match call.callee {
                    Callee::Routine(routine) => program.routines[routine].params[at]
                        .value()
                        .is_some_and(|param| self.buffers.contains_key(&param)),
                    _ => false,
                };
                for (at, &arg) in call.args.iter().enumerate() {
                    if takes(at) { passed.push(arg) } else { roots.push(arg) }
                }
                changed.extend(&call.results);
            }
        }
        for body in action.bodies() {
            body.actions
                .iter()
                .for_each(|inner| crate::limits::with_stack(|| self.gather(inner, all)));
            passed.extend(&body.results);
        }
        changed.extend(passed.iter().filter_map(|&value| program.as_whole(value)));
        read.extend(program.tensors_in(roots.into_iter().chain(passed)));
        read.into_iter().for_each(|tensor| _ = all.entry(tensor).or_insert(false));
        all.extend(changed.into_iter().map(|tensor| (tensor, true)));
    }
}
