//! Traced tensors.

use std::marker::PhantomData;

use super::control::statement;
use super::tape::{Handle, Tape, record};
use super::traced::{Dyn, Kind, Structure, Syntax, element_type, handle};
use super::value::cast;
use super::{IntoVal, Ranges, Subscripts, Val};
use crate::error::Place;
use crate::syntax::{Assignment, Mutability, Pattern, Statement, Target, Term, TermKind, Type};

/// A tensor in a trace, of any rank and format. Operators apply to each element.
#[derive(Clone, Debug)]
#[must_use]
pub struct Array<T = Dyn>(pub(super) Handle, pub(super) PhantomData<T>);

handle!([T: Kind] Array<T>, Type::AnyRank(element_type::<T>()));

/// The right side of an operator on an array.
pub trait ArrayOperand<T> {
    fn elements(self, tape: &mut Tape) -> Syntax<Term>;
}

impl<T: Kind> ArrayOperand<T> for Array<T> {
    fn elements(self, tape: &mut Tape) -> Syntax<Term> {
        self.term(tape)
    }
}

impl<T: Kind> ArrayOperand<T> for &Array<T> {
    fn elements(self, tape: &mut Tape) -> Syntax<Term> {
        self.term(tape)
    }
}

impl<T: Kind> Array<T> {
    /// `y[i, ..] = element(i, ..)`, with one axis for each of the ranges.
    #[track_caller]
    pub fn from_fn<R: Ranges>(ranges: R, element: impl Fn(R::Point) -> Val<T>) -> Array<T> {
        Array(statement(None, ranges, (), |point, ()| element(point)), PhantomData)
    }

    /// `y[i, ..] operator= element(i, .., j, ..)`, with one axis for each of the ranges that are `kept`.
    #[track_caller]
    pub fn reduce<K: Ranges, R: Ranges>(
        operator: &str,
        kept: K,
        reduced: R,
        element: impl Fn(K::Point, R::Point) -> Val<T>,
    ) -> Array<T> {
        Array(statement(Some(operator), kept, reduced, element), PhantomData)
    }

    /// The extent of an axis.
    #[track_caller]
    pub fn extent(&self, axis: usize) -> Val<i64> {
        Val(
            record(&Place::caller(), |tape| {
                let array = Box::new(tape.read(self.0));
                tape.bind("extent", TermKind::Extent(array, axis))
            }),
            PhantomData,
        )
    }

    /// The element at one subscript, or at a tuple of them.
    #[track_caller]
    pub fn at(&self, subscripts: impl Subscripts) -> Val<T> {
        Val(
            record(&Place::caller(), |tape| {
                let kind = TermKind::Read(Box::new(tape.read(self.0)), subscripts.terms(tape).0);
                tape.bind("element", kind)
            }),
            PhantomData,
        )
    }

    /// Like [`at`](Self::at), but gives `padding` outside the array.
    #[track_caller]
    pub fn padded(&self, subscripts: impl Subscripts, padding: impl IntoVal<T>) -> Val<T> {
        Val(
            record(&Place::caller(), |tape| {
                let kind = TermKind::Padded(
                    Box::new(tape.read(self.0)),
                    subscripts.terms(tape).0,
                    Box::new(padding.operand(tape).0),
                );
                tape.bind("element", kind)
            }),
            PhantomData,
        )
    }

    /// Replaces one element. Clones keep the old one. If none is used again, nothing is copied.
    #[track_caller]
    pub fn set(&mut self, subscripts: impl Subscripts, value: impl IntoVal<T>) {
        self.0 = record(&Place::caller(), |tape| {
            let (old, (new, variable)) = (tape.read(self.0), tape.variable("array"));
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
    }

    /// Converts each element as `as` does.
    #[track_caller]
    pub fn cast<U: Kind>(&self) -> Array<U> {
        Array(cast::<U>(self.0), PhantomData)
    }
}
