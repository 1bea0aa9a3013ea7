//! Turns calls into launches, and finished launches into woken futures.
//!
//! | Folder | Job |
//! |---|---|
//! | `api` | What runs on the caller's thread: devices, handles, commands, traces and futures |
//! | `scheduler` | The thread that orders commands, groups them and gives them memory |
//! | `execute` | Launches, the reactor, and the threads that poll jobs |
//! | `channel` | What travels between those threads, and backpressure |
//! | `completion` | How outcomes reach futures, and when threads spin or sleep |
//! | `memory` | Pools, the memory limit and deferred drops |
//! | `sync` | Locks, forks and mutation testing |

mod api;
mod channel;
pub(crate) mod completion;
mod execute;
mod memory;
mod scheduler;
pub(crate) mod sync;

pub(crate) use api::call_group::{Member, OpenGroups};
pub(crate) use api::command::Command;
pub use api::device::{Device, Stats};
pub(crate) use api::handle::Handle;
pub use api::job::Job;
pub(crate) use api::job::detach;
pub use api::op::Op;
pub(crate) use api::open::off_thread;
pub use api::stream::Stream;
pub(crate) use api::trace;
pub(crate) use completion::block::{Payload, Waiter};
pub(crate) use execute::job_threads::{leave_caller, may_block, unblock};
pub(crate) use execute::own_queue::{OwnQueue, poll_until};
pub(crate) use memory::{Block, Deferred, DownloadBlock, HeapBlock, Memory, Reservation};
pub(crate) use sync::mutation::{Mechanism, is_disabled};
#[cfg(test)]
pub(crate) use sync::mutation::{is_any_disabled, run_without};
