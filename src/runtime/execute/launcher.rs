//! Launches lists of calls on one queue, group by group, or several at once where the back end fuses them.

use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::in_flight::{BufferId, InFlight};
use super::shared::{Shared, URGENT};
use crate::backend::interface::{Budget, Charge, Queue, Scratch};
use crate::ir::{Call, Space};
use crate::runtime::channel::mailbox::Mailbox;
use crate::runtime::memory::Block;
use crate::{Error, ErrorKind, Result};

/// Neighbouring groups that take one launch.
type FusedGroups<'a> = SmallVec<[&'a [Call]; 16]>;

pub(crate) struct Launcher {
    shared: Arc<Shared>,
    index: usize,
    /// The back end's queue, which is opened on first use, and tried again after a failure.
    queue: Option<Box<dyn Queue>>,
    /// The outputs of calls that failed to launch, each with the number of its list. The
    /// scheduler learns of them only when that list retires, and has made the calls of their dependants by then.
    unwritten: FxHashMap<BufferId, u64>,
    /// How many groups are being held back, and are known to fuse.
    held: usize,
}

impl Launcher {
    pub fn new(shared: Arc<Shared>, index: usize) -> Self {
        let (queue, unwritten) = Default::default();
        Self {
            shared,
            index,
            queue,
            unwritten,
            held: 0,
        }
    }

    /// Launches the groups that `work` has been given since the last call. The last few may be
    /// held back, to be fused with the next.
    pub fn start(&mut self, work: &mut InFlight) {
        self.launch_groups(work, true);
    }

    fn launch_groups(&mut self, work: &mut InFlight, more_may_come: bool) {
        self.unwritten
            .retain(|_, &mut list| list >= work.list.retired_before);
        let (mut calls, mut ends) = (mem::take(&mut work.calls), mem::take(&mut work.group_ends));
        let mut next = 0;
        while let Some(&end) = ends.get(next) {
            let start = work.started;
            let run = if self.unwritten.is_empty() {
                let Some(run) = self.next_run(&calls, start, &ends[next..], more_may_come) else {
                    break;
                };
                run
            } else {
                // Whether a call can be launched now depends on how the group before it fared.
                let runnable = self.drop_unwritten(&mut calls[start..end], work);
                FusedGroups::from_elem(&calls[start..start + runnable], 1)
            };
            match self.launch(&run, work) {
                Ok(launches) => {
                    let counter = &self.shared.counters.launches;
                    counter.fetch_add(launches, Ordering::Relaxed);
                    self.pass_on_refusals(&run, work);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::DeviceLost {
                        self.shared.lose(error.clone());
                    }
                    for call in run.iter().copied().flatten() {
                        self.refuse(call, error.clone(), work);
                    }
                }
            }
            next += run.len();
            work.started = ends[next - 1];
        }
        ends.drain(..next);
        (work.calls, work.group_ends) = (calls, ends);
    }

    /// The first of the groups from `start` to these `ends`, and those that fuse with it. Gives
    /// nothing if they are to be held back.
    fn next_run<'a>(
        &mut self,
        calls: &'a [Call],
        mut start: usize,
        ends: &[usize],
        more_may_come: bool,
    ) -> Option<FusedGroups<'a>> {
        let known = mem::take(&mut self.held).max(1);
        let fuses =
            |run: &FusedGroups<'_>, next| self.queue.as_ref().is_some_and(|q| q.fuses(run, next));
        let mut run = FusedGroups::new();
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

    /// Launches the rest of a list, and records its event.
    pub fn finish(&mut self, work: &mut InFlight) {
        self.launch_groups(work, false);
        // A list that launched nothing still needs an event if it may follow one that is running.
        let waits = !work.calls.is_empty() || work.list.retired_before < work.list.number;
        match self
            .queue
            .as_mut()
            .filter(|_| waits)
            .map(|queue| queue.record())
        {
            Some(Ok(event)) => work.event = Some(event),
            Some(Err(error)) => _ = self.shared.lose(error),
            None => work.calls.clear(),
        }
        self.shared.progress[self.index]
            .launched
            .fetch_add(1, Ordering::Relaxed);
    }

    /// Refuses the calls that need an unwritten output, and moves the others to the front.
    fn drop_unwritten(&mut self, group: &mut [Call], work: &mut InFlight) -> usize {
        let mut runnable = 0;
        for index in 0..group.len() {
            let call = &group[index];
            if (work.uses_of(call).iter()).any(|used| {
                used.access.reads()
                    && !call.is_side(used.operand)
                    && self.unwritten.contains_key(&used.buffer)
            }) {
                self.refuse(call, InFlight::unwritten_input(), work);
            } else {
                for used in work
                    .uses_of(call)
                    .iter()
                    .filter(|used| used.access.writes())
                {
                    self.unwritten.remove(&used.buffer);
                }
                group.swap(runnable, index);
                runnable += 1;
            }
        }
        runnable
    }

    /// Refuses the calls that the queue has left out of a launch.
    fn pass_on_refusals(&mut self, run: &[&[Call]], work: &mut InFlight) {
        let refusals = self.queue.as_mut().map(|queue| queue.take_refusals());
        let Some(mut refusals) = refusals.filter(|refusals| !refusals.is_empty()) else {
            return;
        };
        for call in run.iter().copied().flatten() {
            if let Some(error) = refusals.remove(&call.report) {
                self.refuse(call, error, work);
            }
        }
    }

    fn refuse(&mut self, call: &Call, error: Error, work: &mut InFlight) {
        self.shared.counters.count_refusal(&error);
        let position = work.position(call);
        let outputs = work
            .uses_of(call)
            .iter()
            .filter(|used| used.access.writes());
        self.unwritten
            .extend(outputs.map(|used| (used.buffer, work.list.number)));
        work.unlaunched.push((position, error));
    }

    fn launch(&mut self, run: &[&[Call]], work: &mut InFlight) -> Result<u64> {
        if run[0].is_empty() {
            return Ok(0);
        }
        self.shared.check()?;
        let place = (self.shared.backend.info().name.as_str(), self.index);
        let _scope = (work.profiles).launch(run, |call| work.position(call), place);
        let queue = match &mut self.queue {
            Some(queue) => queue,
            none => none.insert(self.shared.backend.queue(self.index == URGENT)?),
        };
        let may_wait = self.index != URGENT;
        let mut lender = Lender {
            shared: &self.shared,
            may_wait,
            blocks: &mut work.scratch,
        };
        // SAFETY: the calls were validated when they were made, and those of a group share a key
        // and a level, so they do not conflict. The placement has ordered all other uses of their
        // buffers, which the buffer table keeps until the list has finished. `work` owns the rest of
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

/// Lends scratch for as long as a launch list is in flight.
pub(super) struct Lender<'a> {
    pub shared: &'a Shared,
    /// Whether the launch may wait for memory. It may not on the urgent queue, whose thread may be the
    /// one that gives memory back.
    pub may_wait: bool,
    pub blocks: &'a mut Vec<Block>,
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
                // Not for all that has its memory, which includes this very list.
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

/// The mailbox of a thread that launches one queue's lists.
pub(crate) type Lane = Arc<Mailbox<Vec<InFlight>>>;

/// Starts the thread that launches one queue's lists.
pub(crate) fn start_lane(shared: &Arc<Shared>, queue: usize) -> Lane {
    let lane = Lane::default();
    let mailbox = Arc::clone(&lane);
    shared.spawn(format!("linflow-lane-{queue}"), move |shared| {
        let mut launcher = Launcher::new(Arc::clone(shared), queue);
        let (mut inbox, mut open) = (Vec::new(), true);
        while open {
            mailbox.wait();
            open = mailbox.take(|lists| inbox.append(lists));
            for mut work in inbox.drain(..) {
                launcher.finish(&mut work);
                shared.launched.send(work);
            }
        }
    });
    lane
}
