//! Launches the operations that find the values for a sparse pattern.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::kernels::sparse::{ENTRY_RUN, pattern_blocks};
use crate::backend::cuda::kernels::{Item, SparseKernel};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Entries, LISTED_ARGS, Opcode};

/// The most work in a short call. One thread may do much of it.
const SHORT_WORK: u64 = 1 << 17;

#[inline]
pub(super) fn route(call: &Call) -> Route {
    Route::kernel(
        SparseKernel::Entries.kernel(call.dtype),
        call.work() <= SHORT_WORK,
    )
}

fn item(call: &Call) -> Item {
    let Opcode::Entries(kind) = call.opcode else {
        unreachable!("the call finds entries")
    };
    let (rows, entries) = (call.constants[0].re as u64, u64::from(call.args[0].rows));
    let threads = match kind {
        Entries::Couplings | Entries::Strong | Entries::Smoother => rows,
        Entries::Accumulate => entries.min(32 * rows),
        Entries::Lookup
        | Entries::LookupTransposed
        | Entries::Sample
        | Entries::Rescale
        | Entries::Multiply => entries.div_ceil(ENTRY_RUN.into()),
    };
    Item {
        n: pattern_blocks(threads),
        k: call.args[2].cols,
        download: call.args.get(LISTED_ARGS).map_or(0, |view| view.address),
        constants: call.constants.map(|z| [z.re, z.im]),
        ..Item::new(&call.operands(), kind as u32, call.report)
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and calls that share a key share a type.
    unsafe { group.run_calls(SparseKernel::Entries.kernel(calls[0].dtype), calls, item) }
}
