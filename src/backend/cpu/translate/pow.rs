//! `pow` as `exp(y log x)`, in machine IR.
//!
//! The exponent multiplies the logarithm's error by up to 700, so that is computed with extra
//! precision: `f32` in `f64`, and `f64` in pairs of a value and its rounding error.

use super::Translator;
use super::maths::DOUBLE;
use crate::backend::cpu::machine::Value;
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// `(2 atanh(s) - 2s - 2s³/3) / s⁵` in `s²`, for `|s| ≤ 3 - 2√2`
const LOG_TAIL: &[f64] = &[
    0.4,
    0.28571428571428564,
    0.2222222222222843,
    0.18181818179656925,
    0.15384615761170173,
    0.13333296534432942,
    0.11766813121034213,
    0.10456327269484514,
    0.107624244195648,
];
const TWO_THIRDS: [f64; 2] = [0.6666666666666666, 3.700743415417188e-17];

/// A value, and what is missing from it.
type Pair = [Value; 2];

impl Translator<'_> {
    pub(super) fn pow(&mut self, base: Value, exponent: Value) -> Value {
        let dtype = self.b.ty(base).dtype;
        if let Some(halves) = self.b.function.constant(exponent).and_then(Prim::halves) {
            let x = self.b.convert(base, DType::F64);
            let power = self.short_power(x, halves, dtype);
            return self.b.convert(power, dtype);
        }
        let [x, y] = [base, exponent].map(|value| self.b.convert(value, DType::F64));
        let magnitude = self.magnitude(x);
        let parts = self.split_exponent(magnitude);
        let power = if dtype == DType::F32 {
            let log = self.log_of_parts(parts);
            let product = self.b.mul(y, log);
            self.exp(product, None)
        } else {
            let (log, zero) = (self.precise_log(parts), self.b.float(y, 0.0));
            let [high, low] = self.pair_product(log, [y, zero]);
            // Where `exp` clamps its argument, the low part is no longer small beside it.
            let size = self.magnitude(high);
            let is_moderate = self.with_constant(Prim::Lt, size, 750.0);
            let low = self.b.select(is_moderate, low, zero);
            self.exp(high, Some(low))
        };

        // A negative base needs a whole exponent, whose parity gives the sign.
        let rounded = self.with_constant(Prim::Add, y, DOUBLE.rounder());
        let whole = self.with_constant(Prim::Sub, rounded, DOUBLE.rounder());
        let (is_fraction, is_negative) =
            (self.b.ne(whole, y), self.with_constant(Prim::Lt, x, 0.0));
        let (is_undefined, parity) =
            (self.b.and(is_fraction, is_negative), self.parity_as_sign(rounded));
        let sign = self.b.and(parity, x);
        let (signed, nan) = (self.b.or(power, sign), self.b.float(x, f64::NAN));
        let result = self.b.select(is_undefined, nan, signed);

        let size = self.magnitude(y);
        let tests = [
            (Prim::Ge, magnitude, f64::MIN_POSITIVE),
            (Prim::Lt, magnitude, f64::INFINITY),
            (Prim::Lt, size, 1e15),
        ];
        let [a, b, c] = tests.map(|(prim, value, bound)| self.with_constant(prim, value, bound));
        let is_normal = self.b.and(a, b);
        let is_ordinary = self.b.and(is_normal, c);
        let is_rare = self.b.not(is_ordinary);
        let result = self.rarely_exact(Prim::Pow, &[x, y], is_rare, result);
        self.b.convert(result, dtype)
    }

    /// `x` to the power of so many halves, by multiplications and a root. More than four roundings would
    /// be too many for a result in `f64`, which then goes through pairs.
    fn short_power(&mut self, x: Value, halves: i32, dtype: DType) -> Value {
        let (a, zero, one) = (self.magnitude(x), self.b.float(x, 0.0), self.b.float(x, 1.0));
        let (whole, has_root) = (halves.unsigned_abs() / 2, halves % 2 != 0);
        let is_plain =
            dtype == DType::F32 || whole + 2 * u32::from(has_root) + u32::from(halves < 0) <= 5;
        let times = |this: &mut Self, a: Pair, b: Pair| {
            if is_plain { [this.b.mul(a[0], b[0]), zero] } else { this.pair_product(a, b) }
        };
        let mut pair = [a, zero];
        for bit in (0..whole.max(1).ilog2()).rev() {
            pair = times(self, pair, pair);
            if whole >> bit & 1 == 1 {
                pair = times(self, pair, [a, zero]);
            }
        }
        let mut power = if is_plain { pair[0] } else { self.b.add(pair[0], pair[1]) };
        if has_root {
            // The root of -0 is -0.
            let root = self.b.prim(Prim::Sqrt, &[x]);
            let root = self.magnitude(root);
            power = if whole == 0 { root } else { self.b.mul(power, root) };
        }
        if halves < 0 {
            power = self.b.div(one, power);
        }
        if !has_root && whole % 2 == 1 {
            let sign = self.sign_of(x);
            power = self.b.or(power, sign);
        }
        let (is_rare, exponent) = (
            self.is_extreme(a, 2f64.powi(-1800 / halves.abs().max(2))),
            self.b.float(x, f64::from(halves) / 2.0),
        );
        let exponent = self.b.splat(exponent, self.b.ty(x).lanes);
        self.rarely_exact(Prim::Pow, &[x, exponent], is_rare, power)
    }

    /// `e ln 2 + log(1 + f)` to about 64 bits, as `e ln 2 + 2s + 2s³/3 + s⁵ tail(s²)`.
    pub(super) fn precise_log(&mut self, [e, f]: Pair) -> Pair {
        let two = self.b.float(f, 2.0);
        let denominator = self.exact_sum(two, f);
        let quotient = self.b.div(f, denominator[0]);
        let [product, error] = self.exact_product(quotient, denominator[0]);
        let (residual, lost) =
            (self.b.sub(f, product), self.b.mul_add(quotient, denominator[1], error));
        let residual = self.b.sub(residual, lost);
        let s = [quotient, self.b.div(residual, denominator[0])];

        let square = self.pair_product(s, s);
        let (cube, tail) = (self.pair_product(square, s), self.polynomial(square[0], LOG_TAIL));
        let [head, rest] = TWO_THIRDS.map(|part| self.b.float(f, part));
        let tail = self.b.mul(tail, square[0]);
        let [factor, error] = self.exact_sum(head, tail);
        let factor = [factor, self.b.add(error, rest)];
        let higher = self.pair_product(cube, factor);

        let twice = s.map(|part| self.b.add(part, part));
        let multiple = DOUBLE.ln2.map(|part| self.with_constant(Prim::Mul, e, part));
        let log = self.pair_sum(twice, higher);
        let [high, low] = self.pair_sum(multiple, log);
        self.exact_sum(high, low)
    }

    /// `a + b` and its error, where `a` is zero or no smaller than `b`.
    fn exact_sum(&mut self, a: Value, b: Value) -> Pair {
        let sum = self.b.add(a, b);
        let taken = self.b.sub(sum, a);
        [sum, self.b.sub(b, taken)]
    }

    /// `a + b` and its error, whichever is greater.
    pub(super) fn unordered_sum(&mut self, a: Value, b: Value) -> Pair {
        let sum = self.b.add(a, b);
        let of_b = self.b.sub(sum, a);
        let of_a = self.b.sub(sum, of_b);
        let lost = [self.b.sub(a, of_a), self.b.sub(b, of_b)];
        [sum, self.b.add(lost[0], lost[1])]
    }

    fn pair_sum(&mut self, a: Pair, b: Pair) -> Pair {
        let ([sum, error], low) = (self.exact_sum(a[0], b[0]), self.b.add(a[1], b[1]));
        [sum, self.b.add(error, low)]
    }

    /// `a × b` and its error.
    pub(super) fn exact_product(&mut self, a: Value, b: Value) -> Pair {
        let product = self.b.mul(a, b);
        let negated = self.negate(product);
        if self.b.unit().fma {
            return [product, self.b.mul_add(a, b, negated)];
        }
        // Halves of the mantissas multiply exactly.
        let [a, b] = [a, b].map(|value| {
            let mask = self.b.bits(value, u64::MAX << 27);
            let high = self.b.and(value, mask);
            [high, self.b.sub(value, high)]
        });
        let terms = [(a[0], b[0]), (a[0], b[1]), (a[1], b[0]), (a[1], b[1])];
        [product, terms.into_iter().fold(negated, |error, (a, b)| self.b.mul_add(a, b, error))]
    }

    pub(super) fn pair_product(&mut self, a: Pair, b: Pair) -> Pair {
        let [product, error] = self.exact_product(a[0], b[0]);
        let add = |error, [high, low]: Pair| {
            let is_exact = self.b.function.constant(low).is_some_and(Scalar::is_zero);
            if is_exact { error } else { self.b.mul_add(high, low, error) }
        };
        [product, [[a[0], b[1]], [b[0], a[1]]].into_iter().fold(error, add)]
    }
}
