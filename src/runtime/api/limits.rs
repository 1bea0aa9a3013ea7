//! A device's limits on its memory and on its queue, as users set and observe them.

use super::command::Command;
use super::device::Device;
use super::job::Job;
use super::op::Op;
use crate::Result;
use crate::base::scalar::Dtype;
use crate::ir::Opcode;
use crate::runtime::execute::job_threads::unblock;

impl Device {
    /// Fails if a buffer of so many bytes could never be allocated.
    #[inline]
    pub(crate) fn check_fit(&self, bytes: usize) -> Result<()> {
        self.shared().pools.check_fit(bytes)
    }

    /// Limits the memory that the device holds: `bytes_in_use` and `bytes_cached` of its
    /// [`Stats`](super::device::Stats) together. An operation that would need more fails with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory). Matrices that exist are kept, even if they are past the limit.
    ///
    /// Memory is taken in blocks: small matrices share those of 2 MiB, and a large one's is up to a
    /// sixteenth more than it needs. Sparse factors count by an estimate, and so do the CPU's
    /// temporaries from 8 MiB on. The limit does not count pinned memory for transfers, or what else
    /// NVIDIA's libraries allocate for themselves.
    pub fn set_memory_limit(&self, bytes: usize) {
        self.shared().pools.set_limit(bytes);
    }

    /// The [limit](Self::set_memory_limit). At first, and at most, it is all of the GPU's memory. For
    /// the CPU that is the machine's memory and swap, or what the process's control group allows.
    pub fn memory_limit(&self) -> usize {
        self.shared().pools.limit()
    }

    /// Starts giving the memory that is kept for reuse back to the system, pinned memory too. That
    /// includes the memory of matrices that have been dropped, unless unfinished work uses them.
    ///
    /// Freeing may stall the GPU for a moment, and later operations must allocate anew.
    ///
    /// # Errors
    ///
    /// The future fails if the device is lost.
    #[track_caller]
    pub fn trim(&self) -> Job<()> {
        let device = self.clone();
        Job::start(self, async move {
            // Once a command has passed the scheduler, so have the drops before it.
            Op::new((), Command::new(&device, Opcode::Nop, Dtype::F32).enqueue()).await?;
            unblock(move || {
                let shared = device.shared();
                if shared.pools.has_charges() {
                    // Charged memory that has been dropped is freed by a deferred drop.
                    shared.drain(|queue| &queue.retired, || ());
                }
                shared.pools.trim();
            })
            .await;
            Ok(())
        })
    }

    /// Waits until the device has room for more work: until at most about 16,384 operations are
    /// unfinished, with each 64 KiB of uploads counted as one more.
    ///
    /// **It is no synchronize.** It usually returns at once, with work still running, and it bounds
    /// the queue and not the memory in use. Nothing waits for the whole device: to know that work is
    /// done, await its result, a matrix's [`ready`](crate::DeviceMatrix::ready) or a
    /// [`Stream`](super::stream::Stream).
    ///
    /// Calls never wait, so a producer that outruns the device, and does not await its results, should
    /// await this between its calls. Past 4,194,304, or sooner if the host is short of memory, calls fail
    /// with [`Overloaded`](crate::ErrorKind::Overloaded).
    ///
    /// # Errors
    ///
    /// Fails if the device is lost.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let mut total = DeviceMatrix::<f64>::zeros(&device, 3, 1);
    /// for _ in 0..1000 {
    ///     device.ready().await?;
    ///     total += DeviceMatrix::from_slice(&device, 3, 1, &[1.0, 2.0, 3.0]);
    /// }
    /// assert_eq!(total.sum().await?, 6000.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn ready(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let device = self.clone();
        async move {
            let shared = device.shared();
            shared.backpressure.wait(|| shared.check()).await
        }
    }

    #[cfg(test)]
    pub(crate) fn set_queue_limit(&self, limit: u64) {
        (self.shared().backpressure.limit).store(limit, std::sync::atomic::Ordering::Relaxed);
    }

    #[cfg(test)]
    pub(crate) fn fit_queue_to(&self, free: usize) {
        self.shared().backpressure.fit_to(free);
    }
}
