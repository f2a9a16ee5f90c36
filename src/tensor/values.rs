//! Arrays whose element type is known only at run time, and the bridge to Rust's types.

use std::fmt::Debug;

use super::{DType, Scalar};
use crate::error::Result;

/// A Rust type that tensors can hold: `f32`, `f64`, `i32`, `i64`, `u8`, `u32`, `u64` or `bool`.
pub trait Element:
    Sealed + Copy + Default + PartialEq + Debug + Into<Scalar> + Send + Sync + 'static
{
    /// The type's run-time name.
    const DTYPE: DType;
}

/// The conversions behind [`Element`], which users cannot name.
pub trait Sealed: Sized {
    fn wrap(values: Vec<Self>) -> Values;
    fn wrap_slice(values: &[Self]) -> Slice<'_>;
    fn wrap_slice_mut(values: &mut [Self]) -> SliceMut<'_>;
    fn unwrap_slice(values: Slice<'_>) -> Option<&[Self]>;
    fn unwrap_slice_mut(values: SliceMut<'_>) -> Option<&mut [Self]>;
    /// The value in the low bits of a word, as generated code passes it.
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! elements {
    ($($variant:ident $type:ty, $to_word:expr, $from_word:expr;)*) => {
        #[derive(Clone)]
        pub enum Values { $($variant(Vec<$type>)),* }

        #[derive(Clone, Copy)]
        pub enum Slice<'a> { $($variant(&'a [$type])),* }

        pub enum SliceMut<'a> { $($variant(&'a mut [$type])),* }

        impl Values {
            #[inline]
            pub fn as_slice(&self) -> Slice<'_> {
                match self { $(Values::$variant(values) => Slice::$variant(values)),* }
            }

            #[inline]
            pub fn as_slice_mut(&mut self) -> SliceMut<'_> {
                match self { $(Values::$variant(values) => SliceMut::$variant(values)),* }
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
            pub fn assign(&mut self, len: usize, fill: Scalar, placed: impl Iterator<Item = (usize, u64)>) -> Result<()> {
                self.resize(len)?;
                match self { $(Values::$variant(values) => values.fill(<$type>::from_word(fill.to_bits()))),* }
                self.place(placed);
                Ok(())
            }

            /// Writes elements, given as their positions and their bits.
            pub fn place(&mut self, placed: impl Iterator<Item = (usize, u64)>) {
                match self {
                    $(Values::$variant(values) => placed.for_each(|(at, word)| values[at] = <$type>::from_word(word))),*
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
                match (self, other) {
                    $((Values::$variant(to), Slice::$variant(from)) => slots.iter().zip(&from[start..]).for_each(|(&slot, &value)| to[slot] = value),)*
                    _ => unreachable!("a tensor keeps its type"),
                }
            }

            /// Changes the length, keeping the capacity.
            pub fn resize(&mut self, len: usize) -> Result<()> {
                match self { $(Values::$variant(values) => try_resize(values, len)),* }
            }
        }

        impl Slice<'_> {
            pub fn dtype(self) -> DType {
                match self { $(Slice::$variant(_) => DType::$variant),* }
            }

            pub fn len(self) -> usize {
                match self { $(Slice::$variant(values) => values.len()),* }
            }

            #[inline]
            pub fn as_ptr(self) -> *const u8 {
                match self { $(Slice::$variant(values) => values.as_ptr().cast()),* }
            }

            #[inline]
            pub fn get(self, position: usize) -> Scalar {
                match self { $(Slice::$variant(values) => values[position].into()),* }
            }
        }

        impl SliceMut<'_> {
            pub fn as_slice(&self) -> Slice<'_> {
                match self { $(SliceMut::$variant(values) => Slice::$variant(values)),* }
            }

            pub fn reborrow(&mut self) -> SliceMut<'_> {
                match self { $(SliceMut::$variant(values) => SliceMut::$variant(values)),* }
            }

            #[inline]
            pub fn as_mut_ptr(&mut self) -> *mut u8 {
                match self { $(SliceMut::$variant(values) => values.as_mut_ptr().cast()),* }
            }

            /// Stores `value`, which has the slice's type.
            pub fn set(&mut self, position: usize, value: Scalar) {
                match self {
                    $(SliceMut::$variant(values) => {
                        values[position] = <$type>::from_word(value.to_bits())
                    }),*
                }
            }
        }

        $(
            impl Element for $type {
                const DTYPE: DType = DType::$variant;
            }

            impl From<$type> for Scalar {
                fn from(value: $type) -> Self {
                    Scalar::$variant(value)
                }
            }

            impl Sealed for $type {
                fn wrap(values: Vec<Self>) -> Values {
                    Values::$variant(values)
                }

                fn wrap_slice(values: &[Self]) -> Slice<'_> {
                    Slice::$variant(values)
                }

                fn wrap_slice_mut(values: &mut [Self]) -> SliceMut<'_> {
                    SliceMut::$variant(values)
                }

                fn unwrap_slice(values: Slice<'_>) -> Option<&[Self]> {
                    if let Slice::$variant(values) = values { Some(values) } else { None }
                }

                fn unwrap_slice_mut(values: SliceMut<'_>) -> Option<&mut [Self]> {
                    if let SliceMut::$variant(values) = values { Some(values) } else { None }
                }

                #[inline]
                fn to_word(self) -> u64 {
                    $to_word(self)
                }

                #[inline]
                fn from_word(word: u64) -> Self {
                    $from_word(word)
                }
            }
        )*
    };
}

elements! {
    Bool bool, u64::from, |word| word as u8 != 0;
    U8 u8, u64::from, |word| word as u8;
    I32 i32, |value| u64::from(value as u32), |word| word as i32;
    U32 u32, u64::from, |word| word as u32;
    I64 i64, |value| value as u64, |word| word as i64;
    U64 u64, u64::from, u64::from;
    F32 f32, |value: f32| u64::from(value.to_bits()), |word| f32::from_bits(word as u32);
    F64 f64, f64::to_bits, f64::from_bits;
}

/// Evaluates an expression with a type alias bound to the Rust type of a [`DType`].
macro_rules! for_dtype {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::tensor::for_dtype!(@ $dtype, $alias, $body, Bool bool, U8 u8, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $alias:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::tensor::DType::$variant => {
                type $alias = $type;
                $body
            })*
        }
    };
}
pub(crate) use for_dtype;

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
