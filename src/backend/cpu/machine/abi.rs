//! The contract between generated code and the host.
//!
//! Generated code holds no address of its own. It finds other functions, its own included, in a
//! table of imports that the context points to. A function returns 0, or one more than the
//! number of the [`Site`] at which it failed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::fault::Fault;
use crate::loops::host::Service;
use crate::tensor::DType::{self, F64, I64, U32};
use crate::tensor::{Blueprint, Delivery};
use crate::watch::Watch;
use crate::world::Foreign;

#[derive(Clone, Copy)]
pub(crate) struct Convention {
    pub params: &'static [DType],
    pub result: DType,
}

impl Convention {
    /// The context and three words, to a status. An entry's words are the arrays of input and
    /// output descriptors. Any other function's are its environment and its chunk of a range.
    pub const ORDINARY: Convention = Convention { params: &[I64; 4], result: U32 };
    /// A formula's entry: the context, the address of its arguments' words, and the first
    /// [`WORD_REGISTERS`] of them again, to the result's word. Words travel as floats, which most
    /// of them are. The second words of the arguments that have two follow all the first ones. A failure's status goes in the [`Header`].
    pub const FORMULA: Convention =
        Convention { params: &[I64, I64, F64, F64, F64, F64], result: F64 };
}

pub(crate) const WORD_REGISTERS: usize = 4;

/// The part of the context that generated code touches.
#[repr(C)]
pub(crate) struct Header {
    pub imports: *const usize,
    pub watch: *const Watch,
    /// The address below which the stack must grow before a call of a recursive function.
    pub stack_floor: usize,
    /// 0, or the frame of a task, while the context has nothing yet after `chunk`.
    pub unopened: usize,
    /// How many calls of recursive functions are running.
    pub depth: usize,
    /// The values of a [`Fault`]. The first also takes the second word of a formula's result.
    pub fault: [i64; crate::fault::FAULT_VALUES],
    /// Which chunk of a parallel loop is running.
    pub chunk: usize,
    pub status: u32,
}

/// A host function. Each takes the context and an array of words, and writes its result over
/// the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Host {
    /// The address of a [`Native`](crate::world::Native), then its arguments. Gives its result in two words.
    Native,
    /// A routine's function and environment, and a bound on frames. Calls it with enough stack.
    Deepen,
    /// A routine's function and environment. Calls it in a context of its own.
    Nested,
    /// Function, environment, start, end, a divisor of the chunks' length, 1 if the chunks must be
    /// kept apart even on one thread, 0 or the holder of a tensor whose entries they divide
    /// evenly, 1 if a chunk shares out its very long fibres, and [`Import::FrameBytes`].
    /// Gives the number of chunks.
    Parallel,
    Service(Service),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Import<N = Foreign> {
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
    /// What to add to the host's error, if that is a lack of memory.
    pub note: Option<std::sync::Arc<str>>,
    #[serde(skip)]
    pub place: Place,
}
