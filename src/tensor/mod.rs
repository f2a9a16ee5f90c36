//! Element types, and tensors as the caller holds them.
//!
//! Every constructor validates its arrays, so that generated code can trust any tensor that
//! exists: each coordinate within the shape addresses an element of the values.

mod allowance;
mod argument;
mod argument_list;
mod assembly;
mod convert;
mod descriptor;
mod display;
mod draft;
mod dtype;
mod entries;
mod format;
mod indices;
#[cfg(any(feature = "sprs", feature = "faer"))]
mod interop;
mod layout;
mod level;
#[cfg(feature = "ndarray")]
mod ndarray;
mod owned;
mod part;
mod refill;
mod scalar;
mod signature;
mod sizes;
mod sparse;
mod storage;
pub(crate) mod stored;
mod tag;
mod values;
mod view;
mod walk;
mod workspace;

pub(crate) use allowance::{over_allowance, reserve, try_push, with_allowance};
pub use argument::{InOut, Input, Output};
pub(crate) use argument::{Sink, Source};
pub(crate) use argument_list::{InputList, OutputList, Room};
pub use argument_list::{Inputs, Outputs};
pub(crate) use assembly::{Assembly, Delivery};
pub(crate) use descriptor::Descriptor;
pub(crate) use draft::Blueprint;
pub use dtype::DType;
pub(crate) use entries::Entries;
pub use format::{Format, Level};
pub use indices::{IndexWidth, Indices, SparseIndex};
pub(crate) use layout::{Coordinates, element_count};
pub(crate) use level::{Capabilities, EntryKind, HASH_FACTORS};
pub use owned::Tensor;
pub(crate) use part::{Cursor, Part};
pub use scalar::{Literal, Scalar};
pub(crate) use signature::{Key, Passing, TensorType};
pub(crate) use sizes::{Measure, Size, Specialising};
pub(crate) use storage::{Scale, SparseType, Storage, Tier};
pub use tag::Tag;
pub use values::Element;
pub(crate) use values::{for_dtype, try_filled};
pub use view::{Entry, View, ViewMut};
pub(crate) use workspace::{DenseWorkspace, Workspace};
