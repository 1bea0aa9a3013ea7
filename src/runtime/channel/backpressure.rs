//! Backpressure: counts the work that is submitted and not done, to slow its callers down or refuse them.
//!
//! A command weighs one, and one more for each [`BYTES`] of host memory that it holds.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use futures::channel::oneshot;

use crate::base::locks::Mutex;
use crate::{Error, ErrorKind, Result};

pub(crate) const BYTES: usize = 64 << 10;
/// The weight above which [`Device::ready`](crate::Device::ready) waits.
const BUSY: u64 = 1 << 14;
/// The weight above which calls fail. They fail sooner if the host is short of memory.
const FULL: u64 = 1 << 22;
/// About the bytes of host memory that a queued command takes, with its future.
const COMMAND_BYTES: usize = 768;
/// The total is published only at multiples of this, since callers share its cache line with the scheduler.
const STEP: u64 = 64;

pub(crate) struct Backpressure {
    /// The weight of all commands so far, less at most a [`STEP`].
    submitted: CachePadded<AtomicU64>,
    /// The weight of the commands that have retired.
    done: CachePadded<AtomicU64>,
    is_full: CachePadded<AtomicBool>,
    /// The callers of `ready`, each of which is woken by the drop of its sender.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    /// The weight above which calls fail.
    pub limit: AtomicU64,
}

impl Backpressure {
    pub fn new() -> Self {
        let (submitted, done, is_full, waiting) = Default::default();
        Self {
            submitted,
            done,
            is_full,
            waiting,
            limit: FULL.into(),
        }
    }

    fn len(&self) -> u64 {
        (self.submitted.load(Relaxed)).saturating_sub(self.done.load(Relaxed))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Adds a command to `total`, under the lock of the submission queue. The scheduler has yet to retire
    /// that command, and so is sure to look again at a flag that this raises. Returns whether the queue is
    /// long and has grown so much that it must be [fitted](Self::fit_to) to the host's memory again.
    #[inline]
    pub fn add(&self, total: &mut u64, weight: u32) -> bool {
        let before = mem::replace(total, *total + u64::from(weight));
        if before / STEP != *total / STEP {
            self.submitted.store(*total, Relaxed);
            if self.len() > self.limit.load(Relaxed) {
                self.is_full.store(true, Relaxed);
            }
        }
        before / BUSY != *total / BUSY && self.len() > BUSY / 2
    }

    /// Limits the commands to what would fill so many free bytes once more. So the queue takes at most
    /// half of the memory that the rest of the process leaves it.
    #[cold]
    pub fn fit_to(&self, free: usize) {
        let limit = (free / COMMAND_BYTES) as u64;
        self.limit.store(limit.clamp(BUSY, FULL), Relaxed);
    }

    /// Notes the weight of all commands that have retired.
    pub fn set_done(&self, done: u64) {
        self.done.store(done, Relaxed);
        let len = self.len();
        if self.is_full() && len <= self.limit.load(Relaxed) {
            self.is_full.store(false, Relaxed);
        }
        if len <= BUSY {
            self.wake();
        }
    }

    /// Has the callers of `ready` look again.
    pub fn wake(&self) {
        let waiting = mem::take(&mut *self.waiting.lock());
        for sender in waiting {
            _ = catch_unwind(AssertUnwindSafe(|| drop(sender)));
        }
    }

    /// Waits until the device is not busy. `check` fails if the device is lost.
    pub async fn wait(&self, check: impl Fn() -> Result<()>) -> Result<()> {
        while let Some(news) = self.subscribe_if_busy(&check)? {
            _ = news.await;
        }
        Ok(())
    }

    fn subscribe_if_busy(
        &self,
        check: impl Fn() -> Result<()>,
    ) -> Result<Option<oneshot::Receiver<()>>> {
        check()?;
        if self.len() <= BUSY {
            return Ok(None);
        }
        // Whoever changes what is seen under this lock takes it afterwards, to wake the waiting.
        let mut waiting = self.waiting.lock();
        check()?;
        if waiting.len() == waiting.capacity() {
            waiting.retain(|sender| !sender.is_canceled());
            let kept = waiting.len();
            waiting.reserve(kept);
        }
        Ok((self.len() > BUSY).then(|| {
            let (sender, receiver) = oneshot::channel();
            waiting.push(sender);
            receiver
        }))
    }
}

/// The error of a command that a full queue rejects.
#[cold]
pub(crate) fn overloaded() -> Error {
    let message = "too much work is queued on the device: over 4,194,304 operations, with each 64 KiB \
                   of uploads counted as one, or more than the host has memory for; await `Device::ready` \
                   before starting more";
    Error::new(ErrorKind::Overloaded, message)
}
