//! Replaces the tensors of a [`Plan`] by their elements.

use rustc_hash::FxHashMap;

use super::constants::open_axes;
use super::points::{Point, Shape, position};
use super::survey::Plan;
use crate::error::Place;
use crate::ir::{Args, Base, Block, Expr, Loop, Op, Program, Reducer, Statement, Step, TensorId};
use crate::tensor::Coordinates;

pub(super) fn apply(program: &mut Program, body: &mut Block, plan: Plan) {
    let mut rewriter =
        Rewriter { program, plan, elements: FxHashMap::default(), steps: Vec::new() };
    rewriter.fix_extents();
    std::mem::take(&mut body.steps).into_iter().for_each(|step| rewriter.step(step));
    body.results.iter_mut().for_each(|result| *result = rewriter.expr(*result));
    body.steps = rewriter.steps;
}

struct Rewriter<'a> {
    program: &'a mut Program,
    plan: Plan,
    /// Of the tensors that have become scalars, in row-major order. Each is a constant or a named scalar.
    elements: FxHashMap<TensorId, Vec<Expr>>,
    /// The block that is being rewritten.
    steps: Vec<Step>,
}

/// The subscripts of all the elements of a shape.
fn subscripts(program: &mut Program, shape: &Shape) -> Vec<Args> {
    let (mut all, mut coordinates) = (Vec::new(), Coordinates::new(shape));
    while let Some(at) = coordinates.advance() {
        all.push(at.iter().map(|&at| program.int(at as i64)).collect());
    }
    all
}

impl Rewriter<'_> {
    fn expr(&mut self, root: Expr) -> Expr {
        let (elements, shapes) = (&self.elements, &self.plan.shapes);
        self.program.rewrite(root, |program, expr, args| {
            if let Op::Extent(tensor, axis) = program.graph[expr].op {
                return Some(program.int(shapes.get(&tensor)?[axis] as i64));
            }
            let (Op::Read(tensor) | Op::Padded(tensor)) = program.graph[expr].op else {
                return None;
            };
            let (elements, shape) = (elements.get(&tensor)?, &shapes[&tensor]);
            let pad = args.get(shape.len()).copied();
            position(program, shape, args)?.map(|at| elements[at]).or(pad)
        })
    }

    /// A tensor that becomes scalars can no longer be asked for its extents, so they become constants in all shapes.
    fn fix_extents(&mut self) {
        if self.plan.shapes.keys().all(|&tensor| open_axes(self.program, tensor).is_empty()) {
            return;
        }
        for tensor in self.program.tensors.keys() {
            let shape = self.program.tensors[tensor].shape.clone();
            self.program.tensors[tensor].shape =
                shape.into_iter().map(|extent| self.expr(extent)).collect();
        }
    }

    /// A value as a constant, or as the read of a scalar. A new one has the name of `like`.
    fn named(&mut self, like: TensorId, value: Expr) -> Expr {
        if self.program.graph[value].args.is_empty() {
            return value;
        }
        let (step, read) = self.program.named(self.program.tensors[like].name.clone(), value);
        self.steps.push(step);
        read
    }

    /// The elements of a tensor that has this shape, wherever it is.
    fn elements_of(&mut self, tensor: TensorId, shape: &Shape) -> Vec<Expr> {
        self.elements.get(&tensor).cloned().unwrap_or_else(|| {
            let all = subscripts(self.program, shape);
            let load = |at: Args| {
                let read = self.program.add(Op::Read(tensor), &at, &Place::Unknown);
                self.named(tensor, read)
            };
            all.into_iter().map(load).collect()
        })
    }

    /// What stands for values that cross the edge of a block.
    fn send(&mut self, values: &[Expr], receivers: &[TensorId]) -> Vec<Expr> {
        let send = |(&value, receiver): (&Expr, &TensorId)| match self
            .program
            .as_whole(value)
            .zip(self.plan.shapes.get(receiver).cloned())
        {
            Some((tensor, shape)) => self.elements_of(tensor, &shape),
            None => vec![self.expr(value)],
        };
        values.iter().zip(receivers).flat_map(send).collect()
    }

    /// The tensors that receive what [`Self::send`] gives.
    fn receive(&mut self, receivers: &[TensorId]) -> Vec<TensorId> {
        let receive = |&tensor: &TensorId| {
            let Some(shape) = self.plan.shapes.get(&tensor) else { return vec![tensor] };
            let (name, dtype) =
                (self.program.tensors[tensor].name.clone(), self.program.tensors[tensor].ty.dtype);
            let scalars = Vec::from_iter(
                (0..shape.iter().product())
                    .map(|_: usize| self.program.scalar(name.clone(), dtype)),
            );
            self.elements.insert(
                tensor,
                scalars.iter().map(|&scalar| self.program.value_of(scalar)).collect(),
            );
            scalars
        };
        receivers.iter().flat_map(receive).collect()
    }

    fn block(&mut self, block: &mut Block, receivers: &[TensorId]) {
        let outer = std::mem::take(&mut self.steps);
        std::mem::take(&mut block.steps).into_iter().for_each(|step| self.step(step));
        block.results = self.send(&block.results, receivers);
        block.steps = std::mem::replace(&mut self.steps, outer);
    }

    fn step(&mut self, mut step: Step) {
        match step {
            Step::Define(ref statement) if self.write_out(statement) => return,
            Step::Define(ref mut statement) => self.rewrite_in_place(statement),
            Step::Loop(each) => return self.repeat(each),
            Step::Branch(ref mut branch) => {
                branch.test = self.expr(branch.test);
                branch.arms.iter_mut().for_each(|arm| self.block(arm, &branch.results));
                branch.results = self.receive(&branch.results);
            }
            Step::Call(ref mut call) => call.args.iter_mut().for_each(|arg| *arg = self.expr(*arg)),
            Step::Require(ref mut requirement) => {
                requirement.extents = requirement.extents.map(|extent| self.expr(extent))
            }
            Step::Convert(_) => {}
        }
        self.steps.push(step);
    }

    fn repeat(&mut self, mut each: Loop) {
        let carried = std::mem::take(&mut each.carried);
        each.range = each.range.map(|bound| self.expr(bound));
        each.initial = self.send(&each.initial, &carried);
        each.carried = self.receive(&carried);
        self.block(&mut each.body, &carried);
        let place = each.place.clone();
        self.steps.push(Step::Loop(each));
        for tensor in carried {
            if self.plan.stored.contains(&tensor)
                && let Some(elements) = self.elements.get(&tensor).cloned()
            {
                let zero = self.program.zero(self.program.tensors[tensor].ty.dtype);
                let updates =
                    subscripts(self.program, &self.plan.shapes[&tensor]).into_iter().zip(elements);
                self.store(tensor, Base::Fill(zero), None, updates.collect(), &place);
            }
        }
    }

    /// Defines a tensor in memory by updates of single elements, of which there must be at least one.
    fn store(
        &mut self,
        last: TensorId,
        mut base: Base,
        reducer: Option<Reducer>,
        updates: Vec<(Args, Expr)>,
        place: &Place,
    ) {
        let count = updates.len();
        for (at, (target, body)) in updates.into_iter().enumerate() {
            let tensor = if at + 1 == count {
                last
            } else {
                self.program.tensors.push(self.program.tensors[last].clone())
            };
            let (reducer, place) = (reducer.clone(), place.clone());
            self.steps.push(Step::Define(Statement {
                tensor,
                base,
                ranges: Vec::new(),
                target,
                reducer,
                body,
                sparsity: None,
                place,
            }));
            base = Base::Tensor(tensor);
        }
    }

    fn rewrite_in_place(&mut self, statement: &mut Statement) {
        statement.expressions_mut().for_each(|root| *root = self.expr(*root));
        let mut outputs: Vec<_> = statement.outputs().collect();
        outputs.iter_mut().for_each(|output| output.base = self.base(output.base));
        statement.set_outputs(outputs);
    }

    fn base(&mut self, base: Base) -> Base {
        if let Base::Fill(value) = base { Base::Fill(self.expr(value)) } else { base }
    }

    /// Replaces a statement by its points, if it gives scalars or reads a tensor that becomes them. Returns whether it has.
    fn write_out(&mut self, statement: &Statement) -> bool {
        let Some(mut points) = self.plan.points.remove(&statement.tensor) else { return false };
        let in_scalars =
            statement.target.is_empty() || self.plan.shapes.contains_key(&statement.tensor);
        let operands = self.program.tensors_in(statement.roots().chain(statement.bounds()));
        let is_stored =
            |tensor: &TensorId| self.plan.stored.contains(tensor) && statement.fold().is_some();
        if !in_scalars
            && operands
                .iter()
                .all(|tensor| !self.elements.contains_key(tensor) || is_stored(tensor))
        {
            return false;
        }
        for root in
            points.iter_mut().flat_map(|point| point.target.iter_mut().chain(&mut point.bodies))
        {
            *root = self.expr(*root);
        }
        if in_scalars {
            self.compute(statement, points);
            return true;
        }
        // Everything is read before anything is written, so that the updates can be in place.
        let mut updates = Vec::new();
        for Point { target, bodies } in points {
            let body = self.named(statement.tensor, bodies[0]);
            updates.push((
                target.into_iter().map(|at| self.named(statement.tensor, at)).collect(),
                body,
            ));
        }
        let base = self.base(statement.base);
        self.store(statement.tensor, base, statement.reducer.clone(), updates, &statement.place);
        true
    }

    /// Gives the results of a statement as scalars.
    fn compute(&mut self, statement: &Statement, points: Vec<Point>) {
        let tensors: Vec<_> = statement.tensors().collect();
        let shapes: Vec<_> = tensors
            .iter()
            .map(|tensor| self.plan.shapes.get(tensor).cloned().unwrap_or_default())
            .collect();
        let start = |(output, shape): (crate::ir::Output, &Shape)| match self.base(output.base) {
            Base::Fill(value) => vec![self.named(output.tensor, value); shape.iter().product()],
            Base::Tensor(base) => self.elements_of(base, shape),
        };
        let mut results: Vec<Vec<Expr>> = statement.outputs().zip(&shapes).map(start).collect();
        let combine: Option<Args> = statement.reducer.as_ref().map(|reducer| match *reducer {
            Reducer::Operator(function) => {
                let params =
                    [0, 1].map(|at| self.program.param(at, self.program.dtype(statement.body)));
                [self.program.add(Op::Call(function), &params, &statement.place)][..].into()
            }
            Reducer::Fold(ref fold) => fold.combine.iter().map(|&next| self.expr(next)).collect(),
        });
        for point in points {
            let position = |shape: &Shape| {
                position(self.program, shape, &point.target).flatten().expect("it is in range")
            };
            let positions: Vec<_> = shapes.iter().map(position).collect();
            let totals: Args =
                results.iter().zip(&positions).map(|(elements, &at)| elements[at]).collect();
            let params = [&totals[..], &point.bodies].concat();
            for (result, &at) in positions.iter().enumerate() {
                results[result][at] = match &combine {
                    Some(combine) => {
                        let next = self.program.bind(combine[result], &params);
                        self.named(tensors[result], next)
                    }
                    None => self.named(tensors[result], point.bodies[result]),
                };
            }
        }
        for (tensor, elements) in tensors.into_iter().zip(results) {
            if statement.target.is_empty() {
                let (base, body) =
                    (Base::Fill(self.program.zero(self.program.dtype(elements[0]))), elements[0]);
                self.store(tensor, base, None, vec![(Args::new(), body)], &statement.place);
            } else {
                self.elements.insert(tensor, elements);
            }
        }
    }
}
