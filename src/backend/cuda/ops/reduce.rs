//! Reductions, in one launch. Blocks that share a matrix meet in their stream's [`ReductionScratch`].

use super::chain;
use super::route::Route;
use crate::Result;
use crate::backend::cuda::kernels::helpers::{FLAT, STRANDS, TILE};
use crate::backend::cuda::kernels::{Helper, Item};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::launch::streams::ReductionScratch;
use crate::ir::{Call, Opcode};

/// The elements that a block takes in one step.
const STEP: usize = (STRANDS * TILE) as usize;
/// The number of elements above which a chain's cluster is quicker than one block.
const CLUSTER: usize = 2 * STEP;
/// The most bytes that a short call reads from one operand.
const SHORT_BYTES: usize = 32 << 20;

/// How many blocks share a reduction. One that a chain could run must add in a chain's order.
fn parts(call: &Call) -> usize {
    match call.args[1].len() {
        len if len <= chain::LONGEST as usize => 1,
        len => len.div_ceil(STEP).min(ReductionScratch::MAX_PARTS),
    }
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    Route::kernel(
        Helper::Reduce.kernel(call.dtype),
        call.args[1].bytes() <= SHORT_BYTES,
    )
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let kernel = Helper::Reduce.kernel(calls[0].dtype);
    if calls[0].args[1].len() > CLUSTER
        && group.context.kernels.is_loaded(kernel)
        && chain::takes(group.context, calls)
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
            if counters == ReductionScratch::COUNTERS
                || partials + parts > ReductionScratch::PARTIALS
            {
                // SAFETY: as below.
                unsafe { group.run(kernel, &items) }?;
                items.clear();
                (counters, partials) = (0, 0);
            }
            (item.p[3], item.p[4]) = (
                group.reduction_scratch.partial(partials),
                group.reduction_scratch.counter(counters),
            );
            (counters, partials) = (counters + 1, partials + parts);
        }
        items.push(item);
    }
    // SAFETY: the caller vouches for the calls. Each item has its own share of the reduction scratch, which
    // the stream's earlier launches will have done with.
    unsafe { group.run(kernel, &items) }
}
