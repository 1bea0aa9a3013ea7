//! The scheduler: one thread that owns the dependency graph and the buffers.
//!
//! `main_loop` takes each command through `admit`, `place`, `allocate` and `group`, and at its end `retire`.

mod admit;
mod allocate;
mod buffer_table;
mod download;
mod graph;
mod group;
mod hazards;
mod main_loop;
mod place;
mod record;
mod retire;
mod run_ahead;
mod slots;
mod table;

pub(super) use main_loop::run;
