//! Which groups the chain's kernel takes, and its launch.

use super::program::Assembler;
use super::step::{self, ROUND_ELEMENTS, ROUNDS};
use crate::Result;
use crate::backend::cuda::kernels::chain::FEW;
use crate::backend::cuda::kernels::helpers::STRANDS;
use crate::backend::cuda::launch::{Context, Group};
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode};

/// Whether a group is worth a place in a chain that has so many blocks.
#[inline]
pub(crate) fn suits(calls: &[Call], blocks: u32) -> bool {
    let rounds = |call| Some(step::length(call)?.div_ceil(ROUND_ELEMENTS * blocks));
    calls.len() <= ROUNDS as usize
        && (calls.iter().map(rounds).sum::<Option<u32>>()).is_some_and(|sum| sum <= ROUNDS)
}

/// The type of the kernel that can run these groups. A complex one also does real arithmetic.
pub(crate) fn dtype<'a>(groups: impl Iterator<Item = &'a [Call]> + Clone) -> Option<Dtype> {
    let mut firsts = groups.map(|calls| &calls[0]);
    let widest = firsts.clone().max_by_key(|call| call.dtype.is_complex())?;
    let takes = |call: &Call| match call.opcode {
        Opcode::Arithmetic(_) => call.dtype.real() == widest.dtype.real(),
        _ => call.dtype == widest.dtype,
    };
    firsts.all(takes).then_some(widest.dtype)
}

/// Whether the chain's kernel can run this group by itself.
pub(crate) fn takes(context: &'static Context, calls: &[Call]) -> bool {
    suits(calls, STRANDS)
        && context
            .interpreter(calls[0].dtype)
            .is_some_and(|kernel| suits(calls, kernel.blocks))
}

/// # Safety
///
/// As for [`Queue::launch_fused`](crate::backend::interface::Queue::launch_fused), but that one group which
/// the kernel [`takes`] will do.
pub(crate) unsafe fn run(group: &mut Group<'_>, run: &[&[Call]]) -> Result<()> {
    let kernel = dtype(run.iter().copied()).and_then(|dtype| group.context.interpreter(dtype));
    let kernel = kernel.expect("only a loaded kernel fuses");
    let mut assembler = Assembler::default();
    (run.iter().copied().flatten()).for_each(|call| assembler.push(call));
    let rest = match assembler.steps.get(FEW..) {
        None | Some([]) => 0,
        Some(rest) => group.publish(rest)?,
    };
    group.launches += 1;
    // SAFETY: the caller vouches for the calls, and the assembler has ordered their conflicts.
    unsafe { kernel.launch(group.stream, &assembler.steps, rest, assembler.longest) }
}
