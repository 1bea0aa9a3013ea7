//! What a solve gives.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::method::Method;
use super::progress::Progress;
use crate::base::error::counted;
use crate::{DeviceMatrix, Error, ErrorKind, Job, Result, Scalar};

/// Why a solve stopped. The first three are successes.
///
/// [`Solving`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The true residual meets the tolerance, and no rows are so heavy that they hide the error in others.
    Converged,
    /// LSQR's residual r does not, but the true ‖Aᴴ·r‖ is at most the tolerance times ‖A‖·‖r‖, with the
    /// columns of A scaled to one size. So x is the least-squares solution for a matrix whose columns
    /// are within about the tolerance of A's.
    LeastSquares,
    /// No tolerance was given, and rounding allows no better x. Its error is above the default
    /// tolerance, but at most 1e-4 in double precision and 1e-2 in single. Where rows of very different
    /// sizes cause the rounding, that holds with the rows scaled to one size.
    RoundingLimit,
    /// The iterations ran out.
    IterationLimit,
    /// Starting again from the true residual no longer lowers it. Usually the matrix is singular, or
    /// the tolerance is below what rounding allows for it.
    Stagnated,
    /// The method could not go on.
    Breakdown,
}

/// The outcome of an iterative solve. A solve that misses its tolerance gives an error instead, from
/// which [`Error::solution`] takes this.
///
/// With several columns, the residual and the reason are those of the worst.
///
/// [`Solving`] has an example.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solution<T: Scalar> {
    /// The solution. After a failure it is the best that was found, and never has a greater residual
    /// than the start, unless that meets the tolerance.
    pub x: DeviceMatrix<T>,
    /// The iterations of the whole solve.
    pub iterations: usize,
    /// ‖b − A·x‖ / ‖b‖, computed anew from `x` in the matrix's own precision. Zero if b is. Where
    /// rounding makes much of it, this is the greatest of several computations. The rounding of very heavy rows can
    /// make it exceed one for an accurate `x`.
    pub residual: f64,
    /// Why the solve stopped.
    pub stop: StopReason,
}

/// What explains a failure.
pub(super) struct Shortfall {
    pub method: Method,
    pub tolerance: f64,
    /// The residual with the rows scaled to one size.
    pub scaled: f64,
    /// Whether the last residual was greater than the first.
    pub has_grown: bool,
    /// Whether the solve failed for what [heavy rows](super::heavy_rows) may hide.
    pub is_hidden: bool,
}

impl StopReason {
    pub(super) fn is_success(self) -> bool {
        matches!(
            self,
            Self::Converged | Self::LeastSquares | Self::RoundingLimit
        )
    }
}

impl<T: Scalar> Solution<T> {
    pub(super) fn into_error(self, shortfall: Shortfall) -> Error {
        let Shortfall {
            method, tolerance, ..
        } = shortfall;
        let (kind, event, advice) = match self.stop {
            StopReason::Breakdown => (ErrorKind::Breakdown, "broke down", breakdown(method)),
            StopReason::Stagnated => (
                ErrorKind::NoConvergence,
                "stagnated",
                "; try a looser tolerance, double precision, or another method or preconditioner",
            ),
            _ => (ErrorKind::NoConvergence, "reached the iteration limit", ""),
        };
        let (name, residual) = (method.name(), self.residual);
        let scaled = match (shortfall.is_hidden, shortfall.scaled) {
            (true, _) => {
                ", but rows that are far heavier than others, such as penalties, may hide an error"
                    .into()
            }
            (_, scaled) if residual <= tolerance => {
                format!(", but {scaled:.2e} with the rows scaled to one size")
            }
            _ => String::new(),
        };
        let hint = match self.stop {
            _ if method == Method::Lsqr || shortfall.is_hidden => String::new(),
            StopReason::IterationLimit if !shortfall.has_grown => String::new(),
            // The residual of a sound system may also grow for a while.
            StopReason::IterationLimit => {
                format!(
                    "; the residual grew, and if it keeps doing so, {}",
                    check(method)
                )
            }
            _ => format!("; also {}", check(method)),
        };
        let iterations = counted(self.iterations, "iteration");
        let message = format!(
            "{name} {event} after {iterations}, at a relative residual of {residual:.2e}{scaled} \
             (tolerance {tolerance:.2e}){advice}{hint}"
        );
        Error::new(kind, message).with_partial(self)
    }
}

/// The usual faults in a matrix that a method for square ones fails on.
fn check(method: Method) -> String {
    let symmetry = match method.is_self_adjoint() {
        true => "self-adjoint, with both triangles stored, and ",
        false => "",
    };
    format!(
        "check that the matrix is {symmetry}not singular, as it is with too few boundary conditions, or else that b \
         is in its range"
    )
}

/// The advice in the message for a breakdown: what one means for the method.
fn breakdown(method: Method) -> &'static str {
    match method {
        Method::Cg => {
            ": the matrix or the preconditioner is not positive definite, nor negative definite \
             (use MINRES, BiCGSTAB or GMRES), or its scale is extreme"
        }
        Method::Minres => ": the preconditioner is not definite (use Jacobi's, or GMRES)",
        Method::BiCgStab => ": it would divide by zero, even after starting again; use GMRES",
        Method::Gmres { .. } | Method::Lsqr => {
            ": the matrix or the preconditioner is singular, or not finite"
        }
    }
}

impl Error {
    /// Where an iterative solve over `T` ended, if this is its failure to converge.
    pub fn solution<T: Scalar>(&self) -> Option<&Solution<T>> {
        self.partial()
    }
}

/// An iterative solve that has started: a future of its [`Solution`].
///
/// It goes on whether or not it is polled. Dropping it stops the solve within milliseconds, or one
/// iteration if that takes longer. On a [`Stream`](crate::Stream) it behaves as a [`Job`] does.
///
/// # Examples
///
/// ```
/// use futures::StreamExt;
/// use linflow::{Device, DeviceMatrix, Iterative, Method, Preconditioner, SparseMatrix, StopReason};
///
/// # futures::executor::block_on(async {
/// let device = Device::cpu();
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 0, 4.0_f64), (1, 1, 3.0)]);
/// let gmres = Iterative::compute(Method::Gmres { restart: 30 }, &a, Preconditioner::None);
/// let solving = gmres.solve(DeviceMatrix::filled(&device, 2, 1, 1.0));
/// let mut progress = solving.progress();
/// while let Some(step) = progress.next().await {
///     println!("{}: {:.1e}", step.iterations, step.residual);
/// }
/// let solution = solving.await?;
/// assert_eq!((solution.stop, solution.iterations), (StopReason::Converged, 2));
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Debug)]
#[must_use = "dropping it stops the solve"]
pub struct Solving<T: Scalar> {
    pub(super) job: Job<Solution<T>>,
    pub(super) progress: Progress,
}

impl<T: Scalar> Solving<T> {
    /// The residuals, from the start of the solve.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }
}

impl<T: Scalar> Future for Solving<T> {
    type Output = Result<Solution<T>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.job).poll(cx)
    }
}
