//! The choices for one statement: the order and the kinds of its loops, and how its subscripts are kept in range.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Collection, Traversal, Writes};
use crate::error::Place;
use crate::ir::{Args, Expr, Identity, IndexId, MatrixProduct, Program, Range, TensorId};
use crate::tensor::Scalar;

pub(crate) struct Nest {
    /// One for each result.
    pub writes: SmallVec<[Write; 1]>,
    /// What is stored. With a reduction, the next totals, from the last ones as parameters.
    pub values: Args,
    pub ranges: Vec<Range>,
    /// Outermost first.
    pub loops: Vec<Loop>,
    /// The loops from here on only reduce, into totals that are stored after them.
    pub fold_depth: usize,
    /// The ranges of the loops from here on depend only on the loops before.
    pub box_depth: usize,
    pub reduction: Option<Reduction>,
    /// Set if the innermost loop scans.
    pub scan: Option<Scan>,
    /// Set if the nest meets a sparse tensor, or skips points.
    pub traversal: Option<Traversal>,
    /// How each axis of each read is kept in range.
    pub bounds: FxHashMap<Expr, Bounds>,
    /// What is evaluated at every point.
    pub certain: FxHashSet<Expr>,
    /// Whether it must not run if a range is empty, since what it touches is in range only if none is.
    pub needs_points: bool,
    /// Whether computing an element twice does no harm, because it reads nothing of the memory that it writes.
    pub is_repeatable: bool,
    /// The index whose range threads may share out. For scalars, each chunk gives partial
    /// results, and these are combined in order.
    pub split: Option<IndexId>,
    /// Whether each chunk but the first reduces into a copy of the target of its own, which starts
    /// as the identity. The copies are combined into the target in order.
    pub has_copies: bool,
    /// How many loops just outside the vector loop can run as one with it, where the strides leave no gaps. Each
    /// access has all of their indices or none.
    pub flat: usize,
    /// Set if the library's matrix product can stand in for the loops.
    pub product: Option<MatrixProduct>,
    /// Set if it runs on the device.
    pub grid: Option<super::Grid>,
    /// Whether each result is reduced by an operator, apart from any others.
    pub has_operators: bool,
    /// Roughly the instructions for one point.
    pub cost: u32,
    pub place: Place,
}

/// Where one result is written.
pub(crate) struct Write {
    pub tensor: TensorId,
    pub target: Args,
    pub bounds: Bounds,
}

pub(crate) struct Reduction {
    /// What the totals start from. `None` is the elements in memory, or in a scan its first elements.
    pub start: Option<Args>,
    /// What the sum of the innermost loops is multiplied by, before it is added to the start.
    pub factor: Option<Expr>,
    /// Joins two sets of totals, which are its parameters.
    pub combine: Args,
    /// The identity, if the elements may be regrouped.
    pub identity: Option<Identity>,
    /// Whether long runs of its one total are summed in blocks, to keep rounding errors from piling up.
    pub is_blocked: bool,
    /// Whether the elements may be combined in any order.
    pub reorders: bool,
    /// A value that its one total never leaves, so that the loops may end there.
    pub exit: Option<Scalar>,
    pub ascending: Option<Box<Ascending>>,
}

/// An `argmin` or `argmax` over one loop, along which the positions ascend. The nest's values ignore ties.
pub(crate) struct Ascending {
    pub position: Expr,
    /// The reduction inside the loop, whose values may have a wider type.
    pub inner: Reduction,
}

pub(crate) struct Scan {
    pub elements: Args,
    /// If threads share out the scan's own axis: the reduction that gives each chunk its totals.
    pub chunk_totals: Option<Box<Nest>>,
}

#[derive(Clone)]
pub(crate) struct Loop {
    pub index: IndexId,
    pub kind: LoopKind,
    /// Whether it leaves out the iterations at which the support cannot hold.
    pub skips: bool,
    /// What it does for those, if anything.
    pub gap: Option<Gap>,
}

impl Loop {
    pub fn new(index: IndexId, kind: LoopKind) -> Loop {
        Loop { index, kind, skips: false, gap: None }
    }
}

/// How a stretch of skipped iterations changes the totals.
#[derive(Clone)]
pub(crate) enum Gap {
    /// The total in parameter 0, after as many iterations as parameter 1 says.
    Counted(Expr),
    /// Each iteration combines them with these elements.
    Repeated(Args),
    /// Only the first and the last iteration matter. These are the next totals at each.
    Ends(Args),
    /// Each iteration stores these next totals.
    Scanned(Args),
}

impl Gap {
    fn roots(&self) -> &[Expr] {
        match self {
            Gap::Counted(next) => std::slice::from_ref(next),
            Gap::Repeated(roots) | Gap::Ends(roots) | Gap::Scanned(roots) => roots,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LoopKind {
    Serial,
    /// Steps through blocks of this size, which a later loop over the same index walks. It
    /// runs at least once.
    Block(i64),
    /// Runs this many iterations through the inner loops together.
    Jam(usize),
    /// Runs iterations in vector lanes, with this many vectors through the inner loops together.
    Vector(usize),
    /// Steps through sparse levels.
    Merge(Stretch),
}

/// What a loop through runs does with a stretch of equal iterations.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stretch {
    /// It takes them one by one.
    Apart,
    /// It takes one. This combines parameter 0 with as many of parameter 1 as parameter 2 says.
    Fold(Expr),
    /// It takes one, and writes a run.
    Write,
}

pub(crate) type Bounds = SmallVec<[Bound; 4]>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bound {
    Proven,
    /// Affine, and checked at its extremes before the loops that make a box.
    Hoisted,
    /// Tested at each point, unless a pass on the loops finds an interior that needs no test.
    Each,
}

impl Nest {
    /// The first result.
    pub fn tensor(&self) -> TensorId {
        self.writes[0].tensor
    }

    /// The subscripts of the first result. If it has none, nor has any other.
    pub fn target(&self) -> &[Expr] {
        &self.writes[0].target
    }

    /// The reads and then the writes, each with how its subscripts are kept in range.
    pub fn bounded_accesses<'a>(
        &'a self,
        program: &'a Program,
    ) -> impl Iterator<Item = (TensorId, &'a [Expr], &'a [Bound], &'a Place)> {
        let mut reads: Vec<_> = self.bounds.iter().collect();
        reads.sort_by_key(|read| read.0);
        let reads = reads.into_iter().filter_map(|(&access, bounds)| {
            let node = &program.graph[access];
            Some((node.op.accessed()?, node.subscripts(), &bounds[..], program.graph.place(access)))
        });
        reads.chain(
            self.writes
                .iter()
                .map(|write| (write.tensor, &write.target[..], &write.bounds[..], &self.place)),
        )
    }

    /// The reads of its values and then its writes, each with its subscripts.
    pub fn accesses<'a>(
        &'a self,
        program: &'a Program,
    ) -> impl Iterator<Item = (TensorId, &'a [Expr])> {
        let reads = program.accesses(self.values.iter().copied()).into_iter();
        let reads = reads.map(|(read, tensor)| (tensor, program.graph[read].subscripts()));
        reads.chain(self.writes.iter().map(|write| (write.tensor, &write.target[..])))
    }

    pub fn vector_index(&self) -> Option<IndexId> {
        self.loops
            .iter()
            .find(|each| matches!(each.kind, LoopKind::Vector(_)))
            .map(|each| each.index)
    }

    /// The expressions that the nest evaluates.
    pub fn roots(&self) -> impl Iterator<Item = Expr> + '_ {
        let targets = self.writes.iter().flat_map(|write| &write.target);
        let bounds = self.ranges.iter().flat_map(|range| [&range.start, &range.end]);
        let ends = self
            .reduction
            .iter()
            .flat_map(|reduction| reduction.start.iter().flatten().chain(&reduction.factor));
        let elements = self.scan.iter().flat_map(|scan| &scan.elements);
        let support = self.traversal.as_ref().map(|traversal| &traversal.support);
        let gaps = self.loops.iter().flat_map(|each| &each.gap).flat_map(Gap::roots);
        targets
            .chain(&self.values)
            .chain(bounds)
            .chain(ends)
            .chain(elements)
            .chain(support)
            .chain(gaps)
            .copied()
    }

    /// How a sparse result is written.
    pub fn sparse_writes(&self) -> Option<&Writes> {
        self.traversal.as_ref()?.writes.as_ref()
    }

    /// Whether it reduces the rows of a sparse matrix, and shares out any that is very long.
    pub fn shares_fibres(&self) -> bool {
        let [outer, inner] = &self.loops[..] else { return false };
        let is_plain = |reduction: &Reduction| reduction.reorders && reduction.exit.is_none();
        self.traversal.as_ref().is_some_and(|traversal| {
            traversal.lead.is_some() && traversal.writes.is_none() && traversal.scattered.is_none()
        }) && self.split == Some(outer.index)
            && inner.gap.is_none()
            && matches!(inner.kind, LoopKind::Merge(_))
            && self.fold_depth < 2
            && self.scan.is_none()
            && !self.has_copies
            && self.reduction.as_ref().is_some_and(is_plain)
    }

    /// Whether it borrows a workspace from its thread.
    pub fn has_workspace(&self) -> bool {
        self.traversal.as_ref().is_some_and(|traversal| traversal.scattered.is_some())
            || self.sparse_writes().is_some_and(|writes| writes.collection != Collection::InOrder)
    }
}
