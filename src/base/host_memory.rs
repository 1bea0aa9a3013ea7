//! How much of the host's memory is left.
//!
//! Most systems grant an allocation that they cannot back, and kill the process once it is written.
//! So before a large one is made, the system is asked what is really free.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Error, ErrorKind, Result};

/// Smaller allocations are checked together, once a thread's add up to this.
const SMALL: usize = 1 << 20;
/// The bytes that must stay free after such a check, for what other threads have not yet added up.
const MARGIN: usize = 16 << 20;
/// How long the system's answer stands for refusals, unless linflow frees memory meanwhile.
const REFUSAL_STANDS: Duration = Duration::from_millis(20);
/// The most bytes that are granted on one answer from the system, which takes a while to give.
const CREDIT: usize = 1 << 30;

/// The bytes that the process could have at most, and that it could still have now.
fn measure() -> (usize, usize) {
    // Where the system does not say, only the allocator refuses.
    let bytes = ask().unwrap_or([u64::MAX; 2]);
    bytes
        .map(|bytes| bytes.min(isize::MAX as u64 / 2) as usize)
        .into()
}

fn ask() -> Option<[u64; 2]> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let mut total = system.total_memory() + system.total_swap();
    let mut free = system.available_memory() + system.free_swap();
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        let (this, nothing) = (
            ProcessesToUpdate::Some(&[pid]),
            ProcessRefreshKind::nothing(),
        );
        system.refresh_processes_specifics(this, false, nothing.without_tasks());
        system.process(pid)?.cgroup_limits()
    });
    let limits = own.or_else(|| system.cgroup_limits());
    if let Some(group) = limits.filter(|group| group.total_memory < system.total_memory()) {
        // Its own count of free memory leaves out the cache of files, which gives way.
        let left = group.total_memory.saturating_sub(group.rss) + group.free_swap;
        (total, free) = (
            total.min(group.total_memory + group.free_swap),
            free.min(left),
        );
    }
    (total > 0).then_some([total, free])
}

/// The memory and the swap of the machine, or of the process's control group.
pub(crate) fn total() -> usize {
    static TOTAL: LazyLock<usize> = LazyLock::new(|| measure().0);
    *TOTAL
}

pub(crate) fn free() -> usize {
    measure().1
}

/// How often linflow has given memory back to the system.
static FREES: AtomicUsize = AtomicUsize::new(0);

/// Notes that memory went back to the system, so that a refusal no longer stands.
pub(crate) fn note_free() {
    FREES.fetch_add(1, Relaxed);
}

/// Fails unless the host has so many more bytes to give.
#[inline]
pub(crate) fn check(bytes: usize) -> Result<()> {
    thread_local! {
        static UNCHECKED: Cell<usize> = const { Cell::new(0) };
    }
    if bytes >= SMALL {
        return take(bytes, bytes);
    }
    let unchecked = UNCHECKED.get() + bytes;
    if unchecked >= SMALL {
        take(bytes, unchecked + MARGIN)?;
    }
    UNCHECKED.set(unchecked % SMALL);
    Ok(())
}

/// Grants `bytes` if `needed` are free.
fn take(bytes: usize, needed: usize) -> Result<()> {
    static LEFT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        /// The time of the last refusal, the count of frees before it, and the bytes that were free.
        static REFUSED: Cell<Option<(Instant, usize, usize)>> = const { Cell::new(None) };
    }
    let taken = bytes.max(SMALL);
    let spend = |left: usize| (left >= needed).then(|| left - taken);
    if LEFT.fetch_update(Relaxed, Relaxed, spend).is_ok() {
        return Ok(());
    }
    let frees = FREES.load(Relaxed);
    if let Some((when, seen, free)) = REFUSED.get()
        && (needed > free && seen == frees && when.elapsed() < REFUSAL_STANDS)
    {
        return Err(lack(bytes, free));
    }
    let free = free();
    if needed > free {
        REFUSED.set(Some((Instant::now(), frees, free)));
        return Err(lack(bytes, free));
    }
    LEFT.store(((free - taken) / 4).min(CREDIT), Relaxed);
    Ok(())
}

/// The error of an allocation that the system refused.
#[cold]
pub(crate) fn refused(bytes: usize) -> Error {
    lack(bytes, free())
}

fn lack(bytes: usize, free: usize) -> Error {
    let message = format!("out of host memory: {bytes} bytes were asked for, and {free} are free");
    Error::new(ErrorKind::OutOfMemory, message)
}
