//! Fuses consecutive small vector and scalar calls into one launch, which is a chain.
//!
//! Invariant: a call gives the same bits in a chain as alone, since timing decides which it gets.

mod program;
mod run;
mod step;

pub(super) use run::{dtype, run, suits, takes};
pub(super) use step::LONGEST;
