//! Assertions about tensors.

use redpoll::View;

use super::{elements, typed};

#[derive(Clone, Copy)]
pub enum Match {
    /// To the bit, except that all NaNs are alike.
    Exact,
    /// As numbers, so that the sign of a zero does not count.
    Equal,
    /// Floats within this error, relative to the value or to 1.
    Within(f64),
}

#[track_caller]
pub fn assert_matches(
    actual: &View<'_>,
    expected: &View<'_>,
    how: Match,
    context: &dyn Fn() -> String,
) {
    assert_eq!(
        (actual.dtype(), actual.shape()),
        (expected.dtype(), expected.shape()),
        "{}",
        context()
    );
    for (at, (got, wanted)) in elements(actual).into_iter().zip(elements(expected)).enumerate() {
        let (x, y) = (got.to_complex(), wanted.to_complex());
        let agree = |a: f64, b: f64| match how {
            _ if a == b || a.is_nan() && b.is_nan() => true,
            Match::Within(error) => (a - b).abs() <= error * y.norm().max(1.0) && b.is_finite(),
            _ => false,
        };
        let is_inexact = got.dtype().is_float() || got.dtype().is_complex();
        let same = got == wanted || is_inexact && agree(x.re, y.re) && agree(x.im, y.im);
        assert!(same, "element {at} is {got}, not {wanted}\n{}", context());
    }
}

/// A sparse tensor's arrays must pass the validation that a user's get.
#[track_caller]
pub fn assert_valid(view: &View<'_>, context: &dyn Fn() -> String) {
    if view.is_sparse() {
        let arrays = view.indices().iter().cloned();
        let again = typed!(view.dtype(), T => View::sparse(view.shape(), &view.format(), arrays, view.data::<T>().unwrap()).map(drop));
        again.unwrap_or_else(|error| panic!("{error}\n{}", context()));
    }
}
