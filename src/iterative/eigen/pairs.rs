//! What an eigensolver gives.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::iterative::progress::Progress;
use crate::iterative::solution::StopReason;
use crate::{DeviceMatrix, Error, Job, Result, Scalar};

/// Some solutions of K·x = λ·M·x. A solve that misses its tolerance gives an error instead, from which
/// [`Error::eigenpairs`] takes this.
///
/// [`Eigenproblem`](crate::Eigenproblem) has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Eigenpairs<T: Scalar> {
    /// The eigenvalues, from the end that was asked for inwards. A repeated one comes as often as it is repeated.
    pub values: Vec<T::Real>,
    /// A column for each, with Xᴴ·M·X = I.
    pub vectors: DeviceMatrix<T>,
    /// ‖K·x − λ·M·x‖ / (|λ|·‖M·x‖) for each, computed anew from x. For a λ that is zero but for rounding, the nearest
    /// that is not stands in.
    pub residuals: Vec<f64>,
    /// The iterations, each of which works on all pairs that have yet to converge.
    pub iterations: usize,
    /// Why the solve stopped.
    pub stop: StopReason,
}

impl Error {
    /// Where an eigensolver over `T` ended, if this is its failure to converge.
    pub fn eigenpairs<T: Scalar>(&self) -> Option<&Eigenpairs<T>> {
        self.partial()
    }
}

/// An eigensolver that has started: a future of its [`Eigenpairs`]. It goes on whether or not it is polled, and
/// dropping it stops it within an iteration.
///
/// [`Eigenproblem`](crate::Eigenproblem) has an example.
#[derive(Debug)]
#[must_use = "dropping it stops the solve"]
pub struct EigenSolving<T: Scalar> {
    pub(super) job: Job<Eigenpairs<T>>,
    pub(super) progress: Progress,
}

impl<T: Scalar> EigenSolving<T> {
    /// The greatest of the residuals, for each iteration from the start.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

impl<T: Scalar> Future for EigenSolving<T> {
    type Output = Result<Eigenpairs<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.job).poll(cx)
    }
}
