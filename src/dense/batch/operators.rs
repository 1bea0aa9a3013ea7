//! The operators on batches.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use num_complex::Complex;

use super::device_batch::Batch;
use super::views::BatchView;
use crate::dense::ops::operand::{Addend, Either, Factor, IntoWeight, Multiplier};
use crate::dense::ops::term::{Term, Weight};
use crate::ir::{Combine, Opcode, Space};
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

impl<T: Scalar> Batch<T> {
    /// Makes the batch α times itself, plus β times any `other`; or itself divided by α. It writes in
    /// place unless something shares its storage.
    #[track_caller]
    fn combine(&mut self, kind: Combine, alpha: &Weight<T>, other: Option<(T, DeviceMatrix<T>)>) {
        let in_place = self
            .0
            .stays_for_write(self.0.view.is_packed(self.0.count()));
        let own = &self.0;
        let mut operation = own.start(Opcode::Combine(kind));
        operation.place(own.home()).input(1, own).weight(0, alpha);
        if let Some((beta, other)) = &other {
            operation.input(2, other).weight(1, &Weight::host(*beta));
            operation.same_shapes("a sum", own.shape(), other.shape());
        }
        let result = match in_place {
            true => Err(operation.reuse(own)),
            false => Ok(operation.create(0, own.shape())),
        };
        operation.submit();
        drop(operation);
        match result {
            Ok(new) => self.0 = new,
            Err(items) => self.0.items = items,
        }
    }
}

macro_rules! in_place {
    ($($target:ty),*) => {$(
        impl<T: Scalar, R: BatchOperand<T>> AddAssign<R> for $target {
            #[track_caller]
            fn add_assign(&mut self, right: R) {
                let other = Some((T::ONE, right.into_items()));
                self.combine(Combine::Sum, &Weight::host(T::ONE), other);
            }
        }

        impl<T: Scalar, R: BatchOperand<T>> SubAssign<R> for $target {
            #[track_caller]
            fn sub_assign(&mut self, right: R) {
                let other = Some((-T::ONE, right.into_items()));
                self.combine(Combine::Sum, &Weight::host(T::ONE), other);
            }
        }

        impl<T: Scalar, R: BatchFactor<T>> MulAssign<R> for $target {
            #[track_caller]
            fn mul_assign(&mut self, right: R) {
                let batch: &mut Batch<T> = self;
                match right.into_batch_factor() {
                    Either::Scalar(weight) => batch.combine(Combine::Sum, &weight, None),
                    Either::Matrix(term) => {
                        let product = (&*batch).into_summand().times(term).start().into_inner();
                        if batch.0.handle.space() == Space::Device || product.shape() != batch.shape() {
                            batch.0 = product;
                        } else {
                            batch.combine(Combine::Sum, &Weight::host(T::ZERO), Some((T::ONE, product)));
                        }
                    }
                }
            }
        }

        impl<T: Scalar, R: Coefficient<T>> DivAssign<R> for $target {
            #[track_caller]
            fn div_assign(&mut self, right: R) {
                self.combine(Combine::Divide, &right.into_weight(), None);
            }
        }
    )*};
}

in_place!(Batch<T>, Op<Batch<T>>);
