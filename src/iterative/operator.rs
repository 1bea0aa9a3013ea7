//! What an iterative solver needs of a matrix.

use std::sync::Arc;

use crate::ranks::Ranks;
use crate::runtime::may_block;
use crate::sparse::distributed::RowBlock;
use crate::{DeviceMatrix, Error, ErrorKind, MatrixView, Op, Scalar, SparseMatrix};

/// A matrix that is known by what it does to a column: a system's, or the inverse of a preconditioner.
///
/// Dense and sparse matrices and views are operators, and so is an [`Op`] or an [`Arc`] of any. A solver owns
/// its operator, so pass `a.clone()`, which is cheap, where other functions take `&a`.
///
/// The methods start operations and return without waiting. A thread of the device's own calls them.
/// They may block it, as for an inner solve, while other solves go on. A panic in one fails that solve.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Iterative, LinearOperator, Method, Preconditioner};
///
/// /// Jᵀ·J + I, which is never formed.
/// struct Damped(DeviceMatrix<f64>);
///
/// impl LinearOperator<f64> for Damped {
///     fn shape(&self) -> (usize, usize) {
///         (self.0.ncols(), self.0.ncols())
///     }
///
///     fn apply(&self, x: &DeviceMatrix<f64>) -> DeviceMatrix<f64> {
///         (self.0.transpose() * (&self.0 * x) + x).into()
///     }
/// }
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let j = DeviceMatrix::from_rows(&device, &[[1.0, 2.0]]).into_inner();
/// let cg = Iterative::from_operator(&device, Method::Cg, Damped(j), Preconditioner::None);
/// let solution = cg.solve(DeviceMatrix::from_rows(&device, &[[4.0], [7.0]])).await?;
/// assert!((solution.x.sum().await? - 2.0).abs() < 1e-12);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub trait LinearOperator<T: Scalar>: Send + Sync + 'static {
    /// The rows and the columns.
    fn shape(&self) -> (usize, usize);

    /// Starts the product with the column `x`.
    fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T>;

    /// Starts the product of the adjoint with the column `x`, or gives `None` if it cannot. Only LSQR
    /// needs it, and only of the system's matrix.
    fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
        _ = x;
        None
    }
}

/// A user's operator, whose results fail if they have the wrong shape.
pub(super) struct Guarded<T>(pub Arc<dyn LinearOperator<T>>);

fn column<T: Scalar>(result: DeviceMatrix<T>, len: usize) -> DeviceMatrix<T> {
    let (rows, cols) = result.shape();
    if (rows, cols) == (len, 1) {
        return result;
    }
    let message =
        format!("a `LinearOperator` gave a {rows}×{cols} matrix, where its shape needs {len}×1");
    result
        .refuse((len, 1), Error::new(ErrorKind::Shape, message))
        .into_inner()
}

impl<T: Scalar> LinearOperator<T> for Guarded<T> {
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        column(may_block(|| self.0.apply(x)), self.shape().0)
    }

    fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
        Some(column(
            may_block(|| self.0.apply_adjoint(x))?,
            self.shape().1,
        ))
    }
}

/// A user's operator in a job over ranks. The collectives that it starts are that job's.
pub(super) struct Entered<T>(pub Arc<dyn LinearOperator<T>>, pub Ranks);

impl<T: Scalar> LinearOperator<T> for Entered<T> {
    fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        self.1.enter(|| self.0.apply(x))
    }

    fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
        self.1.enter(|| self.0.apply_adjoint(x))
    }
}

/// A rank's rows of a sparse matrix, in a job. As an operator it has the shape of the rank's parts of the vectors.
#[derive(Clone)]
pub(super) struct Sparse<T: Scalar> {
    pub a: RowBlock<T>,
    /// Those of the adjoint, for LSQR.
    pub adjoint: Option<RowBlock<T>>,
    pub ranks: Ranks,
}

impl<T: Scalar> LinearOperator<T> for Sparse<T> {
    fn shape(&self) -> (usize, usize) {
        self.a.local.shape()
    }

    fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        self.a.times(&self.ranks, x).into_inner()
    }

    fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
        Some(self.adjoint.as_ref()?.times(&self.ranks, x).into_inner())
    }
}

macro_rules! matrices {
    ($($matrix:ident),*) => {$(
        impl<T: Scalar> LinearOperator<T> for $matrix<T> {
            fn shape(&self) -> (usize, usize) {
                (self.nrows(), self.ncols())
            }

            fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
                (self * x).into_inner()
            }

            fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
                Some((self.adjoint() * x).into_inner())
            }
        }
    )*};
}

matrices!(DeviceMatrix, MatrixView, SparseMatrix);

macro_rules! wrappers {
    ($($wrapper:ty $(: ?$sized:ident)?),*) => {$(
        impl<T: Scalar, A: LinearOperator<T> $(+ ?$sized)?> LinearOperator<T> for $wrapper {
            fn shape(&self) -> (usize, usize) {
                A::shape(self)
            }

            fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
                A::apply(self, x)
            }

            fn apply_adjoint(&self, x: &DeviceMatrix<T>) -> Option<DeviceMatrix<T>> {
                A::apply_adjoint(self, x)
            }
        }
    )*};
}

wrappers!(Op<A>, Arc<A>: ?Sized);
