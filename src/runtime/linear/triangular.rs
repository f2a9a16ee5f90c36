//! Substitution with one triangle of a matrix that is stored by rows or by columns.

use super::Field;

/// A compressed matrix, whose arrays have been validated.
pub(super) struct Lines<'a, P, I, T> {
    pub starts: &'a [P],
    pub indices: &'a [I],
    pub values: &'a [T],
}

impl<P: Copy + Into<u64>, I: Copy + Into<u64>, T: Field> Lines<'_, P, I, T> {
    fn line(&self, at: usize) -> impl DoubleEndedIterator<Item = (usize, T)> {
        let entries = self.starts[at].into() as usize..self.starts[at + 1].into() as usize;
        self.indices[entries.clone()]
            .iter()
            .zip(&self.values[entries])
            .map(|(&index, &value)| (index.into() as usize, value))
    }

    /// The first line whose diagonal element is 0.
    pub fn singular(&self) -> Option<usize> {
        (0..self.starts.len() - 1)
            .find(|&at| !self.line(at).any(|(index, value)| index == at && value != T::default()))
    }

    /// Turns a right side into the solution. Returns whether the diagonal allowed that.
    pub fn solve(&self, x: &mut [T], is_lower: bool, is_by_rows: bool) -> bool {
        let n = x.len();
        match (is_by_rows, is_lower) {
            (true, true) => (0..n).all(|i| gather(x, i, self.line(i), |j| j < i)),
            (true, false) => (0..n).rev().all(|i| gather(x, i, self.line(i).rev(), |j| j > i)),
            (false, true) => {
                (0..n).all(|j| scatter(x, j, self.line(j).skip_while(|entry| entry.0 < j)))
            }
            (false, false) => (0..n)
                .rev()
                .all(|j| scatter(x, j, self.line(j).rev().skip_while(|entry| entry.0 > j))),
        }
    }
}

/// Solves for one row, whose entries come from the far end of the triangle to the diagonal.
#[inline(always)]
fn gather<T: Field>(
    x: &mut [T],
    row: usize,
    entries: impl Iterator<Item = (usize, T)>,
    is_known: impl Fn(usize) -> bool,
) -> bool {
    let mut rest = x[row];
    for (column, value) in entries {
        if !is_known(column) {
            x[row] = rest / value;
            return column == row && value != T::default();
        }
        rest -= value * x[column];
    }
    false
}

/// Solves for one column, whose entries start at the diagonal, and takes it out of the other rows.
#[inline(always)]
fn scatter<T: Field>(
    x: &mut [T],
    column: usize,
    mut entries: impl Iterator<Item = (usize, T)>,
) -> bool {
    let Some((_, pivot)) =
        entries.next().filter(|&(row, pivot)| row == column && pivot != T::default())
    else {
        return false;
    };
    let solved = x[column] / pivot;
    x[column] = solved;
    entries.for_each(|(row, value)| x[row] -= value * solved);
    true
}
