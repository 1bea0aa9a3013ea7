//! A `Vec`'s allocation with its type erased.

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use super::deferred_drop;
use crate::{Result, Scalar};

/// The most bytes that are freed at once. Larger frees are deferred.
const SLOW_FREE: usize = 2 << 20;

/// Owns memory from the global allocator.
pub(crate) struct HeapBlock {
    address: usize,
    layout: Layout,
}

impl HeapBlock {
    /// Uninitialised memory.
    pub fn allocate(bytes: usize, align: usize) -> Result<Self> {
        crate::base::host_memory::check(bytes)?;
        if let Ok(layout) = Layout::from_size_align(bytes.max(align), align) {
            // SAFETY: the size is at least the alignment, so not zero.
            if let Some(pointer) = NonNull::new(unsafe { alloc::alloc(layout) }) {
                let address = pointer.as_ptr() as usize;
                return Ok(Self { address, layout });
            }
        }
        Err(crate::base::host_memory::refused(bytes))
    }

    pub fn from_vec<T: Scalar>(data: Vec<T>) -> Self {
        let mut data = ManuallyDrop::new(data);
        let layout = Layout::array::<T>(data.capacity()).expect("a Vec's own layout is valid");
        let address = data.as_mut_ptr() as usize;
        Self { address, layout }
    }

    /// # Safety
    ///
    /// The block was made for elements of `T`, and its first `len` are initialised.
    pub unsafe fn into_vec<T: Scalar>(self, len: usize) -> Vec<T> {
        let this = ManuallyDrop::new(self);
        let capacity = this.layout.size() / size_of::<T>();
        // SAFETY: by the caller's promise the layout is that of `capacity` elements of `T`.
        unsafe { Vec::from_raw_parts(this.address as *mut T, len, capacity) }
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }
}

impl Drop for HeapBlock {
    fn drop(&mut self) {
        let Self { address, layout } = *self;
        // SAFETY: the block owned this allocation, and it is freed once.
        let free = move || unsafe { alloc::dealloc(address as *mut u8, layout) };
        match layout.size() {
            0 => {}
            1..=SLOW_FREE => free(),
            _ => deferred_drop::defer(move || {
                // SAFETY: the block owned this memory, which is not read again.
                unsafe { discard_pages(address, layout.size()) };
                free();
                crate::base::host_memory::note_free();
            }),
        }
    }
}

/// Gives the pages of a large allocation back to the system, a few at a time. Unmapping them all at
/// once would stall, for as long, every thread of the process that maps memory.
///
/// # Safety
///
/// The memory is the caller's, and its contents are not needed.
#[cfg(target_os = "linux")]
unsafe fn discard_pages(address: usize, bytes: usize) {
    /// Allocators may keep smaller blocks for the next use.
    const UNMAPPED: usize = 32 << 20;
    /// A multiple of the size of a page.
    const PIECE: usize = 2 << 20;
    if bytes >= UNMAPPED {
        for piece in address.div_ceil(PIECE)..(address + bytes) / PIECE {
            // SAFETY: the piece is whole pages inside that memory. A failure leaves them as they are.
            unsafe { libc::madvise((piece * PIECE) as *mut _, PIECE, libc::MADV_DONTNEED) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
unsafe fn discard_pages(_: usize, _: usize) {}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn discarding_pages_spares_the_neighbours() {
        let mut memory = vec![1_u8; 40 << 20];
        let (before, rest) = memory.split_at_mut(3 << 20 | 5);
        let (own, after) = rest.split_at_mut(33 << 20);
        // SAFETY: the memory is ours, and bytes may have any value.
        unsafe { super::discard_pages(own.as_mut_ptr() as usize, own.len()) };
        assert!(!before.contains(&0) && !after.contains(&0));
        assert_eq!(own[16 << 20], 0);
    }
}
