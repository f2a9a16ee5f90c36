//! Operators on whole tensors whose body is a Rust function.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::Native;
use crate::error::{Error, ErrorKind, Result};
use crate::front::syntax::Name;
use crate::tensor::{View, ViewMut};

/// Why a [`TensorFn`] has no result. Any error converts to it, and so does a string.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

type Compute = dyn Fn(&[View<'_>], &mut [ViewMut<'_>]) -> Result<(), Failure> + Send + Sync;

/// An operator on whole tensors, written in Rust. See [the manual](crate::manual::operators#operators-on-whole-tensors).
///
/// ```
/// use redpoll::{Jit, TensorFn};
///
/// let reverse = TensorFn::new("fn reverse(x: f64[n]) = [0.0; n]", |args, results| {
///     let y = results[0].as_mut_slice::<f64>()?;
///     y.copy_from_slice(args[0].as_slice()?);
///     y.reverse();
///     Ok(())
/// });
/// let jit = Jit::new()?;
/// jit.define_tensor_fn(reverse)?;
/// assert_eq!(jit.kernel("reverse(2 * x)")?.eval(&[1.0, 2.0])?.as_slice::<f64>()?, [4.0, 2.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[must_use]
pub struct TensorFn {
    rule: String,
    compute: Box<Compute>,
    takes_sparse: bool,
}

impl TensorFn {
    /// `rule` is a function in the kernel language. It gives the operator its name and its parameters, and its result has the types and
    /// the shapes of the operator's. The elements of that result are never computed.
    ///
    /// `compute` gets a view of each argument and of each result, all dense and row-major. The results start as zeros.
    /// A scalar has rank 0, and a tuple is spread out.
    pub fn new(
        rule: &str,
        compute: impl Fn(&[View<'_>], &mut [ViewMut<'_>]) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> TensorFn {
        TensorFn { rule: rule.into(), compute: Box::new(compute), takes_sparse: false }
    }

    /// Passes a sparse argument as it is, in whatever format it has. Otherwise it is made dense.
    pub fn sparse(self) -> TensorFn {
        TensorFn { takes_sparse: true, ..self }
    }

    pub(crate) fn rule(&self) -> &str {
        &self.rule
    }

    pub(crate) fn into_body(self, name: Name) -> Arc<TensorBody> {
        Arc::new(TensorBody { name, compute: self.compute, takes_sparse: self.takes_sparse })
    }
}

impl fmt::Debug for TensorFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TensorFn").field(&self.rule).finish()
    }
}

/// The Rust side of a [`TensorFn`].
pub(crate) struct TensorBody {
    pub name: Name,
    pub takes_sparse: bool,
    compute: Box<Compute>,
}

impl TensorBody {
    /// Gives the function its arguments in the form that it was promised. The results must have that already.
    pub fn call(&self, args: &[View<'_>], results: &mut [ViewMut<'_>]) -> Result<()> {
        let suits = |arg: &View<'_>| arg.is_contiguous() || arg.is_sparse() && self.takes_sparse;
        let copy = |arg| (!suits(arg)).then(|| arg.to_dense()).transpose();
        let copies = args.iter().map(copy).collect::<Result<smallvec::SmallVec<[_; 4]>>>()?;
        let args: smallvec::SmallVec<[_; 4]> = (args.iter().zip(&copies))
            .map(|(arg, copy)| copy.as_ref().map_or_else(|| arg.clone(), |copy| copy.view()))
            .collect();
        match catch_unwind(AssertUnwindSafe(|| (self.compute)(&args, results))) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(failure)) => Err(match failure.downcast::<Error>() {
                Ok(error) => *error,
                Err(other) => Error::caused_by(ErrorKind::Operator, other)
                    .context(format_args!("`{}` failed", self.name)),
            }),
            Err(payload) => {
                Err(Error::from_panic(ErrorKind::Panic, &format!("`{}`", self.name), payload))
            }
        }
    }
}

impl fmt::Debug for TensorBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A Rust function that generated code calls.
#[derive(Clone)]
pub(crate) enum Foreign {
    Scalars(Arc<Native>),
    Tensors(Arc<TensorBody>),
}

impl Foreign {
    pub fn name(&self) -> &Name {
        match self {
            Foreign::Scalars(native) => &native.name,
            Foreign::Tensors(body) => &body.name,
        }
    }

    /// It tells one from all others that are alive.
    pub fn address(&self) -> usize {
        match self {
            Foreign::Scalars(native) => Arc::as_ptr(native).expose_provenance(),
            Foreign::Tensors(body) => Arc::as_ptr(body).expose_provenance(),
        }
    }
}
