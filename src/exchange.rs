//! What a sharded program asks of its ranks.

use serde::{Deserialize, Serialize};

/// A step that all ranks take together. Its scalars are `i64`.
///
/// A *site* numbers the step in the [`Manifest`]. A *cut* is two scalars: a class of arguments that have equal blocks, and the extent to which
/// those blocks are scaled. A *slab* is all of a tensor that has one coordinate along the sharded axis. A *window* is a tensor of
/// the slabs that a rank's subscripts name, in order, and a *slot* is a position in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exchange {
    /// Gives the number of ranks.
    Count,
    /// The number of a sharded argument. Gives its whole extents.
    Outline,
    /// Extents. Gives a tensor that has those, and no elements.
    Shape,
    /// A cut. Gives this rank's first coordinate, and the bounds of those that it owns, counted from there.
    /// The first rank also owns all that come before, and the last all that come after.
    Block,
    /// A site; whether the rest is the same in every call on these shapes; whether to find an interior; the start and the end of
    /// the rows; and the number of groups. Then for each group a cut, an extent, a count, and that many tensors of subscripts, each
    /// after the axis of its rows. They are either `i64`, or the columns of a matrix in CSR.
    ///
    /// Gives the start and the end of the interior, whose rows name only this rank's slabs. Then for each group: the extent of its window, the number of slabs that
    /// this rank is asked for, and their positions in its block; and for each tensor of subscripts two of `u32`. The first has positions in the block for
    /// the interior, and the second slots for the other rows. Both are 0 elsewhere, and where a subscript is out of range. The plan keeps these tensors.
    Plan,
    /// A site, that of a plan, a group, an axis, a block, and pairs of another axis and the one coordinate to take along it.
    Send,
    /// The first four of those. Gives the window.
    Receive,
    /// The same four, and a window, whose slabs it sends to their owners.
    Return,
    /// The same four. Gives the slabs that were returned to this rank, in the order of the ranks.
    Collect,
    /// A site and values. Gives each with a first axis for the ranks.
    Share,
    /// A site, a cut, an axis, a block and the whole extent. Gives the whole tensor.
    Gather,
    /// Fails if another rank has.
    Probe,
}

impl Exchange {
    pub const ALL: [Exchange; 12] = {
        use Exchange::*;
        [Count, Outline, Shape, Block, Plan, Send, Receive, Return, Collect, Share, Gather, Probe]
    };

    /// Whether the tensors that it gives are in no memory of the call's.
    pub fn lends(self) -> bool {
        matches!(self, Exchange::Shape | Exchange::Plan)
    }
}

/// The bound of [`Exchange::Block`] that no coordinate reaches.
pub(crate) const UNBOUNDED: i64 = 1 << 61;

/// What the ranks and their users need to know of a sharded program.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// Equal on two ranks only if they take the same steps together.
    pub digest: u64,
    /// What each site moves.
    pub sites: Vec<String>,
    /// The axis along which each output is sharded.
    pub outputs: Vec<Option<usize>>,
}
