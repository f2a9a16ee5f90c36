//! A square matrix by sorted columns, and the two recurrences that derivatives run over a factor's pattern.

use std::ops::Range;

use faer::sparse::{SparseColMatRef, SymbolicSparseColMatRef};

use super::Field;
use crate::error::Result;
use crate::tensor::try_filled;

pub(super) struct Columns<T> {
    pub starts: Vec<usize>,
    pub rows: Vec<usize>,
    pub values: Vec<T>,
}

impl<T: Field> Columns<T> {
    /// From rows, columns and values, which are gone through twice. Each column keeps the order in which its entries come.
    pub fn collect(
        n: usize,
        entries: impl Iterator<Item = (usize, usize, T)> + Clone,
    ) -> Result<Self> {
        let mut starts = try_filled::<usize>(n + 2)?;
        entries.clone().for_each(|(_, column, _)| starts[column + 2] += 1);
        (2..n + 2).for_each(|at| starts[at] += starts[at - 1]);
        let (mut rows, mut values) = (try_filled(starts[n + 1])?, try_filled(starts[n + 1])?);
        entries.for_each(|(row, column, value)| {
            let at = &mut starts[column + 1];
            (rows[*at], values[*at]) = (row, value);
            *at += 1;
        });
        starts.pop();
        Ok(Columns { starts, rows, values })
    }

    pub fn order(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn column(&self, column: usize) -> Range<usize> {
        self.starts[column]..self.starts[column + 1]
    }

    pub fn entries(&self) -> impl Iterator<Item = (usize, usize, T)> + Clone {
        (0..self.order()).flat_map(move |column| {
            self.column(column).map(move |at| (self.rows[at], column, self.values[at]))
        })
    }

    /// Its columns are sorted, even if these are not.
    pub fn transposed(&self) -> Result<Self> {
        Columns::collect(
            self.order(),
            self.entries().map(|(row, column, value)| (column, row, value)),
        )
    }

    pub fn as_faer(&self) -> SparseColMatRef<'_, usize, T> {
        let n = self.order();
        SparseColMatRef::new(
            SymbolicSparseColMatRef::new_checked(n, n, &self.starts, None, &self.rows),
            &self.values,
        )
    }

    /// The first position in a column whose row is at least `row`.
    pub fn seek(&self, row: usize, column: usize) -> usize {
        self.starts[column] + self.rows[self.column(column)].partition_point(|&other| other < row)
    }

    /// For each of the positions `wanted`, it and the position of its row in `column`, which must have them all.
    fn meetings(
        &self,
        wanted: Range<usize>,
        column: usize,
    ) -> impl Iterator<Item = (usize, usize)> {
        let mut there = self.rows.get(wanted.start).map_or(0, |&row| self.seek(row, column));
        wanted.map(move |here| {
            if self.rows[there] != self.rows[here] {
                there = self.seek(self.rows[here], column);
            }
            there += 1;
            (here, there - 1)
        })
    }

    /// Turns the adjoint of this Cholesky factor, by position, into that of the lower triangle that it was made from.
    pub fn undo_cholesky(&self, adjoint: &mut [T]) {
        let factor = &self.values;
        for column in (0..self.order()).rev() {
            let Range { start: diagonal, end } = self.column(column);
            for upper in diagonal + 1..end {
                for (lower, updated) in self.meetings(upper..end, self.rows[upper]) {
                    let weight = adjoint[updated];
                    adjoint[lower] -= weight * factor[upper];
                    adjoint[upper] -= weight.conj() * factor[lower];
                }
            }
            for below in diagonal + 1..end {
                adjoint[below] /= factor[diagonal];
                let part = adjoint[below].conj() * factor[below];
                adjoint[diagonal] -= part;
            }
            adjoint[diagonal] =
                adjoint[diagonal].real_part() / (factor[diagonal] + factor[diagonal]);
        }
    }

    /// For both factors of an LU in one matrix, the lower with its unit diagonal left out: the transposed inverse
    /// of their product, at their positions. The recurrence is Erisman and Tinney's (1975).
    pub fn transposed_inverse(&self) -> Result<Vec<T>> {
        let (by_rows, mut inverse) = (self.transposed()?, try_filled::<T>(self.values.len())?);
        for pivot in (0..self.order()).rev() {
            let diagonal = self.seek(pivot, pivot);
            let (below, mut own) =
                (diagonal + 1..self.column(pivot).end, T::one() / self.values[diagonal]);
            for right in by_rows.seek(pivot + 1, pivot)..by_rows.column(pivot).end {
                let (column, upper) =
                    (by_rows.rows[right], by_rows.values[right] / self.values[diagonal]);
                let mut total = T::default();
                for (lower, known) in self.meetings(below.clone(), column) {
                    let known = inverse[known];
                    inverse[lower] -= upper * known;
                    total -= known * self.values[lower];
                }
                inverse[self.seek(pivot, column)] = total;
                own -= upper * total;
            }
            inverse[diagonal] = own;
        }
        Ok(inverse)
    }
}
