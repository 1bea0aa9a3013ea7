//! Finds the values for a pattern from other matrices, on the device.

use std::sync::Arc;

use super::matrix::SparseMatrix;
use super::structure::Structure;
use crate::dense::Word;
use crate::ir::Entries;
use crate::{DeviceMatrix, Scalar};

impl<T: Scalar> SparseMatrix<T> {
    /// A pattern with ones in all of its entries.
    pub(crate) fn ones(structure: Arc<Structure>) -> Self {
        let ones = DeviceMatrix::filled(structure.device(), structure.entries, 1, T::ONE);
        Self::new(structure, ones.into_inner())
    }

    /// A pattern with the elements of `dense` in the same rows, and in the same columns modulo its width.
    pub(crate) fn sampled(structure: Arc<Structure>, dense: &DeviceMatrix<T>) -> Self {
        let mut operation = structure.values::<T>(Entries::Sample, 0);
        let values = operation.input(2, dense).produce((structure.entries, 1));
        drop(operation);
        Self::new(structure, values.into_inner())
    }

    /// diag(left)·A·diag(right) + diag(diagonal), as far as the pattern has a diagonal.
    pub(crate) fn rescaled(&self, [left, right, diagonal]: [Option<&DeviceMatrix<T>>; 3]) -> Self {
        let inputs = [Some(self.values()), left, right, diagonal]
            .map(|input| input.map(|input| input.clone().plain()));
        let mut operation = self.structure.values::<T>(Entries::Rescale, 0);
        for (input, index) in inputs.iter().zip(2..) {
            input
                .iter()
                .for_each(|input| _ = operation.input(index, input));
        }
        self.with_sorted_values(operation.produce((self.nnz(), 1)))
    }

    /// The product with `other`, on a pattern that has all of its entries.
    pub(crate) fn times_on(&self, other: &Self, structure: &Arc<Structure>) -> Self {
        self.pair(Entries::Accumulate, other, structure)
    }

    /// Runs an operation that takes two matrices.
    pub(super) fn pair(&self, kind: Entries, other: &Self, structure: &Arc<Structure>) -> Self {
        let [left, right] = [self, other].map(|factor| factor.values().clone().plain());
        let mut operation = structure.values::<T>(kind, other.nrows());
        operation.constant(1, (structure.shape().1 as f64, 0.0));
        operation
            .input(2, self.pattern())
            .input(3, &left)
            .input(4, other.pattern())
            .input(5, &right);
        Self::new(
            Arc::clone(structure),
            operation.produce((structure.entries, 1)).into_inner(),
        )
    }

    /// The [couplings](Entries::Couplings) of the rows, as a column.
    pub(crate) fn couplings(&self) -> DeviceMatrix<T> {
        let mut operation = self.structure.values::<T>(Entries::Couplings, 0);
        operation
            .input(2, self.values())
            .produce((self.nrows(), 1))
            .into_inner()
    }

    /// A flag for each entry that is [strong](Entries::Strong).
    pub(crate) fn strong(&self, couplings: &DeviceMatrix<T>, threshold: f64) -> DeviceMatrix<Word> {
        let mut operation = self.structure.values::<T>(Entries::Strong, 0);
        operation.constant(1, (threshold, 0.0));
        operation
            .input(2, self.values())
            .input(3, couplings)
            .produce((self.nnz(), 1))
            .into_inner()
    }

    /// The [smoother](Entries::Smoother) on a part of this matrix's pattern.
    pub(crate) fn smoother(
        &self,
        kept: &Arc<Structure>,
        couplings: &DeviceMatrix<T>,
        omega: f64,
    ) -> Self {
        let values = self.values().clone().plain();
        let mut operation = kept.values::<T>(Entries::Smoother, self.nrows());
        operation.constant(1, (omega, 0.0));
        operation
            .input(2, self.pattern())
            .input(3, &values)
            .input(4, couplings);
        Self::new(
            Arc::clone(kept),
            operation.produce((kept.entries, 1)).into_inner(),
        )
    }
}
