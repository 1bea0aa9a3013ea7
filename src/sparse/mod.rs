//! Sparse matrices on a device. Their values are dense columns, and their patterns columns of integers.

mod algebra;
mod direct;
mod dirichlet;
mod entries;
mod kept;
mod matrix;
mod operators;
pub(crate) mod script;
mod structure;
mod symbolic;
mod triangular;
mod values;

pub use direct::{SparseLdlt, SparseLlt, SparseLu};
pub use dirichlet::Dirichlet;
pub use matrix::SparseMatrix;
pub use operators::ScaledSparse;
pub(crate) use script::Schedule;
pub(crate) use structure::{Structure, on_host};
pub(crate) use symbolic::value_of;
pub use triangular::SparseTriangular;
