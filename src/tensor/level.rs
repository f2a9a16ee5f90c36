//! The storage of one axis: dense, or compressed with index arrays.
//!
//! A level maps a position in the level above, and a coordinate, to a position of its own. The
//! position in the last level selects a value.

use std::ops::Range;

use crate::error::{Result, error};

/// An integer type for a sparse tensor's index arrays: `u32`, `i32`, `u64`, `i64` or `usize`.
pub trait SparseIndex: Sealed + Copy + Send + Sync + 'static {}

pub trait Sealed: Sized {
    fn wrap(array: &[Self]) -> IndexSlice<'_>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IndexWidth {
    Bits32,
    Bits64,
}

macro_rules! index_types {
    ($($variant:ident $type:ty),*) => {
        #[derive(Clone, Copy)]
        pub enum IndexSlice<'a> { $($variant(&'a [$type])),* }

        impl IndexSlice<'_> {
            fn len(self) -> usize {
                match self { $(Self::$variant(array) => array.len()),* }
            }

            fn raw(self, position: usize) -> i128 {
                match self { $(Self::$variant(array) => array[position] as i128),* }
            }

            fn address(self) -> usize {
                match self { $(Self::$variant(array) => array.as_ptr().expose_provenance()),* }
            }

            fn width(self) -> IndexWidth {
                let size = match self { $(Self::$variant(_) => size_of::<$type>()),* };
                if size == 4 { IndexWidth::Bits32 } else { IndexWidth::Bits64 }
            }
        }

        $(
            impl SparseIndex for $type {}

            impl Sealed for $type {
                fn wrap(array: &[Self]) -> IndexSlice<'_> {
                    IndexSlice::$variant(array)
                }
            }
        )*
    };
}

index_types!(U32 u32, I32 i32, U64 u64, I64 i64, Usize usize);

impl IndexSlice<'_> {
    /// An entry of a validated array.
    fn get(self, position: usize) -> usize {
        self.raw(position) as usize
    }
}

/// An index array that a tensor owns.
pub(super) trait IndexVec: Send + Sync {
    fn borrowed(&self) -> IndexSlice<'_>;
}

impl<I: SparseIndex> IndexVec for Vec<I> {
    fn borrowed(&self) -> IndexSlice<'_> {
        I::wrap(self)
    }
}

/// What generated code is specialised on in a level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LevelKind {
    Dense,
    Compressed { positions: IndexWidth, coordinates: IndexWidth },
}

/// A level over arrays of type `A`, owned or borrowed.
#[derive(Clone, Copy)]
pub(super) enum Level<A> {
    /// Every coordinate is present, a stride apart.
    Dense,
    /// The coordinates under parent `p` are `coordinates[positions[p]..positions[p + 1]]`,
    /// in increasing order.
    Compressed { positions: A, coordinates: A },
}

impl Level<Box<dyn IndexVec>> {
    pub fn borrowed(&self) -> Level<IndexSlice<'_>> {
        match self {
            Level::Dense => Level::Dense,
            Level::Compressed { positions, coordinates } => Level::Compressed {
                positions: positions.borrowed(),
                coordinates: coordinates.borrowed(),
            },
        }
    }
}

impl Level<IndexSlice<'_>> {
    pub fn kind(self) -> LevelKind {
        match self {
            Level::Dense => LevelKind::Dense,
            Level::Compressed { positions, coordinates } => LevelKind::Compressed {
                positions: positions.width(),
                coordinates: coordinates.width(),
            },
        }
    }

    /// The addresses of the level's arrays, in the order that generated code expects.
    pub fn addresses(self) -> impl Iterator<Item = usize> {
        let arrays = match self {
            Level::Dense => None,
            Level::Compressed { positions, coordinates } => Some([positions, coordinates]),
        };
        arrays.into_iter().flatten().map(IndexSlice::address)
    }

    /// The entries under `parent`, to be passed to [`Self::entry`].
    pub fn entries(self, parent: usize, extent: usize) -> Range<usize> {
        match self {
            Level::Dense => 0..extent,
            Level::Compressed { positions, .. } => positions.get(parent)..positions.get(parent + 1),
        }
    }

    /// The coordinate and the position of an entry.
    pub fn entry(self, parent: usize, stride: isize, entry: usize) -> (usize, usize) {
        match self {
            Level::Dense => (entry, parent.wrapping_add_signed(entry as isize * stride)),
            Level::Compressed { coordinates, .. } => (coordinates.get(entry), entry),
        }
    }

    /// The position of `coordinate` under `parent`, if it is stored.
    pub fn locate(self, parent: usize, stride: isize, coordinate: usize) -> Option<usize> {
        let Level::Compressed { coordinates, .. } = self else {
            return Some(self.entry(parent, stride, coordinate).1);
        };
        let mut range = self.entries(parent, 0);
        while !range.is_empty() {
            let middle = range.start + range.len() / 2;
            match coordinates.get(middle).cmp(&coordinate) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Equal => return Some(middle),
                std::cmp::Ordering::Greater => range.end = middle,
            }
        }
        None
    }

    /// Checks the arrays against the number of positions above, and returns the number here.
    pub fn validate(self, parents: usize, extent: usize) -> Result<usize> {
        let Level::Compressed { positions, coordinates } = self else {
            return super::element_count(&[parents, extent]);
        };
        let count = coordinates.len();
        if positions.len() != parents + 1 {
            let (len, needed) = (positions.len(), parents + 1);
            return Err(error!(
                Malformed,
                "indptr has {len} entries, but {parents} rows need {needed}"
            ));
        }
        if positions.raw(0) != 0 {
            return Err(error!(Malformed, "indptr[0] is {}, but must be 0", positions.raw(0)));
        }
        if let Some(row) = (0..parents).find(|&row| positions.raw(row + 1) < positions.raw(row)) {
            let (next, start, end) = (row + 1, positions.raw(row), positions.raw(row + 1));
            return Err(error!(
                Malformed,
                "indptr[{next}] is {end}, below indptr[{row}] = {start}"
            ));
        }
        if positions.raw(parents) != count as i128 {
            let end = positions.raw(parents);
            return Err(error!(
                Malformed,
                "indptr[{parents}] is {end}, but indices has {count} entries"
            ));
        }
        for row in 0..parents {
            let mut previous = -1;
            for at in self.entries(row, extent) {
                let column = coordinates.raw(at);
                if !(0..extent as i128).contains(&column) {
                    return Err(error!(
                        Malformed,
                        "indices[{at}] is {column}, outside the {extent} columns (row {row})"
                    ));
                }
                if column <= previous {
                    return Err(error!(
                        Malformed,
                        "indices[{at}] is {column} after {previous}, but must increase within row {row}"
                    ));
                }
                previous = column;
            }
        }
        Ok(count)
    }
}
