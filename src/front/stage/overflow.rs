//! Keeps integer reductions from wrapping, and takes those of half floats in `f32`.
//!
//! A sum or a product that starts afresh, or from a literal, is taken in 64 bits. A sum into something
//! narrower is checked. Under `min` or `max`, a sum saturates, since the extreme value stands for infinity.

use rustc_hash::FxHashMap;

use super::blocks::Open;
use super::functions::Callee;
use super::resolve::Context;
use super::statement::Reducer;
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::ir::{Base, Expr, Function, FunctionId, Op, Program, Step, TensorId};
use crate::tensor::{DType, Scalar};
use crate::world::{ArgType, DefinitionId, Laws, Prim, ScalarType};

/// Whether it is an integer type of fewer than 64 bits.
pub(super) fn is_narrow(dtype: DType) -> bool {
    dtype.is_integer() && dtype.size() < 8
}

/// The operators that are widened with the sum whose term they make up.
const ARITHMETIC: [&str; 11] =
    ["add", "sub", "mul", "neg", "abs", "square", "pow", "power", "min", "max", "where"];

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
        definition.replaced.unwrap_or(definition.overload).is_builtin().then_some(prim)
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

    /// The calls among the arithmetic at the top of a term, each after its operands, and the nodes that they use.
    fn top_of(&self, root: Expr) -> Vec<(Expr, Option<&'static str>)> {
        let name = |expr| ARITHMETIC.into_iter().find(|name| self.is_call_of(expr, name));
        let order = self.program.post_order_by([root], |expr, node| match node.op {
            Op::If => &node.args[1..],
            _ if name(expr).is_some() => &node.args,
            _ => &[],
        });
        order.into_iter().map(|expr| (expr, name(expr))).collect()
    }

    /// The type of a fresh sum or product, as in NumPy. One with a difference in it needs a sign.
    pub(super) fn fresh_type(&self, prim: Prim, term: Value, dtype: DType) -> DType {
        let subtracts =
            |root| self.top_of(root).iter().any(|part| matches!(part.1, Some("sub" | "neg")));
        let is_signed = prim == Prim::Sub || matches!(term, Value::Typed(root) if subtracts(root));
        if dtype.is_half() {
            dtype.computed()
        } else if dtype.is_signed() || is_signed {
            DType::I64
        } else {
            DType::U64
        }
    }

    /// A term of a sum in `total`, whose arithmetic on narrow integers or half floats is done in a type that holds it.
    pub(super) fn widened_term(&mut self, term: Value, total: DType) -> Flow<Value> {
        let Value::Typed(root) = term else { return Ok(term) };
        let narrow = self.program.dtype(root);
        let parts = if is_narrow(narrow) || narrow.is_half() && narrow != total {
            self.top_of(root)
        } else {
            Vec::new()
        };
        if parts.iter().all(|part| part.1.is_none()) {
            return Ok(term);
        }
        // A pure product stays in the type of its sum, so that contractions can be factored.
        let is_product = parts.iter().all(|part| matches!(part.1, None | Some("mul")));
        let dtype = match total {
            DType::I64 | DType::U64 if is_product => total,
            _ if narrow == DType::U8 && self.magnitude(&parts) <= f64::from(i32::MAX) => DType::I32,
            _ => self.fresh_type(Prim::Add, term, narrow),
        };
        let widened = self.rebuild_top(root, &ARITHMETIC, |stager, expr, args| {
            let (node, place) =
                (&stager.program.graph[expr], stager.program.graph.place(expr).clone());
            match (node.op, args) {
                (_, []) if node.dtype == DType::Bool => Ok(expr),
                (Op::Call(function), [_, ..])
                    if &*stager.program.functions[function].name == "where" =>
                {
                    // A literal among its operands is built into it.
                    let body = stager.program.functions[function].body;
                    let params: Vec<_> = node.args.to_vec();
                    let Op::If = stager.program.graph[body].op else {
                        return Ok(stager.program.cast(expr, dtype));
                    };
                    let arms = stager.program.graph[body].args.clone();
                    let [then, otherwise] = [arms[1], arms[2]].map(|arm| {
                        let value = match stager.program.graph[arm].op {
                            Op::Param(at, _) => args[at],
                            _ => stager.program.bind(arm, &params),
                        };
                        stager.program.cast(value, dtype)
                    });
                    Ok(stager.program.fold(Op::If, &[params[0], then, otherwise], &place))
                }
                (Op::Call(function), [_, ..]) => stager.call_builtin(
                    &stager.program.functions[function].name.clone(),
                    args,
                    &place,
                ),
                _ => Ok(stager.program.cast(expr, dtype)),
            }
        })?;
        Ok(Value::Typed(widened))
    }

    /// A bound on all values in a term of `u8`.
    fn magnitude(&self, parts: &[(Expr, Option<&str>)]) -> f64 {
        let mut bounds: FxHashMap<Expr, f64> = FxHashMap::default();
        for &(expr, name) in parts {
            let args = Vec::from_iter(
                self.program.graph[expr].args.iter().filter_map(|arg| bounds.get(arg).copied()),
            );
            let bound = match name {
                Some("add" | "sub") => args[0] + args[1],
                Some("mul" | "square") => args[0] * args[args.len() - 1],
                Some("pow" | "power") => args[0].powf(args[1]),
                _ if let Some(value) = self.program.as_const(expr) => value.to_f64(),
                _ => args.into_iter().fold(255.0, f64::max),
            };
            bounds.insert(expr, bound);
        }
        bounds.into_values().fold(0.0, f64::max)
    }

    /// An operand of `min` or `max`, in which the sums that `reads` accepts saturate.
    pub(super) fn saturated(&mut self, root: Expr, reads: fn([bool; 2]) -> bool) -> Flow<Expr> {
        let dtype = self.program.dtype(root);
        if !dtype.is_integer() {
            return Ok(root);
        }
        self.rebuild_top(root, &["add", "sub"], |stager, expr, args| {
            let &[a, b] = args else { return Ok(expr) };
            if !stager.is_call_of(expr, "add")
                || !reads([a, b].map(|arg| stager.program.graph[arg].reads))
            {
                return Ok(stager.program.with_args(expr, args));
            }
            let [a, b] = [a, b].map(|arg| stager.still_infinite(arg));
            let (program, args) = (&mut stager.program, &[a, b]);
            let mut pairs = [(a, b), (b, a)].into_iter();
            // A small step that is not negative needs room only above.
            if let Some((other, step)) =
                pairs.clone().find(|pair| is_small_choice(program, &stager.open, pair.1))
            {
                let top = program.constant(extremes(dtype)[1]);
                let room = program.prim(Prim::Sub, &[top, step]);
                let clamped = program.prim(Prim::Min, &[other, room]);
                return Ok(program.with_args(expr, &[clamped, step]));
            }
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

    /// The read behind an expression and its casts, and its tensor's fill, if that is an integer which stands for infinity.
    fn infinite_fill(&self, mut read: Expr) -> Option<(Expr, Scalar)> {
        let program = &self.program;
        while let Op::Cast(_) = program.graph[read].op {
            read = program.graph[read].args[0];
        }
        let fill = program.as_const(program.tensors[program.graph[read].op.accessed()?].fill?)?;
        (fill.dtype().is_integer() && !fill.is_zero() && extremes(fill.dtype()).contains(&fill))
            .then_some((read, fill))
    }

    /// Where such a read has been cast to a wider type, its fill becomes the infinity of that.
    fn still_infinite(&mut self, value: Expr) -> Expr {
        let Some((read, fill)) = self.infinite_fill(value).filter(|found| found.0 != value) else {
            return value;
        };
        let infinity = extremes(self.program.dtype(value))[usize::from(fill.to_i128() > 0)];
        let [fill, infinity] = [fill, infinity].map(|scalar| self.program.constant(scalar));
        let is_fill = self.program.prim(Prim::Eq, &[read, fill]);
        self.program.fold(Op::If, &[is_fill, infinity, value], &Place::Unknown)
    }

    /// Refuses a plain sum with the gaps of an input whose fill stands for infinity.
    pub(super) fn check_adds_no_infinity(&self, body: Expr) -> Result<()> {
        let program = &self.program;
        if !self.has_integer_fills {
            return Ok(());
        }
        for sum in program.unconditional([body]) {
            if self.is_call_of(sum, "add")
                && let Some((read, fill)) =
                    program.graph[sum].args.iter().find_map(|&arg| self.infinite_fill(arg))
                && let Some(tensor) = program.graph[read].op.accessed()
            {
                let name = &program.tensors[tensor].name;
                return Err(error!(Arithmetic, "`+` would take the fill of `{name}`, {fill}, for an ordinary number")
                    .at(program.graph.place(sum))
                    .with_help("write `saturating_add(a, b)` on operands of one type, for which that value is infinite, or else `wrapping_add(a, b)`"));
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

    /// What `min=` or `argmin=` takes, with the value that it compares saturated.
    pub(super) fn saturated_term(&mut self, term: &Item) -> Flow<Item> {
        let mut parts = term.parts().to_vec();
        if let Some(Item::Scalar(Value::Typed(value))) = parts.first_mut() {
            *value = self.saturated(*value, |[a, b]| a || b)?;
        }
        Ok(if let Item::Tuple(_) = term { Item::Tuple(parts.into()) } else { parts.remove(0) })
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
        if reducer.selects() {
            let term = self.saturated_term(term)?;
            return combine(self, &[total.clone(), term]);
        }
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
        // An element keeps the type of its tensor.
        if let (&Item::Scalar(start), &Item::Scalar(term)) = (total, term)
            && self.dtype(term).is_half()
            && !matches!(start, Value::Typed(start) if self.program.graph[start].reads)
            && self.arithmetic_of(reducer, dtype).is_some()
        {
            let work = dtype.promote(DType::F32);
            let term = self.widened_term(term, work)?;
            let args = [self.promote(total, work)?, self.promote(&Item::Scalar(term), work)?];
            return combine(self, &args);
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
            "add" | "sub"
                if let Some(dtype) = self.common_type(args)
                    && (is_narrow(dtype) || dtype.is_half()) =>
            {
                let totals = if name == "add" { args } else { &mut args[..1] };
                for total in
                    totals.iter_mut().filter(|arg| matches!(arg, Item::Scalar(Value::Weak(_))))
                {
                    *total = self.promote(
                        total,
                        if dtype.is_half() { dtype.computed() } else { DType::I64 },
                    )?;
                }
            }
            // The test of a relaxation, as in `d[u] + w[e] < d[v]`. One like `a + b < a` looks for a carry.
            "lt" | "le" | "gt" | "ge" => {
                if let [Item::Scalar(Value::Typed(a)), Item::Scalar(Value::Typed(b))] = args
                    && [(*a, *b), (*b, *a)].iter().all(|&(side, other)| {
                        self.program.graph[side].reads
                            && !self.program.graph[side].args.contains(&other)
                    })
                {
                    for side in [a, b] {
                        *side = self.saturated(*side, |[a, b]| a || b)?;
                    }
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

/// Whether an integer is one of two constants that are not negative, as a cost of 0 or 1 is.
fn is_small_choice(program: &Program, open: &[Open], step: Expr) -> bool {
    let is_natural = |value: Expr| {
        program
            .as_const(value)
            .is_some_and(|value| (0..=i128::from(u8::MAX)).contains(&value.to_i128()))
    };
    let node = &program.graph[step];
    match node.op {
        Op::Cast(_) => program.dtype(node.args[0]) == DType::Bool,
        Op::If => node.args[1..].iter().all(|&arm| is_natural(arm)),
        // It has been defined just before, if at all in this block.
        Op::Read(scalar) => {
            open.last().into_iter().flat_map(|block| block.steps.iter().rev().take(8)).any(
                |defining| match defining {
                    Step::Branch(branch) => {
                        branch.results.iter().position(|&result| result == scalar).is_some_and(
                            |at| branch.arms.iter().all(|arm| is_natural(arm.results[at])),
                        )
                    }
                    _ => defining.as_scalar().is_some_and(|named| {
                        named.tensor == scalar
                            && named.reducer.is_none()
                            && is_small_choice(program, open, named.body)
                    }),
                },
            )
        }
        _ => false,
    }
}
