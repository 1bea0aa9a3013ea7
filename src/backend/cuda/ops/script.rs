//! Launches a script's own kernel, as one block or as a cooperative grid.
//!
//! The blocks depend only on the script and the GPU, so the bits do too.

use std::ptr;
use std::sync::Arc;

use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::generator::{ScriptKernel, Word};
use crate::backend::cuda::kernels::program_cache::Module;
use crate::backend::cuda::kernels::script::{
    BASIS_BATCH, SCRIPT_THREADS, SMALL_SWEEP, ScriptLaunch,
};
use crate::backend::cuda::kernels::sparse::{COPIES, MAX_GRID_BLOCKS, SLOT_BYTES};
use crate::backend::cuda::launch::Group;
use crate::ir::script::Script;
use crate::ir::{Call, Space};

struct Prepared {
    kernel: ScriptKernel,
    module: Arc<Module>,
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise.
    group.each(calls, |group, call| unsafe { run_one(group, call) })
}

/// # Safety
///
/// As for [`run`].
unsafe fn run_one(group: &mut Group<'_>, call: &Call) -> Result<()> {
    let (script, context) = (Script::of(call), group.context);
    if script.prepared.get().is_none() {
        let kernel = ScriptKernel::new(script, call.dtype);
        let source = kernel.source(kernel.threads > SMALL_SWEEP.into());
        let module = context
            .programs
            .load(&context.kernels, &source, u32::MAX, true)?;
        _ = script.prepared.set(Box::new(Prepared { kernel, module }));
    }
    let prepared = script.prepared.get().and_then(|any| any.downcast_ref());
    let Prepared { kernel, module } = prepared.expect("a script runs on one device");
    let words = Vec::from_iter(kernel.table.iter().map(|word| match *word {
        Word::Bits(bits) => bits,
        Word::Address(operand) => call.args[operand].address,
        Word::Step(operand) => call.args[operand].ld.into(),
    }));
    let mut launch = ScriptLaunch {
        table: group.publish(&words)?,
        state: call.args[0].address,
        words: words.len() as u32,
        expected: call.constants[0].re as u32,
        ..ScriptLaunch::default()
    };
    let is_grid = kernel.threads > SMALL_SWEEP.into();
    loop {
        let wanted = if is_grid {
            kernel.threads.div_ceil(SCRIPT_THREADS.into())
        } else {
            1
        };
        let blocks = wanted.min(context.grids.blocks().min(MAX_GRID_BLOCKS).into()) as u32;
        if kernel.orthogonalizes {
            let bytes = (2 * BASIS_BATCH * blocks) as usize * size_of::<[f64; 2]>();
            launch.partials = group.scratch.take(Space::Device, bytes)?;
        }
        if is_grid {
            launch.slots = group.zeros((COPIES * blocks * SLOT_BYTES / 4) as usize)?;
        }
        let (block, mut parameters) = (
            (SCRIPT_THREADS, size_of_val(&*words) as u32),
            [(&raw mut launch).cast()],
        );
        // SAFETY: the caller's promise. The parameter and the table are as `script_kernel.cuh` states, and the call keeps the module.
        unsafe {
            if blocks == 1 {
                group.launches += 1;
                return call! { cuLaunchKernel(
                    module.function.0, 1, 1, 1, block.0, 1, 1, block.1, group.stream.0, parameters.as_mut_ptr(), ptr::null_mut(),
                ) };
            }
            // After a refusal, the grid is smaller.
            if group.run_grid(module.function, blocks, block, &mut parameters)? {
                return Ok(());
            }
        }
    }
}
