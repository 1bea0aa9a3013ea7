//! A single value on a device.

use std::fmt;
use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::device_matrix::DeviceMatrix;
use super::operation::Operation;
use crate::runtime::{Payload, Waiter};
use crate::{Device, Result, Scalar};

/// A reduction's result, left on the device, and the future of its value.
///
/// Await it, a reference to it or a clone, as often as you like. No download is needed.
///
/// `+`, `-`, `*`, `/`, negation and [`sqrt`](Self::sqrt) start operations on the device, and give
/// new scalars. One side may be a host value. Dividing by zero is no failure: it gives an infinity
/// or a NaN. A scalar also scales matrices, as a [`Coefficient`](crate::Coefficient).
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Lu};
///
/// # futures::executor::block_on(async {
/// let a = DeviceMatrix::from_rows(&Device::cpu(), &[[0.0, 2.0], [4.0, 0.0]]);
/// let ratio = Lu::compute(&a).determinant() / a.max_abs();
/// assert_eq!((&ratio).await?, -2.0);
/// assert_eq!((ratio * 3.0).await?, -6.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
#[must_use = "work whose result is dropped may be skipped"]
pub struct DeviceScalar<T: Scalar> {
    pub(crate) storage: DeviceMatrix<T>,
    waiter: Waiter,
}

impl<T: Scalar> DeviceScalar<T> {
    /// Submits an operation that has its inputs, and whose result is a value.
    #[inline]
    pub(crate) fn produce(operation: &mut Operation<'_>) -> Self {
        operation.return_value();
        let storage = operation.create(0, (1, 1));
        let waiter = operation.submit();
        Self { storage, waiter }
    }

    /// The device that holds the value.
    pub fn device(&self) -> &Device {
        self.storage.device()
    }
}

impl<T: Scalar> Future for DeviceScalar<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.waiter.poll(cx).map_ok(|payload| match payload {
            Payload::Value(bytes) => bytemuck::cast_slice(&bytes)[0],
            Payload::Nothing | Payload::Memory(_) => unreachable!("a reduction returns a value"),
        })
    }
}

impl<T: Scalar> IntoFuture for &DeviceScalar<T> {
    type Output = Result<T>;
    type IntoFuture = DeviceScalar<T>;

    fn into_future(self) -> DeviceScalar<T> {
        self.clone()
    }
}

impl<T: Scalar> fmt::Debug for DeviceScalar<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceScalar({:?} on {})", T::DTYPE, self.device())
    }
}
