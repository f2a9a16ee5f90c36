//! `erf`, `erfc` and `lgamma` as machine IR. The polynomials are least-squares fits at Chebyshev's points,
//! weighted by their effect on the result.

use super::Translator;
use crate::backend::cpu::machine::Value;
use crate::tensor::DType;
use crate::world::Prim;

/// `erf(x) / x - 1` in `x²`, for `|x| ≤ 1`
const ERF_NEAR_DOUBLE: &[f64] = &[
    0.12837916709551256,
    -0.37612638903183543,
    0.1128379167094513,
    -0.026866170643256995,
    0.005223977607269946,
    -0.0008548325982543225,
    0.00012055295112667001,
    -1.4924740785377576e-5,
    1.6447471190594618e-6,
    -1.6208829856810202e-7,
    1.3721520406351094e-8,
    -7.798543850549947e-10,
];
const ERF_NEAR_SINGLE: &[f64] =
    &[0.12837917, -0.37612626, 0.11283597, -0.026854329, 0.005189312, -0.0008018855, 7.8824974e-5];
/// `log erfc(x)` in `x - 1`, from 1 to where `erf` rounds to 1
const ERF_FAR_DOUBLE: &[f64] = &[
    -1.8496055099332482,
    -2.6389675142347744,
    -0.8431072563594872,
    -0.04156109802355254,
    0.010033825163121981,
    -0.0019779011169199813,
    0.00023731604236798564,
    2.6297382189144206e-5,
    -2.720096505303889e-5,
    9.674078662002909e-6,
    -2.134605597064035e-6,
    2.0673473910521037e-7,
    5.700176812644044e-8,
    -3.301060504047283e-8,
    8.418743394460841e-9,
    -1.3017517963759316e-9,
    1.1754468342164297e-10,
    -4.7832539595721e-12,
];
const ERF_FAR_SINGLE: &[f64] =
    &[-1.8496056, -2.6389668, -0.84311795, -0.041502327, 0.00989385, -0.0018284748, 0.00018621338];
/// `(log((1 + 2x) erfc(x)) + x²) / s` in `2s - 1`, where `s = x / (x + 1.5)` and `0 ≤ x ≤ 28`
const ERFC: &[f64] = &[
    0.5036045431366758,
    -0.5564093538138418,
    0.18607859206601346,
    -0.018438899101261997,
    0.021388367165391203,
    -0.017454198833403226,
    0.000875786345201805,
    -0.0007480587425303776,
    0.002239052216017043,
    4.618592193342172e-5,
    -9.605860126663478e-5,
    -0.00036090702276581483,
    -4.219779182767347e-5,
    3.622267489046818e-5,
    6.794739606197675e-5,
    1.65637280371605e-5,
    -6.228104633122286e-6,
    -1.313287280588692e-5,
    -5.481885824427411e-6,
    -2.848901780797228e-7,
    2.2732322732327013e-6,
    1.95069725311727e-6,
    5.33638025529209e-7,
    -6.047746082565578e-7,
    -4.807386351421355e-7,
    -1.1411506398694556e-8,
    9.542425843948585e-8,
    2.2581788068723742e-8,
];
/// `lgamma(1 + t) / (t² - t)`, for `-1/4 ≤ t ≤ 1/2`
const LGAMMA_ONE: &[f64] = &[
    0.5772156649015329,
    -0.24525136852258017,
    0.15543426586395526,
    -0.11514654256394427,
    0.09223900846378427,
    -0.07731816851162485,
    0.06673172832089022,
    -0.05877794310514717,
    0.052556322920769276,
    -0.04754305021636759,
    0.04341078654512347,
    -0.03994495887945636,
    0.036995420498201446,
    -0.034421356194768264,
    0.03210447267579397,
    -0.030270786877041687,
    0.02955626027077418,
    -0.029082569828958543,
    0.024713862235409535,
    -0.01429514726227868,
    0.003920949063809596,
];
/// `lgamma(2 + t) / (t² + t)`, for `|t| ≤ 1/2`
const LGAMMA_TWO: &[f64] = &[
    0.42278433509846713,
    -0.10031730167435393,
    0.03296500062115356,
    -0.012384192193367427,
    0.004998641164937603,
    -0.0021081308342257234,
    0.0009153769124372558,
    -0.0004057073889201034,
    0.00018255283951670458,
    -8.309527403193762e-5,
    3.816659631088618e-5,
    -1.766018813545317e-5,
    8.23752221957899e-6,
    -3.8563389755973576e-6,
    1.7489418002744926e-6,
    -8.208407061982282e-7,
    5.237691881405564e-7,
    -2.5260320622422615e-7,
];
/// What the formula of Stirling lacks, times `x`, in `1 / x²`, from [`LARGE`] on
const STIRLING: &[f64] = &[
    0.0833333333333333,
    -0.0027777777776081224,
    0.0007936506659056198,
    -0.0005952027660288355,
    0.0008372959144132968,
    -0.0016529188473810017,
];
const LARGE: f64 = 8.0;
/// `(log(2π) - 1) / 2`
const STIRLING_CONSTANT: f64 = 0.4189385332046727;

impl Translator<'_> {
    pub(super) fn erf(&mut self, x: Value) -> Value {
        let (near, far, limit) = match self.b.ty(x).dtype {
            DType::F32 => (ERF_NEAR_SINGLE, ERF_FAR_SINGLE, 4.0),
            _ => (ERF_NEAR_DOUBLE, ERF_FAR_DOUBLE, 6.0),
        };
        let (a, one) = (self.magnitude(x), self.b.float(x, 1.0));
        let a = self.at_most(a, limit);
        let (z, beyond) = (self.b.mul(a, a), self.b.sub(a, one));
        let (excess, log) = (self.horner(z, near), self.horner(beyond, far));
        let (small, rest) = (self.b.mul_add(excess, a, a), self.moderate_exp(log));
        let (large, is_small, sign) = (self.b.sub(one, rest), self.b.lt(a, one), self.sign_of(x));
        let magnitude = self.b.select(is_small, small, large);
        self.b.or(magnitude, sign)
    }

    /// The exponent reaches 700, so it is a pair of a value and its rounding error.
    pub(super) fn erfc(&mut self, x: Value) -> Value {
        let (a, [minus_one, one, two]) =
            (self.magnitude(x), [-1.0, 1.0, 2.0].map(|value| self.b.float(x, value)));
        let a = self.at_most(a, 28.0);
        let (shifted, minus) = (self.with_constant(Prim::Add, a, 1.5), self.negate(a));
        let s = self.b.div(a, shifted);
        let t = self.b.mul_add(s, two, minus_one);
        let (factor, [square, error]) = (self.horner(t, ERFC), self.exact_product(minus, a));
        let rest = self.b.mul(factor, s);
        let [high, low] = self.unordered_sum(square, rest);
        let low = self.b.add(low, error);
        let (power, divisor) = (self.exp(high, Some(low)), self.b.mul_add(a, two, one));
        let tail = self.b.div(power, divisor);
        let (mirrored, is_negative) = (self.b.sub(two, tail), self.with_constant(Prim::Lt, x, 0.0));
        self.b.select(is_negative, mirrored, tail)
    }

    /// A small argument is moved near 1 or 2 by `Γ(x + 1) = x Γ(x)`. One logarithm serves that and Stirling's formula.
    pub(super) fn lgamma(&mut self, x: Value) -> Value {
        let (one, small) = (self.b.float(x, 1.0), self.at_most(x, LARGE));
        let [is_large, is_tiny, is_lifted, is_low] =
            [(Prim::Ge, LARGE), (Prim::Lt, 0.5), (Prim::Lt, 0.75), (Prim::Lt, 1.5)]
                .map(|(prim, bound)| self.with_constant(prim, x, bound));
        let (mut product, mut t) = (one, self.with_constant(Prim::Sub, small, 2.0));
        for steps in 1..LARGE as i32 - 1 {
            let (is_above, factor) = (
                self.with_constant(Prim::Ge, small, f64::from(steps) + 1.5),
                self.with_constant(Prim::Sub, small, steps.into()),
            );
            let (factor, step) = (
                self.b.select(is_above, factor, one),
                self.cast(is_above, DType::Bool, DType::F64),
            );
            (product, t) = (self.b.mul(product, factor), self.b.sub(t, step));
        }
        let less = self.b.sub(small, one);
        let t = self.b.select(is_low, less, t);
        let t = self.b.select(is_tiny, small, t);
        let is_near_one = self.b.xor(is_low, is_lifted);
        let (is_near_one, minus) = (self.b.or(is_near_one, is_tiny), self.negate(t));
        let [first, second] =
            [LGAMMA_ONE, LGAMMA_TWO].map(|coefficients| self.horner(t, coefficients));
        let (factor, linear) =
            (self.b.select(is_near_one, first, second), self.b.select(is_near_one, minus, t));
        let zeros = self.b.mul_add(t, t, linear);

        let is_itself = self.b.or(is_large, is_lifted);
        let argument = self.b.select(is_itself, x, product);
        let log = self.log(argument);
        let negated = self.negate(log);
        let moved = self.b.select(is_lifted, negated, log);
        let near = self.b.mul_add(zeros, factor, moved);

        let (inverse, constant) = (self.b.div(one, x), self.b.float(x, STIRLING_CONSTANT));
        let z = self.b.mul(inverse, inverse);
        let series = self.polynomial(z, STIRLING);
        let (tail, half_less, log_less) = (
            self.b.mul_add(series, inverse, constant),
            self.with_constant(Prim::Sub, x, 0.5),
            self.b.sub(log, one),
        );
        let far = self.b.mul_add(half_less, log_less, tail);
        let (result, is_rare) =
            (self.b.select(is_large, far, near), self.with_constant(Prim::Le, x, 0.0));
        self.rarely_exact(Prim::Lgamma, &[x], is_rare, result)
    }
}
