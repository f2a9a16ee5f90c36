//! Stages a call by name. What no overload takes whole is taken element by element.

use super::functions::{Callee, Target};
use super::resolve::mismatch;
use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, Result, error, list};
use crate::fault::Fault;
use crate::front::syntax::Name;
use crate::ir::{Args, Op, TensorId};
use crate::tensor::Format;
use crate::world::{self, Arg, ArgType, Body, ParamElement, ParamType, Params};

impl Stager<'_> {
    /// What a name means here.
    pub(super) fn target(&self, name: &Name) -> Target {
        Target {
            callee: Callee::Named(name.clone()),
            context: self.frame().context.clone(),
            signature: None,
        }
    }

    pub(super) fn call(&mut self, name: &Name, args: &[Item], place: &Place) -> Flow<Item> {
        self.call_target(&self.target(name), &Item::unit(), args, place)
    }

    /// The definition of a target that takes these arguments as they are.
    pub(super) fn definition(
        &mut self,
        target: &Target,
        args: &[Item],
    ) -> Result<Option<Definition>> {
        match &target.callee {
            Callee::Named(name) => self.resolve(name, &target.context, args),
            Callee::Derived(_) => Ok(None),
            Callee::Local(id) => {
                let (definition, types) =
                    (self.local_definition(*id, &target.context), self.arg_types(args));
                Ok(world::resolve(std::slice::from_ref(&definition.overload), &types)
                    .first()
                    .map(|_| definition))
            }
        }
    }

    pub(super) fn arg_types(&self, args: &[Item]) -> Vec<ArgType> {
        args.iter().map(|arg| self.arg_type(arg)).collect()
    }

    #[cold]
    pub(super) fn refusal(&self, target: &Target, args: &[Item]) -> crate::error::Error {
        match &target.callee {
            Callee::Named(name) => self.not_found(name, &target.context, args),
            Callee::Derived(_) => error!(Type, "a derivative cannot stand here"),
            Callee::Local(id) => {
                let overload = self.local_definition(*id, &target.context).overload;
                mismatch(&overload.name.clone(), &self.arg_types(args), &[overload])
            }
        }
    }

    pub(super) fn call_target(
        &mut self,
        target: &Target,
        captures: &Item,
        args: &[Item],
        place: &Place,
    ) -> Flow<Item> {
        if let Callee::Derived(derived) = &target.callee {
            return self.call_derived(derived, captures, args, place);
        }
        if let Some(mut definition) = self.definition(target, args)? {
            let mut args = args.to_vec();
            if definition.replaced.as_ref().unwrap_or(&definition.overload).is_builtin() {
                let (name, types) = (definition.overload.name.clone(), self.arg_types(&args));
                if let Some(result) = self.beyond_types(&definition, &mut args)? {
                    return Ok(result);
                }
                self.guard_operands(&name, &mut args)?;
                if self.arg_types(&args) != types {
                    definition = self
                        .definition(target, &args)?
                        .ok_or_else(|| self.refusal(target, &args))?;
                }
                // Rounding an integer shows that it is taken for a real number.
                if let ("floor" | "ceil" | "round" | "rint", &[Item::Scalar(Value::Typed(value))]) =
                    (&*name, &args[..])
                {
                    self.provenance.note_promotion(value);
                }
            }
            let converted = self.converted(&definition, &args)?;
            return self.with_rules(&definition, &args, converted, place, &|stager, args| {
                stager.apply(&definition, captures, args, place)
            });
        }
        let definition =
            self.for_elements(target, args)?.ok_or_else(|| self.refusal(target, args))?;
        let each =
            |stager: &mut Self, args: &[Item]| stager.call_target(target, captures, args, place);
        match tuple_len(args) {
            Some(len) => Ok(Item::tuple(
                (0..len).map(|at| each(self, &elements_at(args, at))).collect::<Flow<Vec<_>>>()?,
            )?),
            None => self.with_rules(&definition, args, args.to_vec(), place, &|stager, args| {
                stager.broadcast(&args, place, &each)
            }),
        }
    }

    /// The definition of a target that takes the elements of the tuples and tensors among the arguments.
    fn for_elements(&mut self, target: &Target, args: &[Item]) -> Result<Option<Definition>> {
        let elements = match tuple_len(args) {
            Some(len) => elements_at(args, len - 1),
            None => {
                let element = |arg: &Item| match *arg {
                    Item::Tensor(tensor) => {
                        Item::typed(self.program.zero(self.program.tensors[tensor].ty.dtype))
                    }
                    _ => arg.clone(),
                };
                args.iter().map(element).collect()
            }
        };
        if elements == args {
            return Ok(None);
        }
        self.definition(target, &elements)?
            .map_or_else(|| self.for_elements(target, &elements), |found| Ok(Some(found)))
    }

    /// Maps over the tensors among the arguments, whose last axes line up.
    pub(super) fn broadcast(
        &mut self,
        args: &[Item],
        place: &Place,
        each: &dyn Fn(&mut Self, &[Item]) -> Flow<Item>,
    ) -> Flow<Item> {
        let tensors: Vec<_> = args
            .iter()
            .filter_map(|arg| if let Item::Tensor(tensor) = arg { Some(*tensor) } else { None })
            .collect();
        let data = |tensor: TensorId| &self.program.tensors[tensor];
        let widest = tensors
            .iter()
            .rev()
            .copied()
            .max_by_key(|&tensor| data(tensor).ty.rank())
            .expect("a tensor is among them");
        let shape = data(widest).shape.clone();
        for tensor in tensors {
            let (name, actual_shape) = (
                self.program.tensors[tensor].name.clone(),
                self.program.tensors[tensor].shape.clone(),
            );
            for (axis, (&actual, &extent)) in
                actual_shape.iter().zip(&shape[shape.len() - actual_shape.len()..]).enumerate()
            {
                self.require(
                    [actual, extent],
                    || Fault::Shape(format!("axis {axis} of `{name}`")),
                    place,
                );
            }
        }
        let ranges = self.program.axes(&shape);
        let indices: Vec<_> = ranges.iter().map(|range| range.index).collect();
        let (value, _) = self.at_points(&indices, place, &|stager, point| {
            let element = |arg: &Item| match *arg {
                Item::Tensor(tensor) => stager.read(
                    tensor,
                    &point[point.len() - stager.program.tensors[tensor].ty.rank()..],
                    None,
                    place,
                ),
                _ => Ok(arg.clone()),
            };
            let elements = args.iter().map(element).collect::<Result<Vec<_>>>()?;
            each(stager, &elements)
        })?;
        let name = "(value)".into();
        Ok(value.map(&mut |part| -> Result<Item> {
            let body = self.typed(self.scalar(part, "an element")?)?;
            self.check_adds_no_infinity(body)?;
            Ok(Item::Tensor(self.map_over(&name, ranges.clone(), body)))
        })?)
    }

    /// The arguments, promoted to the types that a definition takes.
    pub(super) fn converted(
        &mut self,
        definition: &Definition,
        args: &[Item],
    ) -> Result<Vec<Item>> {
        let mut args = args.to_vec();
        for overload in definition.replaced.iter().chain([&definition.overload]) {
            let given = args.clone();
            for (param, arg) in overload.params.iter().zip(&mut args) {
                *arg = self.converted_one(&overload.params, &given, param, arg)?;
            }
        }
        Ok(args)
    }

    fn converted_one(
        &mut self,
        params: &Params,
        all: &[Item],
        param: &ParamType,
        arg: &Item,
    ) -> Result<Item> {
        let dtype = match *param {
            ParamType::Array(ParamElement::Known(dtype), _) => Some(dtype),
            ParamType::Array(ParamElement::Generic(position), _) => {
                params.generic(position, &self.arg_types(all))
            }
            ParamType::Tuple(ref types) => {
                let parts = types
                    .iter()
                    .zip(arg.parts())
                    .map(|(ty, part)| self.converted_one(params, all, ty, part));
                return Ok(Item::Tuple(parts.collect::<Result<_>>()?));
            }
            _ => None,
        };
        dtype.map_or(Ok(arg.clone()), |dtype| self.promote(arg, dtype))
    }

    /// Calls a definition on arguments that have its types.
    pub(super) fn apply(
        &mut self,
        definition: &Definition,
        captures: &Item,
        args: Vec<Item>,
        place: &Place,
    ) -> Flow<Item> {
        match self.is_differentiating() {
            true => self.apply_with_rule(definition, captures, args, place),
            false => self.apply_plainly(definition, captures, args, place),
        }
    }

    /// Like [`Self::apply`], without a look at the definition's derivative.
    pub(super) fn apply_plainly(
        &mut self,
        definition: &Definition,
        captures: &Item,
        args: Vec<Item>,
        place: &Place,
    ) -> Flow<Item> {
        let overload = &definition.overload;
        match &overload.body {
            Body::Prim(_) | Body::Native(_) => {
                let operands = args
                    .iter()
                    .map(|arg| self.typed(self.scalar(arg, "an operand")?))
                    .collect::<Result<Args>>()?;
                let function = self.primitive(overload);
                Ok(Item::typed(self.node(Op::Call(function), &operands, place)?))
            }
            Body::Library(factorisation) => Ok(self.factorise(*factorisation, &args, place)?),
            Body::TaskLocal => Ok(self.task_local(place)?),
            Body::Derivative(kind) => self.derivative_call(*kind, &args, place),
            Body::Rule(..) => unreachable!("no text can name a rule"),
            Body::Refused(advice) => Err(error!(
                Type,
                "`{}` does not take ({})",
                overload.name,
                list(self.arg_types(&args))
            )
            .with_help(*advice)
            .into()),
            Body::Text(_) | Body::Unit(_) | Body::Staged(_) | Body::Written(_) => {
                let Some(body) = &overload.computed_by else {
                    return self.instantiate(definition, captures, args, place);
                };
                let args: Vec<_> =
                    args.iter().map(|arg| self.named(&"argument".into(), arg)).collect();
                let like = self.instantiate(definition, captures, args.clone(), place)?;
                self.call_tensor_fn(body, args, &like, place)
            }
        }
    }

    /// An argument as a generator sees it.
    pub(super) fn described(&self, item: &Item) -> Arg {
        match *item {
            Item::Scalar(Value::Literal(literal, _)) => Arg::Constant(literal),
            Item::Scalar(value) => Arg::Scalar(self.dtype(value)),
            Item::Tensor(tensor) => {
                let (data, is_input) = (&self.program.tensors[tensor], self.is_input(tensor));
                let sparse = data.ty.storage.as_ref().map(|storage| storage.outline());
                let format = sparse.or_else(|| is_input.then(Format::dense));
                Arg::Tensor { dtype: data.ty.dtype, rank: data.ty.rank(), format }
            }
            Item::Tuple(ref parts) => {
                Arg::Tuple(parts.iter().map(|part| self.described(part)).collect())
            }
            _ => Arg::Function,
        }
    }

    pub(super) fn is_input(&self, tensor: TensorId) -> bool {
        self.program.inputs.last().is_some_and(|last| tensor <= last.0)
    }
}

/// The length of the tuples among the arguments, if there are some and all have it.
fn tuple_len(args: &[Item]) -> Option<usize> {
    let mut lengths = args
        .iter()
        .filter_map(|arg| if let Item::Tuple(parts) = arg { Some(parts.len()) } else { None });
    lengths.next().filter(|&first| first > 0 && lengths.all(|len| len == first))
}

fn elements_at(args: &[Item], at: usize) -> Vec<Item> {
    args.iter()
        .map(|arg| if let Item::Tuple(parts) = arg { parts[at].clone() } else { arg.clone() })
        .collect()
}
