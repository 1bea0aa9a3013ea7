//! The sizes of a matrix's rows, and arithmetic on them.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::kernels::{Item, SparseKernel};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Opcode};

#[inline]
pub(super) fn route(call: &Call) -> Route {
    Route::kernel(SparseKernel::Scaling.kernel(call.dtype), call)
}

fn item(call: &Call) -> Item {
    let Opcode::Scaling(kind) = call.opcode else {
        unreachable!("the call is one of scaling")
    };
    Item::of(call, kind as u32)
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let kernel = SparseKernel::Scaling.kernel(calls[0].dtype);
    // SAFETY: the caller's promise, and the kernel takes its operands in the order of the opcode.
    unsafe { group.run_calls(kernel, calls, item) }
}
