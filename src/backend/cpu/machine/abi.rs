//! The contract between generated code and the host.
//!
//! Generated code holds no address of its own. It finds other functions, its own included, in a
//! table of imports that the context points to. A function returns 0, or one more than the
//! number of the [`Site`] at which it failed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::ir::Fault;
use crate::tensor::DType::{self, F64, I64, U32};
use crate::tensor::{Blueprint, Delivery};
use crate::watch::Watch;
use crate::world::Native;

#[derive(Clone, Copy)]
pub(crate) struct Convention {
    pub params: &'static [DType],
    pub result: DType,
}

impl Convention {
    /// The context and three words, to a status. An entry's words are the arrays of input and
    /// output descriptors. Any other function's are its environment and its share of a range.
    pub const ORDINARY: Convention = Convention { params: &[I64; 4], result: U32 };
    /// A formula's entry: the context, the address of its arguments' words, and the first
    /// [`WORD_REGISTERS`] of them again, to the result's word. Words travel as floats, which most
    /// of them are. A failure's status goes in the [`Header`].
    pub const FORMULA: Convention =
        Convention { params: &[I64, I64, F64, F64, F64, F64], result: F64 };
}

pub(crate) const WORD_REGISTERS: usize = 4;

/// The statuses of a task that has returned just now, and of one that was not ready to go on. A yield gives 0.
pub(crate) const ENDED: u32 = u32::MAX - 1;
pub(crate) const UNREADY: u32 = u32::MAX - 2;

/// The part of the context that generated code touches.
#[repr(C)]
pub(crate) struct Header {
    pub imports: *const usize,
    pub watch: *const Watch,
    /// The address below which the stack must grow before a call of a recursive function.
    pub stack_floor: usize,
    /// 0, or the frame of a task, while the context has nothing yet after `share`.
    pub unopened: usize,
    /// How many calls of recursive functions are running.
    pub depth: usize,
    /// The values of a [`Fault`].
    pub fault: [i64; 2],
    /// Which share of a parallel loop is running.
    pub share: usize,
    pub status: u32,
}

/// A parallel loop has at most this many shares. Their bounds depend on its range and its operands
/// alone, so that no result depends on the number of threads.
pub(crate) const MAX_SHARES: usize = 64;

/// A host function. Each takes the context and an array of words, and writes its result over
/// the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Host {
    /// The address of a [`Native`], then its arguments. Gives its result.
    Native,
    /// 0, element size, rank, extents. Gives the [`Holder`] of that much memory from the pool.
    Acquire,
    /// A holder. Returns its memory to the pool.
    Release,
    /// A routine's function and environment, and a bound on frames. Calls it with enough stack.
    Deepen,
    /// A routine's function and environment. Calls it in a context of its own.
    Nested,
    /// A [`Factorisation`](crate::world::Factorisation), element size, rows and columns; then address,
    /// row stride and column stride of the result, the first and the last argument.
    Factorise,
    /// The number of an [`Operation`](crate::ir::resume::Operation) on the frame of a task.
    Frame,
    /// An output's position, element type, rank, extents. Updates that output's descriptor.
    Fit,
    /// Function, environment, start, end, a divisor of the shares' length, 1 if the shares must be
    /// kept apart even on one thread, 0 or the [`Holder`] of a tensor whose entries they divide
    /// evenly, and [`Import::FrameBytes`]. Gives the number of shares.
    Parallel,
    /// Element size, rows, columns, depth, and 1 to add to the result; then address, row stride
    /// and column stride of the result, the left and the right operand.
    MatrixProduct,
    /// A [`Blueprint`], and the holders of the result and of its source. Gives the address of the
    /// result's descriptor.
    Convert,
    /// A [`Delivery`], the result's holder, 0 or that of a base, the fill, and the extents. Gives the
    /// address of the parts, of which there is one for each share.
    Open,
    /// A delivery, the result's holder and the number of shares. Gives the address of a descriptor.
    Finish,
    /// A part and a number of entries. Makes room for those, and for another fibre.
    Grow,
    /// Slot, element type, fill and extent. Gives the address of a dense workspace.
    Workspace,
    /// A part, a count, and that many coordinates. Gives the address of a hashed accumulator.
    Accumulator,
    /// A part, 0 or a dense workspace, the length of its list, a count, and that many outer
    /// coordinates. Empties the workspace into the part.
    Drain,
}

/// Where the host has a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holder {
    Input(usize),
    Output(usize),
    /// The address of a slot of a pool, whose first word is the address of its memory.
    Slot(usize),
}

impl Holder {
    /// A word that is not 0. That of a slot is its address.
    pub fn to_word(self) -> usize {
        match self {
            Holder::Input(at) => 4 * at + 1,
            Holder::Output(at) => 4 * at + 2,
            Holder::Slot(address) => address,
        }
    }

    pub fn from_word(word: usize) -> Holder {
        match word % 4 {
            1 => Holder::Input(word / 4),
            2 => Holder::Output(word / 4),
            _ => Holder::Slot(word),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Import<N = Arc<Native>> {
    Host(Host),
    Native(N),
    Blueprint(Arc<Blueprint>),
    Delivery(Arc<Delivery>),
    /// One of the kernel's own functions.
    Function(usize),
    /// The function of a routine, by the number of that.
    Routine(usize),
    /// No address, but a bound on the stack that the code takes between two recursive calls.
    FrameBytes,
}

impl<N> Import<N> {
    pub fn map_native<M>(self, map: impl FnOnce(N) -> Option<M>) -> Option<Import<M>> {
        Some(match self {
            Import::Host(host) => Import::Host(host),
            Import::Native(native) => Import::Native(map(native)?),
            Import::Blueprint(blueprint) => Import::Blueprint(blueprint),
            Import::Delivery(delivery) => Import::Delivery(delivery),
            Import::Function(number) => Import::Function(number),
            Import::Routine(number) => Import::Routine(number),
            Import::FrameBytes => Import::FrameBytes,
        })
    }
}

/// A place at which generated code can fail.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Site {
    /// `None` if a host function fails there, and leaves its own error in the context.
    pub fault: Option<Fault>,
    #[serde(skip)]
    pub place: Place,
}
