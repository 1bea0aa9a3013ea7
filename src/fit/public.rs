//! The fit type, and its calls.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;

use super::options::FitOptions;
use super::outcome::{BatchFitted, Fitted};
use super::state::{Method, State, first, is_running};
use crate::base::call_site;
use crate::program::{Iteration, Owned, parts_of, values_of};
use crate::{
    Arg, Arguments, Batch, Batched, Device, DeviceMatrix, Error, ErrorKind, Executor, HostCall,
    HostMatrix, IntoValues, Job, Program, Result, Scalar, Signature, Values, repeat_while,
};

type Matrix<T> = DeviceMatrix<T>;
/// The unknowns, the summary and the covariance.
type Results<T> = [Matrix<T>; 3];

/// What the closure of a [`Fit`] gives: a matrix of residuals, or a pair of that and a weight for each.
///
/// [`Fit`] has an example. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a fit's closure gives a matrix of residuals, or a pair of residuals and weights"
)]
pub trait Residuals<T: Scalar>: Values {
    /// The residuals, each times the root of its weight, and whether there are weights.
    #[doc(hidden)]
    fn weighted(self) -> (Matrix<T>, bool);
}

impl<T: Scalar> Residuals<T> for Matrix<T> {
    fn weighted(self) -> (Self, bool) {
        (self, false)
    }
}

impl<T: Scalar<Real = T>> Residuals<T> for (Matrix<T>, Matrix<T>) {
    fn weighted(self) -> (Matrix<T>, bool) {
        let ((m, n), (rows, cols)) = (self.0.shape(), self.1.shape());
        if ![m, 1].contains(&rows) || ![n, 1].contains(&cols) {
            let message = format!("{m}×{n} residuals cannot have {rows}×{cols} weights");
            return (
                self.0
                    .refuse((m, n), Error::new(ErrorKind::Shape, message))
                    .into(),
                true,
            );
        }
        // A weight of zero leaves even a NaN out.
        let weighted = (self.0).cwise_zip([self.1], |r, [weight]| {
            weight.eq(T::ZERO).select(&weight, r * weight.sqrt())
        });
        (weighted.into(), true)
    }
}

/// Nonlinear least squares: finds the unknowns that make some residuals smallest, for data of the types `D`.
///
/// It uses the Levenberg–Marquardt method, with derivatives from [`jacobian`](crate::jacobian). A fit that can be
/// fused, as a [`Program`] can, is one operation with all its iterations. For a larger one, the host looks at each
/// iteration's outcome. Clones are cheap, and calls from any number of tasks share launches.
///
/// [The manual](crate::manual::p07_nonlinear#fits) describes its options and limits.
///
/// # Examples
///
/// ```
/// use linflow::{Arg, Batch, Device, Fit};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// // y = height·exp(−rate·t), at four times.
/// let data = (Arg::<f64>::matrix(4, 1), Arg::<f64>::matrix(4, 1));
/// let decay = Fit::compile(&device, 2, data, |unknowns, (t, y)| {
///     let (height, rate) = (unknowns.element(0, 0), unknowns.element(1, 0));
///     t.cwise_map(|t| &height * (-&rate * t).exp()) - y
/// })
/// .await?;
///
/// let t = [0.0, 1.0, 2.0, 3.0];
/// let best = decay.call_host(&[1.0, 1.0], (&t, &[8.0, 4.0, 2.0, 1.0])).await?;
/// assert!((best.x[(1, 0)] - 2.0_f64.ln()).abs() < 1e-8);
///
/// let ys = Batch::from_fn(&device, 100, 4, 1, |k, i, _| (1 + k) as f64 * 0.5_f64.powi(i as i32));
/// let fits = decay.call_batch(&[1.0, 1.0], (&t, &ys)).await?.to_host().await?;
/// assert!((fits[9].clone()?.x[(0, 0)] - 10.0).abs() < 1e-8);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
pub struct Fit<T: Scalar, D> {
    way: Way<T, D>,
    has_covariance: bool,
}

/// One iteration.
type Step<T, D> = Program<(State<T>, D), (State<T>, Results<T>)>;

enum Way<T: Scalar, D> {
    Whole(Program<(Matrix<T>, D), Results<T>>),
    Stepwise(Step<T, D>),
}

impl<T: Scalar<Real = T>, D: Values> Fit<T, D> {
    /// Traces `residuals`, which gets a column of so many `unknowns` and the `data`, and compiles a fit with the
    /// default options.
    ///
    /// # Errors
    ///
    /// It fails as [`Program::compile`] and [`jacobian`](crate::jacobian) do.
    #[track_caller]
    pub fn compile<O: IntoValues<Values: Residuals<T>>>(
        device: &Device,
        unknowns: usize,
        data: impl Signature<Values = D> + Clone,
        residuals: impl Fn(Matrix<T>, D) -> O,
    ) -> Job<Self> {
        Self::compile_with(device, unknowns, data, FitOptions::new(), residuals)
    }

    /// As [`compile`](Self::compile), with other `options`. [`FitOptions`] has an example.
    ///
    /// # Errors
    ///
    /// It also fails if an option is out of range.
    #[track_caller]
    pub fn compile_with<O: IntoValues<Values: Residuals<T>>>(
        device: &Device,
        unknowns: usize,
        data: impl Signature<Values = D> + Clone,
        options: FitOptions,
        residuals: impl Fn(Matrix<T>, D) -> O,
    ) -> Job<Self> {
        if let Err(error) = options.check::<T>(unknowns) {
            return Job::start(device, async { Err(error) });
        }
        let (has_covariance, bound) = (options.has_covariance, options.max_iterations + 1);
        let method = Method::new(device, options);
        let model =
            |x, data: &D| values_of::<O::Values>(parts_of(residuals(x, data.clone()))).weighted();
        let iterate = |state, data: &D| Owned(method.iterate(&|x| model(x, data), state));
        let results = |state: &State<T>, data: &D| method.results(&|x| model(x, data), state);
        let column = Arg::<T>::matrix(unknowns, 1);
        let whole = Program::prepare(device, (column, data.clone()), |(x, data)| {
            results(
                &repeat_while(bound, first(x), is_running, |state| iterate(state, &data)),
                &data,
            )
        });
        let state = (
            [column, Arg::matrix(unknowns, unknowns), column, column],
            [Arg::<T>::scalar(); 7],
        );
        let stepwise = Program::prepare(device, (state, data), |(state, data)| {
            let next = is_running(&state).select(iterate(state.clone(), &data), &state);
            (next.clone(), results(&next, &data))
        });
        Job::start(device, async move {
            let way = match whole.await {
                Ok(program) if program.executor() != Executor::Replay => Way::Whole(program),
                _ => Way::Stepwise(stepwise.await?),
            };
            Ok(Self {
                way,
                has_covariance,
            })
        })
    }

    /// Starts a fit from a `start`, whose result comes to the host. The arguments are as for [`Program::call_host`].
    ///
    /// # Errors
    ///
    /// The future fails if the fit does not converge. [`Error::fitted`](crate::Error::fitted) then has the best that it
    /// found. An error about a shape counts the start as argument 0, and the data's matrices from 1.
    #[track_caller]
    pub fn call_host(
        &self,
        start: impl Arguments<Matrix<T>>,
        data: impl Arguments<D>,
    ) -> FitCall<T> {
        let call = match &self.way {
            Way::Whole(program) => Call::Whole(program.call_host((start, data))),
            Way::Stepwise(program) => {
                let iteration = Iteration::new(program, (start, data), first::<T>);
                Call::Stepwise(Job::start(program.device(), async move {
                    let mut iteration = iteration?;
                    loop {
                        let [x, summary, covariance] = iteration.step();
                        let summary = summary.to_host().await?;
                        if summary[(2, 0)] != T::ZERO {
                            return Ok([x.to_host().await?, summary, covariance.to_host().await?]);
                        }
                    }
                }))
            }
        };
        let (has_covariance, site) = (self.has_covariance, call_site::current());
        FitCall {
            call,
            has_covariance,
            site,
        }
    }

    /// Starts a fit for each item of the arguments that are batches, as [`Program::call_batch`] does. Each item stops,
    /// and may fail, by itself.
    #[track_caller]
    pub fn call_batch(
        &self,
        start: impl Arguments<Matrix<T>, Batched>,
        data: impl Arguments<D, Batched>,
    ) -> Job<BatchFitted<T>> {
        let has_covariance = self.has_covariance;
        let finish = move |batches| {
            Ok(BatchFitted {
                batches,
                has_covariance,
            })
        };
        match &self.way {
            Way::Whole(program) => {
                let call = program.call_batch((start, data));
                Job::start(program.device(), async move { finish(call.await?) })
            }
            Way::Stepwise(program) => {
                let iteration = Iteration::new(program, (start, data), first::<T>);
                Job::start(program.device(), async move {
                    let mut iteration = iteration?;
                    loop {
                        let batches: [Batch<T>; 3] = iteration.step_batch();
                        let summaries = batches[1].to_host().await?;
                        let is_running =
                            |k| summaries.get(k).is_ok_and(|summary| summary[2] == T::ZERO);
                        if !(0..batches[1].len()).any(is_running) {
                            return finish(batches);
                        }
                    }
                })
            }
        }
    }

    /// Whether a call is one operation, with all its iterations.
    pub fn is_fused(&self) -> bool {
        matches!(self.way, Way::Whole(_))
    }
}

impl<T: Scalar, D> Clone for Fit<T, D> {
    fn clone(&self) -> Self {
        let way = match &self.way {
            Way::Whole(program) => Way::Whole(program.clone()),
            Way::Stepwise(program) => Way::Stepwise(program.clone()),
        };
        Self { way, ..*self }
    }
}

impl<T: Scalar, D> fmt::Debug for Fit<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.way {
            Way::Whole(program) => write!(f, "Fit({program:?})"),
            Way::Stepwise(program) => write!(f, "Fit(each iteration a {program:?})"),
        }
    }
}

/// A call of [`Fit::call_host`] that has started, and the future of its result. Dropping it is safe, and does not wait.
///
/// [`Fit`] has an example.
#[must_use = "a call that is dropped may be skipped"]
#[derive(Debug)]
pub struct FitCall<T: Scalar> {
    call: Call<T>,
    has_covariance: bool,
    site: call_site::CallSite,
}

#[derive(Debug)]
enum Call<T: Scalar> {
    Whole(HostCall<Results<T>>),
    Stepwise(Job<[HostMatrix<T>; 3]>),
}

impl<T: Scalar> Future for FitCall<T> {
    type Output = Result<Fitted<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let results = match &mut self.call {
            Call::Whole(call) => call.poll_unpin(cx),
            Call::Stepwise(job) => job.poll_unpin(cx),
        };
        results.map(|results| {
            let [x, summary, covariance] = results?;
            let fitted = Fitted::new(
                x,
                summary.as_slice(),
                self.has_covariance.then_some(covariance),
            );
            fitted.map_err(|error| error.at(self.site))
        })
    }
}
