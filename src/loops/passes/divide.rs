//! Turns `/` and `%` of integers by a constant into shifts and multiplications, which vectors have.
//!
//! The quotient of magnitudes below `2^n` by `d ≤ 2^l` is the top of their product with `⌊2^(n+l) / d⌋ + 1`.

use super::Setting;
use super::copy::{Changes, Copier, rebuild};
use crate::loops::{Builder, Function, Op, Value};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

struct ByConstants;

pub(super) fn run(function: &mut Function, setting: Setting<'_>) {
    if function.values.keys().any(|value| division(function, value).is_some()) {
        rebuild(function, setting, ByConstants);
    }
}

/// The operation, the dividend and the divisor, if that is a positive constant.
fn division(function: &Function, value: Value) -> Option<(Prim, Value, u64)> {
    let (Op::Prim(prim @ (Prim::Div | Prim::Rem)), &[dividend, divisor]) =
        function.computed(value)?
    else {
        return None;
    };
    Some((prim, dividend, function.integer(divisor).filter(|&divisor| divisor > 0)? as u64))
}

impl Changes for ByConstants {
    fn operation(copier: &mut Copier<'_, Self>, value: Value) -> Value {
        let Some((prim, dividend, divisor)) = division(copier.old, value) else {
            return copier.operation(value);
        };
        let (dividend, b) = (copier.value(dividend), &mut copier.b);
        let quotient = quotient(b, dividend, divisor);
        if prim == Prim::Div {
            return quotient;
        }
        let whole = times(b, quotient, divisor);
        b.sub(dividend, whole)
    }
}

/// `prim(value, constant)`
fn with(b: &mut Builder, prim: Prim, value: Value, constant: u64) -> Value {
    let constant = b.constant(Scalar::from_int(b.ty(value).dtype, constant.into()));
    b.prim(prim, &[value, constant])
}

/// The halves of a `u64`, low first, in a form whose products are one instruction in a vector.
fn halves(b: &mut Builder, value: Value) -> [Value; 2] {
    [with(b, Prim::And, value, u32::MAX.into()), with(b, Prim::Shr, value, 32)]
}

fn times(b: &mut Builder, value: Value, factor: u64) -> Value {
    let dtype = b.ty(value).dtype;
    if factor.is_power_of_two() {
        return with(b, Prim::Shl, value, factor.ilog2().into());
    }
    if dtype.size() < 8 || factor > u32::MAX.into() {
        return with(b, Prim::Mul, value, factor);
    }
    let bits = b.cast(value, DType::U64);
    let [low, high] = halves(b, bits).map(|half| with(b, Prim::Mul, half, factor));
    let high = with(b, Prim::Shl, high, 32);
    let product = b.add(low, high);
    b.cast(product, dtype)
}

/// The upper 64 bits of a product.
fn upper_product(b: &mut Builder, value: Value, factor: u64) -> Value {
    let ([low, high], [factor_low, factor_high]) =
        (halves(b, value), [factor & u64::from(u32::MAX), factor >> 32]);
    let [lowest, left, right, highest] =
        [(low, factor_low), (high, factor_low), (low, factor_high), (high, factor_high)]
            .map(|(half, part)| with(b, Prim::Mul, half, part));
    let carry = with(b, Prim::Shr, lowest, 32);
    let left = b.add(left, carry);
    let [left_low, left_high] = halves(b, left);
    let right = b.add(right, left_low);
    let (carry, sum) = (with(b, Prim::Shr, right, 32), b.add(highest, left_high));
    b.add(sum, carry)
}

fn quotient(b: &mut Builder, dividend: Value, divisor: u64) -> Value {
    let dtype = b.ty(dividend).dtype;
    let log = u64::from(divisor.next_power_of_two().ilog2());
    if !dtype.is_signed() {
        return match divisor.is_power_of_two() {
            true => with(b, Prim::Shr, dividend, log),
            false => unsigned_quotient(b, dividend, dtype.bits(), divisor),
        };
    }
    if dtype != dtype.computed() {
        let wide = b.cast(dividend, dtype.computed());
        let wide = quotient(b, wide, divisor);
        return b.cast(wide, dtype);
    }
    let is_negative = with(b, Prim::Lt, dividend, 0);
    if divisor.is_power_of_two() && dtype.size() < 8 {
        let raised = with(b, Prim::Add, dividend, divisor - 1);
        let rounded = b.select(is_negative, raised, dividend);
        return with(b, Prim::Shr, rounded, log);
    }
    if divisor.is_power_of_two() {
        // Vectors have no signed shift of 64 bits, so the dividend is moved into the unsigned range and back.
        let [raised, bias] = [divisor as i64 - 1, 0].map(|raise| b.word(i64::MIN + raise));
        let bias = b.select(is_negative, raised, bias);
        let moved = b.add(dividend, bias);
        let moved = b.cast(moved, DType::U64);
        let quotient = with(b, Prim::Shr, moved, log);
        let quotient = with(b, Prim::Sub, quotient, 1 << (63 - log));
        return b.cast(quotient, dtype);
    }
    // With all bits of `sign` set, `(x ^ sign) - sign` negates.
    let sign = b.cast(is_negative, dtype);
    let sign = b.prim(Prim::Neg, &[sign]);
    let signed = |b: &mut Builder, value| {
        let flipped = b.xor(value, sign);
        b.sub(flipped, sign)
    };
    let magnitude = signed(b, dividend);
    let magnitude = b.cast(magnitude, if dtype.size() < 8 { DType::U32 } else { DType::U64 });
    // The least value has one more bit, but is a power of two, for which the product is still right.
    let quotient = unsigned_quotient(b, magnitude, dtype.bits() - 1, divisor);
    let quotient = b.cast(quotient, dtype);
    signed(b, quotient)
}

/// The dividend has so many `bits`. The divisor is no power of two.
fn unsigned_quotient(b: &mut Builder, dividend: Value, bits: u32, divisor: u64) -> Value {
    let (dtype, log) = (b.ty(dividend).dtype, divisor.ilog2() + 1);
    let factor = (1u128 << (bits + log)) / u128::from(divisor) + 1;
    let wide = b.cast(dividend, if bits <= 8 { DType::U32 } else { DType::U64 });
    let quotient = match bits {
        ..32 => {
            let product = with(b, Prim::Mul, wide, factor as u64);
            with(b, Prim::Shr, product, (bits + log).into())
        }
        63 => {
            let upper = upper_product(b, wide, factor as u64);
            with(b, Prim::Shr, upper, (log - 1).into())
        }
        // The factor's top bit does not fit, so the dividend is added apart.
        32 => {
            let product = with(b, Prim::Mul, wide, u64::from(factor as u32));
            let upper = with(b, Prim::Shr, product, 32);
            let sum = b.add(upper, wide);
            with(b, Prim::Shr, sum, log.into())
        }
        _ => {
            let upper = upper_product(b, wide, factor as u64);
            let rest = b.sub(wide, upper);
            let half = with(b, Prim::Shr, rest, 1);
            let mean = b.add(half, upper);
            with(b, Prim::Shr, mean, (log - 1).into())
        }
    };
    b.cast(quotient, dtype)
}
