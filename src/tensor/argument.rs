//! What can be passed to a kernel as one input or output. The traits are sealed.

use super::slice::{Slice, SliceMut};
use std::any::Any;
use std::ptr;

use super::layout::Layout;
use super::values::try_resize;
use super::{DType, Descriptor, Element, Key, Outline, Passing, SparseType, Tensor, View, ViewMut};
use crate::error::{Result, error};

/// One input of a kernel: a [`Tensor`], a [`DeviceTensor`](crate::DeviceTensor), a [`View`], a slice, array or `Vec` of an [`Element`]
/// type, a single element, a [`Function`](crate::Function), or a reference to any of these.
pub trait Input: Source {}

impl<T: Source + ?Sized> Input for T {}

pub trait Source {
    fn describe(&self) -> Descriptor;
    fn as_view(&self) -> View<'_>;

    fn sparse_type(&self) -> Option<&SparseType> {
        None
    }

    /// A dense, row-major copy of the elements.
    fn to_tensor(&self) -> Result<Tensor> {
        self.as_view().to_dense()
    }

    /// The argument, if it owns its elements, which can then be shared.
    fn as_owned(&self) -> Option<&Tensor> {
        None
    }

    /// Its sizes, for which no element is needed.
    fn outline(&self) -> Outline {
        self.as_view().outline()
    }

    /// The argument, if it lives on a device.
    fn as_resident(&self) -> Option<&dyn Any> {
        None
    }

    /// The argument, if it is a function and not a tensor.
    fn as_function(&self) -> Option<&dyn Any> {
        None
    }
}

impl<T: Source + ?Sized> Source for &T {
    #[inline]
    fn describe(&self) -> Descriptor {
        (**self).describe()
    }

    fn as_view(&self) -> View<'_> {
        (**self).as_view()
    }

    fn to_tensor(&self) -> Result<Tensor> {
        (**self).to_tensor()
    }

    fn sparse_type(&self) -> Option<&SparseType> {
        (**self).sparse_type()
    }

    #[inline]
    fn as_owned(&self) -> Option<&Tensor> {
        (**self).as_owned()
    }

    fn outline(&self) -> Outline {
        (**self).outline()
    }

    fn as_resident(&self) -> Option<&dyn Any> {
        (**self).as_resident()
    }

    fn as_function(&self) -> Option<&dyn Any> {
        (**self).as_function()
    }
}

impl Source for View<'_> {
    #[inline]
    fn describe(&self) -> Descriptor {
        let words = self.sparse.as_ref().map_or(&[][..], |sparse| &sparse.words);
        Descriptor::new(self.key, self.values.as_ptr(), &self.layout, words)
    }

    fn outline(&self) -> Outline {
        let stored = self.sparse.as_ref().map_or(self.values.len(), |sparse| sparse.words[0]);
        Outline { shape: self.shape().into(), strides: self.strides().map(Into::into), stored }
    }

    fn sparse_type(&self) -> Option<&SparseType> {
        Some(&self.sparse.as_ref()?.ty)
    }

    fn as_view(&self) -> View<'_> {
        self.clone()
    }
}

impl Source for Tensor {
    #[inline]
    fn describe(&self) -> Descriptor {
        self.descriptor
    }

    fn as_view(&self) -> View<'_> {
        self.view()
    }

    #[inline]
    fn as_owned(&self) -> Option<&Tensor> {
        Some(self)
    }

    fn sparse_type(&self) -> Option<&SparseType> {
        Some(&self.sparse.as_ref()?.ty)
    }
}

/// One output of a kernel, passed as `&mut`.
///
/// A [`Tensor`] takes the type, shape and format of the result, and a `Vec` its length. A
/// [`ViewMut`], a slice, an array or a single element must have the result's type and shape already.
pub trait Output: Sink {}

impl<T: Sink + ?Sized> Output for T {}

pub trait Sink {
    fn describe_mut(&mut self) -> Result<Descriptor>;

    /// Like `describe_mut`, for an argument whose elements the kernel also reads.
    #[inline]
    fn describe_in_out(&mut self) -> Result<Descriptor> {
        self.describe_mut()
    }

    /// Takes this type and shape, or says why it cannot. The type was checked when compiling.
    fn fit(&mut self, _dtype: DType, shape: &[usize]) -> Result<()> {
        match self.as_view_mut().view().shape() {
            actual if actual == shape => Ok(()),
            actual => {
                Err(error!(Extent, "the result has shape {shape:?}, but the buffer has {actual:?}"))
            }
        }
    }

    /// The elements of an argument that was fitted or described as in-out.
    fn as_view_mut(&mut self) -> ViewMut<'_>;

    /// The output, if it lives on a device.
    fn as_resident(&self) -> Option<&dyn Any> {
        None
    }

    /// The output, if it is of a kind that can be sparse.
    fn as_tensor(&mut self) -> Option<&mut Tensor> {
        None
    }
}

/// Marks an output as in-out: the kernel starts from its elements, and updates them.
///
/// It is passed among the outputs only, even if the kernel reads it.
///
/// ```
/// use redpoll::{InOut, Jit};
///
/// let axpy = Jit::new()?.kernel("y[i] += a * x[i]")?;
/// let mut y = [10.0, 20.0];
/// axpy.run((2.0, &[1.0, 2.0]), InOut(&mut y))?;
/// assert_eq!(y, [12.0, 24.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Debug)]
pub struct InOut<'a, T: ?Sized>(pub &'a mut T);

impl<T: Sink + ?Sized> Sink for InOut<'_, T> {
    #[inline]
    fn describe_mut(&mut self) -> Result<Descriptor> {
        let descriptor = self.0.describe_in_out()?;
        Ok(Descriptor { key: descriptor.key.in_out(), ..descriptor })
    }

    fn fit(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.0.fit(dtype, shape)
    }

    fn as_view_mut(&mut self) -> ViewMut<'_> {
        self.0.as_view_mut()
    }

    fn as_tensor(&mut self) -> Option<&mut Tensor> {
        self.0.as_tensor()
    }

    fn as_resident(&self) -> Option<&dyn Any> {
        Sink::as_resident(self.0)
    }
}

impl<T: Sink + ?Sized> Sink for &mut T {
    #[inline]
    fn describe_mut(&mut self) -> Result<Descriptor> {
        (**self).describe_mut()
    }

    #[inline]
    fn describe_in_out(&mut self) -> Result<Descriptor> {
        (**self).describe_in_out()
    }

    fn fit(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        (**self).fit(dtype, shape)
    }

    fn as_view_mut(&mut self) -> ViewMut<'_> {
        (**self).as_view_mut()
    }

    fn as_tensor(&mut self) -> Option<&mut Tensor> {
        (**self).as_tensor()
    }

    fn as_resident(&self) -> Option<&dyn Any> {
        Sink::as_resident(&**self)
    }
}

impl Sink for ViewMut<'_> {
    #[inline]
    fn describe_mut(&mut self) -> Result<Descriptor> {
        Ok(Descriptor::new(self.key, self.values.as_mut_ptr(), &self.layout, &[]))
    }

    fn as_view_mut(&mut self) -> ViewMut<'_> {
        self.reborrow()
    }
}

impl Sink for Tensor {
    #[inline]
    fn describe_mut(&mut self) -> Result<Descriptor> {
        // A sparse tensor's key matches no result, and a shared one gets a key that matches
        // none, so the kernel has both fitted before it writes.
        let current = if self.is_shared() { Key::NONE } else { self.descriptor.key };
        Ok(Descriptor { key: Key::ANY_OWNED, current, ..self.descriptor })
    }

    #[inline]
    fn describe_in_out(&mut self) -> Result<Descriptor> {
        self.make_writable()?;
        Ok(Descriptor { key: self.descriptor.key.passed(Passing::Owned), ..self.describe_mut()? })
    }

    fn fit(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        self.reshape(dtype, shape)
    }

    fn as_view_mut(&mut self) -> ViewMut<'_> {
        self.view_mut()
    }

    fn as_tensor(&mut self) -> Option<&mut Tensor> {
        Some(self)
    }
}

/// Implements both traits for a container that derefs to a slice.
macro_rules! vectors {
    ($([$($generics:tt)*] $type:ty { $($fit:item)? })*) => {$(
        impl<T: Element, $($generics)*> Source for $type {
            #[inline]
            fn describe(&self) -> Descriptor {
                Descriptor::flat(Key::row_major(T::DTYPE, 1), self.as_ptr().cast(), self.len())
            }

            fn as_view(&self) -> View<'_> {
                View::dense(Slice::new(self), Layout::row_major(&[self.len()]))
            }
        }

        impl<T: Element, $($generics)*> Sink for $type {
            #[inline]
            fn describe_mut(&mut self) -> Result<Descriptor> {
                let len = self.len();
                Ok(Descriptor::flat(Key::row_major(T::DTYPE, 1), self.as_mut_ptr().cast(), len))
            }

            $($fit)?

            fn as_view_mut(&mut self) -> ViewMut<'_> {
                let layout = Layout::row_major(&[self.len()]);
                ViewMut::dense(SliceMut::new(self), layout)
            }
        }
    )*};
}

vectors! {
    [] [T] {}
    [const N: usize] [T; N] {}
    [] Vec<T> {
        fn fit(&mut self, _dtype: DType, shape: &[usize]) -> Result<()> {
            try_resize(self, super::element_count(shape)?)
        }
    }
}

macro_rules! scalars {
    ($($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {$(
        impl Source for $type {
            #[inline]
            fn describe(&self) -> Descriptor {
                Descriptor::flat(Key::row_major(Self::DTYPE, 0), ptr::from_ref(self).cast(), 0)
            }

            fn as_view(&self) -> View<'_> {
                let values = Slice::new(std::slice::from_ref(self));
                View::dense(values, Layout::row_major(&[]))
            }
        }

        impl Sink for $type {
            #[inline]
            fn describe_mut(&mut self) -> Result<Descriptor> {
                Ok(Descriptor::flat(Key::row_major(Self::DTYPE, 0), ptr::from_mut(self).cast(), 0))
            }

            fn as_view_mut(&mut self) -> ViewMut<'_> {
                let values = SliceMut::new(std::slice::from_mut(self));
                ViewMut::dense(values, Layout::row_major(&[]))
            }
        }
    )*};
}

super::element_types!(scalars);
