//! Bounds the memory that commands take by running ahead of program order.
//!
//! In `s += &a * &a`, repeated, every product is ready at once, while the sums that free the products
//! come one after the other. A *temporary* is a buffer that has no handle, and that only unfinished
//! commands keep. While temporaries are within a budget, commands go as soon as they are ready. Past it,
//! a command is held if its result would only wait for an older command. And one that needs much of the
//! free memory waits for all older ones, so that what fits in program order does fit.
//!
//! Invariant: a command is held only for older commands, or for a moment. An older command may be at a
//! gate, waiting for a job whose commands are younger, so no job is left waiting for a held one. So
//! nothing deadlocks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use smallvec::{SmallVec, smallvec};

use super::buffer_table::BufferTable;
use super::graph::Graph;

/// The budget for temporaries, unless the device's cache or its memory limit make it less.
const BUDGET: usize = 256 << 20;
/// How long the commands that use a result may take to arrive, and how often held ones are looked at.
pub(crate) const TICK: Duration = Duration::from_micros(500);
/// The most commands that are searched for one that would keep a result waiting.
const SEARCH: usize = 32;

pub(crate) struct RunAhead {
    /// The memory that the device can hold.
    capacity: usize,
    budget: usize,
    /// The bytes that open launch lists will allocate.
    promised: usize,
    /// The bytes that can be promised before a command needs a closer look.
    slack: usize,
    /// The held commands and the bytes that they need, by their places in program order.
    held: BTreeMap<u64, (u32, usize)>,
    /// The value of [`Graph::oldest_active`], until a command retires.
    oldest: Option<u64>,
    /// The place in program order of the last command that was let go for the sake of a job.
    excused: Option<u64>,
    /// The commands before this place in program order were admitted at least a tick ago.
    aged: u64,
    /// When the last tick was, and how many commands had been admitted then.
    tick: (Instant, u64),
    /// When the last update was, and how many commands had been admitted then.
    seen: (Instant, u64),
    /// When all held commands are next looked at.
    next_sweep: Instant,
}

impl RunAhead {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            capacity: 0,
            budget: 0,
            promised: 0,
            slack: 0,
            held: BTreeMap::new(),
            oldest: None,
            excused: None,
            aged: 0,
            tick: (now, 0),
            seen: (now, 0),
            next_sweep: now,
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// The most bytes that one launch list should allocate.
    pub fn list_bytes(&self) -> usize {
        self.budget.min(self.capacity / 16)
    }

    /// Takes stock of the memory, and readies the held commands that can now go.
    pub fn update(
        &mut self,
        capacity: usize,
        cache: usize,
        graph: &mut Graph,
        buffers: &BufferTable,
    ) {
        (self.capacity, self.budget) = (capacity, BUDGET.min(cache / 8).min(capacity / 8));
        let free = capacity.saturating_sub(buffers.bytes_with_handles());
        let temporary = buffers.temporary_bytes().saturating_add(graph.kept_bytes);
        self.slack = (self.budget.min(free / 4)).saturating_sub(temporary + self.promised);
        self.oldest = None;
        let now = Instant::now();
        if now >= self.tick.0 + TICK {
            let newest_aged = if now >= self.seen.0 + TICK {
                self.seen
            } else {
                self.tick
            };
            (self.aged, self.tick) = (newest_aged.1, (now, graph.admitted()));
        }
        self.seen = (now, graph.admitted());
        if self.held.is_empty() {
            return;
        }
        // The oldest go first. Those behind one that stays belong to other chains, if they can go at all.
        let (sweeps, mut slack, mut from) = (now >= self.next_sweep, self.slack, 0);
        while let Some((&order, &(id, bytes))) = self.held.range(from..).next() {
            from = order + 1;
            if bytes <= slack || !self.must_wait(id, bytes, graph, buffers) {
                slack = slack.saturating_sub(bytes);
                self.held.remove(&order);
                self.oldest = self.oldest.map(|oldest| oldest.min(order));
                graph.release(id);
            } else if !sweeps {
                return;
            }
        }
        if sweeps {
            self.next_sweep = now + TICK.max(10 * now.elapsed());
        }
    }

    /// Whether so many more bytes are plainly within the budget.
    #[inline]
    pub fn has_slack(&self, bytes: usize) -> bool {
        bytes <= self.slack
    }

    /// Notes that an open launch list will allocate so many more bytes.
    #[inline]
    pub fn promise(&mut self, bytes: usize) {
        self.slack = self.slack.saturating_sub(bytes);
        self.promised = self.promised.saturating_add(bytes).min(self.capacity);
    }

    /// Notes that all open launch lists have been given their memory.
    pub fn fulfil(&mut self) {
        self.promised = 0;
    }

    /// Holds a command for which there is no slack, unless it should go anyway. Returns whether it did.
    #[cold]
    pub fn hold(&mut self, id: u32, graph: &mut Graph, buffers: &BufferTable) -> bool {
        let bytes = graph[id].new_bytes(buffers);
        let holds = bytes > self.slack && self.must_wait(id, bytes, graph, buffers);
        if holds {
            self.held.insert(graph.order(id), (id, bytes));
            graph.hold(id);
        }
        holds
    }

    fn must_wait(&mut self, id: u32, bytes: usize, graph: &Graph, buffers: &BufferTable) -> bool {
        let (order, temporary) = (graph.order(id), buffers.temporary_bytes());
        let free = self.capacity.saturating_sub(buffers.bytes_with_handles());
        if bytes > free {
            // It fails at once, unless handles that only commands keep are about to go.
            let is_kept = graph.has_older_keeper(order) && !self.excuses(id, graph);
            return bytes <= self.capacity && (is_kept || graph.has_let_go());
        }
        let ahead = temporary + self.promised + bytes;
        let is_tight = ahead > free || (ahead > free / 4 && bytes > self.capacity / 256);
        // The result of a resize has a handle until the next one has begun, and only then is temporary.
        let resized = self
            .promised
            .max(graph.kept_bytes)
            .saturating_add(temporary);
        let outruns = graph[id].kept.is_some() && resized > self.budget;
        if (is_tight || outruns) && self.oldest(graph) < order {
            return true;
        }
        // A resize's copy may wait for a command that is not active, such as one at a gate. It is submitted
        // just after the allocation, and so may not have arrived yet. On a stream that threads share, another
        // command may come between the two.
        let is_copy = |&next: &u32| graph[next].first_buffer() == graph[id].first_buffer();
        let copy_waits = || match graph.successors(id).find(is_copy) {
            Some(copy) => graph.follows_older(copy, order),
            None => graph.has_older(order),
        };
        if (is_tight || outruns) && graph[id].kept.is_some() && copy_waits() {
            return !self.excuses(id, graph);
        }
        // Temporaries like its result are piling up, and what will use that may not have arrived yet.
        let piles_up = temporary > self.budget && bytes >= buffers.mean_temporary() / 16;
        (piles_up && order >= self.aged)
            || (would_wait(id, bytes, graph, buffers) && !self.excuses(id, graph))
    }

    fn oldest(&mut self, graph: &Graph) -> u64 {
        *self.oldest.get_or_insert_with(|| graph.oldest_active())
    }

    /// Whether a command must go because the older ones that it would wait for may be waiting for a job.
    /// That is so if it is a job's and nothing older moves, or if a job has commands and nothing moves.
    fn excuses(&mut self, id: u32, graph: &Graph) -> bool {
        let order = graph.order(id);
        let still_before = if graph[id].is_from_job {
            order
        } else {
            u64::MAX
        };
        if graph.has_commands_from_jobs() && self.oldest(graph) >= still_before {
            self.excused = Some(order);
        }
        self.excused == Some(order)
    }
}

/// Whether a command's result, of so many bytes, or a temporary that is made from it, would have to
/// wait for an older command.
fn would_wait(id: u32, bytes: usize, graph: &Graph, buffers: &BufferTable) -> bool {
    let order = graph.order(id);
    let (mut found, mut next): (SmallVec<[u32; SEARCH]>, _) = (smallvec![id], 0);
    while let Some(&user) = found.get(next) {
        if user != id && graph.follows_older(user, order) {
            return true;
        }
        if graph[user].writes_temporary(bytes / 16, buffers) {
            found.extend(graph.successors(user).take(SEARCH - found.len()));
        }
        next += 1;
    }
    false
}
