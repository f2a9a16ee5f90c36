//! Stages calls: finds the overload, and instantiates it for the arguments' types.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Stager, Value};
use crate::error::{Error, Place, Result, error, list};
use crate::ir::{Args, Expr, Function, FunctionId, Op};
use crate::syntax::Name;
use crate::tensor::{DType, Literal};
use crate::world::{self, ArgType, Body, DefinitionId, Laws, Overload, Prim};

/// What an instance knows of an argument. A literal passed to a generic parameter is built
/// into the instance, so that it stays a literal there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Typed(DType),
    Literal(Literal),
}

#[derive(Clone, Copy)]
enum Instance {
    Function(FunctionId),
    Literal(Literal),
}

#[derive(Default)]
pub(super) struct Instances(FxHashMap<(DefinitionId, SmallVec<[Slot; 3]>), Instance>);

impl Stager<'_> {
    pub(super) fn call(&mut self, name: &Name, args: &[Value], place: &Place) -> Result<Value> {
        let types: SmallVec<[ArgType; 3]> = args.iter().map(|&arg| self.arg_type(arg)).collect();
        let overload = self.resolve(name, &types)?;
        self.apply(&overload, args, place)
    }

    /// Like [`Self::call`] for an operator's symbol. As in Python, arithmetic on literals alone
    /// gives a literal.
    pub(super) fn call_symbol(
        &mut self,
        name: &Name,
        args: &[Value],
        place: &Place,
    ) -> Result<Value> {
        let types: SmallVec<[ArgType; 3]> = args.iter().map(|&arg| self.arg_type(arg)).collect();
        let overload = self.resolve(name, &types)?;
        if let Body::Prim(prim) = overload.body
            && let (Value::Literal(a), Value::Literal(b)) = (args[0], args[args.len() - 1])
            && let Some(literal) = fold_literals(prim, a, b)
        {
            return Ok(Value::Literal(literal));
        }
        self.apply(&overload, args, place)
    }

    fn apply(&mut self, overload: &Arc<Overload>, args: &[Value], place: &Place) -> Result<Value> {
        let (mut slots, mut operands) = (SmallVec::new(), Args::new());
        for (&param, &arg) in overload.params.iter().zip(args) {
            if let (None, Value::Literal(literal)) = (param, arg) {
                slots.push(Slot::Literal(literal));
            } else {
                let dtype = param.unwrap_or(self.dtype(arg));
                slots.push(Slot::Typed(dtype));
                operands.push(self.convert(arg, dtype)?);
            }
        }
        match self.instantiate(overload, slots, place)? {
            Instance::Literal(literal) => Ok(Value::Literal(literal)),
            Instance::Function(function) => self.node(Op::Call(function), &operands, place),
        }
    }

    /// The function that a call on `arity` values of one type means.
    pub fn function(
        &mut self,
        name: &Name,
        dtype: DType,
        arity: usize,
        place: &Place,
    ) -> Result<FunctionId> {
        let overload = self.resolve(name, &vec![ArgType::Typed(dtype); arity])?;
        self.function_of(&overload, dtype, place)
    }

    /// An overload, with `dtype` for its generic parameters.
    pub fn function_of(
        &mut self,
        overload: &Arc<Overload>,
        dtype: DType,
        place: &Place,
    ) -> Result<FunctionId> {
        let params: SmallVec<[DType; 3]> =
            overload.params.iter().map(|param| param.unwrap_or(dtype)).collect();
        match self.instantiate(
            overload,
            params.iter().map(|&dtype| Slot::Typed(dtype)).collect(),
            place,
        )? {
            Instance::Function(function) => Ok(function),
            Instance::Literal(literal) => {
                let body = self.typed(Value::Literal(literal))?;
                Ok(self.push_function(overload, params, body))
            }
        }
    }

    fn is_local(&self, overload: &Arc<Overload>) -> bool {
        self.locals
            .get(&overload.name)
            .is_some_and(|all| all.iter().any(|local| local.id == overload.id))
    }

    /// Looks in the kernel's text, then in the caller's namespaces from the inside out.
    fn resolve(&mut self, name: &Name, args: &[ArgType]) -> Result<Arc<Overload>> {
        let caller = self.callers.last().cloned();
        let sees_locals = caller.as_ref().is_none_or(|caller| self.is_local(caller));
        if let Some(locals) = self.locals.get(name).filter(|_| sees_locals) {
            return single(name, args, &world::resolve(locals, args))
                .unwrap_or_else(|| Err(mismatch(name, args, locals)));
        }
        let mut namespace = caller.as_ref().map_or("", |caller| &caller.name);
        while let Some((outer, _)) = namespace.rsplit_once("::") {
            let qualified: Name = format!("{outer}::{name}").into();
            if let Some(found) = single(&qualified, args, self.lookups.resolve(&qualified, args)) {
                return found;
            }
            namespace = outer;
        }
        single(name, args, self.lookups.resolve(name, args))
            .unwrap_or_else(|| Err(self.not_found(name, args)))
    }

    #[cold]
    fn not_found(&self, name: &Name, args: &[ArgType]) -> Error {
        let world = self.lookups.unrecorded();
        if let Some(overloads) = world.get(name) {
            return mismatch(name, args, overloads);
        }
        let error = error!(UnknownOperator, "unknown operator `{name}`");
        let in_other_languages = match &**name {
            "sum" | "mean" | "dot" => Some("a sum is a statement, as in `s += x[i]`"),
            "prod" => Some("a product is a statement, as in `p *= x[i]`"),
            "ln" => Some("the natural logarithm is `log`"),
            _ => None,
        };
        let is_caller = |other: &&Name| self.callers.iter().any(|caller| caller.name == **other);
        let candidates = world
            .names()
            .chain(self.locals.keys())
            .filter(|other| other.len().abs_diff(name.len()) < 2 && !is_caller(other));
        let closest = candidates.map(|other| (strsim::osa_distance(name, other), other)).min();
        match (in_other_languages, closest) {
            (Some(advice), _) => error.help(advice),
            (_, Some((distance, other))) if distance <= name.len() / 3 => {
                error.help(format!("did you mean `{other}`?"))
            }
            _ => error,
        }
    }

    fn instantiate(
        &mut self,
        overload: &Arc<Overload>,
        slots: SmallVec<[Slot; 3]>,
        place: &Place,
    ) -> Result<Instance> {
        let key = (overload.id, slots);
        if let Some(&instance) = self.instances.0.get(&key) {
            return Ok(instance);
        }
        let (mut params, mut operands, mut values) = (SmallVec::new(), Args::new(), Vec::new());
        for &slot in &key.1 {
            values.push(match slot {
                Slot::Literal(literal) => Value::Literal(literal),
                Slot::Typed(dtype) => {
                    operands.push(self.program.param(params.len(), dtype));
                    params.push(dtype);
                    Value::Typed(operands[operands.len() - 1])
                }
            });
        }
        let types = list(values.iter().map(|&value| self.arg_type(value)));
        let body = match &overload.body {
            Body::Prim(prim) => {
                Value::Typed(self.program.add(Op::Prim(*prim), &operands, &Place::Unknown))
            }
            Body::Native(native) => {
                let native = self.program.natives.push(native.clone());
                Value::Typed(self.program.add(Op::Native(native), &operands, &Place::Unknown))
            }
            Body::Refused(advice) => {
                return Err(
                    error!(Type, "`{}` does not take ({types})", overload.name).help(*advice)
                );
            }
            Body::Text(_) if self.callers.iter().any(|caller| caller.id == overload.id) => {
                return Err(error!(
                    Unsupported,
                    "`{}` calls itself, which operators cannot do", overload.name
                ));
            }
            Body::Text(definition) => {
                self.callers.push(overload.clone());
                let body = self.operator_body(definition, &values);
                self.callers.pop();
                body.map_err(|error| {
                    error.called_from(place, format!("in `{}({types})`", overload.name))
                })?
            }
        };
        let instance = match body {
            Value::Literal(literal) => Instance::Literal(literal),
            Value::Typed(body) => Instance::Function(self.push_function(overload, params, body)),
        };
        self.instances.0.insert(key, instance);
        Ok(instance)
    }

    fn push_function(
        &mut self,
        overload: &Overload,
        params: SmallVec<[DType; 3]>,
        body: Expr,
    ) -> FunctionId {
        let dtype = self.program.dtype(body);
        let closed =
            params.len() == overload.params.len() && params.iter().all(|&param| param == dtype);
        let laws = if closed { overload.laws(dtype) } else { Laws::default() };
        let (name, definition) = (overload.name.clone(), overload.id);
        self.program.functions.push(Function { name, definition, params, body, laws })
    }
}

fn single(
    name: &str,
    args: &[ArgType],
    closest: &[Arc<Overload>],
) -> Option<Result<Arc<Overload>>> {
    match closest {
        [] => None,
        [only] => Some(Ok(only.clone())),
        _ => Some(Err(error!(
            Type,
            "`{name}({})` is ambiguous: it fits {}",
            list(args),
            list(closest)
        ))),
    }
}

fn mismatch(name: &str, args: &[ArgType], overloads: &[Arc<Overload>]) -> Error {
    let advice = match (name, args.len()) {
        ("min" | "max", 1) => format!("a reduction is a statement, as in `m {name}= x[i]`"),
        ("bitxor", 2) => "`^` is exclusive or; a power is `pow(x, y)`".into(),
        _ => format!("it is defined for {}", list(overloads)),
    };
    error!(Type, "`{name}` does not take ({})", list(args)).help(advice)
}

/// Exact integer arithmetic, or `f64` arithmetic. `None` leaves the operation to typed values.
fn fold_literals(prim: Prim, a: Literal, b: Literal) -> Option<Literal> {
    match (a, b) {
        (Literal::Bool(_), _) | (_, Literal::Bool(_)) => None,
        (Literal::Int(a), Literal::Int(b)) => fold_integers(prim, a, b).map(Literal::Int),
        _ => prim
            .eval(&[a.to_scalar(DType::F64).ok()?, b.to_scalar(DType::F64).ok()?])
            .ok()
            .map(Literal::from),
    }
}

fn fold_integers(prim: Prim, a: i128, b: i128) -> Option<i128> {
    let exact = match prim {
        Prim::Add => a.checked_add(b)?,
        Prim::Sub => a.checked_sub(b)?,
        Prim::Mul => a.checked_mul(b)?,
        Prim::Div => a.checked_div(b)?,
        Prim::Rem => a.checked_rem(b)?,
        Prim::Neg => a.checked_neg()?,
        Prim::And => a & b,
        Prim::Or => a | b,
        Prim::Xor => a ^ b,
        Prim::Not => !a,
        Prim::Shl => a.checked_mul(2i128.checked_pow(b.try_into().ok()?)?)?,
        Prim::Shr => a.checked_shr(b.try_into().ok()?)?,
        _ => return None,
    };
    // Arithmetic that overflows `i64` wraps like any other. A shift may spell a `u64` mask.
    let fits = |value| i64::try_from(value).is_ok();
    (fits(exact) || !fits(a) || !fits(b) || prim == Prim::Shl).then_some(exact)
}
