//! Tries a declared property on sample values, with the interpreter.
//!
//! Passing proves nothing: the declaration stays the user's promise. The samples are finite and
//! moderate, so that a property that fails only at NaN or on overflow can still be declared.

use std::sync::Arc;

use crate::error::{Place, Result, error, list};
use crate::interp::evaluate;
use crate::ir::{FunctionId, Program};
use crate::stage::{Pins, Stager};
use crate::tensor::{Coordinates, DType, Scalar};
use crate::world::{Declared, Overload, Property, World};

const FLOATS: [f64; 10] = [1.0, 2.0, 3.0, 0.0, -1.0, 0.25, -0.3, 1.7, -7.5, 20.0];
const INTEGERS: [i128; 10] = [1, 2, 3, 0, -1, 5, 12, -2, -7, 300];

/// One side of an equation in the variables 0, 1 and 2.
#[derive(Clone)]
enum Term {
    Variable(usize),
    Value(Scalar),
    Call(FunctionId, Vec<Term>),
}

/// The property as declared of `overload`, or `None` if it says nothing at any of its types.
pub(super) fn try_property(
    world: &World,
    overload: &Arc<Overload>,
    property: &Property,
) -> Result<Option<Declared>> {
    let partners = property.partner().map_or(Vec::new(), |name| world.overloads(name));
    if let Some(name) = property.partner().filter(|_| partners.is_empty()) {
        return Err(error!(UnknownOperator, "unknown operator `{name}`"));
    }
    let mut stager = Stager::new(world, Pins::default());
    let mut applies = false;
    // Floats come first, because their counterexamples are the ones that users expect.
    for dtype in DType::ALL
        .into_iter()
        .rev()
        .filter(|&dtype| overload.params.iter().all(|param| param.is_none_or(|own| own == dtype)))
    {
        let is_closed = |program: &Program, id: FunctionId| {
            program.functions[id].params.iter().all(|&param| param == dtype)
                && program.dtype(program.functions[id].body) == dtype
        };
        let own = stager
            .function_of(overload, dtype, &Place::Unknown)
            .ok()
            .filter(|&id| is_closed(&stager.program, id));
        let Some(own) = own else { continue };
        let partner = [1, 2].map(|arity| {
            let found = stager.function(&property.partner()?.into(), dtype, arity, &Place::Unknown);
            found.ok().filter(|&id| is_closed(&stager.program, id))
        });
        for [left, right] in equations(property, own, overload.params.len(), partner, dtype) {
            applies = true;
            if let Some(example) = counterexample(&stager.program, &left, &right, dtype) {
                let error = error!(
                    Property,
                    "it is false that `{}` {property}: in {dtype}, {example}", overload.name
                );
                let is_generic = overload.params.contains(&None) && dtype != DType::F64;
                return Err(if is_generic {
                    error.help("if it holds for some types, give the parameters those types")
                } else {
                    error
                });
            }
        }
    }
    let partners = partners.iter().map(|partner| partner.id).collect();
    Ok(applies.then(|| Declared {
        property: property.clone(),
        partners,
        evidence: stager.finish().1.into(),
    }))
}

/// `partner` is the other operator with one parameter, and with two.
fn equations(
    property: &Property,
    own: FunctionId,
    arity: usize,
    partner: [Option<FunctionId>; 2],
    dtype: DType,
) -> Vec<[Term; 2]> {
    let [a, b, c] = &[0, 1, 2].map(Term::Variable);
    let call = |function, args: &[&Term]| {
        Term::Call(function, args.iter().map(|&arg| arg.clone()).collect())
    };
    let f = |args: &[&Term]| call(own, args);
    match (property, arity, partner) {
        (Property::Associative, 2, _) => vec![[f(&[&f(&[a, b]), c]), f(&[a, &f(&[b, c])])]],
        (Property::Commutative, 2, _) => vec![[f(&[a, b]), f(&[b, a])]],
        (Property::Idempotent, 2, _) => vec![[f(&[a, a]), a.clone()]],
        (Property::Idempotent, 1, _) => vec![[f(&[&f(&[a])]), f(&[a])]],
        (Property::Involution, 1, _) => vec![[f(&[&f(&[a])]), a.clone()]],
        (&(Property::Identity(value) | Property::Annihilator(value)), 2, _) => {
            let Some(e) = &value.as_element(dtype).map(Term::Value) else {
                return Vec::new();
            };
            let result = if matches!(property, Property::Identity(_)) { a } else { e };
            vec![[f(&[e, a]), result.clone()], [f(&[a, e]), result.clone()]]
        }
        (Property::DistributesOver(_), 2, [_, Some(g)]) => vec![
            [f(&[a, &call(g, &[b, c])]), call(g, &[&f(&[a, b]), &f(&[a, c])])],
            [f(&[&call(g, &[b, c]), a]), call(g, &[&f(&[b, a]), &f(&[c, a])])],
        ],
        (Property::Inverse(_), 1, [Some(g), _]) => vec![[call(g, &[&f(&[a])]), a.clone()]],
        (Property::Inverse(_), 2, [unary, binary]) => {
            let sides = [
                unary.map(|g| f(&[&f(&[a, b]), &call(g, &[b])])),
                binary.map(|g| call(g, &[&f(&[a, b]), b])),
            ];
            sides.into_iter().flatten().map(|side| [side, a.clone()]).collect()
        }
        _ => Vec::new(),
    }
}

impl Term {
    fn variables(&self) -> usize {
        match self {
            Term::Variable(at) => at + 1,
            Term::Value(_) => 0,
            Term::Call(_, args) => args.iter().map(Term::variables).max().unwrap_or(0),
        }
    }

    /// `None` outside the operator's domain, where it fails or gives NaN. `scale` grows to the
    /// largest finite magnitude met, which is what rounding errors are relative to.
    fn value(&self, program: &Program, variables: &[Scalar], scale: &mut f64) -> Option<Scalar> {
        let value = match self {
            Term::Variable(at) => variables[*at],
            Term::Value(value) => *value,
            Term::Call(function, args) => {
                let args: Vec<_> = args
                    .iter()
                    .map(|arg| arg.value(program, variables, scale))
                    .collect::<Option<_>>()?;
                evaluate(program, program.functions[*function].body, &args).ok()?
            }
        };
        let magnitude = value.to_f64().abs();
        if magnitude.is_finite() && !matches!(self, Term::Value(_)) {
            *scale = scale.max(magnitude);
        }
        (!magnitude.is_nan()).then_some(value)
    }

    fn text(&self, program: &Program, variables: &[Scalar]) -> String {
        match self {
            Term::Variable(at) => variables[*at].to_string(),
            Term::Value(value) => value.to_string(),
            Term::Call(function, args) => {
                format!(
                    "{}({})",
                    program.functions[*function].name,
                    list(args.iter().map(|arg| arg.text(program, variables)))
                )
            }
        }
    }
}

fn counterexample(program: &Program, left: &Term, right: &Term, dtype: DType) -> Option<String> {
    let samples: Vec<_> = match dtype.is_float() {
        true => FLOATS.iter().map(|&value| Scalar::from_float(dtype, value)).collect(),
        false => INTEGERS
            .iter()
            .map(|&value| (value, Scalar::from_int(dtype, value)))
            .filter(|(value, sample)| sample.to_i128() == *value)
            .map(|pair| pair.1)
            .collect(),
    };
    let tolerance = if dtype == DType::F32 { 1e-4 } else { 1e-9 };
    let shape = vec![samples.len(); left.variables().max(right.variables())];
    let (mut choices, mut tried) = (Coordinates::new(&shape), false);
    while let Some(choice) = choices.advance() {
        let variables: Vec<_> = choice.iter().map(|&at| samples[at]).collect();
        let mut scale = 0.0;
        let Some((x, y)) = left
            .value(program, &variables, &mut scale)
            .zip(right.value(program, &variables, &mut scale))
        else {
            continue;
        };
        tried = true;
        if !(x.same_number(y)
            || dtype.is_float() && (x.to_f64() - y.to_f64()).abs() <= tolerance * scale)
        {
            let other = if matches!(right, Term::Call(..)) {
                format!("but {} = {y}", right.text(program, &variables))
            } else {
                format!("not {y}")
            };
            return Some(format!("{} = {x}, {other}", left.text(program, &variables)));
        }
    }
    (!tried).then(|| {
        format!(
            "{} fails or is NaN, as for every other sample",
            left.text(program, &[samples[0]; 3])
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// They are not tried when a `Jit` is made, so that making one costs nothing.
    #[test]
    fn the_built_in_properties_pass_their_trials() {
        let (world, mut passed) = (World::builtin(), 0);
        for overload in world.names().flat_map(|name| world.overloads(name)) {
            for declared in &overload.properties {
                passed += usize::from(
                    try_property(world, &overload, &declared.property).unwrap().is_some(),
                );
            }
        }
        assert!(passed > 300, "only {passed} applied");
    }
}
