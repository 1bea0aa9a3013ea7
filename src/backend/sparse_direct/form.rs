//! The kinds of factorization, and the libraries that make them.

use crate::base::scalar::Dtype;

/// The most sweeps over a matrix that look for its scales. Each halves their exponents' errors.
pub(super) const SWEEPS: usize = 12;

/// The library that factored a sparse matrix, and that solves with it.
///
/// [`SparseLu`](crate::SparseLu) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SparseEngine {
    /// NVIDIA's cuDSS, on the GPU. Its analysis of the pattern is host work.
    Cudss,
    /// faer, on the host's worker threads, even if the matrices are on a GPU. For an LU of a matrix
    /// with some very long columns, faer only orders the rows.
    Faer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decomposition {
    Llt,
    Ldlt,
    Lu,
    /// An LU with a tiny pivot in place of a zero. Only the host has it.
    LenientLu,
}

/// The kind of a factorization, which stays the same for all values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub decomposition: Decomposition,
    pub dtype: Dtype,
    /// Whether a self-adjoint matrix is read from its upper triangle.
    pub upper: bool,
    /// Whether a matrix that is singular to rounding is factored all the same.
    pub is_lenient: bool,
}
