//! What can be a parameter or a result of a traced closure, or the state of a staged loop.

use super::tape::Tape;
use crate::front::syntax::{ElementType, Pattern, Statement, Term, TermKind, Type};
use crate::tensor::DType;
use crate::{Complex, bf16, f16};

/// An element type that is known only when the trace is compiled. It makes a trace generic.
#[derive(Clone, Copy, Debug)]
pub enum Dyn {}

/// What a traced value holds: an [`Element`](crate::Element) type, or [`Dyn`].
pub trait Kind: KindInfo {}

impl<T: KindInfo> Kind for T {}

pub trait KindInfo: Copy + 'static {
    const KNOWN: Option<DType>;
    /// The type of a sum.
    type Wide: Kind;
    /// The type of a mean.
    type Float: Kind;
    /// The type of the real part.
    type Part: Kind;
    /// The type of a Fourier transform.
    type Complex: Kind;
}

pub(super) type PartOf<T> = <T as KindInfo>::Part;
pub(super) type ComplexOf<T> = <T as KindInfo>::Complex;

macro_rules! kinds {
    ($($($type:ty),* => $wide:ty, $float:ty, $part:ty, $complex:ty;)*) => {$($(
        impl KindInfo for $type {
            const KNOWN: Option<DType> = Some(<$type as crate::Element>::DTYPE);
            type Wide = $wide;
            type Float = $float;
            type Part = $part;
            type Complex = $complex;
        }
    )*)*};
}

kinds! {
    bool, i8, i16, i32, i64 => i64, f64, Self, Complex<f64>;
    u8, u16, u32, u64 => u64, f64, Self, Complex<f64>;
    f16, bf16, f32 => f32, f32, Self, Complex<f32>;
    f64 => f64, f64, Self, Complex<f64>;
    Complex<f32> => Self, Self, f32, Self;
    Complex<f64> => Self, Self, f64, Self;
}

impl KindInfo for Dyn {
    const KNOWN: Option<DType> = None;
    type Wide = Dyn;
    type Float = Dyn;
    type Part = Dyn;
    type Complex = Dyn;
}

pub(super) fn element_type<T: Kind>() -> ElementType {
    T::KNOWN.map_or(ElementType::Any, ElementType::Known)
}

/// A [`Val`](super::Val), an [`Array`](super::Array), a [`Callback`](super::Callback), or a tuple
/// or an array of these.
pub trait Traced: Structure {}

impl<T: Structure> Traced for T {}

/// Wraps a part of the syntax tree, which the sealed traits must not expose.
pub struct Syntax<T>(pub(super) T);

pub trait Structure: Sized {
    fn ty() -> Syntax<Type>;

    /// New variables, which `name` names, and the pattern that binds them.
    fn fresh(tape: &mut Tape, name: &mut dyn FnMut() -> String) -> (Self, Syntax<Pattern>);

    fn term(&self, tape: &mut Tape) -> Syntax<Term>;

    /// Takes the ranks of a value that this one stands in for.
    fn inherit(&mut self, _model: &Self) {}
}

impl Tape {
    /// The value of a term, which has the ranks of `model`.
    pub(super) fn take_like<S: Traced>(&mut self, value: Term, model: &S) -> S {
        let mut state: S = self.take(value, Type::Any);
        state.inherit(model);
        state
    }

    /// The value of a term, which must have the type `ty`.
    pub(super) fn take<S: Traced>(&mut self, value: Term, ty: Type) -> S {
        let (state, Syntax(pattern)) = S::fresh(self, &mut || "value".into());
        self.push(Statement::Let(pattern, ty, value));
        state
    }
}

impl<S: Traced, const N: usize> Structure for [S; N] {
    fn ty() -> Syntax<Type> {
        Syntax(Type::Tuple(vec![S::ty().0; N]))
    }

    fn fresh(tape: &mut Tape, name: &mut dyn FnMut() -> String) -> (Self, Syntax<Pattern>) {
        let mut patterns = Vec::new();
        let parts = std::array::from_fn(|_| {
            let (part, Syntax(pattern)) = S::fresh(tape, name);
            patterns.push(pattern);
            part
        });
        (parts, Syntax(Pattern::Tuple(patterns, tape.place.clone())))
    }

    fn term(&self, tape: &mut Tape) -> Syntax<Term> {
        let parts = self.iter().map(|part| part.term(tape).0).collect();
        Syntax(tape.term(TermKind::Tuple(parts)))
    }

    fn inherit(&mut self, model: &Self) {
        self.iter_mut().zip(model).for_each(|(part, model)| part.inherit(model));
    }
}

/// Calls a macro for each length of tuple, with a type and a field for each element.
macro_rules! each_tuple {
    ($macro:ident) => {
        $macro!();
        $macro!(A 0);
        $macro!(A 0, B 1);
        $macro!(A 0, B 1, C 2);
        $macro!(A 0, B 1, C 2, D 3);
        $macro!(A 0, B 1, C 2, D 3, E 4);
        $macro!(A 0, B 1, C 2, D 3, E 4, F 5);
        $macro!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
        $macro!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);
    };
}
pub(super) use each_tuple;

macro_rules! tuple {
    ($($type:ident $field:tt),*) => {
        impl<$($type: Traced),*> Structure for ($($type,)*) {
            fn ty() -> Syntax<Type> {
                Syntax(Type::Tuple(vec![$($type::ty().0),*]))
            }

            fn fresh(tape: &mut Tape, _name: &mut dyn FnMut() -> String) -> (Self, Syntax<Pattern>) {
                let _parts = ($($type::fresh(tape, _name),)*);
                (($(_parts.$field.0,)*), Syntax(Pattern::Tuple(vec![$(_parts.$field.1.0),*], tape.place.clone())))
            }

            fn term(&self, tape: &mut Tape) -> Syntax<Term> {
                let parts = vec![$(self.$field.term(tape).0),*];
                Syntax(tape.term(TermKind::Tuple(parts)))
            }

            fn inherit(&mut self, _model: &Self) {
                $(self.$field.inherit(&_model.$field);)*
            }
        }
    };
}

each_tuple!(tuple);

/// Implements [`Structure`] for a type that is a handle and a marker.
macro_rules! handle {
    ([$($generics:tt)*] $type:ty, $written:expr) => {
        impl<$($generics)*> $crate::front::trace::traced::Structure for $type {
            fn ty() -> Syntax<Type> {
                Syntax($written)
            }

            fn fresh(tape: &mut Tape, name: &mut dyn FnMut() -> String) -> (Self, Syntax<$crate::front::syntax::Pattern>) {
                let (handle, local) = tape.variable(&name());
                (Self(handle, PhantomData), Syntax($crate::front::syntax::Pattern::Name(local, $crate::front::syntax::Mutability::Fixed)))
            }

            fn term(&self, tape: &mut Tape) -> Syntax<$crate::front::syntax::Term> {
                Syntax(tape.read(self.0))
            }
        }
    };
}
pub(super) use handle;
