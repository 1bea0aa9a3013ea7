//! Self-adjoint eigendecompositions, which are always cuSOLVER's.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor::eigen::{self, JACOBI_ORDER, wants_vectors};
use crate::ir::Call;

pub(super) fn route(call: &Call) -> Route {
    let order = call.args[0].rows;
    Route::Library {
        class: u64::from(wants_vectors(call)) << 32 | u64::from(order),
        grouped: order <= JACOBI_ORDER,
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and calls that share a key share a type, an order and their wish for vectors.
    unsafe { group.itemize(calls, |group, calls| eigen::run(group, calls)) }
}
