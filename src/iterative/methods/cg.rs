//! Conjugate gradients.

use crate::iterative::cycle::{Cycle, End};
use crate::sparse::script::Arithmetic;
use crate::{DeviceMatrix, Result, Scalar};

/// After a breakdown the last iterate may be worth nothing. If it `keeps_best`, which takes one more vector, it then
/// gives the one with the least residual.
pub(in crate::iterative) async fn run<T: Scalar>(
    mut c: Cycle<'_, T>,
    r: DeviceMatrix<T>,
    keeps_best: bool,
) -> Result<(DeviceMatrix<T>, End)> {
    let (r, inverse) = (c.s.own(r), &c.stage.inverse);
    let [x, p] = [(); 2].map(|()| c.s.vector_of(r.len, 0.0));
    let best = keeps_best.then(|| c.s.vector_of(r.len, 0.0));
    // A preconditioner that varies needs the last A·p, to keep the directions conjugate.
    let kept = inverse.varies().then(|| c.s.vector_of(r.len, 0.0));
    let [last_rz, last_pq, least, has_gained] = [1.0, 1.0, 1.0, 0.0].map(|value| c.s.scalar(value));

    let top = c.s.label();
    let z = inverse.write(&mut c.s, r.into());
    let (rz, overlap) = (c.s.dot(r, z), kept.map(|q| c.s.dot(q, z)));
    let (rz, is_first) = (c.s.scalar(rz.real()), c.s.scalar(c.count.at_most(0.0)));
    let beta = overlap.map_or(rz / last_rz, |overlap| overlap / last_pq * -1.0);
    c.s.assign(p, z + is_first.select(0.0, beta) * p);
    best.inspect(|&best| c.s.assign_if(has_gained, best, x));
    let q = kept.unwrap_or_else(|| {
        if z != r && c.s.is_own(z) {
            z
        } else {
            c.s.vector(r.len)
        }
    });
    let image = c.times_given(p, false);
    c.s.assign(q, image);
    let pq = c.s.dot(p, q);
    let pq = c.s.scalar(pq.real());
    // The matrix and the preconditioner may each be definite with either sign.
    for (form, last) in [(rz, last_rz), (pq, last_pq)] {
        let keeps_sign = is_first | !(form / last).at_most(0.0);
        c.stop_if(
            !(form.finite() & !form.abs().at_most(0.0) & keeps_sign),
            End::Breakdown,
        );
        c.s.set(last, form);
    }
    let alpha = c.s.scalar(rz / pq);
    c.s.assign(x, x + alpha * p);
    c.s.assign(r, r - alpha * q);
    let weighed = c.s.weighed(c.stage.weights(), r);
    let norm = c.s.norm(weighed);
    c.s.set(has_gained, norm.below(least));
    c.s.set(least, has_gained.select(norm, least));
    c.step(norm);

    let (run, _, end) = c.run(top).await?;
    Ok((
        run.get(best.filter(|_| end == End::Breakdown).unwrap_or(x)),
        end,
    ))
}
