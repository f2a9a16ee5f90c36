#![doc = include_str!(concat!(env!("OUT_DIR"), "/tracing.md"))]
// The sealed traits speak of the syntax tree, which no user can name.
#![allow(private_interfaces)]

#[doc(hidden)]
pub mod array;
mod control;
pub(crate) mod function;
mod operators;
mod ranges;
mod tape;
mod traced;
mod value;

#[doc(no_inline)]
pub use array::Array;
pub use control::{branch, call, for_range, reduce, suspend, while_loop};
pub use function::{Callback, TraceFn};
pub use ranges::{Ranges, Span, Subscripts};
pub use traced::{Dyn, Kind, Traced};
pub use value::{Inexact, IntoVal, Real, Val};
