//! The pullback and the tangent of the Cholesky factorisation, which follow its recursion on halves. The first takes a fifth of
//! the arithmetic of the closed formula.

use super::Field;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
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

/// The tangent of the factor `l`, from that of the lower triangle that it was made from.
pub(super) fn cholesky_tangent<T: Field>(
    l: MatRef<'_, T>,
    given: MatRef<'_, T>,
    mut tangent: MatMut<'_, T>,
) {
    tangent.copy_from(given);
    follow(l, tangent.rb_mut());
    (0..l.nrows()).for_each(|i| tangent.rb_mut().get_mut(i, i + 1..).fill(T::zero()));
}

fn follow<T: Field>(l: MatRef<'_, T>, mut t: MatMut<'_, T>) {
    let n = l.nrows();
    if n <= SMALL {
        for (i, j) in (0..n).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let part = |k| t[(i, k)] * l[(j, k)].conj() + l[(i, k)] * t[(j, k)].conj();
            let rest = (0..j).fold(t[(i, j)], |rest, k| rest - part(k));
            t[(i, j)] = match i == j {
                true => rest.real_part() / (l[(j, j)] + l[(j, j)]),
                false => (rest - l[(i, j)] * t[(j, j)]) / l[(j, j)],
            };
        }
        return;
    }
    let (half, minus, full) = (n / 2, -T::one(), BlockStructure::Rectangular);
    let (l11, _, l21, l22) = l.split_at(half, half);
    let (mut t11, _, mut t21, mut t22) = t.split_at_mut(half, half);
    follow(l11, t11.rb_mut());
    let (upper, lower) = (BlockStructure::TriangularUpper, BlockStructure::TriangularLower);
    triangular::matmul(
        t21.rb_mut(),
        full,
        Accum::Add,
        l21,
        full,
        t11.rb().adjoint(),
        upper,
        minus,
        Par::Seq,
    );
    solve_lower_triangular_in_place(l11.conjugate(), t21.rb_mut().transpose_mut(), Par::Seq);
    for (left, right) in [(t21.rb(), l21), (l21, t21.rb())] {
        triangular::matmul(
            t22.rb_mut(),
            lower,
            Accum::Add,
            left,
            full,
            right.adjoint(),
            full,
            minus,
            Par::Seq,
        );
    }
    follow(l22, t22);
}
