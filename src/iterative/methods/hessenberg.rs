//! The small least-squares problem that ends a cycle of GMRES, on the host.

use num_complex::Complex;

type Wide = Complex<f64>;

/// The least-squares problem of the Hessenberg matrix, kept triangular by Givens rotations.
pub(super) struct Hessenberg {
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
    pub fn new() -> Self {
        let (columns, rotations, sizes) = Default::default();
        Self {
            columns,
            rotations,
            rhs: vec![Wide::ONE],
            sizes,
            residuals: vec![1.0],
        }
    }

    /// Adds a column, with `below` under its diagonal, and returns whether it did. Refuses a
    /// column that is not finite, or that leaves the triangle singular up to `epsilon`.
    pub fn push(&mut self, mut column: Vec<Wide>, below: f64, epsilon: f64) -> bool {
        let size = column.iter().fold(below, |size, h| size.hypot(h.norm()));
        for (i, &(cos, sin)) in self.rotations.iter().enumerate() {
            let (x, y) = (column[i], column[i + 1]);
            (column[i], column[i + 1]) = (cos.conj() * x + sin * y, cos * y - sin * x);
        }
        let j = self.columns.len();
        let Some(pivot) =
            Some(column[j].norm().hypot(below)).filter(|&pivot| pivot > epsilon * size)
        else {
            return false;
        };
        let (cos, sin, top) = (column[j] / pivot, below / pivot, self.rhs[j]);
        (column[j], self.rhs[j]) = (pivot.into(), cos.conj() * top);
        self.rhs.push(-sin * top);
        self.rotations.push((cos, sin));
        self.columns.push(column);
        self.sizes.push(size);
        self.residuals.push(sin * top.norm());
        true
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
    pub fn solve(&self, epsilon: f64) -> Vec<Wide> {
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
