//! Makes values fit the types and the patterns that are written for them.

use std::rc::Rc;

use super::{Flow, Item, Stager, Value};
use crate::error::{Place, Result, error};
use crate::fault::Fault;
use crate::front::syntax::{Extent, Local, Mutability, Pattern, Term, Type};
use crate::world::{ArgType, ParamElement, ParamType, ScalarType};

impl Stager<'_> {
    /// A written type, with the types that its names have in this frame.
    pub(super) fn resolved(&self, ty: &Type) -> ParamType {
        ParamType::of(ty, &|name: &Local| match self.get(self.variable(name.slot)) {
            Item::Type(dtype) => ParamElement::Known(*dtype),
            _ => ParamElement::Any,
        })
    }

    /// Promotes an item to a type, or narrows an integer if its value fits. `subject` says whose type it is.
    pub(super) fn fit(
        &mut self,
        item: &Item,
        ty: &ParamType,
        subject: &dyn Fn() -> String,
        place: &Place,
    ) -> Result<Item> {
        let actual = self.arg_type(item);
        match (ty, &actual, actual.as_array()) {
            (ParamType::Any, ..) | (ParamType::Function, ArgType::Function, _) => {
                return Ok(item.clone());
            }
            (&ParamType::Array(element, rank), _, Some(array))
                if rank.is_none_or(|rank| rank == array.1) =>
            {
                match element {
                    ParamElement::Known(dtype) if array.0.fits(dtype) => {
                        return self.promote(item, dtype);
                    }
                    ParamElement::Known(dtype)
                        if dtype.is_integer() && ScalarType::common(&[array.0]).is_integer() =>
                    {
                        return self.narrowed(item, dtype, place);
                    }
                    // That is what a sum of half floats gives.
                    ParamElement::Known(dtype)
                        if dtype.is_half() && array.0 == ScalarType::Typed(dtype.computed()) =>
                    {
                        return self.cast(item, dtype);
                    }
                    ParamElement::Known(_) => {}
                    _ => return Ok(item.clone()),
                }
            }
            (ParamType::Tuple(types), ArgType::Tuple(parts), _) if types.len() == parts.len() => {
                let parts: Result<_> = item
                    .parts()
                    .iter()
                    .zip(types)
                    .map(|(part, ty)| self.fit(part, ty, subject, place))
                    .collect();
                return parts.map(Item::Tuple);
            }
            _ => {}
        }
        let error = error!(Type, "{} is declared as {ty}, but is given {actual}", subject());
        let is_narrowing = matches!((ty, actual.as_array()), (ParamType::Array(_, rank), Some(array)) if rank.is_none_or(|rank| rank == array.1));
        let is_complex =
            actual.as_array().is_some_and(|array| ScalarType::common(&[array.0]).is_complex());
        Err(match ty {
            _ if !is_narrowing => error,
            ParamType::Array(ParamElement::Known(dtype), _)
                if is_complex && !dtype.is_complex() =>
            {
                error.with_help(super::scalars::TAKE_A_PART)
            }
            _ => error.with_help("cast it with `as`"),
        })
    }

    /// Like [`Self::fit`], and also checks and names extents, and checks functions.
    pub(super) fn conform(
        &mut self,
        item: Item,
        ty: &Type,
        subject: &dyn Fn() -> String,
        place: &Place,
    ) -> Flow<Item> {
        match ty {
            Type::Any => Ok(item),
            _ => {
                let item = self
                    .fit(&item, &self.resolved(ty), subject, place)
                    .map_err(|error| error.at(place))?;
                self.refine(item, ty, subject, place).map_err(|stop| stop.at(place))
            }
        }
    }

    fn refine(
        &mut self,
        item: Item,
        ty: &Type,
        subject: &dyn Fn() -> String,
        place: &Place,
    ) -> Flow<Item> {
        match (ty, &item) {
            (Type::Array(_, extents), &Item::Tensor(tensor)) => {
                for (axis, extent) in extents.iter().enumerate() {
                    let actual = self.program.tensors[tensor].shape[axis];
                    let expected = match extent {
                        Extent::Any => continue,
                        Extent::Binds(local) => {
                            self.set(self.variable(local.slot), Item::typed(actual));
                            continue;
                        }
                        Extent::Literal(extent) => self.program.int(*extent),
                        Extent::Named(local) => self.bound(&self.value_of(local)?, "an extent")?,
                    };
                    self.require(
                        [actual, expected],
                        || Fault::Shape(format!("axis {axis} of {}", subject())),
                        place,
                    );
                }
                Ok(item)
            }
            (Type::Tuple(types), Item::Tuple(parts)) => {
                let parts = parts
                    .iter()
                    .zip(types)
                    .map(|(part, ty)| self.refine(part.clone(), ty, subject, place));
                Ok(Item::Tuple(parts.collect::<Flow<_>>()?))
            }
            (Type::Function(params, result), Item::Function(choice)) => {
                let params = params.iter().map(|param| self.resolved(param)).collect();
                self.with_signature(choice, params, self.resolved(result), place)
            }
            _ => Ok(item),
        }
    }

    pub(super) fn let_statement(&mut self, pattern: &Pattern, ty: &Type, value: &Term) -> Flow<()> {
        let item = match &value.kind {
            crate::front::syntax::TermKind::Yield(yielded) => {
                self.suspend(yielded, Some(ty), &value.place)?
            }
            _ => self.term(value)?,
        };
        let item = self.conform(item, ty, &|| format!("`{}`", pattern.name()), &value.place)?;
        Ok(self.declare(pattern, &item, Some(ty))?)
    }

    /// Gives the new variables of a pattern their values.
    pub(super) fn declare(
        &mut self,
        pattern: &Pattern,
        item: &Item,
        ty: Option<&Type>,
    ) -> Result<()> {
        match (pattern, item) {
            (Pattern::Name(local, mutability), _) => {
                let variable = self.variable(local.slot);
                if *mutability == Mutability::Mutable {
                    *self.declared(variable) =
                        Some(Rc::new(ty.map_or(ParamType::Any, |ty| self.resolved(ty))));
                }
                let item = self.sparse_if_asked(&local.name, item)?;
                let item = self.confined(&local.name, &item, false, &local.place)?;
                self.set_local(local, &item);
                Ok(())
            }
            (Pattern::Tuple(patterns, _), Item::Tuple(parts)) if patterns.len() == parts.len() => {
                let types = if let Some(Type::Tuple(types)) = ty { &types[..] } else { &[] };
                (0..parts.len())
                    .try_for_each(|at| self.declare(&patterns[at], &parts[at], types.get(at)))
            }
            (Pattern::Tuple(patterns, place), _) => Err(error!(
                Type,
                "this takes a tuple of {}, but the value is {}",
                patterns.len(),
                self.arg_type(item)
            )
            .at(place)),
        }
    }

    /// Assigns a variable. One that was declared keeps its written type, or else never narrows.
    pub(super) fn assign(&mut self, local: &Local, item: &Item) -> Result<()> {
        let variable = self.variable(local.slot);
        let item = match self.declared(variable).clone() {
            Some(ty) => {
                let item = self.fit(item, &ty, &|| format!("`{}`", local.name), &local.place)?;
                let old = self.get(variable).clone();
                self.check_stays_integer(&local.name, &old, &item)?;
                self.widened(&item, &old)?
            }
            None => item.clone(),
        };
        self.set_local(local, &item);
        Ok(())
    }

    /// Refuses to make a float of a variable that holds an integer. In a loop, that would change what
    /// `/` means in the statements before, and it would round a hash or a key.
    pub(super) fn check_stays_integer(&self, name: &str, old: &Item, new: &Item) -> Result<()> {
        match (old, new) {
            (&Item::Scalar(old @ Value::Typed(_)), &Item::Scalar(new))
                if !self.dtype(old).is_inexact() =>
            {
                let [old, new] = [old, new].map(|value| self.scalar_type(value));
                if !ScalarType::common(&[old, new]).is_inexact() {
                    return Ok(());
                }
                let help =
                    "cast one of them with `as`; a `u64` and a signed integer promote to `f64`";
                Err(error!(
                    Type,
                    "`{name}` holds {old}, and cannot take {new} without becoming a float"
                )
                .with_help(help))
            }
            (Item::Tuple(old), Item::Tuple(new)) => old
                .iter()
                .zip(&**new)
                .try_for_each(|(old, new)| self.check_stays_integer(name, old, new)),
            _ => Ok(()),
        }
    }

    fn widened(&mut self, new: &Item, old: &Item) -> Result<Item> {
        Ok(match (new, old) {
            (&Item::Scalar(new), &Item::Scalar(old)) => {
                let types = [new, old].map(|value| self.scalar_type(value));
                let dtype = ScalarType::common(&types);
                Item::Scalar(match (new, types) {
                    (
                        Value::Literal(literal, maker),
                        [ScalarType::Literal(_), ScalarType::Literal(_)],
                    ) if dtype.is_inexact() => {
                        Value::Literal(literal.to_scalar(dtype)?.into(), maker)
                    }
                    (Value::Weak(_), [_, ScalarType::Literal(_)]) => Value::Weak(dtype),
                    (_, [ScalarType::Literal(_), ScalarType::Literal(_)]) => new,
                    _ => Value::Typed(self.convert(new, dtype)?),
                })
            }
            (&Item::Tensor(new), &Item::Tensor(old)) => {
                let [new_type, other] =
                    [new, old].map(|tensor| self.program.tensors[tensor].ty.dtype);
                Item::Tensor(self.cast_tensor(new, new_type.promote(other)))
            }
            (Item::Tuple(new), Item::Tuple(old)) if new.len() == old.len() => Item::Tuple(
                new.iter()
                    .zip(&**old)
                    .map(|(new, old)| self.widened(new, old))
                    .collect::<Result<_>>()?,
            ),
            _ => new.clone(),
        })
    }
}
