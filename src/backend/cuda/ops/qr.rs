//! QR, forming Q, and least squares. A factor from either route suits the other's solves.

use super::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::group::Group;
use crate::backend::cuda::kernels::Item;
use crate::backend::cuda::kernels::orthogonal::{BLOCK_BYTES, COLUMN_BYTES, Job, Team};
use crate::backend::cuda::vendor;
use crate::backend::{Call, Opcode, View, rank_tolerance};

/// The most elements in a factor for our kernels, which give each item one multiprocessor.
const KERNEL_ELEMENTS: usize = 1 << 16;
/// The most work in forming Q or solving with our kernel. Beyond it the vendor's products win.
const KERNEL_WORK: u64 = 1 << 28;

/// Up to so many matrices of more than so many elements are quicker one after the other, each on the
/// whole card, than side by side on a multiprocessor each.
const FEW_ITEMS: u64 = 3;
const LARGE_ELEMENTS: usize = 24 << 10;

/// `reflect.cu`'s flags.
const FORM_Q: u32 = 0;
const SOLVE: u32 = 1;
const SOLVE_ADJOINT: u32 = 2;

#[inline]
fn factor(call: &Call) -> View {
    match call.opcode {
        Opcode::Qr => call.args[0],
        Opcode::FormQ => call.args[1],
        _ => call.args[2],
    }
}

/// The source and class of our kernel for a call, or `None` for the vendor's routines.
#[inline]
fn choose(call: &Call) -> Option<(Job, Team)> {
    let (qr, size) = (factor(call), call.dtype.size());
    let (m, n) = (qr.rows as usize, qr.cols as usize);
    if qr.len() > KERNEL_ELEMENTS {
        return None;
    }
    if call.opcode == Opcode::Qr {
        let notes = n * COLUMN_BYTES;
        return (notes <= BLOCK_BYTES).then(|| (Job::Qr, Team::holding(notes + qr.bytes())));
    }
    // Only a block shares its item's columns with others, so a smaller team must hold them all.
    let holding = |columns: usize| Team::holding(((m + 1) * m.min(n) + m * columns) * size);
    let team = holding(call.args[0].cols as usize).min(holding(1).max(Team::Block));
    (m * size <= BLOCK_BYTES && call.work() <= KERNEL_WORK).then_some((Job::Reflect, team))
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let Some((job, team)) = choose(call) else {
        return Route::Library {
            class: 0,
            grouped: false,
        };
    };
    let short = team != Team::Unstaged && call.work() <= SHORT_WORK;
    Route::Kernel {
        kernel: team.kernel(job, call.dtype),
        short,
        // A batch's many small writes would cross the bus one by one.
        echoes: short && !call.is_batch() && matches!(call.opcode, Opcode::LeastSquares { .. }),
    }
}

/// Whether a group of this class does better with the vendor's routines. Short calls never do.
pub(super) fn vendor_is_faster(team: Team, calls: &[Call], matrix: fn(&Call) -> View) -> bool {
    team == Team::Unstaged
        && calls.iter().all(|call| matrix(call).len() > LARGE_ELEMENTS)
        && calls.iter().map(|call| u64::from(call.count)).sum::<u64>() <= FEW_ITEMS
}

fn item(call: &Call) -> Item {
    let flags = match call.opcode {
        Opcode::Qr => return Item::of(call, 0),
        Opcode::FormQ => FORM_Q,
        Opcode::LeastSquares { adjoint: true } => SOLVE_ADJOINT,
        _ => SOLVE,
    };
    let qr = factor(call);
    Item {
        m: qr.rows,
        k: qr.rows.min(qr.cols),
        constants: [[rank_tolerance(call.dtype, qr.rows), 0.0]; 2],
        ..Item::of(call, flags)
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let dtype = calls[0].dtype;
    // SAFETY: the caller's promise. Each kernel takes its operands in the order of its opcode, and
    // `choose` has found room for them in its shared memory, of which a check of the rank uses none.
    unsafe {
        if let Some((job, team)) = choose(&calls[0])
            && !vendor_is_faster(team, calls, factor)
        {
            return group.run_calls(team.kernel(job, dtype), calls, item);
        }
        group.itemize(calls, |group, calls| {
            let mut vendor = vendor::qr::Householder::default();
            match calls[0].opcode {
                Opcode::Qr => group.each(calls, |group, call| vendor.factor(group, &[*call])),
                Opcode::FormQ => calls.iter().try_for_each(|call| vendor.form_q(group, call)),
                _ => {
                    let checks =
                        Vec::from_iter(calls.iter().map(|call| Item { n: 0, ..item(call) }));
                    group.run(Team::Unstaged.kernel(Job::Reflect, dtype), &checks)?;
                    calls.iter().try_for_each(|call| vendor.solve(group, call))
                }
            }
        })
    }
}
