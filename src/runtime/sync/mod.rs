//! What the exchanges between threads are built from.

pub(crate) mod in_job;
pub(crate) mod in_trace;
pub(super) mod mutation;
pub(crate) mod primitives;
pub(crate) mod process;
