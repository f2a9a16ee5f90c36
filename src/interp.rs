//! The reference interpreter, which defines what a program means.
//!
//! It runs the IR as staged, one point at a time and in order, and shares no analysis with the
//! compiler. Every pass and back end is tested against it.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::error::{Error, Result, error};
use crate::ir::{Base, Expr, Fault, FunctionId, IndexId, Op, Program, Statement, Step, TensorId};
use crate::limits::MAX_EXTENT;
use crate::tensor::{Coordinates, Scalar, Tensor, View};

/// Runs a program on one view for each of its inputs, and returns its outputs.
pub(crate) fn run(program: &Program, inputs: &[View<'_>]) -> Result<Vec<Tensor>> {
    let mut results: FxHashMap<TensorId, Tensor> = FxHashMap::default();
    for step in &program.steps {
        let given = program.inputs.iter().map(|input| input.0).zip(inputs.iter().cloned());
        let operands = program.step_operands(step);
        let computed = operands.iter().filter_map(|id| Some((*id, results.get(id)?.view())));
        let mut machine = Machine::new(program, given.chain(computed).collect());
        match step {
            Step::Require(requirement) => {
                let [a, b] = requirement.extents;
                let values = [machine.integer(a)?, machine.integer(b)?];
                if values[0] != values[1] {
                    return Err(requirement.fault.error(values).at(&requirement.place));
                }
            }
            Step::Convert(_) => return Err(transformed()),
            Step::Define(statement) => {
                let result =
                    machine.statement(statement).map_err(|error| error.at(&statement.place))?;
                drop(machine);
                results.insert(statement.tensor, result);
            }
        }
    }
    Ok(program.outputs.iter().map(|output| results[output].clone()).collect())
}

fn transformed() -> Error {
    error!(Internal, "the interpreter runs only untransformed IR")
}

/// Evaluates an expression that uses only parameters.
pub(crate) fn evaluate(program: &Program, expr: Expr, params: &[Scalar]) -> Result<Scalar> {
    let params: Vec<_> =
        params.iter().map(|&scalar| Value { scalar, origin: Origin::Data }).collect();
    Ok(Machine::new(program, FxHashMap::default()).eval(expr, &params)?.scalar)
}

/// Where a value comes from. This decides the one case in which a sparse tensor differs from its
/// dense equivalent: an annihilator that stems from unstored elements wins over NaN and infinity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Constant,
    /// Constants and at least one unstored element.
    Unstored,
    Data,
}

#[derive(Clone, Copy)]
struct Value {
    scalar: Scalar,
    origin: Origin,
}

struct Machine<'a> {
    program: &'a Program,
    tensors: FxHashMap<TensorId, View<'a>>,
    indices: SecondaryMap<IndexId, i64>,
}

impl<'a> Machine<'a> {
    fn new(program: &'a Program, tensors: FxHashMap<TensorId, View<'a>>) -> Self {
        Machine { program, tensors, indices: SecondaryMap::new() }
    }

    fn integer(&self, expr: Expr) -> Result<i64> {
        Ok(self.eval(expr, &[])?.scalar.to_i128() as i64)
    }

    fn statement(&mut self, statement: &Statement) -> Result<Tensor> {
        let (mut starts, mut lengths) = (Vec::new(), Vec::new());
        for range in &statement.ranges {
            let (start, end) = (self.integer(range.start)?, self.integer(range.end)?);
            if let Some(bound) =
                [start, end].into_iter().find(|bound| bound.unsigned_abs() > MAX_EXTENT as u64)
            {
                let index = self.program.indices[range.index].clone();
                return Err(Fault::HugeRange { index }.error([bound, 0]));
            }
            starts.push(start);
            lengths.push((end - start).max(0) as usize);
        }
        let data = &self.program.tensors[statement.tensor];
        let shape = data.shape.iter().map(|&extent| Ok(self.integer(extent)? as usize));
        let shape = shape.collect::<Result<Vec<_>>>()?;
        let mut result = Tensor::zeros(data.ty.dtype, &shape)?;
        let mut elements = result.view_mut();
        match statement.base {
            Base::Fill(fill) => {
                let fill = self.eval(fill, &[])?.scalar;
                elements.fill_with(|_| fill);
            }
            Base::Tensor(base) => elements
                .fill_with(|at| self.tensors[&base].get(at).unwrap_or(Scalar::zero(data.ty.dtype))),
        }
        let mut points = Coordinates::new(&lengths);
        while let Some(point) = points.advance() {
            for ((range, start), &step) in statement.ranges.iter().zip(&starts).zip(point) {
                self.indices[range.index] = start + step as i64;
            }
            let mut value = self.eval(statement.body, &[])?.scalar;
            let subscripts = statement.target.iter().map(|&subscript| self.integer(subscript));
            let at =
                self.locate(statement.tensor, &shape, &subscripts.collect::<Result<Vec<_>>>()?)?;
            if let Some((reducer, old)) = statement.reducer.zip(elements.view().get(&at)) {
                let operands = [old, value].map(|scalar| Value { scalar, origin: Origin::Data });
                value = self.call(reducer, &operands)?.scalar;
            }
            elements.set(&at, value);
        }
        drop(elements);
        Ok(result)
    }

    fn locate(
        &self,
        tensor: TensorId,
        shape: &[usize],
        subscripts: &[i64],
    ) -> Result<SmallVec<[usize; 4]>> {
        let check = |(axis, (&subscript, &extent)): (usize, (&i64, &usize))| {
            usize::try_from(subscript).ok().filter(|&at| at < extent).ok_or_else(|| {
                let tensor = self.program.tensors[tensor].name.clone();
                Fault::OutOfRange { tensor, axis }.error([subscript, extent as i64])
            })
        };
        subscripts.iter().zip(shape).enumerate().map(check).collect()
    }

    fn call(&self, function: FunctionId, operands: &[Value]) -> Result<Value> {
        let function = &self.program.functions[function];
        let mut unstored = operands.iter().filter(|value| value.origin == Origin::Unstored);
        if let Some(scalar) =
            unstored.find_map(|value| function.laws.annihilator_like(value.scalar))
        {
            return Ok(Value { scalar, origin: Origin::Unstored });
        }
        self.eval(function.body, operands)
    }

    /// Evaluates with an explicit stack, since a long sum is as deep as it is long.
    fn eval(&self, root: Expr, params: &[Value]) -> Result<Value> {
        let mut known: FxHashMap<Expr, Value> = FxHashMap::default();
        let mut pending: SmallVec<[Expr; 16]> = SmallVec::from_slice(&[root]);
        while let Some(&expr) = pending.last() {
            let node = &self.program.graph[expr];
            let needed: &[Expr] =
                match (node.op, node.args.first().and_then(|test| known.get(test))) {
                    (Op::If, Some(test)) => {
                        &[node.args[0], node.args[if test.scalar.is_zero() { 2 } else { 1 }]]
                    }
                    _ => node.strict_args(),
                };
            if let Some(&missing) = needed.iter().find(|arg| !known.contains_key(arg)) {
                pending.push(missing);
                continue;
            }
            let operands: SmallVec<[Value; 4]> = needed.iter().map(|arg| known[arg]).collect();
            let value = self.apply(node.op, &operands, params);
            known.insert(expr, value.map_err(|error| error.at(self.program.graph.place(expr)))?);
            pending.pop();
        }
        Ok(known[&root])
    }

    fn apply(&self, op: Op, operands: &[Value], params: &[Value]) -> Result<Value> {
        let scalars: SmallVec<[Scalar; 4]> = operands.iter().map(|value| value.scalar).collect();
        let origin = operands.iter().map(|value| value.origin).max().unwrap_or(Origin::Constant);
        let (scalar, origin) = match op {
            Op::Const(scalar) => (scalar, origin),
            Op::Param(at, _) => return Ok(params[at]),
            Op::Index(index) => (Scalar::I64(self.indices[index]), Origin::Data),
            Op::Extent(tensor, axis) => {
                (Scalar::I64(self.tensors[&tensor].shape()[axis] as i64), Origin::Data)
            }
            Op::Read(tensor) | Op::Padded(tensor) => {
                let view = &self.tensors[&tensor];
                let (subscripts, pad) = scalars.split_at(view.shape().len());
                let subscripts: SmallVec<[i64; 4]> =
                    subscripts.iter().map(|at| at.to_i128() as i64).collect();
                let fill = view.fill().unwrap_or(Scalar::zero(view.dtype()));
                match (self.locate(tensor, view.shape(), &subscripts), pad.first()) {
                    // Padding that is the same constant as the fill counts as unstored.
                    (Err(_), Some(&pad))
                        if view.fill() == Some(pad)
                            && operands[subscripts.len()].origin == Origin::Constant =>
                    {
                        (pad, Origin::Unstored)
                    }
                    (Err(_), Some(&pad)) => (pad, Origin::Data),
                    (at, _) => view
                        .stored(&at?)
                        .map_or((fill, Origin::Unstored), |scalar| (scalar, Origin::Data)),
                }
            }
            Op::Stored(..) | Op::Absorbing(_) | Op::Repeat(_) => return Err(transformed()),
            Op::Cast(dtype) => (scalars[0].cast(dtype), origin),
            Op::Prim(prim) => (prim.eval(&scalars)?, origin),
            Op::Call(function) => return self.call(function, operands),
            Op::Native(native) => (self.program.natives[native].call(&scalars)?, origin),
            Op::If => (scalars[1], origin),
        };
        Ok(Value { scalar, origin })
    }
}
