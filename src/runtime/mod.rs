//! Turns calls into launches, and finished launches into woken futures. It knows no linear algebra.
//!
//! | Thread | Modules, in the order that a command meets them |
//! |---|---|
//! | The caller's | `command`, `intake` |
//! | The scheduler | `admission` (with `ledger` and `graph`), `placement`, `binder`, `grouping` |
//! | The scheduler or a lane | `launcher` |
//! | The reactor | `reactor`, `board` |
//! | The scheduler | `landing` |

mod admission;
mod backlog;
mod binder;
mod board;
mod budget;
mod cache;
mod command;
mod device;
mod flight;
mod forecast;
mod gate;
mod graph;
mod grouping;
mod handle;
#[cfg(test)]
mod handshakes;
mod ids;
mod intake;
mod job;
mod job_threads;
mod landing;
mod launcher;
mod ledger;
mod mailbox;
mod memory;
mod op;
mod placement;
mod precision;
mod process;
mod reactor;
mod record;
mod relay;
mod run_ahead;
mod safeguard;
mod scheduler;
mod selection;
mod shared;
mod stream;
mod sync;
mod trace;
mod turn;

pub(crate) use board::{Payload, Waiter};
pub(crate) use command::Command;
pub use device::{Device, Stats};
pub(crate) use gate::Gate;
pub(crate) use handle::Handle;
pub use job::Job;
pub(crate) use job::detach;
pub(crate) use job_threads::{leave_caller, may_block, unblock};
pub(crate) use memory::{Deferred, HeapBlock, Lease, Memory, Registration, Sheet};
pub use op::Op;
pub(crate) use safeguard::{Safeguard, omits};
#[cfg(test)]
pub(crate) use safeguard::{omits_any, run_without};
pub use stream::Stream;

/// How many lanes run long work side by side.
const LANES: usize = 8;
/// The queue of short work. The lanes' queues follow it.
const URGENT: usize = 0;
const QUEUES: usize = 1 + LANES;
