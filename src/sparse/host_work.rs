//! Work on the host's integers, which stays on the caller's thread only while it is small.

use crate::base::host_memory;
use crate::dense::Word;
use crate::{Device, DeviceMatrix, Result, Stream};

/// The most integers that the caller's thread copies or rearranges itself.
const INLINE_WORK: usize = 1 << 12;

/// Fails unless the host has room to make so many integers, and a copy of them to upload.
pub(super) fn check_room(len: usize) -> Result<()> {
    host_memory::check(len.saturating_mul(2 * size_of::<u32>()))
}

/// Starts uploading the `len` integers that `make` gives.
#[track_caller]
pub(super) fn upload(
    device: &Device,
    len: usize,
    make: impl FnOnce() -> Vec<u32> + Send + 'static,
) -> DeviceMatrix<Word> {
    let bits = || make().into_iter().map(f32::from_bits).collect();
    match len <= INLINE_WORK {
        true => DeviceMatrix::from_vec(device, len, 1, bits()).into_inner(),
        false => DeviceMatrix::from_worker(device, len, bits),
    }
}

/// Starts work whose result is kept for any later caller, and so must not be on this caller's
/// stream. There it could wait for a job that needs the result.
pub(super) fn off_stream<R>(device: &Device, start: impl FnOnce() -> R) -> R {
    Stream::new(device).run(start)
}

/// Runs `job`, which takes so much `work`, where that holds nothing up.
pub(crate) async fn on_host<R: Send + 'static>(
    work: usize,
    job: impl FnOnce() -> R + Send + 'static,
) -> R {
    match work <= INLINE_WORK {
        true => job(),
        false => crate::runtime::unblock(job).await,
    }
}
