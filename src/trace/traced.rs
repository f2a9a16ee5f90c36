//! What can be a parameter or a result of a traced closure, or the state of a staged loop.

use super::tape::Tape;
use crate::syntax::{ElementType, Pattern, Statement, Term, TermKind, Type};
use crate::tensor::{DType, Element};

/// An element type that is known only when the trace is compiled. It makes a trace generic.
#[derive(Clone, Copy, Debug)]
pub enum Dyn {}

/// What a traced value holds: an [`Element`] type, or [`Dyn`].
pub trait Kind: KindInfo {}

impl<T: KindInfo> Kind for T {}

pub trait KindInfo: Copy + 'static {
    const KNOWN: Option<DType>;
}

impl<T: Element> KindInfo for T {
    const KNOWN: Option<DType> = Some(T::DTYPE);
}

impl KindInfo for Dyn {
    const KNOWN: Option<DType> = None;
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
}

impl Tape {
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
        }
    };
}

each_tuple!(tuple);

/// Implements [`Structure`] for a type that is a handle and a marker.
macro_rules! handle {
    ([$($generics:tt)*] $type:ty, $written:expr) => {
        impl<$($generics)*> $crate::trace::traced::Structure for $type {
            fn ty() -> Syntax<Type> {
                Syntax($written)
            }

            fn fresh(tape: &mut Tape, name: &mut dyn FnMut() -> String) -> (Self, Syntax<$crate::syntax::Pattern>) {
                let (handle, local) = tape.variable(&name());
                (Self(handle, PhantomData), Syntax($crate::syntax::Pattern::Name(local, $crate::syntax::Mutability::Fixed)))
            }

            fn term(&self, tape: &mut Tape) -> Syntax<$crate::syntax::Term> {
                Syntax(tape.read(self.0))
            }
        }
    };
}
pub(super) use handle;
