//! One rank's part in a call: agreeing on it, running it, and ending it.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::post::Post;
use super::report::{Blame, Report, decoded, encoded};
use super::{Plans, Sent, Shared};
use crate::error::{ErrorKind, Result};
use crate::runtime::Limits;

/// A rank keeps to another's deadline after this much more, so that the failure is usually the owner's own.
const GRACE: Duration = Duration::from_millis(50);
/// A deadline travels as microseconds above so many bits of its rank.
const RANK_BITS: u32 = 22;

pub(crate) struct Turn<'a> {
    shared: &'a Shared,
    post: Option<Post>,
    /// The earliest deadline of any rank, with that rank.
    deadline: Option<(Instant, usize)>,
}

/// What the exchanges of a running kernel work with.
pub(super) struct Session {
    pub post: Post,
    pub plans: Plans,
}

thread_local! {
    /// Exchanges run on the calling thread. An operator in Rust may start a call on other ranks, so there can be several.
    pub(super) static SESSIONS: RefCell<Vec<Session>> = const { RefCell::new(Vec::new()) };
}

impl<'a> Turn<'a> {
    pub(super) fn new(shared: &'a Shared, post: Post) -> Result<Turn<'a>> {
        let mut turn = Turn { shared, post: Some(post), deadline: None };
        turn.post().check().map(|()| turn)
    }

    pub(super) fn post(&mut self) -> &mut Post {
        self.post.as_mut().expect("only a session takes it, and gives it back")
    }

    /// Begins a call, and says whether all ranks know it by the same `word`.
    pub fn begin(&mut self, word: Option<u64>, limits: Option<&Limits>) -> Result<bool> {
        let (now, rank) = (Instant::now(), self.shared.rank);
        let left = limits
            .and_then(Limits::time)
            .map(|time| time.saturating_duration_since(now).as_micros());
        let deadline = left.filter(|&left| left < 1 << (63 - RANK_BITS));
        let deadline = deadline.map_or(i64::MAX, |left| (left as i64) << RANK_BITS | rank as i64);
        let [own, other] = word.map_or([i64::MAX, i64::MAX], |word| [word as i64, !(word as i64)]);
        let [most, not_least, not_earliest] = self.post().greatest([own, other, !deadline])?;
        let (left, owner) =
            (!not_earliest >> RANK_BITS, (!not_earliest as usize) % (1 << RANK_BITS));
        self.deadline = (!not_earliest != i64::MAX && owner != rank)
            .then(|| (Instant::now() + Duration::from_micros(left as u64) + GRACE, owner));
        Ok(most == !not_least)
    }

    /// The values of all ranks, or else the first of their errors.
    pub fn compare<T: Serialize + DeserializeOwned>(&mut self, own: Result<&T>) -> Result<Vec<T>> {
        let report = own.as_ref().err().map(|error| Report::new(Blame::Own, error));
        let all = self.post().all_gather(encoded(&(report, own.as_ref().ok())))?;
        let all = all.iter().map(|bytes| decoded::<(Option<Report>, Option<T>)>(bytes));
        let (reports, values): (Vec<_>, Vec<_>) = all.collect::<Result<_>>()?;
        Report::first(self.post(), reports, own.err())?;
        Ok(values.into_iter().flatten().collect())
    }

    /// A number that is the same on all ranks, and new each time.
    pub fn next_agreement(&mut self) -> u64 {
        self.post().agreements += 1;
        self.post().agreements
    }

    /// Runs a kernel by `body`, and ends the call. Gives what each site has sent.
    pub fn run(
        &mut self,
        plans: &mut Plans,
        limits: Option<&Limits>,
        body: impl FnOnce(Option<&Limits>) -> Result<()>,
    ) -> Result<Vec<Sent>> {
        let borrowed = self
            .deadline
            .map(|(time, _)| limits.map_or_else(Limits::new, Limits::copy).deadline(time));
        let session =
            Session { post: self.post.take().expect("it is here"), plans: std::mem::take(plans) };
        SESSIONS.with_borrow_mut(|sessions| sessions.push(session));
        let result = body(borrowed.as_ref().or(limits));
        let session = SESSIONS.with_borrow_mut(Vec::pop).expect("it was pushed");
        (self.post, *plans) = (Some(session.post), session.plans);

        let is_late = || limits.and_then(Limits::time).is_some_and(|time| time <= Instant::now());
        let result = result.map_err(|error| match self.deadline {
            Some((_, owner)) if error.kind() == ErrorKind::TimedOut && !is_late() => {
                (Blame::Deadline(owner), error)
            }
            _ => (Blame::Own, error),
        });
        self.finish(result).inspect_err(|_| plans.forget())
    }

    pub(super) fn finish(
        &mut self,
        result: Result<(), (Blame, crate::Error)>,
    ) -> Result<Vec<Sent>> {
        let (result, sent) = (self.post().finish(result), std::mem::take(&mut self.post().sent));
        let mut total = self.shared.sent.lock();
        sent.iter().for_each(|site| total.add(site));
        result.map(|()| sent)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.shared.post.lock() = self.post.take();
    }
}
