//! The way from a finished command to its future, and the policy of spinning and waking.

pub(super) mod block;
pub(crate) mod policy;
pub(super) mod spin_permit;
