//! One definition of an operator.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Declared, Factorisation, Generator, Native, ParamType, Params, Prim, TensorBody};
use crate::front::syntax::{FnDef, Name, RuleDef, Unit};

/// Identifies a definition. Declaring a property keeps it; redefining makes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DefinitionId(u64);

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Prim(Prim),
    Text(Arc<FnDef>),
    /// A function that was made apart, and has helpers of its own.
    Unit(Arc<Unit>),
    Native(Arc<Native>),
    Library(Factorisation),
    Staged(Arc<Generator>),
    /// A text that is written for each call.
    Written(crate::library::Writer),
    Derivative(super::Derivative),
    TaskLocal,
    /// No operator, but a rule for the derivative of these definitions.
    Rule(Arc<crate::front::syntax::DerivativeDef>, Vec<DefinitionId>),
    /// Keeps promotion from giving a meaning to types that should have none. Holds the advice.
    Refused(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Overload {
    pub id: DefinitionId,
    pub name: Name,
    pub params: Params,
    pub body: Body,
    pub properties: Vec<Declared>,
    pub rules: Vec<Arc<Rule>>,
    pub origin: Origin,
    /// The Rust function that computes the results. The body then only gives their types and shapes.
    pub computed_by: Option<Arc<TensorBody>>,
    /// What the user calls the meaning of a Rust closure.
    pub version: Option<Name>,
    /// One more than the greatest among those that its name had when it was defined.
    pub generation: u32,
}

/// Who defined an operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    User,
    /// It is built in, and calls the operators of its world.
    Core,
    /// It is built in, and calls the built-in operators. A name that has no others is free for users to define.
    Library,
}

/// A rewrite of calls of the overload that holds it.
#[derive(Debug)]
pub(crate) struct Rule {
    pub text: Arc<RuleDef>,
    /// The definitions that the operators inside its left side had. It says nothing of later ones.
    pub inner: Vec<DefinitionId>,
}

impl DefinitionId {
    pub fn fresh() -> DefinitionId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        DefinitionId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Overload {
    pub fn new(name: Name, params: Params, body: Body) -> Overload {
        Overload {
            id: DefinitionId::fresh(),
            name,
            params,
            body,
            properties: Vec::new(),
            rules: Vec::new(),
            origin: Origin::User,
            computed_by: None,
            version: None,
            generation: 0,
        }
    }

    pub fn is_builtin(&self) -> bool {
        self.origin != Origin::User
    }

    /// The Rust function that its calls end in.
    pub fn foreign(&self) -> Option<super::Foreign> {
        match &self.body {
            Body::Native(native) => Some(super::Foreign::Scalars(native.clone())),
            _ => self.computed_by.clone().map(super::Foreign::Tensors),
        }
    }

    pub fn from_text(definition: Arc<FnDef>) -> Overload {
        Overload::new(definition.name.name.clone(), Params::of(&definition), Body::Text(definition))
    }

    pub fn from_native(native: Arc<Native>) -> Overload {
        let params = Params::fixed(native.params.iter().copied().map(ParamType::scalar));
        Overload::new(native.name.clone(), params, Body::Native(native))
    }
}

impl fmt::Display for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name, self.params)
    }
}
