//! Tensors that borrow the caller's memory.

use smallvec::SmallVec;

use super::layout::{Layout, check_shape};
use super::level::{IndexSlice, Level};
use super::values::{Slice, SliceMut, try_filled};
use super::{Coordinates, DType, Element, Key, Scalar, SparseIndex, Tensor, element_count};
use crate::error::{Result, error};

/// A read-only tensor over borrowed memory, dense with any strides or in CSR.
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
    /// Empty if every level is dense.
    pub(super) levels: Vec<Level<IndexSlice<'a>>>,
    /// For a sparse tensor: the number of values, then the addresses of the levels' arrays.
    pub(super) arrays: SmallVec<[usize; 3]>,
}

impl<'a> View<'a> {
    pub(super) fn dense(values: Slice<'a>, layout: Layout) -> Self {
        let key = Key::dense(values.dtype(), layout.shape.len(), layout.unit_axis());
        View { key, layout, values, levels: Vec::new(), arrays: SmallVec::new() }
    }

    /// Validates a stack of levels, of which the last is compressed.
    pub(super) fn sparse(
        shape: &[usize],
        levels: Vec<Level<IndexSlice<'a>>>,
        values: Slice<'a>,
    ) -> Result<Self> {
        check_shape(shape)?;
        let mut count = 1;
        for (level, &extent) in levels.iter().zip(shape) {
            count = level.validate(count, extent)?;
        }
        if count != values.len() {
            return Err(error!(
                Malformed,
                "data has {} entries, but indices has {count}",
                values.len()
            ));
        }
        Ok(View {
            key: Key::sparse(values.dtype(), levels.iter().map(|level| level.kind())),
            layout: Layout {
                shape: shape.into(),
                strides: shape.iter().map(|_| 1).collect(),
                offset: 0,
            },
            values,
            arrays: [count]
                .into_iter()
                .chain(levels.iter().flat_map(|level| level.addresses()))
                .collect(),
            levels,
        })
    }

    /// Views all of `data` in row-major order.
    pub fn new<T: Element>(data: &'a [T], shape: &[usize]) -> Result<Self> {
        Ok(View::dense(T::wrap_slice(data), Layout::contiguous(shape, data.len())?))
    }

    /// Views `data` with strides that count elements and may be zero or negative. `offset` is
    /// the position in `data` of the element whose coordinates are all 0.
    pub fn strided<T: Element>(
        data: &'a [T],
        shape: &[usize],
        strides: &[isize],
        offset: usize,
    ) -> Result<Self> {
        Ok(View::dense(T::wrap_slice(data), Layout::strided(shape, strides, offset, data.len())?))
    }

    /// Views a matrix in compressed sparse rows, with arrays named as in SciPy.
    ///
    /// The arrays are validated here, once. The columns of each row must strictly increase.
    pub fn csr<T: Element, P: SparseIndex, I: SparseIndex>(
        shape: [usize; 2],
        indptr: &'a [P],
        indices: &'a [I],
        data: &'a [T],
    ) -> Result<Self> {
        let columns =
            Level::Compressed { positions: P::wrap(indptr), coordinates: I::wrap(indices) };
        View::sparse(&shape, [Level::Dense, columns].into(), T::wrap_slice(data))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.key.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Whether some elements may be unstored zeros.
    pub fn is_sparse(&self) -> bool {
        !self.levels.is_empty()
    }

    /// The element at these coordinates, or `None` if they lie outside the shape.
    pub fn get(&self, coordinates: &[usize]) -> Option<Scalar> {
        (self.layout.contains(coordinates))
            .then(|| self.stored(coordinates).unwrap_or(Scalar::zero(self.dtype())))
    }

    fn level(&self, axis: usize) -> Level<IndexSlice<'a>> {
        self.levels.get(axis).copied().unwrap_or(Level::Dense)
    }

    /// The element at coordinates within the shape, unless it is unstored.
    pub(crate) fn stored(&self, coordinates: &[usize]) -> Option<Scalar> {
        let mut position = self.layout.offset;
        for (axis, &at) in coordinates.iter().enumerate() {
            position = self.level(axis).locate(position, self.layout.strides[axis], at)?;
        }
        Some(self.values.get(position))
    }

    /// Visits the stored elements in row-major order.
    pub(crate) fn for_each_stored(&self, mut visit: impl FnMut(&[usize], Scalar)) {
        if !self.shape().contains(&0) {
            self.descend(self.layout.offset, &mut Vec::new(), &mut visit);
        }
    }

    fn descend(
        &self,
        parent: usize,
        at: &mut Vec<usize>,
        visit: &mut impl FnMut(&[usize], Scalar),
    ) {
        let axis = at.len();
        let Some(&extent) = self.shape().get(axis) else {
            return visit(at, self.values.get(parent));
        };
        let level = self.level(axis);
        for entry in level.entries(parent, extent) {
            let (coordinate, position) = level.entry(parent, self.layout.strides[axis], entry);
            at.push(coordinate);
            self.descend(position, at, visit);
            at.pop();
        }
    }

    /// Copies all elements in row-major order. `T` must be the element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            return Err(error!(Type, "the tensor holds {}, not {}", self.dtype(), T::DTYPE));
        }
        let mut values = try_filled(element_count(self.shape())?)?;
        let layout = Layout::row_major(self.shape());
        self.for_each_stored(|at, value| {
            values[layout.position(at)] = T::from_word(value.to_bits())
        });
        Ok(values)
    }

    /// Copies the elements into a dense row-major tensor.
    pub fn to_dense(&self) -> Result<Tensor> {
        super::for_dtype!(self.dtype(), T => Tensor::new(self.to_vec::<T>()?, self.shape()))
    }

    /// Copies the elements that are not zero into a CSR matrix. The rank must be 2.
    pub fn to_csr(&self) -> Result<Tensor> {
        let &[rows, columns] = self.shape() else {
            return Err(error!(Type, "CSR holds matrices, but the shape is {:?}", self.shape()));
        };
        let mut entries = Vec::new();
        self.for_each_stored(|at, value| {
            if !value.is_zero() {
                entries.push((at[0], at[1], value));
            }
        });
        Tensor::from_sorted_entries(self.dtype(), Some(rows), columns, &entries)
    }
}

/// A dense tensor over borrowed memory that a kernel may write to.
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
        Ok(ViewMut::dense(T::wrap_slice_mut(data), layout))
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
        Ok(ViewMut::dense(T::wrap_slice_mut(data), layout))
    }

    /// The same elements, read-only.
    pub fn view(&self) -> View<'_> {
        View::dense(self.values.as_slice(), self.layout.clone())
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
