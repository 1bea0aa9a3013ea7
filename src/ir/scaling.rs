//! The operations with which iterative solvers find the sizes of a matrix's rows and columns.

use super::header::shared;

shared! {
    SCALING_HEADER = "scaling.h";

    /// What [`Opcode::Scaling`](super::opcode::Opcode::Scaling) writes.
    ///
    /// All operands are columns. Only the magnitudes of the inputs matter. The results are real, whatever
    /// the type, and stop at its largest finite number; a NaN stays one. α and β are the parts of the first
    /// constant, in double precision.
    pub(crate) enum Scaling {
        /// `[out, pattern, values]`: the Euclidean norm of each row of a [sparse](super::Sparse)
        /// matrix. `values` may be conjugated, and empty.
        RowNorms,
        /// `[out, x, y]`: √((α·x)² + (β·y)²), where an absent `y` counts as ones.
        Hypot,
        /// `[out, x]`: 1 / x, or zero where x is.
        Reciprocal,
        /// `[out, x]`: √x.
        Root,
        /// `[out, x]`: one where x is at least α, and otherwise zero.
        AtLeast,
        /// `[out]`: numbers of either sign, with magnitudes from ½ to 1½, that look random and depend
        /// only on their places and on the 32-bit seed α.
        Random,
    }
}
