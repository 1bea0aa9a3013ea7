//! The CUDA back end. All of the crate's foreign calls are in this folder.

mod card;
mod clusters;
mod cooperative;
pub(super) mod direct;
mod driver;
mod exit;
mod fan;
mod group;
mod kernels;
mod libraries;
mod memory;
mod ops;
mod queue;
mod refusals;
mod staging;
mod toolkit;
mod user;
mod vendor;

use std::sync::Arc;

use self::card::Card;
pub(crate) use self::exit::guard_exit_from_this_thread;
pub(crate) use self::group::Group;
use self::memory::Allocator;
use self::queue::CudaQueue;
pub(crate) use self::user::Modules;
use super::{Backend, Call, Info, Plan, Queue, Space};
use crate::Result;

struct Cuda {
    info: Info,
    card: &'static Card,
    allocator: Allocator,
}

/// How many GPUs the driver shows. Without a driver, none.
pub(crate) fn gpu_count() -> usize {
    driver::start().map_or(0, |driver| driver.cards)
}

/// Opens a GPU. The first time, this takes most of a second.
pub(crate) fn open_gpu(ordinal: usize) -> Result<Arc<dyn Backend>> {
    open(ordinal, true)
}

/// As [`open_gpu`]. Without `pools`, allocates as on a card that has no memory pools.
pub(super) fn open(ordinal: usize, pools: bool) -> Result<Arc<dyn Backend>> {
    let card = Card::get(ordinal)?;
    let info = Info {
        name: format!("cuda:{ordinal} ({})", card.name),
        ordinal: Some(ordinal),
        asynchronous: true,
        capacity: card.memory,
        cache_limit: card.memory / 8,
    };
    let allocator = Allocator::new(card, pools && card.has_pools)?;
    Ok(Arc::new(Cuda {
        info,
        card,
        allocator,
    }))
}

impl Backend for Cuda {
    fn info(&self) -> &Info {
        &self.info
    }

    fn plan(&self, call: &Call) -> Plan {
        ops::plan(self.card, call)
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<u64> {
        self.allocator.allocate(space, bytes)
    }

    unsafe fn free(&self, space: Space, address: u64, _bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.allocator.free(space, address) }
    }

    unsafe fn register(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.allocator.register(address, bytes) }
    }

    unsafe fn unregister(&self, address: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.allocator.unregister(address) }
    }

    fn free_bytes(&self) -> usize {
        self.allocator.free_bytes()
    }

    fn trim(&self) {
        self.allocator.trim();
    }

    fn queue(&self, urgent: bool) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaQueue::new(self.card, urgent)?))
    }
}
