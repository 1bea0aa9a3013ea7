//! Our own kernels: which there are, and how one is loaded and launched.
//!
//! A kernel is a [class](class::Class) for one scalar type. It is a module of its own with one entry point,
//! `run(launch)`, and is compiled for the GPU when it is first used. One launch serves a table of
//! [`Item`]s of mixed sizes, or the items of a batch.

pub(super) mod batch;
pub(super) mod chain;
mod class;
mod compile;
pub(crate) mod direct;
pub(crate) mod formula;
pub(super) mod fourier;
pub(super) mod generated;
pub(super) mod helpers;
pub(super) mod interpreter;
mod item;
mod loaded;
pub(super) mod orthogonal;
pub(super) mod product;
pub(super) mod program_cache;
pub(super) mod script;
pub(super) mod solvers;
pub(crate) mod sparse;
mod tables;

pub(crate) use class::Kernel;
pub(crate) use compile::Compiler;
pub(crate) use helpers::Helper;
pub(crate) use item::{Item, Launch};
pub(crate) use loaded::Kernels;
pub(crate) use sparse::{CgKernel, SparseKernel};
