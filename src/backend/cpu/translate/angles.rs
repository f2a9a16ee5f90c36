//! `tan` and the inverses of the circular functions as machine IR, in `f64`. The polynomials are as in [`maths`](super::maths).

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::Translator;
use super::maths::DOUBLE;
use crate::backend::cpu::machine::Value;
use crate::world::Prim;

/// `(tan(r) / r - 1) / r²` in `r²`, for `|r| ≤ π / 4`
const TAN: &[f64] = &[
    0.3333333333333334,
    0.13333333333329758,
    0.05396825397094173,
    0.021869488444555423,
    0.008863237292052364,
    0.0035921066443235453,
    0.0014560092283561878,
    0.000589026979625016,
    0.00024322808364448287,
    8.477608404065423e-5,
    6.519337231368734e-5,
    -2.3273565072314924e-5,
    4.681560914606484e-5,
    -2.343785815982926e-5,
    9.625971702463295e-6,
];
/// `(atan(t) / t - 1) / t²` in `t²`, for `|t| ≤ 1`
const ATAN: &[f64] = &[
    -0.33333333333333276,
    0.19999999999979215,
    -0.14285714283950693,
    0.1111111104276315,
    -0.09090907572263204,
    0.07692285913283402,
    -0.06666449961108284,
    0.058807829136793464,
    -0.05254588199031951,
    0.04725766024562265,
    -0.04227787892832885,
    0.036809976878266315,
    -0.030160265242026005,
    0.022289117697647482,
    -0.014178259043068693,
    0.007387569730701143,
    -0.0029807296886976416,
    0.000864353352207304,
    -0.00015915837474484178,
    1.3911569692376502e-5,
];
/// What `PI` lacks of π.
const PI_REST: f64 = 1.2246467991473532e-16;

impl Translator<'_> {
    /// `tan r` or `-1 / tan r`, for an `r` in `[-π/4, π/4]`.
    pub(super) fn tan(&mut self, x: Value) -> Value {
        let (parts, limit) = DOUBLE.pi[usize::from(self.b.unit().fma)];
        let (magnitude, rounder) = (self.magnitude(x), self.b.float(x, DOUBLE.rounder()));
        let rounded = self.scale_add(magnitude, FRAC_2_PI, rounder);
        let n = self.b.sub(rounded, rounder);
        let last = parts.len() - 1;
        let mut r = self.scale_add(n, -parts[0] / 2.0, magnitude);
        // The slope would magnify the rounding of `r`, so that is kept.
        let mut low = self.with_constant(Prim::Mul, n, -parts[last] / 2.0);
        for &part in &parts[1..last] {
            let product = self.with_constant(Prim::Mul, n, part / 2.0);
            let next = self.b.sub(r, product);
            let taken = self.b.sub(r, next);
            let lost = self.scale_add(n, -part / 2.0, taken);
            (r, low) = (next, self.b.add(low, lost));
        }
        let z = self.b.mul(r, r);
        let (tail, cube, moved) =
            (self.horner(z, TAN), self.b.mul(r, z), self.b.mul_add(low, z, low));
        let rest = self.b.mul_add(tail, cube, moved);
        let (tangent, minus_one) = (self.b.add(r, rest), self.b.float(x, -1.0));
        let (inverse, parity) = (self.b.div(minus_one, tangent), self.parity_as_sign(rounded));
        let is_odd = self.has_sign(parity);
        let (result, sign) = (self.b.select(is_odd, inverse, tangent), self.sign_of(x));
        let (result, is_huge) =
            (self.b.xor(result, sign), self.with_constant(Prim::Gt, magnitude, limit / 2.0));
        self.rarely_exact(Prim::Tan, &[x], is_huge, result)
    }

    /// Whether the sign bit is set, as it is in -0.
    fn has_sign(&mut self, x: Value) -> Value {
        let (sign, one) = (self.sign_of(x), self.b.float(x, 1.0));
        let unit = self.b.or(sign, one);
        self.with_constant(Prim::Lt, unit, 0.0)
    }

    /// The angle in the first octant, mirrored into its place.
    pub(super) fn atan2(&mut self, y: Value, x: Value) -> Value {
        let [a, b] = [y, x].map(|side| self.magnitude(side));
        let is_steep = self.b.lt(b, a);
        let (shorter, longer) = (self.b.select(is_steep, b, a), self.b.select(is_steep, a, b));
        let t = self.b.div(shorter, longer);
        let z = self.b.mul(t, t);
        let (tail, cube) = (self.horner(z, ATAN), self.b.mul(t, z));
        let mut angle = self.b.mul_add(tail, cube, t);
        for (is_mirrored, [whole, rest]) in
            [(is_steep, [FRAC_PI_2, PI_REST / 2.0]), (self.has_sign(x), [PI, PI_REST])]
        {
            let (less, whole) =
                (self.with_constant(Prim::Sub, angle, rest), self.b.float(x, whole));
            let mirrored = self.b.sub(whole, less);
            angle = self.b.select(is_mirrored, mirrored, angle);
        }
        // Two zeros and two infinities have no quotient.
        let (sign, is_rare) = (self.sign_of(y), self.b.ne(t, t));
        let (result, lanes) = (self.b.or(angle, sign), self.b.ty(t).lanes);
        let args = [y, x].map(|side| self.b.splat(side, lanes));
        self.rarely_exact(Prim::Atan2, &args, is_rare, result)
    }

    /// `√(1 - x²)`, in the form that rounds less.
    pub(super) fn other_side(&mut self, x: Value) -> Value {
        let (a, one) = (self.magnitude(x), self.b.float(x, 1.0));
        let (minus, below, above) = (self.negate(a), self.b.sub(one, a), self.b.add(one, a));
        let (near, far, is_near) = (
            self.b.mul_add(minus, a, one),
            self.b.mul(below, above),
            self.with_constant(Prim::Lt, a, 0.5),
        );
        let square = if self.b.unit().fma { near } else { self.b.select(is_near, near, far) };
        self.b.prim(Prim::Sqrt, &[square])
    }
}
