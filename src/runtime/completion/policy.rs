//! When the runtime's threads spin, and when they sleep.
//!
//! Waking a sleeping thread takes about as long as a small operation, so each thread spins for a moment
//! before it sleeps. docs/performance.md shows what each kind of spinning gains.

use std::sync::LazyLock;
use std::time::Duration;

use super::super::sync::primitives::{Retries, hint, thread};

/// The unit tests take the paths for many cores on any machine, unless this variable is set.
pub(crate) const TEST_FEW_CORES: &str = "LINFLOW_TEST_FEW_CORES";

/// Whether the machine has so few cores that a spinning thread takes one from the application.
static FEW_CORES: LazyLock<bool> = LazyLock::new(|| match cfg!(test) {
    true => std::env::var_os(TEST_FEW_CORES).is_some(),
    false => std::thread::available_parallelism().map_or(true, |cores| cores.get() < 6),
});

/// How long one waiting future keeps its task awake.
pub(crate) const FUTURE_SPIN: Duration = Duration::from_micros(400);
/// The longest that a command waits in the scheduler for others to join it.
pub(crate) const COLLECTION_LIMIT: Duration = Duration::from_micros(100);
/// How long the calls of a group wait for the first of them to wake them, before the reactor does.
pub(crate) const HANDOVER_LIMIT: Duration = Duration::from_micros(200);
/// How often threads are woken around the predicted end of long work. They spin for longer than this.
pub(crate) const EARLY_WAKE_INTERVAL: Duration = Duration::from_micros(200);
/// The number of commands in a row that shows that a caller is submitting a burst.
pub(crate) const BURST: usize = 8;

/// Whether a waiting future may spin at all, and a thread be woken before it has work.
#[inline]
pub(crate) fn has_spare_cores() -> bool {
    !*FEW_CORES
}

/// How long before and after the predicted end of work the threads are kept awake, unless it takes so little time that
/// they never sleep. The margin grows with that time, since a card's clock varies.
pub(crate) fn early_wake_margin(predicted: Duration) -> Option<Duration> {
    let margin = (predicted / 8).clamp(EARLY_WAKE_INTERVAL, Duration::from_millis(1));
    (predicted > 2 * EARLY_WAKE_INTERVAL).then_some(margin)
}

/// How long a thread spins on its mailbox before it sleeps.
pub(crate) fn thread_spin() -> Duration {
    Duration::from_micros(if *FEW_CORES { 30 } else { 300 })
}

/// How long the scheduler waits for the next command, once it has collected so many.
pub(crate) fn collection_gap(commands: usize) -> Duration {
    Duration::from_nanos(if commands < BURST { 1500 } else { 10_000 })
}

/// How long the reactor sleeps between two polls, when it has had no news for so long. `None` means that
/// it spins: a sleep overshoots by some 60 µs, which matters little only after a long wait.
pub(crate) fn reactor_sleep(quiet: Duration) -> Option<Duration> {
    let spin = Duration::from_micros(if *FEW_CORES { 200 } else { 10_000 });
    (quiet >= spin).then(|| Duration::from_millis(1).min(quiet / 200))
}

/// As [`reactor_sleep`], for a communicator's thread. It yields between polls, since ranks may share cores, and polls
/// for longer, since MPI moves data only then.
pub(crate) fn rank_sleep(waited: Duration) -> Option<Duration> {
    (waited >= Duration::from_millis(20)).then(|| Duration::from_millis(1).min(waited / 200))
}

/// How a thread that posts to a mailbox retries a taken lock. It soon keeps away for microseconds, since each try
/// takes the lock's cache line from the thread that holds it.
pub(crate) fn sender_retries() -> Retries {
    let count = if *FEW_CORES { 0 } else { 12 };
    Retries { count, pause: 256 }
}

/// How any other thread retries a taken lock: often, for some 50 µs.
pub(crate) fn receiver_retries() -> Retries {
    let count = if *FEW_CORES { 0 } else { 200 };
    Retries { count, pause: 8 }
}

/// Passes one iteration of a spinning loop. The unit tests have more spinning threads than cores.
pub(crate) fn relax() {
    if *FEW_CORES || cfg!(test) {
        thread::yield_now();
    } else {
        (0..4).for_each(|_| hint::spin_loop());
    }
}
