//! Keeps integer reductions from wrapping.
//!
//! A sum or a product that starts afresh, or from a literal, is taken in 64 bits. A sum into something
//! narrower is checked. Under `min` or `max`, a sum saturates, since the extreme value stands for infinity.

use rustc_hash::FxHashMap;

use super::functions::Callee;
use super::resolve::Context;
use super::statement::Reducer;
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::ir::{Base, Expr, Function, FunctionId, Op, Step, TensorId};
use crate::tensor::{DType, Scalar};
use crate::world::{ArgType, DefinitionId, Laws, Prim, ScalarType};

/// Whether it is an integer type of fewer than 64 bits.
pub(super) fn is_narrow(dtype: DType) -> bool {
    dtype.is_integer() && dtype.size() < 8
}

/// The type of a fresh sum or product, as in NumPy. A difference needs a sign.
pub(super) fn wide(prim: Prim, dtype: DType) -> DType {
    match dtype {
        DType::U8 | DType::U32 if prim != Prim::Sub => DType::U64,
        _ if is_narrow(dtype) => DType::I64,
        _ => dtype,
    }
}

fn extremes(dtype: DType) -> [Scalar; 2] {
    [f64::NEG_INFINITY, f64::INFINITY].map(|bound| Scalar::from_float(dtype, bound))
}

type Combine<'a, 'w> = &'a dyn Fn(&mut Stager<'w>, &[Item]) -> Flow<Item>;

impl<'w> Stager<'w> {
    /// The primitive of a reducer that is the built-in `add`, `sub` or `mul` at this type.
    pub(super) fn arithmetic_of(&mut self, reducer: &Reducer, dtype: DType) -> Option<Prim> {
        let target = reducer.target()?;
        let Callee::Named(name) = &target.callee else { return None };
        let prim = match &**name {
            "add" => Prim::Add,
            "sub" => Prim::Sub,
            "mul" => Prim::Mul,
            _ => return None,
        };
        let operand = Item::typed(self.program.param(0, dtype));
        let definition = self.definition(target, &[operand.clone(), operand]).ok()??;
        definition.replaced.unwrap_or(definition.overload).is_builtin.then_some(prim)
    }

    /// Calls a built-in operator on scalars, whatever the world has made of its name.
    fn call_builtin(&mut self, name: &str, args: &[Expr], place: &Place) -> Flow<Expr> {
        let (name, args) = (name.into(), Vec::from_iter(args.iter().copied().map(Item::typed)));
        let definition = self.resolve(&name, &Context::builtin(name.clone()), &args)?;
        let result =
            self.apply(&definition.expect("it is built in"), &Item::unit(), args, place)?;
        Ok(self.typed(self.scalar(&result, "a result")?)?)
    }

    fn is_call_of(&self, expr: Expr, name: &str) -> bool {
        let Op::Call(function) = self.program.graph[expr].op else { return false };
        *self.program.functions[function].name == *name
            && (self.program.function_prim(function).is_some()
                || self.provenance.builtins.contains(&function))
    }

    /// Rebuilds the branches at the top of an expression, and the calls of `names` among and below them.
    /// `rebuild` gets each such call with its new operands, and each other node that they use with none.
    fn rebuild_top(
        &mut self,
        root: Expr,
        names: &[&str],
        mut rebuild: impl FnMut(&mut Self, Expr, &[Expr]) -> Flow<Expr>,
    ) -> Flow<Expr> {
        let mut operands = FxHashMap::default();
        let order = self.program.post_order_by([root], |expr, node| {
            let skipped = match node.op {
                Op::If => 1,
                _ if names.iter().any(|name| self.is_call_of(expr, name)) => 0,
                _ => node.args.len(),
            };
            operands.insert(expr, skipped);
            &node.args[skipped..]
        });
        let mut new = FxHashMap::default();
        for expr in order {
            let node = self.program.graph[expr].clone();
            let args: Vec<_> = node.args[operands[&expr]..].iter().map(|arg| new[arg]).collect();
            let rebuilt = match node.op {
                Op::If => self.program.with_args(expr, &[node.args[0], args[0], args[1]]),
                _ => rebuild(self, expr, &args)?,
            };
            new.insert(expr, rebuilt);
        }
        Ok(new[&root])
    }

    /// A term of a sum in `total`. If it is a product of narrow integers, that is taken in 64 bits too.
    pub(super) fn widened_term(&mut self, term: Value, total: DType) -> Flow<Value> {
        let Value::Typed(root) = term else { return Ok(term) };
        let dtype = match (self.program.dtype(root), total) {
            (narrow, _) if !is_narrow(narrow) => return Ok(term),
            (_, DType::I64 | DType::U64) => total,
            (narrow, _) => wide(Prim::Add, narrow),
        };
        let widened = self.rebuild_top(root, &["mul", "square"], |stager, expr, args| {
            let place = stager.program.graph.place(expr).clone();
            match args {
                [] => Ok(stager.program.cast(expr, dtype)),
                _ => stager.call_builtin("mul", &[args[0], args[args.len() - 1]], &place),
            }
        })?;
        // Without a product, a float total takes the narrow value faster.
        Ok(if self.program.graph[widened].args[..] == [root] {
            term
        } else {
            Value::Typed(widened)
        })
    }

    /// An operand of `min` or `max`, in which the sums that `reads` accepts saturate.
    pub(super) fn saturated(&mut self, root: Expr, reads: fn([bool; 2]) -> bool) -> Flow<Expr> {
        let dtype = self.program.dtype(root);
        if !dtype.is_integer() {
            return Ok(root);
        }
        self.rebuild_top(root, &["add"], |stager, expr, args| {
            let (program, &[a, b]) = (&mut stager.program, args) else { return Ok(expr) };
            if !reads([a, b].map(|arg| program.graph[arg].reads)) {
                return Ok(expr);
            }
            let mut pairs = [(a, b), (b, a)].into_iter();
            let Some((other, step)) = pairs.find_map(|(a, b)| Some((a, program.as_const(b)?)))
            else {
                let place = program.graph.place(expr).clone();
                return stager.call_builtin("saturating_add", args, &place);
            };
            // A constant needs room on one side only.
            let rises = step.to_i128() >= 0;
            let room = extremes(dtype)[usize::from(rises)].to_i128() - step.to_i128();
            let [room, step] =
                [Scalar::from_int(dtype, room), step].map(|value| program.constant(value));
            let clamped = program.prim(if rises { Prim::Min } else { Prim::Max }, &[other, room]);
            Ok(program.with_args(expr, &[clamped, step]))
        })
    }

    /// Refuses a plain sum with the gaps of an input whose fill stands for infinity.
    pub(super) fn check_adds_no_infinity(&self, body: Expr) -> Result<()> {
        let program = &self.program;
        let infinite_fill = |mut expr: Expr| {
            while let Op::Cast(_) = program.graph[expr].op {
                expr = program.graph[expr].args[0];
            }
            let data = &program.tensors[program.graph[expr].op.accessed()?];
            let fill = program.as_const(data.fill?).filter(|fill| !fill.is_zero())?;
            extremes(fill.dtype()).contains(&fill).then_some((&data.name, fill))
        };
        if !self.has_integer_fills {
            return Ok(());
        }
        for sum in program.unconditional([body]) {
            if program.dtype(sum).is_integer()
                && self.is_call_of(sum, "add")
                && let Some((name, fill)) =
                    program.graph[sum].args.iter().copied().find_map(infinite_fill)
            {
                return Err(error!(Arithmetic, "`+` would overflow where `{name}` has its fill, {fill}")
                    .at(program.graph.place(sum))
                    .help("write `saturating_add(a, b)`, for which that value is infinite, or else `wrapping_add(a, b)`"));
            }
        }
        Ok(())
    }

    /// An integer or a tensor of them as another integer type. A value that does not fit fails the call.
    pub(super) fn narrowed(&mut self, item: &Item, dtype: DType, place: &Place) -> Result<Item> {
        match *item {
            Item::Scalar(Value::Typed(value)) => {
                Ok(Item::typed(self.program.narrow(value, dtype, place)))
            }
            Item::Tensor(tensor) => Ok(Item::Tensor(self.narrowed_tensor(tensor, dtype, place))),
            _ => self.promote(item, dtype),
        }
    }

    pub(super) fn narrowed_tensor(
        &mut self,
        tensor: TensorId,
        dtype: DType,
        place: &Place,
    ) -> TensorId {
        let data = self.program.tensors[tensor].clone();
        if data.ty.dtype == dtype {
            return tensor;
        }
        let mut copy = self.program.copy(tensor, data.ty.dtype);
        (copy.body, copy.place) = (self.program.narrow(copy.body, dtype, place), place.clone());
        copy.base = Base::Fill(self.program.zero(dtype));
        let (narrow, new) = (copy.tensor, &mut self.program.tensors[copy.tensor]);
        (new.ty.dtype, new.format) = (dtype, data.format);
        self.emit(Step::Define(copy));
        narrow
    }

    /// A reducer on a narrow type that does what `in_i64` does, or fails. It cannot be regrouped.
    pub(super) fn checked_reducer(
        &mut self,
        in_i64: FunctionId,
        dtype: DType,
        place: &Place,
    ) -> FunctionId {
        let program = &mut self.program;
        let operands = [0, 1].map(|at| {
            let param = program.param(at, dtype);
            program.cast(param, DType::I64)
        });
        let result = program.add(Op::Call(in_i64), &operands, place);
        let (body, Function { name, laws, .. }) =
            (program.narrow(result, dtype, place), &program.functions[in_i64]);
        let laws = Laws {
            identity: laws.identity.map(|identity| identity.cast(dtype)),
            ..Laws::default()
        };
        let (name, params) = (format!("checked_{name}").into(), [dtype; 2][..].into());
        program.functions.push(Function {
            name,
            definition: DefinitionId::fresh(),
            params,
            body,
            laws,
        })
    }

    /// One step of a reduction, which `combine` takes on a total and a term of the right types.
    pub(super) fn accumulate(
        &mut self,
        reducer: &Reducer,
        args: &[Item],
        place: &Place,
        combine: Combine<'_, 'w>,
    ) -> Flow<Item> {
        let (total, term) = (&args[0], &args[1]);
        if let (Item::Tuple(totals), Item::Tuple(terms), Some(target)) =
            (total, term, reducer.target())
            && totals.len() == terms.len()
            && self.arithmetic_of(reducer, DType::I32).is_some()
            && self.definition(target, args)?.is_none()
        {
            let pairs =
                totals.iter().zip(&**terms).map(|(total, term)| [total.clone(), term.clone()]);
            let parts = pairs.map(|pair| self.accumulate(reducer, &pair, place, combine));
            return Ok(Item::Tuple(parts.collect::<Flow<_>>()?));
        }
        let Some(dtype) = self.common_type(args) else { return combine(self, args) };
        if dtype == DType::Bool && &*reducer.text.name == "add" {
            let count = self.promote(total, DType::I64)?;
            return combine(self, &[count, term.clone()]);
        }
        let has_narrow = args
            .iter()
            .any(|arg| self.common_type(std::slice::from_ref(arg)).is_some_and(is_narrow));
        let Some(prim) = has_narrow.then(|| self.arithmetic_of(reducer, dtype)).flatten() else {
            return combine(self, args);
        };
        let (&Item::Scalar(start), &Item::Scalar(mut term)) = (total, term) else {
            return match is_narrow(dtype) && prim != Prim::Mul {
                true => self.broadcast(args, place, &|stager, args| {
                    stager.accumulate(reducer, args, place, combine)
                }),
                false => combine(self, args),
            };
        };
        let is_fresh = matches!(self.scalar_type(start), ScalarType::Literal(_));
        if prim == Prim::Mul && !is_fresh {
            return combine(self, args);
        }
        let work = if is_narrow(dtype) { DType::I64 } else { dtype };
        term = self.widened_term(term, work)?;
        let args = [self.promote(total, work)?, self.promote(&Item::Scalar(term), work)?];
        let result = combine(self, &args)?;
        let is_checked =
            is_narrow(dtype) && !is_fresh && self.arg_type(&result) == ArgType::typed(work);
        Ok(if is_checked { self.narrowed(&result, dtype, place)? } else { result })
    }

    /// Adapts the operands of a built-in primitive that takes a step of a reduction which is written out.
    pub(super) fn guard_operands(&mut self, name: &str, args: &mut [Item]) -> Flow<()> {
        match name {
            // In a trial, `s = s + x[i]` after `s = 0`.
            "add" | "sub" if self.common_type(args).is_some_and(is_narrow) => {
                let totals = if name == "add" { args } else { &mut args[..1] };
                for total in
                    totals.iter_mut().filter(|arg| matches!(arg, Item::Scalar(Value::Weak(_))))
                {
                    *total = self.promote(total, DType::I64)?;
                }
            }
            "min" | "max" | "minimum" | "maximum" => {
                let reads = |arg: &Item| matches!(*arg, Item::Scalar(Value::Typed(expr)) if self.program.graph[expr].reads);
                // `min(p[i] + 1, n)` only clamps.
                let test: fn([bool; 2]) -> bool =
                    if args.iter().all(reads) { |[a, b]| a || b } else { |[a, b]| a && b };
                for arg in args {
                    if let Item::Scalar(Value::Typed(expr)) = arg
                        && self.program.graph[*expr].reads
                    {
                        *expr = self.saturated(*expr, test)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
