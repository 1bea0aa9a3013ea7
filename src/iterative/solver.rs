//! The solver that users set up and call.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Shared, try_join};

use super::method::Method;
use super::operator::{Guarded, LinearOperator};
use super::preconditioner::{Inverse, Preconditioner};
use super::rule::Rule;
use super::scales::Scales;
use super::solution::Solving;
use super::system::System;
use super::{driver, progress};
use crate::dense::Operation;
use crate::ir::Opcode;
use crate::{Device, DeviceMatrix, Error, ErrorKind, Job, Op, Operand, Scalar, SparseMatrix};

/// An iterative solver for one matrix: set it up once, and solve as often as you like.
///
/// The vectors stay on the device. A solve converges when ‖b − A·x‖ ≤ tolerance·‖b‖ for the true
/// residual, not only for the method's recurrence. Where the two disagree, it goes on from the true
/// one for as long as that helps. The test must also hold, within a factor of 32, with the rows scaled
/// to one size, so that heavy rows such as penalties cannot hide the others.
///
/// # Examples
///
/// ```
/// use linflow::{Device, DeviceMatrix, Iterative, Method, Preconditioner, SparseMatrix};
///
/// # futures::executor::block_on(async {
/// let device = Device::auto().await?;
/// let triplets = [(0, 0, 4.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)];
/// let a = SparseMatrix::from_triplets(&device, 2, 2, &triplets);
/// let b = DeviceMatrix::from_rows(&device, &[[5.0], [4.0]]);
/// let cg = Iterative::compute(Method::Cg, &a, Preconditioner::Jacobi).with_tolerance(1e-12);
/// assert!(cg.solve(&b).await?.residual <= 1e-12);
///
/// // A solve that misses its tolerance fails, but what it found is not lost.
/// let error = cg.with_max_iterations(1).solve(&b).await.unwrap_err();
/// assert_eq!(error.solution::<f64>().unwrap().iterations, 1);
/// # Ok::<(), linflow::Error>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Iterative<T: Scalar> {
    device: Device,
    method: Method,
    a: Arc<dyn LinearOperator<T>>,
    sparse: Option<SparseMatrix<T>>,
    setup: Shared<Job<Setup<T>>>,
    rule: Rule,
    max_iterations: usize,
}

/// The preconditioner, and the scales of a sparse matrix.
type Setup<T> = (Inverse<T>, Option<Scales<T>>);

impl<T: Scalar> Iterative<T> {
    /// Starts setting up the preconditioner.
    ///
    /// # Errors
    ///
    /// The future fails if `a` is not square and the method is not LSQR, or if the preconditioner
    /// cannot be made. So does every solve.
    #[track_caller]
    pub fn compute(
        method: Method,
        a: impl Into<SparseMatrix<T>>,
        preconditioner: Preconditioner<T>,
    ) -> Op<Self> {
        let a = a.into();
        let a = a.with_sorted_values(a.values().clone().plain());
        Self::start(
            &a.device().clone(),
            method,
            Arc::new(a.clone()),
            Some(a),
            preconditioner,
        )
    }

    /// As [`compute`](Self::compute), for a dense matrix or an operator of your own on `device`. To
    /// keep a matrix, pass `a.clone()`. The Jacobi preconditioners need a sparse matrix, and fail here.
    /// Each solve first finds the sizes of the rows, from four products with random columns, or 16 if
    /// they are uneven. LSQR does the same for the columns.
    #[track_caller]
    pub fn from_operator(
        device: &Device,
        method: Method,
        a: impl LinearOperator<T>,
        preconditioner: Preconditioner<T>,
    ) -> Op<Self> {
        let a = Arc::new(Guarded(Arc::new(a)));
        Self::start(device, method, a, None, preconditioner)
    }

    #[track_caller]
    fn start(
        device: &Device,
        method: Method,
        a: Arc<dyn LinearOperator<T>>,
        sparse: Option<SparseMatrix<T>>,
        preconditioner: Preconditioner<T>,
    ) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Nop);
        sparse
            .iter()
            .for_each(|a| _ = operation.input(1, a.values()));
        let (waiter, mut gate) = operation.submit_gated();
        gate.set(Ok(()));
        let ((rows, cols), matrix) = (a.shape(), sparse.clone());
        let setup = Job::start(device, async move {
            let setup = match method {
                Method::Gmres { restart: 0 } => Err(Error::new(
                    ErrorKind::InvalidInput,
                    "GMRES needs to keep at least one vector",
                )),
                Method::Cg | Method::BiCgStab | Method::Gmres { .. } if rows != cols => {
                    let message = format!(
                        "{} needs a square matrix, but this is {rows}×{cols}; use LSQR",
                        method.name()
                    );
                    Err(Error::new(ErrorKind::Shape, message))
                }
                _ => {
                    let is_built_in = preconditioner.is_built_in();
                    let scales = async {
                        let Some(a) = &matrix else { return Ok(None) };
                        Scales::of_sparse(a, method, is_built_in).await.map(Some)
                    };
                    let is_normal = method == Method::Lsqr;
                    let inverse = preconditioner.invert(matrix.clone(), cols, is_normal);
                    try_join(inverse, scales).await
                }
            };
            gate.set(setup.clone().map(drop));
            setup
        });
        let solver = Self {
            device: device.clone(),
            method,
            a,
            sparse,
            setup: setup.shared(),
            rule: Rule::new::<T>(None),
            max_iterations: cols.saturating_mul(10).max(10_000),
        };
        Op::new(solver, waiter)
    }

    /// The same solver with a tolerance for ‖b − A·x‖ / ‖b‖, which its solves must meet. One that is
    /// negative or NaN makes them fail.
    ///
    /// Without one, a solve aims at 1e-8 in double precision and 1e-5 in single, and may also succeed at
    /// the [limit of rounding](super::solution::StopReason::RoundingLimit).
    #[must_use]
    pub fn with_tolerance(&self, tolerance: f64) -> Self {
        Self {
            rule: Rule::new::<T>(Some(tolerance)),
            ..self.clone()
        }
    }

    /// The same solver with another limit on a solve's iterations. The default is ten for each
    /// unknown, and at least 10,000.
    #[must_use]
    pub fn with_max_iterations(&self, max_iterations: usize) -> Self {
        Self {
            max_iterations,
            ..self.clone()
        }
    }

    /// Starts solving A·x = b from x = 0, for one column `b`.
    ///
    /// # Errors
    ///
    /// The future fails if `b` does not fit A, and with [`NotFinite`](ErrorKind::NotFinite) if either
    /// holds a NaN or an infinity. If the tolerance is missed it fails with
    /// [`NoConvergence`](ErrorKind::NoConvergence) or [`Breakdown`](ErrorKind::Breakdown), and
    /// [`Error::solution`] has [the x that it reached](super::solution::Solution::x).
    #[track_caller]
    pub fn solve(&self, b: impl Operand<T>) -> Solving<T> {
        self.begin(b.into(), None)
    }

    /// As [`solve`](Self::solve), from x = `guess`.
    #[track_caller]
    pub fn solve_from(&self, b: impl Operand<T>, guess: impl Operand<T>) -> Solving<T> {
        self.begin(b.into(), Some(guess.into()))
    }

    /// A future that fails with the first cause, if the operands do not fit.
    #[track_caller]
    fn refusal(
        &self,
        b: &DeviceMatrix<T>,
        guess: Option<&DeviceMatrix<T>>,
    ) -> Option<Op<DeviceMatrix<T>>> {
        let (rows, cols) = self.a.shape();
        let fits = |x: &DeviceMatrix<T>, rows| x.shape() == (rows, 1) && *x.device() == self.device;
        if fits(b, rows)
            && guess.is_none_or(|guess| fits(guess, cols))
            && self.rule.tolerance >= 0.0
        {
            return None;
        }
        let mut operation = Operation::new::<T>(&self.device, Opcode::Nop);
        self.sparse
            .iter()
            .for_each(|a| _ = operation.input(1, a.values()));
        operation.input(2, b).solvable((rows, cols), b.shape());
        operation.require(b.ncols() == 1, || {
            format!("an iterative solve takes one column, not {}", b.ncols())
        });
        if let Some(guess) = guess {
            operation
                .input(3, guess)
                .same_shapes("a starting guess", guess.shape(), (cols, 1));
        }
        let message = format!(
            "the tolerance must be zero or more, but is {}",
            self.rule.tolerance
        );
        operation.refuse(Error::new(ErrorKind::InvalidInput, message));
        Some(operation.produce((0, 0)))
    }

    #[track_caller]
    fn begin(&self, b: DeviceMatrix<T>, guess: Option<DeviceMatrix<T>>) -> Solving<T> {
        for given in guess.iter().chain([&b]) {
            crate::runtime::trace::require_contents(&given.handle);
        }
        let ((reporter, progress), solver) = (progress::channel(), self.clone());
        let job = Job::start(&self.device, async move {
            if let Some(refusal) = solver.refusal(&b, guess.as_ref()) {
                refusal.await?;
            }
            let (inverse, scales) = solver.setup.await?;
            if solver.sparse.is_none() || matches!(inverse, Inverse::Custom(_)) {
                crate::runtime::leave_caller().await;
            }
            let scales = match scales {
                Some(scales) => scales,
                None => Scales::of_operator(&solver.device, &*solver.a, solver.method).await?,
            };
            let system = System {
                method: solver.method,
                a: solver.a,
                sparse: solver.sparse,
                scales,
                inverse,
                b: b.plain(),
                reporter,
                iterations: 0,
                max_iterations: solver.max_iterations,
                a_norm: 0.0,
                b_norms: None,
            };
            driver::solve(system, guess, solver.rule).await
        });
        Solving { job, progress }
    }
}

impl<T: Scalar> fmt::Debug for Iterative<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iterative")
            .field("method", &self.method)
            .field("shape", &self.a.shape())
            .field("tolerance", &self.rule.tolerance)
            .field("max_iterations", &self.max_iterations)
            .finish_non_exhaustive()
    }
}
