//! Function values. None exists at run time: a value is one of the functions that can reach it,
//! and a call is a branch over those. So a dynamic call is compiled in its caller's world.

use std::rc::Rc;
use std::sync::Arc;

use super::item::Choice;
use super::join::Ty;
use super::resolve::Context;
use super::{Flow, Item, Stager};
use crate::error::{Place, Result, error, list};
use crate::front::syntax::{FnDef, Name, Unit};
use crate::tensor::DType;
use crate::world::{DefinitionId, ParamElement, ParamType};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Named(Name),
    Local(DefinitionId),
    /// It has captured the function that it is a derivative of.
    Derived(Rc<super::derivative::Derived>),
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct FunctionType {
    params: Vec<ParamType>,
    result: ParamType,
}

/// One function that a value may be.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub callee: Callee,
    pub context: Context,
    /// The type that the value was given, which its calls convert to.
    pub signature: Option<Rc<FunctionType>>,
}

/// The type of the arguments that a parameter takes, with `open` for what it leaves open.
pub(super) fn sample(param: &ParamType, open: Option<DType>) -> Option<Ty> {
    Some(match *param {
        ParamType::Any => Ty::Scalar(open?),
        ParamType::Array(element, rank) => {
            let dtype = if let ParamElement::Known(dtype) = element { dtype } else { open? };
            if rank? == 0 { Ty::Scalar(dtype) } else { Ty::Tensor(dtype, vec![None; rank?].into()) }
        }
        ParamType::Tuple(ref parts) => {
            Ty::Tuple(parts.iter().map(|part| sample(part, open)).collect::<Option<_>>()?)
        }
        ParamType::Function => return None,
    })
}

impl Stager<'_> {
    pub(super) fn function_value(&mut self, target: Target, captures: Item) -> Item {
        Item::Function(Rc::new(Choice {
            tag: self.program.int(0),
            cases: vec![(target, captures)],
        }))
    }

    pub(super) fn operator_value(&mut self, name: &Name) -> Item {
        self.function_value(self.target(name), Item::unit())
    }

    pub(super) fn closure_value(&mut self, function: &Arc<FnDef>) -> Result<Item> {
        let captures = Item::tuple(
            function.captures.iter().map(|&[outer, _]| self.get(self.variable(outer)).clone()),
        )?;
        let callee = Callee::Local(self.local_overload(function)?.id);
        Ok(self.function_value(
            Target { callee, context: self.frame().context.clone(), signature: None },
            captures,
        ))
    }

    pub(super) fn unit_value(&mut self, unit: &Unit) -> Result<Item> {
        let definition = self.unit_definition(unit)?;
        Ok(self.function_value(
            Target {
                callee: Callee::Local(definition.overload.id),
                context: definition.context,
                signature: None,
            },
            Item::unit(),
        ))
    }

    pub(super) fn call_value(
        &mut self,
        function: &Item,
        args: &[Item],
        place: &Place,
    ) -> Flow<Item> {
        let Item::Function(choice) = function else {
            return Err(error!(
                Type,
                "only a function can be called, but this is {}",
                self.arg_type(function)
            )
            .into());
        };
        let mut args = args.to_vec();
        if choice.cases.len() > 1 {
            args.iter_mut().for_each(|arg| *arg = self.named(&"argument".into(), arg));
        }
        let result = self.switch(choice.tag, 0..choice.cases.len(), place, &|stager, at| {
            stager.call_case(&choice.cases[at], &args, place)
        })?;
        Ok(result.valid()?)
    }

    fn call_case(
        &mut self,
        (target, captures): &(Target, Item),
        args: &[Item],
        place: &Place,
    ) -> Flow<Item> {
        let Some(FunctionType { params, result }) = target.signature.as_deref() else {
            return self.call_target(target, captures, args, place);
        };
        if params.len() != args.len() {
            let given = args.iter().map(|arg| self.arg_type(arg));
            return Err(error!(
                Type,
                "the function takes ({}), but is called with ({})",
                list(params),
                list(given)
            )
            .into());
        }
        let args = args
            .iter()
            .zip(params)
            .map(|(arg, ty)| self.fit(arg, ty, &|| "the function's parameter".into(), place));
        let args = args.collect::<Result<Vec<_>>>()?;
        let item = self.call_target(target, captures, &args, place)?;
        Ok(self.fit(&item, result, &|| "the function's result".into(), place)?)
    }

    /// Gives a function value a type, and checks now that each function that it may be has it.
    pub(super) fn with_signature(
        &mut self,
        choice: &Choice,
        params: Vec<ParamType>,
        result: ParamType,
        place: &Place,
    ) -> Flow<Item> {
        let (signature, mut cases) =
            (Rc::new(FunctionType { params, result }), choice.cases.clone());
        for case in cases.iter_mut().filter(|case| case.0.signature.as_ref() != Some(&signature)) {
            case.0.signature = Some(signature.clone());
            if let Some(types) = signature.params.iter().map(|param| sample(param, None)).collect()
            {
                let args = self.receive(&"argument".into(), &Ty::Tuple(types), &mut Vec::new());
                self.arm(|stager| stager.call_case(case, args.parts(), place))?;
            }
        }
        Ok(Item::Function(Rc::new(Choice { tag: choice.tag, cases })))
    }

    pub(super) fn check_unit(&mut self, unit: &Unit) -> Flow<()> {
        let (params, place) =
            (self.unit_definition(unit)?.overload.params.clone(), &unit.entry.name.place);
        let types = params
            .fixed
            .iter()
            .map(|param| sample(param, None))
            .collect::<Option<_>>()
            .filter(|_| params.rest.is_none());
        let types = types.ok_or_else(|| {
            error!(
                Type,
                "a function of ({params}) cannot be checked before it is called").at(place).with_help("give each parameter a type such as `f64` or `f64[_]`, or use `Function::parse`")
        })?;
        let (function, args) = (
            self.unit_value(unit)?,
            self.receive(&"argument".into(), &Ty::Tuple(types), &mut Vec::new()),
        );
        self.call_value(&function, args.parts(), &Place::Unknown).map(drop)
    }
}
