//! Readies a program, or one call on a batch, for the interpreter.

use std::sync::Arc;

use pulp::Arch;

use super::apply::Application;
use super::steps::{is_vectorized, vector_bytes};
use crate::backend::interface::Compiled;
use crate::base::scalar::Dtype;
use crate::ir::program::linkage::room;
use crate::ir::program::{self, ADDEND, Code, Home, Merge, Shape, Step};
use crate::ir::{Call, Combine, Elementary, Opcode, Product, STATUS, View};

/// The most bytes of interleaved memory, which should stay in a core's own cache.
const LANES_BYTES: usize = 512 << 10;
/// The most [work](Call::work) in a step that is quicker in lanes than by faer, for one problem too.
const LANES_WORK: u64 = 1 << 14;
/// The most work in a step of a fused program. A longer one is better shared among threads.
const STEP_WORK: u64 = 1 << 20;
/// The most bytes of one problem in a fused program.
const PROBLEM_BYTES: usize = 1 << 20;
/// The fewest items for which a call on a batch uses the lanes.
const LEAST_ITEMS: u32 = 4;

/// Addresses here are offsets into one problem's memory, and a status is a place in a list of them.
#[expect(clippy::large_enum_variant, reason = "most instructions are steps")]
pub(super) enum Instruction {
    Step(Call, Option<usize>),
    /// Steps of one type, in several lanes.
    Apply(Dtype, Vec<Application>),
    Merge(Merge),
    /// Writes, at this offset, whether a status is zero.
    Test {
        offset: usize,
        status: Option<usize>,
    },
    /// Makes a status the first of two `sides` where the truth at this offset holds, and else the second.
    Choose {
        to: usize,
        offset: usize,
        sides: [Option<usize>; 2],
    },
    /// A copy between a matrix without gaps at this offset, and a port or its slice of so many columns.
    Transfer {
        is_load: bool,
        port: usize,
        offset: usize,
        slice: Option<u32>,
    },
    Loop {
        count: u32,
        is_backward: bool,
        /// The offset of a truth. The loop ends once that is false in all lanes.
        running: Option<usize>,
        body: Vec<Instruction>,
    },
}

pub(crate) struct Executable {
    pub(super) arch: Arch,
    pub(super) lanes: usize,
    /// The bytes in a real number.
    pub(super) size: usize,
    /// What one problem's memory begins with, and how many bytes it has.
    pub(super) captured: Vec<u64>,
    pub(super) bytes: usize,
    pub(super) instructions: Vec<Instruction>,
    /// How many statuses there are, and which is the problem's.
    pub(super) statuses: (usize, Option<usize>),
    /// The shapes of a program's results, and of its arguments.
    pub(super) ports: [Vec<Shape>; 2],
}

/// The lanes for numbers of this type.
fn lanes(arch: Arch, dtype: Dtype) -> usize {
    (vector_bytes(arch) / dtype.real().size()).max(1)
}

pub(crate) fn compile(code: Code, contents: &[Vec<u8>]) -> Compiled {
    let mut captured = Vec::new();
    let mut offsets = vec![0; code.storage.len()];
    for (offset, storage) in offsets.iter_mut().zip(&code.storage) {
        if let Home::Captured(index) = storage.home {
            *offset = captured.len();
            captured.extend(&contents[index]);
            captured.resize(*offset + room(storage.shape), 0);
        }
    }
    let is_own = |home| matches!(home, Home::Problem | Home::Sequence);
    let (own, own_bytes) =
        code.place(|_, storage| is_own(storage.home).then(|| room(storage.shape)));
    let (statuses, status_count) =
        code.place(|_, storage| (storage.home == Home::Status).then_some(1));
    for (id, storage) in code.storage.iter().enumerate() {
        match storage.home {
            Home::Problem | Home::Sequence => offsets[id] = captured.len() + own[id],
            Home::Status => offsets[id] = statuses[id],
            Home::Captured(_) => {}
        }
    }
    let (mut longest, mut in_vectors, mut apart) = (None::<&Step>, 0_u64, 0_u64);
    code.each_step(|step, times| {
        let work = step.call().work();
        longest = longest
            .filter(|other| other.call().work() >= work)
            .or(Some(step));
        let total = if is_vectorized(step.opcode) && work <= LANES_WORK {
            &mut in_vectors
        } else {
            &mut apart
        };
        *total = total.saturating_add(work.saturating_mul(times));
    });
    if let Some(step) = longest.filter(|step| step.call().work() > STEP_WORK) {
        return Compiled::Unsuited(format!(
            "the step at {} is large enough for all threads to share",
            step.site
        ));
    }
    let spare = captured.len() + own_bytes;
    let mut builder = Builder {
        code: &code,
        offsets,
        spare,
        bytes: spare,
    };
    let (instructions, arch) = (builder.block(&code.instructions), Arch::new());
    if builder.bytes > PROBLEM_BYTES {
        return Compiled::Unsuited(format!(
            "one problem needs {} KiB, and the limit is 1,024",
            builder.bytes >> 10
        ));
    }
    let lanes = Some(lanes(arch, code.dtype))
        .filter(|lanes| lanes * builder.bytes <= LANES_BYTES && apart / 4 <= in_vectors);
    let method = match lanes {
        Some(lanes @ 2..) => format!("All steps run as one operation on the CPU's threads, with {lanes} problems in each vector."),
        _ => "All steps run as one operation on the CPU's threads, each of which takes a problem at a time.".into(),
    };
    let executable = Executable {
        arch,
        lanes: lanes.unwrap_or(1),
        size: code.dtype.real().size(),
        captured: Vec::from_iter(
            captured
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_ne_bytes),
        ),
        bytes: builder.bytes,
        instructions: if lanes.unwrap_or(1) > 1 {
            join_runs(instructions)
        } else {
            instructions
        },
        statuses: (
            status_count,
            code.status.map(|id| builder.offsets[id as usize]),
        ),
        ports: [code.results, code.arguments],
    };
    Compiled::Fused {
        executable: Arc::new(executable),
        data: Vec::new(),
        source: None,
        method,
    }
}

/// Makes each run of functions of single elements one instruction.
fn join_runs(instructions: Vec<Instruction>) -> Vec<Instruction> {
    let mut joined = Vec::new();
    for mut instruction in instructions {
        if let Instruction::Loop { body, .. } = &mut instruction {
            *body = join_runs(std::mem::take(body));
        } else if let Instruction::Step(call, _) = &instruction
            && let Some(step) = Application::of(call)
        {
            match joined.last_mut() {
                Some(Instruction::Apply(dtype, run)) if *dtype == call.dtype => run.push(step),
                _ => joined.push(Instruction::Apply(call.dtype, vec![step])),
            }
            continue;
        }
        joined.push(instruction);
    }
    joined
}

struct Builder<'a> {
    code: &'a Code,
    /// The offset of each piece of storage, or the place of a status.
    offsets: Vec<usize>,
    /// The offset of the room for an input that its step overwrites.
    spare: usize,
    bytes: usize,
}

impl Builder<'_> {
    fn block(&mut self, code: &[program::Instruction]) -> Vec<Instruction> {
        let mut body = Vec::new();
        for instruction in code {
            let place = |id: program::Id| self.offsets[id as usize] as program::Id;
            let next = match instruction {
                program::Instruction::Step(step) => self.step(step, &mut body),
                program::Instruction::Merge(merge) => Instruction::Merge(Merge {
                    to: place(merge.to),
                    earlier: merge.earlier.map(place),
                    later: merge.later.map(place),
                    ..*merge
                }),
                program::Instruction::Load(transfer) | program::Instruction::Store(transfer) => {
                    Instruction::Transfer {
                        is_load: matches!(instruction, program::Instruction::Load(_)),
                        port: transfer.port,
                        offset: self.offsets[transfer.storage as usize],
                        slice: (transfer.is_slice)
                            .then(|| self.code.storage[transfer.storage as usize].shape.cols),
                    }
                }
                program::Instruction::Loop {
                    count,
                    is_backward,
                    running,
                    body,
                } => Instruction::Loop {
                    count: *count,
                    is_backward: *is_backward,
                    running: running.map(|id| self.offsets[id as usize]),
                    body: self.block(body),
                },
            };
            body.push(next);
        }
        body
    }

    fn step(&mut self, step: &Step, body: &mut Vec<Instruction>) -> Instruction {
        let mut call = step.call();
        for operand in &step.operands {
            call.args[usize::from(operand.index)].address +=
                self.offsets[operand.value as usize] as u64;
        }
        let status = |index| Some(self.offsets[step.operand(index)?.value as usize]);
        let offset = |index: usize| call.args[index].address as usize;
        if step.opcode == Opcode::Apply(Elementary::Succeeded) {
            return Instruction::Test {
                offset: offset(0),
                status: status(1),
            };
        } else if self.code.storage[step.output().value as usize].home == Home::Status {
            return Instruction::Choose {
                to: offset(0),
                offset: offset(1),
                sides: [2, 3].map(status),
            };
        }
        // A lane may have to be done again.
        let may_repeat = matches!(
            call.opcode,
            Opcode::Llt { .. } | Opcode::Lu | Opcode::Solve(_) | Opcode::Triangular { .. }
        );
        if may_repeat && call.args[0].address == call.args[1].address {
            let (from, address) = (call.args[1], self.spare as u64);
            call.args[1] = View {
                address,
                ld: from.rows,
                ..from
            };
            self.bytes = self
                .bytes
                .max(self.spare + from.bytes().next_multiple_of(16));
            body.push(Instruction::Step(
                copy(call.dtype, call.args[1], from),
                None,
            ));
        }
        Instruction::Step(call, step.status.map(|id| self.offsets[id as usize]))
    }
}

/// The call that copies a matrix.
fn copy(dtype: Dtype, to: View, from: View) -> Call {
    let mut call = Call::new(Opcode::Combine(Combine::Sum), dtype);
    (call.args[0], call.args[1], call.constants[0].re) = (to, from, 1.0);
    call
}

/// The call that must come before the ordinary routine runs a step, if that is a product with an addend.
pub(super) fn copy_of_addend(call: &Call) -> Option<Call> {
    let (out, addend) = (call.args[0], call.args[usize::from(ADDEND)]);
    let is_needed =
        matches!(call.opcode, Opcode::Product(_)) && addend.is_present() && addend != out;
    is_needed.then(|| copy(call.dtype, out, addend))
}

impl Executable {
    /// Whether a call on a batch is quicker in lanes.
    #[inline]
    pub fn suits(call: &Call) -> bool {
        let is_suited = match call.opcode {
            Opcode::Product(Product::General(_)) => call.constants[0] != 0.0.into(),
            Opcode::Combine(Combine::Sum) => call.args[1..3]
                .iter()
                .all(|view| !view.is_present() || view.len() == call.args[0].len()),
            Opcode::Llt { .. } | Opcode::Lu | Opcode::Solve(_) | Opcode::Triangular { .. } => true,
            _ => false,
        };
        is_suited && call.count >= LEAST_ITEMS && call.work() <= LANES_WORK / 4
    }

    /// The one step of a call that [suits](Self::suits) the lanes. Its ports are its operands.
    pub fn of_batch(call: &Call) -> Self {
        let (mut step, mut bytes) = (call.item(0, 0), 0);
        let (mut instructions, mut stores) = (Vec::new(), Vec::new());
        let is_factorization = matches!(call.opcode, Opcode::Llt { .. } | Opcode::Lu);
        let accumulates =
            matches!(call.opcode, Opcode::Product(_)) && call.constants[1] != 0.0.into();
        if call.has_status {
            step.args[STATUS] = View::default();
        }
        for (port, view) in step
            .args
            .iter_mut()
            .enumerate()
            .filter(|(_, view)| view.is_present())
        {
            let transfer = |is_load| Instruction::Transfer {
                is_load,
                port,
                offset: bytes,
                slice: None,
            };
            let is_output = port == 0 || (port == 2 && is_factorization);
            stores.extend(is_output.then(|| transfer(false)));
            instructions.extend((!is_output || accumulates).then(|| transfer(true)));
            *view = View {
                address: bytes as u64,
                element: view.element,
                ..View::packed::<u8>(view.rows, view.cols)
            };
            bytes += view.bytes().next_multiple_of(16);
        }
        step.download = 0;
        instructions.push(Instruction::Step(step, Some(0)));
        instructions.append(&mut stores);
        let arch = Arch::new();
        Self {
            arch,
            lanes: lanes(arch, call.dtype),
            size: call.dtype.real().size(),
            captured: Vec::new(),
            bytes,
            instructions,
            statuses: (1, call.has_status.then_some(0)),
            ports: Default::default(),
        }
    }
}
