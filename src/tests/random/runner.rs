//! Runs a round of programs side by side, and then checks the devices' memory.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::executor::block_on;
use futures::future::{poll_fn, try_join_all};
use futures::stream::FuturesUnordered;

use super::generate::generate;
use super::program::{Stage, Step, THREADS, Verdict};

/// How long a round may take before it counts as hung. A GPU compiles kernels in the first few.
const PATIENCE: Duration = Duration::from_secs(120);

/// A program's steps in words, each with its thread and whether it is done.
struct Listing {
    seed: u64,
    lines: Vec<(String, usize, AtomicBool)>,
}

impl Listing {
    fn describe(&self, what: &str) -> String {
        let mut text = format!("seed {}: {what}\n", self.seed);
        for (number, (line, thread, done)) in self.lines.iter().enumerate() {
            let mark = if done.load(Ordering::Relaxed) {
                ' '
            } else {
                '?'
            };
            _ = writeln!(text, "{mark}{number:4} [thread {thread}] {line}");
        }
        text
    }

    fn is_done(&self) -> bool {
        self.lines.iter().all(|line| line.2.load(Ordering::Relaxed))
    }
}

/// One thread's steps of one program, with their numbers.
type Script = (Arc<Listing>, Vec<(usize, Step)>);

async fn perform(stage: &Stage, (listing, steps): Script) -> Verdict {
    for (number, step) in steps {
        if try_join_all(step.waits).await.is_err() {
            // Another thread has stopped, and says why.
            break;
        }
        if let Some(wait) = (step.action)(stage) {
            let describe = |fault| listing.describe(&format!("at step {number}, {fault}"));
            wait.await.map_err(describe)?;
        }
        listing.lines[number].2.store(true, Ordering::Relaxed);
        step.signals
            .into_iter()
            .for_each(|signal| _ = signal.send(()));
    }
    Ok(())
}

/// Performs a thread's scripts as tasks, until one of them fails.
fn serve(stage: &Stage, scripts: Vec<Script>) -> Verdict {
    let mut tasks = FuturesUnordered::from_iter(scripts.into_iter().map(|s| perform(stage, s)));
    let mut next = || {
        block_on(poll_fn(|cx| {
            // A task that spins must leave the device's threads a core.
            thread::yield_now();
            tasks.poll_next_unpin(cx)
        }))
    };
    std::iter::from_fn(&mut next).collect()
}

/// Gives the number of steps.
pub fn run_round(stage: &Arc<Stage>, seeds: &[u64]) -> Result<usize, String> {
    let (mut scripts, mut listings) = ([const { Vec::new() }; THREADS], Vec::new());
    for &seed in seeds {
        let mut steps = generate(seed);
        let line = |step: &mut Step| (std::mem::take(&mut step.text), step.thread, false.into());
        let lines = steps.iter_mut().map(line).collect();
        let (listing, mut own) = (
            Arc::new(Listing { seed, lines }),
            [const { Vec::new() }; THREADS],
        );
        (steps.into_iter().enumerate()).for_each(|step| own[step.1.thread].push(step));
        for (thread, steps) in own.into_iter().enumerate() {
            scripts[(thread + listings.len()) % THREADS].push((Arc::clone(&listing), steps));
        }
        listings.push(listing);
    }
    let (sender, verdicts) = mpsc::channel();
    for scripts in scripts {
        let (stage, sender) = (Arc::clone(stage), sender.clone());
        thread::spawn(move || _ = sender.send(serve(&stage, scripts)));
    }
    drop(sender);
    for _ in 0..THREADS {
        verdicts.recv_timeout(PATIENCE).map_err(|error| {
            let stuck = listings.iter().find(|listing| !listing.is_done());
            stuck
                .unwrap_or(&listings[0])
                .describe(&format!("it hung or panicked ({error})"))
        })??;
    }
    // A block of the pool is less than twice as large as its matrix, or small.
    let forgotten = std::mem::take(&mut *stage.forgotten.lock());
    settle(
        stage,
        forgotten.iter().map(|(_, bytes)| 2 * bytes + 512).sum(),
    )?;
    drop(forgotten);
    settle(stage, 0)?;
    Ok(listings.iter().map(|listing| listing.lines.len()).sum())
}

/// Waits until no more than so many bytes are in use.
fn settle(stage: &Stage, most: usize) -> Verdict {
    let start = Instant::now();
    loop {
        let in_use = stage.home.stats().bytes_in_use + stage.abroad.stats().bytes_in_use;
        if in_use <= most as u64 {
            return Ok(());
        }
        if start.elapsed() > PATIENCE {
            return Err(format!(
                "{in_use} bytes stay in use, of which {most} may be forgotten"
            ));
        }
        thread::sleep(Duration::from_micros(50));
    }
}
