//! Scaling by powers of two, which rounds nothing, to keep squares in range.

use faer::{MatMut, MatRef};

use super::views::Element;
use crate::Scalar;
use crate::base::scalar::{narrow, widen};

/// Multiplies by a power of two, in two steps since that number may itself be out of range.
#[derive(Clone, Copy)]
pub(super) struct Power([f64; 2], i32);

impl Power {
    fn new(exponent: i32) -> Self {
        let normal = |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52);
        Self(
            [exponent / 2, exponent - exponent / 2].map(normal),
            exponent,
        )
    }

    #[inline]
    pub fn exponent(self) -> i32 {
        self.1
    }

    #[inline]
    pub fn times<T: Scalar>(self, x: T) -> T {
        narrow(widen(x) * self.0[0] * self.0[1])
    }
}

/// Scales down each column of `b` that is within 1 / ε of overflow, so that its sums have room to grow.
/// Gives those columns, with the powers that undo that. `excess_of` in `householder.cuh` is its twin.
pub(super) fn take_excess<T: Element>(b: MatMut<'_, T>) -> Vec<(usize, Power)> {
    let top = if size_of::<<T as Scalar>::Real>() == 4 {
        104
    } else {
        971
    };
    let (limit, mut excesses) = (Power::new(top).times(1.0), Vec::new());
    for (j, column) in b.col_iter_mut().enumerate() {
        let largest = largest(column.as_ref().as_mat());
        if (limit..f64::INFINITY).contains(&largest) {
            let excess = libm::frexp(largest).1 - top;
            (column.iter_mut()).for_each(|x| *x = Power::new(-excess).times(*x));
            excesses.push((j, Power::new(excess)));
        }
    }
    excesses
}

/// The largest part of an element, or NaN.
fn largest<T: Element>(a: MatRef<'_, T>) -> f64 {
    // Without their signs, numbers are in the order of their bits, and NaN comes last.
    let size = |x: &T| {
        let (re, im) = x.re_im();
        re.abs().to_bits().max(im.abs().to_bits())
    };
    let sizes = (a.col_iter()).map(|column| column.iter().map(size).fold(0, u64::max));
    f64::from_bits(sizes.fold(0, u64::max))
}

/// Scales `a` so that its largest element is about one, and gives the power that undoes that. If an
/// element is not finite, it does neither.
pub(super) fn normalize<T: Element>(a: MatMut<'_, T>) -> Option<Power> {
    let largest = Some(largest(a.as_ref())).filter(|x| x.is_finite())?;
    let exponent = libm::frexp(largest).1;
    let down = Power::new(-exponent);
    for column in a.col_iter_mut() {
        column.iter_mut().for_each(|x| *x = down.times(*x));
    }
    Some(Power::new(exponent))
}
