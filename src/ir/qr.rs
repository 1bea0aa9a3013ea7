//! What both back ends' QR factorizations have in common.
//!
//! A reflection mixes rows, so the rounding of a heavy row would drown the light ones. A matrix that
//! is *graded*, whose rows differ widely in size, is therefore first eliminated with complete
//! pivoting, as Peters and Wilkinson proposed: Π·A·P = L·U. That leaves the grading in U. The
//! reflections then factor L = Q·S, and R is S·U.
//!
//! Beside each element, the elimination keeps its *noise*: the size of the largest number whose
//! rounding can have reached it. An element that is lost in its noise is no pivot, and a column that
//! has no other elements left depends on those already eliminated. A square matrix's L·U must
//! also pass the test of [`noise`](super::noise).
//!
//! Without pivots, a column depends on others if its diagonal element is within [`rank_tolerance`] of its
//! own norm, or is lost in the rounding of larger columns that cancel in it. With R's columns scaled to a
//! norm of one, the second means that its column of R⁻¹ has a norm of at least 1 /
//! [`noise`](super::noise::noise). One solve with Rᵀ estimates all those norms, and at most two are then
//! computed.
//!
//! A factor's `notes` are 32-bit words. They hold an element, tau, for each reflector, and then:
//!
//! | Words | What |
//! |---|---|
//! | 1 | Whether there are pivots. If not, the rest means nothing |
//! | 1 | A column of A that depends on others, or `u32::MAX` |
//! | One for each reflector | The row that each step swapped with its own |
//! | As many | The same for columns |

use super::header::shared;
use crate::base::scalar::Dtype;

shared! {
    QR_HEADER = "qr.h";

    /// What [`Opcode::Qr`](super::opcode::Opcode::Qr) factors.
    pub(crate) enum Factoring {
        /// `a` as it is.
        Plain,
        /// `a`, which is not wide, with pivots if it is graded.
        Pivoted,
        /// R·Pᵀ, where `a` is the square top of a factor whose notes are the fourth operand. That gives
        /// the R of A itself. If there are no pivots, `a` is only copied, and no notes are written.
        Unpivoted,
    }
}

/// The words in the notes of so many reflectors. They take the room of whole elements.
pub(crate) fn notes_len(dtype: Dtype, reflectors: usize) -> usize {
    let words = dtype.size() / 4;
    (reflectors.saturating_mul(words + 2).saturating_add(2))
        .div_ceil(words)
        .saturating_mul(words)
}

/// The tolerance of the rank. Without pivots, column `j` of R, of a matrix with so many `rows`, depends
/// on those before it if its diagonal element is no larger than this times the column's norm. So scaling
/// a column changes nothing.
pub(crate) fn rank_tolerance(dtype: Dtype, rows: u32) -> f64 {
    dtype.epsilon() * (8.0 + 2.0 * f64::from(rows).sqrt())
}
