//! What a kernel is specialised on for one argument, and the same packed into one word.

use std::fmt;

use super::{DType, Level, Storage};
use crate::error::list;

/// A tensor's element type and format. Extents are not part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TensorType {
    pub dtype: DType,
    rank: usize,
    /// The axis along which the elements that are stored are known to be adjacent.
    pub unit_axis: Option<usize>,
    /// The levels of a sparse tensor.
    pub storage: Option<Storage>,
}

impl TensorType {
    pub fn row_major(dtype: DType, rank: usize) -> Self {
        Self { dtype, rank, unit_axis: rank.checked_sub(1), storage: None }
    }

    pub fn sparse(dtype: DType, storage: Storage) -> Self {
        let unit_axis = storage
            .tiers
            .last()
            .filter(|tier| matches!(tier.level, Level::Dense | Level::Banded))
            .map(|tier| tier.axis);
        Self { dtype, rank: storage.tiers.len(), unit_axis, storage: Some(storage) }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    /// As the language writes it.
    pub fn written(&self) -> String {
        if self.rank == 0 {
            self.dtype.to_string()
        } else {
            format!("{}[{}]", self.dtype, list(vec!["_"; self.rank]))
        }
    }

    /// Whether the stride of an axis is known only at run time.
    pub fn has_stride(&self, axis: usize) -> bool {
        !self.is_sparse() && self.unit_axis != Some(axis)
    }

    /// For a sparse tensor: the words that give its number of values, and the address and the length of each index array.
    pub fn array_words(&self) -> usize {
        self.storage.as_ref().map_or(0, |storage| 1 + 2 * storage.array_count())
    }

    pub fn is_sparse(&self) -> bool {
        self.storage.is_some()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |axis| if self.unit_axis == Some(axis) { "unit" } else { "dense" };
        match &self.storage {
            Some(storage) => write!(f, "{}[{storage}]", self.dtype),
            None if self.rank == 0 => self.dtype.fmt(f),
            None => write!(f, "{}[{}]", self.dtype, list((0..self.rank).map(axis))),
        }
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

/// How a vector of `bool` is given by bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// One bit each, from this bit of the first byte.
    From(u8),
    /// No byte is read, because all elements are this.
    All(bool),
}

/// A [`TensorType`] and the way that it is passed, packed so that a warm call compares one
/// word for each argument.
///
/// From the low end: 4 bits of element type, 6 of rank, 6 of unit axis plus one, 2 of
/// [`Passing`], 1 for in-out, 1 for a sparse tensor, 1 for a function, 4 of [`Packing`], and 1 for a tensor on a device. The rest of the type of
/// a sparse tensor or a function does not fit in a word, and is compared apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Key(u64);

const _: () = assert!(DType::ALL.len() <= 1 << Key::RANK);

impl Key {
    const RANK: u32 = 4;
    const UNIT: u32 = 10;
    const PASSING: u32 = 16;
    const IN_OUT: u32 = 18;
    const SPARSE: u32 = 19;
    const PACKING: u32 = 21;
    const RESIDENT: u32 = 25;

    /// An output that takes the type of the result.
    pub const ANY_OWNED: Key = Key(0).passed(Passing::Owned);
    /// A function is built into the code. What is passed for it is a `bool` that nothing reads.
    pub const FUNCTION: Key = Key(Key::row_major(DType::Bool, 0).0 | 1 << 20);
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

    pub const fn sparse(dtype: DType, rank: usize) -> Key {
        Key(Key::dense(dtype, rank, None).0 | 1 << Self::SPARSE)
    }

    pub const fn passed(self, passing: Passing) -> Key {
        Key(self.0 | (passing as u64) << Self::PASSING)
    }

    /// No signature has such a key, so code that would look for the elements on the host takes none.
    pub const fn resident(self) -> Key {
        Key(self.0 | 1 << Self::RESIDENT)
    }

    pub const fn anywhere(self) -> Key {
        Key(self.0 & !(1 << Self::RESIDENT))
    }

    pub const fn in_out(self) -> Key {
        Key(self.0 | 1 << Self::IN_OUT)
    }

    #[cfg(feature = "arrow")]
    pub fn packed(self, packing: Packing) -> Key {
        let code = match packing {
            Packing::From(first) => 8 + first,
            Packing::All(truth) => 1 + u8::from(truth),
        };
        Key(self.0 | u64::from(code) << Self::PACKING)
    }

    #[inline]
    pub fn packing(self) -> Option<Packing> {
        match self.field(Self::PACKING, 4) as u8 {
            0 => None,
            code @ 8.. => Some(Packing::From(code - 8)),
            code => Some(Packing::All(code == 2)),
        }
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
        DType::ALL[self.field(0, Self::RANK)]
    }

    pub fn passing(self) -> Passing {
        [Passing::Borrowed, Passing::Owned, Passing::Word][self.field(Self::PASSING, 2)]
    }

    #[inline]
    pub fn rank(self) -> usize {
        self.field(Self::RANK, 6)
    }

    pub fn is_in_out(self) -> bool {
        self.field(Self::IN_OUT, 1) == 1
    }

    #[inline]
    pub fn is_sparse(self) -> bool {
        self.field(Self::SPARSE, 1) == 1
    }

    /// The type of a dense argument.
    pub fn tensor_type(self) -> TensorType {
        TensorType {
            unit_axis: self.field(Self::UNIT, 6).checked_sub(1),
            ..TensorType::row_major(self.dtype(), self.rank())
        }
    }
}
