//! What runs on the caller's thread: devices, handles, commands, and the futures that they give.

pub(super) mod call_group;
pub(super) mod command;
mod current_stream;
mod describe;
pub(super) mod device;
mod fork;
mod gate;
pub(super) mod handle;
pub(super) mod job;
mod limits;
pub(super) mod op;
pub(super) mod open;
mod precision;
pub(super) mod stream;
pub(crate) mod trace;
