//! The host functions for a sparse matrix, which has a dense and a compressed level and the fill 0.

use std::mem::take;
use std::{ptr, slice};

use faer::{MatMut, MatRef};

use super::Field;
use super::columns::Columns;
use super::factors::{self, Lu};
use super::triangular::Lines;
use crate::error::Result;
use crate::runtime::context::Context;
use crate::runtime::entering::{HOST_STACK, enter};
use crate::runtime::product::Matrix;
use crate::tensor::{
    Assembly, Blueprint, Format, IndexWidth, Scalar, Tensor, View, for_field, try_filled,
};
use crate::world::Factorisation::{self, *};

/// The words of [`Service::SolveSparse`](crate::loops::host::Service::SolveSparse).
#[derive(Clone, Copy)]
#[repr(C)]
struct Job {
    kind: usize,
    holder: usize,
    columns: usize,
    result: Matrix,
    right: Matrix,
}

/// Evaluates `$body` with the arrays of a view as [`Lines`].
macro_rules! with_lines {
    ($view:expr, $lines:ident => $body:expr) => {{
        let (arrays, values) = ($view.indices(), $view.data()?);
        with_lines!(@ arrays[0], starts => with_lines!(@ arrays[1], indices => {
            let $lines = Lines { starts, indices, values };
            $body
        }))
    }};
    (@ $array:expr, $name:ident => $body:expr) => {

        match ($array.width(), $array.address(), $array.len()) {
            (IndexWidth::Bits32, at, len) => {
                // SAFETY: validation has ruled out negative integers, so all read the same as unsigned ones of their width.
                let $name = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<u32>(at), len) };
                $body
            }
            (_, at, len) => {
                // SAFETY: likewise.
                let $name = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance::<u64>(at), len) };
                $body
            }
        }
    };
}

/// The matrix as it is stored, which is its transpose if that is by rows.
fn as_stored<T: Field>(view: &View<'_>) -> Result<Columns<T>> {
    let [mut starts, mut rows] = [try_filled(view.shape()[0] + 1)?, try_filled(view.positions())?];
    for (copy, array) in [&mut starts, &mut rows].into_iter().zip(view.indices()) {
        copy.iter_mut().zip(array.iter()).for_each(|(to, from)| *to = from);
    }
    let mut values = try_filled(rows.len())?;
    values.copy_from_slice(view.data()?);
    Ok(Columns { starts, rows, values })
}

fn is_by_rows(view: &View<'_>) -> bool {
    view.outermost_axis() == 0
}

fn by_columns<T: Field>(view: &View<'_>) -> Result<Columns<T>> {
    let stored = as_stored(view)?;
    if is_by_rows(view) { stored.transposed() } else { Ok(stored) }
}

/// # Safety
/// `words` is a [`Job`] whose matrices have the extents that it gives, and whose result overlaps nothing.
pub(in crate::runtime) unsafe fn solve(context: &mut Context, words: *mut usize) -> Result<u32> {
    context.limits().0.check()?;
    // SAFETY: as the caller promises.
    let job = unsafe { *words.cast::<Job>() };
    context.with_view(job.holder, |_, matrix| {
        // SAFETY: likewise.
        enter(HOST_STACK, || unsafe { for_field!(matrix.dtype(), T => work::<T>(job, matrix)) })
    })?;
    Ok(0)
}

/// # Safety
/// As for [`solve`], and the elements are `T`.
unsafe fn work<T: Field>(job: Job, matrix: &View<'_>) -> Result<()> {
    let (kind, n, Job { result, right, .. }) =
        (Factorisation::ALL[job.kind], matrix.shape()[0], job);
    let rows = if kind == LogDeterminant { 2 } else { n };
    // SAFETY: as the caller promises.
    let mut x = unsafe {
        MatMut::<T>::from_raw_parts_mut(
            result.from(0, 0),
            rows,
            job.columns,
            result.row_stride,
            result.column_stride,
        )
    };
    if kind == LogDeterminant {
        let factors = (n > 0).then(|| Lu::of(&as_stored::<T>(matrix)?)).transpose()?;
        let parts = factors.map_or([1.0, 0.0].map(Into::into), |lu| {
            lu.map_or([0.0, f64::NEG_INFINITY].map(Into::into), |lu| lu.sign_and_log())
        });
        (0..2).for_each(|at| x[(at, 0)] = T::rounded(parts[at]));
        return Ok(());
    }
    // SAFETY: as the caller promises.
    let b = unsafe {
        MatRef::<T>::from_raw_parts(
            right.from(0, 0),
            n,
            job.columns,
            right.row_stride,
            right.column_stride,
        )
    };
    match kind {
        _ if n == 0 => Ok(()),
        Solve => factors::solve(&by_columns(matrix)?, b, x),
        _ => with_lines!(matrix, lines => {
            let solve = |x: &mut [T]| lines.solve(x, kind == SolveLower, is_by_rows(matrix));
            let (mut spare, mut is_regular) = (try_filled::<T>(if x.row_stride() == 1 { 0 } else { n })?, job.columns > 0);
            x.copy_from(b);
            for mut column in x.col_iter_mut() {
                is_regular &= match column.as_mut().try_as_col_major_mut() {
                    Some(whole) => solve(whole.as_slice_mut()),
                    None => {
                        spare.resize(n, T::default());
                        (0..n).for_each(|row| spare[row] = column[row]);
                        let is_solved = solve(&mut spare);
                        (0..n).for_each(|row| column[row] = spare[row]);
                        is_solved
                    }
                };
            }
            if is_regular { Ok(()) } else { lines.singular().map_or(Ok(()), |row| Err(kind.failure(row))) }
        }),
    }
}

/// # Safety
/// `words` is as [`Service::FactoriseSparse`](crate::loops::host::Service::FactoriseSparse) says.
pub(in crate::runtime) unsafe fn factorise(
    context: &mut Context,
    words: *mut usize,
) -> Result<u32> {
    context.limits().0.check()?;
    // SAFETY: as the caller promises. The executable owns the blueprint.
    let ([_, kind, holder, first, last], blueprint) = unsafe {
        (*words.cast::<[usize; 5]>(), &*ptr::with_exposed_provenance::<Blueprint>(*words))
    };
    let (kind, mut result) = (Factorisation::ALL[kind], take(context.tensor(holder)?));
    context.with_view(first, |context, first| {
        context.with_view(last, |context, last| {
            let build = for_field!(first.dtype(), T => build::<T>);
            enter(HOST_STACK, || {
                build(kind, [first, last], &mut context.slots().assembly, blueprint, &mut result)
            })
        })
    })?;
    // SAFETY: there are five words.
    unsafe { *words = context.deliver(holder, result)? };
    Ok(0)
}

fn build<T: Field>(
    kind: Factorisation,
    [matrix, last]: [&View<'_>; 2],
    assembly: &mut Assembly,
    blueprint: &Blueprint,
    result: &mut Tensor,
) -> Result<()> {
    let columns = by_columns::<T>(matrix)?;
    let derivative = |columns: &Columns<T>| {
        let element =
            |(row, column, _)| last.get(&[row, column]).map_or(T::default(), Scalar::to_element);
        Vec::from_iter(columns.entries().map(element))
    };
    let Columns { starts, rows, values } = match kind {
        _ if columns.order() == 0 => columns,
        Cholesky => factors::cholesky(columns)?,
        CholeskyAdjoint | CholeskyTangent => {
            let mut values = derivative(&columns);
            match kind {
                CholeskyAdjoint => columns.undo_cholesky(&mut values)?,
                _ => columns.follow_cholesky(&mut values)?,
            }
            Columns { values, ..columns }
        }
        _ => {
            let tangent = (kind == InverseTangent).then(|| derivative(&columns));
            let factors = Lu::of(&columns)?.map_err(|pivot| kind.failure(pivot))?;
            Columns { values: factors.transposed_inverse(&columns, tangent)?, ..columns }
        }
    };
    let built =
        Tensor::sparse(matrix.shape(), &Format::csc(), [starts.into(), rows.into()], values)?;
    assembly.convert(&built.view(), blueprint, result)
}
