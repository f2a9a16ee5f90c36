//! Operations on each element, with broadcasting.

use std::ops;
use std::sync::Arc;

use super::Array;
use super::create::cast_to;
use super::node::{Node, Origin, Written};
use super::shape::{aligned, broadcast, indices, misfit};
use crate::error::{Result, error, list};
use crate::front::syntax::is_operator_name;
use crate::front::trace::operators::{each_function, each_number, each_symbol};
use crate::front::trace::value::{Inexact, Real};
use crate::front::trace::{Dyn, Kind, Val};

/// An operand of an operation on arrays: an [`Array<T>`], a reference to one, a [`Val<T>`], or a Rust
/// number of that type. For [`Dyn`], an `f64` or an `i64` is a literal, which takes the type that it meets.
pub trait Operand<T>: IntoNode<T> {}

impl<T, V: IntoNode<T>> Operand<T> for V {}

pub trait IntoNode<T> {
    #[track_caller]
    fn node(self) -> Arc<Node>;
}

impl<T> IntoNode<T> for Array<T> {
    fn node(self) -> Arc<Node> {
        self.0
    }
}

impl<T> IntoNode<T> for &Array<T> {
    fn node(self) -> Arc<Node> {
        self.0.clone()
    }
}

impl<T> IntoNode<T> for Val<T> {
    fn node(self) -> Arc<Node> {
        Node::leaf(Origin::Traced(self.0), Some(Vec::new()))
    }
}

pub(super) fn check_operator(name: &str) -> Result<()> {
    if is_operator_name(name) {
        Ok(())
    } else {
        Err(error!(Syntax, "`{name}` cannot be the name of an operator"))
    }
}

/// Maps `element`, which is given the text of each operand's element. Without ranks, the language's
/// own broadcasting does it.
#[track_caller]
pub(super) fn map(
    name: &str,
    operands: &[&Arc<Node>],
    helpers: &'static str,
    element: impl Fn(&str) -> String,
) -> Arc<Node> {
    let written =
        match operands.iter().map(|operand| operand.shape.as_deref()).collect::<Option<Vec<_>>>() {
            None => Ok(Written {
                helpers: helpers.into(),
                body: format!(
                    "let y = {}",
                    element(&list((0..operands.len()).map(|at| format!("a{at}"))))
                ),
                shape: None,
            }),
            Some(shapes) => broadcast(&shapes).ok_or_else(|| misfit(name, &shapes)).map(|shape| {
                let all = indices(shape.len());
                let reads = list(shapes.iter().enumerate().map(|(at, operand_shape)| {
                    format!("a{at}[{}]", aligned(operand_shape, &shape, &all))
                }));
                Written {
                    helpers: helpers.into(),
                    ..Written::new(format!("let y[{}] = {}", list(&all), element(&reads)), shape)
                }
            }),
        };
    Node::apply(name, operands, check_operator(name).and(written))
}

impl<T: Kind> Array<T> {
    #[track_caller]
    pub(super) fn elementwise<U>(
        &self,
        operator: &str,
        others: &[&Arc<Node>],
        helpers: &'static str,
    ) -> Array<U> {
        Array::of(map(operator, &[&[&self.0], others].concat(), helpers, |reads| {
            format!("{operator}({reads})")
        }))
    }

    /// Has the compiler check that the elements are of the type `T`, where Rust cannot.
    #[track_caller]
    pub(super) fn checked(self) -> Array<T> {
        let Some(dtype) = T::KNOWN else { return self };
        let written = Written {
            helpers: "".into(),
            body: format!("let result: {dtype}[..] = a0; let y = result"),
            shape: self.0.shape.clone(),
        };
        Array::of(Node::apply("astype", &[&self.0], Ok(written)))
    }

    /// The result of a reduction, which the language takes in a wider type, as the `T` that Rust sees.
    #[track_caller]
    pub(super) fn narrowed(self) -> Array<T> {
        if T::KNOWN.is_some_and(|dtype| dtype.is_integer() && dtype.size() < 8 || dtype.is_half()) {
            self.checked()
        } else {
            self
        }
    }

    /// Applies an operator of the kernel's world to each element. It must give a `T`.
    #[track_caller]
    pub fn map(&self, operator: &str) -> Array<T> {
        self.elementwise(operator, &[], "").checked()
    }

    /// Applies an operator of the kernel's world to each pair of elements.
    #[track_caller]
    pub fn zip_with(&self, operator: &str, other: impl Operand<T>) -> Array<T> {
        self.elementwise(operator, &[&other.node()], "").checked()
    }

    /// Converts each element as `as` does. A cast to [`Dyn`] changes only the Rust type.
    #[track_caller]
    pub fn astype<U: Kind>(&self) -> Array<U> {
        if U::KNOWN.is_none() {
            return Array::of(self.0.clone());
        }
        Array::of(map("astype", &[&self.0], "", |read| format!("{read}{}", cast_to::<U>())))
    }

    /// Each element, or the bound that it is beyond.
    #[track_caller]
    pub fn clip(&self, low: impl Operand<T>, high: impl Operand<T>) -> Array<T> {
        self.elementwise("clip", &[&low.node(), &high.node()], "")
    }
}

impl<T: Real> Array<T> {
    /// The complex numbers that have these real parts, and those imaginary ones.
    #[track_caller]
    pub fn complex(&self, imaginary: impl Operand<T>) -> Array<T::Complex> {
        self.elementwise("complex", &[&imaginary.node()], "")
    }
}

impl Array<bool> {
    /// The standard's `where`: the element of `then` where this holds, and elsewhere that of `otherwise`.
    #[track_caller]
    pub fn where_<T: Kind>(&self, then: impl Operand<T>, otherwise: impl Operand<T>) -> Array<T> {
        self.elementwise("where", &[&then.node(), &otherwise.node()], "")
    }
}

macro_rules! methods {
    ($($bound:path => $([$gives:ty: $($unary:ident)*])*, $($binary:ident $operator:literal $result:ty),*;)*) => {$(
        impl<T: $bound> Array<T> {
            $($(methods!(@unary $unary $gives);)*)*
            $(
                #[doc = concat!("The operator `", $operator, "` on each pair of elements.")]
                #[track_caller]
                pub fn $binary(&self, other: impl Operand<T>) -> Array<$result> {
                    self.elementwise($operator, &[&other.node()], "")
                }
            )*
        }
    )*};
    (@unary $name:ident $result:ty) => {
        #[doc = concat!("The operator `", stringify!($name), "` on each element.")]
        #[track_caller]
        pub fn $name(&self) -> Array<$result> {
            self.elementwise(stringify!($name), &[], "")
        }
    };
}

each_function!(methods);
// These have the names of the array API standard.
methods! {
    Kind => , minimum "min" T, maximum "max" T, equal "eq" bool, not_equal "ne" bool,
        less "lt" bool, less_equal "le" bool, greater "gt" bool, greater_equal "ge" bool;
}

macro_rules! numbers {
    ($($number:ty => $kind:ty),*) => {$(
        impl IntoNode<$kind> for $number {
            fn node(self) -> Arc<Node> {
                Node::leaf(Origin::Number(self.into(), <$kind as crate::front::trace::traced::KindInfo>::KNOWN), Some(Vec::new()))
            }
        }
    )*};
}

each_number!(numbers);

macro_rules! operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident,)*) => {$(
        operators!(@arrays $trait $method Array<T>, &Array<T>);
        each_number!(operators @numbers $trait $method);

        impl<T: Kind, R: Operand<T>> ops::$assign<R> for Array<T> {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = ops::$trait::$method(&*self, other);
            }
        }
    )*};
    (@arrays $trait:ident $method:ident $($array:ty),*) => {$(
        impl<T: Kind, R: Operand<T>> ops::$trait<R> for $array {
            type Output = Array<T>;

            #[track_caller]
            fn $method(self, other: R) -> Array<T> {
                self.elementwise(stringify!($method), &[&other.node()], "")
            }
        }
    )*};
    (@numbers $trait:ident $method:ident $($number:ty => $kind:ty),*) => {$(
        operators!(@left $trait $method $number, $kind, Array<$kind>, &Array<$kind>);
    )*};
    (@left $trait:ident $method:ident $number:ty, $kind:ty, $($right:ty),*) => {$(
        impl ops::$trait<$right> for $number {
            type Output = Array<$kind>;

            #[track_caller]
            fn $method(self, other: $right) -> Array<$kind> {
                Array::<$kind>::of(IntoNode::<$kind>::node(self)).elementwise(stringify!($method), &[&other.0], "")
            }
        }
    )*};
}

each_symbol!(operators);

macro_rules! prefixes {
    ($($trait:ident $method:ident $type:ty,)*) => {$(
        impl<T: Kind> ops::$trait for $type {
            type Output = Array<T>;

            #[track_caller]
            fn $method(self) -> Array<T> {
                self.elementwise(stringify!($method), &[], "")
            }
        }
    )*};
}

prefixes! {
    Neg neg Array<T>,
    Not not Array<T>,
    Neg neg &Array<T>,
    Not not &Array<T>,
}
