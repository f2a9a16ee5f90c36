//! Memory for temporaries. Each thread keeps its own from call to call, so using it takes no lock.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::MaybeUninit;

use crate::error::{Result, error};
use crate::tensor::{Assembly, Scalar, Tensor, Workspace};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// The memory of one temporary at a time.
#[derive(Default)]
#[repr(C)]
pub(super) struct Slot {
    /// The address of the buffer, which generated code reads.
    pub data: usize,
    /// Only its capacity is used.
    buffer: Vec<Line>,
    /// A sparse temporary.
    pub tensor: Tensor,
    pub number: usize,
    /// What it counts for against a limit on memory.
    pub charged: usize,
}

/// The lowest free slot is always taken, so a call that repeats an earlier one allocates nothing.
#[derive(Default)]
pub(super) struct Slots {
    /// They are boxed because generated code keeps their addresses.
    #[allow(clippy::vec_box)]
    slots: Vec<Box<Slot>>,
    /// The slots from this one on are free, and so are those in `released`.
    untouched: usize,
    released: BinaryHeap<Reverse<usize>>,
    pub assembly: Assembly,
    /// Boxed for the same reason.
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
        self.release_all();
    }

    fn release_all(&mut self) {
        self.untouched = 0;
        self.released.clear();
    }

    pub fn release(&mut self, number: usize) {
        self.released.push(Reverse(number));
    }

    /// A slot with at least `bytes` of memory.
    pub fn acquire(&mut self, bytes: usize) -> Result<&mut Slot> {
        let number = self.released.pop().map_or(self.untouched, |lowest| lowest.0);
        self.untouched = self.untouched.max(number + 1);
        if number == self.slots.len() {
            self.slots.push(Box::new(Slot { number, ..Slot::default() }));
            self.released.reserve(self.slots.len());
        }
        let slot = &mut *self.slots[number];
        let (buffer, lines) = (&mut slot.buffer, bytes.div_ceil(size_of::<Line>()));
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
        (slot.data, slot.charged) = (buffer.as_mut_ptr().expose_provenance(), 0);
        Ok(slot)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|slots| slots.release_all());
        let _ = POOL.try_with(|pool| pool.borrow_mut().extend(self.0.take()));
    }
}
