//! Where the entries of a sparse matrix are, and where those of a transpose, sum or product will be.

use std::ops::Range;

use crate::base::error::counted;
use crate::base::host_matrix::reserve;
use crate::{Error, ErrorKind, Result};

/// The most rows, columns, or integers in a pattern.
const LIMIT: usize = i32::MAX as usize;

/// Stands for an entry that a matrix does not have.
const ABSENT: u32 = u32::MAX;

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
    pub fn diagonal(n: usize) -> Self {
        let (shape, indices) = ((n, n), (0..=n as u32).chain(0..n as u32).collect());
        Self { shape, indices }
    }

    /// The pattern of the matrix which adds element `k` of a column to row `targets[k]` of its product. Its
    /// size has been checked, and the targets are below `rows`.
    pub fn scatter(rows: usize, targets: &[u32]) -> Self {
        let count = targets.len();
        let indices = (0..=count as u32).chain(targets.iter().copied()).collect();
        let shape = (count, rows);
        Self { shape, indices }.transpose().0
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

    /// The transpose, and for each of its entries the index of the one that it comes from.
    pub fn transpose(&self) -> (Self, Vec<u32>) {
        let (rows, cols) = self.shape;
        let (mut indices, mut order) =
            (vec![0; cols + 1 + self.entries()], vec![0; self.entries()]);
        let (offsets, columns) = indices.split_at_mut(cols + 1);
        self.columns()
            .iter()
            .for_each(|&j| offsets[j as usize + 1] += 1);
        accumulate(offsets);
        for ((i, &j), from) in self.rows().zip(self.columns()).zip(0..) {
            let to = offsets[j as usize] as usize;
            (columns[to], order[to]) = (i, from);
            offsets[j as usize] += 1;
        }
        // Each offset has moved on to where the next row starts.
        offsets.copy_within(..cols, 1);
        offsets[0] = 0;
        let shape = (cols, rows);
        (Self { shape, indices }, order)
    }

    /// The entries that either has, and for each the index of its entry in both, or `u32::MAX`.
    pub fn union(&self, other: &Self) -> Result<(Self, [Vec<u32>; 2])> {
        let mut sources = [Vec::new(), Vec::new()];
        let union = Self::by_rows(self.shape, |i, columns| {
            let mut rows = [self, other].map(|of| of.range(i).zip(of.row(i)).peekable());
            while let Some(&j) = rows.iter_mut().filter_map(|row| Some(row.peek()?.1)).min() {
                columns.push(j);
                for (row, source) in rows.iter_mut().zip(&mut sources) {
                    source.push(
                        row.next_if(|entry| *entry.1 == j)
                            .map_or(ABSENT, |(at, _)| at as u32),
                    );
                }
            }
        })?;
        Ok((union, sources))
    }

    /// The entries of the product with `other`.
    pub fn product(&self, other: &Self) -> Result<Self> {
        let mut last_row = filled(other.shape.1, ABSENT)?;
        Self::by_rows((self.shape.0, other.shape.1), |i, columns| {
            let reached = self.row(i).iter().flat_map(|&k| other.row(k as usize));
            columns.extend(
                reached.filter(|&&j| {
                    std::mem::replace(&mut last_row[j as usize], i as u32) != i as u32
                }),
            );
            columns.sort_unstable();
        })
    }
}
