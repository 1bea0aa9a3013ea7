//! Streams, and what is kept with each.

use cudarc::driver::sys;

use super::primary::{CudaEvent, PrimaryContext};
use crate::backend::cuda::bindings::Handles;
use crate::backend::cuda::driver::{Raw, call};
use crate::backend::cuda::kernels::helpers::PARTIAL_BYTES;
use crate::backend::interface::Event;
use crate::{Error, Result};

/// A stream, and the library handles and the memory that are bound to it.
pub(crate) struct StreamState {
    pub stream: Raw<sys::CUstream_st>,
    pub urgent: bool,
    pub handles: Handles,
    pub reduction_scratch: ReductionScratch,
}

impl StreamState {
    pub fn new(context: &'static PrimaryContext, urgent: bool) -> Result<Self> {
        let _permit = context.enter()?;
        let stream = context.stream(urgent)?;
        // SAFETY: nothing else has the stream, and it holds no work.
        let destroy = |_: &Error| _ = unsafe { call!(cuStreamDestroy_v2(stream.0)) };
        Ok(Self {
            stream,
            urgent,
            handles: Handles::default(),
            reduction_scratch: ReductionScratch::new(stream).inspect_err(destroy)?,
        })
    }
}

/// Device memory that one stream keeps for good: counters, which are zero between launches, and
/// then room for the parts' results.
#[derive(Clone, Copy)]
pub(crate) struct ReductionScratch(u64);

impl ReductionScratch {
    /// The most blocks that share one reduction.
    pub const MAX_PARTS: usize = 512;
    pub const COUNTERS: usize = 256;
    pub const PARTIALS: usize = 8 * Self::MAX_PARTS;

    /// Allocates and zeroes the scratch. The caller has entered the context.
    fn new(stream: Raw<sys::CUstream_st>) -> Result<Self> {
        let (mut address, bytes) = (0, 4 * Self::COUNTERS + PARTIAL_BYTES * Self::PARTIALS);
        // SAFETY: the pointer is to a local, and the new memory begins with the counters.
        unsafe {
            call!(cuMemAlloc_v2(&mut address, bytes))?;
            call!(cuMemsetD32Async(address, 0, Self::COUNTERS, stream.0))?;
        }
        Ok(Self(address))
    }

    pub fn counter(self, index: usize) -> u64 {
        self.0 + 4 * index as u64
    }

    pub fn partial(self, index: usize) -> u64 {
        self.counter(Self::COUNTERS) + (PARTIAL_BYTES * index) as u64
    }
}

/// A GPU's side streams.
#[derive(Default)]
pub(crate) struct SideStreams {
    pub sides: Vec<StreamState>,
    /// The stream that they last worked for.
    pub owner: usize,
    /// The events that end that work. Each is a point that the owner has been made to wait for.
    pub ends: Vec<CudaEvent>,
}

impl SideStreams {
    pub fn is_free_for(&self, stream: usize) -> bool {
        self.owner == stream || (self.ends.iter()).all(|end| matches!(end.is_complete(), Ok(true)))
    }
}
