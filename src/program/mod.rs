//! Programs: a user's whole function, traced once and then called as one operation.
//!
//! `runtime/api/trace.rs` records the closure, `ir/program` prepares it, and the back ends compile it. This
//! folder has the public types, and turns a call into commands: one if it is fused, and many if it is replayed.

mod arguments;
mod call;
mod compile;
mod factor_rules;
mod fused;
mod host_call;
mod iteration;
mod jacobian;
mod listing;
mod loops;
mod map;
mod partials;
mod public;
mod replay;
mod rules;
mod select;
mod signature;
mod tangents;
mod untyped;
mod values;

#[cfg(feature = "nalgebra-0_35")]
pub(crate) use arguments::{Given, Givens};
pub(crate) use iteration::Iteration;
pub(crate) use values::{Owned, parts_of, values_of};

pub use arguments::{Arguments, Batched, Single};
pub use host_call::HostCall;
pub use jacobian::jacobian;
pub use loops::{repeat, repeat_while, scan, scan_back};
pub use public::{Executor, Program};
pub use select::Branch;
pub use signature::{Arg, Signature};
pub use values::{IntoValues, Values};
