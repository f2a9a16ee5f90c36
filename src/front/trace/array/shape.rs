//! Extents, axes and broadcasting.

use std::fmt;
use std::ops::RangeFull;
use std::sync::Arc;

use super::node::Shape;
use crate::error::{Error, Result, error, list};

/// The extent of one axis of an [`Array`](super::Array). Make one from a `usize`, or from a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// Known now. Only such a 1 is stretched by broadcasting.
    Known(usize),
    /// Known at each call. Placeholders that share a name must have the same extent there.
    Named(Arc<str>),
    /// Known at each call.
    Unknown,
}

pub(super) const ONE: Extent = Extent::Known(1);

impl From<usize> for Extent {
    fn from(extent: usize) -> Extent {
        Extent::Known(extent)
    }
}

impl From<&str> for Extent {
    fn from(name: &str) -> Extent {
        Extent::Named(name.into())
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Extent::Known(extent) => extent.fmt(f),
            Extent::Named(name) => name.fmt(f),
            Extent::Unknown => f.write_str("_"),
        }
    }
}

impl Extent {
    pub(super) fn known(&self) -> Option<usize> {
        if let Extent::Known(extent) = self { Some(*extent) } else { None }
    }

    /// What is known of two extents that must be equal, unless they cannot be.
    pub(super) fn agree(&self, other: &Extent) -> Option<Extent> {
        match (self, other) {
            (Extent::Known(this), Extent::Known(other)) if this != other => None,
            (Extent::Unknown, _) | (_, Extent::Known(_)) => Some(other.clone()),
            _ => Some(self.clone()),
        }
    }

    /// Like [`Self::agree`], but 1 gives way.
    pub(super) fn stretch(&self, other: &Extent) -> Option<Extent> {
        match (self, other) {
            (&ONE, wider) | (wider, &ONE) => Some(wider.clone()),
            _ => self.agree(other),
        }
    }

    /// A function of the extent, if that is known.
    pub(super) fn map(&self, change: impl FnOnce(usize) -> usize) -> Extent {
        self.known().map_or(Extent::Unknown, |extent| Extent::Known(change(extent)))
    }
}

pub(super) fn known(shape: &[usize]) -> Shape {
    shape.iter().copied().map(Extent::Known).collect()
}

pub(super) fn shown(shape: &[Extent]) -> String {
    format!("[{}]", list(shape))
}

/// The error for operands whose shapes do not suit an operation.
pub(super) fn misfit(operation: &str, shapes: &[&[Extent]]) -> Error {
    let shapes: Vec<_> = shapes.iter().map(|shape| shown(shape)).collect();
    error!(
        Extent,
        "`{operation}` does not take the {} {}",
        if shapes.len() == 1 { "shape" } else { "shapes" },
        shapes.join(" and ")
    )
}

/// The shape to which all stretch, with their last axes lined up.
pub(super) fn broadcast(shapes: &[&[Extent]]) -> Option<Shape> {
    let mut result = vec![ONE; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in shapes {
        for (all, extent) in result.iter_mut().rev().zip(shape.iter().rev()) {
            *all = all.stretch(extent)?;
        }
    }
    Some(result)
}

/// `i0`, `i1` and so on.
pub(super) fn indices(count: usize) -> Vec<String> {
    (0..count).map(|axis| format!("i{axis}")).collect()
}

/// The subscripts of an operand that is stretched to `result`, whose indices are `indices`.
pub(super) fn aligned(shape: &[Extent], result: &[Extent], indices: &[String]) -> String {
    let axes = shape.iter().zip(result.iter().zip(indices).skip(result.len() - shape.len()));
    list(axes.map(|(extent, (all, index))| if *extent == ONE && *all != ONE { "0" } else { index }))
}

/// An axis that may count from the end.
pub(super) fn axis(axis: isize, rank: usize) -> Result<usize> {
    let position =
        if axis < 0 { rank.checked_sub(axis.unsigned_abs()) } else { Some(axis as usize) };
    position
        .filter(|&position| position < rank)
        .ok_or_else(|| error!(OutOfRange, "the rank is {rank}, so there is no axis {axis}"))
}

/// Distinct axes, in the order given.
pub(super) fn axes(given: &[isize], rank: usize) -> Result<Vec<usize>> {
    let all = given.iter().map(|&number| axis(number, rank)).collect::<Result<Vec<_>>>()?;
    match (0..all.len()).find(|&at| all[..at].contains(&all[at])) {
        Some(at) => Err(error!(Argument, "axis {} is given twice", all[at])),
        None => Ok(all),
    }
}

/// Some axes: one `isize`, an array or a slice of them, or `..` for all. Negative ones count from the end.
pub trait Axes: AxisList {}

impl<T: AxisList> Axes for T {}

pub trait AxisList {
    const KEEPS: bool = false;

    fn resolve(&self, rank: usize) -> Result<Vec<usize>>;
}

/// Makes a reduction keep these axes, with the extent 1, so that its result broadcasts against its operand.
#[derive(Clone, Copy, Debug)]
pub struct KeepDims<A>(pub A);

impl<A: Axes> AxisList for KeepDims<A> {
    const KEEPS: bool = true;

    fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        self.0.resolve(rank)
    }
}

impl AxisList for RangeFull {
    fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        Ok((0..rank).collect())
    }
}

impl AxisList for isize {
    fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        axes(&[*self], rank)
    }
}

impl<const N: usize> AxisList for [isize; N] {
    fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        axes(self, rank)
    }
}

impl AxisList for &[isize] {
    fn resolve(&self, rank: usize) -> Result<Vec<usize>> {
        axes(self, rank)
    }
}
