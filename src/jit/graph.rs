//! The data that a kernel which was made from a graph of arrays adds to each call.

use crate::error::{Error, ErrorKind, list};
use crate::tensor::{AnyInputs, InputList, Source};

pub(super) struct Wrapped {
    /// On the kernel's device, if it has one.
    pub data: Vec<Box<dyn Source + Send + Sync>>,
    /// How many placeholders come before the data.
    pub placeholders: usize,
}

/// Extents that disagree are reported with the shapes that were passed, since the graph's own names mean nothing to the caller.
#[cold]
pub(super) fn with_shapes(error: Error, inputs: &AnyInputs<'_>) -> Error {
    if error.kind() != ErrorKind::Extent || inputs.source(0).is_none() {
        return error;
    }
    let shape = |source: &dyn Source| {
        let shape = source.outline().shape;
        format!("{:?}", &shape[usize::from(source.describe().key.packing().is_some())..])
    };
    error.with_help(format!("the shapes passed are {}", list(inputs.sources().map(shape))))
}
