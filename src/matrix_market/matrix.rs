//! A file's matrix in memory.

use std::fmt;

use super::header::Header;
use crate::base::{host_matrix, host_memory};
use crate::{Error, ErrorKind, HostMatrix, HostSparse, Result, Scalar};

/// The matrix of a Matrix Market file, as triplets.
///
/// # Examples
///
/// ```
/// let file = "%%MatrixMarket matrix array real skew-symmetric\n2 2\n3\n";
/// let a = linflow::matrix_market::read::<f32>(file.as_bytes())?;
/// assert_eq!(a.shape(), (2, 2));
/// assert_eq!(a.triplets(), [(0, 1, -3.0), (1, 0, 3.0)]);
/// assert_eq!(a.to_dense()?.as_slice(), [0.0, 3.0, -3.0, 0.0]);
/// # Ok::<(), linflow::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Matrix<T: Scalar> {
    pub(super) header: Header,
    pub(super) triplets: Vec<(usize, usize, T)>,
}

impl<T: Scalar> Matrix<T> {
    /// What the file said of itself.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The number of rows.
    pub fn nrows(&self) -> usize {
        self.shape().0
    }

    /// The number of columns.
    pub fn ncols(&self) -> usize {
        self.shape().1
    }

    /// The rows and the columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.header.nrows, self.header.ncols)
    }

    /// The entries as 0-based `(row, column, value)`, sorted by row and then by column.
    ///
    /// Both triangles are here, whatever the symmetry. Duplicates have been summed, so no position
    /// appears twice. Zeros that the file stores are kept.
    pub fn triplets(&self) -> &[(usize, usize, T)] {
        &self.triplets
    }

    /// Takes the [`triplets`](Self::triplets).
    pub fn into_triplets(self) -> Vec<(usize, usize, T)> {
        self.triplets
    }

    /// The matrix in CSR form, with an entry for each of its [`triplets`](Self::triplets).
    ///
    /// # Errors
    ///
    /// Fails as [`HostSparse::from_triplets`] does if the matrix is too large.
    pub fn to_sparse(&self) -> Result<HostSparse<T>> {
        HostSparse::from_triplets(self.header.nrows, self.header.ncols, &self.triplets)
    }

    /// The matrix with all of its zeros.
    ///
    /// A small coordinate file can describe a huge matrix: look at the [`shape`](Self::shape) first.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::OutOfMemory`] if the memory cannot be allocated.
    pub fn to_dense(&self) -> Result<HostMatrix<T>> {
        let (rows, cols) = self.shape();
        let mut data = host_matrix::reserve(rows, cols)?;
        data.resize(rows * cols, T::ZERO);
        for &(row, col, value) in &self.triplets {
            data[row + col * rows] = value;
        }
        HostMatrix::from_vec(rows, cols, data)
    }
}

/// Shows up to 16 entries.
impl<T: Scalar> fmt::Debug for Matrix<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Matrix")
            .field("header", &self.header)
            .field("triplets", &host_matrix::abridged(self.triplets.iter()))
            .finish()
    }
}

/// Sorts by row and then by column, and sums duplicates in the order in which they came.
pub(super) fn sort_and_sum<T: Scalar>(triplets: &mut Vec<(usize, usize, T)>) {
    triplets.sort_by_key(position);
    triplets.dedup_by(|next, kept| {
        let duplicate = position(next) == position(kept);
        if duplicate {
            kept.2 += next.2;
        }
        duplicate
    });
}

pub(super) fn position<T>(&(row, col, _): &(usize, usize, T)) -> (usize, usize) {
    (row, col)
}

/// The value at `at`, if sorted `triplets` have one.
pub(super) fn find<T: Copy>(triplets: &[(usize, usize, T)], at: (usize, usize)) -> Option<T> {
    let index = triplets.binary_search_by_key(&at, position).ok()?;
    Some(triplets[index].2)
}

/// Appends an entry, with an error where `Vec::push` would abort.
pub(super) fn push<E>(entries: &mut Vec<E>, entry: E) -> Result<()> {
    if entries.len() == entries.capacity() {
        // It doubles. A small compressed file can hold more than the system could back.
        host_memory::check(size_of_val(&entries[..]))?;
    }
    if entries.try_reserve(1).is_err() {
        let message = format!("host memory ran out after {} entries", entries.len());
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    entries.push(entry);
    Ok(())
}
