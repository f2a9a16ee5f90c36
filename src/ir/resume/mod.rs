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

use crate::error::Place;
use crate::ir::{Argument, Expr, Extents, Operand, Program, Step, TensorId};
use crate::task_frame::Layout;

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
    /// The [`Operation`](crate::task_frame::Operation) that comes first.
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
    /// The one in word 0, which [`Operation::Return`](crate::task_frame::Operation::Return) has set.
    Caller,
    /// Goes back to the host, with this in word 0.
    Suspend(u64),
}

/// Takes the steps out of a program, whose last inputs are so many task-local values.
pub(crate) fn state_machine(program: &mut Program, locals: usize) -> Machine {
    let mut graph = cut::cut(program, locals);
    graph.sort();
    let live = liveness::live(program, &graph);
    places::locate(program, graph, &live)
}
