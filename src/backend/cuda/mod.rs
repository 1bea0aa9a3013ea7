//! The CUDA back end. All calls of NVIDIA's driver and libraries are in this folder.
//!
//! Each layer imports only those below it. `ops` chooses what runs a call, `vendor` runs it with NVIDIA's
//! libraries, and `launch` has the context and its streams. `generator` writes the kernels of programs.
//! `kernels` lists and loads the sources in `device_code`, `bindings` declares the libraries, and `driver` loads them.

mod backend;
mod bindings;
pub(crate) mod driver;
pub(crate) mod generator;
pub(crate) mod kernels;
pub(super) mod launch;
mod ops;
mod queue;
mod user;
pub(super) mod vendor;

pub(crate) use backend::{gpu_count, open};
pub(crate) use driver::exit::guard_exit_from_this_thread;
pub(crate) use launch::group::Group;
pub(crate) use user::Modules;
