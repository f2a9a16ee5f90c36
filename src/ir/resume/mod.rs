//! Turns a program that yields into a state machine.
//!
//! It runs after the other transforms, so the code between two yields is optimised as any other.
//! [`cut`] splits the steps into segments that do not yield, [`liveness`] finds what each needs from
//! those before it, and [`places`] gives those values words and slots. A segment is then lowered like a
//! kernel, whose arguments are in the task's frame.

mod cut;
mod liveness;
mod places;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::ir::{Argument, Expr, Extents, Operand, Program, Step, TensorId};
use crate::tensor::DType;

/// Word 0 of a frame is the number of the segment to go on with. With this bit, that one takes a value.
pub(crate) const EXPECTS: u64 = 1 << 32;
pub(crate) const RETURNED: u64 = 2 << 32;
pub(crate) const FAILED: u64 = 3 << 32;

pub(crate) struct Machine {
    /// Each comes before those that it leads to without a yield, except round a loop or a recursion.
    pub segments: Vec<Segment>,
    pub frame: Arc<Layout>,
    /// The words that no yield separates from their use.
    pub stack_words: usize,
}

pub(crate) struct Segment {
    pub steps: Vec<Step>,
    /// What is known at its start.
    pub extents: Extents,
    /// The tensors that it leaves in slots.
    pub outputs: Vec<(usize, TensorId)>,
    pub ports: Ports,
}

/// What a segment does before and after its steps.
pub(crate) struct Ports {
    /// The [`Operation`] that comes first.
    pub claim: Option<usize>,
    pub scalars: Vec<(Operand, Word)>,
    /// The tensors in slots, each with the one whose extents it has. A slot is an [`Argument::Output`]
    /// if it is updated.
    pub tensors: Vec<(TensorId, Argument, TensorId)>,
    /// It chooses between two leaps.
    pub test: Option<Expr>,
    pub leaps: Vec<Leap>,
    pub place: Place,
}

/// The way from one segment to the next.
pub(crate) struct Leap {
    pub moves: Vec<Move>,
    pub next: Next,
}

pub(crate) enum Move {
    Store(Word, Expr),
    Operate(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Word {
    Frame(usize),
    Stack(usize),
    /// A scalar that is yielded, by position.
    Yielded(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Next {
    Segment(usize),
    /// The one in word 0, which [`Operation::Return`] has set.
    Caller,
    /// Goes back to the host, with this in word 0.
    Suspend(u64),
}

/// What the host does to a frame. Pairs of slots are from and to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    /// Copies tensors all at once. The slots that are `cleared` become empty, unless they get one.
    Shuffle {
        moves: Vec<[usize; 2]>,
        cleared: Vec<usize>,
    },
    /// Moves tensors, and copies the elements of those that are shared.
    Claim(Vec<[usize; 2]>),
    /// Saves what the caller of a routine needs afterwards.
    Call {
        words: Vec<usize>,
        slots: Vec<usize>,
        landing: usize,
        routine: crate::front::syntax::Name,
    },
    Return,
}

/// A scalar or a tensor that passes between a task and its host.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    #[serde(with = "crate::tensor::stored")]
    pub dtype: DType,
    pub rank: usize,
    /// Its word or its slot, unless nothing reads it.
    pub place: Option<usize>,
}

/// What a segment takes from the host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Expected {
    pub parts: Vec<Part>,
    /// That of the yield before it.
    #[serde(skip)]
    pub place: Place,
}

/// What the host knows of a task's frame.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub words: usize,
    pub slots: usize,
    pub inputs: Vec<Part>,
    pub locals: Vec<Part>,
    /// Nothing if it never yields.
    pub yielded: Option<Vec<Part>>,
    pub results: Vec<Part>,
    /// By segment.
    pub expected: Vec<Expected>,
    pub operations: Vec<Operation>,
}

/// Takes the steps out of a program, whose last inputs are so many task-local values.
pub(crate) fn state_machine(program: &mut Program, locals: usize) -> Machine {
    let mut graph = cut::cut(program, locals);
    graph.sort();
    let live = liveness::live(program, &graph);
    places::locate(program, graph, &live)
}
