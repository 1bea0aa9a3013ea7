//! To and from faer 0.24.
//!
//! faer pads and aligns its columns, so its owned matrices never share an allocation with a `Vec`.

use faer::mat::AsMatRef;
use faer::sparse::{SparseColMatRef, SparseRowMat, SparseRowMatRef, SymbolicSparseRowMat};
use faer::traits::Conjugate;
use faer::{Col, Index, Mat, MatMut, MatRef, Row, col, mat, row};

use super::gather::gather;
use crate::{Error, ErrorKind, HostMatrix, HostSparse, Result, Scalar};

/// What a `stored` element stands for in a view of `E`, which may be a conjugate.
fn value<T: Scalar, E: Conjugate>(stored: T) -> T {
    if E::IS_CANONICAL {
        return stored;
    }
    let (re, im) = stored.re_im();
    T::from_re_im(re, -im)
}

fn copy<T: Scalar, E: Conjugate<Canonical = T>>(view: MatRef<'_, E>) -> HostMatrix<T> {
    let (stored, row_stride) = (view.canonical(), view.row_stride().unsigned_abs());
    gather(view.shape(), row_stride, |i, j| {
        value::<T, E>(stored[(i, j)])
    })
}

macro_rules! from_dense {
    ($($source:ty),+) => {$(
        /// Copies owned elements, or a view of any strides, which may be conjugated.
        impl<T: Scalar, Inner> From<&$source> for HostMatrix<T>
        where
            $source: AsMatRef<T: Conjugate<Canonical = T>>,
        {
            fn from(source: &$source) -> Self {
                copy(source.as_mat_ref().as_dyn())
            }
        }

        /// Copies owned elements, or a view of any strides, which may be conjugated.
        impl<T: Scalar, Inner> From<$source> for HostMatrix<T>
        where
            $source: AsMatRef<T: Conjugate<Canonical = T>>,
        {
            fn from(source: $source) -> Self {
                copy(source.as_mat_ref().as_dyn())
            }
        }
    )+};
}

from_dense!(
    mat::generic::Mat<Inner>,
    col::generic::Col<Inner>,
    row::generic::Row<Inner>
);

/// Views the elements where they are.
impl<'a, T: Scalar> From<&'a HostMatrix<T>> for MatRef<'a, T> {
    fn from(matrix: &'a HostMatrix<T>) -> Self {
        Self::from_column_major_slice(matrix.as_slice(), matrix.nrows(), matrix.ncols())
    }
}

/// Views the elements where they are, for writing.
impl<'a, T: Scalar> From<&'a mut HostMatrix<T>> for MatMut<'a, T> {
    fn from(matrix: &'a mut HostMatrix<T>) -> Self {
        let (rows, cols) = matrix.shape();
        Self::from_column_major_slice_mut(matrix.as_mut_slice(), rows, cols)
    }
}

/// Copies the elements.
impl<T: Scalar> From<HostMatrix<T>> for Mat<T> {
    fn from(matrix: HostMatrix<T>) -> Self {
        MatRef::from(&matrix).cloned()
    }
}

/// Gives `matrix`, if `across` says that it is one `line`.
fn single<T: Scalar>(across: usize, line: &str, matrix: HostMatrix<T>) -> Result<HostMatrix<T>> {
    if across == 1 {
        return Ok(matrix);
    }
    let (rows, cols) = matrix.shape();
    let message = format!("a {rows}×{cols} matrix is not a single {line}");
    Err(Error::new(ErrorKind::Shape, message).with_partial(matrix))
}

/// Copies the elements. Fails unless there is exactly one column.
impl<T: Scalar> TryFrom<HostMatrix<T>> for Col<T> {
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        let column = single(matrix.ncols(), "column", matrix)?;
        Ok(Self::from_fn(column.nrows(), |i| column[(i, 0)]))
    }
}

/// Copies the elements. Fails unless there is exactly one row.
impl<T: Scalar> TryFrom<HostMatrix<T>> for Row<T> {
    type Error = Error;

    fn try_from(matrix: HostMatrix<T>) -> Result<Self> {
        let row = single(matrix.nrows(), "row", matrix)?;
        Ok(Self::from_fn(row.ncols(), |j| row[(0, j)]))
    }
}

/// The entries of `matrix`, column after column. A column may have room to spare.
fn entries<T: Scalar, I: Index, E: Conjugate<Canonical = T>>(
    matrix: SparseColMatRef<'_, I, E>,
) -> impl Iterator<Item = (usize, usize, T)> + Clone {
    let (rows, values) = (matrix.row_idx(), matrix.canonical().val());
    (0..matrix.ncols()).flat_map(move |j| {
        let entry = move |at: usize| (rows[at].zx(), j, value::<T, E>(values[at]));
        matrix.col_range(j).map(entry)
    })
}

/// Copies the entries, and sums duplicates. Fails if the matrix is too large.
impl<T: Scalar, I: Index, E: Conjugate<Canonical = T>> TryFrom<SparseColMatRef<'_, I, E>>
    for HostSparse<T>
{
    type Error = Error;

    fn try_from(matrix: SparseColMatRef<'_, I, E>) -> Result<Self> {
        Self::assemble(matrix.shape(), matrix.compute_nnz(), entries(matrix))
    }
}

/// Copies the entries, and sums duplicates. Fails if the matrix is too large.
impl<T: Scalar, I: Index, E: Conjugate<Canonical = T>> TryFrom<SparseRowMatRef<'_, I, E>>
    for HostSparse<T>
{
    type Error = Error;

    fn try_from(matrix: SparseRowMatRef<'_, I, E>) -> Result<Self> {
        let entries = entries(matrix.transpose()).map(|(j, i, value)| (i, j, value));
        Self::assemble(matrix.shape(), matrix.compute_nnz(), entries)
    }
}

/// Copies the entries.
impl<T: Scalar> From<&HostSparse<T>> for SparseRowMat<u32, T> {
    fn from(matrix: &HostSparse<T>) -> Self {
        let (rows, cols) = matrix.shape();
        let (offsets, columns) = (matrix.row_offsets().to_vec(), matrix.col_indices().to_vec());
        let pattern = SymbolicSparseRowMat::new_checked(rows, cols, offsets, None, columns);
        Self::new(pattern, matrix.values().to_vec())
    }
}
