//! Memory for temporaries. Each thread keeps its own from call to call, so using it takes no lock.
//! A set that has grown past [`KEPT_BYTES`] goes to the [shelf](super::shelf) instead.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::arena::{Arena, Line};
use super::shelf::User;
use crate::error::{Result, error};
use crate::stress::STRESSED;
use crate::tensor::{Assembly, Scalar, Tensor, Workspace, try_filled};

/// Code that wrongly reads what an earlier call left behind must not pass the tests.
const POISON: u8 = 0x7f;

/// The most scratch memory that a thread keeps between calls.
const KEPT_BYTES: usize = 16 << 20;

/// The memory of one temporary at a time.
#[derive(Default)]
#[repr(C)]
pub(super) struct Slot {
    /// The address of the buffer, which generated code reads.
    pub data: usize,
    stretch: Range<usize>,
    /// Stands in for a stretch beyond the end of the arena. Only its capacity is used.
    buffer: Vec<Line>,
    /// Stands in for both in a stressed build.
    exact: Vec<u8>,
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
    arena: Arena,
    pub assembly: Assembly,
    /// Boxed for the same reason.
    workspaces: [Option<Box<Workspace>>; 2],
    /// What the sparse temporaries, the assembly and the workspaces hold, unless they have been used since it was counted.
    pub sparse_bytes: Option<usize>,
}

thread_local! {
    /// More than one set is in use when an operator calls a kernel, or a thread runs a chunk of
    /// its own call.
    #[allow(clippy::vec_box)]
    static POOL: RefCell<Vec<Box<Slots>>> = const { RefCell::new(Vec::new()) };
}

/// A set that goes back to its thread's pool when it is dropped.
pub(super) struct Scratch {
    slots: Option<Box<Slots>>,
    user: User,
}

impl Scratch {
    pub fn take(user: User) -> Scratch {
        let kept = || POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten();
        Scratch { slots: user.take().or_else(kept), user }
    }

    pub fn slots(&mut self) -> &mut Slots {
        self.slots.get_or_insert_default()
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

    /// The memory that it holds between calls, when the slots have no buffers of their own.
    fn bytes(&mut self) -> usize {
        let sparse = self.sparse_bytes.get_or_insert_with(|| {
            let tensors = self.slots.iter().map(|slot| slot.tensor.held_bytes());
            let workspaces =
                self.workspaces.iter().flatten().map(|workspace| workspace.held_bytes());
            self.assembly.held_bytes() + tensors.chain(workspaces).sum::<usize>()
        });
        *sparse + self.arena.bytes() + self.slots.len() * size_of::<Slot>()
    }

    /// Forgets what a call that failed may have left half done.
    pub fn spoil(&mut self) {
        self.workspaces = Default::default();
        self.assembly.abandon();
        self.arena.forget();
        self.slots.iter_mut().for_each(|slot| slot.buffer = Vec::new());
        self.release_all();
    }

    fn release_all(&mut self) {
        self.untouched = 0;
        self.released.clear();
        self.arena.clear();
        self.settle();
    }

    pub fn release(&mut self, number: usize) {
        self.released.push(Reverse(number));
        self.arena.give_back(self.slots[number].stretch.clone());
        self.settle();
    }

    /// Trades the slots' own buffers for a larger arena, if none of them is in use.
    fn settle(&mut self) {
        if self.arena.can_grow() {
            self.slots.iter_mut().for_each(|slot| slot.buffer = Vec::new());
            self.arena.grow();
        }
    }

    /// A slot with at least `bytes` of memory.
    pub fn acquire(&mut self, bytes: usize) -> Result<&mut Slot> {
        let number = self.released.pop().map_or(self.untouched, |lowest| lowest.0);
        self.untouched = self.untouched.max(number + 1);
        if number == self.slots.len() {
            self.slots.push(Box::new(Slot { number, ..Slot::default() }));
            self.released.reserve(self.slots.len());
        }
        // The spare line keeps temporaries whose size is a power of two out of each other's cache sets.
        let (slot, lines) = (&mut *self.slots[number], bytes.div_ceil(size_of::<Line>()) + 1);
        slot.stretch = self.arena.take(lines);
        let start = match self.arena.start_of(&slot.stretch) {
            Some(start) => start,
            None => {
                if slot.buffer.capacity() < lines {
                    slot.buffer = Vec::new();
                    slot.buffer.try_reserve_exact(lines).map_err(|_| {
                        error!(OutOfMemory, "cannot allocate {bytes} bytes for a temporary")
                    })?;
                }
                slot.buffer.as_mut_ptr().cast()
            }
        };
        if cfg!(debug_assertions) {
            // SAFETY: the lines are allocated, and no other slot has them.
            unsafe { std::slice::from_raw_parts_mut(start, lines) }
                .fill(MaybeUninit::new(Line([POISON; 64])));
        }
        (slot.data, slot.charged) = (start.expose_provenance(), 0);
        if STRESSED {
            slot.exact = try_filled(bytes)?;
            slot.exact.fill(POISON);
            slot.data = slot.exact.as_mut_ptr().expose_provenance();
        }
        Ok(slot)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let Some(mut slots) = self.slots.take() else { return };
        slots.release_all();
        if slots.bytes() > KEPT_BYTES {
            return self.user.put(slots);
        }
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            pool.push(slots);
            while pool.iter_mut().map(|slots| slots.bytes()).sum::<usize>() > KEPT_BYTES {
                pool.remove(0);
            }
        });
    }
}
