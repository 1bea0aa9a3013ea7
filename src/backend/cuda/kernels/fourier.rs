//! The classes of the Fourier kernels, and the shape of a block's tile.

use super::item::Item;
use super::{Class, Family, Kernel};
use crate::base::scalar::Dtype;

/// `fft.cu`'s flags.
pub(crate) const INVERSE: u32 = 1;
pub(crate) const FIRST: u32 = 2;
pub(crate) const REAL_INPUT: u32 = 4;
pub(crate) const HALF_INPUT: u32 = 8;
pub(crate) const REAL_OUTPUT: u32 = 16;
pub(crate) const HALF_OUTPUT: u32 = 32;
pub(crate) const SECOND: u32 = 64;

/// The elements that a thread of `fft.cu` holds.
const HELD: u32 = 16;

/// A tile takes 32 KiB in either precision.
macro_rules! passes {
    ($dtype:ident, $threads:literal, $resident:literal) => {
        Class {
            defines: &[("THREADS", $threads), ("RESIDENT", $resident)],
            dtypes: &[Dtype::$dtype],
            blocks: |item| item.n.div_ceil(item.ld[2]).into(),
            overlaps: |item| item.flags & SECOND != 0,
            ..Class::new(source!("fft", "fft.cu"), $threads)
        }
    };
}

pub(super) static CLASSES: [Class; 3] = [
    passes!(C32, 256, 2),
    passes!(C64, 128, 3),
    Class {
        dtypes: &[Dtype::C32, Dtype::C64],
        blocks: |item: &Item| (u64::from(item.m) * u64::from(item.n)).div_ceil(4 * 256),
        ..Class::new(source!("fft", "spectrum.cu"), 256)
    },
];

/// `fft.cu`, for a complex type.
#[inline]
pub(crate) fn pass(dtype: Dtype) -> Kernel {
    Kernel::new(Family::Fourier, (dtype == Dtype::C64).into(), dtype)
}

/// `spectrum.cu`, for a complex type.
pub(crate) fn spectrum(dtype: Dtype) -> Kernel {
    Kernel::new(Family::Fourier, 2, dtype)
}

/// How many lines of this length a block takes at a time, or zero if not even one fits.
#[inline]
pub(crate) fn width(dtype: Dtype, length: u32) -> u32 {
    let threads = pass(dtype).class().threads;
    if length.is_power_of_two() && length >= HELD {
        return HELD * threads / length;
    }
    // These stages are slow, so the lines are spread over more blocks than they would fill.
    (HELD / 2 * threads / length).min((threads / length).max(2))
}
