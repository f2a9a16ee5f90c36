//! The operators of a new world. They are ordinary overloads, which users can replace.

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;

use super::Property::{self, *};
use super::polygamma::polygamma;
use super::prelude::{self, *};
use super::{
    Body, Declared, Factorisation, Log, Native, NativeFn, Origin, Overload, ParamElement,
    ParamType, Params, Prim, World,
};
use super::{Derivative, derivative_of};
use crate::front::syntax::{Name, parse_definitions};
use crate::tensor::{DType, Literal};

const PRIMS: &[(&[&str], Prim, Types)] = &[
    (&["add", "wrapping_add"], Prim::Add, NUMBERS),
    (&["add", "max", "maximum"], Prim::Or, BOOL),
    (&["sub"], Prim::Sub, NUMBERS),
    (&["mul"], Prim::Mul, NUMBERS),
    (&["mul", "min", "minimum"], Prim::And, BOOL),
    (&["div"], Prim::Div, NUMBERS),
    (&["rem", "fmod"], Prim::Rem, REALS),
    (&["pow", "power"], Prim::Pow, REALS),
    (&["min", "minimum"], Prim::Min, REALS),
    (&["max", "maximum"], Prim::Max, REALS),
    (&["neg"], Prim::Neg, NUMBERS),
    (&["abs"], Prim::Abs, REALS),
    (&["bitand"], Prim::And, BITS),
    (&["bitor"], Prim::Or, BITS),
    (&["bitxor"], Prim::Xor, BITS),
    (&["not"], Prim::Not, BITS),
    (&["shl"], Prim::Shl, INTEGERS),
    (&["shr"], Prim::Shr, INTEGERS),
    (&["eq"], Prim::Eq, ALL),
    (&["ne"], Prim::Ne, ALL),
    (&["lt"], Prim::Lt, ORDERED),
    (&["le"], Prim::Le, ORDERED),
    (&["gt"], Prim::Gt, ORDERED),
    (&["ge"], Prim::Ge, ORDERED),
    (&["copysign"], Prim::CopySign, FLOATS),
    (&["sqrt"], Prim::Sqrt, FLOATS),
    (&["floor"], Prim::Floor, FLOATS),
    (&["ceil"], Prim::Ceil, FLOATS),
    (&["trunc"], Prim::Trunc, FLOATS),
    (&["round", "rint"], Prim::Round, FLOATS),
    (&["exp"], Prim::Exp, FLOATS),
    (&["log", "ln"], Prim::Log, FLOATS),
    (&["log1p"], Prim::Log1p, FLOATS),
    (&["sin"], Prim::Sin, FLOATS),
    (&["cos"], Prim::Cos, FLOATS),
    (&["tanh"], Prim::Tanh, FLOATS),
    (&["tan"], Prim::Tan, FLOATS),
    (&["asin", "arcsin"], Prim::Asin, FLOATS),
    (&["acos", "arccos"], Prim::Acos, FLOATS),
    (&["atan", "arctan"], Prim::Atan, FLOATS),
    (&["atan2", "arctan2"], Prim::Atan2, FLOATS),
    (&["sinh"], Prim::Sinh, FLOATS),
    (&["cosh"], Prim::Cosh, FLOATS),
    (&["asinh", "arcsinh"], Prim::Asinh, FLOATS),
    (&["acosh", "arccosh"], Prim::Acosh, FLOATS),
    (&["atanh", "arctanh"], Prim::Atanh, FLOATS),
    (&["exp2"], Prim::Exp2, FLOATS),
    (&["expm1"], Prim::Expm1, FLOATS),
    (&["log2"], Prim::Log2, FLOATS),
    (&["log10"], Prim::Log10, FLOATS),
    (&["cbrt"], Prim::Cbrt, FLOATS),
    (&["hypot"], Prim::Hypot, FLOATS),
    (&["erf"], Prim::Erf, FLOATS),
    (&["erfc"], Prim::Erfc, FLOATS),
    (&["lgamma"], Prim::Lgamma, FLOATS),
    (&["complex"], Prim::Complex, FULL_FLOATS),
    (&["real"], Prim::Real, COMPLEX),
    (&["imag"], Prim::Imag, COMPLEX),
    (&["conj"], Prim::Conj, COMPLEX),
];

/// The properties of a primitive at one type, whatever name it goes by.
fn prim_properties(prim: Prim, dtype: DType) -> Vec<Property> {
    let (zero, one) = (Literal::Int(0), Literal::Int(1));
    let (top, bottom) = (Literal::Float(f64::INFINITY), Literal::Float(f64::NEG_INFINITY));
    let ones = if dtype.is_signed() { Literal::Int(-1) } else { top };
    let over = |name: &str| DistributesOver(name.into());
    let mut properties = match prim {
        Prim::Add => vec![Identity(zero), Inverse("sub".into()), Inverse("neg".into())],
        Prim::Mul => vec![Identity(one), Annihilator(zero), over("add")],
        Prim::Min => vec![Identity(top), Annihilator(bottom), Idempotent, over("max")],
        Prim::Max => vec![Identity(bottom), Annihilator(top), Idempotent, over("min")],
        Prim::And => {
            vec![Identity(ones), Annihilator(zero), Idempotent, over("bitor"), over("bitxor")]
        }
        Prim::Or => vec![Identity(zero), Annihilator(ones), Idempotent, over("bitand")],
        Prim::Xor => vec![Identity(zero), Inverse("bitxor".into())],
        Prim::Neg | Prim::Not | Prim::Conj => return vec![Involution],
        Prim::Abs | Prim::Floor | Prim::Ceil | Prim::Trunc | Prim::Round => {
            return vec![Idempotent];
        }
        _ => return Vec::new(),
    };
    // Integer sums wrap, which breaks the order that `min` and `max` go by, and have no infinity.
    if prim == Prim::Add && dtype.is_float() {
        properties.extend([over("min"), over("max"), Annihilator(top), Annihilator(bottom)]);
    }
    properties.extend([Associative, Commutative]);
    properties
}

fn native<Args>(name: &str, function: impl NativeFn<Args>) -> Overload {
    Overload::from_native(Native::new(name.into(), function, true))
}

fn scalars(dtype: DType, count: usize) -> Params {
    Params::fixed(vec![ParamType::scalar(dtype); count])
}

fn factorisations() -> Vec<Overload> {
    let mut all = Vec::new();
    for (factorisation, dtype) in Factorisation::ALL.into_iter().flat_map(|kind| {
        each(|dtype| dtype.is_inexact() && !dtype.is_half()).map(move |dtype| (kind, dtype))
    }) {
        for ranks in factorisation.forms() {
            let params = Params::fixed(
                ranks.iter().map(|&rank| ParamType::Array(ParamElement::Known(dtype), Some(rank))),
            );
            all.push(Overload::new(
                factorisation.name().into(),
                params,
                Body::Library(factorisation),
            ));
        }
    }
    all
}

/// The Box-Muller transform. It is `libm`'s arithmetic, which is the same on every back end.
fn normal_from_bits(radius: u64, angle: u64) -> f64 {
    let unit = |bits: u64| (bits >> 11) as f64 / (1u64 << 53) as f64;
    libm::sqrt(-2.0 * libm::log(1.0 - unit(radius)))
        * libm::cos(std::f64::consts::TAU * unit(angle))
}

/// The primitives and aliases that are free for users to define, as all of the library is.
const FREE_NAMES: [&str; 6] = ["ln", "complex", "real", "imag", "conj", "gamma"];

fn overloads() -> Vec<Overload> {
    let mut all = factorisations();
    all.push(native("random::normal_from_bits", normal_from_bits));
    all.push(native("polygamma", polygamma));
    all.push(native("polygamma", |order: i64, x: f32| polygamma(order, x.into()) as f32));
    all.push(native("gamma", libm::tgamma));
    all.extend(Derivative::overloads());
    all.push(Overload::new("task_local".into(), Params::fixed([]), Body::TaskLocal));
    for &(names, prim, types) in PRIMS {
        for (&name, dtype) in
            names.iter().flat_map(|name| each(types).map(move |dtype| (name, dtype)))
        {
            all.push(Overload::new(name.into(), scalars(dtype, prim.arity()), Body::Prim(prim)));
        }
    }
    for (name, arity, advice) in
        [("sub", 2, "use `^`, or cast to an integer"), ("neg", 1, "use `!`")]
    {
        all.push(Overload::new(name.into(), scalars(DType::Bool, arity), Body::Refused(advice)));
    }
    for overload in &mut all {
        overload.origin =
            if FREE_NAMES.contains(&&*overload.name) { Origin::Library } else { Origin::Core };
    }
    all.extend(
        crate::library::overloads()
            .into_iter()
            .map(|overload| Overload { origin: Origin::Library, ..overload }),
    );
    let mut rules = Vec::new();
    let of_rules = [
        (Origin::Core, include_str!("derivatives.rpl").into()),
        (Origin::Core, include_str!("colouring.rpl").into()),
        (Origin::Library, crate::library::RULES.into()),
    ];
    for (origin, text) in prelude::texts().into_iter().chain(of_rules) {
        let mut definitions =
            parse_definitions(&text, Default::default()).expect("the prelude parses");
        for function in definitions.functions {
            let names = if origin == Origin::Library {
                aliases(&function.name.name)
            } else {
                vec![&*function.name.name]
            };
            all.extend(names.into_iter().map(|name| Overload {
                name: name.into(),
                origin,
                ..Overload::from_text(function.clone())
            }));
        }
        rules.append(&mut definitions.derivatives);
    }
    let (mut named, mut holders) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
    all.iter().for_each(|overload| named.entry(&*overload.name).or_default().push(overload));
    for rule in rules {
        let params = Overload::from_rule(rule.clone(), Vec::new()).params;
        for name in aliases(&rule.operator.name) {
            let of = named[name]
                .iter()
                .filter(|overload| params.is_untyped() || overload.params == params)
                .map(|overload| overload.id)
                .collect();
            holders.push(Overload {
                name: derivative_of(name),
                origin: Origin::Core,
                ..Overload::from_rule(rule.clone(), of)
            });
        }
    }
    all.append(&mut holders);
    all
}

/// All names of an operator on floats.
fn aliases(name: &str) -> Vec<&str> {
    let mut groups = PRIMS.iter().filter(|row| row.2(DType::F64)).map(|row| row.0);
    groups.find(|group| group.contains(&name)).map_or(vec![name], <[_]>::to_vec)
}

impl World {
    /// World 0.
    pub fn builtin() -> &'static World {
        static BUILTIN: LazyLock<World> = LazyLock::new(|| {
            let (all, mut world) = (overloads(), World::empty());
            let (mut definitions, mut named) =
                (FxHashMap::<Name, Vec<_>>::default(), FxHashMap::<Name, Vec<_>>::default());
            all.iter().for_each(|overload| {
                definitions.entry(overload.name.clone()).or_default().push(overload.id)
            });
            let evidence = Arc::new(Log::empty(&world));
            for overload in all {
                let properties = match (&overload.body, overload.params.fixed.first()) {
                    (&Body::Prim(prim), Some(&ParamType::Array(ParamElement::Known(dtype), _))) => {
                        prim_properties(prim, dtype)
                    }
                    _ => overload.claims().expect("the prelude's properties exist"),
                };
                let declare = |property: Property| Declared {
                    partners: property
                        .partner()
                        .map_or(Vec::new(), |partner| definitions[partner].clone()),
                    property,
                    evidence: evidence.clone(),
                };
                let properties = properties.into_iter().map(declare).collect();
                named
                    .entry(overload.name.clone())
                    .or_default()
                    .push(Arc::new(Overload { properties, ..overload }));
            }
            named.into_iter().for_each(|(name, overloads)| world.set(&name, overloads));
            world
        });
        &BUILTIN
    }
}
