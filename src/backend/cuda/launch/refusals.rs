//! Keeps one call's lack of memory from failing the rest of its group.
//!
//! A call is *refused* if it fails alone. A group that fails for want of memory is launched again in
//! halves, each once the scratch of the work before it is free, as far as its calls can be repeated.
//! Code that works in place cannot be, and so refuses its calls one by one as it goes.

use super::group::Group;
use crate::backend::cuda::ops;
use crate::ir::{Call, Opcode, Report};
use crate::{Error, ErrorKind, Result};

/// Whether an error may be due to one call, or to what is grouped with it. A library may also refuse
/// a shape.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Shape)
}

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
        | Opcode::Fft { .. } => true,
        _ => false,
    }
}

impl Group<'_> {
    /// Refuses a call if its `outcome` is such an error, and passes on any other.
    pub(crate) fn settle(&mut self, call: &Call, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if is_refusal(&error) => _ = self.refused.insert(call.report, error),
            other => other?,
        }
        Ok(())
    }

    /// Passes `run` each call in turn, and goes on after one is refused.
    pub(crate) fn each(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Self, &Call) -> Result<()>,
    ) -> Result<()> {
        calls.iter().try_for_each(|call| {
            let outcome = run(self, call);
            self.settle(call, outcome)
        })
    }

    /// Launches a group, and refuses those of its calls that there is no memory for.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
    #[inline]
    pub(crate) unsafe fn launch(&mut self, calls: &[Call]) -> Result<()> {
        let (kept, launches) = (self.scratch.taken(), self.launches);
        // SAFETY: the caller's promise.
        let outcome = unsafe { ops::run(self, calls) };
        match outcome {
            Ok(()) if calls.len() == 1 || self.refused.is_empty() => return Ok(()),
            Err(error) if calls.len() == 1 => return self.settle(&calls[0], Err(error)),
            Err(error) if !is_refusal(&error) => return Err(error),
            Err(error) => {
                (self.refused).extend(calls.iter().map(|call| (call.report, error.clone())));
            }
            Ok(()) => {}
        }
        // SAFETY: the caller's promise, and only these calls have used the later scratch.
        unsafe { self.launch_again(calls, kept, self.launches == launches) }
    }

    /// Gives refused calls another chance, in two halves.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch). Only work on this stream uses the scratch after the first
    /// `kept` blocks, and if the calls are `untouched`, none of that work is theirs.
    #[cold]
    unsafe fn launch_again(&mut self, calls: &[Call], kept: usize, untouched: bool) -> Result<()> {
        let is_due = |call: &&Call| {
            self.refused.contains_key(&call.report) && (untouched || can_repeat(call))
        };
        let again = Vec::from_iter(calls.iter().filter(is_due).cloned());
        for half in again.chunks(again.len().div_ceil(2).max(1)) {
            self.card.record(self.stream)?.wait()?;
            // SAFETY: the stream is idle, so nothing uses the scratch or the reports, which are host
            // memory. A part of a group is a group.
            unsafe {
                self.scratch.give_back(kept);
                for call in half {
                    self.refused.remove(&call.report);
                    (call.report as *mut Report).write(Report::default());
                }
                self.launch(half)?;
            }
        }
        Ok(())
    }
}
