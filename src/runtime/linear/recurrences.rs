//! The recurrences that derivatives run over the pattern of a sparse factor. Each derivative is a value for each position.

use std::ops::{Div, Mul, Range, SubAssign};

use super::Field;
use super::columns::Columns;
use crate::error::Result;
use crate::tensor::try_filled;
use crate::world::Factorisation;

/// A number with its tangent.
#[derive(Clone, Copy, Default)]
struct Dual<T>(T, T);

impl<T: Field> Mul for Dual<T> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Dual(self.0 * other.0, self.1 * other.0 + self.0 * other.1)
    }
}

impl<T: Field> Div for Dual<T> {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let quotient = self.0 / other.0;
        Dual(quotient, (self.1 - quotient * other.1) / other.0)
    }
}

impl<T: Field> SubAssign for Dual<T> {
    fn sub_assign(&mut self, other: Self) {
        *self = Dual(self.0 - other.0, self.1 - other.1);
    }
}

impl<T: Field> Columns<T> {
    /// For each of the positions `wanted`, it and the position of its row in `column`. A factor has them all.
    fn meetings(
        &self,
        wanted: Range<usize>,
        column: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let mut next = self.rows.get(wanted.start).map_or(0, |&row| self.seek(row, column));
        wanted.filter_map(move |here| {
            let is_next = next < self.starts[column + 1] && self.rows[next] == self.rows[here];
            let there = if is_next { next } else { self.find(self.rows[here], column)? };
            next = there + 1;
            Some((here, there))
        })
    }

    /// The position of a column's diagonal, and the positions below it.
    fn lower(&self, column: usize) -> Result<(usize, Range<usize>)> {
        let missing = || Factorisation::SolveLower.failure(column);
        let diagonal = self.find(column, column).ok_or_else(missing)?;
        Ok((diagonal, diagonal + 1..self.column(column).end))
    }

    /// Turns the adjoint of this Cholesky factor into that of the lower triangle that it was made from.
    pub fn undo_cholesky(&self, adjoint: &mut [T]) -> Result<()> {
        let factor = &self.values;
        for column in (0..self.order()).rev() {
            let (diagonal, below) = self.lower(column)?;
            adjoint[self.starts[column]..diagonal].fill(T::default());
            for upper in below.clone() {
                for (lower, updated) in self.meetings(upper..below.end, self.rows[upper]) {
                    let weight = adjoint[updated];
                    adjoint[lower] -= weight * factor[upper];
                    adjoint[upper] -= weight.conj() * factor[lower];
                }
            }
            for at in below {
                adjoint[at] /= factor[diagonal];
                let part = adjoint[at].conj() * factor[at];
                adjoint[diagonal] -= part;
            }
            adjoint[diagonal] =
                adjoint[diagonal].real_part() / (factor[diagonal] + factor[diagonal]);
        }
        Ok(())
    }

    /// Turns the tangent of the lower triangle that this Cholesky factor was made from into its own.
    pub fn follow_cholesky(&self, tangent: &mut [T]) -> Result<()> {
        let factor = &self.values;
        for column in 0..self.order() {
            let (diagonal, below) = self.lower(column)?;
            tangent[self.starts[column]..diagonal].fill(T::default());
            let pivot = tangent[diagonal].real_part() / (factor[diagonal] + factor[diagonal]);
            tangent[diagonal] = pivot;
            below
                .clone()
                .for_each(|at| tangent[at] = (tangent[at] - factor[at] * pivot) / factor[diagonal]);
            for upper in below.clone() {
                for (lower, updated) in self.meetings(upper..below.end, self.rows[upper]) {
                    tangent[updated] -= tangent[lower] * factor[upper].conj()
                        + factor[lower] * tangent[upper].conj();
                }
            }
        }
        Ok(())
    }

    /// For both factors of an LU in one matrix, the lower with its unit diagonal left out: the transposed inverse
    /// of their product, at their positions.
    pub fn transposed_inverse(&self) -> Result<Vec<T>> {
        self.inverse_from(&self.values, T::one())
    }

    /// The tangent of [`Self::transposed_inverse`], from that of the product.
    pub fn inverse_tangent(&self, mut tangent: Vec<T>) -> Result<Vec<T>> {
        let (factors, mut duals) = (&self.values, try_filled::<Dual<T>>(tangent.len())?);
        for column in 0..self.order() {
            let (diagonal, below) = self.lower(column)?;
            for upper in self.starts[column]..diagonal {
                for (lower, updated) in self.meetings(self.lower(self.rows[upper])?.1, column) {
                    tangent[updated] = tangent[updated]
                        - tangent[lower] * factors[upper]
                        - factors[lower] * tangent[upper];
                }
            }
            below.for_each(|at| {
                tangent[at] = (tangent[at] - factors[at] * tangent[diagonal]) / factors[diagonal]
            });
        }
        duals.iter_mut().enumerate().for_each(|(at, dual)| *dual = Dual(factors[at], tangent[at]));
        let inverse = self.inverse_from(&duals, Dual(T::one(), T::default()))?;
        tangent.iter_mut().zip(inverse).for_each(|(to, from)| *to = from.1);
        Ok(tangent)
    }

    /// The recurrence is Erisman and Tinney's (1975).
    fn inverse_from<N>(&self, factors: &[N], one: N) -> Result<Vec<N>>
    where
        N: Copy + Default + Mul<Output = N> + Div<Output = N> + SubAssign,
    {
        let (by_rows, mut inverse) = (self.transposed()?, try_filled::<N>(factors.len())?);
        for pivot in (0..self.order()).rev() {
            let (diagonal, below) = self.lower(pivot)?;
            let mut own = one / factors[diagonal];
            for &column in &by_rows.rows[by_rows.seek(pivot + 1, pivot)..by_rows.column(pivot).end]
            {
                let (right, mut total) = (self.seek(pivot, column), N::default());
                let upper = factors[right] / factors[diagonal];
                for (lower, known) in self.meetings(below.clone(), column) {
                    let known = inverse[known];
                    inverse[lower] -= upper * known;
                    total -= known * factors[lower];
                }
                inverse[right] = total;
                own -= upper * total;
            }
            inverse[diagonal] = own;
        }
        Ok(inverse)
    }
}
