//! The operators on batches.

use std::ops::{Add, Div, Mul, Neg, Sub};

use num_complex::Complex;

use super::device_batch::Batch;
use super::views::BatchView;
use crate::dense::ops::operand::{Addend, Either, Factor, IntoWeight, Multiplier};
use crate::dense::ops::term::Term;
use crate::{Coefficient, DeviceMatrix, DeviceScalar, MatrixView, Op, Scalar, Scaled};

/// What goes with a [`Batch`] in an expression: another of as many items, or an
/// [`Operand`](crate::Operand) that all items share. A batch may be borrowed, a view, or in an [`Op`]. The
/// trait is sealed, as `Operand` is.
///
/// # Examples
///
/// ```
/// use linflow::{Batch, Device, DeviceMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let x = Batch::from_slice(&device, 2, 2, 1, &[1.0_f64, 2.0, 3.0, 4.0]);
/// let shared = DeviceMatrix::filled(&device, 2, 1, 1.0);
/// assert_eq!(x.dot(&x).to_host().await?.as_slice(), [5.0, 25.0]);
/// assert_eq!(x.dot(&shared).to_host().await?.as_slice(), [3.0, 7.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a batch or a matrix of `{T}`")]
pub trait BatchOperand<T: Scalar>: IntoItems<T> + BatchFactor<T> {}

pub trait IntoItems<T: Scalar>: Sized {
    #[doc(hidden)]
    fn into_items(self) -> DeviceMatrix<T>;

    #[doc(hidden)]
    #[track_caller]
    fn into_summand(self) -> Term<T> {
        self.into_items().into()
    }
}

/// A [`BatchOperand`] or a coefficient.
pub trait BatchFactor<T: Scalar> {
    #[doc(hidden)]
    fn into_batch_factor(self) -> Either<T>;
}

macro_rules! shared {
    ($(<$($generic:ident)?> $factor:ty),*; $($matrix:ty),*) => {
        $(impl<T: Scalar, $($generic: Scalar)?> BatchFactor<T> for $factor where Self: Factor<T> {
            #[track_caller]
            fn into_batch_factor(self) -> Either<T> {
                self.into_factor()
            }
        })*

        $(impl<T: Scalar> BatchOperand<T> for $matrix {}

        impl<T: Scalar> IntoItems<T> for $matrix {
            #[track_caller]
            fn into_items(self) -> DeviceMatrix<T> {
                self.into()
            }
        }

        impl<T: Scalar> BatchFactor<T> for $matrix {
            #[track_caller]
            fn into_batch_factor(self) -> Either<T> {
                Either::Matrix(self.into_summand())
            }
        })*
    };
}

shared!(<S> S, <S> DeviceScalar<S>, <S> &DeviceScalar<S>;
    DeviceMatrix<T>, &DeviceMatrix<T>, Op<DeviceMatrix<T>>, &Op<DeviceMatrix<T>>, MatrixView<T>,
    &MatrixView<T>, Scaled<T>, &Scaled<T>);

macro_rules! operators {
    ($($batch:ty),*) => {$(
        impl<T: Scalar> BatchOperand<T> for $batch {}

        impl<T: Scalar> IntoItems<T> for $batch {
            #[track_caller]
            fn into_items(self) -> DeviceMatrix<T> {
                Batch::from(self).0
            }
        }

        impl<T: Scalar> Addend<T> for $batch {
            type Sum = Op<Batch<T>>;

            #[track_caller]
            fn add_to(self, left: Term<T>, subtract: bool) -> Op<Batch<T>> {
                let right = self.into_summand();
                // Started, since a product cannot be added into a batch.
                left.single().plus(if subtract { right.negated() } else { right }).wrap(Batch)
            }
        }

        impl<T: Scalar> BatchFactor<T> for $batch {
            #[track_caller]
            fn into_batch_factor(self) -> Either<T> {
                Either::Matrix(self.into_summand())
            }
        }

        impl<T: Scalar> Multiplier<T> for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn multiply(self, left: DeviceMatrix<T>) -> Op<Batch<T>> {
                Term::from(left).times(self.into_summand()).start().wrap(Batch)
            }
        }

        impl<T: Scalar, R: BatchOperand<T>> Add<R> for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn add(self, right: R) -> Op<Batch<T>> {
                self.into_summand().plus(right.into_summand()).wrap(Batch)
            }
        }

        impl<T: Scalar, R: BatchOperand<T>> Sub<R> for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn sub(self, right: R) -> Op<Batch<T>> {
                self.into_summand().plus(right.into_summand().negated()).wrap(Batch)
            }
        }

        impl<T: Scalar> Neg for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn neg(self) -> Op<Batch<T>> {
                self.into_summand().negated().start().wrap(Batch)
            }
        }

        impl<T: Scalar, R: BatchFactor<T>> Mul<R> for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn mul(self, right: R) -> Op<Batch<T>> {
                let term = match right.into_batch_factor() {
                    Either::Matrix(term) => self.into_summand().times(term),
                    Either::Scalar(weight) => self.into_summand().scaled(weight),
                };
                term.start().wrap(Batch)
            }
        }

        impl<T: Scalar, R: Coefficient<T>> Div<R> for $batch {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn div(self, right: R) -> Op<Batch<T>> {
                Batch::from(self).0.divide(&right.into_weight()).wrap(Batch)
            }
        }

        operators!(@scaled $batch; <> f32, <> f64, <> Complex<f32>, <> Complex<f64>, <S> DeviceScalar<S>, <S> &DeviceScalar<S>);
    )*};
    (@scaled $batch:ty; $(<$($generic:ident)?> $coefficient:ty),*) => {$(
        impl<T: Scalar, $($generic: Scalar)?> Mul<$batch> for $coefficient
        where
            Self: Coefficient<T>,
        {
            type Output = Op<Batch<T>>;

            #[track_caller]
            fn mul(self, batch: $batch) -> Op<Batch<T>> {
                batch.into_summand().scaled(IntoWeight::<T>::into_weight(self)).start().wrap(Batch)
            }
        }
    )*};
}

operators!(
    Batch<T>,
    &Batch<T>,
    Op<Batch<T>>,
    &Op<Batch<T>>,
    BatchView<T>,
    &BatchView<T>
);
