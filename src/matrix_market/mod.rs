//! Reads and writes Matrix Market (`.mtx`) files.
//!
//! [`read`] takes either [`Format`], with any [`Field`] and [`Symmetry`], and gives the whole
//! matrix as 0-based triplets. [`Reader`] shows the [`Header`] first, so that a program can choose
//! the element type. [`write_dense`] and [`write_triplets`] write files that read back exactly.
//!
//! These functions block as their reader or writer does. A file to be read may be compressed with
//! gzip or bzip2, and may be UTF-16 with a byte order mark.
//!
//! # Examples
//!
//! ```
//! use linflow::matrix_market::{self, WriteOptions};
//!
//! let file = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 4\n2 1 0.5\n";
//! let a = matrix_market::read::<f64>(file.as_bytes())?;
//! assert_eq!(a.triplets(), [(0, 0, 4.0), (0, 1, 0.5), (1, 0, 0.5)]);
//!
//! let mut copy = Vec::new();
//! matrix_market::write_dense(&mut copy, &a.to_dense()?, WriteOptions::new())?;
//! assert!(copy.ends_with(b"2 2\n4.0\n0.5\n0.5\n0.0\n"));
//! # Ok::<(), linflow::Error>(())
//! ```

mod header;
mod lines;
mod matrix;
mod number;
mod reader;
mod text;
mod writer;

pub use header::{Field, Format, Header, Symmetry};
pub use matrix::Matrix;
pub use reader::{Reader, read};
pub use writer::{WriteOptions, write_dense, write_triplets};
