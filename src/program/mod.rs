//! Programs: a user's whole function, traced once and then called as one operation.
//!
//! `runtime/api/trace.rs` records the closure, `ir/program` prepares it, and the back ends compile it. This
//! folder has the public types, and turns a call into commands: one if it is fused, and many if it is replayed.

mod arguments;
mod compile;
mod fused;
mod host_call;
mod listing;
mod loops;
mod public;
mod replay;
mod signature;
mod untyped;
mod values;

pub use arguments::{Arguments, Batched, Single};
pub use host_call::HostCall;
pub use loops::{repeat, scan, scan_back};
pub use public::{Executor, Program};
pub use signature::{Arg, Signature};
pub use values::{IntoValues, Values};
