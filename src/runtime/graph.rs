//! Which unfinished commands must come before which.
//!
//! A command follows the last write of each buffer that it uses and, if it writes the buffer, all
//! reads since. The graph belongs to the scheduler's thread. It holds only unfinished commands,
//! and links them by index, so a chain of any length needs no stack and keeps no ancestors.
//!
//! Thousands of commands outgrow the cache. So a command's serial number, node and record are in
//! separate tables, and each pass touches only what it needs, and fetches that ahead.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cache::{LOOKAHEAD, warm};
use super::handle::Key;
use super::ids::Ids;
use super::intake::Access;
use super::ledger::Ledger;
use super::record::{Record, Seat};
use super::{Safeguard, omits};
use crate::backend::{Pace, Plan};

/// Names a node, and is known to be stale once the node has retired. Should the serial numbers
/// wrap onto a stale link, a command merely waits for an earlier one that it does not need.
#[derive(Clone, Copy)]
pub(super) struct Link {
    id: u32,
    serial: u32,
}

pub(super) type Links = SmallVec<[Link; 2]>;

/// The commands that last touched one buffer.
#[derive(Default)]
pub(super) struct Hazards {
    writer: Option<Link>,
    readers: Links,
}

/// Where a command was put.
#[derive(Clone, Copy)]
pub(super) struct Position {
    /// The number of its window on its queue.
    pub window: u64,
    /// Its level in that window.
    pub level: u32,
    pub queue: u8,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Waiting for so many of the commands before it to be issued, counting its gate as one. At
    /// zero it is in a list of those to be placed.
    Queued(u32),
    /// Waiting for one of the commands before it to finish.
    Parked,
    /// Waiting for [memory](super::run_ahead).
    Held,
    Issued(Position),
}

struct Node {
    stage: Stage,
    plan: Plan,
    before: Links,
    after: SmallVec<[u32; 4]>,
}

#[derive(Default)]
pub(super) struct Graph {
    ids: Ids,
    /// By id, those of the unfinished commands.
    serials: Vec<Option<u32>>,
    /// By id. Those of other ids are left over, and own nothing.
    nodes: Vec<Node>,
    /// The same, but for the [draft](Self::draft).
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
    /// Whether such a command has retired since the scheduler last took the releases of handles.
    pub has_let_go: bool,
    /// Commands whose predecessors have all been issued, oldest first.
    pub ready: VecDeque<u32>,
}

#[inline]
fn is_live(serials: &[Option<u32>], link: &Link) -> bool {
    serials.get(link.id as usize) == Some(&Some(link.serial))
}

/// The command that is admitted next.
pub(super) struct Newcomer<'a> {
    serials: &'a [Option<u32>],
    this: Link,
    before: Links,
}

impl Newcomer<'_> {
    /// Notes that the command reads or writes the buffer with these hazards.
    #[inline]
    pub fn touch(&mut self, Hazards { writer, readers }: &mut Hazards, access: Access) {
        let is_live = |link: &Link| is_live(self.serials, link);
        let omitted = omits(match access {
            Access::Write => Safeguard::WriteAfterWrite,
            Access::Follow => Safeguard::StreamOrder,
            _ => Safeguard::ReadAfterWrite,
        });
        if let Some(writer) = writer.filter(|link| is_live(link) && !omitted) {
            self.before.push(writer);
        }
        if access != Access::Read {
            *writer = Some(self.this);
            if !readers.is_empty() && !omits(Safeguard::WriteAfterRead) {
                self.before.extend(readers.drain(..).filter(is_live));
            }
            return;
        }
        if let Some(last) = readers.last_mut().filter(|last| !is_live(last)) {
            *last = self.this;
            return;
        }
        if readers.len() == readers.capacity() {
            readers.retain(|link| is_live(link));
            readers.reserve(readers.len());
        }
        readers.push(self.this);
    }

    pub fn predecessors(self) -> Links {
        self.before
    }
}

impl Graph {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Begins the record of the next command, in the place where it will stay if that is admitted.
    #[inline]
    pub fn draft(&mut self, seat: Seat) -> &mut Record {
        let id = self.ids.next();
        if id == self.records.len() {
            self.records.push(Record::new(seat));
            self.serials.push(None);
        }
        self.records[id].reset(seat)
    }

    /// The command of the draft.
    #[inline]
    pub fn newcomer(&mut self) -> (Newcomer<'_>, &mut Record) {
        let id = self.ids.next();
        let this = Link {
            id: id as u32,
            serial: self.admitted as u32,
        };
        let newcomer = Newcomer {
            serials: &self.serials,
            this,
            before: Links::new(),
        };
        (newcomer, &mut self.records[id])
    }

    /// Adds the [newcomer](Self::newcomer), the next command in program order.
    #[inline]
    pub fn admit(&mut self, plan: Plan, before: Links, gate: Option<Key>) {
        let (id, mut unissued) = (self.ids.take() as u32, 0);
        self.serials[id as usize] = Some(self.admitted as u32);
        let record = &self.records[id as usize];
        self.from_jobs += usize::from(record.is_from_job);
        if record.kept.is_some() {
            self.keepers.insert(self.admitted);
        }
        self.admitted += 1;
        self.warm(self.ids.next() as u32);
        if let Some(gate) = gate.filter(|_| !omits(Safeguard::Gates)) {
            self.gated.insert(gate, id);
            unissued += 1;
        }
        for link in &before {
            let node = &mut self.nodes[link.id as usize];
            node.after.push(id);
            unissued += u32::from(!matches!(node.stage, Stage::Issued(_)));
        }
        let (stage, after) = (Stage::Queued(unissued), SmallVec::new());
        let node = Node {
            stage,
            plan,
            before,
            after,
        };
        match self.nodes.get_mut(id as usize) {
            Some(left_over) => *left_over = node,
            None => self.nodes.push(node),
        }
        if unissued == 0 {
            self.ready.push_back(id);
        }
    }

    /// Opens a gate, and gives the command that was waiting at it.
    pub fn open(&mut self, gate: Key) -> Option<&mut Record> {
        let id = self.gated.remove(&gate)?;
        if let Stage::Queued(unissued) = &mut self.nodes[id as usize].stage {
            *unissued -= 1;
            if *unissued == 0 {
                self.ready.push_back(id);
            }
        }
        Some(self.record(id))
    }

    /// The command's place in program order.
    pub fn order(&self, id: u32) -> u64 {
        let serial = self.serials[id as usize].expect("the command is unfinished");
        let age = (self.admitted as u32).wrapping_sub(serial);
        self.admitted - u64::from(age)
    }

    #[inline]
    pub fn plan(&self, id: u32) -> Plan {
        self.nodes[id as usize].plan
    }

    #[inline]
    pub fn record(&mut self, id: u32) -> &mut Record {
        &mut self.records[id as usize]
    }

    pub fn get(&self, id: u32) -> &Record {
        &self.records[id as usize]
    }

    /// The place in program order of the next command.
    pub fn admitted(&self) -> u64 {
        self.admitted
    }

    pub fn successors(&self, id: u32) -> impl Iterator<Item = u32> {
        self.nodes[id as usize].after.iter().copied()
    }

    /// Whether `id` directly follows an unfinished command from before this place in program order.
    pub fn follows_older(&self, id: u32, order: u64) -> bool {
        let mut before = self.nodes[id as usize].before.iter();
        before.any(|link| is_live(&self.serials, link) && self.order(link.id) < order)
    }

    /// The place in program order of the oldest command that is issued or waits only for a queue.
    pub fn oldest_active(&self) -> u64 {
        let live = (0..self.nodes.len()).filter(|&id| self.serials[id].is_some());
        let active =
            live.filter(|&id| matches!(self.nodes[id].stage, Stage::Issued(_) | Stage::Queued(0)));
        active
            .map(|id| self.order(id as u32))
            .min()
            .unwrap_or(u64::MAX)
    }

    pub fn has_commands_from_jobs(&self) -> bool {
        self.from_jobs > 0
    }

    /// Whether a command from before this place in program order keeps a value, which may have handles.
    pub fn has_older_keeper(&self, order: u64) -> bool {
        self.keepers.first().is_some_and(|&first| first < order)
    }

    /// Sets `id` aside until it is [released](Self::release).
    pub fn hold(&mut self, id: u32) {
        self.nodes[id as usize].stage = Stage::Held;
    }

    pub fn release(&mut self, id: u32) {
        self.nodes[id as usize].stage = Stage::Queued(0);
        self.ready.push_back(id);
    }

    /// Makes a short command one for a lane, and gives its new plan.
    pub fn demote(&mut self, id: u32) -> Plan {
        let plan = &mut self.nodes[id as usize].plan;
        plan.pace = Pace::Grouped;
        *plan
    }

    /// Starts fetching a command.
    #[inline]
    fn warm(&self, id: u32) {
        warm(self.nodes.get(id as usize));
        self.warm_record(id);
    }

    #[inline]
    pub fn warm_record(&self, id: u32) {
        warm(self.records.get(id as usize));
    }

    /// For a pass over commands, starts fetching the records and buffers of those that are to come.
    /// `ahead` gives the one that is so many places on.
    #[inline]
    pub fn look_ahead(&self, ledger: &Ledger, ahead: impl Fn(usize) -> Option<u32>) {
        if let Some(id) = ahead(LOOKAHEAD) {
            self.warm_head(id);
        }
        if let Some(id) = ahead(LOOKAHEAD / 2) {
            self.records[id as usize].warm_buffers(ledger);
        }
    }

    /// Starts fetching a command, but not its call.
    #[inline]
    pub fn warm_head(&self, id: u32) {
        warm(self.nodes.get(id as usize));
        self.records[id as usize].warm_head();
    }

    /// The unfinished command that last wrote the buffer with these hazards, and the draft.
    #[inline]
    pub fn writer_and_draft(&mut self, hazards: &Hazards) -> Option<[&mut Record; 2]> {
        let link = hazards.writer.filter(|link| is_live(&self.serials, link))?;
        let ids = [link.id as usize, self.ids.next()];
        self.records.get_disjoint_mut(ids).ok()
    }

    /// Where the unfinished commands before `id` are.
    #[inline]
    pub fn predecessors(&self, id: u32) -> impl Iterator<Item = Position> {
        let before = self.nodes[id as usize].before.iter();
        let before = before.filter(|link| is_live(&self.serials, link));
        before.filter_map(|link| match self.nodes[link.id as usize].stage {
            Stage::Issued(position) => Some(position),
            Stage::Queued(_) | Stage::Parked | Stage::Held => None,
        })
    }

    /// The nearest commands behind `ids` that have not been issued, the latest first.
    pub fn queued_behind(&self, ids: impl Iterator<Item = u32>) -> Vec<u32> {
        // The limit keeps a long chain from being walked once for each of its links.
        const LIMIT: usize = 32;
        let (mut behind, mut next) = (Vec::from_iter(ids.take(LIMIT)), 0);
        while let Some(&id) = behind.get(next) {
            behind.extend(
                self.nodes[id as usize]
                    .after
                    .iter()
                    .take(LIMIT - behind.len()),
            );
            next += 1;
        }
        behind.retain(|&id| !matches!(self.nodes[id as usize].stage, Stage::Issued(_)));
        behind.sort_unstable_by_key(|&id| std::cmp::Reverse(self.order(id)));
        behind
    }

    /// The lowest level among the commands that directly follow `id` in its window.
    pub fn first_successor_level(&self, id: u32) -> u32 {
        let position = |id: u32| match self.nodes[id as usize].stage {
            Stage::Issued(position) => Some(((position.queue, position.window), position.level)),
            Stage::Queued(_) | Stage::Parked | Stage::Held => None,
        };
        let window = position(id).map(|(window, _)| window);
        let after = self.nodes[id as usize]
            .after
            .iter()
            .filter_map(|&next| position(next));
        after
            .filter(|next| Some(next.0) == window)
            .fold(u32::MAX, |low, next| low.min(next.1))
    }

    pub fn set_level(&mut self, id: u32, level: u32) {
        if let Stage::Issued(position) = &mut self.nodes[id as usize].stage {
            position.level = level;
        }
    }

    /// Sets `id` aside until one of its predecessors retires.
    pub fn park(&mut self, id: u32) {
        self.nodes[id as usize].stage = Stage::Parked;
    }

    /// Notes where `id` was put, and pushes the commands that can now be placed onto `followers`.
    #[inline]
    pub fn issue(&mut self, id: u32, position: Position, followers: &mut Vec<u32>) {
        self.nodes[id as usize].stage = Stage::Issued(position);
        // Backwards, so that earlier commands come off the stack first.
        for index in (0..self.nodes[id as usize].after.len()).rev() {
            let next = self.nodes[id as usize].after[index];
            if let Stage::Queued(unissued) = &mut self.nodes[next as usize].stage {
                *unissued -= 1;
                if *unissued == 0 {
                    followers.push(next);
                }
            }
        }
    }

    /// Removes a finished command, which is before all its successors, and readies those that were
    /// parked behind it.
    #[inline]
    pub fn retire(&mut self, id: u32) {
        if !self.keepers.is_empty() {
            self.has_let_go |= self.keepers.remove(&self.order(id));
        }
        self.from_jobs -= usize::from(self.get(id).is_from_job);
        self.ids.give_back(id as usize);
        self.serials[id as usize] = None;
        self.done += u64::from(self.record(id).weight);
        self.record(id).disown();
        let node = &mut self.nodes[id as usize];
        node.before = Links::new();
        for &next in &std::mem::take(&mut node.after) {
            let stage = &mut self.nodes[next as usize].stage;
            if matches!(stage, Stage::Parked) {
                *stage = Stage::Queued(0);
                self.ready.push_back(next);
            }
        }
        if self.ids.is_empty() && self.serials.capacity() > 1 << 16 {
            (self.ids, self.serials, self.nodes, self.records) = Default::default();
        }
    }
}
