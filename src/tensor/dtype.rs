//! The eight element types, and NumPy 2's rules for mixing them.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    // In the order in which promotion tries them.
    Bool,
    U8,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

use DType::*;

impl DType {
    pub(crate) const ALL: [DType; 8] = [Bool, U8, I32, U32, I64, U64, F32, F64];
    pub(crate) const INTEGERS: [DType; 5] = [U8, I32, U32, I64, U64];
    pub(crate) const FLOATS: [DType; 2] = [F32, F64];

    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 => 1,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// Whether this is `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self, F32 | F64)
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self, U8 | I32 | U32 | I64 | U64)
    }

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self, I32 | I64)
    }

    pub(crate) const fn bits(self) -> u32 {
        self.size() as u32 * 8
    }

    pub(crate) fn name(self) -> &'static str {
        ["bool", "u8", "i32", "u32", "i64", "u64", "f32", "f64"][self as usize]
    }

    pub(crate) fn from_name(name: &str) -> Option<DType> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Whether NumPy calls the cast to `to` safe.
    pub(crate) fn promotes_to(self, to: DType) -> bool {
        match (self, to) {
            (Bool, _) | (_, F64) | (I32 | U32, I64) | (U32, U64) => true,
            (U8, _) => to != Bool,
            _ => self == to,
        }
    }

    /// The smallest type that both promote to.
    pub(crate) fn promote(self, other: DType) -> DType {
        let common = |&to: &DType| self.promotes_to(to) && other.promotes_to(to);
        Self::ALL.into_iter().find(common).unwrap_or(F64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
