//! Views of `ndarray`'s arrays, and the reverse. Nothing is copied.

use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, Dimension, IxDyn, ShapeBuilder};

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

/// The gaps may be borrowed by someone else, so no slice can span them.
fn has_gaps() -> Error {
    error!(Unsupported, "the view has gaps between its elements")
        .help("use `View::strided` or `ViewMut::strided` on the whole array's slice")
}

/// Needs the feature `ndarray`. The axes may be permuted, reversed or broadcast, but the elements must have no gaps.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for View<'a> {
    type Error = Error;

    fn try_from(mut array: ArrayView<'a, T, D>) -> Result<View<'a>> {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        if array.is_empty() {
            return View::new::<T>(&[], &shape);
        }
        (0..shape.len())
            .filter(|&axis| strides[axis] == 0)
            .for_each(|axis| array.collapse_axis(ndarray::Axis(axis), 0));
        View::strided(
            array.to_slice_memory_order().ok_or_else(has_gaps)?,
            &shape,
            &strides,
            offset(&shape, &strides),
        )
    }
}

/// Needs the feature `ndarray`. The axes may be permuted or reversed, but the elements must have no gaps.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for ViewMut<'a> {
    type Error = Error;

    fn try_from(array: ArrayViewMut<'a, T, D>) -> Result<ViewMut<'a>> {
        let (shape, strides) = (array.shape().to_vec(), array.strides().to_vec());
        if array.is_empty() {
            return ViewMut::new::<T>(&mut [], &shape);
        }
        ViewMut::strided(
            array.into_slice_memory_order().ok_or_else(has_gaps)?,
            &shape,
            &strides,
            offset(&shape, &strides),
        )
    }
}

/// Needs the feature `ndarray`. The view must be dense, and hold `T`.
impl<'a, T: Element> TryFrom<View<'a>> for ArrayViewD<'a, T> {
    type Error = Error;

    fn try_from(view: View<'a>) -> Result<ArrayViewD<'a, T>> {
        if view.is_sparse() {
            return Err(error!(Unsupported, "a sparse tensor has no strides")
                .help("convert it with `to_format(&Format::dense())`"));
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
