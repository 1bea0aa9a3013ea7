//! Sparse matrices in host memory, and their validation.

mod elimination;
mod pattern;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use super::error::counted;
use super::host_matrix::{abridged, reserve};
use crate::{Error, ErrorKind, Result, Scalar};
pub(crate) use pattern::{Pattern, accumulate, check_size, filled};

/// A sparse matrix on the host, in CSR form, that has been validated: what a
/// [`SparseMatrix`](crate::SparseMatrix) is made from, and what its download gives.
///
/// Its entries are sorted by row and then by column, and no place has two. An entry may be zero.
/// If its input was in another order, it keeps 4 bytes for each value of that, so that
/// [`with_input_values`](crate::SparseMatrix::with_input_values) can take new ones in the same order.
///
/// Making one takes time and memory in proportion to its rows and entries, on the caller's thread,
/// so make a large one away from the executor. Its greater dimension and its entries add up to less
/// than 2³¹ − 1. Each conversion with another crate's type needs that crate's [feature](crate#features).
///
/// # Examples
///
/// ```
/// let a = linflow::HostSparse::from_triplets(2, 2, &[(1, 0, 2.0), (0, 1, 3.0), (1, 0, 5.0)])?;
/// assert_eq!(a.triplets().collect::<Vec<_>>(), [(0, 1, 3.0), (1, 0, 7.0)]);
/// # Ok::<(), linflow::Error>(())
/// ```
#[derive(Clone)]
pub struct HostSparse<T: Scalar> {
    pub(crate) pattern: Arc<Pattern>,
    /// The values, one for each entry.
    pub(crate) values: Vec<T>,
    /// The entry that each value of the input went to, or `None` if those are 0, 1, 2 and so on.
    pub(crate) targets: Option<Arc<Vec<u32>>>,
}

/// Matrices are equal if their entries are, whatever the order of their inputs.
impl<T: Scalar> PartialEq for HostSparse<T> {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern && self.values == other.values
    }
}

impl<T: Scalar> HostSparse<T> {
    /// Takes `(row, column, value)`, counted from 0 and in any order. Duplicates are summed, in the
    /// order in which they come.
    ///
    /// # Errors
    ///
    /// Fails if a triplet lies outside the matrix, or the matrix is too large.
    pub fn from_triplets(rows: usize, cols: usize, triplets: &[(usize, usize, T)]) -> Result<Self> {
        Self::assemble((rows, cols), triplets.len(), triplets.iter().copied())
    }

    /// Takes CSR arrays of any integer type, counted from 0: row `i` has the entries from
    /// `row_offsets[i]` up to `row_offsets[i + 1]`. Their columns may be in any order, and duplicates
    /// are summed.
    ///
    /// # Errors
    ///
    /// Fails if the arrays do not fit each other or the shape, and names the first fault.
    pub fn from_csr<I: Copy + TryInto<usize>>(
        rows: usize,
        cols: usize,
        row_offsets: &[I],
        col_indices: &[I],
        values: &[T],
    ) -> Result<Self> {
        let entries = compressed("row", rows, row_offsets, col_indices, values)?;
        check_size((rows, cols), values.len())?;
        if let Some(pattern) = sorted_pattern((rows, cols), row_offsets, col_indices)? {
            return Ok(Self {
                pattern: Arc::new(pattern),
                values: copied(values)?,
                targets: None,
            });
        }
        Self::assemble((rows, cols), values.len(), entries)
    }

    /// As [`from_csr`](Self::from_csr), for CSC arrays.
    pub fn from_csc<I: Copy + TryInto<usize>>(
        rows: usize,
        cols: usize,
        col_offsets: &[I],
        row_indices: &[I],
        values: &[T],
    ) -> Result<Self> {
        let entries = compressed("column", cols, col_offsets, row_indices, values)?;
        Self::assemble(
            (rows, cols),
            values.len(),
            entries.map(|(j, i, value)| (i, j, value)),
        )
    }

    /// Makes the pattern that dense blocks of one shape add up to, such as the matrices of finite elements. Its values
    /// are zero. [`with_blocks`](crate::SparseMatrix::with_blocks) gives it those of the blocks, on the device.
    ///
    /// The lists have the rows and the columns of each block in turn, so many for each as the `shape` says.
    ///
    /// # Errors
    ///
    /// Fails if the lists are not those of a whole number of blocks, or an index lies outside the matrix.
    pub fn from_blocks(
        rows: usize,
        cols: usize,
        shape: (usize, usize),
        row_indices: &[usize],
        col_indices: &[usize],
    ) -> Result<Self> {
        let ((m, n), lens) = (shape, (row_indices.len(), col_indices.len()));
        let count = lens.0.checked_div(m).unwrap_or(0);
        if m.min(n) == 0 || lens != (count * m, count.saturating_mul(n)) {
            let message = format!(
                "{} row indices and {} column indices are not those of blocks of {m}×{n}",
                lens.0, lens.1
            );
            return Err(Error::new(ErrorKind::Shape, message));
        }
        for (list, bound, each, line) in [
            (row_indices, rows, m, "row"),
            (col_indices, cols, n, "column"),
        ] {
            if let Some(at) = list.iter().position(|&index| index >= bound) {
                let (block, index) = (at / each, list[at]);
                return Err(Error::invalid(format!(
                    "block {block} has {line} {index}, outside the {rows}×{cols} matrix"
                )));
            }
        }
        let blocks = row_indices.chunks(m).zip(col_indices.chunks(n));
        let entries = blocks.flat_map(|(is, js)| {
            js.iter()
                .flat_map(move |&j| is.iter().map(move |&i| (i, j, T::ZERO)))
        });
        Self::assemble((rows, cols), lens.0.saturating_mul(n), entries)
    }

    /// Builds a matrix from entries. `triplets` gives `count` of them, and the same each time.
    pub(crate) fn assemble(
        (rows, cols): (usize, usize),
        count: usize,
        triplets: impl Iterator<Item = (usize, usize, T)> + Clone,
    ) -> Result<Self> {
        check_size((rows, cols), count)?;
        let (mut ends, mut last, mut is_sorted) = (filled(rows + 1, 0_u32)?, None, true);
        for (index, (i, j, _)) in triplets.clone().enumerate() {
            if i >= rows || j >= cols {
                return Err(Error::invalid(format!(
                    "entry {index} is at ({i}, {j}), outside the {rows}×{cols} matrix"
                )));
            }
            ends[i + 1] += 1;
            is_sorted &= last.replace((i, j)) < Some((i, j));
        }
        accumulate(&mut ends);
        let mut by_row = filled(count, (0_u32, 0_u32, T::ZERO))?;
        for ((i, j, value), index) in triplets.zip(0..) {
            by_row[ends[i] as usize] = (j as u32, index, value);
            ends[i] += 1;
        }
        let (mut values, mut start) = (reserve::<T>(count, 1)?, 0);
        let mut targets = (!is_sorted).then(|| filled(count, 0)).transpose()?;
        let pattern = Pattern::by_rows((rows, cols), |i, columns| {
            let row = &mut by_row[std::mem::replace(&mut start, ends[i] as usize)..start];
            row.sort_by_key(|&(j, ..)| j);
            for same in row.chunk_by(|a, b| a.0 == b.0) {
                columns.push(same[0].0);
                if let Some(targets) = &mut targets {
                    (same.iter()).for_each(|entry| targets[entry.1 as usize] = values.len() as u32);
                }
                values.push(same[1..].iter().fold(same[0].2, |sum, entry| sum + entry.2));
            }
        })?;
        Ok(Self {
            pattern: Arc::new(pattern),
            values,
            targets: targets.map(Arc::new),
        })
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
        self.pattern.shape()
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.values.len()
    }

    /// The index of each row's first entry, and last the number of entries.
    pub fn row_offsets(&self) -> &[u32] {
        self.pattern.offsets()
    }

    /// The column of each entry.
    pub fn col_indices(&self) -> &[u32] {
        self.pattern.columns()
    }

    /// The value of each entry.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The index among the entries of the one at `(row, col)`, if there is one. That is where
    /// [`with_sorted_values`](crate::SparseMatrix::with_sorted_values) expects its value.
    pub fn position(&self, row: usize, col: usize) -> Option<usize> {
        let columns = (row < self.shape().0).then(|| self.pattern.row(row))?;
        let within = columns.binary_search(&col.try_into().ok()?).ok()?;
        Some(self.pattern.range(row).start + within)
    }

    /// The entries in order, as `(row, column, value)`.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, T)> + Clone {
        let entries = self
            .pattern
            .rows()
            .zip(self.col_indices())
            .zip(&self.values);
        entries.map(|((i, &j), &value)| (i as usize, j as usize, value))
    }
}

/// The pattern of CSR arrays that fit each other, if each row's columns rise and are in range.
fn sorted_pattern<I: Copy + TryInto<usize>>(
    shape: (usize, usize),
    offsets: &[I],
    columns: &[I],
) -> Result<Option<Pattern>> {
    let narrow = |&index: &I| {
        index
            .try_into()
            .map_or(u32::MAX, |index: usize| index.min(u32::MAX as usize) as u32)
    };
    let mut indices = reserve(offsets.len() + columns.len(), 1)?;
    indices.extend(offsets.iter().map(narrow));
    for i in 0..shape.0 {
        let start = indices.len();
        indices.extend(
            columns[indices[i] as usize..indices[i + 1] as usize]
                .iter()
                .map(narrow),
        );
        let row = &indices[start..];
        if !row.is_sorted_by(|a, b| a < b) || row.last().is_some_and(|&j| j as usize >= shape.1) {
            return Ok(None);
        }
    }
    Ok(Some(Pattern::from_valid(shape, indices)))
}

/// A copy of a list. Several threads make that of a long one, since most of the time goes to the first touch of each
/// page.
pub(crate) fn copied<E: Copy + Send + Sync>(list: &[E]) -> Result<Vec<E>> {
    const SHARE: usize = 32 << 20;
    let mut copy = reserve(list.len(), 1)?;
    let threads = (size_of_val(list) / SHARE).clamp(1, 8);
    let pool = (threads > 1).then(|| ThreadPoolBuilder::new().num_threads(threads).build().ok());
    match pool.flatten() {
        Some(pool) => pool.install(|| copy.par_extend(list.par_iter().copied())),
        None => copy.extend_from_slice(list),
    }
    Ok(copy)
}

/// The entries of compressed arrays, each after the index of its `line`: its row or its column.
fn compressed<'a, I: Copy + TryInto<usize>, T: Copy>(
    line: &str,
    lines: usize,
    offsets: &'a [I],
    indices: &'a [I],
    values: &'a [T],
) -> Result<impl Iterator<Item = (usize, usize, T)> + Clone + use<'a, I, T>> {
    let count = values.len();
    let unfit = |message| Err(Error::new(ErrorKind::Shape, message));
    if offsets.len().checked_sub(1) != Some(lines) {
        let (needed, found) = (counted(lines.saturating_add(1), "offset"), offsets.len());
        let lines = counted(lines, line);
        return unfit(format!("a matrix of {lines} needs {needed}, not {found}"));
    }
    if indices.len() != count {
        let (values, indices) = (counted(count, "value"), counted(indices.len(), "index"));
        return unfit(format!(
            "each value needs an index, but there are {values} and {indices}"
        ));
    }
    let size = |index: I| index.try_into().ok();
    for (list, name) in [(offsets, "offsets"), (indices, "indices")] {
        if let Some(at) = list.iter().position(|&index| size(index).is_none()) {
            return Err(Error::invalid(format!(
                "element {at} of the {name} is negative, or too large for this machine"
            )));
        }
    }
    let read = move |list: &[I], at: usize| size(list[at]).unwrap_or_default();
    let range = move |i: usize| read(offsets, i)..read(offsets, i + 1);
    if let Some(i) = (0..lines).find(|&i| range(i).start > range(i).end) {
        let Range { start, end } = range(i);
        return Err(Error::invalid(format!(
            "{line} {i} starts at offset {start}, but ends at {end}"
        )));
    }
    let (first, last) = (read(offsets, 0), read(offsets, lines));
    if (first, last) != (0, count) {
        let hint = if first == 1 {
            "; offsets and indices count from 0"
        } else {
            ""
        };
        return Err(Error::invalid(format!(
            "the offsets run from {first} to {last}, but must run from 0 to {count}{hint}"
        )));
    }
    Ok((0..lines).flat_map(move |i| range(i).map(move |at| (i, read(indices, at), values[at]))))
}

/// Shows up to 16 entries.
impl<T: Scalar> fmt::Debug for HostSparse<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostSparse {}×{} ", self.nrows(), self.ncols())?;
        abridged(self.triplets()).fmt(f)
    }
}
