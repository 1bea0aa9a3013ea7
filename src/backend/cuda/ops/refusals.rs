//! Keeps one call's lack of memory from failing the rest of its group.
//!
//! A call is *refused* if it fails alone. A group that fails for want of memory is launched again in
//! halves, each once the scratch of the work before it is free, as far as its calls can be repeated.
//! Code that works in place cannot be, and so refuses its calls one by one as it goes.

use super::dispatch;
use crate::Result;
use crate::backend::cuda::launch::group::{Group, is_refusal};
use crate::ir::{Call, Opcode, Report};

/// Whether a call that has been launched, in whole or in part, gives its result if launched again.
fn can_repeat(call: &Call) -> bool {
    match call.opcode {
        Opcode::Llt { .. } | Opcode::Lu | Opcode::Qr(_) | Opcode::Eigen { .. } => {
            call.args[0].address != call.args[1].address
        }
        Opcode::Transfer
        | Opcode::Solve(_)
        | Opcode::Triangular { .. }
        | Opcode::FormQ
        | Opcode::LeastSquares { .. }
        | Opcode::Svd
        | Opcode::Program(_)
        | Opcode::Fft { .. } => true,
        Opcode::Nop
        | Opcode::Map(_)
        | Opcode::Combine(_)
        | Opcode::Product(_)
        | Opcode::LogDeterminant
        | Opcode::Determinant
        | Opcode::Estimate(_)
        | Opcode::Reduce(_)
        | Opcode::Indexed(_)
        | Opcode::Arithmetic(_)
        | Opcode::Apply(_)
        | Opcode::Formula
        | Opcode::Sparse(_)
        | Opcode::Symbolic(_)
        | Opcode::Entries(_)
        | Opcode::Script
        | Opcode::Scaling(_)
        | Opcode::Cg { .. }
        | Opcode::Procedure => false,
    }
}

/// Launches a group, and refuses those of its calls that there is no memory for.
///
/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
#[inline]
pub(crate) unsafe fn launch(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let (kept, launches) = (group.scratch.taken(), group.launches);
    // SAFETY: the caller's promise.
    let outcome = unsafe { dispatch::run(group, calls) };
    match outcome {
        Ok(()) if calls.len() == 1 || group.refused.is_empty() => return Ok(()),
        Err(error) if calls.len() == 1 => return group.settle(&calls[0], Err(error)),
        Err(error) if !is_refusal(&error) => return Err(error),
        Err(error) => {
            (group.refused).extend(calls.iter().map(|call| (call.report, error.clone())));
        }
        Ok(()) => {}
    }
    // SAFETY: the caller's promise, and only these calls have used the later scratch.
    unsafe { launch_again(group, calls, kept, group.launches == launches) }
}

/// Gives refused calls another chance, in two halves.
///
/// # Safety
///
/// As for [`launch`]. Only work on this stream uses the scratch after the first
/// `kept` blocks, and if the calls are `untouched`, none of that work is theirs.
#[cold]
unsafe fn launch_again(
    group: &mut Group<'_>,
    calls: &[Call],
    kept: usize,
    untouched: bool,
) -> Result<()> {
    let is_due =
        |call: &&Call| group.refused.contains_key(&call.report) && (untouched || can_repeat(call));
    let again = Vec::from_iter(calls.iter().filter(is_due).cloned());
    for half in again.chunks(again.len().div_ceil(2).max(1)) {
        group.context.record(group.stream)?.wait()?;
        // SAFETY: the stream is idle, so nothing uses the scratch or the reports, which are host
        // memory. A part of a group is a group.
        unsafe {
            group.scratch.give_back(kept);
            for call in half {
                group.refused.remove(&call.report);
                (call.report as *mut Report).write(Report::default());
            }
            launch(group, half)?;
        }
    }
    Ok(())
}
