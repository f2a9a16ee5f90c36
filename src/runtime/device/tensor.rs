//! Tensors that stay on a device between calls.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Device;
use super::hardware::Block;
use super::span::Span;
use crate::error::Result;
use crate::tensor::{
    DType, Descriptor, Element, IndexWidth, Input, Key, Outline, Passing, Sink, Source, SparseType,
    Tensor, View, ViewMut, element_count,
};

/// A tensor that stays on a [`Device`] between calls. See [the manual](crate::manual::devices).
///
/// It is an input, an output or in-out wherever a [`Tensor`] is. Cloning is cheap: clones share memory until one is written.
#[derive(Clone)]
pub struct DeviceTensor {
    device: Device,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Dense(Arc<Dense>),
    /// What the host must have too, such as a scalar or a sparse tensor. Each array is copied when the device first needs it.
    Both(Tensor, Arc<Mutex<Vec<Option<Arc<Block>>>>>),
}

/// Row-major elements.
struct Dense {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    block: Arc<Block>,
    copy: OnceLock<Tensor>,
}

impl Dense {
    /// Its elements have any values.
    fn new(device: Device, dtype: DType, shape: &[usize]) -> Result<Dense> {
        let block =
            Arc::new(device.hardware.allocate(element_count(shape)?.saturating_mul(dtype.size()))?);
        let stride = |axis: usize| {
            shape[axis + 1..]
                .iter()
                .fold(1isize, |all, &extent| all.wrapping_mul(extent.max(1) as isize))
        };
        Ok(Dense {
            dtype,
            shape: shape.into(),
            strides: (0..shape.len()).map(stride).collect(),
            block,
            copy: OnceLock::new(),
        })
    }

    fn span(&self, first: usize) -> Span {
        Span::new(self.dtype, first, &self.shape, &self.strides)
    }

    fn describe(&self) -> Descriptor {
        let (key, [shape, strides]) = (
            Key::row_major(self.dtype, self.shape.len()),
            [self.shape.as_ptr().expose_provenance(), self.strides.as_ptr().expose_provenance()],
        );
        Descriptor {
            key,
            current: key,
            data: 0,
            first_extent: self.shape[0],
            shape,
            strides,
            arrays: 0,
        }
    }
}

impl Device {
    /// Copies a tensor to the device, dense or sparse.
    pub fn upload(&self, input: &(impl Input + ?Sized)) -> Result<DeviceTensor> {
        let other = input.as_resident().and_then(|any| any.downcast_ref::<DeviceTensor>());
        let host = other.map(DeviceTensor::on_host).transpose()?.or(input.as_owned());
        let (view, is_packed) = (input.as_view(), input.describe().key.packing().is_some());
        if view.is_sparse() || view.shape().is_empty() {
            let tensor = DeviceTensor::lazy(
                *self,
                host.map_or_else(|| view.to_tensor(), |host| Ok(host.clone()))?,
            );
            return tensor.upload_arrays().map(|()| tensor);
        }
        let copy = (is_packed || !view.is_contiguous()).then(|| input.to_tensor()).transpose()?;
        let view = copy.as_ref().map_or(view, Tensor::view);
        let dense = Dense::new(*self, view.dtype(), view.shape())?;
        // SAFETY: the view is row-major, and has this shape.
        unsafe { dense.span(view.describe().data).upload(self.hardware, &dense.block) }?;
        Ok(DeviceTensor { device: *self, contents: Contents::Dense(Arc::new(dense)) })
    }
}

impl DeviceTensor {
    /// An empty tensor, to pass as an output.
    pub fn new(device: Device) -> DeviceTensor {
        DeviceTensor::lazy(device, Tensor::default())
    }

    /// One that is copied when a kernel first needs it.
    pub(crate) fn lazy(device: Device, tensor: Tensor) -> DeviceTensor {
        DeviceTensor { device, contents: Contents::Both(tensor, Arc::default()) }
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.describe().key.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.contents {
            Contents::Dense(dense) => &dense.shape,
            Contents::Both(tensor, _) => tensor.shape(),
        }
    }

    /// Waits for the device, and copies the tensor to the host.
    pub fn download(&self) -> Result<Tensor> {
        let dense = match &self.contents {
            Contents::Dense(dense) if dense.copy.get().is_none() => dense,
            _ => return self.on_host().cloned(),
        };
        let tensor = Tensor::zeros(dense.dtype, &dense.shape)?;
        // SAFETY: the tensor is new, and has this shape.
        unsafe { Span::of(&tensor).download(self.device.hardware, &dense.block) }.map(|()| tensor)
    }

    /// Like [`download`](Self::download), and then [`Tensor::to_vec`].
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.download()?.into_vec()
    }

    /// A copy on the host, which lasts until the tensor is written.
    pub(crate) fn on_host(&self) -> Result<&Tensor> {
        match &self.contents {
            Contents::Both(tensor, _) => Ok(tensor),
            Contents::Dense(dense) => match dense.copy.get() {
                Some(copy) => Ok(copy),
                None => self.download().map(|copy| dense.copy.get_or_init(|| copy)),
            },
        }
    }

    pub(super) fn has_copy(&self) -> bool {
        !matches!(&self.contents, Contents::Dense(dense) if dense.copy.get().is_none())
    }

    /// Its elements, if they are on the device alone.
    pub(super) fn block(&self) -> Option<&Arc<Block>> {
        if let Contents::Dense(dense) = &self.contents { Some(&dense.block) } else { None }
    }

    /// The copy of one of the host's arrays.
    pub(super) fn kept_block(
        &self,
        part: usize,
        copy: impl FnOnce() -> Result<Arc<Block>>,
    ) -> Result<Arc<Block>> {
        let Contents::Both(_, blocks) = &self.contents else { return copy() };
        let mut blocks = blocks.lock();
        let count = blocks.len().max(part + 1);
        blocks.resize(count, None);
        let block = blocks[part].take().map_or_else(copy, Ok)?;
        Ok(blocks[part].insert(block).clone())
    }

    fn upload_arrays(&self) -> Result<()> {
        let (tensor, hardware) = (self.on_host()?, self.device.hardware);
        let view = tensor.view();
        let values = (view.format() != view.format().pattern())
            .then(|| Span::flat(view.dtype(), tensor.descriptor().data, view.positions()));
        let indices = view.indices().iter().map(|array| {
            Some(Span::flat(
                if array.width() == IndexWidth::Bits32 { DType::U32 } else { DType::I64 },
                array.address(),
                array.len(),
            ))
        });
        for (part, span) in
            [values].into_iter().chain(indices).enumerate().filter(|_| view.is_sparse())
        {
            let Some(span) = span else { continue };
            self.kept_block(part, || {
                let block = hardware.allocate(span.bytes()?)?;
                // SAFETY: it is an array of the tensor, and the block has its size.
                unsafe { span.upload(hardware, &block) }.map(|()| Arc::new(block))
            })?;
        }
        Ok(())
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({} {:?} on {})", self.dtype(), self.shape(), self.device)
    }
}

impl Source for DeviceTensor {
    fn describe(&self) -> Descriptor {
        let descriptor = match &self.contents {
            Contents::Dense(dense) => dense.describe(),
            Contents::Both(tensor, _) => tensor.describe(),
        };
        Descriptor { key: descriptor.key.resident(), ..descriptor }
    }

    /// It is empty if the device fails. Whoever reads elements asks [`DeviceTensor::on_host`] first.
    fn as_view(&self) -> View<'_> {
        self.on_host().map_or_else(|_| (&[] as &[f64]).as_view(), Tensor::view)
    }

    fn outline(&self) -> Outline {
        match &self.contents {
            Contents::Both(tensor, _) => tensor.outline(),
            Contents::Dense(dense) => Outline {
                shape: SmallVec::from_slice(&dense.shape),
                strides: Some(SmallVec::from_slice(&dense.strides)),
                stored: element_count(&dense.shape).unwrap_or(0),
            },
        }
    }

    fn sparse_type(&self) -> Option<&SparseType> {
        if let Contents::Both(tensor, _) = &self.contents { tensor.sparse_type() } else { None }
    }

    fn to_tensor(&self) -> Result<Tensor> {
        self.on_host()?.to_tensor()
    }

    fn as_resident(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl Sink for DeviceTensor {
    fn describe_mut(&mut self) -> Result<Descriptor> {
        let (descriptor, is_writable) = match &mut self.contents {
            Contents::Dense(dense) => {
                (dense.describe(), Arc::get_mut(dense).map(|dense| dense.copy.take()).is_some())
            }
            Contents::Both(tensor, blocks) => {
                *blocks = Arc::default();
                (tensor.describe_mut()?, tensor.shape().is_empty())
            }
        };
        let current = if is_writable { descriptor.current } else { Key::NONE };
        Ok(Descriptor { key: Key::ANY_OWNED.resident(), current, ..descriptor })
    }

    fn describe_in_out(&mut self) -> Result<Descriptor> {
        match &mut self.contents {
            Contents::Dense(shared) if Arc::strong_count(shared) > 1 => {
                let (own, bytes) = (
                    Dense::new(self.device, shared.dtype, &shared.shape)?,
                    shared.span(0).bytes()?,
                );
                if bytes > 0 {
                    // SAFETY: both have this shape.
                    unsafe {
                        self.device.hardware.driver()?.copy(
                            shared.block.memory,
                            own.block.memory,
                            bytes,
                        )
                    }?;
                }
                *shared = Arc::new(own);
            }
            Contents::Dense(_) => {}
            Contents::Both(tensor, _)
                if tensor.sparse_type().is_some() || tensor.shape().is_empty() =>
            {
                tensor.make_writable()?
            }
            Contents::Both(tensor, _) => *self = self.device.upload(&*tensor)?,
        }
        Ok(Descriptor { key: self.describe().key.passed(Passing::Owned), ..self.describe_mut()? })
    }

    fn fit(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        *self = DeviceTensor::new(self.device);
        self.contents = match shape {
            [] => Contents::Both(Tensor::zeros(dtype, shape)?, Arc::default()),
            _ => Contents::Dense(Arc::new(Dense::new(self.device, dtype, shape)?)),
        };
        Ok(())
    }

    fn as_view_mut(&mut self) -> ViewMut<'_> {
        self.as_tensor().map_or_else(|| (&mut [] as &mut [f64]).as_view_mut(), Tensor::view_mut)
    }

    fn as_tensor(&mut self) -> Option<&mut Tensor> {
        *self = DeviceTensor::lazy(self.device, self.download().ok()?);
        if let Contents::Both(tensor, _) = &mut self.contents { Some(tensor) } else { None }
    }

    fn as_resident(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
