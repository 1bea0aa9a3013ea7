//! Tells whether a pivot of a finished factorization is only rounding noise, by the rule that
//! [`backend::noise`](crate::ir::noise) states.

use faer::{Conj, Mat, MatMut, MatRef, Par};

use super::triangular::{Triangle, substitute};
use super::views::Element;
use crate::base::scalar::widen;
use crate::ir::noise;

/// The size by which pivots are compared.
#[inline]
pub(super) fn magnitude<T: Element>(x: T) -> f64 {
    let (re, im) = x.re_im();
    match T::DTYPE.is_complex() {
        true => re.abs() + im.abs(),
        false => re.abs(),
    }
}

fn real<T: Element>(x: f64) -> T {
    T::from_re_im(x, 0.0)
}

/// The Cholesky pivot that is noise, if there is one. The factor is finite, and `diagonal` is that of A.
pub(super) fn in_cholesky<T: Element>(l: MatRef<'_, T>, diagonal: &[f64]) -> Option<usize> {
    let strengths = diagonal.iter().enumerate().map(|(k, element)| {
        let root = l[(k, k)].re_im().0;
        (k, root * root / element)
    });
    let suspects = strengths.filter(|&(_, strength)| strength <= noise::screen(T::DTYPE));
    let n = diagonal.len();
    settle::<T>(suspects, n, |k| {
        squares(l.transpose(), k, false).into_iter().sum()
    })
}

/// The LU pivot that is zero or noise, if there is one. The factors are finite.
pub(super) fn in_lu<T: Element>(lu: MatRef<'_, T>) -> Option<usize> {
    let is_suspect = |&k: &usize| {
        let limit = magnitude(lu[(k, k)]) / noise::screen(T::DTYPE);
        let column = lu.get(..k, k).iter();
        limit == 0.0 || column.fold(false, |any, &u| any | (magnitude(u) >= limit))
    };
    let suspects = (0..lu.nrows()).filter(is_suspect).map(|k| {
        // This keeps the sum in range.
        let shrink = real::<T>([1.0, 0.5_f64.powi(24)][usize::from(magnitude(lu[(k, k)]) > 1.0)]);
        let own = magnitude(lu[(k, k)] * shrink);
        let terms = (0..k).map(|j| magnitude(lu[(k, j)] * (lu[(j, k)] * shrink)));
        (k, own / (own + terms.sum::<f64>()))
    });
    settle::<T>(suspects, lu.nrows(), |k| {
        let pairs = std::iter::zip(squares(lu.transpose(), k, true), squares(lu, k, false));
        pairs.map(|(l, u)| l.sqrt() * u.sqrt()).sum()
    })
}

/// Finds the pivot that fails, given the `suspects` among `n`, with their strengths. `sensitivity` gives
/// a pivot's S over its size.
fn settle<T: Element>(
    suspects: impl Iterator<Item = (usize, f64)>,
    n: usize,
    sensitivity: impl Fn(usize) -> f64,
) -> Option<usize> {
    let (noise, mut weakest) = (noise::noise(T::DTYPE), None);
    for (k, strength) in suspects {
        if strength <= noise || strength.is_nan() {
            return Some(k);
        }
        if weakest.is_none_or(|(_, least)| strength < least) {
            weakest = Some((k, strength));
        }
    }
    let (k, _) = weakest?;
    let mut examined = [k].into_iter().chain((k + 1 < n).then_some(n - 1));
    examined.find(|&k| (1.0 / noise..f64::INFINITY).contains(&sensitivity(k)))
}

/// For each row i of an upper triangle, up to `k`: Σⱼ |aᵢⱼ·xⱼ|² / |aₖₖ|², where x is one at `k` and makes
/// the rows before that vanish.
fn squares<T: Element>(a: MatRef<'_, T>, k: usize, unit: bool) -> Vec<f64> {
    let a = a.get(..k + 1, ..k + 1);
    let element = |i, j| if unit && i == j { T::ONE } else { a[(i, j)] };
    // Half of the division comes before the solve, which keeps the terms in range.
    let scale = widen(element(k, k)).norm().sqrt().recip();
    let mut x = Mat::zeros(k + 1, 1);
    x[(k, 0)] = element(k, k) * real::<T>(scale);
    let triangle = Triangle::upper(a, Conj::No).with_unit_diagonal(unit);
    substitute(triangle, x.as_mut(), Par::Seq);

    let (x, mut sums) = (x.col_as_slice(0), vec![0.0; k + 1]);
    let mut add = |i: usize, j: usize| sums[i] += (widen(element(i, j) * x[j]) * scale).norm_sqr();
    // In the order in which the elements are stored.
    match a.row_stride() {
        1 => (0..=k).for_each(|j| (0..=j).for_each(|i| add(i, j))),
        _ => (0..=k).for_each(|i| (i..=k).for_each(|j| add(i, j))),
    }
    sums
}

/// Puts a rounding error of U's largest element in the place of each zero pivot.
pub(super) fn replace_zero_pivots<T: Element>(mut lu: MatMut<'_, T>) {
    let n = lu.nrows();
    if (0..n).all(|k| lu[(k, k)] != T::ZERO) {
        return;
    }
    let parts = (0..n).flat_map(|j| (0..=j).map(move |i| (i, j)));
    let parts = parts.flat_map(|place| <[f64; 2]>::from(lu[place].re_im()));
    let value = match parts.map(f64::abs).fold(0.0, f64::max) {
        0.0 => 1.0,
        largest => (T::DTYPE.epsilon() * largest).max(T::DTYPE.least()),
    };
    for k in 0..n {
        if lu[(k, k)] == T::ZERO {
            lu[(k, k)] = real(value);
        }
    }
}
