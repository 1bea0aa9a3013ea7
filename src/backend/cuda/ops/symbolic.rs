//! Launches the operations that find sparse patterns, each in a few phases.

use super::route::Route;
use crate::Result;
use crate::backend::cuda::driver::call;
use crate::backend::cuda::kernels::sparse::{ENTRY_RUN, SymbolicPhase, pattern_blocks};
use crate::backend::cuda::kernels::{Item, SparseKernel};
use crate::backend::cuda::launch::group::Group;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode, Rule, Space, Symbolic};

pub(super) const ROUTE: Route = Route::Library {
    class: 1,
    grouped: true,
};

/// The counts that a thread of a scan takes, unless there are very many.
const SCAN_RUN: u64 = 8;

struct Phases<'a, 'b> {
    group: &'a mut Group<'b>,
    item: Item,
}

impl Phases<'_, '_> {
    /// # Safety
    ///
    /// The item, with this scratch, is as `symbolic.cu` states for the phase, which has work for so many threads.
    unsafe fn run(&mut self, phase: SymbolicPhase, threads: u64, scratch: u64) -> Result<()> {
        let mut item = Item {
            flags: phase as u32,
            n: pattern_blocks(threads),
            ..self.item
        };
        item.p[4] = scratch;
        // SAFETY: the caller's promise.
        unsafe {
            self.group
                .run(SparseKernel::Symbolic.kernel(Dtype::F32), &[item])
        }
    }

    /// # Safety
    ///
    /// The item's first operand has a count for each row, one place late.
    unsafe fn scan(&mut self) -> Result<()> {
        let (threads, mut totals) = (u64::from(self.item.m).div_ceil(SCAN_RUN), 0);
        // SAFETY: the caller's promise. Both launches have the same blocks, and a lone one reads no total.
        unsafe {
            if let blocks @ 2.. = pattern_blocks(threads) {
                totals = self
                    .group
                    .scratch
                    .take(Space::Device, blocks as usize * size_of::<u64>())?;
                self.run(SymbolicPhase::Totals, threads, totals)?;
            }
            self.run(SymbolicPhase::Scan, threads, totals)
        }
    }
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
    let Opcode::Symbolic(kind) = call.opcode else {
        unreachable!("the call is a symbolic one")
    };
    let ([out, a, ..], rows) = (call.operands(), call.constants[0].re as u64);
    let item = Item {
        m: rows as u32,
        ..Item::of(call, 0)
    };
    let mut phases = Phases { group, item };
    // SAFETY: the caller's promise, and each phase has the scratch that it needs.
    unsafe {
        match kind {
            Symbolic::Count(rule) | Symbolic::Fill(rule) => {
                let threads = if rule == Rule::Product {
                    rows.max(u64::from(a.rows) / 2)
                } else {
                    rows
                };
                phases.item.k = rule as u32;
                if kind == Symbolic::Fill(rule) {
                    return phases.run(SymbolicPhase::Fill, threads, 0);
                }
                phases.run(SymbolicPhase::Count, threads, 0)?;
                phases.scan()
            }
            Symbolic::Transpose => {
                let (entries, stream) = (u64::from(out.rows) - rows - 1, phases.group.stream.0);
                let scratch = phases.group.scratch.take(Space::Device, 4 * out.len())?;
                call!(cuMemsetD32Async(scratch, 0, rows as usize, stream))?;
                call!(cuMemsetD32Async(out.address, 0, rows as usize + 1, stream))?;
                phases.run(SymbolicPhase::Tally, entries, 0)?;
                phases.scan()?;
                let runs = entries.div_ceil(ENTRY_RUN.into());
                phases.run(SymbolicPhase::Scatter, runs, scratch)?;
                phases.run(SymbolicPhase::Rank, runs, scratch)?;
                phases.run(SymbolicPhase::Sort, rows, 0)
            }
            Symbolic::Aggregation(step) => {
                phases.item.k = step as u32;
                phases.run(SymbolicPhase::Aggregate, rows, 0)
            }
        }
    }
}
