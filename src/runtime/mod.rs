//! Runs generated code, and serves its calls to the host. All of the crate's `unsafe` is here.
//!
//! Soundness rests on three things. A tensor is validated when it is made. Lowering proves or
//! checks every subscript against that tensor's extents. And [`Callable`] runs code only on
//! arguments whose keys equal those that it was compiled for.

mod arena;
mod call;
mod context;
mod convention;
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), allow(dead_code))]
mod device;
mod entering;
mod executable;
mod formula;
mod frame;
mod helpers;
mod host;
mod limits;
mod linear;
mod memory;
mod parallel;
mod process;
mod product;
#[cfg_attr(not(feature = "mpi"), allow(dead_code))]
mod ranks;
mod routine;
mod scratch;
mod shelf;
mod sparse;
mod tensor_fn;
mod timer;

pub(crate) use call::Callable;
pub(crate) use device::Traffic;
pub use device::{Api, Device, DeviceTensor};
pub(crate) use entering::enter;
pub(crate) use executable::Executable;
pub(crate) use formula::{WordArray, WordCaller};
pub(crate) use frame::{Frame, Halt, Resumable, Room, State, kept_key, local_key};
pub(crate) use helpers::{pool_threads, share_out};
pub use limits::{Cancel, Limits};
#[cfg(unix)]
pub(crate) use process::effective_user;
pub(crate) use ranks::{Plans, Turn};
pub use ranks::{Ranks, Sent};
