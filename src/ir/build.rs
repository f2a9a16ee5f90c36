//! Builds steps for a transform that writes loops of its own.

use super::{Base, Block, Branch, Expr, Loop, Op, Program, Reducer, Statement, Step, TensorId};
use crate::error::Place;
use crate::front::syntax::Name;
use crate::tensor::DType;
use crate::world::Prim;

type PointVisitor<'v> = dyn Fn(&mut Steps<'_>, &Statement, &[Expr]) -> Vec<Expr> + 'v;

/// The steps of one block, so far. A value is an expression, which for a tensor with axes is an [`Op::Whole`].
pub(crate) struct Steps<'a> {
    pub program: &'a mut Program,
    pub steps: Vec<Step>,
    pub place: Place,
}

impl<'a> Steps<'a> {
    pub fn new(program: &'a mut Program, place: &Place) -> Self {
        Steps { program, steps: Vec::new(), place: place.clone() }
    }

    pub fn node(&mut self, op: Op, args: &[Expr]) -> Expr {
        self.program.fold(op, args, &self.place)
    }

    pub fn prim(&mut self, prim: Prim, a: Expr, b: Expr) -> Expr {
        self.program.prim(prim, &[a, b])
    }

    pub fn offset(&mut self, value: Expr, by: i64) -> Expr {
        let form = self.program.linear(value).shifted(by);
        self.program.sum(&form)
    }

    pub fn choose(&mut self, test: Expr, then: Expr, otherwise: Expr) -> Expr {
        self.node(Op::If, &[test, then, otherwise])
    }

    /// Whether an integer is in `0..end`, where that is not negative.
    pub fn is_within(&mut self, value: Expr, end: Expr) -> Expr {
        let [value, end] = [value, end].map(|side| self.program.cast(side, DType::U64));
        self.prim(Prim::Lt, value, end)
    }

    /// A value that is computed here, once.
    pub fn named(&mut self, name: &str, value: Expr) -> Expr {
        if self.program.graph[value].args.is_empty() && !self.program.graph[value].reads {
            return value;
        }
        let (step, read) = self.program.named(name.into(), value);
        self.steps.push(step);
        read
    }

    /// Gives a value to a tensor that has been declared already.
    pub fn assign(&mut self, tensor: TensorId, value: Expr) {
        let statement = match self.program.as_whole(value) {
            Some(source) => self.program.copy(source, self.program.dtype(value)),
            None => self.program.define("value".into(), &[], Vec::new(), None, value),
        };
        self.steps.push(Step::Define(Statement { tensor, place: self.place.clone(), ..statement }));
    }

    /// Makes a tensor that has been declared already stand for another. Unlike a copy, it is a version of that.
    pub fn alias(&mut self, tensor: TensorId, value: Expr) {
        let (test, arm) =
            (self.program.truth(true), Block { steps: Vec::new(), results: vec![value] });
        self.steps.push(Step::Branch(Branch {
            test,
            arms: [arm.clone(), arm],
            results: vec![tensor],
        }));
    }

    /// Gives one value to all elements of a tensor that has been declared already.
    pub fn fill(&mut self, tensor: TensorId, value: Expr) {
        let copy = self.program.copy(tensor, self.program.dtype(value));
        self.steps.push(Step::Define(Statement {
            tensor,
            base: Base::Fill(value),
            body: value,
            place: self.place.clone(),
            ..copy
        }));
    }

    /// Defines a vector that has been declared already, none of whose elements is read before it is written.
    pub fn unwritten(&mut self, tensor: TensorId) {
        let dtype = self.program.tensors[tensor].ty.dtype;
        let mut none = self.program.copy(tensor, dtype);
        (none.tensor, none.ranges[0].end, none.body) =
            (tensor, self.program.int(0), self.program.zero(dtype));
        self.program.tensors[tensor].is_written_first = true;
        self.steps.push(Step::Define(none));
    }

    /// An element of a value that has axes.
    pub fn element(&mut self, value: Expr, at: &[Expr]) -> Expr {
        self.node(Op::Read(self.program.as_whole(value).expect("it has axes")), at)
    }

    /// Declares a dense tensor of the type and the shape of a value.
    pub fn like(&mut self, value: Expr) -> TensorId {
        let source = self.program.graph[value].op.operand().and_then(|operand| operand.value());
        let name =
            source.map_or("value".into(), |source| self.program.tensors[source].name.clone());
        let shape =
            self.program.as_whole(value).map(|whole| self.program.tensors[whole].shape.clone());
        self.program.temporary(name, self.program.dtype(value), shape.unwrap_or_default())
    }

    /// Like [`Self::like`], for what a block gives. It has an extent of its own where `other` differs, or `value` has one that may change.
    fn receiver(&mut self, value: Expr, other: Expr) -> TensorId {
        let tensor = self.like(value);
        let Some((value, other)) = self.program.as_whole(value).zip(self.program.as_whole(other))
        else {
            return tensor;
        };
        for (axis, extent) in self.program.tensors[value].shape.clone().into_iter().enumerate() {
            let may_change = value == other
                && self.program.graph[extent].op == Op::Extent(value, axis)
                && !self.program.is_input(value);
            if may_change || extent != self.program.tensors[other].shape[axis] {
                self.program.tensors[tensor].shape[axis] = self.node(Op::Extent(tensor, axis), &[]);
            }
        }
        tensor
    }

    /// `base`, with one element replaced or reduced into.
    pub fn store(
        &mut self,
        base: Expr,
        target: &[Expr],
        reducer: Option<Reducer>,
        body: Expr,
    ) -> Expr {
        let old = self.program.graph[base].op.operand().expect("the base is a tensor").tensor();
        let tensor = self.like(base);
        self.steps.push(Step::Define(Statement {
            tensor,
            base: Base::Tensor(old),
            ranges: Vec::new(),
            target: target.into(),
            reducer,
            body,
            sparsity: None,
            place: self.place.clone(),
        }));
        self.program.value_of(tensor)
    }

    /// A block of what `build` adds and gives.
    pub fn block(&mut self, build: impl FnOnce(&mut Self) -> Vec<Expr>) -> Block {
        let outer = std::mem::take(&mut self.steps);
        let results = build(self);
        Block { steps: std::mem::replace(&mut self.steps, outer), results }
    }

    pub fn values(&mut self, tensors: &[TensorId]) -> Vec<Expr> {
        tensors.iter().map(|&tensor| self.program.value_of(tensor)).collect()
    }

    /// What `build` gives if `test` holds, and else the values `otherwise`.
    pub fn when(
        &mut self,
        test: Expr,
        otherwise: &[Expr],
        build: impl FnOnce(&mut Self) -> Vec<Expr>,
    ) -> Vec<Expr> {
        let arms = [self.block(build), Block { steps: Vec::new(), results: otherwise.into() }];
        let results: Vec<_> = arms[0]
            .results
            .iter()
            .zip(otherwise)
            .map(|(&new, &value)| self.receiver(value, new))
            .collect();

        self.steps.push(Step::Branch(Branch { test, arms, results: results.clone() }));
        self.values(&results)
    }

    /// Like [`Self::when`], for one value, and without a branch if the test is known to hold.
    pub fn when_needed(
        &mut self,
        test: Expr,
        otherwise: Expr,
        build: impl FnOnce(&mut Self) -> Expr,
    ) -> Expr {
        if test == self.program.truth(true) {
            build(self)
        } else {
            self.when(test, &[otherwise], |out| vec![build(out)])[0]
        }
    }

    /// Loops over the ranges of a statement, which carry `values`. `visit` gives their next from the statement at one point.
    pub fn each_point(
        &mut self,
        statement: &Statement,
        values: &[Expr],
        visit: &PointVisitor<'_>,
    ) -> Vec<Expr> {
        let Some(&range) = statement.ranges.first() else { return visit(self, statement, values) };
        let name = self.program.indices[range.index].clone();
        self.repeat(name, [range.start, range.end], values, |out, counter, carried| {
            let mut inner = statement.clone();
            inner.ranges.remove(0);
            for root in inner.expressions_mut() {
                *root = out
                    .program
                    .substitute(*root, |_, op| (op == Op::Index(range.index)).then_some(counter));
            }
            out.each_point(&inner, carried, visit)
        })
    }

    /// A loop that carries values. `body` takes the counter and those, and gives the next.
    pub fn repeat(
        &mut self,
        counter: Name,
        range: [Expr; 2],
        initial: &[Expr],
        body: impl FnOnce(&mut Self, Expr, &[Expr]) -> Vec<Expr>,
    ) -> Vec<Expr> {
        let range = range.map(|bound| {
            let node = &self.program.graph[bound];
            if node.reads || node.can_fail { self.named("bound", bound) } else { bound }
        });
        let counter = self.program.scalar(counter, DType::I64);
        let carried: Vec<_> = initial.iter().map(|&value| self.receiver(value, value)).collect();
        let (at, values) = (self.program.value_of(counter), self.values(&carried));
        let body = self.block(|this| body(this, at, &values));
        self.steps.push(Step::Loop(Loop {
            counter,
            range,
            is_conditional: false,
            visits_gaps: false,
            carried,
            initial: initial.into(),
            body,
            place: self.place.clone(),
        }));
        values
    }
}
