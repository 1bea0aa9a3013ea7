//! Iterative solvers.
//!
//! A solve is a [`Job`](crate::Job) that runs *cycles*. Each starts from the true residual, iterates
//! until its own recurrence says to stop, and computes the true errors again (`system`). `rule` judges
//! those for all methods, and `driver` decides whether to go on, and in which `stage` of scaling. A
//! cycle is either the back end's own conjugate gradients (`tuned`), or a method that is written over the
//! public operations (`general`).

mod bicgstab;
mod cg;
mod cycle;
mod driver;
mod general;
mod gmres;
mod lsqr;
mod method;
mod operator;
mod preconditioner;
mod progress;
mod rounding;
mod rule;
mod scales;
mod solution;
mod solver;
mod stage;
mod system;
mod tuned;
mod vectors;

pub use method::Method;
pub use operator::LinearOperator;
pub use preconditioner::Preconditioner;
pub use progress::{Progress, Step};
pub use solution::{Solution, Solving, StopReason};
pub use solver::Iterative;
