//! The distributed matrix that users hold.

use std::fmt;
use std::ops::{Mul, Range};

use super::partition::Partition;
use super::row_block::{Remote, RowBlock};
use super::triplets::Triplet;
use crate::base::call_site;
use crate::base::host_sparse::check_size;
use crate::ranks::{Communicator, Ranks};
use crate::sparse::matrix::SparseMatrix;
use crate::{DeviceMatrix, Error, ErrorKind, HostSparse, Job, Op, Operand, Result, Scalar};

/// A sparse matrix whose rows are spread over the ranks of a [`Communicator`], in blocks.
///
/// Each rank makes its block from its own rows, with global 64-bit indices, and never holds the others. A vector is an
/// ordinary [`DeviceMatrix`] with that rank's part. `&a * &x` is a collective, which multiplies the rank's own columns
/// while it fetches the other elements that it needs. [`Iterative::compute`](crate::Iterative::compute) takes the
/// matrix as it takes a [`SparseMatrix`]. Clones are cheap.
///
/// # Examples
///
/// ```
/// use linflow::{Communicator, Device, DeviceMatrix, DistributedMatrix, Iterative, Method, Preconditioner};
///
/// # futures::executor::block_on(async {
/// let ranks = Communicator::alone(&Device::cpu()).await?;
/// let (n, own) = (1000, ranks.local_range(1000));
/// let row = |i: u64| (i.saturating_sub(1)..n.min(i + 2)).map(move |j| (i, j, if i == j { 2.0_f64 } else { -1.0 }));
/// let a = DistributedMatrix::from_triplets(&ranks, own.clone(), own.clone(), own.flat_map(row)).await?;
/// let ones = DeviceMatrix::filled(ranks.device(), a.local().ncols(), 1, 1.0);
/// let x = Iterative::compute(Method::Cg, &a, Preconditioner::multigrid()).solve(&a * &ones).await?.x;
/// assert!(ranks.all_reduce_max((x - ones).max_abs()).await? < 1e-4);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct DistributedMatrix<T: Scalar> {
    ranks: Communicator,
    block: RowBlock<T>,
    nnz: u64,
}

/// Splits a rank's entries into its local part and the rest.
fn split<T: Scalar>(
    [rows, cols]: [&Range<u64>; 2],
    entries: impl IntoIterator<Item = Triplet<T>>,
) -> Result<(HostSparse<T>, Vec<Triplet<T>>)> {
    let [m, n] = [rows, cols].map(|range| {
        range
            .end
            .checked_sub(range.start)
            .and_then(|len| usize::try_from(len).ok())
    });
    let Some((m, n)) = m.zip(n) else {
        return Err(Error::new(
            ErrorKind::Shape,
            format!("the rows {rows:?} or the columns {cols:?} end before they begin"),
        ));
    };
    check_size((m, n), 0)?;
    let (mut local, mut remote) = (Vec::new(), Vec::new());
    for (i, j, value) in entries {
        if !rows.contains(&i) {
            return Err(Error::new(
                ErrorKind::Shape,
                format!("the entry at ({i}, {j}) is not in this rank's rows, {rows:?}"),
            ));
        }
        match cols.contains(&j) {
            true => local.push(((i - rows.start) as usize, (j - cols.start) as usize, value)),
            false => remote.push((i, j, value)),
        }
    }
    Ok((HostSparse::from_triplets(m, n, &local)?, remote))
}

impl<T: Scalar> DistributedMatrix<T> {
    /// Starts making a matrix of which this rank has these `rows`. All ranks call it. `cols` is this rank's part of a
    /// vector that the matrix multiplies: for a square matrix, the same range. Each rank's ranges begin where those of
    /// the rank before it end, and may be empty.
    ///
    /// The triplets are `(row, column, value)`, in any order, and duplicates are summed. The call sorts them, so for a
    /// large matrix make it away from the executor.
    ///
    /// # Errors
    ///
    /// The future fails if the ranges leave a gap or overlap, if a triplet lies outside the rank's rows or the matrix,
    /// or if a rank's block is too large for a [`SparseMatrix`].
    #[track_caller]
    pub fn from_triplets(
        ranks: &Communicator,
        rows: Range<u64>,
        cols: Range<u64>,
        triplets: impl IntoIterator<Item = (u64, u64, T)>,
    ) -> Job<Self> {
        Self::start(ranks, split([&rows, &cols], triplets), [rows, cols])
    }

    /// As [`from_triplets`](Self::from_triplets), from this rank's rows in CSR form. The `offsets` count from zero, and
    /// the `columns` are global.
    ///
    /// # Errors
    ///
    /// The future also fails if the three arrays do not fit each other and the rows.
    #[track_caller]
    pub fn from_csr(
        ranks: &Communicator,
        rows: Range<u64>,
        cols: Range<u64>,
        offsets: &[usize],
        columns: &[u64],
        values: &[T],
    ) -> Job<Self> {
        let fits = offsets.len() as u64 == rows.end.saturating_sub(rows.start).saturating_add(1)
            && (offsets[0], offsets[offsets.len() - 1], columns.len())
                == (0, values.len(), values.len())
            && offsets.is_sorted();
        let row = |(i, ends): (u64, &[usize])| {
            (ends[0]..ends[1]).map(move |k| (i, columns[k], values[k]))
        };
        let parts = match fits {
            true => split(
                [&rows, &cols],
                rows.clone().zip(offsets.windows(2)).flat_map(row),
            ),
            false => {
                let message = format!(
                    "the rows {rows:?} need one more offset than their number, rising from 0 to the number of values, and a column for each value, \
                     but there are {} offsets, {} columns and {} values",
                    offsets.len(),
                    columns.len(),
                    values.len()
                );
                Err(Error::new(ErrorKind::Shape, message))
            }
        };
        Self::start(ranks, parts, [rows, cols])
    }

    #[track_caller]
    fn start(
        given: &Communicator,
        parts: Result<(HostSparse<T>, Vec<Triplet<T>>)>,
        [rows, cols]: [Range<u64>; 2],
    ) -> Job<Self> {
        let (session, given) = (given.begin(), given.clone());
        Job::start(&given.device().clone(), async move {
            let ranks = &session.ranks;
            let made = async {
                let (local, remote) = parts?;
                ranks
                    .agree_on(format!("a distributed matrix of {:?}", T::DTYPE))
                    .await?;
                let partitions = [
                    Partition::of_ranges(ranks, &rows, "rows").await?,
                    Partition::of_ranges(ranks, &cols, "columns").await?,
                ];
                if let Some((i, j, _)) =
                    remote.iter().find(|entry| entry.1 >= partitions[1].total())
                {
                    let message = format!(
                        "the entry at ({i}, {j}) lies outside the matrix's {} columns",
                        partitions[1].total()
                    );
                    return Err(Error::new(ErrorKind::Shape, message));
                }
                let local = SparseMatrix::from_host(ranks.device(), local).await?;
                let block = RowBlock::new(ranks, partitions, local, remote).await?;
                let nnz = Ranks(Some(ranks.clone())).totals((block.nnz(), 0)).await?.0 as u64;
                Ok(Self {
                    ranks: given,
                    block,
                    nnz,
                })
            };
            let made = made.await;
            session.end(made).await
        })
    }

    fn remote(&self) -> &Remote<T> {
        self.block
            .remote
            .as_ref()
            .expect("a distributed matrix has its partitions")
    }

    /// The rows and the columns of the whole matrix.
    pub fn shape(&self) -> (u64, u64) {
        (self.remote().rows.total(), self.remote().cols.total())
    }

    /// The entries of the whole matrix.
    pub fn nnz(&self) -> u64 {
        self.nnz
    }

    /// This rank's rows.
    pub fn local_rows(&self) -> Range<u64> {
        self.remote().rows.own()
    }

    /// This rank's columns.
    pub fn local_cols(&self) -> Range<u64> {
        self.remote().cols.own()
    }

    /// The entries in this rank's rows and columns, as a matrix that counts both from zero.
    pub fn local(&self) -> &SparseMatrix<T> {
        &self.block.local
    }

    /// Starts giving every rank the whole of `x`, of which each passes the rows that match its
    /// [columns](Self::local_cols). It is a collective.
    ///
    /// # Errors
    ///
    /// The future fails on all ranks if a part has another number of rows, or the whole does not fit on a device.
    #[track_caller]
    pub fn gather(&self, x: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        let (x, own): (DeviceMatrix<T>, _) = (x.into(), self.local_cols());
        let mut whole =
            DeviceMatrix::zeros(self.ranks.device(), self.shape().1 as usize, x.ncols())
                .into_inner();
        whole
            .block_mut(
                own.start as usize,
                0,
                (own.end - own.start) as usize,
                x.ncols(),
            )
            .assign(x);
        self.ranks.all_reduce(whole)
    }

    /// The communicator that it was made on.
    pub fn communicator(&self) -> &Communicator {
        &self.ranks
    }
}

impl<T: Scalar, X: Operand<T>> Mul<X> for &DistributedMatrix<T> {
    type Output = Op<DeviceMatrix<T>>;

    #[track_caller]
    fn mul(self, x: X) -> Self::Output {
        let _site = call_site::hold();
        self.block
            .times(&Ranks(Some(self.ranks.clone())), &x.into())
    }
}

impl<T: Scalar> fmt::Debug for DistributedMatrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, cols) = self.shape();
        write!(
            f,
            "DistributedMatrix({rows}×{cols} {:?}, rows {:?} on rank {})",
            T::DTYPE,
            self.local_rows(),
            self.ranks.rank()
        )
    }
}

/// The matrix of an [`Iterative`](crate::Iterative) solver, which has an example: a [`SparseMatrix`], an [`Op`] of one
/// or a [`DistributedMatrix`], owned or borrowed. The trait is sealed.
pub trait SparseOperand<T: Scalar>: IntoRows<T> {}

pub trait IntoRows<T: Scalar> {
    #[doc(hidden)]
    fn into_rows(self) -> Rows<T>;
}

/// A matrix, and the communicator that it may be spread over.
#[expect(missing_debug_implementations, reason = "users never hold one")]
pub struct Rows<T: Scalar>(pub(crate) RowBlock<T>, pub(crate) Option<Communicator>);

impl<T: Scalar, A: Into<SparseMatrix<T>>> SparseOperand<T> for A {}
impl<T: Scalar> SparseOperand<T> for DistributedMatrix<T> {}
impl<T: Scalar> SparseOperand<T> for &DistributedMatrix<T> {}

impl<T: Scalar, A: Into<SparseMatrix<T>>> IntoRows<T> for A {
    #[track_caller]
    fn into_rows(self) -> Rows<T> {
        Rows(self.into().into(), None)
    }
}

impl<T: Scalar> IntoRows<T> for DistributedMatrix<T> {
    fn into_rows(self) -> Rows<T> {
        Rows(self.block, Some(self.ranks))
    }
}

impl<T: Scalar> IntoRows<T> for &DistributedMatrix<T> {
    fn into_rows(self) -> Rows<T> {
        self.clone().into_rows()
    }
}
