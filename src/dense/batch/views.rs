//! Views of a batch's items.

use super::device_batch::{Batch, no_item};
use super::forward::{IntoBatch, for_each_item};
use super::tiles::copy_unless;
use crate::dense::matrix::read_only::read_only;
use crate::{MatrixView, Op, Result, Scalar};

/// A batch that shares another's storage and cannot be written, such as a
/// [`block`](Batch::block) of each item.
///
/// It is to a [`Batch`] what a [`MatrixView`] is to a matrix.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device};
///
/// # futures::executor::block_on(async {
/// let x = Batch::from_slice(&Device::cpu(), 2, 2, 1, &[1.0_f64, 2.0, 3.0, 4.0]);
/// let mut firsts = x.block(0, 0, 1, 1).into_inner();
/// firsts *= 10.0;
/// assert_eq!((firsts + x.block(1, 0, 1, 1)).to_host().await?.as_slice(), [12.0, 34.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
///
/// ```compile_fail,E0368
/// # let x = linflow::Batch::<f64>::zeros(&linflow::Device::cpu(), 2, 2, 1);
/// let mut firsts = x.block(0, 0, 1, 1);
/// firsts *= 10.0;
/// ```
#[derive(Clone, Debug)]
#[must_use = "making a view does nothing to its batch"]
pub struct BatchView<T: Scalar>(pub(crate) Batch<T>);

read_only!(BatchView of Batch);

impl<T: Scalar> IntoBatch<BatchView<T>> for MatrixView<T> {
    fn into_batch(self) -> BatchView<T> {
        BatchView(Batch(self.0))
    }
}

impl<T: Scalar> Batch<T> {
    for_each_item! {
        DeviceMatrix, |batch| batch.0;
        transpose() -> BatchView<T>;
        conjugate() -> BatchView<T>;
        adjoint() -> BatchView<T>;
        block(top: usize, left: usize, rows: usize, cols: usize) -> BatchView<T>;
        row(i: usize) -> BatchView<T>;
        col(j: usize) -> BatchView<T>;
        diagonal() -> BatchView<T>;
        reshape(rows: usize, cols: usize) -> BatchView<T>;
    }

    /// Item `index`, as a matrix that has failed if the item has, or if there is no such item.
    ///
    /// It is a view, with no copy. But where items can have failed, as after a decomposition, the
    /// device checks the item's status and copies it.
    #[track_caller]
    pub fn item(&self, index: usize) -> MatrixView<T> {
        let mut item = self.0.clone();
        item.items = None;
        if index >= self.len() {
            return MatrixView(item.refuse(self.shape(), no_item(index, self.len())).into());
        }
        item.view = item.view.item(index as u32);
        let Some(statuses) = self.statuses() else {
            return MatrixView(item);
        };
        let status = statuses.with_view(statuses.view.block(index as u32, 0, 1, 1));
        MatrixView(copy_unless(&item, &status).into())
    }
}
