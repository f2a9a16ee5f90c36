#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]
#![warn(missing_docs, clippy::undocumented_unsafe_blocks)]

// What every stage speaks of.
mod error;
mod limits;
mod tensor;

// From text to typed IR.
mod ir;
mod stage;
mod syntax;
mod world;

// The oracle.
mod interp;

// From typed IR to native code. `compile` lists the steps.
mod codegen;
mod compile;
mod generate;
mod loops;
mod lower;
mod machine;
#[allow(unsafe_code)]
mod runtime;
mod transform;

// Keeping code, and handing it out.
mod cache;
mod jit;

pub mod io;

pub use cache::{CacheStats, Report, Stale};
pub use codegen::Backend;
pub use compile::Stage;
pub use error::{Error, ErrorKind, Result};
pub use jit::{Arguments, Batch, Formula, Jit, Kernel, Options};
pub use stage::{Builder, TensorRef, ValueRef};
pub use tensor::{
    DType, Element, Entry, Format, InOut, IndexWidth, Indices, Input, Inputs, Level, Literal,
    Output, Outputs, Scalar, SparseIndex, Tensor, View, ViewMut,
};
pub use world::{Cause, Change, NativeFn, Property, WorldId};

/// The manual. Its examples run as tests.
pub mod manual {
    #[doc = include_str!("../docs/language.md")]
    pub mod language {}
    #[doc = include_str!("../docs/calling.md")]
    pub mod calling {}
    #[doc = include_str!("../docs/formats.md")]
    pub mod formats {}
    #[doc = include_str!("../docs/operators.md")]
    pub mod operators {}
    #[doc = include_str!("../docs/worlds.md")]
    pub mod worlds {}
}
