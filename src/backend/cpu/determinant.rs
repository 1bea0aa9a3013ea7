//! Determinants, from the diagonal of a Cholesky or an LU factor.

use std::f64::consts::LN_2;

use faer::MatRef;

use super::views::{Element, Wide};
use crate::base::scalar::widen;
use crate::ir::NO_SIGN;

/// The logarithm of the determinant's modulus. `perm` is absent for a Cholesky factor.
pub(super) fn logarithm<T: Element>(factors: MatRef<'_, T>, perm: Option<&[u32]>) -> f64 {
    let (mantissa, exponent) = signed_product(factors, perm.unwrap_or_default());
    // Near one, the two terms must not cancel.
    let logarithm = match exponent {
        0 => mantissa.norm().ln(),
        _ => (2.0 * mantissa.norm()).ln() + (exponent - 1) as f64 * LN_2,
    };
    perm.map_or(2.0 * logarithm, |_| logarithm)
}

pub(super) fn of_lu<T: Element>(lu: MatRef<'_, T>, perm: &[u32]) -> Wide {
    let (mantissa, exponent) = signed_product(lu, perm);
    scale(mantissa, exponent.clamp(-4096, 4096) as i32)
}

/// The product of the diagonal and the permutation's sign, as a mantissa and a power of two, so that only
/// the result itself can overflow.
fn signed_product<T: Element>(factors: MatRef<'_, T>, perm: &[u32]) -> (Wide, i64) {
    let sign = match perm.last().filter(|_| factors.nrows() > 0) {
        Some(&NO_SIGN) => return (Wide::ZERO, 0),
        Some(1) => -1.0,
        _ => 1.0,
    };
    let split = |z: Wide| {
        let exponent = libm::frexp(z.re.abs().max(z.im.abs())).1;
        (scale(z, -exponent), i64::from(exponent))
    };
    let (mut mantissa, mut exponent) = (Wide::from(sign), 0);
    for (factor, shift) in (0..factors.nrows()).map(|i| split(widen(factors[(i, i)]))) {
        let (next, carry) = split(mantissa * factor);
        (mantissa, exponent) = (next, exponent + shift + carry);
    }
    (mantissa, exponent)
}

fn scale(z: Wide, exponent: i32) -> Wide {
    Wide::new(libm::ldexp(z.re, exponent), libm::ldexp(z.im, exponent))
}
