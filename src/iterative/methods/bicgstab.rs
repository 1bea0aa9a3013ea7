//! BiCGSTAB, preconditioned on the right.

use crate::iterative::cycle::{Cycle, End};
use crate::sparse::script::Arithmetic;
use crate::{DeviceMatrix, Result, Scalar};

/// A cycle ends if its least residual has stood for so many iterations more than it took to reach.
const PLATEAU: f64 = 1000.0;

/// Its residual does not fall steadily, so it gives the iterate that had the least. After cycles
/// that were `idle`, the first residual is known to be a poor shadow, and another is taken.
pub(in crate::iterative) async fn run<T: Scalar>(
    mut c: Cycle<'_, T>,
    r: DeviceMatrix<T>,
    idle: usize,
) -> Result<(DeviceMatrix<T>, End)> {
    let shadow = match idle {
        0 => r.copy().into_inner(),
        _ => c.system.ranks.random(r.device(), r.nrows(), idle as u32),
    };
    let (r, shadow, epsilon) = (c.s.own(r), c.s.input(&shadow), T::DTYPE.epsilon());
    let [x, best, p, v] = [(); 4].map(|()| c.s.vector_of(r.len, 0.0));
    let (t, rho) = (c.s.vector(r.len), c.s.dot(shadow, r));
    let [beta, omega, least, has_gained, deadline] =
        [0.0, 0.0, 1.0, 0.0, PLATEAU].map(|value| c.s.scalar(value));

    let top = c.s.label();
    c.s.assign_if(has_gained, best, x);
    c.s.assign(p, r + beta * (p - omega * v));
    let y = c.precondition(p);
    let image = c.times(y, false);
    c.s.assign(v, image);
    let overlap = c.s.dot(shadow, v);
    let alpha = c.s.scalar(rho / overlap);
    c.s.set(has_gained, 0.0);
    c.stop_if(!alpha.finite(), End::Breakdown);
    c.s.assign(x, x + alpha * y);
    c.s.assign(r, r - alpha * v);
    let z = c.precondition(r);
    let image = c.times(z, false);
    c.s.assign(t, image);
    let (overlap, length) = (c.s.dot(t, r), c.s.norm(t));
    // The square of this length is out of range for a matrix of very large or small entries.
    c.s.set(omega, overlap / length / length);
    // The second half of the step divides by zero if the first has already arrived.
    let is_whole = c.s.scalar(omega.finite());
    c.s.assign_if(is_whole, x, x + omega * z);
    c.s.assign(r, r - is_whole.select(omega, 0.0) * t);
    let (next, norm) = (c.s.dot(shadow, r), c.s.norm(r));
    c.stop_if(!norm.finite(), End::Breakdown);

    c.s.set(has_gained, norm.below(least));
    c.s.set(least, has_gained.select(norm, least));
    c.s.set(
        deadline,
        has_gained.select(c.count * 2.0 + PLATEAU, deadline),
    );
    c.s.set(beta, next / rho * (alpha / omega));
    c.s.set(rho, next);
    c.step(norm);
    c.stop_if(
        !beta.finite() | next.abs().at_most(norm * epsilon.powi(2)),
        End::Breakdown,
    );
    // After so high a peak, rounding would hide most of any further gain.
    c.stop_if(
        least.below(norm * epsilon.powf(2.0 / 3.0)) | deadline.below(c.count),
        End::Full,
    );

    let (run, state, end) = c.run(top).await?;
    Ok((
        run.get(if state.get(has_gained) > 0.0 { x } else { best }),
        end,
    ))
}
