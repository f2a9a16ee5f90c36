//! What a term stands for while it is staged.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::Stager;
use super::functions::Target;
use crate::error::{Error, Result, error};
use crate::ir::{Expr, TensorId};
use crate::limits::MAX_PARTS;
use crate::tensor::{DType, Literal};
use crate::world::{ArgType, ScalarType};

/// The role of an item that picks an element, as errors name it.
pub(super) const SUBSCRIPT: &str = "a subscript";

/// A scalar. A literal stays untyped until it meets a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Literal(Literal, Maker),
    /// A literal of unknown value, in a trial: a variable that has not met a type yet.
    Weak(DType),
    Typed(Expr),
}

/// The number of the call that gave a literal, if a rule may ask for that. All are alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Maker(pub Option<u32>);

impl PartialEq for Maker {
    fn eq(&self, _: &Maker) -> bool {
        true
    }
}

impl Eq for Maker {}

impl Hash for Maker {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) enum Item {
    /// What a variable holds before it is assigned.
    #[default]
    Unset,
    /// The value on a path that does not get here. It gives way to any other.
    Never,
    Scalar(Value),
    /// It has at least one axis.
    Tensor(TensorId),
    Tuple(Rc<[Item]>),
    Function(Rc<Choice>),
    Type(DType),
    /// An error, if anything reads it.
    Invalid(Blame),
}

/// A function value: one of the functions that can get here, each with what it has captured.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Choice {
    /// The position of the one that is meant.
    pub tag: Expr,
    pub cases: Vec<(Target, Item)>,
}

/// An error as part of a value. All are alike.
#[derive(Clone)]
pub(super) struct Blame(pub Rc<Error>);

impl PartialEq for Blame {
    fn eq(&self, _: &Blame) -> bool {
        true
    }
}

impl Eq for Blame {}

impl Hash for Blame {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Item {
    pub fn unit() -> Item {
        Item::Tuple(Rc::default())
    }

    pub fn literal(literal: Literal) -> Item {
        Item::Scalar(Value::Literal(literal, Maker(None)))
    }

    pub fn typed(expr: Expr) -> Item {
        Item::Scalar(Value::Typed(expr))
    }

    pub fn invalid(error: Error) -> Item {
        Item::Invalid(Blame(Rc::new(error)))
    }

    /// A tuple, within the limit on sizes.
    pub fn tuple(parts: impl IntoIterator<Item = Item>) -> Result<Item> {
        let tuple = Item::Tuple(parts.into_iter().collect());
        if tuple.size() > MAX_PARTS + 1 {
            return Err(error!(
                Limit,
                "a tuple or a closure holds more than the limit of {MAX_PARTS} values"
            ));
        }
        Ok(tuple)
    }

    fn size(&self) -> usize {
        1 + match self {
            Item::Tuple(parts) => parts.iter().map(Item::size).sum(),
            Item::Function(choice) => choice.cases.iter().map(|case| case.1.size()).sum(),
            _ => 0,
        }
    }

    /// The item, unless it is an error.
    pub fn valid(self) -> Result<Item> {
        if let Item::Invalid(blame) = self { Err((*blame.0).clone()) } else { Ok(self) }
    }

    /// The elements of a tuple, or else the item alone.
    pub fn parts(&self) -> &[Item] {
        if let Item::Tuple(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// Changes each item inside that holds no other, a function's tag included.
    pub fn map<E>(&self, change: &mut impl FnMut(&Item) -> Result<Item, E>) -> Result<Item, E> {
        Ok(match self {
            Item::Tuple(parts) => {
                Item::Tuple(parts.iter().map(|part| part.map(change)).collect::<Result<_, E>>()?)
            }
            Item::Function(choice) => {
                let tag = match change(&Item::typed(choice.tag))? {
                    Item::Scalar(Value::Typed(tag)) => tag,
                    _ => choice.tag,
                };
                let cases = choice
                    .cases
                    .iter()
                    .map(|(target, captures)| Ok((target.clone(), captures.map(change)?)));
                Item::Function(Rc::new(Choice { tag, cases: cases.collect::<Result<_, E>>()? }))
            }
            _ => change(self)?,
        })
    }
}

impl Stager<'_> {
    /// A tensor as an item, which is a scalar if it has no axes.
    pub(super) fn item(&mut self, tensor: TensorId) -> Item {
        match self.program.tensors[tensor].ty.rank() {
            0 => Item::typed(self.program.value_of(tensor)),
            _ => Item::Tensor(tensor),
        }
    }

    pub(super) fn scalar_type(&self, value: Value) -> ScalarType {
        match value {
            Value::Literal(literal, _) => literal.into(),
            Value::Weak(dtype) => ScalarType::Literal(dtype),
            Value::Typed(expr) => ScalarType::Typed(self.program.dtype(expr)),
        }
    }

    pub(super) fn arg_type(&self, item: &Item) -> ArgType {
        match item {
            Item::Scalar(value) => ArgType::Scalar(self.scalar_type(*value)),
            Item::Tensor(tensor) => {
                let ty = &self.program.tensors[*tensor].ty;
                ArgType::Tensor(ty.dtype, ty.rank())
            }
            Item::Function(_) => ArgType::Function,
            Item::Tuple(parts) => {
                ArgType::Tuple(parts.iter().map(|part| self.arg_type(part)).collect())
            }
            Item::Unset | Item::Never | Item::Type(_) | Item::Invalid(_) => {
                ArgType::Tuple([].into())
            }
        }
    }

    /// The item as a scalar. `role` says what it is for.
    pub(super) fn scalar(&self, item: &Item, role: &str) -> Result<Value> {
        match item {
            Item::Scalar(value) => Ok(*value),
            Item::Tensor(tensor) => {
                let help = match self.program.tensors[*tensor].ty.dtype {
                    DType::Bool if role == SUBSCRIPT => "`compress(mask, x)` selects by a mask",
                    _ => "a tensor needs its subscripts here, as in `x[i]`",
                };
                Err(error!(Type, "{role} must be a scalar, but this is {}", self.arg_type(item))
                    .with_help(help))
            }
            Item::Function(_) => {
                Err(error!(Type, "{role} must be a scalar, but this is a function")
                    .with_help("a table of functions is a tuple, as in `(@sin, @cos)`"))
            }
            _ => Err(error!(Type, "{role} must be a scalar, but this is {}", self.arg_type(item))),
        }
    }
}
