//! The nodes of a graph of arrays.
//!
//! Each operation is a small function in the language, written for the ranks of its operands. It
//! takes its extents from them, so graphs that differ only in size are one kernel.

use std::sync::Arc;

use super::Extent;
use super::graph::lower;
use crate::error::{Error, Place, Result, error, list};
use crate::front::syntax::{Mark, Name};
use crate::front::trace::tape::{Handle, record};
use crate::tensor::{DType, Literal, Tensor};

pub(super) type Shape = Vec<Extent>;

#[derive(Clone)]
pub(super) enum Origin {
    /// With the axis along which it is one rank's block, if it is.
    Data(Tensor, Option<usize>),
    Placeholder(Name, Option<DType>),
    Number(Literal, Option<DType>),
    /// The value of a name that placeholders give to an extent.
    Extent(Name),
    Traced(Handle),
    /// The name of an operation, and its text as a function of the node's operands.
    Apply(Name, Arc<str>),
    /// Likewise for a derivative, whose function holds a part of the graph. A gradient also keeps what it is
    /// of, so that several of one array can share their work.
    Derived(Name, Arc<crate::front::syntax::Unit>, Option<Arc<Node>>),
    /// The one operand, with a wish for how it is kept.
    Marked(Mark),
    Failed(Error),
}

pub struct Node {
    pub(super) origin: Origin,
    pub(super) operands: Vec<Arc<Node>>,
    /// A parameter of a trace has none.
    pub(super) shape: Option<Shape>,
    pub(super) place: Place,
}

/// An operation, written for its operands, which are `a0`, `a1` and so on.
pub(super) struct Written {
    /// Functions that the body calls.
    pub helpers: std::borrow::Cow<'static, str>,
    /// Statements that define `y`.
    pub body: String,
    pub shape: Option<Shape>,
}

impl Written {
    pub fn new(body: String, shape: Shape) -> Written {
        Written { helpers: "".into(), body, shape: Some(shape) }
    }
}

impl Node {
    #[track_caller]
    pub(super) fn leaf(origin: Origin, shape: Option<Shape>) -> Arc<Node> {
        Arc::new(Node { origin, operands: Vec::new(), shape, place: Place::caller() })
    }

    #[track_caller]
    pub(super) fn failed(error: Error) -> Arc<Node> {
        Node::leaf(Origin::Failed(error.at(&Place::caller())), None)
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Origin::Failed(error) = &self.origin { Err(error.clone()) } else { Ok(()) }
    }

    pub(super) fn shape(&self) -> Result<&[Extent]> {
        self.check()?;
        let unranked = || {
            error!(Type, "the rank of this array is not known while tracing")
                .with_help("state it, as in `x.ranked(2)`")
        };
        self.shape.as_deref().ok_or_else(unranked)
    }

    /// An operation that needs the shapes of its operands.
    #[track_caller]
    pub(super) fn shaped(
        name: &str,
        operands: &[&Arc<Node>],
        write: impl FnOnce(&[&[Extent]]) -> Result<Written>,
    ) -> Arc<Node> {
        let shapes: Result<Vec<_>> = operands.iter().map(|operand| operand.shape()).collect();
        Node::apply(name, operands, shapes.and_then(|shapes| write(&shapes)))
    }

    #[track_caller]
    pub(super) fn apply(
        name: &str,
        operands: &[&Arc<Node>],
        written: Result<Written>,
    ) -> Arc<Node> {
        let Written { helpers, body, shape } =
            match operands.iter().try_for_each(|operand| operand.check()).and(written) {
                Ok(written) => written,
                Err(error) => return Node::failed(error),
            };
        let params = list((0..operands.len()).map(|at| format!("a{at}")));
        let origin =
            Origin::Apply(name.into(), format!("{helpers};|{params}| {{ {body}; y }}").into());
        Node {
            origin,
            operands: operands.iter().map(|&operand| operand.clone()).collect(),
            shape,
            place: Place::caller(),
        }
        .made()
    }

    /// An operation on a traced value is recorded at once, so that it stays in its branch or loop.
    pub(super) fn made(self) -> Arc<Node> {
        if !self.operands.iter().any(|operand| matches!(operand.origin, Origin::Traced(_))) {
            return Arc::new(self);
        }
        let origin = Origin::Traced(record(&self.place, |tape| lower(&self, tape)));
        Arc::new(Node {
            origin,
            operands: Vec::new(),
            shape: self.shape.clone(),
            place: self.place.clone(),
        })
    }
}

impl Drop for Node {
    /// A long chain is taken apart without recursion.
    fn drop(&mut self) {
        let parts = |node: &mut Node| {
            let mut parts = std::mem::take(&mut node.operands);
            if let Origin::Derived(_, _, value) = &mut node.origin {
                parts.extend(value.take());
            }
            parts
        };
        let mut pending = parts(self);
        while let Some(operand) = pending.pop() {
            pending
                .extend(Arc::into_inner(operand).into_iter().flat_map(|mut node| parts(&mut node)));
        }
    }
}
