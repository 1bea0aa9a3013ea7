//! Scaling by powers of two, which rounds nothing, to keep squares in range.

use faer::MatMut;

use super::views::{Element, narrow, widen};
use crate::Scalar;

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

/// Scales `a` so that its largest element is about one, and gives the power that undoes that. If an
/// element is not finite, it does neither.
pub(super) fn normalize<T: Element>(a: MatMut<'_, T>) -> Option<Power> {
    // Without their signs, numbers are in the order of their bits, and NaN comes last.
    let size = |x: &T| {
        let (re, im) = x.re_im();
        re.abs().to_bits().max(im.abs().to_bits())
    };
    let sizes = a
        .as_ref()
        .col_iter()
        .map(|column| column.iter().map(size).fold(0, u64::max));
    let largest = Some(f64::from_bits(sizes.fold(0, u64::max))).filter(|x| x.is_finite())?;
    let exponent = libm::frexp(largest).1;
    let down = Power::new(-exponent);
    for column in a.col_iter_mut() {
        column.iter_mut().for_each(|x| *x = down.times(*x));
    }
    Some(Power::new(exponent))
}
