//! A cycle of any method, with any operator.
//!
//! The method solves for a correction, from a residual of norm one, so the scale of b is no concern
//! of its own. It awaits once an iteration.

use super::cycle::{Cycle, End, Goal};
use super::method::Method;
use super::stage::Stage;
use super::system::{Checked, System};
use super::vectors::{narrow, real, weighed};
use super::{bicgstab, cg, gmres, lsqr};
use crate::{DeviceMatrix, Result, Scalar};

/// Runs one cycle from `guess`. `idle` counts the cycles just before that gained nothing.
pub(super) async fn cycle<T: Scalar>(
    system: &mut System<T>,
    stage: &Stage<T>,
    guess: Option<DeviceMatrix<T>>,
    mut goal: Goal,
    idle: usize,
) -> Result<(Checked<T>, End)> {
    let [b_norm, _] = system.norms_of_b().await?;
    let x = guess
        .filter(|_| b_norm != 0.0)
        .unwrap_or_else(|| system.zeros());
    let (start, r) = system.check(x).await?;
    let (method, scale) = (system.method, stage.residual(&start));
    if stage.seeks_least_squares() && scale <= goal.target {
        goal.target = 0.0;
    }
    let is_level = stage.weights().is_none() && system.scales.stiffness == 1.0;
    match scale {
        _ if !scale.is_finite() => return Ok((start, End::Breakdown)),
        _ if scale <= goal.target => return Ok((start, End::Reached)),
        _ if is_level && start.gradient <= goal.depth => return Ok((start, End::Flat)),
        _ if system.iterations >= system.max_iterations => return Ok((start, End::Limit)),
        _ => {}
    }
    let weighted = weighed(stage.weights(), &r);
    let norm = match stage.weights() {
        Some(_) => narrow::<T>(real(&weighted.norm()).await?),
        None => narrow(start.residual * b_norm),
    };
    // Conjugate gradients need the matrix self-adjoint, so they weigh only their norms.
    let r = (if method == Method::Cg { r } else { weighted } / norm).into_inner();
    let cycle = &mut Cycle {
        system,
        stage,
        scale,
        goal,
        excess: stage.weights().map_or(start.excess, |_| 1.0),
    };
    let (correction, end) = match method {
        Method::Cg => cg::run(cycle, r).await?,
        Method::BiCgStab => bicgstab::run(cycle, r, idle).await?,
        Method::Gmres { restart } => gmres::run(cycle, r, restart).await?,
        Method::Lsqr => lsqr::run(cycle, r).await?,
    };
    let correction = weighed(stage.scaled.columns.as_ref(), &correction);
    let x = (&start.x + correction * norm).into_inner();
    let (mut found, _) = system.check(x).await?;
    if !found.residual.is_finite() {
        return Ok((start, End::Breakdown));
    }
    if end == End::Flat && stage.is_as_checked(system) {
        found.depth = lsqr::depth(system, goal);
    }
    system.reporter.report(system.iterations, found.residual);
    Ok((found, end))
}
