//! Changes to the operators.

use std::fmt;
use std::sync::Arc;

use super::edit::{Edit, edited};
use crate::error::Result;
use crate::front::trace::function::Function;
use crate::world::{
    Body, Case, Generator, Native, NativeFn, Overload, ParamType, Params, Property, TensorFn, World,
};

/// Changes that [`Jit::apply`](crate::Jit::apply) makes in order, as one world.
///
/// ```
/// use redpoll::{Batch, Jit, Property::*};
///
/// let jit = Jit::new()?;
/// jit.apply(
///     Batch::new()
///         .define("fn either(p: f64, q: f64) = p + q - p * q")
///         .declare("either", [Associative, Commutative, Identity(0.into())]),
/// )?;
/// let mut chance = 0.0;
/// jit.kernel("any either= p[i]")?.run(&[0.5, 0.5], &mut chance)?;
/// assert_eq!(chance, 0.75);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Batch {
    edits: Vec<Edit>,
}

impl Batch {
    /// No changes yet.
    pub fn new() -> Batch {
        Batch::default()
    }

    fn with(mut self, edits: impl IntoIterator<Item = Edit>) -> Batch {
        self.edits.extend(edits);
        self
    }

    fn with_overload(self, overload: Overload, replaces: bool) -> Batch {
        self.with([Edit::Overload { overload, replaces }])
    }

    /// Adds the operators in `text`, one or more `fn` and `rule` items. It is an error if one with the same
    /// name and parameter types exists, or if a built-in one would always win over it.
    pub fn define(self, text: &str) -> Batch {
        self.with([Edit::Text { text: text.into(), replaces: false }])
    }

    /// Like [`define`](Self::define), but replaces an operator that has the same name and
    /// parameter types, and drops its properties. One without parameter types replaces all
    /// overloads with that many parameters.
    pub fn redefine(self, text: &str) -> Batch {
        self.with([Edit::Text { text: text.into(), replaces: true }])
    }

    /// Adds a Rust function or closure as an operator, for the types of its parameters.
    ///
    /// Kernels call it one element at a time, from any thread, in any order, and more or less
    /// often than their text suggests. If it panics, the call returns an error.
    pub fn define_fn<Args>(self, name: &str, function: impl NativeFn<Args>) -> Batch {
        self.with_overload(Overload::from_native(Native::new(name.into(), function, false)), false)
    }

    /// Like [`define_fn`](Self::define_fn), but replaces an operator that has the same name and
    /// parameter types, and drops its properties.
    pub fn redefine_fn<Args>(self, name: &str, function: impl NativeFn<Args>) -> Batch {
        self.with_overload(Overload::from_native(Native::new(name.into(), function, false)), true)
    }

    /// Adds an operator on whole tensors that is written in Rust. Kernels call it from any thread, and more or less often than their text suggests.
    pub fn define_tensor_fn(self, function: TensorFn) -> Batch {
        self.with([Edit::TensorFn { function, replaces: false }])
    }

    /// Like [`define_tensor_fn`](Self::define_tensor_fn), but replaces operators as [`redefine`](Self::redefine) does.
    pub fn redefine_tensor_fn(self, function: TensorFn) -> Batch {
        self.with([Edit::TensorFn { function, replaces: true }])
    }

    /// Adds a function, for example a traced closure, as an operator for the types of its parameters.
    pub fn define_as(self, name: &str, function: &Function) -> Batch {
        self.with_overload(function_overload(name, function), false)
    }

    /// Like [`define_as`](Self::define_as), but replaces operators as [`redefine`](Self::redefine) does.
    pub fn redefine_as(self, name: &str, function: &Function) -> Batch {
        self.with_overload(function_overload(name, function), true)
    }

    /// Adds a staged operator, which takes any arguments that no other overload does. `generator`
    /// writes the function for one [`Case`]. It runs once for each, when a kernel first needs it.
    ///
    /// ```
    /// use redpoll::{Arg, Batch, Function, Jit, Literal};
    ///
    /// let jit = Jit::new()?;
    /// jit.apply(Batch::new().define_staged("power_of", |case| match case.args() {
    ///     &[_, Arg::Constant(Literal::Int(n @ 1..=8))] => {
    ///         Function::parse(&format!("|x, _| {}", vec!["x"; n as usize].join(" * ")))
    ///     }
    ///     _ => Function::parse("|x, n| pow(x, n)"),
    /// }))?;
    /// assert_eq!(jit.formula::<f64, f64>("power_of(x, 3)")?.call(2.0)?, 8.0);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn define_staged(
        self,
        name: &str,
        generator: impl Fn(&mut Case<'_>) -> Result<Function> + Send + Sync + 'static,
    ) -> Batch {
        self.with_overload(staged_overload(name, generator), false)
    }

    /// Like [`define_staged`](Self::define_staged), but replaces all overloads of the name.
    pub fn redefine_staged(
        self,
        name: &str,
        generator: impl Fn(&mut Case<'_>) -> Result<Function> + Send + Sync + 'static,
    ) -> Batch {
        self.with_overload(staged_overload(name, generator), true)
    }

    /// Makes `changes` to an overlay, which starts empty. Only the kernels that ask for it with
    /// [`Options::overlay`](crate::Options::overlay) see them. See [the manual](crate::manual::overlays).
    pub fn overlay(self, name: &str, changes: Batch) -> Batch {
        self.with([Edit::Overlay(name.into(), changes.edits)])
    }

    /// Declares properties of the overloads that `name` has at this point of the batch. Each is
    /// tried on sample values, and a false one is refused with a counterexample.
    pub fn declare(self, name: &str, properties: impl IntoIterator<Item = Property>) -> Batch {
        self.with(properties.into_iter().map(|property| Edit::Declare(name.into(), property)))
    }

    /// Gives a version to the Rust closures and generators that this batch has added to `name`, and that
    /// have none yet. Only then is code that uses them [kept on disk](crate::manual::embedding#the-cache-on-disk).
    /// You promise that closures with the same name, types and version do the same.
    pub fn version(self, name: &str, version: &str) -> Batch {
        self.with([Edit::Version(name.into(), version.into())])
    }

    /// Removes all overloads of an operator.
    pub fn remove(self, name: &str) -> Batch {
        self.with([Edit::Remove(name.into())])
    }

    pub(super) fn applied_to(self, old: &World) -> Result<World> {
        edited(old, self.edits)
    }
}

fn function_overload(name: &str, function: &Function) -> Overload {
    Overload::new(
        name.into(),
        Params::of(&function.unit().entry),
        Body::Unit(function.unit().clone()),
    )
}

fn staged_overload(
    name: &str,
    generator: impl Fn(&mut Case<'_>) -> Result<Function> + Send + Sync + 'static,
) -> Overload {
    let generator = Generator::new(Box::new(move |case| Ok(generator(case)?.unit().clone())));
    Overload::new(
        name.into(),
        Params { fixed: Vec::new(), rest: Some(ParamType::Any) },
        Body::Staged(Arc::new(generator)),
    )
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Batch({} changes)", self.edits.len())
    }
}
