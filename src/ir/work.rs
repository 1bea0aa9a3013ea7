//! Estimates the work in a call, by which the back ends plan it.

use super::call::Call;
use super::opcode::{Estimate, Indexed, Opcode};
use super::sparse::{Entries, Rule, Sparse, Symbolic};

impl Call {
    /// About how many real multiplications or element moves one item takes.
    pub fn work(&self) -> u64 {
        let [out, second, third, fourth, _] = &self.operands();
        let (rows, cols) = (u64::from(out.rows), u64::from(out.cols));
        let cost = if self.dtype.is_complex() { 4 } else { 1 };
        // An entry of a sparse matrix takes about as long as four of a dense one.
        let entries = 4 * cost * u64::from(fourth.rows);
        let per_element = match self.opcode {
            Opcode::Sparse(Sparse::Product) => return (entries + rows).saturating_mul(cols),
            Opcode::Program(_) => return self.constants[0].re as u64,
            Opcode::Cg { .. } => return (entries + 16 * rows) * (self.constants[0].im as u64 + 2),
            Opcode::Indexed(kind) => return kind.work(self).saturating_mul(4 * cost),
            Opcode::Scaling(_) => return 4 * (rows + u64::from(third.rows)),
            Opcode::Sparse(Sparse::Dense | Sparse::Blocks { .. }) => 8,
            Opcode::Script => return self.constants[0].im as u64,
            Opcode::Symbolic(_) | Opcode::Entries(_) => {
                let is_product = matches!(
                    self.opcode,
                    Opcode::Entries(Entries::Multiply | Entries::Accumulate)
                        | Opcode::Symbolic(
                            Symbolic::Count(Rule::Product) | Symbolic::Fill(Rule::Product)
                        )
                );
                let elements: u64 = self.args.iter().map(|view| u64::from(view.rows)).sum();
                return elements * if is_product { 64 } else { 8 };
            }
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
            Opcode::Apply(_) => 1,
            Opcode::Formula => self.constants[0].re as u64,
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

impl Indexed {
    /// About how many elements the call reads, or multiplications it makes.
    fn work(self, call: &Call) -> u64 {
        /// The members of a sum that does not list them, which are the few pieces of a longer one.
        const PIECES: u64 = 8;
        let ([_, x, _, offsets, members], count) = (&call.operands(), self.count(call) as u64);
        let terms = match (offsets.is_present(), members.is_present()) {
            (true, true) => count + u64::from(members.cols),
            (true, false) => count * PIECES,
            (false, _) if self == Self::FirstFailure => call.constants[0].re as u64,
            (false, _) => count,
        };
        let (rows, cols) = self.item_shape(call);
        let depth = if self == Self::SumProducts { x.cols } else { 1 };
        [rows, cols, depth.max(1)]
            .into_iter()
            .fold(terms, |work, size| work.saturating_mul(size.into()))
    }
}
