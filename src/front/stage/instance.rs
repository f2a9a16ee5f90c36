//! Stages a call of a function that is written in the language.
//!
//! One on scalars is staged once for each set of types. If it has only scalars and branches, it
//! becomes functions of the IR, and otherwise, if it is long, a routine. One that calls itself
//! becomes a routine too. All others are staged anew at each call, where extents and formats are known.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::blocks::{Arm, Exit};
use super::join::{Edge, Ty};
use super::loops::MAX_PASSES;
use super::provenance::BodyId;
use super::resolve::{Context, Mask};
use super::{Definition, Flow, Item, Stager, Stop, Value};
use crate::error::{Place, Result, error, list};
use crate::front::syntax::FnDef;
use crate::ir::{
    Block, Call, Callee, FunctionId, Op, Operand, Routine, RoutineId, Step, TensorId, each_step,
    is_flat,
};
use crate::tensor::{DType, TensorType};
use crate::world::{self, Body, DefinitionId, Overload, ScalarType};

/// A function on scalars with more steps is not inlined.
const MOST_INLINED: usize = 200;

/// All that the body of a call depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct InstanceKey {
    function: *const FnDef,
    pub context: Context,
    pub mask: Mask,
    /// The captures, and then the arguments. A literal is built in, so that it stays a literal.
    inputs: Ty,
}

#[derive(Clone)]
enum Instance {
    /// One for each scalar of the result.
    Functions(Ty, Vec<FunctionId>),
    Routine(Ty, RoutineId),
    Inlined,
}

#[derive(Default)]
pub(super) struct Instances {
    known: FxHashMap<InstanceKey, Instance>,
    /// The keys in the order in which they were added.
    order: Vec<InstanceKey>,
    /// Where the promotions inside each are noted.
    bodies: FxHashMap<InstanceKey, BodyId>,
    pub primitives: FxHashMap<DefinitionId, FunctionId>,
}

impl Instances {
    fn insert(&mut self, key: &InstanceKey, instance: Instance) {
        self.known.insert(key.clone(), instance);
        self.order.push(key.clone());
    }

    fn truncate(&mut self, len: usize) {
        self.order.drain(len..).for_each(|key| _ = self.known.remove(&key));
    }
}

/// One call.
pub(super) struct Site<'a> {
    /// The operator, whose properties hold of the function.
    pub overload: &'a Overload,
    pub function: Arc<FnDef>,
    pub key: InstanceKey,
    pub place: &'a Place,
}

impl Stager<'_> {
    /// What an instance knows of a value that it takes or gives. A routine takes row-major tensors,
    /// so any other input is built in, which spares a copy.
    fn instance_type(&self, item: &Item) -> Ty {
        Ty::of(item, &|leaf| match *leaf {
            Item::Scalar(Value::Literal(literal, _)) => Ty::Fixed(Item::literal(literal)),
            Item::Scalar(Value::Weak(_)) => Ty::Fixed(leaf.clone()),
            Item::Tensor(tensor) => match &self.program.tensors[tensor].ty {
                ty if *ty == TensorType::row_major(ty.dtype, ty.rank()) => self.shapeless(leaf),
                _ => Ty::Fixed(leaf.clone()),
            },
            _ => self.shapeless(leaf),
        })
    }

    /// The text that a definition stands for with these arguments, and the context of that text.
    fn text_of(
        &mut self,
        definition: &Definition,
        args: &mut Vec<Item>,
        place: &Place,
    ) -> Result<(Arc<FnDef>, Context)> {
        let (overload, name) = (&definition.overload, &definition.overload.name);
        let unit = match &overload.body {
            Body::Text(function) => return Ok((function.clone(), definition.context.clone())),
            Body::Unit(unit) => unit.clone(),
            Body::Written(writer) => writer.unit(
                name,
                &Vec::from_iter(args.iter().map(|arg| self.described(arg))),
                place,
            )?,
            Body::Staged(generator) => generator.unit(
                name,
                args.iter().map(|arg| self.described(arg)).collect(),
                &mut self.lookups,
            )?,
            _ => unreachable!("{overload} has no text"),
        };
        let defined = self.unit_as(&unit, definition)?;
        let types: Vec<_> = args.iter().map(|arg| self.arg_type(arg)).collect();
        if world::resolve(std::slice::from_ref(&defined.overload), &types).is_empty() {
            return Err(error!(
                Type,
                "`{name}` is called with ({}), but its generator gave a function of ({})",
                list(types),
                defined.overload.params
            ));
        }
        *args = self.converted(&defined, args)?;
        Ok((unit.entry.clone(), defined.context))
    }

    pub(super) fn instantiate(
        &mut self,
        definition: &Definition,
        captures: &Item,
        mut args: Vec<Item>,
        place: &Place,
    ) -> Flow<Item> {
        let (function, context) = self.text_of(definition, &mut args, place)?;
        let mut inputs = Item::Tuple([captures.clone()].into_iter().chain(args).collect());
        let mut key = InstanceKey {
            function: Arc::as_ptr(&function),
            context,
            mask: self.mask_inside(definition),
            inputs: self.instance_type(&inputs),
        };
        // A literal that changes from one level of a recursion to the next is a value like any other.
        let mut callers = self.frames.iter().rev().filter_map(|frame| frame.key.as_ref());
        if let Some(caller) = callers.find(|caller| {
            caller.function == key.function && are_alike(&caller.inputs, &key.inputs)
        }) {
            inputs = self.unspecialised(&inputs, &caller.inputs.clone())?;
            key.inputs = self.instance_type(&inputs);
        }
        let site = Site { overload: &definition.overload, function, key, place };
        let known = self.instances.known.get(&site.key).cloned();
        if !matches!(known, Some(Instance::Routine(..)))
            && let Some(depth) =
                self.frames.iter().position(|frame| frame.key.as_ref() == Some(&site.key))
        {
            return Err(Stop::Recursion(depth));
        }
        let (depth, steps, extents) = (
            self.frames.len(),
            self.open.last().map_or(0, |open| open.steps.len()),
            self.extents.clone(),
        );
        let instance = match known {
            Some(known) => Ok(known),
            None if site.key.inputs.has_tensor() => Ok(Instance::Inlined),
            None => self.scalar_instance(&site),
        };
        let result =
            match instance.and_then(|instance| self.use_instance(&site, &instance, &inputs)) {
                Err(Stop::Recursion(at_depth)) if at_depth == depth => {
                    self.open.last_mut().expect("a block is open").steps.truncate(steps);
                    self.extents = extents;
                    self.recursive_instance(&site)
                        .and_then(|instance| self.use_instance(&site, &instance, &inputs))
                }
                result => result,
            };
        match result? {
            Item::Never => Err(self.leave(Exit::Return)),
            item => Ok(item),
        }
    }

    /// Stages the body of a definition here, so that its result is no call.
    pub(super) fn inlined(&mut self, definition: &Definition, mut args: Vec<Item>) -> Flow<Item> {
        let (function, context) = self.text_of(definition, &mut args, &Place::Unknown)?;
        let inputs = Item::Tuple([Item::unit()].into_iter().chain(args).collect());
        let (mask, types) = (self.mask_inside(definition), self.instance_type(&inputs));
        let key = InstanceKey { function: Arc::as_ptr(&function), context, mask, inputs: types };
        if let Some(depth) = self.frames.iter().position(|frame| frame.key.as_ref() == Some(&key)) {
            return Err(Stop::Recursion(depth));
        }
        let place = &function.name.place.clone();
        match self.enter(&Site { overload: &definition.overload, function, key, place }, &inputs)? {
            Item::Never => Err(Stop::Left),
            item => Ok(item),
        }
    }

    fn unspecialised(&mut self, item: &Item, outer: &Ty) -> Result<Item> {
        Ok(match (item, outer) {
            (_, Ty::Fixed(same)) if same == item => item.clone(),
            (&Item::Scalar(value @ (Value::Literal(..) | Value::Weak(_))), _) => {
                let outer = if let Ty::Scalar(dtype) = outer { *dtype } else { DType::Bool };
                self.promote(
                    item,
                    ScalarType::common(&[ScalarType::Typed(outer), self.scalar_type(value)]),
                )?
            }
            (Item::Tuple(parts), Ty::Tuple(types)) => Item::Tuple(
                parts
                    .iter()
                    .zip(types)
                    .map(|(part, ty)| self.unspecialised(part, ty))
                    .collect::<Result<_>>()?,
            ),
            (Item::Function(choice), Ty::Function(types)) => {
                let cases = choice.cases.iter().zip(types).map(|((target, captures), ty)| {
                    Ok((target.clone(), self.unspecialised(captures, &ty.1)?))
                });
                Item::Function(
                    super::item::Choice { tag: choice.tag, cases: cases.collect::<Result<_>>()? }
                        .into(),
                )
            }
            _ => item.clone(),
        })
    }

    fn use_instance(&mut self, site: &Site<'_>, instance: &Instance, inputs: &Item) -> Flow<Item> {
        let mut args = Vec::new();
        if !matches!(instance, Instance::Inlined) {
            self.pack(inputs, &site.key.inputs, &mut args)?;
            self.provenance.note_call(self.instances.bodies[&site.key], &args);
        }
        match instance {
            Instance::Inlined => self.enter(site, inputs),
            Instance::Functions(result, functions) => {
                let calls = functions
                    .iter()
                    .map(|&function| self.node(Op::Call(function), &args, site.place))
                    .collect::<Result<_>>()?;
                Ok(self.assemble(result, calls))
            }
            Instance::Routine(result, routine) => {
                let steps = &self.program.routines[*routine].body.steps;
                // One that is still being staged has no steps yet.
                let may_yield = steps.is_empty()
                    || self.program.meeting(steps, |callee| callee == Callee::Yield).is_some();
                self.yields += usize::from(may_yield);
                let shared = self.program.routines[*routine].params[args.len()..].to_vec();
                args.extend(shared.into_iter().map(|operand| self.program.operand_value(operand)));
                let mut results = Vec::new();
                let item = self.receive(&site.overload.name, result, &mut results);
                self.emit(Step::Call(Call {
                    callee: Callee::Routine(*routine),
                    args,
                    results,
                    place: site.place.clone(),
                }));
                Ok(item)
            }
        }
    }

    fn push_routine(
        &mut self,
        site: &Site<'_>,
        params: &[TensorId],
        is_recursive: bool,
    ) -> RoutineId {
        let mut shared = Vec::new();
        site.key.inputs.any(&mut |leaf| {
            shared.extend(if let Ty::Fixed(Item::Tensor(input)) = leaf {
                Some(Operand::Value(*input))
            } else {
                None
            });
            false
        });
        let params = params
            .iter()
            .copied()
            .map(Operand::Value)
            .chain(self.program.with_shapes(shared))
            .collect();
        self.program.routines.push(Routine {
            name: site.overload.name.clone(),
            params,
            body: Block::default(),
            is_recursive,
        })
    }

    fn instance_body(&mut self, site: &Site<'_>, inputs: &Item, params: &[TensorId]) -> Flow<Arm> {
        let body = self.provenance.new_body(params);
        self.instances.bodies.insert(site.key.clone(), body);
        let outer = std::mem::replace(&mut self.provenance.current, body);
        let arm = self.isolated(|stager| stager.enter(site, inputs));
        self.provenance.current = outer;
        arm
    }

    fn scalar_instance(&mut self, site: &Site<'_>) -> Flow<Instance> {
        let mut params = Vec::new();
        let inputs = self.receive(&"argument".into(), &site.key.inputs, &mut params);
        let arm = self.instance_body(site, &inputs, &params)?;
        let (result, mut size) = (self.instance_type(&arm.value), 0);
        each_step(&arm.steps, &mut |_| size += 1);
        let mut instance = Instance::Inlined;
        if !result.has_tensor() {
            let is_plain = inputs.parts()[0] == Item::unit()
                && inputs.parts()[1..].iter().all(|arg| matches!(arg, Item::Scalar(_)));
            let (arity, block) = (
                if is_plain { inputs.parts().len() - 1 } else { usize::MAX },
                self.finished(arm, &result)?,
            );
            // Flattening fails if the branches nest too deeply for one expression.
            let is_flat = block.steps.iter().all(|step| is_flat(&self.program, step));
            let functions = is_flat.then(|| {
                self.functions(site.overload, &params, arity, block.clone(), &result, site.place)
                    .ok()
            });
            if let Some(functions) = functions.flatten() {
                instance = Instance::Functions(result, functions);
            } else if is_flat || size > MOST_INLINED {
                let routine = self.push_routine(site, &params, false);
                self.program.routines[routine].body = block;
                instance = Instance::Routine(result, routine);
            }
        }
        self.instances.insert(&site.key, instance.clone());
        Ok(instance)
    }

    /// At first the inner calls are taken never to return. The type of the result then widens until
    /// it holds what the body gives.
    fn recursive_instance(&mut self, site: &Site<'_>) -> Flow<Instance> {
        let (mut result, name) = (Ty::NEVER, &site.overload.name);
        for _ in 0..MAX_PASSES {
            let (mark, first, mut params) =
                (self.instances.order.len(), self.program.tensors.next_key(), Vec::new());
            let inputs = self.receive(&"argument".into(), &site.key.inputs, &mut params);
            let routine = self.push_routine(site, &params, true);
            self.instances.insert(&site.key, Instance::Routine(result.clone(), routine));
            let arm = self.instance_body(site, &inputs, &params);
            let arm = arm.inspect_err(|_| self.instances.truncate(mark))?;
            let given = Ty::of(&arm.value, &|leaf| self.shapeless(leaf));
            let Some(wider) =
                self.join(&result, &given, &Edge { first, extents: [&arm.extents; 2] })
            else {
                break;
            };
            if wider == Ty::NEVER {
                self.instances.truncate(mark);
                // It may be waiting for the type of an outer recursion.
                if self
                    .frames
                    .iter()
                    .flat_map(|frame| self.instances.known.get(frame.key.as_ref()?))
                    .any(|instance| matches!(instance, Instance::Routine(Ty::NEVER, _)))
                {
                    return Ok(Instance::Functions(Ty::NEVER, Vec::new()));
                }
                return Err(error!(
                    Limit,
                    "`{name}` calls itself on every path, so it would never return"
                )
                .into());
            }
            if wider == result && !wider.is_weak() {
                self.program.routines[routine].body = self.finished(arm, &result)?;
                return Ok(Instance::Routine(result, routine));
            }
            self.instances.truncate(mark);
            if std::mem::replace(&mut result, wider) == result {
                result.harden();
            }
        }
        Err(error!(
            Type,
            "the type of the result of `{name}` changes with the depth of its recursion"
        )
        .into())
    }
}

/// Whether two types differ at most in their literals.
fn are_alike(a: &Ty, b: &Ty) -> bool {
    match (a, b) {
        (Ty::Fixed(Item::Scalar(_)), Ty::Fixed(Item::Scalar(_)) | Ty::Scalar(_))
        | (Ty::Scalar(_), Ty::Fixed(Item::Scalar(_))) => true,
        (Ty::Tuple(a), Ty::Tuple(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_alike(a, b))
        }
        (Ty::Function(a), Ty::Function(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && are_alike(&a.1, &b.1))
        }
        _ => a == b,
    }
}
