//! Communicators: one process's part in work that spans many.
//!
//! Each has a thread of its own (`worker`), which serves requests in the order of their calls, and is the only user of
//! its `link` to the other ranks. So a wait for another rank holds up no lane, and no request is skipped or regrouped.
//!
//! Invariant: every request begins with an *agreement*, a gather of one size in which each rank says what it is about
//! to do, or why it cannot. Data moves only if all say the same. So a failure, a cancellation or a mismatch leaves the
//! ranks in step.
//!
//! A job that communicates, such as a solve, takes one place in that order as a `session`, and makes its requests
//! within that.

mod collectives;
mod communicator;
mod failure;
mod group;
mod link;
mod lists;
mod operands;
mod session;
mod start;
mod worker;

pub(crate) use collectives::Part;
pub use collectives::Shareable;
pub use communicator::Communicator;
pub(crate) use group::Ranks;
pub(crate) use link::Link;
pub use link::Traffic;
pub(crate) use lists::{Lists, in_a_row};
pub(crate) use operands::Operands;
pub use start::CommunicatorId;
