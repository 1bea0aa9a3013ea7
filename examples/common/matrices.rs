//! Reads Matrix Market files, and refuses those that are too large or not finite.

use std::io::BufRead;
use std::ops::Range;
use std::path::Path;

use linflow::Scalar;
use linflow::matrix_market::{Header, Matrix, Reader};

use super::Result;

// Checked on the size line, which could otherwise fill the memory all by itself.
const MAX_ORDER: usize = 1 << 24;
const MAX_ENTRIES: usize = 1 << 28;

pub const ALL_ROWS: Range<usize> = 0..usize::MAX;

pub type Input = Reader<Box<dyn BufRead>>;

/// Reads a file's header, which must be within the limits of so many `ranks`, and pass `check`.
pub fn open(path: &Path, ranks: usize, check: impl Fn(&Header) -> Result<()>) -> Result<Input> {
    let input = Reader::new(super::open(path)?)?;
    let Header {
        nrows,
        ncols,
        entries,
        ..
    } = *input.header();
    let (max_order, max_entries) = (ranks * MAX_ORDER, ranks * MAX_ENTRIES);
    if nrows.max(ncols) > max_order || entries > max_entries {
        let limits = format!("{max_order} rows or columns, and {max_entries} entries");
        return Err(format!("the matrix is {nrows}×{ncols}, past the limits: {limits}").into());
    }
    check(input.header())?;
    Ok(input)
}

pub fn is_finite<T: Scalar>(value: T) -> bool {
    value.re_im().0.is_finite() && value.re_im().1.is_finite()
}

pub fn read_finite<T: Scalar>(input: Input, rows: Range<usize>) -> Result<Matrix<T>> {
    let matrix = input.read_rows::<T>(rows)?;
    match matrix.triplets().iter().find(|entry| !is_finite(entry.2)) {
        Some((i, j, _)) => {
            let (row, col) = (i + 1, j + 1);
            Err(
                format!("the entry at ({row}, {col}), or the sum of several there, is not finite")
                    .into(),
            )
        }
        None => Ok(matrix),
    }
}
