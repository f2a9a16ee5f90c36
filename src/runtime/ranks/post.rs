//! The messages of one call, and how a call ends on all ranks when one of them fails.
//!
//! No rank ever blocks on a single peer: while it waits, it takes whatever comes. One that fails tells all others, which then leave
//! their waits. Every call ends with a reduction that says whether anything went wrong, and if so all messages that are still under way are received and dropped.
//!
//! Ranks whose control flow has parted, because an operator in Rust gave them different values, would wait for ever. So a rank that has waited for long tells
//! its peer what it waits for, and the peer sees whether it should have sent that by now.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Sent;
use super::link::{Link, Message, Spare, Words};
use super::report::{Blame, Report};
use crate::error::{Error, Result, error};
use crate::tensor::try_resize;
use crate::watch::Watch;

/// The tags above those of the sites. Every MPI has tags up to this.
const FAILED: u16 = 32767;
const WAITING: u16 = FAILED - 1;
const PATIENCE: Duration = Duration::from_millis(250);
/// A wait looks at the clock once in so many tries.
const TRIES: u32 = 1 << 10;
/// The buffers that are kept between calls.
const SPARE_BYTES: usize = 32 << 20;

/// What a message carries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cargo {
    Elements,
    Planning,
}

#[derive(Clone, Default)]
struct Peer {
    /// The messages that have gone to it and come from it in this call.
    sent: u64,
    received: u64,
    /// Likewise those of the sites alone, of which it has been sent `posted`, and this rank has used `taken`.
    posted: u64,
    taken: u64,
}

pub(super) struct Post {
    pub rank: usize,
    pub count: usize,
    link: Option<Box<dyn Link>>,
    peers: Vec<Peer>,
    inboxes: Vec<VecDeque<Message>>,
    spare: Spare,
    /// The ranks that have waited for long, each with its step, and the number of the message that it waits for.
    waiting: Vec<(usize, u64, u64)>,
    /// The exchanges so far: how many, a hash of their sites, and the last.
    step: u64,
    trace: u64,
    site: usize,
    has_complained: bool,
    /// Whether another rank has failed.
    is_stopped: bool,
    /// The calls so far that have needed a new agreement.
    pub agreements: u64,
    /// For each site in this call.
    pub sent: Vec<Sent>,
}

/// A buffer for about so many bytes.
pub(super) fn buffer(spare: &mut Spare, len: usize) -> Vec<u8> {
    let fits = |buffer: &Vec<u8>| (len..=2 * len + 64).contains(&buffer.capacity());
    spare.iter().rposition(fits).map(|at| spare.swap_remove(at)).unwrap_or_default()
}

pub(super) fn parted() -> Error {
    error!(Argument, "the ranks have taken different paths through the kernel").with_help(
        "what is not sharded must be the same on all ranks, and so must the results of an operator in Rust",
    )
}

impl Post {
    pub fn new(rank: usize, count: usize, link: Option<Box<dyn Link>>) -> Post {
        Post {
            rank,
            count,
            link,
            peers: vec![Peer::default(); count],
            inboxes: std::iter::repeat_with(VecDeque::new).take(count).collect(),
            spare: Vec::new(),
            waiting: Vec::new(),
            step: 0,
            trace: 0,
            site: 0,
            has_complained: false,
            is_stopped: false,
            agreements: 0,
            sent: Vec::new(),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.link.as_ref().map_or(Ok(()), |link| link.check())
    }

    pub fn greatest(&mut self, words: Words) -> Result<Words> {
        self.link.as_mut().map_or(Ok(words), |link| link.greatest(words))
    }

    /// The bytes of every rank, outside the exchanges of a call.
    pub fn all_gather(&mut self, bytes: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        match &mut self.link {
            Some(link) => link.all_gather(&bytes),
            None => Ok(vec![bytes]),
        }
    }

    /// Starts an exchange. All that it sends must be sent before it waits.
    pub fn begin(&mut self, site: usize) {
        self.step += 1;
        self.trace = (self.trace ^ site as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.site = site;
    }

    /// A buffer of this length, with any bytes.
    pub fn buffer(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = buffer(&mut self.spare, len);
        try_resize(&mut bytes, len).map(|()| bytes)
    }

    pub fn recycle(&mut self, bytes: Vec<u8>) {
        self.spare.push(bytes);
    }

    fn transmit(&mut self, peer: usize, message: Message) -> Result<()> {
        self.link.iter_mut().next().map_or(Ok(()), |link| link.send(peer, message))?;
        self.peers[peer].sent += 1;
        Ok(())
    }

    pub fn send(&mut self, peer: usize, cargo: Cargo, bytes: Vec<u8>) -> Result<()> {
        let (len, message) =
            (bytes.len() as u64, Message { tag: (self.site % WAITING as usize) as u16, bytes });
        if peer == self.rank {
            self.inboxes[peer].push_back(message);
            return Ok(());
        }
        self.transmit(peer, message)?;
        self.peers[peer].posted += 1;
        self.sent.resize(self.sent.len().max(self.site + 1), Sent::default());
        self.sent[self.site].add(&match cargo {
            Cargo::Elements => Sent { messages: 1, bytes: len, ..Sent::default() },
            Cargo::Planning => {
                Sent { planning_messages: 1, planning_bytes: len, ..Sent::default() }
            }
        });
        Ok(())
    }

    /// Takes in one message, and says whether there was any.
    fn collect(&mut self) -> Result<bool> {
        let Some(link) = &mut self.link else { return Ok(false) };
        let Some((peer, message)) = link.receive(&mut self.spare)? else { return Ok(false) };
        self.peers[peer].received += 1;
        match message.tag {
            FAILED => self.is_stopped = true,
            WAITING => {
                let [step, number] = bytemuck::try_pod_read_unaligned::<[u64; 2]>(&message.bytes)
                    .unwrap_or_default();
                self.waiting.push((peer, step, number));
            }
            _ => self.inboxes[peer].push_back(message),
        }
        Ok(true)
    }

    /// Whether a rank waits for what this one should have sent by now.
    fn has_parted(&mut self) -> bool {
        let due = self.waiting.extract_if(.., |waiter| waiter.1 <= self.step);
        due.filter(|&(peer, _, number)| self.peers[peer].posted < number).count() > 0
    }

    /// Fails if the call has, on any rank.
    pub fn probe(&mut self) -> Result<()> {
        while self.collect()? {}
        if self.is_stopped { Err(error!(Cancelled, "another rank has failed")) } else { Ok(()) }
    }

    /// The next message from a rank, which is for `site`.
    pub fn take(&mut self, peer: usize, site: usize, watch: &Watch) -> Result<Vec<u8>> {
        let (mut tries, mut since, mut has_asked) = (0, None, false);
        let message = loop {
            if let Some(message) = self.inboxes[peer].pop_front() {
                break message;
            }
            self.probe()?;
            watch.check()?;
            if peer == self.rank || self.has_parted() {
                return Err(parted());
            }
            tries = (tries + 1) % TRIES;
            if tries == 0
                && !has_asked
                && since.get_or_insert_with(Instant::now).elapsed() > PATIENCE
            {
                let bytes = bytemuck::cast_slice(&[self.step, self.peers[peer].taken + 1]).to_vec();
                self.transmit(peer, Message { tag: WAITING, bytes })?;
                (has_asked, self.has_complained) = (true, true);
            }
        };
        self.peers[peer].taken += 1;
        if let Some(link) = &mut self.link {
            link.reclaim(&mut self.spare)?;
        }
        if usize::from(message.tag) == site % WAITING as usize {
            Ok(message.bytes)
        } else {
            Err(parted())
        }
    }

    /// The bytes of every rank, in order. Each has as many, and each round doubles what a rank knows.
    pub fn share(
        &mut self,
        site: usize,
        cargo: Cargo,
        own: &[u8],
        watch: &Watch,
    ) -> Result<Vec<u8>> {
        let (len, mut known) = (own.len(), 1);
        let mut all = self.buffer(len.saturating_mul(self.count))?;
        all[..len].copy_from_slice(own);
        while known < self.count {
            let news = known.min(self.count - known) * len;
            let mut bytes = self.buffer(news)?;
            bytes.copy_from_slice(&all[..news]);
            self.begin(site);
            self.send((self.rank + self.count - known) % self.count, cargo, bytes)?;
            let bytes = self.take((self.rank + known) % self.count, site, watch)?;
            (bytes.len() == news)
                .then(|| all[known * len..][..news].copy_from_slice(&bytes))
                .ok_or_else(parted)?;
            self.recycle(bytes);
            known *= 2;
        }
        all.rotate_right(self.rank * len);
        Ok(all)
    }

    fn stop_others(&mut self) -> Result<()> {
        let rank = self.rank;
        let mut others = (0..self.count).filter(|&peer| peer != rank);
        others.try_for_each(|peer| self.transmit(peer, Message { tag: FAILED, bytes: Vec::new() }))
    }

    /// Ends a call that has had this result here. It fails on all ranks or on none, and leaves no message behind.
    pub fn finish(&mut self, result: Result<(), (Blame, Error)>) -> Result<()> {
        let result = self.settle(result.err());
        self.inboxes.iter_mut().for_each(VecDeque::clear);
        self.peers.fill(Peer::default());
        self.waiting.clear();
        (self.step, self.trace, self.has_complained, self.is_stopped) = (0, 0, false, false);
        let mut kept = 0;
        self.spare.reverse();
        self.spare.retain(|buffer| {
            kept += buffer.capacity() + (1 << 16);
            kept <= SPARE_BYTES
        });
        result
    }

    fn settle(&mut self, mut failure: Option<(Blame, Error)>) -> Result<()> {
        if self.link.is_none() {
            return failure.map_or(Ok(()), |(blame, error)| Err(error.on_rank(blame.rank(0), 1)));
        }
        let is_troubled = failure.is_some() || self.has_complained;
        if self.is_stopped {
            failure.take_if(|failure| failure.1.kind() == crate::ErrorKind::Cancelled);
        } else if failure.is_some() {
            self.stop_others()?;
        }
        let trace = self.trace as i64;
        self.step = u64::MAX;
        self.link
            .iter_mut()
            .try_for_each(|link| link.start_greatest([is_troubled.into(), trace, !trace]))?;
        let [is_troubled, most, not_least] = loop {
            if let Some(words) =
                self.link.as_mut().map_or(Ok(None), |link| link.greatest_so_far())?
            {
                break words;
            }
            if self.collect()? && self.has_parted() && failure.is_none() && !self.is_stopped {
                failure = Some((Blame::Paths, parted()));
                self.stop_others()?;
            }
        };
        let mut result = Ok(());
        if is_troubled != 0 || most != !not_least {
            failure = failure.or_else(|| (most != !not_least).then(|| (Blame::Paths, parted())));
            result = Report::agree(self, failure);
            let sent = Vec::from_iter(self.peers.iter().map(|peer| peer.sent));
            let due = self.link.as_mut().map_or(Ok(Vec::new()), |link| link.all_to_all(&sent))?;
            while self.peers.iter().zip(&due).any(|(peer, &due)| peer.received < due) {
                self.collect()?;
            }
        }
        while !self.link.as_mut().map_or(Ok(true), |link| link.reclaim(&mut self.spare))? {}
        result
    }
}
