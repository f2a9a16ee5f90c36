//! One thread that sleeps until something is due. It turns deadlines into flags, so that generated
//! code need never read the clock. It ends when idle, and the child of a fork starts its own.

use std::collections::BTreeMap;
// Unlike `parking_lot`, these keep no table of waiting threads, which a fork would leave stale.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::process::forks;
use crate::error::{Result, error};
use crate::watch::{Interrupt, Watch};

/// How long the thread waits for another alarm before it ends.
const LINGER: Duration = Duration::from_secs(1);

pub(super) enum Alarm {
    Deadline(Arc<Watch>),
    Call(fn()),
}

impl Alarm {
    /// Tells apart the alarms that are due at one time.
    fn address(&self) -> usize {
        match self {
            Alarm::Deadline(watch) => Arc::as_ptr(watch).addr(),
            Alarm::Call(function) => *function as usize,
        }
    }
}

#[derive(Default)]
struct Timer {
    state: Mutex<Alarms>,
    changed: Condvar,
    forks: usize,
}

#[derive(Default)]
struct Alarms {
    due: BTreeMap<(Instant, usize), Alarm>,
    /// When the thread will next look, if there is one.
    wakes: Option<Instant>,
}

pub(super) fn set(time: Instant, alarm: Alarm) -> Result<()> {
    let timer = Timer::current();
    let mut state = timer.state();
    match state.wakes {
        Some(wakes) if wakes <= time => {}
        Some(_) => timer.changed.notify_one(),
        None => {
            let (timer, thread) = (timer.clone(), std::thread::Builder::new());
            thread.name("redpoll timer".into()).spawn(move || timer.run()).map_err(|cause| {
                error!(Io, "cannot start the thread that keeps deadlines: {cause}")
            })?;
            state.wakes = Some(Instant::now());
        }
    }
    state.due.insert((time, alarm.address()), alarm);
    Ok(())
}

pub(super) fn clear(time: Instant, alarm: &Alarm) {
    Timer::current().state().due.remove(&(time, alarm.address()));
}

impl Timer {
    fn current() -> Arc<Timer> {
        static TIMER: ArcSwapOption<Timer> = ArcSwapOption::const_empty();
        loop {
            let known = TIMER.load_full();
            if let Some(timer) = known.as_ref().filter(|timer| timer.forks == forks()) {
                return timer.clone();
            }
            TIMER.compare_and_swap(
                &known,
                Some(Arc::new(Timer { forks: forks(), ..Timer::default() })),
            );
        }
    }

    fn state(&self) -> MutexGuard<'_, Alarms> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        let (mut state, mut was_idle) = (self.state(), false);
        loop {
            while let Some(first) =
                state.due.first_entry().filter(|first| first.key().0 <= Instant::now())
            {
                match first.remove() {
                    Alarm::Deadline(watch) => watch.interrupt(Interrupt::Deadline),
                    Alarm::Call(function) => {
                        drop(state);
                        function();
                        state = self.state();
                    }
                }
            }
            let (now, next) = (Instant::now(), state.due.keys().next().map(|key| key.0));
            if std::mem::replace(&mut was_idle, next.is_none()) && was_idle {
                state.wakes = None;
                return;
            }
            let sleep = next.map_or(LINGER, |next| next.saturating_duration_since(now).min(LINGER));
            state.wakes = Some(now + sleep);
            state =
                self.changed.wait_timeout(state, sleep).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
