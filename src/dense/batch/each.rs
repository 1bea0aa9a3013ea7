//! What a matrix does element by element, and its reductions, for each item of a batch.

use super::device_batch::Batch;
use super::operators::BatchOperand;
use crate::ir::{Opcode, Reduction};
use crate::{Op, Scalar};

/// These are the methods of a [`DeviceMatrix`](crate::DeviceMatrix), for each item. `other` is a
/// batch of as many items, or a matrix that all share. A reduction gives a batch of 1×1 items.
impl<T: Scalar> Batch<T> {
    /// Starts converting each element to another type.
    #[track_caller]
    pub fn cast<S: Scalar>(&self) -> Op<Batch<S>> {
        self.0.cast().wrap(Batch)
    }

    /// Starts multiplying each element by the one in its place in `other`.
    #[track_caller]
    pub fn cwise_mul(&self, other: impl BatchOperand<T>) -> Op<Self> {
        self.0.cwise_mul(other.into_items()).wrap(Self)
    }

    /// Starts dividing each element by the one in its place in `other`.
    #[track_caller]
    pub fn cwise_div(&self, other: impl BatchOperand<T>) -> Op<Self> {
        self.0.cwise_div(other.into_items()).wrap(Self)
    }

    /// Starts computing each item's sum of `conj(self[i, j]) * other[i, j]`.
    #[track_caller]
    pub fn dot(&self, other: impl BatchOperand<T>) -> Op<Self> {
        let other = other.into_items();
        let mut operation = self.0.start(Opcode::Reduce(Reduction::Dot));
        operation.input(1, &self.0).input(2, &other);
        operation.same_shapes("a dot product", self.shape(), other.shape());
        operation.produce((1, 1)).wrap(Self)
    }

    /// Starts computing each item's Euclidean norm, which for a matrix is Frobenius's.
    #[track_caller]
    pub fn norm(&self) -> Op<Batch<T::Real>> {
        self.reduce(Reduction::Norm)
    }

    /// Starts computing each item's sum of squared magnitudes.
    #[track_caller]
    pub fn squared_norm(&self) -> Op<Batch<T::Real>> {
        self.reduce(Reduction::SquaredNorm)
    }

    /// Starts adding up each item's elements. To add items to each other, use
    /// [`segment_sums`](Self::segment_sums).
    #[track_caller]
    pub fn sum(&self) -> Op<Self> {
        self.reduce(Reduction::Sum)
    }

    /// Starts finding each item's largest magnitude.
    #[track_caller]
    pub fn max_abs(&self) -> Op<Batch<T::Real>> {
        self.reduce(Reduction::MaxAbs)
    }

    /// Starts adding up each item's diagonal.
    #[track_caller]
    pub fn trace(&self) -> Op<Self> {
        self.diagonal().sum()
    }

    #[track_caller]
    fn reduce<S: Scalar>(&self, kind: Reduction) -> Op<Batch<S>> {
        let mut operation = self.0.start(Opcode::Reduce(kind));
        operation.input(1, &self.0).produce((1, 1)).wrap(Batch)
    }
}
