//! A launch list on its way through the device: its calls, and the memory that only they use.
//!
//! Invariant: memory is released only once the work is known to have stopped. An [`InFlight`] that is
//! dropped before then, which takes a lost device, leaks its own, and the buffer table leaks the rest.

use std::hash::BuildHasher;
use std::ops::Range;
use std::{iter, mem, ptr, slice};

use rustc_hash::FxBuildHasher;

use crate::backend::interface::Event;
use crate::ir::{Call, LISTED_ARGS, Report};
use crate::runtime::channel::profiling::Profiles;
use crate::runtime::channel::submission::Access;
use crate::runtime::completion::block::{Completion, Payload};
use crate::runtime::memory::{Block, Memory};
use crate::runtime::sync::mutation::{Mechanism, is_disabled};
use crate::{Error, ErrorKind, Result};

const UNWRITTEN: &str = "an input was never computed";

/// A buffer's place in the scheduler's buffer table.
pub(crate) type BufferId = u32;

/// One command's use of one buffer.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub buffer: BufferId,
    /// The index of the operand that lies in the buffer. It means nothing for a user's stream.
    pub operand: u16,
    pub access: Access,
}

/// A command in a launch list. The commands of one level are independent, and follow the level before.
pub(crate) struct Entry {
    pub id: u32,
    pub level: u32,
    pub key: u64,
}

/// Commands that go to one queue together, and share one event.
#[derive(Default)]
pub(crate) struct LaunchList {
    pub queue: usize,
    /// How many lists the queue had before this one.
    pub number: u64,
    /// How many of the queue's lists had retired when this one was closed.
    pub retired_before: u64,
    /// The commands, each after those that it depends on.
    pub entries: Vec<Entry>,
}

/// Where an outcome goes: the index of a [`Completion`], and the bit in its block.
pub(crate) type Destination = (u32, u64);

/// A launch list that has been given its memory, from then until it retires.
#[derive(Default)]
pub(crate) struct InFlight {
    pub list: LaunchList,
    /// The calls, in the order of their launch.
    pub calls: Vec<Call>,
    /// Where in `calls` each group that has not been started ends.
    pub group_ends: Vec<usize>,
    /// How many of `calls` have been started.
    pub started: usize,
    /// Each download's position in the list, and its target, until the completions take them.
    pub downloads: Vec<(usize, Memory)>,
    pub scratch: Vec<Block>,
    /// The event after the last call, or `None` if there is nothing to wait for, or no way to.
    pub event: Option<Box<dyn Event>>,
    /// Whether any command was refused before its launch, or has a buffer that carries a failure.
    pub meets_failure: bool,
    /// How many lists of this queue were known to have failures when this one got its memory.
    pub failed_before: u64,
    /// The positions of the commands that the launcher refused, and why.
    pub unlaunched: Vec<(usize, Error)>,
    /// The outcomes for the futures. It is empty once those have been woken.
    pub completions: Vec<Completion>,
    /// For each command, where its outcome goes, and that of its inline download or its own again.
    pub destinations: Vec<[Destination; 2]>,
    /// The positions of the commands that return a value.
    pub values: Vec<usize>,
    pub profiles: Profiles,
    /// The buffers of all calls, and for each position in the list the range of those of its call.
    uses: (Vec<Use>, Vec<Range<u32>>),
    /// A report for each command.
    reports: Option<Block>,
    /// Whether the device may be using the memory.
    running: bool,
}

impl InFlight {
    pub fn new(list: LaunchList) -> Self {
        let (mut work, len) = (Self::default(), list.entries.len());
        work.calls.reserve(len);
        (work.uses, work.list) = ((Vec::with_capacity(3 * len), vec![0..0; len]), list);
        work
    }

    /// The error of a command that reads what was never written. Propagation finds the real cause.
    pub fn unwritten_input() -> Error {
        Error::new(ErrorKind::Backend, UNWRITTEN)
    }

    pub fn is_unwritten_input(error: &Error) -> bool {
        error.message() == UNWRITTEN
    }

    pub fn report_bytes(&self) -> usize {
        self.list.entries.len() * size_of::<Report>()
    }

    /// Takes a pinned block of [`report_bytes`](Self::report_bytes), before the first call is added.
    pub fn begin(&mut self, reports: Block) {
        // SAFETY: the block is host memory of this size, and nothing else has it.
        unsafe { ptr::write_bytes(reports.address() as *mut u8, 0, self.report_bytes()) };
        self.reports = Some(reports);
        self.running = true;
    }

    #[inline]
    fn report_address(&self, position: usize) -> u64 {
        let offset = (position * size_of::<Report>()) as u64;
        (self.reports.as_ref()).map_or(0, |block| block.address() + offset)
    }

    /// Adds a copy of the call of the command at this position in the list. The copy gets its report, and takes its
    /// attachment.
    #[inline]
    pub fn push(&mut self, position: usize, call: &mut Call, uses: &[Use]) -> &mut Call {
        let (report, (all, ranges)) = (self.report_address(position), &mut self.uses);
        ranges[position] = all.len() as u32..(all.len() + uses.len()) as u32;
        uses.iter().for_each(|&used| all.push(used));
        // This makes the copy in its place. Moving it there would cost as much as the rest of its allocation.
        self.calls.extend(iter::once_with(|| Call {
            report,
            attachment: call.attachment.take(),
            args: call.operands().into(),
            ..*call
        }));
        let copy = self.calls.last_mut().expect("it was just added");
        if call.args.len() > LISTED_ARGS {
            copy.args = call.args.clone();
        }
        copy
    }

    /// The position in the list of one of the calls.
    pub fn position(&self, call: &Call) -> usize {
        (call.report - self.report_address(0)) as usize / size_of::<Report>()
    }

    /// The buffers of one of the calls.
    pub fn uses_of(&self, call: &Call) -> &[Use] {
        let Range { start, end } = self.uses.1[self.position(call)];
        &self.uses.0[start as usize..end as usize]
    }

    /// Sets the value in the report of a command that has no call, once the work has begun.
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

    /// Whether there is nothing more to wait for. An error means that the device is lost.
    pub fn poll(&mut self) -> Result<bool> {
        let Some(event) = &self.event else {
            self.running &= !self.calls.is_empty();
            return Ok(true);
        };
        let complete = (event.is_complete()).map(|done| done || is_disabled(Mechanism::Event));
        self.running &= matches!(complete, Ok(false));
        complete
    }

    /// A number that lists share if they are likely to take as long.
    pub fn signature(&self) -> u64 {
        let ends = [self.calls.first(), self.calls.last()].map(|call| call.map(Call::total_work));
        let key = self.list.entries.first().map(|entry| entry.key);
        FxBuildHasher.hash_one((key, self.calls.len(), ends))
    }

    /// Whether the list has downloads, once its completions have taken them.
    pub fn has_downloads(&self) -> bool {
        (self.completions.iter()).any(|completion| !completion.outcomes.is_empty())
    }

    /// Wakes one of the waiting futures, to spin for the rest of its wait.
    pub fn wake_early(&self) {
        (self.completions.iter()).any(|completion| completion.completer.wake_early());
    }

    pub fn is_running(&self) -> bool {
        self.running
    }

    /// The commands' reports, once the work has stopped.
    pub fn reports(&self) -> &[Report] {
        let block = self.reports.as_ref().filter(|_| !self.running);
        // SAFETY: the block holds a report for each command, which nothing writes any more.
        block.map_or(&[], |block| unsafe {
            slice::from_raw_parts(block.address() as *const Report, self.list.entries.len())
        })
    }

    /// Takes the values from the reports. Returns whether each command did its own part.
    pub fn read_reports(&mut self) -> bool {
        for position in mem::take(&mut self.values) {
            let (index, bit) = self.destinations[position][0];
            let value = self.reports().get(position).map(Report::value);
            let outcomes = &mut self.completions[index as usize].outcomes;
            outcomes.extend(value.map(|value| (bit, Ok(Payload::Value(value)))));
        }
        !self.meets_failure
            && self.unlaunched.is_empty()
            && !self.reports().iter().any(Report::failed)
    }

    /// Makes `error` the outcome of one command, and of its inline download.
    pub fn fail(&mut self, position: usize, error: Error) {
        self.profiles.fail(position, &error);
        for (index, bit) in self.destinations[position] {
            let outcomes = &mut self.completions[index as usize].outcomes;
            outcomes.retain(|outcome| outcome.0 != bit);
            outcomes.push((bit, Err(error.clone())));
        }
    }

    /// Fails every future without waiting for the work.
    pub fn abandon(&mut self, error: &Error) {
        for mut completion in self.completions.drain(..) {
            completion.completer.fail(error);
            if self.running {
                mem::forget(completion.outcomes);
            }
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.running {
            let message = "the device was lost while the work was running";
            self.abandon(&Error::new(ErrorKind::DeviceLost, message));
            mem::forget((mem::take(&mut self.calls), mem::take(&mut self.scratch)));
            mem::forget((self.reports.take(), mem::take(&mut self.downloads)));
        }
    }
}
