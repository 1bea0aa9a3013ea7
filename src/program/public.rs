//! The program type, and its three kinds of call.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::TryFutureExt;
use futures::future::{BoxFuture, join_all};

use super::arguments::{Arguments, Batched, Given, Givens, check};
use super::compile::{Compilation, compile, trace};
use super::host_call::HostCall;
use super::signature::Signature;
use super::untyped::Untyped;
use super::values::{IntoValues, Values, parts_of, values_of};
use crate::base::call_site;
use crate::ir::program::Shape;
use crate::runtime;
use crate::{Device, Error, Job, Op, Result};

/// A function of matrices that has been traced once, and that runs as one operation.
///
/// It takes the [`Values`] `A` and gives `R`, so a field that holds one has a type such as
/// `Program<(DeviceMatrix<f64>, DeviceScalar<f64>), DeviceMatrix<f64>>`. Clones are cheap, and calls of one program
/// from any number of tasks share launches. [The manual](crate::manual::p02_programs) teaches programs, and lists their
/// limits.
///
/// A call fails as a whole, with the first failure that any of its results depends on, and fails no other call.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Batch, Device, DeviceMatrix, Llt, Program, Side};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let matrix = Arg::<f64>::matrix;
/// // The solution of the normal equations, and the norm of its residual.
/// let fit = Program::compile(&device, (matrix(3, 1), matrix(3, 1)), |(a, b)| {
///     let x = Llt::compute(a.transpose() * &a, Side::Lower).solve(a.transpose() * &b);
///     let residual = (&a * &x - b).norm();
///     (x, residual)
/// })
/// .await?;
///
/// let (x, residual) = fit.call_host((&[1.0, 0.0, 0.0], &[2.0, 3.0, 4.0])).await?;
/// assert_eq!((x[(0, 0)], residual), (2.0, 5.0));
///
/// let a = DeviceMatrix::from_slice(&device, 3, 1, &[0.0, 2.0, 0.0]);
/// let (x, _) = fit.call((&a, &[2.0, 3.0, 4.0])).into_inner();
/// assert_eq!(x.sum().await?, 1.5);
///
/// let sides = Batch::from_fn(&device, 1000, 3, 1, |k, _, _| k as f64);
/// let (xs, _) = fit.call_batch((&a, &sides)).await?;
/// assert_eq!(xs.to_host().await?.get(10)?, [5.0]);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct Program<A, R> {
    pub(super) inner: Arc<Compilation>,
    types: PhantomData<fn(A) -> R>,
}

/// The way in which a [`Program`] runs. Its device, steps and shapes decide that when it is compiled.
///
/// [`Program::executor`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Executor {
    /// One kernel that was generated for the whole function.
    Cuda,
    /// An interpreter on all of the CPU's threads, with a problem in each SIMD lane where the matrices are small.
    Lanes,
    /// The function's own operations, one after the other.
    Replay,
}

impl<A: Values, R: Values> Program<A, R> {
    /// Traces `function` during this call, and then compiles it for `device`.
    ///
    /// The closure gets a stand-in for each of the `arguments`, and may use all operations that need no
    /// download. What depends on no argument is computed now, once. So a matrix that the closure captures is
    /// a snapshot, and later writes to it do not change the program.
    ///
    /// # Errors
    ///
    /// It fails, with the place in your source, if shapes do not fit, if a traced value is awaited or
    /// downloaded, if the closure panics, if a captured matrix has failed, or if the trace is past a limit.
    #[track_caller]
    pub fn compile<O: IntoValues<Values = R>>(
        device: &Device,
        arguments: impl Signature<Values = A>,
        function: impl FnOnce(A) -> O,
    ) -> Job<Self> {
        Job::start(device, Self::prepare(device, arguments, function))
    }

    /// Traces `function`, and gives the future that compiles it once it is polled.
    #[track_caller]
    pub(crate) fn prepare<O: IntoValues<Values = R>>(
        device: &Device,
        arguments: impl Signature<Values = A>,
        function: impl FnOnce(A) -> O,
    ) -> BoxFuture<'static, Result<Self>> {
        let (_site, mut declared) = (call_site::hold(), Vec::new());
        arguments.declare(&mut declared);
        let traced = trace(device, declared, |arguments| {
            parts_of(function(values_of(arguments)))
        });
        let owner = device.clone();
        Box::pin(async move {
            let (inner, types) = (Arc::new(compile(owner, traced?).await?), PhantomData);
            Ok(Self { inner, types })
        })
    }

    /// Starts a call whose results stay on the device, where further calls can use them at once.
    ///
    /// Inside the closure of another program, this program's steps become a part of that one.
    #[inline]
    #[track_caller]
    pub fn call(&self, arguments: impl Arguments<A>) -> Op<R> {
        let mut given = Givens::new();
        arguments.give(&mut given);
        let (results, waiter) = self.inner.call(given, false);
        Op::new(values_of(results), waiter)
    }

    /// Starts a call whose results come to the host.
    ///
    /// This is the fastest way for separate problems: if all arguments are on the host too, the calls of one
    /// thread share one operation.
    #[inline]
    #[track_caller]
    pub fn call_host(&self, arguments: impl Arguments<A>) -> HostCall<R> {
        let mut given = Givens::new();
        arguments.give(&mut given);
        self.start_host_call(given)
    }

    #[inline]
    #[track_caller]
    fn start_host_call(&self, mut given: Givens<'_>) -> HostCall<R> {
        let inner = &*self.inner;
        let Some(fused) = inner
            .fused
            .as_ref()
            .filter(|_| !runtime::trace::is_running())
        else {
            let _site = call_site::hold();
            return HostCall::boxed(values_of::<R>(inner.call(given, false).0).download());
        };
        let started = match check(&given, &inner.arguments) {
            Ok(()) => fused.call_host(&inner.device, &mut given),
            Err(error) => Err(error),
        };
        match started {
            // SAFETY: the program gives `R`.
            Ok(member) => unsafe { HostCall::fused(member, fused.is_gpu) },
            Err(error) => HostCall::failed(error.at(call_site::current())),
        }
    }

    /// Starts a call for each item of the arguments that are batches. All items share the other arguments.
    ///
    /// As with any operation on a [`Batch`](crate::Batch), an item that fails, or that had failed, fails alone.
    #[track_caller]
    pub fn call_batch(&self, arguments: impl Arguments<A, Batched>) -> Op<R::Batches> {
        let mut given = Givens::new();
        arguments.give(&mut given);
        let (results, waiter) = self.inner.call(given, true);
        Op::new(R::join_batches(&mut results.into_iter()), waiter)
    }
}

impl<A, R> Program<A, R> {
    /// Makes a call of each kind on zeros, and so readies all that later calls need, for up to so many at once.
    ///
    /// A fused program is loaded once it is compiled, so this only fills the pools of memory. A replayed one
    /// also compiles the kernels of its steps, which its first calls would otherwise wait for. It is no error
    /// if zeros make a factorization fail.
    ///
    /// ```
    /// use linflow::{Arg, Device, Lu, Program};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let invert = Program::compile(&device, Arg::<f64>::matrix(4, 4), |a| Lu::compute(a).inverse()).await?;
    /// invert.warm_up(1000).await?;
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn warm_up(&self, count: usize) -> Job<()>
    where
        A: Values,
        R: Values,
    {
        let program = self.clone();
        Job::start(self.device(), async move {
            runtime::leave_caller().await;
            let inner = &program.inner;
            let largest = inner.arguments.iter().map(|shape| shape.bytes()).max();
            let zeros = vec![0_u128; largest.unwrap_or(0).div_ceil(16)];
            let on_host = || {
                let bytes = |shape: &Shape| &bytemuck::cast_slice(&zeros)[..shape.bytes()];
                Givens::from_iter(
                    inner
                        .arguments
                        .iter()
                        .map(|shape| Given::Host(bytes(shape), None)),
                )
            };
            let as_batches = inner
                .arguments
                .iter()
                .map(|&shape| Untyped::zeros(&inner.device, shape, count));
            let batch = (!inner.arguments.is_empty())
                .then(|| inner.call(as_batches.map(Given::Device).collect(), true));
            let calls = Vec::from_iter(batch.into_iter().chain([inner.call(on_host(), false)]));
            let mut outcomes = join_all(
                calls
                    .into_iter()
                    .map(|(results, waiter)| Op::new(results, waiter).map_ok(drop)),
            )
            .await;
            // The groups, and so their blocks of memory, grow from one round to the next.
            for _ in 0..if inner.fused.is_some() { 4 } else { 1 } {
                outcomes.extend(
                    join_all((0..count).map(|_| program.start_host_call(on_host()).map_ok(drop)))
                        .await,
                );
            }
            outcomes
                .into_iter()
                .filter(|outcome| !outcome.as_ref().is_err_and(Error::is_numerical))
                .collect()
        })
    }

    /// The device that it was compiled for.
    pub fn device(&self) -> &Device {
        &self.inner.device
    }

    /// The way in which it runs.
    ///
    /// ```
    /// use linflow::{Arg, Device, Executor, Program};
    ///
    /// # futures::executor::block_on(async {
    /// let square = Program::compile(&Device::cpu(), Arg::<f64>::matrix(4, 4), |a| &a * &a).await?;
    /// assert_eq!(square.executor(), Executor::Lanes);
    /// println!("{}\n{}", square.reason(), square.source());
    /// assert_eq!(square.replayed().executor(), Executor::Replay);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn executor(&self) -> Executor {
        match self.inner.fused {
            Some(_) if self.device().is_gpu() => Executor::Cuda,
            Some(_) => Executor::Lanes,
            None => Executor::Replay,
        }
    }

    /// A sentence on how it runs. If it is replayed, that names the step or the size that is the cause.
    pub fn reason(&self) -> &str {
        &self.inner.reason
    }

    /// The CUDA source that was generated for it, or with another executor a list of its steps. The text is for
    /// reading, and may change in any release.
    pub fn source(&self) -> &str {
        &self.inner.source
    }

    /// The same function, replayed as separate operations, to compare results or times with.
    #[must_use]
    pub fn replayed(&self) -> Self {
        let inner = Arc::new(Compilation {
            device: self.device().clone(),
            arguments: self.inner.arguments.clone(),
            results: Arc::clone(&self.inner.results),
            replay: Arc::clone(&self.inner.replay),
            fused: None,
            reason: "Each call is replayed as separate operations, as `replayed` asked.".into(),
            source: super::listing::listing(self.inner.replay.function()),
        });
        Self { inner, ..*self }
    }
}

impl<A, R> Clone for Program<A, R> {
    fn clone(&self) -> Self {
        let inner = Arc::clone(&self.inner);
        Self { inner, ..*self }
    }
}

impl<A, R> fmt::Debug for Program<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Program({:?} on {})", self.executor(), self.device())
    }
}
