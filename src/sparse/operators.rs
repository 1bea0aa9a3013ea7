//! The operators on sparse matrices.

use std::ops::{Add, Mul, Neg, Sub};

use num_complex::Complex;

use super::matrix::SparseMatrix;
use crate::dense::{IntoTerm, IntoWeight, Multiplier, Term, Weight};
use crate::{
    Coefficient, DeviceMatrix, DeviceScalar, Job, MatrixView, Op, Operand, Scalar, Scaled,
};

/// `alpha * &a` for a [`SparseMatrix`], as a description that has not been started.
///
/// Times a dense matrix it is a [`Scaled`], and no value is scaled on its own. In a sum, or through
/// `into()`, it becomes a matrix with the same pattern.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 1, 3.0_f64), (1, 0, 7.0)]);
/// let x = DeviceMatrix::filled(&device, 2, 1, 1.0);
/// let mut y = x.clone();
/// y += 2.0 * &a * &x;
/// assert_eq!(y.to_host().await?.as_slice(), [7.0, 15.0]);
/// assert_eq!(SparseMatrix::from(0.5 * &a).values().sum().await?, 5.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is used"]
pub struct ScaledSparse<T: Scalar> {
    weight: Weight<T>,
    matrix: SparseMatrix<T>,
}

impl<T: Scalar> From<ScaledSparse<T>> for SparseMatrix<T> {
    #[track_caller]
    fn from(ScaledSparse { weight, matrix }: ScaledSparse<T>) -> Self {
        let values = Term::from(matrix.values().clone()).scaled(weight).start();
        matrix.with_sorted_values(values).computed_from([&matrix])
    }
}

impl<T: Scalar, R: Operand<T>> Mul<R> for ScaledSparse<T> {
    type Output = Scaled<T>;

    #[track_caller]
    fn mul(self, right: R) -> Scaled<T> {
        Scaled::new(self.matrix.times(right.into_term()).scaled(self.weight))
    }
}

/// Whatever can stand to the right of a sparse matrix and `*`.
pub trait SparseMultiplier<T: Scalar> {
    type Output;

    #[doc(hidden)]
    fn multiply_sparse(self, left: SparseMatrix<T>) -> Self::Output;
}

macro_rules! multipliers {
    ($($dense:ty),*; $(<$($generic:ident)?> $coefficient:ty, $element:ty);*) => {
        $(impl<T: Scalar> SparseMultiplier<T> for $dense {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn multiply_sparse(self, left: SparseMatrix<T>) -> Self::Output {
                left.times(IntoTerm::into_term(self)).start()
            }
        })*

        $(impl<$($generic: Scalar)?> SparseMultiplier<$element> for $coefficient {
            type Output = ScaledSparse<$element>;

            #[track_caller]
            fn multiply_sparse(self, matrix: SparseMatrix<$element>) -> Self::Output {
                let weight = self.into_weight();
                ScaledSparse { weight, matrix }
            }
        })*
    };
}

multipliers!(
    DeviceMatrix<T>, &DeviceMatrix<T>, Op<DeviceMatrix<T>>, &Op<DeviceMatrix<T>>, MatrixView<T>,
    &MatrixView<T>, Scaled<T>, &Scaled<T>;
    <T> T, T; <T> DeviceScalar<T>, T; <T> &DeviceScalar<T>, T; <> f32, Complex<f32>; <> f64, Complex<f64>
);

macro_rules! sums {
    ($($left:ty),*) => {$(
        impl<T: Scalar, R: Into<SparseMatrix<T>>> Add<R> for $left {
            type Output = Job<SparseMatrix<T>>;

            #[track_caller]
            fn add(self, right: R) -> Self::Output {
                SparseMatrix::from(self).sum(right.into(), false)
            }
        }

        impl<T: Scalar, R: Into<SparseMatrix<T>>> Sub<R> for $left {
            type Output = Job<SparseMatrix<T>>;

            #[track_caller]
            fn sub(self, right: R) -> Self::Output {
                SparseMatrix::from(self).sum(right.into(), true)
            }
        }
    )*};
}

sums!(ScaledSparse<T>);

macro_rules! operators {
    ($($sparse:ty),*) => {$(
        sums!($sparse);

        impl<T: Scalar> Neg for $sparse {
            type Output = Op<SparseMatrix<T>>;

            #[track_caller]
            fn neg(self) -> Self::Output {
                let matrix = SparseMatrix::from(self);
                let negated = matrix.with_sorted_values(-matrix.values());
                negated.computed_from([&matrix]).into_op()
            }
        }

        impl<T: Scalar, R: SparseMultiplier<T>> Mul<R> for $sparse {
            type Output = R::Output;

            #[track_caller]
            fn mul(self, right: R) -> R::Output {
                right.multiply_sparse(self.into())
            }
        }

        impl<T: Scalar> SparseMultiplier<T> for $sparse {
            type Output = Job<SparseMatrix<T>>;

            #[track_caller]
            fn multiply_sparse(self, left: SparseMatrix<T>) -> Self::Output {
                left.product(self.into())
            }
        }

        impl<T: Scalar> Multiplier<T> for $sparse {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn multiply(self, left: DeviceMatrix<T>) -> Self::Output {
                let transposed = self.transpose().times(left.transpose().into_term());
                transposed.start().wrap(|product| product.transpose().into())
            }
        }

        operators!(@scaled $sparse; <> f32, <> f64, <> Complex<f32>, <> Complex<f64>, <S> DeviceScalar<S>, <S> &DeviceScalar<S>);
    )*};
    (@scaled $sparse:ty; $(<$($generic:ident)?> $coefficient:ty),*) => {$(
        impl<T: Scalar, $($generic: Scalar)?> Mul<$sparse> for $coefficient
        where
            Self: Coefficient<T>,
        {
            type Output = ScaledSparse<T>;

            #[track_caller]
            fn mul(self, matrix: $sparse) -> ScaledSparse<T> {
                let (weight, matrix) = (IntoWeight::<T>::into_weight(self), matrix.into());
                ScaledSparse { weight, matrix }
            }
        }
    )*};
}

operators!(
    SparseMatrix<T>,
    &SparseMatrix<T>,
    Op<SparseMatrix<T>>,
    &Op<SparseMatrix<T>>
);
