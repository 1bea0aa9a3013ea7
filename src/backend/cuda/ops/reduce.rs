//! Reductions, in one launch. Blocks that share a matrix meet in their stream's [`Tally`].

use cudarc::driver::sys;

use super::{Route, chain};
use crate::Result;
use crate::backend::cuda::driver::{Raw, call};
use crate::backend::cuda::kernels::chain::{STRANDS, TILE};
use crate::backend::cuda::kernels::{Helper, Item};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Opcode};

/// The elements that a block takes in one step.
const STEP: usize = (STRANDS * TILE) as usize;
/// Above so many elements, a chain's cluster is quicker than one block.
const CLUSTER: usize = 2 * STEP;
const MAX_PARTS: usize = 512;
/// The most bytes that a short call reads from one operand.
const SHORT_BYTES: usize = 32 << 20;
/// The size of `reduce.cuh`'s widest `Partial`.
const PARTIAL_BYTES: usize = 24;
/// `reduce.cu`'s flag for operands that can be read as one column.
const FLAT: u32 = 8;

/// Device memory that one stream keeps for good: counters, which are zero between launches, and
/// then room for the parts' results.
#[derive(Clone, Copy)]
pub(crate) struct Tally(u64);

impl Tally {
    const COUNTERS: usize = 256;
    const PARTIALS: usize = 8 * MAX_PARTS;

    /// The caller has entered the card.
    pub fn new(stream: Raw<sys::CUstream_st>) -> Result<Self> {
        let (mut address, bytes) = (0, 4 * Self::COUNTERS + PARTIAL_BYTES * Self::PARTIALS);
        // SAFETY: the pointer is to a local, and the new memory begins with the counters.
        unsafe {
            call!(cuMemAlloc_v2(&mut address, bytes))?;
            call!(cuMemsetD32Async(address, 0, Self::COUNTERS, stream.0))?;
        }
        Ok(Self(address))
    }

    fn counter(self, index: usize) -> u64 {
        self.0 + 4 * index as u64
    }

    fn partial(self, index: usize) -> u64 {
        self.counter(Self::COUNTERS) + (PARTIAL_BYTES * index) as u64
    }
}

/// How many blocks share a reduction. One that a chain could run must add in a chain's order.
fn parts(call: &Call) -> usize {
    match call.args[1].len() {
        len if len <= chain::LONGEST as usize => 1,
        len => len.div_ceil(STEP).min(MAX_PARTS),
    }
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    Route::Kernel {
        kernel: Helper::Reduce.kernel(call.dtype),
        short: call.args[1].bytes() <= SHORT_BYTES,
        inlines_download: false,
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let kernel = Helper::Reduce.kernel(calls[0].dtype);
    if calls[0].args[1].len() > CLUSTER
        && group.card.kernels.is_loaded(kernel)
        && chain::takes(group.card, calls)
    {
        // SAFETY: the caller's promise.
        return unsafe { chain::run(group, &[calls]) };
    }
    let (mut items, mut counters, mut partials) = (Vec::with_capacity(calls.len()), 0, 0);
    for call in calls {
        let Opcode::Reduce(kind) = call.opcode else {
            unreachable!("a group is of one kind")
        };
        let (matrix, parts) = (call.args[1], parts(call));
        let flat = call.args[1..3].iter().all(|view| view.is_packed(1));
        let mut item = Item::of(call, kind as u32 | if flat { FLAT } else { 0 });
        (item.m, item.n, item.k) = (matrix.rows, matrix.cols, parts as u32);
        if parts > 1 {
            if counters == Tally::COUNTERS || partials + parts > Tally::PARTIALS {
                // SAFETY: as below.
                unsafe { group.run(kernel, &items) }?;
                items.clear();
                (counters, partials) = (0, 0);
            }
            (item.p[3], item.p[4]) = (group.tally.partial(partials), group.tally.counter(counters));
            (counters, partials) = (counters + 1, partials + parts);
        }
        items.push(item);
    }
    // SAFETY: the caller vouches for the calls. Each item has its own share of the tally, which
    // the stream's earlier launches will have done with.
    unsafe { group.run(kernel, &items) }
}
