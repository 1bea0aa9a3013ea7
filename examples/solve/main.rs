//! Solves the sparse system in a Matrix Market file.
//!
//! `cargo run --release --example solve -- FILE.mtx[.gz] [OPTIONS]`; `--help` lists the options.
//!
//! [`attempt`] has the calls to the solvers, and [`plan`] chooses among them.

mod attempt;
mod bar;
#[allow(clippy::duplicate_mod, reason = "the tests hold several examples")]
#[path = "../common/mod.rs"]
pub(crate) mod common;
mod loaded;
pub(crate) mod options;
mod plan;
mod problem;
pub(crate) mod report;

use std::process::ExitCode;

use linflow::matrix_market::{WriteOptions, write_dense};
use linflow::{Device, DeviceMatrix, Scalar, SparseMatrix};

use self::common::Result;
use self::common::output::Output;
use self::loaded::{Loaded, Matrix};
use self::options::{HELP, Options};
use self::problem::{Problem, System};
use self::report::Report;

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<ExitCode> {
    let Some(options) = common::options(Options::parse, HELP)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let report = solve(&Device::auto().await?, &options).await?;
    report.print(options.json)
}

/// Reads the files, solves, and writes x. A numerical failure is in the report, and not an error.
pub(crate) async fn solve(device: &Device, options: &Options) -> Result<Report> {
    match Problem::read(options)? {
        Problem::Real(system) => solve_and_write(device, system, options).await,
        Problem::Complex(system) => solve_and_write(device, system, options).await,
    }
}

async fn solve_and_write<T: Scalar>(
    device: &Device,
    System { a, b }: System<T>,
    options: &Options,
) -> Result<Report> {
    let inputs = options.rhs.iter().chain([&options.file]);
    let out = options.out.as_ref().map(|path| Output::new(path, inputs));
    let out = out.transpose()?;
    let system = Loaded {
        is_b_zero: b.iter().all(|&b| b == T::ZERO),
        is_self_adjoint: loaded::is_self_adjoint(&a),
        diagonal: loaded::count_diagonal(a.triplets()),
        b: DeviceMatrix::from_vec(device, b.len(), 1, b).await?,
        a: Matrix::Whole(SparseMatrix::from_host(device, a).await?),
    };
    let (x, report) = plan::solve(&system, options).await?;
    if let Some(out) = out {
        let x = x.to_host().await?;
        out.write(|file| Ok(write_dense(file, &x, WriteOptions::new())?))?;
    }
    Ok(report)
}
