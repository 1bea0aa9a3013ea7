//! Runs many small problems at once, one in each SIMD lane.
//!
//! An interpreter runs a program's steps on *interleaved* memory, where each real number of one problem's
//! memory has become a vector with that number for every lane. The common steps have vector code. Any other,
//! and any lane whose numbers need care, goes through the ordinary routine for one problem. So the rules for
//! failures are stated once.

mod apply;
mod columns;
mod elementwise;
mod executable;
mod factor;
mod machine;
mod matrix;
mod product;
mod steps;
mod transfer;
mod transpose;
mod vector;

pub(super) use executable::{Executable, compile};
pub(super) use machine::{Workspace, run, width};
