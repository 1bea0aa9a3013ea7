//! Gets memory from the driver, for the runtime's pools.
//!
//! Device memory comes from a stream-ordered pool of our own, whose frees never stall the GPU. Its
//! stream carries nothing else, so waiting for it is quick, and makes a block good on any stream.

use std::{mem, ptr};

use cudarc::driver::sys;

use super::context::Context;
use crate::backend::cuda::driver::{Raw, call};
use crate::base::host_memory;
use crate::ir::Space;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Allocator {
    context: &'static Context,
    /// `None` where the GPU has no memory pools.
    pool: Option<DriverPool>,
}

#[derive(Clone, Copy)]
struct DriverPool {
    pool: Raw<sys::CUmemPoolHandle_st>,
    stream: Raw<sys::CUstream_st>,
}

impl DriverPool {
    fn new(context: &'static Context) -> Result<Self> {
        let stream = context.stream(false)?;
        // SAFETY: zero is every field's default, and the two enums that have no zero are set
        // before the value is used. A location is its kind and then an ordinal in every version of
        // the bindings, though the ordinal's name varies. The context is current.
        let pool = Raw::create(|out| unsafe {
            let mut storage = mem::MaybeUninit::<sys::CUmemPoolProps>::zeroed();
            let props = storage.as_mut_ptr();
            (&raw mut (*props).allocType)
                .write(sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
            let kind = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as i32;
            (&raw mut (*props).location)
                .cast::<[i32; 2]>()
                .write([kind, context.ordinal as i32]);
            call!(cuMemPoolCreate(out, props))
        })?;
        // By default every synchronisation would give free memory back; `trim` does that instead.
        let mut threshold = u64::MAX;
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        let value = (&raw mut threshold).cast();
        // SAFETY: this attribute is a 64-bit integer.
        unsafe { call!(cuMemPoolSetAttribute(pool.0, attribute, value)) }?;
        Ok(Self { pool, stream })
    }
}

impl Allocator {
    pub fn new(context: &'static Context, pools: bool) -> Result<Self> {
        let _permit = context.enter()?;
        // Some virtual GPUs claim pools and then refuse them.
        let pool = pools.then(|| DriverPool::new(context).ok()).flatten();
        Ok(Self { context, pool })
    }

    /// Some GPUs let the host touch no managed memory while any kernel runs. They get mapped memory.
    fn resolve(&self, space: Space) -> Space {
        match space {
            Space::Managed if !self.context.shares_managed => Space::Mapped,
            _ => space,
        }
    }

    pub fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        let (_permit, space) = (self.context.enter()?, self.resolve(space));
        if space != Space::Device {
            host_memory::check(bytes)?;
        }
        let (mut device, mut host) = (0, ptr::null_mut());
        let global = sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        let mapped = sys::CU_MEMHOSTALLOC_DEVICEMAP | sys::CU_MEMHOSTALLOC_PORTABLE;
        // SAFETY: the context is current, the pool and its stream are alive, and the pointers are
        // to locals.
        let allocated = unsafe {
            match (space, self.pool) {
                (Space::Device, Some(DriverPool { pool, stream })) => call!(
                    cuMemAllocFromPoolAsync(&mut device, bytes, pool.0, stream.0)
                )
                .and_then(|()| call!(cuStreamSynchronize(stream.0))),
                (Space::Device, None) => call!(cuMemAlloc_v2(&mut device, bytes)),
                (Space::Managed, _) => call!(cuMemAllocManaged(&mut device, bytes, global)),
                _ => call!(cuMemHostAlloc(&mut host, bytes, mapped)),
            }
        };
        match allocated {
            Ok(()) if host.is_null() => Ok(device),
            Ok(()) => Ok(host as u64),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Err(self.lack(space, bytes)),
            Err(error) => Err(error),
        }
    }

    pub fn free_bytes(&self) -> usize {
        let (mut free, mut total) = (0, 0);
        if let Ok(_permit) = self.context.enter() {
            // SAFETY: the context is current, and the pointers are to locals.
            _ = unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) };
        }
        free
    }

    fn lack(&self, space: Space, bytes: usize) -> Error {
        if matches!(space, Space::Pinned | Space::Mapped) {
            return host_memory::refused(bytes);
        }
        let (ordinal, free, total) = (self.context.ordinal, self.free_bytes(), self.context.memory);
        let message = format!(
            "out of memory on cuda:{ordinal}: {bytes} bytes were asked for, and {free} of {total} are free"
        );
        Error::new(ErrorKind::OutOfMemory, message)
    }

    /// A failure is ignored: it means that the context, and so the memory, is gone.
    ///
    /// # Safety
    ///
    /// `address` came from [`allocate`](Self::allocate) for `space`, and nothing uses it.
    pub unsafe fn free(&self, space: Space, address: u64) {
        let Ok(_permit) = self.context.enter() else {
            return;
        };
        // SAFETY: the caller's promise.
        _ = unsafe {
            match (self.resolve(space), self.pool) {
                (Space::Device, Some(pool)) => call!(cuMemFreeAsync(address, pool.stream.0)),
                (Space::Device | Space::Managed, _) => call!(cuMemFree_v2(address)),
                _ => call!(cuMemFreeHost(address as *mut _)),
            }
        };
    }

    /// # Safety
    ///
    /// As for [`Backend::register`](crate::backend::interface::Backend::register).
    pub unsafe fn register(&self, address: u64, bytes: usize) -> Result<()> {
        let (_permit, flags) = (self.context.enter()?, sys::CU_MEMHOSTREGISTER_PORTABLE);
        // SAFETY: the caller's promise, and the context is current.
        unsafe { call!(cuMemHostRegister_v2(address as *mut _, bytes, flags)) }
    }

    /// # Safety
    ///
    /// As for [`Backend::unregister`](crate::backend::interface::Backend::unregister).
    pub unsafe fn unregister(&self, address: u64) {
        if let Ok(_permit) = self.context.enter() {
            // SAFETY: the caller's promise. A failure means that the context is gone.
            _ = unsafe { call!(cuMemHostUnregister(address as *mut _)) };
        }
    }

    pub fn trim(&self) {
        if let (Some(DriverPool { pool, stream }), Ok(_permit)) = (self.pool, self.context.enter())
        {
            // SAFETY: the pool and its stream are alive.
            _ = unsafe {
                call!(cuStreamSynchronize(stream.0)).and(call!(cuMemPoolTrimTo(pool.0, 0)))
            };
        }
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        if let (Some(DriverPool { pool, stream }), Ok(_permit)) = (self.pool, self.context.enter())
        {
            // SAFETY: nothing uses either again, and the driver defers both until the frees end.
            _ = unsafe { call!(cuMemPoolDestroy(pool.0)).and(call!(cuStreamDestroy_v2(stream.0))) };
        }
    }
}
