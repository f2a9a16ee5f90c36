//! Algebraic properties: as users declare them, and as the passes read them.

use std::fmt;
use std::sync::Arc;

use super::{Body, Change, DefinitionId, Log, Overload, World};
use crate::error::{Result, error, list};
use crate::front::syntax::Attribute;
use crate::tensor::{DType, Literal, Scalar};

/// A fact about an operator `f`, which the compiler may then rely on.
///
/// Declaring one tries it on sample values. A property applies where the operands and the result
/// all have one type.
///
/// ```
/// use redpoll::Property::{Associative, Commutative};
///
/// let jit = redpoll::Jit::new()?;
/// jit.define("fn mean(a: f64, b: f64) = (a + b) / 2")?;
/// jit.declare("mean", [Commutative])?;
/// assert!(jit.declare("mean", [Associative]).is_err());
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Property {
    /// `f(f(a, b), c) == f(a, f(b, c))`
    Associative,
    /// `f(a, b) == f(b, a)`
    Commutative,
    /// `f(a, a) == a`, or with one parameter `f(f(a)) == f(a)`
    Idempotent,
    /// `f(e, a) == a == f(a, e)`. For an integer type, an infinity stands for its extreme value.
    Identity(Literal),
    /// Like `Identity`, for an operator on tuples: one literal for each element.
    Identities(Vec<Literal>),
    /// `f(z, a) == z == f(a, z)`. For an integer type, an infinity stands for its extreme value.
    Annihilator(Literal),
    /// `f(a, g(b, c)) == g(f(a, b), f(a, c))`, and the same from the right, for the named `g`
    DistributesOver(String),
    /// The named `g` undoes `f`: `g(f(a)) == a`, `g(f(a, b), b) == a`, or, where only `g` has
    /// one parameter, `f(f(a, b), g(b)) == a`
    Inverse(String),
    /// `f(f(a)) == a`
    Involution,
}

impl Property {
    pub(crate) fn from_attribute(
        Attribute { name, literals, operator }: &Attribute,
    ) -> Result<Property> {
        Ok(match (&*name.name, &literals[..], operator) {
            ("associative", [], None) => Property::Associative,
            ("commutative", [], None) => Property::Commutative,
            ("idempotent", [], None) => Property::Idempotent,
            ("involution", [], None) => Property::Involution,
            ("identity", &[value], _) => Property::Identity(value),
            ("identity", [_, _, ..], _) => Property::Identities(literals.clone()),
            ("annihilator", &[value], _) => Property::Annihilator(value),
            ("distributes_over", _, Some(other)) => Property::DistributesOver(other.to_string()),
            ("inverse", _, Some(other)) => Property::Inverse(other.to_string()),
            _ => {
                let help = "the properties are associative, commutative, idempotent, involution, identity(value), \
                    annihilator(value), distributes_over(operator) and inverse(operator)";
                return Err(error!(Syntax, "this is not a property")
                    .at(&name.place)
                    .with_help(help));
            }
        })
    }

    /// The identity or the annihilator that it names, as a value made of these types.
    pub(crate) fn element(&self, dtypes: &[DType]) -> Option<Vec<Scalar>> {
        let values = match self {
            Property::Identity(value) | Property::Annihilator(value) => std::slice::from_ref(value),
            Property::Identities(values) => values,
            _ => return None,
        };
        let elements = values.iter().zip(dtypes).map(|(value, &dtype)| value.as_element(dtype));
        elements.collect::<Option<_>>().filter(|_| values.len() == dtypes.len())
    }

    /// The other operator that the property speaks of.
    pub(crate) fn partner(&self) -> Option<&str> {
        match self {
            Property::DistributesOver(name) | Property::Inverse(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Property::Associative => f.write_str("is associative"),
            Property::Commutative => f.write_str("is commutative"),
            Property::Idempotent => f.write_str("is idempotent"),
            Property::Identity(value) => write!(f, "has the identity {value}"),
            Property::Identities(values) => write!(f, "has the identity ({})", list(values)),
            Property::Annihilator(value) => write!(f, "has the annihilator {value}"),
            Property::DistributesOver(name) => write!(f, "distributes over `{name}`"),
            Property::Inverse(name) => write!(f, "has the inverse `{name}`"),
            Property::Involution => f.write_str("is an involution"),
        }
    }
}

/// A property attached to an overload.
#[derive(Clone, Debug)]
pub(crate) struct Declared {
    pub property: Property,
    /// The definitions of the partner when this was declared. It says nothing of later ones.
    pub partners: Vec<DefinitionId>,
    /// What its trial looked up. When one of these changes, it is tried again.
    pub evidence: Arc<Log>,
}

impl Declared {
    /// Whether `world` defines something that the trial used in another way.
    pub fn is_doubtful(&self, world: &World) -> bool {
        self.evidence.causes_in(world).any(|cause| cause.change != Change::Properties)
    }

    /// Whether the other operator that it speaks of, if any, still has all the same definitions.
    pub fn partner_survives(&self, world: &World) -> bool {
        let now = self.property.partner().map_or(Vec::new(), |name| world.overloads(name));
        self.partners.iter().all(|id| now.iter().any(|overload| overload.id == *id))
    }
}

/// The properties of an operator at one type.
#[derive(Clone, Debug, Default)]
pub(crate) struct Laws {
    pub associative: bool,
    pub commutative: bool,
    pub idempotent: bool,
    pub involution: bool,
    pub identity: Option<Scalar>,
    pub annihilators: Vec<Scalar>,
    pub distributes_over: Vec<DefinitionId>,
    pub inverses: Vec<DefinitionId>,
}

impl Laws {
    /// The annihilator that equals `value`, whatever the sign of a zero.
    pub fn annihilator_like(&self, value: Scalar) -> Option<Scalar> {
        self.annihilators.iter().copied().find(|annihilator| annihilator.same_number(value))
    }
}

impl Overload {
    /// The properties that its text claims.
    pub fn claims(&self) -> Result<Vec<Property>> {
        let attributes = match &self.body {
            Body::Text(function) => &function.attributes[..],
            Body::Unit(unit) => &unit.entry.attributes,
            _ => &[],
        };
        attributes.iter().map(Property::from_attribute).collect()
    }

    /// The identity of an operator on values made of these types.
    pub fn identity(&self, dtypes: &[DType]) -> Option<Vec<Scalar>> {
        let identities = self
            .properties
            .iter()
            .map(|declared| &declared.property)
            .filter(|property| !matches!(property, Property::Annihilator(_)));
        identities.rev().find_map(|property| property.element(dtypes))
    }

    pub fn laws(&self, dtype: DType) -> Laws {
        let mut laws = Laws::default();
        for Declared { property, partners, .. } in &self.properties {
            match *property {
                Property::Associative => laws.associative = true,
                Property::Commutative => laws.commutative = true,
                Property::Idempotent => laws.idempotent = true,
                Property::Involution => laws.involution = true,
                Property::Identity(value) => {
                    laws.identity = value.as_element(dtype).or(laws.identity);
                }
                Property::Annihilator(value) => {
                    laws.annihilators.extend(value.as_element(dtype));
                }
                Property::Identities(_) => {}
                Property::DistributesOver(_) => laws.distributes_over.extend(partners),
                Property::Inverse(_) => laws.inverses.extend(partners),
            }
        }
        laws
    }
}
