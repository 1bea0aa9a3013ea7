//! Bounds the pinned memory that users' results hold, since the system cannot page it out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::pool::Block;

/// The bytes that may still be reserved.
#[derive(Clone)]
pub(crate) struct PinnedQuota(Arc<AtomicUsize>);

/// A part of a [`PinnedQuota`], given back when dropped.
pub(crate) struct Reservation {
    left: Arc<AtomicUsize>,
    bytes: usize,
}

impl PinnedQuota {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        let take = |left: usize| left.checked_sub(bytes);
        self.0
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .ok()?;
        let left = Arc::clone(&self.0);
        Some(Reservation { left, bytes })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.left.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

/// A pinned block that holds results.
pub(crate) struct DownloadBlock {
    _block: Block,
    reservation: Option<Reservation>,
}

impl DownloadBlock {
    pub fn new(block: Block, reservation: Option<Reservation>) -> Self {
        Self {
            _block: block,
            reservation,
        }
    }

    /// Whether the results may stay here. If not, they are copied out.
    pub fn is_reserved(&self) -> bool {
        self.reservation.is_some()
    }
}
