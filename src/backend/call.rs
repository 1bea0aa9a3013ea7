//! An operation as plain data.

use num_complex::Complex;

use super::{Estimate, Opcode, Sparse, View};
use crate::scalar::Dtype;

/// The most operands that a call has.
pub(crate) const MAX_ARGS: usize = 5;

/// Which operand of a batch takes its items' failures, if its opcode can fail: a 32-bit integer for
/// each item, which gets what a [`Report`](super::Report)'s code would, zero included.
pub(crate) const STATUS: usize = MAX_ARGS - 1;

/// One operation with its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub opcode: Opcode,
    pub dtype: Dtype,
    /// Whether it has a [`STATUS`] operand.
    pub has_status: bool,
    /// The items of a batch, or one. Never zero.
    pub count: u32,
    pub args: [View; MAX_ARGS],
    /// Values from the host, which are exact in the call's type.
    pub constants: [Complex<f64>; 2],
    /// If not zero, pinned memory that also gets the first operand, without gaps. That saves a
    /// download its own launch.
    pub echo: u64,
    /// The address of this call's zeroed [`Report`](super::Report), which the device can reach.
    pub report: u64,
}

impl Call {
    #[inline]
    pub fn new(opcode: Opcode, dtype: Dtype) -> Self {
        Self {
            opcode,
            dtype,
            has_status: false,
            count: 1,
            args: Default::default(),
            constants: Default::default(),
            echo: 0,
            report: 0,
        }
    }

    /// Whether its items are launched as a batch, and not as one of a group.
    #[inline]
    pub fn is_batch(&self) -> bool {
        self.count > 1 || self.has_status
    }

    /// Whether a factorization takes a singular matrix, or another call the LU factors of one. The first
    /// constant says so, for the opcodes that make or read factors and have no other use for it.
    #[inline]
    pub fn is_lenient(&self) -> bool {
        let has_factors = matches!(
            self.opcode,
            Opcode::Llt { .. }
                | Opcode::Lu
                | Opcode::Solve(_)
                | Opcode::Map(_)
                | Opcode::LogDeterminant
                | Opcode::Determinant
                | Opcode::Estimate(_)
        );
        has_factors && self.constants[0].re != 0.0
    }

    /// One item of a batch as a call of its own, with another report.
    pub fn item(&self, index: u32, report: u64) -> Self {
        let echo = match self.echo {
            0 => 0,
            echo => echo + u64::from(index) * self.bytes() as u64,
        };
        Self {
            has_status: false,
            count: 1,
            args: self.args.map(|view| view.item(index)),
            echo,
            report,
            ..*self
        }
    }

    /// The bytes in one item of the first operand.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.args[0].bytes()
    }

    /// About how many real multiplications or element moves one item takes.
    pub fn work(&self) -> u64 {
        let [out, second, third, fourth, _] = &self.args;
        let (rows, cols) = (u64::from(out.rows), u64::from(out.cols));
        let cost = if self.dtype.is_complex() { 4 } else { 1 };
        // An entry of a sparse matrix takes about as long as four of a dense one.
        let entries = 4 * cost * u64::from(fourth.rows);
        let per_element = match self.opcode {
            Opcode::Sparse(Sparse::Product) => return (entries + rows).saturating_mul(cols),
            Opcode::Cg { .. } => return (entries + 16 * rows) * (self.constants[0].im as u64 + 2),
            Opcode::Indexed(kind) => return kind.work(self).saturating_mul(4 * cost),
            Opcode::Sparse(Sparse::BlockProduct) => third.rows.into(),
            Opcode::Scaling(_) => return 4 * (rows + u64::from(third.rows)),
            Opcode::Sparse(Sparse::Gather) => 2,
            Opcode::Sparse(Sparse::Dense | Sparse::Blocks { .. }) => 8,
            Opcode::Sparse(Sparse::Multiply) => 64,
            Opcode::Llt { .. } => rows / 6,
            Opcode::Lu => rows / 3,
            Opcode::Qr(_) => rows.min(cols),
            Opcode::FormQ => 2 * u64::from(second.rows.min(second.cols)),
            Opcode::LeastSquares { .. } => 2 * third.len() as u64 / rows.max(1),
            Opcode::Svd => (second.len() as u64 + third.len() as u64).saturating_mul(8),
            Opcode::Eigen { .. } => 4 * rows,
            Opcode::Fft { plane, .. } => {
                let length = if plane { rows * cols } else { rows };
                u64::from(length.max(1).ilog2() / 2 + 1)
            }
            Opcode::Solve(_) => rows,
            Opcode::Triangular { .. } => rows / 2,
            Opcode::Product(_) => second.cols.into(),
            Opcode::LogDeterminant | Opcode::Determinant => second.rows.into(),
            Opcode::Reduce(_) | Opcode::Estimate(Estimate::Reciprocal) => second.len() as u64,
            Opcode::Estimate(_) => 8,
            Opcode::Nop
            | Opcode::Procedure
            | Opcode::Transfer
            | Opcode::Map(_)
            | Opcode::Combine(_)
            | Opcode::Arithmetic(_) => 0,
        };
        (rows * cols).saturating_mul(per_element.saturating_mul(cost).saturating_add(1))
    }

    /// The [work](Self::work) of all items.
    pub fn total_work(&self) -> u64 {
        self.work().saturating_mul(self.count.into())
    }
}
