//! The tape: one stack for each element type, which is an ordinary vector that doubles when it is full.
//!
//! On ranks, large tensors have a stack for each shape instead, with one more axis. That can be sharded as they are.
//!
//! While a derivative is built, a push or a pop is a call of a routine that stands for it. At the
//! end those become statements, and the blocks and calls around them carry the stacks.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Deriver;
use crate::error::Result;
use crate::ir::{
    Args, Block, Branch, Call, Callee, Expr, Loop, Operand, Routine, RoutineId, Statement, Step,
    TensorId, each_step,
};
use crate::target::tuning::SCALARISED_ELEMENTS;
use crate::tensor::DType;
use crate::world::Prim;

/// The elements that a stack starts with.
const FIRST_LENGTH: i64 = 64;
/// The most elements for which room is made ahead of a loop, which an error or a deadline may end early.
const MOST_AHEAD: i64 = 1 << 24;

#[derive(Clone, Copy)]
pub(super) struct Tape {
    push: RoutineId,
    pop: RoutineId,
}

#[derive(Clone, Copy)]
struct Stack {
    elements: TensorId,
    /// How many of them are in use.
    top: Expr,
}

/// What a stack holds: elements of a type, or with a shape whole tensors of those.
type Kind = (DType, Args);

type Stacks = BTreeMap<Kind, Stack>;

/// The stacks that some steps use, and whether they write to each.
type Uses = BTreeMap<Kind, bool>;

impl Deriver<'_> {
    fn tape(&mut self) -> Tape {
        let tape = self.tape.unwrap_or_else(|| {
            let [push, pop] = ["push", "pop"].map(|name| {
                let (params, body) = Default::default();
                self.edit().routines.push(Routine {
                    name: name.into(),
                    params,
                    body,
                    is_recursive: false,
                })
            });
            Tape { push, pop }
        });
        *self.tape.insert(tape)
    }

    /// The step that saves some scalars, or one tensor.
    pub(super) fn push(&mut self, args: Vec<Expr>) -> Option<Step> {
        let callee = Callee::Routine((!args.is_empty()).then(|| self.tape().push)?);
        Some(Step::Call(Call { callee, args, results: Vec::new(), place: self.place.clone() }))
    }

    /// The step that defines tensors as what the last push saved.
    pub(super) fn pop(&mut self, results: Vec<TensorId>) -> Option<Step> {
        let callee = Callee::Routine((!results.is_empty()).then(|| self.tape().pop)?);
        Some(Step::Call(Call { callee, args: Vec::new(), results, place: self.place.clone() }))
    }

    fn is_small(&self, tensor: TensorId) -> bool {
        let size = self
            .shape_of(tensor)
            .iter()
            .try_fold(1i64, |size, &extent| size.checked_mul(self.ir().as_int(extent)?));
        size.is_some_and(|size| size <= SCALARISED_ELEMENTS as i64)
    }

    /// Takes what an arm saves for its `reverse` off the tape, and makes it results of the branch, if it is all small.
    pub(super) fn hand_over(&mut self, branch: &mut Branch, side: usize, reverse: &mut Block) {
        let Some(tape) = self.tape else { return };
        let is_call = |step: &Step, routine| matches!(step, Step::Call(call) if call.callee == Callee::Routine(routine));
        let receivers = Vec::from_iter(
            reverse.steps.iter().filter(|step| is_call(step, tape.pop)).flat_map(Step::defined),
        );
        if !receivers.iter().all(|&tensor| self.is_small(tensor)) {
            return;
        }
        reverse.steps.retain(|step| !is_call(step, tape.pop));
        let arm = &mut branch.arms[side];
        for push in Vec::from_iter(arm.steps.extract_if(.., |step| is_call(step, tape.push)))
            .iter_mut()
            .rev()
        {
            arm.results.extend(push.entering_mut().into_iter().map(|value| *value));
        }
        let other = &mut branch.arms[1 - side];
        for &tensor in &receivers {
            let (zero, shape) = (self.zero_of(tensor), self.shape_of(tensor));
            let unused = (!shape.is_empty()).then(|| {
                self.within(&mut other.steps, |this| this.filled("unused".into(), &shape, zero))
            });
            other.results.push(unused.map_or(zero, |unused| self.edit().value_of(unused)));
        }
        branch.results.extend(receivers);
    }

    /// The steps, and the routines that have been derived for them, with their stacks.
    pub(super) fn with_tape(&mut self, steps: Vec<Step>) -> Result<Vec<Step>> {
        let Some(tape) = self.tape else { return Ok(steps) };
        let mut routines: Vec<_> = self.derived.values().flatten().copied().collect();
        routines.sort_unstable();
        let mut threader = Threader {
            tape,
            routines: Vec::new(),
            passed: Uses::new(),
            shapes: FxHashMap::default(),
        };
        for &routine in &routines {
            let uses = threader.uses(self, &self.ir().routines[routine].body.steps);
            threader.passed.extend(uses.into_keys().map(|kind| (kind, true)));
        }
        threader.routines = routines.clone();
        if self.freedom.is_for_ranks && threader.passed.is_empty() {
            threader.shapes = self.lasting_shapes(&steps, tape);
        }
        for routine in routines {
            let (mut data, mut stacks) = (self.ir().routines[routine].clone(), Stacks::new());
            data.params.extend(
                self.receive(&threader.passed, &mut stacks).into_iter().map(Operand::Value),
            );
            threader.block(self, &mut data.body, &threader.passed, stacks)?;
            self.edit().routines[routine] = data;
        }
        let block = self.block(|this| {
            let (mut stacks, top) = (Stacks::new(), this.edit().int(0));
            for (dtype, shape) in threader.uses(this, &steps).into_keys() {
                let (zero, length) = (
                    this.edit().zero(dtype),
                    this.edit().int(if shape.is_empty() { FIRST_LENGTH } else { 0 }),
                );
                let elements = this.filled("tape".into(), &[&[length], &shape[..]].concat(), zero);
                stacks.insert((dtype, shape), Stack { elements, top });
            }
            threader.steps(this, steps, &mut stacks).map(|()| Vec::new())
        })?;
        Ok(block.steps)
    }

    /// The shape of each large tensor that is saved or restored, if it is known ahead of the steps.
    fn lasting_shapes(&mut self, steps: &[Step], tape: Tape) -> FxHashMap<TensorId, Args> {
        let (mut inner, mut tensors) = (FxHashSet::default(), Vec::new());
        each_step(steps, &mut |step| {
            inner.extend(step.defined());
            match step {
                Step::Call(call) if call.callee == Callee::Routine(tape.push) => {
                    tensors.extend(call.args.iter().filter_map(|&arg| self.ir().as_whole(arg)))
                }
                Step::Call(call) if call.callee == Callee::Routine(tape.pop) => {
                    tensors.extend(&call.results)
                }
                _ => {}
            }
        });
        tensors.retain(|&tensor| !self.is_small(tensor));
        let (program, mut known) = (self.edit(), FxHashMap::default());
        for scalar in
            steps.iter().filter_map(Step::as_scalar).filter(|scalar| scalar.reducer.is_none())
        {
            let node = &program.graph[scalar.body];
            if node.dtype == DType::I64 && !node.reads && !node.can_fail {
                let value = program.substitute(scalar.body, |expr, _| known.get(&expr).copied());
                known.insert(program.value_of(scalar.tensor), value);
            }
        }
        let lasting = |tensor: TensorId| {
            let mut shape = program.tensors[tensor].shape.clone();
            shape.iter_mut().for_each(|extent| {
                *extent = program.substitute(*extent, |expr, _| known.get(&expr).copied())
            });
            let is_known = program
                .operands(shape.clone())
                .iter()
                .all(|operand| !inner.contains(&operand.tensor()));
            is_known.then_some((tensor, shape))
        };
        tensors.into_iter().filter_map(lasting).collect()
    }

    /// What crosses an edge for the stacks that are used.
    fn send(&mut self, uses: &Uses, stacks: &Stacks) -> Vec<Expr> {
        let mut values = Vec::new();
        for (kind, &writes) in uses {
            values.push(stacks[kind].top);
            values.extend(writes.then(|| self.edit().value_of(stacks[kind].elements)));
        }
        values
    }

    /// New tensors for what [`Self::send`] gives, which are the stacks from now on.
    fn receive(&mut self, uses: &Uses, stacks: &mut Stacks) -> Vec<TensorId> {
        let mut tensors = Vec::new();
        for (kind, &writes) in uses {
            let program = self.edit();
            let top = program.scalar("top".into(), DType::I64);
            let shape = Vec::from_iter([None].into_iter().chain(kind.1.iter().copied().map(Some)));
            let ty = crate::tensor::TensorType::row_major(kind.0, shape.len());
            let elements = if writes {
                program.opaque("tape".into(), ty, &shape)
            } else {
                stacks[kind].elements
            };
            tensors.extend([top].into_iter().chain(writes.then_some(elements)));
            stacks.insert(kind.clone(), Stack { elements, top: program.value_of(top) });
        }
        tensors
    }

    /// Moves the top of a stack up by `count`, and returns where it was.
    fn reserve(&mut self, stack: &mut Stack, count: Expr) -> Result<Expr> {
        let start = stack.top;
        let top = self.make_room(stack, count)?;
        stack.top = top;
        Ok(start)
    }

    /// Makes room for what a counted loop will save of whole tensors, so that the stacks need not grow and be copied as it runs.
    fn make_room_ahead(
        &mut self,
        header: &Loop,
        threader: &Threader,
        stacks: &mut Stacks,
    ) -> Result<()> {
        let inner: FxHashSet<_> = header
            .body
            .steps
            .iter()
            .flat_map(Step::defined)
            .chain(header.carried.iter().copied())
            .chain([header.counter])
            .collect();
        let mut sizes = BTreeMap::new();
        for step in &header.body.steps {
            let Step::Call(Call { callee, args, .. }) = step else { continue };
            let saved = args.first().filter(|_| *callee == Callee::Routine(threader.tape.push));
            let Some(tensor) = saved.and_then(|&value| self.ir().as_whole(value)) else { continue };
            if threader.shapes.contains_key(&tensor) {
                continue;
            }
            let (program, shape) = (self.ir(), self.shape_of(tensor));
            let mut operands = program
                .post_order(shape.iter().copied())
                .into_iter()
                .filter_map(|expr| program.graph[expr].op.operand());
            if operands.all(|operand| !inner.contains(&operand.tensor())) && !self.is_small(tensor)
            {
                let (dtype, size) = (self.dtype_of(tensor), self.size_of(&shape));
                let total =
                    sizes.get(&dtype).map_or(size, |&others| self.prim(Prim::Add, others, size));
                sizes.insert(dtype, total);
            }
        }
        for (dtype, size) in sizes {
            let (most, steps) = (
                self.edit().int(MOST_AHEAD),
                self.prim(Prim::Sub, header.range[1], header.range[0]),
            );
            let [steps, size] = [steps, size].map(|factor| {
                let factor = self.edit().at_least_zero(factor);
                self.prim(Prim::Min, factor, most)
            });
            let count = self.prim(Prim::Mul, steps, size);
            let count = self.prim(Prim::Min, count, most);
            self.make_room(
                stacks.get_mut(&(dtype, Args::new())).expect("what is saved has a stack"),
                count,
            )?;
        }
        Ok(())
    }

    /// Makes a stack hold `count` more elements, and returns where its top would then be.
    fn make_room(&mut self, stack: &mut Stack, count: Expr) -> Result<Expr> {
        let (old, start, shape) = (stack.elements, stack.top, self.shape_of(stack.elements));
        let (room, each) = (shape[0], &shape[1..]);
        let top = self.prim(Prim::Add, start, count);
        let top = self.named("top".into(), top);
        let test = self.prim(Prim::Lt, room, top);
        let grown = self.block(|this| {
            let twice = this.prim(Prim::Add, room, room);
            let length = this.prim(Prim::Max, top, twice);
            let length = this.edit().at_least_zero(length);
            let (ranges, at) = this.axes(&[&[start], each].concat());
            let element = this.read(old, &at);
            let used = this.statement(&ranges, &at, element);
            let new = this.emit("tape".into(), &[&[length], each].concat(), used);
            this.edit().tensors[new].is_written_first = true;
            Ok(this.values_of(&[new]))
        })?;
        let (same, elements) =
            (self.block(|this| Ok(this.values_of(&[old])))?, self.shapeless("tape".into(), old));
        self.edit().tensors[elements].shape[1..].copy_from_slice(each);
        self.steps.push(Step::Branch(Branch {
            test,
            arms: [grown, same],
            results: vec![elements],
        }));
        stack.elements = elements;
        Ok(top)
    }

    /// Moves the top of a stack down by `count`, and returns where it is.
    fn release(&mut self, stack: &mut Stack, count: Expr) -> Expr {
        let top = self.prim(Prim::Sub, stack.top, count);
        stack.top = self.named("top".into(), top);
        stack.top
    }

    fn size_of(&mut self, shape: &[Expr]) -> Expr {
        shape[1..].iter().fold(shape[0], |size, &extent| self.prim(Prim::Mul, size, extent))
    }

    /// Copies between a tensor of `shape` and a stack, one row at a time. `row` updates `written`. It is
    /// given the range along the row, the subscripts, and the position on the stack.
    fn by_rows(
        &mut self,
        shape: &[Expr],
        start: Expr,
        written: TensorId,
        row: impl Fn(&mut Self, TensorId, &[crate::ir::Range], &[Expr], Expr) -> TensorId,
    ) -> Result<TensorId> {
        let (&length, outer) = shape.split_last().expect("it has axes");
        let spans = self.spans(outer);
        let last = self.loops(&spans, &[written], &mut |this, point, current| {
            let mut offset = this.edit().int(0);
            for (&at, &extent) in point.iter().zip(&shape[1..]) {
                let rows = this.prim(Prim::Add, offset, at);
                offset = this.prim(Prim::Mul, rows, extent);
            }
            let offset = this.prim(Prim::Add, start, offset);
            let (offset, (ranges, at)) = (this.named("row".into(), offset), this.axes(&[length]));
            let position = this.prim(Prim::Add, offset, at[0]);
            Ok(vec![row(this, current[0], &ranges, &[point, &at].concat(), position)])
        })?;
        Ok(last[0])
    }

    /// A device would take a launch for each row. It divides to find the subscripts instead.
    fn saved_at_once(
        &mut self,
        tensor: TensorId,
        stack: TensorId,
        [start, size]: [Expr; 2],
    ) -> TensorId {
        let (shape, (ranges, number)) = (self.shape_of(tensor), self.axes(&[size]));
        let mut at = vec![number[0]];
        for &extent in shape[1..].iter().rev() {
            let digits = [Prim::Div, Prim::Rem].map(|prim| self.prim(prim, at[0], extent));
            at.splice(..1, digits);
        }
        let (element, position) = (self.read(tensor, &at), self.prim(Prim::Add, start, number[0]));
        self.update(stack, &ranges, &[position], element)
    }

    fn save_whole(&mut self, tensor: TensorId, stack: &mut Stack) -> Result<()> {
        let (one, (ranges, at)) = (self.edit().int(1), self.axes(&self.shape_of(tensor)));
        let (start, element) = (self.reserve(stack, one)?, self.read(tensor, &at));
        stack.elements =
            self.update(stack.elements, &ranges, &[&[start], &at[..]].concat(), element);
        Ok(())
    }

    fn restore_whole(&mut self, tensor: TensorId, stack: &mut Stack) {
        let (one, (ranges, at)) = (self.edit().int(1), self.axes(&self.shape_of(tensor)));
        let start = self.release(stack, one);
        let element = self.read(stack.elements, &[&[start], &at[..]].concat());
        let statement = self.statement(&ranges, &at, element);
        self.steps.push(Step::Define(Statement { tensor, ..statement }));
    }

    fn save(&mut self, values: &[Expr], stacks: &mut Stacks) -> Result<()> {
        for (&(dtype, _), stack) in stacks.iter_mut().filter(|(kind, _)| kind.1.is_empty()) {
            let of_type: Vec<_> =
                values.iter().copied().filter(|&value| self.ir().dtype(value) == dtype).collect();
            let Some(&first) = of_type.first() else { continue };
            if let Some(tensor) = self.ir().as_whole(first) {
                let shape = self.shape_of(tensor);
                let size = self.size_of(&shape);
                let start = self.reserve(stack, size)?;
                if self.freedom.is_for_device {
                    stack.elements = self.saved_at_once(tensor, stack.elements, [start, size]);
                    continue;
                }
                stack.elements = self.by_rows(
                    &shape,
                    start,
                    stack.elements,
                    |this, old, ranges, at, position| {
                        let element = this.read(tensor, at);
                        this.update(old, ranges, &[position], element)
                    },
                )?;
                continue;
            }
            let count = self.edit().int(of_type.len() as i64);
            let start = self.reserve(stack, count)?;
            for (at, value) in (0..).zip(of_type) {
                let at = self.edit().int(at);
                let position = self.prim(Prim::Add, start, at);
                stack.elements = self.update(stack.elements, &[], &[position], value);
            }
        }
        Ok(())
    }

    fn restore(&mut self, results: &[TensorId], stacks: &mut Stacks) -> Result<()> {
        for (&(dtype, _), stack) in stacks.iter_mut().filter(|(kind, _)| kind.1.is_empty()) {
            let of_type: Vec<_> =
                results.iter().copied().filter(|&result| self.dtype_of(result) == dtype).collect();
            let Some(&first) = of_type.first() else { continue };
            let (shape, elements) = (self.shape_of(first), stack.elements);
            let count = if shape.is_empty() {
                self.edit().int(of_type.len() as i64)
            } else {
                self.size_of(&shape)
            };
            let start = self.release(stack, count);
            for (at, tensor) in (0..).zip(of_type) {
                let (ranges, subscripts) = self.axes(&shape);
                let element = match subscripts[..] {
                    [] | [_] => {
                        let at = subscripts.first().copied().unwrap_or_else(|| self.edit().int(at));
                        let position = self.prim(Prim::Add, start, at);
                        self.read(elements, &[position])
                    }
                    [first, ref rest @ ..] if self.freedom.is_for_device => {
                        let number =
                            rest.iter().zip(&shape[1..]).fold(first, |rows, (&at, &extent)| {
                                let before = self.prim(Prim::Mul, rows, extent);
                                self.prim(Prim::Add, before, at)
                            });
                        let position = self.prim(Prim::Add, start, number);
                        self.read(elements, &[position])
                    }
                    _ => {
                        let (name, zero) =
                            (self.ir().tensors[tensor].name.clone(), self.edit().zero(dtype));
                        let empty = self.filled(name, &shape, zero);
                        let full = self.by_rows(
                            &shape,
                            start,
                            empty,
                            |this, old, ranges, at, position| {
                                let element = this.read(elements, &[position]);
                                this.update(old, ranges, at, element)
                            },
                        )?;
                        self.read(full, &subscripts)
                    }
                };
                let statement = self.statement(&ranges, &subscripts, element);
                self.steps.push(Step::Define(Statement { tensor, ..statement }));
            }
        }
        Ok(())
    }
}

struct Threader {
    tape: Tape,
    /// The derived routines, which all take and give the stacks that are `passed`.
    routines: Vec<RoutineId>,
    passed: Uses,
    /// The tensors that go on the stack for a shape.
    shapes: FxHashMap<TensorId, Args>,
}

impl Threader {
    fn kind(&self, dtype: DType, tensor: Option<TensorId>) -> Kind {
        (dtype, tensor.and_then(|tensor| self.shapes.get(&tensor)).cloned().unwrap_or_default())
    }

    /// A tensor that goes on the stack for its shape, with that stack.
    fn whole<'s>(
        &self,
        deriver: &Deriver<'_>,
        tensor: Option<TensorId>,
        stacks: &'s mut Stacks,
    ) -> Option<(TensorId, &'s mut Stack)> {
        let tensor = tensor.filter(|tensor| self.shapes.contains_key(tensor))?;
        Some((tensor, stacks.get_mut(&self.kind(deriver.dtype_of(tensor), Some(tensor)))?))
    }

    fn uses(&self, deriver: &Deriver<'_>, steps: &[Step]) -> Uses {
        let mut uses = Uses::new();
        each_step(steps, &mut |step| {
            let Step::Call(Call { callee: Callee::Routine(routine), args, results, .. }) = step
            else {
                return;
            };
            if *routine == self.tape.push {
                uses.extend(args.iter().map(|&arg| {
                    (self.kind(deriver.ir().dtype(arg), deriver.ir().as_whole(arg)), true)
                }));
            } else if *routine == self.tape.pop {
                results.iter().for_each(|&result| {
                    _ = uses
                        .entry(self.kind(deriver.dtype_of(result), Some(result)))
                        .or_insert(false)
                });
            } else if self.routines.contains(routine) {
                uses.extend(self.passed.clone());
            }
        });
        uses
    }

    fn block(
        &self,
        deriver: &mut Deriver<'_>,
        block: &mut Block,
        uses: &Uses,
        mut stacks: Stacks,
    ) -> Result<()> {
        let Block { steps, mut results } = std::mem::take(block);
        *block = deriver.block(|this| {
            self.steps(this, steps, &mut stacks)?;
            results.extend(this.send(uses, &stacks));
            Ok(results)
        })?;
        Ok(())
    }

    fn steps(
        &self,
        deriver: &mut Deriver<'_>,
        steps: Vec<Step>,
        stacks: &mut Stacks,
    ) -> Result<()> {
        for mut step in steps {
            let uses = self.uses(deriver, std::slice::from_ref(&step));
            match &mut step {
                _ if uses.is_empty() => {}
                Step::Call(call) if call.callee == Callee::Routine(self.tape.push) => {
                    match self.whole(deriver, deriver.ir().as_whole(call.args[0]), stacks) {
                        Some((tensor, stack)) => deriver.save_whole(tensor, stack)?,
                        None => deriver.save(&call.args, stacks)?,
                    }
                    continue;
                }
                Step::Call(call) if call.callee == Callee::Routine(self.tape.pop) => {
                    match self.whole(deriver, call.results.first().copied(), stacks) {
                        Some((tensor, stack)) => deriver.restore_whole(tensor, stack),
                        None => deriver.restore(&call.results, stacks)?,
                    }
                    continue;
                }
                Step::Call(call) => {
                    call.args.extend(deriver.send(&uses, stacks));
                    call.results.extend(deriver.receive(&uses, stacks));
                }
                Step::Branch(branch) => {
                    branch
                        .arms
                        .iter_mut()
                        .try_for_each(|arm| self.block(deriver, arm, &uses, stacks.clone()))?;
                    branch.results.extend(deriver.receive(&uses, stacks));
                }
                Step::Loop(header) => {
                    if !header.is_conditional {
                        deriver.make_room_ahead(header, self, stacks)?;
                    }
                    header.initial.extend(deriver.send(&uses, stacks));
                    header.carried.extend(deriver.receive(&uses, stacks));
                    self.block(deriver, &mut header.body, &uses, stacks.clone())?;
                }
                Step::Define(_) | Step::Convert(_) | Step::Require(_) => {}
            }
            deriver.steps.push(step);
        }
        Ok(())
    }
}
