//! What the answers to some look-ups mean, in terms that hold in another process.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{ArgType, Body, DefinitionId, Foreign, Log, Lookups, Overload, World};
use crate::digest::Digest;
use crate::error::Place;
use crate::front::syntax::Name;

#[derive(Serialize, Deserialize)]
pub(crate) struct Question(pub(super) Name, pub(super) Vec<ArgType>);

/// A world's answers to some questions.
pub(crate) struct Answers {
    pub log: Log,
    /// Equal in two worlds only if their answers mean the same.
    pub digest: [u8; 32],
    /// The Rust functions among them, in order.
    pub natives: Vec<Foreign>,
}

impl Answers {
    /// `None` if one is a Rust closure that has no version.
    pub fn new(world: &World, questions: &[Question]) -> Option<Answers> {
        let (mut lookups, mut digest) = (Lookups::new(world), Digest::default());
        let (mut numbers, mut found) = (FxHashMap::default(), Vec::new());
        for Question(name, args) in questions {
            let closest = lookups.resolve(name, args);
            digest.add((name, args, closest.len()));
            for overload in closest {
                digest.add(*numbers.entry(overload.id).or_insert_with(|| {
                    found.push(overload.clone());
                    found.len()
                }));
            }
        }
        // A property or a rule that names a definition matters only if that one was found too.
        let related = |ids: &[DefinitionId]| -> Vec<_> {
            ids.iter().filter_map(|id| numbers.get(id)).collect()
        };
        for overload in &found {
            digest.add(&overload.name).add_debug(&overload.params);
            overload.add_body(&mut digest)?;
            digest.add((overload.properties.len(), overload.rules.len()));
            for declared in &overload.properties {
                digest.add_debug(&declared.property).add(related(&declared.partners));
            }
            for rule in &overload.rules {
                digest.add((written(&rule.text.head.place)?, related(&rule.inner)));
            }
            if let Body::Rule(_, of) = &overload.body {
                digest.add(related(of));
            }
        }
        let natives = found.iter().filter_map(|overload| overload.foreign()).collect();
        Some(Answers { log: lookups.into_log(), digest: digest.end().into(), natives })
    }
}

/// An item, by all the text that it came in. Errors quote that text, so it is part of the code.
fn written(name: &Place) -> Option<(&str, usize)> {
    if let Place::Text(text, span) = name { Some((text, span.start)) } else { None }
}

impl Overload {
    fn add_body(&self, digest: &mut Digest) -> Option<()> {
        digest.add((std::mem::discriminant(&self.body), self.origin));
        if self.computed_by.is_some() && !self.is_builtin() {
            digest.add(self.version.as_ref()?);
        }
        match &self.body {
            // Its name and parameters say which it is.
            _ if self.is_builtin() => digest,
            Body::Text(function) => digest.add(written(&function.name.place)?),
            Body::Rule(rule, _) => digest.add(written(&rule.operator.place)?),
            Body::Unit(unit) => digest.add(&unit.identity),
            Body::Native(native) => digest.add((self.version.as_ref()?, native.result)),
            Body::Staged(_) => digest.add(self.version.as_ref()?),
            other => digest.add_debug(other),
        };
        Some(())
    }
}
