//! What a launch has to work with: the context, its streams, and the group of calls.

pub(super) mod allocator;
pub(crate) mod context;
mod cooperative;
pub(super) mod copiers;
pub(super) mod group;
pub(super) mod primary;
mod residency;
pub(super) mod side_streams;
pub(super) mod streams;

pub(crate) use context::Context;
pub(crate) use group::Group;
