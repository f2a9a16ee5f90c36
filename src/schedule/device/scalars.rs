//! Keeps the scalars that the device computes there, each in a vector of one element. The host takes one, and so
//! waits for the device, only just before a step of its own needs it.
//!
//! A scalar may thereby come to be defined in several blocks, of which none holds another.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Placement;
use crate::error::Place;
use crate::ir::{Base, Block, Branch, Expr, Loop, Op, Program, Statement, Step, TensorId};
use crate::limits::with_stack;
use crate::schedule::element::scalar_value;
use crate::target::device::REPEATED_SCALAR_COST;

pub(super) fn keep_on_device(
    program: &mut Program,
    placement: &Placement,
    steps: Vec<Step>,
) -> Vec<Step> {
    let shapes =
        program.tensors.values().flat_map(|data| data.shape.iter().copied().chain(data.fill));
    let in_shapes = program.tensors_in(shapes).into_iter().collect();
    let (remote, values, fetched, trail) = Default::default();
    let mut keeper = Keeper { program, placement, in_shapes, remote, values, fetched, trail };
    while keeper.spread(&steps) {}
    let mut steps = keeper.steps(steps);
    keeper.program.outputs.clone().into_iter().for_each(|output| keeper.fetch(output, &mut steps));
    steps
}

/// A scalar that the device has, as each side computes it.
#[derive(Clone, Copy)]
struct Sides {
    device: Expr,
    host: Expr,
}

struct Keeper<'a> {
    program: &'a mut Program,
    placement: &'a Placement,
    /// The host needs these at once, since later passes may evaluate a shape anywhere.
    in_shapes: FxHashSet<TensorId>,
    remote: FxHashSet<TensorId>,
    values: FxHashMap<TensorId, Sides>,
    /// Those that the host has in the open blocks...
    fetched: FxHashSet<TensorId>,
    /// ...in order, so that a block can forget its own.
    trail: Vec<TensorId>,
}

impl Keeper<'_> {
    fn is_on_device(&self, statement: &Statement) -> bool {
        !self.placement.is_host_made(statement.tensor)
            && self.placement.obstacle(self.program, statement).is_none()
    }

    fn is_on_host(&self, step: &Step) -> bool {
        matches!(step, Step::Loop(each) if self.placement.host.loops.contains(&each.counter))
    }

    fn has_remote(&self, operands: Vec<TensorId>) -> bool {
        operands.into_iter().any(|tensor| {
            let ty = &self.program.tensors[tensor].ty;
            self.remote.contains(&tensor)
                || ty.rank() > 0 && !ty.is_sparse() && !self.placement.is_host_made(tensor)
        })
    }

    /// Notes the scalars that come from the device. Returns whether a loop carries one that was not known.
    fn spread(&mut self, steps: &[Step]) -> bool {
        let mut has_grown = false;
        for step in steps {
            if self.is_on_host(step) {
                continue;
            }
            step.blocks()
                .iter()
                .for_each(|block| has_grown |= with_stack(|| self.spread(&block.steps)));
            let (receivers, skipped) = match step {
                Step::Define(statement) if statement.target.is_empty() => {
                    let is_remote = !statement.ranges.is_empty()
                        || self.has_remote(self.program.step_operands(step));
                    if is_remote && self.is_on_device(statement) {
                        self.remote.extend(statement.tensors());
                    }
                    continue;
                }
                Step::Branch(branch) => (&branch.results, 0),
                Step::Loop(each) => (&each.carried, usize::from(each.is_conditional)),
                _ => continue,
            };
            for (at, &receiver) in receivers.iter().enumerate().skip(skipped) {
                let given = step.blocks().iter().map(|block| block.results[at]);
                if self.program.tensors[receiver].ty.rank() == 0
                    && !self.in_shapes.contains(&receiver)
                    && self.has_remote(self.program.tensors_in(given))
                {
                    has_grown |= self.remote.insert(receiver) && matches!(step, Step::Loop(_));
                }
            }
        }
        has_grown
    }

    /// Lets the host have a scalar.
    fn fetch(&mut self, scalar: TensorId, steps: &mut Vec<Step>) {
        let Some(Sides { host, .. }) =
            self.values.get(&scalar).copied().filter(|_| self.fetched.insert(scalar))
        else {
            return;
        };
        self.trail.push(scalar);
        with_stack(|| self.fetch_all(self.program.tensors_in([host]), steps));
        let statement = self.program.define("value".into(), &[], Vec::new(), None, host);
        steps.push(Step::Define(Statement { tensor: scalar, ..statement }));
    }

    fn fetch_all(&mut self, scalars: Vec<TensorId>, steps: &mut Vec<Step>) {
        scalars.into_iter().for_each(|scalar| self.fetch(scalar, steps));
    }

    /// An expression as the device computes it. Subscripts stay, so that all that is known of them still holds, unless they `may_change`
    /// and nothing is.
    fn on_device(&mut self, root: Expr, may_change: bool) -> Expr {
        self.program.rewrite(root, |program, expr, args| match program.graph[expr].op {
            Op::Read(scalar) if let Some(sides) = self.values.get(&scalar) => Some(sides.device),
            Op::Read(_) if may_change => {
                let pick = |(&old, &new): (&Expr, &Expr)| {
                    if program.affine(old).is_some() { old } else { new }
                };
                let subscripts =
                    Vec::from_iter(program.graph[expr].args.iter().zip(args).map(pick));
                Some(program.with_args(expr, &subscripts))
            }
            op => op.accessed().map(|_| expr),
        })
    }

    /// Declares the vector that holds a scalar.
    fn vector(&mut self, scalar: TensorId) -> TensorId {
        let (data, one) = (self.program.tensors[scalar].clone(), self.program.int(1));
        self.program.temporary(data.name, data.ty.dtype, [one][..].into())
    }

    fn note(&mut self, scalar: TensorId, vector: TensorId) {
        let zero = self.program.int(0);
        let element = self.program.add(Op::Read(vector), &[zero], &Place::Unknown);
        self.values.insert(scalar, Sides { device: element, host: element });
    }

    /// A vector that holds a value, which stands for `scalar`.
    fn stored(
        &mut self,
        scalar: TensorId,
        value: Expr,
        place: &Place,
        steps: &mut Vec<Step>,
    ) -> TensorId {
        if let Op::Read(source) = self.program.graph[value].op
            && let Some(sides) = self.values.get(&source)
            && let Op::Read(vector) = self.program.graph[sides.device].op
            && self.program.tensors[vector].ty.rank() == 1
        {
            return vector;
        }
        let (body, tensor, zero) =
            (self.on_device(value, false), self.vector(scalar), self.program.int(0));
        let statement = self.program.define("value".into(), &[], Vec::new(), None, body);
        self.push(
            Step::Define(Statement {
                tensor,
                target: [zero][..].into(),
                place: place.clone(),
                ..statement
            }),
            steps,
        );
        tensor
    }

    /// Adds a step, after the scalars that it still needs from the host.
    fn push(&mut self, step: Step, steps: &mut Vec<Step>) {
        self.fetch_all(self.program.step_operands(&step), steps);
        steps.push(step);
    }

    fn steps(&mut self, old: Vec<Step>) -> Vec<Step> {
        let mut steps = Vec::new();
        for step in old {
            let defined = step.defined();
            match step {
                _ if self.is_on_host(&step) => self.push(step, &mut steps),
                Step::Define(statement) => self.statement(statement, &mut steps),
                Step::Branch(branch) => self.branch(branch, &mut steps),
                Step::Loop(each) => self.repeat(each, &mut steps),
                _ => self.push(step, &mut steps),
            }
            let needed =
                defined.into_iter().filter(|scalar| self.in_shapes.contains(scalar)).collect();
            self.fetch_all(needed, &mut steps);
        }
        steps
    }

    fn statement(&mut self, mut statement: Statement, steps: &mut Vec<Step>) {
        let (scalar, is_scalar) = (statement.tensor, statement.target.is_empty());
        if if is_scalar { !self.remote.contains(&scalar) } else { !self.is_on_device(&statement) } {
            return self.push(Step::Define(statement), steps);
        }
        if is_scalar && statement.ranges.is_empty() {
            let host = scalar_value(self.program, &statement);
            let (device, node) = (self.on_device(host, false), &self.program.graph[host]);
            if !node.reads && !node.can_fail && self.program.cost(device) <= REPEATED_SCALAR_COST {
                self.values.insert(scalar, Sides { device, host });
            } else {
                let vector = self.stored(scalar, host, &statement.place, steps);
                self.note(scalar, vector);
            }
            return;
        }
        let (mut outputs, mut vectors) = (Vec::from_iter(statement.outputs()), Vec::new());
        for output in &mut outputs {
            let is_dense = statement.sparsity.is_none() && !statement.ranges.is_empty();
            output.body = self.on_device(output.body, is_dense);
            for at in output.target.iter_mut().filter(|_| is_dense) {
                if self.program.affine(*at).is_none() {
                    *at = self.on_device(*at, true);
                }
            }
            if is_scalar {
                let start = self.program.scalar_start(output.base);
                output.base = match self.has_remote(self.program.tensors_in([start])) {
                    true => {
                        Base::Tensor(self.stored(output.tensor, start, &statement.place, steps))
                    }
                    false => Base::Fill(start),
                };
                let vector = self.vector(output.tensor);
                vectors.push((std::mem::replace(&mut output.tensor, vector), vector));
                output.target.push(self.program.int(0));
            }
        }
        statement.set_outputs(outputs);
        statement
            .fold_mut()
            .into_iter()
            .flat_map(|fold| &mut fold.combine)
            .for_each(|next| *next = self.on_device(*next, false));
        if let Some(sparsity) = &mut statement.sparsity {
            sparsity
                .gaps
                .iter_mut()
                .chain([&mut sparsity.support])
                .for_each(|root| *root = self.on_device(*root, false));
        }
        self.push(Step::Define(statement), steps);
        vectors.into_iter().for_each(|(scalar, vector)| self.note(scalar, vector));
    }

    /// Gives the values for the `receivers` that are remote as vectors, and lets the host have the others.
    fn hand_over(&mut self, values: &mut [Expr], receivers: &[TensorId], steps: &mut Vec<Step>) {
        for (value, &receiver) in values.iter_mut().zip(receivers) {
            if self.remote.contains(&receiver) {
                let vector = self.stored(receiver, *value, &Place::Unknown, steps);
                *value = self.program.value_of(vector);
            }
        }
        self.fetch_all(self.program.tensors_in(values.iter().copied()), steps);
    }

    fn block(&mut self, block: &mut Block, receivers: &[TensorId]) {
        let known = self.trail.len();
        block.steps = with_stack(|| self.steps(std::mem::take(&mut block.steps)));
        self.hand_over(&mut block.results, receivers, &mut block.steps);
        self.trail.drain(known..).for_each(|scalar| _ = self.fetched.remove(&scalar));
    }

    /// Puts vectors in the place of the receivers that are remote.
    fn receive(&mut self, receivers: &mut [TensorId]) {
        for receiver in receivers {
            if self.remote.contains(receiver) {
                let vector = self.vector(*receiver);
                self.note(std::mem::replace(receiver, vector), vector);
            }
        }
    }

    fn branch(&mut self, mut branch: Branch, steps: &mut Vec<Step>) {
        self.fetch_all(self.program.tensors_in([branch.test]), steps);
        branch.arms.iter_mut().for_each(|arm| self.block(arm, &branch.results));
        self.receive(&mut branch.results);
        steps.push(Step::Branch(branch));
    }

    fn repeat(&mut self, mut each: Loop, steps: &mut Vec<Step>) {
        let carried = each.carried.clone();
        self.fetch_all(self.program.tensors_in(each.range), steps);
        self.hand_over(&mut each.initial, &carried, steps);
        self.receive(&mut each.carried);
        self.block(&mut each.body, &carried);
        steps.push(Step::Loop(each));
    }
}
