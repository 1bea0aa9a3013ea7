//! What a fit gives.

use crate::base::error::counted;
use crate::{Batch, Error, ErrorKind, HostMatrix, Job, Result, Scalar};

/// Why a fit stopped. All but the first two are failures.
///
/// [`Fit`](crate::Fit) has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FitStop {
    /// A step that was hardly damped was within the tolerance.
    Converged = 1,
    /// Rounding errors hide whatever a further step could gain. That is usual where an unknown's best value is zero.
    RoundingLimit,
    /// It used all its iterations.
    IterationLimit,
    /// The derivatives promise a lower cost, but no step found one, as happens at a kink or at the edge of a domain.
    Stagnated,
    /// The cost or JᵀJ at the start is not finite.
    NotFinite,
    /// The cost is flat, but the unknowns' effects are so much alike that rounding errors decide between them. Some may
    /// be redundant, or the data may lie far from their origin, as times since 1970 do.
    Singular,
    /// The cost is flat because an unknown has no effect on the residuals there, or one that is too small to square. A
    /// peak that starts far from its data is such a case. A peak whose best height is zero is not.
    Plateau,
}

/// The result of one fit.
///
/// [`Fit`](crate::Fit) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted<T: Scalar> {
    /// The best unknowns that were found, as a column.
    pub x: HostMatrix<T>,
    /// Half the sum of the squares of the weighted residuals, or of their [`Loss`](crate::Loss).
    pub cost: T,
    /// The steps that were tried.
    pub iterations: usize,
    /// Why it stopped.
    pub stop: FitStop,
    /// The covariance of `x`, if the [options](crate::FitOptions::with_covariance) ask for it. With weights it is
    /// (JᵀWJ)⁻¹, which takes them for inverse variances. Without, it is (JᵀJ)⁻¹ times 2·cost / (residuals − unknowns),
    /// which is zero for an exact fit. It ignores bounds, and is infinite if JᵀJ is singular, or if no residuals are left
    /// to take the noise from.
    pub covariance: Option<HostMatrix<T>>,
}

impl<T: Scalar> Fitted<T> {
    /// Reads a `summary`, which has the cost, the iterations and the stop. A fit that did not converge is an error.
    pub(super) fn new(
        x: HostMatrix<T>,
        summary: &[T],
        covariance: Option<HostMatrix<T>>,
    ) -> Result<Self> {
        use FitStop::{
            Converged, IterationLimit, NotFinite, Plateau, RoundingLimit, Singular, Stagnated,
        };
        let [iterations, stop] = [1, 2].map(|k| summary[k].re_im().0 as usize);
        let mut stops = [
            Converged,
            RoundingLimit,
            Stagnated,
            NotFinite,
            Singular,
            Plateau,
        ]
        .into_iter();
        let stop = (stops.find(|&known| known as usize == stop)).unwrap_or(IterationLimit);
        let cost = summary[0];
        let fitted = Self {
            x,
            cost,
            iterations,
            stop,
            covariance,
        };
        let (kind, message) = match stop {
            Converged | RoundingLimit => return Ok(fitted),
            IterationLimit => (
                ErrorKind::NoConvergence,
                format!("the fit did not converge in {}", counted(iterations, "iteration")),
            ),
            Stagnated => (
                ErrorKind::NoConvergence,
                "the fit has stalled: its derivatives promise a lower cost, which no step finds"
                    .into(),
            ),
            NotFinite if (fitted.x.as_slice().iter()).any(|x| !x.re_im().0.is_finite()) => (
                ErrorKind::NotFinite,
                "the fit's start holds a NaN or an infinity".into(),
            ),
            NotFinite => (
                ErrorKind::NotFinite,
                "at the fit's start, a residual or a derivative is not finite or is too large to square; look for a \
                 NaN in the data, a negative weight, or a start outside the model's domain".into(),
            ),
            Singular => (ErrorKind::NoConvergence, "the data do not determine the fit's unknowns in this precision; start nearer, centre the data, \
                 remove redundant unknowns, or take any minimum with `FitOptions::lenient`".into()),
            Plateau => (ErrorKind::NoConvergence, "the fit has ended where an unknown has no effect, or one too small to \
                 square; start nearer, or scale the residuals, or use `FitOptions::lenient`".into()),
        };
        Err(Error::new(kind, message).with_partial(fitted))
    }
}

impl Error {
    /// The best that a [`Fit`](crate::Fit) in `T` had found, if this error is that it did not converge.
    pub fn fitted<T: Scalar>(&self) -> Option<&Fitted<T>> {
        self.partial()
    }
}

/// The results of [`Fit::call_batch`](crate::Fit::call_batch), on the device.
///
/// [`Fit`](crate::Fit) has an example.
#[derive(Clone, Debug)]
pub struct BatchFitted<T: Scalar> {
    /// The unknowns, the summaries and the covariances.
    pub(super) batches: [Batch<T>; 3],
    pub(super) has_covariance: bool,
}

impl<T: Scalar> BatchFitted<T> {
    /// Each item's best unknowns, whether or not its fit has converged.
    pub fn best_x(&self) -> &Batch<T> {
        &self.batches[0]
    }

    /// Starts downloading each item's result, or its error.
    #[track_caller]
    pub fn to_host(&self) -> Job<Vec<Result<Fitted<T>>>> {
        let (n, has_covariance) = (self.best_x().nrows(), self.has_covariance);
        let (count, [x, summaries, covariances]) = (
            self.best_x().len(),
            self.batches.each_ref().map(Batch::to_host),
        );
        Job::start(self.best_x().device(), async move {
            let (x, summaries, covariances) = (x.await?, summaries.await?, covariances.await?);
            let item = |k: usize| {
                let covariance = has_covariance
                    .then(|| HostMatrix::from_vec(n, n, covariances.get(k)?.to_vec()));
                Fitted::new(
                    HostMatrix::from_vec(n, 1, x.get(k)?.to_vec())?,
                    summaries.get(k)?,
                    covariance.transpose()?,
                )
            };
            Ok((0..count).map(item).collect())
        })
    }
}
