//! Iterative solvers, for linear systems and for eigenproblems.
//!
//! A solve is a [`Job`](crate::Job) that runs *cycles*. Each starts from the true residual, iterates
//! until its own recurrence says to stop, and computes the true errors again (`system`). `rule` judges
//! those for all methods, and `driver` decides whether to go on, and in which `stage` of scaling. `solve` runs
//! that, and then the checks for what `heavy_rows` may hide.
//!
//! A cycle (`general`) is a [script](crate::ir::script). One of the `methods` writes it, with the steps of the
//! preconditioner, from `inverse`, among its own. It runs on the device in slices, and pauses for the host only where
//! that must apply a user's operator (`writer`). Conjugate gradients with Jacobi's preconditioners have kernels of
//! their own, which keep the system on the chip (`tuned`).
//!
//! Over ranks, all of this runs on each rank's part of the vectors. Whatever decides the next step is one of the
//! `sums`, or the whole matrix's shape, so all ranks take the same steps.

mod balance;
mod columns;
mod cycle;
mod driver;
mod eigen;
mod general;
mod heavy_rows;
mod inverse;
mod invert;
mod method;
mod methods;
mod operator;
mod preconditioner;
mod progress;
mod rounding;
mod rule;
mod scales;
mod setup;
mod solution;
mod solve;
mod solver;
mod stage;
mod sums;
mod system;
mod tuned;
mod vectors;
mod writer;

pub use eigen::{EigenSolving, Eigenpairs, Eigenproblem};
pub use inverse::rigid_body_modes;
pub use method::Method;
pub use operator::LinearOperator;
pub use preconditioner::{Preconditioner, SolverPart};
pub use progress::{Level, Progress, Step};
pub use solution::{Solution, Solving, StopReason};
pub use solver::Iterative;
