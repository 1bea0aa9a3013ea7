//! Makes a flight of a window: skips what no one wants, gives the rest memory, and groups it.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::admission::Boards;
use super::cache::LOOKAHEAD;
use super::flight::Flight;
use super::graph::Graph;
use super::grouping::Groups;
use super::intake::{Access, Returns};
use super::ledger::{BufferId, Ledger};
use super::memory::{Sheet, Supply, janitor};
use super::placement::Window;
use super::record::{Appendix, Record};
use super::shared::Shared;
use super::{HeapBlock, Memory, URGENT};
use crate::backend::{Call, MAX_ARGS, Opcode, PINNED_COPY, SMALL_DOWNLOAD, Space};
use crate::{Error, ErrorKind, Result};

/// The most pinned bytes that small downloads share. The last of them to go frees the block.
const SHEET: usize = 64 << 10;
/// The largest download that goes straight to a pinned block, if there is one to spare.
const SPARE_PINNED: usize = 16 << 20;
/// Downloads on a sheet start on cache lines of their own.
const LINE: usize = 64;

/// Waits, for a while, until work in flight has retired.
pub(super) type Drain<'a> = &'a mut dyn FnMut(&mut Graph, &mut Ledger);

pub(super) struct Binder<'a> {
    shared: &'a Shared,
    ledger: &'a mut Ledger,
    supply: Supply<'a>,
    /// The block for small downloads, and its free addresses.
    sheet: Option<(Arc<Sheet>, std::ops::Range<u64>)>,
    /// The bytes of the small downloads that have no place yet.
    wanted: usize,
    /// Whether this window has already waited for memory to come back.
    drained: bool,
}

impl<'a> Binder<'a> {
    pub fn new(shared: &'a Shared, ledger: &'a mut Ledger) -> Self {
        let supply = shared.pools.get(Space::Device).supply();
        Self {
            shared,
            ledger,
            supply,
            sheet: None,
            wanted: 0,
            drained: false,
        }
    }

    pub fn bind(
        mut self,
        mut window: Window,
        graph: &mut Graph,
        boards: &Boards,
        drain: Drain<'_>,
        after_group: &mut dyn FnMut(&mut Flight),
    ) -> Flight {
        self.skip_unseen(&window, graph, boards);
        let groups = Groups::new(&mut window, graph);
        let mut flight = Flight::new(window, self.ledger.spare_tables.pop().unwrap_or_default());
        let progress = &self.shared.progress[flight.window.queue];
        flight.failed_before = progress.failed.load(Ordering::Relaxed);
        let reports = || {
            self.shared
                .pools
                .allocate(Space::Pinned, flight.report_bytes(), || ())
        };
        let begun = self
            .shared
            .check()
            .and_then(|()| reports())
            .map(|block| flight.begin(block));
        for group in groups.iter() {
            for (index, &position) in group.iter().enumerate() {
                if let Some(&later) = group.get(index + LOOKAHEAD) {
                    graph.warm_record(flight.window.entries[later as usize].id);
                }
                let id = flight.window.entries[position as usize].id;
                let mut bind = |this: &mut Self, record: &mut Record| {
                    this.bind_one(id, record, position as usize, &mut flight, &begun)
                };
                let mut bound = bind(&mut self, graph.record(id));
                // A lack of memory can pass: let work in flight finish, and try once more.
                if bound
                    .as_ref()
                    .is_err_and(|error| self.may_pass(error, graph.record(id)))
                {
                    self.supply.pause();
                    self.drained = true;
                    drain(graph, self.ledger);
                    bound = bind(&mut self, graph.record(id));
                }
                if let Err(error) = bound {
                    graph.record(id).refuse(id, error, self.ledger);
                    flight.meets_failure = true;
                }
            }
            flight.end_group();
            self.supply.pause();
            after_group(&mut flight);
        }
        flight
    }

    /// Also adds up what the small downloads need.
    fn skip_unseen(&mut self, window: &Window, graph: &mut Graph, boards: &Boards) {
        let abandoned = |seat| boards.is_abandoned(seat);
        // Backwards, so that skipping a reader lets the writers before it be skipped. A long call's
        // dependants may be in later windows, and are worth looking for.
        if window.queue != URGENT {
            for id in graph.queued_behind(window.entries.iter().map(|entry| entry.id)) {
                graph.record(id).skip_if_unseen(self.ledger, abandoned);
            }
        }
        for (index, entry) in window.entries.iter().enumerate().rev() {
            graph.look_ahead(self.ledger, |by| {
                Some(window.entries[index.checked_sub(by)?].id)
            });
            let record = graph.record(entry.id);
            record.skip_if_unseen(self.ledger, abandoned);
            record.may_echo = false;
            self.wanted += record.small_download().next_multiple_of(LINE);
        }
    }

    fn may_pass(&self, error: &Error, record: &Record) -> bool {
        let needed = record.new_bytes(self.ledger);
        let fits =
            needed.saturating_add(self.ledger.bytes_with_handles()) <= self.shared.pools.room();
        error.kind() == ErrorKind::OutOfMemory && !self.drained && record.refusal.is_none() && fits
    }

    /// Adds one command's call to the flight, if it has one. An error means that it is refused.
    #[inline]
    fn bind_one(
        &mut self,
        id: u32,
        record: &mut Record,
        position: usize,
        flight: &mut Flight,
        begun: &Result<()>,
    ) -> Result<()> {
        if let Some(trace) = record.trace.take() {
            flight.traces.insert(position, trace);
        }
        let (mut outputs, mut void) = (0_u8, false);
        // The buffers' addresses are added last, so that the call is copied only once.
        let mut starts = [0; MAX_ARGS];
        for (index, used) in record.uses[..MAX_ARGS].iter().enumerate() {
            if used.access != Access::None {
                let buffer = self.ledger.get(used.buffer);
                void |= buffer.void && used.access.reads();
                flight.meets_failure |= buffer.failure().is_some();
                if used.access.writes() {
                    buffer.writer = id;
                    outputs |= 1 << index;
                } else {
                    starts[index] = buffer.address;
                }
            }
        }
        if let Some(appendix) = &record.appendix {
            void |= self.claim(id, appendix, flight);
        }
        if let Some(error) = record.refusal.as_ref().or(begun.as_ref().err()) {
            return Err(error.clone());
        }
        if void {
            return Err(Flight::void_input());
        }
        while outputs != 0 {
            let index = outputs.trailing_zeros() as usize;
            outputs &= outputs - 1;
            starts[index] = self.output(record.uses[index].buffer)?;
        }
        if let Some(appendix) = &mut record.appendix {
            self.bind_procedure(appendix, &mut record.call, position, flight)?;
            debug_assert_eq!(starts, [0; MAX_ARGS], "its operands are in its appendix");
        }
        if record.returns == Returns::Address {
            flight.set_value(
                position,
                record.call.args[0].address.wrapping_add(starts[0]),
            );
        }
        if record.call.opcode == Opcode::Nop {
            return Ok(());
        }
        let download = match record.download() {
            Some(bytes) => Some(self.download(&mut record.call, bytes)?),
            None => None,
        };
        let report = flight.report_address(position);
        flight.uses[position] = record.uses;
        flight
            .calls
            .extend_from_slice(slice::from_ref(&record.call));
        let call = flight.calls.last_mut().expect("it was just added");
        call.report = report;
        for ((view, within), start) in call.args.iter_mut().zip(&record.call.args).zip(starts) {
            view.address = within.address.wrapping_add(start);
        }
        if let Some(memory) = download {
            match record.returns {
                Returns::Memory => call.args[0].address = memory.address(),
                _ => call.echo = memory.address(),
            }
            flight.downloads.push((position, memory));
        }
        Ok(())
    }

    /// Makes a procedure the writer of its outputs. Returns whether any of its inputs is void.
    #[cold]
    fn claim(&mut self, id: u32, appendix: &Appendix, flight: &mut Flight) -> bool {
        let mut void = false;
        for used in appendix
            .uses
            .iter()
            .filter(|used| used.access != Access::None)
        {
            let buffer = self.ledger.get(used.buffer);
            void |= buffer.void && used.access.reads();
            flight.meets_failure |= buffer.failure().is_some();
            if used.access.writes() {
                buffer.writer = id;
            }
        }
        void
    }

    /// Gives a procedure's operands their addresses, and the flight its invocation.
    #[cold]
    fn bind_procedure(
        &mut self,
        Appendix { uses, invocation }: &mut Appendix,
        call: &mut Call,
        position: usize,
        flight: &mut Flight,
    ) -> Result<()> {
        for used in uses.iter().filter(|used| used.access.writes()) {
            self.output(used.buffer)?;
        }
        let Some(mut invocation) = invocation.take_if(|_| call.opcode != Opcode::Nop) else {
            return Ok(());
        };
        for (view, used) in invocation.operands.iter_mut().zip(&*uses) {
            if used.access != Access::None {
                let start = self.ledger.get(used.buffer).address;
                view.address = view.address.wrapping_add(start);
            }
        }
        invocation.lend_to(call);
        let (uses, invocation) = (uses.clone(), Some(invocation));
        flight
            .appendices
            .push((position, Appendix { uses, invocation }));
        Ok(())
    }

    /// The address of a buffer that is about to be written.
    #[inline]
    fn output(&mut self, id: BufferId) -> Result<u64> {
        let buffer = self.ledger.get(id);
        let is_new = buffer.address == 0 && buffer.bytes > 0;
        if is_new && buffer.space != Space::Device {
            self.supply.pause();
            let block = self
                .shared
                .pools
                .allocate(buffer.space, buffer.bytes, || ())?;
            buffer.own(Memory::Pooled(block));
        } else if is_new {
            let fits = buffer.bytes <= isize::MAX as usize;
            let slot = match fits.then(|| self.supply.cached(buffer.bytes)).flatten() {
                Some(slot) => slot,
                None => {
                    self.supply.pause();
                    self.shared
                        .pools
                        .allocate(Space::Device, buffer.bytes, || ())?
                        .into_slot()
                }
            };
            buffer.give(slot);
        }
        buffer.void = false;
        let address = buffer.address;
        if is_new {
            self.ledger.count(id);
        }
        Ok(address)
    }

    /// A pinned block for a download of middle size, if the pool has one. Pinning takes longer than
    /// staging the copy would, so if it has none, one is made elsewhere for the next time.
    fn spare_pinned(&self, bytes: usize) -> Option<Memory> {
        let suits = (PINNED_COPY + 1..=SPARE_PINNED).contains(&bytes);
        if !suits || self.shared.backend.info().ordinal.is_none() {
            return None;
        }
        let lease = self.shared.pinned_results.lease(bytes)?;
        let pool = self.shared.pools.get(Space::Pinned);
        let Some(block) = pool.cached(bytes) else {
            let pool = Arc::clone(pool);
            janitor::defer(move || drop(pool.allocate(bytes, |_| Ok(()))));
            return None;
        };
        let (address, sheet) = (block.address(), Arc::new(Sheet::new(block, Some(lease))));
        Some(Memory::Shared { address, sheet })
    }

    fn download(&mut self, call: &mut Call, bytes: usize) -> Result<Memory> {
        if call.args[0].space == Space::Heap {
            if let Some(memory) = self.spare_pinned(bytes) {
                call.args[0].space = Space::Pinned;
                return Ok(memory);
            }
            return HeapBlock::allocate(bytes, call.dtype.real().size()).map(Memory::Heap);
        }
        let mut pinned = |bytes| {
            // Pinning can take milliseconds.
            self.supply.pause();
            self.shared.pools.allocate(Space::Pinned, bytes, || ())
        };
        if bytes > SMALL_DOWNLOAD {
            return pinned(bytes).map(Memory::Pooled);
        }
        let size = bytes.next_multiple_of(LINE);
        let (sheet, free) = match &mut self.sheet {
            Some(sheet) if sheet.1.end - sheet.1.start >= size as u64 => sheet,
            full => {
                let length = self.wanted.clamp(size, SHEET);
                let block = pinned(length)?;
                let free = block.address()..block.address() + length as u64;
                let lease = self.shared.pinned_results.lease(length);
                full.insert((Arc::new(Sheet::new(block, lease)), free))
            }
        };
        let (address, sheet) = (free.start, Arc::clone(sheet));
        free.start += size as u64;
        self.wanted = self.wanted.saturating_sub(size);
        Ok(Memory::Shared { address, sheet })
    }
}
