//! LSQR, in a form that needs the preconditioner M only as M⁻¹, and not factored.
//!
//! The bidiagonalization's right vectors v are orthonormal in the inner product of M, and p is M·v.

use crate::base::scalar::narrow;
use crate::ir::script::Expr;
use crate::iterative::cycle::{Cycle, End, Goal};
use crate::iterative::system::System;
use crate::sparse::script::Arithmetic;
use crate::{DeviceMatrix, Result, Scalar};

/// The gradient at which a cycle with this goal ends.
///
/// Unless A is tall, an exact solution is likely, and a small gradient may only mean that A is
/// ill-conditioned. So it must be as small as rounding makes it.
pub(in crate::iterative) fn depth<T: Scalar>(system: &System<T>, goal: Goal) -> f64 {
    let ((rows, cols), epsilon) = (system.shape, T::DTYPE.epsilon());
    let ceiling = if rows > cols { 1.0 } else { 16.0 * epsilon };
    goal.depth.clamp(epsilon, ceiling)
}

/// Gives the greatest ‖Aᴴ·u‖ that it has seen too.
pub(in crate::iterative) async fn run<T: Scalar>(
    mut c: Cycle<'_, T>,
    u: DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, End, f64)> {
    let (u, inverse, n) = (c.s.own(u), &c.stage.inverse, c.system.a.shape().1 as u32);
    let [x, w, p, image, unit] = [(); 5].map(|()| c.s.vector_of(n, 0.0));
    let (depth, epsilon) = (depth(c.system, c.goal), T::DTYPE.epsilon());
    let known_norm = if c.stage.is_as_checked(c.system) {
        c.system.a_norm
    } else {
        0.0
    };
    let [alpha, beta, phi_bar, a_norm] = [1.0, 1.0, 1.0, known_norm].map(|value| c.s.scalar(value));
    // x lacks `stride` times w, until the next pass over w.
    let [has_begun, rho_bar, turn, stride] = [0.0; 4].map(|value| c.s.scalar(value));

    let top = c.s.label();
    c.s.assign(u, u / beta.at_most(0.0).select(1.0, beta));
    let product = c.times(u, true);
    c.s.assign(image, product);
    c.s.assign(p, image - beta * (p / alpha));
    let v = inverse.write(&mut c.s, p.into());
    let form = (v != p).then(|| c.s.dot(v, p));
    let [stretch, p_norm] = c.s.norms([image.into(), p.into()]);
    c.s.set(alpha, form.map_or(p_norm.into(), Arithmetic::sqrt));
    c.s.set(a_norm, a_norm.max(stretch));

    let begun = c.s.begin_if(has_begun);
    let rho = c.s.scalar(rho_bar.hypot(beta));
    let [cos, sin] = [rho_bar / rho, beta / rho].map(|value| c.s.scalar(value));
    c.s.set(stride, cos * phi_bar / rho);
    c.s.set(phi_bar, sin * phi_bar);
    c.s.set(rho_bar, cos * alpha * -1.0);
    c.s.set(turn, sin * alpha / rho);
    c.step(phi_bar);
    // While heavy rows keep the residual large, they make the other rows' gradient look small.
    let depth = (Expr::from(depth) / (phi_bar * c.excess).max(1.0)).max(epsilon);
    c.stop_if((cos.abs() * p_norm).at_most(depth * a_norm), End::Flat);
    c.s.end_if(begun);

    c.stop_if(!(alpha.finite() & !alpha.at_most(0.0)), End::Breakdown);
    c.s.set(rho_bar, has_begun.select(rho_bar, alpha));
    c.s.set(has_begun, 1.0);
    c.s.assign(x, x + stride * w);
    c.s.assign(unit, v / alpha);
    c.s.assign(w, unit - turn * w);
    let product = c.times(unit, false);
    c.s.assign(u, product - alpha * u);
    let norm = c.s.norm(u);
    c.s.set(beta, norm);
    c.s.set(stride, 0.0);
    c.stop_if(!beta.finite(), End::Breakdown);

    let (run, state, end) = c.run(top).await?;
    let x = run.get(x) + run.get(w) * narrow::<T>(state.get(stride));
    Ok((x.into_inner(), end, state.get(a_norm)))
}
