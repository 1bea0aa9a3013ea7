//! Counts the work that has been submitted and is not done, to slow its callers down or refuse them.
//!
//! A command weighs one, and one more for each [`BYTES`] of host memory that it holds.

use std::future::Future;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use futures::channel::oneshot;

use super::Device;
use super::cache::Padded;
use super::sync::Mutex;
use crate::{Error, ErrorKind, Result};

pub(super) const BYTES: usize = 64 << 10;
/// Above this, [`Device::ready`] waits.
const BUSY: u64 = 1 << 14;
/// Above this, calls fail. They fail sooner if the host is short of memory.
const FULL: u64 = 1 << 22;
/// About the bytes of host memory that a queued command takes, with its future.
const COMMAND_BYTES: usize = 768;
/// The total is published only so often, since callers share its cache line with the scheduler.
const STEP: u64 = 64;

pub(super) struct Backlog {
    /// The weight of all commands so far, less at most a [`STEP`].
    submitted: Padded<AtomicU64>,
    /// The weight of those that have retired.
    done: Padded<AtomicU64>,
    is_full: Padded<AtomicBool>,
    /// Dropping one wakes a caller of `ready`.
    waiting: Mutex<Vec<oneshot::Sender<()>>>,
    /// The weight above which calls fail.
    limit: AtomicU64,
}

impl Backlog {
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
        (self.submitted.0.load(Relaxed)).saturating_sub(self.done.0.load(Relaxed))
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.is_full.0.load(Relaxed)
    }

    /// Adds a command to `total`, under the intake's lock. The scheduler has yet to retire that
    /// command, and so is sure to look again at a flag that this raises. Returns whether the backlog is
    /// long and has grown so much that it must be [fitted](Self::fit_to) to the host's memory again.
    #[inline]
    pub fn add(&self, total: &mut u64, weight: u32) -> bool {
        let before = mem::replace(total, *total + u64::from(weight));
        if before / STEP != *total / STEP {
            self.submitted.0.store(*total, Relaxed);
            if self.len() > self.limit.load(Relaxed) {
                self.is_full.0.store(true, Relaxed);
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
        self.done.0.store(done, Relaxed);
        let len = self.len();
        if self.is_full() && len <= self.limit.load(Relaxed) {
            self.is_full.0.store(false, Relaxed);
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
}

/// Why a command is not queued.
#[cold]
pub(super) fn overloaded() -> Error {
    let message = "too much work is queued on the device: over 4,194,304 operations, with each 64 KiB \
                   of uploads counted as one, or more than the host has memory for; await `Device::ready` before starting more";
    Error::new(ErrorKind::Overloaded, message)
}

impl Device {
    #[cfg(test)]
    pub(crate) fn set_backlog_limit(&self, limit: u64) {
        self.shared().backlog.limit.store(limit, Relaxed);
    }

    #[cfg(test)]
    pub(crate) fn fit_backlog_to(&self, free: usize) {
        self.shared().backlog.fit_to(free);
    }

    /// Waits until the device has room for more work: until at most about 16,384 operations are
    /// unfinished, with each 64 KiB of uploads counted as one more.
    ///
    /// **It is no synchronize.** It usually returns at once, with work still running, and it bounds
    /// the queue and not the memory in use. Nothing waits for the whole device: to know that work is
    /// done, await its result, a matrix's [`ready`](crate::DeviceMatrix::ready) or a
    /// [`Stream`](crate::Stream).
    ///
    /// Calls never wait, so a producer that outruns the device, and does not await its results, should
    /// await this between its calls. Past 4,194,304, or sooner if the host is short of memory, calls fail
    /// with [`ErrorKind::Overloaded`].
    ///
    /// # Errors
    ///
    /// Fails if the device is lost.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let mut total = DeviceMatrix::<f64>::zeros(&device, 3, 1);
    /// for _ in 0..1000 {
    ///     device.ready().await?;
    ///     total += DeviceMatrix::from_slice(&device, 3, 1, &[1.0, 2.0, 3.0]);
    /// }
    /// assert_eq!(total.sum().await?, 6000.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let device = self.clone();
        async move {
            while let Some(news) = device.wait_if_busy()? {
                _ = news.await;
            }
            Ok(())
        }
    }

    fn wait_if_busy(&self) -> Result<Option<oneshot::Receiver<()>>> {
        let (shared, backlog) = (self.shared(), &self.shared().backlog);
        shared.check()?;
        if backlog.len() <= BUSY {
            return Ok(None);
        }
        // Whoever changes what is seen under this lock takes it afterwards, to wake the waiting.
        let mut waiting = backlog.waiting.lock();
        shared.check()?;
        if waiting.len() == waiting.capacity() {
            waiting.retain(|sender| !sender.is_canceled());
            let kept = waiting.len();
            waiting.reserve(kept);
        }
        Ok((backlog.len() > BUSY).then(|| {
            let (sender, receiver) = oneshot::channel();
            waiting.push(sender);
            receiver
        }))
    }
}
