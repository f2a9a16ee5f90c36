//! Factorisations and solves, on one thread.

mod adjoint;
mod columns;
pub(super) mod dense;
mod factors;
pub(super) mod sparse;
mod triangular;

use crate::tensor::Element;

/// `f32` or `f64`.
trait Real: faer::traits::RealField + Element {}

impl<T: faer::traits::RealField + Element> Real for T {}
