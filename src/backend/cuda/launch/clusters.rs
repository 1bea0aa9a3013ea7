//! Launches kernels whose clusters have a fixed size, on a GPU that may have no room for one.

use std::sync::atomic::Ordering::Relaxed;

use super::group::Group;
use crate::backend::cuda::driver::{call, launch_config};
use crate::backend::cuda::kernels::{Item, Kernel};
use crate::ir::Call;
use crate::{ErrorKind, Result};

impl Group<'_> {
    /// Whether the driver finds no room for a cluster of so many `blocks` of `kernel`. If it cannot
    /// tell, the launch will.
    fn lacks_room(&self, kernel: Kernel, blocks: u32) -> Result<bool> {
        let function = self.context.kernels.load(kernel)?;
        let (block, mut clusters) = (self.context.kernels.block(kernel), 0);
        let shape = launch_config((1, blocks), block, self.stream.0);
        // SAFETY: the function is loaded, and the pointers are to locals.
        let asked = unsafe {
            call!(cuOccupancyMaxActiveClusters(
                &mut clusters,
                function.0,
                &shape
            ))
        };
        Ok(asked.is_ok() && clusters == 0)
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
        let clusters = &self.context.clusters;
        let is_first = !clusters.has_launched.load(Relaxed);
        if !(is_first && self.lacks_room(kernel, blocks)?) {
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
