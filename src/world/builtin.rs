//! The operators of a new world. They are ordinary overloads, which users can replace.

use std::sync::{Arc, LazyLock};

use super::Property::{self, *};
use super::polygamma::polygamma;
use super::{
    Body, Declared, Factorisation, Log, Native, NativeFn, Overload, ParamElement, ParamType,
    Params, Prim, World,
};
use super::{Derivative, derivative_of};
use crate::front::syntax::{Name, parse_definitions};
use crate::tensor::{DType, Literal};

const BOOL: &[DType] = &[DType::Bool];
const INTEGERS: &[DType] = &DType::INTEGERS;
const SIGNED: &[DType] = &[DType::I32, DType::I64];
const UNSIGNED: &[DType] = &[DType::U8, DType::U32, DType::U64];
const FLOATS: &[DType] = &DType::FLOATS;
const NUMBERS: &[DType] = DType::ALL.split_at(1).1;
const BITS: &[DType] = DType::ALL.split_at(6).0;
const ALL: &[DType] = &DType::ALL;

/// Operators written in the language, each with the types that `T` stands for.
const PRELUDE: &[(&[DType], &str)] = &[
    (FLOATS, "fn sigmoid(x: T) = 1 / (1 + exp(-x))"),
    (FLOATS, "fn softplus(x: T) = max(x, 0) + log1p(exp(-abs(x)))"),
    (FLOATS, "fn xlogy(x: T, y: T) = x * if (x == 0) & (y == y) { 0 } else { log(y) }"),
    (FLOATS, "#[associative, commutative, identity(-inf)]
     fn logaddexp(a: T, b: T) = max(a, b) + log1p(exp(if a == b { 0 } else { -abs(a - b) }))"),
    (FLOATS, "fn isnan(x: T) = x != x; fn isinf(x: T) = abs(x) == inf; fn isfinite(x: T) = abs(x) < inf"),
    (FLOATS, "fn sign(x: T) = if x > 0 { 1 } else if x < 0 { -1 } else { abs(x) }"),
    (INTEGERS, "fn sign(x: T) = (x > 0) as T - (x < 0) as T"),
    (NUMBERS, "fn square(x: T) = x * x; fn relu(x: T) = max(x, 0)"),
    (NUMBERS, "fn clip(x: T, low: T, high: T) = min(max(x, low), high)"),
    (BITS, "fn floor(x: T) = x; fn ceil(x: T) = x; fn trunc(x: T) = x; fn round(x: T) = x; fn rint(x: T) = x"),
    (SIGNED, "
        fn floor_divide(a: T, b: T) = { let q = a / b; q - ((q * b != a) & ((a < 0) != (b < 0))) as T }
        fn remainder(a: T, b: T) = { let r = a % b; if (r != 0) & ((r < 0) != (b < 0)) { r + b } else { r } }
        #[commutative, identity(0), annihilator(inf), annihilator(-inf)]
        fn saturating_add(a: T, b: T) = {
            let (sum, low, high, bottom, top) = (a + b, min(a, b), max(a, b), -inf as T, inf as T)
            if (high == top) | (low >= 0) & (sum < 0) { top }
            else if (low == bottom) | (high < 0) & (sum >= 0) { bottom } else { sum }
        }"),
    (UNSIGNED, "
        fn floor_divide(a: T, b: T) = a / b; fn remainder(a: T, b: T) = a % b
        #[associative, commutative, identity(0), annihilator(inf)]
        fn saturating_add(a: T, b: T) = a + min(b, !a)"),
    // The quotient goes by the exact remainder, since `a / b` may round up to a whole number.
    (FLOATS, "
        fn floor_divide(a: T, b: T) = {
            let r = a % b
            let near = (a - r) / b - ((r != 0) & ((r < 0) != (b < 0))) as T
            let q = floor(near) + (near - floor(near) > 0.5) as T
            if b == 0 { a / b } else if q == 0 { copysign(0, a / b) } else { q }
        }
        fn remainder(a: T, b: T) = { let r = a % b; if r == 0 { copysign(0, b) } else if (r < 0) != (b < 0) { r + b } else { r } }
        #[associative, commutative, identity(0), annihilator(inf), annihilator(-inf)]
        fn saturating_add(a: T, b: T) = a + b"),
    (FLOATS, "
        fn derivative::tanh_slope(x: T) = { let e = exp(-2 * abs(x)); 4 * e / ((1 + e) * (1 + e)) }
        fn derivative::share(a: T, y: T, total: T) = if a == -inf { 0 } else { exp(if a == inf { 0 } else { a - y }) / total }"),
    (BOOL, "fn abs(x: T) = x"),
    (ALL, "fn stop_gradient(x: T) = x"),
    (FLOATS, "#[commutative, annihilator(0)]
              fn derivative::times(a: T, b: T) = if (a == 0) | (b == 0) { 0 } else { a * b }"),
(&[DType::I64, DType::U64], "
    fn random::bits(key: T, i: i64) = threefry(key as u64, i as u64)
        fn random::bits(key: T, i: u64) = threefry(key as u64, i)
        fn random::uniform(key: T, i: i64) = uniform_at(key as u64, i as u64)
        fn random::uniform(key: T, i: u64) = uniform_at(key as u64, i)
        fn random::normal(key: T, i: i64) = normal_at(key as u64, i as u64)
        fn random::normal(key: T, i: u64) = normal_at(key as u64, i)
        fn random::split(key: T, i: i64) = split_at(key as u64, i as u64) as T
        fn random::split(key: T, i: u64) = split_at(key as u64, i) as T
        fn random::split(key: T) = (split(key, 0), split(key, 1))"),
    (BOOL, "fn where(test: T, a, b) = if test { a } else { b }"),
    // NumPy compares these exactly, although they promote to `f64`.
    (SIGNED, "
        fn eq(a: T, b: u64) = a >= 0 && a as u64 == b; fn eq(a: u64, b: T) = b >= 0 && b as u64 == a
        fn ne(a: T, b: u64) = a < 0 || a as u64 != b; fn ne(a: u64, b: T) = b < 0 || b as u64 != a
        fn lt(a: T, b: u64) = a < 0 || (a as u64) < b; fn gt(a: u64, b: T) = b < 0 || (b as u64) < a
        fn le(a: T, b: u64) = a < 0 || a as u64 <= b; fn ge(a: u64, b: T) = b < 0 || b as u64 <= a
        fn gt(a: T, b: u64) = a >= 0 && a as u64 > b; fn lt(a: u64, b: T) = b >= 0 && b as u64 > a
        fn ge(a: T, b: u64) = a >= 0 && a as u64 >= b; fn le(a: u64, b: T) = b >= 0 && b as u64 >= a"),
];

const PRIMS: &[(&[&str], Prim, &[DType])] = &[
    (&["add", "wrapping_add"], Prim::Add, NUMBERS),
    (&["add", "max", "maximum"], Prim::Or, BOOL),
    (&["sub"], Prim::Sub, NUMBERS),
    (&["mul"], Prim::Mul, NUMBERS),
    (&["mul", "min", "minimum"], Prim::And, BOOL),
    (&["div"], Prim::Div, NUMBERS),
    (&["rem", "fmod"], Prim::Rem, NUMBERS),
    (&["pow", "power"], Prim::Pow, NUMBERS),
    (&["min", "minimum"], Prim::Min, NUMBERS),
    (&["max", "maximum"], Prim::Max, NUMBERS),
    (&["neg"], Prim::Neg, NUMBERS),
    (&["abs"], Prim::Abs, NUMBERS),
    (&["bitand"], Prim::And, BITS),
    (&["bitor"], Prim::Or, BITS),
    (&["bitxor"], Prim::Xor, BITS),
    (&["not"], Prim::Not, BITS),
    (&["shl"], Prim::Shl, INTEGERS),
    (&["shr"], Prim::Shr, INTEGERS),
    (&["eq"], Prim::Eq, ALL),
    (&["ne"], Prim::Ne, ALL),
    (&["lt"], Prim::Lt, ALL),
    (&["le"], Prim::Le, ALL),
    (&["gt"], Prim::Gt, ALL),
    (&["ge"], Prim::Ge, ALL),
    (&["copysign"], Prim::CopySign, FLOATS),
    (&["sqrt"], Prim::Sqrt, FLOATS),
    (&["floor"], Prim::Floor, FLOATS),
    (&["ceil"], Prim::Ceil, FLOATS),
    (&["trunc"], Prim::Trunc, FLOATS),
    (&["round", "rint"], Prim::Round, FLOATS),
    (&["exp"], Prim::Exp, FLOATS),
    (&["log"], Prim::Log, FLOATS),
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
        Prim::Neg | Prim::Not => return vec![Involution],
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
    for (factorisation, dtype) in
        Factorisation::ALL.into_iter().flat_map(|kind| DType::FLOATS.map(|dtype| (kind, dtype)))
    {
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

fn overloads() -> Vec<Overload> {
    let mut all = factorisations();
    all.push(native("random::normal_from_bits", normal_from_bits));
    all.push(native("polygamma", polygamma));
    all.push(native("polygamma", |order: i64, x: f32| polygamma(order, x.into()) as f32));
    all.extend(Derivative::overloads());
    all.push(Overload::new("task_local".into(), Params::fixed([]), Body::TaskLocal));
    for &(names, prim, dtypes) in PRIMS {
        for (&name, &dtype) in
            names.iter().flat_map(|name| dtypes.iter().map(move |dtype| (name, dtype)))
        {
            all.push(Overload::new(name.into(), scalars(dtype, prim.arity()), Body::Prim(prim)));
        }
    }
    for (name, arity, advice) in
        [("sub", 2, "use `^`, or cast to an integer"), ("neg", 1, "use `!`")]
    {
        all.push(Overload::new(name.into(), scalars(DType::Bool, arity), Body::Refused(advice)));
    }
    let typed = PRELUDE.iter().flat_map(|&(dtypes, text)| {
        dtypes.iter().map(move |dtype| text.replace('T', dtype.name()))
    });
    let mut rules = Vec::new();
    for text in typed
        .chain([include_str!("prelude.rpl"), include_str!("derivatives.rpl")].map(String::from))
    {
        let mut definitions =
            parse_definitions(&text, Default::default()).expect("the prelude parses");
        all.extend(definitions.functions.into_iter().map(Overload::from_text));
        rules.append(&mut definitions.derivatives);
    }
    for rule in rules {
        for name in aliases(&rule.operator.name) {
            let of = all
                .iter()
                .filter(|overload| *overload.name == *name)
                .map(|overload| overload.id)
                .collect();
            all.push(Overload {
                name: derivative_of(name),
                ..Overload::from_rule(rule.clone(), of)
            });
        }
    }
    all
}

/// All names of an operator on floats.
fn aliases(name: &str) -> Vec<&str> {
    let mut groups = PRIMS.iter().filter(|row| row.2.contains(&DType::F64)).map(|row| row.0);
    groups.find(|group| group.contains(&name)).map_or(vec![name], <[_]>::to_vec)
}

impl World {
    /// World 0.
    pub fn builtin() -> &'static World {
        static BUILTIN: LazyLock<World> = LazyLock::new(|| {
            let all = overloads();
            let definitions = |name: &str| -> Vec<_> {
                all.iter().filter(|other| *other.name == *name).map(|other| other.id).collect()
            };
            let mut world = World::empty();
            for overload in &all {
                let properties = match (&overload.body, overload.params.fixed.first()) {
                    (&Body::Prim(prim), Some(&ParamType::Array(ParamElement::Known(dtype), _))) => {
                        prim_properties(prim, dtype)
                    }
                    _ => overload.claims().expect("the prelude's properties exist"),
                };
                let declare = |property: Property| Declared {
                    partners: property.partner().map_or(Vec::new(), definitions),
                    property,
                    evidence: Arc::new(Log::empty(&world)),
                };
                let properties = properties.into_iter().map(declare).collect();
                let name: &Name = &overload.name;
                let mut overloads = world.overloads(name);
                overloads.push(Arc::new(Overload {
                    properties,
                    is_builtin: true,
                    ..overload.clone()
                }));
                world.set(name, overloads);
            }
            world
        });
        &BUILTIN
    }
}
