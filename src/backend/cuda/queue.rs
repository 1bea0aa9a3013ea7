//! A CUDA stream as a queue of groups.

use std::mem;

use super::launch::context::{Card, Channel};
use super::launch::group::Group;
use super::ops;
use crate::Result;
use crate::backend::interface::{Event, Queue, Refusals, Scratch};
use crate::ir::{Call, Opcode};

/// Starts a call of [`Opcode::Procedure`], under the promises of [`Queue::launch`].
pub(crate) type RunProcedure = unsafe fn(&Call, &mut Group<'_>) -> Result<()>;

pub(crate) struct CudaQueue {
    run_procedure: RunProcedure,
    card: &'static Card,
    channel: Channel,
    /// Those of the last launch.
    refused: Refusals,
}

impl CudaQueue {
    pub fn new(card: &'static Card, urgent: bool, run_procedure: RunProcedure) -> Result<Self> {
        let mut spares = card.spare_channels.lock();
        let spare = spares.iter().rposition(|channel| channel.urgent == urgent);
        let spare = spare.map(|index| spares.remove(index));
        drop(spares);
        let channel = spare.map_or_else(|| Channel::new(card, urgent), Ok)?;
        Ok(Self {
            run_procedure,
            card,
            channel,
            refused: Refusals::default(),
        })
    }

    /// Gives the number of launches that `run` made.
    fn with_group(
        &mut self,
        scratch: &mut dyn Scratch,
        run: impl FnOnce(&mut Group<'_>) -> Result<()>,
    ) -> Result<u64> {
        let _pass = self.card.enter()?;
        let mut group = Group::new(self.card, &mut self.channel, scratch);
        run(&mut group)?;
        self.refused = group.refused;
        Ok(group.launches)
    }
}

impl Drop for CudaQueue {
    fn drop(&mut self) {
        let handles = mem::take(&mut self.channel.handles);
        self.card.spare_channels.lock().push(Channel {
            handles,
            ..self.channel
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
                _ => group.launch(calls),
            }
        })
    }

    fn take_refusals(&mut self) -> Refusals {
        mem::take(&mut self.refused)
    }

    fn fuses(&self, run: &[&[Call]], next: &[Call]) -> bool {
        match run {
            _ if ops::chain::is_chain(run) => {
                ops::chain::fuses(self.card, self.channel.urgent, run, next)
            }
            [first] => ops::solvers::fuses(first, next),
            _ => false,
        }
    }

    unsafe fn launch_fused(&mut self, run: &[&[Call]], scratch: &mut dyn Scratch) -> Result<u64> {
        // SAFETY: the caller's promise.
        self.with_group(scratch, |group| unsafe {
            match run {
                [first, second] if !ops::chain::is_chain(run) => {
                    ops::solvers::run_fused(group, first, second)
                }
                _ => ops::chain::run(group, run),
            }
        })
    }

    fn record(&mut self) -> Result<Box<dyn Event>> {
        let _pass = self.card.enter()?;
        Ok(Box::new(self.card.record(self.channel.stream)?))
    }
}
