//! The batch type.

use std::fmt;
use std::ops::DerefMut;

use crate::base::call_site;
use crate::base::error::counted;
use crate::dense::matrix::device_matrix::{Items, Statuses, check_shape, clamp};
use crate::dense::matrix::operation::check_batch;
use crate::ir::View;
use crate::{Device, DeviceMatrix, Error, ErrorKind, Op, Result, Scalar};

/// Many matrices of one shape, for counts at which even a future for each costs too much.
///
/// One call works on all items, and a batch has the methods that a matrix has. `+`, `-` and `*` take another batch of
/// as many items, or a matrix that all items share, and `*` and `/` take a [`Coefficient`](crate::Coefficient). So do
/// `+=`, `-=`, `*=` and `/=`. [`gather`](Self::gather), [`scatter`](Self::scatter) and
/// [`segment_sums`](Self::segment_sums) go from one set of items to another.
/// [`BatchLlt`](super::decompositions::BatchLlt), [`BatchLu`](super::decompositions::BatchLu),
/// [`BatchQr`](super::decompositions::BatchQr), [`BatchSvd`](super::decompositions::BatchSvd) and
/// [`BatchEigen`](super::decompositions::BatchEigen) decompose each item.
///
/// Each item has a status. A numerical failure, such as a singular matrix, fails that item and those that are computed
/// from it, and no future: [`HostBatch::get`](super::host::HostBatch::get) reports it. A wrong shape or a lack of
/// memory fails the whole batch, as it would a matrix.
///
/// [The manual](crate::manual::p06_batches) teaches batches.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchLlt, Device, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// // Item k is k times the identity, so the first is not positive definite.
/// let a = Batch::from_fn(&device, 1000, 3, 3, |k, i, j| if i == j { k as f64 } else { 0.0 });
/// let b = Batch::from_fn(&device, 1000, 3, 1, |_, _, _| 8.0);
/// let x = BatchLlt::compute(&a, Side::Lower).solve(&b).to_host().await?;
/// assert_eq!(x.get(4)?, [2.0; 3]);
/// assert!(x.get(0).is_err());
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Batch<T: Scalar>(pub(crate) DeviceMatrix<T>);

impl<T: Scalar> Batch<T> {
    /// Starts uploading `count` matrices, where element `(i, j)` of item `k` is `f(k, i, j)`.
    ///
    /// `f` runs during the call. For a large batch, fill a `Vec` away from the executor and use
    /// [`from_vec`](Self::from_vec).
    ///
    /// # Errors
    ///
    /// The future fails if the shape is too large or memory runs out. An item holds under 4 GiB.
    #[track_caller]
    pub fn from_fn(
        device: &Device,
        count: usize,
        rows: usize,
        cols: usize,
        mut f: impl FnMut(usize, usize, usize) -> T,
    ) -> Op<Self> {
        let _site = call_site::hold();
        Self::upload(device, count, rows, cols, |len| {
            DeviceMatrix::from_fn(device, len, count, |at, k| f(k, at % rows, at / rows))
        })
    }

    /// Starts uploading `count` column-major matrices that follow each other in `data`, which is
    /// copied during the call.
    ///
    /// # Errors
    ///
    /// The future fails if `data` does not hold `count * rows * cols` elements.
    #[track_caller]
    pub fn from_slice(
        device: &Device,
        count: usize,
        rows: usize,
        cols: usize,
        data: &[T],
    ) -> Op<Self> {
        let _site = call_site::hold();
        let checked = check_len(count, rows, cols, data.len());
        Self::upload(device, count, rows, cols, |len| match checked {
            Ok(()) => DeviceMatrix::from_slice(device, len, count, data),
            Err(error) => DeviceMatrix::upload(device, len, count, Err(error)),
        })
    }

    /// As [`from_slice`](Self::from_slice), but the call takes no longer for a large batch.
    #[track_caller]
    pub fn from_vec(
        device: &Device,
        count: usize,
        rows: usize,
        cols: usize,
        data: Vec<T>,
    ) -> Op<Self> {
        let _site = call_site::hold();
        if check_len(count, rows, cols, data.len()).is_err() {
            return Self::from_slice(device, count, rows, cols, &data);
        }
        Self::upload(device, count, rows, cols, |len| {
            DeviceMatrix::from_vec(device, len, count, data)
        })
    }

    /// Starts making a batch. `columns` makes the items as the columns of a matrix, whose rows it is given.
    #[track_caller]
    pub(super) fn upload(
        device: &Device,
        count: usize,
        rows: usize,
        cols: usize,
        columns: impl FnOnce(usize) -> Op<DeviceMatrix<T>>,
    ) -> Op<Self> {
        let items = Items::sound(clamp(count));
        match check_batch::<T>(count, rows, cols) {
            Ok(()) => columns(rows * cols).wrap(|all| Self(all.into_items(items, rows, cols))),
            Err(error) => DeviceMatrix::upload(device, rows, cols, Err(error))
                .wrap(|item| Self(item.repeated(items))),
        }
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.0.count() as usize
    }

    /// Whether the batch has no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of rows of each item.
    pub fn nrows(&self) -> usize {
        self.shape().0
    }

    /// The number of columns of each item.
    pub fn ncols(&self) -> usize {
        self.shape().1
    }

    /// The rows and the columns of each item.
    pub fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    /// The device that holds the batch.
    pub fn device(&self) -> &Device {
        self.0.device()
    }

    /// Waits for all that has been written to the batch so far, as by `+=`.
    ///
    /// # Errors
    ///
    /// The future fails if the whole batch has failed, and not for a failed item.
    pub fn ready(&self) -> Op<()> {
        self.0.ready()
    }

    /// The square blocks of a matrix that has no gaps, from left to right.
    pub(crate) fn from_squares(matrix: DeviceMatrix<T>) -> Self {
        let order = matrix.nrows();
        let items = Items::sound(clamp(matrix.ncols() / order));
        Self(matrix.into_items(items, order, order))
    }

    /// The items from left to right, as one matrix, whatever their statuses.
    #[track_caller]
    pub(crate) fn side_by_side(&self) -> DeviceMatrix<T> {
        let ((rows, cols), columns) = (self.shape(), self.columns());
        let view = View::packed::<T>(clamp(rows), clamp(cols * self.len()));
        columns.with_view(View {
            address: columns.view.address,
            ..view
        })
    }

    /// Applies an operation that treats each column alone, and gives as many, to all items at once.
    #[track_caller]
    pub(crate) fn by_columns<S: Scalar>(
        &self,
        apply: impl FnOnce(&DeviceMatrix<T>) -> Op<DeviceMatrix<S>>,
    ) -> Op<Batch<S>> {
        let (_site, (rows, cols)) = (call_site::hold(), self.shape());
        let all = match check_shape::<T>(rows, cols.saturating_mul(self.len())) {
            Ok(()) => self.side_by_side(),
            Err(error) => self.columns().refuse((rows, 0), error).into(),
        };
        let all = apply(&all);
        let batch = Batch::upload(self.device(), self.len(), all.nrows(), cols, |_| all);
        batch.wrap(|batch| batch.with_statuses(self.statuses().cloned()))
    }

    /// The items as the columns of one matrix, with NaNs for those that have failed.
    #[track_caller]
    pub(crate) fn to_columns(&self) -> DeviceMatrix<T> {
        Self(self.0.masked()).columns()
    }

    /// Applies an operation that keeps the shape of a matrix to the one that has a row for each item.
    #[track_caller]
    pub(crate) fn across_items(
        &self,
        apply: impl FnOnce(&DeviceMatrix<T>) -> Op<DeviceMatrix<T>>,
    ) -> Op<Self> {
        let (_site, (rows, cols)) = (call_site::hold(), self.shape());
        let all = apply(&self.to_columns().transpose()).transpose().copy();
        Self::upload(self.device(), self.len(), rows, cols, |_| all)
    }

    pub(super) fn with_statuses(mut self, statuses: Option<Statuses>) -> Self {
        let count = self.0.count();
        self.0.items = Some(Items { count, statuses }.into());
        self
    }

    pub(super) fn statuses(&self) -> Option<&Statuses> {
        self.0.items.as_ref()?.statuses.as_ref()
    }

    /// The items as the columns of one matrix.
    #[track_caller]
    pub(super) fn columns(&self) -> DeviceMatrix<T> {
        let mut columns = self.0.clone().packed();
        let view = View::packed::<T>(clamp(columns.view.len()), columns.count());
        columns.view = View {
            address: columns.view.address,
            ..view
        };
        columns.items = None;
        columns
    }
}

fn check_len(count: usize, rows: usize, cols: usize, len: usize) -> Result<()> {
    if rows
        .checked_mul(cols)
        .and_then(|item| item.checked_mul(count))
        == Some(len)
    {
        return Ok(());
    }
    let (matrices, elements) = (counted(count, "matrix"), counted(len, "element"));
    let message = format!("{elements} cannot make {matrices} of {rows}×{cols}");
    Err(Error::new(ErrorKind::Shape, message))
}

pub(super) fn no_item(index: usize, count: usize) -> Error {
    let message = format!("a batch of {} has no item {index}", counted(count, "item"));
    Error::new(ErrorKind::Shape, message)
}

/// A batch can be changed before it is ready. Awaiting the `Op` then waits for the changes too.
impl<T: Scalar> DerefMut for Op<Batch<T>> {
    fn deref_mut(&mut self) -> &mut Batch<T> {
        self.reopen(|batch| batch.0.handle.written())
    }
}

impl<T: Scalar> From<&Batch<T>> for Batch<T> {
    fn from(batch: &Self) -> Self {
        batch.clone()
    }
}

impl<T: Scalar> From<Op<Batch<T>>> for Batch<T> {
    fn from(op: Op<Self>) -> Self {
        op.into_inner()
    }
}

impl<T: Scalar> From<&Op<Batch<T>>> for Batch<T> {
    fn from(op: &Op<Self>) -> Self {
        Self::clone(op)
    }
}

impl<T: Scalar> fmt::Debug for Batch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, (rows, cols)) = (self.len(), self.shape());
        write!(
            f,
            "Batch({count} of {rows}×{cols} {:?} on {})",
            T::DTYPE,
            self.device()
        )
    }
}
