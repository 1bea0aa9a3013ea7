//! Plans the flights of thousands of quadrotors by iLQR, in one call, and checks the costs against plain code.
//!
//! [`model`] states the task, [`planner`] has the program, and [`plain`] the same with nalgebra.

pub(crate) mod model;
pub(crate) mod plain;
pub(crate) mod planner;

use std::time::Instant;

use linflow::{Batch, Device, Result};

use self::model::{STATES, start};
use self::plain::State;

pub(crate) fn starts(device: &Device, robots: usize) -> Batch<f64> {
    Batch::from_fn(device, robots, STATES, 1, |k, i, _| start(k, i)).into()
}

/// The mean relative difference between some `costs` and those of the plain planner, for up to 64 robots.
pub(crate) async fn deviation(costs: &Batch<f64>) -> Result<f64> {
    let (costs, mut sum) = (costs.to_host().await?, 0.0);
    let sample = (0..costs.len()).step_by(costs.len().div_ceil(64));
    for k in sample.clone() {
        sum +=
            (costs.get(k)?[0] / plain::plan(&State::from_fn(|i, _| start(k, i))).cost - 1.0).abs();
    }
    Ok(sum / sample.len() as f64)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (device, robots) = (Device::auto().await?, 2048);
    let (planner, starts) = (planner::compile(&device).await?, starts(&device, robots));
    let clock = Instant::now();
    let (_inputs, costs) = planner.call_batch(&starts).await?;
    let (time, deviation) = (clock.elapsed(), deviation(&costs).await?);
    println!(
        "{device}: {robots} plans in {time:.1?}, whose costs differ from nalgebra's by {deviation:.1e}\n{}",
        planner.reason()
    );
    assert!(deviation < 1e-9);
    Ok(())
}
