//! Products with CSR matrices, the operations that rearrange their entries, and the sizes of their rows.

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::sparse::SparseElements;
use crate::backend::cuda::kernels::{Item, Kernel, SparseKernel};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Opcode, Sparse};

/// The most bytes of entries and results that a short product moves.
const SHORT_PRODUCT_BYTES: u64 = 64 << 20;

fn kind(call: &Call) -> Sparse {
    let Opcode::Sparse(kind) = call.opcode else {
        unreachable!("the call is a sparse one")
    };
    kind
}

fn kernel(call: &Call) -> Kernel {
    match call.opcode {
        Opcode::Scaling(_) => SparseKernel::Scaling.kernel(call.dtype),
        Opcode::Sparse(Sparse::Product) => SparseKernel::Product.kernel(call.dtype),
        _ => SparseKernel::Elements.kernel(call.dtype),
    }
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    if let Opcode::Scaling(_) = call.opcode {
        return Route::kernel(kernel(call), call.work() <= SHORT_WORK);
    }
    let [out, _, _, fourth, _] = &call.operands();
    let short = match kind(call) {
        Sparse::Product => {
            let elements = u64::from(fourth.rows) + u64::from(out.rows);
            let bytes = elements * (u64::from(out.element) + 4);
            bytes.saturating_mul(out.cols.into()) <= SHORT_PRODUCT_BYTES
        }
        Sparse::Dense | Sparse::Blocks { .. } => out.len() as u64 <= SHORT_WORK,
    };
    Route::kernel(kernel(call), short)
}

fn item(call: &Call) -> Item {
    if let Opcode::Scaling(kind) = call.opcode {
        return Item::of(call, kind as u32);
    }
    let [_, second, third, fourth, _] = &call.operands();
    let rows = || second.rows - 1 - third.rows;
    let (flags, k) = match kind(call) {
        Sparse::Product => (0, fourth.rows),
        Sparse::Dense => (SparseElements::Dense as u32, rows()),
        Sparse::Blocks { padded: false } => (SparseElements::Blocks as u32, rows()),
        Sparse::Blocks { padded: true } => (SparseElements::PaddedBlocks as u32, rows()),
    };
    Item {
        k,
        ..Item::of(call, flags)
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and calls that share a key share a kernel.
    unsafe { group.run_calls(kernel(&calls[0]), calls, item) }
}
