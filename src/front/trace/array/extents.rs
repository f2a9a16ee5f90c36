//! The shapes that users ask for, whose extents may be the names of placeholders' extents.

use std::sync::Arc;

use super::Extent;
use super::node::{Node, Origin};
use crate::error::{Result, error};
use crate::front::trace::traced::each_tuple;

/// The shape of a new array: a borrowed slice, array or `Vec` of numbers of the type `N`; or, to use names, a tuple such as `("n", 3)`,
/// an array such as `["n", "m"]`, or what [`Array::shape`](super::Array::shape) gives. A name is that of an extent of a placeholder.
#[diagnostic::on_unimplemented(note = "write `&[2, 3]`, or with names `(\"n\", 3)`")]
pub trait Shape<N = usize>: ExtentList<N> {}

impl<N, S: ExtentList<N>> Shape<N> for S {}

/// The shape of a placeholder: a tuple of names and numbers such as `("n", 3)`, or any sequence of names, of numbers or of [`Extent`]s.
/// `Form` only tells the two apart.
pub trait PlaceholderShape<Form> {
    #[doc(hidden)]
    fn into_extents(self) -> Result<Vec<Extent>>;
}

impl<I: IntoIterator<Item: Into<Extent>>> PlaceholderShape<Vec<Extent>> for I {
    fn into_extents(self) -> Result<Vec<Extent>> {
        Ok(self.into_iter().map(Into::into).collect())
    }
}

pub trait ExtentList<N> {
    fn extents(&self) -> Result<Vec<Extent>>;
}

pub trait Side {
    fn extent(&self) -> Result<Extent>;
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Side for $type {
            fn extent(&self) -> Result<Extent> {
                match *self as i128 {
                    -1 => Ok(Extent::Unknown),
                    number => usize::try_from(number).map(Extent::Known).map_err(|_| error!(Extent, "an extent cannot be {number}")),
                }
            }
        }
    )*};
}

numbers!(usize, isize, i32);

impl Side for &str {
    fn extent(&self) -> Result<Extent> {
        Ok((*self).into())
    }
}

impl Side for Extent {
    fn extent(&self) -> Result<Extent> {
        Ok(self.clone())
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $number:ty: $type:ty;)*) => {$(
        impl<$($generics)*> ExtentList<$number> for $type {
            fn extents(&self) -> Result<Vec<Extent>> {
                self.iter().map(Side::extent).collect()
            }
        }
    )*};
}

// For each `N`, a borrowed array has one type of element, so that `&[]` and `&[2, 3]` need no suffix.
lists! {
    [N: Side, const K: usize] N: &[N; K];
    [N: Side] N: &Vec<N>;
    [] usize: &[usize];
    [] isize: &[isize];
    [N] N: &[Extent];
    [N] N: Vec<Extent>;
    [N, S: Side, const K: usize] N: [S; K];
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<N, $($type: Side),*> ExtentList<N> for ($($type,)*) {
            fn extents(&self) -> Result<Vec<Extent>> {
                Ok(vec![$(self.$field.extent()?),*])
            }
        }

        impl<$($type: Side),*> PlaceholderShape<()> for ($($type,)*) {
            fn into_extents(self) -> Result<Vec<Extent>> {
                ExtentList::<usize>::extents(&self)
            }
        }
    };
}

each_tuple!(tuple);

/// Adds an operand for each name in a shape. Returns the text of each extent, which is `None` for one that is left open.
#[track_caller]
pub(super) fn spelt(shape: &[Extent], operands: &mut Vec<Arc<Node>>) -> Vec<Option<String>> {
    let mut texts = Vec::new();
    for extent in shape {
        texts.push(match extent {
            Extent::Known(extent) => Some(extent.to_string()),
            Extent::Named(name) => {
                operands.push(Node::leaf(Origin::Extent(name.clone()), Some(Vec::new())));
                Some(format!("a{}", operands.len() - 1))
            }
            Extent::Unknown => None,
        });
    }
    texts
}

/// An operation that needs every extent of a shape. `write` is given those, and their texts.
#[track_caller]
pub(super) fn with_extents(
    name: &str,
    mut operands: Vec<Arc<Node>>,
    shape: Result<Vec<Extent>>,
    write: impl FnOnce(Vec<Extent>, Vec<String>) -> Result<super::node::Written>,
) -> Arc<Node> {
    let texts = spelt(shape.as_deref().unwrap_or_default(), &mut operands)
        .into_iter()
        .collect::<Option<_>>();
    let unnamed = || {
        error!(Extent, "`{name}` needs a number or a name for each extent")
            .with_help("`full_like` takes the shape of any array")
    };
    let written = shape.and_then(|shape| write(shape, texts.ok_or_else(unnamed)?));
    Node::apply(name, &Vec::from_iter(&operands), written)
}
