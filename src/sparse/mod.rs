//! Sparse matrices on a device. Their values are dense columns, and their patterns are worked out
//! on the host.

mod algebra;
mod direct;
mod kept;
mod matrix;
mod operators;
mod structure;
mod values;

pub use direct::{SparseLdlt, SparseLlt, SparseLu};
pub use matrix::SparseMatrix;
pub use operators::ScaledSparse;
