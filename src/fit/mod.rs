//! Nonlinear least squares, written on programs, `jacobian` and `select`.

mod bounds;
mod ending;
mod marquardt;
mod options;
mod outcome;
mod public;
mod state;
mod step;

pub use options::{FitOptions, Loss};
pub use outcome::{BatchFitted, FitStop, Fitted};
pub use public::{Fit, FitCall, Residuals};
