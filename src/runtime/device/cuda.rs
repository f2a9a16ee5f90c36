//! The driver for CUDA. Its libraries are loaded when the devices are first listed.

use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{self, result as blas};
use cudarc::driver::DriverError;
use cudarc::driver::result::{self as cu, stream::StreamKind};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::nvrtc;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::driver::{Driver, Facts, Found, Kernels, MAX_GROUP, Memory};
use crate::backend::gpu::kernel_name;
use crate::error::{Error, Result, error};
use crate::loops::host::AxisRole;
use crate::runtime::product::{Axis, Header};
use crate::tensor::DType;

/// An object of a library.
struct Handle<T>(*mut T);

// SAFETY: any thread may use one, once it has made the context its own. That of cuBLAS is behind a lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

fn failed(DriverError(code): DriverError) -> Error {
    match code {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => error!(OutOfMemory, "CUDA is out of memory"),
        _ => error!(Device, "CUDA failed with {code:?}"),
    }
}

pub(super) fn find() -> Result<Vec<Found>> {
    // SAFETY: these only load the libraries. Any other function would panic without its own.
    let (has_driver, has_compiler, has_products) = unsafe {
        (sys::is_culib_present(), nvrtc::sys::is_culib_present(), cublas::sys::is_culib_present())
    };
    if !has_driver {
        return Err(error!(Device, "there is no CUDA driver")
            .with_help("install NVIDIA's, which has `libcuda`"));
    }
    if !has_compiler {
        return Err(error!(Device, "CUDA's compiler, NVRTC, is missing")
            .with_help("put the `libnvrtc` of CUDA 12 on the library path"));
    }
    let count = cu::init().and_then(|()| cu::device::get_count()).map_err(failed)?;
    (0..count).map(|position| found(position, has_products).map_err(failed)).collect()
}

fn found(position: i32, has_products: bool) -> Result<Found, DriverError> {
    let id = cu::device::get(position)?;
    // SAFETY: the driver has just given the device.
    let (fact, memory) = (|name| unsafe { cu::device::get_attribute(id, name) }, unsafe {
        cu::device::total_mem(id)
    }?);
    let architecture = format!(
        "sm_{}{}",
        fact(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
        fact(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?
    );
    let facts = Facts {
        name: cu::device::get_name(id)?,
        version: architecture.clone(),
        is_gpu: true,
        has_f64: true,
        has_products,
        memory,
        largest_block: memory,
        shared_bytes: fact(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)? as usize,
        largest_group: MAX_GROUP,
        units: fact(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.max(1) as usize,
    };
    let open = move || {
        // SAFETY: the device is the driver's, and the context is never released.
        let context = unsafe {
            cu::primary_ctx::retain(id)
                .and_then(|context| cu::ctx::set_current(context).map(|()| Handle(context)))
        }?;
        let [stream, signals] =
            [(); 2].map(|()| cu::stream::create(StreamKind::NonBlocking).map(Handle));
        Ok(Cuda {
            context,
            stream: stream?,
            signals: signals?,
            architecture: architecture.clone(),
            blas: Mutex::default(),
        })
    };
    Ok(Found { facts, open: Box::new(move || Ok(Box::new(open().map_err(failed)?))) })
}

/// It lasts as long as the process.
struct Cuda {
    context: Handle<sys::CUctx_st>,
    stream: Handle<sys::CUstream_st>,
    signals: Handle<sys::CUstream_st>,
    architecture: String,
    blas: Mutex<Option<Handle<cublas::sys::cublasContext>>>,
}

impl Cuda {
    /// Runs `body` in the device's context.
    fn with<T>(&self, body: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: it is never released.
        unsafe { cu::ctx::set_current(self.context.0) }.and_then(|()| body()).map_err(failed)
    }
}

impl Driver for Cuda {
    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let failed =
            |cause: nvrtc::result::NvrtcError| error!(Device, "NVRTC failed with {:?}", cause.0);
        let (source, architecture) = (
            CString::new(source).unwrap_or_default(),
            format!("--gpu-architecture={}", self.architecture),
        );
        let program = nvrtc::result::create_program(&source, None).map_err(failed)?;
        // SAFETY: the program and its source live until the end, and the image gets the room that it asks for.
        unsafe {
            let image =
                nvrtc::result::compile_program(program, &[&architecture, "--fmad=false", "-w"])
                    .and_then(|()| {
                        let mut bytes = 0;
                        nvrtc::sys::nvrtcGetCUBINSize(program, &mut bytes).result()?;
                        let mut image = vec![0u8; bytes];
                        nvrtc::sys::nvrtcGetCUBIN(program, image.as_mut_ptr().cast())
                            .result()
                            .map(|()| image)
                    });
            let image = image.map_err(|cause| {
                let log = nvrtc::result::get_program_log(program)
                    .ok()
                    .filter(|log| log.last() == Some(&0));
                failed(cause).with_help(
                    log.map(|log| CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned())
                        .unwrap_or_default(),
                )
            });
            nvrtc::result::destroy_program(program).map_err(failed).and(image)
        }
    }

    fn load(&'static self, image: &[u8], count: usize) -> Result<Box<dyn Kernels>> {
        // SAFETY: the image is one that `compile` has made, and the module lives as long as its kernels.
        self.with(|| unsafe {
            let mut loaded = Loaded {
                driver: self,
                module: Handle(cu::module::load_data(image.as_ptr().cast())?),
                kernels: Vec::new(),
            };
            for number in 0..count {
                let name = CString::new(kernel_name(number)).unwrap_or_default();
                loaded.kernels.push(Handle(cu::module::get_function(loaded.module.0, name)?));
            }
            Ok(Box::new(loaded) as _)
        })
    }

    unsafe fn allocate(&self, bytes: usize, _: Option<*mut u8>) -> Result<Option<Memory>> {
        // SAFETY: nothing reads it on the host.
        self.with(|| match unsafe { cu::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            result => result.map(|address| Some(Memory(address))),
        })
    }

    unsafe fn free(&self, memory: Memory) {
        // SAFETY: see the trait. No kernel is left that uses it.
        let _ = self.with(|| unsafe {
            cu::stream::synchronize(self.stream.0).and_then(|()| cu::free_sync(memory.0))
        });
    }

    unsafe fn write(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: see the trait. The driver would read pinned memory after it has returned, so this waits.
        self.with(|| unsafe {
            cu::memcpy_htod_async(to.0, from_raw_parts(from, bytes), self.stream.0)?;
            cu::stream::synchronize(self.stream.0)
        })
    }

    unsafe fn read(&self, from: Memory, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: see the trait.
        self.with(|| unsafe {
            cu::memcpy_dtoh_async(
                from_raw_parts_mut(to.cast::<std::mem::MaybeUninit<u8>>(), bytes),
                from.0,
                self.stream.0,
            )?;
            cu::stream::synchronize(self.stream.0)
        })
    }

    unsafe fn copy(&self, from: Memory, to: Memory, bytes: usize) -> Result<()> {
        // SAFETY: see the trait.
        self.with(|| unsafe { cu::memcpy_dtod_async(to.0, from.0, bytes, self.stream.0) })
    }

    unsafe fn signal(&self, to: Memory, offset: usize, word: &'static u64) -> Result<()> {
        // SAFETY: see the trait.
        self.with(|| unsafe {
            cu::memcpy_htod_async(to.0 + offset as u64, std::slice::from_ref(word), self.signals.0)
        })
    }

    fn wait(&self) -> Result<()> {
        self.with(|| {
            [&self.stream, &self.signals].iter().try_for_each(|stream| {
                // SAFETY: the streams are never destroyed.
                unsafe { cu::stream::synchronize(stream.0) }
            })
        })
    }

    fn wait_while(&self, goes_on: &mut dyn FnMut() -> bool) -> Result<bool> {
        // SAFETY: the event lives until the end.
        self.with(|| unsafe {
            let marker = cu::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
            let is_done = cu::event::record(marker, self.stream.0).and_then(|()| {
                loop {
                    match cu::event::query(marker) {
                        Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) if goes_on() => {}
                        Err(DriverError(CUresult::CUDA_ERROR_NOT_READY)) => return Ok(false),
                        result => return result.map(|()| true),
                    }
                }
            });
            cu::event::destroy(marker).and(is_done)
        })
    }

    unsafe fn multiply(&self, blocks: [Memory; 3], header: Header, axes: &[Axis]) -> Result<bool> {
        let Some(Product { sides: [m, n, k, batch], matrices: [c, a, b] }) = Product::of(axes)
        else {
            return Ok(false);
        };
        let failed = |cause: blas::CublasError| error!(Device, "cuBLAS failed with {:?}", cause.0);
        let (mut handle, ()) = (self.blas.lock(), self.with(|| Ok(()))?);
        if handle.is_none() {
            let new = blas::create_handle().map_err(failed)?;
            // SAFETY: both last forever.
            unsafe { blas::set_stream(new, self.stream.0.cast()) }.map_err(failed)?;
            *handle = Some(Handle(new));
        }
        let handle = handle.as_ref().map_or(ptr::null_mut(), |handle| handle.0);
        let address = |matrix: &Matrix| {
            ptr::without_provenance_mut::<c_void>(
                blocks[matrix.operand].0 as usize + header.addresses[matrix.operand],
            )
        };
        let [first, second] =
            [&a, &b].map(|matrix| if matrix.is_transposed { CUBLAS_OP_T } else { CUBLAS_OP_N });
        macro_rules! multiply {
            ($function:ident) => {{
                let (alpha, beta) = (
                    if header.negates == 0 { 1.0 } else { -1.0 },
                    if header.adds == 0 { 0.0 } else { 1.0 },
                );
                // SAFETY: the axes reach only elements of the blocks.
                unsafe {
                    blas::$function(
                        handle,
                        first,
                        second,
                        m,
                        n,
                        k,
                        &alpha,
                        address(&a).cast(),
                        a.leading,
                        a.apart,
                        address(&b).cast(),
                        b.leading,
                        b.apart,
                        &beta,
                        address(&c).cast(),
                        c.leading,
                        c.apart,
                        batch,
                    )
                }
            }};
        }
        let result = if DType::ALL[header.dtype] == DType::F32 {
            multiply!(sgemm_strided_batched)
        } else {
            multiply!(dgemm_strided_batched)
        };
        result.map(|()| true).map_err(failed)
    }
}

/// A product in the library's terms, whose result has adjacent rows.
struct Product {
    /// Rows, columns, depth and batch.
    sides: [i32; 4],
    /// The result, and then the factors in order.
    matrices: [Matrix; 3],
}

struct Matrix {
    /// Its position among the blocks.
    operand: usize,
    is_transposed: bool,
    leading: i32,
    /// The stride of the batch.
    apart: i64,
}

impl Product {
    fn of(axes: &[Axis]) -> Option<Product> {
        let axis = |role: AxisRole| axes.iter().copied().find(|axis| axis.role == role as usize);
        let ([row, column, depth], batch) = (AxisRole::SIDES.map(axis), axis(AxisRole::Batch));
        let batch =
            batch.unwrap_or(Axis { role: AxisRole::Batch as usize, length: 1, strides: [0; 3] });
        // A result with adjacent columns is the transpose of the product of the transposes, in the other order.
        let ([row, column], [left, right]) = if row?.strides[0] == 1 {
            ([row?, column?], [1, 2])
        } else {
            ([column?, row?], [2, 1])
        };
        let matrix = |operand: usize, [rows, columns]: [Axis; 2]| {
            let is_transposed = rows.strides[operand] != 1;
            let [near, far] = if is_transposed { [columns, rows] } else { [rows, columns] };
            let (leading, apart) =
                (i32::try_from(far.strides[operand]).ok()?, batch.strides[operand] as i64);
            (near.strides[operand] == 1 && leading as i64 >= near.length as i64 && apart >= 0)
                .then_some(Matrix { operand, is_transposed, leading, apart })
        };
        let [m, n, k, count] =
            [row, column, depth?, batch].map(|axis| i32::try_from(axis.length).ok());
        let result = matrix(0, [row, column]).filter(|result| !result.is_transposed)?;
        Some(Product {
            sides: [m?, n?, k?, count?],
            matrices: [result, matrix(left, [row, depth?])?, matrix(right, [depth?, column])?],
        })
    }
}

struct Loaded {
    driver: &'static Cuda,
    module: Handle<sys::CUmod_st>,
    kernels: Vec<Handle<sys::CUfunc_st>>,
}

impl Kernels for Loaded {
    /// Each is compiled for that many.
    fn largest_group(&self, _: usize) -> usize {
        MAX_GROUP
    }

    unsafe fn launch(
        &self,
        kernel: usize,
        groups: [usize; 3],
        shape: [usize; 3],
        arrays: &[Memory],
        words: &[u64],
    ) -> Result<()> {
        let all = arrays.iter().map(|array| &array.0).chain(words);
        let mut arguments = SmallVec::<[*mut c_void; 64]>::from_iter(
            all.map(|word| ptr::from_ref(word).cast_mut().cast()),
        );
        let [groups, shape] = [groups, shape].map(|sides| sides.map(|side| side as u32).into());
        // SAFETY: see the trait. The driver copies each argument.
        self.driver.with(|| unsafe {
            cu::launch_kernel(
                self.kernels[kernel].0,
                groups,
                shape,
                0,
                self.driver.stream.0,
                &mut arguments,
            )
        })
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: nothing else has it, and none of its kernels is left in the queue.
        let _ = self.driver.with(|| unsafe {
            cu::stream::synchronize(self.driver.stream.0)
                .and_then(|()| cu::module::unload(self.module.0))
        });
    }
}
