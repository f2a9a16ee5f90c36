//! The relatives of `exp` and `log`, and roots, as machine IR in `f64`.

use std::f64::consts::{LN_2, LOG2_E, LOG10_E};

use super::Translator;
use crate::backend::cpu::machine::Value;
use crate::world::Prim;

/// `(sinh(x) / x - 1) / x²` in `x²`, for `|x| ≤ 1`
const SINH: &[f64] = &[
    0.16666666666666666,
    0.008333333333333299,
    0.0001984126984132422,
    2.755731919137273e-6,
    2.5052117697660347e-8,
    1.605767946801234e-10,
    7.746183786252816e-13,
];
/// `exp` overflows soon after this, and its half a little later.
const LARGEST_EXPONENT: f64 = 709.0;
/// Between this and its inverse, the rounding errors of squares are normal numbers.
const LEAST_PLAIN: f64 = 1e-140;

impl Translator<'_> {
    /// Any function whose `f32` form is computed in `f64`, except `pow`.
    pub(super) fn wide_function(&mut self, prim: Prim, x: Value, y: Value) -> Value {
        match prim {
            Prim::Exp2 => self.exp2(x),
            Prim::Expm1 => self.expm1(x),
            Prim::Log2 => self.scaled_log(x, [LOG2_E, 2.0355273740931033e-17]),
            Prim::Log10 => self.scaled_log(x, [LOG10_E, 1.098319650216765e-17]),
            Prim::Sinh | Prim::Cosh => self.hyperbolic(prim, x),
            Prim::Asinh | Prim::Acosh | Prim::Atanh => self.area(prim, x),
            Prim::Cbrt => self.cbrt(x),
            Prim::Hypot => self.hypot(x, y),
            Prim::Tan => self.tan(x),
            Prim::Atan2 => self.atan2(x, y),
            Prim::Atan => {
                let one = self.b.float(x, 1.0);
                self.atan2(x, one)
            }
            Prim::Asin | Prim::Acos => {
                let side = self.other_side(x);
                if prim == Prim::Asin { self.atan2(x, side) } else { self.atan2(side, x) }
            }
            Prim::Erfc => self.erfc(x),
            Prim::Lgamma => self.lgamma(x),
            _ => unreachable!("{prim} computes in its own type"),
        }
    }

    fn with_sign_of(&mut self, magnitude: Value, x: Value) -> Value {
        let sign = self.sign_of(x);
        self.b.or(magnitude, sign)
    }

    fn exp2(&mut self, x: Value) -> Value {
        let x = self.at_most(x, 1070.0);
        let (x, factor) = (self.at_least(x, -1090.0), self.b.float(x, LN_2));
        let [high, error] = self.exact_product(x, factor);
        let low = self.scale_add(x, 2.3190468138462996e-17, error);
        self.exp(high, Some(low))
    }

    /// The extra precision makes the logarithms of whole powers exact.
    fn scaled_log(&mut self, x: Value, factor: [f64; 2]) -> Value {
        let (parts, factor) = (self.log_parts(x), factor.map(|part| self.b.float(x, part)));
        let log = self.precise_log(parts);
        let ([high, low], size) = (self.pair_product(log, factor), self.magnitude(parts[0]));
        let (result, is_finite) =
            (self.b.add(high, low), self.with_constant(Prim::Lt, size, f64::INFINITY));
        self.b.select(is_finite, result, parts[0])
    }

    fn hyperbolic(&mut self, prim: Prim, x: Value) -> Value {
        let (a, half) = (self.magnitude(x), self.b.float(x, 0.5));
        let power = self.exp(a, None);
        let (rising, falling) = (self.b.mul(half, power), self.b.div(half, power));
        let result = if prim == Prim::Cosh {
            self.b.add(rising, falling)
        } else {
            let z = self.b.mul(a, a);
            let (tail, cube, is_small) =
                (self.horner(z, SINH), self.b.mul(a, z), self.with_constant(Prim::Lt, a, 1.0));
            let (small, large) = (self.b.mul_add(tail, cube, a), self.b.sub(rising, falling));
            let magnitude = self.b.select(is_small, small, large);
            self.with_sign_of(magnitude, x)
        };
        let is_huge = self.with_constant(Prim::Gt, a, LARGEST_EXPONENT);
        self.rarely_exact(prim, &[x], is_huge, result)
    }

    /// The inverses of the hyperbolic functions, each as `log1p` of something that does not cancel.
    fn area(&mut self, prim: Prim, x: Value) -> Value {
        let (a, one) = (self.magnitude(x), self.b.float(x, 1.0));
        let excess = match prim {
            Prim::Asinh => {
                let (square, sum) = (self.b.mul(a, a), self.b.mul_add(a, a, one));
                let root = self.b.prim(Prim::Sqrt, &[sum]);
                let divisor = self.b.add(root, one);
                let quotient = self.b.div(square, divisor);
                self.b.add(a, quotient)
            }
            Prim::Acosh => {
                // Below -1 the root would be real again.
                let x = self.at_least(x, 0.0);
                let t = self.b.sub(x, one);
                let twice = self.b.add(t, t);
                let square = self.b.mul_add(t, t, twice);
                let root = self.b.prim(Prim::Sqrt, &[square]);
                self.b.add(t, root)
            }
            _ => {
                let (twice, below) = (self.b.add(a, a), self.b.sub(one, a));
                self.b.div(twice, below)
            }
        };
        let mut log = self.log1p(excess);
        if prim == Prim::Atanh {
            log = self.with_constant(Prim::Mul, log, 0.5);
        }
        let (result, is_huge) =
            (self.with_sign_of(log, x), self.with_constant(Prim::Gt, a, 1.0 / LEAST_PLAIN));
        self.rarely_exact(prim, &[x], is_huge, result)
    }

    /// Whether a magnitude is neither zero nor between `least` and its inverse.
    pub(super) fn is_extreme(&mut self, magnitude: Value, least: f64) -> Value {
        let [is_small, is_positive, is_large] =
            [(Prim::Lt, least), (Prim::Gt, 0.0), (Prim::Gt, 1.0 / least)]
                .map(|(prim, bound)| self.with_constant(prim, magnitude, bound));
        let is_tiny = self.b.and(is_small, is_positive);
        self.b.or(is_tiny, is_large)
    }

    /// One of Newton's steps, with an exact residual, makes the roots of cubes exact.
    fn cbrt(&mut self, x: Value) -> Value {
        let a = self.magnitude(x);
        let parts = self.split_exponent(a);
        let log = self.log_of_parts(parts);
        let third = self.with_constant(Prim::Mul, log, 1.0 / 3.0);
        let (guess, zero) = (self.moderate_exp(third), self.b.float(x, 0.0));
        let square = self.exact_product(guess, guess);
        let [high, low] = self.pair_product(square, [guess, zero]);
        let (excess, slope) = (self.b.sub(high, a), self.with_constant(Prim::Mul, square[0], 3.0));
        let residual = self.b.add(excess, low);
        let step = self.b.div(residual, slope);
        let (root, is_zero) = (self.b.sub(guess, step), self.b.eq(a, zero));
        let root = self.b.select(is_zero, zero, root);
        let (result, is_rare) = (self.with_sign_of(root, x), self.is_extreme(a, LEAST_PLAIN));
        self.rarely_exact(Prim::Cbrt, &[x], is_rare, result)
    }

    fn hypot(&mut self, x: Value, y: Value) -> Value {
        let ([a, b], square) = ([x, y].map(|side| self.magnitude(side)), self.b.mul(y, y));
        let (sum, span) = (self.b.mul_add(x, x, square), self.b.add(a, b));
        // An infinite side wins over NaN.
        let (result, is_extreme, is_nan) = (
            self.b.prim(Prim::Sqrt, &[sum]),
            self.is_extreme(span, LEAST_PLAIN),
            self.b.ne(span, span),
        );
        let (is_rare, lanes) = (self.b.or(is_extreme, is_nan), self.b.ty(result).lanes);
        let args = [x, y].map(|side| self.b.splat(side, lanes));
        self.rarely_exact(Prim::Hypot, &args, is_rare, result)
    }
}
