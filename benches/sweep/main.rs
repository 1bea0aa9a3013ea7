//! Looks for cliffs, and for solves that the vendor's libraries do faster.
//!
//! `cargo bench --bench sweep -- [FILTER...] [--json FILE] [--list]` runs the series whose id
//! contains any filter. It needs a GPU and takes minutes, so a plain `cargo bench` leaves it out. The
//! exit status is 1 if a solve failed or was wrong.

#[path = "../common/mod.rs"]
mod common;
mod point;
mod series;

use std::process::ExitCode;

use linflow::Device;
use serde_json::json;

use common::Result;
use common::options::Options;
use common::vendor::Gpu;
use point::{Point, Times};

/// A time is a cliff if it has grown this much faster than the work since the point before.
const CLIFF: f64 = 1.5;

#[tokio::main]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        eprintln!("sweep: {error}");
        ExitCode::from(2)
    })
}

async fn run() -> Result<ExitCode> {
    let options = Options::from_env(("json", "FILE"))?;
    let all = options.select(series::all(), |series| &series.id)?;
    if all.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let device = Device::auto().await?;
    if !device.is_gpu() {
        println!("The sweep needs a GPU: {}", common::why_no_gpu(&device));
        return Ok(ExitCode::SUCCESS);
    }

    let gpu = Gpu::of(&device)?;
    let (mut rows, mut failed) = (Vec::new(), false);
    for series in all {
        println!("\n{}, on {device}; µs", series.id);
        println!("   orders   count   join_all      Batch     vendor");
        let mut before = None;
        for point in &series.points {
            print!("{:>9} {:>7} ", point.orders_text(), point.count);
            match (series.measure)(&device, &gpu, point).await {
                Ok(times) => {
                    println!("{times}  {}", remarks(point, times, before).join(", "));
                    rows.push(json!({
                        "id": series.id, "orders": point.orders, "count": point.count,
                        "join_us": times.join, "batch_us": times.batch, "vendor_us": times.vendor,
                    }));
                    before = Some((point, times));
                }
                Err(error) => {
                    println!("FAILED: {error}");
                    failed = true;
                }
            }
        }
        if let Some(path) = &options.own {
            let all = json!({"device": device.to_string(), "rows": rows});
            std::fs::write(path, format!("{all}\n"))
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    Ok(ExitCode::from(u8::from(failed)))
}

fn remarks(point: &Point, times: Times, before: Option<(&Point, Times)>) -> Vec<String> {
    let mut remarks = Vec::new();
    for (which, (name, time)) in times.ours().into_iter().enumerate() {
        if time > times.vendor {
            remarks.push(format!("{name} loses by {:.2}", time / times.vendor));
        }
        if let Some((last, last_times)) = before {
            let growth = time / last_times.ours()[which].1;
            if growth > CLIFF * f64::max(1.0, point.work() / last.work()) {
                remarks.push(format!("{name} has a cliff of {growth:.2}"));
            }
        }
    }
    remarks
}
