//! Tries a declared property on sample values, with the interpreter.
//!
//! Passing proves nothing: the declaration stays the user's promise. The samples are finite and
//! moderate, so that a property that fails only at NaN or on overflow can still be declared.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::error::{Error, Result, error, list};
use crate::front::stage::{Definition, Pins, Stager};
use crate::ir::interp::evaluate;
use crate::ir::{FunctionId, Program};
use crate::tensor::{Coordinates, DType, Scalar};
use crate::world::{Body, Declared, Overload, Property, World};

const FLOATS: [f64; 10] = [1.0, 2.0, 3.0, 0.0, -1.0, 0.25, -0.3, 1.7, -7.5, 20.0];
const INTEGERS: [i128; 10] = [1, 2, 3, 0, -1, 5, 12, -2, -7, 300];

/// The iterations and calls that the trial of one equation may take.
const FUEL: u64 = 1 << 20;

/// An operator: a function for each scalar of its result.
#[derive(Clone)]
struct Operator(Vec<FunctionId>);

/// A scalar, or the elements of a tuple.
type Value = Vec<Scalar>;

/// One side of an equation in the variables 0, 1 and 2.
#[derive(Clone)]
enum Term {
    Variable(usize),
    Value(Value),
    Call(Operator, Vec<Term>),
}

/// The property as declared of `overload`, or `None` if it says nothing at any of its types.
pub(crate) fn try_property(
    world: &World,
    overload: &Arc<Overload>,
    property: &Property,
) -> Result<Option<Declared>> {
    let partners = property.partner().map_or(Vec::new(), |name| world.overloads(name));
    if let Some(name) = property.partner().filter(|_| partners.is_empty()) {
        return Err(error!(UnknownOperator, "unknown operator `{name}`"));
    }
    let mut stager = Stager::new(world, Pins::default(), Default::default());
    let applies = try_claim(&mut stager, &overload.clone().into(), property)?;
    let partners = partners.iter().map(|partner| partner.id).collect();
    Ok(applies.then(|| Declared {
        property: property.clone(),
        partners,
        evidence: stager.finish().1.into(),
    }))
}

/// Tries the properties of the local functions that a stager has met, each once in its life.
pub(crate) fn try_local_claims(stager: &mut Stager<'_>) -> Result<()> {
    let mut tried = Vec::new();
    for (definition, property) in stager.take_claims() {
        let Body::Text(function) = &definition.overload.body else { continue };
        if !function.is_tried.load(Ordering::Relaxed) {
            let applies = try_claim(stager, &definition, &property)
                .map_err(|error| error.at(&function.name.place))?;
            if !applies {
                return Err(inapplicable(&function.name.name, &property).at(&function.name.place));
            }
            tried.push(function.clone());
        }
    }
    tried.iter().for_each(|function| function.is_tried.store(true, Ordering::Relaxed));
    Ok(())
}

pub(crate) fn inapplicable(name: &str, property: &Property) -> Error {
    error!(Property, "the claim that `{name}` {property} applies to none of its overloads")
        .with_help("it needs the right number of operands, all of the result's type, which must have any element named")
}

/// Whether the property says anything at one of the definition's types.
fn try_claim(
    stager: &mut Stager<'_>,
    definition: &Definition,
    property: &Property,
) -> Result<bool> {
    let (overload, mut applies, mut seen) = (&definition.overload, false, Vec::new());
    let arity = if overload.params.rest.is_some() { 2 } else { overload.params.fixed.len() };
    // Floats come first, because their counterexamples are the ones that users expect. The narrowest types would overflow on the samples.
    let is_usual =
        |dtype: &DType| !dtype.is_complex() && (dtype.size() >= 4 || dtype.promotes_to(DType::U8));
    for dtype in DType::ALL.into_iter().rev().filter(is_usual).chain([DType::C64]) {
        if dtype.is_complex() && !seen.is_empty() {
            break;
        }
        let Some((dtypes, closed_operator)) =
            stager.closed(definition, arity, dtype).filter(|closed| !seen.contains(&closed.0))
        else {
            continue;
        };
        let partner = [1, 2].map(|arity| {
            let partner = stager.lookup(property.partner()?, arity, dtypes[0])?;
            stager
                .closed(&partner, arity, dtypes[0])
                .filter(|closed| closed.0 == dtypes)
                .map(|closed| Operator(closed.1))
        });
        for [left, right] in
            equations(property, &Operator(closed_operator), arity, &partner, &dtypes)
        {
            applies = true;
            if let Some(example) = counterexample(&stager.program, &left, &right, &dtypes) {
                let error = error!(
                    Property,
                    "it is false that `{}` {property}: in {}, {example}",
                    overload.name,
                    written(&dtypes)
                );
                let is_generic = !seen.is_empty();
                return Err(if is_generic {
                    error.with_help("if it holds for some types, give the parameters those types")
                } else {
                    error
                });
            }
        }
        seen.push(dtypes);
    }
    Ok(applies)
}

fn written(parts: &[impl std::fmt::Display]) -> String {
    if parts.len() == 1 { list(parts) } else { format!("({})", list(parts)) }
}

/// `partner` is the other operator with one parameter, and with two.
fn equations(
    property: &Property,
    operator: &Operator,
    arity: usize,
    partner: &[Option<Operator>; 2],
    dtypes: &[DType],
) -> Vec<[Term; 2]> {
    let [a, b, c] = &[0, 1, 2].map(Term::Variable);
    let call = |operator: &Operator, args: &[&Term]| {
        Term::Call(operator.clone(), args.iter().map(|&arg| arg.clone()).collect())
    };
    let f = |args: &[&Term]| call(operator, args);
    match (property, arity, partner) {
        (Property::Associative, 2, _) => vec![[f(&[&f(&[a, b]), c]), f(&[a, &f(&[b, c])])]],
        (Property::Commutative, 2, _) => vec![[f(&[a, b]), f(&[b, a])]],
        (Property::Idempotent, 2, _) => vec![[f(&[a, a]), a.clone()]],
        (Property::Idempotent, 1, _) => vec![[f(&[&f(&[a])]), f(&[a])]],
        (Property::Involution, 1, _) => vec![[f(&[&f(&[a])]), a.clone()]],
        (Property::Identity(_) | Property::Identities(_) | Property::Annihilator(_), 2, _) => {
            let Some(e) = &property.element(dtypes).map(Term::Value) else { return Vec::new() };
            let result = if matches!(property, Property::Annihilator(_)) { e } else { a };
            vec![[f(&[e, a]), result.clone()], [f(&[a, e]), result.clone()]]
        }
        (Property::DistributesOver(_), 2, [_, Some(g)]) => vec![
            [f(&[a, &call(g, &[b, c])]), call(g, &[&f(&[a, b]), &f(&[a, c])])],
            [f(&[&call(g, &[b, c]), a]), call(g, &[&f(&[b, a]), &f(&[c, a])])],
        ],
        (Property::Inverse(_), 1, [Some(g), _]) => vec![[call(g, &[&f(&[a])]), a.clone()]],
        (Property::Inverse(_), 2, [unary, binary]) => {
            let sides = [
                unary.as_ref().map(|g| f(&[&f(&[a, b]), &call(g, &[b])])),
                binary.as_ref().map(|g| call(g, &[&f(&[a, b]), b])),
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
    fn value(
        &self,
        program: &Program,
        variables: &[Value],
        fuel: &Cell<u64>,
        scale: &mut f64,
    ) -> Option<Value> {
        let value = match self {
            Term::Variable(at) => variables[*at].clone(),
            Term::Value(value) => return Some(value.clone()),
            Term::Call(operator, args) => {
                let args = args
                    .iter()
                    .map(|arg| arg.value(program, variables, fuel, scale))
                    .collect::<Option<Vec<_>>>()?
                    .concat();
                operator
                    .0
                    .iter()
                    .map(|&function| {
                        evaluate(program, program.functions[function].body, &args, fuel).ok()
                    })
                    .collect::<Option<_>>()?
            }
        };
        let magnitudes = || value.iter().map(|part| part.to_complex().norm());
        *scale = magnitudes().filter(|magnitude| magnitude.is_finite()).fold(*scale, f64::max);
        (!magnitudes().any(f64::is_nan)).then_some(value)
    }

    fn text(&self, program: &Program, variables: &[Value]) -> String {
        match self {
            Term::Variable(at) => written(&variables[*at]),
            Term::Value(value) => written(value),
            Term::Call(operator, args) => format!(
                "{}({})",
                program.functions[operator.0[0]].name,
                list(args.iter().map(|arg| arg.text(program, variables)))
            ),
        }
    }
}

/// The elements of a tuple are often counts or weights, so they are positive.
fn samples(dtypes: &[DType]) -> Vec<Value> {
    let scalars = |dtype: DType| -> Vec<Scalar> {
        let integers =
            INTEGERS.into_iter().filter(|&value| Scalar::from_int(dtype, value).to_i128() == value);
        let all: Vec<_> = match dtype.is_inexact() {
            true => FLOATS
                .iter()
                .zip(FLOATS.iter().rev())
                .map(|(&re, &im)| Scalar::from(crate::Complex::new(re, im)).cast(dtype))
                .collect(),
            false => integers.map(|value| Scalar::from_int(dtype, value)).collect(),
        };
        all.into_iter()
            .filter(|sample| {
                dtypes.len() == 1 || dtype == DType::Bool || sample.to_complex().re > 0.0
            })
            .collect()
    };
    let columns: Vec<_> = dtypes.iter().map(|&dtype| scalars(dtype)).collect();
    let count = if dtypes.len() == 1 { columns[0].len() } else { 8 };
    (0..count)
        .map(|at| {
            columns
                .iter()
                .enumerate()
                .map(|(part, column)| column[(at + part * (1 + at / 2)) % column.len()])
                .collect()
        })
        .collect()
}

fn counterexample(
    program: &Program,
    left: &Term,
    right: &Term,
    dtypes: &[DType],
) -> Option<String> {
    let (samples, fuel) = (samples(dtypes), Cell::new(FUEL));
    let shape = vec![samples.len(); left.variables().max(right.variables())];
    let (mut choices, mut tried) = (Coordinates::new(&shape), false);
    while let Some(choice) = choices.advance() {
        let variables: Vec<_> = choice.iter().map(|&at| samples[at].clone()).collect();
        let mut scale = 0.0;
        let Some((x, y)) = left
            .value(program, &variables, &fuel, &mut scale)
            .zip(right.value(program, &variables, &fuel, &mut scale))
        else {
            continue;
        };
        tried = true;
        let agree = |(&x, &y): (&Scalar, &Scalar)| {
            let tolerance = match x.dtype().digits() {
                ..=11 => 0.05,
                12..=24 => 1e-4,
                _ => 1e-9,
            };
            x.same_number(y)
                || x.dtype().is_inexact()
                    && (x.to_complex() - y.to_complex()).norm() <= tolerance * scale
        };
        if !x.iter().zip(&y).all(agree) {
            let [x, y] = [&x, &y].map(|value| written(value));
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
            left.text(program, &vec![samples[0].clone(); 3])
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
