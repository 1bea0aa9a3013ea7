//! New matrices from old ones, element by element.

use super::operand::Operand;
use super::term::{Term, Weight};
use crate::dense::matrix::operation::Operation;
use crate::ir::{Combine, Opcode};
use crate::{DeviceMatrix, Op, Scalar};

impl<T: Scalar> DeviceMatrix<T> {
    /// Starts copying the matrix into storage of its own. That frees a view from its matrix; for
    /// any other purpose a clone does as well, and costs nothing.
    #[track_caller]
    pub fn copy(&self) -> Op<Self> {
        Term::from(self.clone()).start()
    }

    /// Starts converting each element to another type. A complex number becomes real by losing its
    /// imaginary part.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Complex, Device, DeviceMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let a = DeviceMatrix::filled(&Device::cpu(), 1, 1, Complex::new(1.5_f64, 2.0));
    /// assert_eq!(a.cast::<f32>().to_host().await?.as_slice(), [1.5]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn cast<S: Scalar>(&self) -> Op<DeviceMatrix<S>> {
        let kind = if T::DTYPE.is_complex() {
            Combine::CastComplex
        } else {
            Combine::CastReal
        };
        let mut operation = Operation::new::<S>(self.device(), Opcode::Combine(kind));
        operation.input(1, self).produce(self.shape())
    }

    /// Starts multiplying each element by the one in its place in `other`.
    ///
    /// # Errors
    ///
    /// The future fails if the shapes differ.
    #[track_caller]
    pub fn cwise_mul(&self, other: impl Operand<T>) -> Op<Self> {
        self.cwise(Combine::Product, "an element-wise product", &other.into())
    }

    /// Starts dividing each element by the one in its place in `other`. Dividing by zero is no
    /// failure: it gives an infinity or a NaN.
    ///
    /// # Errors
    ///
    /// The future fails if the shapes differ.
    #[track_caller]
    pub fn cwise_div(&self, other: impl Operand<T>) -> Op<Self> {
        self.cwise(Combine::Quotient, "an element-wise quotient", &other.into())
    }

    #[track_caller]
    fn cwise(&self, kind: Combine, name: &str, other: &Self) -> Op<Self> {
        let mut operation = self.start(Opcode::Combine(kind));
        operation.input(1, self).input(2, other);
        operation
            .same_shapes(name, self.shape(), other.shape())
            .produce(self.shape())
    }

    #[track_caller]
    pub(crate) fn divide(&self, divisor: &Weight<T>) -> Op<Self> {
        let mut operation = self.start(Opcode::Combine(Combine::Divide));
        operation
            .input(1, self)
            .weight(0, divisor)
            .produce(self.shape())
    }
}
