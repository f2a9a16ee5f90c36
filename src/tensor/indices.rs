//! The index arrays of sparse tensors, in whichever integer type their owner chose.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use super::assembly::Share;
use super::values::{try_copied, try_resize};
use crate::error::Result;

/// An integer type for a sparse tensor's index arrays: `u32`, `i32`, `u64`, `i64` or `usize`.
pub trait SparseIndex: Sealed + Copy + Send + Sync + 'static {}

pub trait Sealed: Clone {
    fn wrap(array: Cow<'_, [Self]>) -> Array<'_>;
    fn unwrap<'a>(array: &'a Array<'_>) -> Option<&'a [Self]>;
}

/// The size of the integers in an index array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum IndexWidth {
    /// `u32`
    Bits32,
    /// `u64`
    Bits64,
}

impl fmt::Display for IndexWidth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == IndexWidth::Bits32 { "u32" } else { "u64" })
    }
}

/// One index array. `From` borrows a slice or takes a `Vec` of any [`SparseIndex`] type.
#[derive(Clone, Debug)]
pub struct Indices<'a>(Array<'a>);

macro_rules! index_types {
    ($($variant:ident $type:ty),*) => {
        #[derive(Clone, Debug)]
        pub enum Array<'a> { $($variant(Cow<'a, [$type]>)),* }

        impl Indices<'_> {
            #[inline]
            pub(crate) fn len(&self) -> usize {
                match &self.0 { $(Array::$variant(array) => array.len()),* }
            }

            #[inline]
            pub(super) fn raw(&self, position: usize) -> i128 {
                match &self.0 { $(Array::$variant(array) => array[position] as i128),* }
            }

            /// Shows a stretch of a validated array to `visit`.
            #[inline]
            pub(crate) fn for_each(&self, stretch: Range<usize>, mut visit: impl FnMut(usize)) {
                match &self.0 { $(Array::$variant(array) => array[stretch].iter().for_each(|&at| visit(at as usize))),* }
            }

            pub(super) fn copied(&self) -> Result<Indices<'static>> {
                Ok(match &self.0 { $(Array::$variant(array) => try_copied(array)?.into()),* })
            }

            pub(super) fn held_bytes(&self) -> usize {
                match &self.0 {
                    $(Array::$variant(Cow::Owned(array)) => super::values::held_bytes(array),)*
                    _ => 0,
                }
            }

            pub(crate) fn address(&self) -> usize {
                match &self.0 { $(Array::$variant(array) => array.as_ptr().expose_provenance()),* }
            }

            pub(crate) fn width(&self) -> IndexWidth {
                let size = match self.0 { $(Array::$variant(_) => size_of::<$type>()),* };
                if size == 4 { IndexWidth::Bits32 } else { IndexWidth::Bits64 }
            }
        }

        $(
            impl SparseIndex for $type {}

            impl Sealed for $type {
                fn wrap(array: Cow<'_, [Self]>) -> Array<'_> {
                    Array::$variant(array)
                }

                fn unwrap<'a>(array: &'a Array<'_>) -> Option<&'a [Self]> {
                    if let Array::$variant(array) = array { Some(array) } else { None }
                }
            }
        )*
    };
}
index_types!(U32 u32, I32 i32, U64 u64, I64 i64, Usize usize);

/// Evaluates an expression on the `Vec` of an array that Redpoll made.
macro_rules! made {
    ($indices:expr, $vec:ident => $body:expr) => {
        match &mut $indices.0 {
            Array::U32(Cow::Owned($vec)) => $body,
            Array::U64(Cow::Owned($vec)) => $body,
            _ => unreachable!("the array was prepared for writing"),
        }
    };
}

impl Indices<'_> {
    /// The integers, if they are of type `I`. Arrays that Redpoll makes hold `u32` or `u64`.
    pub fn as_slice<I: SparseIndex>(&self) -> Option<&[I]> {
        I::unwrap(&self.0)
    }

    /// The integers, whatever their type.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.len()).map(|position| self.get(position))
    }

    /// An entry of a validated array.
    #[inline]
    pub(crate) fn get(&self, position: usize) -> usize {
        self.raw(position) as usize
    }

    /// Makes this an array that the methods below can write. It keeps its memory if it is one.
    pub(super) fn prepare(&mut self, width: IndexWidth) {
        match (&self.0, width) {
            (Array::U32(Cow::Owned(_)), IndexWidth::Bits32)
            | (Array::U64(Cow::Owned(_)), IndexWidth::Bits64) => {}
            (_, IndexWidth::Bits32) => *self = Vec::<u32>::new().into(),
            (_, IndexWidth::Bits64) => *self = Vec::<u64>::new().into(),
        }
    }

    pub(super) fn resize(&mut self, len: usize) -> Result<()> {
        made!(self, vec => try_resize(vec, len))
    }

    pub(super) fn address_mut(&mut self) -> usize {
        made!(self, vec => vec.as_mut_ptr().expose_provenance())
    }

    /// Overwrites the integers from `start` on. They must fit.
    #[inline]
    pub(super) fn write(&mut self, start: usize, values: impl Iterator<Item = usize>) {
        made!(self, vec => vec[start..].iter_mut().zip(values).for_each(|(to, value)| *to = value as _))
    }

    /// Moves a stretch one place on, and puts `value` where it began.
    pub(super) fn insert_within(&mut self, stretch: Range<usize>, value: usize) {
        made!(self, vec => { vec.copy_within(stretch.clone(), stretch.start + 1); vec[stretch.start] = value as _ })
    }

    /// Makes this so many 32-bit zeros, and returns their address.
    pub(super) fn zeroed(&mut self, len: usize) -> Result<usize> {
        self.prepare(IndexWidth::Bits32);
        self.resize(0)?;
        self.resize(len)?;
        Ok(self.address_mut())
    }

    /// Turns counts into running totals of a width that holds them.
    pub(super) fn accumulate(&mut self, width: IndexWidth) -> Result<()> {
        if width != self.width() {
            let counts = std::mem::take(self);
            self.prepare(width);
            self.resize(counts.len())?;
            self.copy_from(0, &counts, counts.len());
        }
        let mut total = 0usize;
        made!(self, vec => vec.iter_mut().for_each(|count| { total += *count as usize; *count = total as _ }));
        Ok(())
    }

    /// Fills an `indptr` from parts. Each has its rows that have entries, with the ends of those, and its number of entries.
    pub(super) fn write_bounds<'r>(
        &mut self,
        parts: impl Iterator<Item = (&'r [[usize; 2]], usize)>,
    ) {
        made!(self, vec => {
            let (mut written, mut before) = (0, 0);
            for (rows, count) in parts {
                let mut last = before;
                for &[row, end] in rows {
                    while written <= row {
                        (vec[written], written) = (last as _, written + 1);
                    }
                    last = before + end;
                }
                before += count;
            }
            vec[written..].fill(before as _);
        })
    }

    /// Overwrites the integers from `start` on with the first ones of each of some arrays of the same width.
    pub(super) fn gather<'p>(
        &mut self,
        start: usize,
        parts: impl Iterator<Item = (&'p Indices<'static>, usize)>,
        share: Share<'_>,
    ) {
        made!(self, vec => super::part::gather(&mut vec[start..], parts.map(|(part, len)| &part.as_slice().unwrap_or_default()[..len]), share))
    }

    pub(super) fn scatter(&mut self, slots: &[usize], value: usize) {
        made!(self, vec => slots.iter().for_each(|&slot| vec[slot] = value as _))
    }

    /// Overwrites the integers from `start` on with the first `len` of `other`.
    pub(super) fn copy_from(&mut self, start: usize, other: &Indices<'_>, len: usize) {
        made!(self, vec => match other.as_slice() {
            Some(same) => vec[start..start + len].copy_from_slice(&same[..len]),
            None => self.write(start, other.iter().take(len)),
        })
    }
}

impl Default for Indices<'_> {
    fn default() -> Self {
        Vec::<u32>::new().into()
    }
}

impl<'a, I: SparseIndex> From<&'a [I]> for Indices<'a> {
    fn from(array: &'a [I]) -> Self {
        Indices(I::wrap(array.into()))
    }
}

impl<'a, I: SparseIndex, const N: usize> From<&'a [I; N]> for Indices<'a> {
    fn from(array: &'a [I; N]) -> Self {
        array[..].into()
    }
}

impl<'a, I: SparseIndex> From<&'a Vec<I>> for Indices<'a> {
    fn from(array: &'a Vec<I>) -> Self {
        array[..].into()
    }
}

impl<I: SparseIndex> From<Vec<I>> for Indices<'_> {
    fn from(array: Vec<I>) -> Self {
        Indices(I::wrap(array.into()))
    }
}
