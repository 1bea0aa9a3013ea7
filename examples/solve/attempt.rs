//! One method's attempt at a system that is on the device.

use std::time::Instant;

use futures::future::join;
use linflow::{
    DeviceMatrix, Error, ErrorKind, Iterative, Method, Preconditioner, Qr, Result, Scalar, Side,
    SparseEngine, SparseLdlt, SparseLlt, SparseLu, SparseMatrix, StopReason, Svd,
};

use super::bar;
use super::loaded::{Loaded, Matrix};
use super::options::{Precond, Solver};

const GMRES_VECTORS: usize = 50;
/// A multiple of the usual counts of unknowns at a mesh's node: 2, 3, 4 and 6.
const BLOCK: usize = 12;
/// The iterations after which a stronger preconditioner is worth its set-up.
const SLOW: usize = 300;
/// The library's default tolerance, which the direct methods are held to as well.
const TOLERANCE: f64 = 1e-8;
/// The greatest residual that passes, with no tolerance given, if rounding allows no better.
pub const SMALL_RESIDUAL: f64 = 1e-4;

/// How a method is to run.
#[derive(Clone, Copy)]
pub struct Settings {
    pub precond: Precond,
    /// One that takes over if the first is slow.
    pub stronger: Option<Precond>,
    /// If not the library's own.
    pub tolerance: Option<f64>,
    /// On the iterations, if not the library's own.
    pub limit: Option<usize>,
}

/// What a method found. That is x = 0 if it could not start.
pub struct Attempt<T: Scalar> {
    pub solver: Solver,
    pub engine: Option<SparseEngine>,
    /// The last that an iterative method used.
    pub precond: Option<Precond>,
    pub x: DeviceMatrix<T>,
    pub iterations: usize,
    /// ‖b − A·x‖ / ‖b‖, which is finite.
    pub residual: f64,
    pub stop: StopReason,
    /// Why it failed, if it did.
    pub failure: Option<String>,
    pub seconds: f64,
}

impl<T: Scalar> Attempt<T> {
    /// A numerical failure is part of the attempt. Only one of the device is an error.
    pub async fn run(solver: Solver, system: &Loaded<T>, settings: Settings) -> Result<Self> {
        let (a, b) = (system.a.local(), &system.b);
        let mut attempt = Self {
            solver,
            engine: None,
            precond: None,
            x: DeviceMatrix::zeros(a.device(), a.ncols(), 1).await?,
            iterations: 0,
            residual: if system.is_b_zero { 0.0 } else { 1.0 },
            stop: StopReason::Breakdown,
            failure: None,
            seconds: 0.0,
        };
        let method = match solver {
            Solver::Cg => Some(Method::Cg),
            Solver::Minres => Some(Method::Minres),
            Solver::BiCgStab => Some(Method::BiCgStab),
            Solver::Gmres => Some(Method::Gmres {
                restart: GMRES_VECTORS,
            }),
            Solver::Lsqr => Some(Method::Lsqr),
            Solver::Llt | Solver::Ldlt | Solver::Lu | Solver::Qr | Solver::Svd => None,
        };
        if let Some(method) = method {
            // Kernels compile on first use. Any failure here comes again in the timed solve.
            _ = iterative(method, &system.a, settings)
                .with_max_iterations(2)
                .solve(b)
                .await;
        } else if solver.is_sparse_direct() {
            _ = SparseLu::compute(SparseMatrix::<T>::identity(a.device(), 1)).await;
        }
        let start = Instant::now();
        let result = match method {
            Some(method) => attempt.iterate_in_stages(method, system, settings).await,
            None => attempt.factor(a, b, settings.tolerance).await,
        };
        attempt.seconds = start.elapsed().as_secs_f64();
        // Factors that do not fit leave room for an iterative method.
        let filled_in =
            |error: &Error| solver.is_sparse_direct() && error.kind() == ErrorKind::OutOfMemory;
        let is_factored_by_half = solver.is_sparse_direct() && solver.needs_self_adjoint();
        match result {
            // The method does not suit the matrix, which is no fault of the file.
            Err(error) if is_factored_by_half && error.kind() == ErrorKind::InvalidInput => {
                attempt.failure =
                    Some("the matrix differs from its adjoint; use --method lu".into());
            }
            // Nor is it if the preconditioner does not.
            Err(error) if method.is_some() && error.kind() == ErrorKind::InvalidInput => {
                attempt.failure = Some(explain(&error))
            }
            Err(error) if !is_numerical(&error) && !filled_in(&error) => return Err(error),
            Err(error) => attempt.failure = Some(explain(&error)),
            Ok(()) => {}
        }
        Ok(attempt)
    }

    /// Turns to the stronger preconditioner if the first is slow, and back if that is no help.
    async fn iterate_in_stages(
        &mut self,
        method: Method,
        system: &Loaded<T>,
        settings: Settings,
    ) -> Result<()> {
        let all = settings.limit.unwrap_or(usize::MAX);
        if let Some(stronger) = settings.stronger.filter(|_| all > SLOW) {
            let first = self
                .iterate(
                    method,
                    system,
                    Settings {
                        limit: Some(SLOW),
                        ..settings
                    },
                )
                .await;
            if first.is_ok() || self.stop != StopReason::IterationLimit {
                return first;
            }
            let limit = settings.limit.map(|all| all - self.iterations);
            let second = self
                .iterate(
                    method,
                    system,
                    Settings {
                        precond: stronger,
                        limit,
                        ..settings
                    },
                )
                .await;
            if second.is_ok()
                || self.stop == StopReason::Stagnated && method == Method::Cg
                || self.iterations == all
            {
                return second;
            }
        }
        let limit = settings.limit.map(|all| all - self.iterations);
        self.iterate(method, system, Settings { limit, ..settings })
            .await
    }

    /// Goes on from the x that has been found so far.
    async fn iterate(
        &mut self,
        method: Method,
        system: &Loaded<T>,
        settings: Settings,
    ) -> Result<()> {
        let (solver, name) = (iterative(method, &system.a, settings), self.solver.name());
        let tolerance = settings.tolerance.unwrap_or(TOLERANCE);
        let solving = if self.iterations == 0 {
            solver.solve(&system.b)
        } else {
            solver.solve_from(&system.b, &self.x)
        };
        self.precond = Some(settings.precond);
        let bar = bar::show(&name, solving.progress(), tolerance);
        let (result, ()) = join(solving, bar).await;
        if let Some(found) = result.as_ref().map_or_else(Error::solution, Some) {
            (self.x, self.residual) = (found.x.clone(), found.residual);
            (self.iterations, self.stop) = (self.iterations + found.iterations, found.stop);
        }
        result.map(drop)
    }

    async fn factor(
        &mut self,
        a: &SparseMatrix<T>,
        b: &DeviceMatrix<T>,
        given: Option<f64>,
    ) -> Result<()> {
        let tolerance = given.unwrap_or(TOLERANCE);
        let full = a.nrows().min(a.ncols());
        let (x, rank) = match self.solver {
            Solver::Llt => {
                let llt = SparseLlt::compute(a, Side::Lower).await?;
                self.engine = llt.engine();
                (llt.solve(b), full)
            }
            Solver::Ldlt => {
                let ldlt = SparseLdlt::compute(a, Side::Lower).await?;
                self.engine = ldlt.engine();
                (ldlt.solve(b), full)
            }
            Solver::Lu => {
                let lu = SparseLu::compute(a).await?;
                self.engine = lu.engine();
                (lu.solve(b), full)
            }
            Solver::Qr => (Qr::compute(a.to_dense()).solve(b), full),
            _ => {
                let svd = Svd::compute(a.to_dense());
                (svd.solve(b), svd.rank().await?)
            }
        };
        let residual = match (b - a * &x).norm().await?.re_im().0 {
            0.0 => 0.0,
            norm => norm / b.norm().await?.re_im().0,
        };
        if !residual.is_finite() {
            self.failure = Some("the solution overflows".into());
            return Ok(());
        }
        (self.x, self.residual) = (x.await?, residual);
        self.stop = if residual <= tolerance {
            StopReason::Converged
        } else if rank < a.nrows() {
            StopReason::LeastSquares
        } else if given.is_none() && residual <= SMALL_RESIDUAL {
            // These methods are backward stable, so what they leave is rounding.
            StopReason::RoundingLimit
        } else {
            self.failure = Some(format!(
                "the relative residual is {residual:.2e}, above the tolerance {tolerance:.2e}; if \
                 rounding is the cause, raise --tol"
            ));
            StopReason::Stagnated
        };
        Ok(())
    }
}

fn iterative<T: Scalar>(method: Method, a: &Matrix<T>, settings: Settings) -> Iterative<T> {
    let preconditioner = match settings.precond {
        Precond::None => Preconditioner::None,
        Precond::Jacobi => Preconditioner::Jacobi,
        Precond::BlockJacobi => Preconditioner::BlockJacobi { order: BLOCK },
        Precond::Ilu => Preconditioner::ilu(),
        Precond::Ic => Preconditioner::ic(),
        Precond::Amg => Preconditioner::multigrid(),
    };
    let mut solver = a.solver(method, preconditioner);
    if let Some(tolerance) = settings.tolerance {
        solver = solver.with_tolerance(tolerance);
    }
    match settings.limit {
        Some(limit) => solver.with_max_iterations(limit),
        None => solver,
    }
}

/// The library's message, for one who chooses methods by flags and whose file counts from 1.
fn explain(error: &Error) -> String {
    let text = (error.message().replace("`Svd`", "--method svd"))
        .replace("`SparseLdlt`", "--method ldlt")
        .replace("`SparseLu`", "--method lu");
    match error.kind() {
        ErrorKind::NotPositiveDefinite { .. }
        | ErrorKind::Singular { .. }
        | ErrorKind::RankDeficient { .. } => text + " (rows and columns count from 0 here)",
        _ => text,
    }
}

fn is_numerical(error: &Error) -> bool {
    use ErrorKind::{
        Breakdown, Inaccurate, NoConvergence, NotFinite, NotPositiveDefinite, RankDeficient,
        Singular,
    };
    matches!(
        error.kind(),
        Breakdown
            | Inaccurate
            | NoConvergence
            | NotFinite
            | NotPositiveDefinite { .. }
            | RankDeficient { .. }
            | Singular { .. }
    )
}
