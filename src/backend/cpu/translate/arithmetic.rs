//! Gives each primitive its exact meaning in machine operations, for scalars and vectors alike.

use super::Translator;
use crate::backend::cpu::machine::{Op, Value};
use crate::error::Place;
use crate::loops::Likelihood;
use crate::tensor::{DType, Scalar};
use crate::world::{Native, Prim};

impl Translator<'_> {
    /// `prim` on operands of `dtype`.
    pub(super) fn arithmetic(&mut self, prim: Prim, dtype: DType, args: &[Value]) -> Value {
        let (a, b) = (args[0], args[args.len() - 1]);
        let result = match prim {
            _ if prim.is_comparison() => return self.compare(prim, a, b),
            _ if dtype.is_float() => self.float_arithmetic(prim, a, b),
            Prim::Rem if dtype == DType::I64 => self.wrap_around(a, b),
            Prim::Div | Prim::Rem => self.divide(prim, dtype, a, b),
            _ => self.integer_arithmetic(prim, dtype, a, b),
        };
        let stays_in_type = match prim {
            Prim::Min | Prim::Max | Prim::Rem | Prim::And | Prim::Or | Prim::Xor | Prim::Shr => {
                true
            }
            Prim::Neg
            | Prim::Abs
            | Prim::CopySign
            | Prim::Floor
            | Prim::Ceil
            | Prim::Trunc
            | Prim::Round => dtype.is_float(),
            _ => false,
        };
        if stays_in_type { result } else { self.fitted(result, dtype) }
    }

    /// The top bit, as a constant of the value's type.
    pub(super) fn sign_bit(&mut self, like: Value) -> Value {
        self.b.bits(like, 1 << (self.b.ty(like).dtype.bits() - 1))
    }

    pub(super) fn negate(&mut self, float: Value) -> Value {
        if let Some(constant) = self.b.function.constant(float) {
            return self.b.float(float, -constant.to_f64());
        }
        let sign = self.sign_bit(float);
        self.b.xor(float, sign)
    }

    pub(super) fn magnitude(&mut self, float: Value) -> Value {
        let rest = self.b.bits(float, u64::MAX >> (65 - self.b.ty(float).dtype.bits()));
        self.b.and(float, rest)
    }

    pub(super) fn sign_of(&mut self, float: Value) -> Value {
        let sign = self.sign_bit(float);
        self.b.and(float, sign)
    }

    pub(super) fn compare(&mut self, prim: Prim, a: Value, b: Value) -> Value {
        let dtype = self.b.ty(a).dtype;
        match prim {
            Prim::Gt => self.compare(Prim::Lt, b, a),
            Prim::Ge => self.compare(Prim::Le, b, a),
            _ if dtype == DType::Bool => {
                let [a, b] = [a, b].map(|value| self.cast(value, dtype, DType::I32));
                self.compare(prim, a, b)
            }
            _ if dtype.is_float() || self.b.lanes(&[a, b]) == 1 => self.b.prim(prim, &[a, b]),
            Prim::Le if let Some([a, b]) = self.as_strict(a, b) => self.compare(Prim::Lt, a, b),
            Prim::Ne | Prim::Le => {
                let opposite =
                    self.compare(if prim == Prim::Ne { Prim::Eq } else { Prim::Lt }, b, a);
                self.b.not(opposite)
            }
            Prim::Lt if !dtype.is_signed() => {
                let (sign, signed) =
                    (self.sign_bit(a), if dtype.size() == 8 { DType::I64 } else { DType::I32 });
                let [a, b] = [a, b].map(|value| {
                    let shifted = self.b.xor(value, sign);
                    self.b.bitcast(shifted, signed)
                });
                self.b.lt(a, b)
            }
            _ => self.b.prim(prim, &[a, b]),
        }
    }

    /// The operands of a `<` that says `a <= b`, if one of these integers is a small constant.
    fn as_strict(&mut self, a: Value, b: Value) -> Option<[Value; 2]> {
        let small =
            |value| self.b.function.integer(value).filter(|divisor| (1..1 << 30).contains(divisor));
        match (small(a), small(b)) {
            (Some(least), _) => Some([self.b.bits(a, least as u64 - 1), b]),
            (_, most) => most.map(|most| [a, self.b.bits(b, most as u64 + 1)]),
        }
    }

    fn float_arithmetic(&mut self, prim: Prim, a: Value, b: Value) -> Value {
        let dtype = self.b.ty(a).dtype;
        let args = &[a, b][..prim.arity()];
        let is_rounding = matches!(prim, Prim::Floor | Prim::Ceil | Prim::Trunc | Prim::Round);
        match prim {
            Prim::Neg => self.negate(a),
            Prim::Abs => self.magnitude(a),
            Prim::CopySign => {
                let (magnitude, sign) = (self.magnitude(a), self.sign_of(b));
                self.b.or(magnitude, sign)
            }
            Prim::Min | Prim::Max => self.float_extremum(prim, a, b),
            Prim::Exp => self.exp(a, None),
            Prim::Log => self.log(a),
            Prim::Log1p => self.log1p(a),
            Prim::Sin | Prim::Cos => self.sine(prim, a),
            Prim::Tanh => self.tanh(a),
            Prim::Erf => self.erf(a),
            Prim::Pow => self.pow(a, b),
            _ if prim.computes_in_f64() => {
                let [x, y] = [a, b].map(|value| self.b.convert(value, DType::F64));
                let result = self.wide_function(prim, x, y);
                self.b.convert(result, dtype)
            }
            _ if prim == Prim::Rem || is_rounding && !self.b.unit().rounding => {
                self.native(&Native::from_prim(prim, dtype), args, &Place::Unknown)[0]
            }
            _ => self.b.prim(prim, args),
        }
    }

    /// IEEE `minimum` and `maximum`. The instructions return their second operand on a tie or a
    /// NaN, so they are tried both ways round and the bits are merged.
    fn float_extremum(&mut self, prim: Prim, a: Value, b: Value) -> Value {
        let (op, dtype) =
            (if prim == Prim::Min { Op::Lesser } else { Op::Greater }, self.b.ty(a).dtype);
        for [bound, other] in [[a, b], [b, a]] {
            if self.b.function.constant(bound).is_some_and(|bound| bound.to_f64().abs() > 0.0) {
                return self.b.lanewise(op, dtype, &[bound, other]);
            }
        }
        let [first, second] = [[a, b], [b, a]].map(|args| self.b.lanewise(op, dtype, &args));
        let merged = self.b.or(first, second);
        if prim == Prim::Min {
            return merged;
        }
        // Of opposite zeros, the merge is -0, and so is the difference in bits: -0 - -0 = +0.
        let difference = self.b.xor(first, second);
        self.b.sub(merged, difference)
    }

    fn integer_arithmetic(&mut self, prim: Prim, dtype: DType, a: Value, b: Value) -> Value {
        let zero = self.b.constant(Scalar::zero(dtype));
        match prim {
            Prim::Neg => self.b.sub(zero, a),
            Prim::Not if dtype == DType::Bool => self.b.not(a),
            Prim::Not => {
                let ones = self.b.bits(a, u64::MAX);
                self.b.xor(a, ones)
            }
            Prim::Abs if dtype.is_signed() => {
                let negated = self.b.sub(zero, a);
                self.integer_arithmetic(Prim::Max, dtype, a, negated)
            }
            Prim::Abs => a,
            Prim::Min | Prim::Max if dtype.size() <= 4 && self.b.lanes(&[a, b]) > 1 => {
                self.b.lanewise(
                    if prim == Prim::Min { Op::Lesser } else { Op::Greater },
                    self.b.ty(a).dtype,
                    &[a, b],
                )
            }
            Prim::Min | Prim::Max => {
                let first = self.compare(if prim == Prim::Min { Prim::Lt } else { Prim::Gt }, a, b);
                self.b.select(first, a, b)
            }
            Prim::Shl | Prim::Shr => self.shift(prim, dtype, a, b),
            _ => self.b.prim(prim, &[a, b]),
        }
    }

    /// As in NumPy, a count that is negative or too large shifts everything out.
    fn shift(&mut self, prim: Prim, dtype: DType, value: Value, count: Value) -> Value {
        let signed = self.b.ty(value).dtype;
        let unsigned = if signed.size() == 8 { DType::U64 } else { DType::U32 };
        let (wide, last) =
            (self.b.bitcast(count, unsigned), self.b.bits(value, (dtype.bits() - 1).into()));
        let limit = self.b.bitcast(last, unsigned);
        let fits = match self.b.is_at_most(count, (dtype.bits() - 1).into()) {
            true => self.b.constant(crate::Scalar::Bool(true)),
            false => self.compare(Prim::Le, wide, limit),
        };
        let count = self.b.select(fits, count, last);
        if prim == Prim::Shr && dtype == DType::I64 && self.b.lanes(&[value, count]) > 1 {
            // Vectors have no such shift. A negative value is complemented around a logical one.
            let [zero, ones] = [0, -1].map(|value| self.b.word(value));
            let negative = self.b.lt(value, zero);
            let flip =
                if self.b.is_widened(value) { zero } else { self.b.select(negative, ones, zero) };
            let flipped = self.b.xor(value, flip);
            let [bits, count] = [flipped, count].map(|value| self.b.bitcast(value, unsigned));
            let shifted = self.b.prim(prim, &[bits, count]);
            let shifted = self.b.bitcast(shifted, signed);
            return self.b.xor(shifted, flip);
        }
        let (shifted, zero) = (self.b.prim(prim, &[value, count]), self.b.bits(value, 0));
        if prim == Prim::Shr && dtype.is_signed() {
            shifted
        } else {
            self.b.select(fits, shifted, zero)
        }
    }

    /// The remainder of words. That of a periodic subscript takes at most one subtraction, and so no division.
    fn wrap_around(&mut self, a: Value, b: Value) -> Value {
        let (zero, is_past, less) = (self.b.word(0), self.b.le(b, a), self.b.sub(a, b));
        let near = self.b.select(is_past, less, a);
        // With a divisor that is negative, nothing is below the period.
        let period = self.integer_arithmetic(Prim::Max, DType::I64, b, zero);
        let [period, bits] = [period, near].map(|word| self.b.bitcast(word, DType::U64));
        let is_far = self.b.le(period, bits);
        self.either(is_far, Likelihood::Usual, |this, is_far| {
            vec![if is_far { this.divide(Prim::Rem, DType::I64, a, b) } else { near }]
        })[0]
    }

    /// Scalar division by anything but 0, which cannot trap.
    fn divide(&mut self, prim: Prim, dtype: DType, a: Value, b: Value) -> Value {
        let [zero, one, minus_one] = [0, 1, u64::MAX].map(|bits| self.b.bits(a, bits));
        if !dtype.is_signed() {
            return self.b.prim(prim, &[a, b]);
        }
        // The least value divided by -1 overflows, so that case negates and divides by 1.
        let (flips, negated) = (self.b.eq(b, minus_one), self.b.sub(zero, a));
        let args = [self.b.select(flips, negated, a), self.b.select(flips, one, b)];
        self.b.prim(prim, &args)
    }
}
