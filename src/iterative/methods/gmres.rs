//! One cycle of GMRES, preconditioned on the right.
//!
//! An iteration needs only the latest of the Hessenberg matrix's rotations, and one inner product with the residual's
//! direction gives that. So the device keeps that direction, and none of the earlier rotations.

use num_complex::Complex;

use super::hessenberg::Hessenberg;
use crate::base::scalar::narrow;
use crate::iterative::cycle::{Cycle, End};
use crate::sparse::script::Arithmetic;
use crate::{DeviceMatrix, Result, Scalar};

pub(in crate::iterative) async fn run<T: Scalar>(
    mut c: Cycle<'_, T>,
    r: DeviceMatrix<T>,
    vectors: usize,
) -> Result<(DeviceMatrix<T>, End)> {
    let (n, device, epsilon) = (r.nrows(), r.device().clone(), T::DTYPE.epsilon());
    let (vectors, stage, j) = (
        vectors.min(c.system.shape.1).min(c.system.max_iterations),
        c.stage,
        c.count,
    );
    let (w, ranks) = (c.s.own(r), c.system.ranks.clone());
    let (basis, hessenberg) = (
        c.s.columns(w.len, vectors),
        c.s.columns(vectors as u32 + 1, vectors),
    );
    // With the preconditioned vectors, the preconditioner may vary.
    let flexible = (!stage.inverse.is_fixed()).then(|| c.s.columns(w.len, vectors));
    let direction = c.s.vector_of(w.len, 0.0);
    let [below, cos, sin, residual] = [1.0, 1.0, 0.0, 1.0].map(|value| c.s.scalar(value));

    let top = c.s.label();
    c.s.assign(basis.at(j), w / below);
    c.s.assign(direction, cos.conj() * basis.at(j) - sin * direction);
    let z = c.precondition(basis.at(j));
    flexible.inspect(|kept| c.s.assign(kept.at(j), z));
    let image = c.times(z, false);
    c.s.assign(w, image);
    let (above, size) = (c.s.dot(direction, w), c.s.norm(w));
    let (count, column) = (c.s.scalar(j + 1.0), hessenberg.at(j));
    c.s.orthogonalize((basis, count), w, column, [size, below]);
    let pivot = c.s.scalar(above.abs().hypot(below));
    c.stop_if(!(size * epsilon).below(pivot), End::Breakdown);
    c.s.set(cos, above / pivot);
    c.s.set(sin, below / pivot);
    c.s.set(residual, residual * sin);
    c.step(residual);
    c.stop_if(!j.below(vectors as f64), End::Full);

    let (run, state, end) = c.run(top).await?;
    let count = state.get(j) as usize;
    let found = run
        .get(hessenberg)
        .block(0, 0, count + 1, count)
        .to_host()
        .await?;
    let mut problem = Hessenberg::new();
    for j in 0..count {
        let column =
            (0..=j).map(|i| Complex::new(found[(i, j)].re_im().0, found[(i, j)].re_im().1));
        if !problem.push(column.collect(), found[(j + 1, j)].re_im().0, epsilon) {
            break;
        }
    }
    let y = Vec::from_iter(problem.solve(epsilon).into_iter().map(narrow::<T>));
    let used = run.get(flexible.unwrap_or(basis)).block(0, 0, n, y.len());
    let mut x = (used * DeviceMatrix::from_slice(&device, y.len(), 1, &y)).into_inner();
    if flexible.is_none() {
        x = stage
            .weights()
            .map_or(x.clone(), |weights| x.cwise_div(weights).into_inner());
        x = stage.inverse.apply(&ranks, x).await?;
    }
    Ok((x, end))
}
