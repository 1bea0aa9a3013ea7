//! Copies matrices between problems' own memory and interleaved memory.

use std::array;
use std::ops::Neg;

use pulp::{Simd, WithSimd};

use super::executable::Executable;
use super::transpose::transposed;
use crate::ir::View;

/// One copy for all lanes.
pub(super) struct Transfer {
    /// The first lane's matrix, with the stride to the next one's.
    pub outer: View,
    /// The lanes that have a problem. The others repeat the last of those.
    pub active: usize,
    /// The matrix in interleaved memory, which has no gaps.
    pub inner: *mut u8,
    pub is_load: bool,
}

impl Transfer {
    /// Copies the numbers of an `executable`'s lanes.
    ///
    /// # Safety
    ///
    /// Both sides are valid, and do not overlap. No other thread writes either, or reads the one that is written.
    pub unsafe fn run(&self, executable: &Executable) {
        struct Dispatched<'a>(&'a Transfer, usize, usize);

        impl WithSimd for Dispatched<'_> {
            type Output = ();

            #[inline(always)]
            fn with_simd<S: Simd>(self, _: S) {
                let Self(transfer, size, lanes) = self;
                // SAFETY: the promise of `run`.
                unsafe {
                    match (size, if lanes == 1 { 0 } else { size_of::<S::f64s>() }) {
                        (4, 16) => transfer.copy::<f32, 4>(),
                        (4, 32) => transfer.copy::<f32, 8>(),
                        (4, 64) => transfer.copy::<f32, 16>(),
                        (4, _) => transfer.copy::<f32, 1>(),
                        (_, 16) => transfer.copy::<f64, 2>(),
                        (_, 32) => transfer.copy::<f64, 4>(),
                        (_, 64) => transfer.copy::<f64, 8>(),
                        _ => transfer.copy::<f64, 1>(),
                    }
                }
            }
        }

        (executable.arch).dispatch(Dispatched(self, executable.size, executable.lanes));
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the lanes are one or fill a vector of the processor.
    #[inline(always)]
    unsafe fn copy<R: Copy + Neg<Output = R>, const LANES: usize>(&self) {
        let view = self.outer;
        let own: [*mut R; LANES] =
            array::from_fn(|lane| view.item(lane.min(self.active - 1) as u32).address as _);
        let (parts, inner) = (
            usize::from(view.element) / size_of::<R>(),
            self.inner.cast::<[R; LANES]>(),
        );
        // SAFETY: the caller's promise, and the loops stay inside the matrices.
        unsafe {
            if view.is_packed(1) {
                let numbers = view.bytes() / size_of::<R>();
                let whole = numbers - numbers % LANES;
                // A square of numbers at a time, so that both sides move whole vectors.
                for k in (0..whole).step_by(LANES) {
                    let square = inner.add(k).cast::<[[R; LANES]; LANES]>();
                    let row = |lane: usize| own[lane].add(k).cast::<[R; LANES]>();
                    // The processor does not foresee the next problems' reads, since so many short runs take turns.
                    for lane in (0..LANES).filter(|_| LANES > 1) {
                        prefetch(
                            row(lane)
                                .cast::<u8>()
                                .wrapping_add(LANES * view.stride as usize),
                        );
                    }
                    if self.is_load {
                        square.write(transposed(array::from_fn(|lane| row(lane).read())));
                    } else {
                        let rows = transposed(square.read());
                        (0..LANES)
                            .rev()
                            .for_each(|lane| row(lane).write(rows[lane]));
                    }
                }
                for k in whole..numbers {
                    match self.is_load {
                        true => inner.add(k).write(own.map(|own| own.add(k).read())),
                        false => scatter(inner.add(k).read(), own, k),
                    }
                }
                return;
            }
            let ((down, across), mut inner) = (view.steps(), inner);
            for j in 0..view.cols as usize {
                for i in 0..view.rows as usize {
                    for part in 0..parts {
                        let k = (i * down + j * across) * parts + part;
                        match self.is_load {
                            true if part == 1 && view.conjugated => {
                                inner.write(own.map(|own| -own.add(k).read()))
                            }
                            true => inner.write(own.map(|own| own.add(k).read())),
                            false => scatter(inner.read(), own, k),
                        }
                        inner = inner.add(1);
                    }
                }
            }
        }
    }
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    _ = address;
}

/// Stores number `k` of each problem.
///
/// # Safety
///
/// Each problem has that number.
#[inline(always)]
unsafe fn scatter<R: Copy, const LANES: usize>(
    numbers: [R; LANES],
    own: [*mut R; LANES],
    k: usize,
) {
    // Backwards, so that the last problem's own lane has the last word over those that repeat it.
    // SAFETY: the caller's promise.
    (0..LANES)
        .rev()
        .for_each(|lane| unsafe { own[lane].add(k).write(numbers[lane]) });
}
