//! One definition of an operator.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Declared, Native, Prim};
use crate::error::list;
use crate::syntax::{FnDef, Name};
use crate::tensor::DType;

/// Identifies a definition. Declaring a property keeps it; redefining makes a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DefinitionId(u64);

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Prim(Prim),
    Text(Arc<FnDef>),
    Native(Arc<Native>),
    /// Keeps promotion from giving a meaning to types that should have none. Holds the advice.
    Refused(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Overload {
    pub id: DefinitionId,
    pub name: Name,
    /// `None` accepts any type.
    pub params: Vec<Option<DType>>,
    pub body: Body,
    pub properties: Vec<Declared>,
}

impl DefinitionId {
    pub fn fresh() -> DefinitionId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        DefinitionId(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

impl Overload {
    pub fn new(name: Name, params: Vec<Option<DType>>, body: Body) -> Overload {
        Overload { id: DefinitionId::fresh(), name, params, body, properties: Vec::new() }
    }

    pub fn from_text(definition: Arc<FnDef>) -> Overload {
        let params = definition.params.iter().map(|(_, dtype)| *dtype).collect();
        Overload::new(definition.name.name.clone(), params, Body::Text(definition))
    }

    pub fn from_native(native: Arc<Native>) -> Overload {
        let params = native.params.iter().copied().map(Some).collect();
        Overload::new(native.name.clone(), params, Body::Native(native))
    }
}

impl fmt::Display for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let params = self.params.iter().map(|param| param.map_or("_", DType::name));
        write!(f, "{}({})", self.name, list(params))
    }
}
