//! Launches kernels whose clusters have a fixed size, on a card that may have no room for one.

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cudarc::driver::sys::CUlaunchConfig;

use super::group::Group;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::kernels::{Item, Kernel};
use crate::ir::Call;
use crate::{ErrorKind, Result};

/// What is known of a card's room for such clusters. A small share of a card may have none.
#[derive(Default)]
pub(crate) struct Clusters {
    has_launched: AtomicBool,
    is_refused: AtomicBool,
}

impl Clusters {
    /// Once it is false, it stays so.
    #[inline]
    pub fn may_fit(&self) -> bool {
        !self.is_refused.load(Relaxed)
    }
}

impl Group<'_> {
    /// Whether the driver finds no room for a cluster of so many `blocks` of `kernel`. If it cannot
    /// tell, the launch will.
    fn lacks_room(&self, kernel: Kernel, blocks: u32) -> Result<bool> {
        let function = self.card.kernels.load(kernel)?;
        let ((threads, shared), mut clusters) = (self.card.kernels.block(kernel), 0);
        let shape = CUlaunchConfig {
            gridDimX: 1,
            gridDimY: blocks,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared,
            hStream: self.stream.0,
            attrs: ptr::null_mut(),
            numAttrs: 0,
        };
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
    /// not, [`Clusters::may_fit`] has become false.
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
        let clusters = &self.card.clusters;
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
