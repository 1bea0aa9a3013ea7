//! Gaussian elimination of a graded matrix, ahead of its QR. [`backend::qr`](crate::ir::qr)
//! describes it, and `elimination.cuh` is its twin.
//!
//! Each column has been [normalized](super::power::normalize), and `powers` undo that.

use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{ColMut, MatMut, MatRef, Par};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::power::Power;
use super::reduce::arithmetic;
use super::views::Element;
use crate::Scalar;
use crate::ir::Arithmetic;

/// Sizes that are more than so many powers of two apart differ widely.
const GRADED: i32 = 7;
/// The share of an element's noise that passes to those computed from it. All of it would compound.
const DAMPING: f64 = 0.25;
/// The noise of a row that is much heavier than the pivot's is so many times the pivot's noise.
const HEAVIER: f64 = 16.0;
/// The most noise that can keep an element from being a pivot, or make it zero. So L·U stays close to A.
const LOUDEST: f64 = 8.0;
/// The least elements in a step that several threads share.
const SHARED_STEP: usize = 1 << 16;

type Real<T> = <T as Scalar>::Real;

/// The larger of the parts.
#[inline]
fn size<T: Scalar>(x: T) -> Real<T> {
    let (re, im) = x.re_im();
    larger(real::<T>(re.abs()), real::<T>(im.abs()))
}

#[inline]
fn real<T: Scalar>(x: f64) -> Real<T> {
    Scalar::from_re_im(x, 0.0)
}

#[inline]
fn larger<R: PartialOrd>(x: R, y: R) -> R {
    if y > x { y } else { x }
}

/// The power of two that is just above a size.
#[inline]
fn exponent(size: impl Scalar) -> i32 {
    (size.re_im().0.to_bits() >> 52) as i32 - 1022
}

fn column<'a, T>(a: MatRef<'a, T>, j: usize) -> &'a [T] {
    let column = a.col(j).try_as_col_major();
    column.expect("a factor is plain").as_slice()
}

fn elements<T>(column: ColMut<'_, T>) -> &mut [T] {
    let column = column.try_as_col_major_mut();
    column.expect("a factor is plain").as_slice_mut()
}

/// The row and the exponent of each element of a column that is not zero.
fn exponents<T: Scalar>(a: MatRef<'_, T>, j: usize) -> impl Iterator<Item = (usize, i32)> {
    let nonzero = column(a, j)
        .iter()
        .enumerate()
        .filter(|(_, x)| **x != T::ZERO);
    nonzero.map(|(i, &x)| (i, exponent(size(x))))
}

/// Whether a column's largest element is far above its typical one, or else the rows differ widely
/// both in their largest elements and in their typical ones.
pub(super) fn is_graded<T: Element>(a: MatRef<'_, T>, powers: &[Power]) -> bool {
    let mut tops = SmallVec::<[i32; 32]>::from_elem(i32::MIN, a.nrows());
    for (j, power) in powers.iter().enumerate() {
        let (mut excess, tops) = (0_i64, tops.as_mut_slice());
        exponents(a, j).for_each(|(i, exponent)| {
            excess += i64::from(-exponent - GRADED);
            tops[i] = tops[i].max(exponent + power.exponent());
        });
        if excess > 0 {
            return true;
        }
    }
    if !differ_widely(tops.into_iter().filter(|&top| top != i32::MIN)) {
        return false;
    }
    let mut rows = vec![(0, 0); a.nrows()];
    for (j, power) in powers.iter().enumerate() {
        for (i, exponent) in exponents(a, j) {
            rows[i] = (rows[i].0 + exponent + power.exponent(), rows[i].1 + 1);
        }
    }
    differ_widely((rows.into_iter()).filter_map(|(sum, count)| sum.checked_div_euclid(count)))
}

fn differ_widely(exponents: impl Iterator<Item = i32>) -> bool {
    let widen = |(low, high): (i32, i32), x: i32| (low.min(x), high.max(x));
    let (low, high) = exponents.fold((i32::MAX, i32::MIN), widen);
    high.saturating_sub(low) > GRADED
}

/// After so many steps, an element is lost in its noise if it is no larger than this times that.
fn tolerance<T: Scalar>(steps: usize) -> Real<T> {
    let steps = steps as f64;
    real::<T>(T::DTYPE.epsilon() * (24.0 * steps).min(128.0 * steps.sqrt()))
}

#[inline]
fn capped<T: Scalar>(noise: Real<T>) -> Real<T> {
    if noise < real::<T>(LOUDEST) {
        noise
    } else {
        real::<T>(LOUDEST)
    }
}

/// The place and the size of the largest element that is not lost in its noise.
fn largest<T: Scalar>(x: &[T], noise: &[Real<T>], tolerance: Real<T>) -> Option<(usize, Real<T>)> {
    let mut best = (0, Real::<T>::ZERO);
    for (i, (&x, &noise)) in x.iter().zip(noise).enumerate() {
        if size(x) > best.1 && size(x) > tolerance * capped::<T>(noise) {
            best = (i, size(x));
        }
    }
    (best.1 != Real::<T>::ZERO).then_some(best)
}

/// Overwrites `a`, which is not wide, with L and U, and fills in the `swaps` of its rows and columns.
/// Gives a column that depends on others.
pub(super) fn eliminate<T: Element>(
    mut a: MatMut<'_, T>,
    powers: &mut [Power],
    [row_swaps, column_swaps]: [&mut [u32]; 2],
    par: Par,
) -> Option<usize> {
    let (m, n) = a.shape();
    let mut noise = Vec::with_capacity(m * n);
    (0..n).for_each(|j| noise.extend(column(a.rb(), j).iter().map(|&x| size(x))));
    // Each column's candidate for the next pivot. Its place counts from the next step's row.
    let first = |j: usize| largest(column(a.rb(), j), &noise[j * m..], tolerance::<T>(0));
    let (mut candidates, mut dependent) = (Vec::from_iter((0..n).map(first)), None);
    for k in 0..n {
        let weight =
            |j: usize| candidates[j].map(|(_, size)| exponent(size) + powers[j].exponent());
        let heaviest = (k..n).rev().max_by_key(|&j| weight(j)).unwrap_or(k);
        // The columns keep their order where that costs little.
        let j = match weight(k) {
            Some(own) if weight(heaviest) > Some(own + 1) => heaviest,
            _ => k,
        };
        let (x, x_noise) = (&column(a.rb(), j)[k..], &noise[j * m + k..]);
        let limit = tolerance::<T>(k);
        let is_noise = !x
            .iter()
            .zip(x_noise)
            .any(|(&x, &noise)| size(x) > limit * noise);
        if is_noise {
            dependent.get_or_insert_with(|| source(&column_swaps[..k], j));
        }
        let pivot = match is_noise {
            true => largest(x, x_noise, Real::<T>::ZERO),
            false => candidates[j],
        };
        let i = k + pivot.map_or(0, |(place, _)| place);
        (row_swaps[k], column_swaps[k]) = (i as u32, j as u32);
        powers.swap(k, j);
        let noises = MatMut::from_column_major_slice_mut(&mut noise, m, n);
        swap(a.rb_mut(), k, (i, j));
        swap(noises, k, (i, j));

        let (left, right) = a.rb_mut().get_mut(k.., k..).split_at_col_mut(1);
        let (l, (l_noise, rest)) = (elements(left.col_mut(0)), noise[k * m..].split_at_mut(m));
        divide(l, &mut l_noise[k..], (!is_noise).then_some(limit));
        let (l, l_noise) = (&l[1..], &l_noise[k + 1..]);
        let step = |((y, noise), candidate): ((ColMut<'_, T>, &mut [Real<T>]), &mut _)| {
            let (y, noise) = (elements(y), &mut noise[k..]);
            subtract(y, noise, l, l_noise);
            *candidate = largest(&y[1..], &noise[1..], tolerance::<T>(k + 1));
        };
        let candidates = &mut candidates[k + 1..];
        if par.degree() == 1 || (m - k) * (n - k) < SHARED_STEP {
            let columns = right.col_iter_mut().zip(rest.chunks_mut(m));
            columns.zip(candidates).for_each(step);
        } else {
            let columns = right.par_col_iter_mut().zip(rest.par_chunks_mut(m));
            columns.zip(candidates).for_each(step);
        }
    }
    dependent
}

/// Where the column that these swaps brought to this `place` was at first.
pub(super) fn source(swaps: &[u32], place: usize) -> usize {
    let undo = |place, (k, &other): (usize, &u32)| match place {
        _ if place == k => other as usize,
        _ if place == other as usize => k,
        _ => place,
    };
    swaps.iter().enumerate().rev().fold(place, undo)
}

/// Brings element (i, j) to (k, k).
fn swap<E: Copy>(mut a: MatMut<'_, E>, k: usize, (i, j): (usize, usize)) {
    (a.rb_mut().col_iter_mut()).for_each(|column| elements(column).swap(k, i));
    if j != k {
        let (first, second) = a.two_cols_mut(k, j);
        elements(first).swap_with_slice(elements(second));
    }
}

/// Turns the elements below the pivot, which comes first, into multipliers, and their noise into theirs.
/// A column that is only noise has no `tolerance`, and is taken for exact.
fn divide<T: Scalar>(x: &mut [T], noise: &mut [Real<T>], tolerance: Option<Real<T>>) {
    let (pivot, pivot_noise) = (x[0], noise[0]);
    for (x, noise) in x.iter_mut().zip(noise).skip(1) {
        // A heavy row that depends on others leaves only noise, which must not pass for an equation.
        let own = capped::<T>(*noise);
        let would_mislead = own > real::<T>(HEAVIER) * pivot_noise || size(*x) > size(pivot);
        let is_lost = tolerance.is_some_and(|tolerance| size(*x) <= tolerance * own);
        if pivot == T::ZERO || (would_mislead && is_lost) {
            (*x, *noise) = (T::ZERO, Real::<T>::ZERO);
            continue;
        }
        *x = arithmetic(Arithmetic::Div, *x, pivot);
        let inherited = match tolerance {
            Some(_) => larger(*noise, size(*x) * pivot_noise) / size(pivot),
            None => Real::<T>::ZERO,
        };
        *noise = larger(size(*x), real::<T>(DAMPING) * inherited);
    }
}

/// Takes `l` times the first element of `y` from the others.
fn subtract<T: Scalar>(y: &mut [T], noise: &mut [Real<T>], l: &[T], l_noise: &[Real<T>]) {
    let (u, u_noise) = (y[0], real::<T>(DAMPING) * noise[0]);
    let rows = y[1..].iter_mut().zip(&mut noise[1..]);
    for ((y, noise), (&l, &l_noise)) in rows.zip(l.iter().zip(l_noise)) {
        *y -= l * u;
        *noise = larger(*noise, larger(l_noise * size(u), size(l) * u_noise));
    }
}
