//! Prints the lowest eigenvalues of the matrices in Matrix Market files.
//!
//! `cargo run --release --example modes -- K.mtx[.gz] [OPTIONS]`; `--help` lists the options.

#[allow(clippy::duplicate_mod, reason = "the tests hold several examples")]
#[path = "common/mod.rs"]
mod common;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use linflow::matrix_market::{Field, Header, WriteOptions, write_dense};
use linflow::{
    Complex, Device, Eigenpairs, Eigenproblem, ErrorKind, Scalar, Side, SparseLlt, SparseMatrix,
    StopReason,
};

use self::common::matrices::{ALL_ROWS, Input, open, read_finite};
use self::common::output::Output;
use self::common::{Result, about};

const HELP: &str = "\
Usage: modes K.mtx[.gz] [OPTIONS]

Finds the lowest eigenvalues of K x = lambda M x, for a symmetric or Hermitian Matrix Market matrix K.

  --mass M.mtx  A positive definite M [default: the identity]
  --count N     How many, up to 1000 [default: 6, or all if there are fewer]
  --out X.mtx   Write the vectors, as columns with X' M X = I
  --json        Print one object: device, rows, nnz, values, residuals, iterations, converged, seconds
  -h, --help    Print this help

LINFLOW_DEVICE=cpu|cuda|cuda:N chooses the device.

Exit status: 0 if found, 1 for a numerical failure (stderr has the cause), 2 for bad input.";

/// The iterations after which a factorization is tried as the preconditioner, in place of multigrid.
const SLOW: usize = 100;

#[derive(Debug, Default)]
pub(crate) struct Options {
    stiffness: PathBuf,
    mass: Option<PathBuf>,
    count: Option<usize>,
    out: Option<PathBuf>,
    json: bool,
}

impl Options {
    /// Parses the arguments after the program's name. Gives `None` if they ask for help.
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Option<Self>> {
        use lexopt::Arg::{Long, Short, Value};

        let (mut options, parser, mut file) =
            (Self::default(), &mut lexopt::Parser::from_args(args), None);
        while let Some(arg) = parser.next()? {
            match arg {
                Long("mass") => options.mass = Some(parser.value()?.into()),
                Long("count") => {
                    options.count = Some(common::whole_number(parser, "--count", 1..=1000)?)
                }
                Long("out") => options.out = Some(parser.value()?.into()),
                Long("json") => options.json = true,
                Long("help") | Short('h') => return Ok(None),
                Value(path) if file.is_none() => file = Some(path),
                _ => return Err(arg.unexpected().into()),
            }
        }
        options.stiffness = file.ok_or("a matrix file is needed")?.into();
        Ok(Some(options))
    }
}

/// What to print, and why the values are not to be trusted, if they are not.
pub(crate) struct Report {
    pub text: String,
    pub failure: Option<String>,
}

#[tokio::main]
async fn main() -> ExitCode {
    common::exit(run().await)
}

async fn run() -> Result<ExitCode> {
    let Some(options) = common::options(Options::parse, HELP)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let report = find(&Device::auto().await?, &options).await?;
    report
        .failure
        .iter()
        .for_each(|failure| common::warn(failure));
    common::print(&report.text)?;
    Ok(ExitCode::from(u8::from(report.failure.is_some())))
}

/// Reads the files, solves, and writes the vectors. A numerical failure is in the report, and not an error.
pub(crate) async fn find(device: &Device, options: &Options) -> Result<Report> {
    let has_order = |header: &Header, n: usize| match (header.nrows, header.ncols) {
        shape if shape == (n, n) => Ok(()),
        (rows, cols) => Err(format!("the matrix is {rows}×{cols}, but must be {n}×{n}").into()),
    };
    let k = about(
        &options.stiffness,
        open(&options.stiffness, 1, |k| has_order(k, k.nrows)),
    )?;
    let m = options
        .mass
        .as_ref()
        .map(|path| about(path, open(path, 1, |m| has_order(m, k.header().nrows))));
    let m = m.transpose()?;
    let is_complex = m
        .iter()
        .chain([&k])
        .any(|input| input.header().field == Field::Complex);
    match is_complex {
        true => find_as::<Complex<f64>>(device, options, k, m).await,
        false => find_as::<f64>(device, options, k, m).await,
    }
}

async fn find_as<T: Scalar<Real = f64>>(
    device: &Device,
    options: &Options,
    k: Input,
    m: Option<Input>,
) -> Result<Report> {
    let inputs = options.mass.iter().chain([&options.stiffness]);
    let out = options
        .out
        .as_ref()
        .map(|path| Output::new(path, inputs))
        .transpose()?;
    let upload = |path, input| {
        Result::Ok(SparseMatrix::from_host(
            device,
            about(path, read_finite::<T>(input, ALL_ROWS))?.to_sparse()?,
        ))
    };
    let k = upload(&options.stiffness, k)?.await?;
    let m = match options.mass.as_ref().zip(m) {
        Some((path, m)) => Some(upload(path, m)?.await?),
        None => None,
    };
    let (start, mut iterations) = (Instant::now(), 0);
    let outcome = lowest(
        &k,
        m.as_ref(),
        options.count.unwrap_or(k.nrows().min(6)),
        &mut iterations,
    )
    .await;
    let seconds = start.elapsed().as_secs_f64();
    let (pairs, failure) = match outcome {
        Ok(pairs) => (Some(pairs), None),
        Err(error) => match error.kind() {
            ErrorKind::NoConvergence
            | ErrorKind::NotPositiveDefinite { .. }
            | ErrorKind::NotFinite => (
                error.eigenpairs::<T>().cloned(),
                Some(error.message().replace("`SparseLlt`", "factorization")),
            ),
            _ => return Err(error.into()),
        },
    };
    if let (Some(out), Some(pairs)) = (out, &pairs) {
        let x = pairs.vectors.to_host().await?;
        out.write(|file| Ok(write_dense(file, &x, WriteOptions::new())?))?;
    }
    let (values, residuals, last) = pairs
        .map(|pairs| (pairs.values, pairs.residuals, pairs.iterations))
        .unwrap_or_default();
    let (rows, nnz, iterations, converged) =
        (k.nrows(), k.nnz(), iterations + last, failure.is_none());
    let text = if options.json {
        let device = device.to_string();
        serde_json::json!({
            "device": device, "rows": rows, "nnz": nnz, "values": values, "residuals": residuals,
            "iterations": iterations, "converged": converged, "seconds": seconds,
        })
        .to_string()
    } else {
        let lines = (values.iter().zip(&residuals).zip(1..))
            .map(|((value, residual), k)| format!("\n{k:>4}  {value:>19.12e}  {residual:.1e}"));
        format!(
            "device:     {}\nmatrix:     {rows}×{rows}, {nnz} entries\niterations: {iterations}\nconverged:  {}\n\
             time:       {:.3} ms\n\nmode           eigenvalue  residual{}",
            common::describe(device),
            if converged { "yes" } else { "no" },
            seconds * 1e3,
            String::from_iter(lines),
        )
    };
    Ok(Report { text, failure })
}

/// Begins with multigrid. If that is slow, as for a thin shell, it goes on with a Cholesky factorization, if there is
/// one. `earlier` gets the iterations before that.
async fn lowest<T: Scalar<Real = f64>>(
    k: &SparseMatrix<T>,
    m: Option<&SparseMatrix<T>>,
    count: usize,
    earlier: &mut usize,
) -> linflow::Result<Eigenpairs<T>> {
    let problem = m.map_or_else(
        || Eigenproblem::new(k),
        |m| Eigenproblem::new(k).with_mass(m),
    );
    let outcome = problem.with_max_iterations(SLOW).lowest(count).await;
    let is_slow = |pairs: &&Eigenpairs<T>| {
        matches!(
            pairs.stop,
            StopReason::IterationLimit | StopReason::Stagnated
        )
    };
    let Some(first) = outcome
        .as_ref()
        .err()
        .and_then(|error| error.eigenpairs::<T>())
        .filter(is_slow)
    else {
        return outcome;
    };
    *earlier = first.iterations;
    let problem = problem.with_guess(&first.vectors);
    let m = m
        .cloned()
        .unwrap_or_else(|| SparseMatrix::identity(k.device(), k.nrows()).into_inner());
    // A singular K needs a shift.
    for shift in [0.0, 0.1 * first.values[count - 1].abs()] {
        let shifted = (k + m.with_sorted_values(m.values() * T::from_re_im(shift, 0.0))).await?;
        if let Ok(factors) = SparseLlt::compute(shifted, Side::Lower).await {
            return problem
                .with_preconditioner(factors.into())
                .lowest(count)
                .await;
        }
    }
    problem.lowest(count).await
}
