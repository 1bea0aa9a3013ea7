//! The iterative solvers on public matrices. `LINFLOW_DATA` names the folder that holds them.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::PathBuf;

use flate2::read::MultiGzDecoder;
use linflow::matrix_market::{self, Matrix};
use linflow::{
    Device, DeviceMatrix, Error, ErrorKind, Iterative, Method, Preconditioner, Result, Scalar,
    Solution, SparseMatrix, StopReason,
};
use serde_json::Value;

use crate::common::{C64, devices, wide};

const TOLERANCE: f64 = 1e-8;

fn folder() -> PathBuf {
    PathBuf::from(std::env::var_os("LINFLOW_DATA").expect("LINFLOW_DATA is not set"))
}

/// SciPy's figures for a file.
fn reference(name: &str) -> Value {
    let bytes = fs::read(folder().join("reference.json")).unwrap();
    serde_json::from_slice::<Value>(&bytes).unwrap()["mtx"][name].take()
}

fn read<T: Scalar>(name: &str) -> Result<Matrix<T>> {
    let file = File::open(folder().join("mtx").join(name))?;
    match name.ends_with(".gz") {
        true => matrix_market::read(BufReader::new(MultiGzDecoder::new(file))),
        false => matrix_market::read(BufReader::new(file)),
    }
}

fn norm<T: Scalar>(v: &[T]) -> f64 {
    v.iter().map(|&x| wide(x).norm_sqr()).sum::<f64>().sqrt()
}

struct System<T: Scalar> {
    a: Matrix<T>,
    b: Vec<T>,
}

#[derive(Debug)]
struct Outcome {
    /// For messages.
    _case: String,
    stop: StopReason,
    iterations: usize,
    /// ‖b − A·x‖ / ‖b‖, by plain loops.
    residual: f64,
    x_norm: f64,
    error: Option<Error>,
}

impl<T: Scalar> System<T> {
    /// b is A times ones.
    fn read(name: &str) -> Result<Self> {
        let a = read::<T>(name)?;
        let mut b = vec![T::ZERO; a.shape().0];
        a.triplets().iter().for_each(|&(i, _, value)| b[i] += value);
        Ok(Self { a, b })
    }

    /// Solves with Jacobi, and asserts that the residual which is reported is the true one.
    async fn solve(&self, device: &Device, method: Method) -> Result<Outcome> {
        let a = SparseMatrix::from_host(device, self.a.to_sparse()?);
        let case = format!("{method:?} for {:?}", *a);
        let solver =
            Iterative::compute(method, a, Preconditioner::Jacobi).with_tolerance(TOLERANCE);
        let b = DeviceMatrix::from_slice(device, self.b.len(), 1, &self.b);
        let (found, error) = match solver.solve(b).await {
            Ok(found) => (found, None),
            Err(error) => (
                error.solution::<T>().ok_or(error.clone())?.clone(),
                Some(error),
            ),
        };
        let x = found.x.to_host().await?.into_vec();
        let (mut r, mut sizes) = (self.b.clone(), vec![0.0; self.b.len()]);
        for &(i, j, value) in self.a.triplets() {
            r[i] -= value * x[j];
            sizes[i] += wide(value * x[j]).norm();
        }
        let residual = norm(&r) / norm(&self.b);
        let rounding = f64::EPSILON * norm(&sizes) / norm(&self.b);
        let gap = (residual - found.residual).abs();
        assert!(
            gap <= rounding + 1e-10 * residual,
            "{case}: {residual:e}, but {found:?}"
        );
        Ok(Outcome {
            _case: case,
            stop: found.stop,
            iterations: found.iterations,
            residual,
            x_norm: norm(&x),
            error,
        })
    }
}

impl Outcome {
    fn assert_converged(&self, most_iterations: usize) {
        assert_eq!(self.stop, StopReason::Converged, "{self:?}");
        assert!(self.residual <= 1.001 * TOLERANCE, "{self:?}");
        assert!(self.iterations <= most_iterations, "{self:?}");
    }

    /// The failure's message has the cause, and the iterations that it took.
    fn assert_explained(&self) {
        let error = self.error.as_ref().expect("it failed");
        let (kind, cause) = match self.stop {
            StopReason::Stagnated => (ErrorKind::NoConvergence, "stagnated"),
            StopReason::Breakdown => (ErrorKind::Breakdown, "broke down"),
            StopReason::IterationLimit => (ErrorKind::NoConvergence, "iteration limit"),
            _ => panic!("a success came as an error: {self:?}"),
        };
        let (text, count) = (
            error.to_string(),
            format!("after {} iteration", self.iterations),
        );
        assert!(
            error.kind() == kind && text.contains(cause) && text.contains(&count),
            "{self:?}"
        );
    }
}

fn scipys_iterations(name: &str) -> usize {
    reference(name)["jacobi_cg"]["iterations"].as_u64().unwrap() as usize
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn cg_takes_about_as_many_iterations_as_scipys() -> Result<()> {
    for name in [
        "1138_bus.mtx",
        "bcsstk14.mtx.gz",
        "gr_30_30.mtx",
        "s3rmt3m3.mtx.gz",
    ] {
        let (system, known) = (System::<f64>::read(name)?, scipys_iterations(name));
        for device in devices() {
            let outcome = system.solve(device, Method::Cg).await?;
            outcome.assert_converged(known * 115 / 100);
            assert!(outcome.iterations >= known * 85 / 100, "{outcome:?}");
        }
    }
    Ok(())
}

/// Merely computing this matrix's residual makes errors as large as the tolerance.
#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn on_nos7_cg_converges_or_soon_says_that_it_cannot() -> Result<()> {
    let (system, known) = (
        System::<f64>::read("nos7.mtx")?,
        scipys_iterations("nos7.mtx"),
    );
    for device in devices() {
        let outcome = system.solve(device, Method::Cg).await?;
        assert!(
            outcome.iterations <= 3 * known && outcome.residual <= 1e-7,
            "{outcome:?}"
        );
        if outcome.stop != StopReason::Converged {
            assert_eq!(outcome.stop, StopReason::Stagnated, "{outcome:?}");
            outcome.assert_explained();
        }
    }
    Ok(())
}

/// Jacobi's conjugate gradients with default settings, for b = ones.
async fn for_ones<T: Scalar>(device: &Device, name: &str) -> Result<Solution<T>> {
    let a = SparseMatrix::from_host(device, read::<T>(name)?.to_sparse()?);
    let b = DeviceMatrix::filled(device, a.nrows(), 1, T::ONE);
    let cg = Iterative::compute(Method::Cg, a, Preconditioner::Jacobi);
    cg.solve(b).await
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn with_no_tolerance_only_a_small_residual_passes_for_rounding() -> Result<()> {
    for device in devices() {
        let nos7 = for_ones::<f64>(device, "nos7.mtx").await?;
        assert!(nos7.residual < 1e-7 && nos7.iterations < 300, "{nos7:?}");
        let stiffness = for_ones::<f32>(device, "bcsstk14.mtx.gz").await?;
        assert!(stiffness.residual < 1e-3, "{stiffness:?}");
        let error = for_ones::<f32>(device, "1138_bus.mtx").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoConvergence, "{error}");
        assert!(error.solution::<f32>().unwrap().residual < 1.0, "{error}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn lsqr_does_not_take_nos7_for_singular() -> Result<()> {
    let system = System::<f64>::read("nos7.mtx")?;
    for device in devices() {
        let outcome = system.solve(device, Method::Lsqr).await?;
        assert!(outcome.residual <= 1e-6, "{outcome:?}");
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn unsymmetric_systems_converge() -> Result<()> {
    let young = System::<C64>::read("young1c.mtx")?;
    for device in devices() {
        for method in [Method::BiCgStab, Method::Gmres { restart: 30 }] {
            // On jpwh_991, BiCGSTAB breaks down and must start again.
            for (name, most) in [("orsirr_1.mtx", 2000), ("jpwh_991.mtx", 100)] {
                let system = System::<f64>::read(name)?;
                system.solve(device, method).await?.assert_converged(most);
            }
            young.solve(device, method).await?.assert_converged(5000);
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn lsqr_finds_illc1033s_known_residual() -> Result<()> {
    let b = read::<f64>("illc1033_rhs1.mtx")?.to_dense()?.into_vec();
    let system = System {
        a: read("illc1033.mtx")?,
        b,
    };
    let known = &reference("illc1033.mtx")["least_squares"];
    let error = |found: f64, key: &str| (found / known[key].as_f64().unwrap() - 1.0).abs();
    for device in devices() {
        let outcome = system.solve(device, Method::Lsqr).await?;
        assert_eq!(outcome.stop, StopReason::LeastSquares, "{outcome:?}");
        assert!(
            error(outcome.residual * norm(&system.b), "residual_norm") <= 1e-7,
            "{outcome:?}"
        );
        assert!(
            error(outcome.x_norm, "solution_norm") <= 1e-4,
            "{outcome:?}"
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs the data folder that LINFLOW_DATA names"]
async fn on_west0479_a_method_converges_or_says_why_not() -> Result<()> {
    let system = System::<f64>::read("west0479.mtx")?;
    for device in devices() {
        for method in [Method::BiCgStab, Method::Gmres { restart: 30 }] {
            let outcome = system.solve(device, method).await?;
            assert!(outcome.residual <= 1.0, "{outcome:?}");
            match outcome.error {
                None => outcome.assert_converged(10_000),
                Some(_) => outcome.assert_explained(),
            }
        }
    }
    Ok(())
}
