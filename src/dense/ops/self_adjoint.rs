//! Self-adjoint matrices that are stored as one triangle.

use std::ops::Mul;

use super::operand::{Multiplier, Operand};
use super::triangular::Side;
use crate::ir::{Map, Opcode, Product};
use crate::{DeviceMatrix, Op, Scalar};

/// A view of one triangle of a square matrix as the self-adjoint matrix that it stands for. The
/// other triangle, and the imaginary part of the diagonal, are never read.
///
/// It multiplies a matrix from either side, with `*`.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = DeviceMatrix::from_rows(&device, &[[2.0, f64::NAN], [1.0, 4.0]]);
/// let y = a.self_adjoint(Side::Lower) * DeviceMatrix::filled(&device, 2, 1, 1.0);
/// assert_eq!(y.to_host().await?.as_slice(), [3.0, 5.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone, Debug)]
pub struct SelfAdjoint<T: Scalar> {
    matrix: DeviceMatrix<T>,
    side: Side,
}

impl<T: Scalar> DeviceMatrix<T> {
    /// The self-adjoint matrix whose `side` triangle is this one's.
    pub fn self_adjoint(&self, side: Side) -> SelfAdjoint<T> {
        let matrix = self.clone();
        SelfAdjoint { matrix, side }
    }
}

impl<T: Scalar> SelfAdjoint<T> {
    /// Starts copying out the whole matrix, with both triangles.
    ///
    /// # Errors
    ///
    /// The future fails if the matrix is not square, as that of a product with it does.
    #[track_caller]
    pub fn to_dense(&self) -> Op<DeviceMatrix<T>> {
        let lower = match self.side {
            Side::Lower => &self.matrix,
            Side::Upper => &self.matrix.adjoint(),
        };
        let mut operation = lower.start(Opcode::Map(Map::SelfAdjoint));
        operation.square("a self-adjoint view", self.matrix.shape());
        operation.input(1, lower).produce(self.matrix.shape())
    }

    /// Starts the product with `other`, which is on the left if this matrix is on the `right`.
    #[track_caller]
    fn product(&self, other: DeviceMatrix<T>, right: bool) -> Op<DeviceMatrix<T>> {
        let (own, other) = (self.matrix.clone().plain(), other.plain());
        let (a, b) = if right {
            (&other, &own)
        } else {
            (&own, &other)
        };
        let upper = self.side == Side::Upper;
        let mut operation = a.start(Opcode::Product(Product::SelfAdjoint { upper, right }));
        operation.constant(0, (1.0, 0.0));
        operation.square("a self-adjoint view", own.shape());
        operation.factors(a, b).produce((a.nrows(), b.ncols()))
    }
}

macro_rules! products {
    ($($view:ty),*) => {$(
        impl<T: Scalar, R: Operand<T>> Mul<R> for $view {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn mul(self, right: R) -> Self::Output {
                self.product(right.into(), false)
            }
        }

        impl<T: Scalar> Multiplier<T> for $view {
            type Output = Op<DeviceMatrix<T>>;

            #[track_caller]
            fn multiply(self, left: DeviceMatrix<T>) -> Self::Output {
                self.product(left, true)
            }
        }
    )*};
}

products!(SelfAdjoint<T>, &SelfAdjoint<T>);
