//! A user's say in how a tensor is computed.

use std::fmt;

/// Overrides a choice of the compiler for one tensor. No tag changes a result.
///
/// See [`Options::tag`](crate::Options::tag) and [`Array::tagged`](crate::array::Array::tagged).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tag {
    /// It is computed whole, into memory, before anything reads it.
    Stored,
    /// It is computed anew wherever it is read. It is an error if that cannot be done.
    Inlined,
    /// It is stored, and threads share out this axis. It is an error if two could write one element.
    Parallel(usize),
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Tag::Stored => f.write_str("stored"),
            Tag::Inlined => f.write_str("inlined"),
            Tag::Parallel(axis) => write!(f, "parallel {axis}"),
        }
    }
}
