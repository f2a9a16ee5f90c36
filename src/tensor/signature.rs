//! What a kernel is specialised on for one argument, and the same packed into one word.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use super::{DType, IndexWidth, LevelKind};
use crate::error::list;

/// A tensor's element type and format. Extents are not part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    pub dtype: DType,
    /// One for each axis.
    pub levels: SmallVec<[LevelKind; 4]>,
    /// The dense axis known to have stride 1.
    pub unit_axis: Option<usize>,
}

impl TensorType {
    pub fn row_major(dtype: DType, rank: usize) -> Self {
        Self { dtype, levels: smallvec![LevelKind::Dense; rank], unit_axis: rank.checked_sub(1) }
    }

    pub fn rank(&self) -> usize {
        self.levels.len()
    }

    pub fn is_sparse(&self) -> bool {
        self.levels.iter().any(|&level| level != LevelKind::Dense)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rank() == 0 {
            return self.dtype.fmt(f);
        }
        let levels = self.levels.iter().enumerate().map(|(axis, level)| match level {
            LevelKind::Dense if self.unit_axis == Some(axis) => "unit",
            LevelKind::Dense => "dense",
            LevelKind::Compressed { .. } => "compressed",
        });
        write!(f, "{}[{}]", self.dtype, list(levels))
    }
}

/// How an argument reaches generated code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Passing {
    /// By descriptor, with a fixed type.
    Borrowed,
    /// By descriptor, as a [`Tensor`](super::Tensor) that takes whatever type the result has.
    Owned,
    /// A scalar, by value in a word.
    Word,
}

/// A [`TensorType`] and the way that it is passed, packed so that a warm call compares one
/// word for each argument.
///
/// From the low end: 4 bits of element type, 6 of rank, 6 of unit axis plus one, 2 of
/// [`Passing`], 1 for in-out, then 3 for each level of a sparse tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Key(u64);

impl Key {
    const RANK: u32 = 4;
    const UNIT: u32 = 10;
    const PASSING: u32 = 16;
    const IN_OUT: u32 = 18;
    const LEVELS: u32 = 19;
    const MAX_SPARSE_RANK: usize = 15;

    /// An output that takes the type of the result.
    pub const ANY_OWNED: Key = Key(0).passed(Passing::Owned);
    /// Matches no tensor.
    pub const NONE: Key = Key(u64::MAX);

    pub const fn dense(dtype: DType, rank: usize, unit_axis: Option<usize>) -> Key {
        let unit = match unit_axis {
            Some(axis) => axis as u64 + 1,
            None => 0,
        };
        Key(dtype as u64 | (rank as u64) << Self::RANK | unit << Self::UNIT)
    }

    pub const fn row_major(dtype: DType, rank: usize) -> Key {
        Key::dense(dtype, rank, rank.checked_sub(1))
    }

    pub fn sparse(dtype: DType, levels: impl ExactSizeIterator<Item = LevelKind>) -> Key {
        debug_assert!(levels.len() <= Self::MAX_SPARSE_RANK);
        let mut key = Key::dense(dtype, levels.len(), None);
        for (axis, level) in levels.enumerate() {
            if let LevelKind::Compressed { positions, coordinates } = level {
                let code = 1 | (positions as u64) << 1 | (coordinates as u64) << 2;
                key.0 |= code << (Self::LEVELS + 3 * axis as u32);
            }
        }
        key
    }

    pub const fn passed(self, passing: Passing) -> Key {
        Key(self.0 | (passing as u64) << Self::PASSING)
    }

    pub const fn in_out(self) -> Key {
        Key(self.0 | 1 << Self::IN_OUT)
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    #[inline]
    fn field(self, start: u32, width: u32) -> usize {
        (self.0.checked_shr(start).unwrap_or(0) & ((1 << width) - 1)) as usize
    }

    #[inline]
    pub fn dtype(self) -> DType {
        DType::ALL[self.field(0, 3)]
    }

    pub fn passing(self) -> Passing {
        [Passing::Borrowed, Passing::Owned, Passing::Word][self.field(Self::PASSING, 2)]
    }

    pub fn is_in_out(self) -> bool {
        self.field(Self::IN_OUT, 1) == 1
    }

    pub fn tensor_type(self) -> TensorType {
        let width = |bit| if bit == 0 { IndexWidth::Bits32 } else { IndexWidth::Bits64 };
        let level = |axis| match self.field(Self::LEVELS + 3 * axis as u32, 3) {
            0 => LevelKind::Dense,
            code => {
                LevelKind::Compressed { positions: width(code & 2), coordinates: width(code & 4) }
            }
        };
        TensorType {
            dtype: self.dtype(),
            levels: (0..self.field(Self::RANK, 6)).map(level).collect(),
            unit_axis: self.field(Self::UNIT, 6).checked_sub(1),
        }
    }
}
