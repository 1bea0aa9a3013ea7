//! The choice of an iterative method.

/// An iterative method.
///
/// With a [`SparseMatrix`](crate::SparseMatrix) and a built-in preconditioner, each stays on the device for many
/// iterations at a time.
///
/// [`Iterative`](crate::Iterative) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Conjugate gradients, for a self-adjoint matrix that is positive or negative definite.
    Cg,
    /// MINRES, for a self-adjoint matrix that may be indefinite. Its preconditioner must be definite, so Jacobi's,
    /// Chebyshev's and multigrid take the moduli of the diagonal, and multigrid those of its coarsest level's
    /// eigenvalues.
    Minres,
    /// BiCGSTAB, for any square matrix. It starts again after a breakdown.
    BiCgStab,
    /// GMRES, for any square matrix. It is flexible: with a preconditioner that may vary, it keeps twice the vectors.
    /// The host solves its small Hessenberg problem, once for each start.
    Gmres {
        /// It keeps up to so many vectors, and then starts again. 30 is usual.
        restart: usize,
    },
    /// LSQR, for least squares with a matrix of any shape.
    Lsqr,
}

impl Method {
    pub(super) fn is_self_adjoint(self) -> bool {
        matches!(self, Self::Cg | Self::Minres)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cg => "CG",
            Self::Minres => "MINRES",
            Self::BiCgStab => "BiCGSTAB",
            Self::Gmres { .. } => "GMRES",
            Self::Lsqr => "LSQR",
        }
    }
}
