//! Finds the definition that a name means: in the same text, in a namespace, in the world, or in
//! an overlay.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Item, Stager};
use crate::error::{Error, Result, error, list};
use crate::front::syntax::{FnDef, Name, Unit};
use crate::world::{
    self, ArgType, Declared, DefinitionId, Log, Origin, Overload, ParamElement, ParamType,
    Property, ScalarType, World, overlaid,
};

/// Where a name is written.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Context {
    /// The name of the operator around it, whose namespaces come first.
    operator: Name,
    /// The table of the functions of the same text.
    table: Option<usize>,
    /// The position of the overlay that it belongs to.
    layer: Option<usize>,
    /// Whether names mean the built-in operators, whatever the world and the overlays have.
    pub is_builtin: bool,
}

impl Context {
    /// That of an operator of the world, or of an overlay.
    pub fn of(operator: Name, layer: Option<usize>) -> Context {
        Context { operator, layer, ..Context::default() }
    }

    pub fn builtin(operator: Name) -> Context {
        Context { operator, is_builtin: true, ..Context::default() }
    }
}

/// What does not apply inside a call.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Masked {
    /// An operator of an overlay, inside itself.
    Overlay(usize, Name),
    /// A rule, by its address, inside its right side.
    Rule(usize),
    /// Seeing through the operators that have a rule for their derivative, inside a derivative.
    Derivative,
}

/// Sorted.
pub(super) type Mask = Rc<[Masked]>;

pub(super) fn masking(mask: &Mask, more: Masked) -> Mask {
    let mut all: Vec<_> = mask.iter().cloned().chain([more]).collect();
    all.sort_unstable();
    all.dedup();
    all.into()
}

#[derive(Clone)]
pub(crate) struct Definition {
    pub overload: Arc<Overload>,
    pub(super) context: Context,
    /// The definition that an overlay hides with this one.
    pub(super) replaced: Option<Arc<Overload>>,
}

impl From<Arc<Overload>> for Definition {
    /// An operator of the world.
    fn from(overload: Arc<Overload>) -> Definition {
        let is_builtin = overload.origin == Origin::Library;
        Definition {
            context: Context { is_builtin, ..Context::of(overload.name.clone(), None) },
            overload,
            replaced: None,
        }
    }
}

/// The functions that belong to no world.
#[derive(Default)]
pub(super) struct Locals {
    tables: Vec<FxHashMap<Name, Vec<Arc<Overload>>>>,
    /// By the address of the function, which the overload keeps alive.
    overloads: FxHashMap<*const FnDef, Arc<Overload>>,
    by_id: FxHashMap<DefinitionId, Arc<Overload>>,
    /// By the address of the entry.
    units: FxHashMap<*const FnDef, Definition>,
    /// The properties that their texts claim.
    claims: Vec<(Definition, Property)>,
}

impl Stager<'_> {
    /// The properties that were taken on trust from functions that belong to no world.
    pub fn take_claims(&mut self) -> Vec<(Definition, Property)> {
        std::mem::take(&mut self.locals.claims)
    }

    pub(super) fn local_overload(&mut self, function: &Arc<FnDef>) -> Result<Arc<Overload>> {
        if let Some(known) = self.locals.overloads.get(&Arc::as_ptr(function)) {
            return Ok(known.clone());
        }
        let mut overload = Overload::from_text(function.clone());
        for property in overload.claims()? {
            if property.partner().is_some() {
                let error = error!(
                    Unsupported,
                    "only an operator of the `Jit` can claim that it {property}"
                );
                return Err(error.at(&function.name.place));
            }
            let evidence = Arc::new(Log::empty(self.lookups.unrecorded()));
            overload.properties.push(Declared { property, partners: Vec::new(), evidence });
        }
        let overload = Arc::new(overload);
        self.locals.overloads.insert(Arc::as_ptr(function), overload.clone());
        self.locals.by_id.insert(overload.id, overload.clone());
        Ok(overload)
    }

    pub(super) fn is_local(&self, id: DefinitionId) -> bool {
        self.locals.by_id.contains_key(&id)
    }

    pub(super) fn local_definition(&self, id: DefinitionId, context: &Context) -> Definition {
        Definition {
            overload: self.locals.by_id[&id].clone(),
            context: context.clone(),
            replaced: None,
        }
    }

    /// The context of a text that holds these functions.
    pub(super) fn local_context(&mut self, functions: &[Arc<FnDef>]) -> Result<Context> {
        let context = Context { table: Some(self.locals.tables.len()), ..Context::default() };
        let mut table = FxHashMap::<Name, Vec<Arc<Overload>>>::default();
        for function in functions {
            let overload = self.local_overload(function)?;
            let siblings = table.entry(overload.name.clone()).or_default();
            if siblings.iter().any(|sibling| sibling.params == overload.params) {
                return Err(
                    error!(Definition, "`{overload}` is defined twice").at(&function.name.place)
                );
            }
            let definition = self.local_definition(overload.id, &context);
            self.locals.claims.extend(
                overload
                    .properties
                    .iter()
                    .map(|declared| (definition.clone(), declared.property.clone())),
            );
            siblings.push(overload);
        }
        self.locals.tables.push(table);
        Ok(context)
    }

    pub(super) fn unit_definition(&mut self, unit: &Unit) -> Result<Definition> {
        if let Some(known) = self.locals.units.get(&Arc::as_ptr(&unit.entry)) {
            return Ok(known.clone());
        }
        let context = self.local_context(&unit.functions)?;
        let definition =
            Definition { overload: self.local_overload(&unit.entry)?, context, replaced: None };
        self.locals.units.insert(Arc::as_ptr(&unit.entry), definition.clone());
        Ok(definition)
    }

    /// The function of a unit, as the body of `operator`, whose namespace and overlay it shares.
    pub(super) fn unit_as(&mut self, unit: &Unit, operator: &Definition) -> Result<Definition> {
        let mut definition = self.unit_definition(unit)?;
        definition.context =
            Context { table: definition.context.table, ..operator.context.clone() };
        Ok(definition)
    }

    pub(super) fn check_overlays(&mut self) -> Result<()> {
        match self
            .pins
            .overlays
            .iter()
            .find(|overlay| self.lookups.resolve(&overlaid(overlay, ""), &[]).is_empty())
        {
            Some(overlay) => Err(error!(UnknownOperator, "unknown overlay `{overlay}`")),
            None => Ok(()),
        }
    }

    /// The definition for a call that is written in `context`, if any takes these arguments.
    pub(super) fn resolve(
        &mut self,
        name: &Name,
        context: &Context,
        args: &[Item],
    ) -> Result<Option<Definition>> {
        let types: smallvec::SmallVec<[ArgType; 3]> =
            args.iter().map(|arg| self.arg_type(arg)).collect();
        if context.is_builtin {
            let nested = context
                .operator
                .rsplit_once("::")
                .and_then(|split| World::builtin().get(&format!("{}::{name}", split.0)));
            let found = World::builtin()
                .get(name)
                .or(nested)
                .map_or(Vec::new(), |all| world::resolve(all, &types));
            let builtin = |overload: Arc<Overload>| Definition {
                context: Context::builtin(overload.name.clone()),
                overload,
                replaced: None,
            };
            return Ok(single(name, &types, &found)?.map(builtin));
        }
        if let Some(locals) = context.table.and_then(|table| self.locals.tables[table].get(name)) {
            let local =
                |overload| Definition { overload, context: context.clone(), replaced: None };
            return Ok(single(name, &types, &world::resolve(locals, &types))?.map(local));
        }
        let mut namespace = &*context.operator;
        loop {
            let outer = namespace.rsplit_once("::").map(|split| split.0);
            let qualified =
                outer.map_or_else(|| name.clone(), |outer| format!("{outer}::{name}").into());
            if let Some(overload) =
                single(&qualified, &types, self.lookups.resolve(&qualified, &types))?
            {
                return self.overlay(overload, context, args, &types).map(Some);
            }
            // What an overlay defines without replacing anything is a helper of its own.
            if let Some(layer) = context.layer
                && let Some(helper) = single(
                    &qualified,
                    &types,
                    self.lookups.resolve(&overlaid(&self.pins.overlays[layer], &qualified), &types),
                )?
            {
                return Ok(Some(in_layer(helper, layer, None)));
            }
            match outer {
                Some(outer) => namespace = outer,
                None => return Ok(None),
            }
        }
    }

    /// What the overlays put in place of a definition of the world.
    fn overlay(
        &mut self,
        base: Arc<Overload>,
        context: &Context,
        args: &[Item],
        types: &[ArgType],
    ) -> Result<Definition> {
        // Subscripts must stay linear, whatever `+` and `*` have become.
        let is_positional =
            |arg: &Item| matches!(arg, &Item::Scalar(value) if self.is_positional(value));
        let is_linear = matches!(&*base.name, "add" | "sub" | "mul" | "neg");
        if self.pins.overlays.is_empty() || is_linear && args.iter().all(is_positional) {
            return Ok(base.into());
        }
        let promoted = |(param, arg): (&ParamType, &ArgType)| match (param, arg) {
            (&ParamType::Array(ParamElement::Known(dtype), _), &ArgType::Tensor(_, rank)) => {
                ArgType::Tensor(dtype, rank)
            }
            (&ParamType::Array(ParamElement::Known(dtype), _), _) => ArgType::typed(dtype),
            _ => arg.clone(),
        };
        let types: Vec<_> = base.params.iter().zip(types).map(promoted).collect();
        for layer in (0..self.pins.overlays.len()).rev() {
            if context.layer != Some(layer)
                && !self.frame().mask.contains(&Masked::Overlay(layer, base.name.clone()))
            {
                let found =
                    self.lookups.resolve(&overlaid(&self.pins.overlays[layer], &base.name), &types);
                if let Some(overload) = single(&base.name, &types, found)?
                    .filter(|overload| overload.params.fit_exactly(&types))
                {
                    return Ok(in_layer(overload, layer, Some(base)));
                }
            }
        }
        Ok(base.into())
    }

    /// The mask inside a definition. Inside a replacement, its name means what it replaces. Inside
    /// that, the name means the replacement again.
    pub(super) fn mask_inside(
        &self,
        Definition { overload, context, replaced }: &Definition,
    ) -> Mask {
        let mask = &self.frame().mask;
        match context.layer.filter(|_| replaced.is_some()) {
            Some(layer) => masking(mask, Masked::Overlay(layer, overload.name.clone())),
            None if mask.is_empty() || context.table.is_some() => mask.clone(),
            None => mask
                .iter()
                .filter(
                    |masked| !matches!(masked, Masked::Overlay(_, name) if *name == overload.name),
                )
                .cloned()
                .collect(),
        }
    }

    #[cold]
    pub(super) fn not_found(&self, name: &Name, context: &Context, args: &[Item]) -> Error {
        let types: Vec<_> = args.iter().map(|arg| self.arg_type(arg)).collect();
        let (world, table) =
            (self.lookups.unrecorded(), context.table.map(|table| &self.locals.tables[table]));
        let nested = context
            .operator
            .rsplit_once("::")
            .and_then(|split| world.get(&format!("{}::{name}", split.0)));
        if let Some(overloads) = table
            .and_then(|table| table.get(name))
            .map(|all| &all[..])
            .or(nested.or(world.get(name)).map(|all| &all[..]))
        {
            return mismatch(name, &types, overloads);
        }
        let error = error!(UnknownOperator, "unknown operator `{name}`");
        let in_other_languages = match &**name {
            "sum" | "mean" | "dot" => {
                Some("a sum is a statement, as in `s += x[i]`, whose reducer is `add`")
            }
            "prod" => Some("a product is a statement, as in `p *= x[i]`"),
            "cumsum" => Some("a running sum is a scan, as in `y[i] += x[i] scan i`"),
            "percentile" => Some("write `quantile(x, p / 100.0)`"),
            "bincount" | "histogram" => {
                Some("counting is a scatter, as in `h = [0; n]; h[t[i]] += 1`")
            }
            "int" | "float" => Some("a cast is written `x as i64` or `x as f64`"),
            "entries" => Some(
                "a loop goes along the axis that has a `_`, as in `for (j, v) in entries(A[i, _]) { .. }`",
            ),

            _ => None,
        };
        let is_caller = |other: &&Name| {
            self.frames
                .iter()
                .flat_map(|frame| &frame.function)
                .any(|caller| caller.name.name == **other)
        };
        let candidates = (world.names().chain(table.into_iter().flat_map(|table| table.keys())))
            .filter(|other| {
                other.len().abs_diff(name.len()) < 2 && !other.ends_with('\'') && !is_caller(other)
            });
        let closest = candidates
            .map(|other| (strsim::osa_distance(name, other), !other.starts_with(&**name), other))
            .min();
        match (in_other_languages, closest) {
            (Some(advice), _) => error.with_help(advice),
            (_, Some((distance, _, other))) if distance <= name.len() / 3 => {
                error.with_help(format!("did you mean `{other}`?"))
            }
            _ => error,
        }
    }
}

fn in_layer(overload: Arc<Overload>, layer: usize, replaced: Option<Arc<Overload>>) -> Definition {
    Definition { context: Context::of(overload.name.clone(), Some(layer)), overload, replaced }
}

fn single(
    name: &str,
    args: &[ArgType],
    closest: &[Arc<Overload>],
) -> Result<Option<Arc<Overload>>> {
    match closest {
        [] | [_] => Ok(closest.first().cloned()),
        _ => Err(error!(Type, "`{name}({})` is ambiguous: it fits {}", list(args), list(closest))),
    }
}

pub(super) fn mismatch(name: &str, args: &[ArgType], overloads: &[Arc<Overload>]) -> Error {
    let is_complex = |arg: &ArgType| {
        arg.as_array().is_some_and(|array| ScalarType::common(&[array.0]).is_complex())
    };
    let advice = match (name, args.len()) {
        (
            "lt" | "le" | "gt" | "ge" | "min" | "max" | "minimum" | "maximum" | "clip" | "relu",
            _,
        ) if args.iter().any(is_complex) => {
            format!("complex numbers have no order; {}", super::scalars::TAKE_A_PART)
        }
        ("min" | "max", 1) => format!("a reduction is a statement, as in `m {name}= x[i]`"),
        ("min" | "max", 3..) => format!("it takes two values, as in `{name}(a, {name}(b, c))`"),
        ("argmin" | "argmax", _) if !matches!(args, [ArgType::Tuple(_), _]) => {
            format!("it reduces pairs, as in `(m, at) {name}= (x[i], i)`")
        }
        (_, 2) if matches!(args, [ArgType::Tuple(a), ArgType::Tuple(b)] if a.len() != b.len()) => {
            "the tuples differ in length".into()
        }
        ("bitxor", 2) => "`^` is exclusive or; a power is `x ** y`".into(),
        _ => format!("it is defined for {}", list(overloads)),
    };
    error!(Type, "`{name}` does not take ({})", list(args)).with_help(advice)
}
