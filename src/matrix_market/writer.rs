//! Writes files.
//!
//! Invariant: the data is checked before the first byte is written, and what is written reads back
//! as the same matrix.

use std::borrow::Borrow;
use std::io::{self, BufWriter, Write};

use super::header::{Field, Format, Symmetry, check_form};
use super::matrix::{find, push, sort_and_sum};
use crate::{Error, ErrorKind, HostMatrix, Result, Scalar};

/// The field and the symmetry of a file to be written.
///
/// By default the field is real or complex, as the element type is, and there is no symmetry.
///
/// [`write_triplets`] has an example.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    field: Option<Field>,
    symmetry: Symmetry,
}

impl WriteOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the field. Every value must belong to it: for [`Field::Integer`] it must be a whole
    /// number that fits an `i64`, and for [`Field::Pattern`] it must be 1.
    #[must_use]
    pub fn with_field(mut self, field: Field) -> Self {
        self.field = Some(field);
        self
    }

    /// Sets the symmetry, so that only the lower triangle is written. Still pass the whole matrix,
    /// which must have that symmetry exactly.
    ///
    /// The format keeps `hermitian` for complex files, so any other is marked `symmetric`.
    #[must_use]
    pub fn with_symmetry(mut self, symmetry: Symmetry) -> Self {
        self.symmetry = symmetry;
        self
    }
}

/// Writes `matrix` in the array format, with the fewest digits that read back exactly.
///
/// The output is buffered and flushed here.
///
/// # Errors
///
/// Fails, having written nothing, with [`ErrorKind::Shape`] if a symmetry is asked of a matrix that
/// is not square, and with [`ErrorKind::InvalidInput`] if the values lack the field or the symmetry
/// of `options`, or the field is [`Field::Pattern`]. Fails with [`ErrorKind::Io`] if `output` does.
///
/// # Examples
///
/// ```
/// use linflow::HostMatrix;
/// use linflow::matrix_market::{WriteOptions, write_dense};
///
/// let x = HostMatrix::from_vec(2, 1, vec![0.1, -3e-20])?;
/// let mut file = Vec::new();
/// write_dense(&mut file, &x, WriteOptions::new())?;
/// assert_eq!(file, b"%%MatrixMarket matrix array real general\n2 1\n0.1\n-3e-20\n");
/// # Ok::<(), linflow::Error>(())
/// ```
pub fn write_dense<T: Scalar>(
    output: impl Write,
    matrix: &HostMatrix<T>,
    options: WriteOptions,
) -> Result<()> {
    let rows = matrix.nrows();
    let values = matrix.as_slice().iter().enumerate();
    let entries = values.map(|(k, &value)| (k % rows, k / rows, value));
    let form = Form::new::<T>(Format::Array, matrix.shape(), options)?;
    form.check(entries.clone(), |at| matrix[at])?;
    Ok(form.write(output, entries)?)
}

/// Writes 0-based `(row, column, value)` triplets in the coordinate format, with the fewest digits
/// that read back exactly.
///
/// The triplets may come in any order. Duplicates are summed, and zeros are kept wherever the
/// symmetry stores entries. The output is buffered and flushed here.
///
/// # Errors
///
/// Fails, having written nothing, with [`ErrorKind::Shape`] if a triplet is outside the matrix or
/// a symmetry is asked of a matrix that is not square, with [`ErrorKind::InvalidInput`] if the values
/// lack the field or the symmetry of `options`, and with [`ErrorKind::OutOfMemory`] if there is no
/// room to collect the triplets. Fails with [`ErrorKind::Io`] if `output` does.
///
/// # Examples
///
/// ```
/// use linflow::matrix_market::{Field, Symmetry, WriteOptions, write_triplets};
///
/// let options = WriteOptions::new().with_field(Field::Integer).with_symmetry(Symmetry::Symmetric);
/// let mut file = Vec::new();
/// write_triplets(&mut file, 2, 2, [(0, 1, 7.0), (1, 0, 7.0)], options)?;
/// assert_eq!(file, b"%%MatrixMarket matrix coordinate integer symmetric\n2 2 1\n2 1 7\n");
/// # Ok::<(), linflow::Error>(())
/// ```
pub fn write_triplets<T: Scalar>(
    output: impl Write,
    rows: usize,
    cols: usize,
    triplets: impl IntoIterator<Item = impl Borrow<(usize, usize, T)>>,
    options: WriteOptions,
) -> Result<()> {
    let form = Form::new::<T>(Format::Coordinate, (rows, cols), options)?;
    let mut sorted = Vec::new();
    for triplet in triplets {
        let (row, col, value) = *triplet.borrow();
        if row >= rows || col >= cols {
            let message = format!("entry ({row}, {col}) is outside a {rows}×{cols} matrix");
            return Err(Error::new(ErrorKind::Shape, message));
        }
        push(&mut sorted, (row, col, value))?;
    }
    sort_and_sum(&mut sorted);
    let entries = sorted.iter().copied();
    form.check(entries.clone(), |at| find(&sorted, at).unwrap_or(T::ZERO))?;
    Ok(form.write(output, entries)?)
}

/// A header that makes sense, less its count of entries.
struct Form {
    format: Format,
    field: Field,
    symmetry: Symmetry,
    shape: (usize, usize),
}

impl Form {
    fn new<T: Scalar>(
        format: Format,
        shape: (usize, usize),
        options: WriteOptions,
    ) -> Result<Self> {
        let field = options.field.unwrap_or(match T::DTYPE.is_complex() {
            true => Field::Complex,
            false => Field::Real,
        });
        let symmetry = match options.symmetry {
            Symmetry::Hermitian if field != Field::Complex => Symmetry::Symmetric,
            symmetry => symmetry,
        };
        check_form(format, field, symmetry).map_err(Error::invalid)?;
        symmetry
            .check_shape(shape.0, shape.1)
            .map_err(|why| Error::new(ErrorKind::Shape, why))?;
        Ok(Self {
            format,
            field,
            symmetry,
            shape,
        })
    }

    /// Checks that the file can hold `entries`. `value_at` looks up any position.
    fn check<T: Scalar>(
        &self,
        entries: impl Iterator<Item = (usize, usize, T)>,
        value_at: impl Fn((usize, usize)) -> T,
    ) -> Result<()> {
        let (field, symmetry) = (self.field, self.symmetry);
        for (row, col, value) in entries {
            let refuse = |why: String| {
                let message = format!("entry ({row}, {col}): {why}");
                Error::invalid(message)
            };
            if !belongs(value, field) {
                return Err(refuse(format!("the field `{field}` cannot hold {value}")));
            }
            if row == col {
                symmetry.check_diagonal(value).map_err(refuse)?;
            } else if symmetry != Symmetry::General {
                let opposite = value_at((col, row));
                if !same(symmetry.mirror(value), opposite) {
                    return Err(refuse(format!(
                        "it is {value} and ({col}, {row}) is {opposite}, \
                         so the matrix is not {symmetry}"
                    )));
                }
            }
        }
        Ok(())
    }

    fn write<T: Scalar>(
        &self,
        output: impl Write,
        entries: impl Iterator<Item = (usize, usize, T)> + Clone,
    ) -> io::Result<()> {
        let Self {
            format,
            field,
            symmetry,
            shape: (rows, cols),
        } = *self;
        let stored = entries.filter(|&(row, col, _)| row >= symmetry.first_row(col));
        let mut out = BufWriter::new(output);
        writeln!(out, "%%MatrixMarket matrix {format} {field} {symmetry}")?;
        match format {
            Format::Coordinate => writeln!(out, "{rows} {cols} {}", stored.clone().count())?,
            Format::Array => writeln!(out, "{rows} {cols}")?,
        }
        // In the precision of `T`, `Debug` is exact and short, with an exponent where one helps.
        let narrow = |x| T::Real::from_re_im(x, 0.0);
        for (row, col, value) in stored {
            if format == Format::Coordinate {
                let gap = if field == Field::Pattern { "" } else { " " };
                write!(out, "{} {}{gap}", row + 1, col + 1)?;
            }
            let (re, im) = value.re_im();
            match field {
                Field::Real => writeln!(out, "{:?}", narrow(re))?,
                Field::Integer => writeln!(out, "{}", re as i64)?,
                Field::Complex => writeln!(out, "{:?} {:?}", narrow(re), narrow(im))?,
                Field::Pattern => writeln!(out)?,
            }
        }
        out.flush()
    }
}

fn belongs<T: Scalar>(value: T, field: Field) -> bool {
    const I64: std::ops::Range<f64> = i64::MIN as f64..-(i64::MIN as f64);
    let (re, im) = value.re_im();
    match field {
        Field::Real => im == 0.0,
        Field::Integer => im == 0.0 && re.fract() == 0.0 && I64.contains(&re),
        Field::Complex => true,
        Field::Pattern => value == T::ONE,
    }
}

/// Equality in which a NaN matches a NaN.
fn same<T: Scalar>(a: T, b: T) -> bool {
    let same = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
    let (a, b) = (a.re_im(), b.re_im());
    same(a.0, b.0) && same(a.1, b.1)
}
