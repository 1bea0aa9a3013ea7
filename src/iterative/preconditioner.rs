//! The choice of a preconditioner.

use std::fmt;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};

use super::inverse::Inverse;
use super::operator::LinearOperator;
use crate::{Communicator, DeviceMatrix, Result, Scalar, SparseLdlt, SparseLlt, SparseLu};

/// An approximation M of a system's matrix A, or for LSQR of Aᴴ·A, that is easy to invert.
///
/// It changes how fast a solve converges, and not which residual is tested. For conjugate gradients and MINRES
/// it must be self-adjoint and definite, and for LSQR positive too. Where many solutions are equally
/// good, LSQR finds the shortest only with none. If it has had to scale the columns, that is the
/// shortest in their scaled units.
///
/// For a [`DistributedMatrix`](crate::DistributedMatrix), block Jacobi, ILU and IC are those of each rank's own block,
/// and a custom one gets that rank's part of a vector. Chebyshev's polynomial and multigrid span the ranks, except with
/// LSQR.
///
/// [The manual](crate::manual::p09_preconditioners) helps to choose one.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Iterative, Lu, Method, Preconditioner, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let triplets = [(0, 0, 4.0_f64), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)];
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &triplets);
/// let b = DeviceMatrix::filled(&device, 2, 1, 1.0);
/// // Here both are the matrix itself, so one iteration is enough.
/// let inverse = Lu::compute(a.to_dense()).inverse();
/// for exact in [Preconditioner::BlockJacobi { order: 2 }, Preconditioner::custom(inverse)] {
///     assert_eq!(Iterative::compute(Method::Cg, &a, exact).solve(&b).await?.iterations, 1);
/// }
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub enum Preconditioner<T: Scalar> {
    /// The identity, unless the sizes of the rows, or for LSQR of the columns, are so uneven that the
    /// solve must scale them.
    None,
    /// The diagonal, with ones for its zeros.
    Jacobi,
    /// The diagonal blocks. A singular one is a failure. For LSQR, this and the next four form all of Aᴴ·A, which one
    /// long row of A makes dense.
    BlockJacobi {
        /// That of the blocks, from 1 to 64. The last may be smaller.
        order: usize,
    },
    /// The incomplete LU factorization, without exchanges of rows. A pivot that cancels is replaced by its diagonal
    /// element. One that is zero from the start and gets no fill is a failure. For a method that needs a definite
    /// preconditioner, it is [`Ic`](Self::Ic).
    ///
    /// The host finds the fill, and for a GPU the rows that do not depend on each other. The CPU takes the rows on one
    /// thread.
    Ilu {
        /// The greatest level of fill that is kept. With zero, the factors have the matrix's own pattern.
        fill: usize,
    },
    /// The incomplete Cholesky factorization, of a self-adjoint and definite matrix with both triangles stored. After a
    /// breakdown it enlarges the diagonal, until there is none.
    Ic {
        /// As for [`Ilu`](Self::Ilu).
        fill: usize,
    },
    /// Chebyshev's polynomial in D⁻¹·A, for the diagonal D of a definite matrix. It saves inner products, not products
    /// with A.
    Chebyshev {
        /// One more than the products with A that it takes, from 1 to 32.
        degree: usize,
    },
    /// A V-cycle of algebraic multigrid, by smoothed aggregation. It suits diffusion and elasticity, and other matrices
    /// that are definite or nearly so. They may be singular.
    Multigrid {
        /// The neighbouring unknowns that belong to one node of a mesh, from 1 to 32.
        block: usize,
        /// Up to 32 columns that the matrix would annul but for its boundary conditions, such as the
        /// [`rigid_body_modes`](crate::rigid_body_modes). With none, a constant in each unknown of a node is taken.
        modes: Option<DeviceMatrix<T>>,
    },
    /// The caller's own: an operator that applies M⁻¹. [`custom`](Self::custom) makes it, and so does `into` from a
    /// sparse factorization.
    Custom(Arc<dyn LinearOperator<T>>),
    /// Another solver, by [`as_preconditioner`](crate::Iterative::as_preconditioner), or its
    /// [`preconditioner`](crate::Iterative::preconditioner).
    Solver(SolverPart<T>),
}

/// What one solver lends another as a [`Preconditioner`].
///
/// [`Iterative::as_preconditioner`](crate::Iterative::as_preconditioner) has an example.
#[derive(Clone)]
pub struct SolverPart<T: Scalar> {
    pub(super) shape: (usize, usize),
    pub(super) communicator: Option<Communicator>,
    pub(super) inverse: Shared<BoxFuture<'static, Result<SolverInverse<T>>>>,
}

/// The id of a solver, and the inverse that it gives.
type SolverInverse<T> = (u64, Inverse<T>);

impl<T: Scalar> fmt::Debug for SolverPart<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}", self.shape.0, self.shape.1)
    }
}

impl<T: Scalar> Preconditioner<T> {
    /// [`Ilu`](Self::Ilu) with no fill.
    pub fn ilu() -> Self {
        Self::Ilu { fill: 0 }
    }

    /// [`Ic`](Self::Ic) with no fill.
    pub fn ic() -> Self {
        Self::Ic { fill: 0 }
    }

    /// [`Multigrid`](Self::Multigrid) for one unknown at each node.
    pub fn multigrid() -> Self {
        Self::Multigrid {
            block: 1,
            modes: None,
        }
    }

    /// The preconditioner whose M⁻¹ is this operator. To keep a matrix, pass its clone.
    pub fn custom(inverse: impl LinearOperator<T>) -> Self {
        Self::Custom(Arc::new(inverse))
    }

    /// What must be the same on all ranks.
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Multigrid { block, modes } => format!(
                "multigrid of block {block} and {} modes",
                modes.as_ref().map_or(0, DeviceMatrix::ncols)
            ),
            Self::Solver(_) => "another solver".into(),
            other => format!("{other:?}"),
        }
    }

    /// Whether it is made from the matrix's entries.
    pub(super) fn is_built_in(&self) -> bool {
        !matches!(self, Self::None | Self::Custom(_) | Self::Solver(_))
    }
}

macro_rules! factorizations {
    ($($name:ident),*) => {$(
        /// The preconditioner that solves with these factors, which may be those of a nearby matrix.
        impl<T: Scalar> From<$name<T>> for Preconditioner<T> {
            fn from(factors: $name<T>) -> Self {
                struct Solves<T: Scalar>($name<T>);

                impl<T: Scalar> LinearOperator<T> for Solves<T> {
                    fn shape(&self) -> (usize, usize) {
                        (self.0.order(), self.0.order())
                    }

                    fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
                        self.0.solve(x).into_inner()
                    }
                }

                Self::custom(Solves(factors))
            }
        }
    )*};
}

factorizations!(SparseLlt, SparseLdlt, SparseLu);

impl<T: Scalar> fmt::Debug for Preconditioner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Jacobi => f.write_str("Jacobi"),
            Self::BlockJacobi { order } => write!(f, "BlockJacobi {{ order: {order} }}"),
            Self::Ilu { fill } => write!(f, "Ilu {{ fill: {fill} }}"),
            Self::Ic { fill } => write!(f, "Ic {{ fill: {fill} }}"),
            Self::Chebyshev { degree } => write!(f, "Chebyshev {{ degree: {degree} }}"),
            Self::Multigrid { block, modes } => {
                write!(f, "Multigrid {{ block: {block}, modes: {modes:?} }}")
            }
            Self::Custom(_) => f.write_str("Custom(..)"),
            Self::Solver(part) => write!(f, "Solver({part:?})"),
        }
    }
}
