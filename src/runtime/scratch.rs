//! Memory for temporaries. Each thread keeps its own from call to call, so using it takes no lock.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use crate::error::{Result, error};

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// One buffer for each slot. Only their capacity is used.
type Slots = Vec<Vec<Line>>;

thread_local! {
    /// More than one set is in use when an operator calls a kernel, or a thread runs a share of
    /// its own call.
    static POOL: RefCell<Vec<Slots>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Scratch(Slots);

impl Scratch {
    pub fn take() -> Scratch {
        Scratch(POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }

    /// At least `bytes` of memory, which stay valid until the slot is asked for again.
    pub fn slot(&mut self, slot: usize, bytes: usize) -> Result<*mut u8> {
        if self.0.len() <= slot {
            self.0.resize_with(slot + 1, Vec::new);
        }
        let (buffer, lines) = (&mut self.0[slot], bytes.div_ceil(size_of::<Line>()));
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
        let _ = POOL.try_with(|pool| pool.borrow_mut().push(std::mem::take(&mut self.0)));
    }
}
