//! Tensors that own their memory.

use super::slice::{Slice, SliceMut};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, LazyLock};

use super::layout::Layout;
use super::sparse::Sparse;
use super::values::{Sealed, Values, try_filled};
use super::{
    DType, Descriptor, Element, Format, Indices, Key, Scalar, SparseIndex, View, ViewMut,
    element_count, for_dtype,
};
use crate::error::{Result, error};

/// A tensor that owns its elements. Cloning is cheap: clones share memory until one is written.
///
/// As an output, a `Tensor` takes the type, shape and format of the result, and keeps its memory
/// from call to call. [`Tensor::default`] is an empty one to start from.
///
/// ```
/// use redpoll::{Scalar, Tensor};
///
/// let matrix = Tensor::new(vec![1, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!(matrix.view().get(&[1, 0]), Some(Scalar::I32(4)));
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    /// Kept ready, so that a call only copies it. It points into the three allocations below.
    pub(super) descriptor: Descriptor,
    /// Contiguous, with the axes in any order.
    pub(super) layout: Arc<Layout>,
    /// There is never a weak reference, so a strong count of 1 means that no clone shares them.
    pub(super) values: Arc<Values>,
    pub(super) sparse: Option<Arc<Sparse<'static>>>,
}

// Generated code finds a descriptor in a task's slot, which is an `Option<Tensor>`.
const _: () = assert!(size_of::<Option<Tensor>>() == size_of::<Tensor>());

impl Tensor {
    /// Where its descriptor is.
    pub(crate) const DESCRIPTOR: usize = std::mem::offset_of!(Tensor, descriptor);

    pub(super) fn assemble(
        layout: Arc<Layout>,
        mut values: Arc<Values>,
        sparse: Option<Arc<Sparse<'static>>>,
    ) -> Tensor {
        let (dtype, rank) = (values.as_slice().dtype(), layout.shape.len());
        let (key, words) = match &sparse {
            Some(sparse) => (Key::sparse(dtype, rank), &sparse.words[..]),
            None => (Key::dense(dtype, rank, layout.unit_axis()), &[][..]),
        };
        let descriptor =
            Descriptor::new(key, Arc::make_mut(&mut values).as_mut_ptr(), &layout, words);
        Tensor { descriptor, layout, values, sparse }
    }

    fn dense(values: Values, layout: Layout) -> Tensor {
        Tensor::assemble(Arc::new(layout), Arc::new(values), None)
    }

    /// Takes `data` as the elements in row-major order, without a copy.
    pub fn new<T: Element>(data: Vec<T>, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::contiguous(shape, data.len())?;
        Ok(Tensor::dense(T::wrap(data), layout))
    }

    /// Takes `data` as the elements in column-major order.
    pub(crate) fn column_major<T: Element>(data: Vec<T>, shape: &[usize]) -> Result<Tensor> {
        let reversed: Vec<_> = shape.iter().rev().copied().collect();
        let mut layout = Layout::contiguous(&reversed, data.len())?;
        layout.reverse_axes();
        Ok(Tensor::dense(T::wrap(data), layout))
    }

    /// A dense tensor of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Tensor> {
        for_dtype!(dtype, T => Tensor::new(try_filled::<T>(element_count(shape)?)?, shape))
    }

    /// Like [`View::sparse`], but takes the arrays.
    pub fn sparse<T: Element>(
        shape: &[usize],
        format: &Format,
        arrays: impl IntoIterator<Item = Indices<'static>>,
        data: Vec<T>,
    ) -> Result<Tensor> {
        let (layout, sparse) =
            super::view::structure(shape, format, arrays.into_iter().collect(), Slice::new(&data))?;
        Ok(Tensor::assemble(Arc::new(layout), Arc::new(T::wrap(data)), sparse))
    }

    /// Like [`View::csr`], but takes the arrays.
    pub fn csr<T: Element, P: SparseIndex, I: SparseIndex>(
        shape: [usize; 2],
        indptr: Vec<P>,
        indices: Vec<I>,
        data: Vec<T>,
    ) -> Result<Tensor> {
        Tensor::sparse(&shape, &Format::csr(), [indptr.into(), indices.into()], data)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.descriptor.key.dtype()
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// The same for a tensor and its clones, and for no other while it lives.
    pub(crate) fn addresses(&self) -> [usize; 3] {
        [
            Arc::as_ptr(&self.layout).addr(),
            Arc::as_ptr(&self.values).addr(),
            self.sparse.as_ref().map_or(0, |sparse| Arc::as_ptr(sparse).addr()),
        ]
    }

    /// The bytes of its values and index arrays.
    pub(crate) fn bytes(&self) -> usize {
        let arrays = self.sparse.iter().flat_map(|sparse| &sparse.arrays);
        self.values.as_slice().len() * self.dtype().size()
            + arrays
                .map(|array| {
                    array.len() * if array.width() == super::IndexWidth::Bits32 { 4 } else { 8 }
                })
                .sum::<usize>()
    }

    /// The memory that it holds, with the spare room of its arrays.
    pub(crate) fn held_bytes(&self) -> usize {
        let arrays = self.sparse.iter().flat_map(|sparse| &sparse.arrays);
        self.values.held_bytes() + arrays.map(super::Indices::held_bytes).sum::<usize>()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Borrows the tensor, to read elements or convert it.
    pub fn view(&self) -> View<'_> {
        View::from_parts(self.values.as_slice(), Layout::clone(&self.layout), self.sparse.clone())
    }

    /// The elements of a dense row-major tensor of `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.check_slice::<T>()?;
        Ok(Slice::typed::<T>(self.values.as_slice()).unwrap_or_default())
    }

    /// Like [`as_slice`](Self::as_slice), but copies the elements first if a clone shares them.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        self.check_slice::<T>()?;
        self.make_writable()?;
        Ok(SliceMut::typed::<T>(self.view_mut().values).unwrap_or_default())
    }

    fn check_slice<T: Element>(&self) -> Result<()> {
        if T::DTYPE != self.dtype() {
            return Err(error!(Type, "the tensor holds {}, not {}", self.dtype(), T::DTYPE));
        }
        if self.sparse.is_some() || !self.layout.is_row_major() {
            return Err(
                error!(Type, "the tensor is not dense and row-major").with_help("use `to_vec`")
            );
        }
        Ok(())
    }

    /// Like [`to_vec`](Self::to_vec), without a copy if the tensor is dense and row-major, and no clone shares it.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        if self.check_slice::<T>().is_err() || self.is_shared() {
            return self.to_vec();
        }
        Ok(T::unwrap(Arc::unwrap_or_clone(self.values)).unwrap_or_default())
    }

    /// Copies all elements in row-major order. `T` must be the element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.view().to_vec()
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        let owners = Arc::strong_count(&self.values);
        // Reads through a clone that was just dropped must end before any write here begins.
        fence(Ordering::Acquire);
        owners > 1
    }

    /// Makes a dense tensor the only owner of its elements, which keep their values.
    #[inline]
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if self.sparse.is_none() && self.is_shared() {
            let copy = self.view().to_dense()?;
            *self = copy;
        }
        Ok(())
    }

    /// Makes the tensor writable and row-major with this type and shape, and any values.
    pub(super) fn reshape(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        match Arc::get_mut(&mut self.values) {
            Some(values) if self.descriptor.key.dtype() == dtype && self.sparse.is_none() => {
                values.resize(element_count(shape)?)?;
                *Arc::make_mut(&mut self.layout) = Layout::row_major(shape);
                self.descriptor = Descriptor::new(
                    Key::row_major(dtype, shape.len()),
                    values.as_mut_ptr(),
                    &self.layout,
                    &[],
                );
            }
            _ => *self = Tensor::zeros(dtype, shape)?,
        }
        Ok(())
    }

    /// Borrows a dense tensor for writing.
    pub(crate) fn view_mut(&mut self) -> ViewMut<'_> {
        let values = Arc::make_mut(&mut self.values);
        self.descriptor.data = values.as_mut_ptr().expose_provenance();
        ViewMut::dense(values.as_slice_mut(), Layout::clone(&self.layout))
    }
}

impl Default for Tensor {
    fn default() -> Self {
        static EMPTY: LazyLock<Tensor> =
            LazyLock::new(|| Tensor::dense(Values::F64(Vec::new()), Layout::row_major(&[0])));
        EMPTY.clone()
    }
}

impl From<Scalar> for Tensor {
    /// A tensor of rank 0.
    fn from(value: Scalar) -> Self {
        let values = for_dtype!(value.dtype(), T => T::wrap(vec![value.to_element::<T>()]));
        Tensor::dense(values, Layout::row_major(&[]))
    }
}

impl<T: Element> From<Vec<T>> for Tensor {
    /// A vector, without a copy.
    fn from(values: Vec<T>) -> Self {
        let layout = Layout::row_major(&[values.len()]);
        Tensor::dense(T::wrap(values), layout)
    }
}

impl PartialEq for Tensor {
    /// Compares as [`View`] does.
    fn eq(&self, other: &Tensor) -> bool {
        self.view() == other.view()
    }
}
