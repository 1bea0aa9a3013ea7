//! The sparse direct solvers.

mod factor;
mod solvers;

pub use solvers::{SparseLdlt, SparseLlt, SparseLu};
