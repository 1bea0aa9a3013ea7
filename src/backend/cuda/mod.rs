//! The CUDA back end. All of the crate's foreign calls are in this folder.

pub(super) mod driver;
pub(super) mod kernels;
pub(super) mod launch;
mod ops;
mod queue;
mod user;
pub(super) mod vendor;

use std::sync::Arc;

use self::launch::allocator::Allocator;
use self::launch::context::Card;
use self::queue::{CudaQueue, RunProcedure};
use super::interface::{Backend, Info, Plan, Queue};
use crate::Result;
use crate::ir::{Call, Space};
pub(crate) use driver::exit::guard_exit_from_this_thread;
pub(crate) use launch::group::Group;
pub(crate) use user::Modules;

struct Cuda {
    info: Info,
    card: &'static Card,
    allocator: Allocator,
    run_procedure: RunProcedure,
}

/// How many GPUs the driver shows. Without a driver, none.
pub(crate) fn gpu_count() -> usize {
    driver::start().map_or(0, |driver| driver.cards)
}

/// Opens a GPU. Without `pools`, it allocates as a card that has no memory pools does.
pub(crate) fn open(
    ordinal: usize,
    pools: bool,
    run_procedure: RunProcedure,
) -> Result<Arc<dyn Backend>> {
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
        run_procedure,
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
        Ok(Box::new(CudaQueue::new(
            self.card,
            urgent,
            self.run_procedure,
        )?))
    }
}
