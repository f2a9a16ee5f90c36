//! What the whole process shares of one device: its driver, and the pool of its memory.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Api;
use super::driver::{Driver, Facts, Found, Memory};
use crate::backend::gpu::status;
use crate::error::{Error, Result, error};
use crate::fault::FAULT_VALUES;

/// The pool keeps free blocks of up to this part of the device's memory.
const KEPT_PART: usize = 4;

pub(super) struct Hardware {
    pub api: Api,
    position: usize,
    pub facts: Facts,
    open: Box<dyn Fn() -> Result<Box<dyn Driver>> + Send + Sync>,
    driver: OnceLock<Result<Box<dyn Driver>>>,
    pool: Mutex<Pool>,
    /// Those that no call is using. Each is clear.
    statuses: Mutex<Vec<Status>>,
    /// That of all calls which can neither fail nor be stopped.
    idle_status: Mutex<Option<Memory>>,
    /// The launches since the last wait.
    pub queued: AtomicUsize,
}

/// A block that is given back may be used again at once, because the queue runs in order.
#[derive(Default)]
struct Pool {
    free: FxHashMap<usize, Vec<Memory>>,
    free_bytes: usize,
    /// Those of all blocks. A driver may promise more than it has, and fail only at a launch.
    bytes: usize,
}

/// Memory on a device, which goes back to its pool when it is dropped.
pub(super) struct Block {
    hardware: &'static Hardware,
    pub memory: Memory,
    bytes: usize,
    /// Whether the driver was asked for it.
    pub is_new: bool,
}

impl Hardware {
    pub fn new(api: Api, position: usize, Found { facts, open }: Found) -> Hardware {
        let (driver, pool, statuses, idle_status, queued) = Default::default();
        Hardware { api, position, facts, open, driver, pool, statuses, idle_status, queued }
    }

    pub fn driver(&self) -> Result<&dyn Driver> {
        self.driver.get_or_init(&self.open).as_deref().map_err(Error::clone)
    }

    pub fn allocate(&'static self, wanted: usize) -> Result<Block> {
        // Sizes have four significant bits, so that like ones share blocks. In tests they are exact, so that a checker sees any overrun.
        let grain = if cfg!(debug_assertions) { 1 } else { 1 << wanted.max(1 << 11).ilog2() >> 3 };
        let bytes = wanted.max(1).next_multiple_of(grain).min(self.facts.largest_block.max(wanted));
        let (driver, mut pool) = (self.driver()?, self.pool.lock());
        if let Some(memory) = pool.free.get_mut(&bytes).and_then(Vec::pop) {
            pool.free_bytes -= bytes;
            return Ok(Block { hardware: self, memory, bytes, is_new: false });
        }
        for is_emptied in [false, true].into_iter().filter(|_| bytes <= self.facts.largest_block) {
            if is_emptied {
                pool.empty(driver);
                driver.wait()?;
            }
            if pool.bytes + bytes <= self.facts.memory
            // SAFETY: it is given none of the host's memory.
                && let Some(memory) = unsafe { driver.allocate(bytes, None) }?
            {
                pool.bytes += bytes;
                return Ok(Block { hardware: self, memory, bytes, is_new: true });
            }
        }
        let (Facts { memory, largest_block, .. }, used) =
            (&self.facts, pool.bytes - pool.free_bytes);
        Err(error!(
            OutOfMemory,
            "cannot allocate {wanted} bytes on the device {self}, which has {memory} with {used} in use, and gives at most {largest_block} at once"
        ))
    }

    pub fn take_status(&self) -> Result<Status> {
        if let Some(status) = self.statuses.lock().pop() {
            return Ok(status);
        }
        let host: &'static Words = Box::leak(Box::default());
        // SAFETY: the words last forever, and are atomic.
        let memory = unsafe {
            self.driver()?.allocate(size_of::<Words>(), Some(host.0.as_ptr().cast_mut().cast()))
        }?;
        let mut status = Status {
            memory: memory.ok_or_else(|| error!(OutOfMemory, "the device {self} is full"))?,
            host,
            is_clear: false,
        };
        status.clear(self.driver()?).map(|()| status)
    }

    /// No kernel uses it any longer.
    pub fn give_status(&self, mut status: Status) {
        if status.is_clear || self.driver().and_then(|driver| status.clear(driver)).is_ok() {
            self.statuses.lock().push(status);
        }
    }

    pub fn idle_status(&self) -> Result<Memory> {
        let mut idle = self.idle_status.lock();
        Ok(match *idle {
            Some(memory) => memory,
            None => *idle.insert(self.take_status()?.memory),
        })
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({})", self.api, self.position, self.facts.name)
    }
}

impl Pool {
    fn empty(&mut self, driver: &dyn Driver) {
        // SAFETY: no block has them.
        self.free
            .drain()
            .flat_map(|(_, all)| all)
            .for_each(|memory| unsafe { driver.free(memory) });
        self.bytes -= std::mem::take(&mut self.free_bytes);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (mut pool, most) = (self.hardware.pool.lock(), self.hardware.facts.memory / KEPT_PART);
        // What is there may be of sizes that never come again. A block that is larger by itself stays, since its size may.
        if pool.free_bytes > most.max(self.bytes)
            && let Ok(driver) = self.hardware.driver()
        {
            pool.empty(driver);
        }
        pool.free.entry(self.bytes).or_default().push(self.memory);
        pool.free_bytes += self.bytes;
    }
}

#[derive(Default)]
#[repr(C, align(256))]
struct Words([AtomicU64; status::WORDS]);

/// The [words](status) through which the launches of one call fail, and are stopped.
pub(super) struct Status {
    pub memory: Memory,
    host: &'static Words,
    is_clear: bool,
}

impl Status {
    fn clear(&mut self, driver: &dyn Driver) -> Result<()> {
        let mut words = [u64::MAX; status::WORDS];
        words[status::STOP] = 0;
        driver.wait()?;
        // SAFETY: it has so many words.
        unsafe { driver.write(self.memory, words.as_ptr().cast(), size_of_val(&words)) }?;
        driver.wait().map(|()| self.is_clear = true)
    }

    /// Stops the kernels that poll. A device that shares the host's memory may run no command until they have ended, so this writes both.
    pub fn stop(&mut self, driver: &dyn Driver) -> Result<()> {
        self.is_clear = false;
        self.host.0[status::STOP].store(1, Relaxed);
        // SAFETY: it has that word.
        unsafe { driver.signal(self.memory, 8 * status::STOP, &1) }
    }

    /// Waits, and gives the site and the values of the failure if there has been one.
    pub fn failure(&mut self, driver: &dyn Driver) -> Result<Option<(usize, [i64; FAULT_VALUES])>> {
        let (mut words, was_clear) = ([0u64; status::WORDS], std::mem::take(&mut self.is_clear));
        // SAFETY: it has so many words.
        unsafe { driver.read(self.memory, words.as_mut_ptr().cast(), size_of_val(&words)) }?;
        if words[status::FAILED..][..2] == [u64::MAX; 2] {
            self.is_clear = was_clear;
            return Ok(None);
        }
        let value = |at: usize| {
            let pieces = &words[status::REPORT + at * status::PIECES..][..status::PIECES];
            pieces.iter().rev().fold(0, |value, piece| {
                value << status::PIECE_BITS | piece & ((1 << status::PIECE_BITS) - 1)
            })
        };
        Ok(Some((value(0) as usize, std::array::from_fn(|at| value(at + 1) as i64))))
    }
}
