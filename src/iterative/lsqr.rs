//! LSQR, in a form that needs the preconditioner M only as M⁻¹, and not factored.
//!
//! The bidiagonalization's right vectors v are orthonormal in the inner product of M, and p is M·v.

use super::cycle::{Cycle, End, Goal};
use super::operator::LinearOperator;
use super::preconditioner::Inverse;
use super::scales::adjoint;
use super::system::System;
use super::vectors::{narrow, real};
use crate::{DeviceMatrix, Result, Scalar};

/// M⁻¹·p, the norm of p, and its norm in the inner product of M⁻¹.
async fn measure<T: Scalar>(
    inverse: &Inverse<T>,
    p: &DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, f64, f64)> {
    let (v, norm) = (inverse.apply(p), p.norm());
    let alpha = match inverse {
        Inverse::Identity | Inverse::Columns => real(&norm).await?,
        _ => real(&v.dot(p)).await?.sqrt(),
    };
    Ok((v, real(&norm).await?, alpha))
}

/// The gradient at which a cycle with this goal ends.
///
/// Unless A is tall, an exact solution is likely, and a small gradient may only mean that A is
/// ill-conditioned. So it must be as small as rounding makes it.
pub(super) fn depth<T: Scalar>(system: &System<T>, goal: Goal) -> f64 {
    let ((rows, cols), epsilon) = (system.a.shape(), T::DTYPE.epsilon());
    let ceiling = if rows > cols { 1.0 } else { 16.0 * epsilon };
    goal.depth.clamp(epsilon, ceiling)
}

pub(super) async fn run<T: Scalar>(
    cycle: &mut Cycle<'_, T>,
    mut u: DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, End)> {
    let (mut x, mut w) = (cycle.system.zeros(), cycle.system.zeros());
    let (a, inverse) = (&cycle.stage.scaled, &cycle.stage.inverse);
    let mut p = adjoint(a, &u)?;
    let (mut v, mut a_norm, mut alpha) = measure(inverse, &p).await?;
    let (mut phi_bar, mut rho_bar, mut turn) = (1.0, alpha, 0.0);
    let depth = depth(cycle.system, cycle.goal);
    let is_as_checked = cycle.stage.is_as_checked(cycle.system);
    while alpha > 0.0 && alpha.is_finite() {
        v = (v / narrow::<T>(alpha)).into_inner();
        w = (&v - w * narrow::<T>(turn)).into_inner();
        u = (a.apply(&v) - u * narrow::<T>(alpha)).into_inner();
        let (norm, unit) = (u.norm(), DeviceMatrix::from(p / narrow::<T>(alpha)));
        let beta = norm.cast::<T>();
        u /= &beta;
        let image = adjoint(a, &u)?;
        let stretch = image.norm();
        p = (image - beta * unit).into_inner();
        let p_norm;
        (v, p_norm, alpha) = measure(inverse, &p).await?;
        let beta = real(&norm).await?;
        if !beta.is_finite() {
            break;
        }
        a_norm = a_norm.max(real(&stretch).await?);
        if is_as_checked {
            a_norm = a_norm.max(cycle.system.a_norm);
            cycle.system.a_norm = a_norm;
        }
        let rho = rho_bar.hypot(beta);
        let (cos, sin) = (rho_bar / rho, beta / rho);
        x += &w * narrow::<T>(cos * phi_bar / rho);
        (phi_bar, rho_bar, turn) = (sin * phi_bar, -cos * alpha, sin * alpha / rho);
        // While heavy rows keep the residual large, they make the other rows' gradient look small.
        let depth = (depth / (cycle.excess * phi_bar).max(1.0)).max(T::DTYPE.epsilon());
        let flat = cos.abs() * p_norm <= depth * a_norm;
        if let Some(end) = cycle.step(phi_bar).or(flat.then_some(End::Flat)) {
            return Ok((x, end));
        }
    }
    Ok((x, End::Breakdown))
}
