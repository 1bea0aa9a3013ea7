//! What a launch has to work with: the context, its streams, and the group of calls.

pub(super) mod allocator;
mod clusters;
pub(crate) mod context;
mod cooperative;
pub(super) mod group;
mod refusals;
pub(super) mod side_streams;
