//! Times work of mixed kinds and sizes, by which the runtime's latency mechanisms are judged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use linflow::{Device, DeviceMatrix, Llt, Side};

use crate::Result;
use crate::work::{Mixture, check, matrix, solve};

/// How long each kind of work is sampled.
const SAMPLING: Duration = Duration::from_millis(25);
const ROUNDS: usize = 9;
/// The kinds in the [`Mixture`] that take microseconds.
const SHORT: [usize; 4] = [0, 2, 3, 13];

#[derive(Clone, Copy, Debug)]
enum Work {
    /// Small problems of mixed kinds and sizes, one at a time.
    Serial,
    /// 64 of those under `join_all`.
    Joined,
    /// 256 tasks, each with four of those in turn.
    Tasks,
    /// 128 tasks with every kind of work.
    Service,
    /// 10,000 small solves under `join_all`.
    Burst,
    /// A loop of small products and sums that awaits one scalar in each step.
    Steps,
    /// 64 such loops of mixed sizes under `join_all`.
    Loops,
    /// Cholesky solves of orders 1,000 to 2,000, one at a time.
    Large,
    /// Uploads of 2 to 12 MiB, one at a time.
    Uploads,
    /// Downloads of 5 to 12 MiB, one at a time.
    Downloads,
}

/// Prints the time of each kind of work. The kinds take turns, and the median round counts.
pub async fn run(device: &Device) -> Result<()> {
    let (mixture, mut times) = (
        Arc::new(Mixture::new(device).await?),
        Work::ALL.map(|_| Vec::new()),
    );
    for _ in 0..ROUNDS {
        for (work, times) in Work::ALL.into_iter().zip(&mut times) {
            times.push(work.time(device, &mixture).await?);
        }
    }
    for (work, mut times) in Work::ALL.into_iter().zip(times) {
        times.sort_unstable();
        println!(
            "{:<44} {:.1?}",
            format!("varied: {work:?}"),
            times[ROUNDS / 2]
        );
    }
    Ok(())
}

impl Work {
    const ALL: [Self; 10] = [
        Self::Serial,
        Self::Joined,
        Self::Tasks,
        Self::Service,
        Self::Burst,
        Self::Steps,
        Self::Loops,
        Self::Large,
        Self::Uploads,
        Self::Downloads,
    ];

    /// The median time, after a warm-up.
    async fn time(self, device: &Device, mixture: &Arc<Mixture>) -> Result<Duration> {
        self.sample(device, mixture).await?;
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.len() < 3 || start.elapsed() < SAMPLING {
            times.push(self.sample(device, mixture).await?);
        }
        times.sort_unstable();
        Ok(times[times.len() / 2])
    }

    async fn sample(self, device: &Device, mixture: &Arc<Mixture>) -> Result<Duration> {
        let size = |k: usize| 2 + k * 7 % 31;
        let small = |k: usize| mixture.run(SHORT[k % SHORT.len()], size(k), 1.0 + k as f64);
        let mut start = Instant::now();
        match self {
            Self::Serial => {
                for k in 0..16 {
                    small(k).await?;
                }
            }
            Self::Joined => _ = try_join_all((0..64).map(small)).await?,
            Self::Tasks | Self::Service => {
                let is_short = matches!(self, Self::Tasks);
                let task = |task: usize| {
                    let mixture = Arc::clone(mixture);
                    tokio::spawn(async move {
                        for k in task..task + if is_short { 4 } else { 1 } {
                            let kind = if is_short {
                                SHORT[k % 4]
                            } else {
                                k % Mixture::KINDS
                            };
                            mixture.run(kind, size(k), 1.0 + k as f64).await?;
                        }
                        Result::<()>::Ok(())
                    })
                };
                let tasks = (0..if is_short { 256 } else { 128 }).map(task);
                try_join_all(tasks)
                    .await?
                    .into_iter()
                    .collect::<Result<()>>()?;
            }
            Self::Burst => {
                _ = try_join_all((0..10_000).map(|k| solve(device, 2 + k % 7, 2.0))).await?
            }
            Self::Steps => steps(device, 48, 16).await?,
            Self::Loops => {
                _ = try_join_all((0..64).map(|k| steps(device, size(k), 4 + k % 5))).await?
            }
            Self::Large => {
                for n in [1000, 1500, 2000] {
                    let b = DeviceMatrix::filled(device, n, 1, 2.0 * n as f64);
                    let x = Llt::compute(matrix(device, n), Side::Lower).solve(b);
                    check("a large solve", x.to_host().await?.as_slice(), 1.0)?;
                }
            }
            Self::Uploads => {
                let columns = [2, 5, 12].map(|mib| vec![1.0; mib << 17]);
                start = Instant::now();
                for column in columns {
                    let len = column.len();
                    let sum = DeviceMatrix::from_vec(device, len, 1, column).sum();
                    check("an upload", &[sum.await?], len as f64)?;
                }
            }
            Self::Downloads => {
                for mib in [5, 8, 12] {
                    let x = DeviceMatrix::filled(device, mib << 17, 1, 3.0)
                        .to_host()
                        .await?;
                    check("a download", &x.as_slice()[(mib << 17) - 8..], 3.0)?;
                }
            }
        }
        Ok(start.elapsed())
    }
}

/// Takes so many steps of an iteration of order `n` that stays at its fixed point.
async fn steps(device: &Device, n: usize, count: usize) -> Result<()> {
    let (a, mut x) = (matrix(device, n), DeviceMatrix::filled(device, n, 1, 1.0));
    for _ in 0..count {
        x = &a * &x * (0.25 / n as f64) + &x * 0.5;
        check("a step", &[x.sum().await?], n as f64)?;
    }
    Ok(())
}
