//! Element-wise maps against a copy, and the nonlinear examples against their plain twins.

#![cfg_attr(
    not(feature = "cuda"),
    allow(dead_code, reason = "some rows need a GPU")
)]

#[allow(dead_code, clippy::duplicate_mod, reason = "it is a whole example")]
#[path = "../../examples/bundle_adjust/main.rs"]
mod bundle_adjust;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/ekf.rs"]
mod ekf;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/ilqr/main.rs"]
mod ilqr;
#[allow(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/peaks.rs"]
mod peaks;

use std::fs::File;
use std::io::BufReader;

use linflow::Device;
use rayon::prelude::*;

use self::bundle_adjust::adjust::{Settings, Step, adjust};
use self::bundle_adjust::bal::reader;
use self::bundle_adjust::cameras::Solver;
use crate::common::adjustment::{LADYBUG, path_in};
use crate::common::measure::{Medians, Plan};
use crate::common::{Result, SpotChecks, timed};
use crate::programs::{Threads, baseline};
use crate::rows::Outcome;

/// For baselines whose samples take a tenth of a second or more.
const SHORT_PLAN: Plan = Plan {
    first_uses: 1,
    blocks: 1,
    ..Plan::DEFAULT
};

/// Huber's weights of so many residuals.
#[cfg(feature = "cuda")]
pub async fn map(rig: &crate::gpu::Rig, len: usize) -> Result<Medians> {
    let residuals =
        linflow::DeviceMatrix::from_fn(&rig.device, len, 1, |i, _| (i % 17) as f64 - 8.0).await?;
    let ours = async || {
        let weigh = async || {
            residuals
                .cwise_map(|r| r.abs().gt(2.0).select(2.0 / r.abs(), 1.0))
                .await
        };
        let (time, weights) = timed(weigh).await;
        let first = weights?.block(0, 0, 9, 1).to_host().await?;
        crate::common::programs::check(&[first[(0, 0)], first[(8, 0)]], &[0.25, 1.0])?;
        Ok(time)
    };
    let baseline = crate::common::vendor::copy(&rig.gpu, len)?;
    Plan::DEFAULT.compare(ours, baseline).await
}

fn require_within(what: &str, found: f64, bound: f64) -> Result<()> {
    match found <= bound {
        true => Ok(()),
        false => Err(format!("{what} is {found}, and the bound is {bound}").into()),
    }
}

/// One step of the filter, for so many targets.
pub async fn filters(device: &Device, count: usize) -> Result<Medians> {
    let (filter, targets, mut checks) = (
        ekf::compile(device).await?,
        ekf::targets(count),
        SpotChecks::default(),
    );
    let batches = ekf::upload(device, &targets);
    let ours = async || {
        let (time, results) = timed(async || filter.call_batch(batches.each_ref()).await).await;
        let results = results?;
        if checks.due() {
            require_within(
                "the deviation",
                ekf::deviation(&results, &targets).await?,
                1e-6,
            )?;
        }
        Ok(time)
    };
    Plan::DEFAULT
        .compare(ours, baseline(&targets, Threads::All, ekf::plain))
        .await
}

pub async fn plans(device: &Device, count: usize) -> Result<Medians> {
    let (planner, starts, mut checks) = (
        ilqr::planner::compile(device).await?,
        ilqr::starts(device, count),
        SpotChecks::default(),
    );
    let ours = async || {
        let (time, results) = timed(async || planner.call_batch(&starts).await).await;
        let (_, costs) = results?;
        if checks.due() {
            require_within("the deviation", ilqr::deviation(&costs).await?, 1e-9)?;
        }
        Ok(time)
    };
    let states = Vec::from_iter(
        (0..count).map(|k| ilqr::plain::State::from_fn(|i, _| ilqr::model::start(k, i))),
    );
    let plan = Plan {
        blocks: 2,
        ..SHORT_PLAN
    };
    plan.compare(ours, baseline(&states, Threads::All, ilqr::plain::plan))
        .await
}

/// Fits so many Gaussian peaks. The mean error in x must be within 1% of the plain loop's.
pub async fn fits(device: Device, count: usize) -> Result<Medians> {
    let all: Vec<_> = (0..count).into_par_iter().map(peaks::peak).collect();
    let (fit, [starts, samples]) = (peaks::compile(&device).await?, peaks::upload(&device, &all));
    let plain: Vec<_> = all
        .par_iter()
        .map(|peak| peaks::fit_plainly(peak)[1])
        .collect();
    let (bound, mut checks) = (
        1.01 * peaks::mean_error(&plain, &all),
        SpotChecks::default(),
    );
    let ours = async || {
        let (time, fits) = timed(async || fit.call_batch(&starts, &samples).await).await;
        let fits = fits?;
        if checks.due() {
            require_within(
                "the mean error in x",
                peaks::error_of(&fits, &all).await?,
                bound,
            )?;
        }
        Ok(time)
    };
    let plan = Plan {
        blocks: 2,
        ..SHORT_PLAN
    };
    plan.compare(ours, baseline(&all, Threads::All, peaks::fit_plainly))
        .await
}

/// Takes the steps that bring Ladybug to this `cost`. The baseline is the same on the CPU back end.
pub async fn ladybug(device: &Device, cost: f64, goal_us: f64) -> Result<Outcome> {
    let Some(data) = path_in("LINFLOW_DATA") else {
        return Ok(Outcome::Skipped(
            "set LINFLOW_DATA to the data folder".into(),
        ));
    };
    let text = |error: Box<dyn std::error::Error>| error.to_string();
    let bundle = reader::read(BufReader::new(File::open(data.join("bal").join(LADYBUG))?))
        .map_err(|error| error.to_string())?;
    let sampler = async |device: &Device| -> Result<_> {
        let (model, bundle) = (bundle_adjust::residuals::compile(device).await?, &bundle);
        let mut settings = Settings {
            solver: Solver::suited_to(bundle),
            max_steps: 200,
        };
        let mut needed = settings.max_steps;
        let mut note = |step: &Step| {
            needed = if step.cost <= cost {
                needed.min(step.number)
            } else {
                needed
            };
            Ok(())
        };
        adjust(&model, bundle, settings, &mut note)
            .await
            .map_err(text)?;
        settings.max_steps = needed;
        Ok(async move || {
            let (time, outcome) =
                timed(async || adjust(&model, bundle, settings, &mut |_| Ok(())).await).await;
            require_within("the cost", outcome.map_err(text)?.final_cost, cost).map(|()| time)
        })
    };
    let medians = SHORT_PLAN
        .compare(sampler(device).await?, sampler(&Device::cpu()).await?)
        .await?;
    Ok(Outcome::Time { medians, goal_us })
}
