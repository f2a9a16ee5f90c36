//! Worlds: immutable tables of operators.
//!
//! A change builds a new world that shares all untouched operators with the old one. Compiled
//! code keeps a [`Log`] of the look-ups that shaped it, and is valid in exactly the worlds that answer them
//! the same way.

mod builtin;
mod complex;
mod content;
mod derivative;
mod factorisation;
mod generator;
mod lookup;
mod native;
mod overload;
mod polygamma;
mod prelude;
mod prim;
mod property;
mod resolve;
mod tensor_fn;
mod turn;
mod types;

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

pub(crate) use content::{Answers, Question};
pub(crate) use derivative::{Derivative, derivative_of};
pub(crate) use factorisation::Factorisation;
pub(crate) use generator::Generator;
pub use generator::{Arg, Case};
pub use lookup::{Cause, Change};
pub(crate) use lookup::{Log, Lookups};
pub(crate) use native::Native;
pub use native::NativeFn;
pub(crate) use overload::{Body, DefinitionId, Origin, Overload, Rule};
pub(crate) use prim::{ArithmeticFault, Prim, Simpler};
pub use property::Property;
pub(crate) use property::{Declared, Laws};
pub(crate) use resolve::resolve;
use rustc_hash::FxBuildHasher;
pub use tensor_fn::{Failure, TensorFn};
pub(crate) use tensor_fn::{Foreign, TensorBody};
pub(crate) use turn::take_turn;
pub(crate) use types::{ArgType, ParamElement, ParamType, Params, ScalarType};

use crate::front::syntax::Name;
use crate::limits::Caps;

/// The number of a world. Each change to a [`Jit`](crate::Jit)'s operators makes the next one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WorldId(u64);

impl WorldId {
    /// How many changes led to this world. A new `Jit` starts at 0.
    pub fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for WorldId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "world {}", self.0)
    }
}

/// All overloads of one name.
pub(crate) type Overloads = Arc<[Arc<Overload>]>;

/// The name under which a world keeps an operator of an overlay. No text can spell it. The empty
/// operator marks that the overlay exists.
pub(crate) fn overlaid(overlay: &str, operator: &str) -> Name {
    format!("{overlay}/{operator}").into()
}

/// A change copies one bucket, so its cost stays small however many operators there are.
const BUCKETS: usize = 64;

#[derive(Clone)]
pub(crate) struct World {
    id: WorldId,
    buckets: [Arc<Vec<(Name, Overloads)>>; BUCKETS],
    /// The world that last changed each bucket.
    changed: [WorldId; BUCKETS],
    /// Whether a rule was ever added. Until then, staging keeps no record for rules to match.
    pub has_rules: bool,
    /// Those of its `Jit`.
    pub caps: Caps,
}

impl World {
    fn empty() -> World {
        World {
            id: WorldId(0),
            buckets: std::array::from_fn(|_| Arc::default()),
            changed: [WorldId(0); BUCKETS],
            has_rules: false,
            caps: Caps::default(),
        }
    }

    pub fn id(&self) -> WorldId {
        self.id
    }

    pub fn with_caps(&self, caps: Caps) -> World {
        World { caps, ..self.clone() }
    }

    /// A copy under the next number, to be changed before it is published.
    pub fn successor(&self) -> World {
        World { id: WorldId(self.id.0 + 1), ..self.clone() }
    }

    fn bucket(name: &str) -> usize {
        FxBuildHasher.hash_one(name) as usize % BUCKETS
    }

    pub fn get(&self, name: &str) -> Option<&Overloads> {
        let entry = self.buckets[Self::bucket(name)].iter().find(|(key, _)| **key == *name);
        entry.map(|(_, overloads)| overloads)
    }

    /// Replaces all overloads of a name. With none, the name is gone.
    pub fn set(&mut self, name: &Name, overloads: Vec<Arc<Overload>>) {
        let bucket = Arc::make_mut(&mut self.buckets[Self::bucket(name)]);
        self.changed[Self::bucket(name)] = self.id;
        bucket.retain(|(key, _)| key != name);
        if !overloads.is_empty() {
            bucket.push((name.clone(), overloads.into()));
        }
    }

    pub fn overloads(&self, name: &str) -> Vec<Arc<Overload>> {
        self.get(name).map_or(Vec::new(), |overloads| overloads.to_vec())
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.buckets.iter().flat_map(|bucket| bucket.iter().map(|(name, _)| name))
    }
}
