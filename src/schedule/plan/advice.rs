//! Finds the costs in a plan that another text could avoid, each with its line and its reason.

use std::cell::Cell;

use super::{Action, Body, Buffer, Nest, Pace, Schedule};
use crate::error::{Place, list};
use crate::ir::{Expr, ListPart, Loop, Op, TensorId};

impl Schedule {
    pub(super) fn avoidable_costs(&self) -> Vec<String> {
        let mut costs = Vec::new();
        for actions in self.routines.iter().map(|routine| &routine.1.actions).chain([&self.actions])
        {
            self.find_costs(actions, None, &mut costs);
        }
        costs.dedup();
        costs
    }

    /// The actions are `within` a user's loop.
    fn find_costs(&self, actions: &[Action], within: Option<&Loop>, costs: &mut Vec<String>) {
        for action in actions {
            let mut add = |place: &Place, cost: String| {
                let line = place.line().or_else(|| within?.place.line());
                costs.push(line.map_or(cost.clone(), |line| format!("{line}: {cost}")));
            };
            let mut within = within;
            match action {
                Action::Run(nests) => {
                    for nest in nests {
                        let cost = within
                            .and_then(|_| self.copy_cost(nest))
                            .or_else(|| self.nest_cost(nest));
                        cost.into_iter().for_each(|cost| add(&nest.place, cost));
                    }
                }
                Action::Convert(conversion) if within.is_some() => {
                    let source = self.name(conversion.source);
                    add(
                        &conversion.place,
                        format!(
                            "{source} is converted in each iteration, because its format does not suit the order of these loops"
                        ),
                    );
                }
                Action::Repeat(header, body, pace) => {
                    self.loop_cost(header, body, *pace)
                        .into_iter()
                        .for_each(|cost| add(&header.place, cost));
                    within = Some(header);
                }
                _ => {}
            }
            action.bodies().iter().for_each(|body| self.find_costs(&body.actions, within, costs));
        }
    }

    fn name(&self, tensor: TensorId) -> String {
        format!("`{}`", self.program.tensors[tensor].name)
    }

    /// For a nest that only moves a whole tensor to other memory.
    fn copy_cost(&self, nest: &Nest) -> Option<String> {
        let program = &self.program;
        let read = &program.graph[*nest.values.first()?];
        let Op::Read(source) = read.op else { return None };
        let is_whole = |subscripts: &[Expr]| {
            subscripts.len() == nest.ranges.len()
                && subscripts.iter().all(|&at| program.as_index(at).is_some())
        };
        let is_fresh = !matches!(self.buffers.get(&nest.tensor())?, Buffer::InPlace(_));
        (is_fresh && nest.reduction.is_none() && is_whole(&read.args) && is_whole(nest.target()))
            .then_some(())?;
        let source = self.name(source);
        Some(match read.args[..] == *nest.target() {
            true => format!(
                "{source} is copied in each iteration, because its old value is still needed when the new one is written"
            ),
            false => format!(
                "{source} is transposed in each iteration, because it is stored in one order and needed in another"
            ),
        })
    }

    fn nest_cost(&self, nest: &Nest) -> Option<String> {
        let program = &self.program;
        let native = program.post_order(nest.values.iter().copied()).into_iter().find_map(|expr| {
            match program.graph[expr].op {
                Op::Native(native) if !program.graph[expr].indices.is_empty() => {
                    Some(&program.natives[native].name)
                }
                _ => None,
            }
        });
        if let Some(name) = native {
            return Some(format!(
                "`{name}` is called for one element at a time, because it is written in Rust"
            ));
        }
        let is_scalar = nest.vector_index().is_none()
            && nest.grid.is_none()
            && nest.product.is_none()
            && nest.traversal.is_none();
        (is_scalar && nest.ranges.iter().any(|&range| program.known_length(range).is_none()))
            .then_some(())?;
        let reason = match &nest.reduction {
            _ if nest.target().iter().any(|&at| program.graph[at].reads) => {
                "its subscripts come from data, and two may be equal"
            }
            Some(reduction) if !reduction.reorders => "its elements must be combined in order",
            _ => return None,
        };
        Some(format!(
            "{} is computed one element at a time, because {reason}",
            self.name(nest.tensor())
        ))
    }

    /// For an innermost loop.
    fn loop_cost(&self, header: &Loop, body: &Body, pace: Pace) -> Option<String> {
        let program = &self.program;
        let has_loops = |action: &Action| {
            matches!(action, Action::Run(_) | Action::Repeat(..) | Action::Call(_))
        };
        (pace.together.is_none() && !body.actions.iter().any(|action| action.any(&has_loops)))
            .then_some(())?;
        let searched = |action: &Action| match action {
            Action::Scalar(_, value) if !header.visits_gaps => {
                match (program.graph[*value].op, &program.graph[*value].args[..]) {
                    (Op::List(tensor, ListPart::Seek(_)), &[_, _, wanted]) => {
                        (program.graph[wanted].op == Op::Read(header.counter)).then_some(tensor)
                    }
                    _ => None,
                }
            }
            _ => None,
        };
        let found = Cell::new(None);
        if body.actions.iter().any(|action| {
            action
                .any(&|inner| searched(inner).inspect(|&tensor| found.set(Some(tensor))).is_some())
        }) {
            let name = self.name(found.get()?);
            return Some(format!(
                "the loop visits the gaps of {name}, because an iteration may do something where nothing is stored"
            ));
        }
        let (scalars, tensors): (Vec<_>, Vec<_>) =
            header.carried.iter().partition(|&&tensor| program.tensors[tensor].ty.rank() == 0);
        let names = |all: Vec<&_>| list(all.into_iter().map(|&tensor| self.name(tensor)));
        let reason = if header.is_conditional {
            "each decides whether there is another".into()
        } else if !scalars.is_empty() {
            format!("each takes {} from the one before", names(scalars))
        } else if !tensors.is_empty() {
            format!("two may touch the same element of {}", names(tensors))
        } else {
            return None;
        };
        Some(format!("the loop runs one iteration at a time, because {reason}"))
    }
}
