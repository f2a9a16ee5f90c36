//! Tensors that borrow the caller's memory.

use super::slice::{Slice, SliceMut};
use std::sync::Arc;

use smallvec::SmallVec;

use super::layout::{Layout, check_shape};
use super::sparse::Sparse;
use super::values::{try_copied, try_filled};
use super::walk::Walk;
use super::{
    Coordinates, DType, Element, Format, Indices, Key, Scalar, SparseIndex, Tensor, element_count,
};
use crate::error::{Result, error};

/// A read-only tensor over borrowed memory, dense with any strides or in any [`Format`].
///
/// ```
/// use redpoll::View;
///
/// let data = [1.0, 2.0, 3.0];
/// let reversed = View::strided(&data, &[3], &[-1], 2)?;
/// assert_eq!(reversed.to_vec::<f64>()?, [3.0, 2.0, 1.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct View<'a> {
    pub(super) key: Key,
    pub(super) layout: Layout,
    pub(super) values: Slice<'a>,
    pub(super) sparse: Option<Arc<Sparse<'a>>>,
}

/// One stored element. See [`View::entries`].
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    coordinates: SmallVec<[usize; 4]>,
    value: Scalar,
}

impl Entry {
    /// Where it is, by axis.
    pub fn coordinates(&self) -> &[usize] {
        &self.coordinates
    }

    /// What it holds.
    pub fn value(&self) -> Scalar {
        self.value
    }
}

/// Validates a user's arrays. If all levels are dense, the layout alone says where the values are.
pub(super) fn structure<'a>(
    shape: &[usize],
    format: &Format,
    arrays: Vec<Indices<'a>>,
    values: Slice<'_>,
) -> Result<(Layout, Option<Arc<Sparse<'a>>>)> {
    check_shape(shape)?;
    let (storage, dtype) = (format.storage(shape.len())?, values.dtype());
    let mut layout = Layout::row_major(&[]);
    layout.arrange(shape, storage.axes());
    let fill = format.fill_as(dtype)?.unwrap_or(Scalar::zero(dtype)).as_fill();
    let sparse = Sparse::new(shape, storage, fill, arrays, values.len())?;
    Ok((layout, (!sparse.ty.storage.is_dense()).then(|| Arc::new(sparse))))
}

impl<'a> View<'a> {
    pub(super) fn from_parts(
        values: Slice<'a>,
        layout: Layout,
        sparse: Option<Arc<Sparse<'a>>>,
    ) -> Self {
        let (dtype, rank) = (values.dtype(), layout.shape.len());
        let key = if sparse.is_some() {
            Key::sparse(dtype, rank)
        } else {
            Key::dense(dtype, rank, layout.unit_axis())
        };
        View { key, layout, values, sparse }
    }

    pub(super) fn dense(values: Slice<'a>, layout: Layout) -> Self {
        View::from_parts(values, layout, None)
    }

    /// Views all of `data` in row-major order.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Ok(View::dense(Slice::new(data), Layout::contiguous(shape, data.len())?))
    }

    /// Views `data` with strides that count elements and may be zero or negative. `offset` is
    /// the position in `data` of the element whose coordinates are all 0.
    pub fn strided<T: Element>(
        data: &'a [T],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        Ok(View::dense(Slice::new(data), Layout::strided(shape, strides, offset, data.len())?))
    }

    /// Views a tensor in any format. `arrays` are the index arrays of its levels, outermost first,
    /// as [the manual](crate::manual::formats) lists them. They are validated here, once.
    ///
    /// The fill is the format's, or 0. For a pattern, `data` is empty and only gives the type.
    ///
    /// ```
    /// use redpoll::{Format, View};
    ///
    /// let (rows, columns) = ([0u32, 1], [1u32, 0]);
    /// let format = Format::coo().fill(9);
    /// let matrix = View::sparse(&[2, 2], &format, [(&rows).into(), (&columns).into()], &[5, 6])?;
    /// assert_eq!(matrix.to_vec::<i32>()?, [9, 5, 6, 9]);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn sparse<T: Element>(
        shape: &[usize],
        format: &Format,
        arrays: impl IntoIterator<Item = Indices<'a>>,
        data: &'a [T],
    ) -> Result<Self> {
        let (layout, sparse) =
            structure(shape, format, arrays.into_iter().collect(), Slice::new(data))?;
        Ok(View::from_parts(Slice::new(data), layout, sparse))
    }

    /// [`View::sparse`] for compressed sparse rows, with the arrays named as in SciPy. The columns
    /// of each row must strictly increase.
    pub fn csr<T: Element, P: SparseIndex, I: SparseIndex>(
        shape: [usize; 2],
        indptr: &'a [P],
        indices: &'a [I],
        data: &'a [T],
    ) -> Result<Self> {
        View::sparse(&shape, &Format::csr(), [indptr.into(), indices.into()], data)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.key.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Whether some elements may be unstored.
    pub fn is_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    /// The levels, their order, and whether this is a pattern. Two compressed levels are
    /// [`Format::dcsr`], and more are [`Format::csf`].
    pub fn format(&self) -> Format {
        match self.sparse.as_ref().map(|sparse| &sparse.ty.storage) {
            Some(storage) if storage.pattern => storage.outline().pattern(),
            Some(storage) => storage.outline(),
            None => Format::dense(),
        }
    }

    /// The value of the unstored elements of a sparse tensor.
    pub fn fill(&self) -> Option<Scalar> {
        Some(self.sparse.as_ref()?.ty.fill)
    }

    /// The index arrays of the levels, as [`View::sparse`] takes them.
    pub fn indices(&self) -> &[Indices<'a>] {
        self.sparse.as_ref().map_or(&[], |sparse| &sparse.arrays)
    }

    /// The array of values, in the order of storage. `T` must be the element type. A view of another crate's array has none
    /// if there are gaps between its elements.
    pub fn data<T: Element>(&self) -> Result<&'a [T]> {
        self.check_type::<T>()?;
        self.values.typed().ok_or_else(|| {
            error!(Unsupported, "the gaps between the view's elements are not its own")
                .with_help("use `to_vec`")
        })
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        if T::DTYPE == self.dtype() {
            Ok(())
        } else {
            Err(error!(Type, "the tensor holds {}, not {}", self.dtype(), T::DTYPE))
        }
    }

    /// The elements of a dense row-major tensor of `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        let span = self.span::<T>()?;
        Ok(&self.data()?[span])
    }

    /// Where those are among the values.
    pub(super) fn span<T: Element>(&self) -> Result<std::ops::Range<usize>> {
        self.check_type::<T>()?;
        if !self.is_contiguous() {
            return Err(
                error!(Type, "the tensor is not dense and row-major").with_help("use `to_vec`")
            );
        }
        Ok(self.layout.offset..self.layout.offset + element_count(self.shape())?)
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        !self.is_sparse() && self.layout.is_row_major()
    }

    /// For a dense tensor, how many elements of [`data`](Self::data) lie between neighbours along each axis.
    pub fn strides(&self) -> Option<&[isize]> {
        (!self.is_sparse()).then_some(&self.layout.strides)
    }

    /// The position in [`data`](Self::data) of a dense tensor's element whose coordinates are all 0.
    pub fn offset(&self) -> usize {
        self.layout.offset
    }

    /// The stored elements, in the order of the levels. Those of a band, a block or a dense level
    /// are all stored, even where they equal the fill.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let mut walk = self.walk();
        std::iter::from_fn(move || {
            walk.advance().map(|(at, value)| Entry { coordinates: at.into(), value })
        })
    }

    pub(crate) fn walk(&self) -> Walk<'_> {
        Walk::new(self)
    }

    /// The element at these coordinates, or `None` if they lie outside the shape.
    pub fn get(&self, coordinates: &[usize]) -> Option<Scalar> {
        self.layout.contains(coordinates).then(|| self.stored(coordinates).or(self.fill()))?
    }

    #[inline]
    pub(super) fn value(&self, position: usize) -> Scalar {
        match &self.sparse {
            Some(sparse) if sparse.ty.storage.pattern => Scalar::from_int(self.dtype(), 1),
            _ => self.values.get(position),
        }
    }

    /// The element at coordinates within the shape, unless it is unstored.
    pub(crate) fn stored(&self, coordinates: &[usize]) -> Option<Scalar> {
        Some(self.value(match &self.sparse {
            Some(sparse) => sparse.locate(self.shape(), coordinates)?,
            None => self.layout.position(coordinates),
        }))
    }

    /// Where an element is among the values of a sparse tensor, if it is stored.
    pub(crate) fn position(&self, coordinates: &[usize]) -> Option<usize> {
        self.sparse.as_ref()?.locate(self.shape(), coordinates)
    }

    /// A number that only sparse tensors with the very same index arrays share.
    pub(crate) fn stamp(&self) -> Option<u64> {
        Some(self.sparse.as_ref()?.stamp)
    }

    /// The axis of a sparse tensor's first level.
    pub(crate) fn outermost_axis(&self) -> usize {
        self.sparse.as_ref().map_or(0, |sparse| sparse.ty.storage.tiers[0].axis)
    }

    /// The number of positions in a sparse tensor's last level.
    pub(crate) fn positions(&self) -> usize {
        self.sparse.as_ref().map_or(0, |sparse| sparse.words[0])
    }

    /// The entries under these coordinates of a sparse tensor's outermost levels. There are none out of range.
    pub(crate) fn fibre(&self, above: &[usize]) -> std::ops::Range<usize> {
        self.sparse
            .as_ref()
            .and_then(|sparse| sparse.fibre(self.shape(), above))
            .unwrap_or_default()
    }

    /// The coordinate of an entry, in a level that lists them.
    pub(crate) fn coordinate(&self, depth: usize, entry: usize) -> usize {
        let level = self.sparse.as_ref().expect("the tensor is sparse").level(self.shape(), depth);
        level.tier.level.kind().entry(level, &(0..0), entry).coordinates.start
    }

    /// The coordinate of the outermost level before which `part` in `parts` of a sparse tensor's
    /// entries lie.
    pub(crate) fn quantile(&self, part: usize, parts: usize) -> Option<usize> {
        Some(self.sparse.as_ref()?.quantile(self.shape(), part, parts))
    }

    /// Copies all elements in row-major order. `T` must be the element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        if self.is_contiguous() {
            return try_copied(self.as_slice()?);
        }
        let mut values = try_filled(element_count(self.shape())?)?;
        if let (Some([.., stride]), [outer @ .., width @ (1..)]) = (self.strides(), self.shape()) {
            let mut rows = Coordinates::new(outer);
            for row in values.chunks_mut(*width) {
                let first = self.layout.position(rows.advance().unwrap_or_default());
                let element =
                    |at: usize| self.values.read(first.wrapping_add_signed(at as isize * stride));
                row.iter_mut().enumerate().for_each(|(at, value)| *value = element(at));
            }
            return Ok(values);
        }
        if let Some(fill) = self.fill() {
            values.fill(fill.to_element::<T>());
        }
        let (layout, mut walk) = (Layout::row_major(self.shape()), self.walk());
        while let Some((at, value)) = walk.advance() {
            values[layout.position(at)] = value.to_element::<T>();
        }
        Ok(values)
    }

    /// Copies the elements into a dense row-major tensor.
    pub(crate) fn to_dense(&self) -> Result<Tensor> {
        super::for_dtype!(self.dtype(), T => Tensor::new(self.to_vec::<T>()?, self.shape()))
    }
}

impl PartialEq for View<'_> {
    /// Whether the types, the shapes and all elements are equal, whatever the formats. NaN equals nothing.
    fn eq(&self, other: &Self) -> bool {
        let equal = |a: Option<Scalar>, b: Option<Scalar>| {
            a.zip(b).is_some_and(|(a, b)| a.same_number(b) && !a.is_nan())
        };
        let is_in =
            |all: &View<'_>, entry: &Entry| equal(all.get(&entry.coordinates), Some(entry.value));
        let unshared = || other.entries().filter(|entry| self.stored(&entry.coordinates).is_none());
        let have_no_common_gap = || {
            element_count(self.shape())
                .is_ok_and(|count| count == self.entries().count() + unshared().count())
        };
        (self.dtype(), self.shape()) == (other.dtype(), other.shape())
            && self.entries().all(|entry| is_in(other, &entry))
            && (!self.is_sparse()
                || unshared().all(|entry| is_in(self, &entry))
                    && (equal(self.fill(), other.fill()) || have_no_common_gap()))
    }
}

/// A dense tensor over borrowed memory that a kernel may write to.
///
/// ```
/// let mut pairs = [0; 4];
/// let mut firsts = redpoll::ViewMut::strided(&mut pairs, &[2], &[2], 0)?;
/// redpoll::Jit::new()?.kernel("y[i] = 2 * x[i]")?.run(&[1, 2], &mut firsts)?;
/// # drop(firsts);
/// assert_eq!(pairs, [2, 0, 4, 0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
pub struct ViewMut<'a> {
    pub(super) key: Key,
    pub(super) layout: Layout,
    pub(super) values: SliceMut<'a>,
}

impl<'a> ViewMut<'a> {
    pub(super) fn dense(values: SliceMut<'a>, layout: Layout) -> Self {
        let key = Key::dense(values.as_slice().dtype(), layout.shape.len(), layout.unit_axis());
        ViewMut { key, layout, values }
    }

    /// Views all of `data` in row-major order.
    pub fn new<T: Element>(data: &'a mut [T], shape: &[usize]) -> Result<Self> {
        let layout = Layout::contiguous(shape, data.len())?;
        Ok(ViewMut::dense(SliceMut::new(data), layout))
    }

    /// Like [`View::strided`], but no two coordinates may share an element.
    pub fn strided<T: Element>(
        data: &'a mut [T],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        let layout = Layout::strided(shape, strides, offset, data.len())?;
        layout.check_distinct()?;
        Ok(ViewMut::dense(SliceMut::new(data), layout))
    }

    /// The same elements, read-only.
    pub fn view(&self) -> View<'_> {
        View::dense(self.values.as_slice(), self.layout.clone())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.key.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The elements of a row-major view of `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        let span = self.view().span::<T>()?;
        self.view().data::<T>()?;
        Ok(&mut self.values.reborrow().typed().unwrap_or_default()[span])
    }

    /// The bytes of all its values, unless those are `bool`.
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.values.reborrow().bytes()
    }

    pub(crate) fn reborrow(&mut self) -> ViewMut<'_> {
        ViewMut { key: self.key, layout: self.layout.clone(), values: self.values.reborrow() }
    }

    /// Stores a value of the view's type at coordinates within its shape.
    pub(crate) fn set(&mut self, coordinates: &[usize], value: Scalar) {
        self.values.set(self.layout.position(coordinates), value);
    }

    /// Sets every element from its coordinates.
    pub(crate) fn fill_with(&mut self, mut value: impl FnMut(&[usize]) -> Scalar) {
        let shape = self.layout.shape.clone();
        let mut coordinates = Coordinates::new(&shape);
        while let Some(at) = coordinates.advance() {
            self.set(at, value(at));
        }
    }
}
