//! Tells whether a pivot of a finished factorization is only rounding noise, by the rule that
//! [`noise`] states.

use faer::linalg::matmul::dot::inner_prod;
use faer::{ColRef, Conj, Mat, MatMut, MatRef, Par};
use smallvec::SmallVec;

use super::reduce::quotient;
use super::triangular::{Triangle, substitute};
use super::views::{Element, conj};
use crate::base::scalar::{narrow, widen};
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
    let determinant: f64 = strengths.clone().map(|(_, strength)| strength).product();
    let suspects = strengths.filter(|&(_, strength)| strength <= noise::screen(T::DTYPE));
    let sensitivity = |v: &[T]| squares(l.transpose(), &conjugate(v), false).iter().sum();
    let pivot = settle::<T>(suspects, diagonal.len(), |k| sensitivity(&unit_vector(k)));
    if pivot.is_some() || determinant > noise::least_determinant(T::DTYPE) {
        return pivot;
    }
    is_noise::<T>(sensitivity(&grown_direction(l, true)?)).then(|| l.nrows() - 1)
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
    let sensitivity = |v: &[T]| {
        let pairs = std::iter::zip(
            squares(lu.transpose(), v, true),
            squares(lu, &conjugate(v), false),
        );
        pairs.map(|(l, u)| l.sqrt() * u.sqrt()).sum()
    };
    let pivot = settle::<T>(suspects, lu.nrows(), |k| sensitivity(&unit_vector(k)));
    pivot.or_else(|| {
        let v = grown_direction(lu.transpose(), false)?;
        is_noise::<T>(sensitivity(&v)).then(|| lu.nrows() - 1)
    })
}

fn conjugate<T: Element>(v: &[T]) -> Vec<T> {
    v.iter().copied().map(conj).collect()
}

/// The unit vector v along which the inverse of a lower triangle has grown, if it has. No pivot is zero.
fn grown_direction<T: Element>(lower: MatRef<'_, T>, cholesky: bool) -> Option<Vec<T>> {
    let n = lower.nrows();
    // This keeps the products in range.
    let is_large = n > 0 && magnitude(lower[(0, 0)]) > 1.0;
    let shrink = [1.0, 0.5_f64.powi(32)][usize::from(is_large)];
    let (mut w, mut largest) = (SmallVec::<[T; 32]>::from_elem(T::ZERO, n), 0.0_f64);
    // The elements are read in the order in which they are stored.
    let by_columns = lower.row_stride() == 1;
    for k in 0..n {
        let (found, rest) = w.split_at_mut(k);
        let sum = match by_columns {
            true => rest[0],
            false => inner_prod(
                lower.get(k, ..k),
                Conj::No,
                ColRef::from_slice(found),
                Conj::No,
            ),
        };
        let own = narrow(shrink * noise::probe(k) - quotient(widen(sum), widen(lower[(k, k)])));
        (rest[0], largest) = (own, largest.max(magnitude(own)));
        if let Some(below) = lower
            .get(k + 1.., k)
            .try_as_col_major()
            .filter(|_| by_columns)
        {
            (rest[1..].iter_mut().zip(below.as_slice())).for_each(|(sum, &l)| *sum += l * own);
        }
    }
    if largest < shrink * noise::growth(T::DTYPE, cholesky) {
        return None;
    }
    let norm = w.iter().map(|&x| widen(x).norm_sqr()).sum::<f64>().sqrt();
    norm.is_finite()
        .then(|| w.iter().map(|&x| narrow(widen(x) / norm)).collect())
}

/// The last of `k + 1` columns of the identity.
fn unit_vector<T: Element>(k: usize) -> Vec<T> {
    (0..=k)
        .map(|i| if i == k { T::ONE } else { T::ZERO })
        .collect()
}

/// Whether a pivot is noise, given its S over its size.
fn is_noise<T: Element>(sensitivity: f64) -> bool {
    (1.0 / noise::noise(T::DTYPE)..f64::INFINITY).contains(&sensitivity)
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
    examined.find(|&k| is_noise::<T>(sensitivity(k)))
}

/// For each row i of an upper triangle's leading block: Σⱼ |aᵢⱼ·xⱼ|², where the block times x is `v`.
fn squares<T: Element>(a: MatRef<'_, T>, v: &[T], unit: bool) -> Vec<f64> {
    let k = v.len() - 1;
    let a = a.get(..k + 1, ..k + 1);
    let element = |i, j| if unit && i == j { T::ONE } else { a[(i, j)] };
    // x is found times the last pivot over the root of its modulus, which keeps the terms in range.
    let scale = widen(element(k, k)).norm().sqrt().recip();
    let mut x = Mat::from_fn(k + 1, 1, |i, _| v[i] * (element(k, k) * real::<T>(scale)));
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
