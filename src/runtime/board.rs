//! Where commands' outcomes meet the futures that wait for them.
//!
//! Sixty-four consecutive commands share a board, a bit each. So a command that no one awaits costs
//! no allocation, and the reactor completes a run of commands with one lock.
//!
//! Invariant: every bit is resolved exactly once, even if its command is lost to a panic.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker};

use slab::Slab;

use super::cache::Padded;
use super::process::Process;
use super::sync::{AtomicU64, Mutex};
use super::turn::Turn;
use super::{Memory, Safeguard, omits, relay};
use crate::{Error, ErrorKind, Result};

/// What a command that succeeded gives its future.
pub(crate) enum Payload {
    Nothing,
    /// The bytes of a scalar.
    Value([u64; 2]),
    /// A download. It goes to the first who asks.
    Memory(Memory),
}

/// The outcomes of some of a board's commands, by bit. The others succeeded with nothing.
pub(super) type Outcomes = Vec<(u64, Result<Payload>)>;

#[derive(Default)]
pub(super) struct Board {
    /// Changes only under the lock, as `abandoned` does.
    resolved: AtomicU64,
    /// The commands that are about to be resolved, until their futures have seen that.
    stirred: AtomicU64,
    /// The downloads whose futures are gone.
    abandoned: Padded<AtomicU64>,
    state: Mutex<State>,
    /// The id of the device.
    device: u64,
    process: Process,
}

impl Board {
    pub fn new(device: u64) -> Arc<Self> {
        Arc::new(Self {
            device,
            ..Self::default()
        })
    }
}

#[derive(Default)]
struct State {
    outcomes: Outcomes,
    wakers: Slab<(u64, Waker)>,
}

/// The duty to resolve some of a board's bits. Dropping it fails them.
pub(super) struct Resolver {
    board: Arc<Board>,
    bits: u64,
}

impl Resolver {
    pub fn whole(board: &Arc<Board>) -> Self {
        let board = Arc::clone(board);
        Self { board, bits: !0 }
    }

    pub fn bits(&self) -> u64 {
        self.bits
    }

    /// Splits off some of the bits.
    pub fn split(&mut self, bits: u64) -> Self {
        self.bits ^= bits;
        let board = Arc::clone(&self.board);
        Self { board, bits }
    }

    pub fn is_abandoned(&self, bit: u64) -> bool {
        self.board.abandoned.0.load(Ordering::Relaxed) & bit != 0
    }

    /// Wakes one waiting future, to spin for the rest of its wait. Returns whether there was one.
    pub fn stir(&self) -> bool {
        let mut state = self.board.state.lock();
        let Some((_, (bit, waker))) = state
            .wakers
            .iter_mut()
            .find(|(_, (bit, _))| bit & self.bits != 0)
        else {
            return false;
        };
        // The future will be polled again, and so leaves a new waker before it sleeps.
        let waker = mem::replace(waker, Waker::noop().clone());
        self.board.stirred.fetch_or(*bit, Ordering::Relaxed);
        drop(state);
        relay::wake_here([waker]);
        true
    }

    /// Publishes the outcomes and wakes the waiters.
    pub fn resolve(&mut self, outcomes: Outcomes) {
        let mut wakers = Vec::new();
        self.publish(outcomes, &mut wakers);
        relay::wake_here(wakers);
    }

    /// Publishes the outcomes, and adds the waiters to `wakers`.
    pub fn publish(&mut self, mut outcomes: Outcomes, wakers: &mut Vec<Waker>) {
        let (board, bits) = (&self.board, mem::take(&mut self.bits));
        if bits == 0 {
            return;
        }
        let mut state = board.state.lock();
        let abandoned = board.abandoned.0.load(Ordering::Relaxed) & bits;
        let mut unwanted = Vec::new();
        if abandoned != 0 {
            unwanted.extend(outcomes.extract_if(.., |(bit, _)| *bit & abandoned != 0));
        }
        if state.outcomes.is_empty() {
            mem::swap(&mut state.outcomes, &mut outcomes);
        }
        state.outcomes.append(&mut outcomes);
        wakers.reserve(state.wakers.len());
        state.wakers.retain(|_, (bit, waker)| {
            wakers.extend((*bit & bits != 0).then(|| mem::replace(waker, Waker::noop().clone())));
            *bit & bits == 0
        });
        board.resolved.fetch_or(bits, Ordering::Release);
        drop(state);
    }

    pub fn fail(&mut self, error: &Error) {
        let bits = (0..u64::BITS)
            .map(|index| 1 << index)
            .filter(|bit| self.bits & bit != 0);
        self.resolve(bits.map(|bit| (bit, Err(error.clone()))).collect());
    }
}

impl Drop for Resolver {
    #[inline]
    fn drop(&mut self) {
        if self.bits != 0 {
            let message = "the device is lost: one of its threads has stopped or could not start";
            self.fail(&Error::new(ErrorKind::DeviceLost, message));
        }
    }
}

/// Neighbours in a window that share a board, and are completed together.
pub(super) struct Run {
    pub resolver: Resolver,
    pub outcomes: Outcomes,
}

impl Run {
    /// Completes the runs of a flight, on the device with this id.
    pub fn complete(runs: Vec<Self>, device: u64) {
        let mut wakers = Vec::new();
        for mut run in runs {
            run.resolver.publish(run.outcomes, &mut wakers);
        }
        relay::wake(device, wakers);
    }
}

/// A future's place on a board.
pub(crate) struct Waiter {
    board: Arc<Board>,
    bit: u64,
    /// The key of its waker, which is valid while its bit is not resolved.
    key: Option<u32>,
    /// Whether it has yet to take a download's memory.
    collects: bool,
    /// Whether it may spin although it has slept.
    stirred: bool,
    turn: Turn,
}

impl Waiter {
    pub(super) fn new(board: Arc<Board>, bit: u64, collects: bool) -> Self {
        let (key, stirred, turn) = Default::default();
        Self {
            board,
            bit,
            key,
            collects,
            stirred,
            turn,
        }
    }

    /// The future of a command that was never queued.
    #[cold]
    pub fn failed(error: Error) -> Self {
        let board = Board::new(0);
        Resolver::whole(&board).resolve(vec![(1, Err(error))]);
        Self::new(board, 1, false)
    }

    fn is_resolved(&self) -> bool {
        self.board.resolved.load(Ordering::Acquire) & self.bit != 0
    }

    /// Whether the command is known to have failed.
    pub fn has_failed(&self) -> bool {
        let failed = |(bit, outcome): &(u64, Result<_>)| *bit == self.bit && outcome.is_err();
        self.is_resolved()
            && self.board.process.is_current()
            && self.board.state.lock().outcomes.iter().any(failed)
    }

    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Payload>> {
        self.board.process.check()?;
        if self.key.is_some() && self.board.stirred.load(Ordering::Relaxed) & self.bit != 0 {
            self.board.stirred.fetch_and(!self.bit, Ordering::Relaxed);
            self.turn = Turn::default();
            self.stirred = true;
        }
        if !self.is_resolved() && (self.key.is_none() || self.stirred) && self.turn.spins() {
            relay::accept(self.board.device);
            if !self.is_resolved() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        if !self.is_resolved() {
            // A waker is foreign code, so it is cloned and dropped outside the lock.
            let mut waker = cx.waker().clone();
            let mut state = self.board.state.lock();
            if !self.is_resolved() || omits(Safeguard::SecondLook) {
                match self.key {
                    Some(key) => mem::swap(&mut state.wakers[key as usize].1, &mut waker),
                    None => self.key = Some(state.wakers.insert((self.bit, waker)) as u32),
                }
                self.stirred = false;
                return Poll::Pending;
            }
        }
        self.turn.end();
        (self.key, self.collects) = (None, false);
        let outcomes = &mut self.board.state.lock().outcomes;
        Poll::Ready(
            match outcomes.iter_mut().find(|(bit, _)| *bit == self.bit) {
                None => Ok(Payload::Nothing),
                Some((_, Err(error))) => Err(error.clone()),
                Some((_, Ok(Payload::Value(value)))) => Ok(Payload::Value(*value)),
                Some((_, Ok(payload))) => Ok(mem::replace(payload, Payload::Nothing)),
            },
        )
    }
}

/// A clone does not collect a download.
impl Clone for Waiter {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.board), self.bit, false)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if (self.key.is_none() && !self.collects) || !self.board.process.is_current() {
            return;
        }
        let mut state = self.board.state.lock();
        let key = self.key.filter(|_| !self.is_resolved());
        let waker = key.map(|key| state.wakers.remove(key as usize));
        let mut download = None;
        if self.collects {
            self.board.abandoned.0.fetch_or(self.bit, Ordering::Relaxed);
            let index = state.outcomes.iter().position(|(bit, _)| *bit == self.bit);
            download = index.map(|index| state.outcomes.swap_remove(index));
        }
        drop(state);
        drop((waker, download));
    }
}
