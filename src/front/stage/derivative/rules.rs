//! Finds and stages the rules for derivatives.
//!
//! Under a derivative, a call of an operator that has a rule stays visible in the IR. One with partial
//! derivatives becomes a function, and one with a pullback is followed by a marker. A rule is staged
//! only when it is needed, since it may call operators whose rules call it.

use rustc_hash::FxHashMap;

use super::leaves;
use crate::error::{Error, Place, Result, error};
use crate::front::stage::join::Ty;
use crate::front::stage::resolve::{Context, Masked};
use crate::front::stage::{Definition, Flow, Item, Stager, Stop};
use crate::ir::derive::{self, Arithmetic, Partials, Rules};
use crate::ir::{
    Block, Call, Callee, Expr, Flattener, FunctionId, Op, Operand, Program, Routine, RoutineId,
    Statement, Step, TensorId,
};
use crate::tensor::{DType, Format, Scalar};
use crate::world::{Body, ScalarType, World};

/// A rule, as it applies to one call.
#[derive(Clone)]
struct Applied {
    /// It takes the arguments, the result, and for a pullback the adjoint of that.
    rule: Definition,
    is_pullback: bool,
    args: Ty,
    result: Ty,
}

#[derive(Default)]
pub(in crate::front::stage) struct Registry {
    functions: FxHashMap<FunctionId, Applied>,
    markers: FxHashMap<RoutineId, Applied>,
    partials: FxHashMap<FunctionId, Partials>,
    arithmetic: FxHashMap<(Arithmetic, DType), FunctionId>,
}

impl Stager<'_> {
    pub(in crate::front::stage) fn is_differentiating(&self) -> bool {
        self.frame().mask.contains(&Masked::Derivative)
    }

    /// The rule that a definition has for these arguments: that of the first overlay that has one, or
    /// else the world's.
    fn rule_of(&mut self, definition: &Definition, args: &[Item]) -> Result<Option<Applied>> {
        let (overload, types) = (&definition.overload, self.arg_types(args));
        let has_floats = |arg: &Item| {
            leaves(arg).iter().any(|leaf| {
                self.arg_type(leaf)
                    .as_array()
                    .is_none_or(|element| ScalarType::common(&[element.0]).is_inexact())
            })
        };
        if self.is_local(overload.id) || !args.iter().any(has_floats) {
            return Ok(None);
        }
        let key = crate::world::derivative_of(&overload.name);
        let mut candidates = Vec::new();
        for layer in (0..self.pins.overlays.len()).rev().map(Some).chain([None]) {
            let key = layer.map_or(key.clone(), |layer| {
                crate::world::overlaid(&self.pins.overlays[layer], &key)
            });
            candidates.extend(
                self.lookups.resolve(&key, &types).iter().map(|overload| (overload.clone(), layer)),
            );
        }
        // A built-in rule calls the built-in operators, even those that the world has lost.
        let builtin =
            World::builtin().get(&key).map_or(Vec::new(), |all| crate::world::resolve(all, &types));
        candidates.extend(builtin.iter().map(|overload| (overload.clone(), None)));
        for (holder, layer) in candidates {
            if let Body::Rule(text, of) = &holder.body
                && of.contains(&overload.id)
            {
                let context = match builtin.iter().any(|overload| overload.id == holder.id) {
                    true => Context::builtin(overload.name.clone()),
                    false => Context::of(overload.name.clone(), layer),
                };
                let rule = self.local_overload(&text.body)?;
                let (rule, args) =
                    (self.local_definition(rule.id, &context), Item::Tuple(args.into()));
                let args = Ty::of(&args, &|leaf| match self.shapeless(leaf) {
                    Ty::Weak(_) => Ty::Fixed(leaf.clone()),
                    ty => ty,
                });
                return Ok(Some(Applied {
                    rule,
                    is_pullback: text.is_pullback,
                    args,
                    result: Ty::NEVER,
                }));
            }
        }
        Ok(None)
    }

    /// Like [`Self::apply`], under a derivative.
    pub(in crate::front::stage) fn apply_with_rule(
        &mut self,
        definition: &Definition,
        captures: &Item,
        args: Vec<Item>,
        place: &Place,
    ) -> Flow<Item> {
        let Some(applied) = self.rule_of(definition, &args)? else {
            return self.apply_plainly(definition, captures, args, place);
        };
        if applied.is_pullback {
            let args: Vec<_> = args.iter().map(|arg| self.named(&"argument".into(), arg)).collect();
            let result = self.apply_plainly(definition, captures, args.clone(), place)?;
            return Ok(self.mark_call(applied, &Item::Tuple(args.into()), &result, place)?);
        }
        if args.iter().any(|arg| matches!(arg, Item::Tensor(_))) {
            return self.broadcast(&args, place, &|stager, args| {
                stager.apply(definition, captures, args.to_vec(), place)
            });
        }
        let name = &definition.overload.name;
        let refusal = || {
            error!(
                Derivative,
                "`{name}` has partial derivatives, so it must take scalars and give one"
            )
            .with_help(format!("write a pullback, as in `derivative {name}(x) -> y, dy = ..`"))
        };
        if !args.iter().all(|arg| matches!(arg, Item::Scalar(_))) {
            return Err(refusal().into());
        }
        let (Ty::Scalar(_), functions) =
            self.flattened_plainly(definition, &applied.args, place)?
        else {
            return Err(refusal().into());
        };
        let mut operands = Vec::new();
        self.pack(&Item::Tuple(args.into()), &applied.args, &mut operands)?;
        self.registry.functions.entry(functions[0]).or_insert(applied);
        Ok(Item::typed(self.node(Op::Call(functions[0]), &operands, place)?))
    }

    /// Emits the marker of a call, and returns what stands for its result from then on.
    fn mark_call(
        &mut self,
        mut applied: Applied,
        args: &Item,
        result: &Item,
        place: &Place,
    ) -> Result<Item> {
        applied.result = Ty::of(result, &|leaf| self.varying(leaf));
        applied.result.harden();
        let (mut values, mut params, mut results) = (Vec::new(), Vec::new(), Vec::new());
        self.pack(args, &applied.args, &mut values)?;
        self.pack(result, &applied.result, &mut values)?;
        let name = applied.rule.overload.name.clone();
        let ends =
            Ty::Tuple(vec![applied.args.clone(), Ty::of(result, &|leaf| self.shapeless(leaf))]);
        self.receive(&name, &hardened(ends), &mut params);
        let item = self.receive(&"result".into(), &applied.result, &mut results);
        self.unnamed.extend(&results);
        let given = params[params.len() - results.len()..]
            .iter()
            .map(|&seed_param| self.program.value_of(seed_param));
        let body = Block { steps: Vec::new(), results: given.collect() };
        let params = params.into_iter().map(Operand::Value).collect();
        let marker =
            self.program.routines.push(Routine { name, params, body, is_recursive: false });
        self.registry.markers.insert(marker, applied);
        self.emit(Step::Call(Call {
            callee: Callee::Routine(marker),
            args: values,
            results,
            place: place.clone(),
        }));
        Ok(item)
    }

    /// Replaces the markers by copies, once nothing more will be differentiated.
    pub(in crate::front::stage) fn drop_markers(&mut self) {
        if self.registry.markers.is_empty() {
            return;
        }
        for routine in self.program.routines.keys().map(Some).chain([None]) {
            let steps = std::mem::take(self.program.steps_of(routine));
            *self.program.steps_of(routine) = self.unmarked(steps);
        }
    }

    fn unmarked(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let mut new = Vec::new();
        for mut step in steps {
            for block in step.blocks_mut() {
                block.steps =
                    crate::limits::with_stack(|| self.unmarked(std::mem::take(&mut block.steps)));
            }
            match step {
                Step::Call(Call { callee: Callee::Routine(routine), args, results, .. })
                    if self.is_marker(routine) =>
                {
                    for (&value, &tensor) in args[args.len() - results.len()..].iter().zip(&results)
                    {
                        let copy = match self.program.as_whole(value) {
                            Some(source) => self.program.copy(source, self.program.dtype(value)),
                            None => {
                                self.program.define("result".into(), &[], Vec::new(), None, value)
                            }
                        };
                        new.push(Step::Define(Statement { tensor, ..copy }));
                    }
                }
                step => new.push(step),
            }
        }
        new
    }

    /// Stages a rule in a block of its own. `finish` is given what it says for each argument.
    fn with_rule<T>(
        &mut self,
        Applied { rule, .. }: &Applied,
        [args, rest]: [&[Item]; 2],
        finish: impl FnOnce(&mut Self, &[Item]) -> Result<T>,
    ) -> Result<(Vec<Step>, T)> {
        let Body::Text(text) = &rule.overload.body else { unreachable!("a rule is a text") };
        let (name, place, mut finished) = (&text.name.name, &text.name.place, None);
        let outer = std::mem::replace(&mut self.frame_mut().mask, [Masked::Derivative].into());
        let arm = self.isolated(|stager| {
            let all = stager.converted(rule, &[args, rest].concat())?;
            let value = stager.inlined(rule, all)?;
            let parts = if args.len() == 1 { std::slice::from_ref(&value) } else { value.parts() };
            if parts.len() != args.len() {
                let (count, given) = (args.len(), stager.arg_type(&value));
                return Err(error!(Derivative, "`{name}` must give a tuple of {count}, one for each argument, but gives {given}").into());
            }
            finished = Some(finish(stager, parts)?);
            Ok(Item::unit())
        });
        self.frame_mut().mask = outer;
        let endless = || error!(Derivative, "`{name}` never returns, or needs itself");
        let error = |stop| if let Stop::Error(error) = stop { error } else { endless() };
        arm.map_err(error)
            .and_then(|arm| Ok((arm.steps, finished.ok_or_else(endless)?)))
            .map_err(|error| error.at(place))
    }

    /// A float as a `dtype`. The arms of a branch are cast apart, so that their constants stay visible.
    fn cast_arms(&mut self, value: Expr, dtype: DType) -> Expr {
        let node = self.program.graph[value].clone();
        match node.op {
            _ if node.dtype == dtype => value,
            Op::If => {
                let [then, otherwise] = [1, 2].map(|at| self.cast_arms(node.args[at], dtype));
                self.program.fold(Op::If, &[node.args[0], then, otherwise], &Place::Unknown)
            }
            _ => self.program.cast(value, dtype),
        }
    }

    fn stage_partials(&mut self, applied: &Applied, dtype: DType) -> Result<Partials> {
        let mut params = Vec::new();
        let args = self.receive(&"operand".into(), &applied.args, &mut params);
        let result = self.receive(&"result".into(), &Ty::Scalar(dtype), &mut params);
        let Ty::Tuple(types) = &applied.args else { unreachable!("arguments are a tuple") };
        let (steps, results) =
            self.with_rule(applied, [args.parts(), &[result]], |stager, parts| {
                let given = parts.iter().zip(types).filter(|pair| !matches!(pair.1, Ty::Fixed(_)));
                given
                    .map(|pair| stager.typed(stager.scalar(pair.0, "a partial derivative")?))
                    .collect::<Result<Vec<_>>>()
            })?;
        let mut flattener = Flattener::default();
        for (at, &param) in params.iter().enumerate() {
            let operand = self.program.param(at, self.program.tensors[param].ty.dtype);
            flattener.bind(&mut self.program, param, operand);
        }
        let name = &applied.rule.overload.name;
        let partials =
            flattener.block(&mut self.program, name, Block { steps, results }, &Place::Unknown)?;
        let operands = params.iter().map(|&param| self.program.tensors[param].ty.dtype);
        let dtype = operands.filter(|operand| operand.is_complex()).fold(dtype, DType::promote);
        let partial = |arms| {
            Some(self.cast_arms(arms, dtype)).filter(|&slope| {
                self.program.as_const(slope).is_none_or(|constant| !constant.is_zero())
            })
        };
        Ok(partials.into_iter().map(partial).collect())
    }

    /// The adjoint that a pullback gives for each value that crosses for an argument.
    fn adjoints(
        &mut self,
        given: &Item,
        arg: &Item,
        ty: &Ty,
        place: &Place,
    ) -> Result<Vec<Option<derive::Value>>> {
        let mut values = Vec::new();
        self.pack(arg, ty, &mut values)?;
        let is_float = |leaf: &Item| {
            self.arg_type(leaf)
                .as_array()
                .is_some_and(|element| ScalarType::common(&[element.0]).is_inexact())
        };
        Ok(match (arg, ty) {
            (Item::Tuple(parts), Ty::Tuple(types)) if given.parts().len() == parts.len() => {
                let each = (0..parts.len())
                    .map(|at| self.adjoints(&given.parts()[at], &parts[at], &types[at], place));
                each.collect::<Result<Vec<_>>>()?.concat()
            }
            _ if values.is_empty() || !leaves(arg).iter().any(is_float) => vec![None; values.len()],
            _ => self
                .seeds(given, arg, "the adjoint that the rule gives", place)?
                .into_iter()
                .map(Some)
                .collect(),
        })
    }
}

fn hardened(mut ty: Ty) -> Ty {
    ty.harden();
    ty
}

impl Rules for Stager<'_> {
    fn program(&self) -> &Program {
        &self.program
    }

    fn program_mut(&mut self) -> &mut Program {
        &mut self.program
    }

    fn arithmetic(&mut self, operator: Arithmetic, dtype: DType) -> Result<FunctionId> {
        if let Some(&known) = self.registry.arithmetic.get(&(operator, dtype)) {
            return Ok(known);
        }
        let (name, arity) = match operator {
            Arithmetic::Add => ("add", 2),
            Arithmetic::Mul => ("mul", 2),
            Arithmetic::Neg => ("neg", 1),
            Arithmetic::Conj => ("conj", 1),
            Arithmetic::Times => ("derivative::times", 2),

            Arithmetic::Share => ("derivative::share", 3),
        };
        let args = vec![Item::typed(self.program.param(0, dtype)); arity];
        let definition = self
            .resolve(&name.into(), &Context::builtin(name.into()), &args)?
            .expect("it is built in");
        let types = Ty::Tuple(vec![Ty::Scalar(dtype); arity]);
        let flattened =
            self.differentiably(|stager| stager.flattened(&definition, &types, &Place::Unknown));
        let function = flattened.map_err(Stop::into_error)?.1[0];
        self.registry.arithmetic.insert((operator, dtype), function);
        Ok(function)
    }

    fn helper(&mut self, name: &str, args: &[Expr]) -> Result<Block> {
        let item =
            |&value: &Expr| self.program.as_whole(value).map_or(Item::typed(value), Item::Tensor);
        let (args, mut results) = (Vec::from_iter(args.iter().map(item)), Vec::new());
        let definition = self
            .resolve(&name.into(), &Context::builtin(name.into()), &args)?
            .expect("it is built in");
        let arm = self.isolated(|stager| {
            let value = stager.inlined(&definition, args)?;
            let ty = hardened(Ty::of(&value, &|leaf| stager.shapeless(leaf)));
            stager.pack(&value, &ty, &mut results)?;
            Ok(Item::unit())
        });
        Ok(Block { steps: arm.map_err(Stop::into_error)?.steps, results })
    }

    fn given_format(&self, tensor: TensorId) -> Option<(Format, Scalar)> {
        let origin = self.handed.get(&tensor).copied();
        let data = &self.program.tensors[origin.unwrap_or(tensor)];
        if let Some(storage) = &data.ty.storage {
            return Some((storage.outline(), self.program.as_const(data.fill?)?));
        }
        let storage = origin
            .and(data.format.storage(data.ty.rank()).ok())
            .filter(|storage| !storage.is_dense())?;
        let fill = data.format.fill_as(data.ty.dtype).ok()?.unwrap_or(Scalar::zero(data.ty.dtype));
        Some((storage.outline(), fill.as_fill()))
    }

    fn partials(&mut self, function: FunctionId) -> Result<Option<Partials>> {
        if let Some(known) = self.registry.partials.get(&function) {
            return Ok(Some(known.clone()));
        }
        let Some(applied) = self.registry.functions.get(&function).cloned() else {
            return Ok(None);
        };
        let partials = self
            .stage_partials(&applied, self.program.dtype(self.program.functions[function].body))?;
        self.registry.partials.insert(function, partials.clone());
        Ok(Some(partials))
    }

    fn has_custom_rule(&self, function: FunctionId) -> bool {
        self.registry
            .functions
            .get(&function)
            .is_some_and(|applied| !applied.rule.context.is_builtin)
    }

    fn is_marker(&self, routine: RoutineId) -> bool {
        self.registry.markers.contains_key(&routine)
    }

    fn pullback(
        &mut self,
        call: &Call,
        adjoints: &[TensorId],
    ) -> Result<(Vec<Step>, Vec<Option<derive::Value>>)> {
        let Callee::Routine(marker) = call.callee else { unreachable!("the call is a marker") };
        let applied = self.registry.markers[&marker].clone();
        let mut values = call.args.iter().copied();
        let args = self.unpack(&applied.args, &mut |stager, _, _| {
            let value = values.next().expect("each value was packed");
            stager.program.as_whole(value).map_or(Item::typed(value), Item::Tensor)
        });
        let rest = [&call.results[..], adjoints].map(|tensors| {
            let mut tensors = tensors.iter();
            self.unpack(&applied.result, &mut |stager, _, _| {
                stager.item(*tensors.next().expect("each has one"))
            })
        });
        let adjoints = |stager: &mut Self, parts: &[Item]| {
            stager.adjoints(&Item::Tuple(parts.into()), &args, &applied.args, &call.place)
        };
        let label =
            |error: Error| error.called_from(&call.place, "in the derivative of this".into());
        self.with_rule(&applied, [args.parts(), &rest], adjoints).map_err(label)
    }
}
