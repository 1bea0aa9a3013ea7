//! The sizes of a matrix's rows, and arithmetic on them.

use super::views::{elements, elements_mut};
use crate::Scalar;
use crate::base::scalar::{modulus, widen};
use crate::ir::{Call, Scaling};

/// The Euclidean norm, with no overflow or underflow on the way. It is NaN if an element is not finite.
pub(super) fn norm<T: Scalar>(x: impl Iterator<Item = T> + Clone) -> f64 {
    let parts = x.map(widen);
    let largest = parts.clone().fold(f64::MIN_POSITIVE, |most, x| {
        most.max(x.re.abs()).max(x.im.abs())
    });
    largest * parts.map(|x| (x / largest).norm_sqr()).sum::<f64>().sqrt()
}

/// Element `i` of [`Scaling::Random`], as `scaling.cu` has it too.
fn random(seed: u64, i: usize) -> f64 {
    let bits = ((seed << 32) + i as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let centred = (bits >> 11) as f64 / (1_u64 << 52) as f64 - 1.0;
    centred + 0.5_f64.copysign(centred)
}

fn fill<T: Scalar>(out: &mut [T], value: impl Fn(usize) -> f64) {
    let most = T::DTYPE.greatest();
    for (i, out) in out.iter_mut().enumerate() {
        *out = T::from_re_im(value(i).clamp(-most, most), 0.0);
    }
}

/// # Safety
///
/// As for [`Queue::launch`](crate::backend::interface::Queue::launch), and `T` is the call's type.
pub(super) unsafe fn run<T: Scalar>(kind: Scaling, call: &Call) {
    let [out, second, third, ..] = call.operands();
    let (alpha, beta) = (call.constants[0].re, call.constants[0].im);
    // SAFETY: the views are valid for the call, and are columns of the types that `Scaling` states.
    unsafe {
        let (out, y) = (elements_mut::<T>(out), elements::<T>(third));
        let x = |i: usize| modulus(elements::<T>(second)[i]);
        match kind {
            Scaling::RowNorms => {
                let offsets = elements::<u32>(second);
                let row = |i: usize| &y[offsets[i] as usize..offsets[i + 1] as usize];
                fill(out, |i| norm(row(i).iter().copied()));
            }
            Scaling::Hypot => fill(out, |i| {
                (alpha * x(i)).hypot(y.get(i).map_or(beta, |&y| beta * modulus(y)))
            }),
            Scaling::Reciprocal => fill(out, |i| if x(i) == 0.0 { 0.0 } else { 1.0 / x(i) }),
            Scaling::Root => fill(out, |i| x(i).sqrt()),
            Scaling::AtLeast => fill(out, |i| f64::from(x(i) >= alpha)),
            Scaling::Random => fill(out, |i| random(alpha as u64, i)),
        }
    }
}
