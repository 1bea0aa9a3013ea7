//! A cycle of any method, with any operator.
//!
//! The method solves for a correction, from a residual of norm one, so the scale of b is no concern
//! of its own.

use super::cycle::{Cycle, End, Goal};
use super::method::Method;
use super::methods::{bicgstab, cg, gmres, lsqr, minres};
use super::stage::Stage;
use super::system::{Checked, System};
use super::vectors::weighed;
use crate::base::scalar::narrow;
use crate::{DeviceMatrix, Result, Scalar};

/// Runs one cycle from `guess`. `idle` counts the cycles just before that gained nothing. `keeps_best` is for
/// [conjugate gradients](cg::run).
pub(super) async fn cycle<T: Scalar>(
    system: &mut System<T>,
    stage: &Stage<T>,
    guess: Option<DeviceMatrix<T>>,
    mut goal: Goal,
    (idle, keeps_best): (usize, bool),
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
        Some(_) => narrow::<T>(system.ranks.norm(&weighted).await?),
        None => narrow(start.residual * b_norm),
    };
    // Methods that need the matrix self-adjoint weigh only their norms.
    let unit = (if method.is_self_adjoint() {
        &r
    } else {
        &weighted
    } / norm)
        .into_inner();
    drop((r, weighted));
    let excess = stage.weights().map_or(start.excess, |_| 1.0);
    let cycle = Cycle::new(system, stage, (scale, excess), goal);
    let (correction, end) = match method {
        Method::Cg => cg::run(cycle, unit, keeps_best).await?,
        Method::Minres => minres::run(cycle, unit).await?,
        Method::BiCgStab => bicgstab::run(cycle, unit, idle).await?,
        Method::Gmres { restart } => gmres::run(cycle, unit, restart).await?,
        Method::Lsqr => {
            let (correction, end, a_norm) = lsqr::run(cycle, unit).await?;
            if stage.is_as_checked(system) {
                system.a_norm = a_norm;
            }
            (correction, end)
        }
    };
    let correction = weighed(stage.columns.as_ref(), &correction);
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
