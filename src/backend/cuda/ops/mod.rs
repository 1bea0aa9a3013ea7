//! Chooses what runs a call, and runs it. Each family of operations has a module, with a `route`
//! and a `run`.
//!
//! docs/performance.md has the measurements behind the thresholds.

mod batch;
mod cg;
mod chain;
mod dispatch;
mod elementwise;
mod entries;
mod fft;
mod formula;
mod fusion;
mod product;
mod program;
mod qr;
mod reduce;
mod refusals;
mod route;
mod script;
mod solvers;
mod sparse;
mod svd;
mod symbolic;
mod transfer;

pub(super) use dispatch::plan;
pub(super) use fusion::{fuses, run_fused};
pub(super) use program::compile;
pub(super) use refusals::launch;
