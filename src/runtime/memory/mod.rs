//! Device, pinned and ordinary host memory.
//!
//! Invariant: memory is released only when no launched work can touch it, because a command
//! retires only after its event completes. So a freed block is good for any queue at once, and
//! releasing one never calls the driver or waits.

mod budget;
pub(super) mod deferred_drop;
mod heap;
mod pinned_quota;
mod pool;
mod registration;

use std::sync::Arc;

pub(crate) use budget::{PINNED_LIMIT, Pools};
pub(crate) use deferred_drop::Deferred;
pub(crate) use heap::HeapBlock;
pub(crate) use pinned_quota::{DownloadBlock, PinnedQuota, Reservation};
pub(crate) use pool::{Block, Pool, RawBlock, Supply, block_size};
pub(crate) use registration::Registration;

/// The host's side of a transfer, or a buffer's storage outside the device's pool.
pub(crate) enum Memory {
    Pooled(Block),
    /// A part of a pinned block, which no other `Memory` overlaps.
    Shared {
        address: u64,
        block: Arc<DownloadBlock>,
    },
    Heap(HeapBlock),
    /// Valid for as long as its owner lives, which is quick to drop.
    Foreign {
        address: u64,
        _owner: Arc<dyn Send + Sync>,
    },
}

impl Memory {
    pub fn foreign(address: u64, owner: Arc<dyn Send + Sync>) -> Self {
        Self::Foreign {
            address,
            _owner: owner,
        }
    }

    pub fn address(&self) -> u64 {
        match self {
            Self::Pooled(block) => block.address(),
            Self::Shared { address, .. } | Self::Foreign { address, .. } => *address,
            Self::Heap(block) => block.address(),
        }
    }
}
