//! Reductions of a matrix to one value.

use super::operand::Operand;
use crate::ir::{Opcode, Reduction};
use crate::{DeviceMatrix, DeviceScalar, Scalar};

/// Each reduction leaves its result on the device, as a [`DeviceScalar`]. That of an empty matrix
/// is zero, and a NaN among the elements that it reads gives a NaN.
impl<T: Scalar> DeviceMatrix<T> {
    /// Starts computing the sum of `conj(self[i, j]) * other[i, j]`: for vectors, xᴴ·y.
    ///
    /// # Errors
    ///
    /// The future fails if the shapes differ, or `other` is on another device.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let x = DeviceMatrix::from_rows(&Device::cpu(), &[[3.0], [4.0]]);
    /// assert_eq!(x.dot(&x).await?, 25.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn dot(&self, other: impl Operand<T>) -> DeviceScalar<T> {
        let other = other.into();
        let mut operation = self.start(Opcode::Reduce(Reduction::Dot));
        operation.input(1, self).input(2, &other);
        DeviceScalar::produce(operation.same_shapes("a dot product", self.shape(), other.shape()))
    }

    /// Starts computing the Euclidean norm, which for a matrix is Frobenius's. It overflows or
    /// underflows only if the result itself does.
    #[track_caller]
    pub fn norm(&self) -> DeviceScalar<T::Real> {
        self.reduce(Reduction::Norm)
    }

    /// Starts computing the sum of the elements' squared magnitudes.
    #[track_caller]
    pub fn squared_norm(&self) -> DeviceScalar<T::Real> {
        self.reduce(Reduction::SquaredNorm)
    }

    /// Starts computing the sum of the elements.
    #[track_caller]
    pub fn sum(&self) -> DeviceScalar<T> {
        self.reduce(Reduction::Sum)
    }

    /// Starts finding the largest magnitude of an element.
    #[track_caller]
    pub fn max_abs(&self) -> DeviceScalar<T::Real> {
        self.reduce(Reduction::MaxAbs)
    }

    /// Starts computing the sum of the diagonal. The matrix need not be square.
    #[track_caller]
    pub fn trace(&self) -> DeviceScalar<T> {
        self.diagonal().sum()
    }

    /// Starts reading one element.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix has no such element.
    #[track_caller]
    pub fn element(&self, row: usize, col: usize) -> DeviceScalar<T> {
        self.block(row, col, 1, 1).sum()
    }

    #[track_caller]
    fn reduce<S: Scalar>(&self, kind: Reduction) -> DeviceScalar<S> {
        DeviceScalar::produce(self.start(Opcode::Reduce(kind)).input(1, self))
    }
}
