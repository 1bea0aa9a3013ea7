//! Launches grids whose blocks wait for each other.
//!
//! Invariant: at most one runs on a GPU at a time, whichever lanes or devices launch them, and it
//! leaves some multiprocessors free. So two never hold each other's places, and short kernels do not
//! wait for one to end.

use std::ptr;

use super::group::Group;
use crate::Result;
use crate::backend::cuda::driver;
use crate::backend::cuda::kernels::{Item, Kernel, Launch};

impl Group<'_> {
    /// Runs `kernel` on one item with `blocks` blocks that are all resident at once, after the
    /// GPU's earlier grids. Returns whether it did: if not, [`Grids::blocks`](super::residency::Grids::blocks) has shrunk.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn run_cooperative(
        &mut self,
        kernel: Kernel,
        item: Item,
        blocks: u32,
    ) -> Result<bool> {
        let context = self.context;
        if blocks == 1 {
            // SAFETY: the caller's promise. A lone block waits for no other.
            return unsafe { self.run(kernel, &[item]) }.map(|()| true);
        }
        let function = context.kernels.load(kernel)?;
        let (threads, shared) = context.kernels.block(kernel);
        let launch = Launch {
            first: item,
            count: 1,
            ..Launch::default()
        };
        let mut parameters = [ptr::from_ref(&launch).cast_mut().cast()];

        // A stream waits only for a grid that is queued already, so the waits form no cycle.
        let mut latest = context.grids.latest.lock();
        if let Some(event) = &*latest {
            event.hold_back(self.stream)?;
        }
        // SAFETY: the caller's promise, and the parameter is that of every `run`. It is only read.
        let status = unsafe {
            (driver::api().cuLaunchCooperativeKernel)(
                function.0,
                1,
                blocks,
                1,
                threads,
                1,
                1,
                shared,
                self.stream.0,
                parameters.as_mut_ptr(),
            )
        };
        let launched = context.grids.admits(blocks, status)?;
        if launched {
            self.launches += 1;
            *latest = Some(context.record(self.stream)?);
        }
        Ok(launched)
    }
}
