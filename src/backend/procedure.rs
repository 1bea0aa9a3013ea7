//! Procedures: work that carries state of its own, and so cannot be described as plain data.

use std::any::{Any, type_name};
use std::sync::Arc;

use super::cpu::Workers;
#[cfg(feature = "cuda")]
use super::cuda::Group;
use super::interface::Budget;
use crate::Result;
use crate::ir::{Call, View};

/// What a call of [`Opcode::Procedure`](crate::ir::Opcode::Procedure) runs.
///
/// A procedure runs alone on a lane, which it may block. An error fails its command, and those that
/// depend on it are not launched. It is kept until its work is done, and then dropped by the scheduler:
/// so what is slow to drop belongs in a `Deferred`.
pub(crate) trait Procedure: Send + Sync + 'static {
    /// The name that profilers show: that of the type, unless the procedure has a better one.
    fn name(&self) -> &str {
        let path = type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default()
    }

    /// Does the work on the CPU.
    ///
    /// # Safety
    ///
    /// `operands` are those that the command was given, each at its index, in memory that nothing else
    /// writes, nor reads if this does. An empty one may have no address.
    unsafe fn on_cpu(
        &self,
        operands: &[View],
        workers: &Workers,
        budget: &dyn Budget,
    ) -> Result<()>;

    /// Starts the work on the group's stream.
    ///
    /// # Safety
    ///
    /// As for [`on_cpu`](Self::on_cpu), in the order of that stream.
    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, operands: &[View], group: &mut Group<'_>) -> Result<()>;
}

/// Hides a procedure's type, so that a [`Call`] can carry it through the layers below this one.
pub(crate) fn erase(procedure: Arc<dyn Procedure>) -> Arc<dyn Any + Send + Sync> {
    Arc::new(procedure)
}

fn of(call: &Call) -> &Arc<dyn Procedure> {
    call.attached()
}

/// Runs a call's procedure for the CPU back end.
///
/// # Safety
///
/// As for [`Queue::launch`](super::interface::Queue::launch).
pub(super) unsafe fn run_on_cpu(call: &Call, workers: &Workers, budget: &dyn Budget) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { of(call).on_cpu(&call.args, workers, budget) }
}

/// Starts a call's procedure for the CUDA back end.
///
/// # Safety
///
/// As for [`Queue::launch`](super::interface::Queue::launch).
#[cfg(feature = "cuda")]
pub(super) unsafe fn run_on_gpu(call: &Call, group: &mut Group<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { of(call).on_gpu(&call.args, group) }
}
