//! What large sparse systems need: assembly, preconditioners, and eigenpairs.

mod assembly;
mod eigenpairs;
mod examples;
mod incomplete;
mod methods;
mod multigrid;
mod patterns;
pub mod problems;
