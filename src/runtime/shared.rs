//! What the threads of one device share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::QUEUES;
use super::backlog::Backlog;
use super::budget::{PINNED_LIMIT, Pools};
use super::flight::Flight;
use super::handle::Key;
use super::intake::Intake;
use super::job_threads::JobThreads;
use super::mailbox::{Mailbox, Tray};
use super::memory::{Allowance, janitor};
use super::process::Process;
use super::sync::Mutex;
use crate::backend::Backend;
use crate::{Error, ErrorKind, Result};

/// The longest that an allocation waits for work in flight to give memory back.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// Counts of one queue's windows.
#[derive(Default)]
pub(super) struct Progress {
    /// Bound, and so holding memory.
    pub bound: AtomicU64,
    pub launched: AtomicU64,
    /// Finished, and their memory given back.
    pub retired: AtomicU64,
    /// Set when one is about to finish, for the scheduler to wake the lane.
    pub landing: AtomicBool,
    /// Landed, and left to the scheduler to settle and complete.
    pub unsettled: AtomicUsize,
    /// Those in which a command failed. It goes up before `unsettled` goes down.
    pub failed: AtomicU64,
}

#[derive(Default)]
pub(super) struct Counters {
    pub commands: AtomicU64,
    pub launches: AtomicU64,
}

pub(super) struct Shared {
    /// Before the pools, so that the janitor, and no user's thread, drops the back end.
    pub backend: Arc<dyn Backend>,
    pub pools: Pools,
    pub pinned_results: Allowance,
    /// The scheduler's mailbox.
    pub intake: Mailbox<Intake>,
    /// The buffers whose last handles went. Each is here after all submissions that name it are
    /// in the intake.
    pub released: Tray<Key>,
    /// The reactor's mailbox.
    pub flights: Mailbox<Vec<Flight>>,
    /// Flights that are done, for the scheduler to retire.
    pub landed: Mutex<Vec<Flight>>,
    /// Set when a lane's flight is among them, before its futures are woken.
    pub lane_has_landed: AtomicBool,
    pub progress: [Progress; QUEUES],
    pub counters: Counters,
    pub backlog: Backlog,
    pub jobs: JobThreads,
    pub process: Process,
    lost: OnceLock<Error>,
}

impl Shared {
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            pools: Pools::new(&backend),
            backend,
            pinned_results: Allowance::new(PINNED_LIMIT),
            intake: Mailbox::default(),
            released: Tray::new(),
            flights: Mailbox::default(),
            landed: Mutex::default(),
            lane_has_landed: AtomicBool::new(false),
            progress: Default::default(),
            counters: Counters::default(),
            backlog: Backlog::new(),
            jobs: JobThreads::new(),
            process: Process::default(),
            lost: OnceLock::new(),
        })
    }

    /// A number, other than zero, that no other open device has.
    pub fn id(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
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
        self.backlog.wake();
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
        self.flights.close();
        self.intake.close();
        self.intake.discard();
        self.flights.discard();
        self.jobs.close();
        let landed = std::mem::take(&mut *self.landed.lock());
        drop(landed);
    }

    /// Waits, within a limit, until the windows that `counter` counts now have given their memory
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
            if (retired && janitor::is_idle()) || start.elapsed() > DRAIN_LIMIT {
                return;
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}
