//! Writes [scripts](crate::ir::script) over matrices, and runs them.

mod arithmetic;
mod builder;
mod joining;
mod messages;
mod run;
mod schedule;

pub(crate) use arithmetic::Arithmetic;
pub(crate) use builder::Builder;
pub(crate) use run::{Run, SLICE, State};
pub(crate) use schedule::Schedule;
