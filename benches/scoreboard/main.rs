//! Measures linflow against its speed and memory goals.
//!
//! `cargo bench --bench scoreboard -- [FILTER...] [--json FILE] [--list]` runs the rows whose id
//! contains any filter. The exit status is 1 if a row failed or gave a wrong result, and 2 for bad
//! arguments. A row that is only short of its goal does not change it.

#[cfg(feature = "cuda")]
mod cg;
#[path = "../common/mod.rs"]
mod common;
mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
#[cfg(feature = "cuda")]
mod memory;
mod nonlinear;
mod programs;
mod report;
mod rows;
#[cfg_attr(
    not(feature = "cuda"),
    allow(dead_code, reason = "most of its rows need a GPU")
)]
mod sparse;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::time::Duration;

use futures::FutureExt;
use linflow::Device;

use common::Result;
use common::options::Options;
use report::Report;
use rows::{Outcome, Row, Work};

/// A row that takes longer than this has hung.
const ROW_LIMIT: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        eprintln!("scoreboard: {error}");
        ExitCode::from(2)
    })
}

async fn run() -> Result<ExitCode> {
    let options = Options::from_env(("json", "FILE"))?;
    let rows = options.select(rows::all(), |row| row.id)?;
    if rows.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }

    let device = Device::auto().await?;
    #[cfg(feature = "cuda")]
    let rig = device
        .is_gpu()
        .then(|| gpu::Rig::new(&device))
        .transpose()?;
    let mut report = Report::start(&device, options.own.map(Into::into))?;
    let mut left_out = Vec::new();
    for Row { id, work } in rows {
        let work = match work {
            Work::Cpu(start) => Some(start()),
            #[cfg(feature = "cuda")]
            Work::Gpu(start) => rig.as_ref().map(start),
            #[cfg(not(feature = "cuda"))]
            Work::NotBuilt => None,
        };
        match work {
            Some(work) => report.add(id, contain(work).await)?,
            None => left_out.push(id),
        }
    }
    if !left_out.is_empty() {
        let reason = common::why_no_gpu(&device);
        println!(
            "\nLeft out, for lack of a GPU ({reason}): {}",
            left_out.join(", ")
        );
    }
    Ok(report.finish())
}

/// Turns a panic or a hang into the failure of one row.
async fn contain(work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    match tokio::time::timeout(ROW_LIMIT, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err("it panicked".into()),
        Err(_) => Err(format!("it had not finished after {ROW_LIMIT:?}").into()),
    }
}
