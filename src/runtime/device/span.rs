//! Elements in the host's memory, and their copies to and from a block, in which they have no gaps.

use std::ptr;

use smallvec::SmallVec;

use super::hardware::{Block, Hardware};
use crate::error::Result;
use crate::tensor::{DType, Tensor, View, ViewMut, element_count};

#[derive(Clone)]
pub(super) struct Span {
    pub dtype: DType,
    /// The address of the element whose coordinates are all 0.
    pub first: usize,
    /// The axes are in the order in which they nest in the block.
    pub shape: SmallVec<[usize; 4]>,
    strides: SmallVec<[isize; 4]>,
}

impl Span {
    /// An axis that repeats one element has only that.
    pub fn new(dtype: DType, first: usize, shape: &[usize], strides: &[isize]) -> Span {
        let extent =
            |(&extent, &stride): (&usize, &isize)| if stride == 0 { extent.min(1) } else { extent };
        Span {
            dtype,
            first,
            shape: shape.iter().zip(strides).map(extent).collect(),
            strides: strides.into(),
        }
    }

    pub fn flat(dtype: DType, first: usize, len: usize) -> Span {
        Span::new(dtype, first, &[len], &[1])
    }

    /// The elements of a row-major tensor.
    pub fn of(tensor: &Tensor) -> Span {
        Span::flat(tensor.dtype(), tensor.descriptor().data, tensor.bytes() / tensor.dtype().size())
    }

    pub fn bytes(&self) -> Result<usize> {
        Ok(element_count(&self.shape)?.saturating_mul(self.dtype.size()))
    }

    /// # Safety
    /// Its elements have values, which nothing changes for `'a`.
    unsafe fn view<'a>(&self) -> View<'a> {
        // SAFETY: as the caller promises.
        unsafe {
            View::from_raw(
                self.dtype,
                ptr::with_exposed_provenance(self.first),
                &self.shape,
                &self.strides,
            )
        }
    }

    fn is_packed(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|axis| *axis.0 != 1);
        axes.try_fold(1, |packed, (&extent, &stride)| {
            (stride == packed).then(|| packed * extent as isize)
        })
        .is_some()
    }

    /// # Safety
    /// Its elements have values, and the block has room for them.
    pub unsafe fn upload(&self, hardware: &Hardware, block: &Block) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self.bytes()? {
                0 => Ok(()),
                bytes if self.is_packed() => hardware.driver()?.write(
                    block.memory,
                    ptr::with_exposed_provenance(self.first),
                    bytes,
                ),
                _ => Span::of(&self.view().to_dense()?).upload(hardware, block),
            }
        }
    }

    /// # Safety
    /// Nothing else uses its elements meanwhile, and the block has as many.
    pub unsafe fn download(&self, hardware: &Hardware, block: &Block) -> Result<()> {
        let (bytes, first) = (self.bytes()?, ptr::with_exposed_provenance_mut::<u8>(self.first));
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: as the caller promises.
        unsafe {
            if !self.is_packed() {
                let packed = Tensor::zeros(self.dtype, &self.shape)?;
                Span::of(&packed).download(hardware, block)?;
                let (packed, mut all) = (
                    packed.view(),
                    ViewMut::from_raw(self.dtype, first, &self.shape, &self.strides),
                );
                all.fill_with(|at| packed.stored(at).expect("it is dense"));
                return Ok(());
            }
            if self.dtype != DType::Bool {
                return hardware.driver()?.read(block.memory, first, bytes);
            }
            // What no kernel has written may be any byte.
            ptr::write_bytes(first, 0, bytes);
            let result = hardware.driver()?.read(block.memory, first, bytes);
            std::slice::from_raw_parts_mut(first, bytes)
                .iter_mut()
                .for_each(|byte| *byte = u8::from(*byte != 0));
            result
        }
    }
}
