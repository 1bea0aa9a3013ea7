//! Nonlinear least squares, written on programs, `jacobian` and `select`.

mod marquardt;
mod options;
mod outcome;
mod public;

pub use options::{FitOptions, Loss};
pub use outcome::{BatchFitted, FitStop, Fitted};
pub use public::{Fit, FitCall, Residuals};
