//! The choice of an iterative method.

/// An iterative method.
///
/// [`Iterative`](crate::Iterative) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Conjugate gradients, for a self-adjoint matrix that is positive or negative definite. With a
    /// [`SparseMatrix`](crate::SparseMatrix) and a built-in preconditioner, it runs wholly on the
    /// device, many iterations to a launch.
    Cg,
    /// BiCGSTAB, for any square matrix. It starts again after a breakdown.
    BiCgStab,
    /// GMRES, for any square matrix. Its small Hessenberg matrix is solved on the host.
    Gmres {
        /// It keeps up to so many vectors, and then starts again. 30 is usual.
        restart: usize,
    },
    /// LSQR, for least squares with a matrix of any shape.
    Lsqr,
}

impl Method {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cg => "CG",
            Self::BiCgStab => "BiCGSTAB",
            Self::Gmres { .. } => "GMRES",
            Self::Lsqr => "LSQR",
        }
    }
}
