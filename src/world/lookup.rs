//! The record of what a compilation asked of its world, and the test of whether another world
//! would answer the same.

use std::fmt;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{ArgType, DefinitionId, Overload, Question, World, WorldId, resolve};
use crate::front::syntax::Name;

type ArgTypes = SmallVec<[ArgType; 3]>;

/// One question put to a world, with its answer.
#[derive(Clone, Debug)]
struct Lookup {
    name: Name,
    args: ArgTypes,
    /// Empty if nothing was found. The references are weak because an overload holds the
    /// look-ups of its trials, which must not keep chains of dead definitions alive.
    found: SmallVec<[(DefinitionId, Weak<Overload>); 1]>,
}

/// How an operator differs between two worlds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// A new definition answers a call that found nothing, or fits it better.
    Defined,
    /// The definition that was used has been replaced.
    Redefined,
    /// The definition that was used has new properties or rules.
    Properties,
    /// Nothing answers the call any more.
    Removed,
}

/// One reason why code went stale.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The operator's name, or `overlay/name` for one of an overlay. For its derivative rule, `'` follows.
    pub operator: String,
    /// What happened to it.
    pub change: Change,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match self.change {
            Change::Defined => "has a new definition that fits",
            Change::Redefined => "was redefined",
            Change::Properties => "has new properties or rules",
            Change::Removed => "was removed",
        };
        match self.operator.strip_suffix('\'') {
            Some(operator) => write!(f, "the derivative of `{operator}` {change}"),
            None => write!(f, "`{}` {change}", self.operator),
        }
    }
}

/// All that one compilation asked of its world.
#[derive(Debug)]
pub(crate) struct Log {
    world: WorldId,
    /// One bit for each of the world's buckets that was asked.
    buckets: u64,
    lookups: Vec<Lookup>,
}

impl Log {
    pub fn empty(world: &World) -> Log {
        Log { world: world.id, buckets: 0, lookups: Vec::new() }
    }

    pub fn questions(&self) -> Vec<Question> {
        self.lookups
            .iter()
            .map(|lookup| Question(lookup.name.clone(), lookup.args.to_vec()))
            .collect()
    }

    /// Adds what can be known of the Rust functions that were found: their versions, and how often their names had been defined.
    pub fn add_closures(&self, digest: &mut crate::digest::Digest) {
        let found = self
            .lookups
            .iter()
            .flat_map(|lookup| &lookup.found)
            .filter_map(|found| found.1.upgrade());
        for overload in
            found.filter(|overload| !overload.is_builtin() && overload.foreign().is_some())
        {
            digest.add((
                &overload.name,
                &overload.version,
                overload.version.is_none().then_some(overload.generation),
            ));
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.lookups[..])
    }

    /// The operators that `world`, of the same `Jit`, would answer for differently.
    pub fn causes_in<'a>(&'a self, world: &'a World) -> impl Iterator<Item = Cause> + 'a {
        // Most logs are cleared without a look at any look-up.
        let rest = |&bits: &u64| Some(bits & bits.wrapping_sub(1));
        let mut asked =
            std::iter::successors(Some(self.buckets), rest).take_while(|&bits| bits != 0);
        let untouched = self.world <= world.id
            && asked.all(|bits| world.changed[bits.trailing_zeros() as usize] <= self.world);
        let doubtful = if untouched { &[] } else { &self.lookups[..] };
        doubtful
            .iter()
            .filter_map(|lookup| Some((lookup, lookup.change_in(world)?)))
            .map(|(lookup, change)| Cause { operator: lookup.name.to_string(), change })
    }

    pub fn holds_in(&self, world: &World) -> bool {
        self.causes_in(world).next().is_none()
    }
}

impl Lookup {
    fn change_in(&self, world: &World) -> Option<Change> {
        let overloads = world.get(&self.name).map_or(&[][..], |overloads| overloads);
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
    log: Log,
}

impl<'w> Lookups<'w> {
    pub fn new(world: &'w World) -> Self {
        Lookups { world, answers: FxHashMap::default(), log: Log::empty(world) }
    }

    /// The closest overloads of `name` for these arguments.
    pub fn resolve(&mut self, name: &Name, args: &[ArgType]) -> &[Arc<Overload>] {
        self.answers.entry((name.clone(), args.iter().cloned().collect())).or_insert_with(|| {
            let all = self.world.get(name);
            let closest = all.map_or(Vec::new(), |all| resolve(all, args));
            let found =
                closest.iter().map(|overload| (overload.id, Arc::downgrade(overload))).collect();
            self.log.buckets |= 1 << World::bucket(name);
            self.log.lookups.push(Lookup {
                name: name.clone(),
                args: args.iter().cloned().collect(),
                found,
            });
            closest
        })
    }

    /// The world, for wording an error. Nothing read this way may shape code.
    pub fn unrecorded(&self) -> &'w World {
        self.world
    }

    pub fn into_log(self) -> Log {
        self.log
    }
}
