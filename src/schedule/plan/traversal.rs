//! How a nest goes through its sparse operands, and how it writes a sparse result.

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use crate::ir::{Expr, TensorId};
use crate::tensor::Delivery;

pub(crate) struct Traversal {
    /// See [`Sparsity::support`](crate::ir::Sparsity::support).
    pub support: Expr,
    /// The first loop that may skip.
    pub first: usize,
    /// Each comes after its parent. Accesses share those that they have in common.
    pub iterators: PrimaryMap<IteratorId, LevelIterator>,
    /// The last iterator of each access that has any. The levels below it are searched at the access.
    pub reached: FxHashMap<Expr, IteratorId>,
    /// A fibre that the innermost loop intersects many times over, so that it is worth writing
    /// into a dense vector once.
    pub scattered: Option<IteratorId>,
    /// Whether the body may be evaluated where the scattered fibre stores nothing.
    pub speculates: bool,
    /// Whether the nest sums a product of floats that has the scattered fibre, whose fill is 0, as a
    /// factor. A point that should have been skipped then adds either 0 or NaN.
    pub vanishes: bool,
    /// An operand whose outermost level is that of the first loop. Threads share out its entries.
    pub lead: Option<TensorId>,
    pub writes: Option<Writes>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct IteratorId(u32);
entity_impl!(IteratorId, "d");

/// The step from a position in one level to a position in the next.
pub(crate) struct LevelIterator {
    /// An access that takes it.
    pub access: Expr,
    pub tensor: TensorId,
    pub level: usize,
    pub parent: Option<IteratorId>,
    pub subscript: Expr,
    /// How many loops are open when it is taken.
    pub depth: usize,
    /// Whether the last of those loops can step through the level, as opposed to searching it.
    pub steps: bool,
    /// Whether the subscript is that loop's index, over the whole axis.
    pub is_whole: bool,
    /// Whether it enters a band that bounds a vector loop. It is then taken at each access.
    pub is_band: bool,
    pub is_proven: bool,
    /// Whether a subscript out of range is an error here. Otherwise it finds nothing.
    pub fails: bool,
}

pub(crate) struct Writes {
    pub delivery: Delivery,
    /// The number of outer loops that each step through one axis of the delivery. With fewer than
    /// all axes, a workspace collects the rest, and is emptied after each of their iterations.
    pub ordered: usize,
    pub collection: Collection,
    /// The tensor whose entries the workspace starts with.
    pub base: Option<TensorId>,
}

/// How the entries of a sparse result are brought into order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Collection {
    /// They come so.
    InOrder,
    /// A fibre has few, which mostly come in order. Each is appended, or else inserted.
    Inserted,
    /// In a workspace that is a dense vector.
    Dense,
    /// In a workspace that is a hash table.
    Hashed,
}

impl Traversal {
    /// The iterators of an access, from the last up.
    pub fn path(&self, access: Expr) -> impl Iterator<Item = IteratorId> {
        std::iter::successors(self.reached.get(&access).copied(), |&id| self.iterators[id].parent)
    }
}
