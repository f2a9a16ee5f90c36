//! The record of what a compilation asked of its world, and the test of whether another world
//! would answer the same.

use std::fmt;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{ArgType, DefinitionId, Overload, World, resolve};
use crate::syntax::Name;

type ArgTypes = SmallVec<[ArgType; 3]>;

/// One question put to a world, with its answer.
#[derive(Clone, Debug)]
pub(crate) struct Lookup {
    name: Name,
    args: ArgTypes,
    /// Empty if nothing was found. The references are weak because an overload holds the
    /// look-ups of its trials, which must not keep chains of dead definitions alive.
    found: SmallVec<[(DefinitionId, Weak<Overload>); 1]>,
    /// All overloads of the name at the time. A world that shares them gives the same answer.
    among: Option<Weak<[Arc<Overload>]>>,
}

/// How an operator differs between two worlds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// A new definition answers a call that found nothing, or fits it better.
    Defined,
    /// The definition that was used has been replaced.
    Redefined,
    /// The definition that was used has new properties.
    Properties,
    /// Nothing answers the call any more.
    Removed,
}

/// One reason why code went stale.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The operator's name.
    pub operator: String,
    /// What happened to it.
    pub change: Change,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match self.change {
            Change::Defined => "has a new definition that fits",
            Change::Redefined => "was redefined",
            Change::Properties => "has new properties",
            Change::Removed => "was removed",
        };
        write!(f, "`{}` {change}", self.operator)
    }
}

impl Lookup {
    pub fn holds_in(&self, world: &World) -> bool {
        self.change_in(world).is_none()
    }

    /// Why `world` would answer differently, if it would.
    pub fn cause_in(&self, world: &World) -> Option<Cause> {
        self.change_in(world).map(|change| Cause { operator: self.name.to_string(), change })
    }

    pub fn change_in(&self, world: &World) -> Option<Change> {
        let overloads = world.get(&self.name);
        if overloads.map(Arc::as_ptr) == self.among.as_ref().map(Weak::as_ptr) {
            return None;
        }
        let overloads = overloads.map_or(&[][..], |overloads| overloads);
        let now = resolve(overloads, &self.args);
        let pairs = || self.found.iter().zip(&now);
        if self.found.len() == now.len() && pairs().all(|((id, _), new)| *id == new.id) {
            let same = pairs().all(|((_, old), new)| old.as_ptr() == Arc::as_ptr(new));
            return (!same).then_some(Change::Properties);
        }
        let survives = |(id, _): &(DefinitionId, _)| overloads.iter().any(|new| new.id == *id);
        Some(match now.is_empty() {
            true => Change::Removed,
            false if self.found.iter().all(survives) => Change::Defined,
            false => Change::Redefined,
        })
    }
}

/// The only way in which a compilation sees its world, so that no look-up goes unrecorded.
pub(crate) struct Lookups<'w> {
    world: &'w World,
    answers: FxHashMap<(Name, ArgTypes), Vec<Arc<Overload>>>,
    log: Vec<Lookup>,
}

impl<'w> Lookups<'w> {
    pub fn new(world: &'w World) -> Self {
        Lookups { world, answers: FxHashMap::default(), log: Vec::new() }
    }

    /// The closest overloads of `name` for these arguments.
    pub fn resolve(&mut self, name: &Name, args: &[ArgType]) -> &[Arc<Overload>] {
        self.answers.entry((name.clone(), args.into())).or_insert_with(|| {
            let all = self.world.get(name);
            let closest = all.map_or(Vec::new(), |all| resolve(all, args));
            let found =
                closest.iter().map(|overload| (overload.id, Arc::downgrade(overload))).collect();
            self.log.push(Lookup {
                name: name.clone(),
                args: args.into(),
                found,
                among: all.map(Arc::downgrade),
            });
            closest
        })
    }

    /// The world, for wording an error. Nothing read this way may shape code.
    pub fn unrecorded(&self) -> &'w World {
        self.world
    }

    pub fn into_log(self) -> Vec<Lookup> {
        self.log
    }
}
