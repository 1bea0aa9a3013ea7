//! QR and least squares, as [`backend::qr`](crate::backend::qr) describes them.

use faer::linalg::matmul::matmul_with_conj;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColRef, Conj, Mat, MatMut, MatRef, Par, unzip, zip};
use smallvec::SmallVec;

use super::elimination::{eliminate, is_graded, source};
use super::householder::{self, FEW, apply, triangulate};
use super::power::{Power, normalize};
use super::reduce::quotient;
use super::views::{Element, Input, narrow, widen};
use crate::backend::report::Cause;
use crate::backend::{Factoring, rank_tolerance};

/// A factor, and what its notes say.
#[derive(Clone, Copy)]
pub(super) struct Factors<'a, T> {
    qr: MatRef<'a, T>,
    tau: &'a [T],
    has_pivots: bool,
    dependent: u32,
    /// Both are empty without pivots.
    row_swaps: &'a [u32],
    column_swaps: &'a [u32],
}

impl<'a, T: Element> Factors<'a, T> {
    pub fn new(qr: MatRef<'a, T>, notes: &'a [u32]) -> Self {
        let count = qr.nrows().min(qr.ncols());
        let (tau, pivots) = notes.split_at(count * size_of::<T>() / 4);
        let has_pivots = pivots[0] != 0;
        let swaps = if has_pivots { count } else { 0 };
        Self {
            qr,
            tau: bytemuck::cast_slice(tau),
            has_pivots,
            dependent: pivots[1],
            row_swaps: &pivots[2..][..swaps],
            column_swaps: &pivots[2 + count..][..swaps],
        }
    }

    /// A column that depends on others.
    fn dependent(&self) -> Option<usize> {
        if self.has_pivots {
            return (self.dependent != u32::MAX).then_some(self.dependent as usize);
        }
        let tolerance = rank_tolerance(T::DTYPE, self.qr.nrows() as u32);
        (0..self.qr.ncols()).find(|&j| is_dependent(self.qr.get(..j + 1, j), tolerance))
    }
}

/// Swaps the rows of `y` as the elimination did, or else undoes that.
fn permute<T: Element>(y: MatMut<'_, T>, swaps: &[u32], undo: bool) {
    for mut y in y.col_iter_mut().take_while(|_| !swaps.is_empty()) {
        for step in 0..swaps.len() {
            let k = if undo { swaps.len() - 1 - step } else { step };
            let other = swaps[k] as usize;
            (y[k], y[other]) = (y[other], y[k]);
        }
    }
}

/// Factors `a`, or `qr` itself if there is none.
pub(super) fn factor<T: Element>(
    kind: Factoring,
    mut qr: MatMut<'_, T>,
    a: Option<Input<'_, T>>,
    notes: &mut [u32],
    par: Par,
) -> Option<Cause> {
    let (tau, pivots) = notes.split_at_mut(qr.nrows().min(qr.ncols()) * size_of::<T>() / 4);
    let tau = bytemuck::cast_slice_mut(tau);
    pivots[0] = 0;
    if let Some(a) = a {
        a.copy_to(qr.rb_mut());
    }
    // Scaling a column changes only that column of R.
    let powers = qr
        .rb_mut()
        .col_iter_mut()
        .map(|column| normalize(column.as_mat_mut()));
    let Some(mut powers) = powers.collect::<Option<SmallVec<[Power; 16]>>>() else {
        return Some(Cause::InputNotFinite);
    };
    match kind == Factoring::Pivoted && is_graded(qr.rb(), &powers) {
        true => triangulate_with_pivots(qr.rb_mut(), &mut powers, (tau, pivots), par),
        false => triangulate(qr.rb_mut(), tau, par),
    }
    let mut finite = true;
    for (j, (column, power)) in qr.col_iter_mut().zip(powers).enumerate() {
        for x in column.iter_mut().take(j + 1) {
            *x = power.times(*x);
            finite &= widen(*x).is_finite();
        }
    }
    (!finite).then_some(Cause::NoResult)
}

#[cold]
fn triangulate_with_pivots<T: Element>(
    mut qr: MatMut<'_, T>,
    powers: &mut [Power],
    (tau, pivots): (&mut [T], &mut [u32]),
    par: Par,
) {
    let (m, n) = qr.shape();
    let (row_swaps, column_swaps) = pivots[2..][..2 * n].split_at_mut(n);
    let dependent = eliminate(qr.rb_mut(), powers, [row_swaps, column_swaps], par);
    let u = Mat::from_fn(n, n, |i, j| match i <= j {
        true => std::mem::replace(&mut qr[(i, j)], if i == j { T::ONE } else { T::ZERO }),
        false => T::ZERO,
    });
    triangulate(qr.rb_mut(), tau, par);
    let is_lost = |&k: &usize| widen(qr[(k, k)]).norm() <= rank_tolerance(T::DTYPE, m as u32);
    let dependent = dependent.or_else(|| Some(source(column_swaps, (0..n).find(is_lost)?)));
    (pivots[0], pivots[1]) = (1, dependent.map_or(u32::MAX, |j| j as u32));
    // From the last column back, since each needs those before it.
    for j in (0..n).rev() {
        let (s, r) = qr.rb_mut().get_mut(..j + 1, ..j + 1).split_at_col_mut(j);
        let mut r = r.col_mut(0);
        zip!(r.rb_mut()).for_each(|unzip!(r)| *r *= u[(j, j)]);
        for l in 0..j {
            let (s, u) = (s.rb().get(..l + 1, l), u[(l, j)]);
            zip!(r.rb_mut().get_mut(..l + 1), s).for_each(|unzip!(r, s)| *r += *s * u);
        }
    }
}

/// Factors R·Pᵀ, of the square top of `factors`.
pub(super) fn unpivot<T: Element>(
    mut qr: MatMut<'_, T>,
    factors: Factors<'_, T>,
    notes: &mut [u32],
    par: Par,
) -> Option<Cause> {
    qr.fill(T::ZERO);
    qr.copy_from_triangular_upper(factors.qr);
    permute(qr.rb_mut().transpose_mut(), factors.column_swaps, true);
    (factors.has_pivots).then(|| factor(Factoring::Plain, qr, None, notes, par))?
}

pub(super) fn form_q<'a, T: Element>(
    mut q: MatMut<'_, T>,
    factors: Factors<'_, T>,
    unpivoted: impl FnOnce() -> Factors<'a, T>,
    par: Par,
) {
    if !factors.has_pivots {
        return householder::form_q(q, factors.qr, factors.tau, par);
    }
    let (Factors { qr, tau, .. }, n) = (unpivoted(), factors.tau.len());
    q.fill(T::ZERO);
    q.rb_mut().diagonal_mut().fill(T::ONE);
    householder::form_q(q.rb_mut().get_mut(..n, ..n), qr, tau, par);
    apply(factors.qr, factors.tau, false, q.rb_mut(), par);
    permute(q, factors.row_swaps, true);
}

pub(super) fn least_squares<T: Element>(
    mut x: MatMut<'_, T>,
    b: Input<'_, T>,
    factors: Factors<'_, T>,
    adjoint: bool,
    par: Par,
) -> Option<(Cause, usize)> {
    let (Factors { qr, tau, .. }, (m, n)) = (factors, factors.qr.shape());
    let r = qr.get(..n, ..);
    if let Some(j) = factors.dependent() {
        return Some((Cause::RankDeficient, j));
    }
    if adjoint {
        let (mut top, mut rest) = x.rb_mut().split_at_row_mut(n);
        b.copy_to(top.rb_mut());
        permute(top.rb_mut(), factors.column_swaps, false);
        rest.fill(T::ZERO);
        let lower = Input {
            stored: r.transpose(),
            conj: Conj::Yes,
        };
        substitute(lower, top, par);
        apply(qr, tau, false, x.rb_mut(), par);
        permute(x, factors.row_swaps, true);
    } else {
        let mut y = SmallVec::<[T; 32]>::from_elem(T::ZERO, m * x.ncols());
        let mut y = MatMut::from_column_major_slice_mut(&mut y, m, x.ncols());
        b.copy_to(y.rb_mut());
        permute(y.rb_mut(), factors.row_swaps, false);
        apply(qr, tau, true, y.rb_mut(), par);
        x.copy_from(y.rb().get(..n, ..));
        let lower = Input {
            stored: r.reverse_rows_and_cols(),
            conj: Conj::No,
        };
        substitute(lower, x.rb_mut().reverse_rows_mut(), par);
        permute(x, factors.column_swaps, true);
    }
    None
}

/// Solves with a lower triangle, in place. faer's own solve divides one column's elements by
/// another's, which overflows if their scales are far apart.
fn substitute<T: Element>(lower: Input<'_, T>, mut y: MatMut<'_, T>, par: Par) {
    let n = y.nrows();
    if n > FEW {
        let (first, _, below, second) = lower.stored.split_at(n / 2, n / 2);
        let (mut top, mut rest) = y.split_at_row_mut(n / 2);
        substitute(
            Input {
                stored: first,
                ..lower
            },
            top.rb_mut(),
            par,
        );
        matmul_with_conj(
            rest.rb_mut(),
            Accum::Add,
            below,
            lower.conj,
            top.rb(),
            Conj::No,
            -T::ONE,
            par,
        );
        return substitute(
            Input {
                stored: second,
                ..lower
            },
            rest,
            par,
        );
    }
    for mut y in y.rb_mut().col_iter_mut() {
        for i in 0..n {
            let rest = (0..i).fold(y[i], |rest, j| rest - lower.at(i, j) * y[j]);
            y[i] = match T::DTYPE.is_complex() {
                true => narrow(quotient(widen(rest), widen(lower.at(i, i)))),
                false => rest / lower.at(i, i),
            };
        }
    }
}

/// Whether the last element of a column of R is lost in the column's norm.
fn is_dependent<T: Element>(column: ColRef<'_, T>, tolerance: f64) -> bool {
    let diagonal = widen(column[column.nrows() - 1]);
    // In this unit, a square can only overflow if the answer is yes. A zero makes a NaN.
    let inverse = 1.0 / diagonal.re.abs().max(diagonal.im.abs());
    let sum: f64 = column
        .iter()
        .map(|&x| (widen(x) * inverse).norm_sqr())
        .sum();
    !sum.is_finite() || (diagonal * inverse).norm_sqr() <= tolerance * tolerance * sum
}
