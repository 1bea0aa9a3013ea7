//! What the threads of one device share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::in_flight::InFlight;
use super::job_queue::JobQueue;
use crate::backend::interface::Backend;
use crate::base::locks::Mutex;
use crate::runtime::channel::backpressure::Backpressure;
use crate::runtime::channel::mailbox::{Mailbox, ReleaseQueue};
use crate::runtime::channel::submission::{Key, SubmissionQueue};
use crate::runtime::memory::{PINNED_LIMIT, PinnedQuota, Pools, deferred_drop};
use crate::runtime::sync::process::Process;
use crate::{Error, ErrorKind, Result};

/// The longest that an allocation waits for work in flight to give memory back.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// The queue of short work. The lanes, which run long work side by side, follow it.
pub(crate) const URGENT: usize = 0;
/// The urgent queue and eight lanes.
pub(crate) const QUEUES: usize = 9;

/// How many of one queue's launch lists have come how far.
#[derive(Default)]
pub(crate) struct Progress {
    /// The lists that have been given their memory.
    pub allocated: AtomicU64,
    pub launched: AtomicU64,
    /// The lists that have finished, and given their memory back.
    pub retired: AtomicU64,
    /// The finished lists whose errors the scheduler has yet to propagate, and whose futures it must wake.
    pub unpropagated: AtomicUsize,
    /// The lists in which a command failed. It goes up before `unpropagated` goes down.
    pub failed: AtomicU64,
    /// Whether the oldest list is predicted to finish soon, until the scheduler has woken the lane's thread.
    pub is_ending: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Counters {
    pub commands: AtomicU64,
    pub launches: AtomicU64,
    /// The commands that were not launched, for a cause that may pass. It goes up before their futures are woken.
    pub refusals: AtomicU64,
}

impl Counters {
    /// Counts a command that is refused with `error`, if another try of it could succeed.
    pub fn count_refusal(&self, error: &Error) {
        let may_pass = matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Backend);
        if may_pass && !InFlight::is_unwritten_input(error) {
            self.refusals.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// What a device's threads and its callers share. What the threads keep writing is padded, away from what callers read.
pub(crate) struct Shared {
    /// The back end comes before the pools, so that their deferred drop, and no user's thread, ends it.
    pub backend: Arc<dyn Backend>,
    pub pools: Pools,
    pub pinned_quota: PinnedQuota,
    /// The scheduler's mailbox.
    pub submissions: Mailbox<SubmissionQueue>,
    /// The buffers whose last handles went. Each is here after all submissions that name it have
    /// been posted.
    pub released: ReleaseQueue<Key>,
    /// The reactor's mailbox.
    pub launched: Mailbox<Vec<InFlight>>,
    /// The launch lists that are done, for the scheduler to retire.
    pub finished: CachePadded<Mutex<Vec<InFlight>>>,
    /// Whether a lane's list is among those. It is set before its futures are woken.
    pub lane_has_finished: CachePadded<AtomicBool>,
    pub progress: CachePadded<[Progress; QUEUES]>,
    pub counters: CachePadded<Counters>,
    pub backpressure: Backpressure,
    pub jobs: JobQueue,
    pub process: Process,
    lost: OnceLock<Error>,
}

impl Shared {
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            pools: Pools::new(&backend),
            backend,
            pinned_quota: PinnedQuota::new(PINNED_LIMIT),
            submissions: Mailbox::default(),
            released: ReleaseQueue::new(),
            launched: Mailbox::default(),
            finished: Default::default(),
            lane_has_finished: Default::default(),
            progress: Default::default(),
            counters: Default::default(),
            backpressure: Backpressure::new(),
            jobs: JobQueue::new(),
            process: Process::default(),
            lost: OnceLock::new(),
        })
    }

    /// Fails if the device is lost.
    pub fn check(&self) -> Result<()> {
        self.process.check()?;
        self.lost.get().cloned().map_or(Ok(()), Err)
    }

    /// Why the device's threads take no more work.
    #[cold]
    pub fn loss(&self) -> Error {
        let stopped = || Error::new(ErrorKind::DeviceLost, "the device has been closed");
        self.check().err().unwrap_or_else(stopped)
    }

    /// Marks the device as lost. Returns the first cause.
    pub fn lose(&self, cause: Error) -> Error {
        let lost = || match cause.kind() {
            ErrorKind::DeviceLost => cause,
            _ => Error::new(
                ErrorKind::DeviceLost,
                format!("the device is lost: {cause}"),
            ),
        };
        let cause = self.lost.get_or_init(lost).clone();
        self.backpressure.wake();
        cause
    }

    /// Starts one of the device's threads. If it cannot start, or panics, the device is lost.
    pub fn spawn(self: &Arc<Self>, name: String, body: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let shared = Arc::clone(self);
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| body(&shared))).is_err() {
                shared.abort("one of its threads panicked".into());
            }
        };
        if let Err(error) = thread::Builder::new().name(name).spawn(run) {
            self.abort(format!("a thread could not start: {error}"));
        }
    }

    /// Makes the threads end. A command that they drop, or that comes later, fails its futures.
    fn abort(&self, cause: String) {
        self.lose(Error::new(ErrorKind::Backend, cause));
        self.launched.close();
        self.submissions.close();
        self.submissions.discard();
        self.launched.discard();
        self.jobs.close();
        let finished = std::mem::take(&mut *self.finished.lock());
        drop(finished);
    }

    /// Waits, within a limit, until the launch lists that `counter` counts now have given their memory
    /// back. The scheduler, which is the one to do that, does it in `meanwhile`.
    pub fn drain(&self, counter: fn(&Progress) -> &AtomicU64, mut meanwhile: impl FnMut()) {
        let start = Instant::now();
        let counts = self
            .progress
            .each_ref()
            .map(|queue| counter(queue).load(Ordering::Relaxed));
        loop {
            meanwhile();
            let mut queues = self.progress.iter().zip(counts);
            let retired =
                queues.all(|(queue, count)| queue.retired.load(Ordering::Acquire) >= count);
            if (retired && deferred_drop::is_idle()) || start.elapsed() > DRAIN_LIMIT {
                return;
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}
