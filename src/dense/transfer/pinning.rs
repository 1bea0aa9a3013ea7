//! Host matrices in page-locked memory, which a GPU copies at the speed of the bus.

use std::ptr;
use std::sync::Arc;

use crate::base::host_matrix::{Lock, reserve};
use crate::base::host_memory;
use crate::dense::matrix::device_matrix::check_shape;
use crate::ir::Space;
use crate::runtime::{Deferred, HeapBlock, Memory, unblock};
use crate::{Device, HostMatrix, HostMemory, Job, Result, Scalar};

/// Locking memory takes longer than one transfer of it, so these pay only for a matrix that is
/// [used](crate::DeviceMatrix::copy_from_host) [again](crate::DeviceMatrix::to_host_into). They work on
/// a thread of linflow's. For the CPU as the `device` they lock nothing.
impl<T: Scalar> HostMatrix<T> {
    /// Starts making a matrix of zeros in this `kind` of memory.
    ///
    /// # Errors
    ///
    /// The future fails if the shape is too large, or that much memory cannot be had or locked.
    #[track_caller]
    pub fn zeros_in(device: &Device, rows: usize, cols: usize, kind: HostMemory) -> Job<Self> {
        let owner = device.clone();
        let make = move || {
            check_shape::<T>(rows, cols)?;
            if kind == HostMemory::Pinned {
                return Self::pinned(&owner, (rows, cols), None);
            }
            let mut data = reserve(rows, cols)?;
            data.resize(rows * cols, T::ZERO);
            Self::from_vec(rows, cols, data)?.moved(&owner, kind)
        };
        Job::start(device, unblock(make))
    }

    /// Starts moving the matrix to this `kind` of memory. Registering a pageable matrix copies nothing.
    ///
    /// # Errors
    ///
    /// The future fails if that much memory cannot be had or locked.
    /// [`Error::into_host_matrix`](crate::Error::into_host_matrix) then gives the matrix back.
    #[track_caller]
    pub fn into_memory(self, device: &Device, kind: HostMemory) -> Job<Self> {
        let owner = device.clone();
        Job::start(device, unblock(move || self.moved(&owner, kind)))
    }

    fn moved(self, device: &Device, kind: HostMemory) -> Result<Self> {
        let ((rows, cols), lock) = (self.shape(), Lock::new(kind, device.is_gpu()));
        if self.lock() == lock {
            return Ok(self);
        }
        if kind == HostMemory::Pinned {
            let pinned = Self::pinned(device, (rows, cols), Some(self.as_slice()));
            return pinned.map_err(|error| error.with_partial(self));
        }
        if !self.is_vec()
            && let Err(error) = host_memory::check(size_of_val(self.as_slice()))
        {
            return Err(error.with_partial(self));
        }
        let mut data = self.into_vec();
        if kind == HostMemory::Pageable {
            return Self::from_vec(rows, cols, data);
        }
        // The driver registers no empty range.
        data.reserve_exact(usize::from(data.is_empty()));
        let address = data.as_mut_ptr() as usize;
        match device.register(&mut data) {
            Ok(registration) => {
                let owner = Arc::new(Deferred::new(registration));
                // SAFETY: the registration owns the `Vec`, and never touches its elements.
                Ok(unsafe { Self::from_owner((rows, cols), address, owner, lock) })
            }
            Err(error) => Err(error.with_partial(Self::from_vec(rows, cols, data)?)),
        }
    }

    /// A pinned matrix of these elements, or of zeros. Its size does not overflow.
    fn pinned(device: &Device, shape: (usize, usize), elements: Option<&[T]>) -> Result<Self> {
        let len = shape.0 * shape.1;
        let block = device.allocate_pinned(len * size_of::<T>())?;
        let (address, lock) = (
            block.address() as usize,
            Lock::new(HostMemory::Pinned, device.is_gpu()),
        );
        // SAFETY: the block is new host memory with room for `len` elements, which this initialises.
        unsafe {
            match elements {
                Some(elements) => {
                    ptr::copy_nonoverlapping(elements.as_ptr(), address as *mut T, len)
                }
                None => ptr::write_bytes(address as *mut T, 0, len),
            }
            Ok(Self::from_owner(shape, address, Arc::new(block), lock))
        }
    }

    /// How a GPU may reach the elements.
    pub(crate) fn space(&self) -> Space {
        match self.lock() {
            Lock { by_gpu: false, .. } => Space::Heap,
            Lock {
                kind: HostMemory::Registered,
                ..
            } => Space::Remote,
            _ => Space::Pinned,
        }
    }

    /// The matrix as the source of an upload.
    pub(crate) fn into_source(self) -> (Memory, Space) {
        let space = self.space();
        match self.is_vec() {
            true => (Memory::Heap(HeapBlock::from_vec(self.into_vec())), space),
            false => {
                let address = self.as_slice().as_ptr() as u64;
                (Memory::foreign(address, Arc::new(self)), space)
            }
        }
    }
}
