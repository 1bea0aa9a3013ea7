//! Eigenvalues and eigenvectors of self-adjoint matrices.

use std::fmt;

use crate::ir::Opcode;
use crate::runtime::Waiter;
use crate::{DeviceMatrix, Op, Operand, Scalar, Side};

/// The decomposition A = V·Λ·Vᴴ of a self-adjoint matrix, left on the device.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, SelfAdjointEigen, Side};
///
/// # futures::executor::block_on(async {
/// let a = DeviceMatrix::from_rows(&Device::auto().await?, &[[2.0_f64, 1.0], [1.0, 2.0]]);
/// let eigen = SelfAdjointEigen::compute(&a, Side::Lower);
/// let values = eigen.values().to_host().await?;
/// assert!((values[(0, 0)] - 1.0).abs() < 1e-14 && (values[(1, 0)] - 3.0).abs() < 1e-14);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct SelfAdjointEigen<T: Scalar> {
    values: DeviceMatrix<T::Real>,
    vectors: DeviceMatrix<T>,
}

impl<T: Scalar> SelfAdjointEigen<T> {
    /// Starts the decomposition, reading only the `side` triangle of `a`.
    ///
    /// An owned matrix that has no clone gives its storage to the eigenvectors. A borrowed one is
    /// left as it is.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square, with [`NotFinite`](crate::ErrorKind::NotFinite) if the
    /// triangle holds a NaN or an infinity or an eigenvalue overflows, and with
    /// [`NoConvergence`](crate::ErrorKind::NoConvergence) if the iteration does not converge. A GPU
    /// may report that as `NotFinite` too. It fails with [`InvalidInput`](crate::ErrorKind::InvalidInput)
    /// if the imaginary part of a diagonal element is more than about √ε of the largest element.
    #[track_caller]
    pub fn compute(a: impl Operand<T>, side: Side) -> Op<Self> {
        let (eigen, waiter) = Self::start(a.into(), side, true);
        Op::new(eigen, waiter)
    }

    /// As [`compute`](Self::compute), but gives only the [`values`](Self::values), which is faster.
    #[track_caller]
    pub fn compute_values(a: impl Operand<T>, side: Side) -> Op<DeviceMatrix<T::Real>> {
        let (eigen, waiter) = Self::start(a.into(), side, false);
        Op::new(eigen.values, waiter)
    }

    #[track_caller]
    fn start(a: DeviceMatrix<T>, side: Side, vectors: bool) -> (Self, Waiter) {
        let shape = a.shape();
        let opcode = Opcode::Eigen {
            upper: side == Side::Upper,
            vectors,
        };
        let (vectors, values, waiter) = a.plain().decompose(opcode, |operation| {
            operation
                .square("an eigendecomposition", shape)
                .create(2, (shape.0, 1))
        });
        (Self { values, vectors }, waiter)
    }

    /// The eigenvalues, as a column, from the smallest to the largest.
    pub fn values(&self) -> &DeviceMatrix<T::Real> {
        &self.values
    }

    /// The orthonormal eigenvectors, as columns in the order of their values. Their signs, or
    /// complex phases, may differ between devices.
    pub fn vectors(&self) -> &DeviceMatrix<T> {
        &self.vectors
    }
}

impl<T: Scalar> fmt::Debug for SelfAdjointEigen<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SelfAdjointEigen")
            .field(&self.vectors)
            .finish()
    }
}
