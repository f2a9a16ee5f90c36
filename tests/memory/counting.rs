//! An allocator that counts for each thread, and can be told to fail.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

#[derive(Clone, Copy)]
pub struct Counts {
    pub allocations: usize,
    /// The bytes that the thread has not freed, and the most that they have been.
    pub live: isize,
    pub peak: isize,
}

/// The size from which an allocation can be made to fail.
pub const LARGE: usize = 100_000;

thread_local! {
    pub static COUNTS: Cell<Counts> = const { Cell::new(Counts { allocations: 0, live: 0, peak: 0 }) };
    /// How many more large allocations succeed before one fails. It is negative from then on.
    pub static RATION: Cell<isize> = const { Cell::new(isize::MAX) };
}

struct Counting;

// SAFETY: every request fails, or goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE && RATION.replace(RATION.get() - 1) == 0 {
            return std::ptr::null_mut();
        }
        let Counts { allocations, live, peak } = COUNTS.get();
        let live = live + layout.size() as isize;
        COUNTS.set(Counts { allocations: allocations + 1, live, peak: peak.max(live) });
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        COUNTS.set(Counts { live: COUNTS.get().live - layout.size() as isize, ..COUNTS.get() });
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;
