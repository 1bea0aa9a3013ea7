//! One triangle of each item of a batch.

use std::ops::Mul;

use super::device_batch::Batch;
use super::forward::{IntoBatch, for_each_item};
use super::operators::BatchOperand;
use crate::{Op, Scalar, SelfAdjoint, Side, Triangular};

/// The [`Triangular`] view of each item of a [`Batch`].
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device, DeviceMatrix, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = Batch::from_fn(&device, 3, 2, 2, |k, _, _| k as f64);
/// let x = a.triangular(Side::Lower).solve(DeviceMatrix::from_rows(&device, &[[2.0], [6.0]]));
/// assert_eq!(x.to_host().await?.get(2)?, [1.0, 2.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchTriangular<T: Scalar>(Triangular<T>);

/// The [`SelfAdjoint`] view of each item of a [`Batch`]. It multiplies a batch or a matrix that stands to its right.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device, Side};
///
/// # futures::executor::block_on(async {
/// let a = Batch::from_slice(&Device::cpu(), 1, 2, 2, &[2.0, 1.0, f64::NAN, 4.0]);
/// assert_eq!((a.self_adjoint(Side::Lower) * a.col(0)).to_host().await?.as_slice(), [5.0, 6.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct BatchSelfAdjoint<T: Scalar>(SelfAdjoint<T>);

impl<T: Scalar> IntoBatch<BatchTriangular<T>> for Triangular<T> {
    fn into_batch(self) -> BatchTriangular<T> {
        BatchTriangular(self)
    }
}

impl<T: Scalar> IntoBatch<BatchSelfAdjoint<T>> for SelfAdjoint<T> {
    fn into_batch(self) -> BatchSelfAdjoint<T> {
        BatchSelfAdjoint(self)
    }
}

impl<T: Scalar> Batch<T> {
    for_each_item! {
        DeviceMatrix, |batch| batch.0;
        triangular(side: Side) -> BatchTriangular<T>;
        self_adjoint(side: Side) -> BatchSelfAdjoint<T>;
    }
}

impl<T: Scalar> BatchTriangular<T> {
    for_each_item! {
        Triangular, |triangles| triangles.0.clone();
        unit_diagonal() -> Self;
        transpose() -> Self;
        adjoint() -> Self;
        solve[b]() -> Op<Batch<T>>;
        solve_right[b]() -> Op<Batch<T>>;
        to_dense() -> Op<Batch<T>>;
    }
}

impl<T: Scalar> BatchSelfAdjoint<T> {
    for_each_item! {
        SelfAdjoint, |matrices| matrices.0;
        to_dense() -> Op<Batch<T>>;
    }
}

macro_rules! products {
    ($($view:ty),*) => {$(
        impl<T: Scalar, R: BatchOperand<T>> Mul<R> for $view {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn mul(self, right: R) -> Self::Output {
                (&self.0 * right.into_items()).wrap(Batch)
            }
        }
    )*};
}

products!(BatchSelfAdjoint<T>, &BatchSelfAdjoint<T>);
