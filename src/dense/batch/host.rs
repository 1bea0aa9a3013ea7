//! Batches back to the host.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::device_batch::{Batch, no_item};
use crate::base::call_site;
use crate::dense::matrix::device_matrix::Statuses;
use crate::dense::transfer::integers::{HostIntegers, IntegersTransfer};
use crate::ir::failure;
use crate::{Device, DeviceMatrix, Error, HostMatrix, HostTransfer, Op, Result, Scalar};

/// A batch on the host, with the status of each item: what its download gives.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, BatchLu, Device, ErrorKind};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = Batch::from_slice(&device, 3, 1, 1, &[2.0_f64, 0.0, 4.0]);
/// let inverses = BatchLu::compute(&a).inverse().to_host().await?;
/// assert_eq!(inverses.get(2)?, [0.25]);
/// let (index, cause) = inverses.failures().next().unwrap();
/// assert_eq!((index, cause.kind()), (1, ErrorKind::Singular { pivot: 0 }));
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct HostBatch<T: Scalar> {
    /// An item in each column.
    columns: HostMatrix<T>,
    shape: (usize, usize),
    statuses: Option<HostIntegers>,
}

impl<T: Scalar> HostBatch<T> {
    /// So many items of this shape, whose elements follow each other.
    #[cfg(feature = "nalgebra-0_35")]
    pub(crate) fn new(count: usize, shape: (usize, usize), elements: Vec<T>) -> Self {
        let columns = HostMatrix::from_vec(shape.0 * shape.1, count, elements)
            .expect("there is an element for each place");
        Self {
            columns,
            shape,
            statuses: None,
        }
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.columns.ncols()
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
        self.shape
    }

    fn statuses(&self) -> &[u32] {
        self.statuses.as_ref().map_or(&[], HostIntegers::as_slice)
    }

    /// Overwrites the failed items with NaNs. On the device, that would cost every solve a launch.
    fn mask(&mut self) {
        if self.statuses().iter().fold(0, |any, status| any | status) == 0 {
            return;
        }
        let len = self.columns.nrows();
        for index in 0..self.len() {
            if self.statuses()[index] != 0 {
                let item = &mut self.columns.as_mut_slice()[index * len..][..len];
                item.fill(T::from_re_im(f64::NAN, f64::NAN));
            }
        }
    }

    /// The elements of item `index`, column after column.
    ///
    /// # Errors
    ///
    /// Fails with the first cause if the item failed, and if there is no such item.
    pub fn get(&self, index: usize) -> Result<&[T]> {
        if index >= self.len() {
            return Err(no_item(index, self.len()));
        }
        let len = self.columns.nrows();
        match self.statuses().get(index).copied().and_then(failure) {
            Some(error) => Err(error),
            None => Ok(&self.as_slice()[index * len..][..len]),
        }
    }

    /// Each item in turn, as [`get`](Self::get) gives it.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<&[T]>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// The index and the first cause of each item that failed.
    pub fn failures(&self) -> impl Iterator<Item = (usize, Error)> {
        let failed = self
            .statuses()
            .iter()
            .enumerate()
            .filter(|&(_, &status)| status != 0);
        failed.filter_map(|(index, &status)| Some((index, failure(status)?)))
    }

    /// The elements of all items, one after the other. Those of a failed item are NaNs.
    pub fn as_slice(&self) -> &[T] {
        self.columns.as_slice()
    }
}

/// A batch's download that has started: a future of a [`HostBatch`].
///
/// It fails if the whole batch has, and not for a failed item. Dropping it is safe and does not wait.
///
/// [`HostBatch`] has an example.
#[derive(Debug)]
#[must_use = "a download that is dropped may be skipped"]
pub struct BatchTransfer<T: Scalar> {
    columns: HostTransfer<T>,
    shape: (usize, usize),
    /// The statuses, while they are under way and once they have arrived.
    pending: Option<IntegersTransfer>,
    arrived: Option<Result<HostIntegers>>,
}

impl<T: Scalar> Batch<T> {
    /// Starts uploading a batch, whose failed items stay so.
    #[track_caller]
    pub fn from_host(device: &Device, batch: HostBatch<T>) -> Op<Self> {
        let (_site, (rows, cols)) = (call_site::hold(), batch.shape);
        let statuses = (batch.statuses.as_ref())
            .map(|codes| Statuses::upload(device, Ok(codes.as_slice().to_vec())).into_inner());
        Self::upload(device, batch.len(), rows, cols, |_| {
            DeviceMatrix::from_host(device, batch.columns)
        })
        .wrap(|batch| batch.with_statuses(statuses))
    }

    /// Starts copying the items and their statuses to the host.
    #[track_caller]
    pub fn to_host(&self) -> BatchTransfer<T> {
        BatchTransfer {
            columns: self.columns().to_host(),
            shape: self.shape(),
            pending: self.statuses().map(|statuses| statuses.to_host()),
            arrived: None,
        }
    }
}

impl<T: Scalar> Future for BatchTransfer<T> {
    type Output = Result<HostBatch<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(pending) = &mut self.pending {
            let statuses = ready!(Pin::new(pending).poll(cx));
            (self.pending, self.arrived) = (None, Some(statuses));
        }
        let columns = ready!(Pin::new(&mut self.columns).poll(cx))?;
        let mut batch = HostBatch {
            columns,
            shape: self.shape,
            statuses: self.arrived.take().transpose()?,
        };
        batch.mask();
        Poll::Ready(Ok(batch))
    }
}
