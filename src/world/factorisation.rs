//! The operations on matrices that a library does.

use num_complex::Complex;

use crate::error::{Error, error};

/// Each takes a square matrix, real or complex. The solvers also take a vector or a matrix of its type
/// with as many rows. The result is like the last argument.
///
/// With a sparse first argument, the four derivatives read and give only the elements at its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Factorisation {
    /// Reads the lower triangle, and gives the lower factor.
    Cholesky,
    SolveLower,
    SolveUpper,
    /// By LU with partial pivoting.
    Solve,
    /// Gives two scalars: the determinant's sign, and the logarithm of its magnitude.
    LogDeterminant,
    /// The pullback of `Cholesky`. It takes the factor and its adjoint, and reads their lower triangles.
    CholeskyAdjoint,
    /// The derivative of `LogDeterminant`.
    TransposedInverse,
    /// The tangent of `Cholesky`. It takes the factor and the tangent of the matrix, and reads their lower triangles.
    CholeskyTangent,
    /// The tangent of `TransposedInverse`. It takes the matrix and its tangent.
    InverseTangent,
}

use Factorisation::*;

impl Factorisation {
    pub const ALL: [Factorisation; 9] = [
        Cholesky,
        SolveLower,
        SolveUpper,
        Solve,
        LogDeterminant,
        CholeskyAdjoint,
        TransposedInverse,
        CholeskyTangent,
        InverseTangent,
    ];

    pub fn name(self) -> &'static str {
        [
            "cholesky",
            "solve_lower",
            "solve_upper",
            "solve",
            "slogdet",
            "derivative::cholesky_adjoint",
            "derivative::transposed_inverse",
            "derivative::cholesky_tangent",
            "derivative::inverse_tangent",
        ][self as usize]
    }

    /// The ranks of the arguments, for each overload.
    pub fn forms(self) -> &'static [&'static [usize]] {
        match self {
            Cholesky | LogDeterminant | TransposedInverse => &[&[2]],
            SolveLower | SolveUpper | Solve => &[&[2, 1], &[2, 2]],
            CholeskyAdjoint | CholeskyTangent | InverseTangent => &[&[2, 2]],
        }
    }

    /// Whether it gives a sparse matrix for a sparse one.
    pub fn keeps_sparse(self) -> bool {
        matches!(self, Cholesky | TransposedInverse) || self.takes_derivative()
    }

    /// Whether its second argument is a tangent or an adjoint, of the shape of the first.
    pub fn takes_derivative(self) -> bool {
        matches!(self, CholeskyAdjoint | CholeskyTangent | InverseTangent)
    }

    /// Whether its derivative in a sparse matrix is known only at that one's entries.
    pub fn reads_pattern(self) -> bool {
        matches!(self, Cholesky | LogDeterminant)
    }

    /// The error for a pivot that cannot be used.
    pub fn failure(self, pivot: usize) -> Error {
        match self {
            Cholesky => error!(
                Matrix,
                "the matrix is not positive definite: pivot {pivot} is not a positive number"
            ),
            SolveLower | SolveUpper | CholeskyAdjoint | CholeskyTangent => {
                error!(Matrix, "the matrix is singular: its diagonal is 0 in row {pivot}")
            }
            _ => error!(Matrix, "the matrix is singular: pivot {pivot} is 0"),
        }
    }

    /// The results of [`LogDeterminant`], from the diagonal of the upper factor.
    pub fn sign_and_log(
        is_odd: bool,
        diagonal: impl Iterator<Item = Complex<f64>>,
    ) -> [Complex<f64>; 2] {
        let (mut sign, mut log) = (Complex::from(if is_odd { -1.0 } else { 1.0 }), 0.0);
        for pivot in diagonal {
            // What follows a zero has been divided by it.
            if pivot == Complex::ZERO {
                return [Complex::ZERO, f64::NEG_INFINITY.into()];
            }
            sign *= if pivot.im == 0.0 {
                pivot.re.signum().into()
            } else {
                pivot.unscale(pivot.norm())
            };
            log += pivot.norm().ln();
        }
        [sign, log.into()]
    }
}
