//! A thousand tasks of mixed work, a tenth of it cancelled, while memory is watched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use linflow::Device;
use tokio::time::{sleep, timeout_at};

use crate::models::{Models, Piece};
use crate::usage::{self, MIB};
use crate::work::{Mixture, check};
use crate::{Board, Result};

const TASKS: u64 = 1000;
/// Memory is looked at so often in each third of the run.
const LOOKS: u32 = 30;
/// No piece of work takes this long, unless it hangs.
const HANG: Duration = Duration::from_secs(60);

struct Service {
    mixture: Mixture,
    models: Models,
    pieces: Vec<Piece>,
}

impl Service {
    async fn run(&self, piece: Piece, k: f64) -> Result<()> {
        check(&format!("{piece:?}"), &self.models.run(piece, k).await?, k)
    }

    /// One in eight is a program, a fit or a sparse solver. Such work may wait behind all the other
    /// tasks a hundred times, so it only counts as hung long after the run's `end`.
    fn draw(&self, rng: &mut Rng, end: Instant) -> (BoxFuture<'_, Result<()>>, Instant) {
        let k = 1.0 + rng.f64();
        if rng.u8(..8) == 0 {
            let piece = self.pieces[rng.usize(..self.pieces.len())];
            return (self.run(piece, k).boxed(), end + HANG);
        }
        let kind = rng
            .usize(..2 * (Mixture::KINDS - 1))
            .saturating_sub(Mixture::KINDS - 2);
        let work = self.mixture.run(kind, rng.usize(2..=48), k);
        (work.boxed(), Instant::now() + HANG)
    }
}

/// Gives the pieces of work that it checked, and that it dropped before their end.
async fn task(service: Arc<Service>, seed: u64, end: Instant) -> Result<[u64; 2]> {
    let (mut rng, mut counts) = (Rng::with_seed(seed), [0; 2]);
    while Instant::now() < end {
        let (mut work, deadline) = service.draw(&mut rng, end);
        let outcome = match rng.u8(..20) {
            0 => work.now_or_never(),
            // In the middle of its steps, more often than not.
            1 => match (&mut work).now_or_never() {
                None => {
                    sleep(Duration::from_millis(rng.u64(..3)))
                        .map(|()| None)
                        .await
                }
                outcome => outcome,
            },
            _ => Some(timeout_at(deadline.into(), work).await?),
        };
        counts[usize::from(outcome.transpose()?.is_none())] += 1;
    }
    Ok(counts)
}

/// The most MiB of the host, of the device's pools and of the card, in each third of the run.
async fn watch(device: &Device, length: Duration) -> Result<[[f64; 3]; 3]> {
    let mut peaks = [[0.0_f64; 3]; 3];
    for look in 0..3 * LOOKS {
        sleep(length / (3 * LOOKS)).await;
        let stats = device.stats();
        let pools = (stats.bytes_in_use + stats.bytes_cached) as f64 / MIB;
        let now = [usage::now()?.memory, pools, usage::on_card(device)?];
        for (peaks, now) in peaks.iter_mut().zip(now) {
            let peak = &mut peaks[(look / LOOKS) as usize];
            *peak = peak.max(now);
        }
    }
    Ok(peaks)
}

pub async fn run(device: &Device, length: Duration, board: &mut Board) -> Result<()> {
    let service = Arc::new(Service {
        mixture: Mixture::new(device).await?,
        models: Models::new(device).await?,
        pieces: Piece::all(),
    });
    // Kernels are compiled before memory is watched.
    let sizes = |kind| [2, 7, 12, 24, 48].map(|n| service.mixture.run(kind, n, 1.0));
    try_join_all((0..Mixture::KINDS).flat_map(sizes)).await?;
    try_join_all(service.pieces.iter().map(|&piece| service.run(piece, 1.0))).await?;
    let end = Instant::now() + length;
    let tasks = (0..TASKS).map(|seed| tokio::spawn(task(Arc::clone(&service), seed, end)));
    let tasks = try_join_all(tasks.map(|task| async { task.await? }));
    let (counts, peaks) = tokio::try_join!(tasks, watch(device, length))?;
    let [checked, cancelled] =
        [0, 1].map(|which| counts.iter().map(|count| count[which]).sum::<u64>());
    let idlest = counts.iter().map(|count| count[0]).min().unwrap_or(0);
    let figure = format!("{checked} right, {cancelled} cancelled");
    board.show(
        &format!("{TASKS} tasks for {length:?}"),
        &figure,
        "no task starves",
        idlest > 0,
    );
    for (what, [first, second, third]) in ["host", "pool", "card"].into_iter().zip(peaks) {
        let (what, flat) = (
            format!("  peak {what} memory, by thirds"),
            third <= 1.05 * first.max(second) + 16.0,
        );
        board.show(
            &what,
            &format!("{first:.0}, {second:.0}, {third:.0} MiB"),
            "within 5% and 16 MiB",
            flat,
        );
    }
    drop(service);
    // Cancelled work that had been launched runs to its end.
    let start = Instant::now();
    while device.stats().bytes_in_use > 0 && start.elapsed() < HANG {
        sleep(Duration::from_millis(10)).await;
    }
    let left = device.stats().bytes_in_use;
    board.show(
        "  in use afterwards",
        &format!("{left} bytes"),
        "none",
        left == 0,
    );
    Ok(())
}
