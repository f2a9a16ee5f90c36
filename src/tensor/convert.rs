//! Makes tensors from entries, and from tensors in other formats.

use std::ops::Range;
use std::sync::Arc;

use super::draft::Draft;
use super::entries::Duplicates;
use super::layout::check_shape;
use super::sparse::Sparse;
use super::values::{Sealed as _, try_copied};
use super::{
    Assembly, Bits, Blueprint, Coordinates, Element, Entries, Format, Indices, Scalar, Tensor,
    View, element_count,
};
use crate::error::{ErrorKind, Result, error};

impl Entries {
    /// The tensor of these entries, which lie within `shape`, with duplicates summed.
    pub fn summed(
        &mut self,
        blueprint: &Blueprint,
        shape: &[usize],
        fill: Scalar,
    ) -> Result<Tensor> {
        self.build(blueprint, shape, fill, |at, words| {
            let values = words.map(|word| Scalar::from_bits(blueprint.dtype, word));
            let sum = Scalar::sum(blueprint.dtype, values);
            sum.map(Scalar::to_bits)
                .map_err(|error| error.context(format_args!("the entries at {at:?}")))
        })
    }

    /// Like [`Self::summed`], but `join` gives the value of duplicates.
    fn build(
        &mut self,
        blueprint: &Blueprint,
        shape: &[usize],
        fill: Scalar,
        mut join: impl FnMut(&[usize], Duplicates<'_>) -> Result<Bits>,
    ) -> Result<Tensor> {
        check_shape(shape)?;
        let draft = Draft::new(Tensor::default(), blueprint, shape, fill);
        draft.sort(self)?;
        self.join(|at, words| {
            let mut last = None;
            let mut is_new =
                |word: &Bits| !blueprint.storage.pattern || last.replace(*word) != Some(*word);
            join(at, &mut words.filter(&mut is_new))
        })?;
        draft.build(blueprint, self).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.with_help(
                "dense and bitmap levels take memory for every coordinate; `dcsr` and `csf` do not",
            ),
            _ => error,
        })
    }
}

/// A caller's entries, with the blueprint and the fill of their tensor.
fn listed<T: Element>(
    shape: &[usize],
    format: &Format,
    entries: impl IntoIterator<Item = (impl AsRef<[usize]>, T)>,
) -> Result<(Entries, Blueprint, Scalar)> {
    check_shape(shape)?;
    let blueprint = Blueprint::new(T::DTYPE, &format.or(Format::csf), shape.len())?;
    let fill = format.fill_as(T::DTYPE)?.unwrap_or(Scalar::zero(T::DTYPE));
    let mut list = Entries::default();
    list.clear(shape.len(), T::DTYPE);
    for (number, (at, value)) in entries.into_iter().enumerate() {
        let at = at.as_ref();
        if at.len() != shape.len() || at.iter().zip(shape).any(|(at, extent)| at >= extent) {
            return Err(error!(
                OutOfRange,
                "entry {number} is at {at:?}, outside the shape {shape:?}"
            ));
        }
        list.push(at, value.pack())?;
    }
    Ok((list, blueprint, fill))
}

impl Tensor {
    /// Builds a tensor from coordinates and values, in any order. Duplicates are summed, except in a
    /// pattern, and a sum that does not fit `T` is an error. The elements that are not listed are the
    /// format's fill, or 0. Open levels are compressed.
    ///
    /// ```
    /// use redpoll::{Format, Tensor};
    ///
    /// let entries = [([1, 0], 5.0), ([0, 1], 1.0), ([1, 0], 2.0)];
    /// let matrix = Tensor::from_entries(&[2, 2], &Format::csr(), entries)?;
    /// assert_eq!(matrix.to_vec::<f64>()?, [0.0, 1.0, 7.0, 0.0]);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn from_entries<T: Element>(
        shape: &[usize],
        format: &Format,
        entries: impl IntoIterator<Item = (impl AsRef<[usize]>, T)>,
    ) -> Result<Tensor> {
        let (mut list, blueprint, fill) = listed(shape, format, entries)?;
        list.summed(&blueprint, shape, fill)
    }

    /// Like [`from_entries`](Self::from_entries), but `combine` joins duplicates, in the order given.
    pub fn from_entries_with<T: Element>(
        shape: &[usize],
        format: &Format,
        entries: impl IntoIterator<Item = (impl AsRef<[usize]>, T)>,
        mut combine: impl FnMut(T, T) -> T,
    ) -> Result<Tensor> {
        let (mut list, blueprint, fill) = listed(shape, format, entries)?;
        list.build(&blueprint, shape, fill, |_, words| {
            Ok(words.map(T::unpack).reduce(&mut combine).unwrap_or_default().pack())
        })
    }

    /// See [`View::block`].
    pub fn block(&self, axis: usize, coordinates: Range<usize>) -> Result<Tensor> {
        self.view().block(axis, coordinates)
    }

    /// See [`View::to_format`].
    pub fn to_format(&self, format: &Format) -> Result<Tensor> {
        self.view().to_format(format)
    }
}

impl View<'_> {
    /// A copy. That of a sparse tensor has the very same type and entries.
    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        let Some(sparse) = &self.sparse else { return self.to_dense() };
        let arrays = sparse.arrays.iter().map(Indices::copied).collect::<Result<_>>()?;
        let mut copy = Sparse { ty: sparse.ty.clone(), arrays, words: Vec::new(), stamp: 0 };
        copy.seal(self.shape(), sparse.words[0]);
        let values = super::for_dtype!(self.dtype(), T => T::wrap(try_copied(self.data::<T>()?)?));
        Ok(Tensor::assemble(Arc::new(self.layout.clone()), Arc::new(values), Some(Arc::new(copy))))
    }

    /// Copies the part that has some coordinates along an axis, as a [rank](crate::manual::ranks) takes it. A sparse tensor keeps its format.
    pub fn block(&self, axis: usize, coordinates: Range<usize>) -> Result<Tensor> {
        let mut part = self.clone();
        let fits = |extent: &&mut usize| {
            coordinates.start <= coordinates.end && coordinates.end <= **extent
        };
        let extent = part.layout.shape.get_mut(axis).filter(fits).ok_or_else(|| {
            error!(
                OutOfRange,
                "the shape {:?} has no coordinates {coordinates:?} along axis {axis}",
                self.shape()
            )
        })?;
        *extent = coordinates.len();
        let Some(fill) = self.fill() else {
            if part.shape().contains(&0) {
                return Tensor::zeros(self.dtype(), part.shape());
            }
            part.layout.offset = part
                .layout
                .offset
                .wrapping_add_signed(part.layout.strides[axis] * coordinates.start as isize);
            return part.to_dense();
        };
        let (mut entries, mut walk, mut moved) =
            (Entries::default(), self.walk(), self.shape().to_vec());
        entries.clear(moved.len(), self.dtype());
        while let Some((at, value)) = walk.advance() {
            if coordinates.contains(&at[axis]) {
                moved.copy_from_slice(at);
                moved[axis] -= coordinates.start;
                entries.push(&moved, value.to_bits())?;
            }
        }
        entries.summed(
            &Blueprint::new(self.dtype(), &self.format(), moved.len())?,
            part.shape(),
            fill,
        )
    }

    /// Copies the tensor into another format, leaving out the elements that equal the fill.
    ///
    /// Every element keeps its value. With another fill, the gaps therefore become entries.
    pub fn to_format(&self, format: &Format) -> Result<Tensor> {
        let (dtype, shape) = (self.dtype(), self.shape());
        let blueprint = Blueprint::new(dtype, &format.or(|| self.format()), shape.len())?;
        let fill = format.fill_as(dtype)?.filter(|_| !blueprint.storage.is_dense());
        let fill = fill.or(self.fill()).unwrap_or(Scalar::zero(dtype));
        if blueprint.storage.is_dense() && blueprint.storage.axes().is_sorted() {
            return self.to_dense();
        }
        let keeps = |value: Scalar| blueprint.storage.is_dense() || !value.is_like(fill);
        if self.fill() == Some(fill.as_fill())
            && (0..self.values.len()).all(|at| keeps(self.values.get(at)))
        {
            let mut result = Tensor::default();
            Assembly::default().convert(self, &blueprint, &mut result)?;
            return Ok(result);
        }
        let mut entries = Entries::default();
        entries.collect(self, keeps)?;
        if let Some(old) = self.fill().filter(|old| !old.is_like(fill)) {
            let words = element_count(&[element_count(shape)?, entries.table.width()])?;
            super::allowance::reserve(&mut entries.table.words, words).map_err(|error| {
                error.context(format_args!("storing every gap of shape {shape:?}"))
            })?;
            let mut all = Coordinates::new(shape);
            while let Some(at) = all.advance() {
                if self.stored(at).is_none() {
                    entries.push(at, old.to_bits())?;
                }
            }
        }
        entries.summed(&blueprint, shape, fill)
    }
}
