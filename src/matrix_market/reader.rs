//! Reads a file's entries.
//!
//! Invariant: time and memory follow the bytes read, never the sizes that the header claims.

use std::fmt;
use std::io::{BufRead, Read};
use std::ops::Range;

use super::header::{Field, Format, Header, Symmetry};
use super::lines::{Lines, malformed, split};
use super::matrix::{Matrix, find, position, push, sort_and_sum};
use super::number;
use super::text::{Recorder, decode};
use crate::base::error::counted;
use crate::{Result, Scalar};

/// Reads a Matrix Market file to its end.
///
/// Compression by gzip or bzip2, UTF-16 with a byte order mark, a title above the header, letter
/// case, line ends, blank lines, comments, tabs and Fortran exponents change nothing.
///
/// Any file can be read as a complex type, and any but a complex one as a real type.
///
/// # Errors
///
/// Fails as [`Reader::new`] and [`Reader::read`] do. For a malformed file, the kind is
/// [`Parse`](crate::ErrorKind::Parse), and the text starts with the line's number.
///
/// # Examples
///
/// ```
/// use linflow::{ErrorKind, matrix_market};
///
/// let file = "%%MatrixMarket matrix array real general\n2 1\n1.5\n2.5D+01\n";
/// let b = matrix_market::read::<f64>(file.as_bytes())?.to_dense()?;
/// assert_eq!(b.as_slice(), [1.5, 25.0]);
///
/// let error = matrix_market::read::<f64>(file.replace("1.5", "1,5").as_bytes()).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Parse { line: 3 });
/// # Ok::<(), linflow::Error>(())
/// ```
pub fn read<T: Scalar>(input: impl BufRead) -> Result<Matrix<T>> {
    read_rows(input, &(0..usize::MAX))
}

/// A file whose header has been read, and whose entries have not.
///
/// # Examples
///
/// ```
/// use linflow::Complex;
/// use linflow::matrix_market::{Field, Reader};
///
/// let file = "%%MatrixMarket matrix array complex general\n1 1\n3 4\n";
/// let reader = Reader::new(file.as_bytes())?;
/// let magnitude = match reader.header().field {
///     Field::Complex => reader.read::<Complex<f64>>()?.triplets()[0].2.norm(),
///     _ => reader.read::<f64>()?.triplets()[0].2.abs(),
/// };
/// assert_eq!(magnitude, 5.0);
/// # Ok::<(), linflow::Error>(())
/// ```
pub struct Reader<R> {
    /// It is decoded again from its start, since a decoder that was kept could not be `Send`.
    input: Recorder<R>,
    header: Header,
}

impl<R: BufRead> Reader<R> {
    /// Reads the header, up to the end of the size line.
    ///
    /// # Errors
    ///
    /// Fails with [`Parse`](crate::ErrorKind::Parse) if the header is missing or malformed, and
    /// with [`Io`](crate::ErrorKind::Io) if `input` fails.
    pub fn new(input: R) -> Result<Self> {
        let mut input = Recorder::new(input);
        let (header, _) = Header::read(&mut Lines::new(decode(&mut input)?))?;
        Ok(Self { input, header })
    }

    /// What the file says of itself.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Reads the entries, rounding each to `T`.
    ///
    /// # Errors
    ///
    /// Fails with [`Parse`](crate::ErrorKind::Parse) if:
    ///
    /// - the file is complex and `T` is not, or a value is too large for `T`;
    /// - an entry is malformed or out of range, or there are fewer or more than the header says;
    /// - a file with a symmetry stores both (i, j) and (j, i), or a diagonal that it cannot have.
    ///
    /// Fails with [`Io`](crate::ErrorKind::Io) if the input fails, and with
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the entries do not fit.
    pub fn read<T: Scalar>(self) -> Result<Matrix<T>> {
        self.read_rows(0..usize::MAX)
    }

    /// As [`read`](Self::read), but keeps only the entries in these rows, as one rank of a
    /// [`DistributedMatrix`](crate::DistributedMatrix) needs. The shape and the indices stay those of the whole matrix.
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read), except that an entry which is stored twice is noticed only in these rows.
    pub fn read_rows<T: Scalar>(self, rows: Range<usize>) -> Result<Matrix<T>> {
        read_rows(self.input.rewind(), &rows)
    }
}

impl<R> fmt::Debug for Reader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

fn read_rows<T: Scalar>(input: impl Read, rows: &Range<usize>) -> Result<Matrix<T>> {
    let mut lines = Lines::new(decode(input)?);
    let (header, banner_line) = Header::read(&mut lines)?;
    if header.field == Field::Complex && !T::DTYPE.is_complex() {
        let why = "the file is complex; read it as `Complex<f32>` or `Complex<f64>`";
        return Err(malformed(banner_line, why));
    }
    let mut triplets = stored_entries(&mut lines, &header, rows)?;
    if header.symmetry != Symmetry::General {
        for index in 0..triplets.len() {
            let (row, col, value) = triplets[index];
            if row != col {
                push(&mut triplets, (col, row, header.symmetry.mirror(value)))?;
            }
        }
        triplets.retain(|(row, ..)| rows.contains(row));
        triplets.sort_unstable_by_key(position);
    }
    Ok(Matrix { header, triplets })
}

/// The entries that the file stores for these rows, sorted and summed. None mirrors another.
fn stored_entries<T: Scalar>(
    lines: &mut Lines<impl BufRead>,
    header: &Header,
    rows: &Range<usize>,
) -> Result<Vec<(usize, usize, T)>> {
    let (symmetry, promised) = (header.symmetry, header.entries);
    let mut triplets = Vec::new();
    // With their lines: the entries above the diagonal of a file that stores one triangle.
    let mut above = Vec::new();
    let mut next_in_array = (symmetry.first_row(0), 0);
    for done in 0..promised {
        if !lines.advance_to_data()? {
            let promised = counted(promised, "entry");
            let why = format_args!("the file ends after {done} of its {promised}");
            return Err(lines.error(why));
        }
        let (row, col, value) =
            entry(header, lines.data(), next_in_array).map_err(|why| lines.error(why))?;
        let is_mirrored = symmetry != Symmetry::General;
        if rows.contains(&row) || is_mirrored && rows.contains(&col) {
            push(&mut triplets, (row, col, value))?;
            if is_mirrored && row < col {
                push(&mut above, (row, col, lines.number()))?;
            }
        }
        next_in_array = match row + 1 < header.nrows {
            true => (row + 1, col),
            false => (symmetry.first_row(col + 1), col + 1),
        };
    }
    if lines.advance_to_data()? {
        let why = format_args!("there are more entries than the header's {promised}");
        return Err(lines.error(why));
    }
    sort_and_sum(&mut triplets);
    // Summing such a pair would silently double a matrix that was written out in full.
    for (row, col, line) in above {
        if find(&triplets, (col, row)).is_some() {
            let (i, j) = (row + 1, col + 1);
            let why = format_args!(
                "a {symmetry} file stores one triangle, but this has both ({i}, {j}) and \
                     ({j}, {i}); if it holds the whole matrix, change the header to `general`"
            );
            return Err(malformed(line, why));
        }
    }
    Ok(triplets)
}

/// Parses one line. If the file is an array, the value belongs at `next_in_array`.
fn entry<T: Scalar>(
    header: &Header,
    text: &[u8],
    next_in_array: (usize, usize),
) -> Result<(usize, usize, T), String> {
    let (count, what) = match (header.format, header.field) {
        (Format::Array, Field::Complex) => (2, "a real and an imaginary part"),
        (Format::Array, _) => (1, "one value"),
        (_, Field::Complex) => (4, "a row, a column, a real part and an imaginary part"),
        (_, Field::Pattern) => (2, "a row and a column"),
        (_, Field::Real | Field::Integer) => (3, "a row, a column and a value"),
    };
    let words = split(text, count, what)?;
    let (row, col, parts) = match header.format {
        Format::Array => (next_in_array.0, next_in_array.1, &words[..]),
        Format::Coordinate => (
            number::index(words[0], header.nrows, "row")?,
            number::index(words[1], header.ncols, "column")?,
            &words[2..],
        ),
    };
    let (re, im) = match header.field {
        Field::Real => (number::real::<T>(parts[0])?, 0.0),
        Field::Integer => (number::integer::<T>(parts[0])?, 0.0),
        Field::Complex => (number::real::<T>(parts[0])?, number::real::<T>(parts[1])?),
        Field::Pattern => (1.0, 0.0),
    };
    let value = T::from_re_im(re, im);
    if row == col {
        header.symmetry.check_diagonal(value)?;
    }
    Ok((row, col, value))
}
