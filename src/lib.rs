//! Async linear algebra on the GPU: write one small problem at a time, and get the speed of a
//! hand-batched library.
//!
//! Every operation starts at its call and returns a future. A scheduler groups whatever is
//! waiting into a few launches. Without a GPU the same program runs on the CPU.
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
//! | Fourier transforms | [`DeviceMatrix::fft`] and [`DeviceMatrix::rfft`] |
//! | Managed, mapped and pinned memory | [`DeviceMemory`] and [`HostMemory`] |
//! | Your own CUDA code | [`Kernel`], [`Loan`], [`DeviceMatrix::view_raw`] and [`Stream::from_cuda`] |
//! | Files | [`matrix_market`] |
//!
//! The manual is the `docs` folder of the crate's source. Its first page is
//! [`guide.md`](https://docs.rs/crate/linflow/latest/source/docs/guide.md).
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `cuda` | On | The CUDA back end, which needs no toolkit to build |
//! | `cuda-13000` | On | cudarc's bindings, for CUDA 12 and 13. Leave it out if another crate picks them |
//! | `nvtx` | Off | Ranges for NVIDIA's profilers. It needs a C compiler |
//! | `faer-0_24`, `nalgebra-0_35`, `ndarray-0_17`, `sprs-0_11` | Off | `From` and `TryFrom` between that crate's matrices and [`HostMatrix`] or [`HostSparse`] |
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

// The seeded programs of `tests/` are written for the public API, and serve the private tests too.
#[cfg(all(test, feature = "cuda"))]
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
mod program;
mod runtime;
mod sparse;
#[cfg(test)]
mod tests;

pub use backend::sparse_direct::SparseEngine;
pub use base::error::{Error, ErrorKind, Result};
pub use base::host_matrix::{HostMatrix, HostMemory};
pub use base::host_sparse::HostSparse;
pub use base::scalar::Scalar;
pub use bytemuck::Pod;
pub use custom::{Kernel, KernelArguments, KernelInput, KernelOutput, KernelResult, Launch, Loan};
pub use dense::{
    Batch, BatchBlockMut, BatchEigen, BatchLlt, BatchLu, BatchOperand, BatchQr, BatchSelfAdjoint,
    BatchSvd, BatchTransfer, BatchTriangular, BatchView, BlockMut, Coefficient, Condition,
    DeviceMatrix, DeviceMemory, DeviceScalar, HostBatch, HostTransfer, Indices, Llt, Lu,
    MatrixView, Operand, Pairings, Qr, ReadGuard, Resizing, Scaled, SelfAdjoint, SelfAdjointEigen,
    Side, Svd, Triangular, WriteGuard,
};
pub use fit::{BatchFit, Fit, FitCall, FitOptions, FitStop, Fitted, Loss, Residuals};
pub use ir::Precision;
pub use iterative::{
    EigenSolving, Eigenpairs, Eigenproblem, Iterative, Level, LinearOperator, Method,
    Preconditioner, Progress, Solution, SolverPart, Solving, Step, StopReason, rigid_body_modes,
};
pub use num_complex::Complex;
pub use program::{
    Arg, Arguments, Batched, Branch, Executor, HostCall, IntoValues, Program, Signature, Single,
    Values, jacobian, repeat, repeat_while, scan, scan_back,
};
pub use runtime::{Device, Job, Op, Stats, Stream};
pub use sparse::{
    Dirichlet, ScaledSparse, SparseLdlt, SparseLlt, SparseLu, SparseMatrix, SparseTriangular,
};

/// Runs the programs in the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/guide.md")]
#[doc = include_str!("../docs/programs.md")]
#[doc = include_str!("../docs/nonlinear.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/memory.md")]
#[doc = include_str!("../docs/cuda.md")]
#[doc = include_str!("../docs/dense.md")]
#[doc = include_str!("../docs/sparse.md")]
#[doc = include_str!("../docs/preconditioners.md")]
#[doc = include_str!("../docs/eigenproblems.md")]
#[doc = include_str!("../docs/sparse-direct.md")]
#[doc = include_str!("../docs/fft.md")]
#[doc = include_str!("../docs/matrix-market.md")]
#[cfg_attr(feature = "nalgebra-0_35", doc = include_str!("../docs/crates.md"))]
struct Manual;
