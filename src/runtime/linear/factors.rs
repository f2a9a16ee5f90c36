//! `faer`'s sparse factorisations. A matrix that is symmetric or Hermitian, and positive definite takes Cholesky's, which is
//! several times as fast as an LU.

use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor::LltError;
use faer::perm::PermRef;
use faer::sparse::linalg::cholesky::{
    CholeskySymbolicParams, LltRef, SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering,
    factorize_symbolic_cholesky, supernodal::SupernodalLltRef,
};
use faer::sparse::linalg::lu::{NumericLu, factorize_symbolic_lu, simplicial};
use faer::sparse::linalg::{LuError, SymbolicSupernodalParams, colamd};
use faer::{Conj, MatMut, Par, Side};

use super::Field;
use super::columns::Columns;
use crate::error::{Error, Result, error};
use crate::tensor::try_filled;
use crate::world::Factorisation;

fn too_large<E>(_: E) -> Error {
    error!(OutOfMemory, "cannot allocate the factors of the matrix, which fill in")
}

fn scratch(request: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(request).map_err(too_large)
}

struct Cholesky<T> {
    symbolic: SymbolicCholesky<usize>,
    values: Vec<T>,
}

impl<T: Field> Cholesky<T> {
    /// Of the lower triangle, or else the pivot that is not positive. Padding makes it faster, and adds zeros to the factor.
    fn of(
        matrix: &Columns<T>,
        ordering: SymmetricOrdering<'_, usize>,
        pads: bool,
    ) -> Result<Result<Self, usize>> {
        let supernodal_params =
            if pads { Default::default() } else { SymbolicSupernodalParams { relax: None } };
        let (matrix, params) =
            (matrix.as_faer(), CholeskySymbolicParams { supernodal_params, ..Default::default() });
        let symbolic =
            factorize_symbolic_cholesky(matrix.symbolic(), Side::Lower, ordering, params)
                .map_err(too_large)?;
        let mut values = try_filled(symbolic.len_val()).map_err(too_large)?;
        let mut memory =
            scratch(symbolic.factorize_numeric_llt_scratch::<T>(Par::Seq, Default::default()))?;
        let stack = MemStack::new(&mut memory);
        let done = symbolic.factorize_numeric_llt(
            &mut values,
            matrix,
            Side::Lower,
            Default::default(),
            Par::Seq,
            stack,
            Default::default(),
        );
        // The simplicial method counts from 1.
        let first = usize::from(matches!(symbolic.raw(), SymbolicCholeskyRaw::Simplicial(_)));
        let failure = done.err().map(|LltError::NonPositivePivot { index }| index - first);
        Ok(failure.map_or(Ok(Cholesky { symbolic, values }), Err))
    }

    /// With a fill-reducing order, if the matrix has such a factor.
    fn if_definite(matrix: &Columns<T>, pads: bool) -> Result<Option<Self>> {
        let mut mirror = matrix.transposed()?;
        mirror.values.iter_mut().for_each(|value| *value = value.conj());
        if (&matrix.starts, &matrix.rows, &matrix.values)
            != (&mirror.starts, &mirror.rows, &mirror.values)
        {
            return Ok(None);
        }
        Ok(Cholesky::of(matrix, SymmetricOrdering::Amd, pads)?.ok())
    }

    fn factor(&self) -> Result<Columns<T>> {
        let n = self.symbolic.nrows();
        match self.symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(plain) => {
                let column = |column: usize| {
                    (plain.col_ptr()[column]..plain.col_ptr()[column + 1])
                        .map(move |at| (plain.row_idx()[at], column, self.values[at]))
                };
                Columns::collect(n, (0..n).flat_map(column))
            }
            SymbolicCholeskyRaw::Supernodal(blocked) => {
                let node = |number: usize| {
                    let node = SupernodalLltRef::new(blocked, &self.values).supernode(number);
                    let (first, block, below) = (node.start(), node.val(), node.pattern());
                    let row = move |at: usize| {
                        if at < block.ncols() { first + at } else { below[at - block.ncols()] }
                    };
                    (0..block.ncols()).flat_map(move |j| {
                        (j..block.nrows()).map(move |i| (row(i), first + j, block[(i, j)]))
                    })
                };
                Columns::collect(n, (0..blocked.n_supernodes()).flat_map(node))
            }
        }
    }
}

/// The lower factor, with an entry wherever it may fill in. The imaginary part of the diagonal is not read.
pub(super) fn cholesky<T: Field>(mut matrix: Columns<T>) -> Result<Columns<T>> {
    for column in (0..matrix.order()).filter(|_| T::DTYPE.is_complex()) {
        if let Some(at) = matrix.find(column, column) {
            matrix.values[at] = matrix.values[at].real_part();
        }
    }
    let failure = |pivot| Factorisation::Cholesky.failure(pivot);
    // Given no permutation at all, the library's two phases disagree on which triangle they read.
    let mut order = try_filled(matrix.order())?;
    order.iter_mut().enumerate().for_each(|(at, place)| *place = at);
    let ordering = SymmetricOrdering::Custom(PermRef::new_checked(&order, &order, order.len()));
    let factor = Cholesky::of(&matrix, ordering, false)?.map_err(failure)?.factor()?;
    let is_broken = |&column: &usize| !factor.values[factor.starts[column]].is_finite();
    (0..factor.order()).find(is_broken).map_or(Ok(factor), |pivot| Err(failure(pivot)))
}

/// Both factors of a matrix whose rows and columns have been permuted.
pub(super) struct Lu<T> {
    /// The lower one has its unit diagonal left out.
    both: Columns<T>,
    /// Where each row and each column of the matrix has gone.
    rows: Vec<usize>,
    columns: Vec<usize>,
}

impl<T: Field> Lu<T> {
    /// The factors, or else a column that has no pivot.
    pub fn of(matrix: &Columns<T>) -> Result<Result<Self, usize>> {
        let n = matrix.order();
        if let Some(definite) = Cholesky::if_definite(matrix, false)? {
            let (lower, places) = (
                definite.factor()?,
                definite.symbolic.perm().map(|order| order.arrays().1.to_vec()),
            );
            let pivot = |column: usize| lower.values[lower.starts[column]];
            let upper = lower
                .entries()
                .map(|(row, column, value)| (column, row, value.conj() * pivot(column)));
            let below = lower
                .entries()
                .filter(|entry| entry.0 > entry.1)
                .map(|(row, column, value)| (row, column, value / pivot(column)));
            let places = places.unwrap_or_else(|| (0..n).collect());
            return Ok(Ok(Lu {
                both: Columns::collect(n, upper.chain(below))?,
                rows: places.clone(),
                columns: places,
            }));
        }
        let [mut order, mut columns, mut row_order, mut rows] =
            [try_filled(n)?, try_filled(n)?, try_filled(n)?, try_filled(n)?];
        let request = colamd::order_scratch::<usize>(n, n, matrix.rows.len())
            .or(simplicial::factorize_simplicial_numeric_lu_scratch::<usize, T>(n, n));
        let (mut memory, mut lu) = (scratch(request)?, simplicial::SimplicialLu::new());
        let stack = MemStack::new(&mut memory);
        colamd::order(
            &mut order,
            &mut columns,
            matrix.as_faer().symbolic(),
            Default::default(),
            stack,
        )
        .map_err(too_large)?;
        let permutation = PermRef::new_checked(&order, &columns, n);
        match simplicial::factorize_simplicial_numeric_lu(
            &mut row_order,
            &mut rows,
            &mut lu,
            matrix.as_faer(),
            permutation,
            stack,
        ) {
            Err(LuError::SymbolicSingular { index }) => return Ok(Err(order[index])),
            done => done.map_err(too_large)?,
        }
        let (lower, upper) = (lu.l_factor_unsorted(), lu.u_factor_unsorted());
        let by_rows = (0..n).flat_map(|column| {
            let [below, above] = [lower, upper].map(|factor| {
                factor.row_idx_of_col_raw(column).iter().zip(factor.val_of_col(column))
            });
            below
                .filter(move |entry| *entry.0 != column)
                .chain(above)
                .map(move |(&row, &value)| (column, row, value))
        });
        let lu = Lu { both: Columns::collect(n, by_rows)?.transposed()?, rows, columns };
        let zero = lu.pivots().position(|pivot| pivot == T::default());
        Ok(zero.map_or(Ok(lu), |at| Err(order[at])))
    }

    fn pivots(&self) -> impl Iterator<Item = T> {
        (0..self.both.order()).map(|at| self.both.values[self.both.seek(at, at)])
    }

    pub fn sign_and_log(&self) -> [num_complex::Complex<f64>; 2] {
        Factorisation::sign_and_log(
            is_odd(&self.rows) != is_odd(&self.columns),
            self.pivots().map(T::widened),
        )
    }

    /// The transposed inverse of the matrix, or its tangent if the matrix has one, at the entries.
    pub fn transposed_inverse(
        &self,
        matrix: &Columns<T>,
        tangent: Option<Vec<T>>,
    ) -> Result<Vec<T>> {
        let places = || {
            matrix
                .entries()
                .map(|(row, column, _)| self.both.seek(self.rows[row], self.columns[column]))
        };
        let inverse = match tangent {
            Some(tangent) => {
                let mut moved = try_filled(self.both.values.len())?;
                places().zip(tangent).for_each(|(at, value)| moved[at] = value);
                self.both.inverse_tangent(moved)?
            }
            None => self.both.transposed_inverse()?,
        };
        Ok(places().map(|at| inverse[at]).collect())
    }

    fn solve(&self, mut x: MatMut<'_, T>) -> Result<()> {
        let (both, mut work) = (&self.both, try_filled::<T>(self.both.order())?);
        for side in 0..x.ncols() {
            self.rows.iter().enumerate().for_each(|(row, &place)| work[place] = x[(row, side)]);
            both.entries()
                .filter(|entry| entry.0 > entry.1)
                .for_each(|(row, column, value)| work[row] = work[row] - value * work[column]);
            for column in (0..both.order()).rev() {
                let diagonal = both.seek(column, column);
                let solved = work[column] / both.values[diagonal];
                work[column] = solved;
                (both.starts[column]..diagonal)
                    .for_each(|at| work[both.rows[at]] -= both.values[at] * solved);
            }
            self.columns
                .iter()
                .enumerate()
                .for_each(|(column, &place)| x[(column, side)] = work[place]);
        }
        Ok(())
    }
}

fn is_odd(permutation: &[usize]) -> bool {
    let (mut rest, mut swaps) = (permutation.to_vec(), 0);
    for at in 0..rest.len() {
        while rest[at] != at {
            let other = rest[at];
            rest.swap(at, other);
            swaps += 1;
        }
    }
    swaps % 2 == 1
}

/// Solves for the right side `b` into `x`.
pub(super) fn solve<T: Field>(
    matrix: &Columns<T>,
    b: faer::MatRef<'_, T>,
    mut x: MatMut<'_, T>,
) -> Result<()> {
    x.copy_from(b);
    if let Some(Cholesky { symbolic, values }) = Cholesky::if_definite(matrix, true)? {
        let mut memory = scratch(symbolic.solve_in_place_scratch::<T>(x.ncols(), Par::Seq))?;
        LltRef::new(&symbolic, &values).solve_in_place_with_conj(
            Conj::No,
            x,
            Par::Seq,
            MemStack::new(&mut memory),
        );
        return Ok(());
    }
    if matrix.values.iter().all(|&value| value.is_finite()) && x.ncols() > 0 {
        let (symbolic, mut numeric) = (
            factorize_symbolic_lu(matrix.as_faer().symbolic(), Default::default())
                .map_err(too_large)?,
            NumericLu::new(),
        );
        let request = symbolic.factorize_numeric_lu_scratch::<T>(Par::Seq, Default::default());
        let mut memory =
            scratch(request.or(symbolic.solve_in_place_scratch::<T>(x.ncols(), Par::Seq)))?;
        let stack = MemStack::new(&mut memory);
        if let Ok(lu) = symbolic.factorize_numeric_lu(
            &mut numeric,
            matrix.as_faer(),
            Par::Seq,
            stack,
            Default::default(),
        ) {
            lu.solve_in_place_with_conj(Conj::No, x.as_mut(), Par::Seq, stack);
            if x.as_ref().col_iter().all(|column| column.iter().all(|&value| value.is_finite())) {
                return Ok(());
            }
        }
    }
    // The faster method does not show its pivots, so it cannot say what is wrong.
    x.copy_from(b);
    Lu::of(matrix)?.map_err(|pivot| Factorisation::Solve.failure(pivot))?.solve(x)
}
