//! Solves with triangular matrices, and with Cholesky and LU factors.
//!
//! faer's solves multiply by the inverses of the diagonal, and by ratios of elements, which can leave the
//! range of the type where the solution does not. So they serve only while the diagonal is moderate and
//! the result finite. Otherwise a substitution that divides takes their place.

use faer::linalg::matmul::matmul_with_conj;
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place_with_conj, solve_unit_lower_triangular_in_place_with_conj,
};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::reduce::quotient;
use super::views::{Element, Input};
use crate::base::scalar::{narrow, widen};
use crate::ir::Solve;
use crate::ir::report::Cause;

/// One triangle of a square matrix. An upper one is kept as a lower one in reverse order.
#[derive(Clone, Copy)]
pub(super) struct Triangle<'a, T> {
    lower: Input<'a, T>,
    reversed: bool,
    unit: bool,
}

impl<'a, T: Element> Triangle<'a, T> {
    pub fn lower(stored: MatRef<'a, T>, conj: Conj) -> Self {
        Self {
            lower: Input { stored, conj },
            reversed: false,
            unit: false,
        }
    }

    pub fn upper(stored: MatRef<'a, T>, conj: Conj) -> Self {
        Self {
            reversed: true,
            ..Self::lower(stored.reverse_rows_and_cols(), conj)
        }
    }

    pub fn with_unit_diagonal(self, unit: bool) -> Self {
        Self { unit, ..self }
    }

    /// The rows of `x` in the order of the lower triangle.
    fn orient<'x>(&self, x: MatMut<'x, T>) -> MatMut<'x, T> {
        match self.reversed {
            true => x.reverse_rows_mut(),
            false => x,
        }
    }

    fn is_moderate(&self) -> bool {
        let diagonal = self.lower.stored.diagonal().column_vector();
        self.unit || diagonal.iter().all(|&x| is_moderate(x))
    }

    /// Solves in place, by faer.
    fn solve_quickly(&self, x: MatMut<'_, T>, par: Par) {
        let solve = match self.unit {
            true => solve_unit_lower_triangular_in_place_with_conj,
            false => solve_lower_triangular_in_place_with_conj,
        };
        solve(self.lower.stored, self.lower.conj, self.orient(x), par);
    }
}

/// Whether `x` is so far from the ends of its type's range that multiplying by its inverse is safe.
#[inline]
pub(super) fn is_moderate<T: Element>(x: T) -> bool {
    let bound = [1e100, 1e12][usize::from(size_of::<<T as crate::Scalar>::Real>() == 4)];
    let (re, im) = x.re_im();
    (1.0 / bound..bound).contains(&(re.abs() + im.abs()))
}

/// Solves in place, and divides by the diagonal.
pub(super) fn substitute<T: Element>(triangle: Triangle<'_, T>, x: MatMut<'_, T>, par: Par) {
    match triangle.unit {
        true => triangle.solve_quickly(x, par),
        false => substitute_forward(triangle.lower, triangle.orient(x), par),
    }
}

fn substitute_forward<T: Element>(a: Input<'_, T>, x: MatMut<'_, T>, par: Par) {
    if x.nrows() == 1 {
        let divide = |x: &mut T| *x = narrow(quotient(widen(*x), widen(a.at(0, 0))));
        return x.row_mut(0).iter_mut().for_each(divide);
    }
    let half = x.nrows() / 2;
    let (first, _, below, second) = a.stored.split_at(half, half);
    let (mut top, mut bottom) = x.split_at_row_mut(half);
    let part = |stored| Input { stored, ..a };
    substitute_forward(part(first), top.as_mut(), par);
    let (rest, solved) = (bottom.as_mut(), top.as_ref());
    matmul_with_conj(
        rest,
        Accum::Add,
        below,
        a.conj,
        solved,
        Conj::No,
        -T::ONE,
        par,
    );
    substitute_forward(part(second), bottom, par);
}

/// Solves with each of the triangles in turn. `load` puts the right-hand sides in `x`.
fn sweep<T: Element>(
    mut x: MatMut<'_, T>,
    load: impl Fn(MatMut<'_, T>),
    triangles: &[Triangle<'_, T>],
    par: Par,
) {
    if triangles.iter().all(Triangle::is_moderate) {
        load(x.as_mut());
        (triangles.iter()).for_each(|triangle| triangle.solve_quickly(x.as_mut(), par));
        if x.is_all_finite() {
            return;
        }
    }
    load(x.as_mut());
    (triangles.iter()).for_each(|&triangle| substitute(triangle, x.as_mut(), par));
}

/// Solves with packed factors. `perm` is that of an LU factor.
pub(super) fn solve_factored<T: Element>(
    kind: Solve,
    mut x: MatMut<'_, T>,
    b: Input<'_, T>,
    (factors, perm): (MatRef<'_, T>, &[u32]),
    par: Par,
) {
    let (n, columns) = x.shape();
    let (lower, upper) = (Triangle::lower, Triangle::upper);
    let copy = |x: MatMut<'_, T>| b.copy_to(x);
    match kind {
        Solve::Llt => {
            let adjoint = upper(factors.transpose(), Conj::Yes);
            sweep(x, copy, &[lower(factors, Conj::No), adjoint], par);
        }
        Solve::Lu => {
            let gather = |mut x: MatMut<'_, T>| {
                for j in 0..columns {
                    (0..n).for_each(|i| x[(i, j)] = b.at(perm[i] as usize, j));
                }
            };
            let l = lower(factors, Conj::No).with_unit_diagonal(true);
            sweep(x, gather, &[l, upper(factors, Conj::No)], par);
        }
        Solve::LuTranspose | Solve::LuAdjoint => {
            let conj = [Conj::No, Conj::Yes][usize::from(kind == Solve::LuAdjoint)];
            let l = upper(factors.transpose(), conj).with_unit_diagonal(true);
            sweep(
                x.as_mut(),
                copy,
                &[lower(factors.transpose(), conj), l],
                par,
            );
            let mut column = vec![T::ZERO; n];
            for j in 0..columns {
                (0..n).for_each(|i| column[perm[i] as usize] = x[(i, j)]);
                (0..n).for_each(|i| x[(i, j)] = column[i]);
            }
        }
    }
}

/// Solves with one triangle of `a`, unless a zero on its diagonal makes that a failure.
pub(super) fn solve<T: Element>(
    x: MatMut<'_, T>,
    b: Input<'_, T>,
    a: Input<'_, T>,
    (upper, unit): (bool, bool),
    par: Par,
) -> Option<(Cause, usize)> {
    if let Some(pivot) = (0..x.nrows()).find(|&i| !unit && a.at(i, i) == T::ZERO) {
        b.copy_to(x);
        return Some((Cause::Singular, pivot));
    }
    let triangle = match upper {
        true => Triangle::upper(a.stored, a.conj),
        false => Triangle::lower(a.stored, a.conj),
    };
    sweep(
        x,
        |x| b.copy_to(x),
        &[triangle.with_unit_diagonal(unit)],
        par,
    );
    None
}
