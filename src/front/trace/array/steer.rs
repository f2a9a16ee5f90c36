//! A user's say in how a graph is computed: tags, and a rewrite of the graph itself.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Array;
use super::node::{Node, Origin};
use super::shape::shown;
use crate::error::{Place, error};
use crate::front::syntax::Mark;
use crate::front::trace::Kind;
use crate::tensor::{Format, Tag};

/// One operation of a graph, as [`Array::rewrite`] shows it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Operation<'a> {
    /// The name of its method, such as `matmul`, or of its operator, such as `add` or `exp`.
    pub name: &'a str,
    /// The arrays and the numbers that it takes, in order.
    pub operands: Vec<Array>,
    /// What it gives.
    pub result: Array,
}

impl<T: Kind> Array<T> {
    #[track_caller]
    fn marked(&self, mark: Mark) -> Array<T> {
        if self.0.check().is_err() {
            return self.clone();
        }
        let is_jacobian = matches!(&self.0.origin, Origin::Derived(name, ..) if ["jacobian", "hessian"].contains(&&**name));
        let shape = match (&mark, &self.0.shape) {
            // A format of two levels makes it a matrix.
            (Mark::Format(format), Some(shape))
                if is_jacobian && format.storage(shape.len()).is_err() =>
            {
                Some(vec![super::Extent::Unknown; 2])
            }
            _ => self.0.shape.clone(),
        };
        Array::of(
            Node {
                origin: Origin::Marked(mark),
                operands: vec![self.0.clone()],
                shape,
                place: Place::caller(),
            }
            .made(),
        )
    }

    /// Gives the array a name, for messages, for `explain`, and for options that go by name.
    #[track_caller]
    pub fn named(&self, name: &str) -> Array<T> {
        self.marked(Mark::Name(name.into()))
    }

    /// Overrides how the array is computed. Of several tags, the last counts.
    #[track_caller]
    pub fn tagged(&self, tag: Tag) -> Array<T> {
        self.marked(Mark::Tag(tag))
    }

    /// Says how the array is [stored](crate::manual::formats), if it is.
    #[track_caller]
    pub fn with_format(&self, format: Format) -> Array<T> {
        self.marked(Mark::Format(format))
    }

    /// The operation that gives this array, unless it is data, a number, a placeholder or a traced value.
    pub fn operation(&self) -> Option<Operation<'_>> {
        let mut node = &self.0;
        while let Origin::Marked(_) = node.origin {
            node = &node.operands[0];
        }
        let (Origin::Apply(name, _) | Origin::Derived(name, ..)) = &node.origin else {
            return None;
        };
        Some(Operation {
            name,
            operands: node.operands.iter().cloned().map(Array::of).collect(),
            result: Array::of(self.0.clone()),
        })
    }

    /// Transforms the graph. `replace` sees each operation once, after its operands have been
    /// transformed, and may give another array of the same shape in its place.
    #[track_caller]
    pub fn rewrite(&self, mut replace: impl FnMut(Operation<'_>) -> Option<Array>) -> Array<T> {
        let (mut done, mut pending) =
            (FxHashMap::<*const Node, Arc<Node>>::default(), vec![(&self.0, 0)]);
        while let Some((node, next)) = pending.pop() {
            match node.operands.get(next) {
                _ if done.contains_key(&Arc::as_ptr(node)) => continue,
                Some(operand) => pending.extend([(node, next + 1), (operand, 0)]),
                None => {
                    let operands: Vec<_> = node
                        .operands
                        .iter()
                        .map(|operand| done[&Arc::as_ptr(operand)].clone())
                        .collect();
                    let is_same =
                        operands.iter().zip(&node.operands).all(|(new, old)| Arc::ptr_eq(new, old));
                    let rebuilt = || {
                        Node {
                            origin: node.origin.clone(),
                            operands,
                            shape: node.shape.clone(),
                            place: node.place.clone(),
                        }
                        .made()
                    };
                    let current: Array = Array::of(if is_same { node.clone() } else { rebuilt() });
                    let new = current
                        .operation()
                        .filter(|_| !matches!(node.origin, Origin::Marked(_)))
                        .and_then(&mut replace)
                        .unwrap_or(current);
                    match (new.0.shape(), &node.shape) {
                        (Err(error), _) if new.0.check().is_err() => {
                            return Array::of(Node::failed(error));
                        }
                        (Ok(shape), Some(old))
                            if shape.len() != old.len()
                                || shape
                                    .iter()
                                    .zip(old)
                                    .any(|(new, old)| new.agree(old).is_none()) =>
                        {
                            return Array::of(Node::failed(error!(
                                Extent,
                                "the rewrite puts the shape {} in place of {}",
                                shown(shape),
                                shown(old)
                            )));
                        }
                        _ => done.insert(Arc::as_ptr(node), new.0),
                    };
                }
            }
        }
        Array::of(done[&Arc::as_ptr(&self.0)].clone()).checked()
    }
}
