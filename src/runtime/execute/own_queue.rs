//! A queue that one thread keeps for itself, outside the scheduler's order.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::launcher::Lender;
use super::shared::Shared;
use crate::Result;
use crate::backend::interface::Queue;
use crate::ir::{Call, Report, Space};
use crate::runtime::completion::policy;
use crate::runtime::memory::Block;

pub(crate) struct OwnQueue {
    shared: Arc<Shared>,
    queue: Box<dyn Queue>,
    /// Where the calls' reports go, which nothing reads.
    report: Block,
}

/// Polls until `is_done`, which is told how long that has taken so far.
pub(crate) fn poll_until(mut is_done: impl FnMut(Duration) -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        if is_done(waited)? {
            return Ok(());
        }
        policy::rank_sleep(waited).map_or_else(thread::yield_now, thread::sleep);
    }
}

impl OwnQueue {
    pub fn new(shared: &Arc<Shared>) -> Result<Self> {
        let (queue, shared) = (shared.backend.queue(false)?, Arc::clone(shared));
        let report = shared
            .pools
            .allocate(Space::Pinned, size_of::<Report>(), || ())?;
        Ok(Self {
            shared,
            queue,
            report,
        })
    }

    /// Runs a call that reports nothing to its end. After an error of the kind `DeviceLost`, it may still be running.
    /// `meanwhile` is told, again and again, how long the call has taken.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`].
    pub unsafe fn run(
        &mut self,
        call: &mut Call,
        mut meanwhile: impl FnMut(Duration),
    ) -> Result<()> {
        let (shared, mut blocks) = (&self.shared, Vec::new());
        shared.check()?;
        call.report = self.report.address();
        let mut lender = Lender {
            shared,
            may_wait: true,
            blocks: &mut blocks,
        };
        // SAFETY: the caller's promise, and the scratch is kept until the event is complete.
        let launched = unsafe { self.queue.launch(std::slice::from_ref(call), &mut lender) };
        let ended = (self.queue.record()).and_then(|event| {
            poll_until(|waited| {
                meanwhile(waited);
                shared.check().and_then(|()| event.is_complete())
            })
        });
        if let Err(error) = ended {
            mem::forget(blocks);
            return Err(shared.lose(error));
        }
        self.queue
            .take_refusals()
            .into_values()
            .next()
            .map_or(launched.map(drop), Err)
    }
}
