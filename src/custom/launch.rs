//! Describes one launch of a user's kernel.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::arguments::{Argument, Kind, Type};
use super::kernel::{Kernel, KernelCall};
use super::operands::{Buffer, KernelInput, KernelOutput, Writable};
use crate::dense::Items;
use crate::runtime::Command;
use crate::{Device, Error, Op, Result};

/// The threads in a block, where only their total is given.
const BLOCK: u32 = 256;
/// CUDA's limits on a grid, a block, and the threads in a block.
const LIMITS: ([u32; 3], [u32; 3], u64) = ([i32::MAX as u32, 65535, 65535], [1024, 1024, 64], 1024);

/// A launch of a [`Kernel`] that has not started: its geometry, and its arguments in the order of the
/// kernel's parameters.
///
/// A matrix arrives as a pointer to its elements, column after column, and a batch as one to its
/// items, one after the other. There are no gaps: a view that has some, or is transposed, is copied.
///
/// A batch's failed items arrive as NaNs, and their statuses pass to the batches that the launch
/// writes: item by item if those have as many items, and otherwise to all of their items. A matrix has
/// no statuses. To fail the whole launch for one item, pass a [checked](crate::Batch::checked) batch.
///
/// [`Kernel`] has an example.
#[must_use = "nothing runs until `start` is called"]
pub struct Launch<'a> {
    kernel: Kernel,
    device: Device,
    arguments: Vec<Pending<'a>>,
    /// The grid and the block.
    geometry: Option<([u32; 3], [u32; 3])>,
    shared_memory: u32,
}

enum Pending<'a> {
    Value(Argument),
    Read(Buffer),
    Write(&'a mut (dyn Writable + 'static)),
}

impl Kernel {
    /// Begins to describe a launch on `device`.
    pub fn launch<'a>(&self, device: &Device) -> Launch<'a> {
        Launch::new(self, device)
    }
}

impl<'a> Launch<'a> {
    pub(super) fn new(kernel: &Kernel, device: &Device) -> Self {
        Self {
            kernel: kernel.clone(),
            device: device.clone(),
            arguments: Vec::new(),
            geometry: None,
            shared_memory: 0,
        }
    }

    /// Runs at least `count` threads, in blocks of 256 along x. The kernel must ignore the surplus.
    pub fn threads(self, count: usize) -> Self {
        let blocks = count.div_ceil(BLOCK as usize).try_into();
        self.grid([blocks.unwrap_or(u32::MAX), 1, 1], [BLOCK, 1, 1])
    }

    /// Runs a grid of so many `blocks`, each of so many `threads`. With no blocks, neither the kernel
    /// nor its twin runs.
    pub fn grid(mut self, blocks: [u32; 3], threads: [u32; 3]) -> Self {
        self.geometry = Some((blocks, threads));
        self
    }

    /// Gives each block so many bytes of dynamic shared memory.
    pub fn shared_memory(mut self, bytes: u32) -> Self {
        self.shared_memory = bytes;
        self
    }

    /// Adds an argument that is passed by value: a number, or any plain `#[repr(C)]` data.
    pub fn value<V: Pod>(mut self, value: V) -> Self {
        let (of, kind) = (
            Type::of::<V>(),
            Kind::Value(bytemuck::bytes_of(&value).into()),
        );
        self.arguments.push(Pending::Value(Argument { of, kind }));
        self
    }

    /// Adds an argument that the kernel only reads.
    #[track_caller]
    pub fn read(mut self, input: &impl KernelInput) -> Self {
        self.arguments.push(Pending::Read(input.buffer()));
        self
    }

    /// Adds an argument that the kernel may read and write. As for any write, it is copied first if
    /// its storage is shared, so it overlaps no other argument.
    ///
    /// To write a part of a matrix, pass all of it and an offset, or [assign](crate::BlockMut::assign)
    /// the result to that part.
    ///
    /// Since the kernel may read it, a matrix or an item that has failed stays so.
    pub fn write(mut self, output: &'a mut impl KernelOutput) -> Self {
        self.arguments.push(Pending::Write(output));
        self
    }

    /// Starts the launch. It runs even if its future and its outputs are dropped.
    ///
    /// # Errors
    ///
    /// The future and the outputs fail if an argument has failed or is on another device, if the
    /// geometry is missing or past CUDA's limits, if the source does not compile, or if a closure
    /// fails. From CUDA 12.4, so they do if the arguments' number or sizes are not the kernel's.
    ///
    /// # Safety
    ///
    /// With this geometry and these arguments, the code for the GPU is sound: it touches only their
    /// elements and memory of its own, and writes only those given with [`write`](Self::write). That
    /// must hold whatever the elements' values, since a kernel may run on the garbage that a failed
    /// factorization leaves. An illegal access ends all use of CUDA in the process.
    #[track_caller]
    pub unsafe fn start(self) -> Op<()> {
        let checked = self.check_geometry();
        let (mut arguments, mut buffers, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for (index, pending) in self.arguments.into_iter().enumerate() {
            let (buffer, writable) = match pending {
                Pending::Value(argument) => {
                    arguments.push(argument);
                    continue;
                }
                Pending::Read(buffer) => (buffer, false),
                Pending::Write(output) => {
                    output.detach();
                    let buffer = output.storage();
                    outputs.push((buffers.len(), output));
                    (buffer, true)
                }
            };
            let (of, len) = (buffer.of, buffer.len);
            let kind = Kind::Buffer { len, writable };
            arguments.push(Argument { of, kind });
            buffers.push((index, buffer, writable));
        }
        let (grid, block) = self.geometry.unwrap_or(([1; 3], [1; 3]));
        let call = KernelCall {
            kernel: self.kernel,
            arguments,
            geometry: (grid, block, self.shared_memory),
        };
        let mut command = Command::procedure(&self.device, Arc::new(call));
        command.check(checked);
        for (index, Buffer { handle, view, .. }, writable) in &buffers {
            match writable {
                true => command.update(*index, handle, view),
                false => command.read(*index, handle, view),
            }
        }
        if grid.contains(&0) {
            command.skip_launch();
        }
        command.always_run();
        let waiter = command.submit();
        pass_statuses(buffers.into_iter().map(|(_, buffer, _)| buffer), outputs);
        Op::new((), waiter)
    }

    /// The CPU checks it too, so that a program which runs there does not fail for it on a GPU.
    fn check_geometry(&self) -> Result<()> {
        let within = |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|i| sizes[i] <= most[i]);
        let threads = |block: [u32; 3]| block.map(u64::from).iter().product::<u64>();
        let fault = match self.geometry {
            None if self.kernel.has_source() => "no geometry: call `threads` or `grid`".into(),
            Some((grid, _)) if !within(grid, LIMITS.0) => {
                format!("a grid of {grid:?} blocks, but the limit is {:?}", LIMITS.0)
            }
            Some((_, block))
                if !within(block, LIMITS.1) || !(1..=LIMITS.2).contains(&threads(block)) =>
            {
                format!("blocks of {block:?} threads, but one holds 1 to 1,024, and 64 along z")
            }
            _ => return Ok(()),
        };
        let message = format!("the launch of `{}` has {fault}", self.kernel.name());
        Err(Error::invalid(message))
    }
}

/// Gives the batches among a launch's `outputs`, each with its place among the `buffers`, the statuses
/// of all of those.
#[track_caller]
fn pass_statuses(
    buffers: impl Iterator<Item = Buffer>,
    outputs: Vec<(usize, &mut (dyn Writable + 'static))>,
) {
    let mut buffers = Vec::from_iter(buffers);
    let sources = Vec::from_iter(buffers.iter().filter_map(|buffer| buffer.items.clone()));
    let mut derived = Vec::<Arc<Items>>::new();
    for (place, output) in outputs {
        let Some(items) = &mut buffers[place].items else {
            continue;
        };
        *items = match derived.iter().find(|known| known.count == items.count) {
            Some(known) => Arc::clone(known),
            None => Items::derived(items.count, sources.iter().map(Arc::as_ref)),
        };
        derived.push(Arc::clone(items));
        output.inherit(&buffers[place]);
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, count) = (self.kernel.name(), self.arguments.len());
        write!(
            f,
            "Launch({name} with {count} arguments on {})",
            self.device
        )
    }
}
