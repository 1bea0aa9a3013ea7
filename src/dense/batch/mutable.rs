//! Writes to each item of a batch, or to the same part of each.

use std::ops::{AddAssign, DivAssign, MulAssign, SubAssign};

use super::device_batch::Batch;
use super::operators::{BatchFactor, BatchOperand};
use crate::ir::Combine;
use crate::{BlockMut, Coefficient, Op, Scalar, Side};

/// The same part of each item of a [`Batch`], borrowed so that writes go through to it.
///
/// It is to a batch what a [`BlockMut`] is to a matrix. An item fails with the items that are written into it, and
/// recovers once all of it is overwritten.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let mut poses = Batch::<f64>::identity(&device, 100, 4);
/// poses.block_mut(0, 3, 3, 1).assign(Batch::from_fn(&device, 100, 3, 1, |k, _, _| k as f64));
/// assert_eq!(poses.sum().to_host().await?.get(2)?, [10.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct BatchBlockMut<'a, T: Scalar>(BlockMut<'a, T>);

/// Defines the writes that a batch and a part of one share, on the [`BlockMut`] that `$part` gives.
macro_rules! writes {
    ($part:ident) => {
        /// As [`BlockMut::assign`], for each item.
        #[track_caller]
        pub fn assign(&mut self, value: impl BatchOperand<T>) {
            self.0.$part().assign(value.into_items());
        }

        /// As [`BlockMut::fill`], for each item.
        #[track_caller]
        pub fn fill(&mut self, value: impl Coefficient<T>) {
            self.0.$part().fill(value);
        }

        /// As [`BlockMut::add_scalar`], for each item.
        #[track_caller]
        pub fn add_scalar(&mut self, value: impl Coefficient<T>) {
            self.0.$part().add_scalar(value);
        }

        /// As [`BlockMut::gemm`], for each item.
        #[track_caller]
        pub fn gemm(
            &mut self,
            alpha: impl Coefficient<T>,
            a: impl BatchOperand<T>,
            b: impl BatchOperand<T>,
            beta: impl Coefficient<T>,
        ) {
            self.0
                .$part()
                .gemm(alpha, a.into_items(), b.into_items(), beta);
        }

        /// As [`BlockMut::rank_update`], for each item.
        #[track_caller]
        pub fn rank_update(
            &mut self,
            side: Side,
            alpha: T::Real,
            a: impl BatchOperand<T>,
            beta: T::Real,
        ) {
            self.0
                .$part()
                .rank_update(side, alpha, a.into_items(), beta);
        }
    };
}

/// These write in place, unless a clone or a view shares the storage.
impl<T: Scalar> Batch<T> {
    /// The same [block](crate::DeviceMatrix::block_mut) of each item, for writing.
    pub fn block_mut(
        &mut self,
        top: usize,
        left: usize,
        rows: usize,
        cols: usize,
    ) -> BatchBlockMut<'_, T> {
        BatchBlockMut(self.0.block_mut(top, left, rows, cols))
    }

    /// Row `i` of each item, for writing.
    pub fn row_mut(&mut self, i: usize) -> BatchBlockMut<'_, T> {
        BatchBlockMut(self.0.row_mut(i))
    }

    /// Column `j` of each item, for writing.
    pub fn col_mut(&mut self, j: usize) -> BatchBlockMut<'_, T> {
        BatchBlockMut(self.0.col_mut(j))
    }

    /// The diagonal of each item, as a column, for writing.
    pub fn diagonal_mut(&mut self) -> BatchBlockMut<'_, T> {
        BatchBlockMut(self.0.diagonal_mut())
    }

    writes!(whole_mut);
}

impl<T: Scalar> BatchBlockMut<'_, T> {
    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.0.nrows()
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.0.ncols()
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        self.0.shape()
    }

    /// As [`BlockMut::add_assign`], for each item.
    #[track_caller]
    pub fn add_assign(&mut self, value: impl BatchOperand<T>) {
        *self += value;
    }

    /// As [`BlockMut::sub_assign`], for each item.
    #[track_caller]
    pub fn sub_assign(&mut self, value: impl BatchOperand<T>) {
        *self -= value;
    }

    writes!(reborrow);
}

macro_rules! in_place {
    ($($target:ty => $part:ident;)*) => {$(
        impl<T: Scalar, R: BatchOperand<T>> AddAssign<R> for $target {
            #[track_caller]
            fn add_assign(&mut self, right: R) {
                BlockMut::add_assign(&mut self.0.$part(), right.into_items());
            }
        }

        impl<T: Scalar, R: BatchOperand<T>> SubAssign<R> for $target {
            #[track_caller]
            fn sub_assign(&mut self, right: R) {
                BlockMut::sub_assign(&mut self.0.$part(), right.into_items());
            }
        }

        impl<T: Scalar, R: BatchFactor<T>> MulAssign<R> for $target {
            #[track_caller]
            fn mul_assign(&mut self, right: R) {
                self.0.$part().multiply(right.into_batch_factor());
            }
        }

        impl<T: Scalar, R: Coefficient<T>> DivAssign<R> for $target {
            #[track_caller]
            fn div_assign(&mut self, right: R) {
                self.0.$part().scale(Combine::Divide, &right.into_weight());
            }
        }
    )*};
}

in_place! {
    Batch<T> => whole_mut;
    Op<Batch<T>> => whole_mut;
    BatchBlockMut<'_, T> => reborrow;
}
