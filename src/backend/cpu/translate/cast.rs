//! Casts with Rust's meaning, from the few conversions that the machine has.

use super::Translator;

use crate::backend::cpu::machine::Value;

use crate::tensor::DType::{self, *};
use crate::tensor::Scalar;
use crate::world::Prim;

const TWO_TO_THE_63: f64 = (1u64 << 63) as f64;

impl Translator<'_> {
    pub(super) fn cast(&mut self, value: Value, from: DType, to: DType) -> Value {
        match (from, to) {
            _ if from == to => value,
            (Bool, _) => {
                let [one, zero] =
                    [1, 0].map(|number| self.b.constant(Scalar::from_int(to, number)));
                self.b.select(value, one, zero)
            }
            (_, Bool) => {
                let zero = self.b.bits(value, 0);
                self.compare(Prim::Ne, value, zero)
            }
            _ if to.is_half() => {
                let wide = if from == F64 { value } else { self.cast(value, from, F32) };
                self.fitted(wide, to)
            }
            _ if from.is_float() && to.is_float() => self.b.convert(value, to),
            _ if from.is_float() => self.saturate(value, to),
            _ if to.is_float() => self.integer_as_float(value, from, to),
            _ => {
                let held = to.computed();
                let value = if from.computed().size() == held.size() {
                    self.b.bitcast(value, held)
                } else {
                    self.b.convert(value, held)
                };
                if from.promotes_to(to) { value } else { self.fitted(value, to) }
            }
        }
    }

    fn saturate(&mut self, value: Value, to: DType) -> Value {
        let truncated = match to {
            U64 => {
                // The upper half of the range is brought down into that of `i64`.
                let (half, sign, zero) =
                    (self.b.float(value, TWO_TO_THE_63), self.b.word(i64::MIN), self.b.word(0));
                let (is_high, lowered) = (self.b.le(half, value), self.b.sub(value, half));
                let low = self.b.select(is_high, lowered, value);
                let (low, top) = (self.b.convert(low, I64), self.b.select(is_high, sign, zero));
                let bits = self.b.xor(low, top);
                self.b.bitcast(bits, U64)
            }
            _ => {
                let signed = if to.promotes_to(I32) { I32 } else { I64 };
                let integer = self.b.convert(value, signed);
                self.cast(integer, signed, to)
            }
        };
        let [least, greatest] =
            [f64::NEG_INFINITY, f64::INFINITY].map(|bound| Scalar::from_float(to, bound));
        let [floor, ceiling] = [least, greatest].map(|bound| self.b.float(value, bound.to_f64()));
        let cases = [
            (self.b.le(value, floor), least),
            (self.b.le(ceiling, value), greatest),
            (self.b.ne(value, value), Scalar::zero(to)),
        ];
        cases.into_iter().fold(truncated, |result, (test, bound)| {
            let bound = self.b.constant(bound);
            self.b.select(test, bound, result)
        })
    }

    fn integer_as_float(&mut self, value: Value, from: DType, to: DType) -> Value {
        match from {
            _ if from.promotes_to(I32) => {
                let signed = self.b.bitcast(value, I32);
                self.b.convert(signed, to)
            }
            U32 => {
                let wide = self.b.convert(value, I64);
                self.integer_as_float(wide, I64, to)
            }
            _ if to == F64 && (from == U64 || self.b.ty(value).is_vector()) => {
                self.by_halves(value, from)
            }
            I64 => self.b.convert(value, to),
            _ => {
                // Halving keeps the lowest bit, so that the result still rounds the right way.
                let (half, one) = (self.b.shift(Prim::Shr, value, 1), self.b.bits(value, 1));
                let odd = self.b.and(value, one);
                let half = self.b.or(half, odd);
                let [signed, half] = [value, half].map(|bits| self.b.bitcast(bits, I64));
                let [small, half] = [signed, half].map(|integer| self.b.convert(integer, to));
                let (zero, large) = (self.b.word(0), self.b.add(half, half));
                let is_large = self.b.lt(signed, zero);
                self.b.select(is_large, large, small)
            }
        }
    }

    /// A 64-bit integer as an `f64`. Each half is planted in the mantissa of a power of two, and
    /// only the final sum rounds.
    fn by_halves(&mut self, value: Value, from: DType) -> Value {
        let (low_scale, high_scale) = (2f64.powi(52), 2f64.powi(84));
        let (flip, bias) = if from == I64 { (1 << 31, TWO_TO_THE_63) } else { (0, 0.0) };
        let bits = self.b.bitcast(value, U64);
        let [mask, low_tag, high_tag] =
            [u32::MAX.into(), low_scale.to_bits(), high_scale.to_bits() | flip]
                .map(|word| self.b.bits(bits, word));
        let (low, high) = (self.b.and(bits, mask), self.b.shift(Prim::Shr, bits, 32));
        let [low, high] = [self.b.or(low, low_tag), self.b.xor(high, high_tag)]
            .map(|half| self.b.bitcast(half, F64));
        let excess = self.b.float(low, high_scale + bias + low_scale);
        let high = self.b.sub(high, excess);
        self.b.add(high, low)
    }
}
