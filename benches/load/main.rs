//! How a device behaves in a service: under load, cancellation and idleness.
//!
//! `cargo bench --bench load -- [FILTER...] [--seconds N] [--list]` runs the parts whose name contains
//! any filter, on `Device::auto`. They take minutes, so a plain `cargo bench` leaves them out. It fails
//! if an answer is wrong or a goal is missed.

mod full;
mod latency;
mod models;
#[path = "../common/options.rs"]
mod options;
mod scaling;
mod sharing;
mod soak;
mod usage;
mod varied;
mod work;

use std::process::ExitCode;
use std::time::Duration;

use lexopt::prelude::*;
use linflow::Device;
use tokio::runtime::{Builder, Runtime};

use options::Options;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

const PARTS: [&str; 8] = [
    "ticker",
    "beside-svd",
    "varied",
    "soak",
    "idle",
    "sharing",
    "scaling",
    "full",
];

/// Prints figures beside their goals, and remembers whether all were met.
#[derive(Default)]
struct Board {
    missed: bool,
}

impl Board {
    fn show(&mut self, what: &str, figure: &str, goal: &str, met: bool) {
        let verdict = if met { "holds" } else { "MISSED" };
        println!("{what:<44} {figure:<44} {goal:<22} {verdict}");
        self.missed |= !met;
    }
}

fn main() -> ExitCode {
    match run() {
        Ok(Board { missed }) => ExitCode::from(u8::from(missed)),
        Err(error) => {
            eprintln!("load: {error}");
            ExitCode::from(2)
        }
    }
}

fn run() -> Result<Board> {
    let options = Options::from_env(("seconds", "N"))?;
    let parts = options.select(PARTS.into(), |part| part)?;
    let seconds = (options.own.map(|seconds| seconds.parse()).transpose()?).unwrap_or(180);
    let wanted = |part| parts.contains(&part);
    let mut board = Board::default();
    if parts.is_empty() {
        return Ok(board);
    }
    // It comes first, to see the cold start.
    if wanted("ticker") {
        let one_thread = Builder::new_current_thread().enable_time().build()?;
        one_thread.block_on(latency::ticker(&mut board))?;
    }
    Runtime::new()?.block_on(async {
        let device = Device::auto().await?;
        println!("on {device}");
        if wanted("beside-svd") {
            latency::beside_svd(&device, &mut board).await?;
        }
        if wanted("varied") {
            varied::run(&device).await?;
        }
        if wanted("soak") {
            soak::run(&device, Duration::from_secs(seconds), &mut board).await?;
        }
        if wanted("idle") {
            sharing::idle(&device, &mut board).await?;
        }
        if wanted("sharing") {
            sharing::busy(&device, &mut board).await?;
        }
        if wanted("scaling") {
            scaling::run(&mut board).await?;
        }
        if wanted("full") && device.is_gpu() {
            full::run(&mut board).await?;
        }
        Ok(board)
    })
}
