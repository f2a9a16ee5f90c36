//! The build for the unit tests and the fuzzers, in which small inputs take the paths of large ones.

/// In such a build each temporary is also an allocation of its own, so that guard pages can lie next to it.
pub(crate) const STRESSED: bool = cfg!(any(test, fuzzing));

/// A size from which code takes another path.
pub(crate) const fn threshold(real: i64, stressed: i64) -> i64 {
    if STRESSED { stressed } else { real }
}

/// Counts the interpreter's iterations, calls, points and filled elements, for the test against cliffs.
pub(crate) fn count_steps(_count: usize) {
    #[cfg(test)]
    crate::cliffs::STEPS.set(crate::cliffs::STEPS.get() + _count as u64);
}
