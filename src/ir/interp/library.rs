//! The factorisations as textbooks give them, in `f64` or `c64`.

use num_complex::{Complex, ComplexFloat};

use crate::error::Result;
use crate::tensor::{Coordinates, DType, Element, Literal, Scalar, Tensor, View};
use crate::world::Factorisation::{self, *};

trait Number:
    ComplexFloat<Real = f64> + From<f64> + Element + std::iter::Sum + std::ops::SubAssign
{
}

impl Number for f64 {}
impl Number for Complex<f64> {}

type Rows<T> = Vec<Vec<T>>;

/// A vector is one column.
fn rows<T: Number>(view: &View<'_>) -> Rows<T> {
    let (mut rows, mut all) = (vec![Vec::new(); view.shape()[0]], Coordinates::new(view.shape()));
    while let Some(at) = all.advance() {
        rows[at[0]].extend(view.get(at).map(|value| T::nearest(value.exact())));
    }
    rows
}

fn tensor<T: Number>(dtype: DType, shape: &[usize], rows: &Rows<T>) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(dtype, shape)?;
    let at = |at: &[usize], axis: usize| at.get(axis).copied().unwrap_or(0);
    tensor
        .view_mut()
        .fill_with(|element| Scalar::nearest(dtype, rows[at(element, 0)][at(element, 1)].exact()));
    Ok(tensor)
}

pub(super) fn run(kind: Factorisation, args: &[View<'_>]) -> Result<Vec<Tensor>> {
    if args[0].dtype().is_complex() {
        run_in::<Complex<f64>>(kind, args)
    } else {
        run_in::<f64>(kind, args)
    }
}

fn run_in<T: Number>(kind: Factorisation, args: &[View<'_>]) -> Result<Vec<Tensor>> {
    let (dtype, last) = (args[0].dtype(), &args[args.len() - 1]);
    let (mut a, mut b) = (rows::<T>(&args[0]), rows(last));
    match kind {
        Cholesky => b = cholesky(&a)?,
        CholeskyAdjoint => undo_cholesky(&a, &mut b),
        CholeskyTangent => follow_cholesky(&a, &mut b),
        SolveLower => substitute(&a, &mut b, (0..a.len()).collect())?,
        SolveUpper => substitute(&a, &mut b, (0..a.len()).rev().collect())?,
        Solve => solve(&mut a, &mut b)?,
        TransposedInverse => b = transposed(&inverse(a)?),
        InverseTangent => {
            let inverse = inverse(a)?;
            b = transposed(&product(&product(&inverse, &b), &inverse));
            b.iter_mut().flatten().for_each(|element| *element = -*element);
        }
        LogDeterminant => {
            let is_odd = eliminate(&mut a, &mut b);
            let parts = Factorisation::sign_and_log(
                is_odd,
                (0..a.len()).map(|k| Complex::new(a[k][k].re(), a[k][k].im())),
            );
            return Ok([dtype, dtype.real()]
                .into_iter()
                .zip(parts)
                .map(|(dtype, part)| Scalar::nearest(dtype, Literal::Complex(part)).into())
                .collect());
        }
    }
    Ok(vec![tensor(dtype, last.shape(), &b)?])
}

fn cholesky<T: Number>(a: &Rows<T>) -> Result<Rows<T>> {
    let mut l = vec![vec![T::zero(); a.len()]; a.len()];
    for i in 0..a.len() {
        for j in 0..=i {
            let rest = a[i][j] - (0..j).map(|k| l[i][k] * l[j][k].conj()).sum::<T>();
            if i == j && !(rest.re() > 0.0 && rest.is_finite()) {
                return Err(Cholesky.failure(i));
            }
            l[i][j] = if i == j { rest.re().sqrt().into() } else { rest / l[j][j] };
        }
    }
    Ok(l)
}

/// Goes through the steps of [`cholesky`] backwards, and turns the factor's adjoint into the matrix's.
fn undo_cholesky<T: Number>(l: &Rows<T>, adjoint: &mut Rows<T>) {
    for i in (0..l.len()).rev() {
        adjoint[i][i + 1..].fill(T::zero());
        for j in (0..=i).rev() {
            let rest = if i == j {
                (adjoint[i][j].re() / (2.0 * l[i][i].re())).into()
            } else {
                adjoint[i][j] / l[j][j]
            };
            adjoint[j][j] -= rest.conj() * l[i][j];
            adjoint[i][j] = rest;
            for k in 0..j {
                adjoint[i][k] -= rest * l[j][k];
                adjoint[j][k] -= rest.conj() * l[i][k];
            }
        }
    }
}

/// Goes through the steps of [`cholesky`], and turns the matrix's tangent into the factor's.
fn follow_cholesky<T: Number>(l: &Rows<T>, tangent: &mut Rows<T>) {
    for i in 0..l.len() {
        tangent[i][i + 1..].fill(T::zero());
        for j in 0..=i {
            let part = |k: usize| tangent[i][k] * l[j][k].conj() + l[i][k] * tangent[j][k].conj();
            let rest = tangent[i][j] - (0..j).map(part).sum::<T>();
            tangent[i][j] = if i == j {
                (rest.re() / (2.0 * l[i][i].re())).into()
            } else {
                (rest - l[i][j] * tangent[j][j]) / l[j][j]
            };
        }
    }
}

fn square<T>(n: usize, element: impl Fn(usize, usize) -> T) -> Rows<T> {
    (0..n).map(|i| (0..n).map(|j| element(i, j)).collect()).collect()
}

fn transposed<T: Number>(a: &Rows<T>) -> Rows<T> {
    square(a.len(), |i, j| a[j][i])
}

fn product<T: Number>(a: &Rows<T>, b: &Rows<T>) -> Rows<T> {
    square(a.len(), |i, j| (0..a.len()).map(|k| a[i][k] * b[k][j]).sum())
}

fn inverse<T: Number>(mut a: Rows<T>) -> Result<Rows<T>> {
    let mut b = square(a.len(), |i, j| f64::from(i == j).into());
    solve(&mut a, &mut b).map(|()| b)
}

fn solve<T: Number>(a: &mut Rows<T>, b: &mut Rows<T>) -> Result<()> {
    eliminate(a, b);
    (0..a.len()).find(|&k| a[k][k] == T::zero()).map_or(Ok(()), |k| Err(Solve.failure(k)))?;
    substitute(a, b, (0..a.len()).rev().collect())
}

/// Solves for the rows in `order`, each from those before it.
fn substitute<T: Number>(a: &Rows<T>, b: &mut Rows<T>, order: Vec<usize>) -> Result<()> {
    (0..a.len()).find(|&k| a[k][k] == T::zero()).map_or(Ok(()), |k| Err(SolveLower.failure(k)))?;
    for (done, &i) in order.iter().enumerate() {
        for column in 0..b[i].len() {
            let known: T = order[..done].iter().map(|&k| a[i][k] * b[k][column]).sum();
            b[i][column] = (b[i][column] - known) / a[i][i];
        }
    }
    Ok(())
}

/// Gaussian elimination with partial pivoting. Returns whether the number of swaps is odd.
fn eliminate<T: Number>(a: &mut Rows<T>, b: &mut Rows<T>) -> bool {
    let mut is_odd = false;
    for k in 0..a.len() {
        let pivot =
            (k..a.len()).fold(k, |best, i| if a[i][k].abs() > a[best][k].abs() { i } else { best });
        is_odd ^= pivot != k;
        a.swap(k, pivot);
        b.swap(k, pivot);
        for i in (k + 1..a.len()).filter(|_| a[k][k] != T::zero()).collect::<Vec<_>>() {
            let factor = a[i][k] / a[k][k];
            for rows in [&mut *a, &mut *b] {
                rows[i] = rows[i]
                    .iter()
                    .zip(&rows[k])
                    .map(|(&entry, &above)| entry - factor * above)
                    .collect();
            }
        }
    }
    is_odd
}
