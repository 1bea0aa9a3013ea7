//! Sparse matrices on a device. Their values are dense columns, and their patterns columns of integers.

mod algebra;
mod direct;
mod dirichlet;
pub(crate) mod distributed;
mod entries;
mod host_work;
mod kept;
mod matrix;
mod operators;
pub(crate) mod script;
mod structure;
mod substitution;
mod symbolic;
mod triangular;
mod values;

pub use direct::{SparseLdlt, SparseLlt, SparseLu};
pub use dirichlet::Dirichlet;
pub use distributed::{DistributedMatrix, SparseOperand};
pub(crate) use host_work::on_host;
pub use matrix::SparseMatrix;
pub use operators::ScaledSparse;
pub(crate) use script::Schedule;
pub(crate) use structure::Structure;
pub(crate) use substitution::{Analysis, Substitution};
pub(crate) use symbolic::value_of;
pub use triangular::SparseTriangular;
