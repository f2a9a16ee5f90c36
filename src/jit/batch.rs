//! Changes to the operators, and the world that they make.

use std::fmt;
use std::sync::Arc;

use super::trial::try_property;
use crate::error::{Place, Result, error};
use crate::syntax::{Name, is_operator_name, parse_definitions};
use crate::world::{Body, Native, NativeFn, Overload, Property, World};

/// Changes that [`Jit::apply`](crate::Jit::apply) makes in order, as one world.
///
/// ```
/// use redpoll::{Batch, Jit, Property::*};
///
/// let jit = Jit::new()?;
/// jit.apply(
///     Batch::new()
///         .define("fn either(p: f64, q: f64) = p + q - p * q")
///         .declare("either", [Associative, Commutative, Identity(0.into())]),
/// )?;
/// let mut chance = 0.0;
/// jit.kernel("any either= p[i]")?.run(&[0.5, 0.5], &mut chance)?;
/// assert_eq!(chance, 0.75);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Batch {
    edits: Vec<Edit>,
}

enum Edit {
    Text { text: String, replaces: bool },
    Native { native: Arc<Native>, replaces: bool },
    Declare(Name, Property),
    Remove(Name),
}

impl Batch {
    /// No changes yet.
    pub fn new() -> Batch {
        Batch::default()
    }

    fn with(mut self, edits: impl IntoIterator<Item = Edit>) -> Batch {
        self.edits.extend(edits);
        self
    }

    /// Adds the operators in `text`, one or more `fn` items. It is an error if one with the same
    /// name and parameter types exists.
    pub fn define(self, text: &str) -> Batch {
        self.with([Edit::Text { text: text.into(), replaces: false }])
    }

    /// Like [`define`](Self::define), but replaces an operator that has the same name and
    /// parameter types, and drops its properties. One without parameter types replaces all
    /// overloads with that many parameters.
    pub fn redefine(self, text: &str) -> Batch {
        self.with([Edit::Text { text: text.into(), replaces: true }])
    }

    /// Adds a Rust function or closure as an operator, for the types of its parameters.
    ///
    /// Kernels call it one element at a time, from any thread, in any order, and more or less
    /// often than their text suggests. If it panics, the call returns an error.
    pub fn define_fn<Args>(self, name: &str, function: impl NativeFn<Args>) -> Batch {
        self.with([Edit::Native {
            native: Native::new(name.into(), function, false),
            replaces: false,
        }])
    }

    /// Like [`define_fn`](Self::define_fn), but replaces an operator that has the same name and
    /// parameter types, and drops its properties.
    pub fn redefine_fn<Args>(self, name: &str, function: impl NativeFn<Args>) -> Batch {
        self.with([Edit::Native {
            native: Native::new(name.into(), function, false),
            replaces: true,
        }])
    }

    /// Declares properties of the overloads that `name` has at this point of the batch. Each is
    /// tried on sample values, and a false one is refused with a counterexample.
    pub fn declare(self, name: &str, properties: impl IntoIterator<Item = Property>) -> Batch {
        self.with(properties.into_iter().map(|property| Edit::Declare(name.into(), property)))
    }

    /// Removes all overloads of an operator.
    pub fn remove(self, name: &str) -> Batch {
        self.with([Edit::Remove(name.into())])
    }

    pub(super) fn applied_to(self, old: &World) -> Result<World> {
        let mut world = old.successor();
        // Trials wait for the end, so that the order of definitions in a batch does not matter.
        let mut claims = Vec::new();
        for edit in self.edits {
            match edit {
                Edit::Text { text, replaces } => {
                    for definition in parse_definitions(&text)? {
                        insert(&mut world, Overload::from_text(definition), replaces)?;
                    }
                }
                Edit::Native { native, .. } if !is_operator_name(&native.name) => {
                    return Err(error!(
                        Syntax,
                        "`{}` cannot be the name of an operator", native.name
                    ));
                }
                Edit::Native { native, replaces } => {
                    insert(&mut world, Overload::from_native(native), replaces)?
                }
                Edit::Declare(name, property) => {
                    let overloads: Vec<_> =
                        existing(&world, &name)?.iter().map(|overload| overload.id).collect();
                    claims.push((name, overloads, property));
                }
                Edit::Remove(name) => {
                    existing(&world, &name)?;
                    world.set(&name, Vec::new());
                }
            }
        }
        retry_properties(&mut world)?;
        for (name, definitions, property) in claims {
            let mut overloads = world.overloads(&name);
            let mut applies = overloads.iter().all(|overload| !definitions.contains(&overload.id));
            for overload in
                overloads.iter_mut().filter(|overload| definitions.contains(&overload.id))
            {
                if overload
                    .properties
                    .iter()
                    .any(|declared| declared.property == property && property.partner().is_none())
                {
                    applies = true;
                } else if let Some(declared) = try_property(&world, overload, &property)? {
                    let properties = &mut Arc::make_mut(overload).properties;
                    properties.retain(|other| other.property != property);
                    properties.push(declared);
                    applies = true;
                }
            }
            if !applies {
                return Err(error!(Property, "the claim that `{name}` {property} applies to none of its overloads")
                    .help("it needs the right number of operands, all of the result's type, which must have any element named"));
            }
            world.set(&name, overloads);
        }
        Ok(world)
    }
}

fn existing(world: &World, name: &str) -> Result<Vec<Arc<Overload>>> {
    Some(world.overloads(name))
        .filter(|all| !all.is_empty())
        .ok_or_else(|| error!(UnknownOperator, "unknown operator `{name}`"))
}

fn insert(world: &mut World, overload: Overload, replaces: bool) -> Result<()> {
    let mut overloads = world.overloads(&overload.name);
    if !replaces && overloads.iter().any(|other| other.params == overload.params) {
        let place = if let Body::Text(definition) = &overload.body {
            &definition.name.place
        } else {
            &Place::Unknown
        };
        return Err(error!(Definition, "`{overload}` is already defined")
            .at(place)
            .help("to replace it, redefine it"));
    }
    // Otherwise the typed overloads would keep winning, and the redefinition would do nothing.
    let covers_all = replaces && overload.params.iter().all(Option::is_none);
    overloads.retain(|other| {
        other.params != overload.params
            && !(covers_all && other.params.len() == overload.params.len())
    });
    let name = overload.name.clone();
    overloads.push(Arc::new(overload));
    world.set(&name, overloads);
    Ok(())
}

/// A property was tried with the operators that its own operator calls. If one of those has
/// changed, it is tried again, and the batch is refused if it has become false.
fn retry_properties(world: &mut World) -> Result<()> {
    let current = &world.clone();
    for name in current.names() {
        let is_doubtful = |overload: &Arc<Overload>| {
            overload.properties.iter().any(|declared| declared.is_doubtful(current))
        };
        if !current.get(name).is_some_and(|overloads| overloads.iter().any(is_doubtful)) {
            continue;
        }
        let mut overloads = current.overloads(name);
        for overload in overloads.iter_mut().filter(|overload| is_doubtful(overload)) {
            let mut kept = Vec::new();
            for declared in &overload.properties {
                if !declared.is_doubtful(current) {
                    kept.push(declared.clone());
                } else if declared.partner_survives(current) {
                    let advice = format!(
                        "the batch changes an operator that `{name}` calls; redefine `{name}` in it too, which drops the property"
                    );
                    kept.extend(
                        try_property(current, overload, &declared.property)
                            .map_err(|error| error.help(advice))?,
                    );
                }
            }
            Arc::make_mut(overload).properties = kept;
        }
        world.set(name, overloads);
    }
    Ok(())
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} changes)", self.edits.len())
    }
}
