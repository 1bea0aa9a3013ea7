//! The scheduler's loop, which collects commands and hands launch lists to the queues.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::admit::admit;
use super::allocate::Allocator;
use super::buffer_table::BufferTable;
use super::place::Placement;
use super::retire::retire;
use super::run_ahead::TICK;
use super::slots::PendingBlocks;
use crate::runtime::channel::submission::{Key, Members, SubmissionQueue, Submissions};
use crate::runtime::completion::{policy, spin_permit};
use crate::runtime::execute::in_flight::LaunchList;
use crate::runtime::execute::launcher::{Lane, Launcher, start_lane};
use crate::runtime::execute::shared::{QUEUES, Shared, URGENT};

/// The most parts that empty submissions keep room for.
const KEPT_PARTS: usize = 16384;

struct Scheduler {
    shared: Arc<Shared>,
    blocks: PendingBlocks,
    buffers: BufferTable,
    placement: Placement,
    /// The urgent queue's launcher, which runs on this thread if the device is asynchronous.
    urgent: Option<Launcher>,
    /// The mailbox of each queue's thread, once it has been needed.
    lanes: [Option<Lane>; QUEUES],
    inbox: Submissions,
    /// The commands of this burst that calls may join, each with its items at the last look.
    open: Vec<(Arc<Members>, u32)>,
    released: Vec<Key>,
    /// What [`spin_permit::pauses`] was when the last burst was taken.
    pauses: u64,
}

/// Runs until the last handle to the device is gone and all its work is done.
pub(crate) fn run(shared: &Arc<Shared>) {
    let asynchronous = shared.backend.info().asynchronous;
    let mut scheduler = Scheduler {
        shared: Arc::clone(shared),
        blocks: PendingBlocks::default(),
        buffers: BufferTable::default(),
        placement: Placement::new(),
        urgent: asynchronous.then(|| Launcher::new(Arc::clone(shared), URGENT)),
        lanes: Default::default(),
        inbox: Submissions::default(),
        open: Vec::new(),
        released: Vec::new(),
        pauses: 0,
    };
    loop {
        scheduler.collect_burst();
        let open = scheduler.take_releases();
        scheduler.open.clear();
        scheduler.dispatch();
        if !open && (scheduler.placement.graph.is_empty() || shared.launched.is_closed()) {
            return;
        }
    }
}

impl Scheduler {
    /// Waits for news, and admits commands for as long as they keep coming, so that they can be grouped.
    fn collect_burst(&mut self) {
        let longest = self.placement.run_ahead.is_holding().then_some(TICK);
        let mut has_slept = self.shared.submissions.wait_for(longest);
        let start = Instant::now();
        let (mut taken, mut count, mut pauses) = (start, 0, None);
        loop {
            (self.shared.submissions).take(|queue| mem::swap(&mut queue.pending, &mut self.inbox));
            if mem::take(&mut has_slept)
                && !self.inbox.parts.is_empty()
                && policy::has_spare_cores()
            {
                // The reactor is likely asleep too, and can wake while the burst is collected.
                self.shared.launched.notify();
            }
            let seen = spin_permit::pauses();
            let new = self.admit() + self.newly_joined();
            count += new;
            if count >= policy::BURST {
                pauses.get_or_insert(seen);
            }
            // The time spent admitting counts towards the gap.
            let until = taken + policy::collection_gap(count);
            let paused = || {
                let now = spin_permit::pauses();
                // The caller may have begun to wait before its last command was seen.
                let waits = || now >= self.pauses + 2 && spin_permit::is_taken();
                pauses.is_some_and(|seen| seen != now) || waits()
            };
            let linger =
                || (self.shared.submissions).linger(|| paused() || Instant::now() >= until);
            let more = new > 0 && (linger() || !self.open.is_empty());
            taken = Instant::now();
            if !more || paused() || taken >= start + policy::COLLECTION_LIMIT {
                break;
            }
        }
        self.pauses = spin_permit::pauses();
    }

    /// Counts the calls that have joined this burst's commands since the last look. They are a part of the burst.
    fn newly_joined(&mut self) -> usize {
        let joined = self.open.iter_mut().map(|(members, seen)| {
            let count = members.count();
            (count - mem::replace(seen, count)) as usize
        });
        joined.sum()
    }

    /// Notes the buffers whose last handles are gone, after admitting the commands that name them. That is
    /// done once for a burst, since each look takes a cache line from the callers. Returns whether the
    /// device is still open.
    fn take_releases(&mut self) -> bool {
        self.placement.graph.forget_let_go();
        let take = |queue: &mut SubmissionQueue| mem::swap(&mut queue.pending, &mut self.inbox);
        let open =
            (self.shared.released).take_with(&mut self.released, &self.shared.submissions, take);
        self.admit();
        (self.released.drain(..)).for_each(|key| self.buffers.release(key));
        open
    }

    /// Admits the commands in the inbox, and gives their number.
    fn admit(&mut self) -> usize {
        let (shared, buffers, graph) =
            (&*self.shared, &mut self.buffers, &mut self.placement.graph);
        let members = (self.inbox.extras.iter()).filter_map(|extra| extra.members.clone());
        self.open.extend(members.map(|members| (members, 1)));
        let count = admit(
            &mut self.inbox,
            &*shared.backend,
            &mut self.blocks,
            buffers,
            graph,
        );
        self.inbox.parts.shrink_to(KEPT_PARTS);
        // Or work on a result that was awaited would follow it onto its lane, behind long calls.
        let finished = &shared.lane_has_finished;
        if finished.load(Ordering::Relaxed) && finished.swap(false, Ordering::Relaxed) {
            retire(shared, graph, buffers);
        }
        // Placing commands as they come leaves less to do after the last.
        self.placement.place_ready(None);
        (shared.counters.commands).fetch_add(count as u64, Ordering::Relaxed);
        count
    }

    /// Retires what has finished, and launches as many lists as there is room for.
    fn dispatch(&mut self) {
        let mut launched = true;
        while mem::take(&mut launched) {
            let (shared, placement, buffers) =
                (&*self.shared, &mut self.placement, &mut self.buffers);
            retire(shared, &mut placement.graph, buffers);
            for (queue, progress) in shared.progress.iter().enumerate() {
                let is_idle =
                    placement.set_retired(queue, progress.retired.load(Ordering::Relaxed));
                let is_ending = progress.is_ending.load(Ordering::Relaxed)
                    && progress.is_ending.swap(false, Ordering::Relaxed);
                // A result is often followed by more work, which should find the lane's thread awake.
                if (is_idle || is_ending) && policy::has_spare_cores() {
                    self.lanes[queue].iter().for_each(|lane| lane.notify());
                }
            }
            let (capacity, cache) = (shared.pools.capacity(), shared.backend.info().cache_limit);
            (placement.run_ahead).update(capacity, cache, &mut placement.graph, buffers);
            placement.place_ready(Some(buffers));
            placement.grant_lanes(buffers);
            while let Some(list) = self.placement.close_list() {
                self.launch(list);
                launched = true;
            }
            self.placement.run_ahead.fulfil();
        }
    }

    /// Gives a list its memory, and launches it here or sends it to its lane.
    fn launch(&mut self, list: LaunchList) {
        let (shared, graph, queue) = (&self.shared, &mut self.placement.graph, list.queue);
        let mut launcher = self.urgent.as_mut().filter(|_| queue == URGENT);
        let mut work =
            Allocator::new(shared, &mut self.buffers).allocate(list, graph, &self.blocks, |work| {
                launcher
                    .iter_mut()
                    .for_each(|launcher| launcher.start(work));
            });
        shared.progress[queue]
            .allocated
            .fetch_add(1, Ordering::Relaxed);
        let next = match launcher {
            Some(launcher) => {
                launcher.finish(&mut work);
                &shared.launched
            }
            None => &**self.lanes[queue].get_or_insert_with(|| start_lane(shared, queue)),
        };
        (self.blocks).hand_over(&mut work, |id| (graph[id].slot, graph[id].download));
        next.send(work);
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.lanes.iter().flatten().for_each(|lane| lane.close());
        self.shared.launched.close();
    }
}
