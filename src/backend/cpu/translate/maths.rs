//! `exp`, `log`, `sin`, `cos` and `tanh` as machine IR, for any width.
//!
//! Each reduces its argument to a short interval and evaluates a polynomial there. The
//! coefficients are Chebyshev interpolants of the function named beside them, computed to 60
//! digits and rounded. All keep their accuracy on CPUs without a fused multiply-add.

use std::f64::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E, PI};

use super::Translator;
use crate::backend::cpu::machine::{Motion, Op, Type, Value};
use crate::error::Place;
use crate::tensor::{DType, Scalar};
use crate::world::{Native, Prim};

pub(super) struct Format {
    /// The unsigned integer of the same size.
    bits: DType,
    mantissa: u32,
    bias: u64,
    /// ln 2 in two positive parts. Any exponent times the first is exact.
    pub ln2: [f64; 2],
    /// `exp` is 0 or infinite well before this.
    exp_limit: f64,
    /// `(exp(r) - 1 - r) / r²` for `|r| ≤ ln(2) / 2`
    exp: &'static [f64],
    /// `(2 atanh(s) / s - 2) / s²` in `s²`, for `|s| ≤ 3 - 2√2`
    log: &'static [f64],
    /// `(sin(r) / r - 1) / r²` in `r²`, for `|r| ≤ π / 2`
    sin: &'static [f64],
    /// π in parts, and the largest argument that they reduce accurately: without a fused
    /// multiply-add, which needs parts short enough to multiply exactly, and with one.
    pub pi: [(&'static [f64], f64); 2],
}

const SINGLE: Format = Format {
    bits: DType::U32,
    mantissa: 23,
    bias: 127,
    ln2: [0.693145751953125, 1.428606765330187e-6],
    exp_limit: 110.0,
    exp: &[0.5, 0.16666667, 0.041666467, 0.0083333105, 0.001393365, 0.00019890991],
    log: &[0.66666687, 0.39988777, 0.29580054],
    sin: &[-0.16666667, 0.008333333, -0.00019841075, 2.7535627e-6, -2.4061034e-8],
    pi: [
        (
            &[3.1416015625, -8.908798918128014e-6, -1.1128875598842569e-10, 1.2246468525851679e-16],
            400.0,
        ),
        (&[PI, -8.742277657347586e-8, -3.4302490200117637e-15], 32768.0),
    ],
};

pub(super) const DOUBLE: Format = Format {
    bits: DType::U64,
    mantissa: 52,
    bias: 1023,
    ln2: [0.6931471805598903, 5.497923018708371e-14],
    exp_limit: 760.0,
    exp: &[
        0.5,
        0.1666666666666667,
        0.04166666666666667,
        0.008333333333326136,
        0.0013888888888883748,
        0.00019841269874820627,
        2.4801587325547743e-5,
        2.7557255400206422e-6,
        2.75572736431103e-7,
        2.5105217004720745e-8,
        2.0914686968086876e-9,
    ],
    log: &[
        0.666666666666667,
        0.39999999999899444,
        0.2857142862600327,
        0.22222211130259878,
        0.18182889455674947,
        0.15331710618210773,
        0.14616585424888623,
    ],
    sin: &[
        -0.16666666666666666,
        0.008333333333333316,
        -0.00019841269841254795,
        2.7557319219115013e-6,
        -2.505210761086116e-8,
        1.6058976915095007e-10,
        -7.643957622560617e-13,
        2.7312868913092307e-15,
    ],
    pi: [
        (
            &[
                3.1415926553308964,
                -1.7411031384001463e-9,
                -7.006868793909636e-19,
                -2.2702237215044403e-28,
            ],
            1e7,
        ),
        (&[PI, 1.2246467991473532e-16, -2.9947698097183397e-33], 1e9),
    ],
};

impl Format {
    /// Adding this rounds a moderate value to an integer, which appears in the low bits.
    pub fn rounder(&self) -> f64 {
        1.5 * 2f64.powi(self.mantissa as i32)
    }

    /// How much greater than the exponent is the float that has the exponent's field in its low bits.
    fn excess(&self) -> f64 {
        2f64.powi(self.mantissa as i32) + self.bias as f64
    }
}

/// `x = n ln 2 + r`, with `exp(r) - 1` evaluated.
struct Reduced {
    /// `n + 2 × bias` in its low bits.
    exponent: Value,
    expm1: Value,
}

impl Translator<'_> {
    fn format(&self, value: Value) -> &'static Format {
        if self.b.ty(value).dtype == DType::F32 { &SINGLE } else { &DOUBLE }
    }

    /// `x * factor + addend`
    pub(super) fn scale_add(&mut self, x: Value, factor: f64, addend: Value) -> Value {
        let factor = self.b.float(x, factor);
        self.b.mul_add(x, factor, addend)
    }

    /// `prim(x, constant)`
    pub(super) fn with_constant(&mut self, prim: Prim, x: Value, constant: f64) -> Value {
        let constant = self.b.float(x, constant);
        if prim.is_comparison() {
            self.compare(prim, x, constant)
        } else {
            self.b.prim(prim, &[x, constant])
        }
    }

    /// Horner's rule on pairs of coefficients, which halves the chain of dependent operations.
    pub(super) fn polynomial(&mut self, x: Value, coefficients: &[f64]) -> Value {
        let square = self.b.mul(x, x);
        let mut sum = None;
        for pair in coefficients.chunks(2).rev() {
            let even = self.b.float(x, pair[0]);
            let term = pair.get(1).map_or(even, |&odd| self.scale_add(x, odd, even));
            sum = Some(sum.map_or(term, |sum| self.b.mul_add(sum, square, term)));
        }
        sum.expect("a polynomial has coefficients")
    }

    /// `min(x, limit)`, keeping NaN.
    pub(super) fn at_most(&mut self, x: Value, limit: f64) -> Value {
        let limit = self.b.float(x, limit);
        self.b.lanewise(Op::Lesser, self.b.ty(x).dtype, &[limit, x])
    }

    pub(super) fn at_least(&mut self, x: Value, limit: f64) -> Value {
        let limit = self.b.float(x, limit);
        self.b.lanewise(Op::Greater, self.b.ty(x).dtype, &[limit, x])
    }

    /// The float whose exponent field is the low bits of `bits`.
    fn power_of_two(&mut self, bits: Value, like: Value) -> Value {
        let field = self.b.shift(Prim::Shl, bits, self.format(like).mantissa);
        self.b.bitcast(field, self.b.ty(like).dtype)
    }

    fn reduce_exp(&mut self, x: Value, low: Option<Value>) -> Reduced {
        let format = self.format(x);
        let rounder = self.b.float(x, format.rounder() + 2.0 * format.bias as f64);
        let rounded = self.scale_add(x, LOG2_E, rounder);
        let n = self.b.sub(rounded, rounder);
        // The first step is exact, and the small parts are summed apart, so `r` is rounded once.
        let head = self.scale_add(n, -format.ln2[0], x);
        let r = match low {
            None => self.scale_add(n, -format.ln2[1], head),
            Some(low) => {
                let rest = self.scale_add(n, -format.ln2[1], low);
                self.b.add(head, rest)
            }
        };
        let (tail, square) = (self.polynomial(r, format.exp), self.b.mul(r, r));
        Reduced {
            exponent: self.b.bitcast(rounded, format.bits),
            expm1: self.b.mul_add(tail, square, r),
        }
    }

    /// `exp(x + low)`, where `low` is at most a rounding error of `x`.
    pub(super) fn exp(&mut self, x: Value, low: Option<Value>) -> Value {
        let limit = self.format(x).exp_limit;
        let x = self.at_most(x, limit);
        let x = self.at_least(x, -limit);
        let Reduced { exponent, expm1 } = self.reduce_exp(x, low);
        // Scaling in two steps reaches the subnormals and overflows, each with one rounding.
        let half = self.b.shift(Prim::Shr, exponent, 1);
        let rest = self.b.sub(exponent, half);
        let [first, second] = [half, rest].map(|bits| self.power_of_two(bits, x));
        let scaled = self.b.mul_add(expm1, first, first);
        self.b.mul(scaled, second)
    }

    /// `2^(n - halvings)` and `exp(r) - 1`, where the first is a normal number.
    fn scaled_parts(&mut self, x: Value, halvings: u64) -> [Value; 2] {
        let Reduced { exponent, expm1 } = self.reduce_exp(x, None);
        let bias = self.b.bits(exponent, self.format(x).bias + halvings);
        let exponent = self.b.sub(exponent, bias);
        [self.power_of_two(exponent, x), expm1]
    }

    /// `exp`, where the result is far from overflow and underflow.
    pub(super) fn moderate_exp(&mut self, x: Value) -> Value {
        let [scale, expm1] = self.scaled_parts(x, 0);
        self.b.mul_add(scale, expm1, scale)
    }

    /// Half of the result is computed first, since the scale alone may overflow.
    pub(super) fn expm1(&mut self, x: Value) -> Value {
        let clamped = self.at_most(x, 710.0);
        let clamped = self.at_least(clamped, -40.0);
        let [scale, expm1] = self.scaled_parts(clamped, 1);
        let excess = self.with_constant(Prim::Sub, scale, 0.5);
        let (half, magnitude) = (self.b.mul_add(scale, expm1, excess), self.magnitude(x));
        let (result, is_tiny) =
            (self.b.add(half, half), self.with_constant(Prim::Lt, magnitude, 1e-100));
        self.b.select(is_tiny, x, result)
    }

    /// `tanh |x| = e / (e + 2)`, where `e = exp(2 |x|) - 1`
    pub(super) fn tanh(&mut self, x: Value) -> Value {
        let magnitude = self.magnitude(x);
        let magnitude = self.at_most(magnitude, 20.0);
        let twice = self.b.add(magnitude, magnitude);
        let [scale, expm1] = self.scaled_parts(twice, 0);
        let excess = self.with_constant(Prim::Sub, scale, 1.0);
        let e = self.b.mul_add(scale, expm1, excess);
        let denominator = self.with_constant(Prim::Add, e, 2.0);
        let (quotient, sign) = (self.b.div(e, denominator), self.sign_of(x));
        self.b.or(quotient, sign)
    }

    /// `x = 2^e (1 + f)` with `1 + f` in `[√½, √2)`, for a positive normal `x`. Returns `[e, f]`.
    pub(super) fn split_exponent(&mut self, x: Value) -> [Value; 2] {
        let excess = self.b.float(x, self.format(x).excess());
        self.split_less(x, excess)
    }

    /// The same with another value in place of [`Format::excess`]. Any `x` gives a finite `f`.
    fn split_less(&mut self, x: Value, excess: Value) -> [Value; 2] {
        let (format, dtype) = (self.format(x), self.b.ty(x).dtype);
        let unit = 2f64.powi(format.mantissa as i32);
        let [root, one, tag] = [FRAC_1_SQRT_2, 1.0, unit]
            .map(|value| Scalar::from_float(dtype, value).to_bits() as u64);
        let bits = self.b.bitcast(x, format.bits);
        let [lift, root, tag, mask] =
            [one - root, root, tag, (1 << format.mantissa) - 1].map(|word| self.b.bits(bits, word));
        let lifted = self.b.add(bits, lift);
        let (field, mantissa) =
            (self.b.shift(Prim::Shr, lifted, format.mantissa), self.b.and(lifted, mask));
        let [e, m] = [self.b.or(field, tag), self.b.add(mantissa, root)]
            .map(|bits| self.b.bitcast(bits, dtype));
        [self.b.sub(e, excess), self.with_constant(Prim::Sub, m, 1.0)]
    }

    /// `e ln 2 + log(1 + f)`. With `s = f / (2 + f)`, the logarithm is `2 atanh s`, and `2s = f - sf`.
    pub(super) fn log_of_parts(&mut self, [e, f]: [Value; 2]) -> Value {
        let format = self.format(f);
        let denominator = self.with_constant(Prim::Add, f, 2.0);
        let s = self.b.div(f, denominator);
        let z = self.b.mul(s, s);
        let (tail, minus_f) = (self.polynomial(z, format.log), self.negate(f));
        let correction = self.b.mul_add(z, tail, minus_f);
        let log = self.b.mul_add(s, correction, f);
        format.ln2.iter().rev().fold(log, |sum, &part| self.scale_add(e, part, sum))
    }

    pub(super) fn log(&mut self, x: Value) -> Value {
        let parts = self.log_parts(x);
        self.log_of_parts(parts)
    }

    /// Like [`Self::split_exponent`], for any `x`. Where the logarithm is not finite, it is `e`.
    pub(super) fn log_parts(&mut self, x: Value) -> [Value; 2] {
        let format = self.format(x);
        // One more in the exponent's field takes all but the positive normal numbers below a field of 2.
        let bits =
            self.b.bitcast(x, if format.bits == DType::U32 { DType::I32 } else { DType::I64 });
        let [one, two] = [1, 2].map(|field| self.b.bits(bits, field << format.mantissa));
        let raised = self.b.add(bits, one);
        let is_special = self.b.lt(raised, two);
        // A scalar goes without a branch, which would keep it from moving out of loops.
        let any = if self.b.ty(x).is_vector() {
            self.any(is_special)
        } else {
            self.b.constant(Scalar::Bool(true))
        };
        let parts = self.rarely(any, |this, any| match any {
            true => this.log_specials(x).into(),
            false => vec![x, this.b.float(x, format.excess())],
        });
        self.split_less(parts[0], parts[1])
    }

    /// The operands of [`Self::split_less`] for any `x`. Where the logarithm is not finite, neither is the excess.
    fn log_specials(&mut self, x: Value) -> [Value; 2] {
        let format = self.format(x);
        let [is_small, is_finite, is_positive, is_zero] = [
            (Prim::Lt, 2f64.powi(1 - format.bias as i32)),
            (Prim::Lt, f64::INFINITY),
            (Prim::Gt, 0.0),
            (Prim::Eq, 0.0),
        ]
        .map(|(prim, bound)| self.with_constant(prim, x, bound));
        let [normal, subnormal, infinite, zero, negative] =
            [format.excess(), format.excess() + 64.0, f64::NEG_INFINITY, f64::INFINITY, f64::NAN]
                .map(|value| self.b.float(x, value));
        let (finite, other) =
            (self.b.select(is_small, subnormal, normal), self.b.select(is_zero, zero, negative));
        let (positive, scaled) = (
            self.b.select(is_finite, finite, infinite),
            self.with_constant(Prim::Mul, x, 2f64.powi(64)),
        );
        [self.b.select(is_small, scaled, x), self.b.select(is_positive, positive, other)]
    }

    /// Whether a test holds in any lane.
    pub(super) fn any(&mut self, test: Value) -> Value {
        match self.b.ty(test).is_vector() {
            true => self.b.emit(Op::Any, Type::scalar(DType::Bool), &[test], Motion::Free),
            false => test,
        }
    }

    /// `log u` for `u = 1 + x`, plus the first-order effect of the rounding in `u`.
    pub(super) fn log1p(&mut self, x: Value) -> Value {
        let u = self.with_constant(Prim::Add, x, 1.0);
        let (log, kept) = (self.log(u), self.with_constant(Prim::Sub, u, 1.0));
        let lost = self.b.sub(x, kept);
        let correction = self.b.div(lost, u);
        let (corrected, is_defined) =
            (self.b.add(log, correction), self.b.eq(correction, correction));
        let (result, is_tiny) =
            (self.b.select(is_defined, corrected, log), self.with_constant(Prim::Eq, u, 1.0));
        self.b.select(is_tiny, x, result)
    }

    /// `sin` or `cos`, both as `± sin r` for an `r` in `[-π/2, π/2]`.
    pub(super) fn sine(&mut self, prim: Prim, x: Value) -> Value {
        let format = self.format(x);
        let (parts, limit) = format.pi[usize::from(self.b.unit().fma)];
        let (magnitude, rounder) = (self.magnitude(x), self.b.float(x, format.rounder()));
        let half = self.b.float(x, 0.5);
        let rounded = if prim == Prim::Sin {
            self.scale_add(magnitude, FRAC_1_PI, rounder)
        } else {
            let turns = self.scale_add(magnitude, FRAC_1_PI, half);
            self.b.add(turns, rounder)
        };
        let mut n = self.b.sub(rounded, rounder);
        if prim == Prim::Cos {
            n = self.b.sub(n, half);
        }
        let r = parts.iter().fold(magnitude, |r, &part| self.scale_add(n, -part, r));
        let z = self.b.mul(r, r);
        let (tail, cube) = (self.horner(z, format.sin), self.b.mul(r, z));
        let sine = self.b.mul_add(tail, cube, r);
        let mut sign = self.parity_as_sign(rounded);
        if prim == Prim::Sin {
            let x_sign = self.sign_of(x);
            sign = self.b.xor(sign, x_sign);
        }
        let (result, is_huge) =
            (self.b.xor(sine, sign), self.with_constant(Prim::Gt, magnitude, limit));
        self.rarely_exact(prim, &[x], is_huge, result)
    }

    /// Like [`Self::polynomial`], but the leading term comes last, which rounds less where the
    /// argument is not small.
    pub(super) fn horner(&mut self, x: Value, coefficients: &[f64]) -> Value {
        let (rest, first) =
            (self.polynomial(x, &coefficients[1..]), self.b.float(x, coefficients[0]));
        self.b.mul_add(rest, x, first)
    }

    /// The lowest bit of a float, moved to the sign.
    pub(super) fn parity_as_sign(&mut self, rounded: Value) -> Value {
        let (bits, dtype) =
            (self.b.bitcast(rounded, self.format(rounded).bits), self.b.ty(rounded).dtype);
        let top = self.b.shift(Prim::Shl, bits, dtype.bits() - 1);
        self.b.bitcast(top, dtype)
    }

    /// `result`, except in the lanes marked `rare`, which the host computes.
    pub(super) fn rarely_exact(
        &mut self,
        prim: Prim,
        args: &[Value],
        rare: Value,
        result: Value,
    ) -> Value {
        let ty = self.b.ty(result);
        let native = Native::from_prim(prim, ty.dtype);
        let any = self.any(rare);
        self.rarely(any, |this, any| {
            let exact =
                |this: &mut Self, parts: &[Value]| this.native(&native, parts, &Place::Unknown);
            let exact = match (any, ty.is_vector()) {
                (false, _) => return vec![result],
                (true, false) => exact(this, args),
                (true, true) => this.each_lane(ty.lanes, args, |this, _, parts| exact(this, parts)),
            };
            vec![this.b.select(rare, exact[0], result)]
        })[0]
    }
}
