//! A few eigenpairs of a large self-adjoint matrix, or of a pair of them.

mod basis;
mod dense;
mod lobpcg;
mod pairs;
mod pencil;
mod problem;

pub use pairs::{EigenSolving, Eigenpairs};
pub use problem::Eigenproblem;
