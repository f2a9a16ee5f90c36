//! Element types, and tensors as the caller holds them.
//!
//! Every constructor validates its arrays, so that generated code can trust any tensor that
//! exists: each coordinate within the shape addresses an element of the values.

mod allowance;
mod argument;
mod argument_list;
mod assembly;
#[cfg(feature = "arrow")]
mod bitmap;
mod convert;
mod descriptor;
mod display;
mod draft;
mod dtype;
mod element;
mod entries;
mod format;
mod indices;
#[cfg(any(feature = "sprs", feature = "faer"))]
mod interop;
mod layout;
mod level;
mod literal;
#[cfg(feature = "ndarray")]
#[allow(unsafe_code)]
mod ndarray;
mod owned;
mod part;
mod refill;
mod scalar;
mod signature;
mod sizes;
#[allow(unsafe_code)]
mod slice;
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
pub(crate) use argument_list::{AnyInputs, AnyOutputs, InputList, OutputList, Room};
pub use argument_list::{Inputs, Outputs};
pub(crate) use assembly::{Assembly, Delivery};
#[cfg(feature = "arrow")]
pub(crate) use bitmap::Bitmap;
pub(crate) use descriptor::Descriptor;
pub(crate) use draft::Blueprint;
pub use dtype::DType;
pub(crate) use dtype::{Class, element_types};
pub(crate) use element::{Bits, Conversions};
pub(crate) use entries::Entries;
pub use format::{Format, Level};
pub use indices::{IndexWidth, Indices, SparseIndex};
pub(crate) use layout::{Coordinates, check_shape, element_count};
pub(crate) use level::{Capabilities, EntryKind, HASH_FACTORS, bisect};
pub use literal::Literal;
pub use owned::Tensor;
pub(crate) use part::{Cursor, Part};
pub use scalar::Scalar;
pub(crate) use signature::{Key, Packing, Passing, TensorType};
pub(crate) use sizes::{Measure, Outline, Size, Specialising};
pub(crate) use storage::{Scale, SparseType, Storage, Tier};
pub use tag::Tag;
pub use values::Element;
pub(crate) use values::{for_dtype, for_field, try_filled, try_resize};
pub use view::{Entry, View, ViewMut};
pub(crate) use workspace::{DenseWorkspace, Workspace};
