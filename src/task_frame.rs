//! The frame of a task, as the compiler lays it out and the host reads it.

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::tensor::{Bits, Blueprint, DType};

/// Word 0 of a frame is the number of the segment to go on with. With this bit, that one takes a value.
pub(crate) const EXPECTS: u64 = 1 << 32;
pub(crate) const RETURNED: u64 = 2 << 32;
pub(crate) const FAILED: u64 = 3 << 32;

/// The statuses of a task that has returned just now, and of one that was not ready to go on. A yield gives 0.
pub(crate) const ENDED: u32 = u32::MAX - 1;
pub(crate) const UNREADY: u32 = u32::MAX - 2;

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
    /// If the code takes it sparse, the position of its form in the layout.
    pub form: Option<usize>,
}

/// How a sparse tensor is stored.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Form {
    pub blueprint: Blueprint,
    /// The bits of the fill.
    pub fill: Bits,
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
    pub forms: Vec<Form>,
}
