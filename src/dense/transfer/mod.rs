//! Moves of matrices between the host and a device, and between kinds of memory.

pub(super) mod download;
pub(super) mod guard;
pub(super) mod integers;
mod lent;
mod pinning;
mod reuse;
pub(super) mod storage;
mod upload;
