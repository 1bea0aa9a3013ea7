//! What is printed.

use std::process::ExitCode;

use linflow::{Device, SparseEngine, StopReason};

use super::common;
use super::options::{Precond, Solver};

/// The outcome. The iterations and the time are those of all the methods that were tried.
#[derive(Debug)]
pub struct Report {
    pub device: Device,
    /// How many shared the work, in `solve_distributed`. The device is then the first one's.
    pub ranks: Option<usize>,
    /// The one that found x.
    pub solver: Solver,
    /// Its library, if it is a sparse direct one.
    pub engine: Option<SparseEngine>,
    /// Its last preconditioner, if it is an iterative one.
    pub precond: Option<Precond>,
    pub shape: (usize, usize),
    pub nnz: usize,
    pub iterations: usize,
    pub residual: f64,
    pub stop: StopReason,
    pub seconds: f64,
    /// A line for each method that failed.
    pub failures: Vec<String>,
}

impl Report {
    pub fn converged(&self) -> bool {
        use StopReason::{Converged, LeastSquares, RoundingLimit};
        matches!(self.stop, Converged | LeastSquares | RoundingLimit)
    }

    pub fn status(&self) -> ExitCode {
        ExitCode::from(u8::from(!self.converged()))
    }

    /// Prints the failures and the report, and gives the exit status.
    pub fn print(&self, json: bool) -> common::Result<ExitCode> {
        self.failures
            .iter()
            .for_each(|failure| common::warn(failure));
        common::print(&if json { self.json() } else { self.text() })?;
        Ok(self.status())
    }

    /// The report for programs.
    pub fn json(&self) -> String {
        let mut object = serde_json::json!({
            "device": self.device.to_string(),
            "method": self.solver.name(),
            "rows": self.shape.0,
            "cols": self.shape.1,
            "nnz": self.nnz,
            "iterations": self.iterations,
            "relative_residual": self.residual,
            "converged": self.converged(),
            "seconds": self.seconds,
        });
        if let Some(ranks) = self.ranks {
            object["ranks"] = ranks.into();
        }
        object.to_string()
    }

    /// The report for people.
    pub fn text(&self) -> String {
        let converged = match self.stop {
            StopReason::Converged => "yes",
            StopReason::LeastSquares => "yes, to a least-squares solution",
            StopReason::RoundingLimit => "yes, as far as rounding allows",
            _ => "no",
        };
        let engine = match self.engine {
            Some(SparseEngine::Cudss) => " (cuDSS, on the GPU)",
            Some(SparseEngine::Faer) => " (faer, on the host)",
            _ => match self.precond {
                Some(Precond::Jacobi) => " with Jacobi",
                Some(Precond::BlockJacobi) => " with block Jacobi",
                Some(Precond::Ilu) => " with ILU",
                Some(Precond::Ic) => " with IC",
                Some(Precond::Amg) => " with multigrid",
                Some(Precond::None) | None => "",
            },
        };
        let ranks = self.ranks.map_or(String::new(), |ranks| {
            format!("\nranks:             {ranks}")
        });
        format!(
            "device:            {}{ranks}\n\
             matrix:            {}×{}, {} entries\n\
             method:            {}{engine}\n\
             iterations:        {}\n\
             relative residual: {:.2e}\n\
             converged:         {converged}\n\
             time:              {:.3} ms",
            common::describe(&self.device),
            self.shape.0,
            self.shape.1,
            self.nnz,
            self.solver.name(),
            self.iterations,
            self.residual,
            self.seconds * 1e3,
        )
    }
}
