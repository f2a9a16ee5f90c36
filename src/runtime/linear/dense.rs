//! Dense factorisations and solves, through `faer`, in memory from the pool.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::Field;
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place};
use faer::linalg::lu::partial_pivoting::factor::lu_in_place;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place,
    solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{MatMut, MatRef, Par};

use super::adjoint::{cholesky_adjoint, cholesky_tangent};
use crate::error::Result;
use crate::runtime::context::Context;
use crate::runtime::entering::{HOST_STACK, enter};
use crate::runtime::product::Matrix;
use crate::tensor::{DType, element_count, for_field};
use crate::world::Factorisation::{self, *};

/// The words of [`Service::Factorise`](crate::loops::host::Service::Factorise).
#[derive(Clone, Copy)]
#[repr(C)]
struct Job {
    kind: usize,
    dtype: usize,
    rows: usize,
    columns: usize,
    result: Matrix,
    first: Matrix,
    last: Matrix,
}

/// # Safety
/// `words` is a [`Job`] whose matrices have the extents that it gives, and whose result overlaps
/// nothing.
pub(in crate::runtime) unsafe fn run(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;

    // SAFETY: as the caller promises. The slot has the bytes asked for, and is released once.
    unsafe {
        let job = *words.cast::<Job>();
        let dtype = DType::ALL[job.dtype];
        let factors = matches!(
            Factorisation::ALL[job.kind],
            Cholesky | Solve | LogDeterminant | TransposedInverse | InverseTangent
        );
        let square = if factors { element_count(&[job.rows, job.rows])? * dtype.size() } else { 0 };
        // Two permutations, and the library's own vector, each with room to be aligned.
        let bytes = square + 4 * 8 * job.rows + 1024;
        let slot = context.acquire(bytes)?;
        let memory = slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(slot.data), bytes);
        let slot = ptr::from_mut(slot).expose_provenance();
        let result = enter(HOST_STACK, || for_field!(dtype, T => work::<T>(job, memory)));
        context.release(slot);
        result.map(|()| 0)
    }
}

/// Copies a square matrix, or if it `is_lower` that triangle. One side is usually transposed, so it goes by
/// strips of rows that stay in the cache.
fn copy<T: Copy>(mut to: MatMut<'_, T>, from: MatRef<'_, T>, is_lower: bool) {
    const STRIP: usize = 8;
    let n = from.nrows();
    for first in (0..n).step_by(STRIP) {
        let end = n.min(first + STRIP);
        for j in 0..if is_lower { end } else { n } {
            for i in if is_lower { first.max(j) } else { first }..end {
                to[(i, j)] = from[(i, j)];
            }
        }
    }
}

/// # Safety
/// As for [`run`], and the elements are `T`.
unsafe fn work<T: Field>(job: Job, memory: &mut [MaybeUninit<u8>]) -> Result<()> {
    let (kind, n) = (Factorisation::ALL[job.kind], job.rows);
    let (rows, columns) = if kind == LogDeterminant { (2, 1) } else { (n, job.columns) };
    // SAFETY: as the caller promises.
    let (mut result, a, b) = unsafe {
        let read = |matrix: Matrix, columns| {
            MatRef::<T>::from_raw_parts(
                matrix.from(0, 0),
                n,
                columns,
                matrix.row_stride,
                matrix.column_stride,
            )
        };
        let result = job.result;
        (
            MatMut::<T>::from_raw_parts_mut(
                result.from(0, 0),
                rows,
                columns,
                result.row_stride,
                result.column_stride,
            ),
            read(job.first, n),
            read(job.last, job.columns),
        )
    };
    let regular = |matrix: MatRef<'_, T>| {
        (0..n).find(|&k| matrix[(k, k)] == T::default()).map_or(Ok(()), |k| Err(kind.failure(k)))
    };
    if kind == CholeskyAdjoint {
        result.copy_from(b);
        cholesky_adjoint(a, result);
        return Ok(());
    }
    if kind == CholeskyTangent {
        cholesky_tangent(a, b, result);
        return Ok(());
    }
    if let SolveLower | SolveUpper = kind {
        regular(a)?;
        result.copy_from(b);
        match kind {
            SolveLower => solve_lower_triangular_in_place(a, result, Par::Seq),
            _ => solve_upper_triangular_in_place(a, result, Par::Seq),
        }
        return Ok(());
    }

    let (mut square, stack) = MemStack::new(memory).make_with(n * n, |_| T::default());
    let mut factors = MatMut::from_column_major_slice_mut(&mut square, n, n);
    copy(
        factors.rb_mut(),
        if matches!(kind, TransposedInverse | InverseTangent) { a.transpose() } else { a },
        kind == Cholesky,
    );
    if kind == Cholesky {
        factors
            .rb_mut()
            .diagonal_mut()
            .column_vector_mut()
            .iter_mut()
            .for_each(|pivot| *pivot = pivot.real_part());
        cholesky_in_place(
            factors.rb_mut(),
            Default::default(),
            Par::Seq,
            stack,
            Default::default(),
        )
        .map_err(|LltError::NonPositivePivot { index }| kind.failure(index))?;
        result.fill(T::default());
        copy(result, factors.rb(), true);
        return Ok(());
    }

    let (mut permutations, stack) = stack.make_with(2 * n, |_| 0usize);
    let (order, inverse) = permutations.split_at_mut(n);
    let swaps = lu_in_place(factors.rb_mut(), order, inverse, Par::Seq, stack, Default::default())
        .0
        .transposition_count;
    if kind == LogDeterminant {
        let parts =
            Factorisation::sign_and_log(swaps % 2 == 1, (0..n).map(|k| factors[(k, k)].widened()));
        for (at, part) in parts.into_iter().enumerate() {
            result[(at, 0)] = T::rounded(part);
        }
        return Ok(());
    }
    regular(factors.rb())?;
    let solve = |mut x: MatMut<'_, T>| {
        solve_unit_lower_triangular_in_place(factors.rb(), x.rb_mut(), Par::Seq);
        solve_upper_triangular_in_place(factors.rb(), x, Par::Seq);
    };
    let right = if kind == InverseTangent { b.transpose() } else { b };
    for (i, &source) in order.iter().enumerate() {
        let mut row = result.rb_mut().row_mut(i);
        if kind == TransposedInverse {
            row.fill(T::default());
            row[source] = T::one();
        } else {
            row.copy_from(right.row(source));
        }
    }
    solve(result.rb_mut());
    if kind == InverseTangent {
        // Then the same from the right, where the permutation comes last.
        let mut columns = result.rb_mut().transpose_mut();
        solve_lower_triangular_in_place(factors.rb().transpose(), columns.rb_mut(), Par::Seq);
        solve_unit_upper_triangular_in_place(factors.rb().transpose(), columns, Par::Seq);
        factors.copy_from(result.rb());
        for (j, &target) in order.iter().enumerate() {
            (0..n).for_each(|i| result[(i, target)] = -factors[(i, j)]);
        }
    }
    Ok(())
}
