//! Locks, atomics, the detection of forks, thread-local flags, and the switches for mutation tests.

pub(crate) mod in_job;
pub(crate) mod in_trace;
pub(super) mod mutation;
pub(crate) mod primitives;
pub(crate) mod process;
