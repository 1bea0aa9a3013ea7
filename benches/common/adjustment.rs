//! The first step of a bundle adjustment: H·x = g, with H = JᵀJ + I and g = −Jᵀr.

use std::path::{Path, PathBuf};
use std::time::Duration;

use linflow::{Device, HostSparse, SparseMatrix};

use super::bal::{Bundle, reader};
use super::cg::Problem;
use super::linearized::Linearized;
use super::sparse::{check_distance, times, upload};
use super::systems::{check_close, noise};
use super::{Result, files, timed};

/// The problem whose figures are known.
pub const LADYBUG: &str = "problem-49-7776-pre.txt";
const LADYBUG_UNKNOWNS: usize = 23_769;
const LADYBUG_ENTRIES: usize = 1_793_475;
const LADYBUG_COST: f64 = 850_912.460_680_840_7;

/// The path in an environment variable, unless that is unset or empty.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    let path = std::env::var_os(variable)?;
    (!path.is_empty()).then(|| path.into())
}

/// J and r, on the host.
pub struct Adjustment {
    j: HostSparse<f64>,
    linearized: Linearized,
    is_ladybug: bool,
}

impl Adjustment {
    pub fn new(bundle: &Bundle) -> Result<Self> {
        let linearized = Linearized::new(bundle);
        let (rows, cols) = (linearized.residuals.len(), linearized.unknowns);
        Ok(Self {
            j: HostSparse::from_triplets(rows, cols, &linearized.jacobian)?,
            linearized,
            is_ladybug: false,
        })
    }

    /// From a BAL file, which may be compressed with gzip or bzip2.
    pub fn read(path: &Path) -> Result<Self> {
        let bundle = files::open(path).and_then(reader::read);
        let bundle = bundle.map_err(|error| format!("{}: {error}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            is_ladybug: name.starts_with(LADYBUG),
            ..Self::new(&bundle)?
        })
    }

    /// Forms H and g with linflow, and checks them. The time runs from J and r on the device to H
    /// and g there. J is uploaded anew, so the time includes finding the patterns.
    pub async fn form(&self, device: &Device) -> Result<(Duration, Problem<f64>)> {
        let (j, r) = upload(device, &self.j, &self.linearized.residuals).await?;
        let ones: Vec<_> = (0..j.ncols()).map(|i| (i, i, 1.0)).collect();
        let identity = SparseMatrix::from_triplets(device, j.ncols(), j.ncols(), &ones).await?;
        let form = async || -> Result<_> {
            let g = -(j.transpose() * &r);
            let h = (j.transpose() * &j).await? + &identity;
            Ok((h.await?, g.await?))
        };
        let (time, formed) = timed(form).await;
        let (h, g) = formed?;
        let (h, g) = (h.to_host().await?, g.to_host().await?.into_vec());
        self.check(&h, &g)?;
        let mut problem = Problem::new(h, g);
        problem.may_run_out = !self.is_ladybug;
        Ok((time, problem))
    }

    /// Fails unless `g` is right, and `h` does to a vector what it should.
    fn check(&self, h: &HostSparse<f64>, g: &[f64]) -> Result<()> {
        let n = self.linearized.unknowns;
        if self.is_ladybug {
            let (found, known) = ((h.shape().0, h.nnz()), (LADYBUG_UNKNOWNS, LADYBUG_ENTRIES));
            if found != known {
                return Err(format!("H's rows and entries are {found:?}, not {known:?}").into());
            }
            check_close("cost", &[self.linearized.cost()], &[LADYBUG_COST], 1e-4)?;
        }
        let plus_transposed = |mut sum: Vec<f64>, y: &[f64]| {
            for &(row, col, value) in &self.linearized.jacobian {
                sum[col] += value * y[row];
            }
            sum
        };
        let gradient = plus_transposed(vec![0.0; n], &self.linearized.residuals);
        check_distance("g", g.iter().map(|g| -g), &gradient, 1e-12)?;
        let v: Vec<f64> = (0..n).map(|i| noise(0, i, 0)).collect();
        let hv = plus_transposed(v.clone(), &Vec::from_iter(times(&self.j, &v)));
        check_distance("H·v", times(h, &v), &hv, 1e-12).map(drop)
    }
}
