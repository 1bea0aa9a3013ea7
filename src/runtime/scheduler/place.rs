//! Places commands into launch lists, each of which belongs to one queue.
//!
//! Invariant: when a command is issued, each command before it has finished, or is earlier on the
//! same queue. A command whose predecessors are elsewhere waits here, on the host, so no queue
//! ever stalls on another, and short work never stands behind a long call that it does not need.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::mem;

use super::buffer_table::BufferTable;
use super::graph::{Graph, Position};
use super::run_ahead::RunAhead;
use crate::backend::interface::{Cost, FULL_LOAD, Plan, SMALL_DOWNLOAD};
use crate::runtime::execute::in_flight::{Entry, LaunchList};
use crate::runtime::execute::shared::{QUEUES, URGENT};
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

/// The most launch lists in flight on a queue. Whatever comes meanwhile waits, and is grouped.
const DEPTH: u64 = 2;
const LIST_COMMANDS: usize = 4096;
/// The [load](Plan::load) that a command may have and still always stay on the urgent queue.
const LIGHT: u16 = FULL_LOAD / LIST_COMMANDS as u16;

/// The launch list that a queue is filling.
#[derive(Default)]
struct OpenList {
    entries: Vec<Entry>,
    has_solo: bool,
    /// The bytes of the outputs, which are all allocated together.
    bytes: usize,
    /// Whether those are as many as they may be.
    is_heavy: bool,
    load: usize,
}

#[derive(Default)]
struct Queue {
    open: OpenList,
    /// How many lists have been closed, which is the number of the open one.
    closed: u64,
    retired: u64,
    /// The commands in the last launch list, as a guess at the next.
    last_len: usize,
    /// Commands that found no room here.
    waiting: VecDeque<u32>,
    waiting_load: usize,
}

impl Queue {
    fn has_room(&self, cost: Cost) -> bool {
        !self.open.is_heavy && self.takes(cost)
    }

    /// Whether there is room for a command that needs next to no memory.
    fn takes(&self, cost: Cost) -> bool {
        let commands = self.open.entries.len();
        // A long call opens a launch list, so that it delays no earlier command's event.
        self.closed - self.retired < DEPTH
            && commands < LIST_COMMANDS
            && (cost != Cost::Solo || commands == 0)
    }

    /// Whether a command would keep others waiting for too long. The heavier it is, the more room it
    /// must leave for lighter ones.
    fn is_too_busy_for(&self, load: u16) -> bool {
        let ahead = self.open.load + self.waiting_load;
        load > LIGHT && ahead > 0 && ahead + 2 * usize::from(load) > usize::from(FULL_LOAD)
    }

    fn is_idle(&self) -> bool {
        self.closed == self.retired && self.open.entries.is_empty()
    }
}

/// Commands that follow nothing unfinished, and want a lane.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Solo(u32),
    /// All commands in `groups` with this key.
    Group(u64),
}

pub(crate) struct Placement {
    pub graph: Graph,
    pub run_ahead: RunAhead,
    /// Commands that need more memory than there is slack, until the latest releases are known.
    postponed: Vec<u32>,
    queues: [Queue; QUEUES],
    /// The commands that the last one to be issued has made ready. They go first, so a chain stays whole.
    followers: Vec<u32>,
    /// The claims on lanes. They are in program order, so that a job's later steps, which free memory, come before new
    /// jobs.
    claims: BinaryHeap<Reverse<(u64, Claim)>>,
    groups: HashMap<u64, VecDeque<u32>>,
}

impl Placement {
    pub fn new() -> Self {
        let (graph, postponed, queues, followers, claims, groups) = Default::default();
        Self {
            graph,
            run_ahead: RunAhead::new(),
            postponed,
            queues,
            followers,
            claims,
            groups,
        }
    }

    /// Notes how many of a queue's launch lists have retired. Returns whether that has just left it idle.
    pub fn set_retired(&mut self, queue: usize, count: u64) -> bool {
        let queue = &mut self.queues[queue];
        mem::replace(&mut queue.retired, count) != count && queue.is_idle()
    }

    /// Closes a launch list that has commands. The urgent queue's is last, because this thread may
    /// launch it itself.
    pub fn close_list(&mut self) -> Option<LaunchList> {
        let index = self
            .queues
            .iter()
            .rposition(|queue| !queue.open.entries.is_empty())?;
        let queue = &mut self.queues[index];
        let (number, retired_before) = (queue.closed, queue.retired);
        queue.closed += 1;
        queue.last_len = queue.open.entries.len();
        Some(LaunchList {
            queue: index,
            number,
            retired_before,
            entries: mem::take(&mut queue.open).entries,
        })
    }

    /// Puts into the open launch lists all that is ready and needs no lane of its own. Without the buffer table,
    /// which must be up to date, it leaves out what may have to wait for memory.
    pub fn place_ready(&mut self, buffers: Option<&BufferTable>) {
        if buffers.is_some() {
            self.postponed
                .drain(..)
                .rev()
                .for_each(|id| self.graph.ready.push_front(id));
        }
        for index in 0..QUEUES {
            // Each is tried once: one that still does not fit goes to the back.
            for _ in 0..self.queues[index].waiting.len() {
                let queue = &mut self.queues[index];
                if queue.has_room(Cost::Short)
                    && let Some(id) = queue.waiting.pop_front()
                {
                    queue.waiting_load -= usize::from(self.graph.plan(id).load);
                    self.place_chain(id, None, buffers);
                } else {
                    break;
                }
            }
        }
        while let Some(id) = self.graph.ready.pop_front() {
            self.place_chain(id, None, buffers);
        }
    }

    /// Gives idle lanes to the commands that have claimed one, once no more will join them.
    pub fn grant_lanes(&mut self, buffers: &BufferTable) {
        while !self.claims.is_empty()
            && let Some(lane) = self.idle_lane()
        {
            self.grant(lane, Some(buffers));
        }
    }

    /// Finds the first idle lane, which is the likeliest to be awake, and to have its library handles.
    fn idle_lane(&self) -> Option<usize> {
        (URGENT + 1..QUEUES).find(|&lane| self.queues[lane].is_idle())
    }

    /// Gives an idle lane to the oldest claim.
    fn grant(&mut self, lane: usize, buffers: Option<&BufferTable>) {
        match self.claims.pop().map(|Reverse((_, claim))| claim) {
            None => {}
            Some(Claim::Solo(id)) => self.place_chain(id, Some(lane), buffers),
            Some(Claim::Group(key)) => {
                // Once a follower must wait for the next launch list, more members would only add to
                // the memory in use.
                while self.queues[lane].has_room(Cost::Grouped)
                    && self.queues[lane].waiting.is_empty()
                    && let Some(id) = self.groups.get_mut(&key).and_then(VecDeque::pop_front)
                {
                    self.place_chain(id, Some(lane), buffers);
                }
                if let Some(&next) = self.groups.get(&key).and_then(VecDeque::front) {
                    self.claims
                        .push(Reverse((self.graph.order(next), Claim::Group(key))));
                } else {
                    self.groups.remove(&key);
                }
            }
        }
    }

    /// Places `id`, on `lane` if it was granted one, and then all that this makes ready.
    fn place_chain(&mut self, id: u32, lane: Option<usize>, buffers: Option<&BufferTable>) {
        match lane {
            Some(lane) => self.issue(id, lane, 0, buffers),
            None => self.place(id, buffers),
        }
        while let Some(id) = self.followers.pop() {
            self.place(id, buffers);
        }
    }

    fn place(&mut self, id: u32, buffers: Option<&BufferTable>) {
        let plan = self.graph.plan(id);
        let (last, scattered) = self.last_predecessor(id);
        let is_urgent = plan.cost == Cost::Short && !self.queues[URGENT].is_too_busy_for(plan.load);
        let (index, level) = match last {
            _ if scattered && !is_disabled(Mechanism::Parking) => return self.graph.park(id),
            None if is_urgent => (URGENT, 0),
            None if plan.cost == Cost::Short => {
                let plan = self.graph.demote(id);
                return self.claim(id, plan);
            }
            None => return self.claim(id, plan),
            Some(last) => {
                let queue = &self.queues[usize::from(last.queue)];
                let in_open = last.list == queue.closed;
                let may_follow = if usize::from(last.queue) == URGENT {
                    is_urgent
                } else {
                    // Only directly behind it: anything else on the lane may take long. And a chain
                    // that has no end must not keep the lane from those who wait for one.
                    let is_next = last.list + 1 == queue.closed && !queue.open.has_solo;
                    in_open || (is_next && (self.claims.is_empty() || self.idle_lane().is_some()))
                };
                if !may_follow {
                    return self.graph.park(id);
                }
                let above = last.level + u32::from(!is_disabled(Mechanism::Levels));
                (usize::from(last.queue), if in_open { above } else { 0 })
            }
        };
        let queue = &mut self.queues[index];
        // What uses a large result goes ahead of new work, since it may let that memory go.
        let relieves = queue.open.is_heavy && level > 0;
        let is_small = self.graph[id].output_bytes <= SMALL_DOWNLOAD;
        if queue.has_room(plan.cost) || (relieves && is_small && queue.takes(plan.cost)) {
            return self.issue(id, index, level, buffers);
        }
        queue.waiting_load += usize::from(plan.load);
        match relieves {
            true => queue.waiting.push_front(id),
            false => queue.waiting.push_back(id),
        }
    }

    /// The latest unfinished predecessor of `id`, and whether they are on several queues.
    fn last_predecessor(&self, id: u32) -> (Option<Position>, bool) {
        let mut last: Option<Position> = None;
        for position in self.graph.positions_before(id) {
            match last {
                Some(last) if last.queue != position.queue => return (Some(last), true),
                Some(last) if (last.list, last.level) >= (position.list, position.level) => {}
                _ => last = Some(position),
            }
        }
        (last, false)
    }

    fn claim(&mut self, id: u32, plan: Plan) {
        if plan.cost == Cost::Solo {
            return self
                .claims
                .push(Reverse((self.graph.order(id), Claim::Solo(id))));
        }
        let group = self.groups.entry(plan.key).or_insert_with(|| {
            self.claims
                .push(Reverse((self.graph.order(id), Claim::Group(plan.key))));
            VecDeque::new()
        });
        group.push_back(id);
    }

    fn issue(&mut self, id: u32, index: usize, level: u32, buffers: Option<&BufferTable>) {
        let bytes = self.graph[id].output_bytes;
        if !self.run_ahead.has_slack(bytes) {
            let Some(buffers) = buffers else {
                return self.postponed.push(id);
            };
            if self.run_ahead.hold(id, &mut self.graph, buffers) {
                return;
            }
        }
        self.run_ahead.promise(bytes);
        let Plan {
            cost, key, load, ..
        } = self.graph.plan(id);
        let queue = &mut self.queues[index];
        let position = Position {
            queue: index as u8,
            list: queue.closed,
            level,
        };
        self.graph.issue(id, position, &mut self.followers);
        let open = &mut queue.open;
        open.bytes = open.bytes.saturating_add(bytes);
        open.is_heavy = open.bytes > self.run_ahead.list_bytes();
        open.load += usize::from(load);
        open.has_solo |= cost == Cost::Solo;
        if open.entries.is_empty() {
            open.entries.reserve(queue.last_len.max(16));
        }
        open.entries.push(Entry { id, level, key });
    }
}
