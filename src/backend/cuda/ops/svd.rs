//! The singular value decomposition, and the self-adjoint eigendecomposition, which is always cuSOLVER's.

use super::qr::{run_with_workspace, vendor_is_faster};
use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::orthogonal::{COLUMN_BYTES, ItemGroup, Routine};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor::{self, eigen};
use crate::ir::Call;

/// The most columns in a short call. The time grows with their square.
const SHORT_COLUMNS: u32 = 12;
/// The most elements in the A and the U of our kernel, which gives each item one multiprocessor. Then
/// comes the most that rows × columns² may be, which also bounds the columns' notes.
const KERNEL_ELEMENTS: [usize; 2] = [1 << 16, 1 << 18];
const KERNEL_SWEEP: usize = 1 << 21;
/// The operand of `svd.cu` that is its workspace.
const WORKSPACE: usize = 4;

/// The bytes in what the kernel works on: A, and below it V.
#[inline]
fn work_bytes(call: &Call) -> usize {
    call.args[1].bytes() + call.args[3].bytes()
}

/// The class of our kernel for a call, or `None` for the vendor's routines.
#[inline]
fn choose(call: &Call) -> Option<ItemGroup> {
    let [_, a, u, ..] = &call.operands();
    let n = a.cols as usize;
    let small = a.len() <= KERNEL_ELEMENTS[0] && u.len() <= KERNEL_ELEMENTS[1];
    (small && a.len() * n <= KERNEL_SWEEP)
        .then(|| ItemGroup::holding(n * COLUMN_BYTES + work_bytes(call)))
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let Some(threads) = choose(call) else {
        return Route::SOLO;
    };
    let quick = call.args[1].cols <= SHORT_COLUMNS && call.work() <= SHORT_WORK;
    let kernel = threads.kernel(Routine::Svd, call.dtype);
    Route::kernel(kernel, quick && threads != ItemGroup::Unstaged)
}

fn item(call: &Call) -> Item {
    let [_, a, u, ..] = call.operands();
    Item {
        m: a.rows,
        n: a.cols,
        k: u.cols,
        ..Item::of(call, 0)
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise. The kernel takes its operands in the order of the opcode, and
    // `choose` has found room for them in its shared memory.
    unsafe {
        let ours = |&threads: &ItemGroup| !vendor_is_faster(threads, calls, |call| call.args[1]);
        match choose(&calls[0]).filter(ours) {
            None => group.itemize(calls, |group, calls| vendor::svd::run(group, calls)),
            Some(ItemGroup::Unstaged) => {
                let kernel = ItemGroup::Unstaged.kernel(Routine::Svd, calls[0].dtype);
                run_with_workspace(group, kernel, calls, item, (WORKSPACE, work_bytes))
            }
            Some(threads) => {
                group.run_calls(threads.kernel(Routine::Svd, calls[0].dtype), calls, item)
            }
        }
    }
}

pub(super) fn route_eigen(call: &Call) -> Route {
    let order = call.args[0].rows;
    Route::Library {
        class: u64::from(eigen::wants_vectors(call)) << 32 | u64::from(order),
        grouped: order <= eigen::JACOBI_ORDER,
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run_eigen(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and calls that share a key share a type, an order and their wish for
    // vectors.
    unsafe { group.itemize(calls, |group, calls| eigen::run(group, calls)) }
}
