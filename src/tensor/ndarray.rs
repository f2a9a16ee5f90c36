//! Views of `ndarray`'s arrays, and the reverse. Nothing is copied.

use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, Dimension, IxDyn, ShapeBuilder};

use super::layout::check_shape;
use super::{Element, View, ViewMut};
use crate::error::{Error, Result, error};

/// How far the first element lies above the lowest address.
fn offset(shape: &[usize], strides: &[isize]) -> usize {
    let below = shape
        .iter()
        .zip(strides)
        .filter(|axis| *axis.1 < 0)
        .map(|(extent, stride)| extent.saturating_sub(1) * stride.unsigned_abs());
    if shape.contains(&0) { 0 } else { below.sum() }
}

/// Needs the feature `ndarray`. The strides may be any.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<View<'a>> {
        check_shape(array.shape())?;
        // SAFETY: the array borrows exactly those elements for `'a`.
        Ok(unsafe {
            View::from_raw(T::DTYPE, array.as_ptr().cast(), array.shape(), array.strides())
        })
    }
}

/// Needs the feature `ndarray`. The strides may be any.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    type Error = Error;

    fn try_from(mut array: ArrayViewMut<'a, T, D>) -> Result<ViewMut<'a>> {
        check_shape(array.shape())?;
        // SAFETY: the array borrows exactly those elements for `'a`, and no two are the same.
        Ok(unsafe {
            ViewMut::from_raw(T::DTYPE, array.as_mut_ptr().cast(), array.shape(), array.strides())
        })
    }
}

/// Needs the feature `ndarray`. The view must be dense, and hold `T`.
impl<'a, T: Element> TryFrom<View<'a>> for ArrayViewD<'a, T> {
    type Error = Error;

    fn try_from(view: View<'a>) -> Result<ArrayViewD<'a, T>> {
        if view.is_sparse() {
            return Err(error!(Unsupported, "a sparse tensor has no strides")
                .with_help("convert it with `to_format(&Format::dense())`"));
        }
        let (layout, data) = (&view.layout, view.data::<T>()?);
        let array = match layout.shape.contains(&0) {
            true => ArrayViewD::from_shape(IxDyn(&layout.shape), &[]),
            false => {
                let strides: Vec<_> =
                    layout.strides.iter().map(|&stride| stride as usize).collect();
                ArrayViewD::from_shape(
                    IxDyn(&layout.shape).strides(IxDyn(&strides)),
                    &data[layout.offset - offset(&layout.shape, &layout.strides)..],
                )
            }
        };
        array.map_err(|cause| error!(Unsupported, "`ndarray` refuses the layout: {cause}"))
    }
}
