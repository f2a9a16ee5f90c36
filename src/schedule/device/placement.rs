//! Decides which steps run on the device.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ir::{
    Expr, Extents, Loop, Op, Program, RoutineId, Statement, Step, TensorId, each_step,
};
use crate::limits::with_stack;
use crate::schedule::{HostSteps, Obstacle};
use crate::target::device::{HOST_MADE_ELEMENTS, HOST_MADE_POINTS, MAX_ARRAYS, MAX_INLINED_COST};

#[derive(Default)]
pub(crate) struct Placement {
    pub host: HostSteps,
    /// The small tensors that the host makes from the call's scalars alone.
    host_made: FxHashSet<TensorId>,
    /// What each routine costs when it is written out in a kernel.
    routines: FxHashMap<RoutineId, Result<u32, Obstacle>>,
}

impl Placement {
    pub(super) fn new(program: &Program) -> Placement {
        let mut placement = Placement::default();
        program.live_routines().into_iter().for_each(|routine| placement.weigh(program, routine));
        placement
    }

    fn weigh(&mut self, program: &Program, routine: RoutineId) {
        if self.routines.contains_key(&routine) {
            return;
        }
        // That stands if it is met again on the way.
        self.routines.insert(routine, Err(Obstacle::Recursion));
        let body = &program.routines[routine].body;
        let (mut roots, mut has_memory) =
            ([program.all_roots(&body.steps), body.results.clone()].concat(), false);
        each_step(&body.steps, &mut |step| {
            has_memory |= matches!(step, Step::Call(_))
                || step.defined().iter().any(|&tensor| program.tensors[tensor].ty.rank() > 0);
            if let Step::Define(statement) = step {
                roots.extend(combination(program, statement));
            }
        });
        program
            .invoked(roots.clone())
            .into_iter()
            .for_each(|inner| with_stack(|| self.weigh(program, inner)));
        let cost = if has_memory { Err(Obstacle::Routine) } else { self.cost(program, &roots) };
        self.routines.insert(routine, cost);
    }

    /// The cost of expressions in a kernel, if they can be in one.
    fn cost(&self, program: &Program, roots: &[Expr]) -> Result<u32, Obstacle> {
        let nodes = program.post_order(roots.iter().copied());
        let (mut inlined, mut calls) = (0u32, FxHashSet::default());
        for &expr in &nodes {
            match program.graph[expr].op {
                Op::Native(native) => {
                    return Err(Obstacle::Native(program.natives[native].name.clone()));
                }
                Op::Invoke(routine, _) if calls.insert((routine, &program.graph[expr].args)) => {
                    inlined = inlined.saturating_add(self.routines[&routine].clone()?);
                }
                _ => {}
            }
        }
        if inlined > MAX_INLINED_COST {
            Err(Obstacle::Routine)
        } else {
            Ok(inlined + nodes.len() as u32)
        }
    }

    /// Why a statement cannot run on the device.
    pub fn obstacle(&self, program: &Program, statement: &Statement) -> Option<Obstacle> {
        if statement.tensors().any(|tensor| program.tensors[tensor].ty.is_sparse()) {
            return Some(Obstacle::SparseResult);
        }
        let support = statement.sparsity.iter().flat_map(|sparsity| sparsity.roots());
        let roots = Vec::from_iter(
            statement
                .roots()
                .chain(statement.bounds())
                .chain(support)
                .chain(combination(program, statement)),
        );
        let tensors = FxHashSet::from_iter(
            program.tensors_in(roots.iter().copied()).into_iter().chain(statement.tensors()),
        );
        let arrays = |&tensor: &TensorId| arrays_of(program, tensor);
        match self.cost(program, &roots) {
            Err(obstacle) => Some(obstacle),
            _ if tensors.iter().map(arrays).sum::<usize>() + statement.tensors().count()
                > MAX_ARRAYS =>
            {
                Some(Obstacle::Arrays)
            }
            _ if statement.ranges.is_empty() && !program.invoked(roots).is_empty() => {
                Some(Obstacle::Serial)
            }
            _ => None,
        }
    }

    pub fn is_host_made(&self, tensor: TensorId) -> bool {
        self.host_made.contains(&tensor)
    }

    /// Finds the loops and the small tensors that stay on the host. Among the other steps, it names each scalar at the edge of
    /// a block that reads an element.
    pub(super) fn survey(
        &mut self,
        program: &mut Program,
        steps: &mut Vec<Step>,
        is_repeated: bool,
    ) {
        for mut step in std::mem::take(steps) {
            step.entering_mut().into_iter().for_each(|value| name_if_read(program, value, steps));
            match &step {
                Step::Define(statement) if !is_repeated && self.is_small(program, statement) => {
                    self.host_made.extend(statement.tensors())
                }
                Step::Loop(each) if let Some(obstacle) = self.loop_obstacle(program, each) => {
                    self.host.loops.insert(each.counter);
                    let is_brief = is_repeated && self.may_be_brief(program, each);
                    self.host.brief_loops.extend(is_brief.then_some(each.counter));
                    self.host.reasons.push((
                        each.place.clone(),
                        "the loop".into(),
                        if is_brief { Obstacle::Brief } else { obstacle },
                    ));
                }
                _ => {
                    let is_repeated = is_repeated || matches!(step, Step::Loop(_));
                    for block in step.blocks_mut() {
                        block
                            .results
                            .iter_mut()
                            .for_each(|value| name_if_read(program, value, &mut block.steps));
                        with_stack(|| self.survey(program, &mut block.steps, is_repeated));
                    }
                }
            }
            steps.push(step);
        }
    }

    fn is_small(&self, program: &Program, statement: &Statement) -> bool {
        let size = program.tensors[statement.tensor]
            .shape
            .iter()
            .try_fold(1i64, |size, &extent| size.checked_mul(program.as_int(extent)?));
        let is_here = |tensor: TensorId| {
            program.tensors[tensor].ty.rank() == 0 && program.is_input(tensor)
                || self.is_host_made(tensor)
        };
        has_few_points(program, statement)
            && size.is_some_and(|size| size <= HOST_MADE_ELEMENTS)
            && program
                .tensors_in(statement.roots())
                .into_iter()
                .chain(statement.base_tensors())
                .all(is_here)
    }

    fn has_whole_statement(&self, program: &Program, each: &Loop) -> bool {
        let mut found = false;
        each_step(&each.body.steps, &mut |step| {
            found = found
                || matches!(step, Step::Define(statement) if is_whole(program, statement) && self.obstacle(program, statement).is_none());
        });
        found
    }

    /// Whether a loop only updates single elements, and gives the host no scalar.
    fn may_be_brief(&self, program: &Program, each: &Loop) -> bool {
        let mut fits = !each.is_conditional
            && each.carried.iter().all(|&own| {
                program.tensors[own].ty.rank() > 0 && !program.tensors[own].ty.is_sparse()
            });
        each_step(&each.body.steps, &mut |step| {
            fits &= match step {
                Step::Define(statement) => {
                    statement.ranges.is_empty() && self.obstacle(program, statement).is_none()
                }
                _ => matches!(step, Step::Require(_) | Step::Branch(_)),
            };
        });
        let roots = [program.all_roots(&each.body.steps), each.body.results.clone()].concat();
        let arrays = FxHashSet::from_iter(program.tensors_in(roots.iter().copied()))
            .into_iter()
            .map(|tensor| arrays_of(program, tensor));
        fits && self.cost(program, &roots).is_ok()
            && arrays.sum::<usize>() + each.carried.len() <= MAX_ARRAYS
    }

    /// A loop stays on the host unless the device has whole tensors to work on. It also does if both sides need a tensor of
    /// which an iteration changes only a part, since all of that would cross each time.
    fn loop_obstacle(&self, program: &Program, each: &Loop) -> Option<Obstacle> {
        if !self.has_whole_statement(program, each) {
            return Some(Obstacle::Serial);
        }
        let is_lasting = |&at: &usize| {
            program.tensors[each.carried[at]].ty.rank() > 0
                && !program.is_replaced(each, at, &Extents::default())
        };
        let mut lasting =
            (0..each.carried.len()).filter(is_lasting).map(|at| each.carried[at]).collect();
        let tensor = self.crossing(program, &each.body.steps, &mut lasting)?;
        Some(Obstacle::Crossing(program.tensors[tensor].name.clone()))
    }

    /// One of the `lasting` tensors that a step of the host needs. Their later versions are added.
    fn crossing(
        &self,
        program: &Program,
        steps: &[Step],
        lasting: &mut FxHashSet<TensorId>,
    ) -> Option<TensorId> {
        for step in steps {
            let is_on_host = match step {
                Step::Define(statement) => self.obstacle(program, statement).is_some(),
                Step::Loop(inner) => {
                    !self.has_whole_statement(program, inner) && !self.may_be_brief(program, inner)
                }
                _ => matches!(step, Step::Call(_) | Step::Convert(_)),
            };
            if is_on_host {
                match program
                    .step_operands(step)
                    .into_iter()
                    .find(|tensor| lasting.contains(tensor))
                {
                    None => continue,
                    found => return found,
                }
            }
            let pass_on = |lasting: &mut FxHashSet<_>, values: &[Expr], receivers: &[TensorId]| {
                for (&value, &receiver) in values.iter().zip(receivers) {
                    if program.as_whole(value).is_some_and(|tensor| lasting.contains(&tensor)) {
                        lasting.insert(receiver);
                    }
                }
            };
            match step {
                Step::Define(statement)
                    if statement.base_tensors().any(|base| lasting.contains(&base)) =>
                {
                    lasting.extend(statement.tensors())
                }
                Step::Loop(inner) => pass_on(lasting, &inner.initial, &inner.carried),
                _ => {}
            }
            for block in step.blocks() {
                if let Some(found) = with_stack(|| self.crossing(program, &block.steps, lasting)) {
                    return Some(found);
                }
                pass_on(lasting, &block.results, &step.defined());
            }
        }
        None
    }
}

fn arrays_of(program: &Program, tensor: TensorId) -> usize {
    let ty = &program.tensors[tensor].ty;
    usize::from(ty.rank() > 0) + ty.array_words() / 2
}

fn combination(program: &Program, statement: &Statement) -> impl Iterator<Item = Expr> {
    statement.reducer.iter().flat_map(|reducer| program.combination(reducer))
}

fn name_if_read(program: &mut Program, value: &mut Expr, steps: &mut Vec<Step>) {
    if program.graph[*value].reads && program.as_whole(*value).is_none() {
        let step;
        (step, *value) = program.named("value".into(), *value);
        steps.push(step);
    }
}

fn has_few_points(program: &Program, statement: &Statement) -> bool {
    program
        .known_points(statement.ranges.iter().copied())
        .is_some_and(|points| points <= HOST_MADE_POINTS)
}

/// Whether a statement is likely to repay its launch: it does more than go along one row or one fibre.
fn is_whole(program: &Program, statement: &Statement) -> bool {
    let has_matrix_part = |tensor: TensorId, subscripts: &[Expr]| {
        let is_fixed = |&at: &Expr| program.graph[at].indices.is_empty();
        (statement.ranges.len() == 1 || program.tensors[tensor].ty.is_sparse())
            && subscripts.iter().any(is_fixed)
            && !subscripts.iter().all(is_fixed)
    };
    let (parts, wholes): (Vec<_>, Vec<_>) = program
        .accesses(statement.bodies())
        .into_iter()
        .partition(|&(access, tensor)| has_matrix_part(tensor, program.graph[access].subscripts()));
    let is_list = |&(access, _): &(Expr, _)| {
        program.graph[access].args.iter().any(|&at| program.graph[at].reads)
    };
    let has_data_bounds = statement
        .bounds()
        .any(|bound| program.tensors_in([bound]).iter().any(|&scalar| !program.is_input(scalar)));
    let is_fibre = statement.ranges.len() == 1 && has_data_bounds && wholes.iter().any(is_list);
    let is_row = !parts.is_empty() || has_matrix_part(statement.tensor, &statement.target);
    !(has_few_points(program, statement) || is_row || is_fibre)
}
