//! New values for a pattern, in the order of its entries or in that of the input it was made from.

use std::sync::Arc;

use super::matrix::SparseMatrix;
use crate::base::error::counted;
use crate::ir::Opcode;
use crate::{Batch, DeviceMatrix, Error, ErrorKind, Operand, Result, Scalar};

const ORDERS: &str = "`with_input_values` takes values in the order of the arrays that the matrix \
                      was made from, and `with_sorted_values` by row and then by column, as \
                      `values` gives them";

impl<T: Scalar> SparseMatrix<T> {
    /// The matrix with this pattern and other values, where their order is not in doubt. Nothing is
    /// validated or copied again. For values on the host, upload them first.
    ///
    /// It is [`with_sorted_values`](Self::with_sorted_values), unless the matrix was made from as
    /// many values in another order, such as by columns. Then either order could be meant, and it
    /// has failed with [`InvalidInput`](ErrorKind::InvalidInput): call that or
    /// [`with_input_values`](Self::with_input_values).
    #[must_use]
    #[track_caller]
    pub fn with_values(&self, values: impl Operand<T>) -> Self {
        let values = values.into();
        match &self.structure.targets {
            Some(targets) if values.shape() == (targets.len(), 1) => {
                let (kind, fault) = match targets.len() == self.nnz() {
                    true => (
                        ErrorKind::InvalidInput,
                        "in another order than its entries have",
                    ),
                    false => (ErrorKind::Shape, "with duplicates, which were summed"),
                };
                let message = format!(
                    "`with_values` does not suit a matrix that was made from values {fault}: {ORDERS}"
                );
                self.refused(&values, Err(Error::new(kind, message)))
            }
            _ => self.with_sorted_values(values),
        }
    }

    /// The matrix with this pattern and other values, by row and then by column, as
    /// [`values`](Self::values) gives them. Nothing is validated or copied again.
    ///
    /// It has failed unless `values` is a column with an element for each entry, on this device.
    #[must_use]
    #[track_caller]
    pub fn with_sorted_values(&self, values: impl Operand<T>) -> Self {
        let (values, nnz) = (values.into(), self.nnz());
        let check = check_column(&values, nnz, || format!("of {}", counted(nnz, "entry")));
        if check.is_err() || values.device() != self.device() {
            return self.refused(&values, check);
        }
        let values = values.arranged(|values| !values.view.transposed);
        Self::new(Arc::clone(&self.structure), values)
    }

    /// The matrix with this pattern and other values, in the order of the triplets, the CSR or CSC
    /// arrays or the other crate's matrix that it was made from. The device sorts them and sums
    /// duplicates. The input of a transpose, a product or a sum of two patterns counts as sorted.
    ///
    /// It has failed unless `values` is a column with an element for each of the input's, on this
    /// device.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, HostSparse, SparseMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let by_columns = HostSparse::from_csc(2, 2, &[0, 2, 4], &[0, 1, 0, 1], &[0.0; 4])?;
    /// let values = DeviceMatrix::from_slice(&device, 4, 1, &[4.0, 2.0, 1.0, 5.0]);
    /// let a = SparseMatrix::from_host(&device, by_columns).with_input_values(values);
    /// assert_eq!(a.to_dense().to_host().await?[(1, 0)], 2.0);
    /// assert_eq!(a.values().to_host().await?.as_slice(), [4.0, 1.0, 2.0, 5.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[must_use]
    #[track_caller]
    pub fn with_input_values(&self, values: impl Operand<T>) -> Self {
        let Some(targets) = &self.structure.targets else {
            return self.with_sorted_values(values);
        };
        let (values, count) = (values.into(), targets.len());
        let scatter = check_column(&values, count, || format!("made from {count} values"))
            .and_then(|()| self.structure.scatter(targets));
        match scatter {
            Ok(scatter) => {
                self.with_sorted_values(Self::ones(scatter).times(values.into()).start())
            }
            Err(error) => self.refused(&values, Err(error)),
        }
    }

    /// The sum of dense blocks, on a pattern that [`HostSparse::from_blocks`](crate::HostSparse::from_blocks) made for
    /// them. The device adds them up in their order, so the result is the same each time.
    ///
    /// It has failed unless the batch has as many elements as those blocks, and is on this device. A failed item
    /// adds NaNs.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Batch, Device, HostSparse, SparseMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// // Two springs join three nodes.
    /// let nodes = [0, 1, 1, 2];
    /// let pattern = SparseMatrix::from_host(&device, HostSparse::from_blocks(3, 3, (2, 2), &nodes, &nodes)?);
    /// let springs = Batch::from_fn(&device, 2, 2, 2, |_, i, j| if i == j { 5.0 } else { -5.0 });
    /// let stiffness = pattern.with_blocks(&springs);
    /// assert_eq!(stiffness.diagonal().to_host().await?.as_slice(), [5.0, 10.0, 5.0]);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[must_use]
    #[track_caller]
    pub fn with_blocks(&self, blocks: impl Into<Batch<T>>) -> Self {
        let blocks: Batch<T> = blocks.into();
        let (count, (rows, cols), columns) = (blocks.len(), blocks.shape(), blocks.to_columns());
        let given = columns.nrows().saturating_mul(columns.ncols());
        let needed = (self.structure.targets.as_ref()).map_or(self.nnz(), |targets| targets.len());
        if given != needed {
            let message = format!(
                "the pattern was made for blocks with {needed} elements in all, but {count} blocks of {rows}×{cols} have {given}"
            );
            return self.refused(&columns, Err(Error::new(ErrorKind::Shape, message)));
        }
        self.with_input_values(columns.reshape(given, 1))
    }

    /// This pattern with values that have failed, for a `check` or for being on another device.
    #[track_caller]
    fn refused(&self, values: &DeviceMatrix<T>, check: Result<()>) -> Self {
        let mut operation = self.pattern().start(Opcode::Nop);
        // A matrix that could not be made has no entries, and its own failure is the cause.
        operation.input(2, self.values());
        operation.input(1, values).check(check);
        let values = operation.produce((self.nnz(), 1)).into_inner();
        Self::new(Arc::clone(&self.structure), values)
    }
}

/// Fails unless `values` is a column of `len`, as the matrix that `which` describes needs.
fn check_column<T: Scalar>(
    values: &DeviceMatrix<T>,
    len: usize,
    which: impl FnOnce() -> String,
) -> Result<()> {
    match values.shape() {
        shape if shape == (len, 1) => Ok(()),
        (rows, cols) => {
            let message = format!(
                "a matrix {} needs {len}×1 values, not {rows}×{cols}",
                which()
            );
            Err(Error::new(ErrorKind::Shape, message))
        }
    }
}
