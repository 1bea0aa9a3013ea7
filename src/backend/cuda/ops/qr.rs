//! QR, forming Q, and least squares. A factor from either route suits the other's solves.

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::orthogonal::{
    BLOCK_BYTES, COLUMN_BYTES, ItemGroup, Reflection, Routine,
};
use crate::backend::cuda::kernels::{Item, Kernel, Launch};
use crate::backend::cuda::launch::group::Group;
use crate::backend::cuda::vendor;
use crate::ir::{Call, Factoring, Opcode, Space, View, rank_tolerance};

/// The most elements in a factor for our kernels, which give each item one multiprocessor.
const KERNEL_ELEMENTS: usize = 1 << 16;
/// The most work in forming Q or solving with our kernel. Beyond it the vendor's products win.
const KERNEL_WORK: u64 = 1 << 28;

/// The most matrices, and their fewest elements, that are quicker one after the other, each on the whole
/// GPU, than side by side on a multiprocessor each.
const FEW_ITEMS: u64 = 3;
const LARGE_ELEMENTS: usize = 24 << 10;

/// The operand of `qr.cu` that is its workspace.
const WORKSPACE: usize = 3;

#[inline]
fn factor(call: &Call) -> View {
    match call.opcode {
        Opcode::Qr(_) => call.args[0],
        Opcode::FormQ => call.args[1],
        _ => call.args[2],
    }
}

/// The source and class of our kernel for a call, or `None` for the vendor's routines.
#[inline]
fn choose(call: &Call) -> Option<(Routine, ItemGroup)> {
    let (qr, size) = (factor(call), call.dtype.size());
    let (m, n) = (qr.rows as usize, qr.cols as usize);
    if qr.len() > KERNEL_ELEMENTS {
        return None;
    }
    if matches!(call.opcode, Opcode::Qr(_)) {
        let notes = n * COLUMN_BYTES;
        return (notes <= BLOCK_BYTES)
            .then(|| (Routine::Qr, ItemGroup::holding(notes + qr.bytes())));
    }
    // Only a block shares its item's columns with others, so a smaller item group must hold them all.
    let holding = |columns: usize| ItemGroup::holding(((m + 1) * m.min(n) + m * columns) * size);
    let threads = holding(call.args[0].cols as usize).min(holding(1).max(ItemGroup::Block));
    (m * size <= BLOCK_BYTES && call.work() <= KERNEL_WORK).then_some((Routine::Reflect, threads))
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let Some((routine, threads)) = choose(call) else {
        return Route::SOLO;
    };
    let short = threads != ItemGroup::Unstaged && call.work() <= SHORT_WORK;
    Route::Kernel {
        kernel: threads.kernel(routine, call.dtype),
        short,
        // A batch's many small writes would cross the bus one by one.
        inlines_download: short
            && !call.is_batch()
            && matches!(call.opcode, Opcode::LeastSquares { .. }),
    }
}

/// Whether a group of this class does better with the vendor's routines. Short calls never do.
pub(super) fn vendor_is_faster(
    threads: ItemGroup,
    calls: &[Call],
    matrix: fn(&Call) -> View,
) -> bool {
    threads == ItemGroup::Unstaged
        && calls.iter().all(|call| matrix(call).len() > LARGE_ELEMENTS)
        && calls.iter().map(|call| u64::from(call.count)).sum::<u64>() <= FEW_ITEMS
}

fn item(call: &Call) -> Item {
    let flags = match call.opcode {
        Opcode::Qr(kind) => kind as u32,
        Opcode::FormQ => Reflection::FormQ as u32,
        Opcode::LeastSquares { adjoint: true } => Reflection::SolveAdjoint as u32,
        _ => Reflection::Solve as u32,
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
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let dtype = calls[0].dtype;
    // SAFETY: the caller's promise. Each kernel takes its operands in the order of its opcode, and
    // `choose` has found room for them in its shared memory, of which a check of the rank uses none.
    unsafe {
        if let Some((routine, threads)) = choose(&calls[0])
            && !vendor_is_faster(threads, calls, factor)
        {
            let (kernel, pivots) = (
                threads.kernel(routine, dtype),
                Opcode::Qr(Factoring::Pivoted),
            );
            let bytes = |call: &Call| {
                if call.opcode == pivots {
                    call.bytes()
                } else {
                    0
                }
            };
            return match threads {
                ItemGroup::Unstaged => {
                    run_with_workspace(group, kernel, calls, item, (WORKSPACE, bytes))
                }
                _ => group.run_calls(kernel, calls, item),
            };
        }
        group.itemize(calls, |group, calls| {
            let mut vendor = vendor::qr::Householder::default();
            match calls[0].opcode {
                Opcode::Qr(_) => vendor.factor(group, calls),
                Opcode::FormQ => vendor.form_q(group, calls),
                _ => {
                    let kernel = ItemGroup::Unstaged.kernel(Routine::Reflect, dtype);
                    let check = |call: &Call| Item {
                        n: 0,
                        flags: Reflection::CheckRank as u32,
                        ..item(call)
                    };
                    let bytes = |call: &Call| factor(call).cols as usize * dtype.size();
                    run_with_workspace(group, kernel, calls, check, (0, bytes))?;
                    calls.iter().try_for_each(|call| vendor.solve(group, call))
                }
            }
        })
    }
}

/// Runs a group whose items each have so many `bytes` of device memory, if any, as this `operand`.
///
/// # Safety
///
/// As for [`Group::run_calls`].
pub(super) unsafe fn run_with_workspace(
    group: &mut Group<'_>,
    kernel: Kernel,
    calls: &[Call],
    item: fn(&Call) -> Item,
    (operand, bytes): (usize, impl Fn(&Call) -> usize),
) -> Result<()> {
    let total = |call: &Call| bytes(call) * call.count as usize;
    let mut next = match calls.iter().map(total).sum() {
        0 => 0,
        sum => group.scratch.take(Space::Device, sum)?,
    };
    let mut launches = calls.iter().map(|call| {
        let mut launch = Launch::strided(call, item(call));
        if bytes(call) > 0 {
            (launch.first.p[operand], launch.strides[operand]) = (next, bytes(call) as u32);
            next += total(call) as u64;
        }
        launch
    });
    // SAFETY: the caller's promise, and each item has a workspace of its own.
    unsafe {
        match calls[0].is_batch() {
            true => launches.try_for_each(|launch| group.run_strided(kernel, &launch)),
            false => group.run_each(kernel, launches.map(|launch| launch.first)),
        }
    }
}
