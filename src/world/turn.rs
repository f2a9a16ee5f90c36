//! Makes threads that need the same thing wait for the first, without the risk of a deadlock.
//!
//! The compiler never waits for another thread, but a user's generator may: for a rayon pool, whose
//! workers wait here. So while any generator runs, a thread gives up after a time, and does the work too.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::error::Result;

/// How often a waiting thread looks at its deadline.
const GLANCE: Duration = Duration::from_millis(5);
const GLANCES_AT_GENERATORS: usize = 200;

static GENERATING: AtomicUsize = AtomicUsize::new(0);

/// Exists while a generator runs.
pub(super) struct Generating(());

impl Generating {
    pub fn start() -> Generating {
        GENERATING.fetch_add(1, Relaxed);
        Generating(())
    }
}

impl Drop for Generating {
    fn drop(&mut self) {
        GENERATING.fetch_sub(1, Relaxed);
    }
}

/// The lock, or nothing if the caller should go on without it.
pub(crate) fn take_turn(lock: &ReentrantMutex<()>) -> Result<Option<ReentrantMutexGuard<'_, ()>>> {
    let mut glances = 0;
    while glances < GLANCES_AT_GENERATORS {
        if let Some(turn) = lock.try_lock_for(GLANCE) {
            return Ok(Some(turn));
        }
        crate::watch::poll()?;
        glances += usize::from(GENERATING.load(Relaxed) > 0);
    }
    Ok(None)
}
