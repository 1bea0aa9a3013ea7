//! The traits through which the runtime drives a device.
//!
//! A back end knows nothing of futures, handles or dependencies. It is given groups of validated
//! [`Call`]s whose operands are plain addresses, and runs each queue's groups in order.

mod charge;
mod transport;

use std::any::Any;
use std::sync::Arc;

#[cfg(test)]
pub(crate) use charge::Unlimited;
pub(crate) use charge::{Budget, Charge};
pub(crate) use transport::{LARGEST_MESSAGE, Message, Span, Transport};

use crate::ir::program::Code;
use crate::ir::{Call, Space};
use crate::{Error, Result};

/// The largest transfer, in bytes, that goes through a pinned block of its own. Larger ones are
/// staged in chunks, since pinning takes longer than copying.
pub(crate) const PINNED_COPY: usize = 4 << 20;

/// The largest download, in bytes, that shares a pinned block with others.
pub(crate) const SMALL_DOWNLOAD: usize = 16 << 10;

/// Facts about a device that do not change.
#[derive(Clone, Debug)]
pub(crate) struct Info {
    pub name: String,
    /// The CUDA ordinal, for a GPU.
    pub ordinal: Option<usize>,
    /// Whether [`Queue::launch`] returns before the work is done.
    pub asynchronous: bool,
    /// The bytes of memory that the device has, which no allocation can pass.
    pub capacity: usize,
    /// How many bytes of free device memory the runtime may keep for reuse.
    pub cache_limit: usize,
}

/// How long a call may keep a thread or a queue busy, which decides where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cost {
    /// Microseconds. Grouped, on the urgent queue.
    Short,
    /// Up to a few milliseconds. Grouped, on a lane.
    Grouped,
    /// Any time. Alone, on a lane.
    Solo,
}

/// How a back end wants a call scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub cost: Cost,
    /// Independent calls with the same key may be launched as one group.
    pub key: u64,
    /// Whether the call can be given an [inline download](Call::download).
    pub inlines_download: bool,
    /// A short call's share of a launch list on the urgent queue, of [`FULL_LOAD`].
    pub load: u16,
}

/// The load of a launch list that keeps the urgent queue busy for a few milliseconds.
pub(crate) const FULL_LOAD: u16 = u16::MAX;

/// The [load](Plan::load) of so much work, where `full` is that of a whole list.
#[inline]
pub(crate) fn load(work: u64, full: u64) -> u16 {
    (work.min(full) * u64::from(FULL_LOAD) / full) as u16
}

/// What a back end has made of a program.
pub(crate) enum Compiled {
    Fused {
        /// What a call of the program carries as its [attachment](Call::attachment). It is quick to drop.
        executable: Arc<dyn Any + Send + Sync>,
        /// The contents of the call's [`DATA`](crate::ir::program::linkage::DATA) operand, in whole words.
        data: Vec<u8>,
        /// The source that was generated, if any was.
        source: Option<String>,
        /// How the program runs, as a sentence for its user.
        method: String,
    },
    /// The back end cannot fuse the program, for this reason.
    Unsuited(String),
}

/// One device, as the runtime drives it.
pub(crate) trait Backend: Send + Sync + 'static {
    fn info(&self) -> &Info;

    /// Plans a call whose addresses are not yet known. This runs for every call: keep it quick.
    fn plan(&self, call: &Call) -> Plan;

    /// Compiles a program, given the bytes of the buffers that it has `captured`. This may take seconds.
    fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled>;

    /// Allocates memory in one of the [pooled](Space::POOLED) spaces, aligned to 256 bytes and at
    /// once usable on any queue. Where the host reaches it too, it does so at the same address.
    fn allocate(&self, space: Space, bytes: usize) -> Result<u64>;

    /// # Safety
    ///
    /// The arguments are those of one [`allocate`](Self::allocate), and nothing uses the memory.
    unsafe fn free(&self, space: Space, address: u64, bytes: usize);

    /// Page-locks ordinary host memory, which makes it [`Space::Remote`].
    ///
    /// # Safety
    ///
    /// The memory stays allocated until it is unregistered.
    unsafe fn register(&self, _address: u64, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// # Safety
    ///
    /// `address` was [registered](Self::register), and no queue uses the memory.
    unsafe fn unregister(&self, _address: u64) {}

    /// How many more bytes of `Device` memory could be allocated now.
    fn free_bytes(&self) -> usize {
        self.info().capacity
    }

    /// Hands freed memory back to the system, where `free` does not.
    fn trim(&self) {}

    /// Tells a test's back end of a block that is going back to its pool.
    ///
    /// # Safety
    ///
    /// The block lies in one of its allocations, and is the back end's to write until this returns.
    #[cfg(test)]
    unsafe fn recycle(&self, _address: u64, _bytes: usize) {}

    /// Opens a queue for the calling thread. An urgent one gets ahead of the others.
    fn queue(&self, urgent: bool) -> Result<Box<dyn Queue>>;
}

/// The calls of a launch that failed alone, each by its [report](Call::report), and why.
pub(crate) type Refusals = rustc_hash::FxHashMap<u64, Error>;

/// An in-order stream of work.
pub(crate) trait Queue {
    /// Starts `calls`, and returns how many launches that took.
    ///
    /// # Safety
    ///
    /// `calls` is not empty and shares one [`Plan::key`]; its shapes are as [`Opcode`] says; and
    /// no call writes what another in the group touches. Every view, report and piece of scratch
    /// stays allocated, and free of conflicting use outside this queue, until an event recorded
    /// after this returns is complete. That holds when this returns an error, too.
    unsafe fn launch(&mut self, calls: &[Call], scratch: &mut dyn Scratch) -> Result<u64>;

    /// The calls that the last launch, which succeeded, has left out. Their outputs are unwritten.
    fn take_refusals(&mut self) -> Refusals {
        Refusals::default()
    }

    /// Whether the group `next` does better in one launch with the `run` of groups before it, which
    /// is one group, or several that fuse. With an empty `next`: whether `run` is worth holding
    /// back until the next group is known.
    fn fuses(&self, _run: &[&[Call]], _next: &[Call]) -> bool {
        false
    }

    /// Starts several groups, with the effect of starting one after the other. After an error, none
    /// of them counts as started.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), for each of them, and each [fuses](Self::fuses) with those
    /// before it.
    unsafe fn launch_fused(&mut self, run: &[&[Call]], scratch: &mut dyn Scratch) -> Result<u64> {
        // SAFETY: the caller's promise.
        let launch = |calls: &&[Call]| unsafe { self.launch(calls, scratch) };
        run.iter().map(launch).sum()
    }

    /// An event that completes once all that was launched so far has.
    fn record(&mut self) -> Result<Box<dyn Event>>;
}

/// A point in a queue.
pub(crate) trait Event: Send {
    /// Does not wait. An error means that the device is lost and runs nothing any more.
    fn is_complete(&self) -> Result<bool>;
}

/// Lends a launch memory for tables, staging and workspaces, until its event completes.
pub(crate) trait Scratch {
    /// Gives the address of `bytes` of `Device` or `Pinned` memory, aligned as a pool block is.
    fn take(&mut self, space: Space, bytes: usize) -> Result<u64>;

    /// The limit, for memory that the launch allocates by other means.
    fn budget(&self) -> &dyn Budget;

    /// How many blocks have been taken.
    fn taken(&self) -> usize;

    /// Gives back, early, all but the first `kept` blocks.
    ///
    /// # Safety
    ///
    /// Nothing uses them any more.
    unsafe fn give_back(&mut self, kept: usize);
}
