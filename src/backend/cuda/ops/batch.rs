//! What only batches do: gathers, scatters, sums over their items, and a reduction of each item.

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::batch::{BatchKernel, indexed_item, reduce_item};
use crate::backend::cuda::kernels::{Item, Kernel};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Indexed, Opcode};

/// The most [work](Call::work) in a short call that spreads over the whole GPU.
const SHORT_GPU_WORK: u64 = 1 << 27;

#[inline]
fn kernel(call: &Call) -> Kernel {
    match call.opcode {
        Opcode::Reduce(_) => BatchKernel::Reduce.kernel(call.dtype),
        _ => BatchKernel::Indexed.kernel(call.dtype),
    }
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let takes_one_block = match call.opcode {
        Opcode::Indexed(kind) => kind == Indexed::FirstFailure && !call.args[3].is_present(),
        _ => true,
    };
    let most = match takes_one_block {
        true => SHORT_WORK,
        false => SHORT_GPU_WORK,
    };
    Route::kernel(kernel(call), call.work() <= most)
}

fn item(call: &Call) -> Item {
    match call.opcode {
        Opcode::Indexed(kind) => indexed_item(kind, call),
        Opcode::Reduce(kind) => reduce_item(kind, call),
        _ => unreachable!("no other call is routed here"),
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // A large call fills the GPU, and a table would cost each of its blocks a trip across the bus.
    let both_small = |a: &Call, b: &Call| a.work().max(b.work()) <= SHORT_WORK;
    let mut parts = calls.chunk_by(both_small);
    // SAFETY: the caller's promise, and calls that share a key share a kernel.
    parts.try_for_each(|calls| unsafe { group.run_calls(kernel(&calls[0]), calls, item) })
}
