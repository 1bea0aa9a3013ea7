//! The kinds of variable in a program, each with what the model keeps of it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::model::Dense;
use super::program::Var;
use crate::tests::models::Function;
use crate::{
    Batch, DeviceMatrix, DeviceScalar, ErrorKind, HostTransfer, Op, Result, SparseLdlt, SparseLlt,
    SparseLu, SparseMatrix, Stream,
};

/// Its variable is empty once it has been found ready.
pub type Pending = Var<Started, Vec<f64>>;

/// Each item's elements, and its own failure.
pub type Items = Vec<(Dense, Option<ErrorKind>)>;

pub type BatchVar = Var<Batch<f64>, Items>;

pub type DirectVar = Var<Direct, System>;

/// The model keeps its offset.
pub type FunctionVar = Var<Function, Dense>;

pub type Matrix = DeviceMatrix<f64>;

pub type MatrixVar = Var<Matrix, Dense>;

pub type ScalarVar = Var<DeviceScalar<f64>, f64>;

pub type Solver = Box<dyn Fn(Matrix) -> Op<Matrix> + Send>;

pub type Factor = Var<Solver, System>;

pub type SparseVar = Var<SparseMatrix<f64>, Dense>;

/// Its causes are those of its first step that failed, any of whose commands may have been first.
pub type StreamVar = Var<Stream, Given>;

pub struct Started {
    pub future: BoxFuture<'static, Result<Vec<f64>>>,
    /// The most device memory that it may own.
    pub owns: usize,
}

impl Started {
    pub fn new(
        future: impl Future<Output = Result<Vec<f64>>> + Send + 'static,
        owns: usize,
    ) -> Self {
        let future = future.boxed();
        Self { future, owns }
    }

    pub fn download(transfer: HostTransfer<f64>) -> Self {
        Self::new(transfer.map_ok(|host| host.as_slice().to_vec()), 0)
    }

    /// A future of which only the outcome matters.
    pub fn done<T>(future: impl Future<Output = Result<T>> + Send + 'static, owns: usize) -> Self {
        Self::new(future.map_ok(|_| Vec::new()), owns)
    }
}

#[derive(Clone)]
pub enum Direct {
    Llt(SparseLlt<f64>),
    Ldlt(SparseLdlt<f64>),
    Lu(SparseLu<f64>),
}

pub struct System {
    pub a: Dense,
    /// What each solve fails with, though the factorization does not.
    pub late: Option<ErrorKind>,
}

#[derive(Clone, Default)]
pub struct Given {
    /// How many counting kernels the stream has been given, and how many of them have run.
    pub ticks: usize,
    pub counter: Arc<AtomicUsize>,
    /// The names of the downloads on it.
    pub downloads: Vec<usize>,
}
