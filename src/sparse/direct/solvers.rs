//! The public types of the three sparse factorizations.

use std::fmt;
use std::ops::DerefMut;

use super::factor::Factor;
use crate::backend::sparse_direct::Decomposition;
use crate::sparse::matrix::SparseMatrix;
use crate::{DeviceMatrix, DeviceScalar, Op, Operand, Scalar, Side, SparseEngine};

/// The Cholesky factorization of a sparse, self-adjoint, positive definite matrix.
///
/// Compute it once and solve as often as you like. Clones share the factor. A GPU does the work if
/// NVIDIA's cuDSS is installed; otherwise **it is host work**, on worker threads, whatever the
/// device. [`engine`](Self::engine) says which it was.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Side, SparseLlt, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 0, 4.0_f64), (1, 0, 2.0), (1, 1, 10.0)]);
/// let b = DeviceMatrix::from_rows(&device, &[[8.0], [22.0]]);
/// let x = SparseLlt::compute(&a, Side::Lower).solve(&b).to_host().await?;
/// assert!((x[(0, 0)] - 1.0).abs() < 1e-14 && (x[(1, 0)] - 2.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SparseLlt<T: Scalar>(Factor<T>);

impl<T: Scalar> SparseLlt<T> {
    /// Starts the analysis and the factorization. `a` has only its `side` triangle, or has both.
    ///
    /// # Errors
    ///
    /// The future fails with [`NotPositiveDefinite`](crate::ErrorKind::NotPositiveDefinite), or as
    /// that of [`SparseLdlt::compute`] does. So does every solve.
    #[track_caller]
    pub fn compute(a: impl Into<SparseMatrix<T>>, side: Side) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Llt, side, false).wrap(Self)
    }

    /// As [`compute`](Self::compute), but it takes any positive pivots, even if they are rounding noise,
    /// and so does [`refactor`](Self::refactor). Noise may as well be negative, so a matrix that is
    /// singular needs [`SparseLdlt::compute_lenient`].
    #[track_caller]
    pub fn compute_lenient(a: impl Into<SparseMatrix<T>>, side: Side) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Llt, side, true).wrap(Self)
    }
}

/// The factorization L·D·Lᴴ of a sparse, self-adjoint matrix, which may be indefinite and have
/// zeros on its diagonal.
///
/// Pivots that are too small are replaced, and refinement makes up for that. Where it cannot, the
/// matrix is factored as by [`SparseLu`] instead.
///
/// Compute it once and solve as often as you like. Clones share the factors. A GPU does the work if
/// NVIDIA's cuDSS is installed and accurate enough; otherwise **it is host work**, on worker
/// threads, whatever the device. [`engine`](Self::engine) says which it was.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Side, SparseLdlt, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// // The lower triangle of [[2, 1], [1, 0]], which is indefinite.
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 0, 2.0_f64), (1, 0, 1.0)]);
/// let b = DeviceMatrix::from_rows(&device, &[[5.0], [1.0]]);
/// let x = SparseLdlt::compute(&a, Side::Lower).solve(&b).to_host().await?;
/// assert!((x[(0, 0)] - 1.0).abs() < 1e-13 && (x[(1, 0)] - 3.0).abs() < 1e-13);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SparseLdlt<T: Scalar>(Factor<T>);

impl<T: Scalar> SparseLdlt<T> {
    /// Starts the analysis and the factorization. `a` has only its `side` triangle, or has both.
    ///
    /// # Errors
    ///
    /// The future fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if `a` has only the
    /// other triangle, if it has both and they do not agree to rounding, or if its diagonal is not
    /// real. It also fails as that of [`SparseLu::compute`] does. So does every solve.
    #[track_caller]
    pub fn compute(a: impl Into<SparseMatrix<T>>, side: Side) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Ldlt, side, false).wrap(Self)
    }

    /// As [`compute`](Self::compute), but a singular matrix is no failure, as for
    /// [`SparseLu::compute_lenient`].
    #[track_caller]
    pub fn compute_lenient(a: impl Into<SparseMatrix<T>>, side: Side) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Ldlt, side, true).wrap(Self)
    }
}

/// The LU factorization of a sparse, square matrix.
///
/// Compute it once and solve as often as you like. Clones share the factors. A GPU does the work if
/// NVIDIA's cuDSS is installed and accurate enough; otherwise **it is host work**, on worker
/// threads, whatever the device. [`engine`](Self::engine) says which it was.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, SparseEngine, SparseLu, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 1, 2.0_f64), (1, 0, 4.0)]);
/// let b = DeviceMatrix::from_rows(&device, &[[6.0], [4.0]]);
/// let mut lu = SparseLu::compute(&a);
/// assert_eq!(lu.solve(&b).to_host().await?.as_slice(), [1.0, 3.0]);
/// assert_eq!(lu.engine(), Some(SparseEngine::Faer));
///
/// lu.refactor(2.0 * &a);
/// assert_eq!(lu.solve(&b).to_host().await?.as_slice(), [0.5, 1.5]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SparseLu<T: Scalar>(Factor<T>);

impl<T: Scalar> SparseLu<T> {
    /// Starts the analysis and the factorization, and tries the factors on a system of its own.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square, or if its factors do not fit in memory or the device's
    /// [limit](crate::Device::set_memory_limit), and with
    /// [`NotFinite`](crate::ErrorKind::NotFinite) if `a` holds a NaN or an infinity.
    /// It fails with [`Singular`](crate::ErrorKind::Singular) if `a` is singular, or within the
    /// rounding of its entries of being so, and with [`Inaccurate`](crate::ErrorKind::Inaccurate) if the
    /// factors are too poor to refine with. So does every solve.
    #[track_caller]
    pub fn compute(a: impl Into<SparseMatrix<T>>) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Lu, Side::Lower, false).wrap(Self)
    }

    /// As [`compute`](Self::compute), but a singular matrix is no failure, nor is it for
    /// [`refactor`](Self::refactor).
    ///
    /// The factors are then those of a regular matrix within rounding of `a`, and a solution is huge
    /// along the null vector. That is what inverse iteration wants. If a pivot is exactly zero, the
    /// matrix is factored again on one thread of the host, with a tiny one in its place.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, SparseLu, SparseMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let entries = [(0, 0, 1.0_f64), (0, 1, 2.0), (1, 0, 2.0), (1, 1, 4.0)];
    /// let a = SparseMatrix::from_triplets(&device, 2, 2, &entries);
    /// let lu = SparseLu::compute_lenient(&a);
    /// let x = lu.solve(DeviceMatrix::filled(&device, 2, 1, 1.0));
    /// assert!((&a * (&x / x.norm())).norm().await? < 1e-14);
    /// assert!(lu.rcond().await? < 1e-15);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn compute_lenient(a: impl Into<SparseMatrix<T>>) -> Op<Self> {
        Factor::compute(a.into(), Decomposition::Lu, Side::Lower, true).wrap(Self)
    }
}

macro_rules! shared {
    ($($name:ident),*) => {$(
        impl<T: Scalar> $name<T> {
            /// Starts factoring a matrix that has the same pattern, in place and with no new
            /// analysis. Solves that were started before keep the old factors, and so do clones:
            /// while one exists, this analyses anew.
            ///
            /// It has no future, but [`ready`](Self::ready) gives one. It fails as
            /// [`compute`](Self::compute) does, or if the pattern is another, and then so do solves
            /// until the next call. An earlier numerical failure does not matter to it. But if the
            /// first matrix could not even be made, there is no pattern: use `compute`.
            #[track_caller]
            pub fn refactor(&mut self, a: impl Into<SparseMatrix<T>>) {
                self.0.refactor(a.into());
            }

            /// Starts solving A·X = B, for any number of columns.
            ///
            /// Each column is refined, and has a backward error ‖b − A·x‖ / (‖A‖·‖x‖ + ‖b‖) of at
            /// most 64 times the type's epsilon, in the infinity norm.
            ///
            /// # Errors
            ///
            /// The future fails if `b` has another number of rows than A or is on another device, with
            /// [`NotFinite`](crate::ErrorKind::NotFinite) if `b` or the solution is not finite, and with
            /// [`Inaccurate`](crate::ErrorKind::Inaccurate) if a column misses that bound. The
            /// factorization stays good.
            #[track_caller]
            pub fn solve(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
                self.0.solve(b.into(), false)
            }

            /// As [`solve`](Self::solve), for Aᴴ·X = B, with the same factors. But cuDSS cannot solve with the adjoint
            /// of an LU, so for its LU **it is host work**, and the first call factors the matrix again there.
            #[track_caller]
            pub fn solve_adjoint(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
                self.0.solve(b.into(), true)
            }

            /// As [`solve_adjoint`](Self::solve_adjoint), for Aᵀ·X = B.
            #[track_caller]
            pub fn solve_transpose(&self, b: impl Operand<T>) -> Op<DeviceMatrix<T>> {
                self.solve_adjoint(b.into().conjugate()).wrap(|x| x.conjugate().into())
            }

            /// Starts estimating 1 / (‖A‖₁·‖A⁻¹‖₁), the reciprocal of the condition number. A
            /// solution's relative error is about ε over it, or less if A is badly scaled.
            ///
            /// The estimate is seldom more than three times too high. It takes up to ten solves,
            /// with **host work** between them. cuDSS cannot solve with the adjoint of an LU, so
            /// for its LU the host first factors the matrix again.
            #[track_caller]
            pub fn rcond(&self) -> DeviceScalar<T::Real> {
                self.0.rcond()
            }

            /// The order of the matrix.
            pub(crate) fn order(&self) -> usize {
                self.0.shape.0
            }

            /// Waits for the latest factorization.
            ///
            /// # Errors
            ///
            /// The future fails if that has.
            pub fn ready(&self) -> Op<()> {
                Op::new((), self.0.written())
            }

            /// The library of the last factorization that has run, if one has. So await the
            /// factorization, or a solve with it, first.
            pub fn engine(&self) -> Option<SparseEngine> {
                self.0.engine()
            }
        }

        /// It can be factored again before it is ready. Awaiting the `Op` then waits for that.
        impl<T: Scalar> DerefMut for Op<$name<T>> {
            fn deref_mut(&mut self) -> &mut $name<T> {
                self.reopen(|factor| factor.0.written())
            }
        }

        impl<T: Scalar> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.describe(stringify!($name), f)
            }
        }
    )*};
}

shared!(SparseLlt, SparseLdlt, SparseLu);
