//! The little that Redpoll asks of MPI.

use crate::error::Result;

/// Each rank gives these, and all get the greatest of each.
pub(super) type Words = [i64; 3];

pub(super) struct Message {
    pub tag: u16,
    pub bytes: Vec<u8>,
}

/// Buffers that can be used again.
pub(super) type Spare = Vec<Vec<u8>>;

pub(super) trait Link: Send {
    /// Whether this thread may communicate.
    fn check(&self) -> Result<()>;
    /// Starts to send.
    fn send(&mut self, peer: usize, message: Message) -> Result<()>;
    /// Takes back the buffers of the sends that are done, and says whether all are.
    fn reclaim(&mut self, spare: &mut Spare) -> Result<bool>;
    /// The next message from any rank, if one has come. Those of one rank come in order.
    fn receive(&mut self, spare: &mut Spare) -> Result<Option<(usize, Message)>>;
    fn greatest(&mut self, words: Words) -> Result<Words>;
    /// Like `greatest`, but `greatest_so_far` gives the result once it is there.
    fn start_greatest(&mut self, words: Words) -> Result<()>;
    fn greatest_so_far(&mut self) -> Result<Option<Words>>;
    /// The bytes of every rank.
    fn all_gather(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;
    /// Gives each rank one word, and takes one from each.
    fn all_to_all(&mut self, words: &[u64]) -> Result<Vec<u64>>;
}
