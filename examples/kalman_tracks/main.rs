//! A tracking service: thousands of tokio tasks, each with a Kalman filter and a deadline.
//!
//! `cargo run --release --example kalman_tracks -- [OPTIONS]`; `--help` lists the options.
//!
//! [`filter`] and [`track`] are written as for a single track. Their calls share launches.

#[allow(dead_code, reason = "it reads no files")]
#[allow(clippy::duplicate_mod, reason = "the tests hold several examples")]
#[path = "../common/mod.rs"]
mod common;
mod filter;
pub(crate) mod options;
mod peer;
pub(crate) mod plain;
pub(crate) mod report;
pub(crate) mod scenario;
pub(crate) mod track;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use linflow::Device;

use self::common::Result;
use self::filter::Model;
use self::options::{HELP, Load, Options};
use self::plain::PlainModel;
use self::report::Report;
use self::scenario::Script;
use self::track::History;

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<ExitCode> {
    let Some(options) = common::options(Options::parse, HELP)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let best = Device::auto().await?;
    let cpu = best.is_gpu().then(Device::cpu);
    let (devices, mut failed) = (Vec::from_iter([best].into_iter().chain(cpu)), false);
    let on_each = |load| devices.iter().map(move |device| (device, load));
    for (device, load) in options.loads.iter().flat_map(on_each) {
        let report = serve(device, load).await?;
        common::print(&match options.json {
            true => report.json(),
            false => report.text(),
        })?;
        if let Some(failure) = report.failure() {
            common::warn(&failure);
            failed = true;
        }
    }
    Ok(ExitCode::from(u8::from(failed)))
}

/// Runs all tracks on `device`, and checks each against a plain filter on the host.
pub(crate) async fn serve(device: &Device, load: &Load) -> Result<Report> {
    let plain = Arc::new(scenario::model(load.states));
    let model = Arc::new(Model::compile(device, &plain, load.tracks).await?);
    let script = |id| Arc::new(Script::new(&plain, id, load.updates));
    let scripts = Vec::from_iter((0..load.tracks).map(script));

    let (launches, start) = (device.stats().launches, Instant::now());
    let histories = follow_all(&model, &scripts, load.deadline).await?;
    let (time, launches) = (start.elapsed(), device.stats().launches - launches);

    let mut report = Report::new(device, load, &histories, time, launches);
    let all = Vec::from_iter(scripts.iter().map(Arc::as_ref));
    let threads = std::thread::available_parallelism()?.get();
    // One thread has only its share to do, or it would take far longer than the rest.
    let share = &all[..all.len().div_ceil(threads)];
    report.nalgebra = [(share, 1), (&all, threads)]
        .map(|(scripts, threads)| (threads, peer::updates_per_second(&plain, scripts, threads)));
    let check = |(script, history)| tokio::spawn(deviation(Arc::clone(&plain), script, history));
    report.deviations = try_join_all(scripts.into_iter().zip(histories).map(check)).await?;
    Ok(report)
}

async fn follow_all(
    model: &Arc<Model>,
    scripts: &[Arc<Script>],
    deadline: Duration,
) -> Result<Vec<History>> {
    let spawn = |script| {
        tokio::spawn(track::follow(
            Arc::clone(model),
            Arc::clone(script),
            deadline,
        ))
    };
    let ended = try_join_all(scripts.iter().map(spawn)).await?;
    Ok(ended.into_iter().collect::<linflow::Result<_>>()?)
}

async fn deviation(model: Arc<PlainModel>, script: Arc<Script>, history: History) -> f64 {
    plain::deviation(&model, &script, &history)
}
