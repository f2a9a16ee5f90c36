//! Arrays from data, from placeholders, and from nothing.

use super::elementwise::map;
use super::extents::with_extents;
use super::node::{Node, Origin, Written};
use super::shape::{indices, known};
use super::{Array, Extent, Operand, PlaceholderShape, Shape};
use crate::error::{error, list};
use crate::front::trace::{Dyn, Kind};
use crate::limits::MAX_EXTENT;
use crate::tensor::{Element, Tensor};

/// ` for i0 in 0..a, i1 in 0..b`, or nothing without any range.
pub(super) fn ranges(ends: impl IntoIterator<Item = (String, String)>) -> String {
    let all = list(ends.into_iter().map(|(index, end)| format!("{index} in 0..{end}")));
    if all.is_empty() { all } else { format!(" for {all}") }
}

/// `like(a, b)` is `b` in the type of `a`. A float does not become an integer, nor does an integer wrap.
pub(super) const LIKE: &str =
    "fn like<T>(a: T, b) -> T = b; fn like(a: f32, b) = b as f32; fn like(a: bool, b) = b as bool
fn like(a: f16, b) = b as f16; fn like(a: bf16, b) = b as bf16; fn like(a: c32, b) = b as c32";

/// The cast to `T`, if that is known.
pub(super) fn cast_to<T: Kind>() -> String {
    T::KNOWN.map_or(String::new(), |dtype| format!(" as {dtype}"))
}

impl<T: Kind> Array<T> {
    /// Wraps a tensor, dense or sparse, without copying it. Its elements must be of the type `T`.
    #[track_caller]
    pub fn thaw(tensor: &Tensor) -> Array<T> {
        Array::of(match T::KNOWN.filter(|&dtype| dtype != tensor.dtype()) {
            Some(dtype) => {
                Node::failed(error!(Type, "the tensor holds {}, not {dtype}", tensor.dtype()))
            }
            None => Node::leaf(Origin::Data(tensor.clone(), None), Some(known(tensor.shape()))),
        })
    }

    /// Like [`thaw`](Self::thaw), for this [rank's](crate::manual::ranks) block of a tensor that is sharded along `axis`. The array is the
    /// whole tensor, and `extent` is the name of its extent along that axis. Computing it needs [`Options::ranks`](crate::Options::ranks).
    #[track_caller]
    pub fn thaw_block(block: &Tensor, axis: usize, extent: &str) -> Array<T> {
        let (whole, mut shape) = (Array::thaw(block), known(block.shape()));
        match shape.get_mut(axis) {
            _ if whole.0.check().is_err() => return whole,
            Some(sharded) => *sharded = extent.into(),
            None => {
                return Array::of(Node::failed(error!(
                    Extent,
                    "the shape {:?} has no axis {axis}",
                    block.shape()
                )));
            }
        }
        Array::of(Node::leaf(Origin::Data(block.clone(), Some(axis)), Some(shape)))
    }

    /// An input of a function that [`Jit::compile`](crate::Jit::compile) makes.
    #[track_caller]
    pub fn placeholder<Form>(name: &str, shape: impl PlaceholderShape<Form>) -> Array<T> {
        let checked = |extent: Extent| match &extent {
            &Extent::Known(extent) if extent as u64 > MAX_EXTENT as u64 => {
                Err(error!(Limit, "the extent {extent} is above the limit of {MAX_EXTENT}"))
            }
            Extent::Named(name) if name.parse::<i64>().is_ok() => {
                Err(error!(Argument, "an extent cannot have the name \"{name}\"")
                    .with_help("to mix names and numbers, write a tuple such as `(\"n\", 3)`"))
            }
            _ => Ok(extent),
        };
        let shape = shape.into_extents().and_then(|shape| shape.into_iter().map(checked).collect());
        Array::of(match shape {
            Ok(shape) => Node::leaf(Origin::Placeholder(name.into(), T::KNOWN), Some(shape)),
            Err(error) => Node::failed(error),
        })
    }

    /// An array whose elements are all `value`.
    #[track_caller]
    pub fn full(shape: impl Shape, value: impl Operand<T>) -> Array<T> {
        Array::<T>::of(value.node()).broadcast_to(shape)
    }

    /// An array of this one's shape and type, whose elements are all `value`.
    #[track_caller]
    pub fn full_like(&self, value: impl Operand<T>) -> Array<T> {
        Array::of(map("full_like", &[&self.0, &value.node()], LIKE, |reads| {
            format!("like({reads})")
        }))
    }

    #[track_caller]
    fn generated(name: &str, shape: impl Shape, element: &str) -> Array<T> {
        Array::of(with_extents(name, Vec::new(), shape.extents(), |shape, ends| {
            let all = indices(shape.len());
            Ok(Written::new(
                format!(
                    "let y[{}] = ({element}){}{}",
                    list(&all),
                    cast_to::<T>(),
                    ranges(all.iter().cloned().zip(ends))
                ),
                shape,
            ))
        }))
    }

    /// Zeros, which for [`Dyn`] are `f64`.
    #[track_caller]
    pub fn zeros(shape: impl Shape) -> Array<T> {
        Array::generated("zeros", shape, "0.0")
    }

    /// Ones, which for [`Dyn`] are `f64`.
    #[track_caller]
    pub fn ones(shape: impl Shape) -> Array<T> {
        Array::generated("ones", shape, "1.0")
    }

    /// The identity matrix, which for [`Dyn`] holds `f64`.
    #[track_caller]
    pub fn eye(size: usize) -> Array<T> {
        Array::generated("eye", [size, size], "if i0 == i1 { 1.0 } else { 0.0 }")
    }

    /// 0, 1 and so on, below `stop`. For [`Dyn`] they are `i64`.
    #[track_caller]
    pub fn arange(stop: usize) -> Array<T> {
        Array::generated("arange", [stop], "i0")
    }

    /// `count` numbers at equal distances, from `start` to `stop`, both included. Integers are rounded down.
    #[track_caller]
    pub fn linspace(start: f64, stop: f64, count: usize) -> Array<T> {
        let [start, stop] = [start, stop].map(crate::tensor::Literal::Float);
        let last = count.max(2) - 1;
        let round = if T::KNOWN.is_some_and(|dtype| dtype.is_integer()) { "floor" } else { "" };
        Array::generated(
            "linspace",
            [count],
            &format!(
                "{round}(if i0 == {last} {{ {stop} }} else {{ {start} + i0 * (({stop} - {start}) / {last}) }})"
            ),
        )
    }
}

impl From<Tensor> for Array<Dyn> {
    #[track_caller]
    fn from(tensor: Tensor) -> Array {
        Array::thaw(&tensor)
    }
}

impl<T: Element + Kind> From<Vec<T>> for Array<T> {
    #[track_caller]
    fn from(elements: Vec<T>) -> Array<T> {
        let shape = [elements.len()];
        match Tensor::new(elements, &shape) {
            Ok(tensor) => Array::thaw(&tensor),
            Err(error) => Array::of(Node::failed(error)),
        }
    }
}
