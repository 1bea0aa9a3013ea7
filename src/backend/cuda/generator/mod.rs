//! Writes the CUDA source of a program: a call of one of the templates in `device_code/program` for each step.
//! `formula.rs` does the like for a function of the elements of a large matrix, and `script.rs` for a script.
//!
//! The source holds only shapes, offsets and the names of our own functions. Numbers and captured matrices reach
//! the kernel as data, so programs that differ only in those share it.

mod formula;
mod geometry;
mod layout;
mod registers;
mod script;
mod source;
mod steps;
mod sweep;
mod tiles;

pub(crate) use formula::formula_source;
pub(crate) use geometry::{Geometry, Target};
pub(crate) use script::ScriptKernel;
pub(crate) use source::generate;
pub(crate) use sweep::Word;
