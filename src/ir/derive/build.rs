//! The small pieces that derivatives are built from: arithmetic, statements and blocks.

use super::{Arithmetic, Deriver, Value};
use crate::error::Result;
use crate::front::syntax::Name;
use crate::ir::{
    Args, Base, Block, Expr, Loop, Op, Program, Range, Reducer, Statement, Step, TensorId,
};
use crate::limits::with_stack;
use crate::tensor::{DType, Scalar, TensorType};
use crate::world::Prim;

type LoopBody<'a, D> = dyn FnMut(&mut D, &[Expr], &[TensorId]) -> Result<Vec<TensorId>> + 'a;

impl Deriver<'_> {
    pub(super) fn ir(&self) -> &Program {
        self.rules.program()
    }

    pub(super) fn edit(&mut self) -> &mut Program {
        self.rules.program_mut()
    }

    pub(super) fn dtype_of(&self, tensor: TensorId) -> DType {
        self.ir().tensors[tensor].ty.dtype
    }

    pub(super) fn shape_of(&self, tensor: TensorId) -> Args {
        self.ir().tensors[tensor].shape.clone()
    }

    pub(super) fn rank_of(&self, tensor: TensorId) -> usize {
        self.ir().tensors[tensor].ty.rank()
    }

    /// A parameter for each subscript of a tensor.
    pub(super) fn params(&mut self, tensor: TensorId) -> Args {
        (0..self.rank_of(tensor)).map(|axis| self.edit().param(axis, DType::I64)).collect()
    }

    /// What the tangent or the adjoint of a tensor is called.
    pub(super) fn derivative_name(&self, tensor: TensorId) -> Name {
        format!("d{}", self.ir().tensors[tensor].name).into()
    }

    /// The tensor that an expression is the value of, if it is no more than that.
    pub(super) fn as_tensor(&self, expr: Expr) -> Option<TensorId> {
        let node = &self.ir().graph[expr];
        match node.op {
            Op::Read(tensor) | Op::Whole(tensor) if node.args.is_empty() => Some(tensor),
            _ => None,
        }
    }

    pub(super) fn zero_of(&mut self, tensor: TensorId) -> Expr {
        self.number(self.dtype_of(tensor), 0.0)
    }

    pub(super) fn is_number(&self, expr: Expr, number: f64) -> bool {
        self.ir().as_const(expr).is_some_and(|value| value.to_f64() == number)
    }

    pub(super) fn number(&mut self, dtype: DType, number: f64) -> Expr {
        self.edit().constant(Scalar::from_float(dtype, number))
    }

    pub(super) fn node(&mut self, op: Op, args: &[Expr]) -> Expr {
        let place = self.place.clone();
        self.edit().fold(op, args, &place)
    }

    /// A primitive on positions or truths, or on floats that are no function of the inputs.
    pub(super) fn prim(&mut self, prim: Prim, a: Expr, b: Expr) -> Expr {
        self.edit().prim(prim, &[a, b])
    }

    pub(super) fn arithmetic(&mut self, operator: Arithmetic, args: &[Expr]) -> Result<Expr> {
        let function = self.rules.arithmetic(operator, self.ir().dtype(args[0]))?;
        let expr = self.node(Op::Call(function), args);
        self.ir().check_size(expr)?;
        Ok(expr)
    }

    pub(super) fn add(&mut self, a: Expr, b: Expr) -> Result<Expr> {
        match [a, b].map(|term| self.is_number(term, 0.0)) {
            [true, _] => Ok(b),
            [_, true] => Ok(a),
            _ => self.arithmetic(Arithmetic::Add, &[a, b]),
        }
    }

    pub(super) fn sum_reducer(&mut self, dtype: DType) -> Result<Option<Reducer>> {
        Ok(Some(Reducer::Operator(self.rules.arithmetic(Arithmetic::Add, dtype)?)))
    }

    /// `value` where `test` is `truth`, and zero elsewhere.
    pub(super) fn only_if(&mut self, test: Expr, truth: bool, value: Expr) -> Expr {
        let dtype = self.ir().dtype(value);
        let zero = self.edit().zero(dtype);
        self.node(Op::If, &if truth { [test, value, zero] } else { [test, zero, value] })
    }

    /// Whether every subscript is inside its extent.
    pub(super) fn inside(&mut self, subscripts: &[Expr], shape: &[Expr]) -> Expr {
        let (zero, mut all) = (self.edit().int(0), self.edit().truth(true));
        for (&at, &extent) in subscripts.iter().zip(shape) {
            for test in [self.prim(Prim::Le, zero, at), self.prim(Prim::Lt, at, extent)] {
                all = self.edit().both(all, test);
            }
        }
        all
    }

    pub(super) fn read(&mut self, tensor: TensorId, subscripts: &[Expr]) -> Expr {
        self.node(Op::Read(tensor), subscripts)
    }

    pub(super) fn element(&mut self, value: Value, subscripts: &[Expr]) -> Expr {
        match value {
            Value::Uniform(expr) => expr,
            Value::Tensor(tensor) => self.read(tensor, subscripts),
        }
    }

    pub(super) fn value(&mut self, tensor: TensorId) -> Value {
        match self.rank_of(tensor) {
            0 => Value::Uniform(self.edit().value_of(tensor)),
            _ => Value::Tensor(tensor),
        }
    }

    /// The scalar that holds a value, which is computed here unless there is one.
    pub(super) fn scalar(&mut self, name: Name, value: Expr) -> TensorId {
        self.as_tensor(value).unwrap_or_else(|| self.map(name, &[], &[], value))
    }

    /// A value as a constant, or as a read of a scalar.
    pub(super) fn named(&mut self, name: Name, value: Expr) -> Expr {
        if self.ir().graph[value].args.is_empty() {
            return value;
        }
        let scalar = self.scalar(name, value);
        self.edit().value_of(scalar)
    }

    /// A new index for each axis of a shape: their ranges, and themselves as subscripts.
    pub(super) fn axes(&mut self, shape: &[Expr]) -> (Vec<Range>, Args) {
        let program = self.edit();
        let ranges = program.axes(shape);
        let subscripts = ranges.iter().map(|range| program.index(range.index)).collect();
        (ranges, subscripts)
    }

    /// Emits a statement whose own tensor is new, and has `shape` unless it has a base.
    pub(super) fn emit(&mut self, name: Name, shape: &[Expr], statement: Statement) -> TensorId {
        let shape = match statement.base {
            Base::Tensor(base) => self.shape_of(base),
            Base::Fill(_) => shape.into(),
        };
        let dtype = self.ir().dtype(statement.body);
        let tensor = self.edit().temporary(name, dtype, shape);
        self.steps.push(Step::Define(Statement { tensor, ..statement }));
        tensor
    }

    /// A statement for [`Self::emit`], which writes over zeros.
    pub(super) fn statement(&mut self, ranges: &[Range], target: &[Expr], body: Expr) -> Statement {
        let dtype = self.ir().dtype(body);
        Statement {
            tensor: self.ir().tensors.next_key(),
            base: Base::Fill(self.edit().zero(dtype)),
            ranges: ranges.to_vec(),
            target: target.into(),
            reducer: None,
            body,
            sparsity: None,
            place: self.place.clone(),
        }
    }

    /// A new tensor with the axes that [`Self::axes`] gave.
    pub(super) fn map(
        &mut self,
        name: Name,
        ranges: &[Range],
        at: &[Expr],
        body: Expr,
    ) -> TensorId {
        let shape: Args = ranges.iter().map(|range| range.end).collect();
        let statement = self.statement(ranges, at, body);
        self.emit(name, &shape, statement)
    }

    pub(super) fn filled(&mut self, name: Name, shape: &[Expr], value: Expr) -> TensorId {
        let (ranges, at) = self.axes(shape);
        self.map(name, &ranges, &at, value)
    }

    /// A tensor with `body` at `target`, for each point of `ranges`.
    pub(super) fn update(
        &mut self,
        base: TensorId,
        ranges: &[Range],
        target: &[Expr],
        body: Expr,
    ) -> TensorId {
        let statement =
            Statement { base: Base::Tensor(base), ..self.statement(ranges, target, body) };
        self.emit(self.ir().tensors[base].name.clone(), &[], statement)
    }

    /// Computes an expression of a statement for all values of its indices, and returns the read
    /// that stands for it.
    pub(super) fn stash(&mut self, name: Name, statement: &Statement, expr: Expr) -> Expr {
        let (mut ranges, mut shape, mut at) = (Vec::new(), Args::new(), Args::new());
        for range in
            self.ir().natural_axes(statement, expr).into_iter().map(|index| statement.range(index))
        {
            let program = self.edit();
            let index = program.index(range.index);
            let [position, length] =
                [index, range.end].map(|bound| match program.as_int(range.start) {
                    Some(0) => bound,
                    _ => program.prim(Prim::Sub, &[bound, range.start]),
                });
            shape.push(program.at_least_zero(length));
            at.push(position);
            ranges.push(range);
        }
        let copy =
            Statement { place: statement.place.clone(), ..self.statement(&ranges, &at, expr) };
        let tensor = self.emit(name, &shape, copy);
        self.read(tensor, &at)
    }

    /// Declares a tensor that a block or a call gives. It has the extents that `like` has, except
    /// those that are that one's own.
    pub(super) fn slot(&mut self, name: Name, like: TensorId) -> TensorId {
        let program = self.edit();
        let data = &program.tensors[like];
        let known = |(axis, &extent): (usize, &Expr)| {
            (program.graph[extent].op != Op::Extent(like, axis)).then_some(extent)
        };
        let shape: Vec<_> = data.shape.iter().enumerate().map(known).collect();
        program.opaque(name, TensorType::row_major(data.ty.dtype, shape.len()), &shape)
    }

    /// Like [`Self::slot`], of any shape.
    pub(super) fn shapeless(&mut self, name: Name, like: TensorId) -> TensorId {
        let (dtype, rank) = (self.dtype_of(like), self.rank_of(like));
        self.edit().opaque(name, TensorType::row_major(dtype, rank), &vec![None; rank])
    }

    /// The value as a recursive routine takes it, which is row-major.
    pub(super) fn passable(&mut self, value: Expr) -> Expr {
        let program = self.edit();
        let Some(tensor) = program.as_whole(value) else { return value };
        let ty = &program.tensors[tensor].ty;
        if *ty == TensorType::row_major(ty.dtype, ty.rank()) {
            return value;
        }
        let copy = program.copy(tensor, ty.dtype);
        let value = program.value_of(copy.tensor);
        self.steps.push(Step::Define(copy));
        value
    }

    /// Runs `build`, which adds to `steps`. What it learns of extents ends with it.
    pub(super) fn within<T>(
        &mut self,
        steps: &mut Vec<Step>,
        build: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let extents = self.extents.clone();
        std::mem::swap(&mut self.steps, steps);
        let built = with_stack(|| build(self));
        std::mem::swap(&mut self.steps, steps);
        self.extents = extents;
        built
    }

    /// A block of what `build` emits and returns.
    pub(super) fn block(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<Vec<Expr>>,
    ) -> Result<Block> {
        let mut steps = Vec::new();
        let results = self.within(&mut steps, build)?;
        Ok(Block { steps, results })
    }

    /// Emits one loop inside another for each of `ranges`, and returns the last values of the
    /// tensors that they carry. `body` takes the counters and the current values.
    pub(super) fn loops(
        &mut self,
        ranges: &[[Expr; 2]],
        initial: &[TensorId],
        body: &mut LoopBody<'_, Self>,
    ) -> Result<Vec<TensorId>> {
        let Some((&range, inner)) = ranges.split_first() else { return body(self, &[], initial) };
        let counter = self.edit().scalar("at".into(), DType::I64);
        let position = self.edit().value_of(counter);
        let mut carried = Vec::new();
        for &first in initial {
            let (data, shape) = (self.ir().tensors[first].clone(), self.shape_of(first));
            carried.push(self.edit().temporary(data.name, data.ty.dtype, shape));
        }
        let block = self.block(|this| {
            let next = this.loops(inner, &carried, &mut |this, point, current| {
                body(this, &[&[position], point].concat(), current)
            })?;
            Ok(this.values_of(&next))
        })?;
        let (initial, place) = (self.values_of(initial), self.place.clone());
        self.steps.push(Step::Loop(Loop {
            counter,
            range,
            is_conditional: false,
            visits_gaps: false,
            carried: carried.clone(),
            initial,
            body: block,
            place,
        }));
        Ok(carried)
    }

    pub(super) fn values_of(&mut self, tensors: &[TensorId]) -> Vec<Expr> {
        tensors.iter().map(|&tensor| self.edit().value_of(tensor)).collect()
    }

    /// The range of each axis of a shape.
    pub(super) fn spans(&mut self, shape: &[Expr]) -> Vec<[Expr; 2]> {
        let zero = self.edit().int(0);
        shape.iter().map(|&extent| [zero, extent]).collect()
    }
}
