//! The built-in preconditioners.

use std::fmt;
use std::sync::Arc;

use super::operator::{Guarded, LinearOperator};
use super::vectors::{reciprocals, row_norms};
use crate::ir::{CG_BLOCK, Opcode, Sparse};
use crate::{Batch, BatchLu, DeviceMatrix, Error, ErrorKind, Result, Scalar, SparseMatrix};

/// An approximation M of a system's matrix A, or for LSQR of Aᴴ·A, that is easy to invert.
///
/// It changes how fast a solve converges, and not which residual is tested. For conjugate gradients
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
    /// The diagonal blocks. A singular one is a failure. For LSQR this forms all of Aᴴ·A, which one
    /// long row of A makes dense.
    BlockJacobi {
        /// That of the blocks, from 1 to 64. The last may be smaller.
        order: usize,
    },
    /// The caller's own: an operator that applies M⁻¹. [`custom`](Self::custom) makes it.
    Custom(Arc<dyn LinearOperator<T>>),
}

/// M⁻¹.
#[derive(Clone)]
pub(super) enum Inverse<T: Scalar> {
    Identity,
    /// Jacobi's for LSQR, which is no more than the scaling of the columns to one size.
    Columns,
    /// As [`Sparse::BlockProduct`] takes them.
    Blocks(DeviceMatrix<T>),
    Custom(Arc<dyn LinearOperator<T>>),
}

impl<T: Scalar> Inverse<T> {
    /// `x` is a column of the system's order.
    #[track_caller]
    pub fn apply(&self, x: &DeviceMatrix<T>) -> DeviceMatrix<T> {
        match self {
            Self::Identity | Self::Columns => x.clone(),
            Self::Custom(inverse) => inverse.apply(x),
            Self::Blocks(blocks) => {
                let (x, n) = (x.clone().plain(), blocks.ncols());
                let mut operation = blocks.start(Opcode::Sparse(Sparse::BlockProduct));
                operation.input(1, &x).input(2, blocks);
                operation.same_shapes("a preconditioner", x.shape(), (n, 1));
                operation.produce((n, 1)).into_inner()
            }
        }
    }
}

impl<T: Scalar> Preconditioner<T> {
    /// The preconditioner whose M⁻¹ is this operator. To keep a matrix, pass its clone.
    pub fn custom(inverse: impl LinearOperator<T>) -> Self {
        Self::Custom(Arc::new(inverse))
    }

    /// Whether it is made from the matrix's entries.
    pub(super) fn is_built_in(&self) -> bool {
        matches!(self, Self::Jacobi | Self::BlockJacobi { .. })
    }

    /// Inverts it for a system of `n` unknowns: that of `a` or, if `normal`, the normal equations
    /// of `a`. A built-in one is then for `a` with its columns scaled to one size.
    pub(super) async fn invert(
        self,
        a: Option<SparseMatrix<T>>,
        n: usize,
        normal: bool,
    ) -> Result<Inverse<T>> {
        let invalid = |message: String| Err(Error::new(ErrorKind::InvalidInput, message));
        let order = match self {
            Self::None => return Ok(Inverse::Identity),
            Self::Custom(inverse) if inverse.shape() == (n, n) => {
                return Ok(Inverse::Custom(Arc::new(Guarded(inverse))));
            }
            Self::Custom(inverse) => {
                let (rows, cols) = inverse.shape();
                let message = format!("the preconditioner is {rows}×{cols}, but must be {n}×{n}");
                return Err(Error::new(ErrorKind::Shape, message));
            }
            Self::Jacobi => 1,
            Self::BlockJacobi {
                order: order @ 1..=CG_BLOCK,
            } => order.min(n.max(1)),
            Self::BlockJacobi { order } => {
                return invalid(format!(
                    "a Jacobi block's order is from 1 to {CG_BLOCK}, not {order}"
                ));
            }
        };
        let Some(a) = a else {
            return invalid(
                "Jacobi needs a sparse matrix's entries: use `Iterative::compute`, or a custom preconditioner".into(),
            );
        };
        let blocks = Sparse::Blocks { padded: true };
        if order == 1 {
            if normal {
                return Ok(Inverse::Columns);
            }
            let diagonal = a.expand(blocks, (1, n)).into_inner();
            let ones = DeviceMatrix::filled(a.device(), 1, n, T::ONE);
            return Ok(Inverse::Blocks(ones.cwise_div(diagonal).into_inner()));
        }
        let a = if normal {
            let a = with_unit_columns(&a);
            a.adjoint().product(a).await?
        } else {
            a
        };
        let blocks = a
            .expand(blocks, (order, n.next_multiple_of(order)))
            .into_inner();
        let inverses = BatchLu::compute(Batch::from_squares(blocks)).inverse();
        if let Some((block, cause)) = inverses
            .block(0, 0, 0, 0)
            .to_host()
            .await?
            .failures()
            .next()
        {
            let (first, last) = (block * order, n.min((block + 1) * order) - 1);
            let message =
                format!("the Jacobi block of rows {first} to {last} cannot be inverted: {cause}");
            return Err(Error::new(cause.kind(), message));
        }
        Ok(Inverse::Blocks(
            inverses.side_by_side().block(0, 0, order, n).into(),
        ))
    }
}

/// `a`, with each column divided by its norm.
#[track_caller]
fn with_unit_columns<T: Scalar>(a: &SparseMatrix<T>) -> SparseMatrix<T> {
    let inverses = reciprocals(&row_norms(&a.transpose()));
    let columns = a.pattern().block(a.nrows() + 1, 0, a.nnz(), 1);
    let mut operation = inverses.start(Opcode::Sparse(Sparse::Gather));
    operation.input(1, &inverses).input(2, &*columns);
    a.with_sorted_values(a.values().cwise_mul(operation.produce::<T>((a.nnz(), 1))))
}

impl<T: Scalar> fmt::Debug for Preconditioner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Jacobi => f.write_str("Jacobi"),
            Self::BlockJacobi { order } => write!(f, "BlockJacobi {{ order: {order} }}"),
            Self::Custom(_) => f.write_str("Custom(..)"),
        }
    }
}
