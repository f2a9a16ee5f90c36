//! The built-in operators on scalars that are written in the language, once for each of some element types.

use super::Origin::{self, Core, Library};
use crate::tensor::{Class, DType};

pub(super) type Types = fn(DType) -> bool;

pub(super) const ALL: Types = |_| true;
pub(super) const BOOL: Types = |dtype| dtype == DType::Bool;
pub(super) const INTEGERS: Types = DType::is_integer;
pub(super) const BITS: Types = |dtype| !dtype.is_inexact();
pub(super) const FLOATS: Types = DType::is_float;
pub(super) const COMPLEX: Types = DType::is_complex;
pub(super) const ORDERED: Types = |dtype| !dtype.is_complex();
pub(super) const REALS: Types = |dtype| dtype.is_integer() || dtype.is_float();
pub(super) const NUMBERS: Types = |dtype| dtype != DType::Bool;
/// The floats that are computed as they are stored.
pub(super) const FULL_FLOATS: Types = |dtype| dtype.is_float() && !dtype.is_half();
const SIGNED: Types = DType::is_signed;
const UNSIGNED: Types = |dtype| dtype.class() == Class::Unsigned;

/// Each with the types that `T` stands for.
const TEXTS: &[(Origin, Types, &str)] = &[
    (Core, FULL_FLOATS, "fn sigmoid(x: T) = 1 / (1 + exp(-x))"),
    (Core, FULL_FLOATS, "fn softplus(x: T) = max(x, 0) + log1p(exp(-abs(x)))"),
    (Core, FULL_FLOATS, "fn xlogy(x: T, y: T) = x * if (x == 0) & (y == y) { 0 } else { log(y) }"),
    (Core, FULL_FLOATS, "#[associative, commutative, identity(-inf)]
     fn logaddexp(a: T, b: T) = max(a, b) + log1p(exp(if a == b { 0 } else { -abs(a - b) }))"),
    (Core, FLOATS, "fn isnan(x: T) = x != x; fn isinf(x: T) = abs(x) == inf; fn isfinite(x: T) = abs(x) < inf"),
    (Core, FLOATS, "fn sign(x: T) = if x > 0 { 1 } else if x < 0 { -1 } else { abs(x) }"),
    (Core, INTEGERS, "fn sign(x: T) = (x > 0) as T - (x < 0) as T"),
    (Core, REALS, "fn square(x: T) = x * x; fn relu(x: T) = max(x, 0)"),
    (Core, REALS, "fn clip(x: T, low: T, high: T) = min(max(x, low), high)"),
    (Core, BITS, "fn floor(x: T) = x; fn ceil(x: T) = x; fn trunc(x: T) = x; fn round(x: T) = x; fn rint(x: T) = x"),
    (Core, SIGNED, "
        fn floor_divide(a: T, b: T) = { let q = a / b; q - ((q * b != a) & ((a < 0) != (b < 0))) as T }
        fn remainder(a: T, b: T) = { let r = a % b; if (r != 0) & ((r < 0) != (b < 0)) { r + b } else { r } }
        #[commutative, identity(0), annihilator(inf), annihilator(-inf)]
        fn saturating_add(a: T, b: T) = {
            let (sum, low, high, bottom, top) = (a + b, min(a, b), max(a, b), -inf as T, inf as T)
            if (high == top) | (low >= 0) & (sum < 0) { top }
            else if (low == bottom) | (high < 0) & (sum >= 0) { bottom } else { sum }
        }"),
    (Core, UNSIGNED, "
        fn floor_divide(a: T, b: T) = a / b; fn remainder(a: T, b: T) = a % b
        #[associative, commutative, identity(0), annihilator(inf)]
        fn saturating_add(a: T, b: T) = a + min(b, !a)"),
    // The quotient goes by the exact remainder, since `a / b` may round up to a whole number.
    (Core, FULL_FLOATS, "
        fn floor_divide(a: T, b: T) = {
            let r = a % b
            let near = (a - r) / b - ((r != 0) & ((r < 0) != (b < 0))) as T
            let q = floor(near) + (near - floor(near) > 0.5) as T
            if b == 0 { a / b } else if q == 0 { copysign(0, a / b) } else { q }
        }
        fn remainder(a: T, b: T) = { let r = a % b; if r == 0 { copysign(0, b) } else if (r < 0) != (b < 0) { r + b } else { r } }"),
    (Core, FLOATS, "
        #[associative, commutative, identity(0), annihilator(inf), annihilator(-inf)]
        fn saturating_add(a: T, b: T) = a + b"),
    (Core, FULL_FLOATS, "
        fn derivative::tanh_slope(x: T) = { let e = exp(-2 * abs(x)); 4 * e / ((1 + e) * (1 + e)) }
        fn derivative::share(a: T, y: T, total: T) = if a == -inf { 0 } else { exp(if a == inf { 0 } else { a - y }) / total }"),
    (Core, BOOL, "fn abs(x: T) = x"),
    (Core, ALL, "fn stop_gradient(x: T) = x"),
    (Core, DType::is_inexact, "#[commutative, annihilator(0)]
              fn derivative::times(a: T, b: T) = if (a == 0) | (b == 0) { 0 } else { a * b }"),
    (Core, |dtype| dtype.is_integer() && dtype.size() == 8, "
        fn random::bits(key: T, i: i64) = threefry(key as u64, i as u64)
        fn random::bits(key: T, i: u64) = threefry(key as u64, i)
        fn random::uniform(key: T, i: i64) = uniform_at(key as u64, i as u64)
        fn random::uniform(key: T, i: u64) = uniform_at(key as u64, i)
        fn random::normal(key: T, i: i64) = normal_at(key as u64, i as u64)
        fn random::normal(key: T, i: u64) = normal_at(key as u64, i)
        fn random::split(key: T, i: i64) = split_at(key as u64, i as u64) as T
        fn random::split(key: T, i: u64) = split_at(key as u64, i) as T
        fn random::split(key: T) = (split(key, 0), split(key, 1))"),
    (Core, BOOL, "fn where(test: T, a, b) = if test { a } else { b }"),
    // NumPy compares these exactly, although they promote to `f64`.
    (Core, SIGNED, "
        fn eq(a: T, b: u64) = a >= 0 && a as u64 == b; fn eq(a: u64, b: T) = b >= 0 && b as u64 == a
        fn ne(a: T, b: u64) = a < 0 || a as u64 != b; fn ne(a: u64, b: T) = b < 0 || b as u64 != a
        fn lt(a: T, b: u64) = a < 0 || (a as u64) < b; fn gt(a: u64, b: T) = b < 0 || (b as u64) < a
        fn le(a: T, b: u64) = a < 0 || a as u64 <= b; fn ge(a: u64, b: T) = b < 0 || b as u64 <= a
        fn gt(a: T, b: u64) = a >= 0 && a as u64 > b; fn lt(a: u64, b: T) = b >= 0 && b as u64 > a
        fn ge(a: T, b: u64) = a >= 0 && a as u64 >= b; fn le(a: u64, b: T) = b >= 0 && b as u64 >= a"),
    (Library, ORDERED, "fn real(x: T) = x; fn imag(x: T) = 0 as T; fn conj(x: T) = x"),
    (Library, FLOATS, "fn angle(x: T) = atan2(0, x)"),
    (Library, COMPLEX, "
        fn abs(z: T) = hypot(real(z), imag(z)); fn angle(z: T) = atan2(imag(z), real(z))
        fn square(z: T) = z * z; fn pow(z: T, w: T) = complex::pow(z, w)
        fn isnan(z: T) = z != z; fn isinf(z: T) = isinf(real(z)) | isinf(imag(z)); fn isfinite(z: T) = isfinite(real(z)) & isfinite(imag(z))
        fn round(z: T) = complex(round(real(z)), round(imag(z)))
        fn logdet(A: T[n, n]) { let (sign, magnitude) = slogdet(A); complex(magnitude, angle(sign)) }
        fn derivative::transpose(A: T[_, _]) { let B[i,j] = conj(A[j,i]); B }
        fn derivative::outer(u: T[_], v: T[_]) { let M[i,j] = u[i] * conj(v[j]); M }
        fn derivative::outer(U: T[_, _], V: T[_, _]) { let M[i,j] += U[i,k] * conj(V[j,k]); M }"),
    // Winitzki's estimate, and three of Halley's steps. Near 1, only `erfc` tells the neighbours apart.
    (Library, |dtype| dtype == DType::F64, "
        fn erfinv(x: T) {
            let (size, depth) = (abs(x), log1p(-x * x))
            let middle = 4.330746750799873 + 0.5 * depth
            let mut y = if size < 1e-3 { 0.886226925452758 * size } else { sqrt(sqrt(middle * middle - depth / 0.147) - middle) }
            for _ in (1, 2, 3) {
                let step = 0.886226925452758 * exp(y * y) * if size < 0.5 { erf(y) - size } else { (1 - size) - erfc(y) }
                y -= step / (1 + y * step)
            }
            copysign(if size == 1 { inf } else { y }, x)
        }
        fn digamma(x: T) = if x == 0 { -1 / x } else { polygamma(0, x) }"),
];

/// Operators that take some types by way of a wider one, with their attributes and numbers of operands.
const WIDENED: &[(Origin, Types, &str, usize, &str)] = &[
    (Core, DType::is_half, "", 1, "sigmoid softplus derivative::tanh_slope"),
    (Core, DType::is_half, "", 2, "xlogy floor_divide remainder"),
    (Core, DType::is_half, "#[associative, commutative, identity(-inf)]", 2, "logaddexp"),
    (Core, DType::is_half, "", 3, "derivative::share"),
    (Library, |dtype| dtype.is_float() && dtype != DType::F64, "", 1, "erfinv digamma gamma"),
    (
        Library,
        |dtype| dtype == DType::C32,
        "",
        1,
        "log sqrt sinh cosh tanh sin cos tan asin acos atan asinh acosh atanh log2 log10 exp2 log1p expm1 sign",
    ),
];

pub(super) fn each(types: Types) -> impl Iterator<Item = DType> + Clone {
    DType::ALL.into_iter().filter(move |&dtype| types(dtype))
}

pub(super) fn texts() -> Vec<(Origin, String)> {
    let mut all = vec![
        (Core, include_str!("prelude.rpl").into()),
        (Library, include_str!("complex.rpl").into()),
    ];
    for &(origin, types, text) in TEXTS {
        all.extend(each(types).map(|dtype| (origin, text.replace('T', dtype.name()))));
    }
    for &(origin, types, attributes, arity, names) in WIDENED {
        for (name, dtype) in
            names.split(' ').flat_map(|name| each(types).map(move |dtype| (name, dtype)))
        {
            let wide = dtype.promote(if origin == Core { DType::F32 } else { DType::F64 });
            let [params, args] = [format!(": {dtype}"), format!(" as {wide}")]
                .map(|suffix| crate::error::list((0..arity).map(|at| format!("x{at}{suffix}"))));
            all.push((
                origin,
                format!("{attributes} fn {name}({params}) = {name}({args}) as {dtype}"),
            ));
        }
    }
    all
}
