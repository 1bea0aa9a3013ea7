//! Solves a sparse system over the ranks of an MPI job.
//!
//! `cargo build --release --features mpi --example solve_distributed`, and then
//! `mpirun -n 4 target/release/examples/solve_distributed FILE.mtx[.gz] [OPTIONS]`; `--help` lists the options.
//!
//! [`ranks`] starts the communicator, and [`share`] gives each rank its rows. The rest is that of the example `solve`.

#[path = "../solve/attempt.rs"]
mod attempt;
#[path = "../solve/bar.rs"]
mod bar;
#[allow(dead_code, reason = "only rank 0 prints the help")]
#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "no rank has the whole matrix")]
#[path = "../solve/loaded.rs"]
mod loaded;
#[allow(dead_code, reason = "the help differs")]
#[path = "../solve/options.rs"]
mod options;
#[path = "../solve/plan.rs"]
mod plan;
#[allow(dead_code, reason = "only its checks serve")]
#[path = "../solve/problem.rs"]
mod problem;
mod ranks;
#[path = "../solve/report.rs"]
mod report;
mod share;

use std::env::args_os;
use std::process::ExitCode;

use linflow::matrix_market::{WriteOptions, write_dense};
use linflow::{Communicator, Complex, DeviceMatrix, HostMatrix, Scalar};
use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator as _;

use self::common::Result;
use self::common::output::Output;
use self::options::Options;
use self::ranks::on_all;
use self::share::Source;

const HELP: &str = "\
Usage: mpirun -n RANKS solve_distributed (FILE.mtx[.gz] | --laplacian N) [OPTIONS]

Solves A x = b, or the least-squares problem, with a block of the rows of A on each rank.

  --laplacian N  In place of a file, the 7-point Laplacian of an N x N x N grid
  --rhs B.mtx    One column, in either format [default: A times ones]
  --method M     auto, cg, minres, bicgstab, gmres or lsqr [default: auto]
  --precond P    none, jacobi, block-jacobi, ilu, ic or amg [default: jacobi, and if that is slow,
                 amg for cg and ilu for bicgstab and gmres]
  --tol T        The relative residual to reach [default: 1e-8, or up to 1e-4 if rounding allows
                 no better]
  --max-iter N   The most iterations in all [default: for each method, 10 an unknown or 10,000]
  --out X.mtx    Write x, from rank 0
  --json         Print one object, with the keys of `solve` and `ranks`
  -h, --help     Print this help

Advice to use a direct method, such as lu, is for the example `solve`, which has those.

Every rank reads the files, and keeps its own rows. Each takes its host's next GPU. If a host has
too few, all take the CPU. LINFLOW_DEVICE=cpu|cuda insists on either.

Exit status: 0 if solved, 1 for a numerical failure (stderr has the cause), 2 for bad input.";

fn main() -> ExitCode {
    let Some((mpi, _)) = mpi::initialize_with_threading(Threading::Multiple) else {
        return common::exit(Err("MPI did not start".into()));
    };
    let world = mpi.world();
    match futures::executor::block_on(run(&world)) {
        // All ranks have the same error, unless one is lost.
        Err(error) if world.rank() > 0 && !ranks::is_lost(&*error) => ExitCode::from(2),
        outcome => common::exit(outcome),
    }
}

async fn run(world: &SimpleCommunicator) -> Result<ExitCode> {
    ranks::check_arguments(world)?;
    let mut side = None;
    let options = Options::parse_with(args_os().skip(1), Some(&mut side));
    let Some(options) = options.map_err(|error| format!("{error}; try --help"))? else {
        return if world.rank() == 0 {
            common::print(HELP)
        } else {
            Ok(())
        }
        .map(|()| ExitCode::SUCCESS);
    };
    if let Some(solver) = options
        .method
        .filter(|solver| solver.is_dense() || solver.is_sparse_direct())
    {
        return Err(format!(
            "{} needs the whole matrix; use cg, minres, bicgstab, gmres or lsqr",
            solver.name()
        )
        .into());
    }
    let ranks = ranks::start(world).await?;
    let source = on_all(&ranks, Source::open(&options, side, ranks.size())).await?;
    match source.is_complex() {
        false => solve::<f64>(&ranks, source, &options).await,
        true => solve::<Complex<f64>>(&ranks, source, &options).await,
    }
}

async fn solve<T: Scalar>(
    ranks: &Communicator,
    source: Source<'_>,
    options: &Options,
) -> Result<ExitCode> {
    let inputs = options.rhs.iter().chain([&options.file]);
    let out = options
        .out
        .as_ref()
        .filter(|_| ranks.rank() == 0)
        .map(|path| Output::new(path, inputs));
    let out = on_all(ranks, out.transpose()).await?;
    let (x, mut report) = plan::solve(&source.load::<T>(ranks).await?, options).await?;
    report.ranks = Some(ranks.size());
    let x = match options.out {
        Some(_) => Some(collect(ranks, x).await?),
        None => None,
    };
    if ranks.rank() > 0 {
        // The launcher may end the job at the first status that is not zero, but MPI's end waits for rank 0.
        return Ok(report.status());
    }
    if let Some((out, x)) = out.zip(x) {
        out.write(|file| Ok(write_dense(file, &x, WriteOptions::new())?))?;
    }
    report.print(options.json)
}

/// The whole of x on rank 0, and nothing on the others.
async fn collect<T: Scalar>(ranks: &Communicator, x: DeviceMatrix<T>) -> Result<HostMatrix<T>> {
    let lengths = ranks
        .all_gather(DeviceMatrix::filled(ranks.device(), 1, 1, x.nrows() as f64))
        .to_host()
        .await?;
    let shapes = lengths
        .as_slice()
        .iter()
        .map(|&len| (len as usize, 1))
        .enumerate();
    let mut whole = Vec::new();
    for part in ranks
        .exchange([(0, x)], shapes.filter(|_| ranks.rank() == 0))
        .await?
    {
        whole.extend(part.to_host().await?.into_vec());
    }
    Ok(HostMatrix::from_vec(whole.len(), 1, whole)?)
}
