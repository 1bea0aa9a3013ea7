//! Opens the back ends.

use std::sync::Arc;

use super::cpu::Cpu;
use super::interface::Backend;
use super::procedure;
use crate::Result;

pub(crate) fn open_cpu() -> Arc<dyn Backend> {
    Arc::new(Cpu::new(procedure::run_on_cpu))
}

/// Opens a GPU, which the first time takes most of a second. Without `pools`, it allocates as a card that
/// has no memory pools does.
#[cfg(feature = "cuda")]
pub(crate) fn open_gpu(ordinal: usize, pools: bool) -> Result<Arc<dyn Backend>> {
    super::cuda::open(ordinal, pools, procedure::run_on_gpu)
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn open_gpu(_ordinal: usize, _pools: bool) -> Result<Arc<dyn Backend>> {
    let message = "linflow was built without its `cuda` feature";
    Err(crate::Error::new(crate::ErrorKind::Unavailable, message))
}

/// Makes an exit from this thread wait for our calls into NVIDIA's libraries.
pub(crate) fn guard_exit() {
    #[cfg(feature = "cuda")]
    super::cuda::guard_exit_from_this_thread();
}

/// How many GPUs the driver shows. Without a driver, none.
pub(crate) fn count_gpus() -> usize {
    #[cfg(feature = "cuda")]
    return super::cuda::gpu_count();
    #[cfg(not(feature = "cuda"))]
    0
}
