//! The schedule as data: where each tensor lives, and the loops that compute it.
//!
//! Actions run in order, and each one ends with a barrier.

mod advice;
mod explain;
mod grid;
mod nest;
mod operands;
mod print;
mod races;
mod traversal;

pub(crate) use grid::{Cut, Grid, HostSteps, Method, Obstacle, Tiles};
pub(crate) use nest::{
    Ascending, Bound, Bounds, Gap, Loop, LoopKind, Nest, Reduction, Scan, Stretch, Write,
};
use rustc_hash::FxHashMap;
pub(crate) use traversal::{Collection, IteratorId, LevelIterator, Traversal, Writes};

use crate::error::Place;
use crate::ir::{self, Call, Conversion, Expr, Program, Range, Requirement, RoutineId, TensorId};
use crate::task_frame::Layout;
use crate::tensor::Key;

pub(crate) struct Schedule {
    /// The expressions and tensors. Its steps have become `actions`.
    pub program: Program,
    /// For each tensor that a step defines and that has axes. Scalars live in registers.
    pub buffers: FxHashMap<TensorId, Buffer>,
    pub actions: Vec<Action>,
    /// In order of their numbers.
    pub routines: Vec<(RoutineId, Body)>,
    /// It is empty unless the target has a device.
    pub host: HostSteps,
    /// Whether a product may be fused with the addition that takes it into a sum.
    pub contracts: bool,
    /// The keys of the call's outputs.
    pub outputs: Vec<Key>,
    /// For a task, whose actions are all segments: its frame, and the words that it needs on the stack.
    pub task: Option<(std::sync::Arc<Layout>, usize)>,
}

/// The memory that a tensor is given.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Buffer {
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
    /// Writes one element.
    Store {
        write: Write,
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
    Repeat(ir::Loop, Body, Pace),
    Call(Call),
    /// What a task does between two points at which it may go different ways.
    Segment(ir::resume::Ports, Body),
}

/// How the iterations of a user's loop may run.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// Roughly the instructions for one pass through the body and its inner loops.
    pub cost: u32,
    /// Whether the body only computes scalars and writes elements, with no loop or call.
    pub is_plain: bool,
    /// Whether it is no more than one pass over a sparse fibre, which is often too short to pay for polls.
    pub is_one_fibre: bool,
    /// If the iterations are independent: how many of them, or of their vectors, go through the body together.
    pub together: Option<usize>,
}

impl Schedule {
    pub fn routine(&self, routine: RoutineId) -> &Body {
        &self.routines[self.routines.partition_point(|earlier| earlier.0 < routine)].1
    }
}

impl Action {
    pub fn bodies(&self) -> &[Body] {
        match self {
            Action::Branch { arms, .. } => arms,
            Action::Repeat(_, body, _) | Action::Segment(_, body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// Whether `test` holds of the action, or of one in it.
    pub fn any(&self, test: &impl Fn(&Action) -> bool) -> bool {
        test(self)
            || self.bodies().iter().flat_map(|body| &body.actions).any(|inner| inner.any(test))
    }
}
