//! Decomposes each matrix of a stack of `f64` or `c64`, through `faer`.

use faer::linalg::solvers::DenseSolveCore;
use faer::traits::ComplexField;
use faer::{MatMut, MatRef, Side};
use num_complex::{Complex, ComplexFloat};

use super::Outcome;
use crate::error::{Result, error};
use crate::tensor::{DType, Element, View, ViewMut, element_count, reserve};
use crate::world::{Factorisation, TensorFn};

trait Double: ComplexField<Real = f64> + ComplexFloat<Real = f64> + Element + From<f64> {}

impl Double for f64 {}
impl Double for Complex<f64> {}

macro_rules! stacked {
    ($function:ident) => {
        |args, results| match args[0].dtype() {
            DType::F64 => each::<f64>(&args[0], results, $function),
            _ => each::<Complex<f64>>(&args[0], results, $function),
        }
    };
}

pub(super) fn functions() -> Vec<TensorFn> {
    vec![
        TensorFn::new("fn library::inv(A: _[..]) = A", stacked!(inv)),
        TensorFn::new(
            "fn library::qr<T>(A: T[BEFORE, m, n]) = ([0 as T; BEFORE, m, min(m, n)], [0 as T; BEFORE, min(m, n), n])",
            stacked!(qr),
        ),
        TensorFn::new(
            "fn library::eigh(A: _[BEFORE, n, _]) = ([0.0; BEFORE, n], A)",
            stacked!(eigh),
        ),
        TensorFn::new(
            "fn library::svd<T>(A: T[BEFORE, m, n]) = ([0 as T; BEFORE, m, min(m, n)], [0.0; BEFORE, min(m, n)], [0 as T; BEFORE, min(m, n), n])",
            stacked!(svd),
        ),
        TensorFn::new(
            "fn library::complement<T>(U: T[BEFORE, m, _], count: i64) = [0 as T; BEFORE, m, count]",
            stacked!(complement),
        ),
    ]
}

/// The results for one matrix of the stack.
struct Results<'a, 'v> {
    all: &'a mut [ViewMut<'v>],
    matrix: usize,
}

fn last_two(shape: &[usize]) -> [usize; 2] {
    *shape.last_chunk().expect("the rule has checked the rank")
}

impl Results<'_, '_> {
    fn matrix<T: Double>(&mut self, result: usize) -> Result<MatMut<'_, T>> {
        let [rows, columns] = last_two(self.all[result].shape());
        let elements =
            &mut self.all[result].as_mut_slice()?[self.matrix * rows * columns..][..rows * columns];
        Ok(MatMut::from_row_major_slice_mut(elements, rows, columns))
    }

    fn set_values<T: Double>(
        &mut self,
        result: usize,
        values: faer::diag::DiagRef<'_, T>,
    ) -> Result<()> {
        let elements = &mut self.all[result].as_mut_slice::<f64>()?[self.matrix * values.dim()..];
        elements
            .iter_mut()
            .zip(values.column_vector().iter())
            .for_each(|(element, value)| *element = value.re());
        Ok(())
    }
}

fn each<T: Double>(
    stack: &View<'_>,
    results: &mut [ViewMut<'_>],
    decompose: fn(MatRef<'_, T>, &mut Results<'_, '_>) -> Result<()>,
) -> Outcome {
    /// The library works in at most about so many matrices the size of the largest that it reads or writes.
    const WORKSPACES: usize = 10;
    let ([rows, columns], elements) = (last_two(stack.shape()), stack.as_slice::<T>()?);
    let count = element_count(&stack.shape()[..stack.shape().len() - 2])?;
    let largest =
        results.iter().map(|result| element_count(result.shape()).unwrap_or(0)).max().unwrap_or(0);
    if largest == 0 {
        return Ok(());
    }
    // It would panic if it ran out of memory, and knows nothing of the call's limit.
    reserve(&mut Vec::<T>::new(), WORKSPACES * (largest / count).max(rows * columns))?;
    for matrix in 0..count {
        let a = MatRef::from_row_major_slice(
            &elements[matrix * rows * columns..][..rows * columns],
            rows,
            columns,
        );
        decompose(a, &mut Results { all: results, matrix }).map_err(|error| {
            if count > 1 { error.context(format_args!("matrix {matrix}")) } else { error }
        })?;
    }
    Ok(())
}

fn inv<T: Double>(a: MatRef<'_, T>, results: &mut Results<'_, '_>) -> Result<()> {
    let factors = a.partial_piv_lu();
    if let Some(pivot) =
        factors.U().diagonal().column_vector().iter().position(|&pivot| pivot == T::default())
    {
        return Err(Factorisation::Solve.failure(pivot));
    }
    results.matrix::<T>(0)?.copy_from(factors.inverse());
    Ok(())
}

/// As in LAPACK, the diagonal of `R` is real.
fn qr<T: Double>(a: MatRef<'_, T>, results: &mut Results<'_, '_>) -> Result<()> {
    let factors = a.qr();
    let (q, r) = (factors.compute_thin_Q(), factors.thin_R());
    let phase = |&pivot: &T| {
        if pivot == T::default() {
            1.0.into()
        } else {
            pivot / Into::<T>::into(ComplexFloat::abs(pivot).copysign(pivot.re()))
        }
    };
    let phases: Vec<T> = r.diagonal().column_vector().iter().map(phase).collect();
    results
        .matrix::<T>(0)?
        .copy_from(faer::Mat::from_fn(q.nrows(), q.ncols(), |i, j| q[(i, j)] * phases[j]));
    let element = |i: usize, j: usize| {
        let value = r[(i, j)] * phases[i].conj();
        if i == j {
            value.re().into()
        } else if i < j {
            value
        } else {
            T::default()
        }
    };
    results.matrix::<T>(1)?.copy_from(faer::Mat::from_fn(r.nrows(), r.ncols(), element));
    Ok(())
}

/// Iterations do not converge on such elements.
fn check_finite<T: Double>(a: MatRef<'_, T>, is_read: fn(usize, usize) -> bool) -> Result<()> {
    let mut all = (0..a.nrows()).flat_map(|i| (0..a.ncols()).map(move |j| (i, j)));
    match all.find(|&(i, j)| is_read(i, j) && !ComplexFloat::is_finite(a[(i, j)])) {
        Some((i, j)) => Err(error!(Matrix, "the element [{i}, {j}] of the matrix is not finite")),
        None => Ok(()),
    }
}

fn eigh<T: Double>(a: MatRef<'_, T>, results: &mut Results<'_, '_>) -> Result<()> {
    check_finite(a, |i, j| j <= i)?;
    // As in LAPACK, the imaginary part of the diagonal is not read.
    let lower = faer::Mat::<T>::from_fn(a.nrows(), a.ncols(), |i, j| {
        if i == j { a[(i, j)].re().into() } else { a[(i, j)] }
    });
    let found = lower
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| error!(Matrix, "the eigenvalues do not converge"))?;
    results.matrix::<T>(1)?.copy_from(found.U());
    results.set_values(0, found.S())
}

fn svd<T: Double>(a: MatRef<'_, T>, results: &mut Results<'_, '_>) -> Result<()> {
    check_finite(a, |_, _| true)?;
    let found = a.thin_svd().map_err(|_| error!(Matrix, "the singular values do not converge"))?;
    results.matrix::<T>(0)?.copy_from(found.U());
    results.matrix::<T>(2)?.copy_from(found.V().adjoint());
    results.set_values(1, found.S())
}

/// The columns that complete orthonormal ones to a basis.
fn complement<T: Double>(a: MatRef<'_, T>, results: &mut Results<'_, '_>) -> Result<()> {
    let basis = a.qr().compute_Q();
    results.matrix::<T>(0)?.copy_from(basis.get(.., a.ncols()..));
    Ok(())
}
