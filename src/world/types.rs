//! The types of parameters and of arguments, as overload resolution sees them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::list;
use crate::front::syntax::{ElementType, FnDef, Local, Pattern, Type};
use crate::tensor::{DType, Literal};

/// The type of a scalar argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ScalarType {
    Typed(#[serde(with = "crate::tensor::stored")] DType),
    /// A literal, by the type that it has on its own.
    Literal(#[serde(with = "crate::tensor::stored")] DType),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum ArgType {
    Scalar(ScalarType),
    /// The element type and the rank.
    Tensor(#[serde(with = "crate::tensor::stored")] DType, usize),
    Tuple(Arc<[ArgType]>),
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ParamElement {
    Any,
    Known(DType),
    /// By its position among the function's type parameters.
    Generic(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ParamType {
    Any,
    /// With the rank, unless any will do. That of a scalar is 0.
    Array(ParamElement, Option<usize>),
    Tuple(Vec<ParamType>),
    Function,
}

/// What tells one overload of a name from another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Params {
    pub fixed: Vec<ParamType>,
    /// The type of any further arguments.
    pub rest: Option<ParamType>,
}

impl From<Literal> for ScalarType {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Bool(_) => ScalarType::Typed(DType::Bool),
            _ => ScalarType::Literal(literal.default_type()),
        }
    }
}

impl ScalarType {
    /// The type that a set of values promotes to.
    pub fn common(args: &[ScalarType]) -> DType {
        let typed = args.iter().fold(DType::Bool, |common, arg| match arg {
            ScalarType::Typed(dtype) => common.promote(*dtype),
            ScalarType::Literal(_) => common,
        });
        let literals = args.iter().filter_map(|arg| {
            if let ScalarType::Literal(default) = arg { Some(*default) } else { None }
        });
        match literals.max() {
            Some(default) if default.is_complex() && typed.is_inexact() => {
                typed.promote(DType::C32)
            }
            Some(default)
                if default.is_inexact() && !typed.is_inexact() || typed == DType::Bool =>
            {
                default
            }
            _ => typed,
        }
    }

    /// Whether a value of this type can stand where `dtype` is declared.
    pub fn fits(self, dtype: DType) -> bool {
        ScalarType::common(&[ScalarType::Typed(dtype), self]) == dtype
    }
}

impl ArgType {
    pub fn typed(dtype: DType) -> ArgType {
        ArgType::Scalar(ScalarType::Typed(dtype))
    }

    /// The element type and the rank of a scalar or a tensor.
    pub fn as_array(&self) -> Option<(ScalarType, usize)> {
        match *self {
            ArgType::Scalar(scalar) => Some((scalar, 0)),
            ArgType::Tensor(dtype, rank) => Some((ScalarType::Typed(dtype), rank)),
            _ => None,
        }
    }
}

impl ParamType {
    pub fn scalar(dtype: DType) -> ParamType {
        ParamType::Array(ParamElement::Known(dtype), Some(0))
    }

    /// A written type. `generic` says what the name of a type stands for.
    pub fn of(ty: &Type, generic: &impl Fn(&Local) -> ParamElement) -> ParamType {
        let element = |element: &ElementType| match element {
            ElementType::Any => ParamElement::Any,
            ElementType::Known(dtype) => ParamElement::Known(*dtype),
            ElementType::Generic(name) => generic(name),
        };
        match ty {
            Type::Any => ParamType::Any,
            Type::Array(written, extents) => {
                ParamType::Array(element(written), Some(extents.len()))
            }
            Type::AnyRank(written) => ParamType::Array(element(written), None),
            Type::Tuple(parts) => {
                ParamType::Tuple(parts.iter().map(|part| ParamType::of(part, generic)).collect())
            }
            Type::Function(..) => ParamType::Function,
        }
    }

    /// A pattern says how many elements a tuple has, even without a type.
    fn of_pattern(pattern: &Pattern) -> ParamType {
        match pattern {
            Pattern::Name(..) => ParamType::Any,
            Pattern::Tuple(parts, _) => {
                ParamType::Tuple(parts.iter().map(ParamType::of_pattern).collect())
            }
        }
    }
}

impl Params {
    pub fn fixed(fixed: impl IntoIterator<Item = ParamType>) -> Params {
        Params { fixed: fixed.into_iter().collect(), rest: None }
    }

    pub fn of(function: &FnDef) -> Params {
        let generic = |name: &Local| {
            let position = function.generics.iter().position(|generic| generic.slot == name.slot);
            position.map_or(ParamElement::Any, ParamElement::Generic)
        };
        let param = |(pattern, ty): &(Pattern, Type)| match ty {
            Type::Any => ParamType::of_pattern(pattern),
            _ => ParamType::of(ty, &generic),
        };
        let mut fixed: Vec<_> = function.params.iter().map(param).collect();
        Params { rest: fixed.pop_if(|_| function.is_variadic), fixed }
    }

    pub fn takes(&self, count: usize) -> bool {
        count == self.fixed.len() || self.rest.is_some() && count > self.fixed.len()
    }

    /// The type for each argument. With a variadic parameter it has no end.
    pub fn iter(&self) -> impl Iterator<Item = &ParamType> {
        self.fixed.iter().chain(self.rest.iter().cycle())
    }

    pub fn is_untyped(&self) -> bool {
        self.fixed.iter().chain(&self.rest).all(|param| *param == ParamType::Any)
    }

    /// Whether they take scalars of every type.
    pub fn leave_types_open(&self) -> bool {
        let is_open = |param: &ParamType| {
            matches!(
                param,
                ParamType::Any
                    | ParamType::Array(
                        ParamElement::Any | ParamElement::Generic(_),
                        Some(0) | None
                    )
            )
        };
        self.fixed.iter().chain(&self.rest).all(is_open)
    }

    /// What a type parameter stands for: the type that its arguments promote to.
    pub fn generic(&self, position: usize, args: &[ArgType]) -> Option<DType> {
        fn collect(param: &ParamType, arg: &ArgType, position: usize, found: &mut Vec<ScalarType>) {
            match (param, arg) {
                (&ParamType::Array(ParamElement::Generic(generic), _), _)
                    if generic == position =>
                {
                    found.extend(arg.as_array().map(|array| array.0))
                }
                (ParamType::Tuple(params), ArgType::Tuple(args)) => {
                    params
                        .iter()
                        .zip(&**args)
                        .for_each(|(param, arg)| collect(param, arg, position, found));
                }
                _ => {}
            }
        }
        let mut found = Vec::new();
        self.iter().zip(args).for_each(|(param, arg)| collect(param, arg, position, &mut found));
        (!found.is_empty()).then(|| ScalarType::common(&found))
    }
}

fn write_array(
    f: &mut fmt::Formatter<'_>,
    element: impl fmt::Display,
    rank: Option<usize>,
) -> fmt::Result {
    match rank {
        Some(0) => element.fmt(f),
        Some(rank) => write!(f, "{element}[{}]", list(vec!["_"; rank])),
        None => write!(f, "{element}[..]"),
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ScalarType::Typed(dtype) => dtype.fmt(f),
            ScalarType::Literal(dtype) if dtype.is_float() => f.write_str("float literal"),
            ScalarType::Literal(dtype) if dtype.is_complex() => f.write_str("complex literal"),
            ScalarType::Literal(_) => f.write_str("integer literal"),
        }
    }
}

impl fmt::Display for ArgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ArgType::Scalar(scalar) => scalar.fmt(f),
            ArgType::Tensor(dtype, rank) => write_array(f, dtype, Some(*rank)),
            ArgType::Tuple(parts) => write!(f, "({})", list(&**parts)),
            ArgType::Function => f.write_str("a function"),
        }
    }
}

impl fmt::Display for ParamType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            ParamType::Any => f.write_str("_"),
            ParamType::Array(ParamElement::Any, rank) => write_array(f, "_", rank),
            ParamType::Array(ParamElement::Known(dtype), rank) => write_array(f, dtype, rank),
            ParamType::Array(ParamElement::Generic(0), rank) => write_array(f, "T", rank),
            ParamType::Array(ParamElement::Generic(position), rank) => {
                write_array(f, format_args!("T{position}"), rank)
            }
            ParamType::Tuple(ref parts) => write!(f, "({})", list(parts)),
            ParamType::Function => f.write_str("fn"),
        }
    }
}

impl fmt::Display for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = self.rest.iter().map(|rest| format!("..{rest}"));
        f.write_str(&list(self.fixed.iter().map(ParamType::to_string).chain(rest)))
    }
}
