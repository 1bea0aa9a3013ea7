//! Tests of communicators and distributed solves, on real processes.
//!
//! Each runs on one CPU rank in this process. With a GPU, and `NCCL_SOCKET_IFNAME=lo`, it runs itself again as 1, 2 and
//! 4 NCCL ranks that share the card. Without a GPU, and with the feature `mpi`, it does so as 1 to 4 ranks under
//! `mpirun`.

mod collectives;
#[cfg(feature = "mpi")]
mod example;
mod failures;
mod launch;
mod solves;
mod systems;
