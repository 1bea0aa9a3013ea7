//! Work that carries state of its own, and so cannot be described as plain data.

use std::any::type_name;
use std::sync::Arc;

use super::cpu::Workers;
use super::{Budget, Call, View};
use crate::Result;

/// What an [`Opcode::Procedure`](super::Opcode::Procedure) runs.
///
/// It runs alone on a lane, which it may block. An error fails its command, and those that depend
/// on it are not launched. It is kept until its work is done, and then dropped by the scheduler: so
/// what is slow to drop belongs in a `Deferred`.
pub(crate) trait Procedure: Send + Sync + 'static {
    /// What profilers call it: the name of its type, unless it has a better one.
    fn name(&self) -> &str {
        let path = type_name::<Self>().split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default()
    }

    /// # Safety
    ///
    /// `operands` are those that its command was given, in order, in memory that nothing else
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
    unsafe fn on_gpu(&self, operands: &[View], group: &mut super::cuda::Group<'_>) -> Result<()>;
}

/// A procedure with its operands.
pub(crate) struct Invocation {
    pub procedure: Arc<dyn Procedure>,
    pub operands: Vec<View>,
}

impl Invocation {
    /// Makes `call` stand for it, for as long as it is not moved.
    pub fn lend_to(&self, call: &mut Call) {
        call.args[0].address = std::ptr::from_ref(self) as u64;
    }

    /// # Safety
    ///
    /// `call` is a procedure that is being launched.
    pub unsafe fn of(call: &Call) -> &Self {
        // SAFETY: the invocation was lent to the call, and lasts as the call's other memory does.
        unsafe { &*(call.args[0].address as *const Self) }
    }
}
