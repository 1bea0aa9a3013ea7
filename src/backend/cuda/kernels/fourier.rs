//! The classes of the Fourier kernels, and the shape of a block's tile.

use super::class::{Class, Family, Kernel, Table, classes, source};
use crate::base::scalar::Dtype;
use crate::ir::shared;

shared! {
    HEADER = "fft.h";

    /// `fft.cu`'s flags.
    pub(crate) const INVERSE: u32 = 1;
    pub(crate) const FIRST: u32 = 2;
    pub(crate) const REAL_INPUT: u32 = 4;
    /// The flag for an input that has only the first half of a real column's spectrum.
    pub(crate) const HALF_INPUT: u32 = 8;
    pub(crate) const REAL_OUTPUT: u32 = 16;
    pub(crate) const HALF_OUTPUT: u32 = 32;
    /// The flag for a pass whose blocks may start before the launch ahead of it has ended.
    pub(crate) const SECOND: u32 = 64;

    /// The elements that a thread of `fft.cu` holds. A tile is full if the length is a power of two and no
    /// less than this. Otherwise it is at most half full.
    const HELD: u32 = 16;
}

/// A class of `fft.cu`. A tile takes 32 KiB in either precision.
macro_rules! passes {
    ($dtype:ident, $threads:literal, $resident:literal) => {
        Class {
            defines: &[("RESIDENT", $resident)],
            dtypes: &[Dtype::$dtype],
            blocks: |item| item.n.div_ceil(item.ld[2]).into(),
            overlaps: |item| item.flags & SECOND != 0,
            ..Class::new(source!("fft", "fft.cu"), $threads)
        }
    };
}

classes! {
    FOURIER = Family::Fourier;

    /// The kernels for Fourier transforms.
    pub(crate) enum FourierKernel {
        SinglePass => passes!(C32, 256, 2),
        DoublePass => passes!(C64, 128, 3),
        Spectrum => Class {
            dtypes: &[Dtype::C32, Dtype::C64],
            blocks: |item| item.elements().div_ceil(4 * 256),
            ..Class::new(source!("fft", "spectrum.cu"), 256)
        },
    }
}

/// `fft.cu`, for a complex type.
#[inline]
pub(crate) fn pass(dtype: Dtype) -> Kernel {
    match dtype {
        Dtype::C64 => FourierKernel::DoublePass.kernel(dtype),
        _ => FourierKernel::SinglePass.kernel(dtype),
    }
}

/// How many lines of this length a block takes at a time, or zero if not even one fits.
#[inline]
pub(crate) fn width(dtype: Dtype, length: u32) -> u32 {
    let threads = pass(dtype).class.threads;
    if length.is_power_of_two() && length >= HELD {
        return HELD * threads / length;
    }
    // These stages are slow, so the lines are spread over more blocks than they would fill.
    (HELD / 2 * threads / length).min((threads / length).max(2))
}
