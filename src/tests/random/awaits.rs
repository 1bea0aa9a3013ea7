//! Futures that have been started, and their fates: awaited, timed out, dropped or forgotten.

use std::iter;
use std::task::Poll;

use futures::FutureExt;
use futures::future::{Either, poll_fn, select};

use super::builder::Builder;
use super::program::{Cause, Verdict};
use super::variables::{Pending, Started};
use crate::{ErrorKind, Result};

/// What a solve may be off by. All else is exact.
const TOLERANCE: f64 = 1e-6;

/// Checks an outcome against these values or, if there are any `kinds`, against one of those.
pub fn judge(outcome: Result<Vec<f64>>, values: &[f64], kinds: &[ErrorKind]) -> Verdict {
    let found = match outcome {
        Err(error) if kinds.contains(&error.kind()) => return Ok(()),
        Err(error) => {
            return Err(format!(
                "it failed with {error:?}, but the model has {kinds:?}"
            ));
        }
        Ok(_) if !kinds.is_empty() => return Err(format!("it did not fail with {kinds:?}")),
        Ok(found) if found.len() != values.len() => {
            return Err(format!(
                "it has {} values, not {}",
                found.len(),
                values.len()
            ));
        }
        Ok(found) => found,
    };
    let is_close = |(x, y): (&f64, &f64)| (x - y).abs() <= TOLERANCE;
    match iter::zip(&found, values).position(|pair| !is_close(pair)) {
        Some(at) => Err(format!("value {at} is {}, not {}", found[at], values[at])),
        None => Ok(()),
    }
}

/// Ready at the poll after so many. Counting polls makes a timeout as early on any machine.
pub fn timer(mut polls: u8) -> impl Future<Output = ()> + Unpin {
    poll_fn(move |cx| {
        let Some(left) = polls.checked_sub(1) else {
            return Poll::Ready(());
        };
        polls = left;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

impl Builder {
    /// A future that the step starts.
    pub fn expect(&mut self, values: Vec<f64>, causes: Vec<Cause>) -> Pending {
        let pending = self.declare(values, causes);
        self.pending.push(pending.clone());
        pending
    }

    /// The same, for a future that the step often just drops.
    pub fn may_expect(&mut self, values: Vec<f64>, causes: &[Cause]) -> Pending {
        match self.one_in(4) {
            true => self.expect(values, causes.to_vec()),
            false => self.declare(values, Vec::new()),
        }
    }

    pub fn attend(&mut self) -> Option<()> {
        let index = self.rng.choice(0..self.pending.len())?;
        if self.one_in(3) {
            // It goes on, and may next be polled on another thread.
            let polls = self.rng.u8(..6);
            self.wait_for(self.pending[index].clone(), Some(polls));
        } else {
            let pending = self.pending.swap_remove(index);
            self.end_future(pending);
        }
        Some(())
    }

    pub fn end_future(&mut self, pending: Pending) {
        if !self.one_in(4) {
            return self.wait_for(pending, None);
        }
        if self.rng.bool() {
            let polls = self.rng.u8(..6);
            self.wait_for(pending.clone(), Some(polls));
        }
        if self.rng.bool() {
            return self.discard(pending);
        }
        self.begin_off_stream(&[&pending], None);
        self.end(format!("forget({pending})"), move |stage| {
            match pending.take() {
                Some(Started { future, owns: 0 }) => std::mem::forget(future),
                Some(Started { future, owns }) => {
                    stage.forgotten.lock().push((Box::new(future), owns))
                }
                None => {}
            }
        });
    }

    fn wait_for(&mut self, pending: Pending, polls: Option<u8>) {
        self.begin_off_stream(&[&pending], None);
        let kinds = self.first_kinds(&pending.causes);
        let text = match polls {
            Some(polls) => format!("await {pending}, for {polls} polls"),
            None => format!("await {pending}"),
        };
        let wait = async move {
            let Some(Started { future, owns }) = pending.take() else {
                return Ok(());
            };
            let outcome = match polls {
                None => future.await,
                Some(polls) => match select(future, timer(polls)).await {
                    Either::Left((outcome, _)) => outcome,
                    Either::Right(((), future)) => {
                        pending.set(Started { future, owns });
                        return Ok(());
                    }
                },
            };
            judge(outcome, &pending.model, &kinds)
        };
        self.end_with(text, Box::new(|_| Some(wait.boxed())));
    }

    /// Lets other programs, and the device, get ahead.
    pub fn pause(&mut self) -> Option<()> {
        self.begin_off_stream(&[], None);
        let timer = timer(self.rng.u8(1..4)).map(Ok).boxed();
        self.end_with("pause".into(), Box::new(|_| Some(timer)));
        Some(())
    }
}
