//! Element types, and tensors as the caller holds them.
//!
//! Every constructor validates its arrays, so that generated code can trust any tensor that
//! exists: each coordinate within the shape addresses an element of the values.

mod argument;
mod argument_list;
mod descriptor;
mod display;
mod dtype;
mod layout;
mod level;
mod owned;
mod scalar;
mod signature;
mod values;
mod view;

pub(crate) use argument::Sink;
pub use argument::{InOut, Input, Output};
pub(crate) use argument_list::{InputList, OutputList, Room};
pub use argument_list::{Inputs, Outputs};
pub(crate) use descriptor::Descriptor;
pub use dtype::DType;
pub(crate) use layout::{Coordinates, element_count};
pub use level::SparseIndex;
pub(crate) use level::{IndexWidth, LevelKind};
pub use owned::Tensor;
pub use scalar::{Literal, Scalar};
pub(crate) use signature::{Key, Passing, TensorType};
pub use values::Element;
pub(crate) use values::for_dtype;
pub use view::{View, ViewMut};
