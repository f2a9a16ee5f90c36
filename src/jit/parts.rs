//! The Rust types that a task's values can be taken as.

use crate::runtime::Room;
use crate::task_frame::Part;
use crate::tensor::{Bits, Element, Tensor};

/// What a [`Task`](crate::Task) yields, returns or holds, as Rust sees it: an [`Element`] for a scalar of that
/// type, a [`Tensor`] for any scalar or tensor, a tuple of up to eight of these, or a `Vec<Tensor>` for any
/// number. Tuples within tuples are taken flat.
pub trait Parts: Sealed {}

impl<T: Sealed> Parts for T {}

/// Where the values are, by position.
pub trait Reader {
    fn count(&self) -> usize;
    fn bits(&mut self, position: usize) -> Bits;
    fn tensor(&mut self, position: usize) -> Tensor;
}

/// The types of some values.
pub struct Types<'a>(pub(crate) &'a [Part]);

pub trait Sealed: Sized {
    type Words: Room;

    fn fits(types: Types<'_>) -> bool;
    fn read(reader: &mut impl Reader) -> Self;
}

pub trait Single: Sized {
    fn fits_at(types: &Types<'_>, position: usize) -> bool;
    fn read_at(reader: &mut impl Reader, position: usize) -> Self;
}

impl<T: Element> Single for T {
    #[inline]
    fn fits_at(types: &Types<'_>, position: usize) -> bool {
        (types.0[position].dtype, types.0[position].rank) == (T::DTYPE, 0)
    }

    #[inline]
    fn read_at(reader: &mut impl Reader, position: usize) -> T {
        T::unpack(reader.bits(position))
    }
}

impl Single for Tensor {
    fn fits_at(_: &Types<'_>, _: usize) -> bool {
        true
    }

    fn read_at(reader: &mut impl Reader, position: usize) -> Tensor {
        reader.tensor(position)
    }
}

impl<T: Single> Sealed for T {
    type Words = [Bits; 1];

    #[inline]
    fn fits(types: Types<'_>) -> bool {
        types.0.len() == 1 && T::fits_at(&types, 0)
    }

    #[inline]
    fn read(reader: &mut impl Reader) -> T {
        T::read_at(reader, 0)
    }
}

impl Sealed for Vec<Tensor> {
    type Words = Vec<Bits>;

    fn fits(_: Types<'_>) -> bool {
        true
    }

    fn read(reader: &mut impl Reader) -> Self {
        (0..reader.count()).map(|position| reader.tensor(position)).collect()
    }
}

macro_rules! tuples {
    ($($count:literal ($($type:ident $field:tt),*))*) => {$(
        impl<$($type: Single),*> Sealed for ($($type,)*) {
            type Words = [Bits; $count];

            #[inline]
            fn fits(types: Types<'_>) -> bool {
                [types.0.len() == $count].into_iter().all(|fits| fits $(&& $type::fits_at(&types, $field))*)
            }

            #[inline]
            #[allow(clippy::unused_unit)]
            fn read(_reader: &mut impl Reader) -> Self {
                ($($type::read_at(_reader, $field),)*)
            }
        }
    )*};
}

tuples! {
    0 ()
    1 (A 0)
    2 (A 0, B 1)
    3 (A 0, B 1, C 2)
    4 (A 0, B 1, C 2, D 3)
    5 (A 0, B 1, C 2, D 3, E 4)
    6 (A 0, B 1, C 2, D 3, E 4, F 5)
    7 (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    8 (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
