//! The solver that users set up and call.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture, Shared};

use super::inverse::{InnerSolver, Inverse};
use super::method::Method;
use super::operator::{Entered, Guarded, LinearOperator, Sparse};
use super::preconditioner::{Preconditioner, SolverPart};
use super::progress::{Level, Progress, Reporter};
use super::rule::Rule;
use super::scales::{Probed, Scales};
use super::setup::Setup;
use super::solution::{Solution, Solving};
use super::solve::solve;
use super::system::System;
use super::{columns, progress};
use crate::dense::Operation;
use crate::ir::Opcode;
use crate::ranks::Ranks;
use crate::sparse::distributed::{RowBlock, Rows};
use crate::{
    Communicator, Device, DeviceMatrix, Error, Job, Op, Operand, Result, Scalar, SparseOperand,
};

/// An iterative solver for one matrix: set it up once, and solve as often as you like.
///
/// The vectors stay on the device. A solve converges when ‖b − A·x‖ ≤ tolerance·‖b‖ for the true
/// residual, not only for the method's recurrence. Where the two disagree, it goes on from the true
/// one for as long as that helps. The test must also hold, within a factor of 32, with the rows scaled
/// to one size, so that heavy rows such as penalties cannot hide the others.
///
/// With a [`DistributedMatrix`](crate::DistributedMatrix), each set-up and solve is a collective, and b and x are each
/// rank's own rows.
///
/// [The manual](crate::manual::p08_sparse#solvers) compares the methods, and says when a solve stops.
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
    sparse: Option<RowBlock<T>>,
    communicator: Option<Communicator>,
    preconditioner: Preconditioner<T>,
    setup: Shared<Job<Setup<T>>>,
    levels: Progress<Level>,
    rule: Rule,
    absolute: f64,
    max_iterations: Option<usize>,
}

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
        a: impl SparseOperand<T>,
        preconditioner: Preconditioner<T>,
    ) -> Op<Self> {
        Self::of_sparse(method, a.into_rows(), preconditioner, None)
    }

    #[track_caller]
    fn of_sparse(
        method: Method,
        Rows(mut a, communicator): Rows<T>,
        preconditioner: Preconditioner<T>,
        earlier: Option<&Self>,
    ) -> Op<Self> {
        let mut values = a.local.values().clone().plain();
        if earlier.is_some_and(|earlier| earlier.communicator.is_some()) && communicator.is_none() {
            let message = "a distributed solver can be refreshed only with a `DistributedMatrix`";
            values = values
                .refuse(values.shape(), Error::invalid(message))
                .into_inner();
        }
        a.local = a.local.with_sorted_values(values);
        let is_alike = |earlier: &&Self| {
            earlier.sparse.as_ref().is_some_and(|own| {
                own.remote.is_none()
                    && a.remote.is_none()
                    && own.local.structure.is(&a.local.structure)
            })
        };
        let earlier = earlier
            .filter(is_alike)
            .map(|earlier| earlier.setup.clone());
        Self::start(
            (&a.local.device().clone(), communicator),
            method,
            (Arc::new(a.local.clone()), Some(a)),
            preconditioner,
            earlier,
        )
    }

    /// Starts setting up the same solver for another matrix.
    ///
    /// If that has [new values](crate::SparseMatrix::with_input_values) on this matrix's pattern, only values are
    /// computed: multigrid keeps its aggregates, and an incomplete factorization its fill. Aggregates suit values like
    /// those that they were found for, so use [`compute`](Self::compute) once the iterations have grown. Any other
    /// matrix gets a whole set-up, as LSQR and a distributed matrix always do.
    ///
    /// # Errors
    ///
    /// As for [`compute`](Self::compute).
    #[track_caller]
    pub fn refresh(&self, a: impl SparseOperand<T>) -> Op<Self> {
        let (rule, absolute, max_iterations) = (self.rule, self.absolute, self.max_iterations);
        let solver = Self::of_sparse(
            self.method,
            a.into_rows(),
            self.preconditioner.clone(),
            Some(self),
        );
        solver.wrap(|solver| Self {
            rule,
            absolute,
            max_iterations,
            ..solver
        })
    }

    /// As [`compute`](Self::compute), for a dense matrix or an operator of your own on `device`. To
    /// keep a matrix, pass `a.clone()`. The built-in preconditioners need a sparse matrix, and fail here; take the
    /// [`preconditioner`](Self::preconditioner) of a solver for a nearby one.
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
        Self::start((device, None), method, (a, None), preconditioner, None)
    }

    /// As [`from_operator`](Self::from_operator), for vectors that are spread over the `ranks`. The operator takes this
    /// rank's part of x, gives its part of A·x, and has the shape of those. It may start collectives on that
    /// communicator, as a custom preconditioner may.
    #[track_caller]
    pub fn from_distributed_operator(
        ranks: &Communicator,
        method: Method,
        a: impl LinearOperator<T>,
        preconditioner: Preconditioner<T>,
    ) -> Op<Self> {
        let a = Arc::new(Guarded(Arc::new(a)));
        Self::start(
            (ranks.device(), Some(ranks.clone())),
            method,
            (a, None),
            preconditioner,
            None,
        )
    }

    #[track_caller]
    fn start(
        (device, communicator): (&Device, Option<Communicator>),
        method: Method,
        (a, sparse): (Arc<dyn LinearOperator<T>>, Option<RowBlock<T>>),
        preconditioner: Preconditioner<T>,
        earlier: Option<Shared<Job<Setup<T>>>>,
    ) -> Op<Self> {
        let mut operation = Operation::new::<T>(device, Opcode::Nop);
        sparse
            .iter()
            .for_each(|a| _ = operation.input(1, a.local.values()));
        let (waiter, mut gate) = operation.submit_gated();
        gate.set(Ok(()));
        let (own_shape, matrix, (ranks, ending)) = (
            a.shape(),
            sparse.clone(),
            Ranks::begin(communicator.as_ref()),
        );
        let ((reporter, levels), chosen) = (progress::channel(), preconditioner.clone());
        let setup = Job::start(device, async move {
            let setup = async {
                let earlier = OptionFuture::from(earlier)
                    .await
                    .and_then(|setup| Some(setup.ok()?.inverse));
                Setup::new(
                    (ranks, own_shape, matrix),
                    (method, preconditioner),
                    earlier,
                    reporter,
                )
                .await
            };
            let setup = ending.with(setup.await).await;
            gate.set(setup.clone().map(drop));
            setup
        });
        let solver = Self {
            device: device.clone(),
            method,
            a,
            sparse,
            communicator,
            preconditioner: chosen,
            setup: setup.shared(),
            levels,
            absolute: 0.0,
            rule: Rule::new::<T>(None),
            max_iterations: None,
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

    /// The same solver, whose solves also converge once ‖b − A·x‖ is at most this. One that is negative or NaN makes
    /// them fail.
    #[must_use]
    pub fn with_absolute_tolerance(&self, absolute: f64) -> Self {
        Self {
            absolute,
            ..self.clone()
        }
    }

    /// The same solver with another limit on a solve's iterations. The default is ten for each
    /// unknown, and at least 10,000.
    #[must_use]
    pub fn with_max_iterations(&self, max_iterations: usize) -> Self {
        Self {
            max_iterations: Some(max_iterations),
            ..self.clone()
        }
    }

    /// The matrices that the set-up has come to. It stops once the solver, its clones and its solves have been dropped.
    ///
    /// # Examples
    ///
    /// ```
    /// use futures::StreamExt;
    /// use linflow::{Device, Iterative, Method, Preconditioner, SparseMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let a = SparseMatrix::<f64>::identity(&Device::cpu(), 10);
    /// let cg = Iterative::compute(Method::Cg, &a, Preconditioner::multigrid());
    /// let mut levels = cg.setup_progress();
    /// while let Some(level) = levels.next().await {
    ///     println!("{} unknowns, {} entries", level.unknowns, level.entries);
    /// }
    /// # });
    /// ```
    pub fn setup_progress(&self) -> Progress<Level> {
        self.levels.clone()
    }

    /// This solver's preconditioner, for another solver whose matrix is near this one's. They share the set-up.
    pub fn preconditioner(&self) -> Preconditioner<T> {
        let (setup, n) = (self.setup.clone(), self.a.shape().1);
        let is_scaled = self.method == Method::Lsqr && self.preconditioner.is_built_in();
        let inverse = async move {
            let Setup {
                inverse,
                scales,
                id,
                ..
            } = setup.await?;
            Ok((
                id,
                match scales
                    .and_then(|scales| scales.columns)
                    .filter(|_| is_scaled)
                {
                    Some(columns) => Inverse::Scaled(Arc::new(inverse), columns.inverses),
                    None => inverse,
                },
            ))
        };
        Preconditioner::Solver(SolverPart {
            shape: (n, n),
            communicator: self.communicator.clone(),
            inverse: inverse.boxed().shared(),
        })
    }

    /// This whole solver as another's preconditioner. Give it a loose tolerance or few iterations: it is no failure if
    /// it misses that. Such a preconditioner varies, which MINRES and LSQR cannot take. The host starts each inner
    /// solve.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Iterative, Method, Preconditioner, SparseMatrix};
    ///
    /// # futures::executor::block_on(async {
    /// let device = Device::auto().await?;
    /// let a = SparseMatrix::from_triplets(&device, 2, 2, &[(0, 0, 4.0), (0, 1, 1.0), (1, 1, 3.0)]);
    /// let inner = Iterative::compute(Method::BiCgStab, &a, Preconditioner::Jacobi).with_max_iterations(1);
    /// let outer = Iterative::compute(Method::Gmres { restart: 30 }, &a, inner.as_preconditioner());
    /// assert!(outer.solve(DeviceMatrix::filled(&device, 2, 1, 1.0)).await?.residual <= 1e-8);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn as_preconditioner(&self) -> Preconditioner<T> {
        let (setup, solver) = (self.setup.clone(), Inverse::Solver(Arc::new(self.clone())));
        let inverse = async { Ok((setup.await?.id, solver)) };
        Preconditioner::Solver(SolverPart {
            shape: self.a.shape(),
            communicator: self.communicator.clone(),
            inverse: inverse.boxed().shared(),
        })
    }

    /// Starts solving A·X = B from X = 0. Each column has a solve of its own, and those of a small system run side by
    /// side.
    ///
    /// # Errors
    ///
    /// The future fails if `b` does not fit A, and with [`NotFinite`](crate::ErrorKind::NotFinite) if either
    /// holds a NaN or an infinity. If the tolerance is missed it fails with
    /// [`NoConvergence`](crate::ErrorKind::NoConvergence) or [`Breakdown`](crate::ErrorKind::Breakdown), and
    /// [`Error::solution`] has [the x that it reached](Solution::x).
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
        let fits = |x: &DeviceMatrix<T>, rows| {
            x.shape() == (rows, b.ncols()) && *x.device() == self.device
        };
        if fits(b, rows)
            && guess.is_none_or(|guess| fits(guess, cols))
            && self.rule.tolerance >= 0.0
            && self.absolute >= 0.0
        {
            return None;
        }
        let mut operation = Operation::new::<T>(&self.device, Opcode::Nop);
        self.sparse
            .iter()
            .for_each(|a| _ = operation.input(1, a.local.values()));
        operation.input(2, b).solvable((rows, cols), b.shape());
        if let Some(guess) = guess {
            operation.input(3, guess).same_shapes(
                "a starting guess",
                guess.shape(),
                (cols, b.ncols()),
            );
        }
        let message = format!(
            "the tolerance must be zero or more, but is {}",
            if self.absolute >= 0.0 {
                self.rule.tolerance
            } else {
                self.absolute
            }
        );
        operation.refuse(Error::invalid(message));
        Some(operation.produce((0, 0)))
    }

    #[track_caller]
    fn begin(&self, b: DeviceMatrix<T>, guess: Option<DeviceMatrix<T>>) -> Solving<T> {
        for given in guess.iter().chain([&b]) {
            crate::runtime::trace::require_contents(&given.handle);
        }
        let ((reporter, progress), solver) = (progress::channel(), self.clone());
        let (ranks, ending) = Ranks::begin(self.communicator.as_ref());
        let job = Job::start(&self.device, async move {
            ending
                .with(solver.run(ranks, b, guess, reporter).await)
                .await
        });
        Solving { job, progress }
    }

    async fn run(
        self,
        ranks: Ranks,
        b: DeviceMatrix<T>,
        guess: Option<DeviceMatrix<T>>,
        reporter: Reporter,
    ) -> Result<Solution<T>> {
        if let Some(refusal) = self.refusal(&b, guess.as_ref()) {
            refusal.await?;
        }
        let Setup {
            inverse,
            scales,
            adjoint,
            shape,
            is_square,
            id,
        } = self.setup.clone().await?;
        let max_iterations = self
            .max_iterations
            .unwrap_or(shape.1.saturating_mul(10).max(10_000));
        let describe = || {
            let (tolerance, start) = (
                if self.rule.is_given {
                    format!("a tolerance of {:e}", self.rule.tolerance)
                } else {
                    "the default tolerance".into()
                },
                if guess.is_some() { "a guess" } else { "zero" },
            );
            format!(
                "a solve by solver {id} of {} column(s) from {start}, to {tolerance} or an absolute one of {}, in at most {max_iterations} iterations",
                b.ncols(),
                self.absolute
            )
        };
        ranks.agree_on(describe).await?;
        if b.ncols() != 1 {
            let column = |j| {
                self.begin(
                    b.col(j).into(),
                    guess.as_ref().map(|guess| guess.col(j).into()),
                )
            };
            return columns::solve_each(
                &self.device,
                (self.a.shape().1, b.ncols()),
                &ranks,
                reporter,
                column,
            )
            .await;
        }
        if self.sparse.is_none() || !inverse.is_fixed() {
            crate::runtime::leave_caller().await;
        }
        let sparse = self.sparse.map(|a| Sparse {
            a,
            adjoint,
            ranks: ranks.clone(),
        });
        let a: Arc<dyn LinearOperator<T>> = match &sparse {
            Some(sparse) => Arc::new(sparse.clone()),
            None => Arc::new(Entered(self.a, ranks.clone())),
        };
        let scales = match scales {
            Some(scales) => scales,
            None => {
                Scales::of_operator(
                    Probed {
                        device: &self.device,
                        a: &*a,
                        ranks: &ranks,
                        shape,
                    },
                    self.method,
                )
                .await?
            }
        };
        let system = System {
            method: self.method,
            a,
            sparse,
            ranks,
            shape,
            is_square,
            scales,
            inverse,
            is_built_in: self.preconditioner.is_built_in(),
            b: b.plain(),
            reporter,
            iterations: 0,
            max_iterations,
            a_norm: 0.0,
            b_norms: None,
        };
        solve(system, guess, self.rule, self.absolute).await
    }
}

impl<T: Scalar> InnerSolver<T> for Iterative<T> {
    fn approximate(&self, b: DeviceMatrix<T>) -> BoxFuture<'static, Result<DeviceMatrix<T>>> {
        let best = |outcome: Result<Solution<T>>| match outcome {
            Ok(solution) => Ok(solution.x),
            Err(error) => error
                .solution::<T>()
                .map(|best| best.x.clone())
                .ok_or(error),
        };
        self.solve(b).map(best).boxed()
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
