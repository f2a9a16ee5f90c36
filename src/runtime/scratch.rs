//! Memory for temporaries. Each thread keeps its own from call to call, so using it takes no lock.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use crate::error::{Result, error};
use crate::tensor::{Assembly, Scalar, Tensor, Workspace};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

#[derive(Default)]
pub(super) struct Slots {
    /// One buffer for each slot of a dense temporary. Only their capacity is used.
    buffers: Vec<Vec<Line>>,
    /// One tensor for each slot of a sparse temporary.
    tensors: Vec<Tensor>,
    pub assembly: Assembly,
    /// They are boxed because generated code keeps their addresses.
    workspaces: [Option<Box<Workspace>>; 2],
}

thread_local! {
    /// More than one set is in use when an operator calls a kernel, or a thread runs a share of
    /// its own call.
    #[allow(clippy::vec_box)]
    static POOL: RefCell<Vec<Box<Slots>>> = const { RefCell::new(Vec::new()) };
}

/// A set that goes back to its thread's pool when it is dropped.
pub(super) struct Scratch(Option<Box<Slots>>);

impl Scratch {
    pub fn take() -> Scratch {
        Scratch(POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten())
    }

    pub fn slots(&mut self) -> &mut Slots {
        self.0.get_or_insert_default()
    }
}

impl Slots {
    pub fn tensor(&mut self, slot: usize) -> &mut Tensor {
        if self.tensors.len() <= slot {
            self.tensors.resize_with(slot + 1, Tensor::default);
        }
        &mut self.tensors[slot]
    }

    pub fn workspace(
        &mut self,
        slot: usize,
        fill: Scalar,
        extent: usize,
    ) -> Result<&mut Workspace> {
        let workspace = self.workspaces[slot].get_or_insert_with(|| Box::new(Workspace::new(fill)));
        workspace.prepare(fill, extent)?;
        Ok(workspace)
    }

    /// Forgets what a call that failed may have left half done.
    pub fn spoil(&mut self) {
        self.workspaces = Default::default();
        self.assembly.abandon();
    }

    /// At least `bytes` of memory, which stay valid until the slot is asked for again.
    pub fn buffer(&mut self, slot: usize, bytes: usize) -> Result<*mut u8> {
        if self.buffers.len() <= slot {
            self.buffers.resize_with(slot + 1, Vec::new);
        }
        let (buffer, lines) = (&mut self.buffers[slot], bytes.div_ceil(size_of::<Line>()));
        if buffer.capacity() < lines {
            *buffer = Vec::new();
            buffer.try_reserve_exact(lines).map_err(|_| {
                error!(OutOfMemory, "cannot allocate {bytes} bytes for a temporary")
            })?;
        }
        // Code that wrongly reads what an earlier call left behind must not pass the tests.
        if cfg!(debug_assertions) {
            buffer.spare_capacity_mut()[..lines].fill(MaybeUninit::new(Line([0x7f; 64])));
        }
        Ok(buffer.as_mut_ptr().cast())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = POOL.try_with(|pool| pool.borrow_mut().extend(self.0.take()));
    }
}
