//! The steps of an estimate of a condition number.

use faer::{MatMut, MatRef};

use super::views::Element;
use crate::base::scalar::{narrow, widen};
use crate::ir::Estimate;

/// Infinite for an element that is not finite.
fn modulus<T: Element>(x: &T) -> f64 {
    match widen(*x) {
        z if z.is_finite() => z.norm(),
        _ => f64::INFINITY,
    }
}

/// Runs [`Estimate::Signs`] or [`Estimate::Peaks`].
pub(super) fn step<T: Element>(
    kind: Estimate,
    mut out: MatMut<'_, T>,
    from: MatRef<'_, T>,
    (corner, power): (T, f64),
) {
    let (re, im) = corner.re_im();
    let exponent = f64::from(libm::frexp(re.abs().max(im.abs())).1) * power;
    let length = libm::ldexp(1.0, exponent as i32);
    for (j, column) in from.col_iter().enumerate() {
        let largest = column.iter().map(modulus).fold(0.0, f64::max);
        let peak = column.iter().position(|x| modulus(x) == largest);
        for (i, &x) in column.iter().enumerate() {
            let unit = match kind {
                Estimate::Peaks => f64::from(Some(i) == peak).into(),
                _ if x == T::ZERO => 1.0.into(),
                _ => widen(x) / widen(x).norm(),
            };
            out[(i, j)] = narrow(unit * length);
        }
    }
}

/// The value of [`Estimate::Reciprocal`].
pub(super) fn reciprocal<T: Element>(products: [MatRef<'_, T>; 2]) -> f64 {
    let largest = |a: MatRef<'_, T>| {
        let moduli = a.col_iter().flat_map(|column| column.iter().map(modulus));
        moduli.fold(0.0, f64::max)
    };
    match products.map(largest).into_iter().product::<f64>() {
        condition if condition.is_finite() => 1.0 / condition.max(1.0),
        _ => 0.0,
    }
}
