//! The types that every layer shares: errors, scalars, and matrices on the host.

pub(crate) mod call_site;
pub(crate) mod error;
pub(crate) mod host_matrix;
pub(crate) mod host_memory;
pub(crate) mod host_sparse;
pub(crate) mod locks;
pub(crate) mod lru;
pub(crate) mod scalar;
