//! Conjugate gradients, over the public operations.

use super::cycle::{Cycle, End};
use super::vectors::{real, weighed};
use crate::{DeviceMatrix, Result, Scalar};

/// Runs one cycle. After a breakdown the last iterate is worth nothing, so it gives the one with the
/// least residual.
pub(super) async fn run<T: Scalar>(
    cycle: &mut Cycle<'_, T>,
    mut r: DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, End)> {
    let (inverse, weights) = (&cycle.stage.inverse, cycle.stage.weights());
    let (mut x, mut p) = (cycle.system.zeros(), inverse.apply(&r));
    // The matrix and the preconditioner may each be definite with either sign.
    let mut signs = None;
    let (mut rz, mut best) = (r.dot(&p), (x.clone(), 1.0));
    loop {
        let q = cycle.system.a.apply(&p);
        let pq = p.dot(&q);
        let alpha = &rz / &pq;
        r -= &alpha * q;
        let (norm, z) = (weighed(weights, &r).norm(), inverse.apply(&r));
        let next = r.dot(&z);
        let direction = (z + &next / &rz * &p).into_inner();
        let norm = real(&norm).await?;
        let forms = [real(&rz).await?, real(&pq).await?];
        let now = forms.map(f64::is_sign_positive);
        if forms.iter().any(|x| *x == 0.0 || !x.is_finite()) || *signs.get_or_insert(now) != now {
            return Ok((best.0, End::Breakdown));
        }
        x = (x + alpha * p).into_inner();
        if norm < best.1 {
            best = (x.clone(), norm);
        }
        (p, rz) = (direction, next);
        if let Some(end) = cycle.step(norm) {
            return Ok((x, end));
        }
    }
}
