//! One cycle of GMRES, preconditioned on the right.

use num_complex::Complex;

use super::cycle::{Cycle, End};
use super::operator::LinearOperator;
use super::vectors::{narrow, real};
use crate::{DeviceMatrix, Result, Scalar};

type Wide = Complex<f64>;

/// The least-squares problem of the Hessenberg matrix, kept triangular by Givens rotations.
struct Hessenberg {
    columns: Vec<Vec<Wide>>,
    /// Each as its cosine and its sine.
    rotations: Vec<(Wide, f64)>,
    rhs: Vec<Wide>,
    /// The norm of each column.
    sizes: Vec<f64>,
    /// The norm of the residual with no columns, and after each.
    residuals: Vec<f64>,
}

impl Hessenberg {
    /// Adds a column, with `below` under its diagonal, and gives the norm of the residual. Refuses a
    /// column that is not finite, or that leaves the triangle singular up to `epsilon`.
    fn push(&mut self, mut column: Vec<Wide>, below: f64, epsilon: f64) -> Option<f64> {
        let size = column.iter().fold(below, |size, h| size.hypot(h.norm()));
        for (i, &(cos, sin)) in self.rotations.iter().enumerate() {
            let (x, y) = (column[i], column[i + 1]);
            (column[i], column[i + 1]) = (cos.conj() * x + sin * y, cos * y - sin * x);
        }
        let j = self.columns.len();
        let pivot = Some(column[j].norm().hypot(below)).filter(|&pivot| pivot > epsilon * size)?;
        let (cos, sin, top) = (column[j] / pivot, below / pivot, self.rhs[j]);
        (column[j], self.rhs[j]) = (pivot.into(), cos.conj() * top);
        self.rhs.push(-sin * top);
        self.rotations.push((cos, sin));
        self.columns.push(column);
        self.sizes.push(size);
        self.residuals.push(sin * top.norm());
        Some(sin * top.norm())
    }

    /// The solution that uses only the first `count` columns.
    fn solve_first(&self, count: usize) -> Vec<Wide> {
        let mut y = self.rhs[..count].to_vec();
        for (j, column) in self.columns[..count].iter().enumerate().rev() {
            let last = y[j] / column[j].re;
            y[j] = last;
            (0..j).for_each(|i| y[i] -= column[i] * last);
        }
        y
    }

    /// The solution with the least residual, counting what rounding its terms to `epsilon` would add.
    /// Near a singular matrix, the last columns gain less than that.
    fn solve(&self, epsilon: f64) -> Vec<Wide> {
        let (mut best, mut least) = (Vec::new(), f64::INFINITY);
        for (count, &residual) in self.residuals.iter().enumerate().rev() {
            if residual >= least {
                break;
            }
            let y = self.solve_first(count);
            let terms = y.iter().zip(&self.sizes).map(|(y, size)| y.norm() * size);
            let noise = epsilon * terms.fold(0.0, f64::hypot);
            if residual + noise < least {
                (best, least) = (y, residual + noise);
            }
            if noise <= epsilon.sqrt() * residual {
                break;
            }
        }
        best
    }
}

pub(super) async fn run<T: Scalar>(
    cycle: &mut Cycle<'_, T>,
    mut v: DeviceMatrix<T>,
    vectors: usize,
) -> Result<(DeviceMatrix<T>, End)> {
    let (n, device) = (v.nrows(), v.device().clone());
    let vectors = vectors.min(n).min(cycle.system.max_iterations);
    let mut basis = DeviceMatrix::zeros(&device, n, vectors).into_inner();
    let mut hessenberg = Hessenberg {
        columns: Vec::new(),
        rotations: Vec::new(),
        rhs: vec![Wide::ONE],
        sizes: Vec::new(),
        residuals: vec![1.0],
    };
    let end = loop {
        let j = hessenberg.columns.len();
        basis.col_mut(j).assign(&v);
        let known = basis.block(0, 0, n, j + 1);
        let mut w = cycle.stage.scaled.apply(&cycle.precondition(&v));
        // Classical Gram-Schmidt, twice: as accurate as the modified kind, in far fewer steps.
        let [first, second] = [(); 2].map(|()| {
            let h = known.adjoint() * &w;
            w.gemm(-T::ONE, &known, &h, T::ONE);
            h
        });
        let (column, norm) = ((first + second).to_host(), w.norm());
        let (below, column) = (real(&norm).await?, column.await?);
        let column = column
            .as_slice()
            .iter()
            .map(|h| Wide::new(h.re_im().0, h.re_im().1));
        let Some(residual) = hessenberg.push(column.collect(), below, T::DTYPE.epsilon()) else {
            break End::Breakdown;
        };
        if let Some(end) = cycle
            .step(residual)
            .or((j + 1 == vectors).then_some(End::Full))
        {
            break end;
        }
        v = (w / narrow::<T>(below)).into_inner();
    };
    let y = hessenberg.solve(T::DTYPE.epsilon());
    let y: Vec<T> = y.into_iter().map(narrow).collect();
    let combination =
        basis.block(0, 0, n, y.len()) * DeviceMatrix::from_slice(&device, y.len(), 1, &y);
    Ok((cycle.precondition(&combination), end))
}
