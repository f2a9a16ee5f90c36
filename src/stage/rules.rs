//! Applies the users' rewrite rules, at the call that is the head of one.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::resolve::{Masked, masking};
use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, error};
use crate::ir::{Expr, Op, TensorId};
use crate::syntax::{Form, Name};
use crate::world::{DefinitionId, Rule};

/// A call that made a value.
struct Origin {
    name: Name,
    definition: DefinitionId,
    args: Vec<Item>,
}

#[derive(Default)]
pub(super) struct Origins(FxHashMap<Item, Rc<Origin>>);

impl Origins {
    /// Notes that `name` reads the scalar that `value` defines.
    pub fn alias(&mut self, value: Expr, name: Expr) {
        if !self.0.is_empty()
            && let Some(origin) = self.0.get(&Item::typed(value)).cloned()
        {
            self.0.insert(Item::typed(name), origin);
        }
    }
}

impl Stager<'_> {
    /// Stages a call of a definition, which `apply` does unless a rule matches.
    pub(super) fn with_rules(
        &mut self,
        definition: &Definition,
        args: Vec<Item>,
        place: &Place,
        apply: &dyn Fn(&mut Self, Vec<Item>) -> Flow<Item>,
    ) -> Flow<Item> {
        if !self.lookups.unrecorded().has_rules {
            return apply(self, args);
        }
        let first = self.program.tensors.next_key();
        for rule in &definition.overload.rules {
            let (masked, mut variables) = (
                Masked::Rule(Arc::as_ptr(rule).addr()),
                vec![Item::Unset; rule.text.body.params.len()],
            );
            if !self.frame().mask.contains(&masked)
                && self.all_match(rule, &rule.text.operands, &args, &mut variables)
            {
                let original = self.arm(|stager| apply(stager, args.clone()))?.value;
                let body = Definition {
                    overload: self.local_overload(&rule.text.body)?,
                    replaced: None,
                    ..definition.clone()
                };
                let inner = masking(&self.frame().mask, masked);
                let outer = std::mem::replace(&mut self.frame_mut().mask, inner);
                let rewritten = self.apply(&body, &Item::unit(), variables, place);
                self.frame_mut().mask = outer;
                return self.like(&rewritten?, &original, first, &rule.text.head.place);
            }
        }
        let result = apply(self, args.clone())?;
        if self.is_made_here(&result, definition.overload.id, first) {
            let origin = Origin {
                name: definition.overload.name.clone(),
                definition: definition.overload.id,
                args,
            };
            self.origins.0.insert(result.clone(), Rc::new(origin));
        }
        Ok(result)
    }

    /// Whether a value exists only where the arguments of its call do.
    fn is_made_here(&self, item: &Item, definition: DefinitionId, first: TensorId) -> bool {
        match *item {
            Item::Tensor(tensor) => tensor >= first,
            Item::Scalar(Value::Typed(expr)) => {
                matches!(self.program.graph[expr].op, Op::Call(function) if self.program.functions[function].definition == definition)
                    || self.program.tensors_in([expr]).iter().any(|&tensor| tensor >= first)
            }
            _ => false,
        }
    }

    fn all_match(
        &self,
        rule: &Rule,
        forms: &[Form],
        items: &[Item],
        variables: &mut [Item],
    ) -> bool {
        forms.len() == items.len()
            && forms.iter().zip(items).all(|(form, item)| self.matches(rule, form, item, variables))
    }

    fn matches(&self, rule: &Rule, form: &Form, item: &Item, variables: &mut [Item]) -> bool {
        match (form, item) {
            (&Form::Variable(at), _) if variables[at] == Item::Unset => {
                variables[at] = item.clone();
                true
            }
            (&Form::Variable(at), _) => variables[at] == *item,
            (Form::Literal(literal), &Item::Scalar(value)) => {
                let own = match value {
                    Value::Literal(own) => own.to_scalar(own.default_type()).ok(),
                    Value::Typed(expr) => self.program.as_const(expr),
                    Value::Weak(_) => None,
                };
                own.is_some_and(|own| literal.as_element(own.dtype()) == Some(own))
            }
            (Form::Literal(_), _) => false,
            (Form::Call(operator, forms), _) => self.origins.0.get(item).is_some_and(|origin| {
                origin.name == operator.name
                    && rule.inner.contains(&origin.definition)
                    && self.all_match(rule, forms, &origin.args, variables)
            }),
        }
    }

    /// A rule changes no type. The tensors from `first` on were made for the `original`, and are not kept.
    fn like(&mut self, item: &Item, original: &Item, first: TensorId, place: &Place) -> Flow<Item> {
        let [own, wanted] = [item, original].map(|item| self.arg_type(item));
        match (own.as_array(), wanted.as_array(), self.common_type(std::slice::from_ref(original)))
        {
            (Some(own), Some(wanted), Some(dtype)) if own.1 == wanted.1 && own.0.fits(dtype) => {
                Ok(self.promote(item, dtype)?)
            }
            // The left side applies to each element of a tensor, and the right side is the same for all.
            (Some((own, 0)), _, Some(dtype))
                if own.fits(dtype)
                    && let Item::Tensor(tensor) = *original
                    && self
                        .program
                        .operands(self.program.tensors[tensor].shape.clone())
                        .iter()
                        .all(|operand| operand.tensor() < first) =>
            {
                let (value, shape) = (
                    self.convert(self.scalar(item, "an element")?, dtype)?,
                    self.program.tensors[tensor].shape.clone(),
                );
                Ok(Item::Tensor(self.filled(value, &shape)))
            }
            _ if own == wanted || *original == Item::Never => Ok(item.clone()),
            _ => Err(error!(
                Type,
                "the left side of this rule is {wanted}, but its right side is {own}"
            )
            .at(place)
            .into()),
        }
    }
}
