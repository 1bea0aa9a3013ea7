//! Finds host memory for the downloads of one launch list.

use std::ops::Range;
use std::sync::Arc;

use crate::Result;
use crate::backend::interface::{PINNED_COPY, SMALL_DOWNLOAD};
use crate::ir::{Call, Space};
use crate::runtime::execute::shared::Shared;
use crate::runtime::memory::{DownloadBlock, HeapBlock, Memory, Supply, deferred_drop};

/// The most pinned bytes that small downloads share. The last of them to go frees the block.
const SHARED_BYTES: usize = 64 << 10;
/// The largest download that goes straight to a pinned block, if there is one to spare.
const SPARE_PINNED: usize = 16 << 20;
/// Downloads that share a block start on cache lines of their own.
const LINE: usize = 64;

#[derive(Default)]
pub(super) struct Downloads {
    /// The block for small downloads, and its free addresses.
    open: Option<(Arc<DownloadBlock>, Range<u64>)>,
    /// The bytes of the small downloads that have no place yet.
    wanted: usize,
}

impl Downloads {
    /// Notes that a small download of so many bytes is to come.
    #[inline]
    pub fn expect(&mut self, bytes: usize) {
        self.wanted += bytes.next_multiple_of(LINE);
    }

    /// Gives the target of a download of so many bytes, and sets the space of the call's first operand to suit.
    pub fn allocate(
        &mut self,
        shared: &Shared,
        supply: &mut Supply<'_>,
        call: &mut Call,
        bytes: usize,
    ) -> Result<Memory> {
        if call.args[0].space == Space::Heap {
            if let Some(memory) = spare_pinned(shared, bytes) {
                call.args[0].space = Space::Pinned;
                return Ok(memory);
            }
            return HeapBlock::allocate(bytes, call.dtype.real().size()).map(Memory::Heap);
        }
        let mut pinned = |bytes| {
            // Pinning can take milliseconds.
            supply.pause();
            shared.pools.allocate(Space::Pinned, bytes, || ())
        };
        if bytes > SMALL_DOWNLOAD {
            return pinned(bytes).map(Memory::Pooled);
        }
        let size = bytes.next_multiple_of(LINE);
        let (block, free) = match &mut self.open {
            Some(open) if open.1.end - open.1.start >= size as u64 => open,
            full => {
                let length = self.wanted.clamp(size, SHARED_BYTES);
                let block = pinned(length)?;
                let free = block.address()..block.address() + length as u64;
                let reservation = shared.pinned_quota.reserve(length);
                full.insert((Arc::new(DownloadBlock::new(block, reservation)), free))
            }
        };
        let (address, block) = (free.start, Arc::clone(block));
        free.start += size as u64;
        self.wanted = self.wanted.saturating_sub(size);
        Ok(Memory::Shared { address, block })
    }
}

/// Takes a pinned block for a download of middle size, if the pool has one. Pinning takes longer than
/// staging the copy would, so if it has none, one is made on another thread for the next time.
fn spare_pinned(shared: &Shared, bytes: usize) -> Option<Memory> {
    let suits = (PINNED_COPY + 1..=SPARE_PINNED).contains(&bytes);
    if !suits || shared.backend.info().ordinal.is_none() {
        return None;
    }
    let reservation = shared.pinned_quota.reserve(bytes)?;
    let pool = shared.pools.get(Space::Pinned);
    let Some(block) = pool.cached(bytes) else {
        let pool = Arc::clone(pool);
        deferred_drop::defer(move || drop(pool.allocate(bytes, |_| Ok(()))));
        return None;
    };
    let (address, block) = (
        block.address(),
        Arc::new(DownloadBlock::new(block, Some(reservation))),
    );
    Some(Memory::Shared { address, block })
}
