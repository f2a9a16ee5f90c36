//! Evaluates scalar expressions.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Held, Machine, transformed};
use crate::error::Result;
use crate::fault::Fault;
use crate::ir::{Expr, FunctionId, ListPart, Op, Outside, TensorId};
use crate::tensor::Scalar;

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

impl Machine<'_> {
    pub(super) fn scalar(&self, expr: Expr, params: &[Scalar]) -> Result<Scalar> {
        let params: SmallVec<[_; 4]> =
            params.iter().map(|&scalar| Value { scalar, origin: Origin::Data }).collect();
        Ok(self.eval(expr, &params)?.scalar)
    }

    pub(super) fn integer(&self, expr: Expr) -> Result<i64> {
        Ok(self.eval(expr, &[])?.scalar.to_i128() as i64)
    }

    /// An operator on two values that stem from data.
    pub(super) fn combined(&self, function: FunctionId, operands: [Scalar; 2]) -> Result<Scalar> {
        Ok(self
            .call(function, &operands.map(|scalar| Value { scalar, origin: Origin::Data }))?
            .scalar)
    }

    pub(super) fn locate(
        &self,
        tensor: TensorId,
        shape: &[usize],
        subscripts: &[i64],
    ) -> Result<SmallVec<[usize; 4]>> {
        let check = |(axis, (&subscript, &extent)): (usize, (&i64, &usize))| {
            usize::try_from(subscript).ok().filter(|&at| at < extent).ok_or_else(|| {
                let tensor = self.program.tensors[tensor].name.clone();
                Fault::OutOfRange { tensor, axis }.error(&[subscript, extent as i64])
            })
        };
        subscripts.iter().zip(shape).enumerate().map(check).collect()
    }

    fn list(&self, tensor: TensorId, part: ListPart, args: &[i64]) -> Scalar {
        let view = self.tensors[&tensor].view();
        let args = Vec::from_iter(args.iter().map(|&arg| arg as usize));
        let key = |level, entry| match view.is_sparse() {
            true => view.coordinate(level, entry) as i64,
            false => view.get(&[entry]).map_or(0, |key| key.to_i128() as i64),
        };
        Scalar::I64(match part {
            ListPart::Count => view.positions(),
            ListPart::Begin(_) => view.fibre(&args).start,
            ListPart::End(_) => view.fibre(&args).end,
            ListPart::Coordinate(level) => view.coordinate(level, args[0]),
            ListPart::Seek(level) => (args[0]..args[1])
                .find(|&entry| key(level, entry) >= args[2] as i64)
                .unwrap_or(args[1]),
            ListPart::Value | ListPart::Inside => {
                unreachable!("only planned steps read by position")
            }
        } as i64)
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
            let value = match node.op {
                Op::Invoke(routine, result) => {
                    let argument = |(&arg, value): (&Expr, &Value)| match self.program.as_whole(arg)
                    {
                        Some(tensor) => self.tensors[&tensor].clone(),
                        None => Held::Scalar(value.scalar),
                    };
                    let results =
                        self.routine(routine, needed.iter().zip(&operands).map(argument).collect());
                    results.map(|results| Value {
                        scalar: results[result].scalar(),
                        origin: Origin::Data,
                    })
                }
                op => self.apply(op, &operands, params),
            };
            known.insert(expr, value.map_err(|error| error.at(self.program.graph.place(expr)))?);
            pending.pop();
        }
        Ok(known[&root])
    }

    fn apply(&self, op: Op, operands: &[Value], params: &[Value]) -> Result<Value> {
        let scalars: SmallVec<[Scalar; 4]> = operands.iter().map(|value| value.scalar).collect();
        let origin = operands.iter().map(|value| value.origin).max().unwrap_or(Origin::Constant);
        let integers: SmallVec<[i64; 4]> = scalars.iter().map(|at| at.to_i128() as i64).collect();
        let (scalar, origin) = match op {
            Op::Const(scalar) => (scalar, origin),
            Op::Param(at, _) => return Ok(params[at]),
            Op::Index(index) => (Scalar::I64(self.indices[index]), Origin::Data),
            Op::Extent(tensor, axis) => match self.extents.get(&(tensor, axis)) {
                Some(&extent) => (extent, Origin::Data),
                None => {
                    (Scalar::I64(self.tensors[&tensor].view().shape()[axis] as i64), Origin::Data)
                }
            },
            // The routine that takes it looks it up.
            Op::Whole(_) => (Scalar::Bool(false), Origin::Data),
            Op::Read(tensor) if operands.is_empty() => {
                (self.tensors[&tensor].scalar(), Origin::Data)
            }
            Op::Read(tensor) | Op::Padded(tensor) => {
                let view = self.tensors[&tensor].view();
                let (subscripts, pad) = scalars.split_at(view.shape().len());

                let fill = view.fill().unwrap_or(Scalar::zero(view.dtype()));
                match (
                    self.locate(tensor, view.shape(), &integers[..subscripts.len()]),
                    pad.first(),
                ) {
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
            Op::Position(tensor, outside) => {
                let view = self.tensors[&tensor].view();
                let position = match self.locate(tensor, view.shape(), &integers) {
                    Err(error) if outside == Outside::Fails => return Err(error),
                    at => at.ok().and_then(|at| view.position(&at)),
                };
                (Scalar::I64(position.unwrap_or(view.positions()) as i64), Origin::Data)
            }
            Op::List(tensor, part) => (self.list(tensor, part, &integers), Origin::Data),
            Op::Fail(refusal, _) => return Err(refusal.fault(self.program).error(&integers)),
            Op::Stored(tensor, outside) => {
                let view = self.tensors[&tensor].view();
                let is_stored = match self.locate(tensor, view.shape(), &integers) {
                    Err(error) if outside == Outside::Fails => return Err(error),
                    at => at.is_ok_and(|at| view.stored(&at).is_some()),
                };
                (Scalar::Bool(is_stored), if is_stored { Origin::Data } else { Origin::Unstored })
            }
            Op::Absorbing(_) | Op::Repeat(_) | Op::Invoke(..) | Op::Usually => {
                return Err(transformed());
            }
            Op::Cast(dtype) => (scalars[0].cast(dtype), origin),
            Op::Narrow(dtype) => {
                let misfit = |_| {
                    Fault::Overflow(scalars[0].dtype(), dtype)
                        .error(&[scalars[0].to_bits() as i64, 0])
                };
                (Scalar::exactly(dtype, scalars[0].to_i128()).map_err(misfit)?, origin)
            }
            Op::Prim(prim) => (prim.eval(&scalars)?, origin),
            Op::Call(function) => return self.call(function, operands),
            Op::Native(native) => (self.program.natives[native].call(&scalars)?, origin),
            Op::If => (scalars[1], origin),
        };
        Ok(Value { scalar, origin })
    }
}
