//! Returns each temporary's memory to the pool after its last use, and shrinks those that one tiled
//! loop keeps to itself to a tile. This comes last, because it depends on the final order of actions.

use rustc_hash::FxHashMap;

use super::buffers::Buffers;
use super::storage::taken;
use crate::ir::{Callee, Expr, Program, RoutineId, TensorId};
use crate::schedule::{Action, Body, Buffer, Nest, Write};

pub(super) fn insert(
    program: &Program,
    buffers: &mut Buffers,
    mains: &mut [Body],
    routines: &mut [(RoutineId, Body)],
) {
    let mut releaser = Releaser { program, buffers };
    for (routine, body) in routines {
        let routine = &program.routines[*routine];
        let params = routine.params.iter().filter_map(|param| param.value());
        let owned =
            params.filter(|&param| routine.is_recursive && releaser.is_passed(param)).collect();
        let given = releaser.roots(body.results.iter().copied());
        releaser.body(body, owned, &given);
    }
    mains.iter_mut().for_each(|main| releaser.body(main, Vec::new(), &[]));
}

/// Throughout, memory goes by the first tensor in it.
struct Releaser<'a> {
    program: &'a Program,
    buffers: &'a mut Buffers,
}

impl Releaser<'_> {
    fn is_passed(&self, tensor: TensorId) -> bool {
        self.buffers.get(tensor) == Some(Buffer::Passed)
    }

    fn pooled(&self, tensors: impl IntoIterator<Item = TensorId>) -> Vec<TensorId> {
        tensors
            .into_iter()
            .filter(|&tensor| self.buffers.is_pooled(tensor))
            .map(|tensor| self.buffers.root(tensor))
            .collect()
    }

    fn roots(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<TensorId> {
        self.pooled(self.program.tensors_in(roots))
    }

    /// The memory of the values whose receivers take it over.
    fn given(&self, values: &[Expr], receivers: &[TensorId]) -> Vec<TensorId> {
        self.roots(
            values.iter().zip(receivers).filter(|pair| self.is_passed(*pair.1)).map(|pair| *pair.0),
        )
    }

    fn touched(&self, action: &Action, all: &mut Vec<TensorId>) {
        all.extend(match action {
            Action::Require(_) | Action::Limit(..) | Action::Acquire(..) | Action::Release(_) => {
                Vec::new()
            }
            Action::Scalar(_, value) => self.roots([*value]),
            Action::Store { write: Write { tensor, target, .. }, value, .. } => {
                [self.pooled([*tensor]), self.roots(target.iter().copied().chain([*value]))]
                    .concat()
            }
            Action::Convert(conversion) => {
                self.pooled(conversion.operands().chain([conversion.tensor]))
            }
            Action::Run(nests) => {
                let written = nests.iter().flat_map(|nest| {
                    nest.sparse_writes()
                        .and_then(|writes| writes.base)
                        .into_iter()
                        .chain(nest.writes.iter().map(|write| write.tensor))
                });
                [self.pooled(written), self.roots(nests.iter().flat_map(Nest::roots))].concat()
            }
            Action::Branch { .. } | Action::Segment(..) => Vec::new(),
            Action::Repeat(header, ..) => self.roots(header.initial.iter().copied()),
            Action::Call(call) => {
                [self.roots(call.args.iter().copied()), self.pooled(call.results.iter().copied())]
                    .concat()
            }
        });
        for body in action.bodies() {
            body.actions.iter().for_each(|inner| self.touched(inner, all));
            all.extend(self.roots(body.results.iter().copied()));
        }
    }

    /// The memory that a block comes to own by an action.
    fn gained(&self, action: &Action) -> Vec<TensorId> {
        let results = match action {
            Action::Acquire(tensor, _) if self.buffers.get(*tensor) == Some(Buffer::Scratch) => {
                return vec![*tensor];
            }
            Action::Branch { results, .. } => results,
            Action::Repeat(header, ..) => &header.carried,
            Action::Call(call) if matches!(call.callee, Callee::Routine(_)) => &call.results,
            _ => return Vec::new(),
        };
        results.iter().copied().filter(|&result| self.is_passed(result)).collect()
    }

    /// Releases all that the body owns or gains, unless it passes that on or has `given` it at its end.
    fn body(&mut self, body: &mut Body, owned: Vec<TensorId>, given: &[TensorId]) {
        // For all that is owned: the first and the last action that use it, counted from 1.
        let mut spans: FxHashMap<TensorId, (Option<usize>, usize)> =
            owned.iter().map(|&root| (root, (Some(0), 0))).collect();
        let mut order = owned;
        for (at, action) in (1..).zip(&body.actions) {
            for root in self.gained(action) {
                spans.insert(root, (None, at));
                order.push(root);
            }
            let mut touched = Vec::new();
            if !spans.is_empty() {
                self.touched(action, &mut touched);
            }
            for root in touched {
                spans.entry(root).and_modify(|span| *span = (span.0.or(Some(at)), at));
            }
        }
        let (end, at_end) = (body.actions.len() + 1, self.roots(body.results.iter().copied()));
        let mut dying = vec![Vec::new(); end + 1];
        for root in order.into_iter().filter(|root| !given.contains(root)) {
            dying[if at_end.contains(&root) { end } else { spans[&root].1 }].push(root);
        }

        let mut dying = dying.into_iter();
        let mut actions: Vec<_> = dying.next().into_iter().flatten().map(Action::Release).collect();
        for ((at, mut action), mut dying) in
            (1..).zip(std::mem::take(&mut body.actions)).zip(&mut dying)
        {
            let (gained, mut gone) = (self.gained(&action), Vec::new());
            match &mut action {
                Action::Branch { arms, results, .. } => {
                    gone = dying.iter().copied().filter(|root| !gained.contains(root)).collect();
                    for arm in arms {
                        let given = self.given(&arm.results, results);
                        self.body(arm, gone.clone(), &given);
                    }
                }
                Action::Repeat(header, inner, _) => {
                    gone = self.given(&header.initial, &header.carried);
                    let given = self.given(&inner.results, &header.carried);
                    self.body(inner, gained, &given);
                }
                Action::Call(call) => {
                    gone =
                        self.roots(taken(self.program, self.buffers, call).map(|at| call.args[at]))
                }
                Action::Run(nests) if nests.len() > 1 => {
                    for nest in nests.iter().filter(|nest| {
                        dying.contains(&nest.tensor()) && spans[&nest.tensor()].0 == Some(at)
                    }) {
                        let axis = nest
                            .target()
                            .iter()
                            .position(|&subscript| self.program.as_index(subscript) == nest.split);
                        if let Some(axis) = axis {
                            self.buffers.set(nest.tensor(), Buffer::Tile(axis));
                            gone.push(nest.tensor());
                        }
                    }
                }
                _ => {}
            }
            dying.retain(|root| !gone.contains(root));
            actions.extend([action].into_iter().chain(dying.into_iter().map(Action::Release)));
        }
        actions.extend(dying.flatten().map(Action::Release));
        body.actions = actions;
    }
}
