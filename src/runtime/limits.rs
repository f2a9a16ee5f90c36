//! What stops a call: a token, a deadline, and limits on memory and recursion.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::process::forks;
use super::timer::{self, Alarm};
use crate::error::Result;
use crate::watch::{Interrupt, Watch, watching};

/// What a call without [`Limits`] watches.
pub(super) static UNLIMITED: Watch = Watch::new();

/// Limits for [`Kernel::run_within`](crate::Kernel::run_within) and
/// [`Formula::call_within`](crate::Formula::call_within). Any number of calls can use the same ones.
///
/// ```
/// use std::time::{Duration, Instant};
/// use redpoll::{ErrorKind, Jit, Limits};
///
/// let runaway = Jit::new()?.kernel("while x != 1 { x = x / 2 }")?;
/// let limits = Limits::new().deadline(Instant::now() + Duration::from_millis(20));
/// let error = runaway.run_within(&limits, 0, &mut 0).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::TimedOut);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Limits {
    pub(super) watch: Arc<Watch>,
    pub(super) memory: Option<usize>,
    /// The most that a call has held, if there is a limit on that.
    pub(crate) peak: AtomicUsize,
    deadline: Option<Instant>,
    tokens: Vec<Cancel>,
    /// The value of [`forks`] at which the timer took the deadline, or else [`UNSET`].
    set_in: AtomicUsize,
}

const UNSET: usize = usize::MAX;

impl Default for Limits {
    fn default() -> Self {
        Limits {
            watch: Arc::new(Watch::new()),
            memory: None,
            peak: AtomicUsize::new(0),
            deadline: None,
            tokens: Vec::new(),
            set_in: AtomicUsize::new(UNSET),
        }
    }
}

impl Limits {
    /// No limits but a depth of 10,000.
    pub fn new() -> Limits {
        Limits::default()
    }

    /// Stops calls once the token is cancelled.
    pub fn token(mut self, token: &Cancel) -> Limits {
        self.tokens.push(token.clone());
        match &mut *token.0.lock() {
            Some(watches) => crate::weak::enlist(watches, &self.watch),
            None => self.watch.interrupt(Interrupt::Cancelled),
        }
        self
    }

    /// Stops calls at this time, or at the earliest if several are given. A thread, which all
    /// deadlines chunk, sleeps until then.
    pub fn deadline(mut self, deadline: Instant) -> Limits {
        if self.deadline.is_none_or(|earlier| deadline < earlier) {
            self.forget_deadline();
            self.deadline = Some(deadline);
        }
        self
    }

    /// The most bytes that one call may hold at once in temporaries, in results that do not
    /// fit their buffers already, and in recursion beyond the thread's own stack.
    pub fn memory(mut self, bytes: usize) -> Limits {
        self.memory = Some(bytes);
        self
    }

    /// The most calls of recursive functions that may be running at once. The stack grows to hold them.
    pub fn depth(self, calls: usize) -> Limits {
        self.watch.depth.store(calls.min(isize::MAX as usize), Relaxed);
        self
    }

    /// Runs `body`, in which the token and the deadline stop whatever this thread compiles. A call that
    /// takes limits needs none of this.
    ///
    /// ```
    /// use redpoll::{Cancel, ErrorKind, Jit, Limits};
    ///
    /// let (jit, token) = (Jit::new()?, Cancel::new());
    /// let limits = Limits::new().token(&token);
    /// token.cancel();
    /// let error = limits.compiling(|| jit.formula::<f64, f64>("x + 1")).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Cancelled);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn compiling<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check()?;
        watching(std::slice::from_ref(&self.watch), body)
    }

    /// The deadline.
    pub(crate) fn time(&self) -> Option<Instant> {
        self.deadline
    }

    /// The same limits, which another deadline can be added to without changing these.
    pub(crate) fn copy(&self) -> Limits {
        let mut copy = self.tokens.iter().fold(Limits::new(), Limits::token);
        (copy.memory, copy.deadline) = (self.memory, self.deadline);
        copy.depth(self.watch.depth.load(Relaxed))
    }

    /// Whether a call may start. The first in each process hands the deadline to the timer.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(deadline) = self.deadline.filter(|_| self.set_in.load(Relaxed) != forks()) {
            match deadline <= Instant::now() {
                true => self.watch.interrupt(Interrupt::Deadline),
                false => timer::set(deadline, Alarm::Deadline(self.watch.clone()))?,
            }
            self.set_in.store(forks(), Relaxed);
        }
        self.watch.check()
    }

    fn forget_deadline(&mut self) {
        if let Some(deadline) = self.deadline.filter(|_| self.set_in.swap(UNSET, Relaxed) != UNSET)
        {
            timer::clear(deadline, &Alarm::Deadline(self.watch.clone()));
        }
    }
}

impl Drop for Limits {
    fn drop(&mut self) {
        self.forget_deadline();
    }
}

/// A cancellation token for [`Limits::token`]. Clones are the same token.
///
/// ```
/// use redpoll::{Cancel, ErrorKind, Jit, Limits};
///
/// let (mut runaway, token) = (Jit::new()?.formula::<f64, f64>("while x > 0 { x += 1 }; x")?, Cancel::new());
/// let limits = Limits::new().token(&token);
/// std::thread::spawn(move || token.cancel());
/// assert_eq!(runaway.call_within(&limits, 1.0).unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Cancel(Arc<Mutex<Option<Vec<Weak<Watch>>>>>);

impl Default for Cancel {
    fn default() -> Self {
        Cancel(Arc::new(Mutex::new(Some(Vec::new()))))
    }
}

impl Cancel {
    /// A token that is not cancelled yet.
    pub fn new() -> Cancel {
        Cancel::default()
    }

    /// Stops the calls that were given this token, now and from now on. Any thread may do this.
    pub fn cancel(&self) {
        let watches = self.0.lock().take().unwrap_or_default();
        watches
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|watch| watch.interrupt(Interrupt::Cancelled));
    }
}

/// The memory that one call holds, on all its threads.
pub(super) struct Account {
    limit: usize,
    held: AtomicUsize,
    pub peak: AtomicUsize,
    /// What the sparse result that is being built has taken so far.
    pub building: AtomicUsize,
}

impl Account {
    pub fn new(limit: usize) -> Account {
        Account {
            limit,
            held: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            building: AtomicUsize::new(0),
        }
    }

    pub fn left(&self) -> usize {
        self.limit
            .saturating_sub(self.held.load(Relaxed).saturating_add(self.building.load(Relaxed)))
    }

    pub fn charge(&self, bytes: usize) -> Result<()> {
        if bytes > self.left() {
            return Err(crate::tensor::over_allowance(bytes, self.left()));
        }
        let held = self.held.fetch_add(bytes, Relaxed) + bytes;
        self.peak.fetch_max(held + self.building.load(Relaxed), Relaxed);
        Ok(())
    }

    /// A task may give back what an earlier resume was charged for.
    pub fn refund(&self, bytes: usize) {
        let _ = self.held.fetch_update(Relaxed, Relaxed, |held| Some(held.saturating_sub(bytes)));
    }
}
