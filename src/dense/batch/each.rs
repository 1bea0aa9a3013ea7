//! What a matrix computes, for each item of a batch, and what each item's own scalar does.

use super::device_batch::Batch;
use super::forward::for_each_item;
use super::operators::BatchOperand;
use crate::dense::ops::term::Term;
use crate::ir::Elementary;
use crate::{DeviceMatrix, Error, ErrorKind, Op, Scalar};

/// `other` is a batch of as many items, or a matrix that all share. Where a matrix gives a scalar, a batch gives a
/// batch of 1×1 items. To add items to each other, use [`segment_sums`](Self::segment_sums).
impl<T: Scalar> Batch<T> {
    for_each_item! {
        DeviceMatrix, |batch| batch.0;
        copy() -> Op<Self>;
        cwise_mul[other]() -> Op<Self>;
        cwise_div[other]() -> Op<Self>;
        cross[other]() -> Op<Self>;
        dot[other]() -> Op<Self>;
        norm() -> Op<Batch<T::Real>>;
        squared_norm() -> Op<Batch<T::Real>>;
        max_abs() -> Op<Batch<T::Real>>;
        sum() -> Op<Self>;
        trace() -> Op<Self>;
        element(row: usize, col: usize) -> Op<Self>;
        col_sums() -> Op<Self>;
        row_sums() -> Op<Self>;
        col_means() -> Op<Self>;
        row_means() -> Op<Self>;
    }

    /// As [`DeviceMatrix::cast`], for each item.
    #[track_caller]
    pub fn cast<S: Scalar>(&self) -> Op<Batch<S>> {
        self.0.cast().wrap(Batch)
    }

    /// Starts multiplying each item by its own one of some `factors`, which are 1×1. A factor of zero leaves even a NaN
    /// out.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Batch, Device};
    ///
    /// # futures::executor::block_on(async {
    /// let x = Batch::from_slice(&Device::cpu(), 2, 2, 1, &[3.0_f64, 4.0, 0.0, 2.0]);
    /// assert_eq!(x.scaled_by(x.norm()).to_host().await?.as_slice(), [15.0, 20.0, 0.0, 4.0]);
    /// assert_eq!(x.divided_by(x.norm()).to_host().await?.get(1)?, [0.0, 1.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn scaled_by(&self, factors: impl BatchOperand<T>) -> Op<Self> {
        let factors = scalars(factors.into_items()).into();
        Term::from(self.0.clone())
            .scaled(factors)
            .start()
            .wrap(Self)
    }

    /// Starts dividing each item by its own one of some `divisors`, which are 1×1.
    ///
    /// [`scaled_by`](Self::scaled_by) has an example.
    #[track_caller]
    pub fn divided_by(&self, divisors: impl BatchOperand<T>) -> Op<Self> {
        self.0
            .divide(&scalars(divisors.into_items()).into())
            .wrap(Self)
    }
}

impl<T: Scalar<Real = T>> Batch<T> {
    for_each_item! {
        DeviceMatrix, |batch| batch.0;
        col_minima() -> Op<Self>;
        col_maxima() -> Op<Self>;
        row_minima() -> Op<Self>;
        row_maxima() -> Op<Self>;
    }

    /// As [`DeviceMatrix::argmin`], for each item.
    #[track_caller]
    pub fn argmin(&self) -> Op<Self> {
        self.0.place_of(Elementary::Min).into_op().wrap(Self)
    }

    /// As [`DeviceMatrix::argmax`], for each item.
    #[track_caller]
    pub fn argmax(&self) -> Op<Self> {
        self.0.place_of(Elementary::Max).into_op().wrap(Self)
    }
}

/// Gives the items, which have failed unless they are 1×1.
#[track_caller]
pub(super) fn scalars<T: Scalar>(items: DeviceMatrix<T>) -> DeviceMatrix<T> {
    let (rows, cols) = items.shape();
    if (rows, cols) == (1, 1) {
        return items.plain();
    }
    let message = format!("each item's scalar is 1×1, but these are {rows}×{cols}");
    items
        .refuse((1, 1), Error::new(ErrorKind::Shape, message))
        .into()
}
