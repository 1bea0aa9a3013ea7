//! When a pivot is only rounding noise, and when a diagonal is real. Both back ends apply these rules
//! on every route: the CPU's `noise.rs` and the GPU's `noise.cuh`.
//!
//! Pivot k of L·U is yᵀ·A·z, where y and z are one at k and make the leading block's other equations
//! vanish. Rounding each product of the elimination moves it by about ε times
//!
//! ```text
//! S = Σⱼ ‖(yᵢ·lᵢⱼ)ᵢ‖ · ‖(uⱼᵢ·zᵢ)ᵢ‖,
//! ```
//!
//! which for Cholesky is Σᵢ aᵢᵢ·|zᵢ|². A pivot of at most [`noise`] times S is no pivot. S scales with the
//! pivot when rows or columns are scaled, and grows with the order as the errors do, so the threshold
//! is a constant. S takes a triangular solve for each pivot, so it is found for at most three:
//!
//! 1. A pivot is a *suspect* if it is at most [`screen`] times aₖₖ for Cholesky, or times an element of
//!    its column of U for LU. If there is none, go to step 4.
//! 2. A suspect's *strength* is its size over Σⱼ |lₖⱼ·uⱼₖ|, a sum that S is about as large as at least.
//!    The first whose strength is at most [`noise`] fails.
//! 3. Otherwise the weakest suspect is compared with its S, and then the last pivot with its own, since a
//!    null vector that has no zeros leaves its noise there. An S that overflows proves nothing.
//! 4. No pivot is small if a null vector shrinks geometrically, but U's inverse grows. So solve
//!    Uᵀ·w = (uₖₖ·sₖ)ₖ, with the s of [`probe`]. If an element of w reaches [`growth`], take v = w / ‖w‖,
//!    y = L⁻ᵀ·v and z = U⁻¹·v̄. Then yᵀ·A·z is one, and is compared with its S as a pivot would be. If it
//!    fails, the last pivot is named.
//!
//! Cholesky, whose U is Lᴴ, can often skip step 4. The product of its pivots' strengths is the determinant of A scaled
//! to a unit diagonal, which is under three times the least eigenvalue. So the step cannot fail unless that product
//! is at most [`least_determinant`]. A GPU adds up the bits that the pivots have lost instead.
//!
//! A GPU's routines may subtract the products one at a time, where the CPU's add them up first. A product
//! below half a unit in the last place is then lost, and in a large matrix that fills in, the losses all
//! have one sign. So in steps 3 and 4 a GPU's blocks raise the threshold: by each term j of S, times the share
//! of pivot j that such products add up to.

use super::header::shared;
use crate::base::scalar::Dtype;

shared! {
    HEADER = "noise.h";

    /// The thresholds of noise, 2ε and 4ε. Singular matrices leave up to about 1.5ε. In single precision
    /// there is no room for more: a system at 4ε may still be solved to two digits.
    const NOISE_F32: f64 = 2.384185791015625e-7;
    const NOISE_F64: f64 = 8.881784197001252e-16;
    /// The thresholds of the screen, 2⁻⁷ and 2⁻²⁰. Where noise is amplified past √ε, an earlier pivot is
    /// usually smaller than that.
    const SCREEN_F32: f64 = 0.0078125;
    const SCREEN_F64: f64 = 9.5367431640625e-7;
    /// The thresholds of growth, 2¹³ and 2⁴⁰. Singular matrices reach about 1/ε, and random ones a few hundred.
    const GROWTH_F32: f64 = 8192.0;
    const GROWTH_F64: f64 = 1099511627776.0;
    /// Those for Cholesky, 2⁵ and 2¹⁶, where singular matrices reach about 1/√ε.
    const CHOLESKY_GROWTH_F32: f64 = 32.0;
    const CHOLESKY_GROWTH_F64: f64 = 65536.0;
    /// The thresholds of lost bits. They are 0.69 of the bound, so that a float's bits may stand for its logarithm.
    const LOST_BITS_F32: f64 = 14.0;
    const LOST_BITS_F64: f64 = 33.0;
    /// 2¹⁶ over the golden ratio, whose multiples have no period that a matrix is likely to share.
    const PROBE_STEP: u32 = 40503;
    /// The thresholds of a real diagonal, √ε, which leaves room for the cancellation in a Schur complement.
    const REAL_F32: f64 = 3.4526698e-4;
    const REAL_F64: f64 = 1.4901161193847656e-8;
}

fn by_precision(dtype: Dtype, single: f64, double: f64) -> f64 {
    match dtype.real() {
        Dtype::F32 => single,
        _ => double,
    }
}

/// The share of S up to which a pivot is noise.
#[inline]
pub(crate) fn noise(dtype: Dtype) -> f64 {
    by_precision(dtype, NOISE_F32, NOISE_F64)
}

/// The relative size up to which a pivot is a suspect.
#[inline]
pub(crate) fn screen(dtype: Dtype) -> f64 {
    by_precision(dtype, SCREEN_F32, SCREEN_F64)
}

/// The size from which an element of w calls for an S.
#[inline]
pub(crate) fn growth(dtype: Dtype, cholesky: bool) -> f64 {
    match cholesky {
        true => by_precision(dtype, CHOLESKY_GROWTH_F32, CHOLESKY_GROWTH_F64),
        false => by_precision(dtype, GROWTH_F32, GROWTH_F64),
    }
}

/// The product of Cholesky's strengths up to which the inverse is looked at.
#[inline]
pub(crate) fn least_determinant(dtype: Dtype) -> f64 {
    0.5_f64.powi(by_precision(dtype, LOST_BITS_F32, LOST_BITS_F64) as i32)
}

/// Element `k` of the right-hand side that probes U's inverse. It is between one and two.
#[inline]
pub(crate) fn probe(k: usize) -> f64 {
    1.0 + f64::from((k as u16).wrapping_mul(PROBE_STEP as u16)) / 65536.0
}

/// The largest imaginary part that a self-adjoint matrix's diagonal may have: relative to the element's
/// real part for Cholesky, and to the largest element, rounded up to a power of two, for an eigenproblem.
#[inline]
pub(crate) fn imaginary(dtype: Dtype) -> f64 {
    by_precision(dtype, REAL_F32, REAL_F64)
}
