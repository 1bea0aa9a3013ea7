//! The choice of a preconditioner, and its set-up.

use std::fmt;
use std::sync::Arc;

use futures::future::{BoxFuture, Shared};

use super::inverse::{Incomplete, Inverse, Multigrid, Relaxation, jacobi};
use super::method::Method;
use super::operator::{Guarded, LinearOperator};
use super::progress::{Level, Reporter};
use super::vectors::{real, reciprocals, row_norms};
use crate::ir::CG_BLOCK;
use crate::{
    DeviceMatrix, Error, ErrorKind, Result, Scalar, SparseLdlt, SparseLlt, SparseLu, SparseMatrix,
};

/// The greatest degree of Chebyshev's polynomial.
const MOST_DEGREE: usize = 32;

/// An approximation M of a system's matrix A, or for LSQR of Aᴴ·A, that is easy to invert.
///
/// It changes how fast a solve converges, and not which residual is tested. For conjugate gradients and MINRES
/// it must be self-adjoint and definite, and for LSQR positive too. Where many solutions are equally
/// good, LSQR finds the shortest only with none. If it has had to scale the columns, that is the
/// shortest in their scaled units.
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
    /// The incomplete LU factorization, without exchanges of rows. A pivot that cancels is replaced by its diagonal element. One
    /// that is zero from the start and gets no fill is a failure. For a method that needs a definite preconditioner, it is
    /// [`Ic`](Self::Ic).
    ///
    /// The host finds the fill, and for a GPU the rows that do not depend on each other. The CPU takes the rows on one thread.
    Ilu {
        /// The greatest level of fill that is kept. With zero, the factors have the matrix's own pattern.
        fill: usize,
    },
    /// The incomplete Cholesky factorization, of a self-adjoint and definite matrix with both triangles stored. After a breakdown
    /// it enlarges the diagonal, until there is none.
    Ic {
        /// As for [`Ilu`](Self::Ilu).
        fill: usize,
    },
    /// Chebyshev's polynomial in D⁻¹·A, for the diagonal D of a definite matrix. It saves inner products, not products with A.
    Chebyshev {
        /// One more than the products with A that it takes, from 1 to 32.
        degree: usize,
    },
    /// A V-cycle of algebraic multigrid, by smoothed aggregation. It suits diffusion and elasticity, and other matrices that are
    /// definite or nearly so. They may be singular.
    Multigrid {
        /// The neighbouring unknowns that belong to one node of a mesh, from 1 to 32.
        block: usize,
        /// Up to 32 columns that the matrix would annul but for its boundary conditions, such as the
        /// [`rigid_body_modes`](crate::rigid_body_modes). With none, a constant in each unknown of a node is taken.
        modes: Option<DeviceMatrix<T>>,
    },
    /// The caller's own: an operator that applies M⁻¹. [`custom`](Self::custom) makes it, and so does `into` from a sparse
    /// factorization.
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
    pub(super) inverse: Shared<BoxFuture<'static, Result<Inverse<T>>>>,
}

impl<T: Scalar> fmt::Debug for SolverPart<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{}", self.shape.0, self.shape.1)
    }
}

fn invalid<V>(message: String) -> Result<V> {
    Err(Error::new(ErrorKind::InvalidInput, message))
}

fn check_shape((rows, cols): (usize, usize), n: usize) -> Result<()> {
    match (rows, cols) == (n, n) {
        true => Ok(()),
        false => Err(Error::new(
            ErrorKind::Shape,
            format!("the preconditioner is {rows}×{cols}, but must be {n}×{n}"),
        )),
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

    /// Whether it is made from the matrix's entries.
    pub(super) fn is_built_in(&self) -> bool {
        !matches!(self, Self::None | Self::Custom(_) | Self::Solver(_))
    }

    /// Inverts it for a system of `n` unknowns: that of `a` or, for LSQR, the normal equations of `a`. A built-in one is then for
    /// `a` with its columns scaled to one size. An `earlier` inverse is of the same preconditioner, for the same pattern.
    pub(super) async fn invert(
        self,
        (a, n): (Option<SparseMatrix<T>>, usize),
        method: Method,
        earlier: Option<Inverse<T>>,
        reporter: Reporter<Level>,
    ) -> Result<Inverse<T>> {
        let (is_normal, is_positive) = (method == Method::Lsqr, method == Method::Minres);
        let a = match (&self, a) {
            (Self::None, _) => return Ok(Inverse::Identity),
            (Self::Custom(inverse), _) => {
                check_shape(inverse.shape(), n)?;
                return Ok(Inverse::Custom(Arc::new(Guarded(Arc::clone(inverse)))));
            }
            (Self::Solver(part), _) => {
                let inverse = part.inverse.clone().await?;
                if inverse.varies() && (is_normal || is_positive) {
                    return invalid(format!(
                        "{} needs a fixed preconditioner, which a solver is not; use GMRES",
                        method.name()
                    ));
                }
                return check_shape(part.shape, n).map(|()| inverse);
            }
            (Self::BlockJacobi { order }, _) if !(1..=CG_BLOCK).contains(order) => {
                return invalid(format!(
                    "a Jacobi block's order is from 1 to {CG_BLOCK}, not {order}"
                ));
            }
            (Self::Chebyshev { degree }, _) if !(1..=MOST_DEGREE).contains(degree) => {
                return invalid(format!(
                    "the degree of Chebyshev's polynomial is from 1 to {MOST_DEGREE}, not {degree}"
                ));
            }
            (_, None) => {
                return invalid(format!(
                    "{self:?} needs a sparse matrix's entries: use `Iterative::compute`, or a custom preconditioner"
                ));
            }
            (Self::Jacobi | Self::BlockJacobi { order: 1 }, _) if is_normal => {
                return Ok(Inverse::Columns);
            }
            (_, Some(a)) if is_normal => {
                let a = a.rescaled([None, Some(&reciprocals(&row_norms(&a.transpose()))), None]);
                a.adjoint().product(a).await?
            }
            (Self::Chebyshev { .. } | Self::Multigrid { .. }, Some(a)) if is_positive => {
                let diagonal = DeviceMatrix::from(a.diagonal());
                let signs = diagonal.cwise_mul(reciprocals(&diagonal)).sum();
                if real(&signs).await? < 0.0 {
                    (-a).into_inner()
                } else {
                    a
                }
            }
            (_, Some(a)) => a,
        };
        let earlier = earlier.filter(|_| !is_normal);
        if !matches!(
            self,
            Self::Ilu { .. } | Self::Ic { .. } | Self::Multigrid { .. }
        ) {
            reporter.push(Level {
                unknowns: n,
                entries: a.nnz(),
            });
        }
        Ok(match self {
            _ if n == 0 => Inverse::Identity,
            Self::Jacobi | Self::BlockJacobi { order: 1 } if is_positive => Inverse::Blocks(
                reciprocals(&a.padded_diagonal())
                    .transpose()
                    .into_inner()
                    .plain(),
            ),
            Self::Jacobi => Inverse::Blocks(jacobi::invert(&a, 1).await?),
            Self::BlockJacobi { order } => Inverse::Blocks(jacobi::invert(&a, order.min(n)).await?),
            Self::Ilu { fill } | Self::Ic { fill } => {
                let is_definite =
                    matches!(self, Self::Ic { .. }) || is_normal || method.is_self_adjoint();
                let earlier = if let Some(Inverse::Incomplete(earlier)) = &earlier {
                    Some(&**earlier)
                } else {
                    None
                };
                Inverse::Incomplete(
                    Incomplete::new(&a, (fill, is_definite), earlier, &reporter)
                        .await?
                        .into(),
                )
            }
            Self::Chebyshev { degree } => Inverse::Chebyshev(
                Relaxation::new(a, "Chebyshev", is_positive).await?.0.into(),
                degree,
            ),
            Self::Multigrid { block, modes } => {
                let earlier = if let Some(Inverse::Multigrid(earlier)) = &earlier {
                    Some(&**earlier)
                } else {
                    None
                };
                Inverse::Multigrid(
                    Multigrid::new(a, (block, modes), is_positive, earlier, &reporter)
                        .await?
                        .into(),
                )
            }
            Self::None | Self::Custom(_) | Self::Solver(_) => unreachable!("those need no matrix"),
        })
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
