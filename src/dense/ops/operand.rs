//! What the operators take.

use num_complex::Complex;

use super::scaled::Scaled;
use super::term::{Term, Weight};
use crate::{DeviceMatrix, DeviceScalar, MatrixView, Op, Scalar};

/// A matrix in an expression: a [`DeviceMatrix`], an [`Op`] of one, a [`MatrixView`] or a [`Scaled`],
/// owned or borrowed. Every function and operator that takes a dense matrix takes any of these, and `into()`
/// makes a `DeviceMatrix` of one.
///
/// The trait is sealed. Its supertraits that have no page, and their methods, are no part of the API.
/// The operators' bounds name some of those:
///
/// | Bound | Is met by |
/// |---|---|
/// | `Addend` | An operand or a batch |
/// | `Factor` | An operand or a [`Coefficient`] |
/// | `BatchFactor` | Either of those, or a batch |
/// | `Multiplier` | Any of those, a sparse matrix or a [`SelfAdjoint`](super::self_adjoint::SelfAdjoint) |
/// | `SparseMultiplier` | An operand, a coefficient or a sparse matrix |
///
/// # Examples
///
/// ```
/// use linflow::{Coefficient, Device, DeviceMatrix, Operand, Scalar};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// fn damp<T: Scalar>(a: impl Operand<T>, lambda: impl Coefficient<T>) -> DeviceMatrix<T> {
///     let mut a: DeviceMatrix<T> = a.into();
///     a.diagonal_mut().add_scalar(lambda);
///     a
/// }
///
/// let a = DeviceMatrix::filled(&device, 2, 2, 1.0_f64);
/// assert_eq!(damp::<f64>(&a, 0.5).trace().await?, 3.0);
/// assert_eq!(damp::<f64>(&a * &a, a.sum()).trace().await?, 12.0);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a matrix of `{T}`",
    note = "convert another element type with `cast`, and add a number to each element with `add_scalar`"
)]
pub trait Operand<T: Scalar>:
    Into<DeviceMatrix<T>>
    + IntoTerm<T>
    + Factor<T>
    + Addend<T, Sum = Op<DeviceMatrix<T>>>
    + Multiplier<T, Output = Op<DeviceMatrix<T>>>
{
}

/// What scales a matrix of `T`: a `T` or a [`DeviceScalar<T>`], and for complex matrices also their
/// real counterparts. The trait is sealed.
///
/// A coefficient may stand on either side of `*`. In code that is generic over `T`, Rust allows a
/// host value only on the right, and a real one needs converting to `T`.
///
/// [`Operand`] has an example.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot scale a matrix of `{T}`",
    note = "convert a `DeviceScalar` with `cast`, and a number with `Scalar::from_re_im`"
)]
pub trait Coefficient<T: Scalar>:
    IntoWeight<T> + Factor<T> + Multiplier<T, Output = Scaled<T>>
{
}

pub trait IntoTerm<T: Scalar> {
    #[doc(hidden)]
    fn into_term(self) -> Term<T>;
}

pub trait IntoWeight<T: Scalar> {
    #[doc(hidden)]
    fn into_weight(self) -> Weight<T>;

    /// The same as an operand of a function, which may be wide.
    #[doc(hidden)]
    fn into_operand(self) -> Weight<T>;
}

/// An operand or a coefficient.
pub trait Factor<T: Scalar> {
    #[doc(hidden)]
    fn into_factor(self) -> Either<T>;
}

#[derive(Debug)]
pub enum Either<T: Scalar> {
    Matrix(Term<T>),
    Scalar(Weight<T>),
}

/// Whatever can stand to the right of a matrix and `*`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot multiply a matrix of `{T}`",
    note = "convert a matrix or a `DeviceScalar` with `cast`, and a number with `Scalar::from_re_im`"
)]
pub trait Multiplier<T: Scalar> {
    type Output;

    #[doc(hidden)]
    fn multiply(self, left: DeviceMatrix<T>) -> Self::Output;
}

/// Whatever can stand to the right of a matrix and `+` or `-`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a matrix or a batch of `{T}`",
    note = "convert another element type with `cast`, and add a number to each element with `add_scalar`"
)]
pub trait Addend<T: Scalar> {
    type Sum;

    #[doc(hidden)]
    fn add_to(self, left: Term<T>, subtract: bool) -> Self::Sum;
}

macro_rules! operands {
    ($($operand:ty => $convert:expr;)*) => {$(
        impl<T: Scalar> Operand<T> for $operand {}

        impl<T: Scalar> IntoTerm<T> for $operand {
            #[inline]
            #[track_caller]
            fn into_term(self) -> Term<T> {
                $convert(self)
            }
        }

        impl<T: Scalar> Factor<T> for $operand {
            #[inline]
            #[track_caller]
            fn into_factor(self) -> Either<T> {
                Either::Matrix(IntoTerm::into_term(self))
            }
        }

        impl<T: Scalar> Addend<T> for $operand {
            type Sum = Op<DeviceMatrix<T>>;

            #[inline]
            #[track_caller]
            fn add_to(self, left: Term<T>, subtract: bool) -> Self::Sum {
                let right = IntoTerm::into_term(self);
                left.plus(if subtract { right.negated() } else { right })
            }
        }

        impl<T: Scalar> Multiplier<T> for $operand {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn multiply(self, left: DeviceMatrix<T>) -> Self::Output {
                Term::from(left).times(IntoTerm::into_term(self)).start()
            }
        }
    )*};
}

#[inline]
#[track_caller]
fn unscaled<T: Scalar>(matrix: impl Into<DeviceMatrix<T>>) -> Term<T> {
    Term::from(matrix.into())
}

operands! {
    DeviceMatrix<T> => unscaled;
    &DeviceMatrix<T> => unscaled;
    Op<DeviceMatrix<T>> => unscaled;
    &Op<DeviceMatrix<T>> => unscaled;
    MatrixView<T> => unscaled;
    &MatrixView<T> => unscaled;
    Scaled<T> => Scaled::into_term;
    &Scaled<T> => Scaled::to_term;
}

macro_rules! coefficients {
    ($(<$($generic:ident)?> $coefficient:ty, $element:ty => |$x:ident, $may_be_wide:pat_param| $convert:expr;)*) => {$(
        impl<$($generic: Scalar)?> Coefficient<$element> for $coefficient {}

        impl<$($generic: Scalar)?> IntoWeight<$element> for $coefficient {
            #[inline]
            #[track_caller]
            fn into_weight(self) -> Weight<$element> {
                let ($x, $may_be_wide) = (self, false);
                $convert
            }

            #[track_caller]
            fn into_operand(self) -> Weight<$element> {
                let ($x, $may_be_wide) = (self, true);
                $convert
            }
        }

        impl<$($generic: Scalar)?> Factor<$element> for $coefficient {
            #[inline]
            #[track_caller]
            fn into_factor(self) -> Either<$element> {
                Either::Scalar(self.into_weight())
            }
        }

        impl<$($generic: Scalar)?> Multiplier<$element> for $coefficient {
            type Output = Scaled<$element>;

            #[inline]
            #[track_caller]
            fn multiply(self, left: DeviceMatrix<$element>) -> Self::Output {
                Scaled::new(Term::from(left).scaled(self.into_weight()))
            }
        }
    )*};
}

#[inline]
#[track_caller]
fn storage<T: Scalar>(scalar: &DeviceScalar<T>, may_be_wide: bool) -> DeviceMatrix<T> {
    match may_be_wide {
        true => scalar.storage.clone(),
        false => scalar.single(),
    }
}

coefficients! {
    <T> T, T => |x, _| Weight::host(x);
    <T> DeviceScalar<T>, T => |x, wide| storage(&x, wide).into();
    <T> &DeviceScalar<T>, T => |x, wide| storage(x, wide).into();
    <> f32, Complex<f32> => |x, _| Weight::host(x.into());
    <> f64, Complex<f64> => |x, _| Weight::host(x.into());
    <> DeviceScalar<f32>, Complex<f32> => |x, wide| storage(&x, wide).cast().into_inner().into();
    <> &DeviceScalar<f32>, Complex<f32> => |x, wide| storage(x, wide).cast().into_inner().into();
    <> DeviceScalar<f64>, Complex<f64> => |x, wide| storage(&x, wide).cast().into_inner().into();
    <> &DeviceScalar<f64>, Complex<f64> => |x, wide| storage(x, wide).cast().into_inner().into();
}
