//! The interpreter, which runs some items of a call on one thread.

use std::ops::Range;
use std::{mem, ptr};

use bytemuck::Zeroable;
use faer::Par;

use super::executable::{Executable, Instruction, copy_of_addend};
use super::transfer::Transfer;
use super::{columns, steps};
use crate::backend::cpu::dispatch;
use crate::ir::program::linkage::{HOST, Ports};
use crate::ir::report::merge_in_order;
use crate::ir::{Call, Opcode, Report, STATUS, View};

/// The most lanes in a vector.
const MOST_LANES: usize = 16;

/// The unit of memory, which is aligned for any vector.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "it is used through pointers")] [u8; 64]);

/// A number of a call's items that fill whole vectors.
pub(crate) fn width(call: &Call) -> u32 {
    match call.opcode {
        Opcode::Program(_) => call.attached::<Executable>().lanes as u32,
        _ => MOST_LANES as u32,
    }
}

/// A thread's interleaved memory, which it keeps from one piece of a group to the next.
#[derive(Default)]
pub(crate) struct Workspace<'a> {
    memory: Vec<Line>,
    /// The program whose captured matrices the memory holds.
    program: Option<&'a Executable>,
}

/// Runs some items of a call that is of a program, or that [suits](Executable::suits) the lanes.
///
/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and no other thread has these items.
pub(crate) unsafe fn run<'a>(call: &'a Call, items: Range<u32>, workspace: &mut Workspace<'a>) {
    let program = matches!(call.opcode, Opcode::Program(_)).then(|| call.attached::<Executable>());
    let own;
    let (executable, ports) = match program {
        Some(executable) => {
            let [results, arguments] = &executable.ports;
            (
                executable,
                Ports::of(results, arguments, call, call.args[HOST].address),
            )
        }
        // SAFETY: the caller's promise.
        None if columns::suits(call) => return unsafe { columns::multiply(call, items) },
        None => {
            own = Executable::of_batch(call);
            let views = call.args.iter().copied().collect();
            let status = if call.has_status {
                (call.args[STATUS].address, 4)
            } else {
                (0, 0)
            };
            (&own, Ports { views, status })
        }
    };
    let (lanes, bytes) = (executable.lanes, executable.bytes.next_multiple_of(64));
    let (memory, earlier) = (
        &mut workspace.memory,
        mem::replace(&mut workspace.program, program),
    );
    let is_ready = earlier.is_some_and(|earlier| ptr::eq(earlier, executable));
    if !is_ready {
        memory.clear();
        // With several lanes, one problem's memory for the ordinary routines follows.
        memory.resize(
            bytes / 64 * (lanes + usize::from(lanes > 1)),
            Line(Zeroable::zeroed()),
        );
    }
    let mut machine = Machine {
        executable,
        ports: &ports.views,
        download: call.download,
        memory: memory.as_mut_ptr().cast(),
        apart: memory.as_mut_ptr().cast::<u8>().wrapping_add(if lanes > 1 {
            bytes * lanes
        } else {
            0
        }),
        statuses: vec![[0; MOST_LANES]; executable.statuses.0],
        failures: 0,
        items: 0..0,
    };
    let captured = &executable.captured;
    let transfer = Transfer {
        outer: View {
            address: captured.as_ptr() as u64,
            ..View::packed::<u64>(captured.len() as u32, 1)
        },
        active: 1,
        inner: machine.memory,
        is_load: true,
    };
    // SAFETY: the caller's promise. The memory has room for all that the executable places in it, and a status is
    // its item's own.
    unsafe {
        if !is_ready {
            transfer.run(executable);
        }
        for first in items.clone().step_by(lanes) {
            machine.items = first..items.end.min(first + lanes as u32);
            machine.failures = 0;
            machine.block(&executable.instructions, 0);
            let (address, stride) = ports.status;
            let codes = machine.status(executable.statuses.1);
            for (item, code) in machine.items.clone().zip(codes).filter(|_| address != 0) {
                ((address + u64::from(item) * u64::from(stride)) as *mut u32).write(code as u32);
            }
        }
    }
}

struct Machine<'a> {
    executable: &'a Executable,
    ports: &'a [View],
    /// The target of the first port's inline download, or zero.
    download: u64,
    memory: *mut u8,
    /// One problem's memory. With one lane, that is all there is.
    apart: *mut u8,
    statuses: Vec<[u64; MOST_LANES]>,
    /// The failures so far, by which [`merge_in_order`] numbers them.
    failures: u32,
    /// The items that are in the lanes.
    items: Range<u32>,
}

impl Machine<'_> {
    fn status(&self, place: Option<usize>) -> [u64; MOST_LANES] {
        place.map_or([0; MOST_LANES], |place| self.statuses[place])
    }

    /// A bit for each lane that has an item, and in which the real number at this offset is above zero.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block), and there is such a number.
    unsafe fn truths(&self, offset: usize) -> u32 {
        let first = self.memory.wrapping_add(offset * self.executable.lanes);
        // SAFETY: the caller's promise.
        let holds = |lane: usize| unsafe {
            match self.executable.size {
                4 => first.cast::<f32>().add(lane).read() > 0.0,
                _ => first.cast::<f64>().add(lane).read() > 0.0,
            }
        };
        (0..self.items.len()).fold(0, |bits, lane| bits | u32::from(holds(lane)) << lane)
    }

    /// Runs instructions in this iteration of their loop.
    ///
    /// # Safety
    ///
    /// They are the executable's, the ports are valid for the items, and the memory is as [`run`] makes it.
    unsafe fn block(&mut self, instructions: &[Instruction], iteration: u32) {
        for instruction in instructions {
            // SAFETY: the caller's promise.
            unsafe {
                match *instruction {
                    Instruction::Step(ref call, status) => self.step(call, status, iteration),
                    Instruction::Apply(dtype, ref run) => {
                        _ = steps::run(self.executable.arch, dtype, run, self.memory, iteration)
                    }
                    Instruction::Merge(rule) => {
                        let [earlier, later] = [rule.earlier, rule.later]
                            .map(|id| self.status(id.map(|id| id as usize)));
                        let merged = |lane: usize| {
                            let rule = (rule.site, rule.is_lenient);
                            merge_in_order(earlier[lane], later[lane], rule, &mut self.failures)
                        };
                        self.statuses[rule.to as usize] = match later == [0; MOST_LANES] {
                            true => earlier,
                            false => std::array::from_fn(merged),
                        };
                    }
                    Instruction::Test { offset, status } => {
                        let (codes, first) = (
                            self.status(status),
                            self.memory.add(offset * self.executable.lanes),
                        );
                        for (lane, &code) in codes[..self.executable.lanes].iter().enumerate() {
                            match self.executable.size {
                                4 => first.cast::<f32>().add(lane).write((code == 0).into()),
                                _ => first.cast::<f64>().add(lane).write((code == 0).into()),
                            }
                        }
                    }
                    Instruction::Choose { to, offset, sides } => {
                        let (sides, truths) =
                            (sides.map(|id| self.status(id)), self.truths(offset));
                        self.statuses[to] =
                            std::array::from_fn(|lane| sides[!truths as usize >> lane & 1][lane]);
                    }
                    Instruction::Transfer {
                        is_load,
                        port,
                        offset,
                        slice,
                    } => {
                        let view = self.ports[port];
                        let part = |view: View| {
                            slice.map_or(view, |cols| {
                                view.block(0, iteration * cols, view.rows, cols)
                            })
                        };
                        self.transfer(part(view), offset, is_load);
                        if port == 0 && !is_load && self.download != 0 {
                            let (address, ld, stride) =
                                (self.download, view.rows, view.bytes() as u32);
                            self.transfer(
                                part(View {
                                    address,
                                    ld,
                                    stride,
                                    ..view
                                }),
                                offset,
                                false,
                            );
                        }
                    }
                    Instruction::Loop {
                        count,
                        is_backward,
                        running,
                        ref body,
                    } => {
                        for step in 0..count {
                            if running.is_some_and(|offset| self.truths(offset) == 0) {
                                break;
                            }
                            self.block(body, if is_backward { count - 1 - step } else { step });
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`block`](Self::block), where `view` is a port's, and has its room at `offset`.
    unsafe fn transfer(&self, view: View, offset: usize, is_load: bool) {
        let (lanes, size, stride) = (self.executable.lanes, self.executable.size, view.stride);
        let (outer, active) = (
            View {
                stride,
                ..view.item(self.items.start)
            },
            self.items.len(),
        );
        let inner = self.memory.wrapping_add(offset * lanes);
        // SAFETY: the caller's promise.
        unsafe {
            if usize::from(view.element) >= size {
                return Transfer {
                    outer,
                    active,
                    inner,
                    is_load,
                }
                .run(self.executable);
            }
            // These are integers, which need not be aligned as the numbers are, nor fill the last.
            for lane in 0..if is_load { lanes } else { active } {
                let own = outer.item(lane.min(active - 1) as u32).address as *mut u32;
                for k in 0..view.len() {
                    let (own, inner) = (
                        own.add(k),
                        inner.cast::<u32>().add((k / 2 * lanes + lane) * 2 + k % 2),
                    );
                    if is_load {
                        inner.write(own.read())
                    } else {
                        own.write(inner.read())
                    }
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`block`](Self::block).
    unsafe fn step(&mut self, call: &Call, status: Option<usize>, iteration: u32) {
        let (mut codes, &Executable { arch, lanes, .. }) = ([0; MOST_LANES], self.executable);
        // SAFETY: the caller's promise.
        unsafe {
            let again = if lanes > 1 {
                steps::run(arch, call.dtype, call, self.memory, iteration)
            } else {
                1
            };
            for lane in (0..self.items.len().min(32 - again.leading_zeros() as usize))
                .filter(|lane| again >> lane & 1 == 1)
            {
                codes[lane] = self.run_apart(call, lane, iteration).into();
            }
        }
        if let Some(status) = status {
            self.statuses[status] = codes;
        }
    }

    /// Has the ordinary routine run a step for one lane. Gives the code of its failure.
    ///
    /// # Safety
    ///
    /// As for [`block`](Self::block).
    #[inline(never)]
    unsafe fn run_apart(&self, step: &Call, lane: usize, iteration: u32) -> u32 {
        let (&Executable { lanes, size, .. }, mut report) = (self.executable, Report::default());
        let mut call = step.item(iteration, &raw mut report as u64);
        let views = call.operands();
        // Copies the numbers from the first of each operand to its last, to one problem's memory or back.
        let copy = |is_back: bool| {
            for view in views.iter().filter(|view| view.is_present() && lanes > 1) {
                let last = view.block(view.rows - 1, view.cols - 1, 1, 1);
                for offset in
                    (view.address as usize..last.address as usize + last.bytes()).step_by(size)
                {
                    let (own, inner) = (
                        self.apart.wrapping_add(offset),
                        self.memory.wrapping_add(offset * lanes + lane * size),
                    );
                    let (from, to) = if is_back { (own, inner) } else { (inner, own) };
                    // SAFETY: the caller's promise, so the operand lies in both.
                    unsafe {
                        match size {
                            4 => ptr::copy_nonoverlapping(from, to, 4),
                            _ => ptr::copy_nonoverlapping(from, to, 8),
                        }
                    }
                }
            }
        };
        copy(false);
        let present = call.args.iter_mut().filter(|view| view.is_present());
        present.for_each(|view| view.address += self.apart as u64);
        // SAFETY: the operands are in one problem's memory, as their opcode states, and the report is a local.
        unsafe {
            if let Some(copy) = copy_of_addend(&call) {
                dispatch::run(
                    &Call {
                        report: call.report,
                        ..copy
                    },
                    0,
                    Par::Seq,
                );
            }
            dispatch::run(&call, 0, Par::Seq);
        }
        copy(true);
        report.code
    }
}
