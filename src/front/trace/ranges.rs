//! Subscripts and ranges of indices, as Rust values.

use std::marker::PhantomData;
use std::ops::{Range, RangeFull, RangeTo};

use super::tape::Tape;
use super::traced::{Syntax, each_tuple};
use super::{IntoVal, Val};
use crate::front::syntax::{Bounds, Local, Term, TermKind};
use crate::tensor::Literal;

/// One `i64` or [`Val<i64>`], or a tuple of them.
pub trait Subscripts: SubscriptList {}

impl<T: SubscriptList> Subscripts for T {}

pub trait SubscriptList {
    fn terms(self, tape: &mut Tape) -> Syntax<Vec<Term>>;
}

macro_rules! single_subscripts {
    ($($type:ty),*) => {$(
        impl SubscriptList for $type {
            fn terms(self, tape: &mut Tape) -> Syntax<Vec<Term>> {
                (self,).terms(tape)
            }
        }
    )*};
}

single_subscripts!(i64, Val<i64>);

/// `..end` or `start..end`, of `i64` or of [`Val<i64>`].
pub trait Span: Bounded {}

impl<T: Bounded> Span for T {}

pub trait Bounded {
    fn bounds(self, tape: &mut Tape) -> Syntax<Bounds>;
}

impl<V: IntoVal<i64>> Bounded for Range<V> {
    fn bounds(self, tape: &mut Tape) -> Syntax<Bounds> {
        Syntax(Bounds {
            start: self.start.operand(tape).0,
            end: self.end.operand(tape).0,
            is_inclusive: false,
        })
    }
}

impl<V: IntoVal<i64>> Bounded for RangeTo<V> {
    fn bounds(self, tape: &mut Tape) -> Syntax<Bounds> {
        Syntax(Bounds {
            start: tape.term(TermKind::Literal(Literal::Int(0), None)),
            end: self.end.operand(tape).0,
            is_inclusive: false,
        })
    }
}

/// The range of one index, or a tuple of ranges. Each is a [`Span`], or `..`, which is inferred
/// from the subscripts as in the language.
pub trait Ranges: RangeList {}

impl<T: RangeList> Ranges for T {}

pub trait RangeList {
    /// One [`Val<i64>`] for each range, in the same structure.
    type Point;

    /// Appends the bounds of each index.
    fn bounds(self, tape: &mut Tape, all: &mut Syntax<Vec<Option<Bounds>>>);

    /// Appends a new variable for each index.
    fn point(tape: &mut Tape, indices: &mut Syntax<Vec<Local>>) -> Self::Point;
}

macro_rules! single_ranges {
    ($([$($generics:tt)*] $type:ty, $bounds:expr;)*) => {$(
        impl<$($generics)*> RangeList for $type {
            type Point = Val<i64>;

            fn bounds(self, tape: &mut Tape, all: &mut Syntax<Vec<Option<Bounds>>>) {
                let bounds: fn(Self, &mut Tape) -> Option<Bounds> = $bounds;
                all.0.push(bounds(self, tape));
            }

            fn point(tape: &mut Tape, indices: &mut Syntax<Vec<Local>>) -> Val<i64> {
                let (handle, local) = tape.variable(&format!("i{}", indices.0.len()));
                indices.0.push(local);
                Val(handle, PhantomData)
            }
        }
    )*};
}

single_ranges! {
    [] RangeFull, |_, _| None;
    [V: IntoVal<i64>] Range<V>, |range, tape| Some(Bounded::bounds(range, tape).0);
    [V: IntoVal<i64>] RangeTo<V>, |range, tape| Some(Bounded::bounds(range, tape).0);
}

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type: IntoVal<i64>),*> SubscriptList for ($($type,)*) {
            fn terms(self, _tape: &mut Tape) -> Syntax<Vec<Term>> {
                Syntax(vec![$(self.$field.operand(_tape).0),*])
            }
        }

        #[allow(clippy::unused_unit)]
        impl<$($type: Ranges),*> RangeList for ($($type,)*) {
            type Point = ($($type::Point,)*);

            fn bounds(self, _tape: &mut Tape, _all: &mut Syntax<Vec<Option<Bounds>>>) {
                $(self.$field.bounds(_tape, _all);)*
            }

            fn point(_tape: &mut Tape, _indices: &mut Syntax<Vec<Local>>) -> Self::Point {
                ($($type::point(_tape, _indices),)*)
            }
        }
    };
}

each_tuple!(tuple);
