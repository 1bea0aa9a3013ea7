//! Where the entries of a sparse matrix are.

use std::ops::Range;

use crate::base::error::counted;
use crate::base::host_matrix::reserve;
use crate::{Error, ErrorKind, Result};

/// The most rows, columns, or integers in a pattern.
const LIMIT: usize = i32::MAX as usize;

/// Invariant: the offsets rise from zero to the number of entries, and each row's columns rise and
/// are in range. Kernels index memory with them unchecked.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    shape: (usize, usize),
    /// The offsets, and then the columns.
    indices: Vec<u32>,
}

/// Checks that a matrix, and its transpose, can be indexed with 32 bits.
pub(crate) fn check_size((rows, cols): (usize, usize), entries: usize) -> Result<()> {
    if rows.max(cols).saturating_add(entries) < LIMIT {
        return Ok(());
    }
    let message = format!(
        "a sparse {rows}×{cols} matrix of {} is too large: its greater dimension and its entries \
         must add up to less than 2,147,483,647",
        counted(entries, "entry")
    );
    Err(Error::new(ErrorKind::Shape, message))
}

/// Makes `len` copies of `value`, or an error where `Vec` would abort.
pub(crate) fn filled<E: Clone>(len: usize, value: E) -> Result<Vec<E>> {
    let mut data = reserve(len, 1)?;
    data.resize(len, value);
    Ok(data)
}

/// Turns the count of each group, stored one place late, into the offset of each.
pub(crate) fn accumulate(counts: &mut [u32]) {
    (1..counts.len()).for_each(|i| counts[i] += counts[i - 1]);
}

impl Pattern {
    /// The pattern whose row `i` has the rising columns that `row` appends.
    pub(super) fn by_rows(
        shape: (usize, usize),
        mut row: impl FnMut(usize, &mut Vec<u32>),
    ) -> Result<Self> {
        check_size(shape, 0)?;
        let (mut indices, mut columns) = (filled(shape.0 + 1, 0)?, Vec::new());
        for i in 0..shape.0 {
            columns.clear();
            row(i, &mut columns);
            let entries = indices[i] as usize + columns.len();
            check_size(shape, entries)?;
            if indices.len() + columns.len() > indices.capacity() {
                crate::base::host_memory::check(4 * entries)?;
            }
            (indices.try_reserve(columns.len()))
                .map_err(|_| crate::base::host_memory::refused(4 * entries))?;
            indices[i + 1] = entries as u32;
            indices.extend_from_slice(&columns);
        }
        indices.shrink_to_fit();
        Ok(Self { shape, indices })
    }

    /// The pattern of the diagonal of a square matrix, whose size has been checked.
    #[cfg(test)]
    pub fn diagonal(n: usize) -> Self {
        let (shape, indices) = ((n, n), (0..=n as u32).chain(0..n as u32).collect());
        Self { shape, indices }
    }

    /// The pattern with these [`indices`](Self::indices), which keep to the invariant.
    pub fn from_valid(shape: (usize, usize), indices: Vec<u32>) -> Self {
        Self { shape, indices }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The offsets and then the columns, as a back end takes them.
    pub fn indices(&self) -> &[u32] {
        &self.indices
    }

    pub fn offsets(&self) -> &[u32] {
        &self.indices[..=self.shape.0]
    }

    pub fn columns(&self) -> &[u32] {
        &self.indices[self.shape.0 + 1..]
    }

    pub fn entries(&self) -> usize {
        self.columns().len()
    }

    pub fn range(&self, i: usize) -> Range<usize> {
        self.indices[i] as usize..self.indices[i + 1] as usize
    }

    pub fn row(&self, i: usize) -> &[u32] {
        &self.columns()[self.range(i)]
    }

    /// The row of each entry.
    pub fn rows(&self) -> impl Iterator<Item = u32> + Clone {
        (0..self.shape.0).flat_map(|i| self.range(i).map(move |_| i as u32))
    }
}
