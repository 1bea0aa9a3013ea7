//! A batch as the tiles of one matrix, and back.

use std::sync::Arc;

use super::device_batch::Batch;
use crate::base::call_site;
use crate::base::error::counted;
use crate::dense::matrix::device_matrix::{Items, Statuses, check_shape, clamp};
use crate::dense::matrix::operation::check_batch;
use crate::dense::matrix::statuses::first_failure;
use crate::ir::{Combine, Indexed, Opcode, View};
use crate::{DeviceMatrix, Error, ErrorKind, Op, Operand, Scalar};

impl<T: Scalar> Batch<T> {
    /// Starts cutting `matrix` into tiles of `rows` × `cols`, which are counted downwards first.
    ///
    /// If the matrix has no gaps, and the tiles are as high as it or are single columns, the batch
    /// shares its storage and nothing is launched.
    ///
    /// # Errors
    ///
    /// The future fails unless the tiles cover the matrix exactly, and are not empty.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Batch, Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let x = DeviceMatrix::from_slice(&device, 4, 1, &[1.0, 2.0, 3.0, 4.0]);
    /// let halves = Batch::from_matrix(&x, 2, 1);
    /// assert_eq!(halves.to_host().await?.get(1)?, [3.0, 4.0]);
    /// assert_eq!(halves.to_matrix(1).shape(), (2, 2));
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn from_matrix(matrix: impl Operand<T>, rows: usize, cols: usize) -> Op<Self> {
        let matrix = matrix.into();
        let (m, n) = matrix.shape();
        let fits = rows > 0 && cols > 0 && m % rows == 0 && n % cols == 0;
        let count = if fits {
            (m / rows).saturating_mul(n / cols)
        } else {
            0
        };
        let in_order = matrix.view.is_packed(1) && (rows == m || cols == 1);
        if fits && in_order && check_batch::<T>(count, rows, cols).is_ok() {
            let (count, statuses) = (clamp(count), None);
            let (address, waiter) = (matrix.view.address, matrix.handle.written());
            let mut items = matrix.into_items(Arc::new(Items { count, statuses }), rows, cols);
            items.view.address = address;
            return Op::new(Self(items), waiter);
        }
        let mut operation = matrix.start(Opcode::Indexed(Indexed::Untile));
        operation.input(1, &matrix).require(fits, || {
            format!("a {m}×{n} matrix cannot be cut into tiles of {rows}×{cols}")
        });
        operation.constant(0, (rows as f64, cols as f64));
        Self::produce(&mut operation, count, (rows, cols), None)
    }

    /// Starts putting the items together as one matrix: the first `down` one below the other, then
    /// the next `down` to their right, and so on. So 1 puts them side by side, and the batch's
    /// length stacks them.
    ///
    /// If the batch has no gaps, and its items go side by side or are single columns, the matrix
    /// shares its storage and nothing is launched. But where items can have failed, as after a
    /// decomposition, the device checks the statuses and copies the items.
    ///
    /// # Errors
    ///
    /// The future fails if any item has failed, with the cause of the first, and unless the number
    /// of items is a multiple of `down`.
    #[track_caller]
    pub fn to_matrix(&self, down: usize) -> Op<DeviceMatrix<T>> {
        let (items, (rows, cols), count) = (&self.0, self.shape(), self.len());
        let across = count.checked_div(down).unwrap_or(0);
        let (m, n) = (rows.saturating_mul(down), cols.saturating_mul(across));
        let fits = down * across == count;
        let in_order = items.view.is_packed(items.count()) && (down == 1 || cols == 1);
        let matrix = if fits && in_order && check_shape::<T>(m, n).is_ok() {
            let mut matrix = items.with_view(View {
                address: items.view.address,
                ..View::packed::<T>(clamp(m), clamp(n))
            });
            matrix.items = None;
            Op::new(matrix, items.handle.written())
        } else {
            let mut operation = items.start(Opcode::Indexed(Indexed::Tile));
            operation.read(1, &items.handle, &items.view);
            if !fits {
                let (items, tiles) = (counted(count, "item"), counted(down, "tile"));
                let message = format!("{items} cannot make columns of {tiles}");
                operation.refuse(Error::new(ErrorKind::Shape, message));
            }
            operation.produce((m, n))
        };
        match self.first_failure() {
            Some(status) => copy_unless(&matrix, &status),
            None => matrix,
        }
    }

    /// Starts making the same batch, which fails as a whole if any item has failed.
    ///
    /// Use it where one failure spoils everything: the operations that follow then have no statuses
    /// to carry along. Where items can have failed, it copies them.
    ///
    /// # Errors
    ///
    /// The future fails with the cause of the first item that has failed. To learn which that is,
    /// download this batch and ask for its [`failures`](super::host::HostBatch::failures).
    #[track_caller]
    pub fn checked(&self) -> Op<Self> {
        let _site = call_site::hold();
        let (Some(status), (rows, cols)) = (self.first_failure(), self.shape()) else {
            return Op::new(self.clone(), self.0.handle.written());
        };
        Self::upload(self.device(), self.len(), rows, cols, |_| {
            copy_unless(&self.columns(), &status)
        })
    }

    /// The status of the first item that has failed, unless none can have.
    #[track_caller]
    fn first_failure(&self) -> Option<Statuses> {
        Some(first_failure(self.statuses()?, self.0.count()))
    }
}

/// Starts a copy that fails with `status`, unless that is zero.
#[track_caller]
pub(super) fn copy_unless<T: Scalar>(
    matrix: &DeviceMatrix<T>,
    status: &Statuses,
) -> Op<DeviceMatrix<T>> {
    let mut operation = matrix.start(Opcode::Combine(Combine::Checked));
    operation
        .input(1, matrix)
        .integers(2, status)
        .produce(matrix.shape())
}
