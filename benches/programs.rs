//! Sweeps a Kalman update over its states and its problems, as a program and as its separate steps.
//!
//! `cargo bench --bench programs -- [FILTER...] [--counts N,N,...] [--list]` runs the series whose id contains any
//! filter, on the best device. The exit status is 1 if a program's result differs from its steps'.

#[path = "common/mod.rs"]
mod common;

use std::process::ExitCode;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, try_join_all};
use linflow::{Device, DeviceMatrix, Scalar};

use common::measure::Plan;
use common::options::Options;
use common::programs::{Kalman, KalmanProgram, check_within};
use common::{Result, timed};

const STATES: [usize; 12] = [2, 3, 4, 6, 8, 10, 12, 16, 24, 32, 48, 64];
const COUNTS: &str = "1,16,256,4096,65536";
/// The most problems that are also timed as separate calls, and the most elements in a batch of covariances on the CPU.
const MOST_CALLS: usize = 256;
const CPU_ELEMENTS: usize = 1 << 22;

const PLAN: Plan = Plan {
    first_uses: 2,
    blocks: 2,
    block_samples: 2,
    block_time: Duration::from_millis(2),
    pause: Duration::ZERO,
};

/// Times a series that has been compiled, for some counts.
type Series = Box<dyn FnOnce(Vec<usize>) -> LocalBoxFuture<'static, Result<()>>>;

#[tokio::main]
async fn main() -> ExitCode {
    run().await.map_or_else(
        |error| {
            eprintln!("programs: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn run() -> Result<()> {
    let options = Options::from_env(("counts", "N,N,..."))?;
    let counts = options
        .own
        .as_ref()
        .map_or(COUNTS.into(), |text| text.to_string_lossy());
    let counts = counts
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<usize>, _>>()?;
    let all = ["f32", "f64"]
        .into_iter()
        .flat_map(|name| STATES.map(|n| (format!("{name}/{n:02}"), n)));
    let chosen = options.select(all.collect(), |(id, _)| id)?;
    if chosen.is_empty() {
        return Ok(());
    }
    let device = Device::auto().await?;
    println!(
        "{device}; µs for a call on a batch, and for separate calls from the host to the host"
    );
    let compiled = chosen
        .into_iter()
        .map(|(id, n)| match id.starts_with("f32") {
            true => compile::<f32>(&device, id, n).boxed_local(),
            false => compile::<f64>(&device, id, n).boxed_local(),
        });
    for series in try_join_all(compiled).await? {
        series(counts.clone()).await?;
    }
    Ok(())
}

async fn compile<T: Scalar>(device: &Device, id: String, n: usize) -> Result<Series> {
    let model = Kalman::<T>::new(device, n);
    let update = model.compile().await?;
    let fits = move |count: &usize, is_gpu: bool| is_gpu || count * n * n <= CPU_ELEMENTS;
    Ok(Box::new(move |counts| {
        async move {
            println!(
                "\n{id}: {}\n   count      batch      steps  ratio      calls      steps  ratio",
                update.reason()
            );
            for count in counts
                .into_iter()
                .filter(|count| fits(count, update.device().is_gpu()))
            {
                measure(&model, &update, count).await?;
            }
            Ok(())
        }
        .boxed_local()
    }))
}

async fn measure<T: Scalar>(
    model: &Kalman<T>,
    update: &KalmanProgram<T>,
    count: usize,
) -> Result<()> {
    let [x, p, z] = model.tracks(count);
    let [_, found] = update.call_batch((&x, &p, &z)).into_inner();
    let [_, expected] = model.update_batch([&x, &p, &z]);
    let [found, expected] = [found, expected.into_inner()].map(|all| all.item(count - 1).to_host());
    check_within(
        found.await?.as_slice(),
        expected.await?.as_slice(),
        if size_of::<T>() == 4 { 2e-3 } else { 1e-10 },
    )?;

    let fused = async || {
        let (time, outcome) = timed(async || update.call_batch((&x, &p, &z)).await).await;
        Ok(outcome.map(|_| time)?)
    };
    let steps = async || {
        let (time, outcome) =
            timed(async || try_join_all(model.update_batch([&x, &p, &z])).await).await;
        Ok(outcome.map(|_| time)?)
    };
    let mut medians = vec![PLAN.compare(fused, steps).await?];
    if count <= MOST_CALLS {
        let track = try_join_all([&x, &p, &z].map(|all| all.item(0).to_host())).await?;
        let fused = async || {
            let calls = (0..count).map(|_| update.call_host((&track[0], &track[1], &track[2])));
            let (time, outcome) = timed(async || try_join_all(calls).await).await;
            Ok(outcome.map(|_| time)?)
        };
        let steps = async || {
            let calls = (0..count).flat_map(|_| {
                let upload = |k: usize| {
                    DeviceMatrix::from_slice(
                        update.device(),
                        track[k].nrows(),
                        track[k].ncols(),
                        track[k].as_slice(),
                    )
                };
                model
                    .update([&upload(0), &upload(1), &upload(2)])
                    .map(|result| result.to_host())
            });
            let (time, outcome) = timed(async || try_join_all(Vec::from_iter(calls)).await).await;
            Ok(outcome.map(|_| time)?)
        };
        medians.push(PLAN.compare(fused, steps).await?);
    }
    let columns = medians.iter().map(|times| {
        format!(
            " {:>10.1} {:>10.1} {:>6.2}",
            times.ours_us,
            times.baseline_us,
            times.ratio()
        )
    });
    println!("{count:>8}{}", String::from_iter(columns));
    Ok(())
}
