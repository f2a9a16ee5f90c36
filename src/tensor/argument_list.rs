//! All the inputs, or all the outputs, of one call.

use smallvec::SmallVec;

use super::argument::{InOut, Input, Output, Sink, Source};
use super::{Descriptor, Tensor};
use crate::error::Result;

/// Empty space for the descriptors of a list whose length is not fixed. It is lent, because it is
/// too large to move on a warm call.
pub type Room = SmallVec<[Descriptor; MOST_UNALLOCATED]>;

/// A list of so many arguments takes no allocation.
const MOST_UNALLOCATED: usize = 32;

/// All inputs of a call: one number or borrowed [`Input`], a tuple of up to 12, or, when their number is known only
/// at run time, a `&[&dyn Input]` or a `&[Tensor]`.
#[diagnostic::on_unimplemented(
    note = "pass a number, `&Tensor`, `&View`, or a slice of an `Element` type; or a tuple of these"
)]
pub trait Inputs: InputList {}

impl<T: InputList> Inputs for T {}

pub trait InputList {
    type Descriptors<'a>: AsRef<[Descriptor]>;
    fn descriptors<'a>(&self, room: &'a mut Room) -> Self::Descriptors<'a>;
    fn source(&self, position: usize) -> Option<&dyn Source>;

    #[inline]
    fn sources(&self) -> impl Iterator<Item = &dyn Source> + Clone {
        (0..).map_while(|position| self.source(position))
    }
}

/// All outputs of a call: one `&mut` [`Output`] or [`InOut`], a tuple of up to 12, or, when their
/// number is known only at run time, a `&mut [&mut dyn Output]` or a `&mut [Tensor]`.
#[diagnostic::on_unimplemented(
    note = "pass `&mut` a `Tensor`, `ViewMut`, `Vec`, slice or number, or an `InOut`; or a tuple of these"
)]
pub trait Outputs: OutputList {}

impl<T: OutputList> Outputs for T {}

pub trait OutputList {
    type Descriptors<'a>: AsMut<[Descriptor]>;
    fn descriptors<'a>(&mut self, room: &'a mut Room) -> Result<Self::Descriptors<'a>>;
    fn sink(&mut self, position: usize) -> Option<&mut dyn Sink>;
}

/// An output that is passed by reference, so that the caller sees the result.
pub trait BorrowedSink: Sink {}

impl<T: Sink + ?Sized> BorrowedSink for &mut T {}

impl<T: Sink + ?Sized> BorrowedSink for InOut<'_, T> {}

macro_rules! singles {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> InputList for $type {
            type Descriptors<'a> = [Descriptor; 1];

            #[inline]
            fn descriptors<'a>(&self, _: &'a mut Room) -> Self::Descriptors<'a> {
                [self.describe()]
            }

            fn source(&self, position: usize) -> Option<&dyn Source> {
                (position == 0).then_some(self)
            }
        }
    )*};
}

macro_rules! numbers {
    ($($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {
        singles!([T: Source + ?Sized] &T $(, [] $type)*);
    };
}

super::element_types!(numbers);

impl<T: BorrowedSink> OutputList for T {
    type Descriptors<'a> = [Descriptor; 1];

    #[inline]
    fn descriptors<'a>(&mut self, _: &'a mut Room) -> Result<Self::Descriptors<'a>> {
        Ok([self.describe_mut()?])
    }

    fn sink(&mut self, position: usize) -> Option<&mut dyn Sink> {
        (position == 0).then_some(self)
    }
}

macro_rules! lists {
    ($($input:ty, $output:ty;)*) => {$(
        impl InputList for &[$input] {
            type Descriptors<'a> = &'a mut [Descriptor];

            #[inline]
            fn descriptors<'a>(&self, room: &'a mut Room) -> Self::Descriptors<'a> {
                self.iter().for_each(|input| room.push(input.describe()));
                room
            }

            fn source(&self, position: usize) -> Option<&dyn Source> {
                self.get(position).map(|input| input as _)
            }
        }

        impl OutputList for &mut [$output] {
            type Descriptors<'a> = &'a mut [Descriptor];

            #[inline]
            fn descriptors<'a>(&mut self, room: &'a mut Room) -> Result<Self::Descriptors<'a>> {
                for output in self.iter_mut() {
                    room.push(output.describe_mut()?);
                }
                Ok(room)
            }

            fn sink(&mut self, position: usize) -> Option<&mut dyn Sink> {
                self.get_mut(position).map(|output| output as _)
            }
        }
    )*};
}

lists! {
    &dyn Input, &mut dyn Output;
    Tensor, Tensor;
}

/// Any inputs, so that what is seldom run is compiled once, and not for each kind of call.
#[derive(Clone)]
pub(crate) struct AnyInputs<'a>(pub SmallVec<[&'a dyn Source; MOST_UNALLOCATED]>);

impl<'a> AnyInputs<'a> {
    pub fn of(inputs: &'a impl InputList) -> AnyInputs<'a> {
        AnyInputs(inputs.sources().collect())
    }
}

impl InputList for AnyInputs<'_> {
    type Descriptors<'a> = &'a mut [Descriptor];

    fn descriptors<'a>(&self, room: &'a mut Room) -> Self::Descriptors<'a> {
        room.extend(self.0.iter().map(|input| input.describe()));
        room
    }

    fn source(&self, position: usize) -> Option<&dyn Source> {
        self.0.get(position).copied()
    }
}

/// Likewise for outputs.
pub(crate) struct AnyOutputs<'a>(&'a mut dyn ByPosition);

trait ByPosition {
    fn at(&mut self, position: usize) -> Option<&mut dyn Sink>;
}

impl<T: OutputList> ByPosition for T {
    fn at(&mut self, position: usize) -> Option<&mut dyn Sink> {
        self.sink(position)
    }
}

impl<'a> AnyOutputs<'a> {
    pub fn of(outputs: &'a mut impl OutputList) -> AnyOutputs<'a> {
        AnyOutputs(outputs)
    }
}

impl OutputList for AnyOutputs<'_> {
    type Descriptors<'a> = &'a mut [Descriptor];

    fn descriptors<'a>(&mut self, room: &'a mut Room) -> Result<Self::Descriptors<'a>> {
        while let Some(output) = self.0.at(room.len()) {
            room.push(output.describe_mut()?);
        }
        Ok(room)
    }

    fn sink(&mut self, position: usize) -> Option<&mut dyn Sink> {
        self.0.at(position)
    }
}

macro_rules! tuples {
    ([$($type:ident $field:tt)*] $count:tt $($next:ident $rest:tt)*) => {
        impl<$($type: Source),*> InputList for ($($type,)*) {
            type Descriptors<'a> = [Descriptor; $count];

            #[inline]
            fn descriptors<'a>(&self, _: &'a mut Room) -> Self::Descriptors<'a> {
                [$(self.$field.describe()),*]
            }

            fn source(&self, position: usize) -> Option<&dyn Source> {
                match position {
                    $($field => Some(&self.$field),)*
                    _ => None,
                }
            }
        }

        impl<$($type: BorrowedSink),*> OutputList for ($($type,)*) {
            type Descriptors<'a> = [Descriptor; $count];

            #[inline]
            fn descriptors<'a>(&mut self, _: &'a mut Room) -> Result<Self::Descriptors<'a>> {
                Ok([$(self.$field.describe_mut()?),*])
            }

            fn sink(&mut self, position: usize) -> Option<&mut dyn Sink> {
                match position {
                    $($field => Some(&mut self.$field),)*
                    _ => None,
                }
            }
        }

        tuples!(@next [$($type $field)*] $count $($next $rest)*);
    };
    (@next [$($done:tt)*] $count:tt) => {};
    (@next [$($done:tt)*] $count:tt $next:ident $($rest:tt)*) => {
        tuples!([$($done)* $next $count] $($rest)*);
    };
}

tuples!([] 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H 8 I 9 J 10 K 11 L 12);
