//! Batches that are made on the device.

use super::device_batch::Batch;
use super::each::scalars;
use super::operators::BatchOperand;
use crate::base::call_site;
use crate::dense::matrix::integers::Word;
use crate::{Device, DeviceMatrix, Error, ErrorKind, Op, Operand, Scalar};

/// Like a matrix's, these fail if the shape is too large or memory runs out.
impl<T: Scalar> Batch<T> {
    /// Starts making `count` matrices of zeros.
    #[track_caller]
    pub fn zeros(device: &Device, count: usize, rows: usize, cols: usize) -> Op<Self> {
        Self::filled(device, count, rows, cols, T::ZERO)
    }

    /// Starts making `count` matrices whose every element is `value`.
    #[track_caller]
    pub fn filled(device: &Device, count: usize, rows: usize, cols: usize, value: T) -> Op<Self> {
        let _site = call_site::hold();
        Self::upload(device, count, rows, cols, |len| {
            DeviceMatrix::filled(device, len, count, value)
        })
    }

    /// Starts making `count` identity matrices of order `n`.
    #[track_caller]
    pub fn identity(device: &Device, count: usize, n: usize) -> Op<Self> {
        let mut batch = Self::zeros(device, count, n, n);
        batch.0.diagonal_mut().fill(T::ONE);
        batch
    }

    /// Starts making `count` copies of a matrix. An operation that only reads them can take the matrix itself.
    #[track_caller]
    pub fn repeat(matrix: impl Operand<T>, count: usize) -> Op<Self> {
        let matrix = matrix.into();
        let mut batch = Self::zeros(matrix.device(), count, matrix.nrows(), matrix.ncols());
        batch.0.assign(matrix);
        batch
    }

    /// As [`DeviceMatrix::from_diagonal`], for each item.
    #[track_caller]
    pub fn from_diagonal(columns: impl Into<Self>) -> Op<Self> {
        let columns = columns.into();
        let n = columns.nrows();
        let mut batch = Self::zeros(columns.device(), columns.len(), n, n);
        batch.0.diagonal_mut().assign(columns.0);
        batch
    }

    /// As [`DeviceMatrix::from_scalars`], for each item. The scalars are batches of 1×1 items.
    #[track_caller]
    pub fn from_scalars<const ROWS: usize, const COLS: usize>(
        device: &Device,
        rows: [[impl BatchOperand<T>; COLS]; ROWS],
    ) -> Op<Self> {
        let _site = call_site::hold();
        let rows = rows
            .map(|row| DeviceMatrix::hstack(device, row.map(|each| scalars(each.into_items()))));
        Self::vstack(device, rows)
    }

    /// As [`DeviceMatrix::hstack`], for each item. To stack a matrix that all share, [`repeat`](Self::repeat) it.
    #[track_caller]
    pub fn hstack(
        device: &Device,
        parts: impl IntoIterator<Item = impl BatchOperand<T>>,
    ) -> Op<Self> {
        Self::stack(device, parts, 1)
    }

    /// As [`DeviceMatrix::vstack`], for each item.
    #[track_caller]
    pub fn vstack(
        device: &Device,
        parts: impl IntoIterator<Item = impl BatchOperand<T>>,
    ) -> Op<Self> {
        Self::stack(device, parts, 0)
    }

    #[track_caller]
    fn stack(
        device: &Device,
        parts: impl IntoIterator<Item = impl BatchOperand<T>>,
        along: usize,
    ) -> Op<Self> {
        let (_site, parts) = (
            call_site::hold(),
            Vec::from_iter(parts.into_iter().map(|part| part.into_items())),
        );
        if parts.iter().all(|part| part.items.is_none()) {
            let error = Error::new(
                ErrorKind::Shape,
                "a batch is stacked from at least one batch",
            );
            return Self::upload(device, 0, 0, 0, |_| {
                DeviceMatrix::upload(device, 0, 0, Err(error))
            });
        }
        DeviceMatrix::stack(device, parts, along).wrap(Self)
    }

    /// As [`DeviceMatrix::to_device`], for the items and their statuses.
    #[track_caller]
    pub fn to_device(&self, target: &Device) -> Op<Self> {
        let (_site, (rows, cols)) = (call_site::hold(), self.shape());
        let statuses = self.statuses().map(|statuses| {
            let words = DeviceMatrix::<Word>::from_parts(statuses.handle.clone(), statuses.view);
            words.to_device(target).into_inner().into_integers()
        });
        let copy = Self::upload(target, self.len(), rows, cols, |_| {
            self.columns().to_device(target)
        });
        copy.wrap(|copy| copy.with_statuses(statuses))
    }
}
