#![doc = include_str!(concat!(env!("OUT_DIR"), "/arrays.md"))]

mod contract;
mod create;
mod derivative;
mod elementwise;
mod extents;
mod gradients;
mod graph;
mod index;
mod library;
mod node;
mod rearrange;
mod reduce;
mod shape;
mod staged;
mod steer;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub use derivative::Points;
pub use elementwise::Operand;
pub use extents::{PlaceholderShape, Shape};
pub use graph::Arrays;
pub(crate) use graph::Graph;
pub use index::{Slice, Slices};
use node::Node;
pub use shape::{Axes, Extent, KeepDims};
pub use steer::Operation;

#[doc(no_inline)]
pub use super::Dyn;
use super::Kind;
use crate::error::{Result, list};

/// A tensor that is not computed yet, dense or sparse. Clones are cheap, and are the same value.
///
/// Operations never fail on the spot. A mistake is kept, and is returned by whatever would compute
/// the array. See [the manual](crate::array).
///
/// ```
/// let x = redpoll::array::Array::from(vec![3.0, 4.0]);
/// let norm = redpoll::Jit::new()?.freeze(&x.square().sum(..).sqrt())?;
/// assert_eq!(norm.as_slice::<f64>()?, [5.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[must_use]
pub struct Array<T = Dyn>(Arc<Node>, PhantomData<T>);

impl<T> Array<T> {
    fn of(node: Arc<Node>) -> Array<T> {
        Array(node, PhantomData)
    }
}

impl<T: Kind> Array<T> {
    /// The extent of each axis, or the first mistake among the operations that led here.
    #[track_caller]
    pub fn shape(&self) -> Result<&[Extent]> {
        self.0.shape().map_err(|error| error.at(&crate::error::Place::caller()))
    }
}

/// Rust then no longer knows the element type. Nothing is converted.
impl<T: crate::Element> From<Array<T>> for Array {
    fn from(array: Array<T>) -> Array {
        Array::of(array.0)
    }
}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        Array::of(self.0.clone())
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.shape() {
            Ok(shape) => write!(f, "Array[{}]", list(shape)),
            Err(error) => write!(f, "Array({})", error.message()),
        }
    }
}
