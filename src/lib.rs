#![doc = include_str!(concat!(env!("OUT_DIR"), "/readme.md"))]
#![deny(unsafe_code)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

// What every stage speaks of.
mod digest;
mod error;
mod exchange;
mod fault;
mod limits;
mod stress;
mod target;
mod task_frame;
mod tensor;
mod watch;
mod weak;

// The pipeline, in order. `compile` lists its steps.
mod compile;

mod front;
mod library;
mod world;

mod ir;

mod shard;

mod schedule;

mod lower;

mod loops;

mod backend;

#[allow(unsafe_code)]
mod runtime;

// Keeping code, and handing it out.
mod cache;
mod jit;

#[cfg(feature = "arrow")]
pub mod arrow;
pub mod io;

// The conformance suite also runs here, where the build is stressed.
#[cfg(test)]
extern crate self as redpoll;
#[cfg(test)]
mod cliffs;
#[cfg(test)]
#[path = "../tests/suite/conformance.rs"]
mod conformance;
#[cfg(test)]
#[allow(dead_code)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

pub use backend::cpu::Backend;
pub use cache::{CacheStats, Report, Stale};
pub use compile::Stage;
pub use error::{Error, ErrorKind, Result, SourceSpan};
#[doc(inline)]
pub use front::trace::{self, array, function::Function};
#[doc(no_inline)]
pub use half::{bf16, f16};
pub use ir::transform::Transform;
pub use jit::{
    Arguments, ArrayFunction, Batch, Code, Formula, Jit, Kernel, Operator, Options, OutputType,
    Parts, Progress, Settings, Task, Variant,
};
#[cfg(feature = "mpi")]
#[doc(no_inline)]
pub use mpi;
#[doc(no_inline)]
pub use num_complex::Complex;
pub use runtime::{Api, Cancel, Device, DeviceTensor, Limits, Ranks, Sent};
pub use tensor::{
    DType, Element, Entry, Format, InOut, IndexWidth, Indices, Input, Inputs, Level, Literal,
    Output, Outputs, Scalar, SparseIndex, Tag, Tensor, View, ViewMut,
};
pub use world::{Arg, Case, Cause, Change, Failure, NativeFn, Property, TensorFn, WorldId};

/// The manual. Its examples run as tests. The pages on [lazy arrays](mod@array) and [tracing](trace) are with their modules.
pub mod manual {
    macro_rules! pages {
        ($($page:ident)*) => {$(
            #[doc = include_str!(concat!(env!("OUT_DIR"), "/", stringify!($page), ".md"))]
            pub mod $page {}
        )*};
    }

    pages!(tutorial recipes numpy language programs library calling formats algorithms derivatives);
    pages!(tasks devices ranks operators overlays worlds embedding limits performance);
    pages!(architecture extending testing changelog);
}
