//! The eigenproblem that users set up and solve.

use std::fmt;

use super::lobpcg::Lobpcg;
use super::pairs::{EigenSolving, Eigenpairs};
use super::pencil::Pencil;
use crate::base::error::counted;
use crate::iterative::method::Method;
use crate::iterative::preconditioner::Preconditioner;
use crate::iterative::progress;
use crate::iterative::rule::Rule;
use crate::iterative::solution::StopReason;
use crate::iterative::solver::Iterative;
use crate::iterative::vectors::check_finite;
use crate::{DeviceMatrix, Error, Job, Operand, Result, Scalar, SparseMatrix};

/// The problem K·x = λ·M·x, for a sparse, self-adjoint K and a positive definite M, of which a few eigenpairs are
/// wanted. K may be singular or indefinite.
///
/// The method is LOBPCG. A problem of up to 64 unknowns, or about six for each pair, is solved as a dense one.
///
/// [The manual](crate::manual::p11_eigenproblems) describes the method, and when it stops.
///
/// # Examples
///
/// ```
/// use linflow::{Device, Eigenproblem, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let (device, n) = (Device::auto().await?, 500);
/// let mut entries = Vec::from_iter((0..n).map(|i| (i, i, 2.0_f64)));
/// entries.extend((1..n).flat_map(|i| [(i, i - 1, -1.0), (i - 1, i, -1.0)]));
/// let k = SparseMatrix::from_triplets(&device, n, n, &entries);
///
/// let modes = Eigenproblem::new(&k).lowest(3).await?;
/// let first = 2.0 - 2.0 * (std::f64::consts::PI / 501.0).cos();
/// assert!((modes.values[0] / first - 1.0).abs() < 1e-9);
/// assert_eq!(modes.vectors.shape(), (n, 3));
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Eigenproblem<T: Scalar> {
    pencil: Pencil<T>,
    preconditioner: Option<Preconditioner<T>>,
    guess: Option<DeviceMatrix<T>>,
    tolerance: Option<f64>,
    max_iterations: usize,
}

impl<T: Scalar> Eigenproblem<T> {
    /// The problem of `k`, which has both triangles stored, with the identity as M.
    pub fn new(k: impl Into<SparseMatrix<T>>) -> Self {
        let (preconditioner, guess, tolerance) = Default::default();
        Self {
            pencil: Pencil {
                k: k.into(),
                m: None,
            },
            preconditioner,
            guess,
            tolerance,
            max_iterations: 10_000,
        }
    }

    /// The same problem with this M.
    #[must_use]
    pub fn with_mass(&self, m: impl Into<SparseMatrix<T>>) -> Self {
        let pencil = Pencil {
            k: self.pencil.k.clone(),
            m: Some(m.into()),
        };
        Self {
            pencil,
            ..self.clone()
        }
    }

    /// The same problem with a preconditioner for the [`lowest`](Self::lowest) pairs, in place of plain multigrid. A
    /// built-in one is made from K, to which a multiple of M is added if K proves indefinite. Any other must be
    /// definite itself.
    #[must_use]
    pub fn with_preconditioner(&self, preconditioner: Preconditioner<T>) -> Self {
        Self {
            preconditioner: Some(preconditioner),
            ..self.clone()
        }
    }

    /// The same problem with columns to start from, such as the vectors of a nearby one. It takes as many of them as
    /// pairs are wanted. Random vectors beside them find any lower pair that they lack, so even an exact guess takes
    /// some iterations.
    #[must_use]
    pub fn with_guess(&self, guess: impl Operand<T>) -> Self {
        Self {
            guess: Some(guess.into()),
            ..self.clone()
        }
    }

    /// The same problem with a tolerance for the [residuals](Eigenpairs::residuals), which its solves must meet.
    ///
    /// Without one, a solve aims at 1e-8 in double precision and 1e-5 in single, and may also succeed at the
    /// [limit of rounding](StopReason::RoundingLimit). A value's error is about the square of its residual.
    #[must_use]
    pub fn with_tolerance(&self, tolerance: f64) -> Self {
        Self {
            tolerance: Some(tolerance),
            ..self.clone()
        }
    }

    /// The same problem with another limit on a solve's iterations than 10,000.
    #[must_use]
    pub fn with_max_iterations(&self, max_iterations: usize) -> Self {
        Self {
            max_iterations,
            ..self.clone()
        }
    }

    /// Starts finding so many pairs with the lowest values.
    ///
    /// # Errors
    ///
    /// The future fails if the shapes do not fit, a matrix is not self-adjoint or not finite, or M proves not positive
    /// definite. If the tolerance is missed it fails with [`NoConvergence`](crate::ErrorKind::NoConvergence), and
    /// [`Error::eigenpairs`] has what it reached.
    #[track_caller]
    pub fn lowest(&self, count: usize) -> EigenSolving<T> {
        self.begin(count, false)
    }

    /// As [`lowest`](Self::lowest), for the highest values. No approximation of K helps to find those, so it takes more
    /// iterations.
    #[track_caller]
    pub fn highest(&self, count: usize) -> EigenSolving<T> {
        self.begin(count, true)
    }

    async fn check(&self, count: usize) -> Result<()> {
        self.pencil.check().await?;
        let n = self.pencil.k.nrows();
        if let Some(guess) = &self.guess {
            // The product fails unless the guess fits.
            (&self.pencil.k * guess.block(0, 0, guess.nrows(), guess.ncols().min(1))).await?;
            check_finite(guess, "the guess").await?;
        }
        let message = match self.tolerance {
            Some(tolerance) if tolerance.is_nan() || tolerance < 0.0 => {
                format!("the tolerance must be zero or more, but is {tolerance}")
            }
            _ if count > n => format!(
                "a matrix of order {n} does not have {}",
                counted(count, "eigenvalue")
            ),
            _ => return Ok(()),
        };
        Err(Error::invalid(message))
    }

    #[track_caller]
    fn begin(&self, count: usize, is_highest: bool) -> EigenSolving<T> {
        let ((reporter, progress), problem) = (progress::channel(), self.clone());
        let job = Job::start(self.pencil.k.device(), async move {
            crate::runtime::leave_caller().await;
            problem.check(count).await?;
            let Self {
                mut pencil,
                mut preconditioner,
                guess,
                tolerance,
                max_iterations,
            } = problem;
            if count == 0 {
                let vectors = DeviceMatrix::zeros(pencil.k.device(), pencil.k.nrows(), 0).await?;
                let (values, residuals) = Default::default();
                return Ok(Eigenpairs {
                    values,
                    vectors,
                    residuals,
                    iterations: 0,
                    stop: StopReason::Converged,
                });
            }
            if is_highest {
                pencil.k = (-pencil.k).into_inner();
                let jacobi =
                    |m| Iterative::compute(Method::Cg, m, Preconditioner::Jacobi).preconditioner();
                preconditioner = Some(pencil.m.as_ref().map_or(Preconditioner::None, jacobi));
            }
            let rule = Rule::new::<T>(tolerance);
            let solver = Lobpcg {
                pencil,
                preconditioner,
                guess,
                count,
                rule,
                max_iterations,
                reporter,
            };
            let mut pairs = solver.run().await?;
            if is_highest {
                pairs.values.iter_mut().for_each(|value| *value = -*value);
            }
            pairs.vectors.ready().await?;
            if pairs.stop.is_success() {
                Ok(pairs)
            } else {
                Err(solver.failure(pairs))
            }
        });
        EigenSolving { job, progress }
    }
}

impl<T: Scalar> fmt::Debug for Eigenproblem<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Eigenproblem")
            .field("k", &self.pencil.k)
            .field("m", &self.pencil.m)
            .finish_non_exhaustive()
    }
}
