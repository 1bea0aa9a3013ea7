//! Launches a script's own kernel, as one block, a cluster or a cooperative grid.
//!
//! The blocks depend only on the script and the GPU, so the bits do too.

use std::ptr;
use std::sync::Arc;

use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::generator::{ScriptKernel, Word};
use crate::backend::cuda::kernels::program_cache::Module;
use crate::backend::cuda::kernels::script::{
    BASIS_BATCH, SCRIPT_THREADS, SLOTS_AFTER, SMALL_SWEEP, ScriptLaunch,
};
use crate::backend::cuda::kernels::sparse::{
    CLUSTER_BLOCKS, COPIES, MAX_GRID_BLOCKS, SLOT_BYTES, Span,
};
use crate::backend::cuda::launch::Group;
use crate::ir::script::Script;
use crate::ir::{Call, Space};

/// The most threads' work in a script that a cluster takes. Its barriers are quicker than a grid's.
const CLUSTER_WORK: u32 = 2 * CLUSTER_BLOCKS * SCRIPT_THREADS;

struct Prepared {
    kernel: ScriptKernel,
    module: Arc<Module>,
    span: Span,
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    // SAFETY: the caller's promise.
    group.each(calls, |group, call| unsafe { run_one(group, call) })
}

fn prepare(group: &Group<'_>, kernel: ScriptKernel) -> Result<Prepared> {
    let context = group.context;
    let load = |span| {
        (context.programs)
            .load(&context.kernels, &kernel.source(span), u32::MAX, true)
            .map(|module| (module, span))
    };
    let (mut module, mut span) = load(match kernel.threads {
        work if work <= SMALL_SWEEP.into() => Span::Block,
        work if work <= CLUSTER_WORK.into()
            && context.kernels.has_cluster_messages
            && context.clusters.may_fit() =>
        {
            Span::Cluster
        }
        _ => Span::Grid,
    })?;
    if span == Span::Cluster
        && group.lacks_room(
            module.function,
            CLUSTER_BLOCKS,
            (
                SCRIPT_THREADS,
                size_of::<u64>() as u32 * kernel.table.len() as u32,
            ),
        )
    {
        (module, span) = load(Span::Grid)?;
    }
    Ok(Prepared {
        kernel,
        module,
        span,
    })
}

/// # Safety
///
/// As for [`run`].
unsafe fn run_one(group: &mut Group<'_>, call: &Call) -> Result<()> {
    let (script, context) = (Script::of(call), group.context);
    if script.prepared.get().is_none() {
        _ = script.prepared.set(Box::new(prepare(
            group,
            ScriptKernel::new(script, call.dtype),
        )?));
    }
    let prepared = script.prepared.get().and_then(|any| any.downcast_ref());
    let Prepared {
        kernel,
        module,
        span,
    } = prepared.expect("a script runs on one device");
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
    loop {
        let blocks = match span {
            Span::Block => 1,
            Span::Cluster => CLUSTER_BLOCKS,
            Span::Grid => kernel
                .threads
                .div_ceil(SCRIPT_THREADS.into())
                .min(context.grids.blocks().min(MAX_GRID_BLOCKS).into())
                as u32,
        };
        if kernel.orthogonalizes {
            let bytes = (2 * BASIS_BATCH * blocks) as usize * size_of::<[f64; 2]>();
            launch.partials = group.scratch.take(Space::Device, bytes)?;
        }
        if *span == Span::Grid {
            launch.slots =
                group.zeros((4 * SLOTS_AFTER + COPIES * blocks * SLOT_BYTES / 4) as usize)?;
        }
        let (block, mut parameters) = (
            (SCRIPT_THREADS, size_of_val(&*words) as u32),
            [(&raw mut launch).cast()],
        );
        // SAFETY: the caller's promise. The parameter and the table are as `script_kernel.cuh` states, and the call
        // keeps the module.
        unsafe {
            if blocks == 1 || *span == Span::Cluster {
                group.launches += 1;
                return call! { cuLaunchKernel(
                    module.function.0, 1, blocks, 1, block.0, 1, 1, block.1, group.stream.0, parameters.as_mut_ptr(), ptr::null_mut(),
                ) };
            }
            // After a refusal, the grid is smaller.
            if group.run_grid(module.function, blocks, block, &mut parameters)? {
                return Ok(());
            }
        }
    }
}
