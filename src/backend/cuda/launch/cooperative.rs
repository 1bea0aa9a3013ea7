//! Launches grids whose blocks wait for each other.
//!
//! Invariant: at most one runs on a card at a time, whichever lanes or devices launch them, and it
//! leaves some multiprocessors free. So two never hold each other's places, and short kernels do not
//! wait for one to end.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::context::CudaEvent;
use super::group::Group;
use crate::Result;
use crate::backend::cuda::driver::{self, Status};
use crate::backend::cuda::kernels::{Item, Kernel, Launch};
use crate::base::locks::Mutex;

/// One multiprocessor in so many is left to other kernels.
const SPARE: u32 = 66;

/// A card's cooperative launches.
pub(crate) struct Grids {
    blocks: AtomicU32,
    /// The end of the latest one.
    latest: Mutex<Option<CudaEvent>>,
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
    /// has only a part of the card may be refused, and then gets grids of half that size.
    fn admits(&self, blocks: u32, status: Status) -> Result<bool> {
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

impl Group<'_> {
    /// Runs `kernel` on one item with `blocks` blocks that are all resident at once, after the
    /// card's earlier grids. Returns whether it did: if not, [`Grids::blocks`] has shrunk.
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
        let card = self.card;
        if blocks == 1 {
            // SAFETY: the caller's promise. A lone block waits for no other.
            return unsafe { self.run(kernel, &[item]) }.map(|()| true);
        }
        let function = card.kernels.load(kernel)?;
        let (threads, shared) = card.kernels.block(kernel);
        let launch = Launch {
            first: item,
            count: 1,
            ..Launch::default()
        };
        let mut parameters = [ptr::from_ref(&launch).cast_mut().cast()];

        // A stream waits only for a grid that is queued already, so the waits form no cycle.
        let mut latest = card.grids.latest.lock();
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
        let launched = card.grids.admits(blocks, status)?;
        if launched {
            self.launches += 1;
            *latest = Some(card.record(self.stream)?);
        }
        Ok(launched)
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
