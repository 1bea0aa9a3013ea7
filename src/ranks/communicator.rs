//! The handle that users hold, and how a request gets to its thread.

use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use futures::channel::oneshot;

use super::link::{Common, Link, Traffic, Words};
use super::worker::{Request, Work};
use crate::{Device, Error, Job, Result};

/// One process's part in a group of processes, its *ranks*, each of which has a [`Device`].
///
/// All ranks run the same program, and make the same calls on their communicators in the same order. Each call starts
/// at once, and gives a future like any other. GPUs use NCCL, and CPUs MPI. A clone is the same communicator.
///
/// An operation that fails on one rank fails on all, with that rank's number and cause, and the communicator goes on
/// working. So does one for which the ranks pass different shapes. Dropping a future skips nothing. If a rank does not
/// answer within the [timeout](Self::set_timeout), this and all later operations fail with
/// [`RankLost`](crate::ErrorKind::RankLost).
///
/// The manual's page on many GPUs and hosts shows how to start the ranks.
///
/// [The manual](crate::manual::p13_distributed) says how to start the ranks.
///
/// # Examples
///
/// ```
/// use linflow::{Communicator, Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let ranks = Communicator::alone(&Device::cpu()).await?;
/// let own = DeviceMatrix::filled(ranks.device(), 3, 1, 2.0);
/// let total = ranks.all_reduce(own.sum());
/// assert_eq!(total.await?, 6.0 * ranks.size() as f64);
/// assert_eq!(ranks.traffic().messages, 0);
/// ranks.close().await?;
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Communicator {
    pub(super) common: Arc<Common>,
    pub(super) requests: Arc<Sender<Request>>,
}

thread_local! {
    /// The session for which this thread is running a user's code.
    static ENTERED: RefCell<Option<Communicator>> = const { RefCell::new(None) };
}

pub(super) fn ended() -> Error {
    Error::invalid(
        "the communicator has ended, as it does with MPI, or the solve that this call is a part of has",
    )
}

impl Communicator {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.common.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.common.size
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        &self.common.device
    }

    /// This rank's part of so many rows, or of anything else, if they are dealt out in order and as evenly as can be.
    pub fn local_range(&self, count: u64) -> Range<u64> {
        let start = |rank: usize| (u128::from(count) * rank as u128 / self.size() as u128) as u64;
        start(self.rank())..start(self.rank() + 1)
    }

    /// Sets how long this rank waits for the others in any one step, once it is ready itself. At first that is five
    /// minutes.
    pub fn set_timeout(&self, timeout: Duration) {
        *self.common.timeout.lock() = timeout;
    }

    /// What this rank has sent so far.
    pub fn traffic(&self) -> Traffic {
        *self.common.traffic.lock()
    }

    /// Gives this rank's `outcome` if those of all ranks are `Ok`, and otherwise fails on all. Use it after a step that
    /// only some may fail, such as reading a file. With `Ok(())` it is a barrier.
    #[track_caller]
    pub fn agree<V: Send + 'static>(&self, outcome: Result<V>) -> Job<V> {
        let agreed = self.gather(
            "`agree`",
            outcome.as_ref().map(|_| [0; 2]).map_err(Error::clone),
        );
        Job::start(self.device(), async move { agreed.await.and(outcome) })
    }

    /// Waits for the earlier operations and for all ranks to come here, and ends the communicator and its clones.
    ///
    /// Dropping the last clone does the same in the background, and the end of MPI waits for that. Without MPI, await
    /// this before the process ends, or the other ranks may miss what it has sent last.
    #[track_caller]
    pub fn close(&self) -> Job<()> {
        Job::start(self.device(), self.ask(Link::close))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.common, &other.common)
    }

    /// Runs a user's code for this session. Its calls on the same communicator are then the session's, which they would
    /// otherwise wait for.
    pub(crate) fn enter<R>(&self, code: impl FnOnce() -> R) -> R {
        struct Restore(Option<Communicator>);

        impl Drop for Restore {
            fn drop(&mut self) {
                ENTERED.set(self.0.take());
            }
        }

        let _restore = Restore(ENTERED.replace(Some(self.clone())));
        code()
    }

    /// The session of this communicator that this thread has [entered](Self::enter).
    pub(super) fn entered(&self) -> Option<Self> {
        ENTERED.with_borrow(|entered| entered.clone().filter(|entered| entered.is(self)))
    }

    /// Queues a request. If nothing takes them any more, it is dropped.
    pub(super) fn post(&self, request: Request) {
        if self.device().check_process().is_ok() {
            _ = self
                .entered()
                .as_ref()
                .unwrap_or(self)
                .requests
                .send(request);
        }
    }

    /// Makes work for the communicator's thread, and the future of its outcome.
    pub(super) fn work<V: Send + 'static, W: FnOnce(&mut Link) -> Result<V> + Send + 'static>(
        work: W,
    ) -> (Work, impl Future<Output = Result<V>> + Send + use<V, W>) {
        let (sender, outcome) = oneshot::channel();
        (Box::new(move |link| _ = sender.send(work(link))), async {
            outcome.await.unwrap_or_else(|_| Err(ended()))
        })
    }

    pub(super) fn ask<V: Send + 'static, W: FnOnce(&mut Link) -> Result<V> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<V>> + Send + use<V, W> {
        let (work, outcome) = Self::work(work);
        self.post(Request::Run(work));
        outcome
    }

    /// Fails unless all ranks describe their operation alike. Gives them all one number, which no other call gives.
    pub(crate) async fn agree_on(&self, operation: String) -> Result<u64> {
        self.ask(move |link| link.agree(&operation, Ok([0; 2])).map(|_| link.agreements))
            .await
    }

    /// Starts an [agreement](Link::agree).
    pub(crate) fn gather(
        &self,
        operation: &str,
        own: Result<Words>,
    ) -> impl Future<Output = Result<Vec<Words>>> + Send + use<> {
        let operation = operation.to_owned();
        self.ask(move |link| link.agree(&operation, own))
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Communicator(rank {} of {}, on {})",
            self.rank(),
            self.size(),
            self.device()
        )
    }
}
