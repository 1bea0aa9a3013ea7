//! The jobs of one device that are ready to be polled, and the count of the threads that poll them.

use std::collections::VecDeque;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_task::Runnable;

use crate::runtime::channel::mailbox::Mailbox;

/// How long a spare thread waits for a job before it ends.
const SPARE_FOR: Duration = Duration::from_millis(200);

pub(crate) struct JobQueue {
    pub ready: Mailbox<VecDeque<Runnable>>,
    /// The threads that are not blocked in a job, counting one that has yet to start.
    pub free: AtomicUsize,
    /// Starts the first thread.
    pub started: Once,
}

impl JobQueue {
    pub fn new() -> Self {
        Self {
            ready: Mailbox::default(),
            free: AtomicUsize::new(1),
            started: Once::new(),
        }
    }

    /// Ends the threads. Jobs that are woken from now on fail.
    pub fn close(&self) {
        self.ready.close();
        self.ready.discard();
    }

    /// Stops counting this thread as free, unless it is the last. Returns whether it did.
    pub fn leave(&self) -> bool {
        let leave = |free: usize| (free > 1).then(|| free - 1);
        self.free.fetch_update(SeqCst, SeqCst, leave).is_ok()
    }

    /// Polls jobs until the queue is closed, or this thread has been spare for long.
    pub fn serve(&self) {
        loop {
            let slept = (self.ready).wait_for((self.free.load(SeqCst) > 1).then_some(SPARE_FOR));
            // One job at a time, since the thread may block in it.
            let (mut next, mut more) = (None, false);
            let open =
                (self.ready).take(|ready| (next, more) = (ready.pop_front(), !ready.is_empty()));
            if more || !open {
                self.ready.notify();
            }
            match next {
                Some(runnable) => _ = runnable.run(),
                None if !open || (slept && self.leave()) => return,
                None => {}
            }
        }
    }
}
