//! Factorisations and solves, on one thread.

mod adjoint;
mod columns;
pub(super) mod dense;
mod factors;
mod recurrences;
pub(super) mod sparse;
mod triangular;

use num_complex::{Complex, ComplexFloat};

use crate::tensor::{Element, Literal};

/// `f32`, `f64`, or a complex number of either.
trait Field: faer::traits::ComplexField + ComplexFloat + num_traits::NumAssign + Element {
    fn widened(self) -> Complex<f64> {
        self.into().to_complex()
    }

    fn rounded(value: Complex<f64>) -> Self {
        Self::nearest(Literal::Complex(value))
    }

    fn real_part(self) -> Self {
        Self::rounded(self.widened().re.into())
    }
}

impl<T: faer::traits::ComplexField + ComplexFloat + num_traits::NumAssign + Element> Field for T {}
