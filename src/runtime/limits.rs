//! What stops a call: a token, a deadline, and limits on memory and recursion.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result, error};
use crate::ir::{Fault, Interrupt};
use crate::limits::DEFAULT_DEPTH;
use crate::machine::abi::Watch;

/// What a call without [`Limits`] watches.
pub(super) static UNLIMITED: Watch = Watch::new();

impl Watch {
    const fn new() -> Watch {
        Watch { stop: AtomicUsize::new(0), depth: AtomicUsize::new(DEFAULT_DEPTH) }
    }

    /// The first reason stands.
    fn interrupt(&self, reason: Interrupt) {
        let _ = self.stop.compare_exchange(0, reason as usize, Relaxed, Relaxed);
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.stop.load(Relaxed) {
            0 => Ok(()),
            reason => Err(Fault::Interrupted.error([reason as i64, 0])),
        }
    }
}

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
    /// Why the deadline cannot be kept.
    failure: Option<Error>,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            watch: Arc::new(Watch::new()),
            memory: None,
            peak: AtomicUsize::new(0),
            deadline: None,
            failure: None,
        }
    }
}

impl Limits {
    /// No limits but a depth of 10,000.
    pub fn new() -> Limits {
        Limits::default()
    }

    /// Stops calls once the token is cancelled.
    pub fn token(self, token: &Cancel) -> Limits {
        match &mut *token.0.lock() {
            Some(watches) => crate::weak::enlist(watches, &self.watch),
            None => self.watch.interrupt(Interrupt::Cancelled),
        }
        self
    }

    /// Stops calls at this time, or at the earliest if several are given. A thread, which all
    /// deadlines share, sleeps until then.
    pub fn deadline(mut self, deadline: Instant) -> Limits {
        if deadline <= Instant::now() {
            self.watch.interrupt(Interrupt::Deadline);
        } else if self.deadline.is_none_or(|earlier| deadline < earlier) {
            self.forget_deadline();
            self.deadline = Some(deadline);
            self.failure = TIMER.add(deadline, &self.watch).err();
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

    /// Whether a call may start.
    pub(crate) fn check(&self) -> Result<()> {
        self.failure.clone().map_or_else(|| self.watch.check(), Err)
    }

    fn forget_deadline(&mut self) {
        if let Some(deadline) = self.deadline.take() {
            TIMER.state.lock().due.remove(&(deadline, Arc::as_ptr(&self.watch).addr()));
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

/// Turns deadlines into flags, so that generated code need never read the clock.
struct Timer {
    state: Mutex<Deadlines>,
    changed: Condvar,
}

struct Deadlines {
    due: BTreeMap<(Instant, usize), Arc<Watch>>,
    /// When the thread will next look, if there is one.
    wakes: Option<Instant>,
}

static TIMER: Timer = Timer {
    state: Mutex::new(Deadlines { due: BTreeMap::new(), wakes: None }),
    changed: Condvar::new(),
};

impl Timer {
    /// How long the thread waits for another deadline before it ends.
    const LINGER: Duration = Duration::from_secs(1);

    fn add(&'static self, deadline: Instant, watch: &Arc<Watch>) -> Result<()> {
        let mut state = self.state.lock();
        match state.wakes {
            Some(wakes) if wakes <= deadline => {}
            Some(_) => _ = self.changed.notify_one(),
            None => {
                let thread = std::thread::Builder::new()
                    .name("redpoll deadlines".into())
                    .spawn(|| self.run());
                thread.map_err(|cause| {
                    error!(Io, "cannot start the thread that keeps deadlines: {cause}")
                })?;
                state.wakes = Some(Instant::now());
            }
        }
        state.due.insert((deadline, Arc::as_ptr(watch).addr()), watch.clone());
        Ok(())
    }

    fn run(&self) {
        let (mut state, mut was_idle) = (self.state.lock(), false);
        loop {
            let now = Instant::now();
            while let Some(first) = state.due.first_entry().filter(|first| first.key().0 <= now) {
                first.remove().interrupt(Interrupt::Deadline);
            }
            let next = state.due.keys().next().map(|key| key.0);
            if std::mem::replace(&mut was_idle, next.is_none()) && was_idle {
                state.wakes = None;
                return;
            }
            let wakes = next.unwrap_or(now + Self::LINGER).min(now + Self::LINGER);
            state.wakes = Some(wakes);
            self.changed.wait_until(&mut state, wakes);
        }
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
