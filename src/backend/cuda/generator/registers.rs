//! Chooses the pieces of storage that a thread keeps in its own registers.
//!
//! Registers have no addresses, so every loop over such a piece is unrolled. A lone thread can keep all of a small
//! problem there. Where several share a problem, each computes its scalars for itself, which needs no barrier.

use super::geometry::is_small_cholesky;
use crate::ir::program::{Code, Home, Instruction, Role, Step};
use crate::ir::{Elementary, Map, Opcode};

/// The most [work](crate::ir::Call::work) in the steps of a problem that is unrolled, each counted once.
const UNROLLED_WORK: u64 = 6000;
/// The most bytes that such a problem has in registers at once, and in shared memory. The first is more than there are,
/// since the compiler finishes a row of element-wise steps before it begins the next.
const UNROLLED_BYTES: (usize, usize) = (2048, 768);

/// Whether all of a step's indices are constants once it is unrolled.
fn can_unroll(step: &Step) -> bool {
    match step.opcode {
        Opcode::Map(kind) => kind != Map::Permutation,
        Opcode::Combine(_) | Opcode::Product(_) | Opcode::Reduce(_) | Opcode::Apply(_) => true,
        _ => is_small_cholesky(&step.call()),
    }
}

/// Whether each thread of a group can do a step's part for an operand of one element, which it writes or not.
fn can_repeat(step: &Step, writes: bool) -> bool {
    match step.opcode {
        // Only the group's first thread has the status.
        Opcode::Apply(Elementary::Succeeded) => !writes,
        Opcode::Combine(_) | Opcode::Reduce(_) | Opcode::Apply(_) => true,
        Opcode::Map(kind) => kind == Map::Identity,
        _ => false,
    }
}

/// Marks the pieces that no transfer touches, and all of whose steps `suit` them.
fn mark(code: &Code, suits: impl Fn(&Step, bool) -> bool) -> Vec<bool> {
    fn exclude(instructions: &[Instruction], marks: &mut [bool]) {
        for instruction in instructions {
            match instruction {
                Instruction::Load(transfer) | Instruction::Store(transfer) => {
                    marks[transfer.storage as usize] = false
                }
                Instruction::Loop { body, .. } => exclude(body, marks),
                Instruction::Step(_) | Instruction::Merge(_) => {}
            }
        }
    }
    let mut marks = Vec::from_iter(
        code.storage
            .iter()
            .map(|storage| storage.home == Home::Problem),
    );
    exclude(&code.instructions, &mut marks);
    code.each_step(|step, _| {
        for operand in &step.operands {
            marks[operand.value as usize] &=
                operand.view.stride == 0 && suits(step, operand.role != Role::Read);
        }
    });
    marks
}

/// The pieces in registers, for a problem that is small enough to be one thread's, and unrolled.
pub(super) fn of_lone_thread(code: &Code) -> Option<Vec<bool>> {
    let (marks, mut work) = (mark(code, |step, _| can_unroll(step)), 0);
    code.each_step(|step, _| work += step.call().work());
    let [kept, shared] = [true, false].map(|is_kept| bytes(code, |id| marks[id] == is_kept));
    (work <= UNROLLED_WORK
        && kept <= UNROLLED_BYTES.0
        && shared <= UNROLLED_BYTES.1
        && shared <= 3 * kept)
        .then_some(marks)
}

/// The pieces in registers, for any other problem.
pub(super) fn of_group(code: &Code) -> Vec<bool> {
    let marks = mark(code, can_repeat).into_iter().zip(&code.storage);
    marks
        .map(|(suits, storage)| suits && storage.shape.view().len() == 1)
        .collect()
}

/// The most bytes that a problem has at once, in the pieces that `count`.
pub(super) fn bytes(code: &Code, counts: impl Fn(usize) -> bool) -> usize {
    let is_own = |home| matches!(home, Home::Problem | Home::Sequence);
    code.place(|id, storage| {
        (is_own(storage.home) && counts(id as usize)).then(|| storage.shape.bytes())
    })
    .1
}
