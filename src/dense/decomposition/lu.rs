//! The LU factorization.

use std::fmt;

use super::factor::Factor;
use crate::ir::{Map, Opcode, Solve};
use crate::{Condition, DeviceMatrix, DeviceScalar, Op, Operand, Scalar};

/// The factorization P·A = L·U of a square matrix, with partial pivoting.
///
/// Compute it once and solve as often as you like. Clones share the factors.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Lu};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = DeviceMatrix::from_rows(&device, &[[0.0, 2.0], [4.0, 0.0]]);
/// let b = DeviceMatrix::from_rows(&device, &[[6.0], [4.0]]);
/// let x = Lu::compute(&a).solve(&b).to_host().await?;
/// assert_eq!(x.as_slice(), [1.0, 3.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Lu<T: Scalar>(pub(crate) Factor<T>);

impl<T: Scalar> Lu<T> {
    /// Starts the factorization.
    ///
    /// An owned matrix that has no clone is factored in place. A borrowed one is left as it is.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square, with [`NotFinite`](crate::ErrorKind::NotFinite) if `a`
    /// holds a NaN or an infinity or the elimination overflows, and with
    /// [`Singular`](crate::ErrorKind::Singular) if a pivot is zero or only rounding noise. So does every
    /// operation on the factorization, except that a singular matrix still has its determinant, its
    /// [`rcond`](Self::rcond) and its factors.
    #[track_caller]
    pub fn compute(a: impl Operand<T>) -> Op<Self> {
        Factor::compute(a.into(), Opcode::Lu, false, Self)
    }

    /// As [`compute`](Self::compute), but a singular matrix is no failure. A pivot that is rounding noise
    /// is used as it is, and a zero becomes ε times the largest element of U.
    ///
    /// The factors are then those of a regular matrix within rounding of `a`, and a solution is huge
    /// along the null vector. That is what inverse iteration wants.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Lu};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let a = DeviceMatrix::from_rows(&device, &[[1.0_f64, 2.0], [2.0, 4.0]]);
    /// let x = Lu::compute_lenient(&a).solve(DeviceMatrix::filled(&device, 2, 1, 1.0));
    /// let null_vector = &x / x.norm();
    /// assert!((&a * null_vector).norm().await? < 1e-14);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn compute_lenient(a: impl Operand<T>) -> Op<Self> {
        Factor::compute(a.into(), Opcode::Lu, true, Self)
    }

    /// Starts solving A·X = B, for any number of columns.
    ///
    /// # Errors
    ///
    /// The future fails if `b` has another number of rows than A, or is on another device.
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.0.solve(Solve::Lu, &b.into())
    }

    /// Starts solving Aᵀ·X = B. It fails as [`solve`](Self::solve) does.
    #[track_caller]
    pub fn solve_transpose(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.0.solve(Solve::LuTranspose, &b.into())
    }

    /// Starts solving Aᴴ·X = B. It fails as [`solve`](Self::solve) does.
    #[track_caller]
    pub fn solve_adjoint(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
        self.0.solve(Solve::LuAdjoint, &b.into())
    }

    /// Starts computing A⁻¹. To apply it, [`solve`](Self::solve) is faster and more accurate.
    #[track_caller]
    pub fn inverse(&self) -> Op<DeviceMatrix<T>> {
        self.0.inverse(Solve::Lu)
    }

    /// Starts computing the determinant of A. It overflows or underflows only if the result itself does.
    /// That of a singular matrix is exactly zero.
    #[track_caller]
    pub fn determinant(&self) -> DeviceScalar<T> {
        self.0.reduce(Opcode::Determinant)
    }

    /// Starts computing the natural logarithm of the determinant's magnitude, which is in range even where
    /// the determinant is not. For a singular matrix it is −∞.
    #[track_caller]
    pub fn log_abs_determinant(&self) -> DeviceScalar<T::Real> {
        self.0.reduce(Opcode::LogDeterminant)
    }

    /// Starts estimating 1 / (‖A‖₁·‖A⁻¹‖₁), the reciprocal of the condition number. A solution's relative
    /// error is about ε over it, or less if the rows or columns of A are badly scaled.
    ///
    /// The estimate is not too low, but for rounding, and is seldom more than twice too high. It takes five
    /// solves of four columns each, and a copy of each factor. For a singular matrix it is zero or tiny.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Lu};
    ///
    /// # futures::executor::block_on(async {
    /// let a = DeviceMatrix::from_rows(&Device::auto().await?, &[[0.0_f64, 0.5], [4.0, 0.0]]);
    /// assert_eq!(Lu::compute(&a).rcond().await?, 0.125);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn rcond(&self) -> DeviceScalar<T::Real> {
        self.0.rcond()
    }

    /// Starts copying out L, which is lower triangular with ones on its diagonal.
    #[track_caller]
    pub fn l(&self) -> Op<DeviceMatrix<T>> {
        self.0.triangle(Map::UnitLower)
    }

    /// Starts copying out U, which is upper triangular.
    #[track_caller]
    pub fn u(&self) -> Op<DeviceMatrix<T>> {
        self.0.triangle(Map::Upper)
    }

    /// Starts making the permutation matrix P.
    #[track_caller]
    pub fn p(&self) -> Op<DeviceMatrix<T>> {
        self.0.permutation()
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

impl<T: Scalar> fmt::Debug for Lu<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lu").field(&self.0.packed).finish()
    }
}
