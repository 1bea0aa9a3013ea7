//! The launch of work on a queue, and the reactor that waits for its end.

mod forecast;
pub(super) mod in_flight;
mod job_queue;
pub(super) mod job_threads;
pub(super) mod launcher;
pub(super) mod own_queue;
pub(super) mod reactor;
pub(super) mod shared;
