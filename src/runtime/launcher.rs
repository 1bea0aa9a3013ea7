//! Launches flights on one queue, group by group, or several at once where the back end fuses them.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::flight::Flight;
use super::ledger::BufferId;
use super::memory::Block;
use super::shared::Shared;
use super::{URGENT, trace};
use crate::backend::{Budget, Call, Charge, Queue, Scratch, Space};
use crate::{Error, ErrorKind, Result};

/// Neighbouring groups that take one launch.
type Run<'a> = SmallVec<[&'a [Call]; 16]>;

pub(super) struct Launcher {
    shared: Arc<Shared>,
    index: usize,
    /// Opened on first use, and tried again after a failure.
    queue: Option<Box<dyn Queue>>,
    /// The outputs of calls that failed to launch, each with the number of its window. The
    /// scheduler learns of them only when that window retires, and has bound dependants by then.
    void: FxHashMap<BufferId, u64>,
    /// How many groups are being held back, and are known to fuse.
    held: usize,
}

impl Launcher {
    pub fn new(shared: Arc<Shared>, index: usize) -> Self {
        let (queue, void) = Default::default();
        Self {
            shared,
            index,
            queue,
            void,
            held: 0,
        }
    }

    /// Launches the groups that `flight` has been given since the last call. The last few may be
    /// held back, to be fused with the next.
    pub fn start(&mut self, flight: &mut Flight) {
        self.launch_groups(flight, true);
    }

    fn launch_groups(&mut self, flight: &mut Flight, more_may_come: bool) {
        self.void
            .retain(|_, &mut window| window >= flight.window.retired_before);
        let (mut calls, mut ends) = (
            mem::take(&mut flight.calls),
            mem::take(&mut flight.group_ends),
        );
        let mut next = 0;
        while let Some(&end) = ends.get(next) {
            let start = flight.started;
            let run = if self.void.is_empty() {
                let Some(run) = self.next_run(&calls, start, &ends[next..], more_may_come) else {
                    break;
                };
                run
            } else {
                // Whether a call can be launched now depends on how the group before it fared.
                let runnable = self.drop_void(&mut calls[start..end], flight);
                Run::from_elem(&calls[start..start + runnable], 1)
            };
            match self.launch(&run, flight) {
                Ok(launches) => {
                    let counter = &self.shared.counters.launches;
                    counter.fetch_add(launches, Ordering::Relaxed);
                    self.pass_on_refusals(&run, flight);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::DeviceLost {
                        self.shared.lose(error.clone());
                    }
                    for call in run.iter().copied().flatten() {
                        self.refuse(call, error.clone(), flight);
                    }
                }
            }
            next += run.len();
            flight.started = ends[next - 1];
        }
        ends.drain(..next);
        (flight.calls, flight.group_ends) = (calls, ends);
    }

    /// The first of the groups from `start` to these `ends`, and those that fuse with it. Gives
    /// nothing if they are to be held back.
    fn next_run<'a>(
        &mut self,
        calls: &'a [Call],
        mut start: usize,
        ends: &[usize],
        more_may_come: bool,
    ) -> Option<Run<'a>> {
        let known = mem::take(&mut self.held).max(1);
        let fuses = |run: &Run<'_>, next| self.queue.as_ref().is_some_and(|q| q.fuses(run, next));
        let mut run = Run::new();
        for &end in ends {
            let group = &calls[mem::replace(&mut start, end)..end];
            if run.len() >= known && !fuses(&run, group) {
                return Some(run);
            }
            run.push(group);
        }
        if more_may_come && fuses(&run, &[]) {
            self.held = run.len();
            return None;
        }
        Some(run)
    }

    /// Launches the rest of a flight, and records its event.
    pub fn finish(&mut self, flight: &mut Flight) {
        self.launch_groups(flight, false);
        // A window that launched nothing still needs an event if it may follow one that is running.
        let waits = !flight.calls.is_empty() || flight.window.retired_before < flight.window.number;
        match self
            .queue
            .as_mut()
            .filter(|_| waits)
            .map(|queue| queue.record())
        {
            Some(Ok(event)) => flight.event = Some(event),
            Some(Err(error)) => _ = self.shared.lose(error),
            None => flight.calls.clear(),
        }
        self.shared.progress[self.index]
            .launched
            .fetch_add(1, Ordering::Relaxed);
    }

    /// Refuses the calls that read a void output, and moves the others to the front.
    fn drop_void(&mut self, group: &mut [Call], flight: &mut Flight) -> usize {
        let mut runnable = 0;
        for index in 0..group.len() {
            let call = group[index];
            if flight
                .uses_of(&call)
                .any(|used| used.access.reads() && self.void.contains_key(&used.buffer))
            {
                self.refuse(&call, Flight::void_input(), flight);
            } else {
                for used in flight.uses_of(&call).filter(|used| used.access.writes()) {
                    self.void.remove(&used.buffer);
                }
                group[runnable] = call;
                runnable += 1;
            }
        }
        runnable
    }

    /// Refuses the calls that the queue has left out of a launch.
    fn pass_on_refusals(&mut self, run: &[&[Call]], flight: &mut Flight) {
        let refusals = self.queue.as_mut().map(|queue| queue.take_refusals());
        let Some(mut refusals) = refusals.filter(|refusals| !refusals.is_empty()) else {
            return;
        };
        for call in run.iter().copied().flatten() {
            if let Some(error) = refusals.remove(&call.report) {
                self.refuse(call, error, flight);
            }
        }
    }

    fn refuse(&mut self, call: &Call, error: Error, flight: &mut Flight) {
        let position = flight.position(call);
        let outputs = flight.uses_of(call).filter(|used| used.access.writes());
        self.void
            .extend(outputs.map(|used| (used.buffer, flight.window.number)));
        flight.unlaunched.push((position, error));
    }

    fn launch(&mut self, run: &[&[Call]], flight: &mut Flight) -> Result<u64> {
        if run[0].is_empty() {
            return Ok(0);
        }
        self.shared.check()?;
        let _scope = trace::group(&self.shared, run, flight);
        let queue = match &mut self.queue {
            Some(queue) => queue,
            none => none.insert(self.shared.backend.queue(self.index == URGENT)?),
        };
        let may_wait = self.index != URGENT;
        let mut lender = Lender {
            shared: &self.shared,
            may_wait,
            blocks: &mut flight.scratch,
        };
        // SAFETY: the calls were validated when they were made, and those of a group share a key
        // and a level, so they do not conflict. The placement has ordered all other uses of their
        // buffers, which the ledger keeps until the flight has landed. The flight owns the rest of
        // the memory.
        let launch = || unsafe {
            match run {
                [calls] => queue.launch(calls, &mut lender),
                _ => queue.launch_fused(run, &mut lender),
            }
        };
        catch_unwind(AssertUnwindSafe(launch))
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Backend, "a launch panicked")))
    }
}

/// Lends scratch for as long as a flight lasts.
struct Lender<'a> {
    shared: &'a Shared,
    /// Not on the urgent queue, whose thread may be the one that gives memory back.
    may_wait: bool,
    blocks: &'a mut Vec<Block>,
}

impl Budget for Lender<'_> {
    fn charge(&self, bytes: usize) -> Result<Charge> {
        self.shared.pools.charge(bytes, || {
            if self.may_wait {
                self.shared.drain(|queue| &queue.launched, || ());
            }
        })
    }
}

impl Scratch for Lender<'_> {
    fn take(&mut self, space: Space, bytes: usize) -> Result<u64> {
        let block = self.shared.pools.allocate(space, bytes, || {
            if mem::take(&mut self.may_wait) {
                // Not for all that is bound, which includes this very window.
                self.shared.drain(|queue| &queue.launched, || ());
            }
        })?;
        let address = block.address();
        self.blocks.push(block);
        Ok(address)
    }

    fn budget(&self) -> &dyn Budget {
        self
    }

    fn taken(&self) -> usize {
        self.blocks.len()
    }

    unsafe fn give_back(&mut self, kept: usize) {
        self.blocks.truncate(kept);
    }
}
