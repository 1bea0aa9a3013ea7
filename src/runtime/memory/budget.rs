//! A device's pools, and the limit on what they hold together with the memory that is charged to it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::deferred_drop;
use super::pool::{Block, Pool, Usage};
use crate::backend::interface::{Backend, Charge};
use crate::base::locks::Mutex;
use crate::ir::Space;
use crate::{Error, ErrorKind, Result};

/// The most memory that each pool but the device's caches, and the most that results may pin.
pub(crate) const PINNED_LIMIT: usize = 256 << 20;

pub(crate) struct Pools {
    /// The back end comes before the pools, so that their deferred drop, and no user's thread, ends it.
    backend: Arc<dyn Backend>,
    pools: [Arc<Pool>; Space::POOLED.len()],
    /// The bytes of all its [`Charge`]s.
    charged: Arc<AtomicUsize>,
    /// The most bytes that the charges and all but the pinned pool may hold together.
    limit: AtomicUsize,
    /// The most that the pools could hold when the system last refused them memory, or `usize::MAX`.
    /// Other processes may have the rest.
    granted: AtomicUsize,
    /// A lock that is held from a look at the limit until the pool has grown.
    growing: Mutex<()>,
}

impl Pools {
    pub fn new(backend: &Arc<dyn Backend>) -> Self {
        let pool = |space| {
            let limit = match space {
                Space::Device => backend.info().cache_limit,
                _ => PINNED_LIMIT,
            };
            Pool::new(Arc::clone(backend), space, limit)
        };
        Self {
            backend: Arc::clone(backend),
            pools: Space::POOLED.map(pool),
            charged: Arc::default(),
            limit: backend.info().capacity.into(),
            granted: usize::MAX.into(),
            growing: Mutex::default(),
        }
    }

    /// The pool of one of the [pooled](Space::POOLED) spaces.
    #[inline]
    pub fn get(&self, space: Space) -> &Arc<Pool> {
        &self.pools[space as usize]
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// The most that the pools can be expected to hold. Charges do not lessen it, since any of them
    /// may be about to end.
    pub fn capacity(&self) -> usize {
        self.limit().min(self.granted.load(Relaxed))
    }

    /// Changes the limit, and starts emptying the caches if they are past it.
    pub fn set_limit(&self, bytes: usize) {
        let limit = bytes.min(self.backend.info().capacity);
        self.limit.store(limit, Relaxed);
        if self.usage().reserved > limit {
            (self.pools.iter()).for_each(|pool| deferred_drop::defer(pool.shed()));
        }
    }

    /// Fails if a buffer of so many bytes could never be allocated.
    #[inline]
    pub fn check_fit(&self, bytes: usize) -> Result<()> {
        match bytes <= self.limit() {
            true => Ok(()),
            false => Err(self.out_of_memory(bytes, &format!(" more than all of {}", self.whole()))),
        }
    }

    pub fn has_charges(&self) -> bool {
        self.charged.load(Relaxed) > 0
    }

    /// Whether the limit is less than all that the device has.
    fn is_limited(&self) -> bool {
        self.limit() < self.backend.info().capacity
    }

    /// The bytes held by the device, managed and mapped pools, which the memory limit counts.
    fn pooled(&self) -> Usage {
        let counted = &self.pools[..Space::Pinned as usize];
        counted.iter().map(|pool| pool.usage()).sum()
    }

    /// The bytes held by those three pools and by the charges.
    pub fn usage(&self) -> Usage {
        let (mut usage, charged) = (self.pooled(), self.charged.load(Relaxed));
        usage.in_use += charged;
        usage.reserved += charged;
        usage
    }

    /// The bytes that the limit leaves. A charge may be for the host's memory, of which there may be
    /// more than a GPU has. So charges count only under a lower limit: else the system refuses them.
    fn left(&self) -> usize {
        let held = match self.is_limited() {
            true => self.usage(),
            false => self.pooled(),
        };
        self.limit().saturating_sub(held.reserved)
    }

    /// Counts memory from outside the pools. If the limit is near, it tries twice, as
    /// [`allocate`](Self::allocate) does.
    pub fn charge(&self, bytes: usize, wait: impl FnOnce()) -> Result<Charge> {
        let add = || Charge::new(&self.charged, bytes);
        if !self.is_limited() || bytes == 0 {
            return Ok(add());
        }
        let attempt = || {
            let _growing = self.growing.lock();
            (bytes <= self.left()).then(add)
        };
        let again = || {
            (bytes <= self.limit()).then(wait)?;
            self.trim();
            attempt()
        };
        (attempt().or_else(again)).ok_or_else(|| self.lack(bytes, bytes))
    }

    /// A block from a pool. If memory is short, calls `wait`, empties the caches and tries once more.
    pub fn allocate(&self, space: Space, bytes: usize, wait: impl FnOnce()) -> Result<Block> {
        let most = match space {
            Space::Pinned => self.backend.info().capacity,
            _ => self.limit(),
        };
        if bytes > most {
            return Err(self.lack(bytes, bytes));
        }
        match self.grow(space, bytes) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                wait();
                // Emptying the caches would cost other work, and must be able to help.
                if space != Space::Pinned && self.pooled().in_use + bytes > self.limit() {
                    return Err(error);
                }
                self.trim();
                self.grow(space, bytes)
            }
            result => result,
        }
    }

    fn grow(&self, space: Space, bytes: usize) -> Result<Block> {
        let pool = self.get(space);
        if space == Space::Pinned {
            return pool.allocate(bytes, |_| Ok(()));
        }
        let asked = Cell::new(None);
        let block = pool.allocate(bytes, |growth| {
            let growing = self.growing.lock();
            if growth > self.left() {
                return Err(self.lack(bytes, growth));
            }
            asked.set(Some((self.pooled().reserved, growth)));
            // A GPU's own limit is kept by its driver, which no other thread should wait for.
            Ok(self.is_limited().then_some(growing))
        });
        if let Some((held, growth)) = asked.get() {
            match (block.is_ok(), held + growth <= self.granted.load(Relaxed)) {
                (false, true) => self
                    .granted
                    .store(held + self.backend.free_bytes(), Relaxed),
                (true, false) => self.granted.store(usize::MAX, Relaxed),
                _ => {}
            }
        }
        block
    }

    /// Gives all free blocks back to the driver. This may wait for the device.
    pub fn trim(&self) {
        self.pools.iter().for_each(|pool| pool.shed()());
    }

    /// The limit, in words.
    fn whole(&self) -> String {
        match self.limit() {
            limit if limit < self.backend.info().capacity => format!("its limit of {limit}"),
            all => all.to_string(),
        }
    }

    /// The error for `bytes` that need a new `block` of so many, for which there is no room.
    #[cold]
    fn lack(&self, bytes: usize, block: usize) -> Error {
        let (free, whole) = (self.left().min(self.capacity()), self.whole());
        let rounded = match block > bytes {
            true => format!(" which take a block of {block},"),
            false => String::new(),
        };
        self.out_of_memory(bytes, &format!("{rounded} and {free} of {whole} are free"))
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize, why: &str) -> Error {
        let name = &self.backend.info().name;
        let message = format!("out of memory on {name}: {bytes} bytes were asked for,{why}");
        Error::new(ErrorKind::OutOfMemory, message)
    }
}
