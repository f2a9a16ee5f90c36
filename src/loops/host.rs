//! The host plan: the steps that find memory, launch nests, convert tensors and call libraries.
//!
//! They stand among the other steps, so that a user's loops and branches order them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Place;
use crate::tensor::{Blueprint, Delivery};

/// A launch has at most this many chunks. Their bounds depend on its range and its operands alone,
/// so that no result depends on the number of threads.
pub(crate) const MAX_CHUNKS: usize = 64;

/// Runs a block on a range, as a function of its own. The block's two parameters are its part of the range.
///
/// Operands: the start and the end. If it may be shared, also whether it is, a divisor of the chunks'
/// length, and 0 or the [`Holder`] of a tensor whose entries they divide evenly. Gives the number of chunks.
#[derive(Clone)]
pub(crate) struct Launch {
    pub name: String,
    pub sharing: Sharing,
    /// Whether it shares out each very long fibre, in a launch of its own.
    pub shares_fibres: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    Never,
    /// The chunks write distinct elements, so one thread may take the whole range at once.
    Parallel,
    /// Each chunk has a result of its own, so they are kept apart even on one thread.
    Apart,
}

#[derive(Clone)]
pub(crate) struct HostCall {
    pub service: Service,
    /// It comes before the operands.
    pub description: Option<Description>,
    /// Where it is blamed if it fails. Without one, it cannot.
    pub place: Option<Place>,
    /// What to add to its error, if it lacks memory.
    pub note: Option<Arc<str>>,
}

#[derive(Clone)]
pub(crate) enum Description {
    Blueprint(Arc<Blueprint>),
    Delivery(Arc<Delivery>),
    TensorFn(Arc<crate::world::TensorBody>),
}

/// What the host does. Each takes words and gives one. A fill takes two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Service {
    /// 0, element size, rank, extents. Gives the [`Holder`] of that much memory from the pool.
    Acquire,
    /// A holder. Returns its memory to the pool.
    Release,
    /// An output's position, element type, rank, extents. Updates that output's descriptor.
    Fit,
    /// The number of an [`Operation`](crate::task_frame::Operation) on the frame of a task.
    Frame,
    /// A [`Factorisation`](crate::world::Factorisation), element type, rows and columns; then address,
    /// row stride and column stride of the result, the first and the last argument.
    Factorise,
    /// A factorisation, the holder of a sparse matrix, and the columns; then address, row stride and column stride of the
    /// dense result and of the right side.
    SolveSparse,
    /// A [`Blueprint`], a factorisation, and the holders of the sparse result and of the first and the last argument. Gives the
    /// address of the result's descriptor.
    FactoriseSparse,
    /// A [`TensorBody`](crate::world::TensorBody), the number of arguments, and that of arguments and results. Then for each its element type, its rank,
    /// 0 or the holder of a sparse one, its address, its extents and its strides.
    TensorFn,
    /// 0 or the [`Blueprint`] of a sparse result, an [`Exchange`](crate::exchange::Exchange), and then operands as for `TensorFn`. Gives the address of a sparse result's descriptor.
    Exchange,
    /// Element type, 1 to add to the result, 1 to negate the product, the addresses of the result and of the left and the
    /// right operand, and the number of axes. Then for each axis its [`AxisRole`], its length, and its strides in those three.
    MatrixProduct,
    /// A [`Blueprint`], and the holders of the result and of its source. Gives the address of the
    /// result's descriptor.
    Convert,
    /// Like `Convert`, and then the address of a value for each of the source's positions, 1 to keep the values that equal the fill, and the fill.
    Refill,
    /// A [`Delivery`], the result's holder, 0 or that of a base, the fill, and the extents. Gives the
    /// address of the parts, of which there is one for each chunk.
    Open,
    /// A delivery, the result's holder and the number of chunks. Gives the address of a descriptor.
    Finish,
    /// A part and a number of entries. Makes room for those, and for another fibre.
    Grow,
    /// Slot, element type, extent and fill. Gives the address of a dense workspace.
    Workspace,
    /// A part, a count, and that many coordinates. Gives the address of a hashed accumulator.
    Accumulator,
    /// A part with room for another entry, the number that it has, and a coordinate. Gives twice the position of that
    /// in the open fibre, plus 1 if it has been inserted.
    Insert,
    /// A part, 0 or a dense workspace, the length of its list, a count, and that many outer
    /// coordinates. Empties the workspace into the part.
    Drain,
    Device(DeviceService),
}

/// What a call's session with its device does. Each takes the session first.
///
/// An *array* is a holder, an address on the host, 0 for the values or one more than the position of an index array, 1 if it is
/// about to change, a label, an element type, a rank, the extents and the strides on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum DeviceService {
    /// A holder, whose elements have no values yet on either side.
    Renew,
    /// A holder, whose copy on the device is no longer needed.
    Forget,
    /// An array. Gives its block on the device.
    ToDevice,
    /// An array. Gives its address on the host.
    ToHost,
    /// The number of a [`Grid`](super::Grid), three extents, its blocks and its scalars.
    Launch,
    /// The blocks of the result and of the two operands, and then the words of [`Service::MatrixProduct`], whose addresses
    /// count from the starts of those. Gives 0 if the library cannot take the strides.
    Multiply,
}

/// What an axis is to a matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AxisRole {
    Row,
    Column,
    Depth,
    Batch,
}

impl AxisRole {
    pub const SIDES: [AxisRole; 3] = [AxisRole::Row, AxisRole::Column, AxisRole::Depth];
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
