//! A single value on a device.

use std::fmt;
use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::device_matrix::DeviceMatrix;
use super::operation::Operation;
use crate::ir::{Opcode, Reduction};
use crate::runtime::{Payload, Waiter};
use crate::{Device, Error, Op, Result, Scalar};

/// A reduction's result, left on the device, and the future of its value.
///
/// Await it, a reference to it or a clone, as often as you like. No download is needed.
///
/// `+`, `-`, `*`, `/`, negation and the functions that `f64` has start operations on the device, and give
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
    /// The value. In the closure of `cwise_map`, the scalar is *wide*: it stands for each element of a larger matrix.
    pub(crate) storage: DeviceMatrix<T>,
    waiter: Waiter,
}

impl<T: Scalar> DeviceScalar<T> {
    /// Submits an operation that has its inputs, and whose result is a value.
    #[inline]
    pub(crate) fn produce(operation: &mut Operation<'_>) -> Self {
        Self::produce_each(operation, (1, 1))
    }

    /// As [`produce`](Self::produce), for a scalar that is wide unless the result is one element.
    #[inline]
    pub(crate) fn produce_each(operation: &mut Operation<'_>, shape: (usize, usize)) -> Self {
        if shape == (1, 1) && operation.items().is_none() {
            operation.return_value();
        }
        let (storage, waiter) = (operation.create(0, shape), operation.submit());
        Self { storage, waiter }
    }

    /// The future of the storage of a scalar that was [produced](Self::produce).
    pub(crate) fn into_op(self) -> Op<DeviceMatrix<T>> {
        Op::new(self.storage, self.waiter)
    }

    /// The scalar that stands for each element of a matrix.
    #[track_caller]
    pub(crate) fn of(storage: DeviceMatrix<T>) -> Self {
        if storage.shape() == (1, 1) && storage.items.is_none() {
            return Self::produce(
                storage
                    .start(Opcode::Reduce(Reduction::Sum))
                    .input(1, &storage),
            );
        }
        let waiter = Waiter::failed(wide());
        Self { storage, waiter }
    }

    #[inline]
    pub(crate) fn is_wide(&self) -> bool {
        self.storage.view.len() != 1 || self.storage.items.is_some()
    }

    /// The value as a 1×1 matrix, which has failed if the scalar is wide.
    #[inline]
    #[track_caller]
    pub(crate) fn single(&self) -> DeviceMatrix<T> {
        match self.is_wide() {
            true => self.storage.refuse((1, 1), wide()).into_inner(),
            false => self.storage.clone(),
        }
    }

    /// The device that holds the value.
    pub fn device(&self) -> &Device {
        self.storage.device()
    }
}

#[cold]
fn wide() -> Error {
    let message = "a scalar in the closure of `cwise_map` stands for all elements, so it cannot be awaited or scale a matrix";
    Error::invalid(message)
}

impl<T: Scalar> Future for DeviceScalar<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        self.waiter.poll(cx).map(|payload| match payload? {
            Payload::Value(bytes) => Ok(bytemuck::cast_slice(&bytes)[0]),
            Payload::Nothing | Payload::Memory(_) => Err(wide()),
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
