//! A solve's residuals, as they come.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Stream;

use crate::base::locks::Mutex;

/// The most steps that are kept for a reader who has fallen behind.
const KEPT: usize = 256;

/// How far a solve has come.
///
/// [`Solving`](super::solution::Solving) has an example.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The iterations so far.
    pub iterations: usize,
    /// ‖b − A·x‖ / ‖b‖, by the method's own recurrence, or the true one where that was computed. While
    /// a solve weighs uneven rows, the recurrence's is a mean of that and the residual with the rows
    /// scaled to one size.
    pub residual: f64,
}

#[derive(Debug, Default)]
struct Log {
    recent: VecDeque<Step>,
    /// How many steps came before the recent ones.
    forgotten: usize,
    ended: bool,
    wakers: Vec<Waker>,
}

/// A [`Stream`] of a solve's [`Step`]s, which ends when the solve does or is dropped.
///
/// There is a step for each iteration or, where conjugate gradients stay on the device, for each
/// slice of up to 250. Each check of the true residual adds one. The solve never waits for a reader:
/// one who falls 256 steps behind misses the oldest.
///
/// [`Solving`](super::solution::Solving) has an example.
#[derive(Clone, Debug)]
pub struct Progress {
    log: Arc<Mutex<Log>>,
    /// How many steps this reader has passed.
    next: usize,
}

/// The solve's end of a [`Progress`].
pub(super) struct Reporter(Arc<Mutex<Log>>);

pub(super) fn channel() -> (Reporter, Progress) {
    let log = Arc::default();
    (Reporter(Arc::clone(&log)), Progress { log, next: 0 })
}

impl Reporter {
    fn change(&self, change: impl FnOnce(&mut Log)) {
        let mut log = self.0.lock();
        change(&mut log);
        let wakers = std::mem::take(&mut log.wakers);
        drop(log);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn report(&self, iterations: usize, residual: f64) {
        self.change(|log| {
            if log.recent.len() == KEPT {
                log.recent.pop_front();
                log.forgotten += 1;
            }
            log.recent.push_back(Step {
                iterations,
                residual,
            });
        });
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.change(|log| log.ended = true);
    }
}

impl Stream for Progress {
    type Item = Step;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Step>> {
        let Self { log, next } = self.get_mut();
        let mut log = log.lock();
        *next = log.forgotten.max(*next);
        let step = log.recent.get(*next - log.forgotten).copied();
        if step.is_some() || log.ended {
            *next += usize::from(step.is_some());
            return Poll::Ready(step);
        }
        if !log.wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            log.wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }
}
