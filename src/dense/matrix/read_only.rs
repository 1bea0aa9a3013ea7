//! The type of a view, through which nothing can be written.

use super::device_matrix::DeviceMatrix;
use crate::{Op, Result, Scalar};

/// A matrix that shares another's storage and cannot be written, such as a
/// [`col`](DeviceMatrix::col) or a [`transpose`](DeviceMatrix::transpose).
///
/// It dereferences to a [`DeviceMatrix`], and is an [`Operand`](crate::Operand). It is a snapshot:
/// later writes to its matrix do not change it. To write to a part of a matrix, borrow that with
/// [`col_mut`](DeviceMatrix::col_mut), [`row_mut`](DeviceMatrix::row_mut),
/// [`block_mut`](DeviceMatrix::block_mut) or [`diagonal_mut`](DeviceMatrix::diagonal_mut). To have the
/// view as a matrix of its own, take [`into_inner`](Self::into_inner) or `into()`, or await it.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let mut a = DeviceMatrix::<f64>::zeros(&Device::cpu(), 2, 2);
/// a.col_mut(0).fill(1.0);
/// let mut own = a.col(1).into_inner();
/// own.fill(5.0);
/// assert_eq!((a.sum().await?, own.sum().await?), (2.0, 10.0));
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
///
/// A write to a view could never reach its matrix, so it does not compile:
///
/// ```compile_fail,E0596
/// # let mut a = linflow::DeviceMatrix::<f64>::zeros(&linflow::Device::cpu(), 2, 2);
/// a.col(0).fill(1.0);
/// ```
///
/// ```compile_fail,E0596
/// # let mut a = linflow::DeviceMatrix::<f64>::zeros(&linflow::Device::cpu(), 2, 2);
/// a.transpose().row_mut(0).fill(1.0);
/// ```
///
/// ```compile_fail,E0596
/// # let mut a = linflow::SparseMatrix::<f64>::identity(&linflow::Device::cpu(), 2);
/// a.diagonal().add_scalar(1.0);
/// ```
///
/// ```compile_fail,E0596
/// # let mut batch = linflow::Batch::<f64>::zeros(&linflow::Device::cpu(), 3, 2, 2);
/// batch.item(0).fill(1.0);
/// ```
#[derive(Clone, Debug)]
#[must_use = "making a view does nothing to its matrix"]
pub struct MatrixView<T: Scalar>(pub(crate) DeviceMatrix<T>);

/// Implements what a view of a matrix and one of a batch have in common.
macro_rules! read_only {
    ($view:ident of $owned:ident) => {
        impl<T: Scalar> $view<T> {
            /// Makes a value of its own of the view. That copies nothing until one of the two is
            /// written, and a write to either leaves the other as it is.
            #[inline]
            pub fn into_inner(self) -> $owned<T> {
                self.0
            }
        }

        impl<T: Scalar> std::ops::Deref for $view<T> {
            type Target = $owned<T>;

            #[inline]
            fn deref(&self) -> &$owned<T> {
                &self.0
            }
        }

        impl<T: Scalar> IntoFuture for $view<T> {
            type Output = Result<$owned<T>>;
            type IntoFuture = Op<$owned<T>>;

            fn into_future(self) -> Op<$owned<T>> {
                self.ready().wrap(|()| self.0)
            }
        }

        impl<T: Scalar> From<$view<T>> for $owned<T> {
            #[inline]
            fn from(view: $view<T>) -> Self {
                view.0
            }
        }

        impl<T: Scalar> From<&$view<T>> for $owned<T> {
            #[inline]
            fn from(view: &$view<T>) -> Self {
                view.0.clone()
            }
        }
    };
}

pub(crate) use read_only;

read_only!(MatrixView of DeviceMatrix);
