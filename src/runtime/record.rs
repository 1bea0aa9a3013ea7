//! A command as the scheduler keeps it, from its admission to its retirement.

use std::any::Any;
use std::sync::Arc;

use super::cache::prefetch;
use super::intake::{Access, Returns};
use super::ledger::{BufferId, Failure, Ledger};
use super::memory::block_size;
use super::trace::Trace;
use crate::backend::{Call, Invocation, MAX_ARGS, Opcode, SMALL_DOWNLOAD};
use crate::call_site::CallSite;
use crate::scalar::Dtype;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub buffer: BufferId,
    pub access: Access,
}

/// What a procedure has besides its call.
pub(super) struct Appendix {
    /// One for each of the invocation's operands.
    pub uses: Vec<Use>,
    /// Goes to the flight.
    pub invocation: Option<Box<Invocation>>,
}

/// A command's place on a board.
#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub board: u32,
    pub index: u8,
}

impl Seat {
    pub fn bit(self) -> u64 {
        1 << self.index
    }
}

/// It counts as a user of its buffers until it [leaves](Self::leave) them.
#[repr(C)]
pub(super) struct Record {
    /// The operands in order, and last the user's stream.
    pub uses: [Use; MAX_ARGS + 1],
    pub appendix: Option<Box<Appendix>>,
    /// What it, and its echo, add to the [backlog](super::backlog).
    pub weight: u32,
    pub seat: Seat,
    /// The seat of a download of its first output, which it makes itself.
    pub echo: Option<Seat>,
    /// Whether it can still take on such a download.
    pub may_echo: bool,
    /// Whether a job submitted it.
    pub is_from_job: bool,
    /// Whether it runs even if no one can see its results.
    pub insists: bool,
    pub returns: Returns,
    /// The bytes that the launch may have to allocate.
    pub output_bytes: usize,
    /// Why the command is not launched.
    pub refusal: Option<Error>,
    /// What its failure [keeps](super::Command::keep_on_failure).
    pub kept: Option<Arc<dyn Any + Send + Sync>>,
    /// Goes to the flight.
    pub trace: Option<Box<Trace>>,
    /// The user's call.
    pub location: CallSite,
    /// Its operands' addresses are offsets into their buffers. It is last, as few passes need it.
    pub call: Call,
}

impl Record {
    #[inline]
    pub fn new(seat: Seat) -> Self {
        Self {
            call: Call::new(Opcode::Nop, Dtype::F32),
            returns: Returns::Nothing,
            uses: Default::default(),
            appendix: None,
            insists: false,
            weight: 0,
            seat,
            echo: None,
            may_echo: false,
            is_from_job: false,
            output_bytes: 0,
            refusal: None,
            kept: None,
            trace: None,
            location: std::panic::Location::caller(),
        }
    }

    #[inline]
    pub fn reset(&mut self, seat: Seat) -> &mut Self {
        // With nothing to drop, the new value is written in place.
        self.disown();
        *self = Self::new(seat);
        self
    }

    #[inline]
    pub fn disown(&mut self) {
        (self.appendix, self.refusal, self.kept, self.trace) = (None, None, None, None);
    }

    /// Starts fetching all but the call.
    #[inline]
    pub fn warm_head(&self) {
        let bytes = std::mem::offset_of!(Self, call) + 56;
        prefetch::<true>(std::ptr::from_ref(self) as usize, bytes);
    }

    /// Starts fetching the buffers.
    #[inline]
    pub fn warm_buffers(&self, ledger: &Ledger) {
        let uses = self.uses.iter().filter(|used| used.access != Access::None);
        uses.for_each(|used| ledger.warm(used.buffer));
    }

    /// The bytes of its download or its echo, if it has either.
    #[inline]
    pub fn download(&self) -> Option<usize> {
        let downloads = self.returns == Returns::Memory || self.echo.is_some();
        downloads.then(|| self.call.bytes().saturating_mul(self.call.count as usize))
    }

    /// The bytes that it downloads to a shared block.
    pub fn small_download(&self) -> usize {
        self.download()
            .filter(|&bytes| bytes <= SMALL_DOWNLOAD)
            .unwrap_or(0)
    }

    #[inline]
    fn all_uses(&self) -> impl Iterator<Item = &Use> {
        let more = self.appendix.as_ref().map_or(&[][..], |more| &more.uses);
        self.uses.iter().chain(more)
    }

    fn buffers(&self, chosen: fn(Access) -> bool) -> impl Iterator<Item = BufferId> {
        self.all_uses()
            .filter(move |used| chosen(used.access))
            .map(|used| used.buffer)
    }

    /// The bytes in the blocks that its outputs have yet to get.
    pub fn new_bytes(&self, ledger: &Ledger) -> usize {
        let outputs = self.buffers(Access::writes).map(|id| ledger.buffer(id));
        let new = outputs.filter(|buffer| buffer.address == 0 && buffer.bytes > 0);
        let blocks = new.map(|buffer| block_size(buffer.bytes.min(isize::MAX as usize)));
        blocks.fold(0, usize::saturating_add)
    }

    /// Whether it writes a buffer of at least so many bytes that has no handle.
    pub fn writes_temporary(&self, bytes: usize, ledger: &Ledger) -> bool {
        let mut outputs = self.buffers(Access::writes).map(|id| ledger.buffer(id));
        outputs.any(|buffer| !buffer.has_handle && buffer.bytes >= bytes)
    }

    /// Turns the command into nothing if no one can ever see what it does.
    #[inline]
    pub fn skip_if_unseen(&mut self, ledger: &mut Ledger, abandoned: impl Fn(Seat) -> bool) {
        let mut writes = false;
        for used in self.all_uses() {
            if used.access.writes() || used.access == Access::Follow {
                let watchers = ledger.get(used.buffer).watchers as usize;
                let own = self
                    .buffers(Access::reads)
                    .filter(|&read| read == used.buffer);
                if watchers > own.count() {
                    return;
                }
                writes |= used.access.writes();
            }
        }
        // A command that writes nothing, on a stream or not, is there to be awaited.
        let unseen = match self.returns {
            Returns::Memory => abandoned(self.seat),
            Returns::Nothing | Returns::Value | Returns::Address => writes,
        };
        if unseen && !self.insists && self.echo.is_none_or(abandoned) {
            (self.call.opcode, self.returns) = (Opcode::Nop, Returns::Nothing);
            self.leave(ledger);
        }
    }

    #[inline]
    pub fn leave(&mut self, ledger: &mut Ledger) {
        let mut leave = |used: &mut Use| match std::mem::take(&mut used.access) {
            Access::None => {}
            access => ledger.leave(used.buffer, access.reads()),
        };
        self.uses.iter_mut().for_each(&mut leave);
        if let Some(appendix) = &mut self.appendix {
            appendix.uses.iter_mut().for_each(leave);
        }
    }

    /// Notes that the command, whose id this is, was not launched, so that its dependants are not.
    pub fn refuse(&mut self, id: u32, error: Error, ledger: &mut Ledger) {
        self.refusal.get_or_insert(error);
        for buffer in self.buffers(Access::writes) {
            let buffer = ledger.get(buffer);
            buffer.void |= buffer.writer == id;
        }
    }

    /// Finds the first cause of the command's failure, if it failed, and marks its outputs with it.
    /// All that it depends on has been settled.
    pub fn settle(
        &mut self,
        order: u64,
        reported: Option<Error>,
        ledger: &mut Ledger,
    ) -> Option<Error> {
        let inherited = self
            .buffers(Access::reads)
            .filter_map(|id| ledger.get(id).failure().cloned())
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
            Failure {
                order,
                is_readable: is_lu && matches!(error.kind(), ErrorKind::Singular { .. }),
                error,
                _kept: kept,
            }
        };
        let cause = inherited.or_else(|| self.refusal.take().or(reported).map(own));
        for &Use { buffer, access } in self.all_uses() {
            let first_on_stream =
                access == Access::Follow && ledger.get(buffer).failure().is_none();
            if access.writes() || first_on_stream {
                ledger.set_failure(buffer, cause.clone());
            }
        }
        cause.map(|failure| failure.error)
    }
}
