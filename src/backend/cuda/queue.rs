//! A CUDA stream as a queue of groups.

use std::mem;
use std::sync::Arc;

use super::kernels::program_cache::Module;
use super::launch::copiers::Copiers;
use super::launch::primary::CudaEvent;
use super::launch::streams::StreamState;
use super::launch::{Context, Group};
use super::ops;
use crate::Result;
use crate::backend::interface::{Event, Queue, Refusals, Scratch};
use crate::ir::{Call, Opcode};

/// Starts a call of [`Opcode::Procedure`], under the promises of [`Queue::launch`].
pub(crate) type RunProcedure = unsafe fn(&Call, &mut Group<'_>) -> Result<()>;

pub(crate) struct CudaQueue {
    run_procedure: RunProcedure,
    context: &'static Context,
    state: StreamState,
    /// The calls that were refused in the last launch.
    refused: Refusals,
    /// The kernels that the next event keeps loaded.
    modules: Vec<Arc<Module>>,
    copiers: Copiers,
}

/// An event, with the kernels that the work before it needs.
struct Recorded(
    CudaEvent,
    #[expect(dead_code, reason = "keeps them loaded")] Vec<Arc<Module>>,
);

impl Event for Recorded {
    fn is_complete(&self) -> Result<bool> {
        self.0.is_complete()
    }
}

impl CudaQueue {
    pub fn new(
        context: &'static Context,
        urgent: bool,
        run_procedure: RunProcedure,
    ) -> Result<Self> {
        let mut spares = context.spare_streams.lock();
        let spare = spares.iter().rposition(|state| state.urgent == urgent);
        let spare = spare.map(|index| spares.remove(index));
        drop(spares);
        let state = spare.map_or_else(|| StreamState::new(context, urgent), Ok)?;
        Ok(Self {
            run_procedure,
            context,
            state,
            refused: Refusals::default(),
            modules: Vec::new(),
            copiers: Copiers::default(),
        })
    }

    /// Gives the number of launches that `run` made.
    fn with_group(
        &mut self,
        scratch: &mut dyn Scratch,
        run: impl FnOnce(&mut Group<'_>) -> Result<()>,
    ) -> Result<u64> {
        let _permit = self.context.enter()?;
        let mut group = Group::new(self.context, &mut self.state, scratch);
        group.copiers = Some(&self.copiers);
        let outcome = run(&mut group);
        self.modules.append(&mut group.modules);
        outcome?;
        self.refused = group.refused;
        Ok(group.launches)
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        let handles = mem::take(&mut self.state.handles);
        self.context.spare_streams.lock().push(StreamState {
            handles,
            ..self.state
        });
    }
}

impl Queue for CudaQueue {
    unsafe fn launch(&mut self, calls: &[Call], scratch: &mut dyn Scratch) -> Result<u64> {
        let run_procedure = self.run_procedure;
        // SAFETY: the caller's promise.
        self.with_group(scratch, |group| unsafe {
            match calls {
                [call] if call.opcode == Opcode::Procedure => run_procedure(call, group),
                _ => ops::launch(group, calls),
            }
        })
    }

    fn take_refusals(&mut self) -> Refusals {
        mem::take(&mut self.refused)
    }

    fn fuses(&self, run: &[&[Call]], next: &[Call]) -> bool {
        ops::fuses(self.context, self.state.urgent, run, next)
    }

    unsafe fn launch_fused(&mut self, run: &[&[Call]], scratch: &mut dyn Scratch) -> Result<u64> {
        // SAFETY: the caller's promise.
        self.with_group(scratch, |group| unsafe { ops::run_fused(group, run) })
    }

    fn record(&mut self) -> Result<Box<dyn Event>> {
        let _permit = self.context.enter()?;
        let event = self.context.record(self.state.stream)?;
        Ok(Box::new(Recorded(event, mem::take(&mut self.modules))))
    }
}
