//! What a slice of conjugate gradients is given, and what it reports.
//!
//! [`Opcode::Cg`](super::opcode::Opcode::Cg) works on a Hermitian, definite matrix of either sign that has
//! entries, and one column `b`. `blocks` is absent, or the inverse of the preconditioner, as
//! [`Sparse::Blocks`](super::Sparse::Blocks) lays it out. The first constant's parts are
//! the target for ‖r‖/‖b‖, and the most iterations in this slice, which may be none.
//!
//! `work` has no gaps. Its first column is x. Its other [`CG_COLUMNS`], and the
//! [`cg_state_bytes`] after them, are the back end's to use, and hold anything at the start. But if
//! the second constant is one, column [`CG_WEIGHTS`] holds real weights, and the norm of b or of a
//! residual is that of its elements times those.
//!
//! The solve *stops*, and then computes its true residual,
//! - when the recurrence's ‖r‖ is at most the target times ‖b‖, or epsilon times ‖r‖ at the start;
//! - when pᴴ·A·p or rᴴ·z is zero, is not finite or changes its sign, with x as it was before that
//!   iteration;
//! - or, in the `last` slice, when the iterations run out.
//!
//! If b is zero, x becomes zero and the residual is zero. If b or the first residual is not finite,
//! that is a breakdown, and the residual is NaN. Scaling b by a power of two changes no digit.

use super::header::shared;

pub(crate) const CG_COLUMNS: usize = 6;

/// The largest order of a block of the preconditioner.
pub(crate) const CG_BLOCK: usize = 64;

/// The bytes that follow the columns of a system of order `n`, from the next multiple of 16 on.
pub(crate) fn cg_state_bytes(n: usize) -> usize {
    if n > 1024 { 256 << 10 } else { 1 << 10 }
}

shared! {
    CG_HEADER = "cg.h";

    /// The column of `work` that holds the weights, if there are any.
    pub(crate) const CG_WEIGHTS: usize = 5;
    /// The place of the state in the second word of a [`CgReport`].
    const CG_STATE_SHIFT: u32 = 24;

    /// Whether a solve has stopped, and why.
    pub(crate) enum CgState {
        Running,
        Reached,
        Breakdown,
        OutOfIterations,
    }
}

/// The value in a slice's report: an `f64`, and a word that has from its low end 24 bits of
/// iterations, 8 of the state, and the high half of the `f64` of the growth.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CgReport {
    /// The residual relative to ‖b‖: the true one if the solve has stopped, and otherwise the recurrence's.
    pub residual: f64,
    /// ‖x‖ / ‖b‖, if this slice has stopped the solve.
    pub growth: f64,
    /// The iterations in this slice.
    pub iterations: u32,
    pub state: CgState,
}

const HIGH: u64 = !0 << 32;

impl CgReport {
    pub fn encode(self) -> [u64; 2] {
        let low = u64::from((self.state as u32) << CG_STATE_SHIFT | self.iterations);
        [self.residual.to_bits(), self.growth.to_bits() & HIGH | low]
    }

    pub fn decode([residual, rest]: [u64; 2]) -> Self {
        let state = [CgState::Running, CgState::Reached, CgState::Breakdown]
            .into_iter()
            .find(|&state| state as u8 == (rest >> CG_STATE_SHIFT) as u8)
            .unwrap_or(CgState::OutOfIterations);
        Self {
            residual: f64::from_bits(residual),
            growth: f64::from_bits(rest & HIGH),
            iterations: rest as u32 % (1 << CG_STATE_SHIFT),
            state,
        }
    }
}
