//! The driver for OpenCL. Its library is loaded when the devices are first listed.

use std::ffi::{CString, c_void};
use std::ptr::{self, null, null_mut};

use cl3::command_queue::{self as queue, CL_BLOCKING, CL_NON_BLOCKING};
use cl3::error_codes::{
    CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, error_text,
};
use cl3::{context, device, event, kernel, memory, platform, program};
use parking_lot::Mutex;

use super::driver::{Driver, Facts, Found, Kernels, Memory};
use crate::backend::gpu::kernel_name;
use crate::error::{Error, Result, error};

/// An object of the library.
#[derive(Clone, Copy)]
struct Handle(*mut c_void);

// SAFETY: every function of OpenCL may be called from any thread, but for that which sets a kernel's arguments.
unsafe impl Send for Handle {}
// SAFETY: likewise, and kernels are behind a lock.
unsafe impl Sync for Handle {}

fn failed(code: i32) -> Error {
    match code {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => {
            error!(OutOfMemory, "OpenCL is out of memory: {}", error_text(code))
        }
        _ => error!(Device, "OpenCL failed with {} ({code})", error_text(code)),
    }
}

/// Drops the event of a command.
fn queued(event: Result<*mut c_void, i32>) -> Result<()> {
    // SAFETY: the library has just given it.
    event.and_then(|event| unsafe { event::release_event(event) }).map_err(failed)
}

fn buffer(memory: Memory) -> *mut c_void {
    ptr::with_exposed_provenance_mut(memory.0 as usize)
}

pub(super) fn find() -> Result<Vec<Found>> {
    let platforms = platform::get_platform_ids().map_err(|code| {
        error!(Device, "there is no OpenCL driver: {} ({code})", error_text(code))
            .with_help("install that of your GPU, or PoCL for the processor")
    })?;
    // One platform that fails must not hide the others.
    let ids = platforms.into_iter().flat_map(|platform| {
        device::get_device_ids(platform, device::CL_DEVICE_TYPE_ALL).unwrap_or_default()
    });
    let found = |id: Handle| {
        Ok(Found {
            facts: facts(id).map_err(failed)?,
            open: Box::new(move || Ok(Box::new(OpenCl::open(id).map_err(failed)?))),
        })
    };
    ids.map(Handle).map(found).collect()
}

fn facts(id: Handle) -> Result<Facts, i32> {
    let fact = |name| device::get_device_info(id.0, name);
    Ok(Facts {
        name: fact(device::CL_DEVICE_NAME)?.into(),
        version: fact(device::CL_DRIVER_VERSION)?.into(),
        is_gpu: fact(device::CL_DEVICE_TYPE)?.to_ulong() & device::CL_DEVICE_TYPE_GPU != 0,
        has_f64: String::from(fact(device::CL_DEVICE_EXTENSIONS)?).contains("cl_khr_fp64"),
        has_products: false,
        memory: fact(device::CL_DEVICE_GLOBAL_MEM_SIZE)?.to_ulong() as usize,
        largest_block: fact(device::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.to_ulong() as usize,
        shared_bytes: fact(device::CL_DEVICE_LOCAL_MEM_SIZE)?.to_ulong() as usize,
        largest_group: fact(device::CL_DEVICE_MAX_WORK_GROUP_SIZE)?.to_size(),
        units: fact(device::CL_DEVICE_MAX_COMPUTE_UNITS)?.to_uint().max(1) as usize,
    })
}

/// It lasts as long as the process.
struct OpenCl {
    id: Handle,
    context: Handle,
    queue: Handle,
    signals: Handle,
    /// Whether it can round quotients and roots of `f32` correctly.
    rounds: bool,
}

impl OpenCl {
    fn open(id: Handle) -> Result<OpenCl, i32> {
        let context = Handle(context::create_context(&[id.0], null(), None, null_mut())?);
        // SAFETY: the context is for this device.
        let [queue, signals] = [(); 2]
            .map(|()| unsafe { queue::create_command_queue(context.0, id.0, 0) }.map(Handle));
        let floats = device::get_device_info(id.0, device::CL_DEVICE_SINGLE_FP_CONFIG)?.to_ulong();
        Ok(OpenCl {
            id,
            context,
            queue: queue?,
            signals: signals?,
            rounds: floats & device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
        })
    }
}

impl Driver for OpenCl {
    /// The source stands for the code, since drivers keep what they have compiled themselves.
    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        Ok(source.into())
    }

    fn load(&'static self, image: &[u8], count: usize) -> Result<Box<dyn Kernels>> {
        let program =
            program::create_program_with_source(self.context.0, &[&String::from_utf8_lossy(image)])
                .map_err(failed)?;
        let mut loaded = Loaded { driver: self, program: Handle(program), kernels: Vec::new() };
        let options = if self.rounds {
            c"-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt"
        } else {
            c"-cl-std=CL1.2 -w"
        };
        if let Err(code) = program::build_program(program, &[self.id.0], options, None, null_mut())
        {
            let log =
                program::get_program_build_info(program, self.id.0, program::CL_PROGRAM_BUILD_LOG);
            return Err(failed(code).with_help(log.map(String::from).unwrap_or_default()));
        }
        for number in 0..count {
            let kernel = kernel::create_kernel(
                program,
                &CString::new(kernel_name(number)).unwrap_or_default(),
            )
            .map_err(failed)?;
            let largest = kernel::get_kernel_work_group_info(
                kernel,
                self.id.0,
                kernel::CL_KERNEL_WORK_GROUP_SIZE,
            );
            loaded
                .kernels
                .push((Mutex::new(Handle(kernel)), largest.map_or(1, |largest| largest.to_size())));
        }
        Ok(Box::new(loaded))
    }

    unsafe fn allocate(&self, bytes: usize, host: Option<*mut u8>) -> Result<Option<Memory>> {
        let flags = memory::CL_MEM_READ_WRITE | host.map_or(0, |_| memory::CL_MEM_USE_HOST_PTR);
        // SAFETY: see the trait.
        match unsafe {
            memory::create_buffer(self.context.0, flags, bytes, host.unwrap_or(null_mut()).cast())
        } {
            Ok(buffer) => Ok(Some(Memory(buffer.expose_provenance() as u64))),
            Err(CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_OUT_OF_RESOURCES) => {
                Ok(None)
            }
            Err(code) => Err(failed(code)),
        }
    }

    unsafe fn free(&self, memory: Memory) {
        // SAFETY: see the trait. The library keeps it until its commands are done.
        let _ = unsafe { memory::release_mem_object(buffer(memory)) };
    }

    unsafe fn write(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: see the trait.
        queued(unsafe {
            queue::enqueue_write_buffer(
                self.queue.0,
                buffer(to),
                CL_BLOCKING,
                0,
                bytes,
                from.cast(),
                0,
                null(),
            )
        })
    }

    unsafe fn read(&self, from: Memory, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: see the trait.
        queued(unsafe {
            queue::enqueue_read_buffer(
                self.queue.0,
                buffer(from),
                CL_BLOCKING,
                0,
                bytes,
                to.cast(),
                0,
                null(),
            )
        })
    }

    unsafe fn copy(&self, from: Memory, to: Memory, bytes: usize) -> Result<()> {
        // SAFETY: see the trait.
        queued(unsafe {
            queue::enqueue_copy_buffer(
                self.queue.0,
                buffer(from),
                buffer(to),
                0,
                0,
                bytes,
                0,
                null(),
            )
        })
    }

    unsafe fn signal(&self, to: Memory, offset: usize, word: &'static u64) -> Result<()> {
        let word = ptr::from_ref(word).cast();
        // SAFETY: see the trait.
        queued(unsafe {
            queue::enqueue_write_buffer(
                self.signals.0,
                buffer(to),
                CL_NON_BLOCKING,
                offset,
                8,
                word,
                0,
                null(),
            )
        })?;
        queue::flush(self.signals.0).map_err(failed)
    }

    fn wait(&self) -> Result<()> {
        [self.queue, self.signals].iter().try_for_each(|own| queue::finish(own.0)).map_err(failed)
    }

    fn wait_while(&self, goes_on: &mut dyn FnMut() -> bool) -> Result<bool> {
        // SAFETY: it has no list to read.
        let marker = unsafe { queue::enqueue_marker_with_wait_list(self.queue.0, 0, null()) }
            .map_err(failed)?;
        let mut look = || {
            queue::flush(self.queue.0)?;
            loop {
                match event::get_event_info(marker, event::CL_EVENT_COMMAND_EXECUTION_STATUS)?
                    .to_int()
                {
                    code @ ..0 => return Err(code),
                    event::CL_COMPLETE => return Ok(true),
                    _ if !goes_on() => return Ok(false),
                    _ => {}
                }
            }
        };
        let is_done = look().map_err(failed);
        queued(Ok(marker)).and(is_done)
    }
}

struct Loaded {
    driver: &'static OpenCl,
    program: Handle,
    /// Each with its largest group.
    kernels: Vec<(Mutex<Handle>, usize)>,
}

impl Kernels for Loaded {
    fn largest_group(&self, kernel: usize) -> usize {
        self.kernels[kernel].1
    }

    unsafe fn launch(
        &self,
        kernel: usize,
        groups: [usize; 3],
        shape: [usize; 3],
        arrays: &[Memory],
        words: &[u64],
    ) -> Result<()> {
        let (kernel, items) =
            (self.kernels[kernel].0.lock(), [0, 1, 2].map(|axis| groups[axis] * shape[axis]));
        // SAFETY: see the trait. The library copies each argument.
        unsafe {
            for (position, word) in (0..).zip(arrays.iter().map(|array| &array.0).chain(words)) {
                kernel::set_kernel_arg(kernel.0, position, 8, ptr::from_ref(word).cast())
                    .map_err(failed)?;
            }
            queued(queue::enqueue_nd_range_kernel(
                self.driver.queue.0,
                kernel.0,
                3,
                null(),
                items.as_ptr(),
                shape.as_ptr(),
                0,
                null(),
            ))?;
        }
        queue::flush(self.driver.queue.0).map_err(failed)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // A driver may still be compiling for a launch, and must not be when the process ends.
        let _ = self.driver.wait();
        // SAFETY: nothing else has them.
        unsafe {
            self.kernels
                .iter_mut()
                .for_each(|kernel| _ = kernel::release_kernel(kernel.0.get_mut().0));
            let _ = program::release_program(self.program.0);
        }
    }
}
