//! The steps that hold or call other steps, and what a list of steps needs from outside.
//!
//! Control flow is structured: nothing leaves a block but through its end. A value crosses the
//! edge of a block as an expression, which for a tensor with axes is an [`Op::Whole`].

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::{Base, Expr, Extents, Op, Program, RoutineId, Statement, Step, TensorData, TensorId};
use crate::error::Place;
use crate::front::syntax::Name;
use crate::tensor::{DType, TensorType};
use crate::world::Factorisation;

#[derive(Clone, Default)]
pub(crate) struct Block {
    pub steps: Vec<Step>,
    pub results: Vec<Expr>,
}

/// Runs the first arm if `test` holds, and else the second. `results` are the results of that arm.
#[derive(Clone)]
pub(crate) struct Branch {
    pub test: Expr,
    pub arms: [Block; 2],
    pub results: Vec<TensorId>,
}

/// Runs `body` for each value of `counter` in `range`. The tensors that are `carried` start as
/// `initial`, and become the body's results. They and the counter keep their last values afterwards.
#[derive(Clone)]
pub(crate) struct Loop {
    pub counter: TensorId,
    /// Expressions of the kind that shapes are.
    pub range: [Expr; 2],
    /// Whether the loop also ends once the first carried value, a `bool`, is false.
    pub is_conditional: bool,
    /// Whether it is the copy of a loop that runs where gaps cannot be skipped.
    pub visits_gaps: bool,
    pub carried: Vec<TensorId>,
    pub initial: Vec<Expr>,
    pub body: Block,
    pub place: Place,
}

#[derive(Clone)]
pub(crate) struct Call {
    pub callee: Callee,
    pub args: Vec<Expr>,
    pub results: Vec<TensorId>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Callee {
    Routine(RoutineId),
    Library(Factorisation),
    /// It writes all of its results, which are dense.
    TensorFn(super::TensorFnId),
    /// Gives its arguments to the host of a task. Its results are what the host hands back.
    Yield,
    /// Its results are the task-local value.
    Local,
    /// A step that all ranks take together, so no pass drops or moves it.
    Exchange(crate::exchange::Exchange),
}

impl Callee {
    /// Whether Rust computes its results, from its arguments alone and into memory that the caller finds.
    pub fn is_foreign(self) -> bool {
        matches!(self, Callee::Library(_) | Callee::TensorFn(_))
    }

    /// Whether the caller finds the memory of its results.
    pub fn fills_results(self) -> bool {
        self.is_foreign() || matches!(self, Callee::Exchange(exchange) if !exchange.lends())
    }

    pub fn meets_host(self) -> bool {
        matches!(self, Callee::Yield | Callee::Local)
    }
}

/// Steps that are not inlined, because they call themselves, or are called from an expression.
#[derive(Clone)]
pub(crate) struct Routine {
    pub name: Name,
    /// All that the body needs. One may also stand for a tensor of the caller, which every call
    /// then passes for it.
    pub params: Vec<Operand>,
    pub body: Block,
    pub is_recursive: bool,
}

/// Something that a step needs. An extent outlasts the elements of its tensor.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Operand {
    Value(TensorId),
    Extent(TensorId, usize),
}

impl Operand {
    pub fn tensor(self) -> TensorId {
        let (Operand::Value(tensor) | Operand::Extent(tensor, _)) = self;
        tensor
    }

    pub fn value(self) -> Option<TensorId> {
        if let Operand::Value(tensor) = self { Some(tensor) } else { None }
    }
}

impl Op {
    pub fn operand(self) -> Option<Operand> {
        match self {
            Op::Extent(tensor, axis) => Some(Operand::Extent(tensor, axis)),
            Op::Whole(tensor) | Op::List(tensor, _) => Some(Operand::Value(tensor)),
            _ => self.accessed().map(Operand::Value),
        }
    }
}

impl Step {
    /// The tensors that the steps after this one can use.
    pub fn defined(&self) -> SmallVec<[TensorId; 4]> {
        match self {
            Step::Define(statement) => statement.tensors().collect(),
            Step::Convert(conversion) => [conversion.tensor][..].into(),
            Step::Require(_) => SmallVec::new(),
            Step::Branch(Branch { results, .. }) | Step::Call(Call { results, .. }) => {
                results[..].into()
            }
            Step::Loop(header) => header.carried.iter().copied().chain([header.counter]).collect(),
        }
    }

    pub fn blocks(&self) -> &[Block] {
        match self {
            Step::Branch(branch) => &branch.arms,
            Step::Loop(header) => std::slice::from_ref(&header.body),
            _ => &[],
        }
    }

    pub fn blocks_mut(&mut self) -> &mut [Block] {
        match self {
            Step::Branch(branch) => &mut branch.arms,
            Step::Loop(header) => std::slice::from_mut(&mut header.body),
            _ => &mut [],
        }
    }

    /// The expressions that a branch, a loop or a call evaluates before it starts.
    pub fn entering_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Step::Branch(branch) => vec![&mut branch.test],
            Step::Loop(header) => header.range.iter_mut().chain(&mut header.initial).collect(),
            Step::Call(call) => call.args.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The statement, if it computes a scalar without any loop.
    pub fn as_scalar(&self) -> Option<&Statement> {
        match self {
            Step::Define(statement)
                if statement.ranges.is_empty() && statement.target.is_empty() =>
            {
                Some(statement)
            }
            _ => None,
        }
    }
}

/// Visits steps and all that are nested in them, each before those that it holds.
pub(crate) fn each_step<'a>(steps: &'a [Step], visit: &mut impl FnMut(&'a Step)) {
    for step in steps {
        visit(step);
        step.blocks().iter().for_each(|block| each_step(&block.steps, visit));
    }
}

impl Program {
    /// A tensor as an expression.
    pub fn value_of(&mut self, tensor: TensorId) -> Expr {
        let op =
            if self.tensors[tensor].ty.rank() == 0 { Op::Read(tensor) } else { Op::Whole(tensor) };
        self.add(op, &[], &Place::Unknown)
    }

    pub fn operand_value(&mut self, operand: Operand) -> Expr {
        match operand {
            Operand::Value(tensor) => self.value_of(tensor),
            Operand::Extent(tensor, axis) => {
                self.add(Op::Extent(tensor, axis), &[], &Place::Unknown)
            }
        }
    }

    pub fn as_whole(&self, expr: Expr) -> Option<TensorId> {
        if let Op::Whole(tensor) = self.graph[expr].op { Some(tensor) } else { None }
    }

    /// Declares a scalar.
    pub fn scalar(&mut self, name: Name, dtype: DType) -> TensorId {
        self.temporary(name, dtype, SmallVec::new())
    }

    /// A step that gives a scalar a name, and the expression that reads it.
    pub fn named(&mut self, name: Name, value: Expr) -> (Step, Expr) {
        let statement = self.define(name, &[], Vec::new(), None, value);
        let read = self.value_of(statement.tensor);
        (Step::Define(statement), read)
    }

    /// Declares a tensor that no statement defines. An axis without an extent has its own.
    pub fn opaque(&mut self, name: Name, ty: TensorType, shape: &[Option<Expr>]) -> TensorId {
        let id = self.tensors.next_key();
        let extent = |(axis, known): (usize, &Option<Expr>)| {
            known.unwrap_or_else(|| self.operand_value(Operand::Extent(id, axis)))
        };
        let shape = shape.iter().enumerate().map(extent).collect();
        self.tensors.push(TensorData::new(name, ty, shape))
    }

    /// Whether the body of a loop gives a carried tensor by a statement that writes all of it.
    pub fn is_replaced(&self, each: &Loop, at: usize, extents: &Extents) -> bool {
        let Some(result) = self.as_whole(each.body.results[at]) else { return false };
        each.body.steps.iter().any(|step| {
            matches!(step, Step::Define(last) if last.tensor == result
                && self.plain_target(last, &extents.assuming(&each.body.steps)).is_some())
        })
    }

    /// What a result starts from, if it has no axes or is filled.
    pub fn scalar_start(&mut self, base: Base) -> Expr {
        match base {
            Base::Fill(value) => value,
            Base::Tensor(base) => self.value_of(base),
        }
    }

    /// The operands of expressions. One may be listed several times.
    pub fn operands(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<Operand> {
        self.post_order(roots)
            .into_iter()
            .filter_map(|expr| self.graph[expr].op.operand())
            .collect()
    }

    /// The tensors whose elements expressions need.
    pub fn tensors_in(&self, roots: impl IntoIterator<Item = Expr>) -> Vec<TensorId> {
        self.operands(roots).into_iter().filter_map(Operand::value).collect()
    }

    /// The expressions of steps, of the steps in them, and of their blocks' results.
    pub fn all_roots(&self, steps: &[Step]) -> Vec<Expr> {
        let mut roots = Vec::new();
        each_step(steps, &mut |step| {
            roots.extend(self.step_roots(step));
            roots.extend(step.blocks().iter().flat_map(|block| &block.results));
        });
        roots
    }

    /// What steps and their results need, and do not define. Each is listed once.
    pub fn free(&self, steps: &[Step], results: &[Expr]) -> Vec<Operand> {
        let (mut roots, mut sources, mut defined) = (Vec::new(), Vec::new(), FxHashSet::default());
        each_step(steps, &mut |step| {
            roots.extend(self.step_roots(step));
            roots.extend(step.blocks().iter().flat_map(|block| &block.results));
            defined.extend(step.defined());
            match step {
                Step::Define(statement) => sources.extend(statement.base_tensors()),
                Step::Convert(conversion) => sources.extend(conversion.operands()),
                _ => {}
            }
        });
        let mut free = self.operands(roots.into_iter().chain(results.iter().copied()));
        free.extend(sources.into_iter().map(Operand::Value));
        let mut seen = FxHashSet::default();
        free.retain(|&operand| !defined.contains(&operand.tensor()) && seen.insert(operand));
        free
    }

    /// The tensors whose elements a step needs from the steps before it.
    pub fn step_operands(&self, step: &Step) -> Vec<TensorId> {
        self.free(std::slice::from_ref(step), &[]).into_iter().filter_map(Operand::value).collect()
    }

    /// Adds to `operands` what the shapes of its tensors are made of, which a copy of one needs.
    pub fn with_shapes(&self, mut operands: Vec<Operand>) -> Vec<Operand> {
        let tensors = operands.iter().filter_map(|operand| operand.value());
        let extents: Vec<_> =
            tensors.flat_map(|tensor| self.tensors[tensor].shape.clone()).collect();
        operands.extend(self.operands(extents));
        let mut seen = FxHashSet::default();
        operands.retain(|&operand| seen.insert(operand));
        operands
    }

    /// The routines that a step calls itself, leaving aside the steps in it.
    pub fn called_by(&self, step: &Step) -> Vec<RoutineId> {
        let mut called = Vec::new();
        if self.routines.is_empty() {
            return called;
        }
        let mut roots = self.step_roots(step);
        roots.extend(step.blocks().iter().flat_map(|block| &block.results));
        match step {
            Step::Call(Call { callee: Callee::Routine(routine), .. }) => called.push(*routine),
            Step::Define(statement) => {
                roots.extend(statement.operator().map(|reducer| self.functions[reducer].body))
            }
            _ => {}
        }
        called.extend(self.invoked(roots));
        called
    }

    /// The routines that expressions invoke, also through functions.
    pub fn invoked(&self, mut roots: Vec<Expr>) -> Vec<RoutineId> {
        let (mut invoked, mut entered) = (Vec::new(), FxHashSet::default());
        while !roots.is_empty() && !self.routines.is_empty() {
            for expr in self.post_order(std::mem::take(&mut roots)) {
                match self.graph[expr].op {
                    Op::Invoke(routine, _) => invoked.push(routine),
                    Op::Call(function) | Op::Repeat(function) if entered.insert(function) => {
                        roots.push(self.functions[function].body)
                    }
                    _ => {}
                }
            }
        }
        invoked
    }

    /// The routines that a block can reach, with those in `found`, each once.
    pub fn reachable(&self, steps: &[Step], mut found: Vec<RoutineId>) -> Vec<RoutineId> {
        if !self.routines.is_empty() {
            each_step(steps, &mut |step| found.extend(self.called_by(step)));
        }
        let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(routine) = found.pop() {
            if seen.insert(routine) {
                let body = &self.routines[routine].body;
                each_step(&body.steps, &mut |step| found.extend(self.called_by(step)));
                found.extend(self.invoked(body.results.clone()));
                all.push(routine);
            }
        }
        all.sort_unstable();
        all
    }

    /// A call of something `wanted`, among steps or in the routines that they can reach.
    pub fn meeting<'a>(
        &'a self,
        steps: &'a [Step],
        wanted: impl Fn(Callee) -> bool,
    ) -> Option<&'a Call> {
        let (routines, mut found) = (self.reachable(steps, Vec::new()), None);
        for steps in [steps]
            .into_iter()
            .chain(routines.iter().map(|&routine| &self.routines[routine].body.steps[..]))
        {
            each_step(steps, &mut |step| match step {
                Step::Call(call) if wanted(call.callee) => found = found.or(Some(call)),
                _ => {}
            });
        }
        found
    }

    /// The steps of a routine, or without one the program's own.
    pub fn steps_of(&mut self, routine: Option<RoutineId>) -> &mut Vec<Step> {
        match routine {
            Some(routine) => &mut self.routines[routine].body.steps,
            None => &mut self.steps,
        }
    }

    /// The routines that the program can reach.
    pub fn live_routines(&self) -> Vec<RoutineId> {
        self.reachable(&self.steps, Vec::new())
    }
}
