//! Solves a bundle adjustment problem by Levenberg-Marquardt, with all of its algebra on the device.
//!
//! `cargo run --release --example bundle_adjust -- [FILE[.gz|.bz2]] [OPTIONS]`; `--help` lists the
//! options.
//!
//! [`adjust`] takes or rejects steps, [`schur`] computes one, and [`residuals`] has the camera model.

pub(crate) mod adjust;
#[allow(dead_code, reason = "the benchmarks use the rest")]
#[path = "../common/bal/mod.rs"]
pub(crate) mod bal;
pub(crate) mod cameras;
#[allow(clippy::duplicate_mod, reason = "the tests hold several examples")]
#[path = "../common/mod.rs"]
mod common;
pub(crate) mod options;
mod ply;
pub(crate) mod report;
pub(crate) mod residuals;
pub(crate) mod schur;
pub(crate) mod structure;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use linflow::Device;

use self::adjust::{Settings, Unfit, adjust};
use self::bal::{Bundle, reader, scene};
use self::common::output::Output;
use self::common::{Result, about};
use self::options::{HELP, Options};
use self::report::Report;
use self::structure::Model;

/// So many steps use every kernel, and as much memory as a whole solve.
const WARM_UP_STEPS: usize = 3;

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<ExitCode> {
    let Some(options) = common::options(Options::parse, HELP)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut log = |line: String| match options.json {
        true => Ok(()),
        false => common::print(&line),
    };
    let report = solve(&Device::auto().await?, &options, &mut log).await?;
    common::print(&match options.json {
        true => report.json(),
        false => report.text(),
    })?;
    let failure = report.failure();
    failure.iter().for_each(|failure| common::warn(failure));
    Ok(ExitCode::from(u8::from(failure.is_some())))
}

/// Reads or makes the problem, solves it, and writes the result. `log` gets the lines of progress.
pub(crate) async fn solve(
    device: &Device,
    options: &Options,
    log: &mut dyn FnMut(String) -> Result<()>,
) -> Result<Report> {
    let bundle = match &options.file {
        Some(path) => about(path, common::open(path).and_then(reader::read))?,
        None => scene::make(options.cameras, options.points, 0),
    };
    let out = (options.ply.as_ref()).map(|path| Output::new(path, &options.file));
    let out = out.transpose()?;
    let about_file = |error: Box<dyn Error>| match &options.file {
        Some(path) if error.is::<Unfit>() => format!("{}: {error}", path.display()).into(),
        _ => error,
    };
    let settings = Settings {
        solver: options
            .solver
            .unwrap_or(cameras::Solver::suited_to(&bundle)),
        max_steps: options.max_steps,
    };
    log(format!("Device: {}", common::describe(device)))?;
    log(report::heading(&bundle, settings.solver))?;
    let model = residuals::compile(device).await?;
    if device.is_gpu() {
        let seconds = warm_up(&model, &bundle, settings)
            .await
            .map_err(about_file)?;
        log(format!(
            "Warm-up, which compiles the kernels: {seconds:.2} s"
        ))?;
    }

    let mut times = Vec::new();
    let outcome = loop {
        let start = Instant::now();
        let mut show = |step: &_| match times.is_empty() {
            true => log(report::step(step)),
            false => Ok(()),
        };
        let outcome = adjust(&model, &bundle, settings, &mut show)
            .await
            .map_err(about_file)?;
        times.push(start.elapsed().as_secs_f64());
        if times.len() >= options.repeat {
            break outcome;
        }
    };
    if let Some(out) = out {
        out.write(|file| Ok(ply::write(file, &outcome.cameras, &outcome.points)?))?;
    }
    Ok(Report::new(device, &bundle, outcome, times))
}

/// Takes a few steps and discards them. Gives the seconds that took.
async fn warm_up(model: &Model, bundle: &Bundle, settings: Settings) -> Result<f64> {
    let (start, max_steps) = (Instant::now(), WARM_UP_STEPS.min(settings.max_steps));
    let settings = Settings {
        max_steps,
        ..settings
    };
    adjust(model, bundle, settings, &mut |_| Ok(())).await?;
    Ok(start.elapsed().as_secs_f64())
}
