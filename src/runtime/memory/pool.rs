//! A caching allocator in front of the driver's, for device and for pinned memory.
//!
//! Sizes are rounded up to classes, each with a list of free blocks. A large block is one driver
//! allocation. Small ones are carved from chunks, and a chunk whose blocks are all free can become
//! a large block again, so memory does not stay tied to a class that is no longer in use.

use std::mem;
use std::sync::Arc;

use slab::Slab;

use super::deferred_drop;
use crate::Result;
use crate::backend::interface::Backend;
use crate::base::locks::{Mutex, MutexGuard};
use crate::ir::Space;
use crate::runtime::sync::process::Process;

const CHUNK: usize = 2 << 20;
/// The largest block that is carved from a chunk.
const SMALL: usize = 256 << 10;
/// Classes between one power of two and the next.
const STEPS: usize = 16;

/// The size of the block that holds `bytes`: at most 1/16 more for large ones, and 1/4 for most
/// small ones, where fewer classes mean more reuse.
pub(crate) fn block_size(bytes: usize) -> usize {
    match bytes {
        0..=256 => bytes.next_power_of_two().max(32),
        257..=SMALL => round_up(bytes, ((1 << bytes.ilog2()) / 4).max(256)),
        _ => round_up(bytes, (1 << bytes.ilog2()) / STEPS),
    }
}

/// Rounds up to a multiple of a power of two, without a division.
fn round_up(value: usize, step: usize) -> usize {
    (value + step - 1) & !(step - 1)
}

fn class_of(size: usize) -> usize {
    let power = size.ilog2();
    power as usize * STEPS + (size >> (power - STEPS.ilog2())) % STEPS
}

/// A block without its pool. Whoever takes one gives it back, once.
#[derive(Clone, Copy)]
pub(crate) struct RawBlock {
    address: u64,
    size: usize,
    /// The chunk that a small block is carved from.
    chunk: usize,
}

impl RawBlock {
    pub fn address(self) -> u64 {
        self.address
    }

    fn large(address: u64, size: usize) -> Self {
        let chunk = usize::MAX;
        Self {
            address,
            size,
            chunk,
        }
    }
}

struct Chunk {
    address: u64,
    carved: usize,
    /// The number of its blocks that are in use.
    live: usize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub in_use: usize,
    /// The bytes that the driver has given and not got back.
    pub reserved: usize,
    pub driver_allocations: u64,
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            in_use: sum.in_use + part.in_use,
            reserved: sum.reserved + part.reserved,
            driver_allocations: sum.driver_allocations + part.driver_allocations,
        })
    }
}

#[derive(Default)]
struct Lists {
    free: Vec<Vec<RawBlock>>,
    chunks: Slab<Chunk>,
    /// The chunk being carved.
    open: Option<usize>,
    /// The bytes in free large blocks.
    idle: usize,
    /// The chunks with no block in use.
    empty: usize,
    usage: Usage,
}

impl Lists {
    #[inline(always)]
    fn take(&mut self, size: usize) -> Option<RawBlock> {
        let raw = if size > SMALL {
            self.pop_large(size)?
        } else {
            let raw = self.free[class_of(size)]
                .pop()
                .or_else(|| self.carve(size))?;
            self.empty -= usize::from(self.chunks[raw.chunk].live == 0);
            self.chunks[raw.chunk].live += 1;
            raw
        };
        self.usage.in_use += size;
        Some(raw)
    }

    /// Takes a block back, and adds to `evicted` those that must go to keep within `limit`.
    fn give_back(&mut self, raw: RawBlock, limit: usize, evicted: &mut Vec<RawBlock>) {
        self.usage.in_use -= raw.size;
        if raw.size <= SMALL {
            self.free[class_of(raw.size)].push(raw);
            self.chunks[raw.chunk].live -= 1;
            self.empty += usize::from(self.chunks[raw.chunk].live == 0);
            // The slack keeps this search from running for every chunk that empties.
            if self.idle + self.empty * CHUNK > limit + limit / 4 {
                self.reclaim();
                evicted.extend(self.evict(limit));
            }
            return;
        }
        let Some(room) = limit.checked_sub(raw.size) else {
            self.usage.reserved -= raw.size;
            return evicted.push(raw);
        };
        // Older blocks make room first: the one just used is the likeliest to be wanted again.
        if self.idle > room {
            evicted.extend(self.evict(room));
        }
        self.push_large(raw);
    }

    fn pop_large(&mut self, size: usize) -> Option<RawBlock> {
        self.free[class_of(size)]
            .pop()
            .inspect(|_| self.idle -= size)
    }

    fn push_large(&mut self, raw: RawBlock) {
        self.idle += raw.size;
        self.free[class_of(raw.size)].push(raw);
    }

    #[cold]
    fn carve(&mut self, size: usize) -> Option<RawBlock> {
        let start = |chunk: &Chunk| chunk.carved.next_multiple_of(size.min(256));
        let chunk = match self.open {
            Some(open) if start(&self.chunks[open]) + size <= CHUNK => open,
            _ => {
                let (address, carved, live) = (self.pop_large(CHUNK)?.address, 0, 0);
                self.empty += 1;
                *self.open.insert(self.chunks.insert(Chunk {
                    address,
                    carved,
                    live,
                }))
            }
        };
        let offset = start(&self.chunks[chunk]);
        self.chunks[chunk].carved = offset + size;
        let address = self.chunks[chunk].address + offset as u64;
        Some(RawBlock {
            address,
            size,
            chunk,
        })
    }

    /// Turns the chunks with no block in use back into large blocks.
    fn reclaim(&mut self) {
        let mut empty = Vec::new();
        self.chunks.retain(|_, chunk| {
            empty.extend((chunk.live == 0).then(|| RawBlock::large(chunk.address, CHUNK)));
            chunk.live > 0
        });
        if empty.is_empty() {
            return;
        }
        self.empty = 0;
        self.open = self.open.filter(|&open| self.chunks.contains(open));
        for list in &mut self.free[..=class_of(SMALL)] {
            list.retain(|raw| self.chunks.contains(raw.chunk));
        }
        empty.into_iter().for_each(|raw| self.push_large(raw));
    }

    /// Takes free large blocks out of the pool, the largest first, until `keep` bytes are left.
    fn evict(&mut self, keep: usize) -> Vec<RawBlock> {
        let mut evicted = Vec::new();
        for list in self.free[class_of(SMALL) + 1..].iter_mut().rev() {
            while self.idle > keep
                && let Some(raw) = list.pop()
            {
                self.idle -= raw.size;
                self.usage.reserved -= raw.size;
                evicted.push(raw);
            }
        }
        evicted
    }
}

pub(crate) struct Pool {
    /// The back end, which is `None` only while the pool is dropped.
    backend: Option<Arc<dyn Backend>>,
    space: Space,
    /// The most bytes to keep in free large blocks and empty chunks, which may add a quarter.
    cache_limit: usize,
    lists: Mutex<Lists>,
    /// The process that made the pool. In a forked child the pool gives and takes nothing.
    process: Process,
}

impl Pool {
    pub fn new(backend: Arc<dyn Backend>, space: Space, cache_limit: usize) -> Arc<Self> {
        let free = vec![Vec::new(); usize::BITS as usize * STEPS];
        let lists = Mutex::new(Lists {
            free,
            ..Lists::default()
        });
        Arc::new(Self {
            backend: Some(backend),
            space,
            cache_limit,
            lists,
            process: Process::default(),
        })
    }

    pub fn usage(&self) -> Usage {
        match self.process.is_current() {
            true => self.lists.lock().usage,
            false => Usage::default(),
        }
    }

    /// A block, if one can be had without the driver. `bytes` is at most `isize::MAX`.
    pub fn cached(self: &Arc<Self>, bytes: usize) -> Option<Block> {
        self.process.check().ok()?;
        let raw = self.lists.lock().take(block_size(bytes))?;
        let pool = Arc::clone(self);
        Some(Block { pool, raw })
    }

    /// A block, from the driver if need be and if `permit` allows so many more bytes. What that gives
    /// is kept until they have been counted. `bytes` is at most `isize::MAX`.
    pub fn allocate<P>(
        self: &Arc<Self>,
        bytes: usize,
        permit: impl Fn(usize) -> Result<P>,
    ) -> Result<Block> {
        let size = block_size(bytes);
        let mut lists = self.lists.lock();
        let raw = loop {
            let mut raw = lists.take(size);
            if raw.is_none() && size <= SMALL {
                lists.reclaim();
                raw = lists.take(size);
            }
            if let Some(raw) = raw {
                break raw;
            }
            drop(lists);
            let size = if size > SMALL { size } else { CHUNK };
            let _permit = permit(size)?;
            let address = self.backend().allocate(self.space, size)?;
            lists = self.lists.lock();
            lists.usage.reserved += size;
            lists.usage.driver_allocations += 1;
            lists.push_large(RawBlock::large(address, size));
        };
        let pool = Arc::clone(self);
        Ok(Block { pool, raw })
    }

    pub fn supply(&self) -> Supply<'_> {
        Supply {
            pool: self,
            lists: None,
        }
    }

    /// Takes blocks back, with one lock.
    pub fn give_back(&self, blocks: impl IntoIterator<Item = RawBlock>) {
        let (mut lists, mut evicted) = (self.lists.lock(), Vec::new());
        for raw in blocks {
            #[cfg(test)]
            // SAFETY: the block was in use until now, and no one else can have taken it.
            unsafe {
                self.backend().recycle(raw.address, raw.size)
            };
            lists.give_back(raw, self.cache_limit, &mut evicted);
        }
        drop(lists);
        if !evicted.is_empty() {
            deferred_drop::defer(release(self.backend(), self.space, evicted));
        }
    }

    /// Takes every free block out of the pool. The task gives them back to the driver, and may wait
    /// for the device.
    pub fn shed(&self) -> impl FnOnce() + Send + use<> {
        let mut lists = self.lists.lock();
        lists.reclaim();
        let evicted = lists.evict(0);
        drop(lists);
        release(self.backend(), self.space, evicted)
    }

    fn backend(&self) -> Arc<dyn Backend> {
        self.backend.clone().expect("the pool is alive")
    }
}

/// A task that frees large blocks which have left a pool.
fn release(backend: Arc<dyn Backend>, space: Space, blocks: Vec<RawBlock>) -> impl FnOnce() + Send {
    move || {
        for raw in blocks {
            // SAFETY: a large block is one whole allocation of this back end, and was free.
            unsafe { backend.free(space, raw.address, raw.size) };
        }
        backend.trim();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !self.process.is_current() {
            return mem::forget(self.backend.take());
        }
        let mut lists = mem::take(self.lists.get_mut());
        lists.reclaim();
        // The deferred drop gets our share of the back end too, whose destructor calls the driver.
        if let Some(backend) = self.backend.take() {
            deferred_drop::defer(release(backend, self.space, lists.evict(0)));
        }
    }
}

/// Memory from a [`Pool`], aligned to 256 bytes or, if smaller, to its size.
pub(crate) struct Block {
    pool: Arc<Pool>,
    raw: RawBlock,
}

impl Block {
    pub(crate) fn into_raw(mut self) -> RawBlock {
        let size = mem::take(&mut self.raw.size);
        RawBlock { size, ..self.raw }
    }

    pub fn address(&self) -> u64 {
        self.raw.address
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.raw.size > 0 && self.pool.process.is_current() {
            self.pool.give_back([self.raw]);
        }
    }
}

/// Takes many blocks from a pool's cache with one lock.
pub(crate) struct Supply<'a> {
    pool: &'a Pool,
    lists: Option<MutexGuard<'a, Lists>>,
}

impl Supply<'_> {
    /// As [`Pool::cached`].
    #[inline(always)]
    pub fn cached(&mut self, bytes: usize) -> Option<RawBlock> {
        self.lists
            .get_or_insert_with(|| self.pool.lists.lock())
            .take(block_size(bytes))
    }

    /// Unlocks the pool, as is needed before anything else uses it.
    pub fn pause(&mut self) {
        self.lists = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::open::open_cpu;

    fn pool(cache_limit: usize) -> Arc<Pool> {
        Pool::new(open_cpu(), Space::Device, cache_limit)
    }

    #[test]
    fn classes_hold_their_sizes_and_waste_little() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut sizes = std::collections::HashMap::new();
        for _ in 0..20_000 {
            let limit = 2_usize << rng.u32(0..62);
            let bytes = rng.usize(1..limit);
            let size = block_size(bytes);
            assert!(size >= bytes && block_size(size) == size);
            assert!(bytes <= SMALL || size - bytes <= bytes / 16);
            assert_eq!(*sizes.entry(class_of(size)).or_insert(size), size);
        }
    }

    #[test]
    fn live_blocks_are_aligned_and_never_overlap() {
        let (pool, mut rng) = (pool(4 << 20), fastrand::Rng::with_seed(2));
        let mut live: Vec<(Block, u64)> = Vec::new();
        for step in 0..5_000 {
            if step % 500 == 0 {
                live.truncate(3);
            } else if rng.bool() && !live.is_empty() {
                live.swap_remove(rng.usize(..live.len()));
            }
            let limit = 2_usize << rng.u32(0..20);
            let bytes = rng.usize(1..limit);
            let block = pool.allocate(bytes, Ok).unwrap();
            let (start, end) = (block.address(), block.address() + bytes as u64);
            assert_eq!(start % bytes.next_power_of_two().min(256) as u64, 0);
            assert!(
                live.iter()
                    .all(|(other, stop)| end <= other.address() || *stop <= start)
            );
            live.push((block, end));
        }
        drop(live);
        assert_eq!(pool.usage().in_use, 0);
        pool.shed()();
        assert_eq!(pool.usage().reserved, 0);
    }

    #[test]
    fn a_chunk_serves_another_class_once_it_is_free() {
        let pool = pool(CHUNK);
        for bytes in [32, 4096, 65_536, 1024] {
            let blocks: Vec<_> = (0..CHUNK / bytes)
                .map(|_| pool.allocate(bytes, Ok).unwrap())
                .collect();
            assert_eq!(pool.usage().in_use, blocks.len() * bytes);
        }
        assert_eq!(pool.usage().driver_allocations, 1);
    }

    #[test]
    fn the_cache_keeps_to_its_limit() {
        let pool = pool(4 << 20);
        drop([1, 2, 8, 3].map(|mib| pool.allocate(mib << 20, Ok).unwrap()));
        assert_eq!(pool.usage().reserved, 4 << 20);
        assert!(pool.cached(3 << 20).is_some());
        drop(Vec::from_iter(
            (0..400).map(|_| pool.allocate(64 << 10, Ok).unwrap()),
        ));
        assert!(pool.usage().reserved <= 5 << 20);
    }
}
