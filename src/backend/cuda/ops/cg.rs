//! Launches a bounded run of iterations of conjugate gradients, and chooses the blocks for each system.
//!
//! The choice depends only on the system and the GPU, never on the group, so neither do the bits.
//! It is a guess at what fits on the chip. A kernel that finds otherwise works from device memory.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::kernels::sparse::{
    COPIES, LAST, MAX_GRID_BLOCKS, PROGRESS_BYTES, SLOT_BYTES,
};
use crate::backend::cuda::kernels::{CgKernel, Item, Kernel};
use crate::backend::cuda::launch::{Context, Group};
use crate::ir::{CG_COLUMNS, Call, Opcode, cg_state_bytes};

/// The kernels whose launches take many systems, each with the most entries that it is given.
const GROUPED: [(CgKernel, u32); 3] = [
    (CgKernel::SmallBlock, 2 << 10),
    (CgKernel::Block, 12 << 10),
    (CgKernel::Cluster, 96 << 10),
];
/// The entries for which a grid gets a block, as long as there are more. More blocks take longer to agree.
const SHARE: u32 = 3 << 10;
/// The entries for a block in a matrix whose mean row is shorter than [`NARROW_ROW`].
const NARROW_SHARE: u32 = 5 << 10;
const NARROW_ROW: u32 = 9;
/// The most entries for each block of a resident solver. With more, too few of them stay on the chip.
const RESIDENT_ENTRIES: u32 = 48 << 10;

/// What works on one system.
enum ItemGroup {
    Grouped(CgKernel),
    /// A cooperative grid of so many blocks.
    Grid(CgKernel, u32),
}

#[inline]
fn item_group(context: &Context, call: &Call) -> ItemGroup {
    let (rows, entries) = (call.args[0].rows, call.args[3].rows);
    let order = call.args[4].rows;
    let takes = |&(kernel, most): &(CgKernel, u32)| {
        let exists = kernel != CgKernel::Cluster
            || context.kernels.has_cluster_messages && context.clusters.may_fit();
        exists && entries <= most && kernel.blocks_for(rows, order) <= kernel.blocks()
    };
    if let Some((kernel, _)) = GROUPED.into_iter().find(takes) {
        return ItemGroup::Grouped(kernel);
    }
    // A system that is large enough for copies of the slots has room for them.
    let slots = (cg_state_bytes(rows as usize) as u32 - PROGRESS_BYTES) / SLOT_BYTES;
    let most = context.grids.blocks().min(slots).min(MAX_GRID_BLOCKS);
    let is_narrow = entries / rows < NARROW_ROW;
    let kernel = match CgKernel::NarrowGrid {
        narrow if is_narrow && narrow.blocks_for(rows, order) <= most => narrow,
        _ => CgKernel::Grid,
    };
    let least = kernel.blocks_for(rows, order);
    if least > most || entries / most > RESIDENT_ENTRIES {
        return ItemGroup::Grid(CgKernel::Streamed, most);
    }
    let share = if is_narrow { NARROW_SHARE } else { SHARE };
    ItemGroup::Grid(kernel, entries.div_ceil(share).clamp(least, most))
}

#[inline]
fn solver(kernel: CgKernel, call: &Call) -> Kernel {
    kernel.solver(call.dtype, call.constants[1].re != 0.0)
}

#[inline]
pub(super) fn route(context: &Context, call: &Call) -> Route {
    match item_group(context, call) {
        ItemGroup::Grouped(kernel) => Route::kernel(solver(kernel, call), false),
        ItemGroup::Grid(..) => Route::SOLO,
    }
}

fn item(call: &Call) -> Item {
    let Opcode::Cg { start, last } = call.opcode else {
        unreachable!("the call is a slice")
    };
    let [work, _, _, values, blocks] = &call.operands();
    let columns = CG_COLUMNS as u64 * u64::from(work.rows) * u64::from(work.element);
    Item {
        n: blocks.rows,
        k: values.rows,
        download: (work.address + columns).next_multiple_of(16),
        ..Item::of(call, start as u32 | if last { LAST } else { 0 })
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let mut next = 0;
    while let Some(call) = calls.get(next) {
        let (kernel, blocks) = match item_group(group.context, call) {
            ItemGroup::Grouped(kernel) => {
                let calls = &calls[next..calls.len().min(next + kernel.most_items())];
                // SAFETY: the caller's promise, and calls that share a key share this kernel.
                let launched = unsafe {
                    match (solver(kernel, call), kernel.blocks()) {
                        (kernel, 1) => group.run_calls(kernel, calls, item).map(|()| true)?,
                        cluster => group.run_clusters(cluster, calls, item)?,
                    }
                };
                // After a refusal, `item_group` gives each of them a grid.
                next += if launched { calls.len() } else { 0 };
                continue;
            }
            ItemGroup::Grid(kernel, blocks) => (solver(kernel, call), blocks),
        };
        let item = item(call);
        let slots = item.download + u64::from(PROGRESS_BYTES);
        let copies = if blocks > 32 { COPIES } else { 1 };
        let words = (copies * blocks * SLOT_BYTES / 4) as usize;
        // SAFETY: the caller's promise, and `item_group` gives no more blocks than the state has slots for.
        let launched = unsafe {
            call!(cuMemsetD32Async(slots, 0, words, group.stream.0))?;
            group.run_cooperative(kernel, item, blocks)?
        };
        // After a refusal, `item_group` gives a smaller grid. Any kernel can resume another's solve.
        next += usize::from(launched);
    }
    Ok(())
}
