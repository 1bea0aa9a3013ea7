//! What both back ends need to know of a Fourier transform.

use super::call::Call;
use super::opcode::{Fourier, Opcode};

/// The terms of a real column's spectrum that determine the rest.
pub(crate) fn half(rows: usize) -> usize {
    rows / 2 + usize::from(rows > 0)
}

/// A call of [`Opcode::Fft`], without its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transform {
    pub kind: Fourier,
    /// Whether the rows are transformed too.
    pub plane: bool,
    /// The shape of the signal, which a half spectrum does not have.
    pub rows: u32,
    pub cols: u32,
}

impl Transform {
    #[inline]
    pub fn of(call: &Call) -> Self {
        let Opcode::Fft { kind, plane } = call.opcode else {
            unreachable!("the call is a transform")
        };
        let [out, from, ..] = &call.operands();
        Self {
            kind,
            plane,
            rows: out.rows.max(from.rows),
            cols: out.cols,
        }
    }

    /// What the sums are multiplied by.
    pub fn scale(&self) -> f64 {
        let across = if self.plane { self.cols } else { 1 };
        match self.kind {
            Fourier::Forward | Fourier::Real => 1.0,
            Fourier::Inverse | Fourier::InverseReal => {
                1.0 / (f64::from(self.rows) * f64::from(across))
            }
        }
    }
}

/// The largest prime factor of a length, or one.
pub(crate) fn largest_factor(mut length: u32) -> u32 {
    let mut factor = 2;
    while factor <= length / factor {
        match length % factor {
            0 => length /= factor,
            _ => factor += 1,
        }
    }
    length
}

/// About how many complex numbers the tables of a library's plan for this length hold. With a large
/// factor it is a convolution of up to four times the length.
pub(crate) fn table_elements(length: u32) -> usize {
    match largest_factor(length) {
        ..=7 => length as usize,
        _ => 4 * (2 * length as usize).next_power_of_two(),
    }
}
