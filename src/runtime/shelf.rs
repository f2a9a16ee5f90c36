//! Holds the scratch memory that is too large for a thread to keep. A kernel that is called again
//! soon finds it here, and is spared the page faults of fresh memory.
//!
//! Nothing waits for the lock: without it, a set is dropped or made anew.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::scratch::Slots;
use super::timer::{self, Alarm};

/// A set that has not been used for this long is freed.
const IDLE: Duration = Duration::from_secs(1);

struct Shelf {
    /// Each with the time at which it expires, earliest first.
    sets: Vec<(Instant, Box<Slots>)>,
    next_sweep: Option<Instant>,
}

static SHELF: Mutex<Shelf> = Mutex::new(Shelf { sets: Vec::new(), next_sweep: None });

/// A bit for each kernel that has left a set here. The others never touch the lock.
static USERS: AtomicU64 = AtomicU64::new(0);

/// A kernel, by the address of its imports. Two that share a bit only share their sets.
#[derive(Clone, Copy)]
pub(super) struct User(pub usize);

impl User {
    fn bit(self) -> u64 {
        1 << ((self.0 as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58)
    }

    fn has_used_shelf(self) -> bool {
        USERS.load(Relaxed) & self.bit() != 0
    }

    pub fn take(self) -> Option<Box<Slots>> {
        self.has_used_shelf().then(|| Some(SHELF.try_lock().ok()?.sets.pop()?.1))?
    }

    pub fn put(self, set: Box<Slots>) {
        let (Ok(mut shelf), now) = (SHELF.try_lock(), Instant::now()) else { return };
        if shelf.next_sweep.is_none_or(|time| time <= now) {
            shelf.next_sweep = timer::set(now + IDLE, Alarm::Call(sweep)).ok().map(|()| now + IDLE);
        }
        if shelf.next_sweep.is_some() {
            USERS.fetch_or(self.bit(), Relaxed);
            shelf.sets.push((now + IDLE, set));
        }
    }

    /// Frees the sets, if this kernel may be the one that needed them.
    pub fn leave(self) {
        if self.has_used_shelf()
            && let Ok(mut shelf) = SHELF.try_lock()
        {
            USERS.store(0, Relaxed);
            shelf.sets = Vec::new();
        }
    }
}

fn sweep() {
    let now = Instant::now();
    let Ok(mut shelf) = SHELF.try_lock() else {
        let _ = timer::set(now + IDLE, Alarm::Call(sweep));
        return;
    };
    shelf.sets.retain(|set| set.0 > now);
    match shelf.sets.first().map(|set| set.0) {
        None => USERS.store(0, Relaxed),
        Some(_) if shelf.next_sweep.is_some_and(|time| time > now) => {}
        Some(expiry) => {
            shelf.next_sweep = timer::set(expiry, Alarm::Call(sweep)).ok().map(|()| expiry)
        }
    }
}
