//! Completion blocks, where commands' outcomes meet the futures that wait for them.
//!
//! Sixty-four consecutive commands share a block, a bit each. So a command that no one awaits costs
//! no allocation, and the reactor completes many commands with one lock.
//!
//! Invariant: every bit is completed exactly once, even if its command is lost to a panic.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use crossbeam_utils::CachePadded;
use slab::Slab;

use super::super::memory::Memory;
use super::super::sync::primitives::{AtomicU64, Mutex};
use super::spin_permit::SpinPermit;
use crate::runtime::sync::in_trace;
use crate::runtime::sync::process::Process;
use crate::runtime::{Mechanism, is_disabled};
use crate::{Error, ErrorKind, Result};

/// What a command that succeeded gives its future.
pub(crate) enum Payload {
    Nothing,
    /// The bytes of a scalar.
    Value([u64; 2]),
    /// A download, which goes to the first future that asks.
    Memory(Memory),
}

/// The outcomes of some of a block's commands, by bit. The others succeeded with nothing.
pub(crate) type Outcomes = Vec<(u64, Result<Payload>)>;

/// The outcomes and the wakers of 64 commands.
#[derive(Default)]
pub(crate) struct CompletionBlock {
    /// The commands that are complete. It changes only under the lock, as `abandoned` does.
    completed: AtomicU64,
    /// The commands whose futures have been woken early, until those have seen that.
    woken_early: AtomicU64,
    /// The downloads whose futures are gone.
    abandoned: CachePadded<AtomicU64>,
    contents: Mutex<Contents>,
    process: Process,
}

#[derive(Default)]
struct Contents {
    outcomes: Outcomes,
    wakers: Slab<(u64, Waker)>,
}

/// The duty to complete some of a block's bits. Dropping it fails them.
pub(crate) struct Completer {
    block: Arc<CompletionBlock>,
    bits: u64,
}

impl Completer {
    pub fn whole(block: &Arc<CompletionBlock>) -> Self {
        let block = Arc::clone(block);
        Self { block, bits: !0 }
    }

    pub fn bits(&self) -> u64 {
        self.bits
    }

    /// Splits off some of the bits.
    pub fn split(&mut self, bits: u64) -> Self {
        self.bits ^= bits;
        let block = Arc::clone(&self.block);
        Self { block, bits }
    }

    pub fn is_abandoned(&self, bit: u64) -> bool {
        self.block.abandoned.load(Ordering::Relaxed) & bit != 0
    }

    /// Wakes one waiting future, to spin for the rest of its wait. Returns whether there was one.
    pub fn wake_early(&self) -> bool {
        let mut contents = self.block.contents.lock();
        let mut waiting = contents.wakers.iter_mut().map(|(_, waiting)| waiting);
        let Some((bit, waker)) = waiting.find(|(bit, _)| bit & self.bits != 0) else {
            return false;
        };
        // The future will be polled again, and leaves a new waker before it sleeps.
        let waker = mem::replace(waker, Waker::noop().clone());
        self.block.woken_early.fetch_or(*bit, Ordering::Relaxed);
        drop(contents);
        wake_all([waker]);
        true
    }

    /// Publishes the outcomes and wakes the waiting futures.
    pub fn complete(&mut self, outcomes: Outcomes) {
        let mut wakers = Vec::new();
        self.publish(outcomes, &mut wakers);
        wake_all(wakers);
    }

    /// Publishes the outcomes, and adds the waiting futures to `wakers`.
    fn publish(&mut self, mut outcomes: Outcomes, wakers: &mut Vec<Waker>) {
        let (block, bits) = (&self.block, mem::take(&mut self.bits));
        if bits == 0 {
            return;
        }
        let mut contents = block.contents.lock();
        let abandoned = block.abandoned.load(Ordering::Relaxed) & bits;
        let mut unwanted = Vec::new();
        if abandoned != 0 {
            unwanted.extend(outcomes.extract_if(.., |(bit, _)| *bit & abandoned != 0));
        }
        if contents.outcomes.is_empty() {
            mem::swap(&mut contents.outcomes, &mut outcomes);
        }
        contents.outcomes.append(&mut outcomes);
        wakers.reserve(contents.wakers.len());
        contents.wakers.retain(|_, (bit, waker)| {
            wakers.extend((*bit & bits != 0).then(|| mem::replace(waker, Waker::noop().clone())));
            *bit & bits == 0
        });
        block.completed.fetch_or(bits, Ordering::Release);
        drop(contents);
    }

    pub fn fail(&mut self, error: &Error) {
        let bits = (0..u64::BITS).map(|index| 1 << index);
        let own = bits.filter(|bit| self.bits & bit != 0);
        self.complete(own.map(|bit| (bit, Err(error.clone()))).collect());
    }
}

impl Drop for Completer {
    #[inline]
    fn drop(&mut self) {
        if self.bits != 0 {
            let message = "the device is lost: one of its threads has stopped or could not start";
            self.fail(&Error::new(ErrorKind::DeviceLost, message));
        }
    }
}

pub(crate) fn wake_all(wakers: impl IntoIterator<Item = Waker>) {
    for waker in wakers {
        // One executor's panic must not keep the others waiting.
        _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
}

/// The outcomes of neighbouring commands in a launch list that share a block.
pub(crate) struct Completion {
    pub completer: Completer,
    pub outcomes: Outcomes,
}

/// Publishes all of the outcomes, and only then wakes their futures.
pub(crate) fn complete_all(completions: Vec<Completion>) {
    let mut wakers = Vec::new();
    for mut completion in completions {
        (completion.completer).publish(completion.outcomes, &mut wakers);
    }
    wake_all(wakers);
}

/// A future's bit in a completion block.
pub(crate) struct Waiter {
    block: Arc<CompletionBlock>,
    bit: u64,
    /// The key of its waker, which is valid while its bit is not complete.
    key: Option<u32>,
    /// Whether the future has yet to take a download's memory.
    collects: bool,
    /// Whether the future has not slept since it was made or woken early.
    may_spin: bool,
    permit: SpinPermit,
}

impl Waiter {
    #[inline]
    pub(crate) fn new(block: Arc<CompletionBlock>, bit: u64, collects: bool) -> Self {
        Self {
            block,
            bit,
            key: None,
            collects,
            may_spin: true,
            permit: SpinPermit::default(),
        }
    }

    /// Makes the waiter of a command that was never queued.
    #[cold]
    pub fn failed(error: Error) -> Self {
        let block = Arc::default();
        Completer::whole(&block).complete(vec![(1, Err(error))]);
        Self::new(block, 1, false)
    }

    pub fn is_complete(&self) -> bool {
        self.block.completed.load(Ordering::Acquire) & self.bit != 0
    }

    /// Whether the command is known to have failed.
    pub fn has_failed(&self) -> bool {
        let failed = |(bit, outcome): &(u64, Result<_>)| *bit == self.bit && outcome.is_err();
        self.is_complete()
            && self.block.process.is_current()
            && self.block.contents.lock().outcomes.iter().any(failed)
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Payload>> {
        self.block.process.check()?;
        let woken_early = &self.block.woken_early;
        if !self.may_spin && woken_early.load(Ordering::Relaxed) & self.bit != 0 {
            woken_early.fetch_and(!self.bit, Ordering::Relaxed);
            (self.may_spin, self.permit) = (true, SpinPermit::default());
        }
        if !self.is_complete() && self.may_spin && self.permit.spins() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.poll_without_spinning(cx)
    }

    /// As [`poll`](Self::poll), in the process that made the waiter.
    #[inline]
    pub fn poll_without_spinning(&mut self, cx: &mut Context<'_>) -> Poll<Result<Payload>> {
        if !self.is_complete() {
            // A waker is foreign code, so it is cloned and dropped outside the lock.
            let mut waker = cx.waker().clone();
            let mut contents = self.block.contents.lock();
            if !self.is_complete() || is_disabled(Mechanism::SecondLook) {
                match self.key {
                    Some(key) => mem::swap(&mut contents.wakers[key as usize].1, &mut waker),
                    None => self.key = Some(contents.wakers.insert((self.bit, waker)) as u32),
                }
                self.may_spin = false;
                return Poll::Pending;
            }
        }
        self.permit.end();
        (self.key, self.collects) = (None, false);
        let outcomes = &mut self.block.contents.lock().outcomes;
        Poll::Ready(
            match outcomes.iter_mut().find(|(bit, _)| *bit == self.bit) {
                None => Ok(Payload::Nothing),
                Some((_, Err(error))) => Err(error.clone()).inspect_err(in_trace::awaited),
                Some((_, Ok(Payload::Value(value)))) => Ok(Payload::Value(*value)),
                Some((_, Ok(payload))) => Ok(mem::replace(payload, Payload::Nothing)),
            },
        )
    }
}

/// A clone does not collect a download.
impl Clone for Waiter {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.block), self.bit, false)
    }
}

impl Drop for Waiter {
    #[inline]
    fn drop(&mut self) {
        if (self.key.is_some() || self.collects) && self.block.process.is_current() {
            self.withdraw();
        }
    }
}

impl Waiter {
    /// Takes back the waker, and gives up the download.
    fn withdraw(&mut self) {
        let mut contents = self.block.contents.lock();
        let key = self.key.filter(|_| !self.is_complete());
        let waker = key.map(|key| contents.wakers.remove(key as usize));
        let mut download = None;
        if self.collects {
            self.block.abandoned.fetch_or(self.bit, Ordering::Relaxed);
            let index = (contents.outcomes.iter()).position(|(bit, _)| *bit == self.bit);
            download = index.map(|index| contents.outcomes.swap_remove(index));
        }
        drop(contents);
        drop((waker, download));
    }
}
