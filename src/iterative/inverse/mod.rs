//! The preconditioners, once they are set up. Each writes M⁻¹ as steps of a script.

mod aggregates;
mod boundary;
mod coarsening;
mod incomplete;
pub(super) mod jacobi;
mod kinds;
mod modes;
mod multigrid;
mod relaxation;
mod tentative;

pub(super) use incomplete::Incomplete;
pub(super) use kinds::{InnerSolver, Inverse};
pub use modes::rigid_body_modes;
pub(super) use multigrid::Multigrid;
pub(super) use relaxation::Relaxation;
