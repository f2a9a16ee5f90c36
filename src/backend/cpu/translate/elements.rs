//! Elements whose form in memory is not the one in registers.
//!
//! A narrow integer is held in 32 bits, extended as its type asks, and a half float as the `f32` of the same value.

use super::{Parts, Translator};
use crate::backend::cpu::machine::{Address, Emitter, Motion, Op, Type, Value};
use crate::tensor::DType::{self, *};
use crate::world::Prim;

/// An `f16` that is moved to the top of an `f32`'s mantissa is too small by this power of two.
const F16_SHORTFALL: i32 = F32.greatest_exponent() - F16.greatest_exponent();

impl Translator<'_> {
    /// The value of `dtype` for one that was computed in a wider type: it wraps, or rounds.
    pub(super) fn fitted(&mut self, value: Value, dtype: DType) -> Value {
        let spare = dtype.computed().bits() - dtype.real().bits();
        match dtype {
            _ if spare == 0 => value,
            _ if dtype.is_half() => self.round_to_half(value, dtype),
            _ if dtype.is_signed() => {
                let raised = self.b.shift(Prim::Shl, value, spare);
                self.b.shift(Prim::Shr, raised, spare)
            }
            _ => self.masked(value, u64::from(u32::MAX >> spare)),
        }
    }

    fn masked(&mut self, value: Value, mask: u64) -> Value {
        let mask = self.b.bits(value, mask);
        self.b.and(value, mask)
    }

    fn converts_f16(&self) -> bool {
        self.b.unit().emitter == Emitter::Wide
    }

    /// Takes an `f32` or an `f64`.
    fn round_to_half(&mut self, value: Value, half: DType) -> Value {
        let from = self.b.ty(value).dtype;
        if (from, half) == (F32, F16) && self.converts_f16() {
            return self.b.lanewise(Op::RoundToF16, F32, &[value]);
        }
        if (from, half) == (F32, BF16) {
            let bits = self.b.bitcast(value, U32);
            let (upper, nearly_half) =
                (self.b.shift(Prim::Shr, bits, 16), self.b.bits(bits, 0x7fff));
            let (odd, raised) = (self.masked(upper, 1), self.b.add(bits, nearly_half));
            let raised = self.b.add(raised, odd);
            let rounded = self.masked(raised, 0xffff_0000);
            let (rounded, nan) = (self.b.bitcast(rounded, F32), self.b.float(value, f64::NAN));
            let is_nan = self.b.ne(value, value);
            return self.b.select(is_nan, nan, rounded);
        }
        // Adding a power of two whose last place is that of the result rounds the rest away.
        let (top, spare) = (half.greatest_exponent(), (from.digits() - half.digits()) as i32);
        let [least, beyond, shift, infinity] =
            [1 - top, top + 1, spare, i32::MAX].map(|power| self.b.float(value, 2f64.powi(power)));
        let (size, sign, power) =
            (self.magnitude(value), self.sign_of(value), self.b.and(value, infinity));
        let power = self.b.lanewise(Op::Greater, from, &[power, least]);
        let power = self.b.lanewise(Op::Lesser, from, &[power, beyond]);
        let pivot = self.b.mul(power, shift);
        let sum = self.b.add(size, pivot);
        let rounded = self.b.sub(sum, pivot);
        let overflows = self.b.le(beyond, rounded);
        let rounded = self.b.select(overflows, infinity, rounded);
        let signed = self.b.or(rounded, sign);
        self.b.convert(signed, F32)
    }

    /// The half float whose bits are in a `u32`.
    pub(super) fn half_from_bits(&mut self, bits: Value, half: DType) -> Value {
        let top = self.b.shift(Prim::Shl, bits, 16);
        if half == BF16 {
            return self.b.bitcast(top, F32);
        }
        let size = self.masked(bits, 0x7fff);
        let size = self.b.shift(Prim::Shl, size, F32.digits() - F16.digits());
        let [top, size] = [top, size].map(|bits| self.b.bitcast(bits, F32));
        let [scale, beyond, infinity] = [F16_SHORTFALL, F16.greatest_exponent() + 1, i32::MAX]
            .map(|power| self.b.float(size, 2f64.powi(power)));
        let size = self.b.mul(size, scale);
        let (is_special, special) = (self.b.le(beyond, size), self.b.or(size, infinity));
        let (size, sign) = (self.b.select(is_special, special, size), self.sign_of(top));
        self.b.or(size, sign)
    }

    /// The bits of a half float, in a `u32`.
    fn half_to_bits(&mut self, value: Value, half: DType) -> Value {
        let bits = self.b.bitcast(value, U32);
        let upper = self.b.shift(Prim::Shr, bits, 16);
        if half == BF16 {
            return upper;
        }
        let scale = self.b.float(value, 2f64.powi(-F16_SHORTFALL));
        let small = self.b.mul(value, scale);
        let small = self.b.bitcast(small, U32);
        let size = self.b.shift(Prim::Shr, small, F32.digits() - F16.digits());
        let (size, sign) = (self.masked(size, 0x7fff), self.masked(upper, 0x8000));
        self.b.or(size, sign)
    }

    fn is_converted_apart(&self, ty: Type) -> bool {
        ty.dtype.is_half() && !(ty.dtype == F16 && ty.is_vector() && self.converts_f16())
    }

    pub(super) fn load(&mut self, ty: Type, address: Address, mask: Option<Value>) -> Parts {
        if ty.dtype.is_complex() {
            return self.load_complex(ty, address);
        }
        if !self.is_converted_apart(ty) {
            return [self.b.load(ty, address, mask, Motion::Volatile); 2];
        }
        let bits = self.b.load(ty.with(U16), address, mask, Motion::Volatile);
        [self.half_from_bits(bits, ty.dtype); 2]
    }

    pub(super) fn store(&mut self, ty: Type, parts: Parts, address: Address, mask: Option<Value>) {
        if ty.dtype.is_complex() {
            return self.store_complex(ty, parts, address);
        }
        if !self.is_converted_apart(ty) {
            return self.b.store(ty.dtype, parts[0], address, mask);
        }
        let bits = self.half_to_bits(parts[0], ty.dtype);
        self.b.store(U16, bits, address, mask);
    }

    /// A scalar as it lies in memory, in the low bytes of one word or in two.
    pub(super) fn words_of(&mut self, dtype: DType, parts: Parts) -> Vec<Value> {
        match dtype {
            _ if dtype.is_half() => vec![self.half_to_bits(parts[0], dtype)],
            _ if dtype.is_complex() && dtype.words() == 1 => {
                let [low, high] = parts.map(|part| {
                    let bits = self.b.bitcast(part, U32);
                    self.b.convert(bits, U64)
                });
                let high = self.b.shift(Prim::Shl, high, 32);
                vec![self.b.or(low, high)]
            }
            _ => parts[..dtype.words()].into(),
        }
    }
}
