//! The Cholesky factorization.

use std::fmt;

use super::factor::Factor;
use crate::ir::{Map, Opcode, Solve};
use crate::{Condition, DeviceMatrix, DeviceScalar, Op, Operand, Scalar, Side};

/// The Cholesky factorization A = L·Lᴴ of a self-adjoint, positive definite matrix.
///
/// Compute it once and solve as often as you like. Clones share the factor.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Llt, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = DeviceMatrix::from_rows(&device, &[[4.0_f64, 2.0], [2.0, 10.0]]);
/// let b = DeviceMatrix::from_rows(&device, &[[8.0], [22.0]]);
/// let x = Llt::compute(&a, Side::Lower).solve(&b).to_host().await?;
/// assert!((x[(0, 0)] - 1.0).abs() < 1e-14 && (x[(1, 0)] - 2.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Llt<T: Scalar>(pub(crate) Factor<T>);

impl<T: Scalar> Llt<T> {
    /// Starts the factorization, reading only the `side` triangle of `a`.
    ///
    /// An owned matrix that has no clone is factored in place, with no more memory. A borrowed one
    /// is left as it is.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square, with [`InvalidInput`](crate::ErrorKind::InvalidInput) if
    /// the imaginary part of a diagonal element is more than √ε of its real part, and with
    /// [`NotPositiveDefinite`](crate::ErrorKind::NotPositiveDefinite) if a pivot is not positive or is
    /// only rounding noise. A NaN or an infinity in the triangle gives that too. So does every operation
    /// on the factorization.
    #[track_caller]
    pub fn compute(a: impl Operand<T>, side: Side) -> Op<Self> {
        let upper = side == Side::Upper;
        Factor::compute(a.into(), Opcode::Llt { upper }, false, Self)
    }

    /// As [`compute`](Self::compute), but any positive pivot is used, even if it is only rounding noise.
    ///
    /// This suits methods that bear a huge error along a null vector, such as the last steps of an
    /// interior-point method. Noise may as well be negative, so a matrix that is singular needs
    /// [`Lu::compute_lenient`](super::lu::Lu::compute_lenient).
    #[track_caller]
    pub fn compute_lenient(a: impl Operand<T>, side: Side) -> Op<Self> {
        let upper = side == Side::Upper;
        Factor::compute(a.into(), Opcode::Llt { upper }, true, Self)
    }

    /// Starts solving A·X = B, for any number of columns.
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than A, or is on another device.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.0.solve(Solve::Llt, &b.into())
    }

    /// Starts computing A⁻¹. To apply it, [`solve`](Self::solve) is faster and more accurate.
    #[track_caller]
    pub fn inverse(&self) -> Op<DeviceMatrix<T>> {
        self.0.inverse(Solve::Llt)
    }

    /// Starts copying out the lower factor L, with zeros above the diagonal.
    #[track_caller]
    pub fn l(&self) -> Op<DeviceMatrix<T>> {
        self.0.packed.map(Map::Lower)
    }

    /// Starts copying out the upper factor U = Lᴴ, with zeros below the diagonal.
    #[track_caller]
    pub fn u(&self) -> Op<DeviceMatrix<T>> {
        self.0.packed.adjoint().map(Map::Upper)
    }

    /// Starts computing the natural logarithm of the determinant of A.
    #[track_caller]
    pub fn log_determinant(&self) -> DeviceScalar<T::Real> {
        self.0.reduce(Opcode::LogDeterminant)
    }

    /// Starts estimating the reciprocal of the condition number, as [`Lu::rcond`](super::lu::Lu::rcond) does.
    #[track_caller]
    pub fn rcond(&self) -> DeviceScalar<T::Real> {
        self.0.rcond()
    }

    /// Starts finding whether the factorization has met no numerical failure, nor has anything that its matrix was
    /// computed from. Outside a program, the answer passes through the host.
    ///
    /// [`Condition::select`] has an example.
    #[track_caller]
    pub fn succeeded(&self) -> Condition<T::Real> {
        self.0.packed.succeeded()
    }
}

impl<T: Scalar> fmt::Debug for Llt<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Llt").field(&self.0.packed).finish()
    }
}
