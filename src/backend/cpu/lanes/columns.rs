//! Small real products on a batch, with a part of one item's column in the lanes.
//!
//! A lone product does too little with each number to pay for interleaving it.

use std::ops::Range;

use pulp::{Arch, Simd, WithSimd};

use crate::Scalar;
use crate::base::scalar::Dtype;
use crate::ir::{Call, Opcode, View};

/// Whether a call that suits the lanes is such a product, with numbers for coefficients.
pub(super) fn suits(call: &Call) -> bool {
    matches!(call.opcode, Opcode::Product(_))
        && !call.dtype.is_complex()
        && call.args[1].steps().0 == 1
        && !call.args[3].is_present()
        && !call.has_status
        && call.download == 0
}

/// # Safety
///
/// As for [`run`](super::run), of a call that [`suits`].
pub(super) unsafe fn multiply(call: &Call, items: Range<u32>) {
    struct Products<'a>(&'a Call, Range<u32>);

    impl WithSimd for Products<'_> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: Simd>(self, _: S) {
            // SAFETY: the promise of `multiply`, and the type is the call's.
            unsafe {
                match self.0.dtype {
                    Dtype::F32 => multiply_as::<f32>(self.0, self.1),
                    _ => multiply_as::<f64>(self.0, self.1),
                }
            }
        }
    }

    Arch::new().dispatch(Products(call, items));
}

/// # Safety
///
/// As for [`multiply`], where `T` is the call's type.
#[inline(always)]
unsafe fn multiply_as<T: Scalar>(call: &Call, items: Range<u32>) {
    let [alpha, beta] = call.constants.map(|x| T::from_re_im(x.re, 0.0));
    let ([c, a, b, ..], mut top) = (call.operands(), 0);
    let strips = Strips {
        views: [c, a, b],
        alpha,
        beta,
    };
    // Some items at a time, which stay in the cache from one strip to the next.
    for first in items.clone().step_by(16) {
        let items = first..items.end.min(first + 16);
        // SAFETY: the caller's promise.
        unsafe {
            strips.compute::<8>(&mut top, &items);
            strips.compute::<4>(&mut top, &items);
            strips.compute::<2>(&mut top, &items);
            strips.compute::<1>(&mut top, &items);
        }
        top = 0;
    }
}

/// c = α·a·b + β·c, for the batches `[c, a, b]`.
struct Strips<T> {
    views: [View; 3],
    alpha: T,
    beta: T,
}

impl<T: Scalar> Strips<T> {
    /// Computes strips of so many `ROWS` from `top` down, for as long as they fit.
    ///
    /// # Safety
    ///
    /// The views are valid for these items, which no other thread has, and the columns of `a` have no gaps.
    #[inline(always)]
    unsafe fn compute<const ROWS: usize>(&self, top: &mut usize, items: &Range<u32>) {
        let ([c, a, b], alpha, beta) = (self.views, self.alpha, self.beta);
        let (a_across, (b_down, b_across)) = (a.steps().1, b.steps());
        while *top + ROWS <= c.rows as usize {
            for item in items.clone() {
                let [to, left, right] = [c, a, b].map(|view| view.item(item).address as *mut T);
                for j in 0..c.cols as usize {
                    // SAFETY: the caller's promise, and the loops stay inside the matrices.
                    unsafe {
                        let mut sums = [T::ZERO; ROWS];
                        for k in 0..a.cols as usize {
                            let column = left.add(*top + k * a_across).cast::<[T; ROWS]>().read();
                            let factor = right.add(k * b_down + j * b_across).read();
                            (0..ROWS).for_each(|i| sums[i] += column[i] * factor);
                        }
                        let to = to.add(*top + j * c.ld as usize).cast::<[T; ROWS]>();
                        (0..ROWS).for_each(|i| sums[i] = alpha * sums[i]);
                        if beta != T::ZERO {
                            let old = to.read();
                            (0..ROWS).for_each(|i| sums[i] += beta * old[i]);
                        }
                        to.write(sums);
                    }
                }
            }
            *top += ROWS;
        }
    }
}
