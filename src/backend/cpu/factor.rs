//! Cholesky, over faer's, and LU, over its products.
//!
//! faer's own LU multiplies by each pivot's inverse, so a pivot that is zero or extreme would fill the
//! factors with NaNs.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::{Accum, ColMut, MatMut, MatRef, Par};
use rayon::iter::ParallelIterator;
use smallvec::SmallVec;

use super::noise::{self, magnitude};
use super::reduce::quotient;
use super::triangular::is_moderate;
use super::views::{Element, Wide, conj, real};
use crate::base::scalar::{narrow, widen};
use crate::ir::NO_SIGN;
use crate::ir::noise::imaginary;
use crate::ir::report::Cause;

/// The most columns that LU eliminates one at a time.
const PANEL: usize = 16;
/// The fewest exchanges of elements that are worth spreading over the threads.
const PARALLEL_SWAPS: usize = 1 << 14;

/// Factors `a`, or `l` itself if there is none.
pub(super) fn llt<T: Element>(
    mut l: MatMut<'_, T>,
    a: Option<MatRef<'_, T>>,
    (upper, lenient): (bool, bool),
    par: Par,
) -> Option<(Cause, usize)> {
    let n = l.nrows();
    if upper {
        for j in 0..n {
            for i in j..n {
                l[(i, j)] = conj(a.map_or_else(|| l[(j, i)], |a| a[(j, i)]));
            }
        }
    } else if let Some(a) = a {
        l.copy_from_triangular_lower(a);
    }
    let mut diagonal = SmallVec::<[f64; 64]>::with_capacity(n);
    for k in 0..n {
        let (re, im) = l[(k, k)].re_im();
        if im.is_finite() && im.abs() > imaginary(T::DTYPE) * re.abs() {
            return Some((Cause::NotReal, k));
        }
        let element = if im.is_finite() { re } else { f64::NAN };
        l[(k, k)] = T::from_re_im(element, 0.0);
        diagonal.push(element);
    }
    let params = Default::default();
    let mut memory = MemBuffer::new(llt::cholesky_in_place_scratch::<T>(n, par, params));
    let stack = MemStack::new(&mut memory);
    let stopped = llt::cholesky_in_place(l.as_mut(), Default::default(), par, stack, params)
        .err()
        .map(|llt::LltError::NonPositivePivot { index }| index);
    (0..n).for_each(|i| l[(i, i)] = real(l[(i, i)]));
    let infinite = (0..stopped.unwrap_or(n)).find(|&i| !l[(i, i)].re_im().0.is_finite());
    let noisy = || noise::in_cholesky(l.as_ref(), &diagonal);
    let bad = infinite.or(stopped).or_else(|| (!lenient).then(noisy)?);
    bad.map(|pivot| (Cause::NotPositive, pivot))
}

/// Factors `a`, or `lu` itself if there is none.
pub(super) fn lu<T: Element>(
    mut lu: MatMut<'_, T>,
    a: Option<MatRef<'_, T>>,
    perm: &mut [u32],
    lenient: bool,
    par: Par,
) -> Option<(Cause, usize)> {
    let n = lu.nrows();
    if let Some(a) = a {
        lu.copy_from(a);
    }
    let mut swaps = vec![0; n];
    eliminate(lu.as_mut(), &mut swaps, par);
    (0..n).for_each(|k| perm[k] = k as u32);
    (0..n).for_each(|k| perm.swap(k, k + swaps[k]));
    perm[n] = (swaps.iter().filter(|&&below| below != 0).count() % 2) as u32;

    // Whatever is not finite reaches the diagonal, in its row or its column.
    if let Some(pivot) = (0..n).find(|&k| !widen(lu[(k, k)]).is_finite()) {
        return Some((Cause::NotFinite, pivot));
    }
    if lenient {
        noise::replace_zero_pivots(lu);
        return None;
    }
    let pivot = noise::in_lu(lu.as_ref())?;
    perm[n] = NO_SIGN;
    Some((Cause::Singular, pivot))
}

/// Factors a matrix that is not wide, by halves. Step k swaps row k with the row `swaps[k]` below it.
fn eliminate<T: Element>(a: MatMut<'_, T>, swaps: &mut [usize], par: Par) {
    if a.ncols() <= PANEL {
        return eliminate_panel(a, swaps);
    }
    let half = (a.ncols() / 2).next_multiple_of(PANEL);
    let (first, second) = swaps.split_at_mut(half);
    let (mut left, mut right) = a.split_at_col_mut(half);
    eliminate(left.as_mut(), first, par);
    swap_rows(right.as_mut(), first, par);

    let (triangle, multipliers) = left.split_at_row_mut(half);
    let (mut u, mut rest) = right.split_at_row_mut(half);
    solve_unit_lower_triangular_in_place(triangle.as_ref(), u.as_mut(), par);
    let (l, u) = (multipliers.as_ref(), u.as_ref());
    matmul(rest.as_mut(), Accum::Add, l, u, -T::ONE, par);
    eliminate(rest, second, par);
    swap_rows(multipliers, second, par);
}

fn eliminate_panel<T: Element>(mut a: MatMut<'_, T>, swaps: &mut [usize]) {
    for (k, swap) in swaps.iter_mut().enumerate() {
        let mut largest = 0.0;
        for (below, &x) in elements(a.as_mut().get_mut(k.., k)).iter().enumerate() {
            if magnitude(x) > largest {
                (largest, *swap) = (magnitude(x), below);
            }
        }
        if *swap != 0 {
            faer::perm::swap_rows_idx(a.as_mut(), k, k + *swap);
        }
        let (pivot, u, mut l, rest) = a.as_mut().get_mut(k.., k..).split_at_mut(1, 1);
        divide(elements(l.as_mut().col_mut(0)), pivot[(0, 0)]);
        matmul(rest, Accum::Add, l.as_ref(), u.as_ref(), -T::ONE, Par::Seq);
    }
}

/// Under a zero pivot all is zero already, and stays so.
fn divide<T: Element>(column: &mut [T], pivot: T) {
    if is_moderate(pivot) {
        let inverse = narrow::<T>(quotient(Wide::ONE, widen(pivot)));
        column.iter_mut().for_each(|x| *x *= inverse);
    } else if pivot != T::ZERO {
        (column.iter_mut()).for_each(|x| *x = narrow(quotient(widen(*x), widen(pivot))));
    }
}

fn swap_rows<T: Element>(a: MatMut<'_, T>, swaps: &[usize], par: Par) {
    let swap = |column: ColMut<'_, T>| {
        let column = elements(column);
        (swaps.iter().enumerate()).for_each(|(k, below)| column.swap(k, k + below));
    };
    match par.degree() > 1 && a.ncols() * swaps.len() >= PARALLEL_SWAPS {
        true => a.par_col_iter_mut().for_each(swap),
        false => a.col_iter_mut().for_each(swap),
    }
}

#[inline]
fn elements<T>(column: ColMut<'_, T>) -> &mut [T] {
    let column = column.try_as_col_major_mut();
    column.expect("an output is plain").as_slice_mut()
}
