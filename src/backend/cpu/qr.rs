//! QR and least squares, as [`backend::qr`](crate::ir::qr) describes them.

use faer::linalg::matmul::matmul_with_conj;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, ColRef, Conj, Mat, MatMut, MatRef, Par, unzip, zip};
use smallvec::SmallVec;

use super::elimination::{eliminate, is_graded, source};
use super::householder::{self, FEW, apply, triangulate};
use super::noise::in_lu;
use super::power::{Power, normalize, take_excess};
use super::reduce::quotient;
use super::views::{Element, Input, Wide};
use crate::base::scalar::{narrow, widen};
use crate::ir::noise::noise;
use crate::ir::report::Cause;
use crate::ir::{Factoring, rank_tolerance};

/// A column is examined if the estimate of its noise is at least this share of its diagonal element.
const SUSPECT: f64 = 1.0 / 1024.0;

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
        let n = self.qr.ncols();
        let scales = (0..n).map_while(|j| unit_scale(self.qr.get(..j + 1, j), tolerance));
        let scales = SmallVec::<[_; 32]>::from_iter(scales);
        cancelled(self.qr, &scales).or((scales.len() < n).then_some(scales.len()))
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
    // Noise can also pass whole through many steps, as along a chain of ever softer springs.
    let noisy = || Some(source(column_swaps, (m == n).then(|| in_lu(qr.rb()))??));
    let dependent = dependent.or_else(noisy);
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
    let excesses;
    if adjoint {
        let (mut top, mut rest) = x.rb_mut().split_at_row_mut(n);
        b.copy_to(top.rb_mut());
        excesses = take_excess(top.rb_mut());
        permute(top.rb_mut(), factors.column_swaps, false);
        rest.fill(T::ZERO);
        let lower = Input {
            stored: r.transpose(),
            conj: Conj::Yes,
        };
        substitute(lower, top, par);
        apply(qr, tau, false, x.rb_mut(), par);
        permute(x.rb_mut(), factors.row_swaps, true);
    } else {
        let mut y = SmallVec::<[T; 32]>::from_elem(T::ZERO, m * x.ncols());
        let mut y = MatMut::from_column_major_slice_mut(&mut y, m, x.ncols());
        b.copy_to(y.rb_mut());
        excesses = take_excess(y.rb_mut());
        permute(y.rb_mut(), factors.row_swaps, false);
        apply(qr, tau, true, y.rb_mut(), par);
        x.copy_from(y.rb().get(..n, ..));
        let lower = Input {
            stored: r.reverse_rows_and_cols(),
            conj: Conj::No,
        };
        substitute(lower, x.rb_mut().reverse_rows_mut(), par);
        permute(x.rb_mut(), factors.column_swaps, true);
    }
    for (j, power) in excesses {
        (x.rb_mut().col_mut(j).iter_mut()).for_each(|x| *x = power.times(*x));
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

/// Two factors that bring a column of R to a norm of one, unless its last element is lost in that norm.
fn unit_scale<T: Element>(column: ColRef<'_, T>, tolerance: f64) -> Option<[f64; 2]> {
    let diagonal = widen(column[column.nrows() - 1]);
    // In this unit, a square can only overflow if the element is lost.
    let inverse = 1.0 / (diagonal.re.abs().max(diagonal.im.abs())).max(f64::MIN_POSITIVE);
    let sum: f64 = column
        .iter()
        .map(|&x| (widen(x) * inverse).norm_sqr())
        .sum();
    ((diagonal * inverse).norm_sqr() > tolerance * tolerance * sum)
        .then(|| [inverse, sum.sqrt().recip()])
}

/// A column of R whose diagonal element is lost in the rounding of larger columns that cancel in it.
/// It looks at the columns that have `scales`, which bring their norms to one.
fn cancelled<T: Element>(r: MatRef<'_, T>, scales: &[[f64; 2]]) -> Option<usize> {
    let at = |i, j: usize| widen(r[(i, j)]) * scales[j][0] * scales[j][1];
    let noise = noise(T::DTYPE);
    // Element k is column k of the inverse times irregular weights, so it is about that column's norm.
    let mut probe = SmallVec::<[Wide; 32]>::new();
    for k in 0..scales.len() {
        let weight = 1.0 + (k as f64 * 0.618_033_988_749_895).fract();
        let sum: Wide = (0..k).map(|i| at(i, k) * probe[i]).sum();
        // This sign keeps the two from cancelling.
        probe.push((sum + weight.copysign(sum.re)) / -at(k, k));
    }
    let is_lost = |&k: &usize| {
        let mut z = vec![Wide::ZERO; k + 1];
        z[k] = Wide::ONE;
        for j in (0..=k).rev() {
            let x = z[j] / at(j, j);
            z[j] = x;
            (0..j).for_each(|i| z[i] -= at(i, j) * x);
        }
        let squares: f64 = z.iter().map(Wide::norm_sqr).sum();
        squares.is_nan() || squares * noise * noise >= 1.0
    };
    let size = |k: usize| probe[k].l1_norm() * noise;
    let suspects = (0..probe.len()).filter(|&k| size(k) >= SUSPECT);
    let first = suspects.clone().find(|&k| size(k) >= 1.0);
    let greatest = suspects.max_by(|&i, &j| size(i).total_cmp(&size(j)));
    first.into_iter().chain(greatest).find(is_lost)
}
