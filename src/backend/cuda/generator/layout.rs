//! Places a program's matrices in a kernel's memory.

use super::geometry::{Geometry, TENSOR_THREADS, Target, check, item_threads, scratch_bytes};
use super::registers;
use crate::ir::View;
use crate::ir::program::{Code, Home, Id, Operand, Storage};

/// The most bytes of data that each block copies to its shared memory.
const SHARED_DATA_BYTES: usize = 16 << 10;
/// The bytes of loops' outputs that always stay in shared memory, and the most that go to device memory.
const SEQUENCE_BYTES: (usize, usize) = (1 << 10, 1 << 20);
/// The shared memory of a block of several warps, and what a kernel has besides the dynamic part.
const BLOCK_BYTES: usize = 40 << 10;
const STATIC_BYTES: usize = 4 << 10;

/// Which memory a piece of storage lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    /// Each thread's own registers.
    Registers,
    /// The item's shared memory.
    Own,
    /// The item's device memory.
    Spill,
    Data,
    /// The frame's list of statuses.
    Status,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub memory: Memory,
    pub offset: usize,
    /// The elements from one column to the next.
    pub ld: u32,
}

pub(super) struct Layout {
    pub places: Vec<Place>,
    /// The bytes of scratch, and the number of statuses.
    pub scratch_bytes: usize,
    pub statuses: usize,
    /// The captured matrices, which numbers may follow.
    pub data: Vec<u8>,
    pub item_threads: u32,
    /// Whether a problem is one thread's, and all loops over its matrices are unrolled.
    pub is_unrolled: bool,
    /// The most bytes that a thread keeps in registers from one step to another.
    pub register_bytes: usize,
    item_bytes: usize,
    spill_bytes: usize,
}

/// A view as it is stored: not transposed.
fn stored(view: View) -> View {
    if view.transposed {
        view.transpose()
    } else {
        view
    }
}

/// Whether a view still has even steps if the columns of its storage move apart.
fn stays_in_columns(operand: &Operand, storage: &Storage) -> bool {
    let (view, rows) = (stored(operand.view), u64::from(storage.shape.rows));
    let top = operand.view.address / u64::from(view.element) % rows;
    let last =
        top + u64::from(view.rows - 1) + u64::from(view.cols - 1) * (u64::from(view.ld) % rows);
    usize::from(view.element) == storage.shape.dtype.size() && last < rows
}

impl Layout {
    /// Fails with the reason, if the program cannot be one kernel.
    pub fn new(code: &Code, captured: &[Vec<u8>], target: Target) -> Result<Self, String> {
        check(code)?;
        let (size, mut scratch) = (code.dtype.size(), [0; 2]);
        let mut may_pad = Vec::from_iter(code.storage.iter().map(|storage| storage.shape.cols > 1));
        code.each_step(|step, _| {
            scratch = [false, true].map(|is_shared| {
                scratch[usize::from(is_shared)].max(scratch_bytes(&step.call(), is_shared))
            });
            for operand in step
                .operands
                .iter()
                .filter(|operand| operand.view.is_present())
            {
                may_pad[operand.value as usize] &=
                    stays_in_columns(operand, &code.storage[operand.value as usize]);
            }
        });
        let lone = registers::of_lone_thread(code);
        let is_unrolled = lone.is_some();
        let in_registers = lone.unwrap_or_else(|| registers::of_group(code));
        let place = |homes: &[Home], lds: &dyn Fn(Id) -> u32| {
            code.place(|id, Storage { shape, home, .. }| {
                let bytes = lds(id) as usize * shape.cols as usize * shape.dtype.size();
                (homes.contains(home) && !in_registers[id as usize])
                    .then(|| bytes.next_multiple_of(size))
            })
        };
        let rows = |id: Id| code.storage[id as usize].shape.rows;
        let (without, with) = (
            place(&[Home::Problem], &rows).1,
            place(&[Home::Problem, Home::Sequence], &rows).1,
        );
        let spills = with - without.min(with) > without.max(SEQUENCE_BYTES.0);
        let item_threads = match is_unrolled {
            true => 1,
            false => item_threads(code, if spills { without } else { with } + scratch[0]),
        };

        // Columns a multiple of eight elements apart would fall into the same banks.
        let padding = match item_threads {
            1 => 0,
            TENSOR_THREADS.. if target.has_tensor_cores(code.dtype) => 4,
            _ => 1,
        };
        let ld = |id: Id| {
            rows(id)
                + if may_pad[id as usize] && rows(id).is_multiple_of(8) {
                    padding
                } else {
                    0
                }
        };
        let homes = [Home::Problem, Home::Sequence].split_at(if spills { 1 } else { 2 });
        let ((own, own_bytes), (spilled, spill_bytes)) = (place(homes.0, &ld), place(homes.1, &ld));
        let (statuses, status_count) =
            code.place(|_, storage| (storage.home == Home::Status).then_some(1));
        let mut data = Vec::new();
        let places = (code.storage.iter().zip(0..)).map(|(storage, id): (_, Id)| {
            let (memory, offset) = match storage.home {
                _ if in_registers[id as usize] => (Memory::Registers, 0),
                Home::Status => (Memory::Status, statuses[id as usize]),
                Home::Sequence if spills => (Memory::Spill, spilled[id as usize]),
                Home::Problem | Home::Sequence => (Memory::Own, own[id as usize]),
                Home::Captured(index) => {
                    let (offset, size) =
                        (data.len().next_multiple_of(16), storage.shape.dtype.size());
                    for (j, column) in captured[index].chunks(rows(id) as usize * size).enumerate()
                    {
                        data.resize(offset + j * ld(id) as usize * size, 0);
                        data.extend(column);
                    }
                    (Memory::Data, offset)
                }
            };
            let ld = ld(id);
            Place { memory, offset, ld }
        });
        let places = places.collect();
        if spill_bytes > SEQUENCE_BYTES.1 {
            return Err(format!(
                "its loops must keep {} KiB for each problem, and the limit is 1,024",
                spill_bytes >> 10
            ));
        }
        let scratch_bytes = scratch[usize::from(item_threads > 1)].next_multiple_of(size);
        let mut elements = (own_bytes + scratch_bytes) / size + usize::from(scratch_bytes > 0);
        // The item groups of a warp then begin in different banks.
        if let threads @ ..32 = item_threads as usize {
            elements = (elements.div_ceil(threads) | 1) * threads;
        }
        Ok(Self {
            places,
            scratch_bytes,
            statuses: status_count,
            data,
            item_threads,
            is_unrolled,
            register_bytes: registers::bytes(code, |id| in_registers[id]),
            item_bytes: elements * size,
            spill_bytes: spill_bytes.next_multiple_of(16),
        })
    }

    /// An operand's view in its memory, whose address is an offset.
    pub fn view(&self, code: &Code, operand: &Operand) -> View {
        let (place, view) = (self.places[operand.value as usize], operand.view);
        let (rows, size) = (
            u64::from(code.storage[operand.value as usize].shape.rows),
            u64::from(view.element),
        );
        let moved = |elements: u64| elements % rows + elements / rows * u64::from(place.ld);
        View {
            address: place.offset as u64 + moved(view.address / size) * size,
            ld: moved(view.ld.into()) as u32,
            stride: (moved(u64::from(view.stride) / size) * size) as u32,
            ..view
        }
    }

    /// Adds a number to the data, and gives its offset.
    pub fn add_number(&mut self, bytes: &[u8]) -> usize {
        let offset = self.data.len().next_multiple_of(bytes.len());
        self.data.resize(offset, 0);
        self.data.extend(bytes);
        offset
    }

    /// Ends the data, and shapes the blocks.
    pub fn finish(&mut self, target: Target) -> Result<Geometry, String> {
        self.data.resize(self.data.len().next_multiple_of(16), 0);
        let least = self.item_threads.max(32);
        let least_bytes = (least / self.item_threads) as usize * self.item_bytes;
        let limit = target.shared_limit - STATIC_BYTES;
        if least_bytes > limit {
            let (needed, limit) = (least_bytes.div_ceil(1 << 10), limit >> 10);
            return Err(format!(
                "one problem needs {needed} KiB of shared memory, and the GPU has {limit}"
            ));
        }
        let warps = if self.item_threads > 32 {
            1
        } else {
            (BLOCK_BYTES / least_bytes.max(1)).clamp(1, 4)
        };
        let room = SHARED_DATA_BYTES.min(limit - warps * least_bytes);
        Ok(Geometry {
            threads: least * warps as u32,
            item_threads: self.item_threads,
            data_bytes: if self.data.len() <= room {
                self.data.len()
            } else {
                0
            },
            item_bytes: self.item_bytes,
            spill_bytes: self.spill_bytes,
        })
    }
}
