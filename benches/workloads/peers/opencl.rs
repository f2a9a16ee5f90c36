//! Runs the kernels of `kernels.cl` on the OpenCL device of the same name as Redpoll's.

use std::ffi::{CString, c_void};
use std::ptr::{from_ref, null, null_mut};

use cl3::{command_queue as queue, context, device, event, kernel, memory, platform, program};
use redpoll::{DType, Device, Input, Tensor, View};

use crate::device::Queued;

/// A kernel, its items and the shape of its groups.
type Launch<K> = (K, [usize; 2], [usize; 2]);

pub struct ByHand {
    queue: *mut c_void,
    launches: Vec<Launch<*mut c_void>>,
    /// The result and the room for partial sums are the last.
    buffers: Vec<*mut c_void>,
    like: Tensor,
}

fn launches(row: &str, [m, n]: [usize; 2]) -> Option<Vec<Launch<&'static str>>> {
    Some(match row.split('_').next()? {
        "fused" => vec![("fused", [m, 1], [256, 1])],
        "maths" => vec![("maths", [m, 1], [256, 1])],
        "stencil" if row == "stencil" => vec![("stencil", [n, m], [256, 1])],
        "distance" => vec![("distance_parts", [16, 1], [1, 1]), ("distance_total", [1, 1], [1, 1])],
        "matmul" if row == "matmul" => vec![("matmul", [n.div_ceil(4), m.div_ceil(4)], [16, 16])],
        "spmv" if row != "spmv" => vec![("spmv", [m, 1], [64, 1])],
        _ => return None,
    })
}

fn bytes<'a>(view: &View<'a>) -> &'a [u8] {
    view.data::<f32>()
        .map_or_else(|_| bytemuck::cast_slice(view.data::<f64>().unwrap()), bytemuck::cast_slice)
}

impl ByHand {
    pub fn new(chosen: Device, row: &str, inputs: &[&dyn Input], like: &Tensor) -> Option<ByHand> {
        let [m, n] = [0, 1].map(|axis| like.shape().get(axis).copied().unwrap_or(1));
        let (launches, views) =
            (launches(row, [m, n])?, Vec::from_iter(inputs.iter().map(|input| input.as_view())));
        let mut all = platform::get_platform_ids()
            .ok()?
            .into_iter()
            .flat_map(|own| device::get_device_ids(own, device::CL_DEVICE_TYPE_ALL).unwrap());
        let id = all.find(|&id| {
            String::from(device::get_device_info(id, device::CL_DEVICE_NAME).unwrap())
                == chosen.name()
        })?;
        let context = context::create_context(&[id], null(), None, null_mut()).unwrap();
        let program =
            program::create_program_with_source(context, &[include_str!("kernels.cl")]).unwrap();
        let options = if like.dtype() == DType::F32 {
            c"-DT=float -DT8=float8"
        } else {
            c"-DT=double -DT8=double8"
        };
        program::build_program(program, &[id], options, None, null_mut()).unwrap();

        let arrays = views.iter().flat_map(|view| {
            view.indices()
                .iter()
                .map(|indices| bytemuck::cast_slice(indices.as_slice::<u32>().unwrap()))
                .chain([bytes(view)])
        });
        let sizes = [m, n, *views[0].shape().last()?];
        // SAFETY: the library copies the arrays and the arguments, which are those that the kernels declare.
        unsafe {
            let buffer = |array: &[u8]| {
                memory::create_buffer(
                    context,
                    memory::CL_MEM_COPY_HOST_PTR,
                    array.len(),
                    array.as_ptr().cast_mut().cast(),
                )
                .unwrap()
            };
            let buffers =
                Vec::from_iter(arrays.chain([bytes(&like.view()), &[0; 128]]).map(buffer));
            let ready = |(name, items, shape): Launch<&str>| {
                let kernel = kernel::create_kernel(program, &CString::new(name).unwrap()).unwrap();
                for (position, word) in
                    (0..).zip(buffers.iter().map(|buffer| buffer.expose_provenance()).chain(sizes))
                {
                    kernel::set_kernel_arg(kernel, position, 8, from_ref(&word).cast()).unwrap();
                }
                (kernel, [0, 1].map(|axis| items[axis].next_multiple_of(shape[axis])), shape)
            };
            let (launches, queue) = (
                launches.into_iter().map(ready).collect(),
                queue::create_command_queue(context, id, 0).unwrap(),
            );
            let result = buffers[buffers.len() - 2];
            let zeros = Tensor::zeros(like.dtype(), like.shape()).unwrap();
            let blank = bytes(&zeros.view());
            queue::enqueue_write_buffer(
                queue,
                result,
                1,
                0,
                blank.len(),
                blank.as_ptr().cast(),
                0,
                null(),
            )
            .unwrap();
            Some(ByHand { queue, launches, buffers, like: zeros })
        }
    }

    /// # Safety
    /// There is room for the result.
    unsafe fn read(&self, to: *mut c_void) {
        let (result, len) = (self.buffers[self.buffers.len() - 2], bytes(&self.like.view()).len());
        // SAFETY: as the caller promises.
        unsafe {
            event::release_event(
                queue::enqueue_read_buffer(self.queue, result, 1, 0, len, to, 0, null()).unwrap(),
            )
        }
        .unwrap();
    }
}

impl Queued for ByHand {
    fn run(&mut self, count: u64) {
        for _ in 0..count {
            // SAFETY: each kernel has its arguments, and a scalar fits the word.
            unsafe {
                for (kernel, items, shape) in &self.launches {
                    let launch = queue::enqueue_nd_range_kernel(
                        self.queue,
                        *kernel,
                        2,
                        null(),
                        items.as_ptr(),
                        shape.as_ptr(),
                        0,
                        null(),
                    );
                    event::release_event(launch.unwrap()).unwrap();
                }
                // A scalar is of use only on the host, where Redpoll gives it too.
                if self.like.shape().is_empty() {
                    self.read([0u64].as_mut_ptr().cast());
                }
            }
        }
        queue::finish(self.queue).unwrap();
    }

    fn results(&self) -> Vec<Tensor> {
        let mut result = self.like.clone();
        let first = match result.dtype() {
            DType::F32 => result.as_mut_slice::<f32>().unwrap().as_mut_ptr().cast(),
            _ => result.as_mut_slice::<f64>().unwrap().as_mut_ptr().cast(),
        };
        // SAFETY: it has the result's type and shape.
        unsafe { self.read(first) };
        vec![result]
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        // SAFETY: nothing else has them.
        self.buffers
            .iter()
            .for_each(|&buffer| unsafe { memory::release_mem_object(buffer) }.unwrap());
    }
}
