//! Makes the next world from the edits of a batch.

use std::sync::Arc;

use crate::error::{Place, Result, error};
use crate::front::syntax::{
    DerivativeDef, Form, Name, RuleDef, is_operator_name, parse_definitions, parse_function,
};
use crate::front::trial::{inapplicable, try_property};
use crate::world::{
    ArgType, Body, DefinitionId, Origin, Overload, ParamElement, ParamType, Params, Property, Rule,
    TensorFn, World, derivative_of, overlaid,
};

pub(super) enum Edit {
    Text { text: String, replaces: bool },
    Overload { overload: Overload, replaces: bool },
    TensorFn { function: TensorFn, replaces: bool },
    Declare(Name, Property),
    Version(Name, Name),
    Remove(Name),
    Overlay(Name, Vec<Edit>),
}

/// A property that is yet to be tried.
struct Claim {
    /// The name under which the world keeps the operator.
    key: Name,
    definitions: Vec<DefinitionId>,
    property: Property,
    place: Place,
}

struct Editor {
    world: World,
    /// Trials wait for the end, so that the order of definitions in a batch does not matter.
    claims: Vec<Claim>,
    /// The Rust closures that the batch has added, which it may give versions.
    closures: Vec<DefinitionId>,
}

pub(super) fn edited(old: &World, edits: Vec<Edit>) -> Result<World> {
    let mut editor = Editor { world: old.successor(), claims: Vec::new(), closures: Vec::new() };
    editor.apply(edits, None)?;
    let Editor { mut world, claims, .. } = editor;
    retry_properties(&mut world)?;
    claims
        .iter()
        .try_for_each(|claim| declare(&mut world, claim).map_err(|error| error.at(&claim.place)))?;
    Ok(world)
}

fn check_name(name: &str, what: &str) -> Result<()> {
    if is_operator_name(name) {
        Ok(())
    } else {
        Err(error!(Syntax, "`{name}` cannot be the name of {what}"))
    }
}

impl Editor {
    fn apply(&mut self, edits: Vec<Edit>, overlay: Option<&Name>) -> Result<()> {
        let key =
            |name: &Name| overlay.map_or_else(|| name.clone(), |overlay| overlaid(overlay, name));
        for edit in edits {
            match edit {
                Edit::Text { text, replaces } => {
                    let definitions = parse_definitions(&text, self.world.caps)?;
                    for function in definitions.functions {
                        self.insert(
                            key(&function.name.name),
                            Overload::from_text(function),
                            replaces,
                        )?;
                    }
                    for rule in definitions.rules {
                        self.add_rule(&key(&rule.head.name), rule)?;
                    }
                    for rule in definitions.derivatives {
                        let place = rule.operator.place.clone();
                        self.add_derivative(&key(&rule.operator.name), rule, replaces)
                            .map_err(|error| error.at(&place))?;
                    }
                }
                Edit::Overload { overload, replaces } => {
                    check_name(&overload.name, "an operator")?;
                    self.closures.extend(
                        matches!(overload.body, Body::Native(_) | Body::Staged(_))
                            .then_some(overload.id),
                    );
                    self.insert(key(&overload.name), overload, replaces)?;
                }
                Edit::TensorFn { function, replaces } => {
                    let rule = parse_function(function.rule(), self.world.caps)?;
                    let (name, params) = (rule.entry.name.name.clone(), Params::of(&rule.entry));
                    if !is_operator_name(&name)
                        || rule.functions.iter().all(|named| !Arc::ptr_eq(named, &rule.entry))
                    {
                        return Err(error!(
                            Syntax,
                            "the rule of an operator is a `fn`, which gives it its name"
                        )
                        .at(&rule.entry.name.place));
                    }
                    let overload = Overload {
                        computed_by: Some(function.into_body(name.clone())),
                        ..Overload::new(name.clone(), params, Body::Unit(Arc::new(rule)))
                    };
                    self.closures.push(overload.id);
                    self.insert(key(&name), overload, replaces)?;
                }
                Edit::Declare(name, property) => {
                    let definitions =
                        self.existing(&key(&name))?.iter().map(|overload| overload.id).collect();
                    self.claims.push(Claim {
                        key: key(&name),
                        definitions,
                        property,
                        place: Place::Unknown,
                    });
                }
                Edit::Version(name, version) => self.set_version(&key(&name), version)?,
                Edit::Remove(name) => {
                    self.existing(&key(&name))?;
                    self.world.set(&key(&name), Vec::new());
                }
                Edit::Overlay(name, _) if overlay.is_some() => {
                    return Err(error!(Definition, "the overlay `{name}` is inside another"));
                }
                Edit::Overlay(name, edits) => {
                    check_name(&name, "an overlay")?;
                    let marker = overlaid(&name, "");
                    if self.world.get(&marker).is_none() {
                        let overload = Overload::new(
                            marker.clone(),
                            Params::fixed([]),
                            Body::Refused("it marks an overlay"),
                        );
                        self.world.set(&marker, vec![Arc::new(overload)]);
                    }
                    self.apply(edits, Some(&name))?;
                }
            }
        }
        Ok(())
    }

    fn existing(&self, key: &str) -> Result<Vec<Arc<Overload>>> {
        Some(self.world.overloads(key))
            .filter(|all| !all.is_empty())
            .ok_or_else(|| error!(UnknownOperator, "unknown operator `{key}`"))
    }

    fn set_version(&mut self, key: &Name, version: Name) -> Result<()> {
        let mut overloads = self.existing(key)?;
        let is_open = |overload: &Arc<Overload>| {
            self.closures.contains(&overload.id) && overload.version.is_none()
        };
        if !overloads.iter().any(is_open) {
            return Err(error!(
                Definition,
                "this batch gives `{key}` no Rust closure that lacks a version"
            )
            .with_help("a version follows its closure in one batch"));
        }
        for overload in overloads.iter_mut().filter(|overload| is_open(overload)) {
            Arc::make_mut(overload).version = Some(version.clone());
        }
        self.world.set(key, overloads);
        Ok(())
    }

    fn insert(&mut self, key: Name, overload: Overload, replaces: bool) -> Result<()> {
        let place = if let Body::Text(definition) = &overload.body {
            definition.name.place.clone()
        } else {
            Place::Unknown
        };
        let (mut overloads, params) = (self.world.overloads(&key), &overload.params);
        let generation =
            overloads.iter().map(|other| other.generation.saturating_add(1)).max().unwrap_or(0);
        if !replaces && overloads.iter().all(|other| other.origin == Origin::Library) {
            overloads.clear();
        }
        if !replaces && overloads.iter().any(|other| other.params == *params) {
            return Err(error!(Definition, "`{overload}` is already defined")
                .at(&place)
                .with_help("to replace it, redefine it"));
        }
        if let Some(builtin) = winning_builtin(&overloads, &overload).filter(|_| !replaces) {
            return Err(error!(Definition, "`{overload}` would lose to the built-in `{builtin}`")
.at(&place)
.with_help("to replace the built-in ones, redefine it; to add to them, give its parameters types"));
        }
        // Otherwise the typed overloads would keep winning, and the redefinition would do nothing.
        let is_scalar = |param: &ParamType| matches!(param, ParamType::Array(_, Some(0)));
        let covers = |other: &Params| {
            replaces
                && params.leave_types_open()
                && params.takes(other.fixed.len())
                && (other.rest.is_none() || params.rest.is_some())
                && (params.is_untyped() || other.fixed.iter().all(is_scalar))
        };
        overloads.retain(|other| other.params != *params && !covers(&other.params));
        let claim = |property| Claim {
            key: key.clone(),
            definitions: vec![overload.id],
            property,
            place: place.clone(),
        };
        self.claims.extend(overload.claims()?.into_iter().map(claim));
        overloads.push(Arc::new(Overload { generation, ..overload }));
        self.world.set(&key, overloads);
        Ok(())
    }

    fn add_rule(&mut self, key: &Name, text: Arc<RuleDef>) -> Result<()> {
        let (mut inner, mut forms) = (Vec::new(), Vec::from_iter(&text.operands));
        while let Some(form) = forms.pop() {
            if let Form::Call(operator, operands) = form {
                inner.extend(
                    self.taking(&operator.name, operands.len())
                        .map_err(|error| error.at(&operator.place))?,
                );
                forms.extend(operands);
            }
        }
        let heads =
            self.taking(key, text.operands.len()).map_err(|error| error.at(&text.head.place))?;
        let (rule, mut overloads) = (Arc::new(Rule { text, inner }), self.world.overloads(key));
        for overload in overloads.iter_mut().filter(|overload| heads.contains(&overload.id)) {
            Arc::make_mut(overload).rules.push(rule.clone());
        }
        self.world.set(key, overloads);
        self.world.has_rules = true;
        Ok(())
    }

    /// In an overlay, the rule is for the overlay's own definitions, or without any for the world's.
    fn add_derivative(
        &mut self,
        key: &Name,
        text: Arc<DerivativeDef>,
        replaces: bool,
    ) -> Result<()> {
        let owner = if self.world.get(key).is_some() { key } else { &text.operator.name };
        let of = self.taking(owner, text.arity())?;
        let (key, rule) = (derivative_of(key), Overload::from_rule(text, of.clone()));
        let mut rules = self.world.overloads(&key);
        // The rules of definitions that are gone count for nothing.
        rules.retain(|existing| matches!(&existing.body, Body::Rule(_, old) if old.iter().any(|id| of.contains(id)) || existing.params.fixed.len() != rule.params.fixed.len()));
        if !replaces && rules.iter().any(|existing| existing.params == rule.params) {
            return Err(error!(Definition, "`{rule}` is already defined")
                .with_help("to replace it, redefine it"));
        }
        rules.retain(|existing| existing.params != rule.params);
        rules.push(Arc::new(rule));
        self.world.set(&key, rules);
        Ok(())
    }

    /// The definitions of an operator that take this many arguments. There must be one.
    fn taking(&self, key: &str, count: usize) -> Result<Vec<DefinitionId>> {
        let found: Vec<_> = self
            .existing(key)?
            .iter()
            .filter(|overload| overload.params.takes(count))
            .map(|overload| overload.id)
            .collect();
        if found.is_empty() {
            Err(error!(Type, "`{key}` does not take {count} arguments"))
        } else {
            Ok(found)
        }
    }
}

/// A built-in overload that would be preferred to `new` for scalars which both take as they are.
fn winning_builtin(existing: &[Arc<Overload>], new: &Overload) -> Option<Arc<Overload>> {
    let mut builtins = existing.iter().rev().filter(|other| other.is_builtin());
    let wins = |builtin: &&Arc<Overload>| {
        let scalar = |param: &ParamType| match *param {
            ParamType::Array(ParamElement::Known(dtype), Some(0)) => Some(ArgType::typed(dtype)),
            _ => None,
        };
        let args: Option<Vec<_>> = builtin.params.fixed.iter().map(scalar).collect();
        args.is_some_and(|args| new.params.fit_exactly(&args))
    };
    builtins.find(wins).cloned()
}

fn declare(world: &mut World, Claim { key, definitions, property, .. }: &Claim) -> Result<()> {
    let mut overloads = world.overloads(key);
    let mut applies = overloads.iter().all(|overload| !definitions.contains(&overload.id));
    for overload in overloads.iter_mut().filter(|overload| definitions.contains(&overload.id)) {
        if overload
            .properties
            .iter()
            .any(|declared| declared.property == *property && property.partner().is_none())
        {
            applies = true;
        } else if let Some(declared) = try_property(world, overload, property)? {
            let properties = &mut Arc::make_mut(overload).properties;
            properties.retain(|other| other.property != *property);
            properties.push(declared);
            applies = true;
        }
    }
    if !applies {
        return Err(inapplicable(key, property));
    }
    world.set(key, overloads);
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
                            .map_err(|error| error.with_help(advice))?,
                    );
                }
            }
            Arc::make_mut(overload).properties = kept;
        }
        world.set(name, overloads);
    }
    Ok(())
}
