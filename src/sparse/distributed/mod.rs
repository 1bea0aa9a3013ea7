//! Sparse matrices whose rows are spread over ranks.
//!
//! A rank's rows are a *local* part, in its own columns, and a *remote* one, whose columns are *ghosts*: elements of
//! other ranks' parts of a vector. The device works on the local part as on any matrix. In a set-up the host renumbers
//! the remote one, as triplets with global indices, which is little work wherever the rows are well dealt out.

mod halo;
mod matrix;
mod partition;
mod row_block;
mod triplets;

pub(crate) use halo::Halo;
pub(crate) use matrix::Rows;
pub use matrix::{DistributedMatrix, SparseOperand};
pub(crate) use partition::Partition;
pub(crate) use row_block::{RowBlock, mirror};
pub(crate) use triplets::{Numbering, Triplet, download, upload};
