//! A GPU as a [`Backend`].

use std::sync::Arc;

use super::launch::allocator::Allocator;
use super::launch::context::Context;
use super::queue::{CudaQueue, RunProcedure};
use super::{driver, ops};
use crate::Result;
use crate::backend::interface::{Backend, Compiled, Info, Plan, Queue};
use crate::ir::program::Code;
use crate::ir::{Call, Space};

struct Cuda {
    info: Info,
    context: &'static Context,
    allocator: Allocator,
    run_procedure: RunProcedure,
}

/// How many GPUs the driver shows. Without a driver, none.
pub(crate) fn gpu_count() -> usize {
    driver::start().map_or(0, |driver| driver.gpus)
}

/// Opens a GPU. Without `pools`, it allocates as a GPU that has no memory pools does.
pub(crate) fn open(
    ordinal: usize,
    pools: bool,
    run_procedure: RunProcedure,
) -> Result<Arc<dyn Backend>> {
    let context = Context::get(ordinal)?;
    let info = Info {
        name: format!("cuda:{ordinal} ({})", context.name),
        ordinal: Some(ordinal),
        asynchronous: true,
        capacity: context.memory,
        cache_limit: context.memory / 8,
    };
    let allocator = Allocator::new(context, pools && context.has_pools)?;
    Ok(Arc::new(Cuda {
        info,
        context,
        allocator,
        run_procedure,
    }))
}

impl Backend for Cuda {
    fn info(&self) -> &Info {
        &self.info
    }

    fn plan(&self, call: &Call) -> Plan {
        ops::plan(self.context, call)
    }

    fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled> {
        ops::compile(self.context, code, captured)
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
            self.context,
            urgent,
            self.run_procedure,
        )?))
    }
}
