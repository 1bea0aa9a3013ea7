//! Orders our work after that on a user's CUDA stream.

use std::ffi::c_void;
use std::sync::Arc;

use crate::backend::cpu::Workers;
use crate::backend::interface::Budget;
use crate::backend::procedure::Procedure;
use crate::ir::View;
use crate::runtime::Deferred;
use crate::{Device, Error, Result, Stream};

impl Stream {
    /// A stream that follows a CUDA stream of yours: the operations of each [`run`](Self::run) start
    /// only after all that was on the `CUstream` `raw` when `run` was called. The host does not wait.
    /// They may also wait for what you put on it afterwards, so that must not wait for them.
    ///
    /// The operations run on linflow's own CUDA streams, where they can be grouped. So before you put
    /// work that uses their results on `raw`, await them or this stream, or launch that work through
    /// [`Kernel::from_launcher`](super::kernel::Kernel::from_launcher).
    ///
    /// `owner` is dropped, on one of linflow's threads, once `raw` is no longer needed. A null `raw`
    /// is CUDA's legacy default stream.
    ///
    /// # Errors
    ///
    /// Fails if `device` is the CPU, or if `raw` is the per-thread default stream, which would mean
    /// another stream on linflow's threads.
    ///
    /// # Safety
    ///
    /// `raw` belongs to the primary context of `device`'s GPU, lives as long as `owner`, and is not
    /// capturing a graph while work of this stream is pending.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Stream};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let stream = match device.is_gpu() {
    ///     // SAFETY: the legacy default stream always exists, and cannot capture a graph.
    ///     true => unsafe { Stream::from_cuda(&device, std::ptr::null_mut(), ()) }?,
    ///     false => Stream::new(&device),
    /// };
    /// let sum = stream.run(|| DeviceMatrix::filled(&device, 2, 2, 1.0_f64).sum());
    /// assert_eq!(sum.await?, 4.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    ///
    /// The crate's `share_with_cudarc` example follows a stream of cudarc's.
    pub unsafe fn from_cuda(
        device: &Device,
        raw: *mut c_void,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        const PER_THREAD: usize = 2;
        let (raw, _owner) = (raw as usize, Deferred::new(Box::new(owner) as _));
        let message = match raw {
            _ if !device.is_gpu() => format!("{device} cannot follow a CUDA stream"),
            PER_THREAD => "the per-thread default stream cannot be followed".into(),
            _ => return Ok(Self::with_prelude(device, Arc::new(Wait { raw, _owner }))),
        };
        Err(Error::invalid(message))
    }
}

struct Wait {
    raw: usize,
    _owner: Deferred<Box<dyn Send + Sync>>,
}

impl Procedure for Wait {
    unsafe fn on_cpu(&self, _: &[View], _: &Workers, _: &dyn Budget) -> Result<()> {
        unreachable!("only a GPU follows a CUDA stream")
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, _: &[View], group: &mut crate::backend::cuda::Group<'_>) -> Result<()> {
        // SAFETY: the stream lives as long as its owner.
        unsafe { group.wait_for(self.raw as *mut c_void) }
    }
}
