//! The launch of one group: what its operation's module has to work with.

use std::{ptr, slice};

use cudarc::driver::sys;

use super::card::{Card, Channel};
use super::driver::{Raw, call};
use super::kernels::helpers::COPY;
use super::kernels::{Helper, Item, Kernel, Launch};
use super::ops::reduce::Tally;
use super::vendor::Handles;
use crate::Result;
use crate::backend::{Call, Report, STATUS, Scratch, Space, View};
use crate::scalar::Dtype;

/// The most items of a batch that are handed on as one group.
const EXPANSION: u32 = 4096;

/// It lives on a thread that has entered the card.
pub(crate) struct Group<'a> {
    pub(super) card: &'static Card,
    pub(super) stream: Raw<sys::CUstream_st>,
    pub(super) handles: &'a mut Handles,
    pub(super) tally: Tally,
    pub(super) scratch: &'a mut dyn Scratch,
    pub(super) launches: u64,
}

impl<'a> Group<'a> {
    pub(super) fn new(
        card: &'static Card,
        channel: &'a mut Channel,
        scratch: &'a mut dyn Scratch,
    ) -> Self {
        Self {
            card,
            stream: channel.stream,
            handles: &mut channel.handles,
            tally: channel.tally,
            scratch,
            launches: 0,
        }
    }

    /// Puts `values` where the device can read them, and gives their address.
    pub(super) fn publish<T: Copy>(&mut self, values: &[T]) -> Result<u64> {
        let address = self.scratch.take(Space::Pinned, size_of_val(values))?;
        // SAFETY: the block is new host memory of this size, aligned to at least 32 bytes.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), address as *mut T, values.len()) };
        Ok(address)
    }

    /// Runs `kernel` over `items`, if there are any.
    ///
    /// # Safety
    ///
    /// The items are as the kernel's source states, and what they point to outlives the launch.
    pub(super) unsafe fn run(&mut self, kernel: Kernel, items: &[Item]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.run_each(kernel, items.iter().copied()) }
    }

    /// As [`run`](Self::run), for items that are made straight into the launch's table.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub(super) unsafe fn run_each(
        &mut self,
        kernel: Kernel,
        items: impl ExactSizeIterator<Item = Item>,
    ) -> Result<()> {
        let (room, mut launch) = (items.len(), Launch::default());
        if room > 1 {
            launch.table = self.scratch.take(Space::Pinned, room * size_of::<Item>())?;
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
        self.launches += 1;
        // SAFETY: the caller's promise, and so many items have been written.
        unsafe {
            let items = slice::from_raw_parts(table, launch.count as usize);
            (self.card.kernels).launch(kernel, self.stream, &launch, items)
        }
    }

    /// Runs `kernel` over the items of a launch that has no table.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), for each of them.
    pub(super) unsafe fn run_strided(&mut self, kernel: Kernel, launch: &Launch) -> Result<()> {
        self.launches += 1;
        // SAFETY: the caller's promise.
        unsafe { (self.card.kernels).launch(kernel, self.stream, launch, &[launch.first]) }
    }

    /// Runs `kernel` over a group: in one launch, or in one for each batch.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::Queue::launch). `item` describes a call as the
    /// kernel's source states, with the operands in the call's order.
    pub(super) unsafe fn run_calls(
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
    /// time. Those have whole reports, whose codes then go to the batches' statuses.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::backend::Queue::launch), which then holds for what `run` gets.
    /// `run` keeps no scratch from one call to the next.
    pub(super) unsafe fn itemize(
        &mut self,
        calls: &[Call],
        mut run: impl FnMut(&mut Self, &[Call]) -> Result<()>,
    ) -> Result<()> {
        if !calls[0].is_batch() {
            return run(self, calls);
        }
        const WORDS: u32 = size_of::<Report>() as u32 / 4;
        for batch in calls {
            let words = WORDS as usize * batch.count as usize;
            let reports = self.scratch.take(Space::Device, 4 * words)?;
            // SAFETY: the scratch has so many words.
            unsafe { call!(cuMemsetD32Async(reports, 0, words, self.stream.0)) }?;
            let item = |index| batch.item(index, reports + 4 * u64::from(WORDS) * u64::from(index));
            let kept = self.scratch.taken();
            for first in (0..batch.count).step_by(EXPANSION as usize) {
                if first > 0 {
                    self.card.record(self.stream)?.wait()?;
                    // SAFETY: only the items before took the later blocks, and their work is done.
                    unsafe { self.scratch.give_back(kept) };
                }
                let indices = first..batch.count.min(first + EXPANSION);
                run(self, &indices.map(item).collect::<Vec<_>>())?;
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
                    self.run(
                        Helper::Map.kernel(Dtype::F32),
                        &[Item::new(&views, COPY, 0)],
                    )
                }?;
            }
        }
        Ok(())
    }
}
