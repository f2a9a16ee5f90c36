//! Guard pages: threads on which every allocation begins or ends at a page that cannot be touched.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::{Mutex, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use redpoll::{Indices, Tensor, View};
use region::Protection;

use super::typed;

/// The end of an allocation that touches the guard.
#[derive(Clone, Copy, Debug)]
pub enum Side {
    Front,
    Back,
}

thread_local! {
    static SIDE: Cell<Option<Side>> = const { Cell::new(None) };
    static POOLS: [ThreadPool; 2] = [pool(Side::Front, 1), pool(Side::Back, 3)];
}

fn pool(side: Side, threads: usize) -> ThreadPool {
    let builder = ThreadPoolBuilder::new().num_threads(threads);
    builder.start_handler(move |_| SIDE.set(Some(side))).build().unwrap()
}

/// Runs `body` with guards on one side. The two sides have different numbers of threads.
pub fn fenced<T: Send>(side: Side, body: impl FnOnce() -> T + Send) -> T {
    POOLS.with(|pools| pools[side as usize].install(body))
}

/// A copy of a view's arrays, with nothing to spare at either end.
pub struct Tight<'a> {
    original: &'a View<'a>,
    values: Tensor,
    indices: Vec<Indices<'a>>,
    offset: usize,
}

impl<'a> Tight<'a> {
    pub fn new(original: &'a View<'a>) -> Tight<'a> {
        let axes = || original.shape().iter().zip(original.strides().unwrap_or_default());
        let reach = || axes().map(|(&extent, stride)| (extent as isize - 1) * stride);
        let [back, forth] =
            [-1, 1].map(|sign| reach().map(|far| (sign * far).max(0) as usize).sum::<usize>());
        let values = typed!(original.dtype(), T => {
            let values = match original.data::<T>().unwrap() {
                all if original.is_sparse() => all,
                _ if original.shape().contains(&0) => &[],
                all => &all[original.offset() - back..=original.offset() + forth],
            };
            super::vector(values)
        });
        let offset = if original.shape().contains(&0) { 0 } else { back };
        Tight { original, values, indices: original.indices().to_vec(), offset }
    }

    pub fn view(&self) -> View<'_> {
        let (shape, format) = (self.original.shape(), self.original.format());
        typed!(self.values.dtype(), T => {
            let values = self.values.as_slice::<T>().unwrap();
            match (self.original.strides(), self.original.fill()) {
                (None, Some(fill)) => View::sparse(shape, &format.fill(fill), self.indices.clone(), values),
                (strides, _) => View::strided(values, shape, strides.unwrap(), self.offset),
            }
        })
        .unwrap()
    }
}

/// A slot of class `c` has 2^c pages, and a guard after them. Larger allocations have no guard.
const CLASSES: usize = 15;
const CLASS_BYTES: usize = 1 << 30;
/// Each slot takes two of the process's mappings.
const MOST_SLOTS: usize = 4096;

/// The slots of one class. Each free one holds the address of the next.
struct Class {
    made: usize,
    free: usize,
}

struct Fence {
    base: OnceLock<usize>,
    classes: [Mutex<Class>; CLASSES],
}

#[global_allocator]
static FENCE: Fence = Fence {
    base: OnceLock::new(),
    classes: [const { Mutex::new(Class { made: 0, free: 0 }) }; CLASSES],
};

fn reserve() -> usize {
    let all = region::alloc(CLASSES * CLASS_BYTES, Protection::NONE).unwrap();
    std::mem::ManuallyDrop::new(all).as_mut_ptr::<u8>().expose_provenance()
}

impl Fence {
    fn take(&self, layout: Layout, side: Side) -> Option<*mut u8> {
        let page = region::page::size();
        let bytes = layout.size().checked_next_power_of_two()?.max(page);
        let number = (bytes / page).ilog2() as usize;
        let mut class = self.classes.get(number)?.lock().ok()?;
        let mut slot = ptr::with_exposed_provenance_mut::<u8>(class.free);
        if slot.is_null() {
            let start = page + class.made * (bytes + page);
            (class.made < MOST_SLOTS && start + bytes < CLASS_BYTES).then_some(())?;
            let base = self.base.get_or_init(reserve);
            slot = ptr::with_exposed_provenance_mut(base + number * CLASS_BYTES + start);
            // SAFETY: the pages are reserved, and nothing has used them.
            unsafe { region::protect(slot, bytes, Protection::READ_WRITE) }.ok()?;
            class.made += 1;
        }
        // SAFETY: the slot is free. A new one is zeroed, which ends the list.
        class.free = unsafe { slot.cast::<usize>().read() };
        Some(match side {
            Side::Front => slot,
            Side::Back => slot.wrapping_add(bytes - layout.pad_to_align().size()),
        })
    }
}

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the most that they have been.
    static HELD: Cell<[isize; 2]> = const { Cell::new([0; 2]) };
}

fn count(bytes: isize) {
    let [held, most] = HELD.get();
    HELD.set([held.wrapping_add(bytes), most.max(held.wrapping_add(bytes))]);
}

/// The most that `body` adds to this thread's memory.
pub fn most_allocated(body: impl FnOnce()) -> usize {
    HELD.set([0; 2]);
    body();
    HELD.get()[1] as usize
}

// SAFETY: a slot has one owner at a time, and is aligned to a page, which is more than any type asks for.
unsafe impl GlobalAlloc for Fence {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        let fenced = SIDE.get().and_then(|side| self.take(layout, side));
        // SAFETY: the caller's promises are passed on.
        fenced.unwrap_or_else(|| unsafe { System.alloc(layout) })
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        let at = self.base.get().map_or(usize::MAX, |&base| address.addr().wrapping_sub(base));
        let Some(class) = self.classes.get(at / CLASS_BYTES) else {
            // SAFETY: the caller's promises are passed on.
            return unsafe { System.dealloc(address, layout) };
        };
        let page = region::page::size();
        let slot =
            address.wrapping_sub((at % CLASS_BYTES - page) % ((page << (at / CLASS_BYTES)) + page));
        let mut class = class.lock().unwrap();
        // SAFETY: the slot is free now.
        unsafe { slot.cast::<usize>().write(class.free) };
        class.free = slot.expose_provenance();
    }
}

#[test]
fn the_byte_next_to_an_allocation_cannot_be_touched() {
    let is_open = |at: *const u8| region::query(at).unwrap().is_readable();
    for len in [1, 7, 4096, 4097, 100_000] {
        let [front, back] = [Side::Front, Side::Back].map(|side| fenced(side, || vec![1u8; len]));
        assert!(is_open(front.as_ptr()) && !is_open(front.as_ptr().wrapping_sub(1)));
        assert!(is_open(&back[len - 1]) && !is_open(back.as_ptr_range().end));
    }
}
