//! The banner and the size line, and what they mean.

use std::fmt::{self, Display};
use std::io::BufRead;

use super::lines::{Lines, Quoted, is_comment, malformed, split, uncommented, words};
use super::number;
use crate::{Result, Scalar};

/// How a file lays out its entries. It displays as the header's word.
///
/// [`Reader`](super::reader::Reader) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Sparse: a row, a column and a value on each line.
    Coordinate,
    /// Dense: a value on each line, column after column.
    Array,
}

/// The kind of a file's values. It displays as the header's word.
///
/// [`write_triplets`](super::writer::write_triplets) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Field {
    /// Real numbers.
    Real,
    /// Whole numbers.
    Integer,
    /// A real and an imaginary part.
    Complex,
    /// Positions with no values. Each entry counts as 1.
    Pattern,
}

/// The symmetry that lets a file store one triangle. It displays as the header's word.
///
/// [`write_triplets`](super::writer::write_triplets) has an example.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Symmetry {
    /// None: the file stores every entry.
    #[default]
    General,
    /// A = Aᵀ.
    Symmetric,
    /// A = −Aᵀ. The diagonal is zero, and is not stored.
    SkewSymmetric,
    /// A = Aᴴ. The diagonal is real.
    Hermitian,
}

/// What a file says of itself before its entries.
///
/// The sizes are the file's claims, and may be huge: check them before allocating by them.
///
/// [`Reader`](super::reader::Reader) has an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The layout of the entries.
    pub format: Format,
    /// The kind of the values.
    pub field: Field,
    /// The symmetry.
    pub symmetry: Symmetry,
    /// The number of rows.
    pub nrows: usize,
    /// The number of columns.
    pub ncols: usize,
    /// The number of entries in the file, before any are mirrored or summed.
    pub entries: usize,
}

/// Gives an enum its words: the standard one, and then any others that programs write.
macro_rules! keywords {
    ($type:ident, $what:literal, $($variant:ident = $word:literal $(| $alias:literal)*),+) => {
        impl $type {
            fn parse(word: &[u8]) -> Result<Self, String> {
                match std::str::from_utf8(&word.to_ascii_lowercase()) {
                    $(Ok($word $(| $alias)*) => Ok(Self::$variant),)+
                    _ => {
                        let known = [$($word),+].join(", ");
                        Err(format!("the {} {} is not one of: {known}", $what, Quoted(word)))
                    }
                }
            }
        }

        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

keywords!(Format, "format", Coordinate = "coordinate", Array = "array");
keywords!(
    Field,
    "field",
    Real = "real" | "double",
    Integer = "integer" | "unsigned-integer",
    Complex = "complex",
    Pattern = "pattern"
);
keywords!(
    Symmetry,
    "symmetry",
    General = "general",
    Symmetric = "symmetric",
    SkewSymmetric = "skew-symmetric",
    Hermitian = "hermitian"
);

impl Symmetry {
    /// The value at (j, i), given the one at (i, j).
    pub(super) fn mirror<T: Scalar>(self, value: T) -> T {
        match self {
            Self::General | Self::Symmetric => value,
            Self::SkewSymmetric => -value,
            Self::Hermitian => {
                let (re, im) = value.re_im();
                T::from_re_im(re, -im)
            }
        }
    }

    /// Checks a value on the diagonal.
    pub(super) fn check_diagonal<T: Scalar>(self, value: T) -> Result<(), String> {
        let needed = match self {
            Self::SkewSymmetric if value != T::ZERO => "zero",
            Self::Hermitian if value.re_im().1 != 0.0 => "real",
            _ => return Ok(()),
        };
        Err(format!(
            "the diagonal of a {self} matrix must be {needed}, but holds {value}"
        ))
    }

    /// The first row of column `col` that a file stores.
    pub(super) fn first_row(self, col: usize) -> usize {
        match self {
            Self::General => 0,
            Self::Symmetric | Self::Hermitian => col,
            Self::SkewSymmetric => col.saturating_add(1),
        }
    }

    pub(super) fn check_shape(self, rows: usize, cols: usize) -> Result<(), String> {
        if self == Self::General || rows == cols {
            return Ok(());
        }
        Err(format!("a {self} matrix must be square, not {rows}×{cols}"))
    }
}

/// Refuses the combinations that have no meaning.
pub(super) fn check_form(format: Format, field: Field, symmetry: Symmetry) -> Result<(), String> {
    match (format, field, symmetry) {
        (Format::Array, Field::Pattern, _) => Err("an array cannot be a pattern".into()),
        (_, Field::Pattern, Symmetry::SkewSymmetric) => {
            Err("a pattern cannot be skew-symmetric".into())
        }
        _ => Ok(()),
    }
}

const BANNER: &str = "a header such as `%%MatrixMarket matrix coordinate real general`";

/// The most lines of other text above the banner, so that a large file of another kind fails quickly.
const TITLE_LINES: usize = 100;

impl Header {
    /// Reads up to the end of the size line. Also gives the number of the banner's line.
    pub(super) fn read(lines: &mut Lines<impl BufRead>) -> Result<(Self, usize)> {
        let (format, field, symmetry) = find_banner(lines)?;
        let banner_line = lines.number();
        if !lines.advance_to_data()? {
            return Err(lines.error("the file ends before its size line"));
        }
        let (nrows, ncols, entries) =
            sizes(lines.data(), format, symmetry).map_err(|why| lines.error(why))?;
        let header = Self {
            format,
            field,
            symmetry,
            nrows,
            ncols,
            entries,
        };
        Ok((header, banner_line))
    }
}

/// Reads up to the banner, past any title.
fn find_banner(lines: &mut Lines<impl BufRead>) -> Result<(Format, Field, Symmetry)> {
    let (mut titles, mut first_title) = (0, None);
    while titles <= TITLE_LINES && lines.advance()? {
        let text = lines.text();
        if let Some(form) = banner(text).map_err(|why| lines.error(why))? {
            return Ok(form);
        } else if text.get(257..262) == Some(b"ustar") {
            return Err(lines.error("the file is a tar archive; extract the matrix from it"));
        } else if text.contains(&0) {
            return Err(lines.error("the file is not text, or is UTF-16 with no byte order mark"));
        } else if !text.trim_ascii().is_empty() && !is_comment(text) {
            titles += 1;
            first_title.get_or_insert_with(|| (lines.number(), Quoted(text).to_string()));
        }
    }
    Err(match first_title {
        Some((line, text)) => malformed(line, format_args!("expected {BANNER}, but found {text}")),
        None => lines.error(format_args!("the file ends without {BANNER}")),
    })
}

/// Parses the banner, or gives `None` for any other line.
fn banner(text: &[u8]) -> Result<Option<(Format, Field, Symmetry)>, String> {
    let text = text.trim_ascii_start();
    let tag = words(text).next().unwrap_or_default();
    let tags = ["%%MatrixMarket", "%MatrixMarket"];
    if !tags.iter().any(|t| tag.eq_ignore_ascii_case(t.as_bytes())) {
        return Ok(None);
    }
    let what = "`matrix`, a format, a field and a symmetry after `%%MatrixMarket`";
    let [object, format, field, symmetry] = split(uncommented(&text[tag.len()..]), 4, what)?;
    if !object.eq_ignore_ascii_case(b"matrix") {
        return Err(format!("expected `matrix`, but found {}", Quoted(object)));
    }
    let (format, field) = (Format::parse(format)?, Field::parse(field)?);
    let symmetry = Symmetry::parse(symmetry)?;
    check_form(format, field, symmetry)?;
    Ok(Some((format, field, symmetry)))
}

/// Parses the size line into the rows, the columns and the entries to come.
fn sizes(text: &[u8], format: Format, symmetry: Symmetry) -> Result<(usize, usize, usize), String> {
    let [rows, cols, entries, _] = match format {
        Format::Coordinate => split(text, 3, "the numbers of rows, columns and entries")?,
        Format::Array => split(text, 2, "the numbers of rows and columns")?,
    };
    let rows = number::count(rows, "number of rows")?;
    let cols = number::count(cols, "number of columns")?;
    symmetry.check_shape(rows, cols)?;
    if format == Format::Coordinate {
        return Ok((rows, cols, number::count(entries, "number of entries")?));
    }
    let all = rows.checked_mul(cols);
    let all = all.ok_or_else(|| format!("a {rows}×{cols} array is too large to address"))?;
    let entries = match symmetry {
        Symmetry::General => all,
        Symmetry::Symmetric | Symmetry::Hermitian => (all - rows) / 2 + rows,
        Symmetry::SkewSymmetric => (all - rows) / 2,
    };
    Ok((rows, cols, entries))
}
