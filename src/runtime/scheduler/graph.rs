//! The dependency graph: which unfinished commands must come before which.
//!
//! A command follows the last write of each buffer that it uses and, if it writes the buffer, all
//! reads since. The graph belongs to the scheduler's thread. It holds only unfinished commands,
//! and links them by index, so a chain of any length needs no stack and keeps no ancestors.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::hazards::{Link, Links};
use super::record::Record;
use super::slots::Slot;
use super::table::{KEPT_IDS, Table, trim};
use crate::backend::interface::{Cost, Plan};
use crate::runtime::channel::submission::{Header, Key};
use crate::runtime::sync::mutation::{Mechanism, is_disabled};

/// Where a command was placed.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub queue: u8,
    /// The number of the command's launch list on that queue.
    pub list: u64,
    /// The command's level in that list.
    pub level: u32,
}

#[derive(Clone, Copy)]
enum Stage {
    /// The command waits for so many of those before it to be issued, counting its gate as one. At
    /// zero it is among those to be placed.
    Queued(u32),
    /// The command waits for one of those before it to finish.
    Parked,
    /// The command waits for [memory](super::run_ahead).
    Held,
    Issued(Position),
}

struct Node {
    /// The command's place in program order.
    order: u64,
    stage: Stage,
    plan: Plan,
    before: Links,
    after: SmallVec<[u32; 4]>,
}

/// The unfinished commands. Indexing by a command's id gives its record.
#[derive(Default)]
pub(super) struct Graph {
    nodes: Table<Node>,
    /// The records, under the same ids, and cleared ones under the others. They are apart because most passes need only
    /// the smaller nodes. One stays in its place, since moving it would cost as much as the rest of its admission.
    records: Vec<Record>,
    admitted: u64,
    /// The weight of the commands that have retired.
    pub done: u64,
    /// The commands whose gates are closed.
    gated: FxHashMap<Key, u32>,
    /// How many unfinished commands are from jobs.
    from_jobs: usize,
    /// The places in program order of the unfinished commands that [keep](Record::kept) a value.
    keepers: BTreeSet<u64>,
    /// The bytes that those of them which are issued allocate, and those in `let_go`.
    pub kept_bytes: usize,
    /// The bytes of any that have retired since the scheduler last took the releases of handles. The handles that they
    /// kept are gone, but their buffers do not yet count as temporaries.
    let_go: Option<usize>,
    /// The commands whose predecessors have all been issued, oldest first.
    pub ready: VecDeque<u32>,
}

#[inline]
fn is_live(nodes: &Table<Node>, link: &Link) -> bool {
    (nodes.get(link.id)).is_some_and(|node| node.order as u32 == link.serial)
}

impl Graph {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    #[inline]
    fn node(&self, id: u32) -> &Node {
        &self.nodes[id]
    }

    #[inline]
    fn stage(&mut self, id: u32) -> &mut Stage {
        &mut self.nodes[id].stage
    }

    /// Whether the command that a link names is unfinished.
    #[inline]
    pub fn is_live(&self, link: &Link) -> bool {
        is_live(&self.nodes, link)
    }

    /// The link that will name the command that is admitted next.
    #[inline]
    pub fn next_link(&self) -> Link {
        let (id, serial) = (self.nodes.next_id(), self.admitted as u32);
        Link { id, serial }
    }

    /// Begins the record of the next command, which has no operands yet. The command must be
    /// [admitted](Self::admit) or its record cleared before another is begun.
    #[inline]
    pub fn begin(&mut self, header: &Header, slot: Slot) -> u32 {
        let id = self.next_link().id;
        if self.records.len() == id as usize {
            self.records.push(Record::new(header, slot));
        } else {
            self[id].renew(header, slot);
        }
        id
    }

    /// A command's record, and what answers [`is_live`](Self::is_live) meanwhile.
    #[inline]
    pub fn split(&mut self, id: u32) -> (&mut Record, impl Fn(&Link) -> bool) {
        let is_live = |link: &Link| is_live(&self.nodes, link);
        (&mut self.records[id as usize], is_live)
    }

    /// Adds the command that has been begun, as the next in program order. It follows those `before` it.
    #[inline]
    pub fn admit(&mut self, plan: Plan, before: Links, gate: Option<Key>) {
        let (id, order, mut unissued) = (self.next_link().id, self.admitted, 0);
        self.admitted += 1;
        self.from_jobs += usize::from(self[id].is_from_job);
        if self[id].kept.is_some() {
            self.keepers.insert(order);
        }
        if let Some(gate) = gate.filter(|_| !is_disabled(Mechanism::Gates)) {
            self.gated.insert(gate, id);
            unissued += 1;
        }
        for link in &before {
            let node = &mut self.nodes[link.id];
            node.after.push(id);
            unissued += u32::from(!matches!(node.stage, Stage::Issued(_)));
        }
        self.nodes.insert(Node {
            order,
            stage: Stage::Queued(unissued),
            plan,
            before,
            after: SmallVec::new(),
        });
        if unissued == 0 {
            self.ready.push_back(id);
        }
    }

    /// Notes that one more of the things that a queued command waits for has come. Returns whether that was the last.
    #[inline]
    fn count_down(&mut self, id: u32) -> bool {
        let Stage::Queued(unissued) = self.stage(id) else {
            return false;
        };
        *unissued -= 1;
        *unissued == 0
    }

    /// Opens a gate, and gives the command that was waiting at it.
    pub fn open(&mut self, gate: Key) -> Option<&mut Record> {
        let id = self.gated.remove(&gate)?;
        if self.count_down(id) {
            self.ready.push_back(id);
        }
        Some(&mut self[id])
    }

    /// The command's place in program order.
    pub fn order(&self, id: u32) -> u64 {
        self.node(id).order
    }

    #[inline]
    pub fn plan(&self, id: u32) -> Plan {
        self.node(id).plan
    }

    /// The place in program order of the next command.
    pub fn admitted(&self) -> u64 {
        self.admitted
    }

    pub fn successors(&self, id: u32) -> impl Iterator<Item = u32> {
        self.node(id).after.iter().copied()
    }

    /// The unfinished commands that `id` directly follows.
    #[inline]
    fn predecessors(&self, id: u32) -> impl Iterator<Item = u32> {
        let live = self
            .node(id)
            .before
            .iter()
            .filter(|link| self.is_live(link));
        live.map(|link| link.id)
    }

    /// Where a command was placed, if it has been.
    #[inline]
    fn position(&self, id: u32) -> Option<Position> {
        match self.node(id).stage {
            Stage::Issued(position) => Some(position),
            Stage::Queued(_) | Stage::Parked | Stage::Held => None,
        }
    }

    /// Where the unfinished commands that `id` directly follows were placed.
    #[inline]
    pub fn positions_before(&self, id: u32) -> impl Iterator<Item = Position> {
        self.predecessors(id).filter_map(|id| self.position(id))
    }

    /// Whether `id` directly follows an unfinished command from before this place in program order.
    pub fn follows_older(&self, id: u32, order: u64) -> bool {
        self.predecessors(id).any(|id| self.order(id) < order)
    }

    /// The place in program order of the oldest command that is issued or waits only for a queue.
    pub fn oldest_active(&self) -> u64 {
        let nodes = self.nodes.values();
        let active = nodes.filter(|node| matches!(node.stage, Stage::Issued(_) | Stage::Queued(0)));
        active.map(|node| node.order).min().unwrap_or(u64::MAX)
    }

    /// Whether any command from before this place in program order is unfinished.
    pub fn has_older(&self, order: u64) -> bool {
        self.nodes.values().any(|node| node.order < order)
    }

    pub fn has_commands_from_jobs(&self) -> bool {
        self.from_jobs > 0
    }

    /// Whether a command from before this place in program order keeps a value, which may have handles.
    pub fn has_older_keeper(&self, order: u64) -> bool {
        self.keepers.first().is_some_and(|&first| first < order)
    }

    /// Whether a command that kept a value has retired since the scheduler last took the releases of handles.
    pub fn has_let_go(&self) -> bool {
        self.let_go.is_some()
    }

    /// Notes that the scheduler is about to take those releases.
    pub fn forget_let_go(&mut self) {
        self.kept_bytes = self
            .kept_bytes
            .wrapping_sub(self.let_go.take().unwrap_or(0));
    }

    /// Sets `id` aside until it is [released](Self::release).
    pub fn hold(&mut self, id: u32) {
        *self.stage(id) = Stage::Held;
    }

    pub fn release(&mut self, id: u32) {
        *self.stage(id) = Stage::Queued(0);
        self.ready.push_back(id);
    }

    /// Sets `id` aside until one of its predecessors retires.
    pub fn park(&mut self, id: u32) {
        *self.stage(id) = Stage::Parked;
    }

    /// Makes a short command one for a lane, and gives its new plan.
    pub fn demote(&mut self, id: u32) -> Plan {
        let plan = &mut self.nodes[id].plan;
        plan.cost = Cost::Grouped;
        *plan
    }

    /// The nearest commands behind `ids` that have not been issued, the latest first.
    pub fn queued_behind(&self, ids: impl Iterator<Item = u32>) -> Vec<u32> {
        // The limit keeps a long chain from being walked once for each of its links.
        const LIMIT: usize = 32;
        let (mut behind, mut next) = (Vec::from_iter(ids.take(LIMIT)), 0);
        while let Some(&id) = behind.get(next) {
            behind.extend(self.successors(id).take(LIMIT - behind.len()));
            next += 1;
        }
        behind.retain(|&id| self.position(id).is_none());
        behind.sort_unstable_by_key(|&id| Reverse(self.order(id)));
        behind
    }

    /// The lowest level among the commands that directly follow `id` in its launch list.
    pub fn first_successor_level(&self, id: u32) -> u32 {
        let list = self.position(id).map(|own| (own.queue, own.list));
        let placed = self.successors(id).filter_map(|next| self.position(next));
        let beside = placed.filter(|next| Some((next.queue, next.list)) == list);
        beside.fold(u32::MAX, |low, next| low.min(next.level))
    }

    pub fn set_level(&mut self, id: u32, level: u32) {
        if let Stage::Issued(position) = self.stage(id) {
            position.level = level;
        }
    }

    /// Notes where `id` was placed, and pushes the commands that can now be placed onto `followers`.
    #[inline]
    pub fn issue(&mut self, id: u32, position: Position, followers: &mut Vec<u32>) {
        *self.stage(id) = Stage::Issued(position);
        if !self.keepers.is_empty() && self.keepers.contains(&self.order(id)) {
            self.kept_bytes = self.kept_bytes.wrapping_add(self[id].output_bytes);
        }
        // Backwards, so that earlier commands come off the stack first.
        for index in (0..self.node(id).after.len()).rev() {
            let next = self.node(id).after[index];
            if self.count_down(next) {
                followers.push(next);
            }
        }
    }

    /// Removes a finished command, which is before all its successors, and readies those that were
    /// parked behind it.
    #[inline]
    pub fn retire(&mut self, id: u32) {
        let (node, record) = (self.nodes.remove(id), &mut self.records[id as usize]);
        if !self.keepers.is_empty() && self.keepers.remove(&node.order) {
            self.let_go = Some(self.let_go.unwrap_or(0).wrapping_add(record.output_bytes));
        }
        self.from_jobs -= usize::from(record.is_from_job);
        self.done += u64::from(record.weight);
        record.clear();
        for &next in &node.after {
            if let Some(Node {
                stage: Stage::Parked,
                ..
            }) = self.nodes.get(next)
            {
                self.release(next);
            }
        }
        if id >= KEPT_IDS {
            trim(&mut self.records, self.nodes.end().max(KEPT_IDS as usize));
        }
    }
}

impl Index<u32> for Graph {
    type Output = Record;

    #[inline]
    fn index(&self, id: u32) -> &Record {
        &self.records[id as usize]
    }
}

impl IndexMut<u32> for Graph {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Record {
        &mut self.records[id as usize]
    }
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::sync::Arc;

    use super::*;
    use crate::base::{call_site, scalar::Dtype};
    use crate::ir::Opcode;
    use crate::runtime::channel::submission::Returns;
    use crate::runtime::completion::block::Completer;
    use crate::runtime::scheduler::slots::PendingBlocks;

    /// Admits a command that follows none, and that its weight tells from the others.
    fn add(graph: &mut Graph, weight: u32) -> (u32, u32) {
        let header = Header {
            opcode: Opcode::Nop,
            dtype: Dtype::F32,
            count: 1,
            returns: Returns::Nothing,
            has_status: false,
            has_extra: false,
            marks: 0,
            weight,
            location: call_site::current(),
        };
        let mut block = Completer::whole(&Arc::default());
        let slot = PendingBlocks::default().next_slot(&mut iter::once(block.split(0)));
        block.complete(Vec::new());
        let id = graph.begin(&header, slot);
        let plan = Plan {
            cost: Cost::Short,
            key: 0,
            inlines_download: false,
            load: 0,
        };
        graph.admit(plan, Links::new(), None);
        (id, weight)
    }

    #[test]
    fn the_room_for_a_burst_is_given_back_though_the_graph_is_never_empty() {
        for overlap in [0, 1, 100] {
            let (mut graph, mut unfinished) = (Graph::default(), VecDeque::new());
            for _ in 0..2 {
                unfinished.extend((0..300_000).map(|weight| add(&mut graph, weight)));
                assert!(graph.records.len() >= 300_000);
                for weight in 0..1_000 {
                    unfinished.push_back(add(&mut graph, weight));
                    for (id, weight) in unfinished.drain(..unfinished.len() - overlap) {
                        assert_eq!(graph[id].weight, weight);
                        graph.retire(id);
                    }
                }
                assert!(
                    graph.records.capacity() < 4 * KEPT_IDS as usize,
                    "{overlap}"
                );
            }
        }
    }
}
