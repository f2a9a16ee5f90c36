//! Picks the overload that a call means. NumPy's promotion falls out of this choice.

use std::fmt;
use std::sync::Arc;

use super::Overload;
use crate::tensor::{DType, Literal};

/// What overload resolution knows of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ArgType {
    Typed(DType),
    /// A literal, by the type that it has on its own.
    Literal(DType),
}

impl From<Literal> for ArgType {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Bool(_) => ArgType::Typed(DType::Bool),
            _ => ArgType::Literal(literal.default_type()),
        }
    }
}

impl ArgType {
    /// The type that a set of values promotes to.
    pub fn common(args: &[ArgType]) -> DType {
        let typed = args.iter().fold(DType::Bool, |common, arg| match arg {
            ArgType::Typed(dtype) => common.promote(*dtype),
            ArgType::Literal(_) => common,
        });
        args.iter().fold(typed, |common, arg| match *arg {
            ArgType::Literal(own) if own.is_float() && !typed.is_float() => own,
            ArgType::Literal(own) if typed == DType::Bool => common.max(own),
            _ => common,
        })
    }
}

impl fmt::Display for ArgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ArgType::Typed(dtype) => dtype.fmt(f),
            ArgType::Literal(dtype) if dtype.is_float() => f.write_str("float literal"),
            ArgType::Literal(_) => f.write_str("integer literal"),
        }
    }
}

/// How far a call is from an overload. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    promotes: bool,
    generic_params: usize,
    /// 1 for each literal that is widened, and 2 for each that is narrowed.
    literals: usize,
    promotion_width: usize,
}

fn distance(params: &[Option<DType>], args: &[ArgType], common: DType) -> Option<Distance> {
    if params.len() != args.len() {
        return None;
    }
    let only_literals = args.iter().all(|arg| matches!(arg, ArgType::Literal(_)));
    let mut distance = Distance::default();
    for (&param, &arg) in params.iter().zip(args) {
        match (param, arg) {
            (None, _) => distance.generic_params += 1,
            (Some(param), ArgType::Typed(dtype)) if dtype == param => {}
            (Some(param), ArgType::Typed(dtype)) if dtype.promotes_to(param) => {
                distance.promotes = true;
                distance.promotion_width += param as usize;
            }
            (Some(param), ArgType::Literal(_)) if param == common && param != DType::Bool => {}
            (Some(param), ArgType::Literal(own))
                if param.is_float() || param.is_integer() && !own.is_float() =>
            {
                distance.promotes |= only_literals;
                distance.literals += if common.promotes_to(param) { 1 } else { 2 };
                distance.promotion_width += param as usize;
            }
            _ => return None,
        }
    }
    Some(distance)
}

/// The closest overloads: none if nothing accepts the call, and several if it is ambiguous.
pub(crate) fn resolve(overloads: &[Arc<Overload>], args: &[ArgType]) -> Vec<Arc<Overload>> {
    let common = ArgType::common(args);
    let measure = |overload: &Arc<Overload>| distance(&overload.params, args, common);
    let Some(least) = overloads.iter().filter_map(measure).min() else { return Vec::new() };
    overloads.iter().filter(|overload| measure(overload) == Some(least)).cloned().collect()
}
