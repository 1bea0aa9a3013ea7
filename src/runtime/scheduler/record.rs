//! A command as the scheduler keeps it.

use std::any::Any;
use std::sync::Arc;

use smallvec::SmallVec;

use super::buffer_table::{BufferTable, Failure};
use super::slots::Slot;
use crate::backend::interface::SMALL_DOWNLOAD;
use crate::base::call_site::CallSite;
use crate::ir::{Call, Opcode, Report};
use crate::runtime::channel::profiling::Profile;
use crate::runtime::channel::submission::{
    ALWAYS_RUNS, Access, FROM_JOB, Header, Members, Returns,
};
use crate::runtime::execute::in_flight::{BufferId, InFlight, Use};
use crate::runtime::memory::block_size;
use crate::{Error, ErrorKind};

/// A command inside the scheduler, from admission until it retires. Its buffers stay allocated until it
/// [leaves](Self::leave) them.
pub(super) struct Record {
    /// The buffers of the operands, and that of the user's stream.
    pub uses: SmallVec<[Use; 6]>,
    /// What the command, with its inline download, counts for in backpressure.
    pub weight: u32,
    pub slot: Slot,
    /// The slot of an inline download: one of the first output, which the command's own kernel makes.
    pub download: Option<Slot>,
    /// Whether the command can still take on an inline download.
    pub may_inline: bool,
    pub is_from_job: bool,
    /// Whether the command runs even if no one can see its results.
    pub always_runs: bool,
    pub returns: Returns,
    /// The bytes that the launch may have to allocate.
    pub output_bytes: usize,
    /// Why the command is not launched.
    pub refusal: Option<Error>,
    /// A value that lives for as long as a buffer carries the command's own failure.
    pub kept: Option<Arc<dyn Any + Send + Sync>>,
    pub profile: Option<Box<Profile>>,
    /// The call's items, while more may join. Its count is then the most that can.
    pub members: Option<Arc<Members>>,
    /// The user's call.
    pub location: CallSite,
    /// The call, whose operands' addresses are offsets into their buffers.
    pub call: Call,
}

impl Record {
    /// Makes a record that has no operands yet.
    #[inline]
    pub fn new(header: &Header, slot: Slot) -> Self {
        Self {
            uses: SmallVec::new(),
            weight: header.weight,
            slot,
            download: None,
            may_inline: false,
            is_from_job: header.marks & FROM_JOB != 0,
            always_runs: header.marks & ALWAYS_RUNS != 0,
            returns: header.returns,
            output_bytes: 0,
            refusal: None,
            kept: None,
            profile: None,
            members: None,
            location: header.location,
            call: Call {
                count: header.count,
                has_status: header.has_status,
                ..Call::new(header.opcode, header.dtype)
            },
        }
    }

    /// Does what [`new`](Self::new) does, in a record that has been [cleared](Self::clear).
    #[inline]
    pub fn renew(&mut self, header: &Header, slot: Slot) {
        let Self {
            uses: _,
            weight,
            slot: own_slot,
            download,
            may_inline,
            is_from_job,
            always_runs,
            returns,
            output_bytes,
            refusal: _,
            kept: _,
            profile: _,
            members: _,
            location,
            call,
        } = self;
        (*weight, *returns, *location) = (header.weight, header.returns, header.location);
        (*own_slot, *download, *may_inline, *output_bytes) = (slot, None, false, 0);
        *is_from_job = header.marks & FROM_JOB != 0;
        *always_runs = header.marks & ALWAYS_RUNS != 0;
        (call.opcode, call.dtype) = (header.opcode, header.dtype);
        (call.count, call.has_status) = (header.count, header.has_status);
        (call.constants, call.download, call.report) = Default::default();
        call.args.clear();
    }

    /// Drops all that the record owns.
    #[inline]
    pub fn clear(&mut self) {
        self.uses.clear();
        (self.refusal, self.kept, self.profile, self.members) = Default::default();
        self.call.attachment = None;
    }

    /// The bytes of the command's download or inline download, if it has either.
    #[inline]
    pub fn download_bytes(&self) -> Option<usize> {
        let downloads = self.returns == Returns::Memory || self.download.is_some();
        downloads.then(|| self.call.bytes().saturating_mul(self.call.count as usize))
    }

    /// The bytes that the command downloads to a shared block.
    pub fn small_download_bytes(&self) -> usize {
        let small = self
            .download_bytes()
            .filter(|&bytes| bytes <= SMALL_DOWNLOAD);
        small.unwrap_or(0)
    }

    /// The uses of the operands' buffers, without the stream's.
    #[inline]
    pub fn operand_uses(&self) -> impl Iterator<Item = &Use> {
        self.uses
            .iter()
            .filter(|used| used.access != Access::Follow)
    }

    /// The buffer of the first operand, unless that is host memory.
    #[inline]
    pub fn first_buffer(&self) -> Option<BufferId> {
        let first = self.operand_uses().find(|used| used.operand == 0);
        first.map(|used| used.buffer)
    }

    #[inline]
    pub fn buffers(&self, chosen: fn(Access) -> bool) -> impl Iterator<Item = BufferId> {
        let uses = self.uses.iter().filter(move |used| chosen(used.access));
        uses.map(|used| used.buffer)
    }

    /// The bytes in the blocks that the outputs have yet to get.
    pub fn new_bytes(&self, buffers: &BufferTable) -> usize {
        let outputs = self.buffers(Access::writes).map(|id| &buffers[id]);
        let new = outputs.filter(|buffer| buffer.address == 0 && buffer.bytes > 0);
        let blocks = new.map(|buffer| block_size(buffer.bytes.min(isize::MAX as usize)));
        blocks.fold(0, usize::saturating_add)
    }

    /// Whether the command writes a buffer of at least so many bytes that has no handle.
    pub fn writes_temporary(&self, bytes: usize, buffers: &BufferTable) -> bool {
        let mut outputs = self.buffers(Access::writes).map(|id| &buffers[id]);
        outputs.any(|buffer| !buffer.has_handle && buffer.bytes >= bytes)
    }

    /// Turns the command into nothing if no one can ever see what it does.
    #[inline]
    pub fn skip_if_unseen(&mut self, buffers: &mut BufferTable, abandoned: impl Fn(Slot) -> bool) {
        let mut writes = false;
        for used in self.uses.iter().filter(|used| used.access != Access::Read) {
            let own = self.buffers(Access::reads).filter(|&id| id == used.buffer);
            if buffers[used.buffer].readers as usize > own.count() {
                return;
            }
            writes |= used.access.writes();
        }
        // A command that writes nothing, on a stream or not, is there to be awaited.
        let unseen = match self.returns {
            Returns::Memory => abandoned(self.slot),
            Returns::Nothing | Returns::Value | Returns::Address => writes,
        };
        if unseen && !self.always_runs && self.download.is_none_or(abandoned) {
            (self.call.opcode, self.returns) = (Opcode::Nop, Returns::Nothing);
            self.leave(buffers);
        }
    }

    /// Stops the command from counting as a user of its buffers.
    #[inline]
    pub fn leave(&mut self, buffers: &mut BufferTable) {
        (self.uses.iter()).for_each(|used| buffers.leave(used.buffer, used.access.reads()));
        self.uses.clear();
    }

    /// Notes that the command, whose id this is, was not launched, so that its dependants are not.
    pub fn refuse(&mut self, id: u32, error: Error, buffers: &mut BufferTable) {
        self.refusal.get_or_insert(error);
        for output in self.buffers(Access::writes) {
            buffers[output].is_unwritten |= buffers[output].writer == id;
        }
    }

    /// Finds the first cause of the command's failure, if it failed, and marks its outputs with that.
    /// The errors of all that it depends on have been propagated.
    pub fn propagate_error(
        &mut self,
        order: u64,
        report: &Report,
        buffers: &mut BufferTable,
    ) -> Option<Error> {
        // A selection that could not run has chosen neither side, so they count only if nothing else stopped it.
        let is_failed_condition = |used: &Use| {
            let is_condition = used.access.reads() && !self.call.is_side(used.operand);
            is_condition && buffers[used.buffer].failure.is_some()
        };
        let is_unrun = self.refusal.as_ref().is_some_and(|error| {
            !InFlight::is_unwritten_input(error) || self.uses.iter().any(is_failed_condition)
        });
        let is_left_out = |operand: u16| {
            (report.ignored != 0 && u32::from(operand) == report.ignored)
                || (is_unrun && self.call.is_side(operand))
        };
        let counts = |used: &&Use| used.access.reads() && !is_left_out(used.operand);
        let inherited = (self.uses.iter().filter(counts))
            .filter_map(|used| buffers[used.buffer].failure.clone())
            .filter(|failure| !(failure.is_readable && self.call.is_lenient()));
        let mut inherited = inherited.min_by_key(|failure| failure.order);
        if let Some(failure) = &mut inherited {
            failure.is_readable = false;
        }
        let is_lu = self.call.opcode == Opcode::Lu;
        let own = |error: Error| {
            let (mut error, kept) = (error.at(self.location), self.kept.take());
            if let Some(kept) = &kept {
                error = error.with_partial(Arc::downgrade(kept));
            }
            Box::new(Failure {
                order,
                is_readable: is_lu && matches!(error.kind(), ErrorKind::Singular { .. }),
                error,
                _kept: kept,
            })
        };
        let cause = inherited.or_else(|| self.refusal.take().or_else(|| report.failure()).map(own));
        for &Use { buffer, access, .. } in &self.uses {
            let failure = &mut buffers[buffer].failure;
            if access.writes() || (access == Access::Follow && failure.is_none()) {
                failure.clone_from(&cause);
            }
        }
        cause.map(|failure| failure.error)
    }
}
