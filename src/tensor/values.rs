//! Arrays whose element type is known only at run time, and the bridge to Rust's types.

use std::fmt::Debug;

use super::slice::{Slice, SliceMut};
use super::{Bits, Conversions, DType, Scalar, element_types};
use crate::error::Result;

/// A Rust type that tensors can hold: `bool`, a signed or unsigned integer of 8 to 64 bits, [`f16`](crate::f16),
/// [`bf16`](crate::bf16), `f32`, `f64`, or a [`Complex`](crate::Complex) of the last two.
pub trait Element:
    Sealed + Copy + Default + PartialEq + Debug + Into<Scalar> + Send + Sync + 'static
{
    /// The type's run-time name.
    const DTYPE: DType;
}

/// The arrays behind [`Element`], which users cannot name.
pub trait Sealed: Conversions {
    fn unwrap(values: Values) -> Option<Vec<Self>>;
    fn wrap(values: Vec<Self>) -> Values;
}

macro_rules! elements {
    ($($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {
        #[derive(Clone)]
        pub enum Values { $($variant(Vec<$type>)),* }

        impl Values {
            #[inline]
            pub fn as_slice(&self) -> Slice<'_> {
                match self { $(Values::$variant(values) => Slice::new(values)),* }
            }

            #[inline]
            pub fn as_slice_mut(&mut self) -> SliceMut<'_> {
                match self { $(Values::$variant(values) => SliceMut::new(values)),* }
            }

            pub fn as_mut_ptr(&mut self) -> *mut u8 {
                match self { $(Values::$variant(values) => values.as_mut_ptr().cast()),* }
            }

            pub fn held_bytes(&self) -> usize {
                match self { $(Values::$variant(values) => held_bytes(values)),* }
            }

            pub fn new(dtype: DType) -> Values {
                match dtype { $(DType::$variant => Values::$variant(Vec::new())),* }
            }

            /// Becomes `len` copies of `fill`, but for the elements that are `placed`.
            pub fn assign(&mut self, len: usize, fill: Scalar, placed: impl Iterator<Item = (usize, Bits)>) -> Result<()> {
                self.resize(len)?;
                match self { $(Values::$variant(values) => values.fill(<$type>::unpack(fill.to_bits()))),* }
                self.place(placed);
                Ok(())
            }

            /// Writes elements, given as their positions and their bits.
            pub fn place(&mut self, placed: impl Iterator<Item = (usize, Bits)>) {
                match self {
                    $(Values::$variant(values) => placed.for_each(|(at, word)| values[at] = <$type>::unpack(word))),*
                }
            }

            /// Overwrites the elements from `start` on with the first `len` of `other`.
            pub fn copy_from(&mut self, start: usize, other: &Values, len: usize) {
                match (self, other) {
                    $((Values::$variant(to), Values::$variant(from)) => to[start..start + len].copy_from_slice(&from[..len]),)*
                    _ => unreachable!("the parts of a result have one type"),
                }
            }

            /// Puts the elements of `other` from `start` on at the positions `slots`.
            pub fn scatter(&mut self, slots: &[usize], other: Slice<'_>, start: usize) {
                match self {
                    $(Values::$variant(to) => {
                        let from = other.typed::<$type>().expect("a tensor keeps its type");
                        slots.iter().zip(&from[start..]).for_each(|(&slot, &value)| to[slot] = value)
                    })*
                }
            }

            /// Changes the length, keeping the capacity.
            pub fn resize(&mut self, len: usize) -> Result<()> {
                match self { $(Values::$variant(values) => try_resize(values, len)),* }
            }
        }

        $(
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }

            impl Sealed for $type {
                fn wrap(values: Vec<Self>) -> Values {
                    Values::$variant(values)
                }

                fn unwrap(values: Values) -> Option<Vec<Self>> {
                    if let Values::$variant(values) = values { Some(values) } else { None }
                }
            }
        )*
    };
}

element_types!(elements);

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
macro_rules! for_dtype {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::tensor::element_types!(crate::tensor::for_dtype, [$dtype, $alias, $body])
    };
    ([$dtype:expr, $alias:ident, $body:expr] $($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $alias = $type;
                $body
            })*
        }
    };
}
pub(crate) use for_dtype;

/// Like [`for_dtype`], for the four types that libraries of linear algebra and transforms take.
macro_rules! for_field {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::tensor::for_field!($dtype, $alias, $body, F32 f32, F64 f64, C32 ::num_complex::Complex<f32>, C64 ::num_complex::Complex<f64>)
    };
    ($dtype:expr, $alias:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $alias = $type;
                $body
            })*
            other => unreachable!("the library takes no {other}"),
        }
    };
}
pub(crate) use for_field;

/// Like `Vec::resize`, but a failed allocation is an error.
pub(crate) fn try_resize<T: Clone + Default>(values: &mut Vec<T>, len: usize) -> Result<()> {
    super::allowance::reserve(values, len)?;
    values.resize(len, T::default());
    Ok(())
}

pub(super) fn try_copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = Vec::new();
    super::allowance::reserve(&mut copy, values.len())?;
    copy.extend_from_slice(values);
    Ok(copy)
}

/// A vector of `len` zeros.
pub(crate) fn try_filled<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    try_resize(&mut values, len)?;
    Ok(values)
}

/// The memory that an array holds, with its spare room.
pub(super) fn held_bytes<T>(values: &Vec<T>) -> usize {
    values.capacity() * size_of::<T>()
}
