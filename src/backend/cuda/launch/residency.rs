//! What a GPU has shown of its room for blocks that must be resident together: grids and clusters.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::primary::CudaEvent;
use crate::Result;
use crate::backend::cuda::driver::{self, Status};
use crate::base::locks::Mutex;

/// The number of multiprocessors of which one is left to other kernels.
const SPARE: u32 = 66;

/// A GPU's cooperative launches.
pub(crate) struct Grids {
    blocks: AtomicU32,
    /// The end of the latest cooperative launch.
    pub latest: Mutex<Option<CudaEvent>>,
}

impl Grids {
    pub fn new(multiprocessors: u32, supported: bool) -> Self {
        let blocks = multiprocessors - multiprocessors.div_ceil(SPARE);
        Self {
            blocks: AtomicU32::new(if supported { blocks.max(1) } else { 1 }),
            latest: Mutex::default(),
        }
    }

    /// The most blocks in a grid, each of which may fill a multiprocessor. It never grows.
    #[inline]
    pub fn blocks(&self) -> u32 {
        self.blocks.load(Relaxed)
    }

    /// Whether a grid of two or more `blocks` was launched, by the driver's `status`. A process that
    /// has only a part of the GPU may be refused, and then gets grids of half that size.
    pub fn admits(&self, blocks: u32, status: Status) -> Result<bool> {
        match status {
            driver::COOPERATIVE_LAUNCH_TOO_LARGE
            | driver::NOT_PERMITTED
            | driver::NOT_SUPPORTED => {
                self.blocks.fetch_min(blocks / 2, Relaxed);
                Ok(false)
            }
            _ => driver::check(status, "cuLaunchCooperativeKernel").map(|()| true),
        }
    }
}

/// What is known of a GPU's room for clusters of a fixed size. A small share of a GPU may have none.
#[derive(Default)]
pub(crate) struct Clusters {
    pub has_launched: AtomicBool,
    pub is_refused: AtomicBool,
}

impl Clusters {
    /// Whether a cluster is worth trying. Once it is false, it stays so.
    #[inline]
    pub fn may_fit(&self) -> bool {
        !self.is_refused.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_grids_halve_down_to_one_block() {
        let (grids, mut tried) = (Grids::new(132, true), Vec::new());
        assert!(grids.admits(130, 0).unwrap());
        let refusal = driver::COOPERATIVE_LAUNCH_TOO_LARGE;
        while let blocks @ 2.. = grids.blocks() {
            tried.push(blocks);
            assert!(!grids.admits(blocks, refusal).unwrap());
        }
        assert_eq!(tried, [130, 65, 32, 16, 8, 4, 2]);
        // Another lane may have chosen its grid before those refusals.
        assert!(!grids.admits(130, refusal).unwrap());
        assert_eq!(grids.blocks(), 1);
    }
}
