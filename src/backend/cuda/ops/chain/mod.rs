//! Runs neighbouring narrow groups of vector and scalar calls as one launch.
//!
//! Invariant: a call gives the same bits in a chain as alone, since timing decides which it gets.

mod program;
mod step;

use self::program::Assembler;
use crate::Result;
use crate::backend::cuda::kernels::chain::{Interpreter, STEPS, STRANDS, TILE};
use crate::backend::cuda::launch::context::Card;
use crate::backend::cuda::launch::group::Group;
use crate::backend::interface::Cost;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode};

/// The elements that a block takes in one round of loads.
const ROUND: u32 = 2 * TILE;
/// A launch of its own is quicker for a group that would take more rounds than this.
const ROUNDS: u32 = 4;
/// The longest vector in a chain.
pub(super) const LONGEST: u32 = ROUNDS * ROUND * STRANDS;

/// Whether a group is worth a place in a chain that has so many blocks.
#[inline]
fn suits(calls: &[Call], blocks: u32) -> bool {
    let rounds = |call| Some(step::length(call)?.div_ceil(ROUND * blocks));
    calls.len() <= ROUNDS as usize
        && (calls.iter().map(rounds).sum::<Option<u32>>()).is_some_and(|sum| sum <= ROUNDS)
}

/// The type of the kernel that can run these groups. A complex one also does real arithmetic.
fn dtype<'a>(groups: impl Iterator<Item = &'a [Call]> + Clone) -> Option<Dtype> {
    let mut firsts = groups.map(|calls| &calls[0]);
    let widest = firsts.clone().max_by_key(|call| call.dtype.is_complex())?;
    let takes = |call: &Call| match call.opcode {
        Opcode::Arithmetic(_) => call.dtype.real() == widest.dtype.real(),
        _ => call.dtype == widest.dtype,
    };
    firsts.all(takes).then_some(widest.dtype)
}

/// Whether a run of groups is a chain, if it fuses at all.
#[inline]
pub(crate) fn is_chain(run: &[&[Call]]) -> bool {
    !matches!(run[0][0].opcode, Opcode::Llt { .. } | Opcode::Lu)
}

/// As [`Queue::fuses`](crate::backend::interface::Queue::fuses), for a run that [is a chain](is_chain).
pub(crate) fn fuses(card: &'static Card, urgent: bool, run: &[&[Call]], next: &[Call]) -> bool {
    let steps = run.iter().map(|calls| calls.len()).sum::<usize>();
    // The groups of a longer run have passed all tests already.
    let first = if run.len() == 1 { run[0] } else { &[] };
    let both_suit = |blocks| suits(first, blocks) && suits(next, blocks);
    if steps + next.len().max(1) > STEPS || !both_suit(STRANDS) {
        return false;
    }
    // A call is on a lane until it has loaded its own kernel, so it must get to do that.
    let is_loaded = |call: &Call| urgent || super::plan(card, call).cost == Cost::Short;
    next.is_empty()
        || dtype(run.iter().copied().chain([next]))
            .and_then(|dtype| Interpreter::get(card, dtype))
            .is_some_and(|kernel| kernel.blocks == STRANDS || both_suit(kernel.blocks))
            && first.iter().chain(next).all(is_loaded)
}

/// Whether the chain's kernel can run this group by itself.
pub(super) fn takes(card: &'static Card, calls: &[Call]) -> bool {
    suits(calls, STRANDS)
        && Interpreter::get(card, calls[0].dtype).is_some_and(|kernel| suits(calls, kernel.blocks))
}

/// # Safety
///
/// As for [`Queue::launch_fused`](crate::backend::interface::Queue::launch_fused), but that one group which
/// the kernel [`takes`] will do.
pub(crate) unsafe fn run(group: &mut Group<'_>, run: &[&[Call]]) -> Result<()> {
    let kernel = dtype(run.iter().copied()).and_then(|dtype| Interpreter::get(group.card, dtype));
    let kernel = kernel.expect("only a loaded kernel fuses");
    let mut assembler = Assembler::default();
    (run.iter().copied().flatten()).for_each(|call| assembler.push(call));
    // SAFETY: the caller vouches for the calls, and the assembler has ordered their conflicts.
    unsafe { kernel.launch(group, &assembler.steps, assembler.longest) }
}
