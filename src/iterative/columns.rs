//! A solve for several right-hand sides, each of which has a solve of its own.

use futures::{StreamExt, stream};

use super::progress::Reporter;
use super::solution::{Solution, StopReason};
use crate::ranks::Ranks;
use crate::{Device, DeviceMatrix, Error, Result, Scalar};

/// Solves run side by side while they have no more unknowns than this together.
const UNKNOWNS_AT_ONCE: usize = 1 << 20;
const MOST_AT_ONCE: usize = 64;

/// Runs `solve` for each column of an x of this shape. If some miss their tolerance, the error is that of the first,
/// and has all columns.
pub(super) async fn solve_each<T: Scalar, F: Future<Output = Result<Solution<T>>>>(
    device: &Device,
    (n, count): (usize, usize),
    ranks: &Ranks,
    reporter: Reporter,
    solve: impl Fn(usize) -> F,
) -> Result<Solution<T>> {
    let most = if ranks.0.is_some() { 1 } else { MOST_AT_ONCE };
    let at_once = (UNKNOWNS_AT_ONCE / n.max(1)).clamp(1, most);
    let mut outcomes = stream::iter(0..count)
        .map(|j| ranks.enter(|| solve(j)))
        .buffered(at_once)
        .enumerate();
    let x = DeviceMatrix::zeros(device, n, count).into_inner();
    let (mut whole, mut failure) = (
        Solution {
            x,
            iterations: 0,
            residual: 0.0,
            stop: StopReason::Converged,
        },
        None,
    );
    while let Some((j, outcome)) = outcomes.next().await {
        let named =
            |error: &Error| Error::new(error.kind(), format!("column {j}: {}", error.message()));
        let found = match outcome {
            Ok(found) => found,
            Err(error) => {
                failure.get_or_insert_with(|| named(&error));
                error
                    .solution::<T>()
                    .cloned()
                    .ok_or_else(|| named(&error))?
            }
        };
        whole.x.col_mut(j).assign(found.x);
        (whole.iterations, whole.residual) = (
            whole.iterations + found.iterations,
            whole.residual.max(found.residual),
        );
        if found.stop as u8 > whole.stop as u8 {
            whole.stop = found.stop;
        }
        reporter.report(whole.iterations, found.residual);
    }
    whole.x.ready().await?;
    match failure {
        None => Ok(whole),
        Some(error) => Err(error.with_partial(whole)),
    }
}
