//! The operators on matrices.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use num_complex::Complex;

use super::mutable::BlockMut;
use super::operand::{
    Addend, Coefficient, Either, Factor, IntoTerm, IntoWeight, Multiplier, Operand,
};
use super::scaled::Scaled;
use crate::ir::Combine;
use crate::{DeviceMatrix, DeviceScalar, MatrixView, Op, Scalar};

/// Implements `+`, `-` and `/` for these left sides, and the product of a coefficient with them.
macro_rules! on_the_left {
    ($($left:ty),*) => {$(
        impl<T: Scalar, R: Addend<T>> Add<R> for $left {
            type Output = R::Sum;

            #[track_caller]
            fn add(self, right: R) -> Self::Output {
                right.add_to(IntoTerm::into_term(self), false)
            }
        }

        impl<T: Scalar, R: Addend<T>> Sub<R> for $left {
            type Output = R::Sum;

            #[track_caller]
            fn sub(self, right: R) -> Self::Output {
                right.add_to(IntoTerm::into_term(self), true)
            }
        }

        impl<T: Scalar> Neg for $left {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn neg(self) -> Self::Output {
                IntoTerm::into_term(self).negated().start()
            }
        }

        impl<T: Scalar, R: Coefficient<T>> Div<R> for $left {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn div(self, right: R) -> Self::Output {
                DeviceMatrix::from(self).divide(&right.into_weight())
            }
        }

        on_the_left!(@scaled $left; <> f32, <> f64, <> Complex<f32>, <> Complex<f64>, <S> DeviceScalar<S>, <S> &DeviceScalar<S>);
    )*};
    (@scaled $matrix:ty; $(<$($generic:ident)?> $coefficient:ty),*) => {$(
        impl<T: Scalar, $($generic: Scalar)?> Mul<$matrix> for $coefficient
        where
            Self: Coefficient<T>,
        {
            type Output = Scaled<T>;

            #[inline]
            #[track_caller]
            fn mul(self, matrix: $matrix) -> Scaled<T> {
                Scaled::new(IntoTerm::into_term(matrix).scaled(IntoWeight::<T>::into_weight(self)))
            }
        }
    )*};
}

on_the_left!(
    DeviceMatrix<T>,
    &DeviceMatrix<T>,
    Op<DeviceMatrix<T>>,
    &Op<DeviceMatrix<T>>,
    MatrixView<T>,
    &MatrixView<T>,
    Scaled<T>,
    &Scaled<T>
);

macro_rules! products {
    ($($matrix:ty),*; $($scaled:ty),*) => {
        $(impl<T: Scalar, R: Multiplier<T>> Mul<R> for $matrix {
            type Output = R::Output;

            #[inline]
            #[track_caller]
            fn mul(self, right: R) -> R::Output {
                right.multiply(self.into())
            }
        })*

        $(impl<T: Scalar, R: Factor<T>> Mul<R> for $scaled {
            type Output = Scaled<T>;

            #[inline]
            #[track_caller]
            fn mul(self, right: R) -> Scaled<T> {
                let left = IntoTerm::into_term(self);
                Scaled::new(match right.into_factor() {
                    Either::Matrix(term) => left.times(term),
                    Either::Scalar(weight) => left.scaled(weight),
                })
            }
        })*
    };
}

products!(DeviceMatrix<T>, &DeviceMatrix<T>, Op<DeviceMatrix<T>>, &Op<DeviceMatrix<T>>, MatrixView<T>, &MatrixView<T>; Scaled<T>, &Scaled<T>);

macro_rules! in_place {
    ($($target:ty => $block:ident;)*) => {$(
        impl<T: Scalar, R: Operand<T>> AddAssign<R> for $target {
            #[track_caller]
            fn add_assign(&mut self, right: R) {
                BlockMut::add_assign(&mut self.$block(), right);
            }
        }

        impl<T: Scalar, R: Operand<T>> SubAssign<R> for $target {
            #[track_caller]
            fn sub_assign(&mut self, right: R) {
                BlockMut::sub_assign(&mut self.$block(), right);
            }
        }

        impl<T: Scalar, R: Factor<T>> MulAssign<R> for $target {
            #[track_caller]
            fn mul_assign(&mut self, right: R) {
                self.$block().multiply(right.into_factor());
            }
        }

        impl<T: Scalar, R: Coefficient<T>> DivAssign<R> for $target {
            #[track_caller]
            fn div_assign(&mut self, right: R) {
                self.$block().scale(Combine::Divide, &right.into_weight());
            }
        }
    )*};
}

in_place! {
    DeviceMatrix<T> => whole_mut;
    Op<DeviceMatrix<T>> => whole_mut;
    BlockMut<'_, T> => reborrow;
}
