//! Copies between the host and the device.
//!
//! A kernel makes small ones, through mapped memory, so that a group takes one launch.
//! The copy engine is fast only with pinned memory, and one thread's `memcpy` is far slower than
//! the bus. So ordinary memory goes in chunks through small pinned buffers, on several threads.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys;

use super::route::Route;
use crate::Result;
use crate::backend::cuda::driver::{Raw, call};
use crate::backend::cuda::kernels::helpers::COPY;
use crate::backend::cuda::kernels::{Helper, Item};
use crate::backend::cuda::launch::copiers::{COPY_THREADS, Copiers};
use crate::backend::cuda::launch::primary::CudaEvent;
use crate::backend::cuda::launch::{Context, Group};
use crate::ir::{Call, Space};

/// The largest transfer, in bytes, that a kernel makes.
const KERNEL_COPY: usize = 256 << 10;
/// The largest upload that the scheduler's thread copies to pinned memory itself.
const SHORT_STAGING: usize = 16 << 10;
/// The largest transfer that is grouped with others.
const GROUPED_COPY: usize = 4 << 20;
/// The least and the most bytes in a chunk. A chunk costs two calls of the driver, and the bus idles while the first is
/// filled.
const CHUNK: (usize, usize) = (256 << 10, 1 << 20);

#[derive(Clone, Copy)]
struct Chunk {
    to: u64,
    from: u64,
    bytes: usize,
    upload: bool,
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let ([to, from, ..], bytes) = (&call.operands(), call.bytes());
    let reached = !matches!(to.space, Space::Heap | Space::Remote) && from.space != Space::Remote;
    if bytes > KERNEL_COPY || !reached {
        let grouped = bytes <= GROUPED_COPY;
        return Route::Library { class: 0, grouped };
    }
    Route::kernel(
        Helper::Map.kernel(call.dtype),
        from.space != Space::Heap || bytes <= SHORT_STAGING,
    )
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let Route::Kernel { kernel, .. } = route(&calls[0]) else {
        // SAFETY: the caller's promise.
        return unsafe { copy(group, calls) };
    };
    let mut items = Vec::with_capacity(calls.len());
    for call in calls {
        let mut item = Item::new(&call.args[..2], COPY, call.report);
        // This also leaves a block in the pool, for the next such upload to fill directly.
        if call.args[1].space == Space::Heap {
            // SAFETY: the source is host memory with this many initialised bytes.
            let bytes = unsafe { std::slice::from_raw_parts(item.p[1] as *const u8, call.bytes()) };
            item.p[1] = group.publish(bytes)?;
        }
        items.push(item);
    }
    // SAFETY: the caller's promise, and the device now reaches each source.
    unsafe { group.run(kernel, &items) }
}

/// Uses the copy engine. Transfers from or to ordinary memory are done with it when this returns.
///
/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
unsafe fn copy(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let share = calls.iter().map(Call::bytes).sum::<usize>() / (2 * *COPY_THREADS);
    let (mut chunks, chunk) = (
        Vec::new(),
        share.next_power_of_two().clamp(CHUNK.0, CHUNK.1),
    );
    for call in calls {
        let ([to, from, ..], bytes) = (call.operands(), call.bytes());
        group.launches += 1;
        if to.space != Space::Heap && from.space != Space::Heap {
            let stream = group.stream.0;
            // SAFETY: the caller's promise.
            unsafe { call!(cuMemcpyAsync(to.address, from.address, bytes, stream)) }?;
            continue;
        }
        chunks.extend((0..bytes).step_by(chunk).map(|offset| Chunk {
            to: to.address + offset as u64,
            from: from.address + offset as u64,
            bytes: chunk.min(bytes - offset),
            upload: from.space == Space::Heap,
        }));
    }
    let threads = chunks.len().div_ceil(2).min(*COPY_THREADS);
    let pool = (group.copiers.filter(|_| threads > 1)).and_then(Copiers::pool);
    let threads = pool.map_or(threads.min(1), |_| threads);
    let buffers = (0..threads).map(|_| group.scratch.take(Space::Pinned, 2 * chunk));
    let buffers = buffers.collect::<Result<Vec<u64>>>()?;
    let Some((&first, others)) = buffers.split_first() else {
        return Ok(());
    };
    let next = AtomicUsize::new(0);
    let staged = &StagedCopy {
        context: group.context,
        stream: group.stream,
        chunks,
        chunk_bytes: chunk,
        next,
    };
    // SAFETY: the caller vouches for the chunks, and each thread has a buffer of its own.
    let work = move |buffer: u64| unsafe { staged.work(buffer) };
    let Some(pool) = pool else {
        return work(first);
    };
    let mut outcomes = vec![Ok(()); others.len()];
    let own = pool.in_place_scope(|scope| {
        for (outcome, &buffer) in outcomes.iter_mut().zip(others) {
            scope.spawn(move |_| *outcome = work(buffer));
        }
        work(first)
    });
    outcomes.into_iter().fold(own, Result::and)
}

struct StagedCopy {
    context: &'static Context,
    stream: Raw<sys::CUstream_st>,
    chunks: Vec<Chunk>,
    /// The most bytes in a chunk.
    chunk_bytes: usize,
    next: AtomicUsize,
}

impl StagedCopy {
    /// Takes chunks until none is left, so that the bus works on one half of `buffer` while this
    /// thread works on the other.
    ///
    /// # Safety
    ///
    /// The chunks are valid, and `buffer` is two chunks of pinned memory for this thread alone.
    unsafe fn work(&self, buffer: u64) -> Result<()> {
        let _permit = self.context.enter()?;
        let mut halves: [Option<(Chunk, CudaEvent)>; 2] = [None, None];
        for half in [0, 1].into_iter().cycle() {
            let staging = buffer + (half * self.chunk_bytes) as u64;
            let chunk = self.chunks.get(self.next.fetch_add(1, Ordering::Relaxed));
            // SAFETY: the event says that the bus is done with this half before the host touches
            // it, and the copies stay within one chunk.
            unsafe {
                let copy = |from: u64, to: u64, bytes| {
                    ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes);
                };
                if let Some((earlier, event)) = halves[half].take()
                    && (chunk.is_some() || !earlier.upload)
                {
                    event.wait()?;
                    if !earlier.upload {
                        copy(staging, earlier.to, earlier.bytes);
                    }
                }
                match chunk {
                    Some(&chunk) => {
                        let (to, from) = if chunk.upload {
                            copy(chunk.from, staging, chunk.bytes);
                            (chunk.to, staging)
                        } else {
                            (staging, chunk.from)
                        };
                        call!(cuMemcpyAsync(to, from, chunk.bytes, self.stream.0))?;
                        halves[half] = Some((chunk, self.context.record(self.stream)?));
                    }
                    None if halves.iter().all(Option::is_none) => break,
                    None => {}
                }
            }
        }
        Ok(())
    }
}
