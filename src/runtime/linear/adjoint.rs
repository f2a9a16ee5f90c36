//! The pullback of the Cholesky factorisation, which undoes its recursion on halves. It takes a fifth of
//! the arithmetic of the closed formula.

use super::Field;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_upper_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};

/// A block of at most this size is undone column by column.
const SMALL: usize = 8;

/// Turns the adjoint of the factor `l` into that of the lower triangle that it was made from.
pub(super) fn cholesky_adjoint<T: Field>(l: MatRef<'_, T>, mut adjoint: MatMut<'_, T>) {
    undo(l, adjoint.rb_mut());
    for i in 0..l.nrows() {
        adjoint[(i, i)] *= T::rounded(0.5.into());
        adjoint.rb_mut().get_mut(i, i + 1..).fill(T::zero());
    }
}

/// Leaves the sum of the result and its conjugate transpose.
fn undo<T: Field>(l: MatRef<'_, T>, mut g: MatMut<'_, T>) {
    let n = l.nrows();
    if n <= SMALL {
        for j in (0..n).rev() {
            let (scale, mut diagonal) = (T::one() / l[(j, j)], g[(j, j)]);
            for i in j + 1..n {
                let below =
                    (j + 1..n).fold(g[(i, j)], |rest, k| rest - g[(i, k)] * l[(k, j)]) * scale;
                (g[(i, j)], g[(j, i)]) = (below, below.conj());
                diagonal -= below.conj() * l[(i, j)];
            }
            g[(j, j)] = diagonal.real_part() * scale;
        }
        return;
    }
    let half = n / 2;
    let (l11, _, l21, l22) = l.split_at(half, half);
    let (mut g11, mut g12, mut g21, mut g22) = g.split_at_mut(half, half);
    undo(l22, g22.rb_mut());
    matmul(g21.rb_mut(), Accum::Add, g22.rb(), l21, -T::one(), Par::Seq);
    solve_upper_triangular_in_place(l11.transpose(), g21.rb_mut().transpose_mut(), Par::Seq);
    g12.copy_from(g21.rb().adjoint());
    matmul(g11.rb_mut(), Accum::Add, g12.rb(), l21, -T::one(), Par::Seq);
    undo(l11, g11);
}
