//! Applies the users' rewrite rules, at the call that is the head of one.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::item::Maker;
use super::resolve::{Masked, masking};
use super::{Definition, Flow, Item, Stager, Value};
use crate::error::{Place, error};
use crate::front::syntax::{Form, Name};
use crate::ir::{Expr, Op, TensorId};
use crate::world::{DefinitionId, Rule};

/// A call that made a value.
struct Origin {
    name: Name,
    definition: DefinitionId,
    operands: Vec<Operand>,
}

/// An argument in the type of its parameter, and what made it if it was a literal before.
type Operand = (Item, Maker);

#[derive(Default)]
pub(super) struct Origins {
    typed: FxHashMap<Item, Rc<Origin>>,
    /// By their [`Maker`], since equal literals may come from different calls.
    literals: Vec<Origin>,
}

impl Origins {
    /// Notes that `name` reads the scalar that `value` defines.
    pub fn alias(&mut self, value: Expr, name: Expr) {
        if !self.typed.is_empty()
            && let Some(origin) = self.typed.get(&Item::typed(value)).cloned()
        {
            self.typed.insert(Item::typed(name), origin);
        }
    }

    fn get(&self, (item, maker): &Operand) -> Option<&Origin> {
        match maker.0 {
            Some(number) => self.literals.get(number as usize),
            None => self.typed.get(item).map(|origin| &**origin),
        }
    }
}

impl Stager<'_> {
    /// Stages a call of a definition, which `apply` does unless a rule matches. The `args` are those `given`, converted.
    pub(super) fn with_rules(
        &mut self,
        definition: &Definition,
        given: &[Item],
        args: Vec<Item>,
        place: &Place,
        apply: &dyn Fn(&mut Self, Vec<Item>) -> Flow<Item>,
    ) -> Flow<Item> {
        if !self.lookups.unrecorded().has_rules {
            return apply(self, args);
        }
        let first = self.program.tensors.next_key();
        let maker = |item: &Item| {
            if let Item::Scalar(Value::Literal(_, maker)) = item { *maker } else { Maker(None) }
        };
        let operands: Vec<_> = args.iter().cloned().zip(given.iter().map(maker)).collect();
        for rule in &definition.overload.rules {
            let (masked, mut variables) = (
                Masked::Rule(Arc::as_ptr(rule).addr()),
                vec![Item::Unset; rule.text.body.params.len()],
            );
            if !self.frame().mask.contains(&masked)
                && self.all_match(rule, &rule.text.operands, &operands, &mut variables)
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
        let result = apply(self, args)?;
        let (name, definition) = (definition.overload.name.clone(), definition.overload.id);
        if let Some(literal) = result.as_literal() {
            let maker = Maker(self.origins.literals.len().try_into().ok());
            self.origins.literals.push(Origin { name, definition, operands });
            return Ok(Item::Scalar(Value::Literal(literal, maker)));
        }
        if self.is_made_here(&result, definition, first) {
            self.origins
                .typed
                .insert(result.clone(), Rc::new(Origin { name, definition, operands }));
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
        items: &[Operand],
        variables: &mut [Item],
    ) -> bool {
        forms.len() == items.len()
            && forms.iter().zip(items).all(|(form, item)| self.matches(rule, form, item, variables))
    }

    fn matches(&self, rule: &Rule, form: &Form, operand: &Operand, variables: &mut [Item]) -> bool {
        let item = &operand.0;
        match (form, item) {
            (&Form::Variable(at), _) if variables[at] == Item::Unset => {
                variables[at] = item.clone();
                true
            }
            (&Form::Variable(at), _) => variables[at] == *item,
            (Form::Literal(literal), &Item::Scalar(value)) => {
                let scalar = match value {
                    Value::Literal(written, _) => written.to_scalar(written.default_type()).ok(),
                    Value::Typed(expr) => self.program.as_const(expr),
                    Value::Weak(_) => None,
                };
                scalar.is_some_and(|scalar| literal.as_element(scalar.dtype()) == Some(scalar))
            }
            (Form::Literal(_), _) => false,
            (Form::Call(operator, forms), _) => self.origins.get(operand).is_some_and(|origin| {
                origin.name == operator.name
                    && rule.inner.contains(&origin.definition)
                    && self.all_match(rule, forms, &origin.operands, variables)
            }),
        }
    }

    /// A rule changes no type. The tensors from `first` on were made for the `original`, and are not kept.
    fn like(&mut self, item: &Item, original: &Item, first: TensorId, place: &Place) -> Flow<Item> {
        let [actual, wanted] = [item, original].map(|item| self.arg_type(item));
        match (
            actual.as_array(),
            wanted.as_array(),
            self.common_type(std::slice::from_ref(original)),
        ) {
            _ if actual == wanted => Ok(item.clone()),
            (Some(actual), Some(wanted), Some(dtype))
                if actual.1 == wanted.1 && actual.0.fits(dtype) =>
            {
                Ok(self.promote(item, dtype)?)
            }
            // The left side applies to each element of a tensor, and the right side is the same for all.
            (Some((actual, 0)), _, Some(dtype))
                if actual.fits(dtype)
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
            _ if *original == Item::Never => Ok(item.clone()),
            _ => Err(error!(
                Type,
                "the left side of this rule is {wanted}, but its right side is {actual}"
            )
            .at(place)
            .into()),
        }
    }
}
