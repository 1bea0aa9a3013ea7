//! Levenberg-Marquardt: takes or rejects steps, and sets their damping.
//!
//! All that the host reads of a step is two numbers, for which it waits once.

use std::fmt;

use futures::future::try_join;
use linflow::{Batch, Device, ErrorKind};

use super::bal::Bundle;
use super::bal::camera::{Camera, Point, project};
use super::cameras::Solver;
use super::common::Result;
use super::residuals::Estimate;
use super::schur::Normal;
use super::structure::{Model, Structure};

/// A step that lowers the cost by less than this fraction is the last.
const TOLERANCE: f64 = 1e-6;
const FIRST_DAMPING: f64 = 1e-4;
const LEAST_DAMPING: f64 = 1e-16;
const MOST_DAMPING: f64 = 1e32;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub solver: Solver,
    pub max_steps: usize,
}

/// Step 0 stands for the initial guess.
#[derive(Clone, Debug)]
pub struct Step {
    pub number: usize,
    /// After the step.
    pub cost: f64,
    pub damping: f64,
    /// Why it was not taken.
    pub rejection: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Converged,
    StepLimit,
    /// No damping gave a step that could be taken. This is why the last could not.
    Stuck(String),
}

#[derive(Debug)]
pub struct Outcome {
    pub cameras: Vec<Camera>,
    pub points: Vec<Point>,
    pub initial_cost: f64,
    pub final_cost: f64,
    /// Rejected ones included.
    pub steps: usize,
    pub stop: Stop,
}

pub async fn adjust(
    model: &Model,
    bundle: &Bundle,
    settings: Settings,
    show: &mut dyn FnMut(&Step) -> Result<()>,
) -> Result<Outcome> {
    let (device, structure) = (
        model.device(),
        Structure::new(model, bundle, settings.solver)?,
    );
    let (cameras, points) = (
        upload(device, &bundle.cameras),
        upload(device, &bundle.points),
    );
    let mut estimate = Estimate::new(&structure, cameras, points);
    let mut normal = Normal::new(&structure, &estimate);
    let initial_cost = estimate.cost().await?;
    if !initial_cost.is_finite() {
        return Err(Unfit(why_not_finite(bundle)).into());
    }
    let (mut cost, mut steps, mut damping, mut growth) = (initial_cost, 0, FIRST_DAMPING, 2.0);
    show(&Step {
        number: 0,
        cost,
        damping,
        rejection: None,
    })?;

    let mut stop = (cost == 0.0).then_some(Stop::Converged);
    while stop.is_none() && steps < settings.max_steps {
        steps += 1;
        let attempt = async {
            let trial = normal.step(&structure, &estimate, damping).await?;
            let (cost, predicted) = try_join(trial.cost.clone(), trial.predicted.clone()).await?;
            linflow::Result::Ok((trial, cost, predicted))
        };
        let (attempt, used) = (attempt.await, damping);
        let rejection = match attempt {
            Ok((trial, next_cost, predicted)) if next_cost < cost && predicted > 0.0 => {
                // Nielsen's rule: the better the model foretold the gain, the less damping.
                let ratio = (cost - next_cost) / predicted;
                damping *= (1.0 - (2.0 * ratio - 1.0).powi(3)).max(1.0 / 3.0);
                (damping, growth) = (damping.max(LEAST_DAMPING), 2.0);
                if cost - next_cost < TOLERANCE * cost || next_cost == 0.0 {
                    stop = Some(Stop::Converged);
                }
                (estimate, normal, cost) = (trial.estimate, trial.normal, next_cost);
                None
            }
            Ok((_, next_cost, _)) if !next_cost.is_finite() => {
                Some("the cost is not finite".into())
            }
            Ok((_, next_cost, predicted)) => {
                if predicted.abs() <= f64::EPSILON * cost {
                    stop = Some(Stop::Converged);
                }
                Some(format!("the cost would be {next_cost:.6e}"))
            }
            Err(error) => Some(numerical(error)?.into()),
        };
        if let Some(cause) = &rejection {
            (damping, growth) = (damping * growth, 2.0 * growth);
            if damping > MOST_DAMPING {
                stop.get_or_insert_with(|| Stop::Stuck(String::clone(cause)));
            }
        }
        show(&Step {
            number: steps,
            cost,
            damping: used,
            rejection,
        })?;
    }

    let (cameras, points) = try_join(estimate.cameras.to_host(), estimate.points.to_host()).await?;
    Ok(Outcome {
        cameras: cameras.as_slice().as_chunks().0.to_vec(),
        points: points.as_slice().as_chunks().0.to_vec(),
        initial_cost,
        final_cost: cost,
        steps,
        stop: stop.unwrap_or(Stop::StepLimit),
    })
}

pub fn upload<const N: usize>(device: &Device, items: &[[f64; N]]) -> Batch<f64> {
    Batch::from_slice(device, items.len(), N, 1, items.as_flattened()).into()
}

/// The cause of a failure that more damping may mend. Any other stays an error.
fn numerical(error: linflow::Error) -> linflow::Result<&'static str> {
    match error.kind() {
        ErrorKind::NotPositiveDefinite { .. }
        | ErrorKind::Singular { .. }
        | ErrorKind::Breakdown => Ok("the system is not positive definite"),
        ErrorKind::NotFinite => Ok("the system is not finite"),
        _ => Err(error),
    }
}

/// Why a problem that is well formed cannot be started.
#[derive(Debug)]
pub struct Unfit(String);

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unfit {}

fn why_not_finite(bundle: &Bundle) -> String {
    let culprit = bundle.observations.iter().find(|seen| {
        let pixel = project(&bundle.cameras[seen.camera], &bundle.points[seen.point]);
        !pixel.iter().all(|coordinate| coordinate.is_finite())
    });
    match culprit {
        Some(seen) => format!(
            "the initial cost is not finite: camera {} cannot project point {}, whose depth is zero or whose numbers overflow",
            seen.camera, seen.point
        ),
        None => "the initial cost is not finite: the squared errors overflow".into(),
    }
}
