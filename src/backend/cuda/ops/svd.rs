//! The singular value decomposition.

use super::qr::{run_with_workspace, vendor_is_faster};
use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::orthogonal::{COLUMN_BYTES, Job, Team};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor;
use crate::ir::Call;

/// The most columns in a short call. The time grows with their square.
const SHORT_COLUMNS: u32 = 12;
/// Our kernel gives each item one multiprocessor. These are the most elements in its A and its U,
/// and the most that rows × columns² may be, which also bounds the columns' notes.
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
fn choose(call: &Call) -> Option<Team> {
    let [_, a, u, ..] = &call.operands();
    let n = a.cols as usize;
    let small = a.len() <= KERNEL_ELEMENTS[0] && u.len() <= KERNEL_ELEMENTS[1];
    (small && a.len() * n <= KERNEL_SWEEP)
        .then(|| Team::holding(n * COLUMN_BYTES + work_bytes(call)))
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let Some(team) = choose(call) else {
        return Route::Library {
            class: 0,
            grouped: false,
        };
    };
    let quick = call.args[1].cols <= SHORT_COLUMNS && call.work() <= SHORT_WORK;
    Route::Kernel {
        kernel: team.kernel(Job::Svd, call.dtype),
        short: quick && team != Team::Unstaged,
        inlines_download: false,
    }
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
        let ours = |&team: &Team| !vendor_is_faster(team, calls, |call| call.args[1]);
        match choose(&calls[0]).filter(ours) {
            None => group.itemize(calls, |group, calls| vendor::svd::run(group, calls)),
            Some(Team::Unstaged) => {
                let kernel = Team::Unstaged.kernel(Job::Svd, calls[0].dtype);
                run_with_workspace(group, kernel, calls, item, (WORKSPACE, work_bytes))
            }
            Some(team) => group.run_calls(team.kernel(Job::Svd, calls[0].dtype), calls, item),
        }
    }
}
