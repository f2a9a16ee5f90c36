//! A square matrix by sorted columns.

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

    /// The position of an element, if it is stored.
    pub fn find(&self, row: usize, column: usize) -> Option<usize> {
        Some(self.seek(row, column))
            .filter(|&at| at < self.starts[column + 1] && self.rows[at] == row)
    }
}
