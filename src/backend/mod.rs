//! The devices that run calls, and the traits that they implement.

// Some of what a call carries matters only to a GPU.
#![cfg_attr(not(feature = "cuda"), allow(dead_code))]

pub(crate) mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
pub(crate) mod interface;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
pub(crate) mod open;
pub(crate) mod procedure;
pub(crate) mod sparse_direct;
