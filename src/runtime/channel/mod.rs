//! What travels from callers to the scheduler, and the bound on how much may.

pub(super) mod backpressure;
pub(super) mod mailbox;
pub(super) mod profiling;
pub(super) mod submission;
