//! Borrowed elements whose type is known only at run time.
//!
//! A Rust slice cannot span memory that someone else may write, so these hold a pointer. One that has such gaps
//! never becomes a slice, and is touched only at the positions of its view's layout.

use std::marker::PhantomData;
use std::{ptr, slice};

use super::layout::Layout;
use super::{Conversions, Coordinates, DType, Element, Scalar, View, ViewMut, for_dtype};

#[derive(Clone, Copy)]
pub struct Slice<'a> {
    start: *const u8,
    len: usize,
    dtype: DType,
    has_gaps: bool,
    borrow: PhantomData<&'a [u8]>,
}

pub struct SliceMut<'a>(Slice<'a>);

// SAFETY: they stand for shared and for exclusive references to elements, which are `Send` and `Sync`.
unsafe impl Send for Slice<'_> {}
// SAFETY: likewise.
unsafe impl Sync for Slice<'_> {}

impl<'a> Slice<'a> {
    #[inline]
    pub fn new<T: Element>(values: &'a [T]) -> Slice<'a> {
        Slice {
            start: values.as_ptr().cast(),
            len: values.len(),
            dtype: T::DTYPE,
            has_gaps: false,
            borrow: PhantomData,
        }
    }

    /// All elements, if they are `T` and there are no gaps.
    #[inline]
    pub fn typed<T: Element>(self) -> Option<&'a [T]> {
        // SAFETY: it came from such a slice.
        (self.dtype == T::DTYPE && !self.has_gaps)
            .then(|| unsafe { slice::from_raw_parts(self.start.cast(), self.len) })
    }

    #[inline]
    pub fn dtype(self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    #[inline]
    pub(super) fn read<T: Element>(self, position: usize) -> T {
        assert!(position < self.len && self.dtype == T::DTYPE);
        // SAFETY: it is in bounds, and no position of a layout is in a gap.
        unsafe { self.start.cast::<T>().add(position).read() }
    }

    #[inline]
    pub(super) fn get(self, position: usize) -> Scalar {
        for_dtype!(self.dtype, T => self.read::<T>(position).into())
    }

    /// The span of some elements, given by the one whose coordinates are all 0, and their layout in that.
    ///
    /// # Safety
    /// The strides lead to elements of one allocation, which stay borrowed for `'a`.
    unsafe fn around(
        dtype: DType,
        first: *const u8,
        shape: &[usize],
        strides: &[isize],
    ) -> (Slice<'a>, Layout) {
        if shape.contains(&0) {
            return (for_dtype!(dtype, T => Slice::new::<T>(&[])), Layout::row_major(shape));
        }
        let mut axes: smallvec::SmallVec<[_; 4]> =
            strides.iter().zip(shape).map(|(&stride, &extent)| (stride, extent - 1)).collect();
        axes.sort_unstable_by_key(|axis| axis.0.unsigned_abs());
        let (mut offset, mut len, mut has_gaps) = (0, 1, false);
        for (stride, steps) in axes {
            has_gaps |= steps > 0 && stride.unsigned_abs() > len;
            offset += if stride < 0 { steps * stride.unsigned_abs() } else { 0 };
            len += steps * stride.unsigned_abs();
        }
        let start = first.wrapping_sub(offset * dtype.size());
        (
            Slice { start, len, dtype, has_gaps, borrow: PhantomData },
            Layout { shape: shape.into(), strides: strides.into(), offset },
        )
    }
}

impl<'a> SliceMut<'a> {
    #[inline]
    pub fn new<T: Element>(values: &'a mut [T]) -> SliceMut<'a> {
        let (len, start) = (values.len(), values.as_mut_ptr().cast_const().cast());
        SliceMut(Slice { start, len, dtype: T::DTYPE, has_gaps: false, borrow: PhantomData })
    }

    #[inline]
    pub fn typed<T: Element>(self) -> Option<&'a mut [T]> {
        let Slice { start, len, dtype, has_gaps, .. } = self.0;
        // SAFETY: it came from such a slice.
        (dtype == T::DTYPE && !has_gaps)
            .then(|| unsafe { slice::from_raw_parts_mut(start.cast_mut().cast(), len) })
    }

    /// The bytes of all elements, unless there are gaps, or some patterns of bits are not elements.
    pub fn bytes(self) -> Option<&'a mut [u8]> {
        let Slice { start, len, dtype, has_gaps, .. } = self.0;
        // SAFETY: every other type is plain numbers, without padding.
        (dtype != DType::Bool && !has_gaps)
            .then(|| unsafe { slice::from_raw_parts_mut(start.cast_mut(), len * dtype.size()) })
    }

    #[inline]
    pub fn as_slice(&self) -> Slice<'_> {
        self.0
    }

    #[inline]
    pub fn reborrow(&mut self) -> SliceMut<'_> {
        SliceMut(self.0)
    }

    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.0.start.cast_mut()
    }

    /// Stores `value`, which has the slice's type.
    pub(super) fn set(&mut self, position: usize, value: Scalar) {
        assert!(position < self.0.len);
        // SAFETY: it is in bounds, and no position of a layout is in a gap.
        for_dtype!(self.0.dtype, T => unsafe { self.as_mut_ptr().cast::<T>().add(position).write(T::unpack(value.to_bits())) })
    }
}

impl<'a> View<'a> {
    /// # Safety
    /// From `first`, the strides lead to elements of one allocation, which nothing writes for `'a`. The shape is within the limits.
    pub(crate) unsafe fn from_raw(
        dtype: DType,
        first: *const u8,
        shape: &[usize],
        strides: &[isize],
    ) -> View<'a> {
        // SAFETY: as the caller promises.
        let (values, layout) = unsafe { Slice::around(dtype, first, shape, strides) };
        View::dense(values, layout)
    }
}

impl<'a> ViewMut<'a> {
    /// # Safety
    /// As for [`View::from_raw`]. The elements are distinct, and nothing else reads them either.
    pub(crate) unsafe fn from_raw(
        dtype: DType,
        first: *mut u8,
        shape: &[usize],
        strides: &[isize],
    ) -> ViewMut<'a> {
        // SAFETY: as the caller promises.
        let (values, layout) = unsafe { Slice::around(dtype, first, shape, strides) };
        ViewMut::dense(SliceMut(values), layout)
    }

    /// # Safety
    /// As for [`Self::from_raw`], but the elements need no values yet.
    pub(crate) unsafe fn zeroed(
        dtype: DType,
        first: *mut u8,
        shape: &[usize],
        strides: &[isize],
    ) -> ViewMut<'a> {
        // SAFETY: as the caller promises. All zero bits are a value of each type, and are written before anything is read.
        unsafe {
            let mut view = ViewMut::from_raw(dtype, first, shape, strides);
            if !view.values.0.has_gaps {
                ptr::write_bytes(view.values.as_mut_ptr(), 0, view.values.0.len * dtype.size());
                return view;
            }
            let mut all = Coordinates::new(shape);
            while let Some(at) = all.advance() {
                view.set(at, Scalar::zero(dtype));
            }
            view
        }
    }
}
