//! Sparse direct solvers, as procedures that share a factorization.
//!
//! A `solver` writes the matrix out with both triangles, scales its rows and columns by powers of two,
//! and factors it, perhaps inexactly. `fallback` tries solvers until one passes a probe, `refine`
//! decides when a solution is good enough, `condition` when the matrix is singular, and `symmetry`
//! whether it is self-adjoint. They serve faer and cuDSS alike.
//!
//! Invariant: the scheduler orders a factorization's procedures, through a buffer that factoring
//! writes and solving reads. So no solve meets factors that failed, or those of other values.

mod bordered;
mod condition;
mod errors;
mod factorization;
mod factors;
mod fallback;
mod footprint;
mod form;
#[cfg(feature = "cuda")]
mod gpu;
mod host;
mod processor;
mod refine;
mod solver;
mod symmetry;
mod whole;

pub(crate) use factorization::{Factorization, HostPattern, Task, TaskKind};
pub use form::SparseEngine;
pub(crate) use form::{Decomposition, Form};
