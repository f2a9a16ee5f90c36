//! Runs a sharded program's exchanges between the ranks of an MPI communicator.

mod call;
mod gather;
mod link;
#[cfg(feature = "mpi")]
mod mpi;
mod plan;
mod post;
mod report;
mod serve;
mod slabs;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::call::Turn;
pub(crate) use self::plan::Plans;
use self::post::Post;
pub(super) use self::serve::serve;
use crate::error::{Result, error};
use crate::tensor::{Format, Input, Tensor, bisect};

/// The processes that run a kernel together. Clones are the same handle. See [the manual](crate::manual::ranks).
///
/// ```
/// use redpoll::{Jit, Options, Ranks};
///
/// let ranks = Ranks::alone();
/// let block: Vec<f64> = ranks.share(100).map(|at| at as f64).collect();
/// let sum = Jit::new()?.kernel_with("s += x[i]", &Options::new().ranks(&ranks).shard("x", 0))?;
/// assert_eq!(sum.eval(&block)?.as_slice::<f64>()?, [4950.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Ranks(Arc<Shared>);

struct Shared {
    rank: usize,
    count: usize,
    /// A call takes it for as long as it lasts.
    post: Mutex<Option<Post>>,
    sent: Mutex<Sent>,
}

/// What one rank has sent to the others. See [`Ranks::sent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sent {
    /// The messages that carried elements: halos, gathered and scattered elements, and partial results.
    pub messages: u64,
    /// The bytes of those.
    pub bytes: u64,
    /// The messages that made a plan, or found that it still holds.
    pub planning_messages: u64,
    /// The bytes of those.
    pub planning_bytes: u64,
}

impl Sent {
    fn add(&mut self, other: &Sent) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.planning_messages += other.planning_messages;
        self.planning_bytes += other.planning_bytes;
    }
}

impl Ranks {
    fn with(post: Post) -> Ranks {
        let (rank, count) = (post.rank, post.count);
        Ranks(Arc::new(Shared {
            rank,
            count,
            post: Mutex::new(Some(post)),
            sent: Mutex::default(),
        }))
    }

    /// The ranks of a communicator, all of which must call this. Kernels use a duplicate of it, so their messages never meet yours.
    #[cfg(feature = "mpi")]
    pub fn new(communicator: &impl ::mpi::traits::Communicator) -> Result<Ranks> {
        let (link, rank, count) = mpi::Communicator::duplicate(communicator.as_raw())?;
        Ok(Ranks::with(Post::new(rank, count, Some(Box::new(link)))))
    }

    /// This process as the only rank. It needs no MPI.
    pub fn alone() -> Ranks {
        Ranks::with(Post::new(0, 1, None))
    }

    /// The number of this rank, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    pub fn count(&self) -> usize {
        self.0.count
    }

    /// This rank's coordinates, if an extent is cut into even blocks.
    pub fn share(&self, extent: usize) -> Range<usize> {
        let cut = |rank| (extent as u128 * rank as u128 / self.count() as u128) as usize;
        cut(self.rank())..cut(self.rank() + 1)
    }

    /// This rank's rows, if a whole matrix in CSR is cut into blocks that take about as much work. For any other tensor, it is the [`share`](Self::share) of axis 0.
    pub fn share_of_rows(&self, matrix: &impl Input) -> Range<usize> {
        /// What a row costs beside its entries, with its elements of a few vectors, in entries.
        const ROW: usize = 8;
        let view = matrix.as_view();
        let rows = view.shape().first().copied().unwrap_or(0);
        let Some(starts) = view.indices().first().filter(|_| view.format() == Format::csr()) else {
            return self.share(rows);
        };
        let work = |row: usize| starts.get(row) + ROW * row;
        let own = self.share(work(rows));
        let [start, end] =
            [own.start, own.end].map(|before| bisect(0..rows, |row| work(row) < before));
        start..end
    }

    /// Joins the blocks of all ranks, which must all call this, along an axis. Rank 0 gets the whole, and the others `None`.
    pub fn gather(&self, block: &impl Input, axis: usize) -> Result<Option<Tensor>> {
        self.turn()?.gather(block, axis)
    }

    /// What this rank has sent so far, in all calls. It leaves out the two reductions of three words with which each call begins and ends.
    pub fn sent(&self) -> Sent {
        *self.0.sent.lock()
    }

    /// The right to communicate, for one call.
    pub(crate) fn turn(&self) -> Result<Turn<'_>> {
        let post = self.0.post.lock().take().ok_or_else(|| {
            error!(Argument, "the ranks are in another call")
                .with_help("calls that may overlap need a `Ranks` each")
        })?;
        Turn::new(&self.0, post)
    }
}

/// It is the same on every rank, since it is part of what names a kernel's code.
impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ranks")
    }
}
