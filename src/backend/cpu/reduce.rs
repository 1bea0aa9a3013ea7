//! Reductions and scalar arithmetic, in double precision whatever the type.

use std::borrow::Cow;

use super::views::{Element, Wide, conj, elements, input};
use crate::Scalar;
use crate::base::scalar::{narrow, widen};
use crate::ir::{Arithmetic, Reduction, View};

/// The sum of `term` over pairs. Several running sums let it use vector instructions, and halving
/// a long range keeps the rounding error small.
fn sum<T: Copy>(a: &[T], b: &[T], term: impl Fn(T, T) -> Wide + Copy) -> Wide {
    const LANES: usize = 8;
    if a.len() > 4096 {
        let half = a.len() / 2;
        return sum(&a[..half], &b[..half], term) + sum(&a[half..], &b[half..], term);
    }
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [Wide::ZERO; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += term(a[lane], b[lane]));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&x, &y)| term(x, y));
    sums.into_iter()
        .chain(rest)
        .fold(Wide::ZERO, |sum, term| sum + term)
}

fn largest<T: Scalar>(a: &[T]) -> f64 {
    let magnitude = |x: T| match x.re_im() {
        (re, _) if !T::DTYPE.is_complex() => re.abs(),
        // `hypot` would let an infinity hide a NaN.
        (re, im) if re.is_nan() || im.is_nan() => f64::NAN,
        (re, im) => re.hypot(im),
    };
    let larger = |most: f64, x: f64| if x > most || x.is_nan() { x } else { most };
    a.iter().map(|&x| magnitude(x)).fold(0.0, larger)
}

/// The elements in order, copied if they do not lie so.
///
/// # Safety
///
/// As for [`input`].
unsafe fn flat<'a, T: Element>(view: View) -> Cow<'a, [T]> {
    // SAFETY: the caller's promise.
    unsafe {
        if view.is_packed(1) {
            return elements(view).into();
        }
        let (a, rows) = (input::<T>(view), view.rows as usize);
        (0..view.len()).map(|k| a.at(k % rows, k / rows)).collect()
    }
}

/// Reduces a matrix to one value. Only a dot product has `b`.
///
/// # Safety
///
/// As for [`input`], for both.
pub(super) unsafe fn reduce<T: Element>(kind: Reduction, a: View, b: View) -> Wide {
    // SAFETY: the caller's promise.
    let (a, b) = unsafe { (flat::<T>(a), flat::<T>(b)) };
    let (a, b) = (&*a, &*b);
    let squares = |scale: f64| sum(a, a, |x, _| (widen(x) * scale).norm_sqr().into()).re;
    match kind {
        Reduction::Dot if T::DTYPE.is_complex() => sum(a, b, |x, y| widen(x).conj() * widen(y)),
        Reduction::Dot => sum(a, b, |x, y| (widen(x).re * widen(y).re).into()),
        Reduction::Sum if a.len() == 1 => widen(a[0]),
        Reduction::Sum => sum(a, a, |x, _| widen(x)),
        Reduction::MaxAbs => largest(a).into(),
        Reduction::SquaredNorm => squares(1.0).into(),
        Reduction::Norm => {
            let plain = squares(1.0);
            // A second pass, scaled by a power of two, if squares overflowed or may have underflowed.
            let scale = match plain {
                f64::INFINITY => libm::ldexp(1.0, -600),
                ..1e-250 => libm::ldexp(1.0, 600),
                _ => return plain.sqrt().into(),
            };
            (squares(scale).sqrt() / scale).into()
        }
    }
}

#[inline]
pub(super) fn arithmetic<T: Scalar>(operation: Arithmetic, x: T, y: T) -> T {
    match operation {
        Arithmetic::Add => x + y,
        Arithmetic::Sub => x - y,
        Arithmetic::Mul => x * y,
        Arithmetic::Neg => -x,
        Arithmetic::Conj => conj(x),
        Arithmetic::Div if T::DTYPE.is_complex() => narrow(quotient(widen(x), widen(y))),
        Arithmetic::Div => x / y,
        Arithmetic::Sqrt if T::DTYPE.is_complex() => narrow(principal_root(widen(x))),
        Arithmetic::Sqrt => narrow(widen(x).re.sqrt()),
    }
}

/// Smith's method, which forms neither the divisor's squares nor its inverse.
pub(super) fn quotient(x: Wide, y: Wide) -> Wide {
    let near_overflow = [x.re, x.im, y.re, y.im]
        .iter()
        .any(|part| part.abs() > f64::MAX / 2.0);
    let (x, y) = if near_overflow {
        (x / 2.0, y / 2.0)
    } else {
        (x, y)
    };
    let turn = |z: Wide| Wide::new(z.im, -z.re);
    let (x, y) = if y.re.abs() < y.im.abs() {
        (turn(x), turn(y))
    } else {
        (x, y)
    };
    let ratio = y.im / y.re;
    Wide::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
}

/// Finds the larger part first, and the smaller from it, so that neither loses digits.
fn principal_root(z: Wide) -> Wide {
    if z.im.is_infinite() {
        return Wide::new(f64::INFINITY, z.im);
    }
    // Halving would cost a subnormal number its digits.
    let scale = if z.l1_norm() < 1e-290 {
        libm::ldexp(1.0, 54)
    } else {
        1.0
    };
    let half = z * (scale * scale / 2.0);
    let larger = (half.re.abs() + half.norm()).sqrt() / scale;
    let smaller = if larger == 0.0 {
        0.0
    } else {
        z.im.abs() / (2.0 * larger)
    };
    let (re, im) = if z.re >= 0.0 {
        (larger, smaller)
    } else {
        (smaller, larger)
    };
    Wide::new(re, im.copysign(z.im))
}
