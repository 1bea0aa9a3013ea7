//! Launches blocks that wait for each other, as a grid or as clusters. A GPU may have no room for either.
//!
//! Invariant: at most one grid runs on a GPU at a time, whichever lanes or devices launch them, and it
//! leaves some multiprocessors free. So two never hold each other's places, and short kernels do not
//! wait for one to end.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::sys;

use super::group::Group;
use crate::backend::cuda::driver::{self, Raw, call, launch_config};
use crate::backend::cuda::kernels::{Item, Kernel, Launch};
use crate::ir::Call;
use crate::{ErrorKind, Result};

impl Group<'_> {
    /// Runs `kernel` on one item with `blocks` blocks that are all resident at once, after the
    /// GPU's earlier grids. Returns whether it did: if not,
    /// [`Grids::blocks`](super::residency::Grids::blocks) has shrunk.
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
        let launch = Launch {
            first: item,
            count: 1,
            ..Launch::default()
        };
        let mut parameters = [ptr::from_ref(&launch).cast_mut().cast()];
        // SAFETY: the caller's promise, and the parameter is that of every `run`. It is only read.
        unsafe {
            self.run_grid(
                function,
                blocks,
                context.kernels.block(kernel),
                &mut parameters,
            )
        }
    }

    /// As [`run_cooperative`](Self::run_cooperative), for two or more blocks of any function, each with so many threads
    /// and bytes of shared memory.
    ///
    /// # Safety
    ///
    /// The function is loaded, and takes these parameters. What they point to outlives the launch.
    pub(crate) unsafe fn run_grid(
        &mut self,
        function: Raw<sys::CUfunc_st>,
        blocks: u32,
        (threads, shared): (u32, u32),
        parameters: &mut [*mut c_void],
    ) -> Result<bool> {
        let context = self.context;
        // A stream waits only for a grid that is queued already, so the waits form no cycle.
        let mut latest = context.grids.latest.lock();
        if let Some(event) = &*latest {
            event.hold_back(self.stream)?;
        }
        let start = driver::api().cuLaunchCooperativeKernel;
        let (stream, parameters) = (self.stream.0, parameters.as_mut_ptr());
        // SAFETY: the caller's promise.
        let status = unsafe {
            start(
                function.0, 1, blocks, 1, threads, 1, 1, shared, stream, parameters,
            )
        };
        let launched = context.grids.admits(blocks, status)?;
        if launched {
            self.launches += 1;
            *latest = Some(context.record(self.stream)?);
        }
        Ok(launched)
    }

    /// Whether the driver finds no room for a cluster of so many `blocks` of a loaded function, each with so many
    /// threads and bytes of shared memory. If it cannot tell, the launch will.
    pub(crate) fn lacks_room(
        &self,
        function: Raw<sys::CUfunc_st>,
        blocks: u32,
        block: (u32, u32),
    ) -> bool {
        let mut clusters = 0;
        let shape = launch_config((1, blocks), block, self.stream.0);
        // SAFETY: the function is loaded, and the pointers are to locals.
        let asked = unsafe {
            call!(cuOccupancyMaxActiveClusters(
                &mut clusters,
                function.0,
                &shape
            ))
        };
        asked.is_ok() && clusters == 0
    }

    /// Runs `kernel`, whose clusters have so many `blocks`, over a group. Returns whether it did: if
    /// not, [`Clusters::may_fit`](super::residency::Clusters::may_fit) has become false.
    ///
    /// # Safety
    ///
    /// As for [`run_calls`](Self::run_calls).
    pub(crate) unsafe fn run_clusters(
        &mut self,
        (kernel, blocks): (Kernel, u32),
        calls: &[Call],
        item: impl Fn(&Call) -> Item,
    ) -> Result<bool> {
        let (clusters, kernels) = (&self.context.clusters, &self.context.kernels);
        let is_first = !clusters.has_launched.load(Relaxed);
        if !(is_first && self.lacks_room(kernels.load(kernel)?, blocks, kernels.block(kernel))) {
            // SAFETY: the caller's promise.
            match unsafe { self.run_calls(kernel, calls, item) } {
                // Drivers have several statuses for a launch that does not fit.
                Err(error) if is_first && error.kind() == ErrorKind::Backend => {}
                launched => {
                    clusters.has_launched.fetch_or(launched.is_ok(), Relaxed);
                    return launched.map(|()| true);
                }
            }
        }
        clusters.is_refused.store(true, Relaxed);
        Ok(false)
    }
}
