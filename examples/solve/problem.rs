//! Reads a system, and refuses one that is unfit to solve.

use std::path::Path;

use linflow::matrix_market::{Field, Header};
use linflow::{Complex, HostSparse, Scalar};

use super::common::matrices::{ALL_ROWS, Input, is_finite, open, read_finite};
use super::common::{Result, about};
use super::options::{Options, Solver};

const MAX_DENSE: usize = 1 << 25;

/// A·x = b, all of it finite.
pub struct System<T: Scalar> {
    pub a: HostSparse<T>,
    pub b: Vec<T>,
}

/// The system to solve, in double precision. It is complex if either file is.
pub enum Problem {
    Real(System<f64>),
    Complex(System<Complex<f64>>),
}

impl Problem {
    pub fn read(options: &Options) -> Result<Self> {
        let path = options.file.as_path();
        let a = about(path, open(path, 1, |a| check_matrix(a, options.method)))?;
        let b = match options.rhs.as_deref() {
            Some(path) => Some((
                path,
                about(path, open(path, 1, |b| check_rhs(b, a.header().nrows)))?,
            )),
            None => None,
        };
        let complex = |input: &Input| input.header().field == Field::Complex;
        match complex(&a) || b.as_ref().is_some_and(|(_, b)| complex(b)) {
            true => System::read((path, a), b).map(Self::Complex),
            false => System::read((path, a), b).map(Self::Real),
        }
    }
}

pub fn check_matrix(header: &Header, method: Option<Solver>) -> Result<()> {
    let (rows, cols) = (header.nrows, header.ncols);
    let fault = match method {
        Some(solver) if solver.is_dense() && rows.saturating_mul(cols) > MAX_DENSE => {
            let name = solver.name();
            format!("past the limit of {MAX_DENSE} elements for {name}; use an iterative method")
        }
        Some(solver) if solver.needs_square() && rows != cols => {
            format!(
                "but {} needs a square one; use lsqr, qr or svd",
                solver.name()
            )
        }
        _ => return Ok(()),
    };
    Err(format!("the matrix is {rows}×{cols}, {fault}").into())
}

pub fn check_rhs(b: &Header, needed: usize) -> Result<()> {
    let (rows, cols) = (b.nrows, b.ncols);
    if (rows, cols) != (needed, 1) {
        return Err(format!("the right-hand side is {rows}×{cols}, but must be {needed}×1").into());
    }
    Ok(())
}

impl<T: Scalar> System<T> {
    fn read((path, a): (&Path, Input), b: Option<(&Path, Input)>) -> Result<Self> {
        let a = about(path, read_finite::<T>(a, ALL_ROWS))?.to_sparse()?;
        let b = match b {
            Some((path, b)) => about(path, read_finite(b, ALL_ROWS))?
                .to_dense()?
                .into_vec(),
            None => {
                let mut sums = vec![T::ZERO; a.shape().0];
                a.triplets().for_each(|(i, _, value)| sums[i] += value);
                if !sums.iter().all(|&sum| is_finite(sum)) {
                    return about(path, Err("A times ones overflows; give --rhs"));
                }
                sums
            }
        };
        Ok(Self { a, b })
    }
}
