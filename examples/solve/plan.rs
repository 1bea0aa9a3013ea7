//! Chooses the methods, and tries them in turn.

use linflow::{DeviceMatrix, Result, Scalar, StopReason};

use super::attempt::{Attempt, SMALL_RESIDUAL, Settings};
use super::loaded::{Loaded, Matrix};
use super::options::{Options, Precond, Solver};
use super::report::Report;

const INCONSISTENT: &str = "the matrix is singular, or nearly so, and no x meets the tolerance; \
                            --method lsqr or svd accepts a least-squares solution";

/// The methods to try, of which there is at least one.
fn methods<T: Scalar>(system: &Loaded<T>, options: &Options) -> Vec<Solver> {
    use Solver::{BiCgStab, Cg, Gmres, Ldlt, Lsqr, Lu, Minres};

    let ((rows, cols), [negative, positive, _]) = (system.a.sizes().0, system.diagonal);
    let self_adjoint = system.is_self_adjoint;
    let mut methods = match options.method {
        Some(solver) => return vec![solver],
        None if rows != cols => return vec![Lsqr],
        None if !self_adjoint || negative == rows => {
            vec![BiCgStab, Gmres, Lsqr]
        }
        // With eigenvalues on both sides of zero, MINRES and LSQR gain steadily where the others wander.
        None if positive == rows => vec![Cg, Minres, Lsqr, BiCgStab, Gmres],
        None => vec![Minres, Lsqr, BiCgStab, Gmres],
    };
    // A limit on the iterations is one on the work, which a factorization would not keep to.
    if options.max_iterations.is_none() && matches!(system.a, Matrix::Whole(_)) {
        methods.insert(1, if self_adjoint { Ldlt } else { Lu });
    }
    methods
}

fn default_precond<T: Scalar>(system: &Loaded<T>, solver: Solver) -> Precond {
    let (rows, cols) = system.a.sizes().0;
    let helps = match solver {
        // Of a wide system's many solutions, LSQR finds the shortest only with none.
        Solver::Lsqr => rows >= cols,
        _ => system.diagonal[2] == rows,
    };
    if helps {
        Precond::Jacobi
    } else {
        Precond::None
    }
}

/// Gives the answer of the first method that succeeds, or else the one with the least residual.
pub async fn solve<T: Scalar>(
    system: &Loaded<T>,
    options: &Options,
) -> Result<(DeviceMatrix<T>, Report)> {
    let (shape, nnz) = system.a.sizes();
    let precond = |solver| {
        options
            .precond
            .unwrap_or_else(|| default_precond(system, solver))
    };
    let methods: Vec<_> = methods(system, options)
        .into_iter()
        .map(|solver| (solver, precond(solver)))
        .collect();
    let must_be_exact = options.method.is_none() && shape.0 == shape.1;
    let misused =
        (options.method).filter(|solver| solver.needs_self_adjoint() && !system.is_self_adjoint);

    let (mut attempts, mut left) = (Vec::new(), options.max_iterations);
    let mut cg_stagnated = false;
    for (solver, precond) in methods {
        // Then it has met the limit that rounding sets for every iterative method.
        if cg_stagnated && !solver.is_sparse_direct() {
            break;
        }
        let stronger = match solver {
            Solver::Cg => Some(Precond::Amg),
            Solver::BiCgStab | Solver::Gmres => Some(Precond::Ilu),
            _ => None,
        };
        let settings = Settings {
            precond,
            stronger: stronger.filter(|_| options.precond.is_none()),
            tolerance: options.tolerance,
            limit: left,
        };
        let mut attempt = Attempt::run(solver, system, settings).await?;
        let is_inexact = attempt.stop == StopReason::LeastSquares
            || attempt.stop == StopReason::RoundingLimit && attempt.residual > SMALL_RESIDUAL;
        if must_be_exact && is_inexact {
            attempt.stop = StopReason::Stagnated;
            attempt.failure = Some(INCONSISTENT.into());
        }
        left = left.map(|left| left - attempt.iterations);
        cg_stagnated |= solver == Solver::Cg && attempt.stop == StopReason::Stagnated;
        // No method does better than a refined solution.
        let futile = solver.is_sparse_direct() && attempt.stop == StopReason::Stagnated;
        let last = attempt.failure.is_none() || futile || left == Some(0);
        attempts.push(attempt);
        if last {
            break;
        }
    }

    let failure = |tried: &Attempt<T>| {
        Some(format!(
            "{}: {}",
            tried.solver.name(),
            tried.failure.as_ref()?
        ))
    };
    let mut failures: Vec<_> = attempts.iter().filter_map(failure).collect();
    for (line, next) in failures.iter_mut().zip(&attempts[1..]) {
        *line += &format!("; {} was tried next", next.solver.name());
    }
    if let (Some(solver), [line]) = (misused, &mut failures[..]) {
        let name = solver.name();
        *line += &format!("; the matrix is not symmetric or Hermitian, which {name} needs");
    }
    let solved = attempts.iter().find(|attempt| attempt.failure.is_none());
    let closest = (attempts.iter()).min_by(|a, b| a.residual.total_cmp(&b.residual));
    let best = solved.or(closest).expect("a method was tried");
    let report = Report {
        device: system.b.device().clone(),
        ranks: None,
        solver: best.solver,
        engine: best.engine,
        precond: best.precond,
        shape,
        nnz,
        iterations: attempts.iter().map(|attempt| attempt.iterations).sum(),
        residual: best.residual,
        stop: best.stop,
        seconds: attempts.iter().map(|attempt| attempt.seconds).sum(),
        failures,
    };
    Ok((best.x.clone(), report))
}
