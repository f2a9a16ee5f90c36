//! What arrays can do only inside a trace, where there are scalars to index them with.

use std::marker::PhantomData;

use super::graph::lower;
use super::node::{Node, Origin, Written};
use super::{Array, Extent};
use crate::error::{Place, error, list};
use crate::front::syntax::{
    Assignment, Mutability, Pattern, Statement, Target, Term, TermKind, Type,
};
use crate::front::trace::control::statement;
use crate::front::trace::tape::{Handle, Tape, record};
use crate::front::trace::traced::{Structure, Syntax, element_type};
use crate::front::trace::{IntoVal, Kind, Ranges, Subscripts, Val};
use crate::limits::MAX_RANK;

impl<T: Kind> Structure for Array<T> {
    fn ty() -> Syntax<Type> {
        Syntax(Type::AnyRank(element_type::<T>()))
    }

    fn fresh(tape: &mut Tape, name: &mut dyn FnMut() -> String) -> (Self, Syntax<Pattern>) {
        let (handle, local) = tape.variable(&name());
        (
            Array::of(Node::leaf(Origin::Traced(handle), None)),
            Syntax(Pattern::Name(local, Mutability::Fixed)),
        )
    }

    fn term(&self, tape: &mut Tape) -> Syntax<Term> {
        Syntax(self.read(tape))
    }

    fn inherit(&mut self, model: &Self) {
        if let (Origin::Traced(handle), Some(shape)) = (&self.0.origin, &model.0.shape) {
            *self = Array::traced((*handle, shape.len()));
        }
    }
}

impl<T: Kind> Array<T> {
    #[track_caller]
    fn traced((handle, rank): (Handle, usize)) -> Array<T> {
        Array::of(Node::leaf(Origin::Traced(handle), Some(vec![Extent::Unknown; rank])))
    }

    fn read(&self, tape: &mut Tape) -> Term {
        let handle = lower(&self.0, tape);
        tape.read(handle)
    }

    /// States the rank of a parameter of a trace, which operations on axes need. It is checked when the trace is compiled.
    #[track_caller]
    pub fn ranked(&self, rank: usize) -> Array<T> {
        let written = match &self.0.shape {
            Some(shape) if shape.len() == rank => return self.clone(),
            _ if rank > MAX_RANK => Err(error!(Limit, "a tensor has at most {MAX_RANK} axes")),
            Some(shape) => {
                Err(error!(Type, "the shape [{}] does not have rank {rank}", list(shape)))
            }
            None if rank == 0 => Ok(Written::new("let y = a0[]".into(), Vec::new())),
            None => Ok(Written::new(
                format!("let y: _[{}] = a0", list(vec!["_"; rank])),
                vec![Extent::Unknown; rank],
            )),
        };
        Array::of(Node::apply("ranked", &[&self.0], written))
    }

    /// In a trace, `y[i, ..] = element(i, ..)`, with one axis for each of the ranges.
    #[track_caller]
    pub fn from_fn<R: Ranges>(ranges: R, element: impl Fn(R::Point) -> Val<T>) -> Array<T> {
        Array::traced(statement(None, ranges, (), |point, ()| element(point)))
    }

    /// In a trace, `y[i, ..] operator= element(i, .., j, ..)`, with one axis for each of the ranges that are `kept`.
    #[track_caller]
    pub fn from_reduction<K: Ranges, R: Ranges>(
        operator: &str,
        kept: K,
        reduced: R,
        element: impl Fn(K::Point, R::Point) -> Val<T>,
    ) -> Array<T> {
        Array::traced(statement(Some(operator), kept, reduced, element)).narrowed()
    }

    #[track_caller]
    fn scalar<U>(&self, kind: impl FnOnce(&mut Tape, Box<Term>) -> TermKind) -> Val<U> {
        let handle = record(&Place::caller(), |tape| {
            let array = Box::new(self.read(tape));
            let kind = kind(tape, array);
            tape.bind("element", kind)
        });
        Val(handle, PhantomData)
    }

    /// In a trace, the extent of an axis.
    #[track_caller]
    pub fn extent(&self, axis: usize) -> Val<i64> {
        self.scalar(|_, array| TermKind::Extent(array, axis))
    }

    /// In a trace, the element at one subscript, or at a tuple of them.
    #[track_caller]
    pub fn at(&self, subscripts: impl Subscripts) -> Val<T> {
        self.scalar(|tape, array| TermKind::Read(array, subscripts.terms(tape).0))
    }

    /// Like [`at`](Self::at), but gives `padding` outside the array.
    #[track_caller]
    pub fn padded(&self, subscripts: impl Subscripts, padding: impl IntoVal<T>) -> Val<T> {
        self.scalar(|tape, array| {
            TermKind::Padded(array, subscripts.terms(tape).0, Box::new(padding.operand(tape).0))
        })
    }

    /// In a trace, replaces one element. Clones keep the old one. If none is used again, nothing is copied.
    #[track_caller]
    pub fn set(&mut self, subscripts: impl Subscripts, value: impl IntoVal<T>) {
        let handle = record(&Place::caller(), |tape| {
            let (old, (new, variable)) = (self.read(tape), tape.variable("array"));
            tape.push(Statement::Let(
                Pattern::Name(variable.clone(), Mutability::Mutable),
                Type::Any,
                old,
            ));
            let target = Target { variable, subscripts: subscripts.terms(tape).0, declares: None };
            let value = value.operand(tape).0;
            tape.push(Statement::Assign(Assignment::plain(target, value)));
            new
        });
        self.0 = Node::leaf(Origin::Traced(handle), self.0.shape.clone());
    }
}
