//! Solves with a triangle of a sparse matrix.

use std::fmt;

use super::matrix::SparseMatrix;
use super::script::{Builder, SLICE};
use super::substitution::{Analysis, Substitution};
use crate::ir::Opcode;
use crate::ir::script::BEGIN;
use crate::{DeviceMatrix, Error, ErrorKind, Job, Op, Operand, Scalar, Side};

/// One triangle of a sparse matrix, ready to solve with. The other triangle is not read. For the transpose, compute one
/// from [`transpose`](SparseMatrix::transpose) and the other side.
///
/// A GPU takes together the rows that do not depend on each other. A worker thread of the host finds those, once, and
/// the GPU keeps a copy of the triangle in their order. The CPU takes the rows in turn, on one thread.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Side, SparseMatrix, SparseTriangular};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 0, 2.0), (1, 0, 1.0), (1, 1, 4.0)]);
/// let lower = SparseTriangular::compute(&a, Side::Lower).await?;
/// let x = lower.solve(DeviceMatrix::from_rows(&device, &[[2.0], [9.0]]));
/// assert_eq!(x.to_host().await?.as_slice(), [1.0, 2.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SparseTriangular<T: Scalar> {
    side: Side,
    substitution: Substitution<T>,
}

impl<T: Scalar> SparseTriangular<T> {
    /// Starts preparing the `side` triangle of `a`, with its diagonal.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square, and with [`Singular`](ErrorKind::Singular) if it has a zero on its
    /// diagonal.
    #[track_caller]
    pub fn compute(a: impl Into<SparseMatrix<T>>, side: Side) -> Job<Self> {
        Self::start(a.into(), side, false)
    }

    /// As [`compute`](Self::compute), but the diagonal is not read, and counts as ones.
    #[track_caller]
    pub fn compute_unit(a: impl Into<SparseMatrix<T>>, side: Side) -> Job<Self> {
        Self::start(a.into(), side, true)
    }

    #[track_caller]
    fn start(a: SparseMatrix<T>, side: Side, is_unit: bool) -> Job<Self> {
        Job::start(&a.device().clone(), async move {
            a.require(|operation| _ = operation.square("a triangular solve", a.shape()))
                .await?;
            let mut inverses = None;
            if !is_unit {
                let (diagonal, padded) = (a.diagonal(), a.padded_diagonal());
                if (&padded - &diagonal).max_abs().await?.re_im().0 != 0.0 {
                    let diagonal = diagonal.to_host().await?;
                    if let Some(pivot) = diagonal.as_slice().iter().position(|&x| x == T::ZERO) {
                        let message = format!(
                            "the triangle is singular: its diagonal has a zero in row {pivot}"
                        );
                        return Err(Error::new(ErrorKind::Singular { pivot }, message));
                    }
                }
                let ones = DeviceMatrix::filled(a.device(), a.nrows(), 1, T::ONE);
                inverses = Some(ones.cwise_div(padded).await?);
            }
            let analysis = Analysis::new(&a.structure, side == Side::Upper).await?;
            let substitution = Substitution::new(&analysis, &a, inverses).await?;
            Ok(Self { side, substitution })
        })
    }

    /// Starts solving T·X = B, for any number of columns.
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than the triangle, or is on another device.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let (_site, b): (_, DeviceMatrix<T>) = (crate::base::call_site::hold(), b.into());
        let a = &self.substitution.triangle;
        if b.nrows() != a.nrows() || b.nrows().min(b.ncols()) == 0 {
            let mut operation = a.values().start(Opcode::Nop);
            return operation
                .input(1, &b)
                .solvable(a.shape(), b.shape())
                .produce(b.shape());
        }
        let (mut script, count) = (Builder::new(a.device()), b.ncols());
        let x = script.own(b);
        let (column, top) = script.begin_columns();
        self.substitution.write(&mut script, x.at(column));
        let slice = script.end_columns((column, top), count);
        let run = script.finish(0, slice);
        let waiter = (1..count.div_ceil(slice)).fold(run.submit(BEGIN), |_, _| run.submit(SLICE));
        Op::new(run.get(x), waiter)
    }
}

impl<T: Scalar> fmt::Debug for SparseTriangular<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = if self.side == Side::Upper {
            "upper"
        } else {
            "lower"
        };
        let a = &self.substitution.triangle;
        write!(
            f,
            "SparseTriangular({side}, of order {} on {})",
            a.nrows(),
            a.device()
        )
    }
}
