//! Opens the back ends, and NCCL.

use std::sync::Arc;

use super::cpu::Cpu;
#[cfg(feature = "cuda")]
use super::cuda::vendor::nccl;
use super::interface::{Backend, Transport};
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
    not_built()
}

#[cfg(not(feature = "cuda"))]
fn not_built<V>() -> Result<V> {
    let message = "linflow was built without its `cuda` feature";
    Err(crate::Error::new(crate::ErrorKind::Unavailable, message))
}

/// Loads NCCL. If this process `leads`, it makes an id, and then listens for the ranks that have that.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub(crate) fn nccl_id(leads: bool) -> Result<[u8; 128]> {
    #[cfg(feature = "cuda")]
    return nccl::new_id(leads);
    #[cfg(not(feature = "cuda"))]
    not_built()
}

/// Begins to connect a GPU to the others that have the `id`. Its `place` is its rank, and their number.
#[cfg_attr(not(feature = "cuda"), allow(unused_variables))]
pub(crate) fn join_nccl(
    ordinal: usize,
    id: [u8; 128],
    place: (usize, usize),
) -> Result<Box<dyn Transport>> {
    #[cfg(feature = "cuda")]
    return Ok(Box::new(nccl::Nccl::join(ordinal, id, place)?));
    #[cfg(not(feature = "cuda"))]
    not_built()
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
