//! Decides where each tensor lives.
//!
//! Memory has one owner at a time. A step may overwrite or pass on a tensor that its block owns
//! and that nothing needs afterwards, and works on a copy otherwise.

use rustc_hash::FxHashSet;

use super::border::write_apart;
use super::buffers::Buffers;
use super::in_place::overwritable;
use crate::error::Place;
use crate::ir::dependence::Scalars;
use crate::ir::transform::Freedom;
use crate::ir::{
    Argument, Base, Block, Branch, Call, Callee, Conversion, Expr, Extents, Loop, Op, Output,
    Program, RoutineId, Statement, Step, TensorId, compute_ahead, each_step,
};
use crate::schedule::Buffer;
use crate::tensor::{Key, Passing, TensorType};

type Owned = FxHashSet<TensorId>;

/// The steps of a kernel, or of one segment of a task, with their arguments.
pub(super) struct Main {
    pub block: Block,
    pub extents: Extents,
    pub inputs: Vec<(TensorId, Argument)>,
    /// Each with its position, and the key of that argument.
    pub outputs: Vec<(usize, Key, TensorId)>,
}

/// Puts results in the caller's outputs, updates in place where nothing needs the old value, and
/// the rest in the pool. Each tensor takes the layout of its memory.
pub(super) fn assign_buffers(
    program: &mut Program,
    routines: &[RoutineId],
    mains: &mut [Main],
    freedom: Freedom,
) -> Buffers {
    let mut planner =
        Planner { buffers: Buffers::default(), program, scalars: Scalars::default(), freedom };
    planner.take_over_parameters(routines, mains);
    for &routine in routines {
        let data = &mut planner.program.routines[routine];
        let mut body = Block {
            steps: std::mem::take(&mut data.body.steps),
            results: data.body.results.clone(),
        };
        let params = data.params.iter().filter_map(|param| param.value());
        let owned = params
            .filter(|&param| {
                data.is_recursive && planner.buffers.get(param) == Some(Buffer::Passed)
            })
            .collect();
        let mut owned = planner.block(&mut body, &[], owned, Extents::default());
        body.results
            .iter_mut()
            .for_each(|result| planner.pass(result, &mut owned, &mut body.steps));
        planner.program.routines[routine].body = body;
    }

    // A recursive function is compiled for row-major tensors.
    let recurses = routines.iter().any(|&routine| planner.program.routines[routine].is_recursive);
    let suits = |ty: &TensorType| {
        !ty.is_sparse() && (!recurses || *ty == TensorType::row_major(ty.dtype, ty.rank()))
    };
    for main in mains {
        let is_writable = |input: &&(TensorId, Argument)| {
            matches!(input.1, Argument::Output(_)) && suits(&planner.program.tensors[input.0].ty)
        };
        let owned = main.inputs.iter().filter(is_writable).map(|input| input.0).collect();
        let kept: Vec<_> = main.outputs.iter().map(|output| output.2).collect();
        planner.block(&mut main.block, &kept, owned, main.extents.clone());
        planner.deliver(main, suits);
    }
    let Planner { buffers, program, .. } = planner;
    for tensor in buffers.successors() {
        program.tensors[tensor].ty = program.tensors[buffers.root(tensor)].ty.clone();
    }
    buffers
}

struct Planner<'a> {
    program: &'a mut Program,
    buffers: Buffers,
    scalars: Scalars,
    freedom: Freedom,
}

impl Planner<'_> {
    /// A recursive function takes over the arguments that it updates or passes on, but for those that stand for a
    /// tensor of the kernel: an input, or a copy of one that is made once for all calls.
    fn take_over_parameters(&mut self, routines: &[RoutineId], mains: &[Main]) {
        let program = &*self.program;
        let steps = mains.iter().flat_map(|main| &main.block.steps);
        let shared: Owned = steps
            .flat_map(Step::defined)
            .chain(program.inputs.iter().map(|input| input.0))
            .collect();
        let mut is_growing = true;
        while std::mem::take(&mut is_growing) {
            for routine in routines
                .iter()
                .map(|&routine| &program.routines[routine])
                .filter(|routine| routine.is_recursive)
            {
                let (mut passed, mut consumed) = (routine.body.results.clone(), Owned::default());
                each_step(&routine.body.steps, &mut |step| {
                    passed.extend(step.blocks().iter().flat_map(|block| &block.results));
                    match step {
                        Step::Define(statement) => consumed.extend(statement.base_tensors()),
                        Step::Loop(header) => passed.extend(&header.initial),
                        Step::Call(call) => passed
                            .extend(taken(program, &self.buffers, call).map(|at| call.args[at])),
                        _ => {}
                    }
                });
                consumed.extend(passed.into_iter().filter_map(|value| program.as_whole(value)));
                for param in routine.params.iter().filter_map(|param| param.value()) {
                    let is_local = program.tensors[param].ty.rank() > 0 && !shared.contains(&param);
                    if is_local && consumed.contains(&param) && self.buffers.get(param).is_none() {
                        self.buffers.set(param, Buffer::Passed);
                        is_growing = true;
                    }
                }
            }
        }
    }

    fn deliver(
        &mut self,
        Main { block: Block { steps, .. }, inputs, outputs, .. }: &mut Main,
        suits: impl Fn(&TensorType) -> bool,
    ) {
        let defined = steps.iter().filter(|step| {
            matches!(
                step,
                Step::Define(_)
                    | Step::Convert(_)
                    | Step::Call(Call { callee: Callee::TensorFn(_), .. })
            )
        });
        let defined: Owned = defined.flat_map(Step::defined).collect();
        let argument = |tensor| inputs.iter().find(|input| input.0 == tensor).map(|input| input.1);
        let mut copied = Vec::new();
        for (at, &(position, key, result)) in outputs.iter().enumerate() {
            let destination = Argument::Output(position);
            let (root, ty) = (self.buffers.root(result), &self.program.tensors[result].ty);
            // An in-out argument's old elements are still needed while the result is computed. A
            // sparse result has been planned to come last.
            let is_free = inputs.iter().all(|input| input.1 != destination)
                && (key.passing() != Passing::Borrowed || suits(&key.tensor_type()));
            match argument(root) {
                _ if ty.rank() == 0 => {}
                Some(argument) if argument == destination => {}
                // It must leave another output's memory before that is written.
                Some(_) => copied.push((at, self.copy(result, steps))),
                None if ty.is_sparse() || is_free && defined.contains(&root) => {
                    self.put_in_output(root, position, key)
                }
                None => copied.push((at, result)),
            }
        }
        for (at, result) in copied {
            let (position, key, _) = outputs[at];
            outputs[at].2 = self.copy(result, steps);
            self.put_in_output(outputs[at].2, position, key);
        }
    }

    fn put_in_output(&mut self, tensor: TensorId, position: usize, key: Key) {
        self.buffers.set(tensor, Buffer::Output(position));
        if key.passing() == Passing::Borrowed {
            self.program.tensors[tensor].ty = key.tensor_type();
        }
    }

    fn copy(&mut self, source: TensorId, steps: &mut Vec<Step>) -> TensorId {
        let data = self.program.tensors[source].clone();
        let step = match data.ty.is_sparse() {
            true => Step::Convert(Conversion::new(
                self.program.tensors.push(data),
                source,
                &Place::Unknown,
            )),
            false => Step::Define(self.program.copy(source, data.ty.dtype)),
        };
        let tensor = step.defined()[0];
        self.buffers.set(tensor, Buffer::Scratch);
        steps.push(step);
        tensor
    }

    /// Gives up memory from the pool for a value: its own if that is `available`, or a copy.
    fn pass(&mut self, value: &mut Expr, available: &mut Owned, steps: &mut Vec<Step>) {
        if let Some(tensor) = self.program.as_whole(*value)
            && !(self.buffers.is_pooled(tensor) && available.remove(&tensor))
        {
            let copy = self.copy(tensor, steps);
            *value = self.program.value_of(copy);
        }
    }

    /// Computes a scalar that reads a tensor ahead, so that only whole tensors are used at an edge.
    fn settle(&mut self, value: &mut Expr, steps: &mut Vec<Step>) {
        let (program, node) = (&*self.program, &self.program.graph[*value]);
        // The lists of an input never change, and a test of them is best made where it is used.
        let is_steady = |expr: Expr| match program.graph[expr].op {
            Op::List(tensor, _) => {
                program.is_input(tensor) && program.tensors[tensor].ty.is_sparse()
            }
            op => op.accessed().is_none_or(|tensor| program.tensors[tensor].ty.rank() == 0),
        };
        let stays =
            || program.has_found(*value) && program.post_order([*value]).into_iter().all(is_steady);
        if node.reads && program.as_whole(*value).is_none() && !stays() {
            let step;
            (step, *value) = self.program.named("value".into(), *value);
            steps.push(step);
        }
    }

    /// Returns the tensors that the block still owns at its end. Those that are `kept` last until then.
    fn block(
        &mut self,
        block: &mut Block,
        kept: &[TensorId],
        mut owned: Owned,
        mut extents: Extents,
    ) -> Owned {
        let (mut steps, mut known) = (Vec::new(), extents.clone());
        for mut step in std::mem::take(&mut block.steps) {
            step.entering_mut().into_iter().for_each(|value| self.settle(value, &mut steps));
            match &step {
                Step::Require(requirement) => known.learn(requirement),
                Step::Define(statement)
                    if self.freedom.optimize
                        && let Some(parts) =
                            write_apart(self.program, statement, &known, &self.scalars) =>
                {
                    steps.extend(parts);
                    continue;
                }
                _ => {}
            }
            steps.push(step);
        }
        block.results.iter_mut().for_each(|value| self.settle(value, &mut steps));
        let mut needed: Owned = self
            .program
            .tensors_in(block.results.iter().copied())
            .into_iter()
            .chain(kept.iter().copied())
            .collect();
        let last_uses = |step| {
            self.program
                .step_operands(step)
                .into_iter()
                .filter(|&tensor| needed.insert(tensor))
                .collect()
        };
        let mut dying: Vec<Owned> = steps.iter().rev().map(last_uses).collect();

        for mut step in steps {
            let mut dying = dying.pop().unwrap_or_default();
            dying.retain(|tensor| owned.remove(tensor));
            match &mut step {
                Step::Require(requirement) => extents.learn(requirement),
                Step::Define(statement) => {
                    self.statement(statement, &dying, &extents, &mut block.steps)
                }
                Step::Convert(conversion) => self.buffers.set(conversion.tensor, Buffer::Scratch),
                Step::Branch(branch) => self.branch(branch, &dying, &extents),
                Step::Loop(header) => self.repeat(header, dying, &extents, &mut block.steps),
                Step::Call(call) => self.call(call, dying, &mut block.steps),
            }
            owned.extend(
                step.defined().into_iter().filter(|&tensor| self.buffers.get(tensor).is_some()),
            );
            block.steps.push(step);
        }
        owned
    }

    fn statement(
        &mut self,
        statement: &mut Statement,
        dying: &Owned,
        extents: &Extents,
        steps: &mut Vec<Step>,
    ) {
        if statement.target.is_empty() {
            if statement.ranges.is_empty() && statement.reducer.is_none() {
                self.scalars.define(self.program, statement.tensor, statement.body);
            }
            return;
        }
        if self.assign(statement, dying, extents) {
            return;
        }
        let is_dense = |tensor: TensorId| !self.program.tensors[tensor].ty.is_sparse();
        if matches!(statement.base, Base::Tensor(base) if dying.contains(&base) && is_dense(base) && is_dense(statement.tensor))
            && let Some(parts) = compute_ahead(self.program, statement, extents)
        {
            for part in parts {
                if !part.target.is_empty() {
                    self.assign(&part, &part.base_tensors().collect(), extents);
                }
                steps.push(Step::Define(part));
            }
            self.assign(statement, dying, extents);
        }
    }

    /// Gives each result the memory of a tensor that is `dying`, or else its own. Returns whether the first is in place.
    fn assign(&mut self, statement: &Statement, dying: &Owned, extents: &Extents) -> bool {
        let program = &*self.program;
        let replaced = |output: Output| {
            let fits = |old: &TensorId| {
                dying.contains(old)
                    && [*old, output.tensor]
                        .iter()
                        .all(|&tensor| !program.tensors[tensor].ty.is_sparse())
            };
            let may_fit = !dying.is_empty();
            may_fit.then(|| {
                overwritable(program, statement, &output, extents, &self.scalars)
                    .into_iter()
                    .find(fits)
            })?
        };
        let replaced: Vec<_> = statement.outputs().map(replaced).collect();
        for (tensor, old) in statement.tensors().zip(&replaced) {
            self.buffers.set(tensor, old.map_or(Buffer::Scratch, Buffer::InPlace));
        }
        replaced[0].is_some()
    }

    fn branch(&mut self, branch: &mut Branch, dying: &Owned, extents: &Extents) {
        let mut left =
            branch.arms.each_mut().map(|arm| self.block(arm, &[], dying.clone(), extents.clone()));
        let mut passed = Vec::new();
        for (at, &result) in branch.results.iter().enumerate() {
            let [Some(a), Some(b)] =
                branch.arms.each_ref().map(|arm| self.program.as_whole(arm.results[at]))
            else {
                continue;
            };
            if self.buffers.root(a) == self.buffers.root(b)
                && left[0].contains(&a)
                && left[1].contains(&b)
            {
                left[0].remove(&a);
                left[1].remove(&b);
                self.buffers.set(result, Buffer::InPlace(self.buffers.root(a)));
            } else {
                self.buffers.set(result, Buffer::Passed);
                passed.push(at);
            }
        }
        for (arm, left) in branch.arms.iter_mut().zip(&mut left) {
            passed.iter().for_each(|&at| self.pass(&mut arm.results[at], left, &mut arm.steps));
        }
    }

    /// A tensor that the body only updates in place stays where it is, which may be an output.
    fn repeat(
        &mut self,
        header: &mut Loop,
        mut dying: Owned,
        extents: &Extents,
        steps: &mut Vec<Step>,
    ) {
        for tensor in self
            .program
            .free(&header.body.steps, &header.body.results)
            .into_iter()
            .filter_map(|operand| operand.value())
        {
            dying.remove(&tensor);
        }
        let has_axes = |&at: &usize| self.program.tensors[header.carried[at]].ty.rank() > 0;
        let tensors: Vec<_> = (0..header.carried.len()).filter(has_axes).collect();
        tensors.iter().for_each(|&at| self.buffers.set(header.carried[at], Buffer::Passed));
        let owned = tensors.iter().map(|&at| header.carried[at]).collect();
        self.scalars.enter_loop(header.counter, header.range);
        let mut left = self.block(&mut header.body, &[], owned, extents.clone());
        self.scalars.leave_loop();

        let stays = |&at: &usize| {
            let next = self.program.as_whole(header.body.results[at]);
            next.is_some_and(|next| {
                self.buffers.root(next) == header.carried[at] && left.remove(&next)
            })
        };
        let (staying, moving): (Vec<_>, Vec<_>) = tensors.into_iter().partition(stays);
        for at in moving {
            self.pass(&mut header.body.results[at], &mut left, &mut header.body.steps);
            self.pass(&mut header.initial[at], &mut dying, steps);
        }
        for at in staying {
            let Some(mut first) = self.program.as_whole(header.initial[at]) else { continue };
            if !dying.remove(&first) {
                first = self.copy(first, steps);
                header.initial[at] = self.program.value_of(first);
            }
            self.buffers.set(header.carried[at], Buffer::InPlace(first));
        }
    }

    fn call(&mut self, call: &mut Call, mut dying: Owned, steps: &mut Vec<Step>) {
        let given: Vec<_> = taken(self.program, &self.buffers, call).collect();
        for lent in (0..call.args.len())
            .filter(|at| !given.contains(at))
            .filter_map(|at| self.program.as_whole(call.args[at]))
        {
            dying.remove(&lent);
        }
        given.into_iter().for_each(|at| self.pass(&mut call.args[at], &mut dying, steps));
        let buffer = match call.callee {
            callee if callee.fills_results() => Buffer::Scratch,
            Callee::Exchange(_) => return,
            _ => Buffer::Passed,
        };
        for &result in
            call.results.iter().filter(|&&result| self.program.tensors[result].ty.rank() > 0)
        {
            self.buffers.set(result, buffer);
        }
    }
}

/// The positions of the arguments whose memory the callee takes over.
pub(super) fn taken<'a>(
    program: &'a Program,
    buffers: &'a Buffers,
    call: &Call,
) -> impl Iterator<Item = usize> + use<'a> {
    let params = match call.callee {
        Callee::Routine(routine) if program.routines[routine].is_recursive => {
            &program.routines[routine].params[..]
        }
        _ => &[],
    };
    (0..params.len()).filter(|&at| {
        params[at].value().is_some_and(|param| buffers.get(param) == Some(Buffer::Passed))
    })
}
