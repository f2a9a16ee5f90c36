//! The flag through which a token or a deadline stops running code, and the compiler.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result, error};
use crate::limits::DEFAULT_DEPTH;

/// Why a call must stop. None is 0.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Interrupt {
    Cancelled = 1,
    Deadline = 2,
}

impl Interrupt {
    /// The error for a value of [`Watch::stop`].
    #[cold]
    pub fn error(reason: usize) -> Error {
        match reason == Interrupt::Deadline as usize {
            true => error!(TimedOut, "the deadline passed"),
            false => error!(Cancelled, "the call was cancelled"),
        }
    }
}

/// The limits of a call that generated code checks.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Watch {
    /// 0, or an [`Interrupt`]. Loops and recursive calls read it.
    pub stop: AtomicUsize,
    pub depth: AtomicUsize,
}

impl Watch {
    pub const fn new() -> Watch {
        Watch { stop: AtomicUsize::new(0), depth: AtomicUsize::new(DEFAULT_DEPTH) }
    }

    /// The first reason stands.
    pub fn interrupt(&self, reason: Interrupt) {
        let _ = self.stop.compare_exchange(0, reason as usize, Relaxed, Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        match self.stop.load(Relaxed) {
            0 => Ok(()),
            reason => Err(Interrupt::error(reason)),
        }
    }
}

thread_local! {
    /// What stops the compiles on this thread.
    static WATCHED: RefCell<Vec<Arc<Watch>>> = const { RefCell::new(Vec::new()) };
}

/// The watches that [`poll`] looks at, for handing on to another thread.
pub(crate) fn watched() -> Vec<Arc<Watch>> {
    WATCHED.try_with(|all| all.borrow().clone()).unwrap_or_default()
}

/// Runs `body`, in which [`poll`] also looks at these watches.
pub(crate) fn watching<T>(watches: &[Arc<Watch>], body: impl FnOnce() -> T) -> T {
    struct Restore(usize);
    impl Drop for Restore {
        fn drop(&mut self) {
            WATCHED.with_borrow_mut(|all| all.truncate(self.0));
        }
    }
    let _restore = WATCHED.try_with(|all| {
        let restore = Restore(all.borrow().len());
        all.borrow_mut().extend_from_slice(watches);
        restore
    });
    body()
}

/// Fails if the compile on this thread must stop. Once it has failed, it fails every time.
pub(crate) fn poll() -> Result<()> {
    WATCHED
        .try_with(|all| all.borrow().iter().try_for_each(|watch| watch.check()))
        .unwrap_or(Ok(()))
}
