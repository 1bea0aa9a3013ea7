//! The inverse of any preconditioner.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::incomplete::Incomplete;
use super::multigrid::Multigrid;
use super::relaxation::Relaxation;
use crate::ir::script::{Expr, Vector};
use crate::iterative::operator::LinearOperator;
use crate::iterative::writer::{Operator, Writer};
use crate::ranks::Ranks;
use crate::{DeviceMatrix, Result, Scalar};

/// A solver that serves as another's preconditioner.
pub(in crate::iterative) trait InnerSolver<T: Scalar>: Send + Sync {
    /// Its best solution, whether or not that meets its tolerance.
    fn approximate(&self, b: DeviceMatrix<T>) -> BoxFuture<'static, Result<DeviceMatrix<T>>>;
}

/// M⁻¹.
#[derive(Clone)]
pub(in crate::iterative) enum Inverse<T: Scalar> {
    Identity,
    /// Jacobi's for LSQR, which is no more than the scaling of the columns to one size.
    Columns,
    /// Diagonal blocks, laid out as by [`Sparse::Blocks`](crate::ir::Sparse::Blocks).
    Blocks(DeviceMatrix<T>),
    Incomplete(Arc<Incomplete<T>>),
    /// A polynomial of this degree.
    Chebyshev(Arc<Relaxation<T>>, usize),
    Multigrid(Arc<Multigrid<T>>),
    Custom(Arc<dyn LinearOperator<T>>),
    Solver(Arc<dyn InnerSolver<T>>),
    /// Another, with a diagonal matrix on both sides.
    Scaled(Arc<Self>, DeviceMatrix<T>),
}

impl<T: Scalar> Inverse<T> {
    /// Whether it is known to be one linear map, and applied by the device alone.
    pub fn is_fixed(&self) -> bool {
        match self {
            Self::Custom(_) | Self::Solver(_) => false,
            Self::Scaled(inner, _) => inner.is_fixed(),
            _ => true,
        }
    }

    /// Whether it is known not to be linear.
    pub fn varies(&self) -> bool {
        matches!(self, Self::Solver(_))
    }

    /// Writes the steps that find M⁻¹·x, and gives the vector that has it. That may be `x` itself, or one that the
    /// script only reads.
    pub fn write(&self, s: &mut Writer<T>, x: Expr) -> Vector {
        match self {
            Self::Identity | Self::Columns => s.store(x),
            Self::Blocks(blocks) if blocks.nrows() == 1 => {
                let inverses = s.input(&blocks.transpose().into());
                s.store(inverses * x)
            }
            Self::Blocks(blocks) => {
                let (x, order) = (s.store(x), blocks.nrows() as u32);
                let blocks = s.input(blocks).operand;
                s.store(Expr::Blocks { blocks, order, x })
            }
            Self::Incomplete(factors) => factors.write(s, x),
            Self::Chebyshev(relaxation, degree) => relaxation.write_polynomial(s, x, *degree),
            Self::Multigrid(multigrid) => multigrid.write(s, x),
            Self::Custom(inverse) => {
                let (inverse, n) = (Arc::clone(inverse), inverse.shape().0);
                s.ask(
                    Operator::Start(Box::new(move |x| Ok(inverse.apply(&x)))),
                    x,
                    n,
                )
            }
            Self::Solver(solver) => {
                let (solver, x) = (Arc::clone(solver), s.store(x));
                s.ask(
                    Operator::Await(Box::new(move |b| solver.approximate(b))),
                    x,
                    x.len as usize,
                )
            }
            Self::Scaled(inner, sizes) => {
                let sizes = s.input(sizes);
                let y = inner.write(s, sizes * x);
                s.store(sizes * y)
            }
        }
    }

    /// M⁻¹·X, for columns of the system's order.
    pub async fn apply(&self, ranks: &Ranks, x: DeviceMatrix<T>) -> Result<DeviceMatrix<T>> {
        match self {
            Self::Identity | Self::Columns => return Ok(x),
            _ if x.ncols() == 0 => return Ok(x),
            Self::Blocks(diagonal)
                if x.ncols() == 1 && diagonal.nrows() == 1 && ranks.0.is_none() =>
            {
                return Ok(x.cwise_mul(diagonal.transpose()).into_inner());
            }
            _ => {}
        }
        let (mut s, count) = (Writer::new(x.device(), ranks), x.ncols());
        let (x, (column, top)) = (s.own(x), s.begin_columns());
        let y = self.write(&mut s, x.at(column).into());
        s.assign(x.at(column), y);
        let slice = s.end_columns((column, top), count);
        Ok(s.run(0, slice, |_| ()).await?.0.get(x))
    }
}
