//! Submissions: the commands that users' threads send to the scheduler, in program order.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use num_complex::Complex;

use super::profiling::Profile;
use crate::Error;
use crate::base::call_site::CallSite;
use crate::base::scalar::Dtype;
use crate::ir::{Opcode, Space, View};
use crate::runtime::completion::block::{Completer, CompletionBlock, Waiter};
use crate::runtime::memory::Memory;

/// The name of a buffer or of a gate. It is never used again for another.
pub(crate) type Key = NonZeroU64;

#[inline]
pub(crate) fn next_key() -> Key {
    const STRIDE: u64 = 1 << 16;
    static UNCLAIMED: AtomicU64 = AtomicU64::new(0);
    thread_local! {
        static NEXT: Cell<u64> = const { Cell::new(0) };
    }
    let mut key = NEXT.get();
    if key.is_multiple_of(STRIDE) {
        key = UNCLAIMED.fetch_add(STRIDE, Ordering::Relaxed);
    }
    NEXT.set(key + 1);
    Key::MIN.saturating_add(key)
}

/// How a command uses a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// The command overwrites all of the buffer that can still be seen, and so clears its failure.
    Write,
    /// The command writes the buffer, but what that held still matters.
    Update,
    /// The command takes its place on a user's stream, whose buffer holds only the first failure.
    Follow,
}

impl Access {
    #[inline]
    pub fn reads(self) -> bool {
        matches!(self, Self::Read | Self::Update)
    }

    #[inline]
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Update)
    }
}

/// What a command's future gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Returns {
    Nothing,
    /// The value in the command's report.
    Value,
    /// The address of the first operand, as a value.
    Address,
    /// The host memory of the first operand.
    Memory,
}

/// One piece of a submission. A command crosses between cores as a few of these, since moving a cache
/// line costs as much as the rest of a small operation.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Operand(Operand),
    /// The byte at which the operand with this index begins in its buffer, unless that is zero.
    Offset(u16, u64),
    Constant(u8, Complex<f64>),
    /// The buffer of the user's stream that the command is on.
    Stream(Key),
    End(Header),
}

const _: () = assert!(size_of::<Part>() == 32);

/// The mark of a command that runs even if no one can see its results.
pub(crate) const ALWAYS_RUNS: u8 = 1;
/// The mark of a command that a job submitted. Earlier commands may be waiting for that job at a gate.
pub(crate) const FROM_JOB: u8 = 2;

/// What every command has besides its operands.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub opcode: Opcode,
    pub dtype: Dtype,
    pub count: u32,
    pub returns: Returns,
    pub has_status: bool,
    pub has_extra: bool,
    /// [`ALWAYS_RUNS`] and [`FROM_JOB`], which have only one byte's room.
    pub marks: u8,
    /// What the command counts for in [backpressure](super::backpressure).
    pub weight: u32,
    /// The user's call.
    pub location: CallSite,
}

/// A [`View`] without its address, and the buffer that it lies in.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    /// The buffer, or `None` for host memory.
    pub key: Option<Key>,
    /// The operand's place in the call.
    pub index: u16,
    pub access: Access,
    sizes: [u32; 4],
    element: u8,
    space: Space,
    form: (bool, bool),
}

impl Operand {
    #[inline]
    pub fn new(index: u16, key: Option<Key>, view: &View, access: Access) -> Self {
        Self {
            key,
            index,
            access,
            sizes: [view.rows, view.cols, view.ld, view.stride],
            element: view.element,
            space: view.space,
            form: (view.transposed, view.conjugated),
        }
    }

    #[inline]
    pub fn view(&self) -> View {
        let ([rows, cols, ld, stride], (transposed, conjugated)) = (self.sizes, self.form);
        View {
            address: 0,
            rows,
            cols,
            ld,
            stride,
            element: self.element,
            space: self.space,
            transposed,
            conjugated,
        }
    }
}

/// What only some commands have.
#[derive(Default)]
pub(crate) struct Extra {
    /// The index of an operand that brings memory of its own, and that memory.
    pub source: Option<(u16, Memory)>,
    /// Why the command is not to be launched.
    pub refusal: Option<Error>,
    /// The name of the gate that the command waits at.
    pub gate: Option<Key>,
    /// The call's [attachment](crate::ir::Call::attachment).
    pub attachment: Option<Arc<dyn Any + Send + Sync>>,
    /// A value that lives for as long as a buffer carries the command's own failure.
    pub kept: Option<Arc<dyn Any + Send + Sync>>,
    pub profile: Option<Box<Profile>>,
    pub members: Option<Arc<Members>>,
}

/// Counts the items of a command that calls may join until it gets its memory.
pub(crate) struct Members(AtomicU32);

impl Members {
    const CLOSED: u32 = 1 << 31;

    /// Begins with one item.
    pub fn new() -> Self {
        Self(AtomicU32::new(1))
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.0.load(Ordering::Relaxed) & Self::CLOSED == 0
    }

    /// Adds an item, whose operands have been written, to so many. It fails if that is too late.
    #[inline]
    pub fn add(&self, count: u32) -> bool {
        (self
            .0
            .compare_exchange(count, count + 1, Ordering::Release, Ordering::Relaxed))
        .is_ok()
    }

    /// The items so far.
    pub fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed) & !Self::CLOSED
    }

    /// Takes no more items, and gives their number.
    pub fn close(&self) -> u32 {
        self.0.fetch_or(Self::CLOSED, Ordering::Acquire) & !Self::CLOSED
    }
}

/// All that has been submitted since the scheduler last looked.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Submissions {
    pub parts: Vec<Part>,
    /// The completion blocks that the commands have begun. Each command has the next bit.
    pub blocks: Vec<Completer>,
    pub extras: Vec<Extra>,
    /// The gates that have opened, with what they bring, for these commands or earlier ones.
    pub openings: Vec<Extra>,
}

/// The contents of the scheduler's mailbox, whose lock defines program order.
///
/// The fields that every command changes come first, next to the lock.
#[derive(Default)]
#[repr(C)]
pub(crate) struct SubmissionQueue {
    /// A share in the current completion block for each bit to come, so that only the block's first command
    /// touches its reference count under the lock.
    shares: Vec<Arc<CompletionBlock>>,
    /// The weight of all commands so far.
    pub weight: u64,
    pub pending: Submissions,
}

/// The bytes past the last submission that are kept ready for the next ones.
const PREFETCHED: usize = 512;

/// Starts taking these addresses' cache lines from the scheduler, which was the last to read them. A caller would
/// otherwise wait for each when it unlocks the queue. Without it, varied calls under `join_all` take 1.14 times as long.
#[inline]
fn prefetch_to_write(addresses: Range<usize>) {
    for _line in addresses.step_by(64) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        // SAFETY: a prefetch is only a hint. It never faults, and changes nothing.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
        }
    }
}

impl SubmissionQueue {
    /// Adds a command, whose `parts` end with `header`.
    #[inline]
    pub fn submit(&mut self, parts: &[Part], header: &Header, extra: &mut Extra) -> Waiter {
        let block = self.shares.pop().unwrap_or_else(|| {
            let block = Arc::default();
            self.pending.blocks.push(Completer::whole(&block));
            (self.shares).resize(u64::BITS as usize - 1, Arc::clone(&block));
            block
        });
        let bit = 1 << (u64::BITS as usize - 1 - self.shares.len());
        let is_first = self.pending.parts.is_empty();
        self.pending.parts.extend_from_slice(parts);
        let horizon = self.pending.parts.as_ptr_range().end.addr() + PREFETCHED;
        let new = if is_first {
            PREFETCHED
        } else {
            size_of_val(parts)
        };
        prefetch_to_write(horizon - new..horizon);
        if header.has_extra {
            self.pending.extras.push(mem::take(extra));
        }
        Waiter::new(block, bit, header.returns == Returns::Memory)
    }
}
