//! The operations that are one launch of a helper kernel, whatever their size.

use super::route::{Route, SHORT_WORK};
use crate::Result;
use crate::backend::cuda::kernels::{Helper, Item, Kernel};
use crate::backend::cuda::launch::group::Group;
use crate::ir::{Call, Opcode};

/// The most bytes that a short call writes. All multiprocessors share them.
const SHORT_BYTES: usize = 16 << 20;

#[inline]
fn kernel(call: &Call) -> Kernel {
    let helper = match call.opcode {
        Opcode::Combine(_) => Helper::Combine,
        Opcode::Arithmetic(_) => Helper::Arithmetic,
        Opcode::LogDeterminant | Opcode::Determinant => Helper::Determinant,
        Opcode::Estimate(_) => Helper::Estimate,
        _ => Helper::Map,
    };
    helper.kernel(call.dtype)
}

/// A large matrix waits for a lane although it is quick to write. It is likely the first step of a
/// long job, and on a lane it is not made before the jobs ahead of it have freed theirs.
#[inline]
fn is_short(call: &Call) -> bool {
    let out = &call.args[0];
    out.span(call.count) <= SHORT_BYTES && (out.cols == 1 || call.work() <= SHORT_WORK)
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let kernel = kernel(call);
    match call.opcode {
        Opcode::Map(_) | Opcode::Combine(_) => Route::Kernel {
            kernel,
            short: is_short(call),
            inlines_download: matches!(call.opcode, Opcode::Combine(_))
                && call.total_work() <= SHORT_WORK,
        },
        _ => Route::kernel(kernel, call.work() <= SHORT_WORK),
    }
}

fn item(call: &Call) -> Item {
    match call.opcode {
        Opcode::Map(kind) => Item::of(call, kind as u32),
        Opcode::Combine(kind) => Item {
            k: call.args[1].element.into(),
            ..Item::of(call, kind as u32)
        },
        Opcode::Arithmetic(operation) => Item::of(call, operation as u32),
        Opcode::Estimate(step) => Item {
            m: call.args[1].rows,
            n: call.args[1].cols,
            k: (!call.is_batch()).into(),
            ..Item::of(call, step as u32)
        },
        opcode => Item {
            m: call.args[1].rows,
            ..Item::of(call, (opcode == Opcode::LogDeterminant).into())
        },
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise, and each kernel takes its operands in the order of its opcode.
    let mut run = |calls: &[Call]| unsafe { group.run_calls(kernel(&calls[0]), calls, item) };
    match calls[0].is_batch() {
        true => calls
            .iter()
            .try_for_each(|call| run(&[call.flattened().unwrap_or(call.clone())])),
        false => run(calls),
    }
}
