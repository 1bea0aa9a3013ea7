//! How far a solve or a set-up has come.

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

/// A matrix that the set-up of a preconditioner has come to: the system's own, and then each coarser one of multigrid.
///
/// [`Iterative::setup_progress`](crate::Iterative::setup_progress) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Level {
    /// The order of the matrix.
    pub unknowns: usize,
    /// Its entries or, for an incomplete factorization, those of its factors.
    pub entries: usize,
}

#[derive(Debug)]
struct Log<S> {
    recent: VecDeque<S>,
    /// How many steps came before the recent ones.
    forgotten: usize,
    ended: bool,
    wakers: Vec<Waker>,
}

/// A [`Stream`] of a solve's [`Step`]s, or of a set-up's [`Level`]s, which ends when that does or is dropped.
///
/// There is a step for each iteration or, for conjugate gradients with Jacobi's preconditioners or none, for each slice
/// of up to 250. Each check of the true residual adds one. A solve for several columns has one for each column. The
/// solve never waits for a reader: one who falls 256 steps behind misses the oldest.
///
/// [`Solving`](super::solution::Solving) has an example.
#[derive(Clone, Debug)]
pub struct Progress<S = Step> {
    log: Arc<Mutex<Log<S>>>,
    /// How many steps this reader has passed.
    next: usize,
}

/// The solve's end of a [`Progress`].
pub(super) struct Reporter<S = Step>(Arc<Mutex<Log<S>>>);

pub(super) fn channel<S>() -> (Reporter<S>, Progress<S>) {
    let (recent, forgotten, ended, wakers) = Default::default();
    let log = Arc::new(Mutex::new(Log {
        recent,
        forgotten,
        ended,
        wakers,
    }));
    (Reporter(Arc::clone(&log)), Progress { log, next: 0 })
}

impl Reporter {
    /// Adds a step, unless a cycle that is run again has not come as far as before.
    pub fn report(&self, iterations: usize, residual: f64) {
        if (self.0.lock().recent.back()).is_some_and(|last| last.iterations > iterations) {
            return;
        }
        self.push(Step {
            iterations,
            residual,
        });
    }
}

impl<S> Reporter<S> {
    fn change(&self, change: impl FnOnce(&mut Log<S>)) {
        let mut log = self.0.lock();
        change(&mut log);
        let wakers = std::mem::take(&mut log.wakers);
        drop(log);
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn push(&self, step: S) {
        self.change(|log| {
            if log.recent.len() == KEPT {
                log.recent.pop_front();
                log.forgotten += 1;
            }
            log.recent.push_back(step);
        });
    }
}

impl<S> Drop for Reporter<S> {
    fn drop(&mut self) {
        self.change(|log| log.ended = true);
    }
}

impl<S: Copy> Stream for Progress<S> {
    type Item = S;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S>> {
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
