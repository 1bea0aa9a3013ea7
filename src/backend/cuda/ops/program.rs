//! Compiles a program to one kernel, and launches groups of its calls.

use std::ptr;
use std::sync::Arc;

use super::route::Route;
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::generator::{Geometry, Target, generate};
use crate::backend::cuda::kernels::generated::{EntryHead, Port};
use crate::backend::cuda::kernels::program_cache::Module;
use crate::backend::cuda::launch::{Context, Group};
use crate::backend::interface::{Compiled, Cost, Plan, load};
use crate::ir::program::linkage::{DATA, HOST, Ports};
use crate::ir::program::{Code, Shape};
use crate::ir::{Call, Delivery, Opcode, Space};

/// The most work in one item, and in all, of a short call and of a grouped one.
const SHORT_WORK: (u64, u64) = (1 << 20, 1 << 30);
const GROUPED_WORK: (u64, u64) = (1 << 25, 1 << 35);
/// The most items of a call that shares a launch. A launch has as many blocks for each call as for its largest.
const SHARED_ITEMS: u32 = 1024;
/// The most blocks for each multiprocessor. Each then takes several items, and loads the data once for them.
const BLOCKS: u32 = 32;
/// The most bytes of device memory that a launch takes for what its loops must keep.
const SPILL_BYTES: usize = 256 << 20;

struct Executable {
    module: Arc<Module>,
    geometry: Geometry,
    results: Vec<Shape>,
    arguments: Vec<Shape>,
}

/// Answers [`Backend::compile`](crate::backend::interface::Backend::compile).
pub(crate) fn compile(
    context: &'static Context,
    code: Code,
    captured: &[Vec<u8>],
) -> Result<Compiled> {
    let target = Target {
        architecture: context.kernels.architecture,
        shared_limit: context.kernels.shared_limit as usize,
    };
    let kernel = match generate(&code, captured, target) {
        Ok(kernel) => kernel,
        Err(reason) => return Ok(Compiled::Unsuited(reason)),
    };
    let (_permit, geometry) = (context.enter()?, kernel.geometry);
    let shared = geometry.shared_bytes(geometry.threads);
    let executable = Executable {
        module: context
            .programs
            .load(&context.kernels, &kernel.source, shared, true)?,
        geometry,
        results: code.results,
        arguments: code.arguments,
    };
    Ok(Compiled::Fused {
        executable: Arc::new(executable),
        data: kernel.data,
        source: Some(kernel.source),
        method: geometry.to_string(),
    })
}

#[inline]
pub(super) fn route(call: &Call) -> Route {
    let program: &Executable = call.attached();
    let is_within = |(each, all): (u64, u64)| call.work() <= each && call.total_work() <= all;
    let cost = match () {
        // A short call takes no device scratch.
        () if is_within(SHORT_WORK) && program.geometry.spill_bytes == 0 => Cost::Short,
        () if is_within(GROUPED_WORK) => Cost::Grouped,
        () => Cost::Solo,
    };
    Route::Generated(Plan {
        cost,
        key: program.module.id % (1 << 48),
        inlines_download: matches!(call.opcode, Opcode::Program(Delivery::Device { .. })),
        load: load(call.total_work(), 16 * SHORT_WORK.1),
    })
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch).
pub(super) unsafe fn run(group: &mut Group<'_>, calls: &[Call]) -> Result<()> {
    let geometry = calls[0].attached::<Executable>().geometry;
    let most = match geometry.spill_bytes {
        0 => usize::MAX,
        bytes => (SPILL_BYTES / (bytes * geometry.items(geometry.threads) as usize)).max(1),
    };
    // Calls of very different sizes get launches of their own.
    let class = |call: &Call| (call.count > 1, call.count > SHARED_ITEMS);
    let mut sorted = Vec::from_iter(calls);
    sorted.sort_by_key(|call| class(call));
    let mut spill = (0, 0);
    for alike in sorted.chunk_by(|x, y| class(x) == class(y) && x.count <= SHARED_ITEMS) {
        for calls in alike.chunks(most.min(u16::MAX.into())) {
            // SAFETY: the caller's promise.
            unsafe { launch(group, calls, most / calls.len(), &mut spill) }?;
        }
    }
    Ok(())
}

/// Launches calls that share a kernel, with at most so many blocks for each. `spill` is the address and the size
/// of the device memory that earlier launches on this stream have taken.
///
/// # Safety
///
/// As for [`run`].
unsafe fn launch(
    group: &mut Group<'_>,
    calls: &[&Call],
    most: usize,
    spill: &mut (u64, usize),
) -> Result<()> {
    let program: &Executable = calls[0].attached();
    let (geometry, multiprocessors) = (program.geometry, group.context.multiprocessors);
    let (largest, total) = (calls.iter()).fold((0, 0), |(largest, total), call| {
        (call.count.max(largest), call.count + total)
    });
    // Few items spread over the multiprocessors, in blocks that are as small as can be.
    let wanted = largest
        .min(total.div_ceil(multiprocessors))
        .saturating_mul(geometry.item_threads);
    let threads = wanted.min(geometry.threads).next_multiple_of(32);
    let needed = largest.div_ceil(geometry.items(threads));
    let turns =
        needed.div_ceil((BLOCKS * multiprocessors).min(most.try_into().unwrap_or(u32::MAX)));
    let blocks = needed.div_ceil(turns);
    let bytes = geometry.spill_bytes * (blocks * geometry.items(threads)) as usize * calls.len();
    if bytes > spill.1 {
        *spill = (group.scratch.take(Space::Device, bytes)?, bytes);
    }

    // The kernel's parameter is two addresses and the first entry. The table has all entries.
    let ports = program.results.len() + program.arguments.len();
    let entry_bytes = size_of::<EntryHead>() + ports * size_of::<Port>();
    let mut parameter = vec![0_u64; 2 + entry_bytes / 8];
    parameter[1] = spill.0;
    let mut entry = parameter[2..].as_mut_ptr().cast::<EntryHead>();
    // The device cannot reach a record on the heap, so a copy of each such goes before the table.
    let record_bytes = |call: &Call| match call.args[HOST] {
        view if view.space == Space::Heap => view.span(call.count),
        _ => 0,
    };
    let records: usize = calls.iter().copied().map(record_bytes).sum();
    let table = if calls.len() > 1 {
        calls.len() * entry_bytes
    } else {
        0
    };
    let mut copy = match records + table {
        0 => 0,
        bytes => group.scratch.take(Space::Pinned, bytes)?,
    };
    if table > 0 {
        parameter[0] = copy + records as u64;
        entry = parameter[0] as *mut EntryHead;
    }
    // SAFETY: the caller's promise. The entries and the copies of the records have their room in memory that is
    // this launch's own, and the kernel's parameter is as `program.cuh` declares it.
    unsafe {
        for call in calls {
            let mut host = call.args[HOST].address;
            if record_bytes(call) > 0 {
                ptr::copy_nonoverlapping(host as *const u8, copy as *mut u8, record_bytes(call));
                (host, copy) = (copy, copy + record_bytes(call) as u64);
            }
            // Programs that share a kernel may differ in the arguments that it does not read.
            let own: &Executable = call.attached();
            let Ports { views, status } = Ports::of(&own.results, &own.arguments, call, host);
            entry.write(EntryHead {
                data: call.args[DATA].address,
                download: call.download,
                status: status.0,
                status_stride: status.1,
                count: call.count,
            });
            for (index, view) in views.iter().enumerate() {
                let (down, across) = view.steps();
                entry.add(1).cast::<Port>().add(index).write(Port {
                    first: view.address,
                    down: down as u32,
                    across: across as u32,
                    stride: view.stride.into(),
                });
            }
            entry = entry.byte_add(entry_bytes);
        }
        group.launches += 1;
        let (mut parameters, shared) = (
            [parameter.as_mut_ptr().cast()],
            geometry.shared_bytes(threads),
        );
        call! { cuLaunchKernel(
            program.module.function.0, blocks, 1, calls.len() as u32, threads, 1, 1, shared, group.stream.0,
            parameters.as_mut_ptr(), ptr::null_mut(),
        ) }
    }
}
