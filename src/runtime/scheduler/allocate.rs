//! Prepares a launch list: skips commands whose results were dropped, allocates the outputs, and forms groups.

use std::sync::atomic::Ordering;

use super::buffer_table::BufferTable;
use super::download::Downloads;
use super::graph::Graph;
use super::group::Groups;
use super::record::Record;
use super::retire::retire;
use super::slots::PendingBlocks;
use crate::ir::{Opcode, Space};
use crate::runtime::channel::submission::{Access, Returns};
use crate::runtime::execute::in_flight::{BufferId, InFlight, LaunchList};
use crate::runtime::execute::shared::{Shared, URGENT};
use crate::runtime::memory::{Memory, Supply};
use crate::{Error, ErrorKind, Result};

/// Gives memory to the commands of one launch list.
pub(super) struct Allocator<'a> {
    shared: &'a Shared,
    buffers: &'a mut BufferTable,
    supply: Supply<'a>,
    downloads: Downloads,
    /// Whether this list has already waited for memory to come back.
    has_waited: bool,
}

impl<'a> Allocator<'a> {
    pub fn new(shared: &'a Shared, buffers: &'a mut BufferTable) -> Self {
        Self {
            shared,
            buffers,
            supply: shared.pools.get(Space::Device).supply(),
            downloads: Downloads::default(),
            has_waited: false,
        }
    }

    /// Makes the calls of a list. `after_group` may start each group while the next gets its memory.
    pub fn allocate(
        mut self,
        mut list: LaunchList,
        graph: &mut Graph,
        blocks: &PendingBlocks,
        mut after_group: impl FnMut(&mut InFlight),
    ) -> InFlight {
        let shared = self.shared;
        self.skip_unseen(&list, graph, blocks);
        let groups = Groups::new(&mut list, graph);
        let mut work = InFlight::new(list);
        work.failed_before = shared.progress[work.list.queue]
            .failed
            .load(Ordering::Relaxed);
        let reports = || {
            shared
                .pools
                .allocate(Space::Pinned, work.report_bytes(), || ())
        };
        let begun = (shared.check().and_then(|()| reports())).map(|block| work.begin(block));
        for group in groups.iter() {
            for position in group.iter().map(|&position| position as usize) {
                let id = work.list.entries[position].id;
                let mut added = self.add(id, &mut graph[id], position, &mut work, &begun);
                if (added.as_ref()).is_err_and(|error| self.waiting_may_help(error, &graph[id])) {
                    self.supply.pause();
                    self.has_waited = true;
                    shared.drain(
                        |queue| &queue.allocated,
                        || retire(shared, graph, self.buffers),
                    );
                    added = self.add(id, &mut graph[id], position, &mut work, &begun);
                }
                if let Err(error) = added {
                    shared.counters.count_refusal(&error);
                    graph[id].refuse(id, error, self.buffers);
                    work.meets_failure = true;
                }
            }
            work.end_group();
            self.supply.pause();
            after_group(&mut work);
        }
        work
    }

    /// Skips the commands whose results no one can see, and adds up the small downloads of the others. From
    /// here on, no download or call can join a command.
    fn skip_unseen(&mut self, list: &LaunchList, graph: &mut Graph, blocks: &PendingBlocks) {
        let abandoned = |slot| blocks.is_abandoned(slot);
        // Backwards, so that skipping a reader lets the writers before it be skipped. A long call's
        // dependants may be in later lists, and are worth looking for.
        if list.queue != URGENT {
            for id in graph.queued_behind(list.entries.iter().map(|entry| entry.id)) {
                graph[id].skip_if_unseen(self.buffers, abandoned);
            }
        }
        for entry in list.entries.iter().rev() {
            let record = &mut graph[entry.id];
            if let Some(members) = record.members.take() {
                record.call.count = members.close();
            }
            record.skip_if_unseen(self.buffers, abandoned);
            record.may_inline = false;
            self.downloads.expect(record.small_download_bytes());
        }
    }

    /// Whether an error is a lack of memory that may pass once the work in flight has finished.
    fn waiting_may_help(&self, error: &Error, record: &Record) -> bool {
        let needed =
            (record.new_bytes(self.buffers)).saturating_add(self.buffers.bytes_with_handles());
        let fits = needed <= self.shared.pools.capacity();
        error.kind() == ErrorKind::OutOfMemory
            && !self.has_waited
            && record.refusal.is_none()
            && fits
    }

    /// Adds one command's call to `work`, if it has one. An error means that the command is refused.
    #[inline]
    fn add(
        &mut self,
        id: u32,
        record: &mut Record,
        position: usize,
        work: &mut InFlight,
        begun: &Result<()>,
    ) -> Result<()> {
        if let Some(profile) = record.profile.take() {
            work.profiles.insert(position, profile);
        }
        let mut lacks_input = false;
        for used in record.operand_uses() {
            let buffer = &mut self.buffers[used.buffer];
            lacks_input |= buffer.is_unwritten && used.access.reads();
            work.meets_failure |= buffer.failure.is_some();
            if used.access.writes() {
                buffer.writer = id;
            }
        }
        if let Some(error) = record.refusal.as_ref().or(begun.as_ref().err()) {
            return Err(error.clone());
        }
        if lacks_input {
            self.make_up_inputs(record)?;
        }
        (record.buffers(Access::writes)).try_for_each(|output| self.prepare_output(output))?;
        if record.returns == Returns::Address {
            let start = record
                .first_buffer()
                .map_or(0, |id| self.buffers[id].address);
            work.set_value(position, record.call.args[0].address.wrapping_add(start));
        }
        if matches!(record.returns, Returns::Value | Returns::Address) {
            work.values.push(position);
        }
        if matches!(record.call.opcode, Opcode::Nop) {
            return Ok(());
        }
        let target = (record.download_bytes())
            .map(|bytes| {
                (self.downloads).allocate(self.shared, &mut self.supply, &mut record.call, bytes)
            })
            .transpose()?;
        let call = work.push(position, &mut record.call, &record.uses);
        for used in record.operand_uses() {
            let view = &mut call.args[usize::from(used.operand)];
            view.address = view.address.wrapping_add(self.buffers[used.buffer].address);
        }
        if let Some(memory) = target {
            match record.returns {
                Returns::Memory => call.args[0].address = memory.address(),
                Returns::Nothing | Returns::Value | Returns::Address => {
                    call.download = memory.address()
                }
            }
            work.downloads.push((position, memory));
        }
        Ok(())
    }

    /// Gives memory to the sides of a selection that were never written, so that it can run. Any other such input is an
    /// error.
    #[cold]
    fn make_up_inputs(&mut self, record: &Record) -> Result<()> {
        for used in record.operand_uses().filter(|used| used.access.reads()) {
            let (buffer, view) = (
                &self.buffers[used.buffer],
                &record.call.args[usize::from(used.operand)],
            );
            if !buffer.is_unwritten {
                continue;
            }
            let end = (view.address as usize).saturating_add(view.span(record.call.count));
            if !record.call.is_side(used.operand) || (buffer.address == 0 && buffer.bytes < end) {
                return Err(InFlight::unwritten_input());
            }
            self.prepare_output(used.buffer)?;
            self.buffers[used.buffer].is_unwritten = true;
        }
        Ok(())
    }

    /// Gives memory to a buffer that is about to be written, unless it has some.
    #[inline]
    fn prepare_output(&mut self, id: BufferId) -> Result<()> {
        let (pools, buffer) = (&self.shared.pools, &mut self.buffers[id]);
        if buffer.address == 0 && buffer.bytes > 0 {
            let is_ordinary = buffer.space == Space::Device;
            let may_be_cached = is_ordinary && buffer.bytes <= isize::MAX as usize;
            if let Some(block) = may_be_cached
                .then(|| self.supply.cached(buffer.bytes))
                .flatten()
            {
                buffer.give(block);
            } else {
                self.supply.pause();
                let block = pools.allocate(buffer.space, buffer.bytes, || ())?;
                match is_ordinary {
                    true => buffer.give(block.into_raw()),
                    false => buffer.own(Memory::Pooled(block)),
                }
            }
            self.buffers.count(id);
        }
        self.buffers[id].is_unwritten = false;
        Ok(())
    }
}
