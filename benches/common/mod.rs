//! What the benchmark binaries share: inputs, checks, a clock and the vendor's baselines.

#![allow(dead_code, reason = "each binary uses a part of this module")]

pub mod adjustment;
#[path = "../../examples/common/bal/mod.rs"]
pub mod bal;
pub mod batches;
#[path = "../../examples/cg_by_hand.rs"]
mod by_hand;
pub mod cg;
#[path = "../../examples/common/mod.rs"]
mod files;
pub mod fourier;
pub mod jobs;
mod linearized;
pub mod measure;
pub mod options;
pub mod products;
pub mod programs;
pub mod solves;
pub mod sparse;
pub mod systems;
#[cfg(feature = "cuda")]
pub mod vendor;

use std::time::{Duration, Instant};

use linflow::Device;

/// A failure of the library, of a baseline or of a check.
pub type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// Each call runs some work once, checks it, and returns the time that counts.
pub trait Sampler: AsyncFnMut() -> Result<Duration> {}

impl<S: AsyncFnMut() -> Result<Duration>> Sampler for S {}

/// Picks the samples to check, where a check takes far longer than the work.
#[derive(Default)]
pub struct SpotChecks(u64);

impl SpotChecks {
    /// Counts a sample. The first is due, then the 16th, the 256th and so on.
    pub fn due(&mut self) -> bool {
        self.0 += 1;
        self.0.is_power_of_two() && self.0.ilog2().is_multiple_of(4)
    }
}

/// Times `work` from its first call to its awaited result.
///
/// It takes a closure because operations start when they are called, not when they are polled.
pub async fn timed<R>(work: impl AsyncFnOnce() -> R) -> (Duration, R) {
    let start = Instant::now();
    let result = work().await;
    (start.elapsed(), result)
}

/// Why `device`, which [`Device::auto`] chose, is not a GPU.
pub fn why_no_gpu(device: &Device) -> String {
    match device.fallback_reason() {
        Some(reason) => reason.to_string(),
        None => format!("the device is {device}"),
    }
}
