//! Traced scalars.

use std::marker::PhantomData;
use std::ops;

use super::tape::{Handle, Tape, record};
use super::traced::{Dyn, Kind, Syntax, element_type, handle};
use crate::error::Place;
use crate::syntax::{Link, Step, Term, TermKind, Type};
use crate::tensor::Element;

/// A scalar in a trace. Computing with it records what to compute.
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

numbers!(bool => bool, u8 => u8, i32 => i32, u32 => u32, i64 => i64, u64 => u64, f32 => f32, f64 => f64, f64 => Dyn, i64 => Dyn);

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
    ($($bound:path => $($unary:ident)*, $($binary:ident -> $result:ty)*;)*) => {$(
        impl<T: $bound> Val<T> {
            $(
                #[doc = concat!("The operator `", stringify!($unary), "`.")]
                #[track_caller]
                pub fn $unary(self) -> Val<T> {
                    Val(apply(stringify!($unary), |tape| [tape.read(self.0)]), PhantomData)
                }
            )*
            $(
                #[doc = concat!("The operator `", stringify!($binary), "`.")]
                #[track_caller]
                pub fn $binary(self, other: impl IntoVal<T>) -> Val<$result> {
                    Val(apply(stringify!($binary), |tape| [tape.read(self.0), other.operand(tape).0]), PhantomData)
                }
            )*
        }
    )*};
}

/// The kinds that the functions of analysis take.
pub trait Real: Kind {}

impl Real for f32 {}
impl Real for f64 {}
impl Real for Dyn {}

methods! {
    Kind => abs, min -> T max -> T pow -> T eq -> bool ne -> bool lt -> bool le -> bool gt -> bool ge -> bool;
    Real => sqrt exp log log1p sin cos tan tanh floor ceil sigmoid softplus, atan2 -> T;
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

        operators!(@numbers $trait $method bool => bool, u8 => u8, i32 => i32, u32 => u32, i64 => i64, u64 => u64, f32 => f32, f64 => f64, f64 => Dyn, i64 => Dyn);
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

operators! {
    Add add AddAssign add_assign,
    Sub sub SubAssign sub_assign,
    Mul mul MulAssign mul_assign,
    Div div DivAssign div_assign,
    Rem rem RemAssign rem_assign,
    BitAnd bitand BitAndAssign bitand_assign,
    BitOr bitor BitOrAssign bitor_assign,
    BitXor bitxor BitXorAssign bitxor_assign,
    Shl shl ShlAssign shl_assign,
    Shr shr ShrAssign shr_assign,
}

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
