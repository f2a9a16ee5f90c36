//! Views of other crates' sparse matrices. Each is validated once, and nothing is copied.

use super::{Element, Format, Indices, SparseIndex, View};
use crate::error::{Error, Result};

/// A slice of a matrix keeps the offsets of the whole, so only then are these copied.
fn from_zero<I: SparseIndex>(starts: &[I], position: impl Fn(&I) -> usize) -> Indices<'_> {
    match starts.first().map(&position) {
        Some(first @ 1..) => {
            starts.iter().map(|at| position(at).wrapping_sub(first)).collect::<Vec<_>>().into()
        }
        _ => Indices::from(starts),
    }
}

/// Needs the feature `sprs`.
#[cfg(feature = "sprs")]
impl<'a, T, I, P> TryFrom<sprs::CsMatViewI<'a, T, I, P>> for View<'a>
where
    T: Element,
    I: SparseIndex + sprs::SpIndex,
    P: SparseIndex + sprs::SpIndex,
{
    type Error = Error;

    fn try_from(matrix: sprs::CsMatViewI<'a, T, I, P>) -> Result<View<'a>> {
        let format = if matrix.is_csr() { Format::csr() } else { Format::csc() };
        let shape = [matrix.rows(), matrix.cols()];
        let (starts, indices, values) = matrix.into_raw_storage();
        let starts = from_zero(starts, |at| at.index());
        View::sparse(&shape, &format, [starts, indices.into()], values)
    }
}

#[cfg(feature = "faer")]
macro_rules! faer_views {
    ($($matrix:ident $format:ident $starts:ident $indices:ident $counts:ident;)*) => {$(
        /// Needs the feature `faer`. The matrix must be sorted and have no spare room.
        impl<'a, T, I> TryFrom<faer::sparse::$matrix<'a, I, T>> for View<'a>
        where
            T: Element,
            I: SparseIndex + faer::Index,
        {
            type Error = Error;

            fn try_from(matrix: faer::sparse::$matrix<'a, I, T>) -> Result<View<'a>> {
                let (pattern, values) = matrix.parts();
                if pattern.$counts().is_some() {
                    return Err(crate::error::error!(Unsupported, "the matrix is not compressed"));
                }
                let starts = pattern.$starts();
                let stored = starts[0].zx()..starts[starts.len() - 1].zx();
                let arrays = [from_zero(starts, |at| at.zx()), pattern.$indices()[stored.clone()].into()];
                View::sparse(&[pattern.nrows(), pattern.ncols()], &Format::$format(), arrays, &values[stored])
            }
        }
    )*};
}

#[cfg(feature = "faer")]
faer_views! {
    SparseRowMatRef csr row_ptr col_idx row_nnz;
    SparseColMatRef csc col_ptr row_idx col_nnz;
}
