//! Async linear algebra on the GPU: write one small problem at a time, and get the speed of a
//! hand-batched library.
//!
//! Every operation starts at its call and returns a future. A scheduler groups whatever is
//! waiting into a few launches. Without a GPU the same program runs on the CPU.
//!
//! **If you are new to linflow, start with the [manual].** Its first pages are [First steps](manual::p01_guide) and
//! [Programs](manual::p02_programs).
//!
//! ```
//! use futures::future::join_all;
//! use linflow::{Device, DeviceMatrix, Llt, Side};
//!
//! #[tokio::main]
//! async fn main() -> linflow::Result<()> {
//!     let device = Device::auto().await?;
//!     let solves = (1..=64).map(|k| {
//!         let k = f64::from(k);
//!         let a = DeviceMatrix::from_fn(&device, 16, 16, |i, j| if i == j { 16.0 + k } else { 1.0 });
//!         let b = DeviceMatrix::from_fn(&device, 16, 1, |_, _| 31.0 + k);
//!         Llt::compute(&a, Side::Lower).solve(&b).to_host()
//!     });
//!     for x in join_all(solves).await {
//!         assert!((x?[(0, 0)] - 1.0).abs() < 1e-12);
//!     }
//!     Ok(())
//! }
//! ```
//!
//! | For | See |
//! |---|---|
//! | A start | [`Device`], [`DeviceMatrix`], [`Op`] and [`Error`] |
//! | Decompositions | [`Llt`], [`Lu`], [`Qr`], [`Svd`] and [`SelfAdjointEigen`] |
//! | A whole function as one call and one kernel | [`Program`] |
//! | Nonlinear models | [`DeviceMatrix::cwise_map`], [`Condition`], [`jacobian`] and [`Fit`] |
//! | Thousands of problems in one call | [`Batch`] |
//! | Sparse systems | [`SparseMatrix`], with [`Iterative`], or [`SparseLlt`], [`SparseLdlt`] and [`SparseLu`] |
//! | A few eigenpairs of a sparse matrix | [`Eigenproblem`] |
//! | One sparse system over many GPUs and hosts | [`Communicator`] and [`DistributedMatrix`] |
//! | Fourier transforms | [`DeviceMatrix::fft`] and [`DeviceMatrix::rfft`] |
//! | Managed, mapped and pinned memory | [`DeviceMemory`] and [`HostMemory`] |
//! | Your own CUDA code | [`Kernel`], [`Loan`], [`DeviceMatrix::view_raw`] and [`Stream::from_cuda`] |
//! | Files | [`matrix_market`] |
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `cuda` | On | The CUDA back end, which needs no toolkit to build |
//! | `cuda-13000` | On | cudarc's bindings, for CUDA 12 and 13. Leave it out if another crate picks them |
//! | `mpi` | Off | Ranks on CPUs, and starting from MPI. It needs an MPI and libclang |
//! | `nvtx` | Off | Ranges for NVIDIA's profilers. It needs a C compiler |
//! | `faer-0_24`, `nalgebra-0_35`, `ndarray-0_17`, `sprs-0_11` | Off | `From` and `TryFrom` between that crate's matrices and [`HostMatrix`] or [`HostSparse`] |
//! | `full` | Off | All but `mpi` |
//!
//! # Promises
//!
//! 1. No call blocks the executor: it validates and queues.
//! 2. Work starts at the call, and gives the results of running the calls in program order.
//! 3. Dropping or forgetting anything is safe and does not wait.
//! 4. A failure is a value. It fails that future and those that depend on it, and no others.
//! 5. The futures run on any executor.
//! 6. An idle device costs nothing, and its threads end after its last handle.
//!
//! What these pages do not show, such as the methods of a sealed trait's supertraits, is no part of
//! the API, and may change in any release.

// The seeded programs of `tests/` and the soak's models are written for the public API, and serve the private tests
// too.
#[cfg(test)]
extern crate self as linflow;

mod backend;
mod base;
mod convert;
mod custom;
mod dense;
mod fft;
mod fit;
mod ir;
mod iterative;
pub mod matrix_market;
#[cfg(doc)]
mod pages;
mod program;
mod ranks;
mod runtime;
mod sparse;
#[cfg(test)]
mod tests;

pub use backend::sparse_direct::SparseEngine;
pub use base::error::{Error, ErrorKind, Result};
pub use base::host_matrix::{HostMatrix, HostMemory};
pub use base::host_sparse::HostSparse;
pub use base::scalar::Scalar;
/// What a [`Kernel`], which has an example, can take by value. It is re-exported from bytemuck.
///
pub use bytemuck::Pod;
pub use custom::{Kernel, KernelArguments, KernelInput, KernelOutput, KernelResult, Launch, Loan};
pub use dense::{
    Batch, BatchBlockMut, BatchEigen, BatchLlt, BatchLu, BatchOperand, BatchQr, BatchSelfAdjoint,
    BatchSvd, BatchTransfer, BatchTriangular, BatchView, BlockMut, Coefficient, Condition,
    DeviceMatrix, DeviceMemory, DeviceScalar, HostBatch, HostTransfer, Indices, Llt, Lu,
    MatrixView, Operand, Pairings, Qr, ReadGuard, Resizing, Scaled, SelfAdjoint, SelfAdjointEigen,
    Side, Svd, Triangular, WriteGuard,
};
pub use fit::{BatchFitted, Fit, FitCall, FitOptions, FitStop, Fitted, Loss, Residuals};
pub use ir::Precision;
pub use iterative::{
    EigenSolving, Eigenpairs, Eigenproblem, Iterative, Level, LinearOperator, Method,
    Preconditioner, Progress, Solution, SolverPart, Solving, Step, StopReason, rigid_body_modes,
};
pub use num_complex::Complex;
#[cfg(doc)]
pub use pages::manual;
pub use program::{
    Arg, Arguments, Batched, Branch, Executor, HostCall, IntoValues, Program, Signature, Single,
    Values, jacobian, repeat, repeat_while, scan, scan_back,
};
pub use ranks::{Communicator, CommunicatorId, Shareable, Traffic};
pub use runtime::{Device, Job, Op, Stats, Stream};
pub use sparse::{
    Dirichlet, DistributedMatrix, ScaledSparse, SparseLdlt, SparseLlt, SparseLu, SparseMatrix,
    SparseOperand, SparseTriangular,
};
