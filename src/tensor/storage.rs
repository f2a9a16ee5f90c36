//! A format with nothing left open: what generated code is specialised on in a sparse tensor.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{EntryKind, Format, IndexWidth, Level, Scalar};

/// One level of a [`Storage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Tier {
    #[serde(with = "crate::tensor::stored")]
    pub level: Level,
    pub axis: usize,
    /// A coordinate level whose list starts in the level above, or goes on in the level below.
    pub joins_above: bool,
    pub joins_below: bool,
    pub is_root: bool,
    first_array: u8,
}

impl Tier {
    /// The names of the level's arrays, in order.
    pub fn names(&self) -> &'static [&'static str] {
        match self.level {
            Level::Dense => &[],
            Level::Coordinate if self.is_root || self.joins_above => &["indices"],
            Level::Compressed | Level::Coordinate | Level::Blocked(_) => &["indptr", "indices"],
            Level::Hash => &["indptr", "indices", "table"],
            Level::Bitmap => &["bits"],
            Level::RunLength => &["indptr", "starts", "ends"],
            Level::Banded => &["indptr", "starts"],
        }
    }

    /// Where its arrays are among all of the tensor's.
    pub fn arrays(&self) -> Range<usize> {
        self.first_array.into()..usize::from(self.first_array) + self.names().len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Storage {
    /// Outermost first.
    #[serde(with = "crate::tensor::stored")]
    pub tiers: SmallVec<[Tier; 4]>,
    pub pattern: bool,
    /// One bit for each array that has 64-bit integers.
    wide: u128,
}

impl Storage {
    pub fn new(levels: &[Level], axes: &[usize], pattern: bool, width: IndexWidth) -> Storage {
        let mut storage = Storage { pattern, ..Storage::default() };
        let is_list = |at: usize| levels.get(at) == Some(&Level::Coordinate);
        for (at, (&level, &axis)) in levels.iter().zip(axes).enumerate() {
            let tier = Tier {
                level,
                axis,
                joins_above: is_list(at) && is_list(at.wrapping_sub(1)),
                joins_below: is_list(at) && is_list(at + 1),
                is_root: at == 0,
                first_array: storage.array_count() as u8,
            };
            for array in tier.arrays() {
                storage.set_width(
                    array,
                    if level == Level::Bitmap { IndexWidth::Bits64 } else { width },
                );
            }
            storage.tiers.push(tier);
        }
        storage
    }

    /// Like `clone_from`, and keeps the memory.
    pub fn assign(&mut self, other: &Storage) {
        self.tiers.clone_from(&other.tiers);
        (self.pattern, self.wide) = (other.pattern, other.wide);
    }

    pub fn array_count(&self) -> usize {
        self.tiers.last().map_or(0, |tier| tier.arrays().end)
    }

    pub fn width(&self, array: usize) -> IndexWidth {
        if self.wide >> array & 1 == 1 { IndexWidth::Bits64 } else { IndexWidth::Bits32 }
    }

    pub fn set_width(&mut self, array: usize, width: IndexWidth) {
        self.wide = self.wide & !(1 << array) | u128::from(width == IndexWidth::Bits64) << array;
    }

    pub fn axes(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator + Clone {
        self.tiers.iter().map(|tier| tier.axis)
    }

    /// How many levels there are down to the last that is not dense.
    pub fn sparse_depth(&self) -> usize {
        self.tiers.iter().rposition(|tier| tier.level != Level::Dense).map_or(0, |last| last + 1)
    }

    /// Whether the last level lists its entries, and each element has a position of its own.
    pub fn ends_in_list(&self) -> bool {
        let is_list =
            |tier: &Tier| !tier.is_full() && tier.capabilities().entries == EntryKind::Listed;
        self.tiers.last().is_some_and(is_list)
            && self.tiers.iter().all(|tier| tier.capabilities().entries != EntryKind::Run)
    }

    /// Whether it may store an element only because it stores a neighbour.
    pub fn pads(&self) -> bool {
        self.tiers.last().is_some_and(|tier| {
            tier.is_full()
                || matches!(tier.capabilities().entries, EntryKind::Block | EntryKind::Band)
        })
    }

    pub fn is_dense(&self) -> bool {
        self.sparse_depth() == 0
    }

    /// The levels and their order, with the rest left open.
    pub fn outline(&self) -> Format {
        let is_all = |level, least| {
            self.tiers.len() >= least
                && self.axes().is_sorted()
                && self.tiers.iter().all(|tier| tier.level == level)
        };
        match () {
            _ if is_all(Level::Coordinate, 2) => Format::coo(),
            _ if is_all(Level::Compressed, 3) => Format::csf(),
            _ => Format::levels(self.tiers.iter().map(|tier| tier.level)).order(self.axes()),
        }
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.pattern { self.outline().pattern() } else { self.outline() }.fmt(f)
    }
}

/// How an axis of a sparse tensor compares with the memory that the tensor takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Scale {
    /// A dense vector of that length costs no more than a few copies of the tensor.
    #[default]
    Modest,
    Vast,
    /// Its coordinates may not fit in 32 bits, once it is shifted or padded.
    Huge,
}

impl Scale {
    /// `size` is the number of values and indices that are stored.
    pub fn of(extent: usize, size: usize) -> Scale {
        match extent {
            _ if extent > (u32::MAX as usize) - (1 << 16) => Scale::Huge,
            _ if extent > size.saturating_mul(16).saturating_add(1 << 16) => Scale::Vast,
            _ => Scale::Modest,
        }
    }
}

/// All that a kernel is specialised on in a sparse argument, besides its element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SparseType {
    pub(crate) storage: Storage,
    pub(crate) fill: Scalar,
    /// By axis.
    pub(crate) scales: SmallVec<[Scale; 8]>,
    /// Whether it is a square matrix, in which a loop may take any coordinate for a row without a check.
    pub(crate) is_square: bool,
}
