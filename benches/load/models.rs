//! Programs, fits and sparse solvers with known answers, for the soak and for the tests in `src/tests`.
//!
//! A GPU compiles a kernel for each distinct program and solver, so there are few, of fixed shapes.

use std::f64::consts::PI;

use futures::TryFutureExt;
use futures::future::join_all;
use linflow::{
    Arg, Batch, Device, DeviceMatrix, DeviceScalar, Dirichlet, Eigenproblem, Fit, HostSparse,
    Iterative, Job, Llt, Method, Preconditioner, Program, Result, Side, SparseMatrix, repeat,
};

type Matrix = DeviceMatrix<f64>;

pub type Function = Program<[Matrix; 2], Matrix>;

/// Compiles |x + 2·offset|·√square, for a 2×2 x and a 1×1 square. It fails unless that is positive.
pub fn function(offset: &Matrix) -> Job<Function> {
    // The layout of what a program captures would be part of its kernel.
    let offset = offset.copy().into_inner();
    let arguments = [Arg::matrix(2, 2), Arg::matrix(1, 1)];
    Program::compile(offset.device(), arguments, |[x, square]: [Matrix; 2]| {
        let root = Llt::compute(square, Side::Lower).l().sum();
        repeat(2, x, |x| x + &offset).cwise_map(|y| y.lt(0.0).select(-&y, &y) * &root)
    })
}

/// Compiles a fit whose two unknowns end as its data. A Fourier transform keeps it from being fused.
pub fn fit(device: &Device, is_fused: bool) -> Job<Fit<f64, Matrix>> {
    Fit::compile(device, 2, Arg::<f64>::matrix(2, 1), move |x, mut data| {
        if !is_fused {
            data = data.rfft().irfft(2).into_inner();
        }
        (x - data).cwise_map(|error| error.sin() + error * 4.0)
    })
}

/// A row of elements with two nodes each.
pub struct Bar {
    pattern: SparseMatrix<f64>,
    ends: Dirichlet<f64>,
}

impl Bar {
    /// Enough for two levels of multigrid, and for LOBPCG to iterate.
    pub const NODES: usize = 300;
    pub const SOLVERS: usize = 5;

    pub fn new(device: &Device) -> Result<Self> {
        let (n, nodes) = (Self::NODES, (1..Self::NODES).flat_map(|i| [i - 1, i]));
        let nodes = Vec::from_iter(nodes);
        let pattern = HostSparse::from_blocks(n, n, (2, 2), &nodes, &nodes)?;
        Ok(Self {
            pattern: SparseMatrix::from_host(device, pattern).into_inner(),
            ends: Dirichlet::new(device, n, &[0, n - 1])?,
        })
    }

    /// Assembles elements that have `own` on their diagonals, and minus one beside those.
    pub fn assemble(&self, own: f64) -> SparseMatrix<f64> {
        let entry = |_, i, j| if i == j { own } else { -1.0 };
        let elements = Batch::from_fn(self.pattern.device(), Self::NODES - 1, 2, 2, entry);
        self.pattern.with_blocks(elements)
    }

    /// Starts setting up one of the solvers.
    pub fn solver(index: usize, a: &SparseMatrix<f64>) -> Iterative<f64> {
        let solvers: [_; Self::SOLVERS] = [
            (Method::Cg, Preconditioner::multigrid()),
            (Method::Gmres { restart: 3 }, Preconditioner::ilu()),
            (Method::BiCgStab, Preconditioner::Jacobi),
            (Method::Minres, Preconditioner::Jacobi),
            (Method::Lsqr, Preconditioner::ic()),
        ];
        let (method, preconditioner) = solvers[index].clone();
        Iterative::compute(method, a, preconditioner).with_tolerance(1e-12)
    }

    /// Finds the `stiffness` again, from each of the two lowest modes of the bar with its ends held.
    pub fn modes(
        &self,
        stiffness: DeviceScalar<f64>,
    ) -> impl Future<Output = Result<Vec<f64>>> + use<> {
        let unit = self.assemble(1.0);
        let reducing = (self.ends).reduce(unit.with_sorted_values(unit.values() * stiffness));
        let of_unit = |mode: f64| 4.0 * (mode * PI / (2 * Self::NODES - 2) as f64).sin().powi(2);
        (reducing.and_then(|k| Eigenproblem::new(k).lowest(2))).map_ok(move |pairs| {
            let values = pairs.values.iter().zip([1.0, 2.0]);
            values.map(|(value, mode)| value / of_unit(mode)).collect()
        })
    }
}

/// A kind of work on the [`Models`].
#[derive(Clone, Copy, Debug)]
pub enum Piece {
    Compile,
    Call { is_fused: bool },
    HostCalls { is_fused: bool },
    BatchCall { is_fused: bool },
    Fit,
    BatchFitted,
    StepwiseFit,
    Branches,
    Solve(usize),
    SharedSolver,
    Dirichlet,
    Modes,
}

impl Piece {
    pub fn all() -> Vec<Self> {
        let mut all = vec![
            Self::Compile,
            Self::Fit,
            Self::BatchFitted,
            Self::StepwiseFit,
            Self::Branches,
            Self::SharedSolver,
            Self::Dirichlet,
            Self::Modes,
        ];
        for is_fused in [true, false] {
            all.push(Self::Call { is_fused });
            all.push(Self::HostCalls { is_fused });
            all.push(Self::BatchCall { is_fused });
        }
        all.extend((0..Bar::SOLVERS).map(Self::Solve));
        all
    }
}

/// What the pieces share.
pub struct Models {
    /// Replayed and fused, with an offset of minus one.
    functions: [Function; 2],
    fit: Fit<f64, Matrix>,
    bar: Bar,
    a: SparseMatrix<f64>,
    multigrid: Iterative<f64>,
}

impl Models {
    pub async fn new(device: &Device) -> Result<Self> {
        let function = function(&Matrix::filled(device, 2, 2, -1.0)).await?;
        // This matrix has a pattern of its own, so the bar's has yet to make all that it keeps.
        let (bar, a) = (Bar::new(device)?, Bar::new(device)?.assemble(1.25));
        let models = Self {
            functions: [function.replayed(), function],
            fit: fit(device, true).await?,
            multigrid: Bar::solver(0, &a),
            bar,
            a,
        };
        // A solve ends after the set-up, and a sum after its upload.
        models.run(Piece::SharedSolver, 1.0).await?;
        models.bar.pattern.values().sum().await?;
        Ok(models)
    }

    /// Gives values that are all `k`, which is positive.
    pub async fn run(&self, piece: Piece, k: f64) -> Result<Vec<f64>> {
        let (device, n, x) = (self.a.device(), Bar::NODES, 2.0 - k / 2.0);
        let filled = |rows, cols, value| Matrix::filled(device, rows, cols, value);
        let wave = || Matrix::from_fn(device, n, 1, |i, _| (1 + i % 7) as f64);
        let result = match piece {
            Piece::Compile => {
                let function = function(&filled(2, 2, k / 2.0)).await?;
                function.call((&[0.0; 4], &[1.0]))
            }
            Piece::Call { is_fused } => {
                let function = &self.functions[usize::from(is_fused)];
                let x = function.call((filled(2, 2, k / 2.0 + 4.0), &[1.0]));
                function.call((x, filled(1, 1, 4.0)))
            }
            Piece::HostCalls { is_fused } => {
                let call = |_| self.functions[usize::from(is_fused)].call_host((&[x; 4], &[4.0]));
                let results = join_all((0..12).map(call)).await;
                // One call's failure must not hide another's wrong value.
                let mut results = Vec::from_iter(results.into_iter().map(|y| Ok(y?[(1, 1)])));
                let is_wrong =
                    |y: &Result<f64>| y.as_ref().is_ok_and(|y| (y - k).abs() > 1e-9 || y.is_nan());
                if results.iter().any(is_wrong) {
                    results.retain(Result::is_ok);
                }
                return results.into_iter().collect();
            }
            Piece::BatchCall { is_fused } => {
                // The odd items fail, and are then passed over.
                let squares = Batch::from_fn(device, 9, 1, 1, |item, _, _| [4.0, 0.0][item % 2]);
                let ys = self.functions[usize::from(is_fused)].call_batch((&[x; 4], squares));
                let spares = Batch::from_fn(device, 9, 2, 2, |item, _, _| [0.0, k][item % 2]);
                let ys = ys.succeeded().select(&ys, spares).to_host().await?;
                return ys.iter().map(|y| Ok(y?[3])).collect();
            }
            Piece::Fit => {
                let best = self.fit.call_host(&[0.0; 2], &[k; 2]).await?;
                return Ok(best.x.as_slice().to_vec());
            }
            Piece::BatchFitted => {
                let data = Batch::from_fn(device, 9, 2, 1, |_, _, _| k);
                let fits = self
                    .fit
                    .call_batch(&[0.0; 2], data)
                    .await?
                    .to_host()
                    .await?;
                return fits.into_iter().map(|best| Ok(best?.x[(1, 0)])).collect();
            }
            Piece::StepwiseFit => {
                let best = fit(device, false).await?.call_host(&[0.0; 2], &[k; 2]);
                return Ok(best.await?.x.as_slice().to_vec());
            }
            Piece::Branches => {
                let [good, bad] = [k * k, -k].map(|a| Llt::compute(filled(1, 1, a), Side::Lower));
                let root = bad.succeeded().select(bad.l(), good.l());
                wave().cwise_zip([root], |wave, [root]| (root * &wave).abs() / wave)
            }
            Piece::Solve(index) => {
                let a = self.bar.assemble(1.25);
                let solving = Bar::solver(index, &a).solve(&a * wave() * k);
                solving.await?.x.cwise_div(wave())
            }
            Piece::SharedSolver => {
                let halved = self.a.with_sorted_values(self.a.values() * 0.5);
                let b = (&self.a * wave() * (k / 3.0)).into_future();
                let first = self.multigrid.solve(&b);
                let second = self.multigrid.refresh(halved).solve(&b);
                (first.await?.x + second.await?.x).cwise_div(wave())
            }
            Piece::Dirichlet => {
                let (a, ends) = (self.bar.assemble(1.25), &self.bar.ends);
                let b = ends.rhs(&a, filled(n, 1, k / 2.0), filled(2, 1, k));
                let solving = Bar::solver(0, &ends.matrix(a).await?).solve(b);
                solving.await?.x.copy()
            }
            Piece::Modes => return self.bar.modes(DeviceScalar::new(device, k)).await,
        };
        Ok(result.to_host().await?.as_slice().to_vec())
    }
}
