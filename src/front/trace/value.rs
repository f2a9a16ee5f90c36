//! Traced scalars.

use std::marker::PhantomData;
use std::ops;

use super::operators::{each_function, each_number, each_symbol};
use super::tape::{Handle, Tape, record};
use super::traced::{Dyn, Kind, Syntax, element_type, handle};
use crate::error::Place;
use crate::front::syntax::{Link, Step, Term, TermKind, Type};
use crate::tensor::Element;

/// A scalar in a trace. Computing with it records what to compute.
///
/// ```
/// use redpoll::{Function, Jit, trace::Val};
///
/// let side = Function::trace(|a: Val<f64>, b: Val<f64>| a.hypot(b) + 1.0)?;
/// assert_eq!(Jit::new()?.formula::<(f64, f64), f64>(&side)?.call((3.0, 4.0))?, 6.0);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Val<T = Dyn>(pub(super) Handle, pub(super) PhantomData<T>);

handle!([T: Kind] Val<T>, if T::KNOWN.is_some() { Type::Array(element_type::<T>(), Vec::new()) } else { Type::Any });

/// A [`Val<T>`], or a Rust number of that type. For [`Dyn`], an `f64` or an `i64` is a literal, which
/// takes the type that it meets.
pub trait IntoVal<T>: Operand<T> {}

impl<T, V: Operand<T>> IntoVal<T> for V {}

pub trait Operand<T>: Copy {
    fn operand(self, tape: &mut Tape) -> Syntax<Term>;
}

impl<T: Kind> Operand<T> for Val<T> {
    fn operand(self, tape: &mut Tape) -> Syntax<Term> {
        Syntax(tape.read(self.0))
    }
}

macro_rules! numbers {
    ($($number:ty => $kind:ty),*) => {$(
        impl Operand<$kind> for $number {
            fn operand(self, tape: &mut Tape) -> Syntax<Term> {
                Syntax(tape.term(TermKind::Literal(self.into(), <$kind as super::traced::KindInfo>::KNOWN)))
            }
        }
    )*};
}

each_number!(numbers);

/// Records an operator on the terms that `operands` gives.
#[track_caller]
fn apply<const N: usize>(name: &str, operands: impl FnOnce(&mut Tape) -> [Term; N]) -> Handle {
    record(&Place::caller(), |tape| {
        let operands = operands(tape).into();
        tape.bind("value", TermKind::Call(name.into(), None, operands))
    })
}

#[track_caller]
fn cast<T: Kind>(handle: Handle) -> Handle {
    record(&Place::caller(), |tape| {
        let (value, link) = (
            tape.read(handle),
            Link { step: Step::Cast(element_type::<T>()), place: tape.place.clone() },
        );
        tape.bind("value", TermKind::Chain(Box::new(value), vec![link]))
    })
}

impl<T: Kind> Val<T> {
    /// A constant.
    #[track_caller]
    pub fn new(value: impl IntoVal<T>) -> Val<T> {
        Val(
            record(&Place::caller(), |tape| {
                let Syntax(term) = value.operand(tape);
                tape.bind("value", term.kind)
            }),
            PhantomData,
        )
    }

    /// Converts as `as` does. A cast to [`Dyn`] changes only the Rust type.
    #[track_caller]
    pub fn cast<U: Kind>(self) -> Val<U> {
        Val(cast::<U>(self.0), PhantomData)
    }
}

impl<T: Element + Kind + IntoVal<T>> From<T> for Val<T> {
    #[track_caller]
    fn from(value: T) -> Val<T> {
        Val::new(value)
    }
}

macro_rules! methods {
    ($($bound:path => $([$gives:ty: $($unary:ident)*])*, $($binary:ident $operator:literal $result:ty),*;)*) => {$(
        impl<T: $bound> Val<T> {
            $($(methods!(@unary $unary $gives);)*)*
            $(
                #[doc = concat!("The operator `", $operator, "`.")]
                #[track_caller]
                pub fn $binary(self, other: impl IntoVal<T>) -> Val<$result> {
                    Val(apply($operator, |tape| [tape.read(self.0), other.operand(tape).0]), PhantomData)
                }
            )*
        }
    )*};
    (@unary $name:ident $result:ty) => {
        #[doc = concat!("The operator `", stringify!($name), "`.")]
        #[track_caller]
        pub fn $name(self) -> Val<$result> {
            Val(apply(stringify!($name), |tape| [tape.read(self.0)]), PhantomData)
        }
    };
}

/// The kinds that the functions of analysis take: floats, complex numbers and [`Dyn`].
pub trait Inexact: Kind {}

impl<T: Real> Inexact for T {}
impl Inexact for crate::Complex<f32> {}
impl Inexact for crate::Complex<f64> {}

/// Floats, and [`Dyn`].
pub trait Real: Kind<Part = Self> {}

impl Real for half::f16 {}
impl Real for half::bf16 {}
impl Real for f32 {}
impl Real for f64 {}
impl Real for Dyn {}

each_function!(methods);
// These have the names that Rust's numbers give them.
methods! {
    Kind => , min "min" T, max "max" T, eq "eq" bool, ne "ne" bool, lt "lt" bool, le "le" bool, gt "gt" bool, ge "ge" bool;
}

macro_rules! operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident,)*) => {$(
        impl<T: Kind, R: IntoVal<T>> ops::$trait<R> for Val<T> {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self, other: R) -> Val<T> {
                Val(apply(stringify!($method), |tape| [tape.read(self.0), other.operand(tape).0]), PhantomData)
            }
        }

        impl<T: Kind, R: IntoVal<T>> ops::$assign<R> for Val<T> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        each_number!(operators @numbers $trait $method);
    )*};
    (@numbers $trait:ident $method:ident $($number:ty => $kind:ty),*) => {$(
        impl ops::$trait<Val<$kind>> for $number {
            type Output = Val<$kind>;

            #[track_caller]
            fn $method(self, other: Val<$kind>) -> Self::Output {
                Val(apply(stringify!($method), |tape| [Operand::<$kind>::operand(self, tape).0, tape.read(other.0)]), PhantomData)
            }
        }
    )*};
}

each_symbol!(operators);

macro_rules! prefixes {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: Kind> ops::$trait for Val<T> {
            type Output = Val<T>;

            #[track_caller]
            fn $method(self) -> Val<T> {
                Val(apply(stringify!($method), |tape| [tape.read(self.0)]), PhantomData)
            }
        }
    )*};
}

prefixes!(Neg neg, Not not);
