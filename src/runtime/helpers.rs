//! Lets the threads of the current rayon pool help with work that the caller can do alone.
//!
//! The caller posts its work on a board, invites helpers, and starts. It waits only for those that
//! have joined, and never runs a job of the pool's. So a pool that is busy, blocked or gone costs
//! speed and nothing else.

use std::any::Any;
use std::cell::Cell;
use std::error::Error as _;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
// Unlike `parking_lot`, these keep no table of waiting threads, which a fork would leave stale.
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::process::forks;
use crate::loops::host::MAX_CHUNKS;

/// How long the caller waits awake for the last chunks. Waking from sleep takes about as long.
const SPIN: Duration = Duration::from_micros(200);

/// It is given the number of the thread, which for the caller is 0.
type Work<'a> = dyn Fn(usize) + Sync + 'a;

/// Each calling thread keeps one. An invitation that is answered late serves a later call, so a
/// blocked pool holds no more than one for each of its threads, and a reminder.
#[derive(Default)]
struct Board {
    notice: Mutex<Notice>,
    /// The helpers at work. It changes under the lock.
    working: AtomicUsize,
    all_left: Condvar,
    forks: usize,
}

#[derive(Default)]
struct Notice {
    work: Option<&'static Work<'static>>,
    /// The thread numbers that no helper has taken.
    seats: Range<usize>,
    unanswered: usize,
    panic: Option<Box<dyn Any + Send>>,
}

thread_local! {
    static BOARD: Cell<Option<Arc<Board>>> = const { Cell::new(None) };
}

impl Board {
    fn notice(&self) -> MutexGuard<'_, Notice> {
        self.notice.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self) {
        let mut notice = self.notice();
        notice.unanswered -= 1;
        let Some((work, seat)) = notice.work.zip(notice.seats.next()) else { return };
        self.working.fetch_add(1, Ordering::Relaxed);
        drop(notice);
        let panic = catch_unwind(AssertUnwindSafe(|| work(seat))).err();
        let mut notice = self.notice();
        notice.panic = notice.panic.take().or(panic);
        self.working.fetch_sub(1, Ordering::Release);
        drop(notice);
        self.all_left.notify_one();
    }

    fn run(self: &Arc<Board>, helpers: usize, work: &Work<'_>) {
        let mut notice = self.notice();
        // SAFETY: nothing below unwinds before the work is taken down and every helper has left it.
        notice.work =
            Some(unsafe { std::mem::transmute::<&Work<'_>, &'static Work<'static>>(work) });
        notice.seats = 1..helpers + 1;
        // A job that a thread of the pool spawns can miss a worker that is just falling asleep:
        // rayon counts on the spawner to run it, which this one never does. A second job wakes it.
        let invitations =
            helpers.checked_sub(notice.unanswered).map_or(0, |lacking| lacking.max(1));
        notice.unanswered += invitations;
        drop(notice);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..invitations {
                let board = self.clone();
                rayon::spawn(move || board.answer());
            }
            work(0);
        }));
        self.notice().work = None;
        let (start, is_busy) = (Instant::now(), || self.working.load(Ordering::Acquire) > 0);
        while is_busy() && start.elapsed() < SPIN {
            std::hint::spin_loop();
        }
        let notice = self.all_left.wait_while(self.notice(), |_| is_busy());
        let panic = notice.unwrap_or_else(PoisonError::into_inner).panic.take();
        if let Some(payload) = outcome.err().or(panic) {
            resume_unwind(payload);
        }
    }
}

/// The threads of the current pool, or 1 if those could not start or were lost in a fork.
pub(crate) fn pool_threads() -> usize {
    /// The value of [`forks`] at which the global pool was found running.
    static GLOBAL: OnceLock<Option<usize>> = OnceLock::new();
    let start = || {
        // Only a failure to start threads has a source. After someone else's, rayon can only panic.
        let built = rayon::ThreadPoolBuilder::new().build_global();
        let has_failed = built.is_err_and(|error| error.source().is_some())
            || catch_unwind(rayon::current_num_threads).is_err();
        (!has_failed).then(forks)
    };
    let has_pool =
        rayon::current_thread_index().is_some() || *GLOBAL.get_or_init(start) == Some(forks());
    if has_pool { rayon::current_num_threads() } else { 1 }
}

/// Runs `chunk` for each number below `count`, on at most `threads` threads.
pub(crate) fn share_out(count: usize, threads: usize, chunk: impl Fn(usize) + Sync) {
    let helpers = threads.min(count).min(MAX_CHUNKS).saturating_sub(1);
    if helpers == 0 {
        return (0..count).for_each(chunk);
    }
    // Each thread starts on its own stretch, which it then has in its cache from call to call.
    let stretch = |thread: usize| -> Range<usize> {
        thread * count / (helpers + 1)..(thread + 1) * count / (helpers + 1)
    };
    let taken = [const { AtomicUsize::new(0) }; MAX_CHUNKS];
    let kept = BOARD.try_with(Cell::take).ok().flatten().filter(|board| board.forks == forks());
    let board = kept.unwrap_or_else(|| Arc::new(Board { forks: forks(), ..Board::default() }));
    board.run(helpers, &|thread| {
        for owner in (thread..=helpers).chain(0..thread) {
            let next = || stretch(owner).nth(taken[owner].fetch_add(1, Ordering::Relaxed));
            std::iter::from_fn(next).for_each(&chunk);
        }
    });
    let _ = BOARD.try_with(|kept| kept.set(Some(board)));
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_helper_comes_although_an_earlier_invitation_woke_nobody() {
        let board = Arc::new(Board::default());
        board.notice().unanswered = 1;
        let (arrival, arrivals) = mpsc::channel();
        let arrivals = Mutex::new(arrivals);
        let work = |thread: usize| match thread {
            0 => assert_eq!(arrivals.lock().unwrap().recv_timeout(Duration::from_secs(60)), Ok(1)),
            helper => arrival.send(helper).unwrap(),
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        pool.install(|| board.run(1, &work));
    }
}
