//! Puts the steps of a program together into one source.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

use super::geometry::{Geometry, Target, is_orthogonal, registers};
use super::layout::{Layout, Memory};
use super::steps::{Writer, register};
use crate::ir::program::{Code, Id, Instruction, Merge, Operand, Role, Step, Transfer};
use crate::ir::{Opcode, Solve};

/// About the most instructions in one function. The compiler's time grows faster than a function's length, so a
/// longer program is cut into several.
const FUNCTION_SIZE: u64 = 4000;
/// The most copies of one step in a source. Further ones, as a loop in Rust makes, call a function.
const COPIES: u32 = 16;
/// About the instructions of such a call. A step must have several times as many to be worth one.
const CALL_SIZE: u64 = 8;
/// The most instructions after a Cholesky factorization that find its factor in registers.
const FACTOR_REACH: usize = 8;

pub(crate) struct Kernel {
    pub source: String,
    /// What each call passes as its data.
    pub data: Vec<u8>,
    pub geometry: Geometry,
}

/// Writes the kernel for a program with these `captured` buffers, or says why there can be none.
pub(crate) fn generate(
    code: &Code,
    captured: &[Vec<u8>],
    target: Target,
) -> Result<Kernel, String> {
    let layout = Layout::new(code, captured, target)?;
    let mut source = Source {
        writer: Writer {
            code,
            layout,
            target,
            depth: 0,
            named: Default::default(),
            numbers: 0,
        },
        functions: Vec::new(),
        headers: BTreeSet::new(),
        readers: FxHashMap::default(),
        factored: FxHashSet::default(),
        copies: FxHashMap::default(),
        factors: 0,
        deepest: 0,
    };
    source.count_readers(&code.instructions);
    let (mut body, _) = source.block(&code.instructions);
    let status = code
        .status
        .map_or("0".into(), |id| source.writer.status(id));
    body.push(format!("return unsigned({status});"));
    source.add_function("INLINE unsigned run_item(Frame& frame)".into(), body, 0);
    let (functions, kept) = source.declare_registers();

    let Source {
        writer: Writer { mut layout, .. },
        headers,
        deepest,
        ..
    } = source;
    let geometry = layout.finish(target)?;
    let by_memory = target.shared_limit / (geometry.shared_bytes(geometry.threads) as usize + 1024);
    let by_registers = 65536 / (geometry.threads as usize * registers(code, layout.register_bytes));
    let defines = [
        ("IS_DOUBLE", (code.dtype.is_double()).into()),
        ("IS_COMPLEX", code.dtype.is_complex().into()),
        ("THREADS", geometry.threads as usize),
        ("RESIDENT_BLOCKS", by_memory.min(by_registers).clamp(1, 16)),
        ("ITEM_THREADS", geometry.item_threads as usize),
        ("ITEM_BYTES", geometry.item_bytes),
        ("BYTES", layout.scratch_bytes),
        ("STAGED", 1),
        ("SHARED_DATA_BYTES", geometry.data_bytes),
        ("SPILL_BYTES", geometry.spill_bytes),
        ("PORTS", code.results.len() + code.arguments.len()),
        ("STATUSES", layout.statuses),
        ("DEPTH", deepest),
        ("UNROLLED", layout.is_unrolled.into()),
    ];
    let mut text = format!("#define KEPT_LOCALS {kept}\n");
    defines
        .iter()
        .for_each(|(name, value)| _ = writeln!(text, "#define {name} {value}"));
    // The first says where the others' routines have their memory.
    let headers = ["program_product.cuh", "elementary.cuh"]
        .into_iter()
        .chain(headers);
    headers.for_each(|header| _ = writeln!(text, "#include \"{header}\""));
    _ = write!(
        text,
        "\nnamespace program {{\n\n{}\n}}\n",
        functions.join("\n")
    );
    Ok(Kernel {
        source: text,
        data: layout.data,
        geometry,
    })
}

fn indented(lines: &[String]) -> impl Iterator<Item = String> {
    lines.iter().map(|line| format!("    {line}"))
}

struct Function {
    head: String,
    body: Vec<String>,
    /// The pieces in registers that it names.
    locals: BTreeSet<Id>,
}

struct Source<'a> {
    writer: Writer<'a>,
    functions: Vec<Function>,
    /// The headers that the steps need.
    headers: BTreeSet<&'static str>,
    /// How often each piece of storage is read, since a Cholesky factorization wrote it if one did.
    readers: FxHashMap<Id, usize>,
    /// The pieces that a Cholesky factorization writes, and how many factors are in registers.
    factored: FxHashSet<Id>,
    factors: usize,
    deepest: usize,
    /// How often each step's lines have come, and their function once they have one.
    copies: FxHashMap<Vec<String>, (u32, Option<usize>)>,
}

/// The operand that a step reads as a Cholesky factor to solve with.
fn factor_of(step: &Step) -> Option<&Operand> {
    step.operand(2)
        .filter(|_| step.opcode == Opcode::Solve(Solve::Llt))
}

impl Source<'_> {
    /// Adds a function, before which so many pieces in registers had been `named`.
    fn add_function(&mut self, head: String, body: Vec<String>, named: usize) {
        let locals = self.writer.named.get_mut().drain(named..).collect();
        self.functions.push(Function { head, body, locals });
    }

    /// Gives the functions' texts, and the members of the frame for the pieces in registers that several name.
    fn declare_registers(&self) -> (Vec<String>, String) {
        let mut users = BTreeMap::<Id, usize>::new();
        (self.functions.iter().flat_map(|function| &function.locals))
            .for_each(|&id| *users.entry(id).or_default() += 1);
        let code = self.writer.code;
        let declare = |id: Id| {
            let len = code.storage[id as usize]
                .shape
                .bytes()
                .div_ceil(code.dtype.size());
            format!("T {}[{len}];", register(id))
        };
        let text = |Function { head, body, locals }: &Function| {
            let locals = Vec::from_iter(locals.iter().map(|&id| match users[&id] {
                1 => declare(id),
                _ => format!("auto& {0} = frame.{0};", register(id)),
            }));
            let lines = Vec::from_iter(indented(&locals).chain(indented(body)));
            format!("{head} {{\n{}\n}}\n", lines.join("\n"))
        };
        let kept = users
            .iter()
            .filter(|(_, users)| **users > 1)
            .map(|(&id, _)| declare(id));
        (self.functions.iter().map(text).collect(), kept.collect())
    }

    /// Fills in `readers`.
    fn count_readers(&mut self, instructions: &[Instruction]) {
        for instruction in instructions {
            match instruction {
                Instruction::Step(step) => {
                    let reads = step
                        .operands
                        .iter()
                        .filter(|operand| operand.role != Role::Write);
                    reads.for_each(|operand| *self.readers.entry(operand.value).or_default() += 1);
                    if let Opcode::Llt { .. } = step.opcode {
                        for id in step.outputs() {
                            // The count cannot serve two factors, so both are then stored.
                            let count = if self.factored.insert(id) {
                                0
                            } else {
                                usize::MAX / 2
                            };
                            self.readers.insert(id, count);
                        }
                    }
                }
                Instruction::Store(transfer) => {
                    *self.readers.entry(transfer.storage).or_default() += 1
                }
                Instruction::Loop { body, .. } => self.count_readers(body),
                Instruction::Merge(_) | Instruction::Load(_) => {}
            }
        }
    }

    /// Gives the statements of some instructions, and about how many machine instructions they make.
    fn block(&mut self, instructions: &[Instruction]) -> (Vec<String>, u64) {
        let (mut calls, mut lines, mut size) = (Vec::new(), Vec::new(), 0);
        // The solves to come that have their factor in registers, each with the name of that.
        let (mut solves, named) = (FxHashMap::default(), self.writer.named.borrow().len());
        let limit = if self.writer.layout.is_unrolled {
            u64::MAX
        } else {
            FUNCTION_SIZE
        };
        for (index, instruction) in instructions.iter().enumerate() {
            let (before, after) = (
                index.checked_sub(1).map(|index| &instructions[index]),
                &instructions[index + 1..],
            );
            let is_transfer = |other: Option<&Instruction>| {
                matches!(other, Some(Instruction::Load(_) | Instruction::Store(_)))
            };
            size += match instruction {
                Instruction::Step(step) => {
                    let own = solves.remove(&index);
                    self.step(step, own, (index + 1, after), &mut solves, &mut lines)
                }
                Instruction::Merge(merge) => {
                    lines.push(self.merge(merge));
                    4
                }
                Instruction::Load(transfer) | Instruction::Store(transfer) => {
                    let is_load = matches!(instruction, Instruction::Load(_));
                    // A lone thread takes no barrier after a step, but a transfer mixes it with others.
                    lines.extend(
                        (self.writer.layout.item_threads == 1 && !is_transfer(before))
                            .then(|| "meet();".into()),
                    );
                    lines.push(self.transfer(transfer, is_load));
                    match (is_load, after.first()) {
                        (true, Some(Instruction::Load(_)))
                        | (false, Some(Instruction::Store(_))) => {}
                        (true, _) => lines.push("finish_copies(), meet();".into()),
                        (false, _) => lines.push("meet();".into()),
                    }
                    80
                }
                Instruction::Loop {
                    count,
                    is_backward,
                    running,
                    body,
                } => self.repeat(*count, (*is_backward, *running), body, &mut lines),
            };
            let is_last = after.is_empty() && !calls.is_empty();
            if solves.is_empty() && (is_last || (size > limit && !after.is_empty())) {
                let name = format!("part{}", self.functions.len());
                self.add_function(
                    format!("__device__ __noinline__ void {name}(Frame& frame)"),
                    lines,
                    named,
                );
                calls.push(format!("{name}(frame);"));
                (lines, size) = (Vec::new(), 0);
            }
        }
        if calls.is_empty() {
            (lines, size)
        } else {
            (calls, 0)
        }
    }

    fn repeat(
        &mut self,
        count: u32,
        (is_backward, running): (bool, Option<Id>),
        body: &[Instruction],
        lines: &mut Vec<String>,
    ) -> u64 {
        self.writer.depth += 1;
        self.deepest = self.deepest.max(self.writer.depth);
        let (slice, (body, size)) = (self.writer.slice(), self.block(body));
        let index = if is_backward {
            format!("{}u - step", count - 1)
        } else {
            "step".into()
        };
        lines.push(format!(
            "_Pragma(\"unroll 1\") for (unsigned step = 0; step < {count}u; ++step) {{"
        ));
        let stop = |id| {
            format!(
                "    if (!any_that_meets(real({}(0, 0)) > 0)) break;",
                self.writer.whole(id)
            )
        };
        lines.extend(running.map(stop));
        lines.push(format!("    {slice} = {index};"));
        lines.extend(indented(&body).chain(["}".into()]));
        self.writer.depth -= 1;
        size + 4
    }

    /// Writes a step, whose factor is in the registers with the name `own` if it has that. The instructions `after`
    /// it begin at this index.
    fn step(
        &mut self,
        step: &Step,
        own: Option<String>,
        (first, after): (usize, &[Instruction]),
        solves: &mut FxHashMap<usize, String>,
        lines: &mut Vec<String>,
    ) -> u64 {
        self.headers.extend(match step.opcode {
            Opcode::Qr(_) => ["program_orthogonal.cuh", "qr.cuh"].as_slice(),
            Opcode::FormQ | Opcode::LeastSquares { .. } => {
                &["program_orthogonal.cuh", "reflect.cuh"]
            }
            Opcode::Svd => &["program_orthogonal.cuh", "svd.cuh"],
            Opcode::Eigen { .. } => &["program_orthogonal.cuh", "eigen.cuh"],
            Opcode::Map(_)
            | Opcode::Combine(_)
            | Opcode::Product(_)
            | Opcode::Reduce(_)
            | Opcode::Apply(_) => &[],
            _ => &["program_factor.cuh"],
        });
        let name = format!("factor{}", self.factors);
        let mut factor = own.map(|name| (name, false));
        if let Some(declaration) = self.writer.declare_factor(step, &name) {
            let (out, known) = (step.outputs().next(), solves.len());
            let is_straight =
                |(_, next): &(usize, &Instruction)| !matches!(next, Instruction::Loop { .. });
            for (index, next) in (first..)
                .zip(after)
                .take(FACTOR_REACH)
                .take_while(is_straight)
            {
                if matches!(next, Instruction::Step(next) if factor_of(next).map(|operand| operand.value) == out)
                {
                    solves.insert(index, name.clone());
                }
            }
            let is_stored =
                out.and_then(|id| self.readers.get(&id)) != Some(&(solves.len() - known));
            lines.push(declaration);
            (factor, self.factors) = (Some((name, is_stored)), self.factors + 1);
        }
        let named = self.writer.named.borrow().len();
        let numbers = self.writer.begin_numbers();
        let statements = self.writer.step(
            step,
            factor
                .as_ref()
                .map(|(name, is_stored)| (name.as_str(), *is_stored)),
        );
        let mut own = vec!["{".into()];
        own.extend(indented(&statements));
        let is_shared = |operand: &Operand| {
            matches!(
                self.writer.layout.places[operand.value as usize].memory,
                Memory::Own | Memory::Spill
            )
        };
        own.push(
            if step.operands.iter().any(is_shared) {
                "} barrier();"
            } else {
                "}"
            }
            .into(),
        );
        let size = match step.opcode {
            opcode if is_orthogonal(opcode) => FUNCTION_SIZE / 2,
            Opcode::Map(_)
            | Opcode::Combine(_)
            | Opcode::Reduce(_)
            | Opcode::Apply(_)
            | Opcode::Product(_) => {
                8 + 2 * (step.call().work() / u64::from(self.writer.layout.item_threads)).min(200)
            }
            _ => 400,
        };
        let has_registers = factor.is_some() || self.writer.named.borrow().len() > named;
        let may_share = size > 4 * CALL_SIZE && !has_registers && !self.writer.layout.is_unrolled;
        match may_share.then(|| self.function_for(&own)).flatten() {
            Some(index) => {
                lines.push(format!("step{index}(frame, {numbers});"));
                CALL_SIZE
            }
            None => {
                if self.writer.layout.data.len() > numbers {
                    own.insert(1, format!("    constexpr int numbers = {numbers};"));
                }
                lines.append(&mut own);
                size
            }
        }
    }

    /// Counts a copy of a step that names nothing in registers. Gives the index of its function, if it has had enough.
    fn function_for(&mut self, lines: &[String]) -> Option<usize> {
        let (count, function) = self.copies.entry(lines.to_vec()).or_default();
        *count += 1;
        if *count > COPIES && function.is_none() {
            let index = *function.insert(self.functions.len());
            self.functions.push(Function {
                head: format!(
                    "__device__ __noinline__ void step{index}(Frame& frame, int numbers)"
                ),
                body: lines.to_vec(),
                locals: BTreeSet::new(),
            });
        }
        *function
    }

    fn merge(&mut self, merge: &Merge) -> String {
        let [earlier, later] = [merge.earlier, merge.later]
            .map(|id| id.map_or("0".into(), |id| self.writer.status(id)));
        let site = match merge.site {
            0 => "0u".into(),
            site => format!(
                "integer({})",
                self.writer.layout.add_number(&site.to_ne_bytes())
            ),
        };
        let (to, lenient) = (self.writer.status(merge.to), merge.is_lenient);
        format!(
            "{to} = merge_in_order({earlier}, {later}, [] {{ return {site}; }}, {lenient}, frame.failures);"
        )
    }

    fn transfer(&self, transfer: &Transfer, is_load: bool) -> String {
        let (writer, port) = (&self.writer, transfer.port);
        let (view, slice) = (
            writer.whole(transfer.storage),
            if transfer.is_slice {
                writer.slice()
            } else {
                "0".into()
            },
        );
        if is_load {
            return format!("load(frame, {view}, {port}, {slice});");
        }
        let apart = match writer.layout.places[transfer.storage as usize].memory {
            Memory::Own => "ITEM_BYTES",
            Memory::Spill => "SPILL_BYTES",
            Memory::Data | Memory::Status | Memory::Registers => "0",
        };
        format!(
            "store<{apart}, {}>(frame, {view}, {port}, {slice});",
            writer.code.results[port].cols
        )
    }
}
