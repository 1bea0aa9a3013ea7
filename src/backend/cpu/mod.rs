//! The CPU back end: faer on worker threads.
//!
//! A launch does its work before it returns. The runtime gives every queue a thread, which makes
//! this back end as asynchronous as a GPU to its users.

mod aggregation;
mod alone;
mod cg;
mod csr;
mod determinant;
mod dispatch;
mod eigen;
mod elementwise;
mod elimination;
mod entries;
mod estimate;
mod factor;
mod fft;
mod formula;
mod householder;
mod indexed;
mod lanes;
mod noise;
mod power;
mod product;
mod qr;
mod reduce;
mod scaling;
mod script;
mod sparse;
mod svd;
mod symbolic;
mod triangular;
mod views;
mod workers;

use std::alloc::{self, Layout};
use std::sync::Arc;

use super::interface::{Backend, Budget, Compiled, Cost, Event, Info, Plan, Queue, Scratch, load};
use crate::Result;
use crate::base::host_memory;
use crate::ir::program::Code;
use crate::ir::{Call, Delivery, Opcode, Space};
pub(crate) use alone::Alone;
pub(crate) use workers::Workers;

/// The most [work](Call::work) in a short call: a Cholesky factorization of order 128 is one.
const SHORT_WORK: u64 = 1 << 20;
/// The most work in a grouped call: a Cholesky factorization of order 512 is one.
const GROUPED_WORK: u64 = 1 << 25;

/// Runs a call of [`Opcode::Procedure`], under the promises of [`Queue::launch`].
type RunProcedure = unsafe fn(&Call, &Workers, &dyn Budget) -> Result<()>;

pub(crate) struct Cpu {
    run_procedure: RunProcedure,
    info: Info,
    workers: Arc<Workers>,
}

impl Cpu {
    pub fn new(run_procedure: RunProcedure) -> Self {
        let workers = Arc::new(Workers::new());
        let plural = if workers.threads() == 1 { "" } else { "s" };
        let info = Info {
            name: format!("cpu ({} thread{plural})", workers.threads()),
            ordinal: None,
            asynchronous: false,
            capacity: host_memory::total(),
            cache_limit: 256 << 20,
        };
        Self {
            run_procedure,
            info,
            workers,
        }
    }
}

const ALIGN: usize = 256;

/// Room to align a block, and to keep its allocation's address just before it. With no more than
/// the system's own alignment, zeroed memory is `calloc`'s, whose pages are not touched until used.
fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(ALIGN)?, align_of::<usize>()).ok()
}

impl Backend for Cpu {
    fn info(&self) -> &Info {
        &self.info
    }

    fn plan(&self, call: &Call) -> Plan {
        let work = workers::cost(call);
        let cost = match work {
            _ if call.opcode == Opcode::Procedure => Cost::Solo,
            // So that a refusal of its temporaries fails no other call.
            _ if self.workers.large_temporaries(call).is_some() => Cost::Solo,
            work if work <= SHORT_WORK && !fft::must_plan(call) => Cost::Short,
            work if work <= GROUPED_WORK => Cost::Grouped,
            _ => Cost::Solo,
        };
        // The workers take calls of any kind side by side.
        let key = cost as u64;
        let inlines_download = cost == Cost::Short
            && matches!(
                call.opcode,
                Opcode::Solve(_)
                    | Opcode::LeastSquares { .. }
                    | Opcode::Product(_)
                    | Opcode::Combine(_)
                    | Opcode::Program(Delivery::Device { .. })
            );
        let load = load(work / self.workers.threads() as u64, 4 * SHORT_WORK);
        Plan {
            cost,
            key,
            inlines_download,
            load,
        }
    }

    fn compile(&self, code: Code, captured: &[Vec<u8>]) -> Result<Compiled> {
        Ok(lanes::compile(code, captured))
    }

    fn allocate(&self, _space: Space, bytes: usize) -> Result<u64> {
        host_memory::check(bytes)?;
        // Zeroed, so that a triangle which nothing has written is still initialised memory.
        // SAFETY: the layout's size is not zero.
        match layout(bytes).map(|layout| unsafe { alloc::alloc_zeroed(layout) }) {
            Some(pointer) if !pointer.is_null() => {
                let address = (pointer as usize + 1).next_multiple_of(ALIGN);
                // SAFETY: the block starts between one word and `ALIGN` bytes into the allocation.
                unsafe { (address as *mut usize).sub(1).write(pointer as usize) };
                Ok(address as u64)
            }
            _ => Err(host_memory::refused(bytes)),
        }
    }

    unsafe fn free(&self, _space: Space, address: u64, bytes: usize) {
        if let Some(layout) = layout(bytes) {
            // SAFETY: the caller passes what `allocate` returned for this layout.
            unsafe { alloc::dealloc((address as *const usize).sub(1).read() as *mut u8, layout) };
            host_memory::note_free();
        }
    }

    fn free_bytes(&self) -> usize {
        host_memory::free()
    }

    fn queue(&self, _urgent: bool) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CpuQueue {
            workers: Arc::clone(&self.workers),
            run_procedure: self.run_procedure,
        }))
    }
}

struct CpuQueue {
    workers: Arc<Workers>,
    run_procedure: RunProcedure,
}

impl Queue for CpuQueue {
    unsafe fn launch(&mut self, calls: &[Call], scratch: &mut dyn Scratch) -> Result<u64> {
        let (workers, budget) = (&*self.workers, scratch.budget());
        // SAFETY: the caller's promises about `calls` are those that either needs.
        let outcome = unsafe {
            match calls {
                [call] if call.opcode == Opcode::Procedure => {
                    (self.run_procedure)(call, workers, budget)
                }
                _ => workers.run(calls, budget),
            }
        };
        outcome.map(|()| 1)
    }

    fn record(&mut self) -> Result<Box<dyn Event>> {
        Ok(Box::new(Done))
    }
}

struct Done;

impl Event for Done {
    fn is_complete(&self) -> Result<bool> {
        Ok(true)
    }
}
