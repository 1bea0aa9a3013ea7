//! Programs against nalgebra with static sizes.

#![cfg_attr(
    not(feature = "cuda"),
    allow(dead_code, reason = "some rows need a GPU")
)]

use std::hint::black_box;
use std::time::SystemTime;

use futures::future::try_join_all;
use linflow::{Batch, Device};
use rayon::prelude::*;

use crate::common::measure::{Medians, Plan};
use crate::common::programs::{
    HORIZON, INPUTS, Kalman, KalmanProgram, PLANT, PlainKalman, STATES, Track, check,
    plain_riccati, plant, riccati, track,
};
use crate::common::{Result, Sampler, timed};
use crate::rows::Outcome;

const TASKS: usize = 1024;
/// The calls that each task makes in one sample.
const ROUNDS: usize = 64;

/// Where a task keeps its filter.
#[derive(Clone, Copy)]
pub enum Calls {
    Host,
    /// On the device, from which the state comes to the host after each call.
    Device,
}

/// The threads of a baseline.
#[derive(Clone, Copy)]
pub enum Threads {
    One,
    All,
}

/// Times `solve` on each of the `problems`, with results that are already allocated.
pub fn baseline<P: Sync, R: Clone + Send>(
    problems: &[P],
    threads: Threads,
    solve: impl Fn(&P) -> R + Sync,
) -> impl Sampler {
    let mut results = vec![solve(&problems[0]); problems.len()];
    async move || {
        let each = |(result, problem): (&mut R, &P)| *result = solve(black_box(problem));
        let (time, ()) = timed(async || match threads {
            Threads::One => results.iter_mut().zip(problems).for_each(each),
            Threads::All => results.par_iter_mut().zip(problems).for_each(each),
        })
        .await;
        black_box(&results);
        Ok(time)
    }
}

/// The times for one call, of samples with so many.
fn for_each_call(whole: Medians, ours: usize, baseline: usize) -> Medians {
    Medians {
        ours_us: whole.ours_us / ours as f64,
        baseline_us: whole.baseline_us / baseline as f64,
    }
}

/// Updates a track [`ROUNDS`] times, and gives its state.
async fn follow(
    update: KalmanProgram<f64>,
    (x, p, z): Track,
    calls: Calls,
) -> linflow::Result<Vec<f64>> {
    let (first, z) = ((x.as_slice(), p.as_slice(), z.as_slice()), z.as_slice());
    match calls {
        Calls::Host => {
            let [mut x, mut p] = update.call_host(first).await?;
            for _ in 1..ROUNDS {
                [x, p] = update.call_host((&x, &p, z)).await?;
            }
            Ok(x.into_vec())
        }
        Calls::Device => {
            let [mut x, mut p] = update.call(first).into_inner();
            for _ in 1..ROUNDS {
                x.to_host().await?;
                [x, p] = update.call((&x, &p, z)).into_inner();
            }
            Ok(x.to_host().await?.into_vec())
        }
    }
}

/// The time for each update when [`TASKS`] tasks loop over one each.
pub async fn kalman_tasks(device: Device, calls: Calls, threads: Threads) -> Result<Medians> {
    let (update, plain) = (
        Kalman::new(&device, STATES).compile().await?,
        PlainKalman::new(),
    );
    let tracks = Vec::from_iter((0..TASKS).map(track));
    let follow_plainly = |&track: &Track| {
        let step = |track: Track, _| {
            let (x, p) = plain.update(&track);
            (x, p, track.2)
        };
        (0..ROUNDS).fold(track, step).0
    };
    let expected = Vec::from_iter(tracks.iter().map(follow_plainly));
    let ours = async || {
        let tasks = tracks
            .iter()
            .map(|&track| tokio::spawn(follow(update.clone(), track, calls)));
        let (time, states) = timed(async || try_join_all(tasks).await).await;
        for (found, expected) in states?.into_iter().zip(&expected) {
            check(&found?, expected.as_slice())?;
        }
        Ok(time)
    };
    let count = if matches!(threads, Threads::One) {
        TASKS / 8
    } else {
        TASKS
    };
    let whole = Plan::DEFAULT
        .compare(ours, baseline(&tracks[..count], threads, follow_plainly))
        .await?;
    Ok(for_each_call(whole, TASKS * ROUNDS, count * ROUNDS))
}

/// One update, from the host to the host.
pub async fn kalman_alone(device: &Device) -> Result<Medians> {
    let (update, plain) = (
        Kalman::new(device, STATES).compile().await?,
        PlainKalman::new(),
    );
    let tracks @ [(x, p, z), ..] = [track(0); 64];
    let ours = async || {
        let (time, found) = timed(async || {
            update
                .call_host((x.as_slice(), p.as_slice(), z.as_slice()))
                .await
        })
        .await;
        check(found?[1].as_slice(), plain.update(&tracks[0]).1.as_slice())?;
        Ok(time)
    };
    let whole = Plan::DEFAULT
        .compare(
            ours,
            baseline(&tracks, Threads::One, |track| plain.update(track)),
        )
        .await?;
    Ok(for_each_call(whole, 1, tracks.len()))
}

pub async fn kalman_batch(device: Device, count: usize) -> Result<Medians> {
    let (model, plain) = (Kalman::<f64>::new(&device, STATES), PlainKalman::new());
    let (update, [x, p, z]) = (model.compile().await?, model.tracks(count));
    let tracks = Vec::from_iter((0..count).map(track));
    let ours = async || {
        let (time, found) = timed(async || update.call_batch((&x, &p, &z)).await).await;
        let ([x, p], expected) = (found?, plain.update(&tracks[count - 1]));
        check(
            x.item(count - 1).to_host().await?.as_slice(),
            expected.0.as_slice(),
        )?;
        check(
            p.item(count - 1).to_host().await?.as_slice(),
            expected.1.as_slice(),
        )?;
        Ok(time)
    };
    Plan::DEFAULT
        .compare(
            ours,
            baseline(&tracks, Threads::All, |track| plain.update(track)),
        )
        .await
}

/// The time for each pass when [`TASKS`] tasks loop over one each.
pub async fn riccati_tasks(device: &Device) -> Result<Medians> {
    let (pass, plants) = (
        riccati(device, HORIZON).await?,
        Vec::from_iter((0..TASKS).map(plant)),
    );
    let expected = Vec::from_iter(plants.iter().map(plain_riccati));
    let ours = async || {
        let tasks = plants.iter().map(|&(a, b)| {
            let pass = pass.clone();
            tokio::spawn(async move {
                for _ in 1..ROUNDS {
                    pass.call_host([a.as_slice(), b.as_slice()]).await?;
                }
                pass.call_host([a.as_slice(), b.as_slice()]).await
            })
        });
        let (time, gains) = timed(async || try_join_all(tasks).await).await;
        for (found, expected) in gains?.into_iter().zip(&expected) {
            check(found?.as_slice(), expected.as_slice())?;
        }
        Ok(time)
    };
    let whole = Plan::DEFAULT
        .compare(ours, baseline(&plants, Threads::All, plain_riccati))
        .await?;
    Ok(for_each_call(whole, TASKS * ROUNDS, TASKS))
}

pub async fn riccati_batch(device: Device, count: usize) -> Result<Medians> {
    let (pass, plants) = (
        riccati(&device, HORIZON).await?,
        Vec::from_iter((0..count).map(plant)),
    );
    let [a, b] = [(STATES, PLANT[0]), (INPUTS, PLANT[1])]
        .map(|(cols, element)| Batch::from_fn(&device, count, STATES, cols, element));
    let expected = plain_riccati(&plants[count - 1]);
    let ours = async || {
        let (time, gains) = timed(async || pass.call_batch([&a, &b]).await).await;
        check(
            gains?.item(count - 1).to_host().await?.as_slice(),
            expected.as_slice(),
        )?;
        Ok(time)
    };
    // The baseline's largest samples take a quarter of a second.
    let plan = Plan {
        first_uses: 2,
        blocks: if count > 4096 { 2 } else { 6 },
        ..Plan::DEFAULT
    };
    plan.compare(ours, baseline(&plants, Threads::All, plain_riccati))
        .await
}

/// The median of three compilations. Each has a number of steps that is unlikely to be in any cache.
pub async fn compile_riccati(device: &Device, limit: f64) -> Result<Outcome> {
    let mut times = Vec::new();
    for _ in 0..3 {
        let steps = 1000 + SystemTime::UNIX_EPOCH.elapsed()?.subsec_micros() as usize;
        let (time, program) = timed(async || riccati(device, steps).await).await;
        times.push(program.map(|_| time)?);
    }
    times.sort();
    let (used, unit) = (times[1].as_secs_f64() * 1e6, "µs");
    Ok(Outcome::Budget { used, limit, unit })
}
