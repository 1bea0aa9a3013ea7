//! The launch of one group: what its operation's module has to work with.

use std::sync::Arc;
use std::{mem, ptr, slice};

use cudarc::driver::sys;

use super::context::Context;
use super::copiers::Copiers;
use super::streams::{ReductionScratch, StreamState};
use crate::backend::cuda::bindings::Handles;
use crate::backend::cuda::bindings::dense::Handle;
use crate::backend::cuda::driver::{Raw, call};
use crate::backend::cuda::kernels::helpers::COPY;
use crate::backend::cuda::kernels::program_cache::Module;
use crate::backend::cuda::kernels::{Helper, Item, Kernel, Launch};
use crate::backend::interface::{Refusals, Scratch};
use crate::base::scalar::Dtype;
use crate::ir::{Call, Report, STATUS, Space, View};
use crate::{Error, ErrorKind, Result};

/// The most items of a batch that are handed on as one group.
const EXPANSION: u32 = 4096;

/// Whether an error may be due to one call, or to what is grouped with it. A library may also refuse
/// a shape.
pub(crate) fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Shape)
}

/// The stream and the memory with which a group of calls is launched, on a thread that has entered the context.
pub(crate) struct Group<'a> {
    pub(crate) context: &'static Context,
    pub(crate) stream: Raw<sys::CUstream_st>,
    pub(crate) handles: &'a mut Handles,
    pub(crate) reduction_scratch: ReductionScratch,
    pub(crate) scratch: &'a mut dyn Scratch,
    /// The launches so far. All work that changes an operand is counted, no later than when that is put on
    /// the stream.
    pub(crate) launches: u64,
    pub(crate) refused: Refusals,
    /// The kernels that must stay loaded until the launches are done, and that no call keeps.
    pub(crate) modules: Vec<Arc<Module>>,
    pub(crate) copiers: Option<&'a Copiers>,
    is_urgent: bool,
}

impl<'a> Group<'a> {
    pub(crate) fn new(
        context: &'static Context,
        state: &'a mut StreamState,
        scratch: &'a mut dyn Scratch,
    ) -> Self {
        Self {
            context,
            stream: state.stream,
            handles: &mut state.handles,
            reduction_scratch: state.reduction_scratch,
            scratch,
            launches: 0,
            refused: Refusals::default(),
            modules: Vec::new(),
            copiers: None,
            is_urgent: state.urgent,
        }
    }

    pub(crate) fn blas(&mut self) -> Result<Handle> {
        self.handles.blas(self.stream)
    }

    pub(crate) fn solver(&mut self) -> Result<[Handle; 3]> {
        self.handles.solver(self.stream)
    }

    /// Refuses a call if its `outcome` is such an error, and passes on any other.
    pub(crate) fn settle(&mut self, call: &Call, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if is_refusal(&error) => _ = self.refused.insert(call.report, error),
            other => other?,
        }
        Ok(())
    }

    /// Passes `run` each call in turn, and goes on after one is refused.
    pub(crate) fn each(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Self, &Call) -> Result<()>,
    ) -> Result<()> {
        calls.iter().try_for_each(|call| {
            let outcome = run(self, call);
            self.settle(call, outcome)
        })
    }

    /// The address of so many new integers, each zero.
    pub(crate) fn zeros(&mut self, count: usize) -> Result<u64> {
        let address = self.scratch.take(Space::Device, 4 * count)?;
        // SAFETY: the scratch has so many words.
        unsafe { call!(cuMemsetD32Async(address, 0, count, self.stream.0)) }.map(|()| address)
    }

    /// Puts `values` where the device can read them, and gives their address.
    pub(crate) fn publish<T: Copy>(&mut self, values: &[T]) -> Result<u64> {
        let address = self.scratch.take(Space::Pinned, size_of_val(values))?;
        // SAFETY: the block is new host memory of this size, aligned to at least 32 bytes.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
        Ok(address)
    }

    #[inline]
    fn count_launch(&mut self, kernel: Kernel) {
        debug_assert!(
            !self.is_urgent || self.context.kernels.is_loaded(kernel),
            "a route is short only when all its kernels are loaded"
        );
        self.launches += 1;
    }

    /// Runs `kernel` over `items`, if there are any. Those that report to a refused call are left out.
    ///
    /// # Safety
    ///
    /// The items are as the kernel's source states, and what they point to outlives the launch.
    pub(crate) unsafe fn run(&mut self, kernel: Kernel, items: &[Item]) -> Result<()> {
        let remaining: Vec<Item>;
        let items = if self.refused.is_empty() {
            items
        } else {
            let remains = |item: &&Item| !self.refused.contains_key(&item.report);
            remaining = items.iter().filter(remains).copied().collect();
            &remaining
        };
        // SAFETY: the caller's promise.
        unsafe { self.run_each(kernel, items.iter().copied()) }
    }

    /// As [`run`](Self::run), for items that are made straight into the launch's table.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub(crate) unsafe fn run_each(
        &mut self,
        kernel: Kernel,
        mut items: impl ExactSizeIterator<Item = Item>,
    ) -> Result<()> {
        let (room, mut launch) = (items.len(), Launch::default());
        if room > 1 {
            launch.table = match self.scratch.take(Space::Pinned, room * size_of::<Item>()) {
                // SAFETY: the caller's promise. A lone item needs no table.
                Err(error) if is_refusal(&error) => unsafe {
                    return items.try_for_each(|item| self.run(kernel, &[item]));
                },
                table => table?,
            };
        }
        let table = match launch.table {
            0 => &raw mut launch.first,
            address => address as *mut Item,
        };
        for item in items.take(room) {
            // SAFETY: the table is aligned host memory for `room` items, which nothing else has.
            unsafe { table.add(launch.count as usize).write(item) };
            launch.count += 1;
        }
        if launch.count == 0 {
            return Ok(());
        }
        self.count_launch(kernel);
        // SAFETY: the caller's promise, and so many items have been written.
        unsafe {
            let items = slice::from_raw_parts(table, launch.count as usize);
            (self.context.kernels).launch(kernel, self.stream, &launch, items)
        }
    }

    /// Runs `kernel` over the items of a launch that has no table.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), for each of them.
    pub(crate) unsafe fn run_strided(&mut self, kernel: Kernel, launch: &Launch) -> Result<()> {
        self.count_launch(kernel);
        // SAFETY: the caller's promise.
        unsafe { (self.context.kernels).launch(kernel, self.stream, launch, &[launch.first]) }
    }

    /// Runs `kernel` over a group: in one launch, or in one for each batch.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::interface::Queue::launch). `item` describes a call as the
    /// kernel's source states, with the operands in the call's order.
    pub(crate) unsafe fn run_calls(
        &mut self,
        kernel: Kernel,
        calls: &[Call],
        item: impl Fn(&Call) -> Item,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and a group has only batches or none.
        unsafe {
            if calls[0].is_batch() {
                let mut launches = calls.iter().map(|call| Launch::strided(call, item(call)));
                launches.try_for_each(|launch| self.run_strided(kernel, &launch))
            } else {
                self.run_each(kernel, calls.iter().map(item))
            }
        }
    }

    /// Passes `run` a group that has no batches: `calls` itself, or else their items, some at a
    /// time. Those have whole reports, whose codes then go to the batches' statuses. A batch is refused
    /// if one of its items is.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::interface::Queue::launch), which then holds for what `run`
    /// gets. `run` keeps no scratch from one call to the next.
    pub(crate) unsafe fn itemize(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Self, &[Call]) -> Result<()>,
    ) -> Result<()> {
        if !calls[0].is_batch() {
            return run(self, calls);
        }
        const WORDS: u32 = size_of::<Report>() as u32 / 4;
        self.each(calls, |group, batch| {
            let reports = group.zeros(WORDS as usize * batch.count as usize)?;
            let item = |index| batch.item(index, reports + 4 * u64::from(WORDS) * u64::from(index));
            let kept = group.scratch.taken();
            for first in (0..batch.count).step_by(EXPANSION as usize) {
                if first > 0 {
                    group.context.record(group.stream)?.wait()?;
                    // SAFETY: only the items before took the later blocks, and their work is done.
                    unsafe { group.scratch.give_back(kept) };
                }
                let indices = first..batch.count.min(first + EXPANSION);
                let batches = mem::take(&mut group.refused);
                let outcome = run(group, &indices.map(item).collect::<Vec<_>>());
                let items = mem::replace(&mut group.refused, batches);
                outcome.and(items.into_values().next().map_or(Ok(()), Err))?;
            }
            if batch.has_status {
                let row = |address, ld| View {
                    address,
                    ld,
                    ..View::packed::<u32>(1, batch.count)
                };
                let views = [row(batch.args[STATUS].address, 1), row(reports, WORDS)];
                // SAFETY: each report begins with its code, and the status has room for them all.
                unsafe {
                    group.run(
                        Helper::Map.kernel(Dtype::F32),
                        &[Item::new(&views, COPY, 0)],
                    )
                }?;
            }
            Ok(())
        })
    }
}
