//! The reactor: the thread that polls events and wakes futures.
//!
//! Invariant: launch lists finish in their queue's order, on this one thread. Together with the
//! scheduler's invariant on placement, that completes every command after those that it depends on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::Instant;

use super::forecast::{Forecast, Timing};
use super::in_flight::InFlight;
use super::shared::{QUEUES, Shared, URGENT};
use crate::runtime::completion::block::{complete_all, wake_all};
use crate::runtime::completion::policy;
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

thread_local! {
    /// On a reactor's thread, the wakers that it is to wake, each with its time.
    static TIMERS: RefCell<Option<VecDeque<(Instant, Waker)>>> = const { RefCell::new(None) };
}

/// Has this thread wake `waker` after [`policy::HANDOVER_LIMIT`], if it is a reactor. Returns whether it is.
pub(crate) fn wake_later(waker: Waker) -> bool {
    let add = |timers: &mut VecDeque<_>| {
        timers.push_back((Instant::now() + policy::HANDOVER_LIMIT, waker));
    };
    TIMERS.try_with(|timers| timers.borrow_mut().as_mut().map(add)) == Ok(Some(()))
}

/// Wakes the wakers whose time has come. Returns whether any are left.
fn fire_timers() -> bool {
    let (due, is_empty) = TIMERS.with_borrow_mut(|timers| {
        let timers = timers.get_or_insert_default();
        let now = (!timers.is_empty()).then(Instant::now);
        let count = timers.partition_point(|&(time, _)| Some(time) <= now);
        (Vec::from_iter(timers.drain(..count)), timers.is_empty())
    });
    wake_all(due.into_iter().map(|(_, waker)| waker));
    !is_empty
}

/// Runs until the device is closed and nothing is in flight.
pub(crate) fn run(shared: &Arc<Shared>) {
    let mut queues: [VecDeque<InFlight>; QUEUES] = Default::default();
    let (mut inbox, mut open, mut last_news) = (Vec::new(), true, Instant::now());
    let (mut forecast, mut timings) = (Forecast::new(), [const { None::<Timing> }; QUEUES]);
    loop {
        if !fire_timers() && queues.iter().all(VecDeque::is_empty) {
            if !open {
                return;
            }
            shared.launched.wait();
        }
        if shared.launched.has_news() {
            open = shared.launched.take(|launched| inbox.append(launched));
            for work in inbox.drain(..) {
                queues[work.list.queue].push_back(work);
            }
            last_news = Instant::now();
        }
        let mut progressed = false;
        for (queue, timing) in queues.iter_mut().zip(&mut timings) {
            if let Some(work) = queue.pop_front_if(|work| is_over(shared, work)) {
                finish(shared, work);
                progressed = true;
                if let Some(timing) = timing.take() {
                    forecast.learn(&timing, Instant::now());
                    // A download that ends a long chain may be too quick for the forecast.
                    (queue.front().filter(|next| next.has_downloads()))
                        .inspect(|next| next.wake_early());
                }
            } else if let Some(work) = queue.front().filter(|work| work.list.queue != URGENT)
                && policy::has_spare_cores()
            {
                let now = Instant::now();
                let timing = timing.get_or_insert_with(|| forecast.begin(work.signature(), now));
                if timing.is_due(now) {
                    work.wake_early();
                    (shared.progress[work.list.queue].is_ending).store(true, Ordering::Relaxed);
                    shared.submissions.notify();
                }
            }
        }
        if progressed {
            last_news = Instant::now();
        } else if let Some(sleep) = policy::reactor_sleep(last_news.elapsed()) {
            shared.launched.sleep(Some(sleep));
        } else {
            policy::relax();
        }
    }
}

/// Polls the work's event. A lost device is not waited for, since its events may never complete.
fn is_over(shared: &Shared, work: &mut InFlight) -> bool {
    let complete = work.poll().map_err(|error| shared.lose(error));
    let alive = shared.check().inspect_err(|error| work.abandon(error));
    alive.is_err() || matches!(complete, Ok(true))
}

/// Returns finished work to the scheduler, and wakes its futures. If there may be failures, the
/// scheduler wakes them instead, since only its buffer table can tell who inherits one.
fn finish(shared: &Shared, mut work: InFlight) {
    let (progress, mut completions) = (&shared.progress[work.list.queue], Vec::new());
    if !work.completions.is_empty() {
        // What the work depends on, and was unfinished when it got its memory, is earlier on its own queue.
        if work.read_reports()
            && (progress.unpropagated.load(Ordering::Acquire) == 0
                || is_disabled(Mechanism::ErrorOrder))
            && progress.failed.load(Ordering::Relaxed) == work.failed_before
        {
            completions = mem::take(&mut work.completions);
        } else {
            progress.unpropagated.fetch_add(1, Ordering::Relaxed);
        }
    }
    let mut finished = shared.finished.lock();
    if shared.launched.is_closed() {
        // The scheduler is gone. Dropping the work fails whatever has not been completed.
        drop(finished);
    } else {
        if work.list.queue != URGENT {
            shared.lane_has_finished.store(true, Ordering::Relaxed);
        }
        finished.push(work);
        drop(finished);
        shared.submissions.notify();
    }
    complete_all(completions);
}
