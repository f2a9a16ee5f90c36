//! The loop IR: where each tensor lives, and the loop nest that computes it.
//!
//! Loops are marked with how they may run, but nothing here knows a vector width or a back end.
//! Actions run in order, and each one ends with a barrier.

mod explain;
mod print;
mod races;
mod traversal;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
pub(crate) use traversal::{Descent, DescentId, Traversal, Writes};

use crate::error::Place;
use crate::ir::{
    self, Args, Call, Conversion, Expr, IndexId, MatrixProduct, Program, Range, Requirement,
    RoutineId, TensorId,
};
use crate::tensor::{Key, Scalar};

pub(crate) struct Plan {
    /// The expressions and tensors. Its steps have become `actions`.
    pub program: Program,
    /// For each tensor that a step defines and that has axes. Scalars live in registers.
    pub homes: FxHashMap<TensorId, Home>,
    pub actions: Vec<Action>,
    pub routines: Vec<(RoutineId, Body)>,
    /// The keys of the call's outputs.
    pub outputs: Vec<Key>,
    /// For a task, whose actions are all segments: its frame, and the words that it needs on the stack.
    pub task: Option<(std::sync::Arc<crate::ir::resume::Layout>, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Home {
    /// The caller's output at this position.
    Output(usize),
    /// Memory from the call's pool, which other tensors use before and after.
    Scratch,
    /// Memory from the pool for only the current tile along an axis, in each thread.
    Tile(usize),
    /// The memory of a tensor that is no longer needed.
    InPlace(TensorId),
    /// Memory from the pool that comes across the edge of a block or a call, and is given up there.
    Passed,
}

/// Actions, and the values that they end with. No scalar among those reads a tensor with axes.
#[derive(Default)]
pub(crate) struct Body {
    pub actions: Vec<Action>,
    pub results: Vec<Expr>,
}

pub(crate) enum Action {
    Require(Requirement),
    /// Checks a range's bounds against the limit on extents.
    Limit(Range, Place),
    /// Gives a tensor its memory.
    Acquire(TensorId, Place),
    /// Returns a tensor's memory to the pool.
    Release(TensorId),
    /// Computes a scalar that needs no loop.
    Scalar(TensorId, Expr),
    /// Writes one element, after checking its subscripts.
    Store {
        tensor: TensorId,
        target: Args,
        value: Expr,
        place: Place,
    },
    /// Copies a sparse tensor into another format.
    Convert(Conversion),
    /// Runs one nest, or several tile by tile along their `split` indices.
    Run(Vec<Nest>),
    Branch {
        test: Expr,
        arms: [Body; 2],
        results: Vec<TensorId>,
    },
    /// A loop whose own block is empty, and its body.
    Repeat(ir::Loop, Body),
    Call(Call),
    /// What a task does between two points at which it may go different ways.
    Segment(crate::ir::resume::Ports, Body),
}

impl Action {
    pub fn bodies(&self) -> &[Body] {
        match self {
            Action::Branch { arms, .. } => arms,
            Action::Repeat(_, body) | Action::Segment(_, body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// Whether `test` holds of the action, or of one in it.
    pub fn any(&self, test: &impl Fn(&Action) -> bool) -> bool {
        test(self)
            || self.bodies().iter().flat_map(|body| &body.actions).any(|inner| inner.any(test))
    }
}

/// The loops of one statement.
pub(crate) struct Nest {
    pub tensor: TensorId,
    pub ranges: Vec<Range>,
    /// Outermost first.
    pub loops: Vec<Loop>,
    /// The loops from here on only reduce, into an accumulator that is stored after them.
    pub fold_depth: usize,
    pub target: Args,
    /// The value to store. With a reduction, the next accumulator, from the last in parameter 0.
    pub body: Expr,
    pub reduction: Option<Reduction>,
    /// Set if the nest meets a sparse tensor, or skips points.
    pub traversal: Option<Traversal>,
    /// How each axis of each access is kept in range.
    pub bounds: FxHashMap<Expr, Bounds>,
    pub target_bounds: Bounds,
    /// Whether the target's bounds hold only if no range is empty, so that the nest must not
    /// run otherwise.
    pub needs_points: bool,
    /// The index whose range threads may share out. For a scalar, each share gives a partial
    /// result, and these are combined in order.
    pub split: Option<IndexId>,
    /// Whether each share but the first reduces into a copy of the target of its own, which starts
    /// as the identity. The copies are combined into the target in order.
    pub has_copies: bool,
    /// Whether each access is at all the indices, the innermost adjacent, so that the loops can run as one
    /// where the strides leave no gaps.
    pub is_flat: bool,
    /// Set if the library's matrix product can stand in for the loops.
    pub product: Option<MatrixProduct>,
    /// Whether a multiplication and an addition may be fused.
    pub contracts: bool,
    /// Roughly the instructions for one point.
    pub cost: u32,
    pub place: Place,
}

pub(crate) struct Reduction {
    /// What the accumulator starts from. `None` is the element already in memory.
    pub start: Option<Expr>,
    /// What the sum of the innermost loops is multiplied by, before it is added to the start.
    pub factor: Option<Expr>,
    /// Joins two partial results, which are parameters 0 and 1.
    pub combine: Expr,
    /// The identity, if the elements may be regrouped.
    pub identity: Option<Scalar>,
    /// Whether long runs are summed in blocks, to keep rounding errors from piling up.
    pub blocked: bool,
    /// Whether the elements may be combined in any order.
    pub reorders: bool,
    /// A value that the accumulator never leaves, so that the loops may end there.
    pub exit: Option<Scalar>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Loop {
    pub index: IndexId,
    pub kind: LoopKind,
    /// Whether it leaves out the iterations at which the support cannot hold.
    pub skips: bool,
    /// The accumulator in parameter 0, after as many skipped iterations as parameter 1 says.
    pub gap: Option<Expr>,
}

impl Loop {
    pub fn new(index: IndexId, kind: LoopKind) -> Loop {
        Loop { index, kind, skips: false, gap: None }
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
    /// Affine, and checked at its extremes before the nest.
    Hoisted,
    /// Affine, and tested at each point outside the interior of the vector loop.
    Edge,
    /// Tested at each point.
    Each,
}

impl Nest {
    /// The reads and then the target, each with how its subscripts are kept in range.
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
        reads.chain([(self.tensor, &self.target[..], &self.target_bounds[..], &self.place)])
    }

    pub fn vector_index(&self) -> Option<IndexId> {
        self.loops
            .iter()
            .find(|each| matches!(each.kind, LoopKind::Vector(_)))
            .map(|each| each.index)
    }

    /// The accesses of its body and then its target, each with its subscripts.
    pub fn accesses<'a>(
        &'a self,
        program: &'a Program,
    ) -> impl Iterator<Item = (TensorId, &'a [Expr])> {
        let reads = program.accesses([self.body]).into_iter();
        reads
            .map(|(read, tensor)| (tensor, program.graph[read].subscripts()))
            .chain([(self.tensor, &self.target[..])])
    }

    /// The expressions that the nest evaluates.
    pub fn roots(&self) -> impl Iterator<Item = Expr> + '_ {
        let start = self
            .reduction
            .iter()
            .flat_map(|reduction| reduction.start.into_iter().chain(reduction.factor));
        let support = self.traversal.as_ref().map(|traversal| traversal.support);
        let gaps = self.loops.iter().filter_map(|each| each.gap);
        self.target.iter().copied().chain([self.body]).chain(start).chain(support).chain(gaps)
    }

    /// How a sparse result is written.
    pub fn writes(&self) -> Option<&Writes> {
        self.traversal.as_ref()?.writes.as_ref()
    }
}
