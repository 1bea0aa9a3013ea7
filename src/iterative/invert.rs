//! Makes the inverse of a preconditioner, for one system.

use std::sync::Arc;

use super::inverse::{Incomplete, Inverse, Multigrid, Relaxation, jacobi};
use super::method::Method;
use super::operator::{Guarded, Sparse};
use super::preconditioner::Preconditioner;
use super::progress::{Level, Reporter};
use super::vectors::{reciprocals, whole_row_norms};
use crate::ir::CG_BLOCK;
use crate::ranks::Ranks;
use crate::sparse::distributed::RowBlock;
use crate::{DeviceMatrix, Error, ErrorKind, Result, Scalar, SparseMatrix};

/// The greatest degree of Chebyshev's polynomial.
const MOST_DEGREE: usize = 32;

/// The system that a preconditioner is for.
pub(super) struct Target<T: Scalar> {
    pub sparse: Option<Sparse<T>>,
    /// This rank's unknowns.
    pub unknowns: usize,
    pub ranks: Ranks,
}

impl<T: Scalar> Target<T> {
    pub fn whole(a: SparseMatrix<T>) -> Self {
        let (unknowns, ranks) = (a.ncols(), Ranks::default());
        Self {
            sparse: Some(Sparse {
                a: a.into(),
                adjoint: None,
                ranks: ranks.clone(),
            }),
            unknowns,
            ranks,
        }
    }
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

/// This rank's diagonal block of Aᴴ·A, once the columns of A are scaled to one size.
async fn normal_block<T: Scalar>(adjoint: &RowBlock<T>) -> Result<SparseMatrix<T>> {
    let scales = reciprocals(&whole_row_norms(adjoint));
    let square = |part: &SparseMatrix<T>| {
        let part = part.rescaled([Some(&scales), None, None]);
        part.clone().product(part.adjoint())
    };
    let local = square(&adjoint.local).await?;
    match adjoint.remote_matrix() {
        Some(remote) => (local + square(remote).await?).await,
        None => Ok(local),
    }
}

impl<T: Scalar> Preconditioner<T> {
    /// Inverts it for a system: that of the matrix or, for LSQR, its normal equations. A built-in one is then for the
    /// matrix with its columns scaled to one size. An `earlier` inverse is of the same preconditioner, for the same
    /// pattern.
    pub(super) async fn invert(
        self,
        Target {
            sparse,
            unknowns: n,
            ranks,
        }: Target<T>,
        method: Method,
        earlier: Option<Inverse<T>>,
        reporter: Reporter<Level>,
    ) -> Result<Inverse<T>> {
        let (is_normal, is_positive) = (method == Method::Lsqr, method == Method::Minres);
        let a = match (&self, sparse) {
            (Self::None, _) => return Ok(Inverse::Identity),
            (Self::Custom(inverse), _) => {
                check_shape(inverse.shape(), n)?;
                return Ok(Inverse::Custom(Arc::new(Guarded(Arc::clone(inverse)))));
            }
            (Self::Solver(part), _) => {
                if (part.communicator.as_ref())
                    .is_some_and(|own| !ranks.0.as_ref().is_some_and(|ranks| ranks.is(own)))
                {
                    return Err(Error::invalid(
                        "a distributed solver can precondition only another on the same communicator",
                    ));
                }
                let (id, inverse) = part.inverse.clone().await?;
                let kind = if inverse.varies() {
                    ""
                } else {
                    "the preconditioner of "
                };
                ranks
                    .agree_on(|| format!("preconditioning by {kind}solver {id}"))
                    .await?;
                if inverse.varies() && (is_normal || is_positive) {
                    return Err(Error::invalid(format!(
                        "{} needs a fixed preconditioner, which a solver is not; use GMRES",
                        method.name()
                    )));
                }
                return check_shape(part.shape, n).map(|()| inverse);
            }
            (Self::BlockJacobi { order }, _) if !(1..=CG_BLOCK).contains(order) => {
                return Err(Error::invalid(format!(
                    "a Jacobi block's order is from 1 to {CG_BLOCK}, not {order}"
                )));
            }
            (Self::Chebyshev { degree }, _) if !(1..=MOST_DEGREE).contains(degree) => {
                return Err(Error::invalid(format!(
                    "the degree of Chebyshev's polynomial is from 1 to {MOST_DEGREE}, not {degree}"
                )));
            }
            (_, None) => {
                return Err(Error::invalid(format!(
                    "{self:?} needs a sparse matrix's entries: use `Iterative::compute`, or a custom preconditioner"
                )));
            }
            (Self::Jacobi | Self::BlockJacobi { order: 1 }, _) if is_normal => {
                return Ok(Inverse::Columns);
            }
            (
                _,
                Some(Sparse {
                    adjoint: Some(adjoint),
                    ..
                }),
            ) => normal_block(&adjoint).await?.into(),
            (Self::Chebyshev { .. } | Self::Multigrid { .. }, Some(Sparse { a, .. }))
                if is_positive =>
            {
                let diagonal = DeviceMatrix::from(a.local.diagonal());
                match ranks
                    .sum(diagonal.cwise_mul(reciprocals(&diagonal)).sum())
                    .await?
                    .re
                    < 0.0
                {
                    true => a.map(|part| (-part).into_inner()),
                    false => a,
                }
            }
            (_, Some(sparse)) => sparse.a,
        };
        let earlier = earlier.filter(|_| !is_normal);
        let (ranks, block) = (
            if is_normal { Ranks::default() } else { ranks },
            &a.local.clone(),
        );
        if !matches!(
            self,
            Self::Ilu { .. } | Self::Ic { .. } | Self::Multigrid { .. }
        ) {
            reporter.push(Level {
                unknowns: n,
                entries: a.nnz(),
            });
        }
        let spans_ranks = ranks.0.is_some()
            && a.shape().1 > 0
            && matches!(self, Self::Chebyshev { .. } | Self::Multigrid { .. });
        Ok(match self {
            // A rank with no unknowns takes the same steps as the others, which the identity would not.
            _ if n == 0 && !spans_ranks => {
                Inverse::Blocks(DeviceMatrix::zeros(block.device(), 1, 0).into_inner())
            }
            Self::Jacobi | Self::BlockJacobi { order: 1 } if is_positive => Inverse::Blocks(
                reciprocals(&block.padded_diagonal())
                    .transpose()
                    .into_inner()
                    .plain(),
            ),
            Self::Jacobi => Inverse::Blocks(jacobi::invert(block, 1).await?),
            Self::BlockJacobi { order } => {
                Inverse::Blocks(jacobi::invert(block, order.min(n)).await?)
            }
            Self::Ilu { fill } | Self::Ic { fill } => {
                let is_definite =
                    matches!(self, Self::Ic { .. }) || is_normal || method.is_self_adjoint();
                let earlier = if let Some(Inverse::Incomplete(earlier)) = &earlier {
                    Some(&**earlier)
                } else {
                    None
                };
                Inverse::Incomplete(
                    Incomplete::new(block, (fill, is_definite), earlier, &reporter)
                        .await?
                        .into(),
                )
            }
            Self::Chebyshev { degree } => Inverse::Chebyshev(
                Relaxation::new(&ranks, a, "Chebyshev", is_positive)
                    .await?
                    .0
                    .into(),
                degree,
            ),
            Self::Multigrid { block, modes } => {
                let earlier = if let Some(Inverse::Multigrid(earlier)) = &earlier {
                    Some(&**earlier)
                } else {
                    None
                };
                Inverse::Multigrid(
                    Multigrid::new((ranks, a), (block, modes), is_positive, earlier, &reporter)
                        .await?
                        .into(),
                )
            }
            Self::None | Self::Custom(_) | Self::Solver(_) => unreachable!("those need no matrix"),
        })
    }
}
