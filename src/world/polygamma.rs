//! The derivatives of the logarithm of the gamma function.

use std::f64::consts::PI;

/// The highest order that has a value.
const MAX_ORDER: usize = 30;

/// The Bernoulli numbers from B₂ on, each over the factorial of its index.
const SERIES: [f64; 8] = [
    1.0 / 12.0,
    -1.0 / 720.0,
    1.0 / 30_240.0,
    -1.0 / 1_209_600.0,
    1.0 / 47_900_160.0,
    -691.0 / 1_307_674_368_000.0,
    1.0 / 74_724_249_600.0,
    -3617.0 / 10_670_622_842_880_000.0,
];

/// Derivative number `order + 1`. It is NaN at the poles, and for an order that is out of range.
pub(super) fn polygamma(order: i64, x: f64) -> f64 {
    let Some(n) = usize::try_from(order).ok().filter(|&n| n <= MAX_ORDER) else { return f64::NAN };
    let (power, sign) = (n as i32, if n % 2 == 0 { -1.0 } else { 1.0 });
    if x.is_nan() || x <= 0.0 && x == x.floor() {
        return f64::NAN;
    }
    if x < 0.0 {
        return -sign * polygamma(order, 1.0 - x)
            - PI.powi(power + 1) * cotangent_derivative(n, PI * (x - x.round()));
    }
    // The recurrence leads up to where the asymptotic series has converged.
    let factorial: f64 = (1..=n).map(|k| k as f64).product();
    let (mut x, mut sum) = (x, 0.0);
    while x < (12 + 2 * n) as f64 {
        (sum, x) = (sum + factorial / x.powi(power + 1), x + 1.0);
    }
    sum += if n == 0 { -libm::log(x) } else { factorial / n as f64 / x.powi(power) };
    let mut term = factorial / x.powi(power + 1);
    sum += term / 2.0;
    term *= (n + 1) as f64 / x;
    for (k, coefficient) in SERIES.into_iter().enumerate() {
        sum += coefficient * term;
        term *= ((n + 2 * k + 2) * (n + 2 * k + 3)) as f64 / (x * x);
    }
    sign * sum
}

/// Each derivative of the cotangent is a polynomial in it.
fn cotangent_derivative(order: usize, angle: f64) -> f64 {
    let mut polynomial = [0.0; MAX_ORDER + 3];
    polynomial[1] = 1.0;
    for _ in 0..order {
        let slope = |power: usize| {
            polynomial.get(power).map_or(0.0, |coefficient| coefficient * power as f64)
        };
        polynomial =
            std::array::from_fn(|power| -slope(power + 1) - slope(power.saturating_sub(1)));
    }
    let cotangent = 1.0 / libm::tan(angle);
    polynomial[..order + 2].iter().rev().fold(0.0, |sum, coefficient| sum * cotangent + coefficient)
}
