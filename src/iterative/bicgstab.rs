//! BiCGSTAB, preconditioned on the right.

use super::cycle::{Cycle, End};
use super::operator::LinearOperator;
use super::vectors::{narrow, random, real, wide};
use crate::{DeviceMatrix, Result, Scalar};

/// A cycle ends if its least residual has stood for so many iterations more than it took to reach.
const PLATEAU: usize = 1000;

/// Its residual does not fall steadily, so it gives the iterate that had the least. After cycles
/// that were `idle`, the first residual is known to be a poor shadow, and another is taken.
pub(super) async fn run<T: Scalar>(
    cycle: &mut Cycle<'_, T>,
    mut r: DeviceMatrix<T>,
    idle: usize,
) -> Result<(DeviceMatrix<T>, End)> {
    let shadow = if idle == 0 {
        r.clone()
    } else {
        random(r.device(), r.nrows(), idle as u32)
    };
    let (mut x, mut p, mut rho) = (cycle.system.zeros(), r.clone(), shadow.dot(&r));
    let (mut best, mut waited, mut patience) = ((x.clone(), 1.0), 0, PLATEAU);
    let first = cycle.system.iterations;
    loop {
        let y = cycle.precondition(&p);
        let v = cycle.stage.scaled.apply(&y);
        let alpha = &rho / shadow.dot(&v);
        let s = r - &alpha * &v;
        let z = cycle.precondition(&s);
        let t = cycle.stage.scaled.apply(&z);
        // The square of this length is out of range for a matrix of very large or small entries.
        let length = t.norm().cast::<T>();
        let omega = t.dot(&s) / &length / &length;
        r = (&s - &omega * t).into_inner();
        let (half, whole, next) = (s.norm(), r.norm(), shadow.dot(&r));
        let (rho_next, rho_now) = (wide(&next).await?, wide(&rho).await?);
        let (alpha, omega) = (wide(&alpha).await?, wide(&omega).await?);
        let (half, whole) = (real(&half).await?, real(&whole).await?);
        if !half.is_finite() {
            return Ok((best.0, End::Breakdown));
        }
        x = (x + y * narrow::<T>(alpha)).into_inner();
        // The second half of the step divides by zero if the first has already arrived.
        let norm = if whole.is_finite() {
            x += z * narrow::<T>(omega);
            whole
        } else {
            half
        };
        waited += 1;
        if norm < best.1 {
            (best, waited) = ((x.clone(), norm), 0);
            patience = PLATEAU + cycle.system.iterations - first;
        }
        let beta = rho_next / rho_now * (alpha / omega);
        let broken = !beta.is_finite() || rho_next.norm() <= T::DTYPE.epsilon().powi(2) * norm;
        if let Some(end) = cycle.step(norm).or(broken.then_some(End::Breakdown)) {
            return Ok((best.0, end));
        }
        // After so high a peak, rounding would hide most of any further gain.
        let diverged = norm * T::DTYPE.epsilon().powf(2.0 / 3.0) > best.1;
        if diverged || waited > patience {
            return Ok((best.0, End::Full));
        }
        p = (&r + (p - v * narrow::<T>(omega)) * narrow::<T>(beta)).into_inner();
        rho = next;
    }
}
