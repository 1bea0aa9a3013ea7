//! A window on its way through the device: its calls, and the memory that only it uses.
//!
//! Invariant: memory is released only once the work is known to have stopped. A flight that is
//! dropped before then, which takes a lost device, leaks its own, and the ledger leaks the rest.

use std::hash::BuildHasher;
use std::{mem, ptr, slice};

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::admission::Boards;
use super::board::{Payload, Run};
use super::graph::Graph;
use super::intake::Returns;
use super::memory::Block;
use super::placement::Window;
use super::record::{Appendix, Seat, Use};
use super::trace::Traces;
use super::{Memory, Safeguard, omits};
use crate::backend::{Call, Event, MAX_ARGS, Report};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(super) struct Flight {
    pub window: Window,
    /// In the order of their launch.
    pub calls: Vec<Call>,
    /// The buffers of the command at each position in the window, if it has a call.
    pub uses: Vec<[Use; MAX_ARGS + 1]>,
    /// Those of the procedures, each after its position.
    pub appendices: Vec<(usize, Appendix)>,
    /// Where in `calls` each group that has not been started ends.
    pub group_ends: Vec<usize>,
    /// How many of `calls` have been started.
    pub started: usize,
    /// Each download's position in the window, and its target, until the flight is sealed.
    pub downloads: Vec<(usize, Memory)>,
    pub scratch: Vec<Block>,
    /// `None` if there is nothing to wait for, or no way to.
    pub event: Option<Box<dyn Event>>,
    /// Whether the binder refused any command, or found a failure on one's buffers.
    pub meets_failure: bool,
    /// How many windows of its queue were known to have failures when it was bound.
    pub failed_before: u64,
    /// The positions of the commands that the launcher refused, and why.
    pub unlaunched: Vec<(usize, Error)>,
    /// Empty once the futures have been woken.
    pub runs: Vec<Run>,
    pub traces: Traces,
    /// A report for each command.
    reports: Option<Block>,
    /// The run and the bit of each command, and then of its echo, or its own again.
    seats: Vec<[(u32, u64); 2]>,
    /// The commands that return a value.
    values: Vec<usize>,
    /// Whether the device may be using the memory.
    running: bool,
}

/// A flight's lists, emptied for another to use. Allocating them anew for each would take a tenth
/// of the scheduler's time.
#[derive(Default)]
pub(super) struct Tables {
    calls: Vec<Call>,
    uses: Vec<[Use; MAX_ARGS + 1]>,
    group_ends: Vec<usize>,
    downloads: Vec<(usize, Memory)>,
    scratch: Vec<Block>,
    seats: Vec<[(u32, u64); 2]>,
}

impl Flight {
    pub fn new(window: Window, mut tables: Tables) -> Self {
        let mut flight = Self::default();
        flight.swap_tables(&mut tables);
        flight.calls.reserve(window.entries.len());
        flight.uses.resize(window.entries.len(), Default::default());
        flight.window = window;
        flight
    }

    fn swap_tables(&mut self, tables: &mut Tables) {
        mem::swap(&mut self.calls, &mut tables.calls);
        mem::swap(&mut self.uses, &mut tables.uses);
        mem::swap(&mut self.group_ends, &mut tables.group_ends);
        mem::swap(&mut self.downloads, &mut tables.downloads);
        mem::swap(&mut self.scratch, &mut tables.scratch);
        mem::swap(&mut self.seats, &mut tables.seats);
    }

    /// Drops the flight, and gives its lists unless the device may be using what they hold.
    pub fn into_tables(mut self) -> Option<Tables> {
        if self.running {
            return None;
        }
        self.calls.clear();
        self.uses.clear();
        self.group_ends.clear();
        self.downloads.clear();
        self.scratch.clear();
        self.seats.clear();
        let mut tables = Tables::default();
        self.swap_tables(&mut tables);
        Some(tables)
    }

    /// Why a command that reads what was never written is refused. Settling it finds the real cause.
    pub fn void_input() -> Error {
        Error::new(ErrorKind::Backend, "an input was never computed")
    }

    pub fn report_bytes(&self) -> usize {
        self.window.entries.len() * size_of::<Report>()
    }

    /// Takes a pinned block of [`report_bytes`](Self::report_bytes), before the first call is added.
    pub fn begin(&mut self, reports: Block) {
        // SAFETY: the block is host memory of this size, and nothing else has it.
        unsafe { ptr::write_bytes(reports.address() as *mut u8, 0, self.report_bytes()) };
        self.reports = Some(reports);
        self.running = true;
    }

    #[inline]
    pub fn report_address(&self, position: usize) -> u64 {
        let offset = (position * size_of::<Report>()) as u64;
        self.reports
            .as_ref()
            .map_or(0, |block| block.address() + offset)
    }

    /// The position in the window of one of the calls.
    pub fn position(&self, call: &Call) -> usize {
        (call.report - self.report_address(0)) as usize / size_of::<Report>()
    }

    /// All the buffers of one of the calls.
    pub fn uses_of(&self, call: &Call) -> impl Iterator<Item = &Use> + use<'_> {
        let position = self.position(call);
        let own = (self.appendices.iter()).filter(move |appendix| appendix.0 == position);
        let more = own.flat_map(|(_, appendix)| &appendix.uses);
        self.uses[position].iter().chain(more)
    }

    /// Sets the value in the report of a command that has no call, once the flight has begun.
    pub fn set_value(&mut self, position: usize, value: u64) {
        let report = self.report_address(position) as *mut Report;
        // SAFETY: the block holds this report, and nothing else writes it.
        unsafe { report.write(Report::with_value(value)) };
    }

    pub fn end_group(&mut self) {
        if self.calls.len() > self.group_ends.last().copied().unwrap_or(self.started) {
            self.group_ends.push(self.calls.len());
        }
    }

    /// Gathers all that the reactor needs to wake the futures if nothing fails.
    pub fn seal(&mut self, graph: &mut Graph, boards: &mut Boards) {
        let mut pending = SmallVec::<[(u32, u64); 8]>::new();
        self.seats.reserve(self.window.entries.len());
        for (position, entry) in self.window.entries.iter().enumerate() {
            let record = graph.record(entry.id);
            let mut sit = |seat: Seat| {
                match pending.last_mut() {
                    Some((board, bits)) if *board == seat.board => *bits |= seat.bit(),
                    _ => pending.push((seat.board, seat.bit())),
                }
                (pending.len() as u32 - 1, seat.bit())
            };
            let own = sit(record.seat);
            self.seats.push([own, record.echo.map_or(own, sit)]);
            if matches!(record.returns, Returns::Value | Returns::Address) {
                self.values.push(position);
            }
        }
        let run = |(board, bits)| Run {
            resolver: boards.split(board, bits),
            outcomes: Vec::new(),
        };
        self.runs = pending.into_iter().map(run).collect();
        let downloads = self.downloads.len();
        for (position, memory) in self.downloads.drain(..) {
            let (run, bit) = self.seats[position][1];
            let Run { resolver, outcomes } = &mut self.runs[run as usize];
            if outcomes.is_empty() {
                outcomes.reserve(downloads.min(resolver.bits().count_ones() as usize));
            }
            outcomes.push((bit, Ok(Payload::Memory(memory))));
        }
    }

    /// Whether there is nothing more to wait for. An error means that the device is lost.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(event) = &self.event else {
            self.running &= !self.calls.is_empty();
            return Ok(true);
        };
        let complete = (event.is_complete()).map(|done| done || omits(Safeguard::Event));
        self.running &= matches!(complete, Ok(false));
        complete
    }

    /// A number that flights share if they are likely to take equally long.
    pub fn signature(&self) -> u64 {
        let ends = [self.calls.first(), self.calls.last()];
        let key = self.window.entries.first().map(|entry| entry.key);
        FxBuildHasher.hash_one((
            key,
            self.calls.len(),
            ends.map(|call| call.map(Call::total_work)),
        ))
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// The commands' reports, once the work has stopped.
    pub fn reports(&self) -> &[Report] {
        self.reports
            .as_ref()
            .filter(|_| !self.running)
            .map_or(&[], |block| {
                let len = self.window.entries.len();
                // SAFETY: the block holds a report for each command, which nothing writes any more.
                unsafe { slice::from_raw_parts(block.address() as *const Report, len) }
            })
    }

    /// Takes the values from the reports. Returns whether each command did its own part.
    pub fn read_reports(&mut self) -> bool {
        for position in mem::take(&mut self.values) {
            let (run, bit) = self.seats[position][0];
            let value = self
                .reports()
                .get(position)
                .map(|report| Payload::Value(report.value()));
            self.runs[run as usize]
                .outcomes
                .extend(value.map(|payload| (bit, Ok(payload))));
        }
        !self.meets_failure
            && self.unlaunched.is_empty()
            && !self.reports().iter().any(Report::failed)
    }

    /// Makes `error` the outcome of one command, and of its echo.
    pub fn fail(&mut self, position: usize, error: Error) {
        self.traces.fail(position, &error);
        for (run, bit) in self.seats[position] {
            let outcomes = &mut self.runs[run as usize].outcomes;
            outcomes.retain(|outcome| outcome.0 != bit);
            outcomes.push((bit, Err(error.clone())));
        }
    }

    /// Fails every future without waiting for the work.
    pub fn strand(&mut self, error: &Error) {
        for mut run in self.runs.drain(..) {
            run.resolver.fail(error);
            if self.running {
                mem::forget(run.outcomes);
            }
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if self.running {
            self.strand(&Error::new(
                ErrorKind::DeviceLost,
                "the device was lost in mid-flight",
            ));
            let Self {
                scratch,
                reports,
                downloads,
                appendices,
                ..
            } = self;
            mem::forget(mem::take(appendices));
            mem::forget((mem::take(scratch), reports.take(), mem::take(downloads)));
        }
    }
}
