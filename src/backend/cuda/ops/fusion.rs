//! Launches neighbouring groups as one: a chain, or factorizations with their solves.

use super::chain::{self, dtype, suits};
use super::dispatch::plan;
use super::solvers;
use crate::Result;
use crate::backend::cuda::kernels::chain::STEPS;
use crate::backend::cuda::kernels::helpers::STRANDS;
use crate::backend::cuda::launch::{Context, Group};
use crate::backend::interface::Cost;
use crate::ir::{Call, Opcode};

/// Whether a run of groups is a chain, if it fuses at all.
#[inline]
fn is_chain(run: &[&[Call]]) -> bool {
    !matches!(run[0][0].opcode, Opcode::Llt { .. } | Opcode::Lu)
}

/// Whether `next` may join a run that [is a chain](is_chain).
fn extends_chain(context: &'static Context, urgent: bool, run: &[&[Call]], next: &[Call]) -> bool {
    let steps = run.iter().map(|calls| calls.len()).sum::<usize>();
    // The groups of a longer run have passed all tests already.
    let first = if run.len() == 1 { run[0] } else { &[] };
    let both_suit = |blocks| suits(first, blocks) && suits(next, blocks);
    if steps + next.len().max(1) > STEPS || !both_suit(STRANDS) {
        return false;
    }
    // A call is on a lane until it has loaded its own kernel, so it must get to do that.
    let is_loaded = |call: &Call| urgent || plan(context, call).cost == Cost::Short;
    next.is_empty()
        || dtype(run.iter().copied().chain([next]))
            .and_then(|dtype| context.interpreter(dtype))
            .is_some_and(|kernel| kernel.blocks == STRANDS || both_suit(kernel.blocks))
            && first.iter().chain(next).all(is_loaded)
}

/// Answers [`Queue::fuses`](crate::backend::interface::Queue::fuses) for a queue that is `urgent` or not.
pub(crate) fn fuses(
    context: &'static Context,
    urgent: bool,
    run: &[&[Call]],
    next: &[Call],
) -> bool {
    match run {
        _ if is_chain(run) => extends_chain(context, urgent, run, next),
        [first] => solvers::fuses(first, next),
        _ => false,
    }
}

/// # Safety
///
/// As for [`Queue::launch_fused`](crate::backend::interface::Queue::launch_fused).
pub(crate) unsafe fn run_fused(group: &mut Group<'_>, run: &[&[Call]]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match run {
            [first, second] if !is_chain(run) => solvers::run_fused(group, first, second),
            _ => chain::run(group, run),
        }
    }
}
