//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use lexopt::Parser;

use super::common::{Result, value, whole_number};

pub const HELP: &str = "\
Usage: solve FILE.mtx[.gz] [OPTIONS]

Solves A x = b, or the least-squares problem, for a real or complex Matrix Market matrix A.

  --rhs B.mtx   One column, in either format [default: A times ones]
  --method M    auto, cg, minres, bicgstab, gmres, lsqr, llt, ldlt, lu, qr or svd [default: auto]
  --precond P   none, jacobi, block-jacobi, ilu, ic or amg [default: jacobi, and if that is slow,
                amg for cg and ilu for bicgstab and gmres]
  --tol T       The relative residual to reach, |b - A x| / |b| [default: 1e-8, or up to 1e-4 if
                rounding allows no better]
  --max-iter N  The most iterations in all [default: for each method, 10 an unknown or 10,000]
  --out X.mtx   Write x, which after a failure is the best that was found
  --json        Print one object: device, method, rows, cols, nnz, iterations, relative_residual,
                converged, seconds
  -h, --help    Print this help

auto takes cg if A is symmetric or Hermitian with a positive diagonal, minres if it is plainly
indefinite, lsqr if it is not square, and otherwise bicgstab. If that fails on a square A, it turns
to ldlt or lu (unless --max-iter is given), and then to the other iterative methods.
llt, ldlt and lu are sparse direct solvers: on the GPU with cuDSS, and otherwise on the host.
qr and svd make A dense, up to 2^25 elements (5792 x 5792).

LINFLOW_DEVICE=cpu|cuda|cuda:N chooses the device, and LINFLOW_CUDSS=auto|off|require|PATH cuDSS.

Exit status: 0 if solved, 1 for a numerical failure (stderr has the cause), 2 for bad input.";

/// A way to solve a system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Solver {
    Cg,
    Minres,
    BiCgStab,
    Gmres,
    Lsqr,
    Llt,
    Ldlt,
    Lu,
    Qr,
    Svd,
}

impl Solver {
    const ALL: [Self; 10] = [
        Self::Cg,
        Self::Minres,
        Self::BiCgStab,
        Self::Gmres,
        Self::Lsqr,
        Self::Llt,
        Self::Ldlt,
        Self::Lu,
        Self::Qr,
        Self::Svd,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_sparse_direct(self) -> bool {
        matches!(self, Self::Llt | Self::Ldlt | Self::Lu)
    }

    pub fn needs_square(self) -> bool {
        !self.is_dense() && self != Self::Lsqr
    }

    pub fn needs_self_adjoint(self) -> bool {
        matches!(self, Self::Cg | Self::Minres | Self::Llt | Self::Ldlt)
    }

    pub fn is_dense(self) -> bool {
        matches!(self, Self::Qr | Self::Svd)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Precond {
    None,
    Jacobi,
    BlockJacobi,
    Ilu,
    Ic,
    Amg,
}

/// `None` leaves a choice to the program.
#[derive(Debug, Default)]
pub struct Options {
    pub file: PathBuf,
    pub rhs: Option<PathBuf>,
    pub method: Option<Solver>,
    pub precond: Option<Precond>,
    pub tolerance: Option<f64>,
    pub max_iterations: Option<usize>,
    pub out: Option<PathBuf>,
    pub json: bool,
}

impl Options {
    /// Parses the arguments after the program's name. Gives `None` if they ask for help.
    pub fn parse(args: impl IntoIterator<Item = OsString>) -> Result<Option<Self>> {
        Self::parse_with(args, None)
    }

    /// The same, where `--laplacian N` may take the file's place if there is a `side` for that N.
    pub fn parse_with(
        args: impl IntoIterator<Item = OsString>,
        mut side: Option<&mut Option<usize>>,
    ) -> Result<Option<Self>> {
        use lexopt::Arg::{Long, Short, Value};

        let mut options = Self::default();
        let (parser, mut file) = (&mut Parser::from_args(args), None);
        while let Some(arg) = parser.next()? {
            match arg {
                Long("rhs") => options.rhs = Some(parser.value()?.into()),
                Long("method") => {
                    let needs = "--method needs auto, cg, minres, bicgstab, gmres, lsqr, llt, ldlt, lu, qr or svd";
                    options.method = value(parser, needs, |text| match text {
                        "auto" => Some(None),
                        _ => Solver::ALL.into_iter().find(|s| s.name() == text).map(Some),
                    })?;
                }
                Long("precond") => {
                    let needs = "--precond needs none, jacobi, block-jacobi, ilu, ic or amg";
                    options.precond = Some(value(parser, needs, |text| match text {
                        "none" => Some(Precond::None),
                        "jacobi" => Some(Precond::Jacobi),
                        "block-jacobi" => Some(Precond::BlockJacobi),
                        "ilu" => Some(Precond::Ilu),
                        "ic" => Some(Precond::Ic),
                        "amg" => Some(Precond::Amg),
                        _ => None,
                    })?);
                }
                Long("tol") => {
                    let needs = "--tol needs a finite number, zero or more";
                    let valid = |tol: &f64| (0.0..f64::INFINITY).contains(tol);
                    options.tolerance = Some(value(parser, needs, |text| {
                        text.parse().ok().filter(valid)
                    })?);
                }
                Long("max-iter") => {
                    let needs = "--max-iter needs a whole number";
                    options.max_iterations = Some(value(parser, needs, |text| text.parse().ok())?);
                }
                Long("laplacian") if let Some(side) = &mut side => {
                    **side = Some(whole_number(parser, "--laplacian", 1..=1 << 17)?)
                }
                Long("out") => options.out = Some(parser.value()?.into()),
                Long("json") => options.json = true,
                Long("help") | Short('h') => return Ok(None),
                Value(path) if file.is_none() => file = Some(path),
                _ => return Err(arg.unexpected().into()),
            }
        }
        match (file, side.is_some_and(|side| side.is_some())) {
            (Some(file), false) => options.file = file.into(),
            (None, true) => {}
            (None, false) => return Err("a matrix file is needed".into()),
            (Some(_), true) => return Err("give a matrix file or --laplacian, not both".into()),
        }
        Ok(Some(options))
    }
}
